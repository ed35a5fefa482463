//! The checks of `refit doctor` that need only a snapshot: versions, StorageClasses, full volumes and
//! other autoscalers.

use std::cmp::Reverse;

use refit_model::doctor::{Check, Status};
use refit_model::objects::PersistentVolumeClaim;
use refit_model::snapshot::{Coverage, Snapshot, VolumeUse};
use refit_model::{CheckCode, Kind, Version, words};

/// The kinds that [`cluster`] reads.
pub const KINDS: [Kind; 4] =
    [Kind::Node, Kind::StorageClass, Kind::Deployment, Kind::VerticalPodAutoscaler];

/// The kinds that [`volumes`] reads, beside StorageClasses.
pub const VOLUME_KINDS: [Kind; 3] =
    [Kind::PersistentVolumeClaim, Kind::PersistentVolume, Kind::StatefulSet];

/// Of a volume's bytes or inodes.
const NEARLY_FULL_PERCENT: u64 = 85;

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
        Some(version) if version <= Version::NEWEST => (Status::Ok, "resizes pods in place"),
        Some(_) => (Status::Hint, "is newer than the rules that refit knows, which end at 1.37"),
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

/// A claim does not say where it is mounted, so every kubelet that reports is asked.
pub fn nodes_to_ask(snapshot: &Snapshot) -> Vec<&str> {
    let has_volumes = snapshot.storage.claims.values().any(PersistentVolumeClaim::is_bound);
    let nodes = snapshot.nodes.iter().filter(|(_, node)| has_volumes && !node.is_unreachable());
    nodes.map(|(name, _)| name.as_str()).collect()
}

/// A hint for each volume that is nearly full, the fullest first.
pub fn volumes(snapshot: &Snapshot) -> Vec<Check> {
    let summary = |status, message: &str| Check::new(CheckCode::Volumes, status, message);
    if snapshot.coverage(Kind::PersistentVolumeClaim) == Coverage::Unread {
        return vec![summary(Status::Unknown, "persistentvolumeclaims could not be read")];
    }
    let bound = || snapshot.storage.claims.values().filter(|claim| claim.is_bound());
    let mut measured: Vec<_> =
        bound().filter_map(|claim| Some((fullness(snapshot.volume_use(claim)?), claim))).collect();
    measured.sort_by_key(|(fullness, _)| Reverse(*fullness));
    let full = measured.iter().take_while(|((percent, _), _)| *percent >= NEARLY_FULL_PERCENT);
    let checks: Vec<_> = full
        .map(|((percent, of), claim)| {
            let (name, namespace) = (&claim.metadata.name, &claim.metadata.namespace);
            let message = format!("pvc/{name} in {namespace} has used {percent}% of its {of}");
            summary(Status::Hint, &message).fix(growth(snapshot, claim))
        })
        .collect();
    match (bound().count(), measured.len()) {
        _ if !checks.is_empty() => checks,
        (0, _) => vec![summary(Status::Ok, "no claim has a volume")],
        (_, 0) => vec![
            summary(Status::Unknown, "no kubelet reported how full a volume is")
                .fix("if any is mounted, get the rights to list nodes and to get nodes/proxy"),
        ],
        (all, measured) => {
            let all = words::count(all, "volume");
            let message = format!(
                "kubelets report on {measured} of {all}, and none is {NEARLY_FULL_PERCENT}% full"
            );
            vec![summary(Status::Ok, &message)]
        }
    }
}

/// In percent, of whichever is fuller.
fn fullness(used: VolumeUse) -> (u64, &'static str) {
    let [bytes, inodes] = used.percentages();
    (bytes, "space").max((inodes, "inodes"))
}

fn growth(snapshot: &Snapshot, claim: &PersistentVolumeClaim) -> String {
    const NO_GROWTH: &str = "so free some space or move the data to a larger volume";
    let (name, namespace, class) = (&claim.metadata.name, &claim.metadata.namespace, claim.class());
    let volume = snapshot.storage.volumes.get(&claim.spec.volume_name);
    if let Some(fixed) = volume.and_then(|volume| volume.fixed_size_type()) {
        return format!("it is {fixed}, which cannot grow, {NO_GROWTH}");
    }
    // Growing the set also grows its template. An operator would put that back.
    let of_set = snapshot.workloads.iter().find_map(|set| {
        let template = &set.template_of(claim)?.metadata.name;
        let is_free = crate::ownership::operator(&set.object(), &set.metadata).is_none();
        is_free.then(|| format!("{} --claim {template}", set.object()))
    });
    let target = of_set.unwrap_or_else(|| format!("pvc/{name}"));
    let expand = format!("`refit expand {target} -n {namespace} --by 50%`");
    match snapshot.storage.classes.get(class) {
        Some(found) if !found.allow_volume_expansion => format!(
            r#"if its driver can grow volumes, `kubectl patch storageclass {class} -p '{{"allowVolumeExpansion":true}}'`, then {expand}"#
        ),
        None if snapshot.coverage(Kind::StorageClass) == Coverage::Read => {
            format!("it has no StorageClass to grow it, {NO_GROWTH}")
        }
        _ => expand,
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
