//! The pods that a workload's controller would make from its template.

use refit_model::Kind;
use refit_model::objects::{
    ClaimSource, Labels, Meta, Node, NodeOperator, NodeRequirement, NodeSelector, NodeTerm, Owner,
    ParseError, PersistentVolumeClaim, Pod, PodSpec, Template, Toleration, Volume, Workload, parse,
};
use refit_model::workload::{Adapter, LabelValue, PodController};
use serde_json::Value;

use super::unknown_fields;

/// Stands for the hash of a revision that does not exist yet. It only has to differ from all others.
pub(crate) const REVISION: &str = "new";

/// What the DaemonSet controller lets each of its pods tolerate.
const DAEMON_TOLERATIONS: [(&str, &str); 6] = [
    ("node.kubernetes.io/not-ready", "NoExecute"),
    ("node.kubernetes.io/unreachable", "NoExecute"),
    ("node.kubernetes.io/disk-pressure", "NoSchedule"),
    ("node.kubernetes.io/memory-pressure", "NoSchedule"),
    ("node.kubernetes.io/pid-pressure", "NoSchedule"),
    ("node.kubernetes.io/unschedulable", "NoSchedule"),
];

/// Makes pods from the manifest of a pod or a workload.
#[derive(Clone)]
pub(crate) struct PodFactory {
    pub kind: Kind,
    /// `None` for a pod.
    pub adapter: Option<&'static Adapter>,
    pub metadata: Meta,
    pub template: Template,
    /// `None` where the manifest leaves it to the cluster.
    pub replicas: Option<u64>,
    pub first_ordinal: u64,
    claim_templates: Vec<PersistentVolumeClaim>,
    /// The revision that its pods are labelled with.
    pub revision: String,
}

impl PodFactory {
    /// `None` for a kind that makes no pods.
    pub(crate) fn of(manifest: &Value) -> Result<Option<Self>, ParseError> {
        let Some(kind) = Kind::of(manifest).filter(|kind| kind.pod_spec_path().is_some()) else {
            return Ok(None);
        };
        let adapter = kind.adapter();
        let spec = adapter.map_or(&manifest["spec"], |adapter| adapter.spec_of(manifest));
        let replicas = adapter.and_then(|adapter| adapter.replicas_in(manifest));
        let mut metadata: Meta = parse(&manifest["metadata"])?;
        if metadata.name.is_empty() {
            manifest["metadata"]["generateName"]
                .as_str()
                .unwrap_or_default()
                .trim_end_matches('-')
                .clone_into(&mut metadata.name);
        }
        let written = if kind == Kind::Pod { manifest } else { &spec["template"] };
        let mut template: Template =
            parse(written).map_err(|error| ParseError::new(format!("its template: {error}")))?;
        template.spec.unknown_fields.extend(unknown_fields::find(&written["spec"]));
        if template.spec.containers.is_empty() {
            return Err(ParseError::new("it has no containers"));
        }
        Ok(Some(Self {
            kind,
            adapter,
            metadata,
            template,
            replicas,
            first_ordinal: spec["ordinals"]["start"].as_u64().unwrap_or(0).min(u32::MAX.into()),
            claim_templates: spec
                .get("volumeClaimTemplates")
                .map(parse)
                .transpose()?
                .unwrap_or_default(),
            revision: REVISION.to_owned(),
        }))
    }

    pub(crate) fn of_daemon_set(workload: &Workload) -> Self {
        Self {
            kind: workload.kind,
            adapter: Some(workload.adapter),
            metadata: workload.metadata.clone(),
            template: workload.spec.template.clone(),
            replicas: None,
            first_ordinal: 0,
            claim_templates: Vec::new(),
            revision: REVISION.to_owned(),
        }
    }

    /// A live workload with another replica count.
    pub(crate) fn scaled(workload: &Workload, replicas: u64) -> Self {
        let spec = &workload.spec;
        Self {
            replicas: Some(replicas),
            first_ordinal: spec.ordinals["start"].as_u64().unwrap_or(0).min(u32::MAX.into()),
            claim_templates: spec.volume_claim_templates.clone(),
            ..Self::of_daemon_set(workload)
        }
    }

