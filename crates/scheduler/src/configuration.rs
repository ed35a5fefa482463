//! Reads the run-time settings of a `KubeSchedulerConfiguration`. The engine reads the profiles'
//! plugins. A setting that refit would not obey is an error that names it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use refit_engine::{Config, ConfigError};
use refit_model::objects::parse;
use refit_model::plan::NODE_NAMESPACE;
use refit_model::{duration, words};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::queue::Backoff;
use crate::rate_limiter::Rate;

const API_VERSION: &str = "kubescheduler.config.k8s.io/v1";
const VOLUME_TIMEOUT: Duration = Duration::from_mins(10);
const DEFAULT_BURST: u32 = 100;

/// Where plugins may be switched off.
const CONFIGURABLE_POINTS: [&str; 7] =
    ["multiPoint", "preEnqueue", "preFilter", "filter", "postFilter", "preScore", "score"];
const FIXED_POINTS: [&str; 6] = ["queueSort", "reserve", "permit", "preBind", "bind", "postBind"];
const REQUIRED_PLUGINS: [&str; 2] = ["PrioritySort", "DefaultBinder"];

#[derive(Debug, Clone)]
pub struct Configuration {
    pub kubeconfig: Option<PathBuf>,
    pub elects_leader: bool,
    /// The settings in the file that only tune kube-scheduler's internals, and have no effect.
    pub ignored_settings: Vec<&'static str>,
    pub(crate) engine: Config,
    /// The Lease's namespace and name.
    pub(crate) lease: (String, String),
    pub(crate) backoff: Backoff,
    pub(crate) rate: Option<Rate>,
    /// By profile.
    pub(crate) volume_timeouts: Vec<Duration>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigurationError {
    #[error(transparent)]
    Engine(#[from] ConfigError),
    #[error("apiVersion {0:?} is not supported; use {API_VERSION}")]
    ApiVersion(String),
    #[error("profile {name}: {problem}")]
    Profile { name: String, problem: ProfileError },
    #[error("podInitialBackoffSeconds must be above 0, and no more than podMaxBackoffSeconds")]
    Backoff,
    #[error("leaderElection.{0} is not supported, as the lease's timing is fixed; take it out")]
    LeaseTiming(&'static str),
    #[error("leaderElection.resourceLock {0} is not supported; use leases")]
    ResourceLock(String),
}

#[derive(Debug, thiserror::Error)]
pub enum ProfileError {
    #[error("a scheduler's name takes lower-case letters, digits, '-' and '.'")]
    InvalidName,
    #[error("two profiles have this name; give each its own schedulerName")]
    DuplicateName,
    #[error("disabling {plugin} at {point} is not supported; take it out")]
    FixedPoint { plugin: String, point: String },
    #[error(
        "there is no extension point {0}{hint}",
        hint = words::suggestion(.0, CONFIGURABLE_POINTS.into_iter().chain(FIXED_POINTS))
    )]
    UnknownPoint(String),
    #[error("running without {0} is not supported; enable it")]
    RequiredPlugin(&'static str),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct File {
    api_version: String,
    profiles: Vec<Profile>,
    leader_election: Election,
    client_connection: Connection,
    pod_initial_backoff_seconds: Option<u32>,
    pod_max_backoff_seconds: Option<u32>,
    percentage_of_nodes_to_score: Option<u8>,
    parallelism: Option<IgnoredAny>,
    enable_profiling: Option<IgnoredAny>,
    enable_contention_profiling: Option<IgnoredAny>,
    delay_cache_until_active: Option<IgnoredAny>,
    #[serde(rename = "kind")]
    _kind: Option<IgnoredAny>,
    #[serde(rename = "extenders")]
    _extenders: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Profile {
    scheduler_name: String,
    percentage_of_nodes_to_score: Option<u8>,
    plugins: BTreeMap<String, Value>,
    plugin_config: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Election {
    leader_elect: Option<bool>,
    resource_lock: Option<String>,
    resource_name: Option<String>,
    resource_namespace: Option<String>,
    lease_duration: Option<String>,
    renew_deadline: Option<String>,
    retry_period: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Connection {
    kubeconfig: PathBuf,
    qps: f64,
    burst: u32,
    content_type: Option<IgnoredAny>,
    accept_content_types: Option<IgnoredAny>,
}

impl Configuration {
    /// The default profile, under that name.
    pub fn named(name: &str) -> Result<Self, ConfigurationError> {
        Self::from_object(
            json!({"apiVersion": API_VERSION, "kind": "KubeSchedulerConfiguration"}),
            name,
        )
    }

    /// A profile with no name of its own takes `name`.
    pub fn from_object(mut object: Value, name: &str) -> Result<Self, ConfigurationError> {
        name_profiles(&mut object, name);
        let engine = Config::from_object(&object)?;
        let file: File = parse(&object).map_err(ConfigError::Malformed)?;
        if file.api_version != API_VERSION {
            return Err(ConfigurationError::ApiVersion(file.api_version));
        }
        for (index, profile) in file.profiles.iter().enumerate() {
            profile.check(&file.profiles[..index]).map_err(|problem| {
                ConfigurationError::Profile { name: profile.scheduler_name.clone(), problem }
            })?;
        }
        file.leader_election.check()?;
        let (election, connection) = (&file.leader_election, &file.client_connection);
        let first_profile = engine.profile_names().next().unwrap_or(name);
        let burst = if connection.burst == 0 { DEFAULT_BURST } else { connection.burst };
        Ok(Self {
            kubeconfig: Some(connection.kubeconfig.clone())
                .filter(|path| !path.as_os_str().is_empty()),
            elects_leader: election.leader_elect.unwrap_or(true),
            ignored_settings: file.ignored_settings(),
            lease: (
                election.resource_namespace.clone().unwrap_or(NODE_NAMESPACE.to_owned()),
                election.resource_name.clone().unwrap_or(format!("scheduler-{first_profile}")),
            ),
            backoff: file.backoff()?,
            rate: (connection.qps > 0.0)
                .then_some(Rate { per_second: connection.qps, burst: burst.into() }),
            volume_timeouts: file
                .profiles
                .iter()
                .map(Profile::volume_timeout)
                .collect::<Result<_, _>>()?,
            engine,
        })
    }

    pub fn profile_names(&self) -> impl Iterator<Item = &str> {
        self.engine.profile_names()
    }
}

fn name_profiles(object: &mut Value, name: &str) {
    let Some(profiles) =
        object.as_object_mut().map(|fields| fields.entry("profiles").or_insert(Value::Null))
    else {
        return;
    };
    if profiles.is_null() || *profiles == json!([]) {
        *profiles = json!([{}]);
    }
    for profile in profiles.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
        profile.entry("schedulerName").or_insert(name.into());
    }
}

impl File {
    fn backoff(&self) -> Result<Backoff, ConfigurationError> {
        let seconds =
            |given: Option<u32>, default| Duration::from_secs(given.unwrap_or(default).into());
        let backoff = Backoff {
            initial: seconds(self.pod_initial_backoff_seconds, 1),
            max: seconds(self.pod_max_backoff_seconds, 10),
        };
        if backoff.initial.is_zero() || backoff.max < backoff.initial {
            return Err(ConfigurationError::Backoff);
        }
        Ok(backoff)
    }

    fn ignored_settings(&self) -> Vec<&'static str> {
        let percentages = self.profiles.iter().map(|profile| profile.percentage_of_nodes_to_score);
        let samples = percentages
            .chain([self.percentage_of_nodes_to_score])
            .flatten()
            .any(|percent| percent < 100);
        let settings = [
            ("percentageOfNodesToScore", samples),
            ("parallelism", self.parallelism.is_some()),
            ("enableProfiling", self.enable_profiling.is_some()),
            ("enableContentionProfiling", self.enable_contention_profiling.is_some()),
            ("delayCacheUntilActive", self.delay_cache_until_active.is_some()),
            ("clientConnection.contentType", self.client_connection.content_type.is_some()),
            (
                "clientConnection.acceptContentTypes",
                self.client_connection.accept_content_types.is_some(),
            ),
        ];
        settings.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)).collect()
    }
}

impl Profile {
    fn check(&self, earlier: &[Self]) -> Result<(), ProfileError> {
        let name = &self.scheduler_name;
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
        if name.is_empty() || !name.chars().all(is_allowed) {
            return Err(ProfileError::InvalidName);
        } else if earlier.iter().any(|other| other.scheduler_name == *name) {
            return Err(ProfileError::DuplicateName);
        }
        self.plugins.iter().try_for_each(|(point, set)| check_point(point, set))
    }

