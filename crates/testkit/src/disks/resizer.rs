//! The states that external-resizer documents for a claim, one step at each call.

use anyhow::Result;
use refit_model::Quantity;
use refit_model::objects::{PersistentVolumeClaim, Pod, parse};
use serde_json::{Value, json};

use super::{Driver, Shared};

const IN_PROGRESS: &str = "ControllerResizeInProgress";
const INFEASIBLE: &str = "ControllerResizeInfeasible";

pub(super) fn bytes(size: &Value) -> u64 {
    let size: Quantity = parse(size).expect("the server has checked it");
    size.units().try_into().expect("it is not negative")
}

pub(super) fn reconcile(disks: &Shared, raw: &Value) -> Result<()> {
    let claim: PersistentVolumeClaim = parse(raw).map_err(anyhow::Error::msg)?;
    let (size, stage) = (json!(claim.requested()), claim.resize_stage());
    let is_new = stage.is_empty() || claim.allocated() != claim.requested();
    let report = |stage: &str, conditions: &[(&str, &str)]| {
        let conditions = conditions.iter();
        let conditions: Vec<_> = conditions
            .map(|(name, text)| json!({"type": name, "status": "True", "message": text}))
            .collect();
        let status = json!({
            "allocatedResources": {"storage": size},
            "allocatedResourceStatuses": {"storage": stage},
            "conditions": conditions,
        });
        let path =
            format!("{}/{}/status", disks.path("persistentvolumeclaims"), claim.metadata.name);
        disks.api.merge_patch(&path, &json!({"status": status}));
    };
    // The rest is the kubelet's, and an infeasible size is tried again only after a long time.
    if claim.capacity() >= claim.requested()
        || stage.starts_with("Node")
        || (stage == INFEASIBLE && !is_new)
    {
        return Ok(());
    }
    if is_new {
        report(IN_PROGRESS, &[("Resizing", "")]);
    } else if let Some((code, text)) = refusal(disks, &claim, bytes(&size)) {
        let message = format!("failed to expand pvc with rpc error: code = {code} desc = {text}");
        let stage = if code == "OutOfRange" { INFEASIBLE } else { IN_PROGRESS };
        report(stage, &[("Resizing", ""), ("ControllerResizeError", &message)]);
    } else {
        let volume = &claim.spec.volume_name;
        disks.back_end.grow(volume, bytes(&size))?;
        let capacity = json!({"spec": {"capacity": {"storage": size}}});
        disks.api.merge_patch(&format!("/api/v1/persistentvolumes/{volume}"), &capacity);
        report("NodeResizePending", &[("FileSystemResizePending", "")]);
    }
    Ok(())
}

/// The driver's gRPC code and text.
fn refusal(
    disks: &Shared,
    claim: &PersistentVolumeClaim,
    bytes: u64,
) -> Option<(&'static str, &'static str)> {
    let driver = *disks.driver.lock().expect("no holder panics");
    let is_in_use =
        || disks.list("pods").iter().flat_map(parse::<Pod>).any(|pod| pod.mounts(claim));
    match driver {
        Driver::DetachedOnly if is_in_use() => Some(("FailedPrecondition", "the disk is attached")),
        Driver::RateLimited => Some(("Internal", "api error VolumeModificationRateExceeded")),
        Driver::Failing => Some(("Internal", "the array is offline")),
        Driver::AtMost(gibibytes) if bytes > gibibytes << 30 => {
            Some(("OutOfRange", "no disk is that large"))
        }
        Driver::Online | Driver::DetachedOnly | Driver::AtMost(_) => None,
    }
}
