//! The limits of cloud disks, by the CSI driver of their StorageClass.
//!
//! They follow the driver and not the provider of the node pools: a Cluster API cluster may use EBS.

use crate::Quantity;
use crate::objects::{PersistentVolumeClaim, StorageClass};
use crate::snapshot::Snapshot;

const fn gibibytes(count: u64) -> Quantity {
    Quantity::from_bytes(count << 30)
}

/// No disk of these drivers is larger.
const LARGEST_DISK: Quantity = gibibytes(64 * 1024);

/// An Azure disk cannot grow past this while it is attached, nor be cached above it.
const AZURE_SMALL_DISK: Quantity = gibibytes(4096);

#[derive(Clone, Copy)]
enum Driver {
    Ebs,
    AzureDisk,
    GoogleDisk,
}

/// The disk behind a PersistentVolumeClaim.
pub struct Disk<'a> {
    driver: Driver,
    pub class: &'a StorageClass,
    capacity: Quantity,
}

/// A limit that does not stop an expansion, but that the user should know of.
pub struct Caveat {
    pub message: &'static str,
    pub fix: &'static str,
}

impl<'a> Disk<'a> {
    /// `None` if refit does not know the claim's driver.
    pub fn of(snapshot: &'a Snapshot, claim: &PersistentVolumeClaim) -> Option<Self> {
        let class = snapshot.storage.classes.get(claim.class())?;
        let driver = match class.provisioner.as_str() {
            "ebs.csi.aws.com" | "ebs.csi.eks.amazonaws.com" | "kubernetes.io/aws-ebs" => {
                Driver::Ebs
            }
            "disk.csi.azure.com" | "kubernetes.io/azure-disk" => Driver::AzureDisk,
            "pd.csi.storage.gke.io" | "kubernetes.io/gce-pd" => Driver::GoogleDisk,
            _ => return None,
        };
        Some(Self { driver, class, capacity: claim.capacity() })
    }

    /// A snapshot redacts the disk's type, and the limit is then that of the largest type.
    pub fn max_size(&self) -> Quantity {
        match (self.driver, &*self.parameter("type"), &*self.parameter("skuName")) {
            (Driver::Ebs, "standard", _) => gibibytes(1024),
            (Driver::Ebs, "gp2" | "io1" | "st1" | "sc1", _) => gibibytes(16 * 1024),
            (Driver::AzureDisk, _, sku)
                if sku.starts_with("standard") || sku.starts_with("premium_") =>
            {
                gibibytes(32_767)
            }
            _ => LARGEST_DISK,
        }
    }

    /// How often it may change in 24 hours, if that is limited.
    pub fn max_changes_per_day(&self) -> Option<usize> {
        match self.driver {
            Driver::Ebs => Some(4),
            Driver::AzureDisk | Driver::GoogleDisk => None,
        }
    }

    pub fn caveat(&self, size: Quantity) -> Option<Caveat> {
        match self.driver {
            Driver::Ebs => Some(Caveat {
                message: "EBS allows four changes to a volume in 24 hours, each after the last has ended",
                fix: "leave enough room to last until the next is possible",
            }),
            Driver::AzureDisk
                if self.outgrows_small_azure_disk(size)
                    && self.parameter("cachingMode") != "none" =>
            {
                Some(Caveat {
                    message: "an Azure disk above 4Ti attaches only with cachingMode None",
                    fix: "check the volume's cachingMode, or stay under 4Ti",
                })
            }
            Driver::AzureDisk | Driver::GoogleDisk => None,
        }
    }

    /// Why it cannot grow to that size while it is attached, if it cannot.
    pub fn reason_to_detach(&self, size: Quantity) -> Option<&'static str> {
        let is_shared = self.parameter("maxShares").parse::<u32>().is_ok_and(|shares| shares > 1);
        match self.driver {
            Driver::AzureDisk if is_shared => {
                Some("a shared Azure disk grows only while it is detached")
            }
            Driver::AzureDisk if self.outgrows_small_azure_disk(size) => {
                Some("an Azure disk grows past 4Ti only while it is detached")
            }
            Driver::AzureDisk | Driver::Ebs | Driver::GoogleDisk => None,
        }
    }

    fn outgrows_small_azure_disk(&self, size: Quantity) -> bool {
        let sku = self.parameter("skuName");
        !(sku.starts_with("ultra") || sku.starts_with("premiumv2"))
            && self.capacity <= AZURE_SMALL_DISK
            && size > AZURE_SMALL_DISK
    }

    /// The value in lower case. Drivers ignore the case of keys.
    fn parameter(&self, key: &str) -> String {
        let found = self.class.parameters.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
        found.map(|(_, value)| value.to_lowercase()).unwrap_or_default()
    }
}
