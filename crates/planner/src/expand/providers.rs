//! Checks an expansion against its storage driver. Admission never asks the driver, so a refusal
//! would otherwise come only when the request can no longer be taken back.

use refit_model::Code;
use refit_model::disk::{Caveat, Disk};
use refit_model::objects::{PersistentVolume, PersistentVolumeClaim};
use refit_model::plan::Findings;
use refit_model::snapshot::Snapshot;

use super::expansion::{ClaimGrowth, Expansion};

pub(super) fn check(
    snapshot: &Snapshot,
    expansion: &Expansion,
    growth: &ClaimGrowth,
    findings: &mut Findings,
) {
    check_resizer(snapshot, expansion, growth, findings);
    let Some(disk) = Disk::of(snapshot, growth.claim) else { return };
    let (largest, name) = (disk.max_size(), &disk.class.metadata.name);
    if growth.size > largest {
        let message = format!("the disks of StorageClass {name} are at most {largest}");
        findings.blockers.push(expansion.finding(Code::ProviderLimit, message).fix("ask for less"));
    }
    if let Some(Caveat { message, fix }) = disk.caveat(growth.size) {
        findings.warnings.push(expansion.finding(Code::ProviderLimit, message).fix(fix));
    }
}

/// The API server goes by the class's flag alone, which many charts set for volumes that cannot grow.
fn check_resizer(
    snapshot: &Snapshot,
    expansion: &Expansion,
    growth: &ClaimGrowth,
    findings: &mut Findings,
) {
    let (storage, name) = (&snapshot.storage, &growth.claim.spec.volume_name);
    let provisioner =
        storage.classes.get(growth.claim.class()).map_or("", |class| &class.provisioner);
    let volume = storage.volumes.get(name);
    if let Some(kind) = volume.and_then(PersistentVolume::fixed_size_type) {
        let message = format!("its volume {name} is {kind}, which nothing in Kubernetes can grow");
        let fix = "make room on the storage itself, or copy the data to a new, larger claim";
        findings.blockers.push(growth.finding(Code::NotExpandable, message).fix(fix));
    } else if provisioner == "kubernetes.io/no-provisioner"
        && volume.is_none_or(|volume| volume.spec.csi.is_none())
    {
        let message = "its class has no driver, so something else must grow the volume itself";
        findings.warnings.push(expansion.finding(Code::NoResizer, message));
    } else if volume.is_none()
        && provisioner.contains('/')
        && !provisioner.starts_with("kubernetes.io/")
    {
        // No CSI driver has a slash in its name.
        let message =
            format!("whether anything can grow volume {name}, as {provisioner} is no CSI driver");
        let fix = "get the right to list persistentvolumes, or put them in the snapshot";
        findings.unknowns.push(growth.finding(Code::NotRead, message).fix(fix));
    }
}

/// Why this growth cannot happen while the volume is attached, where that is known beforehand.
pub(super) fn reason_to_detach(snapshot: &Snapshot, growth: &ClaimGrowth) -> Option<&'static str> {
    Disk::of(snapshot, growth.claim)?.reason_to_detach(growth.size)
}

/// How often the claim's driver lets a volume change in 24 hours, where it has a limit.
pub(crate) fn changes_allowed_a_day(
    snapshot: &Snapshot,
    claim: &PersistentVolumeClaim,
) -> Option<usize> {
    Disk::of(snapshot, claim)?.max_changes_per_day()
}
