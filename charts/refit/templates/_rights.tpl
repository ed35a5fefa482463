{{/* The kinds that refit resizes, for RBAC rules and the webhook. */}}
{{- define "refit.workloads" -}}
deployments, statefulsets, daemonsets
{{- end }}

{{/* Not empty if the operator is to get nodes/proxy. AKS Automatic refuses a role that grants it. */}}
{{- define "refit.nodesProxy" -}}
{{- $setting := dig "kubelets" "proxy" "auto" .Values.AsMap | toString -}}
{{- if not (has $setting (list "auto" "true" "false")) -}}
{{- fail "kubelets.proxy must be auto, true or false" -}}
{{- else if eq $setting "true" -}}
yes
{{- else if eq $setting "auto" -}}
{{- if not (lookup "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicy" "" "aks-managed-block-nodes-proxy-rbac") }}yes{{ end -}}
{{- end -}}
{{- end }}

{{/* A service account and its rights. Takes root, name, annotations and uninstalls. */}}
{{- define "refit.account" -}}
{{- $values := .root.Values -}}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" .name "namespace" .root.Release.Namespace) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .name }}
  namespace: {{ .root.Release.Namespace }}
  annotations: {{ merge (dict) .annotations $values.serviceAccountAnnotations | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ .name }}, annotations: {{ toJson .annotations }}}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # Evicting a pod that a drain left detached, once a later release has rolled out.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [list]}
  {{- if or $values.inPlace.enabled .uninstalls }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [refit]
    verbs: {{ ternary "[delete]" "[get, patch]" .uninstalls }}
  {{- end }}
  # The resize. With inPlace off, these end the holds that are left from when it was on.
  - {apiGroups: [apps], resources: [{{ include "refit.workloads" . }}], verbs: [get, list, watch, patch]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [create, list, patch]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes, limitranges, resourcequotas], verbs: [list]}
  - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
  {{- if $values.inPlace.claimTemplates }}
  # Larger claim templates. The claims grow, and then the StatefulSet is replaced without its pods.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [create, delete]}
  - {apiGroups: [apps], resources: [statefulsets/status], verbs: [patch]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [get, patch]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, patch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, patch]}
  {{- end }}
  {{- if and (not .uninstalls) (dig "fluxExpiry" "enabled" false $values.AsMap) }}
  - {apiGroups: [kustomize.toolkit.fluxcd.io], resources: [kustomizations], verbs: [list, patch]}
  - {apiGroups: [helm.toolkit.fluxcd.io], resources: [helmreleases], verbs: [list, patch]}
  {{- end }}
  {{- if $values.nodes.enabled }}
  - {apiGroups: [refit.dev], resources: [nodeautoscalers], verbs: [list, watch]}
  - {apiGroups: [refit.dev], resources: [nodeautoscalers/status], verbs: [patch]}
  # What the scheduler sees. The API server's metrics have its feature gates.
  - apiGroups: [""]
    resources: [nodes, pods, namespaces, services, replicationcontrollers, limitranges, resourcequotas,
      persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - {apiGroups: [apps], resources: [{{ include "refit.workloads" . }}, replicasets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
  - {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io, resource.k8s.io], resources: ["*"], verbs: [list, watch]}
  - {nonResourceURLs: [/metrics], verbs: [get]}
  # The drain. A Deployment is patched only if its one pod must stop first.
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, patch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, patch]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
  # KEDA is paused while a Deployment is at zero.
  - {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [get, list, patch]}
  # A pod leaves its Services before it is evicted only if no policy would notice.
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
  - apiGroups: [cilium.io, crd.antrea.io, crd.projectcalico.org, policy.linkerd.io,
      policy.networking.k8s.io, security.istio.io]
    resources: ["*"]
    verbs: [list]
  {{- end }}
  {{- if $values.volumes.enabled }}
  - {apiGroups: [refit.dev], resources: [volumeautoscalers], verbs: [list, watch]}
  - {apiGroups: [refit.dev], resources: [volumeautoscalers/status], verbs: [patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, patch]}
  # A change to a pod makes its kubelet grow the file system at once.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [limitranges, persistentvolumes, resourcequotas], verbs: [list]}
  {{- if and (not .uninstalls) (include "refit.nodesProxy" .root) }}
  - {apiGroups: [""], resources: [nodes/proxy], verbs: [get]}
  {{- end }}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ .name }}, annotations: {{ toJson .annotations }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .name }}}
subjects: {{ toJson $subjects }}
---
# Its journals and leases.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ .name }}, namespace: refit-system, annotations: {{ toJson .annotations }}}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [create, get, list, patch, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get, patch, delete]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  {{- if $values.inPlace.claimTemplates }}
  # The copy of a StatefulSet that is being replaced.
  - {apiGroups: [""], resources: [secrets], verbs: [create, get, patch, delete]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ .name }}, namespace: refit-system, annotations: {{ toJson .annotations }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .name }}}
subjects: {{ toJson $subjects }}
{{- end }}
