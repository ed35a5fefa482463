//! An engine together with the snapshot that new pods are admitted against.

mod daemon_sets;
mod pod_maker;
mod replicas;
mod request_tree;
pub(crate) mod scale_up;
mod unknown_fields;

pub use pod_maker::PodMaker;
pub(crate) use replicas::{PodFactory, REVISION, pinned_to};
pub(crate) use scale_up::CandidateNode;

use std::cell::OnceCell;
use std::collections::BTreeMap;

use refit_engine::{Config, Engine, InvalidObject, Outcome, PodId, PodTable};
use refit_model::objects::{DeviceClaim, PersistentVolumeClaim, Pod, parse};
use refit_model::plan::{Finding, Findings};
use refit_model::resize::Sizes;
use refit_model::snapshot::{Coverage, Snapshot};
use refit_model::{Code, Features, Gate, Kind, ObjectRef, Version};

use crate::admission::{NotAdmitted, admit};
use crate::coverage::{missing_pods, note_gaps, note_missing_pods};

/// The newest release that the engine is compared with.
const ASSUMED_RELEASE: &str = "1.34";

/// The input of a simulation.
#[derive(Default)]
pub struct Cluster {
    pub snapshot: Snapshot,
    /// Pods in addition to the snapshot's own, interned as they were read to save memory.
    pub pods: PodTable,
    pub config: Config,
    /// Overrides the snapshot's Kubernetes version.
    pub release: Option<String>,
    /// Override the API server's feature gates.
    pub gates: BTreeMap<String, bool>,
}

/// Why a cluster cannot be simulated.
#[derive(Debug, thiserror::Error)]
pub enum SimulatorError {
    #[error("{0} is not a release; write it like 1.34")]
    InvalidRelease(String),
    #[error("the cluster's version is not known")]
    UnknownRelease,
    #[error(transparent)]
    InvalidObject(#[from] InvalidObject),
}

/// A created pod, or the name of one that admission stopped, with the reason.
pub(crate) type NewPod = Result<PodId, (String, NotAdmitted)>;

pub(crate) struct Simulator<'a> {
    pub engine: Engine,
    pub snapshot: &'a Snapshot,
    features: Features,
    missing_pods: Option<String>,
    /// What a new node starts with. Few questions add a node, so it is made on first use.
    daemon_sets: OnceCell<Vec<PodFactory>>,
}

/// The object of a finding that is about no node, pool or workload.
pub fn cluster_ref() -> ObjectRef {
    ObjectRef { kind: "Cluster".to_owned(), namespace: String::new(), name: String::new() }
}

impl Cluster {
    pub fn version(&self) -> Option<Version> {
        self.release.as_deref().map_or_else(|| self.snapshot.version(), Version::parse)
    }

    /// Copies the cluster. Its pods must all be in the snapshot, as `pods` is left out.
    pub fn duplicate(&self) -> Self {
        let Self { snapshot, config, release, gates, .. } = self;
        Self {
            snapshot: snapshot.clone(),
            pods: PodTable::default(),
            config: config.clone(),
            release: release.clone(),
            gates: gates.clone(),
        }
    }

    /// Returns the version and feature gates to simulate, and adds findings for the kinds that the
    /// snapshot lacks. `also` lists kinds that this caller needs beyond the usual ones.
    pub(crate) fn resolve_features(
        &self,
        also: &[Kind],
        findings: &mut Findings,
    ) -> Result<Features, SimulatorError> {
        let snapshot = &self.snapshot;
        let mut kinds = vec![Kind::Node, Kind::Pod, Kind::Service, Kind::ReplicaSet];
        kinds.extend(
            [Kind::Namespace, Kind::PodDisruptionBudget]
                .iter()
                .chain(also)
                .filter(|kind| snapshot.coverage(**kind) == Coverage::Unread),
        );
        if !snapshot.storage.claims.is_empty() {
            kinds.extend([
                Kind::PersistentVolume,
                Kind::StorageClass,
                Kind::CSINode,
                Kind::CSIDriver,
            ]);
        }
        note_gaps(snapshot, &kinds, &cluster_ref(), findings);
        if missing_pods(snapshot).is_some() {
            note_missing_pods(snapshot, &cluster_ref(), findings);
        }

        let named = self.release.clone().or_else(|| snapshot.release());
        if named.is_none() {
            let message = format!(
                "the snapshot does not show the cluster's version, so {ASSUMED_RELEASE} is assumed"
            );
            findings.warnings.push(
                Finding::new(Code::UnknownVersion, cluster_ref(), message)
                    .fix("name it with --kube-version"),
            );
        }
        let release = named.unwrap_or(ASSUMED_RELEASE.to_owned());
        let features = features(snapshot, &release, &self.gates)
            .ok_or(SimulatorError::InvalidRelease(release))?;
        if !(Version::V1_33..=Version::NEWEST).contains(&features.version) {
            let message = format!(
                "the engine follows Kubernetes 1.33 to {}, and this is {}",
                Version::NEWEST,
                features.version
            );
            findings.warnings.push(Finding::new(Code::UnknownVersion, cluster_ref(), message));
        }
        Ok(features)
    }
}

