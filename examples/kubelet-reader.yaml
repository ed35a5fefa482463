# For clusters that deny nodes/proxy. refit then asks kubelets directly, with a token of this account.
# The chart has the same account when volumes.enabled is set. Bind the ClusterRole refit-ask-kubelets
# to whoever runs refit.
apiVersion: v1
kind: Namespace
metadata: {name: refit-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: refit-kubelet-reader, namespace: refit-system}
automountServiceAccountToken: false
---
# Nodes see this account's tokens, so give it no other rights.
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
