//! The stable names that scripts match on, with their meanings.
//!
//! A variant's name is what JSON shows, and its doc comment is its entry in `docs/codes.md`.

use serde::Serialize;
use strum::{Display, EnumMessage, IntoStaticStr, VariantArray};

/// What a warning, a blocker or an unknown is about.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Display, IntoStaticStr, EnumMessage, VariantArray,
)]
pub enum Code {
    // Any operation
    /// Another operation on the object is unfinished, even if its process is dead.
    Busy,
    /// The object changed between the plan and its confirmation.
    Stale,
    /// The object does not exist.
    NotFound,
    /// The object is being deleted.
    Terminating,
    /// RBAC denies a permission that the operation needs.
    MissingRight,
    /// The API server refuses the change, or would refuse a replacement pod.
    Refused,
    /// The operation's journal would not fit in a ConfigMap.
    TooLarge,
    /// Something that the plan depends on could not be read.
    NotRead,
    /// The snapshot file lacks the pods or the namespace that the plan depends on.
    NotInSnapshot,
    /// The Kubernetes version is unknown, or newer than the rules that refit has.
    UnknownVersion,
    /// A ResourceQuota has too little room.
    Quota,
    /// The new size is outside a LimitRange.
    LimitRange,
    /// A PodDisruptionBudget allows no eviction or restart.
    DisruptionBudget,
    /// For a while the workload has no ready pod.
    Downtime,
    /// A container or pod must restart, which needs `--allow-restart`.
    RestartRequired,
    /// The change cannot be taken back.
    Irreversible,
    /// The pod's kubelet does not report, so it cannot resize or stop the pod.
    NodeUnreachable,

    // Ownership
    /// Another controller owns the object and would revert the change.
    OperatorOwned,
    /// The custom resource is paused, so its operator does nothing.
    OperatorPaused,
    /// The operator makes the change in its own way, which has a cost or a limit.
    OperatorBehavior,
    /// Helm deploys the object, so the change lasts only if the values get it too.
    Helm,
    /// Argo CD deploys the object, so the change lasts only if Git gets it too.
    ArgoCd,
    /// Flux deploys the object, so the change lasts only if its source gets it too.
    Flux,
    /// Another tool appears to deploy the object, and may put the old values back.
    Reconciled,
    /// refit resized the pods alone, and the manifest lacks their size.
    Uncommitted,
    /// The files of `--write` do not decide the object's size, so the advice for it is left out.
    NotInSource,

    // Resizing
    /// A request would exceed its limit.
    RequestAboveLimit,
    /// The containers would exceed the pod-level resources.
    AbovePodLevel,
    /// The pod's QoS class would change, which cannot be done in place.
    QosChange,
    /// A request or limit would be removed, which cannot be done in place.
    FieldRemoved,
    /// A LimitRange would add a default that can never be removed in place.
    LimitRangeDefault,
    /// Kubernetes 1.33 cannot lower or add a memory limit in place.
    MemoryLimitLowered,
    /// Resizing an init container in place needs Kubernetes 1.36.
    InitContainer,
    /// Resizing a pod with pod-level resources needs Kubernetes 1.36, and cannot change those that were derived.
    PodLevelResources,
    /// The container has a ResourceClaim and Kubernetes is older than 1.37, or its cpu or memory comes from one.
    ResourceClaims,
    /// A static pod cannot be resized.
    StaticPod,
    /// The node, such as a Windows one, cannot resize pods in place.
    UnsupportedPlatform,
    /// The API server is older than 1.33.
    ServerTooOld,
    /// The pod's kubelet is older than 1.33.
    KubeletTooOld,
    /// A static CPU or memory manager, or swap, forbids the resize.
    KubeletSettings,
    /// The pod's node lacks room for the new requests.
    NodeRoom,
    /// The new requests exceed the node's allocatable resources.
    NodeCapacity,
    /// Room is unknown, and the kubelet would evict other pods to grow this critical one.
    CriticalPod,
    /// Pending pods may take the room that `--make-room` frees.
    PendingPods,
    /// The new memory limit is too close to what the container uses.
    MemoryInUse,
    /// The container's memory use could not be read, or may be above the new limit.
    MemoryUse,
    /// The new memory limit is under the heap size that the JVM or Node.js chose at start.
    HeapAboveLimit,
    /// A memory-backed emptyDir keeps the size of the old limit.
    MemoryVolume,
    /// A language runtime or a database keeps the limit that it read at start.
    Runtime,
    /// An admission webhook would alter the resize.
    Mutated,
    /// The pod or Job has finished.
    Finished,
    /// The pod has no node yet.
    NotScheduled,
    /// Only the pod is resized, and its replacement will have the old size.
    NotPersistent,
    /// An amount is valid but looks like a typo, such as `cpu: 500` or `memory: 512m`.
    OddAmount,
    /// A HorizontalPodAutoscaler's utilization target shifts with the request.
    Hpa,
    /// An active VerticalPodAutoscaler will overwrite the size.
    Vpa,
    /// The StatefulSet's partition keeps a rollout from some of its pods.
    Partitioned,
    /// Not all pods are on the current template.
    RolloutUnderWay,
    /// A Job's template can change only while it is suspended, and only from Kubernetes 1.36.
    JobTemplateImmutable,
    /// Jobs that a CronJob has already started keep their size.
    JobRunning,
    /// A rollout is needed, but the workload is paused or uses `OnDelete`.
    RolloutHeld,
    /// A rollout's new pods could not all be scheduled.
    RolloutStuck,
    /// `--canary` and `--soak` cannot stage an ordinary rollout.
    CanaryNeedsInPlace,
    /// The workload is scaling up, and its new pods could take the zones that a rollout needs.
    ScalingUp,
    /// A rollout can leave the pods unevenly spread.
    Skew,
    /// The object has changed since the operation that is to be undone.
    ChangedSince,
    /// The pod to be restored no longer exists.
    Gone,
    /// A manifest differs from the cluster in more than sizes.
    OtherDifference,
    /// A manifest could not be compared with the cluster.
    NotCompared,

