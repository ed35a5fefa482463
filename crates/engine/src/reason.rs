//! Why a node is rejected: kube-scheduler's words, the numbers behind them, and what would help.
//!
//! A reason is plain data. Nothing is formatted until someone asks.

use std::borrow::Cow;

use refit_model::objects::{Node, NodeTerm, Taint, Toleration};
use refit_model::{Features, Resource, Version, words};

use crate::pods::{HostPort, NodeConstraints};
use crate::requests::{self, CPU, MEMORY, PODS, ResourceId};

pub(crate) const NOT_NAMED: &str = "node(s) didn't satisfy plugin(s) [NodeAffinity]";

#[derive(Clone)]
pub(crate) enum Reason<'a> {
    Cordoned,
    /// The pod's node affinity names other nodes, so kube-scheduler never tries this one.
    NotNamed,
    Taints {
        on_node: &'a [Taint],
        tolerations: &'a [Toleration],
    },
    EnforcedAffinity,
    NodeAffinity {
        constraints: &'a NodeConstraints,
        node: &'a Node,
    },
    PortTaken(&'a HostPort),
    Insufficient {
        resource: ResourceId,
        name: &'a str,
        asked: i64,
        free: i64,
        allocatable: i64,
    },
    DiskInUse(&'a str),
    ClaimInUse(&'a str),
    AttachLimit {
        driver: &'a str,
        limit: usize,
    },
    DriverMissing(&'a str),
    VolumeElsewhere(&'a str),
    NoVolume(&'a str),
    NoStorage(&'a str),
    VolumeMissing(&'a str),
    VolumeZone(&'a str),
    MissingLabel(&'a str),
    Skew {
        key: &'a str,
        value: &'a str,
        count: i32,
        least: i32,
        max_skew: i32,
    },
    PodAffinity(&'a str),
    AntiAffinity(&'a str),
    OthersAntiAffinity(&'a str),
    Devices {
        message: &'static str,
        detail: String,
    },
    UndeclaredFeature(&'static str),
    /// The filter returned this error instead of a verdict.
    DeviceError(String),
}

impl Reason<'_> {
    /// kube-scheduler's text, to the letter.
    pub(crate) fn message(&self, features: Features) -> Cow<'static, str> {
        Cow::Borrowed(match self {
            Self::Cordoned => "node(s) were unschedulable",
            Self::NotNamed => NOT_NAMED,
            Self::Taints { .. } => match self.untolerated().first() {
                Some(Taint { key, value, .. }) if !features.is_at_least(Version::V1_34, 2) => {
                    return format!("node(s) had untolerated taint {{{key}: {value}}}").into();
                }
                _ => "node(s) had untolerated taint(s)",
            },
            Self::EnforcedAffinity => "node(s) didn't match scheduler-enforced node affinity",
            Self::NodeAffinity { .. } => "node(s) didn't match Pod's node affinity/selector",
            Self::PortTaken(_) => "node(s) didn't have free ports for the requested pod ports",
            Self::Insufficient { resource: PODS, .. } => "Too many pods",
            Self::Insufficient { resource: CPU, .. } => "Insufficient cpu",
            Self::Insufficient { resource: MEMORY, .. } => "Insufficient memory",
            Self::Insufficient { name, .. } => return format!("Insufficient {name}").into(),
            Self::DiskInUse(_) => "node(s) had no available disk",
            Self::ClaimInUse(_) if features.version < Version::V1_34 => {
                "node has pod using PersistentVolumeClaim with the same name and ReadWriteOncePod access mode"
            }
            Self::ClaimInUse(_) => {
                "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
            }
            Self::AttachLimit { .. } => "node(s) exceed max volume count",
            Self::DriverMissing(driver) => {
                return format!("{driver} CSI driver is not installed on the node").into();
            }
            Self::UndeclaredFeature(_) => "node(s) didn't match Pod's required features",
            Self::VolumeElsewhere(_) => "node(s) didn't match PersistentVolume's node affinity",
            Self::NoVolume(_) => "node(s) didn't find available persistent volumes to bind",
            Self::NoStorage(_) => "node(s) did not have enough free storage",
            Self::VolumeMissing(_) => {
                "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
            }
            Self::VolumeZone(_) => "node(s) had no available volume zone",
            Self::MissingLabel(_) => {
                "node(s) didn't match pod topology spread constraints (missing required label)"
            }
            Self::Skew { .. } => "node(s) didn't match pod topology spread constraints",
            Self::PodAffinity(_) => "node(s) didn't match pod affinity rules",
            Self::AntiAffinity(_) => "node(s) didn't match pod anti-affinity rules",
            Self::OthersAntiAffinity(_) => {
                "node(s) didn't satisfy existing pods anti-affinity rules"
            }
            Self::Devices { message, .. } => message,
            Self::DeviceError(text) => return text.clone().into(),
        })
    }

    /// Whether the scheduler thinks that evicting pods could cure it.
    pub(crate) fn preemption_may_help(&self, features: Features) -> bool {
        match self {
            Self::Insufficient { resource, asked, allocatable, .. } => {
                *resource == PODS || asked <= allocatable || features.version < Version::V1_34
            }
            Self::PortTaken(_)
            | Self::DiskInUse(_)
            | Self::ClaimInUse(_)
            | Self::AttachLimit { .. }
            | Self::DriverMissing(_)
            | Self::Skew { .. }
            | Self::AntiAffinity(_)
            | Self::OthersAntiAffinity(_) => true,
            _ => false,
        }
    }

    /// What is wrong on this node, and the change that would put it right.
    pub(crate) fn detail_and_fix(&self) -> (String, String) {
        let fixed = |detail: String, fix: &str| (detail, fix.to_owned());
        match self {
            Self::Cordoned => fixed("it is cordoned".into(), "uncordon the node"),
            Self::NotNamed => fixed(
                "the pod's affinity names other nodes".into(),
                "let its affinity name this node",
            ),
            Self::Taints { .. } => {
                let taints = words::list(self.untolerated());
                (format!("taint {taints} is not tolerated"), format!("tolerate {taints}"))
            }
            Self::EnforcedAffinity => {
                fixed("the scheduler's profile excludes it".into(), "use another profile")
            }
            Self::NodeAffinity { constraints, node } => {
                let unmet = words::list(unmet_requirements(constraints, node));
                (format!("it does not match {unmet}"), format!("stop requiring {unmet}"))
            }
            Self::PortTaken(HostPort { port, protocol, .. }) => (
                format!("host port {port}/{protocol} is taken"),
                format!("use another host port than {port}"),
            ),
            Self::Insufficient { resource: PODS, allocatable, .. } => (
                format!("it has its limit of {allocatable} pods"),
                "move one pod off the node".to_owned(),
            ),
            Self::Insufficient { resource, name, asked, free, allocatable } => {
                shortage(*resource, name, [*asked, *free, *allocatable])
            }
            Self::DiskInUse(disk) => (
                format!("another pod there has disk {disk}"),
                format!("move the pod that has disk {disk}"),
            ),
            Self::ClaimInUse(claim) => (
                format!("another pod has ReadWriteOncePod claim {claim}"),
                format!("stop the pod that has claim {claim}"),
            ),
            Self::AttachLimit { driver, limit } => (
                format!("it can attach only {limit} volumes of {driver}"),
                format!("move a pod with {driver} volumes off the node"),
            ),
            Self::DriverMissing(driver) => (
                format!("CSI driver {driver} is not installed"),
                format!("install CSI driver {driver} on the node"),
            ),
            Self::UndeclaredFeature(feature) => (
                format!("its kubelet does not declare {feature}"),
                format!("upgrade the node to a kubelet and runtime that have {feature}"),
            ),
            Self::VolumeElsewhere(claim) | Self::VolumeZone(claim) => (
                format!("the volume of claim {claim} is elsewhere"),
                format!("move the data of claim {claim}"),
            ),
            Self::NoVolume(claim) => (
                format!("claim {claim} can be neither bound nor provisioned there"),
                format!("add a volume for claim {claim}"),
            ),
            Self::NoStorage(claim) => (
                format!("its storage is too small for claim {claim}"),
                format!("make claim {claim} smaller"),
            ),
            Self::VolumeMissing(claim) => {
                (format!("the volume of claim {claim} is gone"), format!("recreate claim {claim}"))
            }
            Self::MissingLabel(key) => (
                format!("it has no label {key} to spread by"),
                format!("label the node with {key}"),
            ),
            Self::Skew { key, value, count, least, max_skew } => (
                format!(
                    "{key}={value} would have {count} matching pods against {least} elsewhere, and maxSkew is {max_skew}"
                ),
                format!("raise maxSkew on {key} to {}", count - least),
            ),
            Self::PodAffinity(key) => (
                format!("no pod that it must be near shares the node's {key}"),
                format!("make its affinity on {key} a preference"),
            ),
            Self::AntiAffinity(key) => (
                format!("a pod that it must avoid shares the node's {key}"),
                format!("make its anti-affinity on {key} a preference"),
            ),
            Self::OthersAntiAffinity(key) => (
                format!("a pod that must avoid it shares the node's {key}"),
                format!("make that pod's anti-affinity on {key} a preference"),
            ),
            Self::DeviceError(text) => fixed(text.clone(), "correct its device claims"),
            Self::Devices { detail, .. } => {
                fixed(detail.clone(), "free or add the devices, or ask for fewer")
            }
        }
    }

    /// The size of the fix, for ranking. Lowering a request a little is the smallest, and moving
    /// data the largest.
    pub(crate) fn effort(&self) -> i64 {
        match self {
            Self::Insufficient { asked, free, .. } if *free > 0 => 100 - 100 * free / asked,
            Self::Cordoned => 50,
            Self::Skew { count, least, max_skew, .. } => 50 + i64::from(count - least - max_skew),
            Self::Taints { .. }
                if self.untolerated().iter().any(|taint| taint.key.contains("kubernetes.io/")) =>
            {
                400
            }
            Self::Insufficient { .. } | Self::Devices { .. } | Self::DeviceError(_) => 200,
            Self::VolumeElsewhere(_)
            | Self::VolumeZone(_)
            | Self::NotNamed
            | Self::EnforcedAffinity => 1000,
            _ => 100,
        }
    }

    fn untolerated(&self) -> Vec<&Taint> {
        let Self::Taints { on_node, tolerations } = self else { return Vec::new() };
        on_node
            .iter()
            .filter(|taint| taint.forbids() && !taint.is_tolerated_by(tolerations))
            .collect()
    }
}

fn shortage(resource: ResourceId, name: &str, amounts: [i64; 3]) -> (String, String) {
    let is_bytes = resource == MEMORY || name.contains("hugepages-") || name == "ephemeral-storage";
    let [asked, free, allocatable] = amounts.map(|amount| requests::quantity(resource, amount));
    // Rounded down, so that asking for what is free does fit.
    let shown = |amount: refit_model::Quantity| match Resource::Memory.rounded(amount) {
        rounded if is_bytes && rounded > amount => {
            rounded - refit_model::Quantity::from_bytes(1 << 20)
        }
        _ => amount,
    };
    let (free, allocatable) = (shown(free), shown(allocatable));
    let fix = if free.is_positive() {
        format!("lower its {name} request from {asked} to {free}")
    } else if asked <= allocatable {
        format!("free {asked} of {name} on the node")
    } else {
        format!("do without {name}")
    };
    (format!("{name}: it asks for {asked}, and {free} of {allocatable} is free"), fix)
}

/// The node selector's labels that the node lacks, and the unmet requirements of the closest
/// affinity term.
fn unmet_requirements(constraints: &NodeConstraints, node: &Node) -> Vec<String> {
    let meta = &node.metadata;
    let unmet = |term: &NodeTerm| -> Vec<String> {
        let labels = term
            .match_expressions
            .iter()
            .filter(|wanted| wanted.flaw().is_some() || !wanted.accepts(meta.label(&wanted.key)));
        let fields = term.match_fields.iter().filter(|wanted| !wanted.accepts(Some(&meta.name)));
        let unmet: Vec<String> = labels.chain(fields).map(ToString::to_string).collect();
        if unmet.is_empty() && !term.is_usable() { vec!["an empty term".to_owned()] } else { unmet }
    };
    let nearest = constraints
        .affinity
        .required
        .iter()
        .flat_map(|required| required.terms.iter().map(unmet))
        .min_by_key(Vec::len);
    let lacking = constraints.selector.iter().filter(|(key, value)| meta.label(key) != Some(value));
    lacking
        .map(|(key, value)| format!("{key}={value}"))
        .chain(nearest.unwrap_or_default())
        .collect()
}
