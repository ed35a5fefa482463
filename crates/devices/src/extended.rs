//! Extended resources, such as `nvidia.com/gpu`, that a device class provides.
//!
//! A node whose device plugin advertises the resource counts it as usual. On any other node the
//! scheduler makes a claim for the pod, so what that claim asks for depends on the node.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::sync::Arc;

use refit_model::objects::{Node, PodSpec};
use refit_model::{Gate, Version};
use rustc_hash::FxBuildHasher;
use serde_json::{Value, json};

use crate::api::ClaimSpec;
use crate::claims::{Claim, State};
use crate::{Devices, Rejection};

/// Marks a claim that a scheduler made for its owner's extended resources.
pub const EXTENDED_CLAIM_ANNOTATION: &str = "resource.kubernetes.io/extended-resource-claim";

/// Every class also provides an extended resource of its own name under this prefix.
const IMPLICIT_RESOURCE_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

/// Leaves room for the suffix in an object's name.
const MAX_NAME_STEM: usize = 200;

/// What one container asks of one extended resource.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ExtendedRequest {
    container: String,
    resource: String,
    /// The name of its request in the claim.
    name: String,
    count: u32,
    is_plain_init: bool,
}

impl ExtendedRequest {
    /// In the order in which the containers start.
    pub fn all_in(spec: &PodSpec) -> Vec<Self> {
        let mut found = Vec::new();
        for (position, container) in spec.init_containers.iter().chain(&spec.containers).enumerate()
        {
            for (index, (resource, amount)) in container.resources.requests.iter().enumerate() {
                if resource.contains('/') && amount.is_positive() {
                    found.push(Self {
                        container: container.name.clone(),
                        resource: resource.clone(),
                        name: format!("container-{position}-request-{index}"),
                        count: amount.units().try_into().unwrap_or(u32::MAX),
                        is_plain_init: spec.is_plain_init(&container.name),
                    });
                }
            }
        }
        found
    }
}

/// A pod that requests extended resources.
#[derive(Clone, Copy)]
pub struct ExtendedPod<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
    pub requests: &'a [ExtendedRequest],
}

/// The claim that a pod needs on some node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ExtendedClaim {
    namespace: String,
    pub name: String,
    pod_uid: String,
    requests: Vec<DeviceCount>,
    /// Each container's request, with the name of a device request that serves it.
    mappings: Vec<(ExtendedRequest, String)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct DeviceCount {
    pub name: String,
    pub class: String,
    pub count: u32,
}

impl Devices {
    /// Whether a class provides this extended resource.
    pub fn backs_extended_resource(&self, resource: &str) -> bool {
        self.class_of(resource).is_some()
    }

    /// Whether there can be a node on which `NodeResourcesFit` does not count the resource, for a
    /// pod with these `requests`. With the gate on, 1.34 overlooks a class's implicit resource, and
    /// for a pod with no extended resource it overlooks huge pages too.
    pub fn may_go_uncounted<'a>(
        &self,
        resource: &str,
        mut requests: impl Iterator<Item = &'a str>,
    ) -> bool {
        let is_extended = |name: &str| name.contains('/') && !name.contains("kubernetes.io/");
        let is_overlooked = self.has_alpha_faults()
            && (resource.starts_with(IMPLICIT_RESOURCE_PREFIX) || !requests.any(is_extended));
        is_overlooked || self.backs_extended_resource(resource)
    }

    /// Whether the node's kubelet reports none of the resource.
    pub fn is_absent(&self, resource: &str, node: &Node) -> bool {
        node.status.allocatable.get(resource).is_none_or(|allocatable| {
            !allocatable.is_positive() && self.features.version >= Version::V1_35
        })
    }

    fn has_alpha_faults(&self) -> bool {
        self.features.has(Gate::DRAExtendedResource) && self.features.lacks_fix(Version::V1_35, 0)
    }

    /// Whether the pod takes devices on some nodes, or holds some from an earlier attempt.
    pub fn serves(&self, pod: ExtendedPod) -> bool {
        pod.requests.iter().any(|request| self.backs_extended_resource(&request.resource))
            || self.claims.extended_claims_of(pod.uid).next().is_some()
    }

    /// The name of the allocated claim that a scheduler made for the pod with this UID.
    pub fn extended_claim_of(&self, pod_uid: &str) -> Option<&str> {
        self.claims.allocated_extended_claim(pod_uid).map(|(_, claim)| claim.own_name())
    }

    /// Of the classes that name the resource the newest counts, and then the first by name.
    fn class_of(&self, resource: &str) -> Option<&str> {
        if !self.features.has(Gate::DRAExtendedResource) {
            return None;
        }
        let implicit = resource
            .strip_prefix(IMPLICIT_RESOURCE_PREFIX)
            .filter(|_| self.features.version >= Version::V1_35);
        let providers = self.classes.iter().filter(|(name, class)| {
            implicit == Some(name) || class.extended_resource_name.as_deref() == Some(resource)
        });
        providers.min_by_key(|(_, class)| Reverse(&class.created)).map(|(name, _)| name.as_str())
    }
}

