{{- if include "refit.features" . }}
{{ include "refit.account" (dict "root" . "name" "refit" "annotations" (dict) "uninstalls" false) }}
{{- if and .Values.nodes.enabled .Values.nodes.clusterApi }}
{{- $namespace := splitList "/" .Values.nodes.clusterApi | first | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: refit-machines, namespace: {{ $namespace }}}
rules:
  - {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments, machines], verbs: [get, list, patch]}
  - {apiGroups: [cluster.x-k8s.io], resources: [clusters, machinesets], verbs: [get, list]}
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: ["*"], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: refit-machines, namespace: {{ $namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: refit-machines}
subjects: [{kind: ServiceAccount, name: refit, namespace: {{ .Release.Namespace }}}]
{{- end }}
{{- end }}
