# Lets `refit advise` find and query a Prometheus. Apply it in the namespace where that runs.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: refit-prometheus-reader
rules:
  - {apiGroups: [""], resources: [services], verbs: [get, list]}
  # This allows GET requests to every Service in the namespace. To allow only one, add its name
  # and port, like `resourceNames: ["prometheus:9090"]`.
  - {apiGroups: [""], resources: [services/proxy], verbs: [get]}
