{{- if include "refit.features" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: refit
  namespace: {{ .Release.Namespace }}
  labels: {{- include "refit.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "refit.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "refit.selector" . | fromYaml) .Values.podLabels | toJson }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: refit
      priorityClassName: {{ quote .Values.priorityClassName }}
      {{- include "refit.pod" . | nindent 6 }}
      {{- include "refit.spread" (include "refit.selector" .) | nindent 6 }}
      volumes: {{ toJson .Values.extraVolumes }}
      containers:
        - {{- include "refit.operator" . | nindent 10 }}
          args:
            - --features={{ include "refit.features" . }}
            - --skip-crds
            - --metrics-address=0.0.0.0:8080
            - --webhook-service={{ .Release.Namespace }}/refit
            - --resize-timeout={{ .Values.inPlace.resizeTimeout }}
            - --scan-interval={{ .Values.scanInterval }}
            - --choose-by={{ .Values.nodes.chooseBy }}
            {{- if dig "kubelets" "insecureTLS" false .Values.AsMap }}
            - --kubelet-insecure-tls
            {{- end }}
            {{- range $flag, $cluster := dict "aks" .Values.nodes.aks "eks" .Values.nodes.eks "gke" .Values.nodes.gke "cluster-api" .Values.nodes.clusterApi }}
            {{- if $cluster }}
            - {{ printf "--%s=%s" $flag $cluster | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: webhook, containerPort: 9443}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 2, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 10, failureThreshold: 6}
          volumeMounts: {{ toJson .Values.extraVolumeMounts }}
---
apiVersion: v1
kind: Service
metadata:
  name: refit
  namespace: {{ .Release.Namespace }}
  labels: {{- include "refit.labels" . | nindent 4 }}
spec:
  selector: {{- include "refit.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
    - {name: webhook, port: 443, targetPort: webhook}
{{- include "refit.budget" (dict "root" . "name" "refit" "replicas" .Values.replicas "selector" (include "refit.selector" .)) }}
{{- end }}
