//! Plans a change of a NodePool's instance types, and the replacement of the nodes that it drifts.

use std::collections::BTreeSet;

use refit_model::drain::Options;
use refit_model::karpenter::{self, Action, Launch, NodePool, Requirement, Task};
use refit_model::manifest::{FieldPath, Segment};
use refit_model::objects::Node;
use refit_model::plan::{self, NODE_NAMESPACE, Plan};
use refit_model::pool::{Basis, Candidate, Change, INSTANCE_TYPE, Price, Provider, ZONE};
use refit_model::source_edit::SourceEdit;
use refit_model::{Code, Quantity, Resource, words};
use serde_json::json;

use super::new_nodes::{NewNodes, largest_capacity};
use super::turns::{Turn, turns};
use super::{finding, nodes_of, not_read};
use crate::pool::{Inventory, PoolError, usage_of};
use crate::simulator::Cluster;

#[derive(Default)]
pub struct Migration {
    pub node_pool: String,
    /// Empty if sizes are only compared.
    pub instance_types: Vec<String>,
    /// Sizes to compare.
    pub candidates: Vec<String>,
    pub count: Option<u32>,
    pub drain_options: Options,
    /// Whether Argo CD or Flux would revert a change by itself. `None` if that is not known.
    pub is_reverted: Option<bool>,
}

pub(super) struct Planner<'a> {
    pub cluster: &'a Cluster,
    pub inventory: &'a Inventory,
    pub migration: &'a Migration,
    pub node_pool: &'a NodePool,
    /// Without those that are being deleted.
    pub nodes: Vec<&'a Node>,
}

/// The cluster's pods must be in its snapshot. `inventory` tells how large instance types are.
pub fn migrate(
    cluster: &Cluster,
    inventory: &Inventory,
    migration: &Migration,
) -> Result<Plan, PoolError> {
    let (snapshot, name) = (&cluster.snapshot, &migration.node_pool);
    let mut nodes = nodes_of(snapshot, name);
    let Some(node_pool) = snapshot.karpenter.node_pools.get(name) else {
        if nodes.is_empty() {
            let names = || snapshot.karpenter.node_pools.keys().map(String::as_str);
            let known = if names().count() == 0 { "none".into() } else { words::list(names()) };
            let hint = words::suggestion(name, names());
            return Err(PoolError::NotFound { name: name.clone(), known, hint });
        }
        let mut plan = Plan::default();
        plan.findings.blockers.push(not_read(name, "it cannot be planned for"));
        return Ok(plan);
    };
    nodes.retain(|node| !node.metadata.is_terminating());
    // Karpenter's providers reserve what their cloud's own node pools do.
    let provider = match node_pool.spec.template.spec.node_class_ref.group.as_str() {
        "karpenter.k8s.aws" | "eks.amazonaws.com" => Some(Provider::Eks),
        "karpenter.azure.com" => Some(Provider::Aks),
        _ => inventory.provider,
    };
    let inventory = &Inventory { provider, ..inventory.clone() };
    let planner = Planner { cluster, inventory, migration, node_pool, nodes };

    let mut change = Change {
        object: karpenter::object(name),
        from: Some(planner.candidate_of(&planner.nodes)),
        to: None,
        successor: None,
        bounds: None,
        candidates: Vec::new(),
    };
    let mut plan = match migration.instance_types[..] {
        [] => Plan::default(),
        _ => planner.replace(&mut change)?,
    };
    for size in migration.candidates.chunks(1) {
        planner.check_sizes(&planner.type_labels(size), &mut plan.findings);
        change.candidates.push(match planner.nodes[..] {
            [] => Candidate { size: size.concat(), ..Candidate::default() },
            _ => planner.new_nodes(size, &planner.nodes, None)?.candidate,
        });
    }
    plan.changes.insert(0, plan::Change::Pool(change.into()));
    Ok(plan)
}

/// What the NodePool's source must say. `earlier` are the lists that refit has already replaced with
/// these types, with `None` for no list.
pub fn source_edit(
    node_pool: &NodePool,
    types: &[String],
    earlier: &[Option<Vec<String>>],
) -> SourceEdit {
    let (object, meta) = (karpenter::object(node_pool.name()), &node_pool.metadata);
    let path = FieldPath::default().keys(&["spec", "template", "spec", "requirements"]);
    let index = node_pool.instance_types_index();
    if let Some(index) = index.filter(|_| !earlier.contains(&None)) {
        let path = path.item(Segment::Index(index)).keys(&["values"]);
        let from = json!(node_pool.instance_types());
        let earlier = earlier.iter().map(|list| Some(json!(list).into())).collect();
        return SourceEdit {
            earlier,
            ..SourceEdit::new(object, meta, path, Some(from), json!(types))
        };
    }
    let live = node_pool.requirements();
    let (mut without, mut with) = (live.to_vec(), live.to_vec());
    if let Some(index) = index {
        without.remove(index);
        with[index].values = types.to_vec();
    } else {
        let (key, operator) = (INSTANCE_TYPE.to_owned(), "In".to_owned());
        with.push(Requirement { key, operator, values: types.to_vec(), min_values: None });
    }
    let edit = SourceEdit::new(object, meta, path, Some(json!(live)), json!(with));
    SourceEdit { earlier: vec![Some(json!(without).into())], ..edit }
}

