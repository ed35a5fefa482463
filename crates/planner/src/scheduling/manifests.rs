//! Applies manifests to a simulated cluster, and creates their pods without scheduling them.
//!
//! An existing workload with the same template is only scaled. With a new template all its pods are
//! replaced at once, which is the state that a rollout would end in.

use std::collections::{BTreeMap, BTreeSet};

use refit_engine::PodId;
use refit_model::objects::{
    Meta, ParseError, PersistentVolumeClaim, Pod, ReplicaSet, Selector, TEMPLATE_HASH_LABEL,
    Workload, parse,
};
use refit_model::plan::{Finding, Findings};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Kind, ObjectRef, words};
use serde_json::{Value, json};

use super::error::InputError;
use crate::admission::NotAdmitted;
use crate::apply::has_same_template;
use crate::injection::Injections;
use crate::quota::QuotaLedger;
use crate::simulator::{NewPod, PodFactory, Simulator, cluster_ref};

/// The manifests that create pods or claims. All others go straight into the snapshot.
#[derive(Default)]
pub(super) struct Manifests {
    workloads: Vec<PlannedWorkload>,
    claims: Vec<PersistentVolumeClaim>,
    /// The kinds of custom resources, for which an operator may make pods.
    custom_kinds: BTreeSet<String>,
}

struct PlannedWorkload {
    factory: PodFactory,
    /// The controllers of the pods that it has now.
    controllers: Vec<(Kind, String)>,
    keeps_its_pods: bool,
}

#[derive(Default)]
pub(super) struct Applied {
    pub new_pods: Vec<NewPod>,
    /// Pods that their workload no longer wants, placed or pending.
    pub dropped: Vec<PodId>,
}

/// By namespace and controller. Each list is in the order in which a scale-down would keep them:
/// placed pods by name, then pending ones.
pub(super) type ExistingPods = BTreeMap<(String, Kind, String), Vec<PodId>>;

impl Manifests {
    /// The kinds that the admission of new pods reads.
    pub(super) const KINDS: [Kind; 3 + Kind::WORKLOADS.len()] = Kind::concat(&[
        &[Kind::ResourceQuota],
        &Kind::WORKLOADS,
        &[Kind::LimitRange, Kind::PriorityClass],
    ]);

    pub(super) fn add_to(
        snapshot: &mut Snapshot,
        manifests: &[Value],
        namespace: &str,
    ) -> Result<Self, InputError> {
        let mut all = Self::default();
        for manifest in manifests {
            let mut manifest = manifest.clone();
            if Kind::of(&manifest).is_some_and(Kind::is_namespaced)
                && manifest["metadata"]["namespace"].is_null()
            {
                manifest["metadata"]["namespace"] = namespace.into();
            }
            all.add(snapshot, &manifest).map_err(|problem| InputError::InvalidManifest {
                object: ObjectRef::of(&manifest),
                problem: problem.to_string(),
            })?;
        }
        Ok(all)
    }

    fn add(&mut self, snapshot: &mut Snapshot, manifest: &Value) -> Result<(), ParseError> {
        let ObjectRef { kind, namespace, name } = ObjectRef::of(manifest);
        let group = manifest["apiVersion"]
            .as_str()
            .and_then(|version| version.split_once('/'))
            .map_or("", |(group, _)| group);
        match (PodFactory::of(manifest)?, Kind::of(manifest)) {
            (Some(factory), _) => self.workloads.push(plan(snapshot, factory, manifest)?),
            (_, Some(Kind::PersistentVolumeClaim)) => self.claims.push(parse(manifest)?),
            (_, Some(Kind::PersistentVolume)) if !snapshot.storage.volumes.contains_key(&name) => {
                let mut available = manifest.clone();
                available["status"] = json!({"phase": "Available"});
                snapshot.assume(&available)?;
            }
            // Only the live status of these matters, and a manifest has none.
            (_, Some(Kind::PersistentVolume | Kind::PodDisruptionBudget)) => {}
            (_, Some(known)) => {
                let is_other = |of: Kind, meta: &Meta| {
                    of != known
                        || meta.name != name
                        || (of.is_namespaced() && meta.namespace != namespace)
                };
                snapshot.limit_ranges.retain(|range| is_other(Kind::LimitRange, &range.metadata));
                snapshot
                    .priority_classes
                    .retain(|class| is_other(Kind::PriorityClass, &class.metadata));
                snapshot
                    .runtime_classes
                    .retain(|class| is_other(Kind::RuntimeClass, &class.metadata));
                let used = snapshot
                    .quotas
                    .extract_if(.., |quota| !is_other(Kind::ResourceQuota, &quota.metadata))
                    .last();
                snapshot.assume(manifest)?;
                // An edited quota keeps its usage.
                if let Some((old, new)) = used.zip(snapshot.quotas.last_mut()) {
                    new.status = old.status;
                }
            }
            (_, None)
                if group == "extensions"
                    || (group.contains('.') && !group.ends_with(".k8s.io")) =>
            {
                _ = self.custom_kinds.insert(kind)
            }
            (_, None) => {}
        }
        Ok(())
    }

