//! The pods that a workload's controller would make from its template.

use refit_model::Kind;
use refit_model::objects::{
    ClaimSource, Labels, Meta, Node, NodeOperator, NodeRequirement, NodeSelector, NodeTerm, Owner,
    PersistentVolumeClaim, Pod, PodSpec, REVISION_LABEL, TEMPLATE_HASH_LABEL, Template, Toleration,
    Volume, parse,
};
use serde_json::Value;

use super::stray_keys;

/// Stands for the hash of a revision that does not exist yet. It only has to differ from all others.
pub(crate) const REVISION: &str = "new";

/// No cluster holds more, so a larger count is a slip that would only exhaust memory.
const MOST_REPLICAS: u64 = 1_000_000;

/// What the DaemonSet controller lets each of its pods tolerate.
const DAEMON_TOLERATIONS: [(&str, &str); 6] = [
    ("node.kubernetes.io/not-ready", "NoExecute"),
    ("node.kubernetes.io/unreachable", "NoExecute"),
    ("node.kubernetes.io/disk-pressure", "NoSchedule"),
    ("node.kubernetes.io/memory-pressure", "NoSchedule"),
    ("node.kubernetes.io/pid-pressure", "NoSchedule"),
    ("node.kubernetes.io/unschedulable", "NoSchedule"),
];

/// A pod, or anything that makes pods.
#[derive(Clone)]
pub(crate) struct Maker {
    pub kind: Kind,
    pub metadata: Meta,
    pub template: Template,
    /// `None` where the manifest leaves it to the cluster.
    pub replicas: Option<u64>,
    pub first_ordinal: u64,
    claim_templates: Vec<PersistentVolumeClaim>,
    /// The revision that its pods are labelled with.
    pub revision: String,
}

impl Maker {
    /// `None` for a kind that makes no pods.
    pub(crate) fn of(manifest: &Value) -> Result<Option<Self>, String> {
        use Kind::{
            CronJob, DaemonSet, Deployment, Job, Pod, ReplicaSet, ReplicationController,
            StatefulSet,
        };
        let (kind, spec) = match Kind::of(manifest) {
            Some(
                kind @ (Pod
                | Deployment
                | StatefulSet
                | DaemonSet
                | ReplicaSet
                | ReplicationController
                | Job),
            ) => (kind, &manifest["spec"]),
            Some(CronJob) => (CronJob, &manifest["spec"]["jobTemplate"]["spec"]),
            _ => return Ok(None),
        };
        let replicas = match kind {
            Job | CronJob if spec["suspend"] == true || manifest["spec"]["suspend"] == true => {
                Some(0)
            }
            Job | CronJob => Some(
                spec["parallelism"]
                    .as_u64()
                    .unwrap_or(1)
                    .min(spec["completions"].as_u64().unwrap_or(u64::MAX)),
            ),
            _ => spec["replicas"].as_u64(),
        };
        if replicas.is_some_and(|replicas| replicas > MOST_REPLICAS) {
            return Err(format!("it asks for more than {MOST_REPLICAS} pods"));
        }
        let mut metadata: Meta = parse(&manifest["metadata"])?;
        if metadata.name.is_empty() {
            manifest["metadata"]["generateName"]
                .as_str()
                .unwrap_or_default()
                .trim_end_matches('-')
                .clone_into(&mut metadata.name);
        }
        let written = if kind == Pod { manifest } else { &spec["template"] };
        let mut template: Template =
            parse(written).map_err(|problem| format!("its template: {problem}"))?;
        template.spec.unknown_fields.extend(stray_keys::find(&written["spec"]));
        if template.spec.containers.is_empty() {
            return Err("it has no containers".to_owned());
        }
        Ok(Some(Self {
            kind,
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

    pub(crate) fn of_daemon_set(workload: &refit_model::objects::Workload) -> Self {
        Self {
            kind: Kind::DaemonSet,
            metadata: workload.metadata.clone(),
            template: workload.spec.template.clone(),
            replicas: None,
            first_ordinal: 0,
            claim_templates: Vec::new(),
            revision: REVISION.to_owned(),
        }
    }

    /// The kind and name of its pods' controller.
    pub(crate) fn controller(&self) -> Option<(Kind, String)> {
        let name = &self.metadata.name;
        match self.kind {
            Kind::Pod => None,
            Kind::Deployment => Some((Kind::ReplicaSet, format!("{name}-{}", self.revision))),
            Kind::CronJob => Some((Kind::Job, name.clone())),
            kind => Some((kind, name.clone())),
        }
    }

    /// `suffix` is its ordinal, or a DaemonSet pod's node.
    pub(crate) fn pod(&self, suffix: &str) -> (Pod, Vec<PersistentVolumeClaim>) {
        let Meta { name: own, namespace, .. } = &self.metadata;
        let name = if self.kind == Kind::Pod { own.clone() } else { format!("{own}-{suffix}") };
        let added: &[(&str, &str)] = match self.kind {
            Kind::Deployment => &[(TEMPLATE_HASH_LABEL, &self.revision)],
            Kind::DaemonSet => &[(REVISION_LABEL, &self.revision)],
            Kind::StatefulSet => &[
                (REVISION_LABEL, &self.revision),
                ("statefulset.kubernetes.io/pod-name", &name),
                ("apps.kubernetes.io/pod-index", suffix),
            ],
            Kind::Job | Kind::CronJob => &[
                ("job-name", own),
                ("batch.kubernetes.io/job-name", own),
                ("batch.kubernetes.io/controller-uid", own),
            ],
            _ => &[],
        };
        let mut labels: Labels = self.template.metadata.labels.clone();
        labels.extend(added.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())));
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
