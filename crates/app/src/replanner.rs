//! Answers the executor's questions in the middle of a pool migration.

use std::collections::BTreeSet;

use refit_engine::Config;
use refit_executor::{ReplanError, Replanner};
use refit_model::drain;
use refit_model::journal::SchedulerSettings;
use refit_model::objects::Node;
use refit_model::plan::Plan;
use refit_model::snapshot::Snapshot;
use refit_planner::scheduling::Cluster;

pub(crate) struct Planner;

impl Replanner for Planner {
    fn plan_drain(
        &self,
        snapshot: Snapshot,
        settings: SchedulerSettings,
        nodes: &BTreeSet<String>,
        options: &drain::Options,
    ) -> Result<Plan, ReplanError> {
        Ok(refit_planner::drain::plan(cluster(snapshot, settings)?, nodes, options)?)
    }

    fn nodes_needed(
        &self,
        snapshot: Snapshot,
        settings: SchedulerSettings,
        old: &BTreeSet<String>,
        new: &BTreeSet<String>,
        options: &drain::Options,
    ) -> Result<u32, ReplanError> {
        Ok(refit_planner::pool::nodes_needed(cluster(snapshot, settings)?, old, new, options)?)
    }

    fn nodes_to_remove(
        &self,
        nodes: &[&Node],
        count: usize,
        busy: &BTreeSet<String>,
    ) -> BTreeSet<String> {
        refit_planner::pool::nodes_to_remove(nodes, count, busy)
    }
}

fn cluster(snapshot: Snapshot, settings: SchedulerSettings) -> Result<Cluster, ReplanError> {
    let SchedulerSettings { config, kube_version, feature_gates } = settings;
    let config = config.as_ref().map(Config::from_object).transpose()?.unwrap_or_default();
    Ok(Cluster {
        snapshot,
        config,
        release: kube_version,
        gates: feature_gates,
        ..Cluster::default()
    })
}