fn unread_reason(snapshot: &Snapshot) -> Option<&'static str> {
    if snapshot.coverage(Kind::Node) != Coverage::Read {
        Some("nodes could not be read, or are not in the snapshot")
    } else if snapshot.coverage(Kind::Pod) == Coverage::Unread {
        Some("pods could not be read")
    } else if snapshot.info.as_ref().is_some_and(|info| !info.all_namespaces) {
        Some("the pods of other namespaces could not be read, or are not in the snapshot")
    } else {
        None
    }
}

fn features(
    snapshot: &Snapshot,
    release: &str,
    overrides: &BTreeMap<String, bool>,
) -> Option<Features> {
    let mut gates =
        snapshot.info.as_ref().map(|info| info.feature_gates.clone()).unwrap_or_default();
    // On another release a gate stays only if somebody set it.
    if let Some(own) = snapshot.version().filter(|own| Some(*own) != Version::parse(release)) {
        gates.retain(|name, is_on| *is_on != Features::is_on_by_default(name, own));
    }
    gates.extend(overrides.clone());
    Features::new(release, &gates)
}

impl<'a> Simulator<'a> {
    pub(crate) fn new(
        snapshot: &'a Snapshot,
        pods: PodTable,
        features: Features,
        config: &Config,
    ) -> Result<Self, SimulatorError> {
        Ok(Self {
            engine: Engine::with_pods(snapshot, pods, features, config)?,
            snapshot,
            features,
            missing_pods: missing_pods(snapshot),
            daemon_sets: OnceCell::new(),
        })
    }

    /// Uses the default scheduler profile. `pods` are in addition to the snapshot's own.
    pub(crate) fn of(snapshot: &'a Snapshot, pods: PodTable) -> Result<Self, SimulatorError> {
        let features =
            snapshot.release().and_then(|release| features(snapshot, &release, &BTreeMap::new()));
        Self::new(
            snapshot,
            pods,
            features.ok_or(SimulatorError::UnknownRelease)?,
            &Config::default(),
        )
    }

    /// Why the snapshot is too incomplete to schedule any pod, if it is.
    pub(crate) fn incomplete_reason(&self) -> Option<&str> {
        self.unread_reason().or(self.missing_pods.as_deref())
    }

