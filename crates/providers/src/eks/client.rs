//! Reads and changes managed node groups and their Auto Scaling groups through the AWS SDK.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use aws_sdk_autoscaling::types::{AutoScalingGroup, ScalingActivityStatusCode};
use aws_sdk_eks::types::{
    LaunchTemplateSpecification, Nodegroup, NodegroupScalingConfig, NodegroupStatus, UpdateStatus,
};
use refit_client::Api;
use refit_executor::{NodePoolProvider, ProviderError};
use refit_model::CheckCode;
use refit_model::doctor::{Check, Status};
use refit_model::objects::Node;
use refit_model::pool::{
    CloudLimit, CloudRef, InstanceType, Machine, NewPool, Pool, Settings, State,
};

use super::catalogue::{self, Catalogue};
use super::error::{failure, is_not_found};
use super::launch_template::{self, Version};
use super::node_group::{self, Group, REBALANCING};
use super::request_log::RequestLog;
use super::session::Session;
use super::{NODE_GROUP_LABEL, auto_mode, limits, parse_arn};
use crate::common::CREATOR;
use crate::connect::Access;
use crate::{Result, http};

pub(crate) struct Client {
    pub(super) session: Session,
    pub(super) eks: aws_sdk_eks::Client,
    pub(super) scaling: aws_sdk_autoscaling::Client,
    pub(super) catalogue: Catalogue,
    pub(super) cluster: String,
    /// The one that the cluster's ARN names. Another may well have a cluster of the same name.
    account: Option<String>,
    /// By template and version number.
    templates: RefCell<BTreeMap<(String, String), Version>>,
    seen_scaling_groups: RefCell<BTreeSet<String>>,
    /// The last change that this process asked of each group, with the ID of its update.
    updates: RefCell<BTreeMap<String, (NodegroupScalingConfig, String)>>,
    leftovers: RefCell<Vec<String>>,
}

impl Client {
    /// With no `region`, the one that the SDK finds.
    pub(crate) async fn new(
        access: &Access<'_>,
        region: Option<&str>,
        cluster: String,
    ) -> Result<Self> {
        let session = Session::open(region, access.workload).await?;
        let eks = aws_sdk_eks::config::Builder::from(&session.config)
            .interceptor(RequestLog)
            .interceptor(session.credentials.clone());
        let scaling =
            aws_sdk_autoscaling::config::Builder::from(&session.config).interceptor(RequestLog);
        let context = parse_arn(access.workload.context());
        let account = context.filter(|(named, _)| named.cluster() == cluster);
        Ok(Self {
            eks: aws_sdk_eks::Client::from_conf(eks.build()),
            scaling: aws_sdk_autoscaling::Client::from_conf(scaling.build()),
            session,
            catalogue: Catalogue::default(),
            account: account.map(|(_, account)| account.to_owned()),
            cluster,
            templates: RefCell::default(),
            seen_scaling_groups: RefCell::default(),
            updates: RefCell::default(),
            leftovers: RefCell::default(),
        })
    }

    pub(crate) fn in_account(self, account: String) -> Self {
        Self { account: Some(account), ..self }
    }

    async fn names(&self) -> Result<Vec<String>> {
        let request = self.eks.list_nodegroups().cluster_name(&self.cluster);
        let pages = request.into_paginator().send().try_collect().await.map_err(failure)?;
        let names: Option<Vec<_>> = pages.into_iter().map(|page| page.nodegroups).collect();
        Ok(names.ok_or_else(|| http::unreadable("AWS"))?.concat())
    }

    async fn find(&self, name: &str) -> Result<Option<Group>> {
        let request =
            self.eks.describe_nodegroup().cluster_name(&self.cluster).nodegroup_name(name);
        let managed = match request.send().await {
            Err(error) if is_not_found(&error) => return Ok(None),
            reply => reply.map_err(failure)?.nodegroup.filter(|group| group.status.is_some()),
        };
        let managed = managed.ok_or_else(|| http::unreadable("AWS"))?;
        self.check_account(&managed)?;
        let template = match managed.launch_template() {
            Some(template) => Some(match self.template(template).await {
                refused @ Err(ProviderError::Refused(_)) => refused,
                read => Ok(read?),
            }),
            None => None,
        };
        Ok(Some(Group { scaling: self.scaling_group(&managed).await?, managed, template }))
    }

    pub(super) async fn get(&self, name: &str) -> Result<Group> {
        self.find(name)
            .await?
            .ok_or_else(|| ProviderError::Refused(format!("there is no node group {name}")))
    }

