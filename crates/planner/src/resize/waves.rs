//! Plans many resizes as one batch: first what shrinks, then the moves that make room, then what grows.
//!
//! The workloads of a wave change side by side, so they share their soak.

use std::collections::BTreeMap;

use refit_model::plan::{self, Operation, Plan};
use refit_model::resize::{HpaChange, Method, PodSizes, Sizes, Task, TemplateChange};
use refit_model::snapshot::Snapshot;
use refit_model::{ObjectRef, Quantity, Resource};

use super::index::ResizeIndex;
use super::node_room::{NodeRoom, growth};
use super::resize_target::{PodResize, ResizeTarget};
use super::{Options, Request, assume};

/// It bounds the watches that are open, and how much one failure takes back.
const WORKLOADS_IN_A_WAVE: usize = 50;

pub fn plan_in_waves(snapshot: &Snapshot, requests: &[Request], options: Options) -> Plan {
    let (options, index) = (Options { is_batch: true, ..options }, ResizeIndex::new(snapshot));
    let (mut shrinking, mut growing) = (Vec::new(), Vec::new());
    for request in requests {
        match ResizeTarget::find(&index, request).filter(ResizeTarget::grows) {
            Some(target) => growing.push((request, target)),
            None => shrinking.push(request.clone()),
        }
    }

    let mut halves = first_halves(snapshot, &growing);
    let (shrinks, first) = loop {
        let shrinks: Vec<_> = shrinking.iter().chain(halves.values()).cloned().collect();
        let plan = super::plan(snapshot, &shrinks, Options { make_room: false, ..options });
        let before = halves.len();
        halves.retain(|object, _| is_in_place(&plan, object));
        if halves.len() == before {
            break (shrinks, plan);
        }
    };

    let mut shrunk = snapshot.clone();
    assume(&mut shrunk, &shrinks);
    let rest = growing.iter().filter_map(|(request, target)| match halves.get(&target.object) {
        Some(half) => request.after(half),
        None => Some((*request).clone()),
    });
    let rest: Vec<_> = rest.collect();
    let mut second = super::plan(&shrunk, &rest, options);
    for request in rest.iter().filter(|it| halves.contains_key(&it.target.object())) {
        name_every_field(&mut second, &shrunk, request);
    }

    let mut plan = Plan::default();
    plan.then(in_waves(first));
    plan.then(in_waves(second));
    plan
}

/// For each growing workload that also frees what others need, the request that only frees it.
fn first_halves(
    snapshot: &Snapshot,
    growing: &[(&Request, ResizeTarget)],
) -> BTreeMap<ObjectRef, Request> {
    let contested = NodeRoom::new(snapshot).contested(growing.iter().map(|(_, target)| target));
    let half = |(request, target): &(&Request, ResizeTarget)| {
        // Two resizes would mean two restarts, or keep a crashing pod waiting.
        let is_quiet = |pod: &PodResize| pod.restarted().is_empty() && !target.may_recover(pod);
        let can_split = target.rollout.is_none() && target.pods.iter().all(is_quiet);
        let has_quota = snapshot.quotas_in(&target.object.namespace).next().is_some();
        let frees = |resource: &Resource| {
            target.changing().any(|resize| {
                growth(resize, *resource) < Quantity::ZERO
                    && (has_quota || contested.contains(&(&resize.pod.spec.node_name, *resource)))
            })
        };
        let resource = Resource::ALL.into_iter().find(frees);
        let resource = resource.filter(|_| can_split && target.workload.is_some())?;
        Some((target.object.clone(), request.only(resource)))
    };
    growing.iter().filter_map(half).collect()
}

fn is_in_place(plan: &Plan, object: &ObjectRef) -> bool {
    let is_own = |change: &plan::Change| matches!(change, plan::Change::Resize(it) if it.object == *object && it.method == Method::InPlace);
    plan.changes.iter().any(is_own) && plan.findings.blockers.iter().all(|it| it.object != *object)
}

/// A second half's fingerprint must ignore the fields that the first half will have changed.
fn name_every_field(plan: &mut Plan, shrunk: &Snapshot, Request { target, sizes, .. }: &Request) {
    let Some(workload) = shrunk.workload(target.kind, &target.namespace, &target.name) else {
        return;
    };
    let operations = plan.operations.iter_mut().filter(|it| it.namespace == target.namespace);
    for task in operations.flat_map(|operation| &mut operation.tasks) {
        if let plan::Task::Resize(Task::Workload { template, .. } | Task::Rollout { template }) =
            task
            && template.object(&target.namespace) == target.object()
            && !template.to.is_empty()
        {
            let from = sizes.current_in(workload.pod_spec());
            *template = TemplateChange::new(workload, from, sizes.clone());
        }
    }
}

/// Each rollout has a wave to itself, as its new pods were simulated with no other's beside them.
fn in_waves(mut plan: Plan) -> Plan {
    let mut workloads = Vec::new();
    for Operation { namespace, tasks, .. } in std::mem::take(&mut plan.operations) {
        for own in tasks.chunk_by(|_, next| next.on_hpa().is_some()) {
            match own {
                [plan::Task::Resize(_), ..] => workloads.push((namespace.clone(), own.to_vec())),
                _ => own.iter().for_each(|task| plan.add_task(&namespace, task.clone())),
            }
        }
    }
    let (rollouts, in_place): (Vec<_>, Vec<_>) = workloads
        .into_iter()
        .partition(|(_, tasks)| matches!(tasks[0], plan::Task::Resize(Task::Rollout { .. })));
    for (wave, all) in in_place.chunks(WORKLOADS_IN_A_WAVE).chain(rollouts.chunks(1)).enumerate() {
        plan.operations.extend(all.chunk_by(|a, b| a.0 == b.0).map(|near| Operation {
            namespace: near[0].0.clone(),
            tasks: near.iter().flat_map(|(_, tasks)| tasks.clone()).collect(),
            wave: Some(wave),
        }));
    }
    plan
}

impl Request {
    /// The part that is about one resource.
    fn only(&self, resource: Resource) -> Self {
        let part = |sizes: &Sizes| -> Sizes {
            sizes.iter().filter(|(_, field, _)| field.resource() == resource).collect()
        };
        let pod_sizes = self.pod_sizes.as_ref().map(|PodSizes { usual, by_pod }| PodSizes {
            usual: part(usual),
            by_pod: by_pod.iter().map(|(name, sizes)| (name.clone(), part(sizes))).collect(),
        });
        let hpa_changes = self.hpa_changes_where(|moved| moved == resource);
        Self { sizes: part(&self.sizes), pod_sizes, hpa_changes, ..self.clone() }
    }

    /// What is left once `half` is done. It still names every size.
    fn after(&self, half: &Self) -> Option<Self> {
        let is_done = |resource| half.sizes.iter().any(|(_, it, _)| it.resource() == resource);
        let hpa_changes = self.hpa_changes_where(|moved| !is_done(moved));
        (half.sizes != self.sizes || half.pod_sizes != self.pod_sizes)
            .then(|| Self { hpa_changes, ..self.clone() })
    }

    fn hpa_changes_where(&self, is_kept: impl Fn(Resource) -> bool) -> Vec<HpaChange> {
        let mut changes = self.hpa_changes.clone();
        changes.retain_mut(|change| {
            change.targets.retain(|target| is_kept(target.resource));
            !change.targets.is_empty()
        });
        changes
    }
}
