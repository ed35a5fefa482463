//! Plans the rest of a resize that the operator holds. The target sizes come from the template
//! alone, so it can be planned again at any point, even after the user edits the template.

use refit_model::Field;
use refit_model::objects::Workload;
use refit_model::plan::{self, Plan};
use refit_model::resize::{HoldRecord, PodChange, PodSizes, Sizes, Task, TemplateChange};
use refit_model::snapshot::Snapshot;

use super::index::ResizeIndex;
use super::resize_target::ResizeTarget;
use super::{Options, Planner, Request, outcome};
use crate::Target;
use crate::admission::with_default_resources;

impl Request {
    /// The fields that changed become what they would be in a new pod.
    pub fn of_held(snapshot: &Snapshot, workload: &Workload, held: &HoldRecord) -> Self {
        let (metadata, spec) = (&workload.metadata, workload.pod_spec());
        // A request that is left out follows its limit.
        let followers =
            held.from.iter().map(|(name, field, _)| (name, Field::request(field.resource()), None));
        let followers = followers.filter(|(name, field, _)| spec.get(name, *field).is_none());
        let fields: Sizes = held.from.iter().chain(followers).collect();
        let usual =
            fields.current_in(&with_default_resources(snapshot, &metadata.namespace, spec.clone()));
        Self {
            target: Target {
                kind: workload.kind,
                namespace: metadata.namespace.clone(),
                name: metadata.name.clone(),
            },
            sizes: Sizes::default(),
            pod_sizes: Some(PodSizes { usual, ..PodSizes::default() }),
            hpa_changes: Vec::new(),
            is_held: true,
        }
    }
}

/// The workload must be in the snapshot. A blocker says why it cannot be done in place.
pub fn finish_held(snapshot: &Snapshot, workload: &Workload, held: &HoldRecord) -> Plan {
    let (index, mut plan) = (ResizeIndex::new(snapshot), Plan::default());
    let Some(target) = ResizeTarget::find(&index, &Request::of_held(snapshot, workload, held))
    else {
        return plan;
    };
    plan.findings = Planner::new(snapshot, Options::default()).evaluate(&target).1;

    // An earlier attempt may have got as far as the ReplicaSet.
    let mut sets = snapshot.replica_sets.iter();
    let live = sets.find(|set| workload.controls(&set.metadata) && set.wants_pods());
    let from = live.map_or(held.from.clone(), |set| held.from.current_in(&set.spec.template.spec));
    let to = held.from.current_in(workload.pod_spec());

    let (namespace, mut pods) = (&workload.metadata.namespace, PodChange::default());
    let old_pod = with_default_resources(snapshot, namespace, from.applied_to(workload.pod_spec()));
    pods.from.usual = target.pod_sizes.usual.current_in(&old_pod);
    pods.to.usual = target.pod_sizes.usual.clone();
    target.pods.iter().for_each(|resize| outcome::record(&mut pods, &target, resize));

    let template = TemplateChange::new(workload, from, to);
    plan.add_task(
        namespace,
        plan::Task::Resize(Task::Held { template, hold: held.hold.clone(), pods }),
    );
    plan
}
