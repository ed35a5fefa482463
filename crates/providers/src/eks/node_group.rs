//! A managed node group in refit's terms, and the request that copies one.

use std::collections::{BTreeSet, HashMap};

use aws_sdk_autoscaling::types::AutoScalingGroup;
use aws_sdk_eks::operation::create_nodegroup::builders::CreateNodegroupFluentBuilder;
use aws_sdk_eks::types::{
    AmiTypes, CapacityTypes, LaunchTemplateSpecification, Nodegroup, NodegroupScalingConfig,
    NodegroupStatus, TaintEffect,
};
use refit_model::objects::Taint;
use refit_model::pool::{
    AutoscalingLimits, DEFAULT_AMI_TYPE, NewPool, Pool, Settings, State, ami_architecture,
    ami_type_for, instance_types,
};

use super::launch_template::Version;
use crate::Result;
use crate::common::CREATOR;

pub(super) const REBALANCING: &str = "AZRebalance";

const STACK_TAG: &str = "aws:cloudformation:stack-name";
/// Both a tag and a label.
const EKSCTL_NAME: &str = "alpha.eksctl.io/nodegroup-name";

const EFFECTS: [(&str, TaintEffect); 3] = [
    ("NoSchedule", TaintEffect::NoSchedule),
    ("PreferNoSchedule", TaintEffect::PreferNoSchedule),
    ("NoExecute", TaintEffect::NoExecute),
];

/// What EKS uses when neither a group nor its launch template names an instance type.
const DEFAULT_INSTANCE_TYPE: &str = "t3.medium";

/// A managed node group, with what is behind it.
pub(super) struct Group {
    pub managed: Nodegroup,
    /// `None` until EKS has created it.
    pub scaling: Option<AutoScalingGroup>,
    /// `None` if it has no launch template. The error is a refusal to show it.
    pub template: Option<Result<Version>>,
}

impl Group {
    pub(super) fn pool(&self) -> Pool {
        let mut pool = read(&self.managed, self.scaling.as_ref());
        match &self.template {
            Some(Ok(version)) => {
                pool.disk_gib = version.disk_gib(self.ami_type());
                pool.size_in_launch_template = version.instance_type.is_some();
                pool.size = version.instance_type.clone().unwrap_or(pool.size);
            }
            Some(Err(error)) if pool.size.is_empty() => {
                let reason = format!(
                    "its instance type is in its launch template, which cannot be read: {error}"
                );
                return Pool { unsupported_reason: Some(reason), ..pool };
            }
            _ => {}
        }
        if pool.size.is_empty() {
            DEFAULT_INSTANCE_TYPE.clone_into(&mut pool.size);
        }
        pool
    }

    pub(super) fn ami_type(&self) -> &str {
        self.managed.ami_type().map_or(DEFAULT_AMI_TYPE, AmiTypes::as_str)
    }

    pub(super) fn version(&self) -> Option<&Version> {
        self.template.as_ref()?.as_ref().ok()
    }

    /// Without the instances that are being terminated.
    pub(super) fn instance_ids(&self) -> impl Iterator<Item = &str> {
        let instances = self.scaling.iter().flat_map(AutoScalingGroup::instances);
        let staying = instances.filter(|found| {
            !found.lifecycle_state().is_some_and(|state| state.as_str().starts_with("Terminat"))
        });
        staying.filter_map(|found| found.instance_id())
    }
}

fn count(value: Option<i32>) -> u32 {
    value.and_then(|value| value.try_into().ok()).unwrap_or(0)
}

/// The count comes from the Auto Scaling group, as EKS learns of an autoscaler's changes late.
fn read(group: &Nodegroup, scaling_group: Option<&AutoScalingGroup>) -> Pool {
    let scaling = group.scaling_config();
    let bounds = scaling.map(|found| AutoscalingLimits {
        min: count(found.min_size()),
        max: count(found.max_size()),
    });
    let is_suspended = |found: &AutoScalingGroup| {
        found
            .suspended_processes()
            .iter()
            .any(|process| process.process_name() == Some(REBALANCING))
    };
    let taint = |taint: &aws_sdk_eks::types::Taint| Taint {
        key: taint.key().unwrap_or_default().to_owned(),
        value: taint.value().unwrap_or_default().to_owned(),
        effect: EFFECTS
            .iter()
            .find(|(_, effect)| Some(effect) == taint.effect())
            .map_or("", |(name, _)| name)
            .to_owned(),
    };
    Pool {
        name: group.nodegroup_name().unwrap_or_default().to_owned(),
        size: group.instance_types().join(","),
        count: count(
            scaling_group
                .and_then(AutoScalingGroup::desired_capacity)
                .or(scaling.and_then(NodegroupScalingConfig::desired_size)),
        ),
        settings: Settings {
            bounds,
            rebalances: scaling_group.is_some_and(|found| !is_suspended(found)),
            ..Settings::FROZEN
        },
        labels: group
            .labels()
            .into_iter()
            .flatten()
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect(),
        taints: group.taints().iter().map(taint).collect(),
        zones: scaling_group.map(|found| found.availability_zones().to_vec()).unwrap_or_default(),
        is_windows: group.ami_type().is_some_and(|kind| kind.as_str().starts_with("WINDOWS")),
        is_spot: group.capacity_type() == Some(&CapacityTypes::Spot),
        state: state(group),
        creator: group.tags().and_then(|tags| tags.get(CREATOR)).cloned(),
        size_dependent_settings: group
            .launch_template()
            .map(|_| "its launch template".to_owned())
            .into_iter()
            .collect(),
        load_balancers: scaling_group.map(other_traffic_sources).unwrap_or_default(),
        disk_gib: group.disk_size().and_then(|size| size.try_into().ok()),
        image_type: group.ami_type().map(|kind| kind.as_str().to_owned()),
        architecture: group
            .ami_type()
            .and_then(|kind| ami_architecture(kind.as_str()))
            .map(str::to_owned),
        has_launch_template: group.launch_template().is_some(),
        stack: stack(group).map(str::to_owned),
        ..Pool::default()
    }
}

