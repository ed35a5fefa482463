//! The Kubernetes release whose rules apply.

use std::fmt;

/// A minor release of Kubernetes 1. No rule here depends on the patch level.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u32);

impl Version {
    pub const V1_33: Self = Self(33);
    pub const V1_34: Self = Self(34);
    pub const V1_35: Self = Self(35);
    pub const V1_36: Self = Self(36);
    pub const V1_37: Self = Self(37);
    /// The newest release whose rules refit has.
    pub const NEWEST: Self = Self::V1_37;

    /// Reads `1.34`, `v1.34.3` and providers' forms such as `v1.33.4-eks-113cf36`.
    pub fn parse(text: &str) -> Option<Self> {
        let rest = text.trim_start_matches('v').strip_prefix("1.")?;
        rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok().map(Self)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_provider_versions() {
        assert_eq!(Version::parse("v1.33.4-eks-113cf36"), Some(Version::V1_33));
        assert_eq!(Version::parse("1.36+"), Some(Version::V1_36));
        assert_eq!(Version::parse("v2.0.0"), None);
    }
}
