//! Applies manifests to a simulated cluster, and creates their pods without scheduling them.
//!
//! An existing workload with the same template is only scaled. With a new template all its pods are
//! replaced at once, which is the state that a rollout would end in.

use std::cell::LazyCell;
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

use super::error::{InputError, MAX_PODS};
use super::ordered_ready::{self, CreationOrder};
use super::scale::{self, Scale};
use crate::admission::NotAdmitted;
use crate::apply::has_same_template;
use crate::injection::Injections;
use crate::quota::{self, QuotaLedger};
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
    is_ordered_ready: bool,
}

#[derive(Default)]
pub(super) struct Applied {
    pub new_pods: Vec<NewPod>,
    /// Pods that their workload no longer wants, placed or pending.
    pub dropped: Vec<PodId>,
    pub order: CreationOrder,
}

/// By namespace and controller. Each list has the placed pods by name, and then the pending ones.
type PodsByController = BTreeMap<(String, Kind, String), Vec<PodId>>;

/// The pods as they are before any node is drained.
#[derive(Default)]
pub(super) struct ExistingPods {
    by_controller: PodsByController,
    pending: BTreeSet<PodId>,
}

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
            (Some(factory), _) => {
                // The last copy wins, also if only one of the two names its namespace.
                self.workloads.retain(|it| it.object() != ObjectRef::of(manifest));
                self.workloads.push(plan(snapshot, factory, manifest)?)
            }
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
                if known == Kind::ResourceQuota {
                    quota::fill_in_usage(snapshot, &namespace);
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

    /// Sets the replicas of a workload of the manifests, or else of a live one.
    pub(super) fn scale(
        &mut self,
        snapshot: &mut Snapshot,
        namespace: &str,
        scale: &Scale,
    ) -> Result<(), InputError> {
        let (object, replicas) =
            (ObjectRef::new(scale.kind, namespace, &scale.name), scale.replicas.into());
        if let Some(planned) = self.workloads.iter_mut().find(|it| it.object() == object) {
            planned.factory.replicas = Some(replicas);
        } else {
            let live = scale.find(snapshot, namespace)?;
            let (factory, selector) =
                (PodFactory::scaled(live, replicas), live.spec.selector.clone());
            let policy = live.spec.pod_management_policy.clone();
            self.workloads.push(PlannedWorkload::new(snapshot, factory, true, selector, &policy));
        }
        Ok(())
    }

    pub(super) fn existing_pods(&self, simulator: &Simulator) -> ExistingPods {
        if self.workloads.is_empty() {
            return ExistingPods::default();
        }
        let pending = simulator.engine.pending().into_iter().collect();
        ExistingPods { by_controller: pods_by_controller(simulator), pending }
    }

    pub(super) fn objects(&self) -> Vec<ObjectRef> {
        self.workloads.iter().map(PlannedWorkload::object).collect()
    }

    /// With `one_more`, each workload keeps its pods and gets a single new one.
    pub(super) fn apply(
        self,
        simulator: &mut Simulator,
        existing: &ExistingPods,
        one_more: bool,
        findings: &mut Findings,
    ) -> Result<Applied, InputError> {
        let nodes = simulator.snapshot.nodes.len();
        let counts = self.workloads.iter().map(|planned| planned.factory.most_pods(nodes));
        if !one_more && counts.fold(0, u64::saturating_add) > MAX_PODS {
            return Err(InputError::TooManyPods);
        }
        if !self.custom_kinds.is_empty() {
            let message = format!(
                "any pods that operators would make for {} are left out",
                words::list(&self.custom_kinds)
            );
            findings.warnings.push(Finding::new(Code::NotSimulated, cluster_ref(), message));
        }
        let (snapshot, mut quotas) = (simulator.snapshot, QuotaLedger::default());
        let failed_claims = self.claims.into_iter().filter_map(|claim| {
            let key = (claim.metadata.namespace.clone(), claim.metadata.name.clone());
            let is_new = !snapshot.storage.claims.contains_key(&key);
            let problem = match is_new.then(|| quotas.charge_claim(snapshot, &claim)).flatten() {
                Some(over) => NotAdmitted::Refused(format!("claim {}: {}", key.1, over.message)),
                None => simulator.add_claim(claim).err()?,
            };
            Some((key, problem))
        });
        let failed_claims: BTreeMap<_, _> = failed_claims.collect();

        // All deletions come first, as a controller tries again once a quota has room.
        let (mut applied, mut growing) = (Applied::default(), Vec::new());
        let injections = LazyCell::new(|| Injections::find(snapshot));
        let was_pending = &existing.pending;
        for mut planned in self.workloads {
            let old_pod = inject(snapshot, &injections, &mut planned.factory, findings);
            let mut kept = planned.current_pods(&existing.by_controller);
            let wanted = planned.factory.replicas.map_or(kept.len().max(1), |replicas| {
                usize::try_from(replicas).unwrap_or(usize::MAX)
            });
            let object = planned.object();
            if one_more {
                growing.push((planned.factory, kept.len() + 1, kept, false));
            } else if planned.factory.kind == Kind::Pod
                && simulator.engine.find_pod(&object.namespace, &object.name).is_some()
            {
                let message = "it exists, and is left as it is";
                findings.warnings.push(Finding::new(Code::NotSimulated, object, message));
            } else {
                // A rollout replaces pods in another order, which is not simulated.
                let is_ordered =
                    planned.is_ordered_ready && (planned.keeps_its_pods || kept.is_empty());
                let dropped = planned.take_unwanted(simulator, &mut kept, wanted, findings);
                if is_ordered
                    && (wanted > kept.len() || !dropped.is_empty())
                    && let Some(live) =
                        snapshot.workload(planned.factory.kind, &object.namespace, &object.name)
                {
                    let running = kept.iter().filter(|pod| !was_pending.contains(*pod));
                    findings.unknowns.extend(ordered_ready::stalled(live, running.count()));
                }
                old_pod.inspect(|old| quotas.release_pods(snapshot, old, dropped.len()));
                applied.dropped.extend(dropped);
                growing.push((planned.factory, wanted, kept, is_ordered));
            }
        }

        for (factory, wanted, mut kept, is_ordered) in growing {
            let (namespace, first_new) = (&factory.metadata.namespace, applied.new_pods.len());
            for (pod, claims) in missing_pods(simulator, &factory, &kept, wanted) {
                let name = pod.key();
                let failed =
                    pod.claims().find_map(|claim| failed_claims.get(&(namespace.clone(), claim)));
                let refusal = failed.cloned().or_else(|| {
                    let Finding { message, fix, .. } =
                        quotas.charge_pod_with(snapshot, &pod, &claims)?;
                    // For several pods, what would make room for this one is not enough.
                    let why = if one_more { format!("{message}; {fix}") } else { message };
                    Some(NotAdmitted::Refused(why))
                });
                match refusal.map_or_else(|| simulator.create_pod(pod, claims), Err) {
                    Err(NotAdmitted::Invalid(problem)) => {
                        let object = factory.metadata.object(factory.kind);
                        return Err(InputError::InvalidManifest { object, problem });
                    }
                    spawned => applied.new_pods.push(spawned.map_err(|problem| (name, problem))),
                }
            }
            if is_ordered {
                kept.retain(|pod| was_pending.contains(pod));
                let new = applied.new_pods[first_new..].iter().flatten().copied();
                applied.order.add(&simulator.engine, kept, &new.collect());
            }
            if factory.is_per_node() {
                simulator.set_daemon_set(factory);
            }
        }
        if !one_more {
            findings.warnings.extend(quotas.shortfalls(snapshot));
        }
        applied.dropped.iter().for_each(|pod| simulator.engine.withdraw(*pod));
        Ok(applied)
    }
}

