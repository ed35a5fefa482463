//! The checks on pools that hold for every provider. Each provider adds its own through its rules.

use refit_model::objects::{Labels, Node};
use refit_model::plan::{Finding, Findings};
use refit_model::pool::{ARCHITECTURE, Basis, CreateRequest, InstanceType, Pool, State, finding};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, words};

use super::Inventory;
use super::size_checks::check_size;
use crate::node_template::{Capacity, suggest_instance_type};

/// For a pool that is to be copied, scaled or deleted.
pub(super) fn check_usable(
    snapshot: &Snapshot,
    inventory: &Inventory,
    pool: &Pool,
    findings: &mut Findings,
) {
    let name = &pool.name;
    if let Some(reason) = &pool.unsupported_reason {
        findings
            .blockers
            .push(finding(name, Code::Managed, reason).fix("make the change where it is managed"));
    }
    match &pool.state {
        State::Settled => {}
        State::Short(why) | State::Failed(why) => findings.warnings.push(finding(
            name,
            Code::PoolState,
            format!("its provider reports a failure: {why}"),
        )),
        State::Changing(what) => findings.blockers.push(
            finding(name, Code::PoolState, format!("it is busy: {what}"))
                .fix("wait until that has ended"),
        ),
        State::Deleting => {
            findings.blockers.push(finding(name, Code::PoolState, "it is being deleted"))
        }
    }
    check_cluster(snapshot, inventory, name, findings);
}

pub(super) fn check_cluster(
    snapshot: &Snapshot,
    inventory: &Inventory,
    pool: &str,
    findings: &mut Findings,
) {
    if let Some(cloud) =
        inventory.cloud.as_ref().filter(|_| inventory.is_elsewhere(snapshot, Some(pool)))
    {
        let message =
            format!("none of its machines in {cloud} is a node of this Kubernetes cluster");
        findings.blockers.push(
            finding(pool, Code::WrongCluster, message)
                .fix("check the context, and the cluster that you named"),
        );
    }
}

/// The pool's architecture, by its image, its `nodes` or its instance type.
pub(super) fn architecture<'a>(
    inventory: &'a Inventory,
    pool: &'a Pool,
    nodes: &[&'a Node],
) -> Option<&'a str> {
    (pool.architecture.as_deref())
        .or_else(|| nodes.first().copied()?.metadata.label(ARCHITECTURE))
        .or_else(|| inventory.size(pool.size.split(',').next()?)?.architecture.as_deref())
}

/// A request to copy `source` onto that capacity, with nothing else changed and nothing waived.
pub(super) fn create_request<'a>(
    snapshot: &'a Snapshot,
    inventory: &'a Inventory,
    source: &'a Pool,
    name: &'a str,
    capacity: &'a Capacity,
    count: u32,
) -> CreateRequest<'a> {
    static NO_LABELS: Labels = Labels::new();
    let nodes = inventory.nodes_of(snapshot, &source.name);
    CreateRequest {
        name,
        source,
        size: &capacity.size,
        count,
        mode: source.mode,
        labels: &NO_LABELS,
        disk_gib: None,
        disk_type: None,
        has_gpus: capacity.has_gpus(),
        source_architecture: architecture(inventory, source, &nodes),
        source_version: nodes.into_iter().filter_map(Node::kubelet_version).max(),
        cluster_version: snapshot.version(),
        allows_single_type: false,
        shares_stack: false,
    }
}

pub(super) fn check_create(
    inventory: &Inventory,
    request: &CreateRequest,
    findings: &mut Findings,
) {
    check_name(inventory, request, findings);
    check_size(request, findings);
    inventory.rules().check_create(request, findings);
}

fn check_name(inventory: &Inventory, request: &CreateRequest, findings: &mut Findings) {
    let (name, rule) = (request.name, inventory.rules().name_rule(request.source));
    let message = if name.len() > rule.max_length || !(rule.accepts)(name) {
        format!("its name must be at most {} {}", rule.max_length, rule.description)
    } else if inventory.pool(name).is_ok() {
        "there is a pool of this name already".to_owned()
    } else {
        return;
    };
    findings.blockers.push(finding(name, Code::PoolName, message).fix("choose another"));
}

/// The old name with the next number that is free: `default2` after `default`.
pub(super) fn next_name(inventory: &Inventory, source: &Pool) -> String {
    if let Some(mut names) = refit_model::pool::next_generated_names(&source.name) {
        return names.find(|name| inventory.pool(name).is_err()).unwrap_or_default();
    }
    let stem = source.name.trim_end_matches(|c: char| c.is_ascii_digit());
    let first = source.name[stem.len()..].parse::<u16>().map_or(2, |number| u32::from(number) + 1);
    let mut names = (first..).map(|number| {
        let (number, max_length) =
            (number.to_string(), inventory.rules().name_rule(source).max_length);
        stem.chars()
            .take(max_length.saturating_sub(number.len()))
            .chain(number.chars())
            .collect::<String>()
    });
    names.find(|name| inventory.pool(name).is_err()).unwrap_or_default()
}

/// `None` if the provider, the user or a live node says how large the instance type is.
pub(crate) fn unknown_size(
    inventory: &Inventory,
    pool: &str,
    capacity: &Capacity,
) -> Option<Finding> {
    let InstanceType { name, cpu, memory, restriction, .. } = &capacity.size;
    let message = if capacity.basis == Basis::Unknown && restriction.is_none() {
        format!(
            "how large {name} is, so the plan takes it to be as large as the pool's nodes are now{}",
            suggest_instance_type(inventory.registry, name)
        )
    } else if capacity.is_guessed {
        format!(
            "whether there is a size {name}; its {cpu} cpu and {memory} of memory are a guess from its name"
        )
    } else {
        return None;
    };
    let fix = "plan with its provider, or give `migrate --to-size` the size, like --capacity cpu=4,memory=16Gi";
    Some(finding(pool, Code::Size, message).fix(fix))
}

/// refit does not inspect container images, so a change of architecture is an unknown.
pub(super) fn unknown_images(pool: &str, request: &CreateRequest) -> Option<Finding> {
    let (before, after) = request.source_architecture.zip(request.new_architecture())?;
    let message = format!("whether every image runs on {after}, as the nodes are {before} now");
    Some(finding(pool, Code::Architecture, message))
}

pub(super) fn check_replaceable(pool: &Pool, findings: &mut Findings) {
    if !pool.load_balancers.is_empty() {
        let message =
            format!("a copy would get no traffic from {}", words::list(&pool.load_balancers));
        let fix = "add a pool with `refit pool add`, attach it too, and move with --to-pool";
        findings.blockers.push(finding(&pool.name, Code::Attached, message).fix(fix));
    }
}
