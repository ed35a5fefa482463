//! Gives a copy what users add to the Auto Scaling group behind a node group: tags and target groups.

use aws_sdk_autoscaling::types::{AutoScalingGroup, Tag, TagDescription};
use refit_executor::ProviderError;
use refit_model::pool::Pool;
use roxmltree::Node;

use super::Client;
use super::error::failure;
use super::node_group::Group;
use super::query::{self, Form, Service, field, items};
use crate::Result;

/// Under this, tags tell cluster-autoscaler what a node of an empty group would be like.
const NODE_TEMPLATE: &str = "k8s.io/cluster-autoscaler/node-template/";

/// The ends of the keys of those that depend on the instance type.
const OF_INSTANCE_TYPE: [&str; 6] = ["/cpu", "/memory", "/gpu", "/pods", "/instance-type", "/arch"];

const TARGET_GROUPS_PER_CALL: usize = 10;

impl Client {
    /// Refuses a copy whose targets could not be watched, before it is created.
    pub(super) async fn check_target_group_access(&self, like: &Group) -> Result {
        let first = like.scaling.as_ref().and_then(|found| found.target_group_arns().first());
        let Some(arn) = first else { return Ok(()) };
        match self.check_registered(like, arn).await {
            Err(ProviderError::Refused(why)) if is_denial(&why) => {
                Err(ProviderError::Refused(format!(
                    "a copy needs its target groups, so allow autoscaling:AttachLoadBalancerTargetGroups and elasticloadbalancing:DescribeTargetHealth: {why}"
                )))
            }
            refused @ Err(ProviderError::Refused(_)) => refused,
            // The state of the original's own targets does not matter.
            _ => Ok(()),
        }
    }

    /// Is `Busy` until the copy's instances have been through the target groups' first health checks.
    /// Returns notes on the tags that may not be set.
    pub(super) async fn copy_scaling_group(
        &self,
        copy: &Group,
        like: &Group,
        replaces: bool,
    ) -> Result<Vec<String>> {
        let Some(original) = &like.scaling else { return Ok(Vec::new()) };
        let no_group = || ProviderError::Busy("it has no Auto Scaling group yet".to_owned());
        let own = copy.scaling.as_ref().ok_or_else(no_group)?;
        let tags = tags_to_copy(original, own, [&like.pool(), &copy.pool()], replaces);
        // Once the group has a tag, a repeat skips it, so the instances come first.
        let tagged = self.tag_instances(copy, &tags).await;
        let mut notes = Vec::new();
        notes.extend(note_denial(tagged, "its first instances", "ec2:CreateTags")?);
        if !tags.is_empty() {
            let request = self.scaling.create_or_update_tags().set_tags(Some(tags));
            let tagged = request.send().await.map(drop).map_err(failure);
            let action = "autoscaling:CreateOrUpdateTags";
            notes.extend(note_denial(tagged, "its Auto Scaling group", action)?);
        }
        let wanted = if replaces { original.target_group_arns() } else { &[] };
        let mut missing = wanted.to_vec();
        missing.retain(|arn| !own.target_group_arns().contains(arn));
        for arns in missing.chunks(TARGET_GROUPS_PER_CALL) {
            let request = self.scaling.attach_load_balancer_target_groups();
            let request = request.set_auto_scaling_group_name(own.auto_scaling_group_name.clone());
            request.set_target_group_arns(Some(arns.to_vec())).send().await.map_err(failure)?;
        }
        for arn in wanted {
            self.check_registered(copy, arn).await?;
        }
        Ok(notes)
    }

    /// The first instances were launched before their group had the tags.
    async fn tag_instances(&self, group: &Group, tags: &[Tag]) -> Result {
        let propagated: Vec<_> =
            tags.iter().filter(|tag| tag.propagate_at_launch == Some(true)).collect();
        if propagated.is_empty() || group.instance_ids().next().is_none() {
            return Ok(());
        }
        let mut form = Form::of("CreateTags").with_list("ResourceId", group.instance_ids());
        for (index, tag) in (1_u32..).zip(propagated) {
            form = form.with(&format!("Tag.{index}.Key"), tag.key().unwrap_or_default());
            form = form.with(&format!("Tag.{index}.Value"), tag.value().unwrap_or_default());
        }
        query::call(&self.session, Service::Ec2, &form.parameters(), |_| ()).await
    }