    fn check_account(&self, group: &Nodegroup) -> Result {
        let actual = group.nodegroup_arn().and_then(|arn| arn.split(':').nth(4));
        match self.account.as_deref().zip(actual) {
            Some((named, actual)) if named != actual => Err(ProviderError::NoCredentials(format!(
                "the AWS credentials are for account {actual}, and cluster {} is in {named}; set AWS_PROFILE",
                self.cluster
            ))),
            _ => Ok(()),
        }
    }

    async fn scaling_group(&self, group: &Nodegroup) -> Result<Option<AutoScalingGroup>> {
        let name = group.resources().and_then(|found| found.auto_scaling_groups().first()?.name());
        let Some(name) = name else { return Ok(None) };
        let request = self.scaling.describe_auto_scaling_groups().auto_scaling_group_names(name);
        let pages = request.into_paginator().items().send();
        let found = pages.try_collect().await.map_err(failure)?.pop();
        let mut seen = self.seen_scaling_groups.borrow_mut();
        // An active group does not lose it, and without it all its machines would count as deleted.
        if found.is_none()
            && seen.contains(name)
            && group.status() == Some(&NodegroupStatus::Active)
        {
            return Err(http::unreadable("AWS"));
        }
        seen.extend(found.as_ref().map(|_| name.to_owned()));
        Ok(found)
    }

    async fn template(&self, template: &LaunchTemplateSpecification) -> Result<Version> {
        let named = match template.id() {
            Some(id) => ("LaunchTemplateId", id),
            None => ("LaunchTemplateName", template.name().unwrap_or_default()),
        };
        let number = template.version().unwrap_or("$Default");
        if let Some(known) = self.templates.borrow().get(&(named.1.to_owned(), number.to_owned())) {
            return Ok(known.clone());
        }
        let version = Version::read(&self.session, named, number).await?;
        let key = (named.1.to_owned(), version.number.clone());
        self.templates.borrow_mut().insert(key, version.clone());
        Ok(version)
    }

    async fn set_scaling(&self, name: &str, scaling: NodegroupScalingConfig) -> Result {
        self.check_earlier_attempt(name, &scaling).await?;
        let request =
            self.eks.update_nodegroup_config().cluster_name(&self.cluster).nodegroup_name(name);
        let reply = request.scaling_config(scaling.clone()).send().await.map_err(failure)?;
        let id = reply.update.and_then(|update| update.id);
        self.updates.borrow_mut().extend(id.map(|id| (name.to_owned(), (scaling, id))));
        Ok(())
    }

    /// EKS accepts an update at once, and only the update itself says that it has failed, and why.
    async fn check_earlier_attempt(&self, name: &str, scaling: &NodegroupScalingConfig) -> Result {
        let earlier = self.updates.borrow().get(name).cloned();
        let Some((_, id)) = earlier.filter(|(asked, _)| asked == scaling) else { return Ok(()) };
        let request =
            self.eks.describe_update().name(&self.cluster).nodegroup_name(name).update_id(id);
        // The permission to ask is optional.
        let Some(update) = request.send().await.ok().and_then(|reply| reply.update) else {
            return Ok(());
        };
        if update.status() != Some(&UpdateStatus::Failed) {
            return Ok(());
        }
        self.updates.borrow_mut().remove(name);
        let reasons: Vec<_> = update.errors().iter().filter_map(|it| it.error_message()).collect();
        Err(ProviderError::Refused(format!("EKS could not update it: {}", reasons.join("; "))))
    }

    async fn terminate(&self, instance: &str, lowers_count: bool) -> Result {
        let request = self.scaling.terminate_instance_in_auto_scaling_group().instance_id(instance);
        request
            .should_decrement_desired_capacity(lowers_count)
            .send()
            .await
            .map(drop)
            .map_err(failure)
    }

    /// The version of its launch template that was added for a group whose operation is unfinished,
    /// unless another group uses it too.
    async fn own_version(&self, name: &str) -> Result<Option<Version>> {
        let Some(group) = self.find(name).await? else { return Ok(None) };
        let mark = group.pool().creator.map(|operation| launch_template::mark(&operation, name));
        let Some(own) = group.version().filter(|own| Some(&own.description) == mark.as_ref())
        else {
            return Ok(None);
        };
        for other in self.names().await?.iter().filter(|other| *other != name) {
            let other = self.find(other).await?;
            if other
                .as_ref()
                .and_then(Group::version)
                .is_some_and(|it| it.description == own.description)
            {
                return Ok(None);
            }
        }
        Ok(Some(own.clone()))
    }

