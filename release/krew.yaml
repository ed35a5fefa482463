# A release adds its version and its archives to this manifest.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: refit
spec:
  shortDescription: Resize pods, volumes and node pools in place
  description: |
    Changes the size of workloads, volumes and node pools without taking them
    down, and shows the result first. Also explains why a pod is pending.
  caveats: |
    Where its output suggests `refit ...`, run `kubectl refit ...`.