    // Advising sizes
    /// A `refit.dev/advise` annotation has a value or names a container that refit does not know.
    AdviceAnnotation,
    /// The container was OOM-killed, and the advice does not raise its memory.
    OomKilled,
    /// The container's heap settings let it outgrow its memory limit.
    HeapOverLimit,
    /// The template or one of the pods has too low a memory limit, though other pods have enough.
    SizesDiffer,
    /// A webhook injects the container, so its size must be changed where it is injected from.
    InjectedContainer,
    /// The history of use is missing or cannot be trusted, so nothing shrinks.
    UsageInDoubt,

    // Moving pods
    /// No node has room for the replacement pod.
    NoRoom,
    /// The pod's `nodeName`, node selector or node affinity allows no other node.
    Pinned,
    /// Every other node that the pod could use is tainted or cordoned.
    Taint,
    /// Pod affinity or anti-affinity rules out every other node.
    AntiAffinity,
    /// A topology spread constraint rules out every other node.
    Spread,
    /// The pod's host port is taken on every other node.
    HostPort,
    /// The pod's volume can be used on no other node.
    Volume,
    /// The replacement pod fits no node, for a reason that `refit explain` gives.
    Unschedulable,
    /// The new pods fit only if they are scheduled in some orders.
    TightFit,
    /// The new pods would preempt others.
    Preempts,
    /// Two PodDisruptionBudgets select the pod, so the API server refuses to evict it.
    SeveralBudgets,
    /// An earlier pod of the StatefulSet is not ready, so this one would not be recreated.
    OrderedReady,
    /// The ReplicaSet fails to create pods, so a replacement may never come.
    ReplicaFailure,
    /// The pod comes back on a newer template.
    NewRevision,
    /// The pod has no controller to recreate it.
    BarePod,
    /// The pod's data is on the node, and would be lost or left behind.
    LocalData,
    /// The pod, or a NodePool's node, has cluster-autoscaler's or Karpenter's annotation against eviction.
    DoNotEvict,
    /// The pod names eviction responders, which a drain does not call on.
    EvictionResponders,
    /// A Job's pods lose their work, and each eviction counts as a failure.
    LosesWork,
    /// A `Recreate` Deployment starts each replacement while the evicted pod is still stopping.
    RecreateOverlap,
    /// The replacement tolerates a cordon, so it may land on the old node.
    ToleratesCordon,
    /// Requests can reach a replacement that cannot answer yet.
    NoReadinessProbe,
    /// The pod has no `preStop` hook, so it may exit while it has connections.
    NoPreStop,
    /// A request on a kept-alive connection can fail when the pod stops.
    KeptAlive,
    /// A load balancer sends to the old node until its health check fails.
    NodeLocalService,
    /// The pod fits no other node, and stays Pending until its own is uncordoned.
    WaitsForNode,
    /// The node was cordoned before the rolling drain, which leaves it so.
    AlreadyCordoned,
    /// An undo uncordons the nodes, but moves no pod back.
    PodsStay,

