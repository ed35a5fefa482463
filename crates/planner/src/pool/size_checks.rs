//! Checks an instance type against the pool that is to have it and against what that pool's pods use.
//!
//! Cpu, memory, GPUs and the limits on pods and volumes are left to the simulation. What is not known
//! of the instance type is named as an assumption.

use std::collections::{BTreeMap, BTreeSet};

use refit_model::objects::{PersistentVolumeClaim, Pod, Storage};
use refit_model::plan::{Finding, Findings};
use refit_model::pool::{
    Basis, CreateRequest, DiskDriver, EPHEMERAL_OS_DISK, InstanceType, Pool, finding,
};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Resource, words};

use super::Inventory;
use crate::GPU;
use crate::node_template::{Capacity, EPHEMERAL_STORAGE};

/// What a pool's pods use of their nodes, beyond cpu and memory.
pub(super) struct PodNeeds<'a> {
    /// The claims of the provider's disks, each with the type of its volume.
    disks: Vec<(&'a PersistentVolumeClaim, &'a str)>,
    /// The claims whose StorageClass is not in the snapshot.
    unknown_claims: BTreeSet<String>,
    /// The names of the other resources that they request.
    resources: BTreeSet<&'a str>,
}

impl<'a> PodNeeds<'a> {
    pub(super) fn of(snapshot: &'a Snapshot, inventory: &Inventory, pods: &[&'a Pod]) -> Self {
        let storage = &snapshot.storage;
        let drivers: Vec<_> = inventory.registry.all().filter_map(|it| it.disk_driver()).collect();
        let (mut disks, mut unknown_claims) = (Vec::new(), BTreeSet::new());
        for pod in pods {
            for name in pod.claims() {
                match storage.claim(&pod.metadata.namespace, &name) {
                    Some(claim)
                        if claim.class().is_empty()
                            || storage.classes.contains_key(claim.class()) =>
                    {
                        let kind = drivers.iter().find_map(|it| volume_type(storage, claim, it));
                        disks.extend(kind.map(|kind| (claim, kind)));
                    }
                    _ => _ = unknown_claims.insert(name),
                }
            }
        }
        let containers = pods.iter().flat_map(|pod| pod.spec.all_containers());
        let resources = containers
            .flat_map(|it| it.resources.requests.keys().chain(it.resources.limits.keys()))
            .map(String::as_str)
            .filter(|name| Resource::ALL.iter().all(|known| known.name() != *name));
        Self { disks, unknown_claims, resources: resources.collect() }
    }

    pub(super) fn uses_gpus(&self) -> bool {
        self.resources.contains(GPU)
    }

    /// Whether they request a resource that only some machines have.
    pub(super) fn uses_devices(&self) -> bool {
        self.resources.iter().any(|name| name.contains('/') && !name.starts_with("vpc."))
    }

    pub(super) fn check_volumes(&self, pool: &str, size: &InstanceType, findings: &mut Findings) {
        let InstanceType { name, unsupported_volume_types: unsupported, .. } = size;
        for (claim, kind) in &self.disks {
            if unsupported.iter().any(|it| it.eq_ignore_ascii_case(kind)) {
                let message = format!("its volume is of type {kind}, which {name} cannot attach");
                let blocker = Finding::new(Code::Volume, claim.object(), message);
                findings.blockers.push(blocker.fix(format!("choose a size that supports {kind}")));
            }
        }
        if !unsupported.is_empty() && !self.unknown_claims.is_empty() {
            let message = format!(
                "the type of claim {}, and {name} cannot attach {}",
                words::list(&self.unknown_claims),
                words::list(unsupported)
            );
            let fix = "plan with the PersistentVolumeClaims and StorageClasses";
            findings.unknowns.push(finding(pool, Code::Volume, message).fix(fix));
        }
    }

    /// What the plan takes for granted about the instance type, where that matters to these pods.
    pub(super) fn assumptions(&self, pool: &Pool, capacity: &Capacity) -> Vec<String> {
        let (size, mut assumed) = (&capacity.size, Vec::new());
        if capacity.basis != Basis::Estimate {
            return assumed;
        }
        if let Some(pods) = capacity.allocatable.get("pods").filter(|_| capacity.assumes_max_pods) {
            assumed.push(format!("takes {pods} pods"));
        }
        let has_claims = !self.disks.is_empty() || !self.unknown_claims.is_empty();
        if has_claims && size.max_volumes.is_none() {
            assumed.push("attaches as many volumes as now".to_owned());
        }
        if capacity.is_guessed && size.unsupported_volume_types.is_empty() && has_claims {
            assumed.push("supports the pods' types of disk".to_owned());
        }
        let carried =
            self.resources.iter().filter(|name| !capacity.allocatable.contains_key(**name));
        let carried: Vec<_> = carried
            .map(|name| if *name == EPHEMERAL_STORAGE { "ephemeral storage" } else { name })
            .collect();
        if !carried.is_empty() {
            assumed.push(format!("has as much {} as now", words::list(carried)));
        }
        if pool.disk_type.as_deref() == Some(EPHEMERAL_OS_DISK) && size.os_disk_types.is_empty() {
            assumed.push("can have an ephemeral OS disk".to_owned());
        }
        if !pool.zones.is_empty() && size.zones.is_empty() {
            assumed.push("is offered in the pool's zones".to_owned());
        }
        assumed
    }
}

