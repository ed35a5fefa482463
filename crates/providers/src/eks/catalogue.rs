//! EC2's instance types, and the zones that offer them.

use std::cell::RefCell;
use std::collections::BTreeMap;

use refit_executor::ProviderError;
use refit_model::Quantity;
use refit_model::pool::{InstanceType, Pool};
use roxmltree::Node;

use super::names::quota_family;
use super::prices;
use super::query::{self, Form, Service, at, field, items, parsed};
use super::session::Session;
use crate::cache::{self, Key};
use crate::common::{mebibytes, no_such_size};
use crate::{Result, http};

const TYPES: &str = "instanceTypeSet";

#[derive(Default)]
pub(super) struct Catalogue {
    /// By instance type, for those that have been described.
    addresses_per_interface: RefCell<BTreeMap<String, u64>>,
}

impl Catalogue {
    /// Asks EC2 each time, as a plan is about to depend on the answer.
    pub(super) async fn describe(
        &self,
        session: &Session,
        like: &Pool,
        names: &[String],
    ) -> Result<Vec<InstanceType>> {
        let mut sizes = Vec::new();
        for name in names {
            sizes.push(match self.describe_one(session, name).await {
                Err(ProviderError::Refused(why)) if why.starts_with("InvalidInstanceType") => {
                    let known = region_types(session).await.unwrap_or_default();
                    no_such_size(name, known.iter().map(|size| size.name.as_str()))
                }
                size => size?,
            });
        }
        add_zones(session, &mut sizes, names).await;
        crate::prices::add_each(&mut sizes, async |name| {
            prices::read(session, like, Some(name)).await
        })
        .await;
        Ok(sizes)
    }

    pub(super) async fn addresses_per_interface(
        &self,
        session: &Session,
        name: &str,
    ) -> Result<u64> {
        if !self.addresses_per_interface.borrow().contains_key(name) {
            self.describe_one(session, name).await?;
        }
        Ok(self.addresses_per_interface.borrow().get(name).copied().unwrap_or(1))
    }

    async fn describe_one(&self, session: &Session, name: &str) -> Result<InstanceType> {
        let parameters = [("Action", "DescribeInstanceTypes"), ("InstanceType.1", name)];
        let read_one = |item: Node| {
            let addresses = parsed(item, "networkInfo/ipv4AddressesPerInterface").unwrap_or(1);
            self.addresses_per_interface.borrow_mut().insert(name.to_owned(), addresses);
            read(item)
        };
        let found = query::list(session, &parameters, TYPES, read_one).await?;
        found.into_iter().find(|size| size.name == name).ok_or_else(|| http::unreadable("AWS"))
    }
}

pub(super) async fn list(session: &Session, like: &Pool) -> Result<Vec<InstanceType>> {
    let mut sizes = region_types(session).await?;
    add_zones(session, &mut sizes, &[]).await;
    crate::prices::add(&mut sizes, &prices::read(session, like, None).await);
    Ok(sizes)
}

/// Without zones, whose names differ between accounts.
async fn region_types(session: &Session) -> Result<Vec<InstanceType>> {
    let key = Key::new(&Service::Ec2.endpoint(session)?, ["eks", "sizes", &session.region]);
    let fetch = async || {
        let parameters = [("Action", "DescribeInstanceTypes"), ("MaxResults", "100")];
        let sizes = query::list(session, &parameters, TYPES, read).await?;
        if sizes.is_empty() { Err(http::unreadable("AWS")) } else { Ok(sizes) }
    };
    Ok(cache::read_through(&key, fetch).await?.value)
}

/// Asks about these `names`, or with none about all. The permission is optional, so a failure only
/// leaves the zones unknown.
async fn add_zones(session: &Session, sizes: &mut [InstanceType], names: &[String]) {
    let mut form =
        Form::of("DescribeInstanceTypeOfferings").with("LocationType", "availability-zone");
    if !names.is_empty() {
        form = form.with("Filter.1.Name", "instance-type");
        form = form.with_list("Filter.1.Value", names.iter().map(String::as_str));
    }
    let read = |item: Node| ["instanceType", "location"].map(|name| field(item, name).to_owned());
    let offerings = query::list(session, &form.parameters(), "instanceTypeOfferingSet", read).await;
    let mut zones: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for [name, zone] in offerings.unwrap_or_default() {
        zones.entry(name).or_default().push(zone);
    }
    for size in sizes {
        size.zones = zones.remove(&size.name).unwrap_or_default();
    }
}

