apiVersion: v2
name: refit
description: Resizes workloads in place on a plain apply, autoscales node pools and volumes, and schedules pods
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