impl ExtendedClaim {
    /// `None` if the node's device plugins provide all that the pod requests.
    pub(crate) fn on_node(
        devices: &Devices,
        pod: ExtendedPod,
        has_own_claims: bool,
        node: &Node,
    ) -> Result<Option<Self>, Rejection> {
        let is_missing = |request: &ExtendedRequest| {
            let resources = pod.requests.iter().map(|it| it.resource.as_str());
            devices.may_go_uncounted(&request.resource, resources)
                && devices.is_absent(&request.resource, node)
        };
        // Once 1.34 allocates anything for a pod, it also claims what a device plugin provides.
        let claims_all =
            devices.has_alpha_faults() && (has_own_claims || pod.requests.iter().any(is_missing));
        let is_claimed = |request: &&ExtendedRequest| {
            is_missing(request)
                || (claims_all && devices.backs_extended_resource(&request.resource))
        };
        let mut wanted = Vec::new();
        for request in pod.requests.iter().filter(is_claimed) {
            let class = devices.class_of(&request.resource).ok_or_else(|| Rejection::Unfit {
                message: "cannot fit resource",
                detail: format!("it has no {}", request.resource),
            })?;
            wanted.push((request, class));
        }
        if wanted.is_empty() {
            return Ok(None);
        }
        let (requests, mappings) = plan(&wanted, devices.features.version >= Version::V1_35);
        // A retry finds the claim of its earlier attempt under the same name.
        let suffix = FxBuildHasher.hash_one((pod.uid, &requests)) >> 32;
        let stem = pod.name.get(..MAX_NAME_STEM).unwrap_or(pod.name).trim_end_matches(['.', '-']);
        Ok(Some(Self {
            namespace: pod.namespace.to_owned(),
            name: format!("{stem}-extended-resources-{suffix:08x}"),
            pod_uid: pod.uid.to_owned(),
            requests,
            mappings,
        }))
    }

    pub(crate) fn to_claim(&self) -> Claim {
        Claim {
            name: format!("{}/{}", self.namespace, self.name),
            spec: Arc::new(ClaimSpec::of_counts(&self.requests)),
            deleting: false,
            extended_for: Some(self.pod_uid.clone()),
            state: State::default(),
        }
    }

    /// Whether an existing claim asks for the same devices under the same names.
    pub(crate) fn is_met_by(&self, claim: &Claim) -> bool {
        let existing = &claim.spec.devices.requests;
        let exists = |wanted: &DeviceCount| {
            let same_name = existing.iter().filter(|request| request.name == wanted.name);
            same_name
                .filter_map(|request| request.exactly.as_ref())
                .any(|exact| exact.device_class_name == wanted.class && exact.count == wanted.count)
        };
        existing.len() == self.requests.len() && self.requests.iter().all(exists)
    }

    /// The `spec` of the ResourceClaim.
    pub(crate) fn spec(&self) -> Value {
        let requests = self.requests.iter().map(|DeviceCount { name, class, count }| {
            let exactly =
                json!({"deviceClassName": class, "allocationMode": "ExactCount", "count": count});
            json!({"name": name, "exactly": exactly})
        });
        json!({"devices": {"requests": requests.collect::<Value>()}})
    }

    /// The pod's `status.extendedResourceClaimStatus`, from which its kubelet hands out the devices.
    pub(crate) fn pod_status(&self, claim_name: &str) -> Value {
        let mappings = self.mappings.iter().map(|(user, request)| {
            json!({"containerName": user.container, "resourceName": user.resource, "requestName": request})
        });
        json!({"resourceClaimName": claim_name, "requestMappings": mappings.collect::<Value>()})
    }
}

/// The device requests, and which container uses which. With `shares`, an init container first uses
/// the devices of the containers that start after it has ended. So the pod takes only its peak.
fn plan(
    wanted: &[(&ExtendedRequest, &str)],
    shares: bool,
) -> (Vec<DeviceCount>, Vec<(ExtendedRequest, String)>) {
    let (mut requests, mut mappings) = (Vec::<DeviceCount>::new(), Vec::new());
    // By resource, the position of the one request that makes up what init containers still lack.
    let mut top_ups = Vec::<(&str, usize)>::new();
    for (position, &(user, class)) in wanted.iter().enumerate() {
        let own = |count| DeviceCount { name: user.name.clone(), class: class.to_owned(), count };
        if !(shares && user.is_plain_init) {
            requests.push(own(user.count));
            mappings.push((user.clone(), user.name.clone()));
            continue;
        }
        let mut missing = user.count;
        for (lender, _) in &wanted[position + 1..] {
            if missing > 0 && !lender.is_plain_init && lender.resource == user.resource {
                missing = missing.saturating_sub(lender.count);
                mappings.push((user.clone(), lender.name.clone()));
            }
        }
        if missing > 0 {
            let known = top_ups.iter().find(|(resource, _)| *resource == user.resource).copied();
            let (_, index) = known.unwrap_or_else(|| {
                let top_up = (user.resource.as_str(), requests.len());
                top_ups.push(top_up);
                requests.push(own(0));
                top_up
            });
            requests[index].count = requests[index].count.max(missing);
            mappings.push((user.clone(), requests[index].name.clone()));
        }
    }
    (requests, mappings)
}
