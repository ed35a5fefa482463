//! The two resources that can change in place, and the four fields that hold them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Quantity;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    Cpu,
    Memory,
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }

    /// An amount for a sentence: measured memory is seldom a round number of anything.
    pub fn rounded(self, amount: Quantity) -> Quantity {
        match self {
            Self::Cpu => amount,
            Self::Memory => amount.ceil_to_mebibytes(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bound {
    Requests,
    Limits,
}

impl Bound {
    pub const ALL: [Self; 2] = [Self::Requests, Self::Limits];

    /// The key under `resources`.
    pub const fn key(self) -> &'static str {
        match self {
            Self::Requests => "requests",
            Self::Limits => "limits",
        }
    }

    pub const fn noun(self) -> &'static str {
        match self {
            Self::Requests => "request",
            Self::Limits => "limit",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Field {
    #[serde(rename = "requests.cpu")]
    CpuRequest,
    #[serde(rename = "requests.memory")]
    MemoryRequest,
    #[serde(rename = "limits.cpu")]
    CpuLimit,
    #[serde(rename = "limits.memory")]
    MemoryLimit,
}

impl Field {
    pub const ALL: [Self; 4] =
        [Self::CpuRequest, Self::MemoryRequest, Self::CpuLimit, Self::MemoryLimit];

    pub const fn new(bound: Bound, resource: Resource) -> Self {
        match (bound, resource) {
            (Bound::Requests, Resource::Cpu) => Self::CpuRequest,
            (Bound::Requests, Resource::Memory) => Self::MemoryRequest,
            (Bound::Limits, Resource::Cpu) => Self::CpuLimit,
            (Bound::Limits, Resource::Memory) => Self::MemoryLimit,
        }
    }

    pub const fn request(resource: Resource) -> Self {
        Self::new(Bound::Requests, resource)
    }

    pub const fn limit(resource: Resource) -> Self {
        Self::new(Bound::Limits, resource)
    }

    pub const fn bound(self) -> Bound {
        match self {
            Self::CpuRequest | Self::MemoryRequest => Bound::Requests,
            Self::CpuLimit | Self::MemoryLimit => Bound::Limits,
        }
    }

    pub const fn resource(self) -> Resource {
        match self {
            Self::CpuRequest | Self::CpuLimit => Resource::Cpu,
            Self::MemoryRequest | Self::MemoryLimit => Resource::Memory,
        }
    }

    /// `limits.cpu`, as the downward API names it.
    pub fn path(self) -> String {
        format!("{}.{}", self.bound().key(), self.resource())
    }

    /// The command-line words that set this field.
    pub fn flag(self, amount: Quantity) -> String {
        format!("--{} {}={amount}", self.bound().key(), self.resource().name())
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{} {}", self.resource(), self.bound().noun()))
    }
}
