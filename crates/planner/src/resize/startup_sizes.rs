//! Checks the values that a pod derives from its size at startup and keeps through a resize: heaps,
//! downward API variables and memory-backed volumes.

use refit_model::objects::{Container, EnvVar, PodSpec, Volume};
use refit_model::plan::{Finding, Findings};
use refit_model::{Code, Field, Quantity, runtime, words};

use super::Options;
use super::resize_target::{PodResize, ResizeTarget};
use super::unfinished_rollout::PodRole;

/// How pods get new values under `--allow-restart`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Renewal {
    /// An ordinary rollout, which starts each new pod first where its strategy allows.
    Rollout,
    /// A resize in place and then one eviction after another, where no rollout would reach every
    /// pod, or it would stop them all at once.
    Eviction,
}

impl Renewal {
    /// `None` if a new pod would have the old size, or there would be none.
    fn possible_for(target: &ResizeTarget, options: Options) -> Option<Self> {
        let workload =
            target.workload.filter(|_| target.reverted_by.is_none() && !target.is_held)?;
        let rolls_gently = target.changes_template()
            && options.soak_seconds == 0
            && !workload.is_held()
            && workload.partition() == 0
            && !(workload.is_recreate() && workload.desired_replicas() > 1);
        Some(if rolls_gently { Self::Rollout } else { Self::Eviction })
    }
}

/// Chooses the pods to evict after the resize.
pub(super) fn mark_renewed(target: &mut ResizeTarget, options: Options) {
    if !options.allow_restart || Renewal::possible_for(target, options) != Some(Renewal::Eviction) {
        return;
    }
    let is_stale = |resize: &PodResize| {
        resize.role == PodRole::Adopted
            && resize.pod.is_scheduled()
            && !StartupValues::of(target, resize).renewable.is_empty()
    };
    let stale: Vec<bool> = target.pods.iter().map(is_stale).collect();
    target.pods.iter_mut().zip(stale).for_each(|(resize, is_stale)| resize.is_renewed = is_stale);
}

/// A blocker leads to a rollout, if that is allowed.
pub(super) fn check(target: &ResizeTarget, options: Options, in_place: &mut Findings) {
    let renewal = Renewal::possible_for(target, options);
    let later = format!("kubectl rollout restart {} -n {}", target.object, target.object.namespace);
    let staying =
        |resize: &&PodResize| resize.pod.is_scheduled() && resize.role != PodRole::Outgoing;
    for resize in target.changing().filter(staying) {
        if (target.changes_template() && target.workload.is_some()) || target.is_held {
            in_place.blockers.extend(oversized_heaps(target, resize));
        }
        let StartupValues { renewable, configured } = StartupValues::of(target, resize);
        in_place.warnings.extend(configured);
        for stale in renewable {
            match renewal.filter(|_| resize.role == PodRole::Adopted) {
                _ if resize.is_renewed => {
                    let message = format!("pods are replaced, because {}", stale.message);
                    in_place.warnings.push(Finding { message, ..stale });
                }
                Some(Renewal::Rollout) if options.allow_restart => in_place.blockers.push(stale),
                Some(Renewal::Rollout) => in_place.warnings.push(stale.fix(format!(
                    "add --allow-restart for an ordinary rollout, or restart it later: {later}"
                ))),
                Some(Renewal::Eviction) => in_place.warnings.push(stale.fix(
                    "add --allow-restart to replace the pods one at a time, or delete them later",
                )),
                // Without the operator's hold, the user's write would have been a rollout.
                None if target.is_held && stale.code == Code::MemoryVolume => {
                    in_place.blockers.push(stale)
                }
                None if target.reverted_by.is_some() => in_place.warnings.push(
                    stale.fix("commit the size to Git; the pods of its rollout start with it"),
                ),
                None => in_place.warnings.push(stale),
            }
        }
    }
}

/// The values that stay as they were when a pod is resized in place.
struct StartupValues {
    /// A new pod would derive them from the new size.
    renewable: Vec<Finding>,
    /// A setting decides them, so a new pod would have the same.
    configured: Vec<Finding>,
}

impl StartupValues {
    fn of(target: &ResizeTarget, resize: &PodResize) -> Self {
        let renewable = memory_volumes(target, resize).collect();
        let (mut values, spec) = (Self { renewable, configured: Vec::new() }, &resize.pod.spec);
        let restarted = resize.restarted();
        for container in spec.all_containers() {
            if !restarted.contains(&&*container.name) && !spec.is_plain_init(&container.name) {
                values.add_container(target, resize, container);
            }
        }
        values
    }

    fn add_container(&mut self, target: &ResizeTarget, resize: &PodResize, container: &Container) {
        let name = &container.name;
        let finding = |what: String| {
            let message = format!("container {name}: {what} until it restarts");
            resize.finding(target, Code::Runtime, message)
        };
        let stale_field = |variable: &EnvVar| {
            let source = &variable.value_from["resourceFieldRef"];
            let read_from =
                source["containerName"].as_str().filter(|other| !other.is_empty()).unwrap_or(name);
            let mut changed = resize.changes.of(read_from).map(|(field, _)| field);
            changed.find(|field| source["resource"] == field.path())
        };
        let stale: Vec<(&str, Field)> =
            container.env.iter().filter_map(|it| Some((&*it.name, stale_field(it)?))).collect();

        for runtime in runtime::detect(container) {
            for (resource, kept) in runtime.keeps {
                if !resize.changes.has(name, Field::limit(*resource)) {
                    continue;
                }
                let found = finding(format!("{} keeps {kept}", runtime.name));
                // A flag such as `-Xmx$(LIMIT)m` takes its value from a variable.
                let is_derived = stale.iter().any(|(_, field)| field.resource() == *resource);
                if is_derived || runtime.follows_limit(container, *resource) {
                    self.renewable.push(found);
                } else {
                    self.configured
                        .push(found.fix("a setting decides that, so change the setting too"));
                }
            }
        }
        if !stale.is_empty() {
            let names = words::list(stale.iter().map(|(name, _)| name));
            self.renewable.push(finding(format!("the old size stays in {names}")));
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
