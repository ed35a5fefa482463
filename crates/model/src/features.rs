//! The feature gates that change scheduling, and where each release leaves them.

use std::collections::BTreeMap;

use crate::Version;

macro_rules! gates {
    ($($gate:ident: $since:expr;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Gate {
            $($gate,)*
        }

        /// Each gate with its name and the first release that has it on.
        const GATES: &[(Gate, &str, Option<Version>)] = &[$((Gate::$gate, stringify!($gate), $since),)*];
    };
}

// Those of in-place resizing and of attributes classes are only recorded: while one is off, the API
// server drops the fields that it guards, so the objects say all that the engine needs.
gates! {
    DynamicResourceAllocation: Some(Version::V1_34);
    DRAAdminAccess: Some(Version::V1_34);
    DRAPrioritizedList: Some(Version::V1_34);
    DRAPartitionableDevices: Some(Version::V1_36);
    DRADeviceTaints: Some(Version::V1_36);
    DRADeviceTaintRules: Some(Version::V1_37);
    DRAConsumableCapacity: Some(Version::V1_36);
    DRADeviceBindingConditions: Some(Version::V1_36);
    DRAExtendedResource: Some(Version::V1_36);
    InPlacePodVerticalScaling: Some(Version::V1_33);
    InPlacePodLevelResourcesVerticalScaling: Some(Version::V1_36);
    MatchLabelKeysInPodTopologySpread: Some(Version::V1_33);
    NodeDeclaredFeatures: Some(Version::V1_36);
    PodLevelResources: Some(Version::V1_34);
    PodLevelResourcesFixDefaulting: Some(Version::V1_37);
    PodObservedGenerationTracking: Some(Version::V1_34);
    StorageCapacityScoring: Some(Version::V1_37);
    TaintTolerationComparisonOperators: None;
    VolumeAttributesClass: Some(Version::V1_34);
    VolumeLimitScaling: Some(Version::V1_37);
}

/// A release, down to its patch, and the gates that are on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Features {
    pub version: Version,
    /// Fixes to the scheduler are carried back to older releases. Unknown counts as the latest.
    patch: u32,
    enabled: u32,
    /// The gates that are known to be off, and not just off by default.
    turned_off: u32,
    has_all_fixes: bool,
}

impl Features {
    /// `release` is like `v1.34.3`. Gates in `overrides` that do not affect scheduling are passed over.
    pub fn new(release: &str, overrides: &BTreeMap<String, bool>) -> Option<Self> {
        let version = Version::parse(release)?;
        let patch = release
            .split('.')
            .nth(2)
            .and_then(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
        let on = GATES.iter().filter(|(_, name, since)| {
            overrides.get(*name).copied().unwrap_or(since.is_some_and(|since| version >= since))
        });
        let off = GATES.iter().filter(|(_, name, _)| overrides.get(*name) == Some(&false));
        Some(Self {
            version,
            patch: patch.unwrap_or(u32::MAX),
            enabled: on.map(|(gate, ..)| 1 << *gate as u32).sum(),
            turned_off: off.map(|(gate, ..)| 1 << *gate as u32).sum(),
            has_all_fixes: false,
        })
    }

    pub fn has(self, gate: Gate) -> bool {
        self.enabled & (1 << gate as u32) != 0
    }

    pub fn is_at_least(self, version: Version, patch: u32) -> bool {
        (self.version, self.patch) >= (version, patch)
    }

    /// For a gate that guards a field. The API server stores that field only while the gate is on,
    /// so an object that has it outweighs the release's default.
    pub fn is_turned_off(self, gate: Gate) -> bool {
        self.turned_off & (1 << gate as u32) != 0
    }

    /// Whether the scheduler still has a fault that breaks pods, and that this release fixed.
    pub fn lacks_fix(self, version: Version, patch: u32) -> bool {
        !self.has_all_fixes && !self.is_at_least(version, patch)
    }

    /// For placing pods, as opposed to predicting where kube-scheduler will.
    #[must_use]
    pub fn with_all_fixes(self) -> Self {
        Self { has_all_fixes: true, ..self }
    }

    /// Whether the named gate is on in that release unless it is set.
    pub fn is_on_by_default(name: &str, version: Version) -> bool {
        GATES
            .iter()
            .any(|(_, known, since)| *known == name && since.is_some_and(|it| version >= it))
    }

    pub fn gate_names() -> impl Iterator<Item = &'static str> {
        GATES.iter().map(|(_, name, _)| *name)
    }
}
