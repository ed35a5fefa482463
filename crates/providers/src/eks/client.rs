//! Reads and changes managed node groups and their Auto Scaling groups through the AWS SDK.

use std::time::Duration;

use async_trait::async_trait;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{Region, SdkConfig};
use aws_sdk_autoscaling::types::{AutoScalingGroup, ScalingActivityStatusCode};
use aws_sdk_eks::types::{Nodegroup, NodegroupScalingConfig};
use refit_client::Api;
use refit_executor::{NodePoolProvider, ProviderError};
use refit_model::doctor::{Check, Status};
use refit_model::objects::Node;
use refit_model::pool::{CloudRef, InstanceType, Machine, NewPool, Pool, Settings, State};
use refit_model::{CheckCode, Quantity};

use super::error::{failure, is_not_found};
use super::node_group::{self, REBALANCING};
use super::query::{self, Service, all, value};
use super::request_log::RequestLog;
use super::{NODE_GROUP_LABEL, auto_mode};
use crate::Result;
use crate::common::no_such_size;

pub(crate) struct Client {
    pub(super) config: SdkConfig,
    pub(super) eks: aws_sdk_eks::Client,
    scaling: aws_sdk_autoscaling::Client,
    pub(super) cluster: String,
}

impl Client {
    /// With no `region`, the one that the SDK finds.
    pub(crate) async fn new(region: Option<&str>, cluster: String) -> Result<Self> {
        // A region becomes part of a host's name.
        if region
            .is_some_and(|region| !region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'))
        {
            return Err(ProviderError::Refused("that is no AWS region".to_owned()));
        }
        let timeouts =
            TimeoutConfig::builder().operation_attempt_timeout(Duration::from_mins(1)).build();
        let loader = aws_config::from_env()
            .timeout_config(timeouts)
            .retry_config(RetryConfig::standard().with_max_attempts(4));
        let config = region
            .into_iter()
            .fold(loader, |loader, region| loader.region(Region::new(region.to_owned())))
            .load()
            .await;
        if config.region().is_none() {
            return Err(ProviderError::NoCredentials(
                "no AWS region is set; set AWS_REGION".to_owned(),
            ));
        }
        let eks = aws_sdk_eks::config::Builder::from(&config).interceptor(RequestLog);
        let scaling = aws_sdk_autoscaling::config::Builder::from(&config).interceptor(RequestLog);
        Ok(Self {
            eks: aws_sdk_eks::Client::from_conf(eks.build()),
            scaling: aws_sdk_autoscaling::Client::from_conf(scaling.build()),
            config,
            cluster,
        })
    }

    async fn find(&self, name: &str) -> Result<Option<(Nodegroup, Option<AutoScalingGroup>)>> {
        let group = match self
            .eks
            .describe_nodegroup()
            .cluster_name(&self.cluster)
            .nodegroup_name(name)
            .send()
            .await
        {
            Err(error) if is_not_found(&error) => None,
            reply => reply.map_err(failure)?.nodegroup,
        };
        let Some(group) = group else { return Ok(None) };
        let Some(name) =
            group.resources().and_then(|found| found.auto_scaling_groups().first()?.name())
        else {
            return Ok(Some((group, None)));
        };
        let pages = self
            .scaling
            .describe_auto_scaling_groups()
            .auto_scaling_group_names(name)
            .into_paginator()
            .items()
            .send();
        let scaling_group = pages.try_collect().await.map_err(failure)?.pop();
        Ok(Some((group, scaling_group)))
    }

    async fn get(&self, name: &str) -> Result<(Nodegroup, Option<AutoScalingGroup>)> {
        self.find(name)
            .await?
            .ok_or_else(|| ProviderError::Refused(format!("there is no node group {name}")))
    }

    async fn set_scaling(&self, name: &str, scaling: NodegroupScalingConfig) -> Result {
        let request =
            self.eks.update_nodegroup_config().cluster_name(&self.cluster).nodegroup_name(name);
        request.scaling_config(scaling).send().await.map(drop).map_err(failure)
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

    /// Empty if EC2 does not say, as the permission to ask is optional.
    async fn zones_offering(&self, size: &str) -> Vec<String> {
        let parameters = [
            ("Action", "DescribeInstanceTypeOfferings"),
            ("LocationType", "availability-zone"),
            ("Filter.1.Name", "instance-type"),
            ("Filter.1.Value.1", size),
        ];
        let read = |reply: roxmltree::Node| {
            all(reply, "location").filter_map(|zone| Some(zone.text()?.trim().to_owned())).collect()
        };
        query::call(&self.config, Service::Ec2, &parameters, read).await.unwrap_or_default()
    }

    async fn size(&self, name: &str) -> Result<InstanceType> {
        let read = |reply: roxmltree::Node| {
            let number = |name| value(reply, name).parse::<u32>().unwrap_or(0);
            let cores = number("defaultVCpus");
            let addresses = number("maximumNetworkInterfaces")
                * number("ipv4AddressesPerInterface").saturating_sub(1);
            let is_arm = all(reply, "supportedArchitectures")
                .flat_map(|found| all(found, "item"))
                .any(|found| found.text() == Some("arm64"));
            InstanceType {
                name: name.to_owned(),
                cpu: Quantity::from_millis(1000 * i64::from(cores)),
                memory: Quantity::from_bytes(
                    all(reply, "memoryInfo")
                        .find_map(|found| value(found, "sizeInMiB").parse::<u64>().ok())
                        .unwrap_or(0)
                        << 20,
                ),
                gpus: all(reply, "gpus")
                    .filter(|found| value(*found, "manufacturer") == "NVIDIA")
                    .filter_map(|found| value(found, "count").parse::<u32>().ok())
                    .sum(),
                architecture: Some(if is_arm { "arm64" } else { "amd64" }.to_owned()),
                max_pods: Some((addresses + 2).min(if cores > 30 { 250 } else { 110 })),
                ..InstanceType::default()
            }
        };
        match query::call(
            &self.config,
            Service::Ec2,
            &[("Action", "DescribeInstanceTypes"), ("InstanceType.1", name)],
            read,
        )
        .await
        {
            Err(ProviderError::Refused(why)) if why.starts_with("InvalidInstanceType") => {
                Ok(no_such_size(name, []))
            }
            size => size,
        }
    }
}

#[async_trait(?Send)]
impl NodePoolProvider for Client {
    fn reference(&self) -> CloudRef {
        CloudRef::Eks {
            region: self.config.region().map(ToString::to_string).unwrap_or_default(),
            cluster: self.cluster.clone(),
        }
    }

    async fn pools(&self) -> Result<Vec<Pool>> {
        let pages =
            self.eks.list_nodegroups().cluster_name(&self.cluster).into_paginator().items().send();
        let mut pools = Vec::new();
        for name in pages.try_collect().await.map_err(failure)? {
            pools.extend(self.pool(&name).await?);
        }
        Ok(pools)
    }

    async fn pool(&self, name: &str) -> Result<Option<Pool>> {
        let Some((group, scaling_group)) = self.find(name).await? else { return Ok(None) };
        let mut pool = node_group::read(&group, scaling_group.as_ref());
        if let Some(short) = scaling_group.filter(|found| {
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
            self.find(pool).await?.and_then(|(_, group)| group?.instances).into_iter().flatten();
        Ok(instances
            .filter_map(|instance| instance.instance_id)
            .map(|id| Machine { name: id.clone(), node: id })
            .collect())
    }

    async fn sizes(&self, _like: &Pool, names: &[String]) -> Result<Vec<InstanceType>> {
        let mut sizes = Vec::new();
        for name in names {
            sizes.push(InstanceType {
                zones: self.zones_offering(name).await,
                ..self.size(name).await?
            });
        }
        Ok(sizes)
    }

    async fn create(&self, name: &str, spec: &NewPool, operation: &str) -> Result {
        // EKS takes no token under 33 characters, and documents 64 as the most.
        let token = format!("{:-<33.64}", format!("{operation}-{name}"));
        let request = self
            .eks
            .create_nodegroup()
            .cluster_name(&self.cluster)
            .nodegroup_name(name)
            .client_request_token(token);
        node_group::clone(request, self.get(&spec.like).await?.0, spec, operation)
            .send()
            .await
            .map(drop)
            .map_err(failure)
    }

    async fn configure(&self, pool: &str, settings: Settings) -> Result {
        let (group, scaling_group) = self.get(pool).await?;
        let now = node_group::read(&group, scaling_group.as_ref());
        let name = scaling_group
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
        let (wanted, own) =
            (node_group::scaling(settings.bounds, now.count, false), group.scaling_config());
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
        let (group, scaling_group) = self.get(pool).await?;
        self.set_scaling(
            pool,
            node_group::scaling(
                None,
                count.max(node_group::read(&group, scaling_group.as_ref()).count),
                true,
            ),
        )
        .await
    }

    async fn remove(&self, pool: &str, machines: &[Machine]) -> Result {
        let (_, Some(group)) = self.get(pool).await? else { return Ok(()) };
        let instances = group.instances().iter().filter(|found| {
            !found.lifecycle_state().is_some_and(|state| state.as_str().starts_with("Terminat"))
        });
        let instances: Vec<&str> = instances
            .filter_map(|found| found.instance_id())
            .filter(|id| machines.iter().any(|machine| machine.name == *id))
            .collect();
        let after = group
            .desired_capacity()
            .unwrap_or(0)
            .saturating_sub(instances.len().try_into().unwrap_or(i32::MAX))
            .max(0);
        if group.min_size() > Some(after) {
            // The caller calls again once the minimum is lower.
            return self
                .set_scaling(pool, NodegroupScalingConfig::builder().min_size(after).build())
                .await;
        }
        for id in instances {
            let request = self.scaling.terminate_instance_in_auto_scaling_group().instance_id(id);
            request.should_decrement_desired_capacity(true).send().await.map_err(failure)?;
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

    async fn delete(&self, pool: &str) -> Result {
        match self
            .eks
            .delete_nodegroup()
            .cluster_name(&self.cluster)
            .nodegroup_name(pool)
            .send()
            .await
        {
            Err(error) if !is_not_found(&error) => Err(failure(error)),
            _ => Ok(()),
        }
    }

    /// EKS cannot cancel an operation, but it can delete a group that is still being created.
    async fn cancel(&self, _pool: &str) -> Result {
        Ok(())
    }
}
