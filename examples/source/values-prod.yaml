web:
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits:
      cpu: 200m
      memory: 256Mi # the cache takes half