    pub(crate) fn is_per_node(&self) -> bool {
        self.adapter.is_some_and(|adapter| adapter.replicas.is_per_node())
    }

    /// How many pods it asks for in a cluster of that many nodes.
    pub(crate) fn most_pods(&self, nodes: usize) -> u64 {
        if self.is_per_node() { nodes as u64 } else { self.replicas.unwrap_or(1) }
    }

    /// The kind and name of its pods' controller.
    pub(crate) fn controller(&self) -> Option<(Kind, String)> {
        let name = &self.metadata.name;
        Some(match self.adapter?.pod_controller {
            PodController::Workload => (self.kind, name.clone()),
            PodController::ReplicaSet => (Kind::ReplicaSet, format!("{name}-{}", self.revision)),
            PodController::Job => (Kind::Job, name.clone()),
        })
    }

    /// `suffix` is its ordinal, or a DaemonSet pod's node.
    pub(crate) fn pod(&self, suffix: &str) -> (Pod, Vec<PersistentVolumeClaim>) {
        let Meta { name: own, namespace, .. } = &self.metadata;
        let name = if self.kind == Kind::Pod { own.clone() } else { format!("{own}-{suffix}") };
        let mut labels: Labels = self.template.metadata.labels.clone();
        for (key, value) in self.adapter.iter().flat_map(|adapter| adapter.pod_labels) {
            let value = match value {
                LabelValue::Revision => &self.revision,
                LabelValue::WorkloadName => own,
                LabelValue::PodName => &name,
                LabelValue::Ordinal => suffix,
            };
            labels.insert((*key).to_owned(), value.to_owned());
        }
        let owner = self.controller().map(|(kind, name)| Owner {
            api_version: kind.api_version().to_owned(),
            kind: kind.name().to_owned(),
            name,
            controller: true,
            ..Owner::default()
        });

        let (mut spec, mut claims) = (self.template.spec.clone(), self.claim_templates.clone());
        for claim in &mut claims {
            let volume = std::mem::take(&mut claim.metadata.name);
            (claim.metadata.namespace, claim.metadata.name) =
                (namespace.clone(), format!("{volume}-{name}"));
            spec.volumes.retain(|other| other.name != volume);
            let source = ClaimSource { claim_name: claim.metadata.name.clone(), read_only: false };
            spec.volumes.push(Volume {
                name: volume,
                persistent_volume_claim: Some(source),
                ..Volume::default()
            });
        }
        let metadata = Meta {
            name,
            namespace: namespace.clone(),
            labels,
            owner_references: owner.into_iter().collect(),
            ..Meta::default()
        };
        (Pod { metadata, spec, ..Pod::default() }, claims)
    }

    /// A DaemonSet's pod for that node, if it wants one there.
    pub(crate) fn daemon_pod(&self, node: &Node) -> Option<Pod> {
        let name = &node.metadata.name;
        let (mut pod, _) = self.template.spec.selects(node).then(|| self.pod(name))?;
        pod.spec = pinned_to(pod.spec, name);
        node.spec
            .taints
            .iter()
            .all(|taint| !taint.forbids() || taint.is_tolerated_by(&pod.spec.tolerations))
            .then_some(pod)
    }
}

/// A DaemonSet's template as its controller hands it to the scheduler for one node.
pub(crate) fn pinned_to(mut spec: PodSpec, node: &str) -> PodSpec {
    let by_name = NodeRequirement {
        key: "metadata.name".to_owned(),
        operator: NodeOperator::In,
        values: vec![node.to_owned()],
    };
    spec.affinity.node_affinity.required = Some(NodeSelector {
        terms: vec![NodeTerm { match_fields: vec![by_name], ..NodeTerm::default() }],
    });
    let network =
        spec.host_network.then_some(("node.kubernetes.io/network-unavailable", "NoSchedule"));
    spec.tolerations.extend(
        DAEMON_TOLERATIONS
            .into_iter()
            .chain(network)
            .map(|(key, effect)| Toleration::of(key, effect)),
    );
    spec
}