impl PlannedWorkload {
    /// Finds the workload's current controllers. Adds to the snapshot the ReplicaSet that its new
    /// pods will name, if that is new.
    fn new(
        snapshot: &mut Snapshot,
        mut factory: PodFactory,
        keeps_its_pods: bool,
        selector: Selector,
        pod_management_policy: &str,
    ) -> Self {
        let is_ordered_ready = factory.adapter.is_some_and(|it| it.replicas.has_ordinals())
            && pod_management_policy != "Parallel";
        let Meta { namespace, name, .. } = &factory.metadata;
        let live = snapshot.workload(factory.kind, namespace, name);
        let sets = live.map(|live| replica_sets(snapshot, live)).unwrap_or_default();
        let revision = live.filter(|_| keeps_its_pods).and_then(|live| {
            let hash = sets.iter().find_map(|(_, hash)| hash.as_deref());
            Some(hash.unwrap_or(&live.status.update_revision)).filter(|found| !found.is_empty())
        });
        let is_new_revision = revision.is_none();
        if let Some(revision) = revision {
            revision.clone_into(&mut factory.revision);
        }
        if !factory.kind.rollouts().is_some_and(|it| it.revisions.are_replica_sets()) {
            let controllers = factory.controller().into_iter().collect();
            return Self { factory, controllers, keeps_its_pods, is_ordered_ready };
        }
        if let Some((_, name)) = factory.controller().filter(|_| is_new_revision) {
            let mut set = ReplicaSet::default();
            (set.metadata.namespace, set.metadata.name) =
                (factory.metadata.namespace.clone(), name);
            set.spec.selector = selector;
            Selector::require(&mut set.spec.selector, TEMPLATE_HASH_LABEL, &factory.revision, true);
            snapshot.replica_sets.push(set);
        }
        let controllers = sets.into_iter().map(|(name, _)| (Kind::ReplicaSet, name)).collect();
        Self { factory, controllers, keeps_its_pods, is_ordered_ready }
    }

