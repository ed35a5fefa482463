//! Checks the sizes that a pod derives from its memory limit at startup and keeps through a resize:
//! heaps and memory-backed volumes.

use refit_model::objects::{PodSpec, Volume};
use refit_model::plan::{Finding, Findings};
use refit_model::{Code, Field, Quantity, runtime};

use super::Options;
use super::resize_target::{PodResize, ResizeTarget};

/// Only a workload's rollout gives new pods, so a pod on its own gets warnings.
pub(super) fn check(target: &ResizeTarget, options: Options, in_place: &mut Findings) {
    let can_roll = target.changes_template() || target.is_held;
    let may_start_rollout = target.changes_template() && target.reverted_by.is_none();
    // Without the operator's hold, the user's write would have been a rollout.
    let is_rollout_wanted =
        target.is_held || (may_start_rollout && options.allow_restart && options.soak_seconds == 0);
    for resize in target.changing().filter(|resize| resize.pod.is_scheduled()) {
        if can_roll {
            in_place.blockers.extend(oversized_heaps(target, resize));
        }
        for stale in memory_volumes(target, resize) {
            if is_rollout_wanted {
                in_place.blockers.push(stale);
            } else if may_start_rollout {
                in_place.warnings.push(stale.fix("add --allow-restart for an ordinary rollout"));
            } else {
                in_place.warnings.push(stale);
            }
        }
    }
}

/// A heap that was sized for the old limit grows past a lower one, however little it holds today.
fn oversized_heaps<'a>(
    target: &'a ResizeTarget,
    resize: &'a PodResize,
) -> impl Iterator<Item = Finding> {
    let restarted = resize.restarted();
    let lowered = resize.changes.tightened_in(&resize.pod.spec);
    lowered.filter(move |(name, _)| !restarted.contains(name)).filter_map(|(name, _)| {
        let runtime = runtime::sizing_its_own_heap(resize.pod.spec.container(name)?)?;
        let message = format!(
            "container {name}: {} keeps the heap ceiling that it chose for the old limit, and would be OOM-killed on reaching the lower one",
            runtime.name
        );
        Some(resize.finding(target, Code::HeapAboveLimit, message))
    })
}

fn memory_volumes<'a>(
    target: &'a ResizeTarget,
    resize: &'a PodResize,
) -> impl Iterator<Item = Finding> {
    let before = &resize.pod.spec;
    let is_used = |volume: &&Volume| {
        let mut resized = resize.changes.containers().filter_map(|name| before.container(name));
        resized.any(|container| container.mounts(volume))
    };
    before.volumes.iter().filter(is_used).filter_map(|volume| {
        let (old, new) = (tmpfs_size(before, volume)?, tmpfs_size(&resize.after, volume)?);
        let message = format!(
            "its memory emptyDir {} stays at {old}, and it takes a new pod to make it {new}",
            volume.name
        );
        (new > old).then(|| resize.finding(target, Code::MemoryVolume, message))
    })
}

/// The kubelet mounts it at the pod's memory limit, or its own `sizeLimit` if that is less.
fn tmpfs_size(spec: &PodSpec, volume: &Volume) -> Option<Quantity> {
    let source = volume.empty_dir.as_ref().filter(|source| source.medium == "Memory")?;
    let field = Field::MemoryLimit;
    let is_limited = spec.resources.get(field).is_some()
        || spec.all_containers().all(|container| container.resources.get(field).is_some());
    let limit = is_limited.then(|| spec.total(field));
    limit.into_iter().chain(source.size_limit).min()
}
