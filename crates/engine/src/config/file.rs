//! Reads the profiles of a `KubeSchedulerConfiguration`. A setting that could change a decision and
//! is not modelled is an error that names it.

use std::collections::BTreeMap;

use refit_model::objects::{NodeAffinity, ParseError, SpreadConstraint, parse};
use refit_model::words;
use serde::Deserialize;
use serde_json::Value;

use super::{Config, Curve, DEFAULT_SCHEDULER, Plugin, Profile, Strategy};

/// Keeps every total within 32 bits.
const MAX_WEIGHT: u32 = 1_000_000;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("this is not a KubeSchedulerConfiguration")]
    WrongKind,
    #[error("{0}")]
    Malformed(ParseError),
    #[error("extenders are not supported, as refit cannot know what they decide; take them out")]
    Extenders,
    #[error("profile {name}: {problem}")]
    Profile { name: String, problem: ProfileError },
}

#[derive(Debug, thiserror::Error)]
pub enum ProfileError {
    #[error(
        "plugin {0} is not one of the default profile's{hint}",
        hint = words::suggestion(.0, Plugin::ALL.map(Plugin::name))
    )]
    UnknownPlugin(String),
    #[error("{plugin} has no argument {argument} that refit knows; take it out")]
    UnknownArgument { plugin: String, argument: String },
    #[error(
        "there is no scoring strategy {0}; use LeastAllocated, MostAllocated or RequestedToCapacityRatio"
    )]
    UnknownStrategy(String),
    #[error("the weight of {0} is above {MAX_WEIGHT}; lower it")]
    WeightTooHigh(String),
    #[error("a shape needs points whose utilization rises within 0-100, with scores within 0-10")]
    InvalidShape,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    profiles: Vec<ProfileEntry>,
    extenders: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ProfileEntry {
    scheduler_name: Option<String>,
    plugins: BTreeMap<String, PluginLists>,
    plugin_config: Vec<PluginConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PluginLists {
    enabled: Vec<Weighted>,
    disabled: Vec<Weighted>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Weighted {
    name: String,
    weight: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PluginConfig {
    name: String,
    args: Args,
}

/// The arguments of all plugins together, as no two use a name differently.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Args {
    scoring_strategy: Option<ScoringStrategy>,
    ignored_resources: Vec<String>,
    ignored_resource_groups: Vec<String>,
    resources: Vec<Weighted>,
    added_affinity: NodeAffinity,
    default_constraints: Vec<SpreadConstraint>,
    defaulting_type: String,
    hard_pod_affinity_weight: Option<u8>,
    ignore_preferred_terms_of_existing_pods: bool,
    shape: Vec<Point>,
    min_candidate_nodes_percentage: Option<u8>,
    min_candidate_nodes_absolute: Option<usize>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct ScoringStrategy {
    #[serde(rename = "type")]
    name: String,
    resources: Vec<Weighted>,
    requested_to_capacity_ratio: Ratio,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ratio {
    shape: Vec<Point>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Point {
    utilization: u8,
    score: u8,
}

impl Config {
    pub fn from_object(object: &Value) -> Result<Self, ConfigError> {
        if object["kind"] != "KubeSchedulerConfiguration" {
            return Err(ConfigError::WrongKind);
        }
        let file: File = parse(object).map_err(ConfigError::Malformed)?;
        if !file.extenders.is_empty() {
            return Err(ConfigError::Extenders);
        }
        let profiles: Vec<Profile> =
            file.profiles.into_iter().map(profile).collect::<Result<_, _>>()?;
        Ok(if profiles.is_empty() { Self::default() } else { Self { profiles } })
    }
}

fn profile(entry: ProfileEntry) -> Result<Profile, ConfigError> {
    let mut profile = Profile::named(entry.scheduler_name.as_deref().unwrap_or(DEFAULT_SCHEDULER));
    // The other extension points override `multiPoint`, so it goes first.
    let (multi_point, specific): (Vec<_>, Vec<_>) =
        entry.plugins.iter().partition(|(point, _)| *point == "multiPoint");
    let switched = multi_point
        .into_iter()
        .chain(specific)
        .try_for_each(|(point, set)| switch(&mut profile, point, set));
    switched
        .and_then(|()| {
            entry.plugin_config.into_iter().try_for_each(|config| configure(&mut profile, config))
        })
        .map_err(|problem| ConfigError::Profile { name: profile.name.clone(), problem })?;
    Ok(profile)
}

fn plugin(name: &str) -> Result<Plugin, ProfileError> {
    let found = Plugin::ALL.into_iter().find(|plugin| plugin.name() == name);
    found.ok_or_else(|| ProfileError::UnknownPlugin(name.to_owned()))
}

fn switch(profile: &mut Profile, point: &str, set: &PluginLists) -> Result<(), ProfileError> {
    let deciding_point = |plugin| match plugin {
        Plugin::SchedulingGates => "preEnqueue",
        Plugin::DefaultPreemption => "postFilter",
        _ => "filter",
    };
    let mut turn = |plugin: Plugin, weight: u32| {
        if ["multiPoint", deciding_point(plugin)].contains(&point) {
            profile.runs[plugin as usize] = weight > 0;
        }
        if ["multiPoint", "score"].contains(&point) && Plugin::WEIGHTS[plugin as usize] > 0 {
            profile.weights[plugin as usize] = weight;
        }
    };
    for Weighted { name, .. } in &set.disabled {
        let plugins = if name == "*" { Plugin::ALL.to_vec() } else { vec![plugin(name)?] };
        plugins.into_iter().for_each(|plugin| turn(plugin, 0));
    }
    for entry in &set.enabled {
        turn(plugin(&entry.name)?, entry.weight()?);
    }
    Ok(())
}

impl Weighted {
    /// A weight that is left out is 1, not the plugin's default.
    fn weight(&self) -> Result<u32, ProfileError> {
        if self.weight > MAX_WEIGHT {
            return Err(ProfileError::WeightTooHigh(self.name.clone()));
        }
        Ok(self.weight.max(1))
    }
}

fn configure(
    profile: &mut Profile,
    PluginConfig { name, args }: PluginConfig,
) -> Result<(), ProfileError> {
    let harmless = ["apiVersion", "kind", "bindTimeoutSeconds", "filterTimeout", "bindingTimeout"];
    if let Some(unknown) = args.others.keys().find(|key| !harmless.contains(&key.as_str())) {
        return Err(ProfileError::UnknownArgument { plugin: name, argument: unknown.clone() });
    }
    match plugin(&name)? {
        Plugin::NodeResourcesFit => {
            (profile.ignored_resources, profile.ignored_resource_groups) =
                (args.ignored_resources, args.ignored_resource_groups);
            args.scoring_strategy.map_or(Ok(()), |strategy| set_strategy(profile, &strategy))?;
        }
        Plugin::NodeResourcesBalancedAllocation if !args.resources.is_empty() => {
            profile.balanced = args.resources.into_iter().map(|resource| resource.name).collect();
        }
        Plugin::NodeAffinity => profile.added_affinity = args.added_affinity,
        Plugin::PodTopologySpread => {
            profile.default_spread =
                (args.defaulting_type == "List").then_some(args.default_constraints)
        }
        Plugin::InterPodAffinity => {
            profile.hard_affinity_weight = args.hard_pod_affinity_weight.unwrap_or(1).into();
            profile.ignores_existing_preferences = args.ignore_preferred_terms_of_existing_pods;
        }
        Plugin::VolumeBinding if !args.shape.is_empty() => {
            profile.storage_curve = curve(&args.shape)?
        }
        Plugin::DefaultPreemption => {
            let (percent, number) = profile.min_candidates;
            profile.min_candidates = (
                args.min_candidate_nodes_percentage.map_or(percent, usize::from),
                args.min_candidate_nodes_absolute.unwrap_or(number),
            );
        }
        _ => {}
    }
    Ok(())
}

fn set_strategy(profile: &mut Profile, strategy: &ScoringStrategy) -> Result<(), ProfileError> {
    profile.strategy = match strategy.name.as_str() {
        "" | "LeastAllocated" => Strategy::LeastAllocated,
        "MostAllocated" => Strategy::MostAllocated,
        "RequestedToCapacityRatio" => {
            Strategy::RequestedToCapacityRatio(curve(&strategy.requested_to_capacity_ratio.shape)?)
        }
        other => return Err(ProfileError::UnknownStrategy(other.to_owned())),
    };
    if !strategy.resources.is_empty() {
        profile.scored = strategy
            .resources
            .iter()
            .map(|one| Ok((one.name.clone(), one.weight()?)))
            .collect::<Result<_, ProfileError>>()?;
    }
    Ok(())
}

fn curve(shape: &[Point]) -> Result<Curve, ProfileError> {
    let points: Vec<(u8, u8)> =
        shape.iter().map(|point| (point.utilization, point.score)).collect();
    let is_valid = !points.is_empty()
        && points.is_sorted_by(|a, b| a.0 < b.0)
        && points.iter().all(|(used, score)| *used <= 100 && *score <= 10);
    is_valid.then(|| Curve::through(&points)).ok_or(ProfileError::InvalidShape)
}
