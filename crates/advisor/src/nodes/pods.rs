//! The pods that the nodes must hold: those that run or wait, more for each workload's peak, and
//! those that a rollout adds.

use std::collections::BTreeMap;
use std::ops::Deref;

use refit_model::objects::{Meta, Pod, PodSpec, Workload};
use refit_model::plan::{Finding, Findings};
use refit_model::snapshot::Snapshot;
use refit_model::usage::{Owners, Usage};
use refit_model::workload::Replicas;
use refit_model::{Code, Field, Kind, ObjectRef, Quantity, Resource, words};
use refit_planner::PodMaker;
use refit_planner::cluster_ref;

use super::groups::NodeGroup;

/// Kubernetes runs no more pods than this. A larger `maxReplicas` only means "no limit".
const MOST_REPLICAS: usize = 150_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Origin {
    /// With its node.
    Running(String),
    Pending,
    Peak,
    Surge,
}

/// Copying every pod of a large cluster would take a third more memory.
pub(super) enum PodSource<'a> {
    Seen(&'a Pod),
    /// It has no status, and is on no node.
    Made(Box<Pod>),
}

pub(super) struct WantedPod<'a> {
    pub pod: PodSource<'a>,
    pub origin: Origin,
    /// Its place among the owners.
    pub owner: usize,
    /// The group that it runs in, or else that another replica does.
    pub home: Option<usize>,
}

pub(super) struct Owner<'a> {
    pub object: ObjectRef,
    pub workload: Option<&'a Workload>,
}

pub(super) fn requests(spec: &PodSpec) -> [Quantity; 2] {
    Resource::ALL.map(|resource| spec.total(Field::request(resource)))
}

/// A copy of the pod that is on that node.
pub(super) fn bound_to(pod: &Pod, node: &str) -> Pod {
    let name = format!("{}@{node}", pod.name());
    let mut spec = PodSpec { node_name: node.to_owned(), ..pod.spec.clone() };
    if pod.belongs_to_node() {
        spec.affinity = <_>::default();
    }
    Pod { metadata: Meta { name, ..pod.metadata.clone() }, spec, ..Pod::default() }
}

impl Deref for PodSource<'_> {
    type Target = Pod;

    fn deref(&self) -> &Pod {
        match self {
            Self::Seen(pod) => pod,
            Self::Made(pod) => pod,
        }
    }
}

impl<'a> PodSource<'a> {
    /// A pod that was shrunk in place comes back at its template's size, which `next` has.
    fn of(pod: &'a Pod, next: Option<&PodSpec>) -> Self {
        let [cpu, memory] = requests(&pod.spec);
        let is_larger = |next: &&PodSpec| {
            let [next_cpu, next_memory] = requests(next);
            next_cpu >= cpu && next_memory >= memory && (next_cpu, next_memory) != (cpu, memory)
        };
        let Some(next) = next.filter(is_larger) else { return Self::Seen(pod) };
        let mut grown = Self::Seen(pod).unbound();
        grown.spec.containers = next.containers.clone();
        grown.spec.init_containers = next.init_containers.clone();
        Self::Made(grown.into())
    }

    /// A copy as it would be before it is scheduled.
    pub(super) fn unbound(&self) -> Pod {
        match self {
            Self::Seen(Pod { metadata, spec, .. }) => {
                let spec = PodSpec { node_name: String::new(), ..spec.clone() };
                Pod { metadata: metadata.clone(), spec, ..Pod::default() }
            }
            Self::Made(pod) => Pod::clone(pod),
        }
    }
}

impl WantedPod<'_> {
    /// The node that it runs on now.
    pub(super) fn node(&self) -> Option<&str> {
        match &self.origin {
            Origin::Running(node) => Some(node),
            Origin::Pending | Origin::Peak | Origin::Surge => None,
        }
    }

    /// A further replica, which would get volumes of its own if this one has.
    pub(super) fn copy(&self, origin: Origin, number: usize) -> Self {
        let mut pod = self.pod.unbound();
        pod.metadata.name = format!("{}+{origin:?}-{number}", pod.name());
        pod.metadata.uid.clear();
        let has_own_claims = pod.metadata.controller().is_some_and(|it| it.is(Kind::StatefulSet));
        pod.spec.volumes.retain(|volume| {
            volume.ephemeral.is_none()
                && !(has_own_claims && volume.persistent_volume_claim.is_some())
        });
        Self { pod: PodSource::Made(pod.into()), origin, ..*self }
    }
}

