{{/* The scheduler's account and its rights. Takes root and lease. */}}
{{- define "refit.schedulerAccount" -}}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" "refit-scheduler" "namespace" .root.Release.Namespace) -}}
apiVersion: v1
kind: ServiceAccount
metadata: {name: refit-scheduler, namespace: {{ .root.Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: refit-scheduler}
rules:
  - apiGroups: [""]
    resources: [nodes, pods, namespaces, services, replicationcontrollers, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csidrivers, csinodes, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
    verbs: [list, watch]
  # The API server's metrics have its feature gates.
  - {nonResourceURLs: [/metrics], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [get, delete]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get, patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, create, patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  # To check who asks for its metrics.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: refit-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: refit-scheduler}
subjects: {{ toJson $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: refit-scheduler, namespace: {{ quote .lease.resourceNamespace }}}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ quote .lease.resourceName }}]
    verbs: [get, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: refit-scheduler, namespace: {{ quote .lease.resourceNamespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: refit-scheduler}
subjects: {{ toJson $subjects }}
{{- end }}
