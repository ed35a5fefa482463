apiVersion: refit.dev/v1
kind: NodeAutoscaler
metadata:
  name: general    # the pool's name
spec:
  minNodes: 1
  maxNodes: 5
  mode: Report     # until you have read what it would do; then Scale
---
apiVersion: refit.dev/v1
kind: VolumeAutoscaler
metadata:
  name: db
spec:
  selector:
    matchLabels: {app: db}
  thresholdPercent: 80
  step: 25%
  ceiling: 200Gi
  keepEqual: true