/// Replicas are next to each other, the running ones first.
pub(super) fn gather<'a>(
    snapshot: &'a Snapshot,
    maker: &PodMaker,
    groups: &[NodeGroup],
    usage: Option<&Usage>,
    findings: &mut Findings,
) -> (Vec<Owner<'a>>, Vec<WantedPod<'a>>) {
    let group_of: BTreeMap<&str, usize> = (groups.iter().enumerate())
        .flat_map(|(index, group)| group.nodes.iter().map(move |it| (&*it.metadata.name, index)))
        .collect();
    let scalable = snapshot.workloads.iter().filter(|workload| {
        matches!(workload.adapter.replicas, Replicas::Interchangeable | Replicas::Ordinal)
    });
    let mut by_owner: BTreeMap<ObjectRef, (Option<&Workload>, Vec<&Pod>)> =
        scalable.map(|workload| (workload.object(), (Some(workload), Vec::new()))).collect();
    let controllers = Owners::new(snapshot);
    for pod in snapshot.pods.iter().filter(|pod| pod.is_active() && !pod.belongs_to_node()) {
        let mut owner = controllers.of(pod);
        // A dump may lack ReplicaSets, and the label that shows whose they are.
        if let Some((kind, name)) = pod.workload().filter(|_| !by_owner.contains_key(&owner)) {
            let named = ObjectRef::new(kind, &pod.metadata.namespace, name);
            owner = if by_owner.contains_key(&named) { named } else { owner };
        }
        by_owner.entry(owner).or_default().1.push(pod);
    }

    let (mut owners, mut wanted, mut at_maximum) = (Vec::new(), Vec::new(), Vec::new());
    for (owner, (object, (workload, mut pods))) in by_owner.into_iter().enumerate() {
        let (peak, is_maximum) = peak_of(snapshot, usage, &object, workload);
        let missing = peak.min(MOST_REPLICAS).saturating_sub(pods.len());
        let had_pods = !pods.is_empty();
        let home_of = |pod: &Pod| group_of.get(&*pod.spec.node_name).copied();
        pods.retain(|pod| !pod.is_scheduled() || home_of(pod).is_some());
        pods.sort_by_key(|pod| (!pod.is_scheduled(), pod.name()));

        let (home, first) = (pods.first().and_then(|pod| home_of(pod)), wanted.len());
        let mut replacements = BTreeMap::new();
        for pod in pods {
            let controller = pod.metadata.controller().map(|it| &it.name);
            let next =
                replacements.entry(controller).or_insert_with(|| maker.replacement(pod).spec);
            let origin = if pod.is_scheduled() {
                Origin::Running(pod.spec.node_name.clone())
            } else {
                Origin::Pending
            };
            let next = workload.is_some().then_some(&*next);
            wanted.push(WantedPod {
                pod: PodSource::of(pod, next),
                origin,
                owner,
                home: home_of(pod).or(home),
            });
        }
        let template =
            workload.filter(|_| !had_pods && missing > 0).and_then(|it| maker.replica(it));
        let template = (template.map(|pod| PodSource::Made(pod.into()))).map(|pod| WantedPod {
            pod,
            origin: Origin::Peak,
            owner,
            home,
        });
        let models = template.iter().chain(&wanted[first..]).cycle();
        let more: Vec<_> =
            (0..missing).zip(models).map(|(number, it)| it.copy(Origin::Peak, number)).collect();
        if is_maximum && !more.is_empty() {
            at_maximum.push(format!("{}/{object} ({peak})", object.namespace));
        }
        wanted.extend(more);
        owners.push(Owner { object, workload });
    }
    if !at_maximum.is_empty() {
        let message = format!(
            "no history shows the peak of {}, so each is counted at its autoscaler's maxReplicas",
            words::list(at_maximum)
        );
        let fix = "name a Prometheus with --prometheus, or take the snapshot with --usage";
        findings.warnings.push(Finding::new(Code::PeakUnknown, cluster_ref(), message).fix(fix));
    }
    (owners, wanted)
}

/// The most replicas that the owner needs, and whether that is only its autoscaler's limit.
fn peak_of(
    snapshot: &Snapshot,
    usage: Option<&Usage>,
    object: &ObjectRef,
    workload: Option<&Workload>,
) -> (usize, bool) {
    let seen = usage.and_then(|usage| usage.workloads.get(object)?.peak_replicas);
    let known = workload.map_or(0, Workload::desired_replicas).max(seen.unwrap_or(0) as usize);
    let is_trusted = seen.is_some()
        && usage.is_some_and(|usage| {
            // Less than a day may have missed the busy hours.
            let mut containers = usage.workloads[object].containers.values();
            usage.may_shrink(object) && containers.any(|it| it.days_seen() >= 0.95)
        });
    let maximum = workload.filter(|_| !is_trusted).and_then(|workload| {
        let mut autoscalers = snapshot.horizontal_autoscalers.iter();
        let autoscaler = autoscalers.find(|it| {
            it.metadata.namespace == object.namespace && it.targets(workload.kind, &object.name)
        })?;
        usize::try_from(autoscaler.max_replicas()?).ok()
    });
    maximum.filter(|most| *most > known).map_or((known, false), |most| (most, true))
}
