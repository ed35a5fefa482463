{{- if .Values.volumes.enabled }}
# Where nodes/proxy is denied, the operator asks kubelets directly with a token of this account.
# Nodes see those tokens, so it has no other rights.
apiVersion: v1
kind: ServiceAccount
metadata: {name: refit-kubelet-reader, namespace: refit-system}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: refit-kubelet-reader}
rules:
  - {apiGroups: [""], resources: [nodes/stats, nodes/configz], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: refit-kubelet-reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: refit-kubelet-reader}
subjects: [{kind: ServiceAccount, name: refit-kubelet-reader, namespace: refit-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: refit-ask-kubelets}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [refit-kubelet-reader], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: refit-ask-kubelets-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: refit-ask-kubelets}
subjects: [{kind: ServiceAccount, name: refit, namespace: {{ .Release.Namespace }}}]
{{- end }}