    pub(super) fn existing_pods(&self, simulator: &Simulator) -> ExistingPods {
        if self.workloads.is_empty() { ExistingPods::new() } else { pods_by_controller(simulator) }
    }

    pub(super) fn objects(&self) -> Vec<ObjectRef> {
        self.workloads
            .iter()
            .map(|planned| planned.factory.metadata.object(planned.factory.kind))
            .collect()
    }

    /// With `one_more`, each workload keeps its pods and gets a single new one.
    pub(super) fn apply(
        self,
        simulator: &mut Simulator,
        existing: &ExistingPods,
        one_more: bool,
        findings: &mut Findings,
    ) -> Result<Applied, InputError> {
        if !self.custom_kinds.is_empty() {
            let message = format!(
                "any pods that operators would make for {} are left out",
                words::list(&self.custom_kinds)
            );
            findings.warnings.push(Finding::new(Code::NotSimulated, cluster_ref(), message));
        }
        let unknown_claims = self.claims.into_iter().filter_map(|claim| {
            let key = (claim.metadata.namespace.clone(), claim.metadata.name.clone());
            simulator.add_claim(claim).err().map(|problem| (key, problem))
        });
        let unknown_claims: BTreeMap<_, _> = unknown_claims.collect();

        let (mut applied, mut quotas) = (Applied::default(), QuotaLedger::default());
        if self.workloads.is_empty() {
            return Ok(applied);
        }
        let (snapshot, injections) = (simulator.snapshot, Injections::find(simulator.snapshot));
        for PlannedWorkload { mut factory, controllers, keeps_its_pods } in self.workloads {
            let old_pod = inject(snapshot, &injections, &mut factory, findings);
            let dropped_before = applied.dropped.len();
            let (object, namespace) =
                (factory.metadata.object(factory.kind), &factory.metadata.namespace);
            let current = controllers
                .into_iter()
                .filter_map(|(kind, name)| existing.get(&(namespace.clone(), kind, name)));
            let mut kept: Vec<PodId> = current.flatten().copied().collect();
            let mut wanted = factory.replicas.map_or(kept.len().max(1), |replicas| {
                usize::try_from(replicas).unwrap_or(usize::MAX)
            });
            if one_more {
                wanted = kept.len() + 1;
            } else if factory.kind == Kind::Pod
                && simulator.engine.find_pod(namespace, &object.name).is_some()
            {
                findings.warnings.push(Finding::new(
                    Code::NotSimulated,
                    object,
                    "it exists, and is left as it is",
                ));
                continue;
            } else if !keeps_its_pods && !kept.is_empty() {
                let pods = words::count(kept.len(), "pod");
                let message = format!(
                    "its template changes, which replaces its {pods}; the rollout between is not simulated"
                );
                findings.warnings.push(Finding::new(Code::Replaced, object.clone(), message));
                applied.dropped.append(&mut kept);
            } else if factory.is_per_node() {
                // A pod without a node is made again, with all the others that are missing.
                applied
                    .dropped
                    .extend(kept.extract_if(.., |pod| simulator.engine.node_of(*pod).is_none()));
            } else {
                applied.dropped.extend(kept.drain(wanted.min(kept.len())..));
            }
            if let Some(old) = old_pod {
                quotas.release_pods(snapshot, old, applied.dropped.len() - dropped_before);
            }
            let pods = missing_pods(simulator, &factory, &kept, wanted);
            for (pod, claims) in pods {
                let name = format!("{namespace}/{}", pod.name());
                let mut named = pod
                    .spec
                    .volumes
                    .iter()
                    .filter_map(|volume| volume.persistent_volume_claim.as_ref());
                let unknown = named.find_map(|source| {
                    unknown_claims.get(&(namespace.clone(), source.claim_name.clone()))
                });
                let refusal = unknown.cloned().or_else(|| {
                    let over = quotas.charge_pod(snapshot, &pod)?;
                    Some(NotAdmitted::Refused(format!("{}; {}", over.message, over.fix)))
                });
                match refusal.map_or_else(|| simulator.create_pod(pod, claims), Err) {
                    Err(NotAdmitted::Invalid(problem)) => {
                        return Err(InputError::InvalidManifest { object, problem });
                    }
                    spawned => applied.new_pods.push(spawned.map_err(|problem| (name, problem))),
                }
            }
            if factory.is_per_node() {
                simulator.set_daemon_set(factory);
            }
        }
        applied.dropped.iter().for_each(|pod| simulator.engine.withdraw(*pod));
        Ok(applied)
    }
}