    /// An unhealthy target passes, as a node may answer the check only once pods have moved to it.
    async fn check_registered(&self, group: &Group, arn: &str) -> Result {
        let count_waiting = |reply: Node| {
            let targets = items(reply, "DescribeTargetHealthResult/TargetHealthDescriptions");
            let checked =
                targets.filter(|target| field(*target, "TargetHealth/State") != "initial");
            let checked: Vec<&str> = checked.map(|target| field(target, "Target/Id")).collect();
            group.instance_ids().filter(|id| !checked.contains(id)).count()
        };
        let parameters = [("Action", "DescribeTargetHealth"), ("TargetGroupArn", arn)];
        match query::call(&self.session, Service::LoadBalancing, &parameters, count_waiting).await?
        {
            0 => Ok(()),
            count => {
                Err(ProviderError::Busy(format!("{arn} is still registering {count} of its nodes")))
            }
        }
    }
}

/// Whether a refusal is that of an IAM policy.
fn is_denial(why: &str) -> bool {
    ["AccessDenied", "UnauthorizedOperation"].iter().any(|code| why.starts_with(code))
}

/// Nodes work without the tags, so the permissions to copy them are optional.
fn note_denial(tagged: Result, target: &str, action: &str) -> Result<Option<String>> {
    match tagged {
        Err(ProviderError::Refused(why)) if is_denial(&why) => Ok(Some(format!(
            "the tags of the original's Auto Scaling group are not on {target}, as {action} is denied; add them yourself"
        ))),
        other => other.map(|()| None),
    }
}

/// Leaves out AWS's own tags, and those that would describe the copy wrongly.
fn tags_to_copy(
    original: &AutoScalingGroup,
    own: &AutoScalingGroup,
    [like, copy]: [&Pool; 2],
    replaces: bool,
) -> Vec<Tag> {
    let is_stale = |key: &str| {
        let is_of_size = OF_INSTANCE_TYPE.iter().any(|end| key.ends_with(end));
        (is_of_size && like.size != copy.size)
            || (key.ends_with("/ephemeral-storage") && like.disk_gib != copy.disk_gib)
            || (!replaces && (key.starts_with("label/") || key.starts_with("taint/")))
    };
    let copied = |tag: &TagDescription| {
        let key = tag.key()?;
        let is_left_out = ["aws:", "eks:"].iter().any(|prefix| key.starts_with(prefix))
            || key.strip_prefix(NODE_TEMPLATE).is_some_and(is_stale)
            || own.tags().iter().any(|tag| tag.key() == Some(key));
        let names_group = ["/nodegroup", "/nodegroup-name"].iter().any(|end| key.ends_with(end));
        let copied = Tag::builder()
            .set_resource_id(own.auto_scaling_group_name.clone())
            .resource_type("auto-scaling-group")
            .key(key)
            .value(if names_group { &copy.name } else { tag.value().unwrap_or_default() })
            .propagate_at_launch(tag.propagate_at_launch == Some(true));
        (!is_left_out).then(|| copied.build())
    };
    original.tags().iter().filter_map(copied).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_gets_the_users_tags_that_are_still_true() {
        let group = |keys: &[&str]| {
            let tag = |key: &&str| {
                TagDescription::builder().key(key.replace('*', NODE_TEMPLATE)).value("web").build()
            };
            AutoScalingGroup::builder().set_tags(Some(keys.iter().map(tag).collect())).build()
        };
        let enabled = "k8s.io/cluster-autoscaler/enabled";
        let original = group(&[
            "team",
            "eks:nodegroup-name",
            enabled,
            "*label/tier",
            "*label/eks.amazonaws.com/nodegroup",
            "*resources/memory",
            "*resources/ephemeral-storage",
        ]);
        let pool = |name: &str, size: &str| Pool {
            name: name.into(),
            size: size.into(),
            ..Pool::default()
        };
        let copied = |replaces| {
            let pools = [&pool("web", "m5.large"), &pool("web2", "r5.large")];
            let tags = tags_to_copy(&original, &group(&[enabled]), pools, replaces).into_iter();
            let tags = tags.map(|tag| format!("{}={}", tag.key.unwrap(), tag.value.unwrap()));
            tags.collect::<Vec<_>>().join(" ").replace(NODE_TEMPLATE, "*")
        };
        assert_eq!(
            copied(true),
            "team=web *label/tier=web *label/eks.amazonaws.com/nodegroup=web2 *resources/ephemeral-storage=web"
        );
        assert_eq!(copied(false), "team=web *resources/ephemeral-storage=web");
    }
}