impl Planner<'_> {
    fn replace(&self, change: &mut Change) -> Result<Plan, PoolError> {
        let (node_pool, types) = (self.node_pool, &self.migration.instance_types);
        let (kept, old): (Vec<&Node>, Vec<&Node>) = self.nodes.iter().partition(|node| {
            node.metadata.label(INSTANCE_TYPE).is_some_and(|own| types.iter().any(|it| it == own))
        });
        let before = node_pool.instance_types().map(<[String]>::to_vec);
        if old.is_empty() && before.as_ref() == Some(types) {
            change.to.clone_from(&change.from);
            return Ok(Plan::default());
        }
        let mut actions = vec![Action::Hold, Action::SetInstanceTypes { before }];
        let (kept, type_labels) = (self.candidate_of(&kept), self.type_labels(types));
        let mut plan = Plan::default();
        change.to = Some(Candidate { size: types.join(","), ..kept.clone() });
        if let Some(example) = old.first() {
            let NewNodes { candidate, labels, drain } =
                self.new_nodes(types, &old, self.migration.count)?;
            (plan, change.to) = (drain, Some(together(candidate, &kept)));
            self.check_old_nodes(&old, &type_labels, &mut plan.findings);
            let capacity = largest_capacity(&type_labels, example);
            let turns = turns(&self.cluster.snapshot, node_pool, &old, &labels, &capacity)
                .map_err(|blocker| plan.findings.blockers.push(*blocker))
                .unwrap_or_default();
            if turns.len() > 1 {
                let message = format!(
                    "whether the pods fit in each of the {} turns that its limits call for; each is planned again before a pod moves, and some pods may move twice",
                    turns.len()
                );
                plan.findings.unknowns.push(finding(
                    node_pool.name(),
                    Code::NodePoolLimit,
                    message,
                ));
            }
            let corrects_count = turns.len() == 1 && self.migration.count.is_none();
            for Turn { launched, removed } in turns {
                let (earlier, nodes) = (launched.start, labels[launched].to_vec());
                actions.extend([
                    Action::Launch(Launch {
                        earlier,
                        nodes,
                        capacity: capacity.clone(),
                        corrects_count,
                    }),
                    Action::Drain { nodes: removed.clone() },
                    Action::Remove { nodes: removed },
                ]);
            }
        }
        self.check_usable(&mut plan.findings);
        self.check_ownership(&mut plan.findings);
        self.check_sizes(&type_labels, &mut plan.findings);
        self.check_requirements(&type_labels, &mut plan.findings);
        for action in actions.into_iter().chain([Action::Release]) {
            let task = Task {
                node_pool: node_pool.name().to_owned(),
                instance_types: types.clone(),
                drain_options: self.migration.drain_options.clone(),
                action,
            };
            plan.add_task(NODE_NAMESPACE, plan::Task::NodePool(task));
        }
        Ok(plan)
    }

    /// The nodes may be of several types, so the allocatable is their average.
    fn candidate_of(&self, nodes: &[&Node]) -> Candidate {
        let usage = usage_of(&self.cluster.snapshot, nodes);
        let count = u32::try_from(nodes.len()).unwrap_or(u32::MAX);
        let label = |key| nodes.iter().filter_map(move |node| node.metadata.label(key));
        let price = |size| Some(self.inventory.size(size)?.price?.0);
        let mut candidate = Candidate {
            size: Vec::from_iter(label(INSTANCE_TYPE).collect::<BTreeSet<_>>()).join(","),
            count,
            ..Candidate::default()
        };
        for zone in label(ZONE) {
            *candidate.zones.entry(zone.to_owned()).or_default() += 1;
        }
        if count > 0 {
            candidate.allocatable_cpu = average(Resource::Cpu, usage.cpu.allocatable, count);
            candidate.allocatable_memory =
                average(Resource::Memory, usage.memory.allocatable, count);
            candidate.basis = Basis::Live;
            candidate.waste =
                Some(100 - i128::midpoint(usage.cpu.percent(), usage.memory.percent()));
            let total: Option<u64> = label(INSTANCE_TYPE).map(price).sum();
            candidate.price = total.map(Price);
        }
        candidate
    }
}

fn average(resource: Resource, total: Quantity, count: u32) -> Quantity {
    resource.rounded(total.scaled(1, count))
}

/// The new nodes, and those that stay because they have one of the new types already.
fn together(mut new: Candidate, kept: &Candidate) -> Candidate {
    if kept.count > 0 {
        new.count += kept.count;
        new.needed = new.needed.map(|needed| needed + kept.count);
        new.price = new.price.zip(kept.price).map(|(a, b)| Price(a.0 + b.0));
        new.waste = None;
        for (zone, count) in &kept.zones {
            *new.zones.entry(zone.clone()).or_default() += count;
        }
    }
    new
}