    fn volume_timeout(&self) -> Result<Duration, ConfigError> {
        let entry = self.plugin_config.iter().find(|entry| entry["name"] == "VolumeBinding");
        let seconds = entry
            .map_or(Ok(None), |entry| parse::<Option<u32>>(&entry["args"]["bindTimeoutSeconds"]));
        let seconds = seconds
            .map_err(|error| ConfigError::Malformed(error.in_field("bindTimeoutSeconds")))?;
        Ok(seconds
            .filter(|seconds| *seconds > 0)
            .map_or(VOLUME_TIMEOUT, |seconds| Duration::from_secs(seconds.into())))
    }
}

fn check_point(point: &str, set: &Value) -> Result<(), ProfileError> {
    let lists = |list: &str, name: &str| {
        set[list].as_array().into_iter().flatten().any(|entry| entry["name"] == name)
    };
    let is_off = |name: &&str| {
        (lists("disabled", name) || lists("disabled", "*")) && !lists("enabled", name)
    };
    if FIXED_POINTS.contains(&point) {
        let first = set["disabled"][0]["name"].as_str();
        first.map_or(Ok(()), |name| {
            Err(ProfileError::FixedPoint { plugin: name.to_owned(), point: point.to_owned() })
        })
    } else if !CONFIGURABLE_POINTS.contains(&point) {
        Err(ProfileError::UnknownPoint(point.to_owned()))
    } else if let Some(name) =
        REQUIRED_PLUGINS.into_iter().find(is_off).filter(|_| point == "multiPoint")
    {
        Err(ProfileError::RequiredPlugin(name))
    } else {
        Ok(())
    }
}

impl Election {
    /// The default timings are accepted, as kube-scheduler's `--write-config-to` puts them in the
    /// file.
    fn check(&self) -> Result<(), ConfigurationError> {
        let times = [
            ("leaseDuration", &self.lease_duration, 15),
            ("renewDeadline", &self.renew_deadline, 10),
            ("retryPeriod", &self.retry_period, 2),
        ];
        for (name, given, default) in times {
            if given
                .as_ref()
                .is_some_and(|given| duration::parse(given) != Ok(Duration::from_secs(default)))
            {
                return Err(ConfigurationError::LeaseTiming(name));
            }
        }
        match self.resource_lock.as_deref() {
            None | Some("leases") => Ok(()),
            Some(other) => Err(ConfigurationError::ResourceLock(other.to_owned())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(mut fields: Value) -> Result<Configuration, ConfigurationError> {
        fields["kind"] = "KubeSchedulerConfiguration".into();
        fields.as_object_mut().unwrap().entry("apiVersion").or_insert(API_VERSION.into());
        Configuration::from_object(fields, "refit")
    }

    #[test]
    fn an_unnamed_profile_takes_the_given_name_and_names_the_lease() {
        let timeout = json!([{"name": "VolumeBinding", "args": {"bindTimeoutSeconds": 5}}]);
        let read = read(json!({"parallelism": 4, "profiles": [{}, {"schedulerName": "packer", "pluginConfig": timeout}]})).unwrap();
        assert_eq!(read.profile_names().collect::<Vec<_>>(), ["refit", "packer"]);
        assert_eq!(read.lease, ("refit-system".to_owned(), "scheduler-refit".to_owned()));
        assert_eq!(read.volume_timeouts, [VOLUME_TIMEOUT, Duration::from_secs(5)]);
        assert_eq!(read.ignored_settings, ["parallelism"]);
    }

    #[test]
    fn what_is_not_supported_is_refused_by_name() {
        let plugins = |plugins| json!({"profiles": [{"plugins": plugins}]});
        for (fields, named) in [
            (json!({"extenders": [{"urlPrefix": "http://localhost"}]}), "extenders"),
            (json!({"apiVersion": "kubescheduler.config.k8s.io/v1beta3"}), "v1beta3"),
            (json!({"podMaxBackofSeconds": 1}), "podMaxBackofSeconds"),
            (json!({"podInitialBackoffSeconds": 20}), "podInitialBackoffSeconds"),
            (json!({"leaderElection": {"leaseDuration": "137s"}}), "leaseDuration"),
            (json!({"leaderElection": {"resourceLock": "endpoints"}}), "endpoints"),
            (json!({"profiles": [{}, {}]}), "two profiles"),
            (json!({"profiles": [{"schedulerName": "a\"b"}]}), "lower-case"),
            (plugins(json!({"permit": {"enabled": [{"name": "Coscheduling"}]}})), "Coscheduling"),
            (
                plugins(json!({"preBind": {"disabled": [{"name": "VolumeBinding"}]}})),
                "VolumeBinding at preBind",
            ),
            (plugins(json!({"multiPoint": {"disabled": [{"name": "*"}]}})), "PrioritySort"),
            (plugins(json!({"scores": {}})), "did you mean score"),
        ] {
            let problem = read(fields).unwrap_err().to_string();
            assert!(problem.contains(named), "{problem}");
        }
    }
}