    // Growing volumes
    /// The size is under the PersistentVolumeClaim's request, or the template's.
    Shrink,
    /// The volume is already larger than the size asked for.
    AlreadyLarger,
    /// The size is over ten times the capacity, which needs `--allow-jump`.
    LargeJump,
    /// The PersistentVolumeClaim has no volume.
    NotBound,
    /// The StorageClass is missing or forbids expansion, or nothing can grow the volume.
    NotExpandable,
    /// The provisioner is not a CSI driver, so it is unknown whether anything grows the volume.
    NoResizer,
    /// The size passes a limit of the disk's type at its provider.
    ProviderLimit,
    /// An earlier expansion has not finished.
    GrowthUnderWay,
    /// The driver has refused an earlier expansion.
    Infeasible,
    /// The kubelet failed to grow the file system in an earlier expansion.
    NodeResizeError,
    /// The driver may grow the volume only while no pod uses it.
    MayNeedRestart,
    /// The volume grows only while detached, and its pod cannot be restarted safely.
    CannotRestart,
    /// One PersistentVolumeClaim grows, but its StatefulSet's template keeps the old size.
    TemplateStays,

    // Node pools
    /// The provider is needed and cannot be reached.
    NoCloud,
    /// None of the pool's machines is a node of this cluster.
    WrongCluster,
    /// Something else manages the pool, or its provider does not allow the change.
    Managed,
    /// Another autoscaler or a ClusterClass scales the pool.
    ManagedElsewhere,
    /// The name is taken, or the provider does not allow it.
    PoolName,
    /// The pool is busy, failed, being deleted or short of nodes.
    PoolState,
    /// The pool is a minor version behind its control plane, so a copy may be refused.
    PoolVersion,
    /// AKS would have no System node, or a smaller System pool than it advises.
    SystemPool,
    /// The machine size is unknown or unavailable, or does not suit the pool.
    Size,
    /// A setting that the new pool keeps may not suit its machine size.
    SizeBound,
    /// A node's allocatable resources are estimated from the name of its machine size.
    Estimate,
    /// A machine size has no known price, so it is left out or sizes are compared by cores and memory.
    NoPrice,
    /// No number of nodes keeps the pod running through the loss that `--spare` names, or lets it roll out.
    NoSpare,
    /// The peak of a workload's replicas is unknown, so it is counted at its autoscaler's maximum.
    PeakUnknown,
    /// The cpu architecture changes, which the images must support.
    Architecture,
    /// The pool would have nodes in fewer zones.
    Zones,
    /// A quota of the provider, or a subnet, has no room for the new nodes, or could not be read.
    CloudLimit,
    /// The provider has no room for both pools, so one shrinks as the other grows.
    Batches,
    /// A Spot group of several instance types would end with one.
    SpotTypes,
    /// The copy gets a new version of the group's launch template, which becomes the latest.
    LaunchTemplate,
    /// The group has load balancers that a copy would not.
    Attached,
    /// eksctl or CloudFormation made the group. A copy would depend on that stack, and a deletion leaves it.
    Stack,
    /// Cluster API would not copy a label to the nodes.
    Label,
    /// The pool's autoscaling limits are widened to take in the node count.
    Bounds,
    /// An autoscaler may change the node count again.
    Autoscaled,
    /// A NodePool's other requirements rule out the new instance types, or may.
    Requirement,
    /// A NodePool's limits have no room for its old and new nodes together.
    NodePoolLimit,
    /// Some pods would land outside the target pool.
    OtherPool,
    /// Every pod moves twice, by way of a temporary pool.
    TwoHops,
    /// The Terraform files cannot be edited, or there is something to know before the next apply.
    Terraform,

    // Stuck pods
    /// The pod breaks the Pod Security level that its namespace enforces.
    PodSecurity,
    /// An admission webhook or policy denies the pod, or the webhook cannot be called.
    Webhook,
    /// The pod's ServiceAccount does not exist.
    MissingServiceAccount,
    /// The pod's PriorityClass or RuntimeClass does not exist.
    MissingClass,
    /// The pod's PersistentVolumeClaim does not exist, or is being deleted.
    MissingClaim,
    /// The PersistentVolumeClaim names a StorageClass that does not exist.
    MissingStorageClass,
    /// The PersistentVolumeClaim names no StorageClass, and none is the default.
    NoDefaultStorageClass,
    /// A scheduling gate holds the pod back.
    SchedulingGated,
    /// No scheduler has looked at the pod.
    NoScheduler,
    /// The container's image cannot be pulled.
    ImagePull,
    /// A ConfigMap, a Secret or one of their keys does not exist.
    MissingConfig,
    /// A volume cannot be mounted.
    FailedMount,
    /// A volume cannot be attached to the pod's node.
    FailedAttach,
    /// The runtime cannot set up the pod's sandbox or its network.
    Sandbox,
    /// The container cannot be created or started.
    CannotStart,
    /// An init container has not finished.
    Initializing,
    /// The container is killed for lack of memory.
    OutOfMemory,
    /// The container keeps exiting.
    CrashLoop,
    /// A liveness or startup probe keeps restarting the container.
    LivenessProbe,
    /// The pod runs, but a probe or a readiness gate keeps it from being ready.
    Unready,
    /// The kubelet has deferred the pod's resize, found it infeasible, or failed to apply it.
    ResizePending,
    /// The pod has failed, or its kubelet has evicted or rejected it.
    PodFailed,
    /// The pod has a node and has not started, and nothing reports an error.
    NotStarted,
    /// The StatefulSet has a newer template, but does not replace a pod that is not ready.
    OutdatedPod,