/// Classic load balancers and VPC Lattice. A copy is attached only to target groups.
fn other_traffic_sources(group: &AutoScalingGroup) -> Vec<String> {
    let sources = group.traffic_sources().iter().filter_map(|source| source.identifier.as_ref());
    let mut names: BTreeSet<&String> = sources.chain(group.load_balancer_names()).collect();
    names.retain(|name| !group.target_group_arns().contains(name));
    names.into_iter().cloned().collect()
}

/// A copy has no tag of the stack, but eksctl names the launch template after it.
fn stack(group: &Nodegroup) -> Option<&str> {
    let template = group.launch_template().and_then(LaunchTemplateSpecification::name);
    let of_eksctl =
        template.filter(|name| name.starts_with("eksctl-") && name.contains("-nodegroup-"));
    group.tags().and_then(|tags| tags.get(STACK_TAG)).map(String::as_str).or(of_eksctl)
}

fn state(group: &Nodegroup) -> State {
    let issues = group.health().map(|health| health.issues()).unwrap_or_default().iter();
    let issues = issues.map(|issue| {
        format!(
            ", with {}: {}",
            issue.code().map_or("", |code| code.as_str()),
            issue.message().unwrap_or_default()
        )
    });
    let status = format!(
        "EKS says {}{}",
        group.status().map_or("nothing", NodegroupStatus::as_str),
        issues.collect::<Vec<_>>().concat()
    );
    match group.status() {
        Some(NodegroupStatus::Active) => State::Settled,
        Some(NodegroupStatus::Deleting) => State::Deleting,
        Some(
            NodegroupStatus::CreateFailed
            | NodegroupStatus::DeleteFailed
            | NodegroupStatus::Degraded,
        ) => State::Failed(status),
        _ => State::Changing(status),
    }
}

/// With no `bounds`, the minimum and maximum are `count`. The desired size is sent only if `sets_count`.
pub(super) fn scaling(
    bounds: Option<AutoscalingLimits>,
    count: u32,
    sets_count: bool,
) -> NodegroupScalingConfig {
    let (AutoscalingLimits { min, max }, signed) =
        (bounds.unwrap_or(AutoscalingLimits { min: count, max: count }), |count: u32| {
            i32::try_from(count).unwrap_or(i32::MAX)
        });
    NodegroupScalingConfig::builder()
        .min_size(signed(min))
        .max_size(signed(max.max(1)))
        .set_desired_size(sets_count.then(|| signed(count)))
        .build()
}

/// Raises the count to `count`. Bounds that only hold a fixed count move with it, and others stay.
pub(super) fn growth(pool: &Pool, count: u32) -> NodegroupScalingConfig {
    let count = count.max(pool.count);
    match pool.settings.bounds {
        Some(bounds) if bounds.including(count) == bounds => NodegroupScalingConfig::builder()
            .desired_size(count.try_into().unwrap_or(i32::MAX))
            .build(),
        bounds => {
            let range = bounds.filter(|bounds| bounds.is_range());
            scaling(range.map(|range| range.including(count)), count, true)
        }
    }
}

