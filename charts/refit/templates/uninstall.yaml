{{- /* It runs once the operator is gone, so that nothing new can begin. */ -}}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" -}}
{{- include "refit.account" (dict "root" . "name" "refit-uninstall" "annotations" $hook "uninstalls" true) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: refit-uninstall
  namespace: {{ .Release.Namespace }}
  labels: {{- include "refit.labels" . | nindent 4 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  backoffLimit: 2
  template:
    spec:
      serviceAccountName: refit-uninstall
      restartPolicy: Never
      {{- include "refit.pod" . | nindent 6 }}
      containers:
        - {{- include "refit.operator" . | nindent 10 }}
          args: [--uninstall]
