//! The pods that share their sizes, and the object that decides those.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use refit_model::objects::{Meta, Owner, Pod, PodSpec, Qos, Template};
use refit_model::snapshot::Snapshot;
use refit_model::usage::Owners;
use refit_model::{Bound, Field, Kind, ObjectRef};
use refit_planner::with_default_resources;

use super::{ADVISE_ANNOTATION, Reason, SKIP_CONTAINERS_ANNOTATION, Scope};

/// A workload, an operator's resource or a bare pod.
pub(super) struct PodGroup<'a> {
    pub object: ObjectRef,
    /// `None` for a bare pod, and for a controller that is not in the snapshot.
    pub definition: Option<Definition<'a>>,
    /// Those that are not finished or terminating.
    pub pods: Vec<&'a Pod>,
    pub stopped_pods: Vec<&'a Pod>,
}

#[derive(Clone, Copy)]
pub(super) struct Definition<'a> {
    pub metadata: &'a Meta,
    pub template: &'a Template,
    /// `None` if its pods run to completion.
    replicas: Option<usize>,
}

/// The groups in scope that have pods or can make some, by namespace and name.
pub(super) fn select<'a>(snapshot: &'a Snapshot, scope: Scope) -> Vec<PodGroup<'a>> {
    let mut groups = all(snapshot);
    match scope {
        Scope::Targets(targets) => {
            let named: BTreeSet<_> = targets.iter().map(|target| target.object()).collect();
            groups.retain(|group| {
                named.contains(&group.object)
                    || group.pods.iter().any(|pod| named.contains(&pod.object()))
            });
        }
        Scope::Matching { namespace, selector } => groups.retain(|group| {
            let own = group.definition.map(|it| it.metadata);
            let labelled = own.or(group.pods.first().map(|pod| &pod.metadata));
            namespace.is_none_or(|name| name == group.object.namespace)
                && labelled.is_some_and(|meta| selector.matches(&meta.labels))
        }),
    }
    groups
}

pub(super) fn all(snapshot: &Snapshot) -> Vec<PodGroup<'_>> {
    let workloads = snapshot
        .workloads
        .iter()
        .map(|it| (it.kind, &it.metadata, &it.spec.template, Some(it.desired_replicas())));
    let jobs = snapshot.batch_workloads.iter().filter(|job| {
        !job.is_finished() && !job.metadata.controller().is_some_and(|it| it.is(Kind::CronJob))
    });
    let jobs = jobs.map(|job| (job.kind, &job.metadata, &job.template, None));
    let mut groups = BTreeMap::new();
    for (kind, metadata, template, replicas) in workloads.chain(jobs) {
        let definition = Some(Definition { metadata, template, replicas });
        let object = metadata.object(kind);
        groups.insert(object.clone(), PodGroup { definition, ..PodGroup::new(object) });
    }
    let owners = Owners::new(snapshot);
    for pod in &snapshot.pods {
        let owner = owners.of(pod);
        let object = by_name(&owner).filter(|it| groups.contains_key(it)).unwrap_or(owner);
        let group = groups.entry(object.clone()).or_insert_with(|| PodGroup::new(object));
        if pod.is_active() { &mut group.pods } else { &mut group.stopped_pods }.push(pod);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.retain(|group| group.definition.is_some() || !group.pods.is_empty());
    groups.sort_by(|a, b| {
        (&a.object.namespace, &a.object.name).cmp(&(&b.object.namespace, &b.object.name))
    });
    groups
}

/// The workload that a ReplicaSet or a Job is named after, for one that is not in the snapshot.
fn by_name(owner: &ObjectRef) -> Option<ObjectRef> {
    let (name, suffix) = owner.name.rsplit_once('-')?;
    let kind = match Kind::from_argument(&owner.kind)? {
        Kind::ReplicaSet => Kind::Deployment,
        Kind::Job if suffix.len() >= 8 && suffix.parse::<u64>().is_ok() => Kind::CronJob,
        _ => return None,
    };
    Some(ObjectRef::new(kind, &owner.namespace, name))
}

impl<'a> PodGroup<'a> {
    fn new(object: ObjectRef) -> Self {
        Self { object, definition: None, pods: Vec::new(), stopped_pods: Vec::new() }
    }

    pub(super) fn is(&self, kind: Kind) -> bool {
        self.object.kind == kind.name()
    }