/// `version` is the one of the launch template that the copy is to use, if that could be read.
pub(super) fn clone(
    request: CreateNodegroupFluentBuilder,
    like: Nodegroup,
    version: Option<&Version>,
    spec: &NewPool,
    operation: &str,
) -> CreateNodegroupFluentBuilder {
    let taint = |taint: &Taint| {
        let effect =
            EFFECTS.into_iter().find(|(name, _)| *name == taint.effect).map(|(_, effect)| effect);
        aws_sdk_eks::types::Taint::builder()
            .key(&taint.key)
            .value(&taint.value)
            .set_effect(effect)
            .build()
    };
    // EKS reports both, and takes only one.
    let template = like.launch_template.map(|found| {
        let name = found.name.filter(|_| found.id.is_none());
        LaunchTemplateSpecification::builder()
            .set_id(found.id)
            .set_name(name)
            .set_version(version.map(|version| version.number.clone()).or(found.version))
            .build()
    });
    let has_own_image = like.ami_type == Some(AmiTypes::Custom);
    let ami_type = spec.image_type.clone().or_else(|| {
        let own = like.ami_type.filter(|_| !has_own_image)?;
        ami_type_for(own.as_str(), spec.architecture.as_deref(), None)
    });
    let name = request.get_nodegroup_name().clone().unwrap_or_default();
    let renamed = |mut pairs: HashMap<String, String>| {
        pairs.entry(EKSCTL_NAME.to_owned()).and_modify(|old| old.clone_from(&name));
        pairs
    };
    let mut tags = renamed(like.tags.unwrap_or_default());
    tags.retain(|key, _| !key.starts_with("aws:"));
    tags.insert(CREATOR.to_owned(), operation.to_owned());
    let disk = spec
        .disk_gib
        .and_then(|size| size.try_into().ok())
        .or(like.disk_size)
        .filter(|_| template.is_none());
    // EKS refuses instance types in both places.
    let names_types = version.is_none_or(|version| version.instance_type.is_none());
    request
        .set_instance_types(
            names_types.then(|| instance_types(&spec.size).map(str::to_owned).collect()),
        )
        .scaling_config(scaling(spec.bounds, spec.count, true))
        .set_labels(
            spec.labels
                .clone()
                .map(|labels| labels.into_iter().collect())
                .or(like.labels.map(renamed)),
        )
        .set_taints(
            spec.taints.as_ref().map(|taints| taints.iter().map(taint).collect()).or(like.taints),
        )
        .set_tags(Some(tags))
        .set_disk_size(disk)
        .set_ami_type(ami_type.as_deref().map(AmiTypes::from))
        .set_version(like.version.filter(|_| !has_own_image))
        .set_release_version(like.release_version.filter(|_| !has_own_image))
        .set_remote_access(like.remote_access.filter(|_| template.is_none()))
        .set_launch_template(template)
        .set_subnets(like.subnets)
        .set_node_role(like.node_role)
        .set_capacity_type(like.capacity_type)
        .set_update_config(like.update_config)
        .set_node_repair_config(like.node_repair_config)
        .set_warm_pool_config(like.warm_pool_config)
}

#[cfg(test)]
mod tests {
    use aws_sdk_eks::config::BehaviorVersion;

    use super::*;

    #[test]
    fn growth_leaves_a_range_alone_and_moves_a_fixed_count() {
        let grown = |min, max, count| {
            let settings =
                Settings { bounds: Some(AutoscalingLimits { min, max }), ..Settings::FROZEN };
            let sent = growth(&Pool { count: min, settings, ..Pool::default() }, count);
            (sent.min_size.zip(sent.max_size), sent.desired_size.unwrap())
        };
        assert_eq!([grown(1, 5, 3), grown(0, 1, 1)], [(None, 3), (None, 1)]);
        assert_eq!([grown(2, 2, 3), grown(0, 1, 2)], [(Some((3, 3)), 3), (Some((2, 2)), 2)]);
    }

    #[test]
    fn the_copy_of_an_eksctl_group_has_its_own_name_and_no_stack() {
        let group = Nodegroup::builder()
            .tags(STACK_TAG, "eksctl-shop-nodegroup-web")
            .tags(EKSCTL_NAME, "web")
            .labels(EKSCTL_NAME, "web")
            .build();
        assert_eq!(read(&group, None).stack.as_deref(), Some("eksctl-shop-nodegroup-web"));

        let spec = serde_json::json!({"like": "web", "size": "m6i.large,m6a.large", "count": 2});
        let config = aws_sdk_eks::Config::builder().behavior_version(BehaviorVersion::latest());
        let request = aws_sdk_eks::Client::from_conf(config.build())
            .create_nodegroup()
            .nodegroup_name("web2");
        let copy = clone(request, group, None, &serde_json::from_value(spec).unwrap(), "id");
        let [tags, labels] =
            [copy.get_tags(), copy.get_labels()].map(|pairs| pairs.clone().unwrap());
        assert_eq!([&tags[EKSCTL_NAME], &labels[EKSCTL_NAME]], ["web2"; 2]);
        assert!(!tags.contains_key(STACK_TAG));
        assert_eq!(copy.get_instance_types().clone().unwrap(), ["m6i.large", "m6a.large"]);
    }
}
