//! `refit advise nodes`

use refit_advisor::cost::Costs;
use refit_client::Api;
use refit_model::snapshot::Snapshot;
use refit_model::usage::Usage;
use refit_planner::scheduling::Cluster;

use crate::commands::cloud::Pools;
use crate::exit::Result;
use crate::flags::Globals;

#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) async fn run(_globals: &Globals, _args: &Args) -> Result {
    todo!()
}

#[derive(clap::Args)]
pub(super) struct NodeFlags {}

impl NodeFlags {
    pub(super) fn is_given(&self) -> bool {
        false
    }

    pub(super) async fn costs(
        &self,
        _: &Globals,
        _: Option<&Api>,
        _: &Cluster,
        _: Snapshot,
        _: &Usage,
    ) -> Result<(Costs, Pools)> {
        todo!()
    }
}
