//! What keeps a NodePool from taking new instance types, or from keeping them.

use std::collections::BTreeSet;

use refit_model::drain::{DO_NOT_DISRUPT, PodOwner};
use refit_model::karpenter::{self, Hold, Requirement, is_kept_by_owners};
use refit_model::objects::{Node, Ownership, Pod};
use refit_model::plan::{Finding, Findings, NODE_NAMESPACE};
use refit_model::pool::ARCHITECTURE;
use refit_model::{Code, Kind, words};
use serde_json::json;

use super::finding;
use super::migrate::Planner;
use super::type_labels::{Label, TypeLabels, depends_on_type};
use crate::drain::SnapshotIndex;
use crate::ownership;
use crate::pool::unknown_size;

/// EKS overwrites any edit to these.
const BUILT_IN: [&str; 2] = ["system", "general-purpose"];

impl Planner<'_> {
    fn finding(&self, code: Code, message: impl Into<String>) -> Finding {
        finding(self.node_pool.name(), code, message)
    }

    pub(super) fn check_usable(&self, findings: &mut Findings) {
        let node_pool = self.node_pool;
        let mut block = |code, message: &str, fix: &str| {
            findings.blockers.push(self.finding(code, message).fix(fix));
        };
        if node_pool.metadata.is_terminating() {
            block(Code::Terminating, "it is being deleted", "");
        }
        if node_pool.is_auto_mode() && BUILT_IN.contains(&node_pool.name()) {
            block(
                Code::Managed,
                "it is built into EKS Auto Mode, which lets it be switched off but not changed",
                "create a NodePool of your own with these instance types",
            );
        }
        if node_pool.spec.replicas.is_some() {
            block(
                Code::Managed,
                "it is a static NodePool, so Karpenter would delete any node beyond its replicas",
                "change its requirements yourself, and Karpenter replaces the nodes",
            );
        }
        if let Some(why) = node_pool.unreadiness() {
            block(Code::PoolState, &format!("it is not ready: {why}"), "cure that first");
        }
        if let Some(Hold { operation, .. }) = Hold::of(node_pool) {
            let object = karpenter::object(node_pool.name());
            findings.blockers.push(Finding::busy_in(NODE_NAMESPACE, object, &operation));
        }
    }

    /// A revert would drift the new nodes and lift the hold at once.
    pub(super) fn check_ownership(&self, findings: &mut Findings) {
        let (meta, object) = (&self.node_pool.metadata, karpenter::object(self.node_pool.name()));
        findings.blockers.extend(ownership::operator(&object, meta));
        let consequence = "would put the old types back, and Karpenter would replace the new nodes";
        let Some(owner) = Ownership::deployer_of(Kind::NodePool, meta) else { return };
        let suspend = "suspend its automatic sync until the new types are committed";
        match self.migration.is_reverted {
            Some(true) => findings.blockers.push(
                ownership::owned_by(&object, owner, &format!("which {consequence}")).fix(suspend),
            ),
            None if owner.is_gitops() => {
                let message =
                    format!("whether {owner} reverts a change by itself; it {consequence}");
                let code = ownership::owned_by(&object, owner, "").code;
                findings.unknowns.push(self.finding(code, message).fix(suspend));
            }
            _ => findings.warnings.extend(ownership::deployer(&object, meta, consequence)),
        }
    }

    pub(super) fn check_sizes(&self, types: &[TypeLabels], findings: &mut Findings) {
        let names: Vec<&str> = types.iter().map(|it| &*it.size.name).collect();
        let (size, object) = (names.join(","), karpenter::object(self.node_pool.name()));
        let capacity = self.capacity(&size);
        if let Some(why) = &capacity.size.restriction {
            let blocker = self.finding(Code::Size, format!("{size} cannot be had: {why}"));
            findings.blockers.push(blocker.fix("choose another size"));
        }
        for name in names {
            let unknown = unknown_size(self.inventory, &object.name, &self.capacity(name));
            findings.unknowns.extend(unknown.map(|it| Finding { object: object.clone(), ..it }));
        }
    }

    /// The requirements beside the list of instance types stay, so the new types must meet them.
    pub(super) fn check_requirements(&self, types: &[TypeLabels], findings: &mut Findings) {
        let node_pool = self.node_pool;
        for (index, requirement) in node_pool.requirements().iter().enumerate() {
            let Requirement { key, min_values, .. } = requirement;
            if !depends_on_type(key) {
                continue;
            }
            let labels: Vec<Label> = types.iter().map(|it| it.get(key)).collect();
            let distinct = BTreeSet::from_iter(&labels).len();
            if let Some(min_values) = min_values.filter(|least| distinct < *least)
                && !labels.contains(&Label::Unknown)
            {
                let message = format!(
                    "its minValues asks for {min_values} values of {key}, and the new types have {distinct}"
                );
                let fix = "name more instance types, with commas between them";
                findings.blockers.push(self.finding(Code::Requirement, message).fix(fix));
            }
            if node_pool.instance_types_index() == Some(index) {
                continue;
            }
            for (TypeLabels { size, .. }, label) in types.iter().zip(&labels) {
                let value = match label {
                    Label::Is(value) => Some(value.as_str()),
                    Label::Absent => None,
                    Label::Unknown => {
                        let message = format!(
                            "whether {} meets its requirement {requirement}; if not, no node is launched",
                            size.name
                        );
                        findings.unknowns.push(self.finding(Code::Requirement, message));
                        continue;
                    }
                };
                if !requirement.accepts(value) {
                    let message = format!("its requirement {requirement} rules out {}", size.name);
                    let fix = self.how_to_widen(index, value);
                    findings.blockers.push(self.finding(Code::Requirement, message).fix(fix));
                }
            }
        }
    }

    fn how_to_widen(&self, index: usize, value: Option<&str>) -> String {
        let path = format!("/spec/template/spec/requirements/{index}");
        let is_list = self.node_pool.requirements()[index].operator == "In";
        let (verb, edit) = match value.filter(|_| is_list) {
            Some(value) => {
                ("widen", json!({"op": "add", "path": format!("{path}/values/-"), "value": value}))
            }
            None => ("remove", json!({"op": "remove", "path": path})),
        };
        format!(
            "choose another size, or {verb} the requirement, which drifts no node: kubectl patch nodepools.karpenter.sh {} --type json -p {}",
            words::shell_word(self.node_pool.name()),
            words::shell_word(&json!([edit]).to_string())
        )
    }

    pub(super) fn check_old_nodes(
        &self,
        old: &[&Node],
        types: &[TypeLabels],
        findings: &mut Findings,
    ) {
        for node in old.iter().filter(|node| is_kept_by_owners(node)) {
            let message = format!("it is annotated {DO_NOT_DISRUPT}=true");
            let found = Finding::new(Code::DoNotEvict, node.metadata.object(Kind::Node), message);
            if self.migration.drain_options.ignore_do_not_evict {
                findings.warnings.push(found);
            } else {
                findings.blockers.push(found.fix("add --ignore-do-not-evict, if its owners agree"));
            }
        }
        let before: BTreeSet<&str> =
            old.iter().filter_map(|node| node.metadata.label(ARCHITECTURE)).collect();
        let after = types.iter().filter_map(|it| it.size.architecture.as_deref());
        for (before, after) in after.flat_map(|after| before.iter().map(move |it| (it, after))) {
            if *before != after {
                let message =
                    format!("whether every image runs on {after}, as the nodes are {before} now");
                findings.unknowns.push(self.finding(Code::Architecture, message));
            }
        }
        self.check_selectors(old, types, findings);
    }

    /// The simulation cannot judge a pod that selects by a label whose new value is not certain.
    fn check_selectors(&self, old: &[&Node], types: &[TypeLabels], findings: &mut Findings) {
        let index = SnapshotIndex::new(&self.cluster.snapshot);
        let pods = old.iter().flat_map(|node| index.pods_on(&node.metadata.name));
        for pod in pods.filter(|pod| pod.is_active() && !pod.belongs_to_node()) {
            for key in selected_labels(pod).filter(|key| depends_on_type(key)) {
                let values: BTreeSet<Label> = types.iter().map(|it| it.get(key)).collect();
                if values.len() > 1 || values.contains(&Label::Unknown) {
                    let message = format!("whether the new nodes have the {key} that it selects");
                    let found = Finding::new(Code::Pinned, PodOwner::of(pod).object(), message);
                    findings.unknowns.push(found.pod(pod.name()));
                }
            }
        }
    }
}

fn selected_labels(pod: &Pod) -> impl Iterator<Item = &String> {
    let terms = pod.spec.affinity.node_affinity.required.iter().flat_map(|it| &it.terms);
    let required = terms.flat_map(|term| &term.match_expressions).map(|it| &it.key);
    pod.spec.node_selector.keys().chain(required)
}
