# All that refit needs in the cluster to drain nodes and change pools, and to explain and simulate.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: refit-drain
rules:
  # The journal and its lease. A Role in refit-system is enough for these, once that namespace exists.
  - {apiGroups: [""], resources: [namespaces], verbs: [get, create]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create, get, list, patch, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get, patch, delete]}

  # The drain. A Deployment is patched only if its one pod must stop first. Deleting pods is for
  # --disable-eviction, and OpenShift asks for that right of whoever sets a pod's owner.
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, patch]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
  - {apiGroups: [""], resources: [events], verbs: [create]}

  # KEDA is paused while such a Deployment is at zero.
  - {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [get, list, patch]}

  # Karpenter's NodePools. Only `migrate` needs more than to list them.
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [get, list, patch]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [list, create, delete]}

  # Only for `migrate --repoint`.
  # - {apiGroups: [apps, batch], resources: [statefulsets, daemonsets, cronjobs], verbs: [get, patch]}

  # A rolling drain reads the kubelets' heartbeats, in kube-node-lease.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}

  # A pod leaves its Services before it is evicted only if no policy would notice.
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
  - apiGroups: [cilium.io, crd.antrea.io, crd.projectcalico.org, policy.linkerd.io,
      policy.networking.k8s.io, security.istio.io]
    resources: ["*"]
    verbs: [list]

  # Why a pod is stuck.
  - {apiGroups: ["", batch], resources: [events, jobs, cronjobs], verbs: [list]}

  # For advice with no Prometheus.
  - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}

  # The plan.
  - apiGroups: [""]
    resources: [nodes, pods, namespaces, services, replicationcontrollers, limitranges, resourcequotas,
      persistentvolumeclaims, persistentvolumes]
    verbs: [list]
  - apiGroups: [apps, policy, autoscaling, autoscaling.k8s.io, scheduling.k8s.io, node.k8s.io,
      storage.k8s.io, resource.k8s.io]
    resources: ["*"]
    verbs: [list]
