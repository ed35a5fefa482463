//! What providers allow of pools.

use refit_model::plan::{Finding, Findings};
use refit_model::pool::{self, Basis, CUSTOM_AMI_TYPE, InstanceType, Mode, Pool, Provider, State};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Quantity, words};

use super::{Inventory, NodeModel, catalog};

pub(super) fn finding(pool: &str, code: Code, message: impl Into<String>) -> Finding {
    Finding::new(code, pool::object(pool), message)
}

/// For a pool that is to be copied, scaled or deleted.
pub(super) fn check_usable(
    snapshot: &Snapshot,
    inventory: &Inventory,
    pool: &Pool,
    findings: &mut Findings,
) {
    let name = &pool.name;
    if let Some(objection) = &pool.objection {
        findings.blockers.push(
            finding(name, Code::Managed, objection).fix("make the change where it is managed"),
        );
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

fn longest_name(provider: Option<Provider>, like: &Pool) -> usize {
    match provider {
        Some(Provider::Aks) if like.is_windows => 6,
        Some(Provider::Aks) => 12,
        _ => 63,
    }
}

pub(super) fn check_name(inventory: &Inventory, like: &Pool, name: &str, findings: &mut Findings) {
    let longest = longest_name(inventory.provider, like);
    let (others, rule) = match inventory.provider {
        Some(Provider::Aks) => ("", "lower-case letters and digits, starting with a letter"),
        Some(Provider::Eks) => ("-_", "letters, digits, - and _"),
        _ => ("-", "lower-case letters, digits and -"),
    };
    let is_allowed = |c: char| {
        c.is_ascii_lowercase()
            || c.is_ascii_digit()
            || others.contains(c)
            || (others.contains('_') && c.is_ascii_uppercase())
    };
    let starts_well = name.starts_with(|c: char| {
        c.is_ascii_alphabetic() || (!others.is_empty() && c.is_ascii_digit())
    });
    if !starts_well || name.len() > longest || !name.chars().all(is_allowed) || name.ends_with('-')
    {
        findings.blockers.push(
            finding(name, Code::PoolName, format!("its name must be at most {longest} {rule}"))
                .fix("choose another"),
        );
    } else if inventory.pool(name).is_ok() {
        findings.blockers.push(
            finding(name, Code::PoolName, "there is a pool of this name already")
                .fix("choose another"),
        );
    }
}

/// The old name with the next number that is free: `default2` after `default`.
pub(super) fn next_name(inventory: &Inventory, like: &Pool) -> String {
    let stem = like.name.trim_end_matches(|c: char| c.is_ascii_digit());
    let first = like.name[stem.len()..].parse::<u16>().map_or(2, |number| u32::from(number) + 1);
    let mut names = (first..).map(|number| {
        let (number, longest) = (number.to_string(), longest_name(inventory.provider, like));
        stem.chars()
            .take(longest.saturating_sub(number.len()))
            .chain(number.chars())
            .collect::<String>()
    });
    names.find(|name| inventory.pool(name).is_err()).unwrap_or_default()
}

/// For a new pool `name` of `count` nodes of that size, otherwise `like` another.
pub(super) fn check_size(
    inventory: &Inventory,
    like: &Pool,
    name: &str,
    size: &InstanceType,
    count: u32,
    findings: &mut Findings,
) {
    let mut block = |message: String, fix: &str| {
        findings.blockers.push(finding(name, Code::Size, message).fix(fix))
    };
    let size_name = &size.name;
    if let Some(why) = &size.restriction {
        block(format!("{size_name} cannot be had: {why}"), "choose another size");
    }
    if size_name.contains(',')
        && inventory.provider.is_some_and(|provider| provider != Provider::Eks)
    {
        block("only an EKS node group can have several sizes".to_owned(), "name one");
    }
    let unsupported: Vec<_> =
        like.size_bound.iter().filter(|setting| size.unsupported.contains(setting)).collect();
    if !unsupported.is_empty() {
        block(
            format!(
                "the copy keeps {}, which {size_name} does not support",
                words::list(&unsupported)
            ),
            "choose another size, or create a pool without that and move to it with --to-pool",
        );
    }
    let lacking: Vec<_> = like
        .zones
        .iter()
        .filter(|zone| !size.zones.is_empty() && !size.zones.contains(zone))
        .collect();
    if !lacking.is_empty() {
        block(
            format!("{size_name} is not offered in zone {}", words::list(lacking)),
            "choose another size",
        );
    }
    if like.mode == Some(Mode::System) && inventory.provider == Some(Provider::Aks) {
        let (cores, is_known) = (size.cpu.units(), size.cpu.is_positive());
        if size_name.to_lowercase().starts_with("standard_b") || like.is_spot || like.is_windows {
            block(
                "a System pool cannot be of the B series, Spot or Windows".to_owned(),
                "choose another size or mode",
            );
        } else if count == 0
            || (is_known && (cores < 2 || size.memory < Quantity::from_bytes(4_000_000_000)))
        {
            block(
                "a System pool needs a node of at least 2 vCPUs and 4 GB".to_owned(),
                "choose a larger size",
            );
        } else if count < 2 || (is_known && cores < 4) {
            findings.warnings.push(finding(
                name,
                Code::SystemPool,
                "AKS advises at least 2 nodes of 4 vCPUs for a System pool",
            ));
        }
    }
    if !like.size_bound.is_empty()
        && unsupported.is_empty()
        && !size_name.eq_ignore_ascii_case(&like.size)
    {
        let message = format!(
            "it keeps {}, which {size_name} may not support",
            words::list(&like.size_bound)
        );
        findings.warnings.push(finding(name, Code::SizeBound, message));
    }
}

/// Unless its provider, the user or a live node says how large the size is.
pub(super) fn doubt_about_size(pool: &str, model: &NodeModel) -> Option<Finding> {
    let InstanceType { name, cpu, memory, restriction, .. } = &model.size;
    let message = if model.basis == Basis::Unknown && restriction.is_none() {
        format!(
            "how large {name} is, so the plan takes it to be as large as the pool's nodes are now{}",
            catalog::suggestion(name)
        )
    } else if model.is_guessed {
        format!(
            "whether there is a size {name}; its {cpu} cpu and {memory} of memory are a guess from its name"
        )
    } else {
        return None;
    };
    let fix = "plan with its provider, or give `migrate --to-size` the size, like --capacity cpu=4,memory=16Gi";
    Some(finding(pool, Code::Size, message).fix(fix))
}

/// For a pool whose settings another is to be created with.
pub(super) fn check_copyable(
    snapshot: &Snapshot,
    inventory: &Inventory,
    like: &Pool,
    shares_stack: bool,
    findings: &mut Findings,
) {
    if let Some(stack) = &like.stack {
        let message = format!(
            "CloudFormation stack {stack} made it, and deleting that stack would take the role and launch template from a copy"
        );
        let found = finding(&like.name, Code::Stack, message);
        if shares_stack {
            findings.warnings.push(found.fix("keep the stack for as long as the copy"));
        } else {
            findings.blockers.push(found.fix(
                "create the new group with eksctl or CloudFormation and move to it with --to-pool, or add --share-stack and keep the stack",
            ));
        }
    }
    let nodes = inventory.nodes_of(snapshot, &like.name);
    let versions =
        nodes.iter().filter_map(|node| node.kubelet_version()).max().zip(snapshot.version());
    if let Some((own, cluster)) = versions.filter(|(own, cluster)| own < cluster)
        && inventory.provider.is_some_and(|provider| provider != Provider::Aks)
        && like.ami_type.as_deref() != Some(CUSTOM_AMI_TYPE)
    {
        let message = format!(
            "whether its provider creates a pool of Kubernetes {own} in a cluster of {cluster}"
        );
        findings
            .unknowns
            .push(finding(&like.name, Code::PoolVersion, message).fix("upgrade the pool first"));
    }
}

pub(super) fn check_disk(inventory: &Inventory, pool: &Pool, findings: &mut Findings) {
    if pool.has_launch_template || inventory.provider == Some(Provider::ClusterApi) {
        let blocker =
            finding(&pool.name, Code::Managed, "the size of its disks is set in its template");
        findings.blockers.push(blocker.fix("set it there, and leave out --disk-size"));
    }
}

/// A Spot group of one instance type can lose all its nodes at once.
pub(super) fn check_spot_types(pool: &Pool, size: &str, findings: &mut Findings) {
    if !pool.is_spot || !pool.size.contains(',') || size.contains(',') {
        return;
    }
    let shape = size.split_once('.').map_or(size, |(_, shape)| shape);
    let families = pool.size.split(',').filter_map(|old| old.split_once('.'));
    let mut alike: Vec<String> = families.map(|(family, _)| format!("{family}.{shape}")).collect();
    alike.dedup();
    let example = if alike.len() > 1 && alike.iter().any(|one| one == size) {
        alike.join(",")
    } else {
        format!("{size},OTHER")
    };
    let message = format!(
        "it is a Spot group of {}, and with {size} alone could lose all its nodes at once",
        pool.size
    );
    let fix = format!("name several, like --to-size {example}, or add --single-instance-type");
    findings.blockers.push(finding(&pool.name, Code::SpotTypes, message).fix(fix));
}

pub(super) fn check_replaceable(pool: &Pool, findings: &mut Findings) {
    if !pool.attachments.is_empty() {
        let message =
            format!("a copy would get no traffic from {}", words::list(&pool.attachments));
        let fix = "add a pool with `refit pool add`, attach it too, and move with --to-pool";
        findings.blockers.push(finding(&pool.name, Code::Attached, message).fix(fix));
    }
}

pub(super) fn check_deletable(inventory: &Inventory, pool: &Pool, findings: &mut Findings) {
    let is_other_system =
        |other: &Pool| other.mode == Some(Mode::System) && other.name != pool.name;
    if pool.mode == Some(Mode::System) && !inventory.pools.iter().any(is_other_system) {
        let blocker =
            finding(&pool.name, Code::SystemPool, "it is the only System pool, and AKS needs one");
        findings
            .blockers
            .push(blocker.fix("add another with --mode system first, or migrate it to a new size"));
    }
}