    /// Which nodes or pods were not read, if any.
    pub(crate) fn unread_reason(&self) -> Option<&'static str> {
        unread_reason(self.snapshot)
    }

    /// A message about a missing object may only mean that its kind was not read.
    pub(crate) fn missing_kind_reason(&self, message: &str) -> Option<String> {
        let kinds: &[Kind] = match message.to_lowercase() {
            text if text.contains("persistentvolumeclaim \"") => &[Kind::PersistentVolumeClaim],
            text if text.contains("csi driver is not installed") => &[Kind::CSINode],
            text if self.may_lack_device_class(&text) => &[Kind::DeviceClass],
            text if text.contains("unbound immediate") => &[Kind::StorageClass],
            text if text.contains("persistentvolume \"") => &[Kind::PersistentVolume],
            text if text.contains("resourceclaim")
                || text.contains("claims")
                || text.contains("device class") =>
            {
                &[Kind::ResourceClaim, Kind::DeviceClass, Kind::ResourceSlice]
            }
            _ => &[],
        };
        let unread = kinds.iter().find(|kind| self.snapshot.coverage(**kind) != Coverage::Read)?;
        Some(format!(
            "it depends on {}, which could not be read or are not in the snapshot",
            unread.plural()
        ))
    }

    /// An extended resource that is short may come from a class that could not be read.
    fn may_lack_device_class(&self, message: &str) -> bool {
        let mut short =
            message.split("insufficient ").skip(1).filter_map(|it| it.split(' ').next());
        self.features.has(Gate::DRAExtendedResource)
            && self.snapshot.coverage(Kind::DeviceClass) == Coverage::Unread
            && short.any(|resource| resource.contains('/'))
    }

    pub(crate) fn schedule(&mut self, pod: PodId) -> Outcome {
        if let Some(reason) = self.incomplete_reason() {
            return Outcome::Unknown(reason.to_owned());
        }
        let outcome = self.engine.schedule(pod);
        self.allow_for_unread_kinds(outcome)
    }

    /// See [`Engine::try_schedule`].
    pub(crate) fn try_schedule(&mut self, pod: PodId, victims_below: i32) -> Option<Outcome> {
        if let Some(reason) = self.incomplete_reason() {
            return Some(Outcome::Unknown(reason.to_owned()));
        }
        let outcome = self.engine.try_schedule(pod, victims_below)?;
        Some(self.allow_for_unread_kinds(outcome))
    }

    fn allow_for_unread_kinds(&self, outcome: Outcome) -> Outcome {
        match outcome {
            Outcome::Pending(message) => self
                .missing_kind_reason(&message)
                .map_or(Outcome::Pending(message), Outcome::Unknown),
            outcome => outcome,
        }
    }

    /// Creates a pod as the API server and the controllers would, with its `claims` and whatever it
    /// has templates for. If its name is taken it gets another.
    pub(crate) fn create_pod(
        &mut self,
        pod: Pod,
        mut claims: Vec<PersistentVolumeClaim>,
    ) -> Result<PodId, NotAdmitted> {
        if pod.is_scheduled() {
            let node = &pod.spec.node_name;
            return Err(NotAdmitted::Unknown(format!(
                "it names node {node}, so no scheduler is asked and that kubelet alone decides"
            )));
        }
        let mut pod = admit(self.snapshot, self.features, pod)?;
        while self.engine.find_pod(&pod.metadata.namespace, pod.name()).is_some() {
            pod.metadata.name.push_str("-new");
        }
        let (namespace, name) = (pod.metadata.namespace.clone(), pod.metadata.name.clone());
        pod.metadata.uid = format!("{namespace}/{name}");
        pod.status = <_>::default();

        for volume in &pod.spec.volumes {
            let Some(ephemeral) = &volume.ephemeral else { continue };
            let mut claim: PersistentVolumeClaim = parse(&ephemeral["volumeClaimTemplate"])
                .map_err(|error| NotAdmitted::Invalid(error.to_string()))?;
            (claim.metadata.namespace, claim.metadata.name) =
                (namespace.clone(), format!("{name}-{}", volume.name));
            claims.push(claim);
        }
        claims.into_iter().try_for_each(|claim| self.add_claim(claim))?;
        for entry in &pod.spec.resource_claims {
            let (Some(template), made) =
                (&entry.resource_claim_template_name, format!("{name}-{}", entry.name))
            else {
                continue;
            };
            if self.engine.devices_mut().claim_from_template(&namespace, template, &made) {
                pod.status
                    .resource_claim_statuses
                    .push(DeviceClaim { resource_claim_name: Some(made), ..entry.clone() });
            }
        }
        self.engine.add_pod(&pod).ok_or_else(|| NotAdmitted::Invalid("it has finished".to_owned()))
    }

    /// Puts a copy of a running pod with these sizes in its place.
    pub(crate) fn resize_pod(&mut self, pod: &Pod, sizes: &Sizes) {
        let Some(old) = self.engine.find_pod(&pod.metadata.namespace, pod.name()) else { return };
        // Evicting it would free its devices, and a preempted one has no place.
        if pod.spec.resource_claims.is_empty() && self.engine.node_of(old).is_some() {
            let mut metadata = pod.metadata.clone();
            metadata.name.push_str(" (resized)");
            self.engine.evict(old);
            self.engine.add_pod(&Pod {
                metadata,
                spec: sizes.applied_to(&pod.spec),
                ..Pod::default()
            });
        }
    }

    /// A claim that names no class gets the newest default one.
    pub(crate) fn add_claim(
        &mut self,
        mut claim: PersistentVolumeClaim,
    ) -> Result<(), NotAdmitted> {
        let storage = &self.snapshot.storage;
        if storage
            .claims
            .contains_key(&(claim.metadata.namespace.clone(), claim.metadata.name.clone()))
        {
            return Ok(());
        }
        if claim.spec.storage_class_name.is_none() {
            let default = storage
                .classes
                .values()
                .filter(|class| class.is_default())
                .max_by_key(|class| &class.metadata.creation_timestamp);
            claim.spec.storage_class_name = default.map(|class| class.metadata.name.clone());
        }
        let binds_at_once =
            storage.classes.get(claim.class()).is_some_and(|class| !class.waits_for_consumer());
        if binds_at_once || !claim.spec.volume_name.is_empty() {
            let name = &claim.metadata.name;
            return Err(NotAdmitted::Unknown(format!(
                "claim {name} is bound before its pod is placed, to a volume that could be anywhere"
            )));
        }
        self.engine.add_claim(claim);
        Ok(())
    }
}
