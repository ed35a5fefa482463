# An adapter for a made-up operator. docs/operators.md describes each key.
adapters:
  - operator: the Store operator
    group: example.com
    versions: [v1]
    kind: Store
    plural: stores
    pause: {field: spec.suspended, value: true}
    components:
      - containers: {store: [spec.server.resources]}
        volumes: {data: [spec.server.diskSize]}
    growth: recreateStatefulSets
    move:
      primary: {label: example.com/role, value: leader}
