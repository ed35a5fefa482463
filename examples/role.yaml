# All that refit needs to resize or expand anything in one namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: refit
rules:
  # The journal and its lease.
  - {apiGroups: [""], resources: [configmaps], verbs: [create, get, list, patch, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get, patch, delete]}
  # Events say what is held, and how to end it.
  - {apiGroups: [""], resources: [events], verbs: [create]}

  # The resize. Pods are patched to relabel those of a StatefulSet or DaemonSet, and deleted only if
  # they are down and do not come up. A new ReplicaSet keeps the old size as a revision.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [get, list, patch]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [create, list, patch]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [list]}
  - {apiGroups: [batch], resources: [cronjobs, jobs], verbs: [get, list, patch]}
  # For `--adjust-hpa`.
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [get, patch]}

  # The growth of volumes. A StatefulSet is replaced to change its claim template.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, patch]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [create, delete]}
  - {apiGroups: [apps], resources: [statefulsets/status], verbs: [patch]}
  # Meanwhile its copy is in a Secret, its revisions are kept from being pruned, and what names it
  # as an owner is noted. Add any other kind that does.
  - {apiGroups: [""], resources: [secrets], verbs: [create, get, patch, delete]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [get, patch]}
  - {apiGroups: ["", policy], resources: [services, poddisruptionbudgets], verbs: [get, list, patch]}

  # Only for `expand --allow-restart`. The second is also for a resize that replaces pods one at a time.
  # - {apiGroups: [""], resources: [pods], verbs: [create]}
  # - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}

  # Why a pod is stuck.
  - {apiGroups: ["", batch], resources: [events, jobs], verbs: [list]}

  # The plan's checks and warnings.
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
  - {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [list]}
  - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
