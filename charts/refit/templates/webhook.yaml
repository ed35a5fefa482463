{{- if .Values.inPlace.enabled }}
# Each replica adds its own certificate to clientConfig.caBundle.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: refit
  labels: {{- include "refit.labels" . | nindent 4 }}
webhooks:
  - name: in-place.refit.dev
    clientConfig:
      service: {namespace: {{ .Release.Namespace }}, name: refit}
    rules:
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [{{ include "refit.workloads" . }}]
    objectSelector:
      matchLabels: {refit.dev/in-place: "true"}
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    sideEffects: None
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 5
{{- end }}
