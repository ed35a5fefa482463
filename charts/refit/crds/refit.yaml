---
{
  "apiVersion": "apiextensions.k8s.io/v1",
  "kind": "CustomResourceDefinition",
  "metadata": {
    "name": "nodeautoscalers.refit.dev"
  },
  "spec": {
    "group": "refit.dev",
    "names": {
      "categories": [
        "refit"
      ],
      "kind": "NodeAutoscaler",
      "plural": "nodeautoscalers",
      "singular": "nodeautoscaler"
    },
    "scope": "Cluster",
    "versions": [
      {
        "additionalPrinterColumns": [
          {
            "jsonPath": ".spec.minNodes",
            "name": "Min",
            "type": "integer"
          },
          {
            "jsonPath": ".spec.maxNodes",
            "name": "Max",
            "type": "integer"
          },
          {
            "jsonPath": ".status.readyNodes",
            "name": "Nodes",
            "type": "integer"
          },
          {
            "jsonPath": ".status.wantedNodes",
            "name": "Wanted",
            "type": "integer"
          },
          {
            "jsonPath": ".status.conditions[?(@.type=='Ready')].reason",
            "name": "State",
            "type": "string"
          },
          {
            "jsonPath": ".metadata.creationTimestamp",
            "name": "Age",
            "type": "date"
          }
        ],
        "name": "v1",
        "schema": {
          "openAPIV3Schema": {
            "description": "Adds nodes to a pool for pending pods, and drains and removes those that are not needed.",
            "properties": {
              "spec": {
                "description": "How one node pool grows and shrinks.",
                "properties": {
                  "backoff": {
                    "default": "5m",
                    "description": "How long to wait before retrying a failed scale-up of the pool, or a failed drain of a node.",
                    "minLength": 1,
                    "pattern": "^(0|([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?)$",
                    "type": "string"
                  },
                  "hourlyPrice": {
                    "description": "The price of one node in US dollars per hour, for choosing between pools. Defaults to the provider's price, if known.",
                    "format": "double",
                    "minimum": 0.0,
                    "nullable": true,
                    "type": "number"
                  },
                  "maxNodes": {
                    "description": "The pool's maximum number of nodes.",
                    "format": "uint32",
                    "maximum": 5000.0,
                    "minimum": 0.0,
                    "type": "integer"
                  },
                  "minNodes": {
                    "description": "The pool's minimum number of nodes.",
                    "format": "uint32",
                    "maximum": 5000.0,
                    "minimum": 0.0,
                    "type": "integer"
                  },
                  "mode": {
                    "default": "Scale",
                    "description": "With Report, the pool is not changed; the status and Events say what would be done.",
                    "enum": [
                      "Scale",
                      "Report"
                    ],
                    "type": "string"
                  },
                  "pool": {
                    "description": "The node pool's name at its provider. Defaults to this resource's name.",
                    "nullable": true,
                    "type": "string"
                  },
                  "provisionTimeout": {
                    "default": "15m",
                    "description": "How long a new node may take to become Ready before other pools are tried.",
                    "minLength": 1,
                    "pattern": "^(0|([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?)$",
                    "type": "string"
                  },
                  "scaleDown": {
                    "default": {
                      "delayAfterGrowth": "10m",
                      "maxNodesAtOnce": "10%",
                      "timeout": "30m",
                      "unneededFor": "10m",
                      "utilizationPercent": 50
                    },
                    "description": "When and how fast nodes are removed.",
                    "properties": {
                      "delayAfterGrowth": {
                        "default": "10m",
                        "description": "How long after a scale-up no node is removed.",
                        "minLength": 1,
                        "pattern": "^(0|([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?)$",
                        "type": "string"
                      },
                      "maxNodesAtOnce": {
                        "default": "10%",
                        "description": "How many nodes are removed at once: a number, or a percentage of the pool. 0 disables scale-down.",
                        "minimum": 0.0,
                        "nullable": true,
                        "pattern": "^(100|[0-9]{1,2})%$",
                        "x-kubernetes-int-or-string": true
                      },
                      "timeout": {
                        "default": "30m",
                        "description": "How long draining and deleting one batch of nodes may take.",
                        "minLength": 1,
                        "pattern": "^(0|([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?)$",
                        "type": "string"
                      },
                      "unneededFor": {
                        "default": "10m",
                        "description": "How long a node must be unneeded before it is removed.",
                        "minLength": 1,
                        "pattern": "^(0|([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?)$",
                        "type": "string"
                      },
                      "utilizationPercent": {
                        "default": 50,
                        "description": "A node can be removed only if less than this percentage of both its cpu and its memory is requested.",
                        "format": "uint8",
                        "maximum": 100.0,
                        "minimum": 0.0,
                        "type": "integer"
                      }
                    },
                    "type": "object"
                  },
                  "template": {
                    "default": {
                      "allocatable": {},
                      "labels": {},
                      "taints": []
                    },
                    "description": "Labels, taints and allocatable resources of a new node that the provider does not report. Used to scale up from zero.",
                    "properties": {
                      "allocatable": {
                        "additionalProperties": {
                          "pattern": "^[0-9]+(\\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]+)?$",
                          "x-kubernetes-int-or-string": true
                        },
                        "default": {},
                        "type": "object"
                      },
                      "labels": {
                        "additionalProperties": {
                          "type": "string"
                        },
                        "default": {},
                        "type": "object"
                      },
                      "taints": {
                        "default": [],
                        "items": {
                          "properties": {
                            "effect": {
                              "enum": [
                                "NoSchedule",
                                "PreferNoSchedule",
                                "NoExecute"
                              ],
                              "type": "string"
                            },
                            "key": {
                              "type": "string"
                            },
                            "value": {
                              "default": "",
                              "type": "string"
                            }
                          },
                          "required": [
                            "effect",
                            "key"
                          ],
                          "type": "object"
                        },
                        "type": "array"
                      }
                    },
                    "type": "object"
                  }
                },
                "required": [
                  "maxNodes",
                  "minNodes"
                ],
                "type": "object",
                "x-kubernetes-validations": [
                  {
                    "message": "minNodes must not be above maxNodes",
                    "rule": "self.minNodes <= self.maxNodes"
                  }
                ]
              },
              "status": {
                "description": "What the operator last saw and decided.",
                "nullable": true,
                "properties": {
                  "backoffUntil": {
                    "format": "date-time",
                    "nullable": true,
                    "type": "string"
                  },
                  "conditions": {
                    "default": [],
                    "description": "Ready is true while the operator manages the pool, and CanGrow while it can add nodes.",
                    "items": {
                      "properties": {
                        "lastTransitionTime": {
                          "format": "date-time",
                          "type": "string"
                        },
                        "message": {
                          "type": "string"
                        },
                        "reason": {
                          "type": "string"
                        },
                        "status": {
                          "type": "string"
                        },
                        "type": {
                          "type": "string"
                        }
                      },
                      "required": [
                        "lastTransitionTime",
                        "message",
                        "reason",
                        "status",
                        "type"
                      ],
                      "type": "object"
                    },
                    "type": "array"
                  },
                  "lastGrowthTime": {
                    "format": "date-time",
                    "nullable": true,
                    "type": "string"
                  },
                  "nodes": {
                    "default": [],
                    "description": "Why each node has not been removed.",
                    "items": {
                      "properties": {
                        "message": {
                          "type": "string"
                        },
                        "name": {
                          "type": "string"
                        },
                        "reason": {
                          "description": "A code such as NotEnoughPdb, which is cluster-autoscaler's where that has one.",
                          "type": "string"
                        }
                      },
                      "required": [
                        "message",
                        "name",
                        "reason"
                      ],
                      "type": "object"
                    },
                    "type": "array"
                  },
                  "observedGeneration": {
                    "default": 0,
                    "format": "int64",
                    "type": "integer"
                  },
                  "readyNodes": {
                    "default": 0,
                    "format": "uint32",
                    "minimum": 0.0,
                    "type": "integer"
                  },
                  "template": {
                    "description": "The labels, taints and allocatable resources of the last node seen. Used to scale up from zero.",
                    "nullable": true,
                    "properties": {
                      "allocatable": {
                        "additionalProperties": {
                          "pattern": "^[0-9]+(\\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]+)?$",
                          "x-kubernetes-int-or-string": true
                        },
                        "default": {},
                        "type": "object"
                      },
                      "labels": {
                        "additionalProperties": {
                          "type": "string"
                        },
                        "default": {},
                        "type": "object"
                      },
                      "taints": {
                        "default": [],
                        "items": {
                          "properties": {
                            "effect": {
                              "enum": [
                                "NoSchedule",
                                "PreferNoSchedule",
                                "NoExecute"
                              ],
                              "type": "string"
                            },
                            "key": {
                              "type": "string"
                            },
                            "value": {
                              "default": "",
                              "type": "string"
                            }
                          },
                          "required": [
                            "effect",
                            "key"
                          ],
                          "type": "object"
                        },
                        "type": "array"
                      }
                    },
                    "type": "object"
                  },
                  "wantedNodes": {
                    "default": 0,
                    "description": "The number of nodes once pending pods have been placed and unneeded nodes removed.",
                    "format": "uint32",
                    "minimum": 0.0,
                    "type": "integer"
                  }
                },
                "type": "object"
              }
            },
            "required": [
              "spec"
            ],
            "title": "NodeAutoscaler",
            "type": "object"
          }
        },
        "served": true,
        "storage": true,
        "subresources": {
          "status": {}
        }
      }
    ]
  }
}
---
{
  "apiVersion": "apiextensions.k8s.io/v1",
  "kind": "CustomResourceDefinition",
  "metadata": {
    "name": "volumeautoscalers.refit.dev"
  },
  "spec": {
    "group": "refit.dev",
    "names": {
      "categories": [
        "refit"
      ],
      "kind": "VolumeAutoscaler",
      "plural": "volumeautoscalers",
      "singular": "volumeautoscaler"
    },
    "scope": "Namespaced",
    "versions": [
      {
        "additionalPrinterColumns": [
          {
            "jsonPath": ".spec.thresholdPercent",
            "name": "Threshold",
            "type": "integer"
          },
          {
            "jsonPath": ".spec.step",
            "name": "Step",
            "type": "string"
          },
          {
            "jsonPath": ".spec.ceiling",
            "name": "Ceiling",
            "type": "string"
          },
          {
            "jsonPath": ".status.conditions[?(@.type=='Ready')].reason",
            "name": "State",
            "type": "string"
          },
          {
            "jsonPath": ".metadata.creationTimestamp",
            "name": "Age",
            "type": "date"
          }
        ],
        "name": "v1",
        "schema": {
          "openAPIV3Schema": {
            "description": "Grows claims before they fill.",
            "properties": {
              "spec": {
                "description": "Which PersistentVolumeClaims grow, when, and how far.",
                "properties": {
                  "ceiling": {
                    "description": "No claim grows beyond this size. Growth cannot be undone.",
                    "pattern": "^[0-9]+(\\.[0-9]+)?[MGTP]i?$",
                    "type": "string"
                  },
                  "cooldown": {
                    "default": "10m",
                    "description": "The minimum time between two expansions of one claim.",
                    "minLength": 1,
                    "pattern": "^(0|([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?)$",
                    "type": "string"
                  },
                  "inodeThresholdPercent": {
                    "default": 80,
                    "description": "A claim also grows once this percentage of its inodes is used.",
                    "format": "uint8",
                    "maximum": 99.0,
                    "minimum": 1.0,
                    "type": "integer"
                  },
                  "keepEqual": {
                    "default": false,
                    "description": "When one of a StatefulSet's claims grows, also grow the others from the same volumeClaimTemplate.",
                    "type": "boolean"
                  },
                  "selector": {
                    "description": "Selects PersistentVolumeClaims in this namespace. An empty selector matches all.",
                    "properties": {
                      "matchExpressions": {
                        "items": {
                          "properties": {
                            "key": {
                              "type": "string"
                            },
                            "operator": {
                              "enum": [
                                "In",
                                "NotIn",
                                "Exists",
                                "DoesNotExist"
                              ],
                              "type": "string"
                            },
                            "values": {
                              "items": {
                                "type": "string"
                              },
                              "type": "array"
                            }
                          },
                          "required": [
                            "key",
                            "operator"
                          ],
                          "type": "object"
                        },
                        "type": "array"
                      },
                      "matchLabels": {
                        "additionalProperties": {
                          "type": "string"
                        },
                        "type": "object"
                      }
                    },
                    "type": "object"
                  },
                  "step": {
                    "default": "25%",
                    "description": "How much a claim grows by: a percentage of its capacity like 25%, or a size like 10Gi.",
                    "pattern": "^[0-9]+(\\.[0-9]+)?(%|[MGT]i?)$",
                    "type": "string"
                  },
                  "thresholdPercent": {
                    "default": 80,
                    "description": "A claim grows once this percentage of its bytes is used.",
                    "format": "uint8",
                    "maximum": 99.0,
                    "minimum": 1.0,
                    "type": "integer"
                  }
                },
                "required": [
                  "ceiling",
                  "selector"
                ],
                "type": "object"
              },
              "status": {
                "description": "What the operator last saw and decided.",
                "nullable": true,
                "properties": {
                  "claims": {
                    "default": [],
                    "items": {
                      "properties": {
                        "grownAt": {
                          "description": "When the claim last grew, and each time it grew in the 24 hours before that.",
                          "items": {
                            "format": "date-time",
                            "type": "string"
                          },
                          "type": "array"
                        },
                        "inodesUsedPercent": {
                          "format": "uint32",
                          "minimum": 0.0,
                          "nullable": true,
                          "type": "integer"
                        },
                        "measured": {
                          "description": "The file system size and claim capacity last seen together. Used to ignore kubelet statistics from before an expansion.",
                          "nullable": true,
                          "properties": {
                            "capacity": {
                              "pattern": "^[0-9]+(\\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]+)?$",
                              "x-kubernetes-int-or-string": true
                            },
                            "fileSystemBytes": {
                              "format": "uint64",
                              "minimum": 0.0,
                              "type": "integer"
                            }
                          },
                          "required": [
                            "capacity",
                            "fileSystemBytes"
                          ],
                          "type": "object"
                        },
                        "message": {
                          "type": "string"
                        },
                        "name": {
                          "type": "string"
                        },
                        "requested": {
                          "pattern": "^[0-9]+(\\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]+)?$",
                          "x-kubernetes-int-or-string": true
                        },
                        "state": {
                          "description": "A code such as Roomy (below its thresholds), Growing or AtCeiling.",
                          "type": "string"
                        },
                        "uid": {
                          "type": "string"
                        },
                        "usedPercent": {
                          "format": "uint32",
                          "minimum": 0.0,
                          "nullable": true,
                          "type": "integer"
                        }
                      },
                      "required": [
                        "name",
                        "requested",
                        "state",
                        "uid"
                      ],
                      "type": "object"
                    },
                    "type": "array"
                  },
                  "conditions": {
                    "default": [],
                    "description": "Ready is false while a claim that should grow cannot.",
                    "items": {
                      "properties": {
                        "lastTransitionTime": {
                          "format": "date-time",
                          "type": "string"
                        },
                        "message": {
                          "type": "string"
                        },
                        "reason": {
                          "type": "string"
                        },
                        "status": {
                          "type": "string"
                        },
                        "type": {
                          "type": "string"
                        }
                      },
                      "required": [
                        "lastTransitionTime",
                        "message",
                        "reason",
                        "status",
                        "type"
                      ],
                      "type": "object"
                    },
                    "type": "array"
                  },
                  "observedGeneration": {
                    "default": 0,
                    "format": "int64",
                    "type": "integer"
                  }
                },
                "type": "object"
              }
            },
            "required": [
              "spec"
            ],
            "title": "VolumeAutoscaler",
            "type": "object"
          }
        },
        "served": true,
        "storage": true,
        "subresources": {
          "status": {}
        }
      }
    ]
  }
}
