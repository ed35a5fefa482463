//! What an account's vCPU quotas and a group's subnets have left.

use std::collections::BTreeMap;

use refit_executor::ProviderError;
use refit_model::pool::{CloudLimit, InstanceType, Pool};
use roxmltree::Node;
use serde_json::json;

use super::Client;
use super::names::{QUOTA_FAMILIES, quota_family};
use super::query::{self, Form, Service, all, field, items, parsed};
use super::session::Session;
use crate::common::cores;
use crate::json::amount;
use crate::{Result, http};

/// A delegated prefix is a /28.
const PREFIX_ADDRESSES: u64 = 16;

/// Enough to see how a group's nodes take addresses.
const SAMPLED_INSTANCES: usize = 10;

/// How a group's pods get their addresses.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PodAddresses {
    /// From an overlay, IPv6 or subnets of their own.
    Elsewhere,
    /// The VPC CNI's default, which keeps a whole interface spare.
    Secondary,
    Prefixes,
}

pub(super) async fn quotas(
    session: &Session,
    like: &Pool,
    sizes: &[InstanceType],
) -> Result<Vec<CloudLimit>> {
    let mut limits = Vec::new();
    let mut running = None;
    for family in &QUOTA_FAMILIES {
        let is_member = |name: &str| quota_family(name).is_some_and(|own| own.name == family.name);
        let members = sizes.iter().filter(|size| is_member(&size.name));
        let per_node: BTreeMap<_, _> =
            members.map(|size| (size.name.clone(), cores(size))).collect();
        if per_node.is_empty() {
            continue;
        }
        let (market, code) = if like.is_spot {
            ("Spot", family.spot_code)
        } else {
            ("On-Demand", family.on_demand_code)
        };
        let Some(limit) = quota(session, code).await? else { continue };
        let running = match &running {
            Some(running) => running,
            None => running.insert(running_instances(session, like.is_spot).await?),
        };
        let used = running.iter().filter(|(name, _)| is_member(name)).map(|(_, cores)| cores).sum();
        limits.push(CloudLimit {
            name: format!("quota {code} ({} {market} instances)", family.name),
            unit: "vCPUs",
            free: limit.saturating_sub(used),
            per_node,
            fix: format!(
                "ask for more with `aws service-quotas request-service-quota-increase --region {} --service-code ec2 --quota-code {code} --desired-value N`",
                session.region
            ),
            ..CloudLimit::default()
        });
    }
    Ok(limits)
}

async fn quota(session: &Session, code: &str) -> Result<Option<u64>> {
    let request = json!({"ServiceCode": "ec2", "QuotaCode": code});
    match query::call_json(session, Service::Quotas, "GetServiceQuota", &request).await {
        Err(ProviderError::Refused(why)) if why.starts_with("NoSuchResource") => Ok(None),
        reply => amount(&reply?["Quota"]["Value"]).map(Some).ok_or(http::unreadable("AWS")),
    }
}

/// The type and vCPUs of each, as Service Quotas gives a limit without its use.
async fn running_instances(session: &Session, is_spot: bool) -> Result<Vec<(String, u64)>> {
    let form = Form::of("DescribeInstances")
        .with("MaxResults", "1000")
        .with("Filter.1.Name", "instance-state-name")
        .with_list("Filter.1.Value", ["pending", "running"]);
    let market = if is_spot { "spot" } else { "" };
    instances(session, &form, |instance| {
        let count = |name| parsed::<u64>(instance, name);
        let cores = count("cpuOptions/coreCount")? * count("cpuOptions/threadsPerCore")?;
        (field(instance, "instanceLifecycle") == market)
            .then(|| (field(instance, "instanceType").to_owned(), cores))
    })
    .await
}

async fn instances<T>(
    session: &Session,
    form: &Form,
    read: impl Fn(Node) -> Option<T>,
) -> Result<Vec<T>> {
    let each = |reservation: Node| -> Vec<T> {
        items(reservation, "instancesSet").filter_map(&read).collect()
    };
    let found = query::list(session, &form.parameters(), "reservationSet", each).await?;
    Ok(found.into_iter().flatten().collect())
}

impl Client {
    pub(super) async fn subnet_limits(
        &self,
        like: &Pool,
        sizes: &[InstanceType],
    ) -> Result<Vec<CloudLimit>> {
        let group = self.get(&like.name).await?;
        let subnets = group.managed.subnets();
        let sample: Vec<&str> = group.instance_ids().take(SAMPLED_INSTANCES).collect();
        let mode = pod_addresses(&self.session, &sample, subnets).await?;
        let mut per_node = BTreeMap::new();
        for InstanceType { name, .. } in sizes.iter().filter(|size| size.restriction.is_none()) {
            let spare = match mode {
                PodAddresses::Elsewhere => 0,
                PodAddresses::Secondary => {
                    self.catalogue.addresses_per_interface(&self.session, name).await?
                }
                PodAddresses::Prefixes => PREFIX_ADDRESSES,
            };
            per_node.insert(name.clone(), 1 + spare);
        }
        let read = |subnet: Node| {
            let (id, zone) = (field(subnet, "subnetId"), field(subnet, "availabilityZone"));
            Some((
                zone.to_owned(),
                id.to_owned(),
                parsed::<u64>(subnet, "availableIpAddressCount")?,
            ))
        };
        let form =
            Form::of("DescribeSubnets").with_list("SubnetId", subnets.iter().map(String::as_str));
        let found = query::list(&self.session, &form.parameters(), "subnetSet", read).await?;
        let mut by_zone: BTreeMap<String, CloudLimit> = BTreeMap::new();
        for (zone, id, free) in found.into_iter().flatten() {
            let limit = by_zone.entry(zone.clone()).or_insert_with(|| CloudLimit {
                unit: "addresses",
                per_node: per_node.clone(),
                per_pod: u64::from(mode != PodAddresses::Elsewhere),
                zone: Some(zone),
                fix: "free addresses there, or move with --to-pool to a group in larger subnets"
                    .to_owned(),
                ..CloudLimit::default()
            });
            let earlier = if limit.name.is_empty() {
                "subnet".to_owned()
            } else {
                format!("{} with", limit.name)
            };
            (limit.name, limit.free) = (format!("{earlier} {id}"), limit.free + free);
        }
        Ok(by_zone.into_values().collect())
    }
}

/// Judges by the addresses that these instances hold in the `subnets`.
async fn pod_addresses(
    session: &Session,
    ids: &[&str],
    subnets: &[String],
) -> Result<PodAddresses> {
    if ids.is_empty() {
        return Ok(PodAddresses::Secondary);
    }
    // Unlike `InstanceId`, a filter allows an instance that has just gone.
    let form = Form::of("DescribeInstances")
        .with("Filter.1.Name", "instance-id")
        .with_list("Filter.1.Value", ids.iter().copied());
    let modes = instances(session, &form, |instance| {
        let own = items(instance, "networkInterfaceSet")
            .filter(|interface| subnets.iter().any(|id| id == field(*interface, "subnetId")));
        let modes = own.map(|interface| {
            if all(interface, "ipv4Prefix").next().is_some() {
                PodAddresses::Prefixes
            } else if items(interface, "privateIpAddressesSet").count() > 1 {
                PodAddresses::Secondary
            } else {
                PodAddresses::Elsewhere
            }
        });
        modes.max()
    });
    Ok(modes.await?.into_iter().max().unwrap_or(PodAddresses::Secondary))
}