/// Adds to the template what admission webhooks would inject. Returns one of the workload's current
/// pods.
fn inject<'a>(
    snapshot: &Snapshot,
    injections: &Injections<'a>,
    factory: &mut PodFactory,
    findings: &mut Findings,
) -> Option<&'a Pod> {
    let (Meta { namespace, name, .. }, spec) = (&factory.metadata, &mut factory.template.spec);
    if let Some(own) = injections.of(namespace, factory.kind, name) {
        *spec = own.apply(snapshot, std::mem::take(spec));
        return Some(own.pod);
    }
    let usual = injections.of_namespace(namespace).filter(|_| !spec.host_network)?;
    usual.add_containers(spec);
    let names = words::list(usual.containers().map(|container| &container.name));
    let message =
        format!("it is counted with {names}, as every workload in {namespace} gets that injected");
    findings.warnings.push(Finding::new(
        Code::Injected,
        factory.metadata.object(factory.kind),
        message,
    ));
    None
}

/// Finds the workload's current controllers, and adds to the snapshot the one that its new pods
/// will name.
fn plan(
    snapshot: &mut Snapshot,
    mut factory: PodFactory,
    manifest: &Value,
) -> Result<PlannedWorkload, ParseError> {
    let live = snapshot.workload(factory.kind, &factory.metadata.namespace, &factory.metadata.name);
    let sets = || {
        snapshot
            .replica_sets
            .iter()
            .filter(|set| live.is_some_and(|live| live.controls(&set.metadata)))
    };
    let keeps_its_pods = live.is_some_and(|live| {
        has_same_template(&live.adapter.spec_of(manifest)["template"], &live.spec.template)
    });
    let current = sets().find(|set| keeps_its_pods && set.wants_pods());
    let hash = current.and_then(|set| set.spec.template.metadata.label(TEMPLATE_HASH_LABEL));
    if let Some(revision) = hash
        .or(live.filter(|_| keeps_its_pods).map(|live| &*live.status.update_revision))
        .filter(|found| !found.is_empty())
    {
        revision.clone_into(&mut factory.revision);
    }
    let has_replica_sets =
        factory.kind.rollouts().is_some_and(|it| it.revisions.are_replica_sets());
    let controllers = if has_replica_sets {
        sets().map(|set| (Kind::ReplicaSet, set.metadata.name.clone())).collect()
    } else {
        factory.controller().into_iter().collect()
    };

    match (factory.kind, live.is_some(), factory.controller()) {
        (_, _, Some((_, name))) if has_replica_sets && hash.is_none() => {
            let mut set = ReplicaSet::default();
            (set.metadata.namespace, set.metadata.name) =
                (factory.metadata.namespace.clone(), name);
            set.spec.selector = parse::<Workload>(manifest)?.spec.selector;
            Selector::require(&mut set.spec.selector, TEMPLATE_HASH_LABEL, &factory.revision, true);
            snapshot.replica_sets.push(set);
        }
        // kube-scheduler spreads pods by the selectors of these controllers and no others.
        (Kind::StatefulSet | Kind::ReplicaSet | Kind::ReplicationController, false, _) => {
            snapshot.assume(manifest)?
        }
        _ => {}
    }
    Ok(PlannedWorkload { factory, controllers, keeps_its_pods })
}

pub(super) fn pods_by_controller(simulator: &Simulator) -> ExistingPods {
    let engine = &simulator.engine;
    let mut pods: Vec<PodId> = engine
        .nodes()
        .flat_map(|node| engine.pods_on(node))
        .copied()
        .chain(engine.pending())
        .collect();
    pods.sort_by_key(|pod| {
        (engine.node_of(*pod).is_none(), engine.pod_name(*pod).len(), engine.pod_name(*pod))
    });
    let mut by_controller = BTreeMap::<_, Vec<_>>::new();
    for pod in pods.into_iter().filter(|pod| engine.is_replaceable(*pod)) {
        if let (Some((namespace, _)), Some((kind, name))) =
            (engine.pod_name(pod).split_once('/'), engine.controller_of(pod))
        {
            by_controller
                .entry((namespace.to_owned(), kind, name.to_owned()))
                .or_default()
                .push(pod);
        }
    }
    by_controller
}

fn missing_pods(
    simulator: &Simulator,
    factory: &PodFactory,
    kept: &[PodId],
    wanted: usize,
) -> Vec<(Pod, Vec<PersistentVolumeClaim>)> {
    let engine = &simulator.engine;
    let (namespace, name) = (&factory.metadata.namespace, &factory.metadata.name);
    if factory.is_per_node() {
        let mut covered: Vec<_> = kept.iter().filter_map(|pod| engine.node_of(*pod)).collect();
        covered.sort_unstable();
        let bare = engine.nodes().filter(|node| covered.binary_search(node).is_err());
        bare.filter_map(|node| factory.daemon_pod(engine.node(node)))
            .map(|pod| (pod, Vec::new()))
            .collect()
    } else {
        let is_taken = |ordinal: &u64| {
            engine
                .find_pod(namespace, &format!("{name}-{ordinal}"))
                .is_some_and(|pod| kept.contains(&pod))
        };
        let first = if factory.adapter.is_some_and(|it| it.replicas.has_ordinals()) {
            factory.first_ordinal
        } else {
            kept.len() as u64 + 1
        };
        (first..)
            .filter(|ordinal| !is_taken(ordinal))
            .take(wanted - kept.len())
            .map(|ordinal| factory.pod(&ordinal.to_string()))
            .collect()
    }
}
