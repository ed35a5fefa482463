//! The checks of `refit doctor` that need only a snapshot: versions, StorageClasses and other autoscalers.

use refit_model::doctor::{Check, Status};
use refit_model::snapshot::{Coverage, Snapshot};
use refit_model::{CheckCode, Kind, Version, words};

/// The kinds that [`cluster`] reads.
pub const KINDS: [Kind; 4] =
    [Kind::Node, Kind::StorageClass, Kind::Deployment, Kind::VerticalPodAutoscaler];

pub fn cluster(snapshot: &Snapshot) -> Vec<Check> {
    let if_read = |kind: Kind, code, check: fn(&Snapshot) -> Check| match snapshot.coverage(kind) {
        Coverage::Read => check(snapshot),
        _ => Check::new(code, Status::Unknown, format!("{} could not be read", kind.plural())),
    };
    vec![
        server(snapshot),
        if_read(Kind::Node, CheckCode::Kubelets, kubelets),
        if_read(Kind::StorageClass, CheckCode::StorageClasses, storage),
        if_read(Kind::Deployment, CheckCode::Autoscalers, autoscalers),
    ]
}

fn server(snapshot: &Snapshot) -> Check {
    let release = snapshot.release().unwrap_or_default();
    let (status, allows) = match snapshot.version() {
        None => (Status::Unknown, "cannot be told"),
        Some(version) if version < Version::V1_33 => {
            (Status::Error, "resizes no pod in place; upgrade to 1.33 or later")
        }
        Some(Version::V1_33) => {
            (Status::Ok, "resizes pods in place, but lowers no memory limit before 1.34")
        }
        Some(version) if version < Version::V1_36 => {
            (Status::Ok, "resizes pods in place; init containers and pod-level resources need 1.36")
        }
        Some(Version::V1_36) => (Status::Ok, "resizes pods in place"),
        Some(_) => (Status::Hint, "is newer than the rules that refit knows, which end at 1.36"),
    };
    Check::new(CheckCode::Server, status, format!("Kubernetes {release} {allows}"))
}

fn kubelets(snapshot: &Snapshot) -> Check {
    let old = snapshot
        .nodes
        .values()
        .filter(|node| node.kubelet_version().is_some_and(|found| found < Version::V1_33));
    let old: Vec<_> = old.map(|node| &node.metadata.name).collect();
    if old.is_empty() {
        Check::new(
            CheckCode::Kubelets,
            Status::Ok,
            format!("none of {} is older than 1.33", words::count(snapshot.nodes.len(), "kubelet")),
        )
    } else {
        Check::new(
            CheckCode::Kubelets,
            Status::Hint,
            format!("pods on {} cannot be resized in place", words::list(old)),
        )
        .fix("upgrade those nodes to 1.33 or later")
    }
}

fn storage(snapshot: &Snapshot) -> Check {
    let (growing, fixed): (Vec<_>, Vec<_>) =
        snapshot.storage.classes.values().partition(|class| class.allow_volume_expansion);
    let [growing, fixed] = [growing, fixed]
        .map(|classes| words::list(classes.iter().map(|class| &class.metadata.name)));
    match (&*growing, &*fixed) {
        ("", "") => Check::new(CheckCode::StorageClasses, Status::Ok, "there is no StorageClass"),
        (_, "") => Check::new(
            CheckCode::StorageClasses,
            Status::Ok,
            format!("volumes of {growing} can grow"),
        ),
        _ => {
            let others = if growing.is_empty() {
                String::new()
            } else {
                format!("; those of {growing} can")
            };
            Check::new(
                CheckCode::StorageClasses,
                Status::Hint,
                format!("volumes of {fixed} cannot grow{others}"),
            )
            .fix("where the driver can, set allowVolumeExpansion: true")
        }
    }
}

fn autoscalers(snapshot: &Snapshot) -> Check {
    let runs = |program: &str| {
        let mut containers =
            snapshot.workloads.iter().flat_map(|workload| &workload.pod_spec().containers);
        containers.any(|container| container.image.contains(program))
    };
    let marks_nodes = |prefix: &str| {
        snapshot
            .nodes
            .values()
            .any(|node| node.metadata.labels.keys().any(|key| key.starts_with(prefix)))
    };
    let has_vpa = snapshot.vertical_autoscalers.iter().any(|found| found.update_mode() != "Off");
    let found = [
        (runs("cluster-autoscaler"), "cluster-autoscaler"),
        (runs("karpenter") || marks_nodes("karpenter.sh/"), "Karpenter"),
        (has_vpa, "the Vertical Pod Autoscaler"),
        (runs("pvc-autoresizer") || runs("pvc-autoscaler"), "a volume autoscaler"),
    ];
    match &*words::list(found.into_iter().filter_map(|(is_there, name)| is_there.then_some(name))) {
        "" => Check::new(
            CheckCode::Autoscalers,
            Status::Ok,
            "no other autoscaler runs in the cluster; a provider's own shows as a pool's bounds",
        ),
        names => Check::new(
            CheckCode::Autoscalers,
            Status::Hint,
            format!("sizes are also changed by {names}"),
        ),
    }
}