    fn object(&self) -> ObjectRef {
        self.factory.metadata.object(self.factory.kind)
    }

    fn current_pods(&self, existing: &PodsByController) -> Vec<PodId> {
        let namespace = &self.factory.metadata.namespace;
        let lists = (self.controllers.iter())
            .filter_map(|(kind, name)| existing.get(&(namespace.clone(), *kind, name.clone())));
        lists.flatten().copied().collect()
    }

    /// Takes from its `pods` those that its controller would delete.
    fn take_unwanted(
        &self,
        simulator: &Simulator,
        pods: &mut Vec<PodId>,
        wanted: usize,
        findings: &mut Findings,
    ) -> Vec<PodId> {
        let factory = &self.factory;
        if !self.keeps_its_pods && !pods.is_empty() {
            let count = words::count(pods.len(), "pod");
            let message = format!(
                "its template changes, which replaces its {count}; the rollout between is not simulated"
            );
            findings.warnings.push(Finding::new(Code::Replaced, self.object(), message));
            std::mem::take(pods)
        } else if factory.is_per_node() {
            // A pod without a node is made again, with all the others that are missing.
            pods.extract_if(.., |pod| simulator.engine.node_of(*pod).is_none()).collect()
        } else if factory.adapter.is_some_and(|it| it.replicas.has_ordinals()) {
            let first = factory.first_ordinal;
            scale::surplus_ordinals(simulator, pods, first..first.saturating_add(wanted as u64))
        } else {
            scale::surplus_replicas(simulator, &factory.metadata.namespace, pods, wanted)
        }
    }
}

/// The names of a Deployment's ReplicaSets, the current one first, each with its hash if it wants
/// pods. For a dump without ReplicaSets they are read off the pods.
fn replica_sets(snapshot: &Snapshot, live: &Workload) -> Vec<(String, Option<String>)> {
    let hash = |meta: &Meta| meta.label(TEMPLATE_HASH_LABEL).map(str::to_owned);
    let mut sets: Vec<_> =
        snapshot.replica_sets.iter().filter(|set| live.controls(&set.metadata)).collect();
    if sets.is_empty() && live.rollouts.revisions.are_replica_sets() {
        let pods = snapshot.pods.iter().chain(snapshot.pod_samples.iter());
        let named = (pods.filter(|pod| live.owns(pod, &snapshot.replica_sets)))
            .filter_map(|pod| Some((pod.metadata.controller()?.name.clone(), hash(&pod.metadata))));
        return named.collect::<BTreeMap<_, _>>().into_iter().collect();
    }
    sets.sort_by_key(|set| !set.spec.template.same_as(&live.spec.template));
    let named = |set: &ReplicaSet| {
        (set.metadata.name.clone(), hash(&set.spec.template.metadata).filter(|_| set.wants_pods()))
    };
    sets.into_iter().map(named).collect()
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

fn plan(
    snapshot: &mut Snapshot,
    factory: PodFactory,
    manifest: &Value,
) -> Result<PlannedWorkload, ParseError> {
    let live = snapshot.workload(factory.kind, &factory.metadata.namespace, &factory.metadata.name);
    let keeps_its_pods = live.is_some_and(|live| {
        has_same_template(&live.adapter.spec_of(manifest)["template"], &live.spec.template)
    });
    let mut selector = Selector::default();
    match (factory.kind, live) {
        (Kind::Deployment, _) => selector = parse::<Workload>(manifest)?.spec.selector,
        // kube-scheduler spreads pods by the selectors of these controllers and no others.
        (Kind::StatefulSet | Kind::ReplicaSet | Kind::ReplicationController, None) => {
            snapshot.assume(manifest)?
        }
        _ => {}
    }
    let policy = manifest["spec"]["podManagementPolicy"].as_str().unwrap_or_default();
    Ok(PlannedWorkload::new(snapshot, factory, keeps_its_pods, selector, policy))
}

fn pods_by_controller(simulator: &Simulator) -> PodsByController {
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