    pub(super) fn all_pods(&self) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().chain(&self.stopped_pods).copied()
    }

    pub(super) fn replicas(&self) -> u32 {
        let wanted = self.definition.and_then(|it| it.replicas).filter(|count| *count > 0);
        wanted.unwrap_or(self.pods.len()).try_into().unwrap_or(u32::MAX)
    }

    /// The controller that would put the old sizes back, or that alone knows where they are kept.
    pub(super) fn operator(&self) -> Option<&'a Owner> {
        match self.definition {
            Some(definition) => definition.metadata.controller(),
            None if self.is(Kind::Pod) => None,
            None => self.pods.first()?.metadata.controller(),
        }
    }

    pub(super) fn managed_by(&self) -> Option<ObjectRef> {
        let Owner { kind, name, .. } = self.operator()?.clone();
        let of_definition = ObjectRef { kind, name, ..self.object.clone() };
        Some(if self.definition.is_some() { of_definition } else { self.object.clone() })
    }

    /// A pod as it runs today, with injected containers and a LimitRange's defaults. Where pods
    /// differ it has the largest of each size, so that no growth shrinks one of them.
    pub(super) fn spec(&self, snapshot: &Snapshot) -> PodSpec {
        let admitted =
            |spec: &PodSpec| with_default_resources(snapshot, &self.object.namespace, spec.clone());
        let newest = self.pods.iter().max_by_key(|pod| &pod.metadata.creation_timestamp);
        // A CronJob's running pods keep their size whatever its template gets.
        let Some(newest) = newest.filter(|_| !self.is(Kind::CronJob)) else {
            return self.definition.map(|it| admitted(&it.template.spec)).unwrap_or_default();
        };
        let mut spec = newest.spec.clone();
        for container in spec.all_containers_mut() {
            for field in Field::ALL {
                let others = self.pods.iter().filter_map(|pod| pod.spec.container(&container.name));
                let amounts = others.map(|other| other.resources.get(field));
                let is_unlimited =
                    |amount: &Option<_>| field.bound() == Bound::Limits && amount.is_none();
                let largest = amounts.max_by_key(|amount| (is_unlimited(amount), *amount));
                container.resources.set(field, largest.flatten());
            }
        }
        admitted(&spec)
    }

    pub(super) fn is_injected(&self, container: &str) -> bool {
        self.definition.is_some_and(|it| it.template.spec.container(container).is_none())
    }

    /// Since when every pod has had the size that it has now. `None` if that is not known.
    pub(super) fn unchanged_since(&self) -> Option<Timestamp> {
        let is_original = self.definition.is_some_and(|it| it.metadata.generation == 1);
        let since = |pod: &&Pod| match &pod.metadata.managed_fields.resized_at {
            Some(time) => Some(**time),
            None if pod.metadata.generation > 1 => None,
            None if is_original => Some(Timestamp::MIN),
            None => pod.metadata.creation_timestamp.as_ref()?.parse().ok(),
        };
        let times: Vec<_> = self.pods.iter().map(since).collect::<Option<_>>()?;
        times.into_iter().max().or(is_original.then_some(Timestamp::MIN))
    }

    /// The annotation's values on the object and on its template, or with neither on its pods.
    pub(super) fn annotations(&self, key: &str) -> BTreeSet<&'a str> {
        let holders = match self.definition {
            Some(definition) => vec![definition.metadata, &definition.template.metadata],
            None => self.pods.iter().map(|pod| &pod.metadata).collect(),
        };
        holders.into_iter().filter_map(|meta| meta.annotation(key)).collect()
    }

    pub(super) fn skipped_containers(&self) -> impl Iterator<Item = &'a str> {
        let names = self.annotations(SKIP_CONTAINERS_ANNOTATION).into_iter();
        names.flat_map(|list| list.split(',')).map(str::trim).filter(|name| !name.is_empty())
    }

    /// Why none of its sizes may change.
    pub(super) fn reason_to_leave(&self, spec: &PodSpec) -> Option<Reason> {
        let is_static = |pod: &&Pod| self.is(Kind::Pod) && pod.belongs_to_node();
        let is_best_effort = |pod: &&Pod| pod.spec.qos() == Qos::BestEffort;
        if self.annotations(ADVISE_ANNOTATION).iter().any(|value| *value != "true") {
            Some(Reason::OptedOut)
        } else if self.pods.iter().any(is_static) {
            Some(Reason::StaticPod)
        } else if self.is(Kind::Job) {
            Some(Reason::Job)
        } else if !spec.resources.is_empty() {
            Some(Reason::PodLevelResources)
        } else if spec.qos() == Qos::BestEffort || self.pods.iter().any(is_best_effort) {
            Some(Reason::BestEffort)
        } else {
            None
        }
    }
}
