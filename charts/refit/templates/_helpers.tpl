{{/* Names are fixed: a cluster has one operator. */}}
{{- define "refit.labels" -}}
app.kubernetes.io/name: refit
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "refit.selector" -}}
app.kubernetes.io/name: refit
app.kubernetes.io/component: operator
{{- end }}

{{- define "refit.features" -}}
{{- $on := list -}}
{{- if .Values.inPlace.enabled }}{{ $on = append $on "in-place" }}{{ end -}}
{{- if .Values.nodes.enabled }}{{ $on = append $on "nodes" }}{{ end -}}
{{- if .Values.volumes.enabled }}{{ $on = append $on "volumes" }}{{ end -}}
{{- if and .Values.inPlace.enabled .Values.inPlace.claimTemplates }}{{ $on = append $on "claim-templates" }}{{ end -}}
{{- if dig "fluxExpiry" "enabled" false .Values.AsMap }}{{ $on = append $on "flux-expiry" }}{{ end -}}
{{- if not (or $on .Values.scheduler.enabled) }}{{ fail "enable at least one of inPlace, nodes, volumes and scheduler" }}{{ end -}}
{{- join "," $on -}}
{{- end }}

{{- define "refit.pod" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}

{{- define "refit.container" -}}
name: refit
image: {{ printf "%s:%s" (required "set image.repository" .Values.image.repository) (toString (.Values.image.tag | default .Chart.AppVersion)) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env: {{ toJson .Values.extraEnv }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "refit.operator" -}}
{{ include "refit.container" . }}
command: [refit, operator, --output=json]
resources: {{ toJson .Values.resources }}
{{- end }}

{{/* Takes a selector, as YAML. */}}
{{- define "refit.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- . | nindent 8 }}
{{- end }}

{{/* Takes root, name, replicas and selector. */}}
{{- define "refit.budget" -}}
{{- if gt (int .replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .name }}
  namespace: {{ .root.Release.Namespace }}
  labels: {{- include "refit.labels" .root | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- .selector | nindent 6 }}
{{- end }}
{{- end }}
