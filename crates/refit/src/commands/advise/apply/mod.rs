//! `--apply`, `--write` and `--check` of `refit advise` and `refit advise nodes`.

mod flags;

use refit_advisor::nodes::NodeAdvice;
use refit_advisor::sizes::Advice;
use refit_app::Planning;
use refit_client::Api;
use refit_model::journal::SchedulerSettings;
use refit_model::usage::Usage;
use refit_planner::scheduling::Cluster;
use serde_json::Value;

pub(super) use self::flags::{ApplyFlags, NodeApplyFlags};
use super::nodes::NodeFlags;
use crate::commands::cloud::Pools;
use crate::exit::Result;
use crate::flags::Globals;

/// What `refit advise` has found.
pub(super) struct Advised<'a> {
    pub api: Option<&'a Api>,
    pub planning: Planning<'a>,
    pub advice: &'a Advice,
    pub usage: &'a Usage,
    pub nodes: Option<Nodes<'a>>,
    /// The advice as JSON.
    pub document: Value,
}

/// The advice on nodes, for the cluster with every advised size.
pub(super) struct Nodes<'a> {
    pub flags: &'a NodeFlags,
    pub advice: &'a NodeAdvice,
    pub pools: Pools,
}

/// What `refit advise nodes` has found.
pub(super) struct NodesAdvised<'a> {
    pub api: Option<&'a Api>,
    pub cluster: Cluster,
    pub scheduler: SchedulerSettings,
    pub advice: &'a NodeAdvice,
    pub pools: Pools,
}

pub(super) async fn run(_: &Globals, _: &ApplyFlags, _: Advised<'_>) -> Result {
    todo!()
}

pub(super) async fn run_nodes(_: &Globals, _: &NodeApplyFlags, _: NodesAdvised<'_>) -> Result {
    todo!()
}