    /// A version that stays does no harm to a node, so a failure stops nothing.
    async fn delete_version(&self, version: &Version) {
        let Err(error) = version.delete(&self.session).await else { return };
        let (id, number, region) = (&version.template_id, &version.number, &self.session.region);
        self.leftovers.borrow_mut().push(format!(
            "version {number} of launch template {id} is left ({error}), and Terraform reads the latest version; \
             delete it with `aws ec2 delete-launch-template-versions --region {region} --launch-template-id {id} --versions {number}`"
        ));
    }

    /// Why the last launch failed. EKS may report such a group as healthy.
    async fn launch_failure(&self, group: &AutoScalingGroup) -> Option<String> {
        let request = self
            .scaling
            .describe_scaling_activities()
            .set_auto_scaling_group_name(group.auto_scaling_group_name.clone());
        let latest = request.max_records(1).send().await.ok()?.activities?.pop()?;
        latest
            .status_message
            .filter(|_| latest.status_code == Some(ScalingActivityStatusCode::Failed))
    }
}

/// Those of the `machines` that are not being terminated yet.
fn live_instances<'a>(group: &'a Group, machines: &[Machine]) -> Vec<&'a str> {
    group.instance_ids().filter(|id| machines.iter().any(|machine| machine.name == *id)).collect()
}

#[async_trait(?Send)]
impl NodePoolProvider for Client {
    fn reference(&self) -> CloudRef {
        CloudRef::Eks { region: self.session.region.clone(), cluster: self.cluster.clone() }
    }

    async fn pools(&self) -> Result<Vec<Pool>> {
        let mut pools = Vec::new();
        for name in self.names().await? {
            pools.extend(self.pool(&name).await?);
        }
        Ok(pools)
    }

    async fn pool(&self, name: &str) -> Result<Option<Pool>> {
        let Some(group) = self.find(name).await? else { return Ok(None) };
        let mut pool = group.pool();
        if let Some(short) = group.scaling.filter(|found| {
            pool.state == State::Settled && found.instances().len() < pool.count as usize
        }) {
            pool.state = self
                .launch_failure(&short)
                .await
                .map_or(State::Settled, |why| State::Short(format!("Auto Scaling says: {why}")));
        }
        Ok(Some(pool))
    }

    async fn machines(&self, pool: &str) -> Result<Vec<Machine>> {
        let instances =
            self.find(pool).await?.and_then(|group| group.scaling?.instances).into_iter().flatten();
        Ok(instances
            .filter_map(|instance| instance.instance_id)
            .map(|id| Machine { name: id.clone(), node: id, provider_id: None })
            .collect())
    }

    async fn sizes(&self, like: &Pool, names: &[String]) -> Result<Vec<InstanceType>> {
        self.catalogue.describe(&self.session, like, names).await
    }

    async fn catalogue(&self, like: &Pool) -> Result<Vec<InstanceType>> {
        catalogue::list(&self.session, like).await
    }

    async fn quotas(&self, like: &Pool, sizes: &[InstanceType]) -> Result<Vec<CloudLimit>> {
        limits::quotas(&self.session, like, sizes).await
    }

    async fn subnets(&self, like: &Pool, sizes: &[InstanceType]) -> Result<Vec<CloudLimit>> {
        self.subnet_limits(like, sizes).await
    }

    async fn create(&self, name: &str, spec: &NewPool, operation: &str) -> Result {
        let like = self.get(&spec.like).await?;
        if spec.replaces_original() {
            self.check_target_group_access(&like).await?;
        }
        let mark = launch_template::mark(operation, name);
        let added = match &like.template {
            Some(Ok(own)) => own.add_for(&self.session, spec, like.ami_type(), &mark).await?,
            Some(Err(unread)) if spec.disk_gib.is_some() => return Err(unread.clone()),
            _ => None,
        };
        let version = added.as_ref().or(like.version());
        // EKS takes no token under 33 characters, and documents 64 as the most.
        let token = format!("{:-<33.64}", format!("{operation}-{name}"));
        let request = self
            .eks
            .create_nodegroup()
            .cluster_name(&self.cluster)
            .nodegroup_name(name)
            .client_request_token(token);
        let request = node_group::clone(request, like.managed.clone(), version, spec, operation);
        let created = request.send().await.map(drop).map_err(failure);
        if let (Err(ProviderError::Refused(_)), Some(added)) = (&created, added) {
            self.delete_version(&added).await;
        }
        created
    }

    async fn finish_copy(&self, pool: &str, like: &str, replaces: bool) -> Result<Vec<String>> {
        let Some(like) = self.find(like).await? else { return Ok(Vec::new()) };
        self.copy_scaling_group(&self.get(pool).await?, &like, replaces).await
    }

