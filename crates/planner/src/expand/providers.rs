//! What is known of storage providers. Admission never asks the driver, and no object says what it
//! can do, so a refusal would otherwise come only after the request cannot be taken back.

use refit_model::objects::{PersistentVolume, PersistentVolumeClaim, StorageClass};
use refit_model::plan::Findings;
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Quantity};

use super::expansion::{ClaimGrowth, Expansion};

const fn gibibytes(count: u64) -> Quantity {
    Quantity::from_bytes(count << 30)
}

/// No disk of any of these providers is larger.
const LARGEST_DISK: Quantity = gibibytes(64 * 1024);

/// An Azure disk cannot grow past this while it is attached, nor be cached above it.
const AZURE_SMALL_DISK: Quantity = gibibytes(4096);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Provider {
    Ebs,
    AzureDisk,
    GoogleDisk,
}

struct Disk<'a> {
    provider: Provider,
    class: &'a StorageClass,
}

impl<'a> Disk<'a> {
    fn of(snapshot: &'a Snapshot, claim: &PersistentVolumeClaim) -> Option<Self> {
        let class = snapshot.storage.classes.get(claim.class())?;
        let provider = match class.provisioner.as_str() {
            "ebs.csi.aws.com" | "ebs.csi.eks.amazonaws.com" | "kubernetes.io/aws-ebs" => {
                Provider::Ebs
            }
            "disk.csi.azure.com" | "kubernetes.io/azure-disk" => Provider::AzureDisk,
            "pd.csi.storage.gke.io" | "kubernetes.io/gce-pd" => Provider::GoogleDisk,
            _ => return None,
        };
        Some(Self { provider, class })
    }

    /// In lower case. Drivers take their keys in any.
    fn parameter(&self, key: &str) -> String {
        let found = self.class.parameters.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
        found.map(|(_, value)| value.to_lowercase()).unwrap_or_default()
    }

    /// A snapshot hides the type, which leaves the limit of the largest.
    fn largest(&self) -> Quantity {
        match (self.provider, &*self.parameter("type"), &*self.parameter("skuName")) {
            (Provider::Ebs, "standard", _) => gibibytes(1024),
            (Provider::Ebs, "gp2" | "io1" | "st1" | "sc1", _) => gibibytes(16 * 1024),
            (Provider::AzureDisk, _, sku)
                if sku.starts_with("standard") || sku.starts_with("premium_") =>
            {
                gibibytes(32_767)
            }
            _ => LARGEST_DISK,
        }
    }

    fn outgrows_small_azure_disk(&self, growth: &ClaimGrowth) -> bool {
        let sku = self.parameter("skuName");
        self.provider == Provider::AzureDisk
            && !(sku.starts_with("ultra") || sku.starts_with("premiumv2"))
            && growth.claim.capacity() <= AZURE_SMALL_DISK
            && growth.size > AZURE_SMALL_DISK
    }
}

pub(super) fn check(
    snapshot: &Snapshot,
    expansion: &Expansion,
    growth: &ClaimGrowth,
    findings: &mut Findings,
) {
    check_resizer(snapshot, expansion, growth, findings);
    let Some(disk) = Disk::of(snapshot, growth.claim) else { return };
    let (largest, name) = (disk.largest(), &disk.class.metadata.name);
    if growth.size > largest {
        let message = format!("the disks of StorageClass {name} are at most {largest}");
        findings.blockers.push(expansion.finding(Code::ProviderLimit, message).fix("ask for less"));
    }
    if disk.provider == Provider::Ebs {
        let message =
            "EBS allows four changes to a volume in 24 hours, each after the last has ended";
        let fix = "leave enough room to last until the next is possible";
        findings.warnings.push(expansion.finding(Code::ProviderLimit, message).fix(fix));
    }
    if disk.outgrows_small_azure_disk(growth) && disk.parameter("cachingMode") != "none" {
        let message = "an Azure disk above 4Ti attaches only with cachingMode None";
        let fix = "check the volume's cachingMode, or stay under 4Ti";
        findings.warnings.push(expansion.finding(Code::ProviderLimit, message).fix(fix));
    }
}

/// The API server goes by the class's flag alone, which many charts set for volumes that cannot grow.
fn check_resizer(
    snapshot: &Snapshot,
    expansion: &Expansion,
    growth: &ClaimGrowth,
    findings: &mut Findings,
) {
    let (storage, name) = (&snapshot.storage, &growth.claim.spec.volume_name);
    let provisioner =
        storage.classes.get(growth.claim.class()).map_or("", |class| &class.provisioner);
    let volume = storage.volumes.get(name);
    if let Some(kind) = volume.and_then(PersistentVolume::fixed_size_type) {
        let message = format!("its volume {name} is {kind}, which nothing in Kubernetes can grow");
        let fix = "make room on the storage itself, or copy the data to a new, larger claim";
        findings.blockers.push(growth.finding(Code::NotExpandable, message).fix(fix));
    } else if provisioner == "kubernetes.io/no-provisioner"
        && volume.is_none_or(|volume| volume.spec.csi.is_none())
    {
        let message = "its class has no driver, so something else must grow the volume itself";
        findings.warnings.push(expansion.finding(Code::NoResizer, message));
    } else if volume.is_none()
        && provisioner.contains('/')
        && !provisioner.starts_with("kubernetes.io/")
    {
        // No CSI driver has a slash in its name.
        let message =
            format!("whether anything can grow volume {name}, as {provisioner} is no CSI driver");
        let fix = "get the right to list persistentvolumes, or put them in the snapshot";
        findings.unknowns.push(growth.finding(Code::NotRead, message).fix(fix));
    }
}

/// Why this growth cannot happen while the volume is attached, where that is known beforehand.
pub(super) fn reason_to_detach(snapshot: &Snapshot, growth: &ClaimGrowth) -> Option<&'static str> {
    let disk =
        Disk::of(snapshot, growth.claim).filter(|disk| disk.provider == Provider::AzureDisk)?;
    if disk.parameter("maxShares").parse::<u32>().is_ok_and(|shares| shares > 1) {
        Some("a shared Azure disk grows only while it is detached")
    } else if disk.outgrows_small_azure_disk(growth) {
        Some("an Azure disk grows past 4Ti only while it is detached")
    } else {
        None
    }
}

/// How often the claim's provider lets a volume change in 24 hours, where it has a limit.
pub(crate) fn changes_allowed_a_day(
    snapshot: &Snapshot,
    claim: &PersistentVolumeClaim,
) -> Option<usize> {
    (Disk::of(snapshot, claim)?.provider == Provider::Ebs).then_some(4)
}
