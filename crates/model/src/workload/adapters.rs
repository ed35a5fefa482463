//! One adapter for each kind that makes pods.

use super::{
    Adapter, DrainStrategy, HoldStrategy, KeepDown, LabelValue, PodController, ReplicaSource,
    Replicas, RevisionLabel, Revisions, RolloutStrategy, Rollouts,
};
use crate::Kind;
use crate::objects::{REVISION_LABEL, TEMPLATE_HASH_LABEL};

pub const ADAPTERS: &[Adapter] =
    &[DEPLOYMENT, STATEFUL_SET, DAEMON_SET, REPLICA_SET, REPLICATION_CONTROLLER, JOB, CRON_JOB];

impl Kind {
    /// The kinds whose adapter has [`Rollouts`].
    pub const WORKLOADS: [Self; 3] = [Self::Deployment, Self::StatefulSet, Self::DaemonSet];

    /// The kinds that refit resizes with no rollout, as their pods run to completion.
    pub const BATCH: [Self; 2] = [Self::CronJob, Self::Job];
}

const IN_TEMPLATE: &[&str] = &["spec", "template", "spec"];

const DEPLOYMENT: Adapter = Adapter {
    kind: Kind::Deployment,
    pod_spec_path: IN_TEMPLATE,
    replicas: Replicas::Interchangeable,
    pod_controller: PodController::ReplicaSet,
    pod_labels: &[(TEMPLATE_HASH_LABEL, LabelValue::Revision)],
    rollouts: Some(Rollouts {
        strategy: RolloutStrategy::Surge,
        hold: HoldStrategy::Pause,
        revisions: Revisions::ReplicaSets,
    }),
    drain: DrainStrategy::Surge,
    keep_down: KeepDown::ScaleDeployment,
};

const STATEFUL_SET: Adapter = Adapter {
    kind: Kind::StatefulSet,
    pod_spec_path: IN_TEMPLATE,
    replicas: Replicas::Ordinal,
    pod_controller: PodController::Workload,
    pod_labels: &[
        (REVISION_LABEL, LabelValue::Revision),
        ("statefulset.kubernetes.io/pod-name", LabelValue::PodName),
        ("apps.kubernetes.io/pod-index", LabelValue::Ordinal),
    ],
    rollouts: Some(Rollouts {
        strategy: RolloutStrategy::Ordered,
        hold: HoldStrategy::OnDelete,
        revisions: Revisions::ControllerRevisions(RevisionLabel::Name),
    }),
    drain: DrainStrategy::StopFirst(ReplicaSource::Workload),
    keep_down: KeepDown::RecreateStatefulSet,
};

const DAEMON_SET: Adapter = Adapter {
    kind: Kind::DaemonSet,
    pod_spec_path: IN_TEMPLATE,
    replicas: Replicas::PerNode,
    pod_controller: PodController::Workload,
    pod_labels: &[(REVISION_LABEL, LabelValue::Revision)],
    rollouts: Some(Rollouts {
        strategy: RolloutStrategy::PerNode,
        hold: HoldStrategy::OnDelete,
        revisions: Revisions::ControllerRevisions(RevisionLabel::Hash),
    }),
    drain: DrainStrategy::Stay,
    keep_down: KeepDown::Impossible,
};

/// A ReplicaSet that no Deployment owns, such as one of Argo Rollouts.
pub const REPLICA_SET: Adapter = Adapter {
    kind: Kind::ReplicaSet,
    pod_spec_path: IN_TEMPLATE,
    replicas: Replicas::Interchangeable,
    pod_controller: PodController::Workload,
    pod_labels: &[],
    rollouts: None,
    drain: DrainStrategy::StopFirst(ReplicaSource::ReplicaSet),
    keep_down: KeepDown::Impossible,
};

const REPLICATION_CONTROLLER: Adapter = Adapter {
    kind: Kind::ReplicationController,
    drain: DrainStrategy::StopFirst(ReplicaSource::Unknown),
    ..REPLICA_SET
};

const JOB: Adapter = Adapter {
    kind: Kind::Job,
    pod_spec_path: IN_TEMPLATE,
    replicas: Replicas::Parallelism,
    pod_controller: PodController::Workload,
    pod_labels: &[
        ("job-name", LabelValue::WorkloadName),
        ("batch.kubernetes.io/job-name", LabelValue::WorkloadName),
        // A Job that is only simulated has no UID, and its name is as unique.
        ("batch.kubernetes.io/controller-uid", LabelValue::WorkloadName),
    ],
    rollouts: None,
    drain: DrainStrategy::Evict,
    keep_down: KeepDown::Impossible,
};

const CRON_JOB: Adapter = Adapter {
    kind: Kind::CronJob,
    pod_spec_path: &["spec", "jobTemplate", "spec", "template", "spec"],
    pod_controller: PodController::Job,
    ..JOB
};
