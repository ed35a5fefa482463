# The adapters that ship with refit. docs/operators.md describes the format.
adapters:
  - operator: CloudNativePG
    group: postgresql.cnpg.io
    versions: [v1]
    kind: Cluster
    plural: clusters
    pause: {annotation: cnpg.io/reconciliationLoop, value: disabled}
    components:
      - containers: {postgres: [spec.resources]}
        volumes: {pgdata: [spec.storage.size], pg-wal: [spec.walStorage.size]}
    resize:
      caution: the primary restarts where it is, unless spec.primaryUpdateMethod is switchover
    move:
      primary: {label: cnpg.io/instanceRole, value: primary}
      budgetFix: add an instance, or set spec.enablePDB to false in the Cluster

  - operator: Strimzi
    group: kafka.strimzi.io
    versions: [v1, v1beta2]
    kind: Kafka
    plural: kafkas
    pause: &strimzi-pause {annotation: strimzi.io/pause-reconciliation, value: "true"}
    advice: name one of its KafkaNodePools

  - operator: Strimzi
    group: kafka.strimzi.io
    versions: [v1, v1beta2]
    kind: KafkaNodePool
    plural: kafkanodepools
    shortNames: [knp]
    parent: {kind: Kafka, label: strimzi.io/cluster}
    components:
      - podLabels: {strimzi.io/kind: Kafka, strimzi.io/pool-name: "{name}"}
        containers: {kafka: [spec.resources]}
        volumes: {data: [spec.storage.size], "data-*": ["spec.storage.volumes[id=*].size"]}
    resize: &strimzi-resize
      inPlaceWhen: {annotation: strimzi.io/in-place-resizing, value: "true"}
      inPlaceCaution: the JVM keeps its heap size, so a lower memory limit can get it OOM-killed
    growth: operatorWithRestart
    move: &strimzi-move
      request: {annotation: strimzi.io/manual-rolling-update, value: "true"}
      ignoresBudgets: true

  - operator: Strimzi
    group: kafka.strimzi.io
    versions: [v1, v1beta2]
    kind: KafkaConnect
    plural: kafkaconnects
    shortNames: [kc]
    pause: *strimzi-pause
    components:
      - podLabels:
          strimzi.io/kind: KafkaConnect
          strimzi.io/cluster: "{name}"
          strimzi.io/name: "{name}-connect"
          strimzi.io/controller: strimzipodset
        containers: {"*-connect": [spec.resources]}
    resize: *strimzi-resize
    move: *strimzi-move

  - operator: Strimzi
    group: kafka.strimzi.io
    versions: [v1, v1beta2]
    kind: KafkaMirrorMaker2
    plural: kafkamirrormaker2s
    shortNames: [kmm2]
    pause: *strimzi-pause
    components:
      - podLabels: {strimzi.io/kind: KafkaMirrorMaker2, strimzi.io/cluster: "{name}"}
        containers: {"*-mirrormaker2": [spec.resources]}
    resize: *strimzi-resize
    move: *strimzi-move

  - operator: the Prometheus operator
    group: monitoring.coreos.com
    versions: [v1]
    kind: Prometheus
    plural: prometheuses
    shortNames: [prom]
    pause: &paused {field: spec.paused, value: true}
    components:
      - containers:
          prometheus: ["spec.containers[name=prometheus].resources", spec.resources]
          "*": &overlay ["spec.containers[+name=*].resources"]
        volumes: &claim-template
          "*": [spec.storage.volumeClaimTemplate.spec.resources.requests.storage]
    growth: recreateStatefulSets

  - operator: the Prometheus operator
    group: monitoring.coreos.com
    versions: [v1]
    kind: Alertmanager
    plural: alertmanagers
    shortNames: [am]
    pause: *paused
    components:
      - containers:
          alertmanager: ["spec.containers[name=alertmanager].resources", spec.resources]
          "*": *overlay
        volumes: *claim-template
    growth: recreateStatefulSets

  - operator: the Prometheus operator
    group: monitoring.coreos.com
    versions: [v1]
    kind: ThanosRuler
    plural: thanosrulers
    shortNames: [ruler]
    pause: *paused
    components:
      - containers:
          thanos-ruler: ["spec.containers[name=thanos-ruler].resources", spec.resources]
          "*": *overlay
        volumes: *claim-template
    growth: recreateStatefulSets

  - operator: ECK
    group: elasticsearch.k8s.elastic.co
    versions: [v1]
    kind: Elasticsearch
    plural: elasticsearches
    shortNames: [es]
    pause: {annotation: eck.k8s.elastic.co/pause-orchestration, value: "true"}
    components:
      - each: spec.nodeSets
        podLabels:
          elasticsearch.k8s.elastic.co/statefulset-name: "{name}-es-{component}"
        containers:
          elasticsearch:
            - "spec.nodeSets[name={component}].resources"
            - "spec.nodeSets[name={component}].podTemplate.spec.containers[+name=elasticsearch].resources"
          "*": ["spec.nodeSets[name={component}].podTemplate.spec.containers[name=*].resources"]
        volumes:
          "*": ["spec.nodeSets[name={component}].volumeClaimTemplates[metadata.name=*].spec.resources.requests.storage"]

  - operator: the Zalando operator
    group: acid.zalan.do
    versions: [v1]
    kind: postgresql
    plural: postgresqls
    shortNames: [pg]
    components:
      - podLabels: {application: spilo, cluster-name: "{name}"}
        containers: {postgres: [spec.resources]}
        volumes: {pgdata: [spec.volume.size]}
    resize:
      caution: the operator raises a limit that is below its min_cpu_limit or min_memory_limit
    move:
      primary: {label: spilo-role, value: master}
      budgetFix: raise spec.numberOfInstances

  - operator: the RabbitMQ operator
    group: rabbitmq.com
    versions: [v1beta1]
    kind: RabbitmqCluster
    plural: rabbitmqclusters
    shortNames: [rmq]
    pause: {label: rabbitmq.com/pauseReconciliation, value: "true"}
    components:
      - containers:
          rabbitmq:
            - "spec.override.statefulSet.spec.template.spec.containers[name=rabbitmq].resources"
            - spec.resources
        volumes:
          persistence:
            - "spec.override.statefulSet.spec.volumeClaimTemplates[metadata.name=persistence].spec.resources.requests.storage"
            - spec.persistence.storage
    move: {needsGracePeriod: true}

  - operator: the VictoriaMetrics operator
    group: operator.victoriametrics.com
    versions: [v1beta1]
    kind: VMSingle
    plural: vmsingles
    pause: *paused
    components:
      - containers: {vmsingle: [spec.resources]}
        volumes: {data: [spec.storage.resources.requests.storage]}

  - operator: the VictoriaMetrics operator
    group: operator.victoriametrics.com
    versions: [v1beta1]
    kind: VMAgent
    plural: vmagents
    pause: *paused
    components:
      - containers: {vmagent: [spec.resources]}
        volumes:
          "*": [spec.statefulStorage.volumeClaimTemplate.spec.resources.requests.storage]

  - operator: the VictoriaMetrics operator
    group: operator.victoriametrics.com
    versions: [v1beta1]
    kind: VMCluster
    plural: vmclusters
    pause: *paused
    components:
      - name: vmstorage
        podLabels: &vm-component
          managed-by: vm-operator
          app.kubernetes.io/name: "{component}"
          app.kubernetes.io/instance: "{name}"
        containers: {vmstorage: [spec.vmstorage.resources]}
        volumes:
          "*": [spec.vmstorage.storage.volumeClaimTemplate.spec.resources.requests.storage]
      - name: vmselect
        podLabels: *vm-component
        containers: {vmselect: [spec.vmselect.resources]}
        volumes:
          "*": [spec.vmselect.storage.volumeClaimTemplate.spec.resources.requests.storage]
      - name: vminsert
        podLabels: *vm-component
        containers: {vminsert: [spec.vminsert.resources]}

  - operator: Argo Rollouts
    group: argoproj.io
    versions: [v1alpha1]
    kind: Rollout
    plural: rollouts
    shortNames: [ro]
    pause: *paused
    advice: if it has spec.workloadRef, resize that workload
    components:
      - containers: &template
          "*":
            - "spec.template.spec.containers[name=*].resources"
            - "spec.template.spec.initContainers[name=*].resources"
    resize:
      follow: false
      caution: this starts a canary or blue-green update, which may wait for you to promote it

  - operator: OpenKruise
    group: apps.kruise.io
    versions: [v1alpha1]
    kind: CloneSet
    plural: clonesets
    shortNames: [clone]
    pause: {field: spec.updateStrategy.paused, value: true}
    components:
      - containers: *template
        volumes: &claim-templates
          "*": ["spec.volumeClaimTemplates[metadata.name=*].spec.resources.requests.storage"]
    resize:
      # With InPlaceOnly, its webhook refuses any change but an image's.
      caution: &kruise-caution with InPlaceIfPossible and the gate InPlaceWorkloadVerticalScaling, pods keep running instead
    growth: claims
    deletesClaimsWithPods: true
    move: &kruise-move
      request: {label: apps.kruise.io/specified-delete, value: "true"}

  - operator: OpenKruise
    group: apps.kruise.io
    versions: [v1beta1]
    kind: StatefulSet
    plural: statefulsets
    shortNames: [asts]
    pause: {field: spec.updateStrategy.rollingUpdate.paused, value: true}
    components:
      - containers: *template
        volumes: *claim-templates
    resize:
      caution: *kruise-caution
    growth: claims
    move: *kruise-move

  - operator: KEDA
    group: keda.sh
    versions: [v1alpha1]
    kind: ScaledObject
    plural: scaledobjects
    shortNames: [so]
    pause: &keda-pause {annotation: autoscaling.keda.sh/paused, value: "true"}
    scales: spec.scaleTargetRef
    advice: name the workload in its spec.scaleTargetRef

  - operator: KEDA
    group: keda.sh
    versions: [v1alpha1]
    kind: ScaledJob
    plural: scaledjobs
    shortNames: [sj]
    pause: *keda-pause
    components:
      - podLabels: {scaledjob.keda.sh/name: "{name}"}
        containers:
          "*": ["spec.jobTargetRef.template.spec.containers[name=*].resources"]
    resize:
      follow: false
      keepsPodsWhen: {field: spec.rollout.strategy, value: gradual}
      caution: running Jobs are deleted and lose their work, unless spec.rollout.strategy is gradual
