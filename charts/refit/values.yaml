image:
  # Required. Build it from the Dockerfile, and push it where your nodes can pull it.
  repository: ""
  tag: ""  # the chart's appVersion by default
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Each feature gets only the rights that it needs.
inPlace:
  enabled: true
  resizeTimeout: 2m
  # Grows the volumes of a labelled StatefulSet that is applied with a larger claim template. That cannot
  # be undone, and the operator may then create and delete StatefulSets in every namespace.
  claimTemplates: false
# Resumes a Flux Kustomization or HelmRelease once its --suspend-sync has run out. The operator may then patch them.
fluxExpiry:
  enabled: false
nodes:
  enabled: false
  # At most one. AKS, EKS and GKE are found from the nodes, and Cluster API must be named.
  aks: ""         # SUBSCRIPTION/GROUP/NAME
  eks: ""         # a name or an ARN
  gke: ""         # PROJECT/LOCATION/NAME
  clusterApi: ""  # NAMESPACE/NAME; it gets rights on Cluster API's objects in that namespace
  chooseBy: waste  # or price
volumes:
  enabled: false
# How the operator learns from kubelets how full volumes are.
kubelets:
  # true grants get on nodes/proxy, which opens the whole kubelet API. With false, or where the cluster
  # denies it, the operator asks each kubelet directly. auto is true, except on AKS Automatic.
  proxy: auto
  # For asking kubelets directly that sign their own certificates, as kubeadm's do.
  insecureTLS: false
scanInterval: 15s

# A Deployment and an account of its own. It shares the image, and the settings from priorityClassName
# to podAnnotations, and extraEnv.
scheduler:
  enabled: false
  name: refit  # the schedulerName that it answers to
  config: {}   # fields of a KubeSchedulerConfiguration; one profile must have that name, or none
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  extraArgs: []

replicas: 2
resources:
  requests: {cpu: 50m, memory: 128Mi}
priorityClassName: system-cluster-critical
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
podLabels: {}
podAnnotations: {}
# For a workload identity on AKS or GKE, or IAM roles for service accounts on EKS.
serviceAccountAnnotations: {}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
