//! The scheduler's profiles: which plugins run, with what weights and arguments.

mod file;

pub use file::{ConfigError, ProfileError};

use refit_model::objects::{NodeAffinity, SpreadConstraint};

pub(crate) const DEFAULT_SCHEDULER: &str = "default-scheduler";

/// GKE gives pods this scheduler on Autopilot, and under the optimize-utilization autoscaling profile.
const GKE_SCHEDULER: &str = "gke.io/optimize-utilization-scheduler";

macro_rules! plugins {
    ($($plugin:ident: $weight:literal;)*) => {
        /// The default profile's plugins, in the order in which they run.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum Plugin {
            $($plugin,)*
        }

        impl Plugin {
            pub(crate) const ALL: [Self; [$($weight,)*].len()] = [$(Self::$plugin,)*];
            /// Zero for those that give no score.
            const WEIGHTS: [u32; Self::ALL.len()] = [$($weight,)*];

            pub(crate) const fn name(self) -> &'static str {
                match self { $(Self::$plugin => stringify!($plugin),)* }
            }
        }
    };
}

plugins! {
    SchedulingGates: 0;
    PrioritySort: 0;
    NodeUnschedulable: 0;
    NodeName: 0;
    TaintToleration: 3;
    NodeAffinity: 2;
    NodePorts: 0;
    NodeResourcesFit: 1;
    VolumeRestrictions: 0;
    NodeVolumeLimits: 0;
    VolumeBinding: 1;
    VolumeZone: 0;
    PodTopologySpread: 2;
    InterPodAffinity: 2;
    DynamicResources: 2;
    DefaultPreemption: 0;
    NodeResourcesBalancedAllocation: 1;
    ImageLocality: 1;
    DefaultBinder: 0;
    NodeDeclaredFeatures: 0;
}

/// A set of plugins, such as those that rejected a pod.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PluginSet(u32);

impl PluginSet {
    pub(crate) const fn of(plugins: &[Plugin]) -> Self {
        match plugins {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << *first as u32 | Self::of(rest).0),
        }
    }

    pub(crate) fn insert(&mut self, plugin: Plugin) {
        self.0 |= 1 << plugin as u32;
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(crate) fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = Plugin> {
        Plugin::ALL.into_iter().filter(move |plugin| self.0 >> *plugin as u32 & 1 == 1)
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.iter().map(Plugin::name)
    }
}

#[derive(Debug, Clone)]
pub struct Config {
    pub(crate) profiles: Vec<Profile>,
}

#[derive(Debug, Clone)]
pub(crate) struct Profile {
    pub name: String,
    /// Whether each plugin is enabled at its deciding extension point, which for most is `filter`.
    runs: [bool; Plugin::ALL.len()],
    weights: [u32; Plugin::ALL.len()],
    pub strategy: Strategy,
    /// The resources that the fit score weighs.
    pub scored: Vec<(String, u32)>,
    pub balanced: Vec<String>,
    pub ignored_resources: Vec<String>,
    pub ignored_resource_groups: Vec<String>,
    pub added_affinity: NodeAffinity,
    /// `None` means `defaultingType: System`.
    pub default_spread: Option<Vec<SpreadConstraint>>,
    pub hard_affinity_weight: i32,
    pub ignores_existing_preferences: bool,
    pub storage_curve: Curve,
    /// `minCandidateNodesPercentage` and `minCandidateNodesAbsolute`.
    pub min_candidates: (usize, usize),
}

#[derive(Debug, Clone)]
pub(crate) enum Strategy {
    LeastAllocated,
    MostAllocated,
    RequestedToCapacityRatio(Curve),
}

/// A score from 0 to 100 for each whole percentage of use.
#[derive(Debug, Clone)]
pub(crate) struct Curve(Vec<u8>);

impl Curve {
    /// `points` rise in their use and score from 0 to 10. Between them the score is interpolated
    /// in integers, and beyond them it is level.
    fn through(points: &[(u8, u8)]) -> Self {
        let score = |used: u8| {
            let next = points.iter().position(|(at, _)| used <= *at);
            let (from, to) = match next {
                Some(0) => return 10 * points[0].1,
                None => return 10 * points[points.len() - 1].1,
                Some(next) => (points[next - 1], points[next]),
            };
            let rise = 10 * (i32::from(to.1) - i32::from(from.1));
            let score =
                10 * i32::from(from.1) + rise * i32::from(used - from.0) / i32::from(to.0 - from.0);
            u8::try_from(score).unwrap_or(0)
        };
        Self((0..=100).map(score).collect())
    }

    pub(crate) fn at(&self, percent_used: usize) -> u8 {
        self.0[percent_used.min(100)]
    }
}

impl Default for Config {
    /// The default profile, for kube-scheduler's pods and for refit's, and GKE's, which packs nodes.
    fn default() -> Self {
        let gke = Profile { strategy: Strategy::MostAllocated, ..Profile::named(GKE_SCHEDULER) };
        let [default, own] = [DEFAULT_SCHEDULER, Self::OWN_SCHEDULER].map(Profile::named);
        Self { profiles: vec![default, own, gke] }
    }
}

impl Config {
    /// The default `schedulerName` of `refit scheduler`.
    pub const OWN_SCHEDULER: &str = "refit";

    pub fn profile_names(&self) -> impl Iterator<Item = &str> {
        self.profiles.iter().map(|profile| profile.name.as_str())
    }

    /// A position in [`Self::profile_names`].
    pub fn profile_of(&self, scheduler: &str) -> Option<usize> {
        let name = if scheduler.is_empty() { DEFAULT_SCHEDULER } else { scheduler };
        self.profiles.iter().position(|profile| profile.name == name)
    }
}

impl Profile {
    fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            runs: [true; Plugin::ALL.len()],
            weights: Plugin::WEIGHTS,
            strategy: Strategy::LeastAllocated,
            scored: vec![("cpu".into(), 1), ("memory".into(), 1)],
            balanced: vec!["cpu".into(), "memory".into()],
            ignored_resources: Vec::new(),
            ignored_resource_groups: Vec::new(),
            added_affinity: NodeAffinity::default(),
            default_spread: None,
            hard_affinity_weight: 1,
            ignores_existing_preferences: false,
            storage_curve: Curve::through(&[(0, 10), (100, 0)]),
            min_candidates: (10, 100),
        }
    }

    pub(crate) fn runs(&self, plugin: Plugin) -> bool {
        self.runs[plugin as usize]
    }

    pub(crate) fn weight(&self, plugin: Plugin) -> u32 {
        self.weights[plugin as usize]
    }

    /// Whether `NodeResourcesFit` is set to ignore the resource. Only extended resources can be
    /// ignored.
    pub(crate) fn ignores(&self, resource: &str) -> bool {
        resource.split_once('/').is_some_and(|(group, _)| {
            self.ignored_resources.iter().any(|name| name == resource)
                || self.ignored_resource_groups.iter().any(|name| name == group)
        })
    }
}