    // Simulating
    /// The pod uses something that the scheduling engine does not model.
    Scheduling,
    /// The pod names something that does not exist, where a similar name does.
    NoSuchName,
    /// A manifest is left out of the simulation.
    NotSimulated,
    /// A manifest replaces a workload's pods, and the rollout between is not simulated.
    Replaced,
    /// The pods are counted with the sidecars that the namespace's other pods get.
    Injected,
    /// An outage is so large that Kubernetes may not evict the pods of the lost nodes.
    EvictionInDoubt,
    /// A pool would need more nodes than its maximum.
    AtMaximum,
    /// kube-scheduler would place the pod, but it may not work there: storage is overcommitted, or the release has a known fault.
    Unsafe,
}

/// Why a node cannot be scaled down. Where cluster-autoscaler has a name for it, this is that name.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Display, IntoStaticStr, EnumMessage, VariantArray,
)]
pub enum UnremovableCode {
    /// The node is in none of cluster-autoscaler's groups.
    NotAutoscaled,
    /// The node is annotated to stay.
    ScaleDownDisabledAnnotation,
    /// The node is being removed already.
    CurrentlyBeingDeleted,
    /// Too much of the node is requested.
    NotUnderutilized,
    /// The pool is at its minimum size.
    NodeGroupMinSizeReached,
    /// A pod has no controller that cluster-autoscaler knows.
    NotReplicated,
    /// A pod's controller is gone.
    ControllerNotFound,
    /// A `kube-system` pod has no PodDisruptionBudget.
    UnmovableKubeSystemPod,
    /// A pod is annotated as not safe to evict.
    NotSafeToEvictAnnotation,
    /// A pod may go only once it has finished.
    BlockedByOnCompletionPod,
    /// A pod has local storage.
    LocalStorageRequested,
    /// A PodDisruptionBudget allows too few evictions.
    NotEnoughPdb,
    /// A pod fits no other node.
    NoPlaceToMovePods,
    /// The node or a pod has Karpenter's `do-not-disrupt` annotation.
    DoNotDisrupt,
    /// A disruption budget of the node's NodePool allows no more nodes to go now.
    NodePoolBudget,
    /// The NodePool's settings keep Karpenter from consolidating the node.
    ConsolidationDisabled,
    /// The node's pods have changed within the NodePool's `consolidateAfter`.
    NotConsolidatable,
    /// The node does not take pods yet.
    Starting,
    /// The node is not ready, so its pods cannot be moved safely.
    NotReady,
    /// Someone has cordoned the node, and may want it kept.
    Cordoned,
    /// The scheduling engine cannot tell whether the pods fit elsewhere, or for Karpenter it depends on prices.
    CannotTell,
    /// refit's own plan to drain the node is blocked.
    DrainBlocked,
    /// The last attempt to remove the node failed.
    RemovalFailed,
}

/// What `refit doctor` checks.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Display, IntoStaticStr, EnumMessage, VariantArray,
)]
pub enum CheckCode {
    /// The API server's version. Older than 1.33 is an error.
    Server,
    /// Whether any kubelet is older than 1.33.
    Kubelets,
    /// Which StorageClasses allow expansion.
    StorageClasses,
    /// Which mounted volumes are nearly full.
    Volumes,
    /// Whether cluster-autoscaler, Karpenter, a VPA or a volume autoscaler also changes sizes.
    Autoscalers,
    /// Whether RBAC lets you resize, expand and drain.
    Rights,
    /// Whether any operation is unfinished.
    Operations,
    /// Whether refit has left a hold, a suspended sync, a paused operator, a cordon or a detached pod.
    Leftovers,
    /// Whether the provider's pools can be read. Writing is not tried.
    Cloud,
    /// Whether the cluster's EKS Auto Mode settings can be read.
    AutoMode,
    /// Whether the EKS cluster role's trust policy allows `sts:TagSession`.
    TagSession,
    /// Whether the EKS cluster role has the policies that Auto Mode needs.
    ClusterPolicies,
    /// Whether the EKS node role has the policies that Auto Mode needs.
    NodePolicies,
    /// Whether each NodeClass reports `InstanceProfileReady`.
    NodeClass,
    /// Whether each NodeClass's instance profile has a role.
    InstanceProfile,
    /// Whether a NodeClaim reports that launches are denied.
    Launches,
}