/// `None` unless the claim's volume is one of the driver's.
fn volume_type<'a>(
    storage: &'a Storage,
    claim: &PersistentVolumeClaim,
    driver: &DiskDriver,
) -> Option<&'a str> {
    let class = storage.classes.get(claim.class())?;
    let provisioner = match &*class.provisioner {
        "kubernetes.io/azure-disk" => "disk.csi.azure.com",
        "kubernetes.io/aws-ebs" => "ebs.csi.aws.com",
        "kubernetes.io/gce-pd" => "pd.csi.storage.gke.io",
        csi => csi,
    };
    let names_type =
        |key: &str| driver.type_parameters.iter().any(|it| it.eq_ignore_ascii_case(key));
    let named = class.parameters.iter().find(|(key, _)| names_type(key));
    (provisioner == driver.name).then(|| named.map_or(driver.default_type, |(_, kind)| kind))
}

/// Whether the pool can have the instance type at all.
pub(super) fn check_size(request: &CreateRequest, findings: &mut Findings) {
    let &CreateRequest { name, source, size, .. } = request;
    let mut block = |message: String, fix: &str| {
        findings.blockers.push(finding(name, Code::Size, message).fix(fix))
    };
    let size_name = &size.name;
    if let Some(why) = &size.restriction {
        block(format!("{size_name} cannot be had: {why}"), "choose another size");
    }
    let settings = &source.size_dependent_settings;
    let unsupported: Vec<_> = settings.iter().filter(|it| size.unsupported.contains(it)).collect();
    if !unsupported.is_empty() {
        block(
            format!(
                "the copy keeps {}, which {size_name} does not support",
                words::list(&unsupported)
            ),
            "choose another size, or create a pool without that and move to it with --to-pool",
        );
    }
    let is_lacking = |zone: &&String| !size.zones.is_empty() && !size.zones.contains(zone);
    let lacking: Vec<_> = source.zones.iter().filter(is_lacking).collect();
    if !lacking.is_empty() {
        block(
            format!("{size_name} is not offered in zone {}", words::list(lacking)),
            "choose another size",
        );
    }
    if let Some((message, fix)) = os_disk_problem(request) {
        block(message, &fix);
    }
    if !settings.is_empty()
        && unsupported.is_empty()
        && !size_name.eq_ignore_ascii_case(&source.size)
    {
        let message =
            format!("it keeps {}, which {size_name} may not support", words::list(settings));
        findings.warnings.push(finding(name, Code::SizeBound, message));
    }
}

/// The message and the fix.
fn os_disk_problem(request: &CreateRequest) -> Option<(String, String)> {
    let InstanceType { name, os_disk_types: supported, .. } = request.size;
    let kind = request.disk_type.or(request.source.disk_type.as_deref())?;
    let other = supported.iter().find(|it| !it.eq_ignore_ascii_case(kind));
    if let Some(other) = other.filter(|_| !supported.iter().any(|it| it.eq_ignore_ascii_case(kind)))
    {
        let message = format!("{name} cannot boot from a disk of type {kind}");
        return Some((message, format!("add --disk-type {other}")));
    }
    let (gib, most) =
        request.disk_gib.or(request.source.disk_gib).zip(request.size.max_ephemeral_os_disk_gib)?;
    (kind.eq_ignore_ascii_case(EPHEMERAL_OS_DISK) && gib > most).then(|| {
        let message =
            format!("its ephemeral OS disk has {gib} GiB, and {name} has room for {most}");
        let smaller = (most > 0).then(|| format!("add --disk-size {most}"));
        let fixes = other.map(|it| format!("add --disk-type {it}")).into_iter().chain(smaller);
        let fix = fixes.reduce(|first, second| format!("{first}, or {second}"));
        (message, fix.unwrap_or_else(|| "choose another size".to_owned()))
    })
}

/// A warning if some zone that has nodes `before` has none `after`.
pub(super) fn lost_zones(
    pool: &str,
    before: &BTreeMap<String, u32>,
    after: &BTreeMap<String, u32>,
) -> Option<Finding> {
    let lost: Vec<_> = before.keys().filter(|zone| !after.contains_key(*zone)).collect();
    (!lost.is_empty() && !after.is_empty()).then(|| {
        let message = format!(
            "its pods will have no node in {}, and only {} left",
            words::list(lost),
            words::count(after.len(), "zone")
        );
        finding(pool, Code::Zones, message).fix(format!("use --count {} or more", before.len()))
    })
}
