//! Has Karpenter launch nodes before any pod is pending, by creating their NodeClaims.
//!
//! A NodeClaim's name holds the operation's ID and a number, so a repeated step creates none twice.

use std::collections::BTreeMap;
use std::time::Duration;

use refit_client::{Backoff, ResourcePath, SnapshotLoader};
use refit_model::karpenter::{CAPACITY_TYPE_LABEL, Launch, NODE_POOL_LABEL, NodeClaim, NodePool};
use refit_model::objects::{Labels, Node};
use refit_model::pool::{INSTANCE_TYPE, ZONE, is_platform_label};
use refit_model::{Kind, Quantity, words};
use serde_json::{Value, json};

use super::node_pool::LiveNodePool;
use super::{Migration, node_names};
use crate::context::Failure;

/// Karpenter deletes a NodeClaim that it finds no machine for, or whose node never joins.
const MAX_ATTEMPTS: usize = 3;

/// A NodeClaim without them would never drift when the NodePool's template changes.
const HASH_ANNOTATIONS: [&str; 2] =
    ["karpenter.sh/nodepool-hash", "karpenter.sh/nodepool-hash-version"];

/// Auto Mode gives this to the NodeClaims that it creates, if their NodePool sets none.
const AUTO_MODE_GRACE_PERIOD: &str = "24h";

/// Some clouds name a machine after its NodeClaim, and allow about 60 characters.
const MAX_STEM_LENGTH: usize = 32;

pub(super) fn claim_name(node_pool: &str, operation: &str, number: usize) -> String {
    format!("{}{number}", claim_prefix(node_pool, operation))
}

pub(super) fn claim_prefix(node_pool: &str, operation: &str) -> String {
    let stem: String = node_pool.chars().take(MAX_STEM_LENGTH).collect();
    format!("{}-{operation}-", stem.trim_end_matches(['-', '.']))
}

/// The labels that the requirements decide, and the machine does not. Karpenter puts them on a
/// NodeClaim when it creates one, and a node without them has drifted from the start.
fn custom_labels(node_pool: &NodePool, kept: &Labels) -> Labels {
    let mut labels = kept.clone();
    labels.retain(|key, _| key != ZONE && key != CAPACITY_TYPE_LABEL);
    for requirement in node_pool.requirements().iter().filter(|it| it.operator == "In") {
        let key = &requirement.key;
        let is_custom = !is_platform_label(key) && !key.starts_with("karpenter.");
        if let Some(value) = requirement.values.first().filter(|_| is_custom) {
            labels.entry(key.clone()).or_insert_with(|| value.clone());
        }
    }
    labels
}

/// A NodeClaim from the NodePool's template, for a node of those types and `labels`.
pub(super) fn node_claim(
    live: &LiveNodePool,
    name: &str,
    instance_types: &[String],
    labels: &Labels,
) -> Value {
    let (meta, template) = (&live.typed.metadata, &live.typed.spec.template);
    let class = &template.spec.node_class_ref;
    let mut own_labels = custom_labels(&live.typed, labels);
    own_labels.extend(template.metadata.labels.clone());
    own_labels.insert(NODE_POOL_LABEL.to_owned(), meta.name.clone());
    own_labels.insert(format!("{}/{}", class.group, class.kind.to_lowercase()), class.name.clone());
    let mut annotations = template.metadata.annotations.clone();
    annotations.extend(
        HASH_ANNOTATIONS
            .iter()
            .filter_map(|key| Some(((*key).to_owned(), meta.annotation(key)?.to_owned()))),
    );

    let mut chosen: BTreeMap<&str, Value> =
        labels.iter().map(|(key, value)| (key.as_str(), json!([value]))).collect();
    chosen.insert(INSTANCE_TYPE, json!(instance_types));
    let mut requirements = live.list("/spec/template/spec/requirements");
    requirements.retain(|it| it["key"].as_str().is_none_or(|key| !chosen.contains_key(key)));
    requirements.extend(
        chosen.iter().map(|(key, values)| json!({"key": key, "operator": "In", "values": values})),
    );
    let mut spec = live.object["spec"]["template"]["spec"].clone();
    spec["requirements"] = requirements.into();
    if live.typed.is_auto_mode() && spec["terminationGracePeriod"].is_null() {
        spec["terminationGracePeriod"] = AUTO_MODE_GRACE_PERIOD.into();
    }

    let api_version = Kind::NodePool.api_version();
    let owner = json!({
        "apiVersion": api_version,
        "kind": Kind::NodePool.name(),
        "name": meta.name,
        "uid": meta.uid,
        "blockOwnerDeletion": true,
    });
    json!({
        "apiVersion": api_version,
        "kind": Kind::NodeClaim.name(),
        "metadata": {"name": name, "labels": own_labels, "annotations": annotations, "ownerReferences": [owner]},
        "spec": spec,
    })
}

