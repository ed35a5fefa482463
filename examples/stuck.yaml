# A small cluster in which several things are stuck, for `refit explain pods -A --from`.
apiVersion: v1
kind: Node
metadata: {name: general-1}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
  conditions: [{type: Ready, status: "True"}]
  nodeInfo: {kubeletVersion: v1.34.3}
---
apiVersion: v1
kind: Pod
metadata:
  name: mailer-6b7f9c5d8-4hq2n
  namespace: shop
  labels: {app: mailer, pod-template-hash: 6b7f9c5d8}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: mailer-6b7f9c5d8, controller: true}]
spec:
  nodeName: general-1
  containers:
    - name: mailer
      image: shop/mailer:2.0
      env: [{name: SMTP_HOST, valueFrom: {configMapKeyRef: {name: smtp, key: host}}}]
status:
  phase: Pending
  containerStatuses:
    - name: mailer
      state: {waiting: {reason: CreateContainerConfigError, message: configmap "smtp" not found}}
---
apiVersion: v1
kind: Pod
metadata:
  name: checkout-0
  namespace: shop
spec:
  nodeName: general-1
  containers:
    - name: checkout
      image: shop/checkout:3.1
      resources: {requests: {memory: 64Mi}, limits: {memory: 128Mi}}
status:
  phase: Running
  containerStatuses:
    - name: checkout
      restartCount: 7
      state: {waiting: {reason: CrashLoopBackOff}}
      lastState: {terminated: {reason: OOMKilled, exitCode: 137}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: gp3}
provisioner: ebs.csi.aws.com
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: exports, namespace: reports}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
status: {phase: Pending}
---
apiVersion: v1
kind: Pod
metadata: {name: exporter, namespace: reports}
spec:
  containers: [{name: exporter, image: "reports/exporter:1.4"}]
  volumes: [{name: exports, persistentVolumeClaim: {claimName: exports}}]
status: {phase: Pending}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: cache, namespace: reports, resourceVersion: "5120"}
spec:
  replicas: 2
  template: {spec: {containers: [{name: cache, image: "reports/cache:7"}]}}
---
apiVersion: v1
kind: Event
metadata: {name: cache.1, namespace: reports}
involvedObject: {kind: StatefulSet, name: cache, namespace: reports}
type: Warning
reason: FailedCreate
message: >-
  create Pod cache-0 in StatefulSet cache failed error: pods "cache-0" is forbidden:
  exceeded quota: team, requested: pods=1, used: pods=1, limited: pods=1
