//! Rules and conventions that several providers share.

use refit_model::objects::Node;
use refit_model::plan::Findings;
use refit_model::pool::{CreateRequest, InstanceType, NameRule, finding};
use refit_model::{Code, Quantity, words};

/// The tag or label on a pool that refit has created. The value is the operation's ID.
pub(crate) const CREATOR: &str = "refit-operation";

/// The kubelet's default for `memory.available`.
pub(crate) const EVICTION_THRESHOLD: Quantity = mebibytes(100);

/// The rule for most Kubernetes names.
pub(crate) const DNS_LABEL: NameRule = NameRule {
    max_length: 63,
    description: "lower-case letters, digits and -",
    accepts: |name| is_name(name, |c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-'),
};

/// Whether all characters are allowed, the first is alphanumeric and the last is no hyphen.
pub(crate) fn is_name(name: &str, is_allowed: fn(char) -> bool) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(is_allowed)
        && !name.ends_with('-')
}

pub(crate) const fn mebibytes(count: u64) -> Quantity {
    Quantity::from_bytes(count << 20)
}

/// Its vCPUs.
pub(crate) fn cores(size: &InstanceType) -> u64 {
    size.cpu.units().try_into().unwrap_or(0)
}

pub(crate) fn has_label_under(node: &Node, prefix: &str) -> bool {
    node.metadata.labels.keys().any(|key| key.starts_with(prefix))
}

/// Sums a reservation for each of the `first` four cores and each `further` one, in tenths of a
/// millicore.
pub(crate) fn reserved_cpu(size: &InstanceType, first: [i64; 4], further: i64) -> Quantity {
    let cores = usize::try_from(size.cpu.units()).unwrap_or(0).min(1024);
    let per_core = first.into_iter().chain(std::iter::repeat(further));
    Quantity::from_millis(per_core.take(cores).sum::<i64>() / 10)
}

pub(crate) fn instance_type(
    name: &str,
    cores: u16,
    mib_per_core: u64,
    is_arm: bool,
) -> InstanceType {
    InstanceType {
        name: name.to_owned(),
        cpu: Quantity::from_millis(1000 * i64::from(cores)),
        memory: mebibytes(u64::from(cores) * mib_per_core),
        architecture: Some(if is_arm { "arm64" } else { "amd64" }.to_owned()),
        ..InstanceType::default()
    }
}

pub(crate) fn no_such_size<'a>(
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> InstanceType {
    InstanceType {
        name: name.to_owned(),
        restriction: Some(format!("the region has no such size{}", words::suggestion(name, known))),
        ..InstanceType::default()
    }
}

/// For a provider whose pools have one instance type.
pub(crate) fn check_single_type(request: &CreateRequest, findings: &mut Findings) {
    if request.size.name.contains(',') {
        let message = "only an EKS node group can have several sizes";
        findings.blockers.push(finding(request.name, Code::Size, message).fix("name one"));
    }
}

/// For a provider that may refuse a new pool that is older than the control plane.
pub(crate) fn check_version_skew(request: &CreateRequest, findings: &mut Findings) {
    if let Some((own, cluster)) = request.source_version.zip(request.cluster_version)
        && own < cluster
    {
        let message = format!(
            "whether its provider creates a pool of Kubernetes {own} in a cluster of {cluster}"
        );
        let unknown = finding(&request.source.name, Code::PoolVersion, message);
        findings.unknowns.push(unknown.fix("upgrade the pool first"));
    }
}

/// For a provider that has no type of disk in a pool's own settings.
pub(crate) fn forbid_disk_type(request: &CreateRequest, findings: &mut Findings) {
    if request.disk_type.is_some() {
        let message = "the type of its disks can be set only in a template";
        let blocker = finding(&request.source.name, Code::Managed, message);
        findings.blockers.push(blocker.fix("set it there, and leave out --disk-type"));
    }
}

/// For a pool whose disks are defined in a template that the copy shares.
pub(crate) fn forbid_disk_size(request: &CreateRequest, findings: &mut Findings) {
    if request.disk_gib.is_some() {
        let message = "the size of its disks is set in its template";
        let blocker = finding(&request.source.name, Code::Managed, message);
        findings.blockers.push(blocker.fix("set it there, and leave out --disk-size"));
    }
}