    async fn remove_creator_tag(&self, pool: &str) -> Result {
        let arn = self.get(pool).await?.managed.nodegroup_arn;
        let request = self.eks.untag_resource().set_resource_arn(arn).tag_keys(CREATOR);
        request.send().await.map(drop).map_err(failure)
    }

    async fn configure(&self, pool: &str, settings: Settings) -> Result {
        let group = self.get(pool).await?;
        let now = group.pool();
        let name = group
            .scaling
            .and_then(|found| found.auto_scaling_group_name)
            .filter(|_| now.settings.rebalances != settings.rebalances);
        match name {
            Some(name) if settings.rebalances => {
                self.scaling
                    .resume_processes()
                    .auto_scaling_group_name(name)
                    .scaling_processes(REBALANCING)
                    .send()
                    .await
                    .map_err(failure)?;
            }
            Some(name) => {
                self.scaling
                    .suspend_processes()
                    .auto_scaling_group_name(name)
                    .scaling_processes(REBALANCING)
                    .send()
                    .await
                    .map_err(failure)?;
            }
            None => {}
        }
        let (wanted, own) = (
            node_group::scaling(settings.bounds, now.count, false),
            group.managed.scaling_config(),
        );
        if own.is_some_and(|own| (own.min_size, own.max_size) == (wanted.min_size, wanted.max_size))
        {
            return Ok(());
        }
        // EKS checks the bounds against its own idea of the count, which lags an autoscaler's.
        let is_stale =
            own.and_then(NodegroupScalingConfig::desired_size) != now.count.try_into().ok();
        self.set_scaling(pool, node_group::scaling(settings.bounds, now.count, is_stale)).await
    }

    async fn grow(&self, pool: &str, count: u32) -> Result {
        self.set_scaling(pool, node_group::growth(&self.get(pool).await?.pool(), count)).await
    }

    async fn remove(&self, pool: &str, machines: &[Machine]) -> Result {
        let group = self.get(pool).await?;
        let Some(scaling) = &group.scaling else { return Ok(()) };
        let instances = live_instances(&group, machines);
        let after = scaling
            .desired_capacity()
            .unwrap_or(0)
            .saturating_sub(instances.len().try_into().unwrap_or(i32::MAX))
            .max(0);
        if scaling.min_size() > Some(after) {
            // The caller calls again once the minimum is lower.
            return self
                .set_scaling(pool, NodegroupScalingConfig::builder().min_size(after).build())
                .await;
        }
        for id in instances {
            self.terminate(id, true).await?;
        }
        Ok(())
    }

    async fn discard_unregistered(&self, pool: &str, machines: &[Machine]) -> Result {
        let group = self.get(pool).await?;
        let Pool { count, settings, .. } = group.pool();
        let above_minimum = count.saturating_sub(settings.bounds.map_or(0, |bounds| bounds.min));
        for (index, id) in (0..).zip(live_instances(&group, machines)) {
            self.terminate(id, index < above_minimum).await?;
        }
        Ok(())
    }

    /// Removing machines leaves no marks.
    async fn unmark_for_deletion(&self, _pool: &str) -> Result {
        Ok(())
    }

    /// A custom image's user data may hard-code the name of the group that it was written for.
    fn verify_node(&self, pool: &str, node: &Node) -> Result {
        match node.metadata.label(NODE_GROUP_LABEL) {
            Some(other) if other != pool => Err(ProviderError::Refused(format!(
                "its launch template labels its nodes as those of {other}"
            ))),
            _ => Ok(()),
        }
    }

    async fn diagnose(&self, workload: &Api) -> Vec<Check> {
        match self.auto_mode(workload).await {
            Ok(found) => found.iter().flat_map(auto_mode::check).collect(),
            Err(error) => vec![Check::new(CheckCode::AutoMode, Status::Unknown, error.to_string())],
        }
    }

    /// After a rollback, a version that stayed the latest would give other groups the copy's size.
    async fn delete(&self, pool: &str) -> Result {
        let own_version = self.own_version(pool).await?;
        let request = self.eks.delete_nodegroup().cluster_name(&self.cluster).nodegroup_name(pool);
        match request.send().await {
            Err(error) if !is_not_found(&error) => return Err(failure(error)),
            _ => {}
        }
        if let Some(version) = own_version {
            self.delete_version(&version).await;
        }
        Ok(())
    }

    fn take_leftovers(&self) -> Vec<String> {
        self.leftovers.take()
    }

    /// EKS cannot cancel an operation, but it can delete a group that is still being created.
    async fn cancel(&self, _pool: &str) -> Result {
        Ok(())
    }
}