/// The first stage that it has not reached, with Karpenter's message.
fn unreadiness(claim: &NodeClaim, nodes: &[Node]) -> Option<String> {
    let mut stages = ["Launched", "Registered", "Initialized"].into_iter();
    let Some(stage) = stages.find(|stage| claim.condition(stage).is_none()) else {
        let node = nodes.iter().find(|node| node.metadata.name == claim.status.node_name);
        let is_ready = node.is_some_and(Node::takes_pods) && !claim.metadata.is_terminating();
        return (!is_ready).then(|| "its node is not ready".to_owned());
    };
    let mut conditions = claim.status.conditions.iter();
    let reported = conditions.find(|it| it.name == stage && !it.message.is_empty());
    let message = reported.map(|it| format!(": {}", it.message)).unwrap_or_default();
    Some(format!("not {} yet{message}", stage.to_lowercase()))
}

impl Migration<'_> {
    pub(super) async fn launch(&self, launch: &Launch) -> Result<(), Failure> {
        let (context, planned) = (self.context, launch.nodes.len());
        let new = node_names(&self.await_claims(launch, planned).await?);
        if !launch.corrects_count {
            return Ok(());
        }
        let old = node_names(&self.old_claims(None).await?);
        let snapshot = SnapshotLoader::new(&context.api).await?.read_cluster().await?;
        let (settings, options) =
            (context.journal(|journal| journal.scheduler.clone()), &self.task.drain_options);
        let needed = context.replanner.nodes_needed(snapshot, settings, &old, &new, options);
        let needed = needed.map_err(|problem| self.failure(problem))? as usize;
        if needed > planned {
            context
                .note(format!("on their real size, {needed} nodes are needed and not {planned}"));
            self.await_claims(launch, needed).await?;
        }
        Ok(())
    }

    /// Creates those of the first `count` that are missing, and returns them once all are ready.
    async fn await_claims(&self, launch: &Launch, count: usize) -> Result<Vec<NodeClaim>, Failure> {
        let context = self.context;
        let name = |number| claim_name(&self.task.node_pool, &context.id, launch.earlier + number);
        let wanted: Vec<_> = (1..=count).map(name).zip(launch.nodes.iter().cycle()).collect();
        let mut attempts = BTreeMap::<&str, usize>::new();
        let mut backoff = Backoff::new(Duration::from_millis(400), 1.25, Duration::from_secs(5));
        loop {
            let (mut claims, nodes) = (self.claims().await?, context.list(Kind::Node).await?);
            let find = |name: &str| claims.iter().find(|claim| claim.metadata.name == name);
            let missing: Vec<_> = wanted.iter().filter(|(name, _)| find(name).is_none()).collect();
            if !missing.is_empty() {
                let live = self.node_pool().await?;
                self.check_limits(&live.typed, &claims, launch, missing.len())?;
                for (name, labels) in &missing {
                    let made = attempts.entry(name).or_default();
                    if *made == MAX_ATTEMPTS {
                        return Err(self.given_up(name).await);
                    }
                    *made += 1;
                    self.create(node_claim(&live, name, &self.task.instance_types, labels)).await?;
                }
            }
            let present = wanted.iter().filter_map(|(name, _)| find(name));
            let waits: Vec<String> = present.filter_map(|it| unreadiness(it, &nodes)).collect();
            let ready = wanted.len() - missing.len() - waits.len();
            let readiness = format!("{ready} of {} ready", words::count(wanted.len(), "node"));
            if ready == wanted.len() {
                context.pod_finished(&self.label(), &readiness);
                claims.retain(|claim| wanted.iter().any(|(name, _)| *name == claim.metadata.name));
                return Ok(claims);
            }
            let why = waits.first().map(|why| format!("; {why}")).unwrap_or_default();
            context.pod_waits(&self.label(), format!("{readiness}{why}"));
            backoff.wait("Karpenter").await;
        }
    }

    async fn create(&self, claim: Value) -> Result<(), Failure> {
        match self.context.create(ResourcePath::all(Kind::NodeClaim, None), claim).await {
            // An earlier try, whose reply was lost, has created it.
            Err(failure) if failure.is_conflict() => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// Karpenter checks the limits only for the NodeClaims that it creates itself.
    fn check_limits(
        &self,
        node_pool: &NodePool,
        claims: &[NodeClaim],
        launch: &Launch,
        more: usize,
    ) -> Result<(), Failure> {
        let staying = claims.iter().filter(|claim| !claim.metadata.is_terminating());
        let capacities = staying
            .map(|claim| &claim.status.capacity)
            .map(|capacity| if capacity.is_empty() { &launch.capacity } else { capacity })
            .chain(std::iter::repeat_n(&launch.capacity, more));
        let total = |resource: &str| -> Quantity {
            capacities.clone().map(|capacity| NodePool::share_of(capacity, resource)).sum()
        };
        match node_pool.exceeded_limit(total) {
            Some((resource, limit)) => Err(self.failure(format!(
                "{} more would pass its limit of {limit} {resource}",
                words::count(more, "node")
            ))),
            None => Ok(()),
        }
    }

    /// A deleted NodeClaim leaves its reason only in an Event.
    async fn given_up(&self, name: &str) -> Failure {
        let path = ResourcePath::all(Kind::Event, None)
            .with("fieldSelector", format!("involvedObject.name={name},type=Warning"));
        let events = self.context.api.list_raw(path).await.unwrap_or_default();
        let message = events.last().and_then(|event| event["message"].as_str());
        let why = message.map(|it| format!(": {}", refit_model::redact::message(it)));
        self.failure(format!(
            "Karpenter has given up on NodeClaim {name} {MAX_ATTEMPTS} times{}",
            why.unwrap_or_default()
        ))
    }
}

#[cfg(test)]
mod tests {
    use refit_client::decode;

    use super::*;

    fn claim_from(template_spec: &Value, labels: &[(&str, &str)]) -> Value {
        let object =
            json!({"metadata": {"name": "apps"}, "spec": {"template": {"spec": template_spec}}});
        let live = LiveNodePool { typed: decode(&object).unwrap(), object };
        let labels: Labels =
            labels.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect();
        node_claim(&live, "apps-1", &["m6i.large".to_owned()], &labels)
    }

    #[test]
    fn a_claim_has_the_custom_labels_that_the_requirements_ask_for() {
        let spec = json!({
            "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "al"},
            "requirements": [
                {"key": "team", "operator": "In", "values": ["shop", "search"]},
                {"key": "example.com/tier", "operator": "In", "values": ["gold"]},
                {"key": "kubernetes.io/arch", "operator": "In", "values": ["arm64", "amd64"]},
                {"key": CAPACITY_TYPE_LABEL, "operator": "In", "values": ["spot", "on-demand"]},
            ],
        });
        let claim = claim_from(&spec, &[("team", "search"), (ZONE, "us-east-1a")]);
        let expected = json!({
            "team": "search",
            "example.com/tier": "gold",
            "karpenter.sh/nodepool": "apps",
            "karpenter.k8s.aws/ec2nodeclass": "al",
        });
        assert_eq!(claim["metadata"]["labels"], expected);
        assert!(claim["spec"]["terminationGracePeriod"].is_null());
    }

    #[test]
    fn a_claim_of_auto_mode_has_its_default_grace_period() {
        let mut spec = json!({"nodeClassRef": {"group": "eks.amazonaws.com"}});
        assert_eq!(claim_from(&spec, &[])["spec"]["terminationGracePeriod"], "24h");
        spec["terminationGracePeriod"] = "1h".into();
        assert_eq!(claim_from(&spec, &[])["spec"]["terminationGracePeriod"], "1h");
    }
}
