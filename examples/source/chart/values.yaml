web:
  replicas: 3
  resources: {}
