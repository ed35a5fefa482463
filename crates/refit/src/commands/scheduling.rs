//! What `explain`, `simulate` and `drain` share: reading a whole cluster, and saying how it schedules.

use std::path::PathBuf;

use refit_client::{Api, SnapshotLoader};
use refit_engine::{Config, PodTable};
use refit_model::journal::SchedulerSettings;
use refit_model::objects::PodSamples;
use refit_model::{Features, Kind, words};
use refit_planner::scheduling::Cluster;
use serde_json::json;

use crate::exit::{Error, Result};
use crate::flags::Globals;

#[derive(clap::Args)]
pub(super) struct ClusterFlags {
    /// Use a snapshot (a file, a folder or -) in place of the cluster
    #[arg(long, value_name = "PATH")]
    pub from: Option<PathBuf>,
    /// The scheduler's KubeSchedulerConfiguration [default: the default profile]
    #[arg(long, value_name = "FILE")]
    scheduler_config: Option<PathBuf>,
    /// Follow this release, like 1.35 [default: the cluster's]
    #[arg(long, value_name = "VERSION")]
    kube_version: Option<String>,
    /// The scheduler's gates, like DRADeviceTaints=true [default: the API server's, or the release's]
    #[arg(long, value_name = "GATES", value_delimiter = ',', value_parser = gate)]
    feature_gates: Vec<(String, bool)>,
}

/// How much of each pod is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pods {
    /// What scheduling needs, which is far less.
    Interned,
    Whole,
}

impl ClusterFlags {
    /// Also returns the connection, unless the cluster is a file.
    pub(super) async fn read(
        &self,
        globals: &Globals,
        keep: Pods,
    ) -> Result<(Cluster, Option<Api>)> {
        let (cluster, api, _) = self.read_with_settings(globals, keep).await?;
        Ok((cluster, api))
    }

    /// For an operation that plans again as it goes, and so keeps these flags in its journal.
    pub(super) async fn read_with_settings(
        &self,
        globals: &Globals,
        keep: Pods,
    ) -> Result<(Cluster, Option<Api>, SchedulerSettings)> {
        let mut settings = SchedulerSettings {
            config: None,
            kube_version: self.kube_version.clone(),
            feature_gates: self.feature_gates.iter().cloned().collect(),
        };
        let mut config = Config::default();
        if let Some(path) = &self.scheduler_config {
            let document = refit_files::read_document(path)?;
            config = Config::from_object(&document)
                .map_err(|problem| Error::bad_input(format!("{}: {problem}", path.display())))?;
            settings.config =
                Some(json!({"kind": document["kind"], "profiles": document["profiles"]}));
        }
        let (mut pods, mut whole) = (PodTable::default(), Vec::new());
        let mut samples = PodSamples::default();
        let take = |pod| match keep {
            Pods::Whole => whole.push(pod),
            Pods::Interned => {
                samples.add(&pod);
                pods.insert(pod);
            }
        };
        let api = if self.from.is_some() { None } else { Some(globals.connect().await?) };
        let mut snapshot = match (&api, &self.from.clone().unwrap_or_default()) {
            (None, path) if keep == Pods::Whole => refit_files::read_snapshot(path)?,
            (None, path) => refit_files::read_snapshot_with(path, take)?,
            (Some(api), _) => {
                let mut gatherer = SnapshotLoader::new(api).await?;
                // With rights in one namespace nothing can be told, but the pod at least is found.
                let scope = (!gatherer.may_list_everywhere(Kind::Pod).await?)
                    .then(|| globals.namespace(Some(api)));
                gatherer.read_everything(scope, take).await?
            }
        };
        snapshot.pods.append(&mut whole);
        snapshot.pod_samples = samples;
        let (release, gates) = (settings.kube_version.clone(), settings.feature_gates.clone());
        Ok((Cluster { snapshot, pods, config, release, gates }, api, settings))
    }
}

/// A scheduler's whole flag can be pasted in, so a gate that is of no account is no error unless it
/// looks like a slip for one that is.
pub(super) fn gate(pair: &str) -> std::result::Result<(String, bool), String> {
    let (name, state) = pair.trim().split_once('=').ok_or("write it like DRADeviceTaints=true")?;
    let is_slip = |known: &str| {
        known != name && (known.eq_ignore_ascii_case(name) || words::is_one_slip_from(name, known))
    };
    match Features::gate_names()
        .find(|known| is_slip(known))
        .filter(|_| Features::gate_names().all(|known| known != name))
    {
        Some(meant) => Err(format!("did you mean {meant}?")),
        None => Ok((name.to_owned(), state.parse().map_err(|_| "a gate is true or false")?)),
    }
}
