//! Instance types, with all that depends on them, and their prices.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Quantity;
use crate::objects::{Labels, Taint};

/// The type of OS disk that lives on a machine's own storage.
pub const EPHEMERAL_OS_DISK: &str = "Ephemeral";

/// A machine size. Throughout, `None` or an empty list means that the fact is not known.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InstanceType {
    pub name: String,
    pub cpu: Quantity,
    pub memory: Quantity,
    pub gpus: u32,
    pub architecture: Option<String>,
    /// `None` unless the instance type decides it.
    pub max_pods: Option<u32>,
    /// How many volumes the provider's [`super::DiskDriver`] can attach to a node.
    pub max_volumes: Option<u32>,
    /// The types of volume that it cannot attach, as a StorageClass spells them.
    pub unsupported_volume_types: Vec<String>,
    /// The types of disk that it can boot from, with the one to advise first.
    pub os_disk_types: Vec<String>,
    pub max_ephemeral_os_disk_gib: Option<u32>,
    /// The labels and taints that a node gets because it has this type.
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// Spelt as in [`super::Pool::zones`].
    pub zones: Vec<String>,
    /// Why it is unavailable.
    pub restriction: Option<String>,
    /// Those of [`super::Pool::size_dependent_settings`] that it is known not to support.
    pub unsupported: Vec<String>,
    /// Burstable, bare metal, outdated or otherwise not to be proposed unasked.
    pub is_special: bool,
    /// The provider's name for the quota that it counts against.
    pub quota_family: Option<String>,
    pub price: Option<Price>,
    /// When the price was read from the provider.
    pub priced_at: Option<Timestamp>,
}

/// The names in a pool's size, which may be several with commas between them.
pub fn instance_types(size: &str) -> impl Iterator<Item = &str> {
    size.split(',')
}

/// In millionths of a US dollar per hour.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "f64", try_from = "f64")]
pub struct Price(pub u64);

impl TryFrom<f64> for Price {
    type Error = &'static str;

    fn try_from(dollars: f64) -> Result<Self, Self::Error> {
        Self::of_dollars(dollars).ok_or("that is no hourly price")
    }
}

impl Price {
    pub const HOURS_IN_A_MONTH: u32 = 730;

    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "the range is checked"
    )]
    pub fn of_dollars(dollars: f64) -> Option<Self> {
        (0.0..1e6).contains(&dollars).then(|| Self((dollars * 1e6).round() as u64))
    }

    pub fn times(self, count: u32) -> Self {
        Self(self.0 * u64::from(count))
    }

    /// In US dollars.
    pub fn monthly(self) -> f64 {
        self.times(Self::HOURS_IN_A_MONTH).into()
    }
}

impl From<Price> for f64 {
    #[expect(clippy::cast_precision_loss, reason = "no price is that large")]
    fn from(price: Price) -> Self {
        price.0 as Self / 1e6
    }
}

impl fmt::Display for Price {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "${} a month", (self.times(Self::HOURS_IN_A_MONTH).0 + 500_000) / 1_000_000)
    }
}
