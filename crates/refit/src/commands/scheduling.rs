//! Flags for commands that simulate scheduling: where the cluster is read from, and how its
//! scheduler is configured.

use std::path::PathBuf;

pub(super) use refit_app::PodDetail as Pods;
use refit_app::load_cluster_with;
use refit_client::Api;
use refit_engine::Config;
use refit_model::journal::SchedulerSettings;
use refit_model::objects::Pod;
use refit_model::{Features, words};
use refit_planner::scheduling::Cluster;
use serde_json::json;

use crate::exit::{Error, Result};
use crate::flags::{Globals, SourceFlags};

#[derive(clap::Args)]
pub(super) struct ClusterFlags {
    #[command(flatten)]
    pub input: SourceFlags,
    /// The scheduler's KubeSchedulerConfiguration [default: the default profile]
    #[arg(long, value_name = "FILE")]
    scheduler_config: Option<PathBuf>,
    /// Simulate this Kubernetes version, like 1.35 [default: the cluster's]
    #[arg(long, value_name = "VERSION")]
    kube_version: Option<String>,
    /// The scheduler's feature gates, like DRADeviceTaints=true [default: the API server's, or the release's]
    #[arg(long, value_name = "GATES", value_delimiter = ',', value_parser = gate)]
    feature_gates: Vec<(String, bool)>,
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
        self.read_inspecting(globals, keep, |_| {}).await
    }

    /// Shows each pod to `inspect` before it is interned.
    pub(super) async fn read_inspecting(
        &self,
        globals: &Globals,
        keep: Pods,
        inspect: impl FnMut(&Pod),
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
        let api = self.input.connect(globals).await?;
        let (source, namespace) =
            (self.input.source(api.as_ref()), globals.namespace(api.as_ref()));
        let cluster = load_cluster_with(source, namespace, keep, inspect).await?;
        let (release, gates) = (settings.kube_version.clone(), settings.feature_gates.clone());
        Ok((Cluster { config, release, gates, ..cluster }, api, settings))
    }
}

/// Users paste kube-scheduler's whole flag, so an unknown gate is an error only if it looks like a
/// typo for a known one.
pub(super) fn gate(pair: &str) -> std::result::Result<(String, bool), String> {
    let (name, state) = pair.trim().split_once('=').ok_or("write it like DRADeviceTaints=true")?;
    let is_typo = |known: &str| {
        known != name && (known.eq_ignore_ascii_case(name) || words::is_one_slip_from(name, known))
    };
    match Features::gate_names()
        .find(|known| is_typo(known))
        .filter(|_| Features::gate_names().all(|known| known != name))
    {
        Some(meant) => Err(format!("did you mean {meant}?")),
        None => Ok((name.to_owned(), state.parse().map_err(|_| "a gate is true or false")?)),
    }
}