fn read(item: Node) -> InstanceType {
    let name = field(item, "instanceType");
    let cores: u32 = parsed(item, "vCpuInfo/defaultVCpus").unwrap_or(0);
    let architecture = items(item, "processorInfo/supportedArchitectures").find_map(|found| {
        [("arm64", "arm64"), ("x86_64", "amd64")]
            .into_iter()
            .find(|(own, _)| found.text() == Some(own))
    });
    let (nvidia, other_gpus): (Vec<_>, Vec<_>) =
        items(item, "gpuInfo/gpus").partition(|gpu| field(*gpu, "manufacturer") == "NVIDIA");
    let accelerators =
        ["fpgaInfo", "inferenceAcceleratorInfo", "mediaAcceleratorInfo", "neuronInfo"];
    InstanceType {
        name: name.to_owned(),
        cpu: Quantity::from_millis(1000 * i64::from(cores)),
        memory: mebibytes(parsed(item, "memoryInfo/sizeInMiB").unwrap_or(0)),
        gpus: nvidia.into_iter().filter_map(|gpu| parsed::<u32>(gpu, "count")).sum(),
        architecture: architecture.map(|(_, name)| name.to_owned()),
        max_pods: max_pods(item).map(|pods| pods.min(if cores > 30 { 250 } else { 110 })),
        max_volumes: max_volumes(item),
        is_special: architecture.is_none()
            || !other_gpus.is_empty()
            || accelerators.iter().any(|kind| at(item, kind).is_some())
            || ["bareMetal", "burstablePerformanceSupported"]
                .iter()
                .any(|it| field(item, it) == "true")
            || field(item, "currentGeneration") == "false",
        quota_family: quota_family(name).map(|family| family.name.to_owned()),
        ..InstanceType::default()
    }
}

/// The VPC CNI uses the default network card, and keeps one address of each interface.
fn max_pods(item: Node) -> Option<u32> {
    let network = at(item, "networkInfo")?;
    let card = items(network, "networkCards")
        .find(|card| field(*card, "networkCardIndex") == field(network, "defaultNetworkCardIndex"));
    let interfaces: u32 = parsed(card.unwrap_or(network), "maximumNetworkInterfaces")?;
    let addresses: u32 = parsed(network, "ipv4AddressesPerInterface")?;
    Some(interfaces.saturating_mul(addresses.saturating_sub(1)).saturating_add(2))
}

/// The root volume takes one attachment. Where they are shared, so does the VPC CNI's spare interface.
fn max_volumes(item: Node) -> Option<u32> {
    let is_shared = field(item, "ebsInfo/attachmentLimitType") == "shared";
    parsed::<u32>(item, "ebsInfo/maximumEbsAttachments")?.checked_sub(1 + u32::from(is_shared))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_default_network_card_and_nvidia_gpus_count() {
        let xml = "<item><instanceType>p4d.24xlarge</instanceType>
            <gpuInfo><gpus><item><manufacturer>NVIDIA</manufacturer><count>8</count>
                <memoryInfo><sizeInMiB>40960</sizeInMiB></memoryInfo></item></gpus></gpuInfo>
            <processorInfo><supportedArchitectures><item>x86_64</item></supportedArchitectures></processorInfo>
            <vCpuInfo><defaultVCpus>96</defaultVCpus></vCpuInfo>
            <memoryInfo><sizeInMiB>1179648</sizeInMiB></memoryInfo>
            <ebsInfo><maximumEbsAttachments>28</maximumEbsAttachments><attachmentLimitType>shared</attachmentLimitType></ebsInfo>
            <networkInfo><maximumNetworkInterfaces>16</maximumNetworkInterfaces><defaultNetworkCardIndex>0</defaultNetworkCardIndex>
                <networkCards><item><networkCardIndex>0</networkCardIndex><maximumNetworkInterfaces>4</maximumNetworkInterfaces></item></networkCards>
                <ipv4AddressesPerInterface>50</ipv4AddressesPerInterface></networkInfo></item>";
        let read = |xml: &str| read(roxmltree::Document::parse(xml).unwrap().root_element());
        let size = read(xml);
        assert_eq!((size.gpus, size.max_pods, size.max_volumes), (8, Some(198), Some(26)));
        assert_eq!((size.memory, size.is_special), (mebibytes(1_179_648), false));
        let other = read(&xml.replace("NVIDIA", "AMD"));
        assert_eq!((other.gpus, other.is_special), (0, true));
    }
}
