{{- if .Values.scheduler.enabled }}
{{- $own := .Values.scheduler }}
{{- $election := dict "resourceNamespace" "refit-system" "resourceName" (printf "scheduler-%s" $own.name) }}
{{- $defaults := dict "apiVersion" "kubescheduler.config.k8s.io/v1" "kind" "KubeSchedulerConfiguration" "leaderElection" $election }}
{{- $config := mergeOverwrite $defaults (deepCopy $own.config) }}
{{- if eq (toString $config.leaderElection.leaderElect) "false" }}
{{- fail "without an election, replicas would schedule at once, even in a rolling update; take out leaderElect" }}
{{- end }}
{{- $labels := dict "app.kubernetes.io/name" "refit" "app.kubernetes.io/component" "scheduler" }}
{{- $selector := toYaml $labels }}
{{- include "refit.schedulerAccount" (dict "root" . "lease" $config.leaderElection) | nindent 0 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: refit-scheduler
  namespace: {{ .Release.Namespace }}
  labels: {{- include "refit.labels" . | nindent 4 }}
data:
  config.json: {{ toPrettyJson $config | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: refit-scheduler
  namespace: {{ .Release.Namespace }}
  labels: {{- include "refit.labels" . | nindent 4 }}
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (dict) $labels .Values.podLabels | toJson }}
      annotations: {{ merge (dict "refit.dev/config" (toJson $config | sha256sum)) .Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: refit-scheduler
      priorityClassName: {{ quote .Values.priorityClassName }}
      {{- include "refit.pod" . | nindent 6 }}
      {{- include "refit.spread" $selector | nindent 6 }}
      volumes: [{name: config, configMap: {name: refit-scheduler}}]
      containers:
        - {{- include "refit.container" . | nindent 10 }}
          command: [refit, scheduler, --output=json]
          args:
            - {{ printf "--name=%s" $own.name | quote }}
            - --config=/etc/refit/config.json
            - --secure-port=10259
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          resources: {{ toJson $own.resources }}
          ports: [{name: https, containerPort: 10259}]
          readinessProbe: {httpGet: {scheme: HTTPS, path: /readyz, port: https}, periodSeconds: 2, timeoutSeconds: 5}
          livenessProbe: {httpGet: {scheme: HTTPS, path: /livez, port: https}, timeoutSeconds: 10, failureThreshold: 6}
          volumeMounts: [{name: config, mountPath: /etc/refit, readOnly: true}]
---
apiVersion: v1
kind: Service
metadata:
  name: refit-scheduler
  namespace: {{ .Release.Namespace }}
  labels: {{- include "refit.labels" . | nindent 4 }}
spec:
  selector: {{- $selector | nindent 4 }}
  ports: [{name: https-metrics, port: 10259, targetPort: https}]
{{- include "refit.budget" (dict "root" . "name" "refit-scheduler" "replicas" $own.replicas "selector" $selector) }}
{{- end }}
