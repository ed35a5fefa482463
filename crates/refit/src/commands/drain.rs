//! `refit drain`

use refit_model::drain::{Eviction, Options};
use refit_model::duration;
use refit_model::objects::Selector;
use refit_model::snapshot::Snapshot;
use refit_planner::{drain, select_nodes};

use super::scheduling::{ClusterFlags, Pods};
use super::targets;
use crate::exit::{Error, Result};
use crate::flags::{Globals, RunFlags};
use crate::flow::Flow;

#[derive(clap::Args)]
#[command(
    after_help = "A Deployment's pod leaves its Services before it is evicted, so no new connection fails. Requests can\n\
        still fail on kept-alive connections, and to a pod with no preStop hook whose labels cannot change, such\n\
        as a StatefulSet's. A Recreate Deployment of several replicas briefly has an extra pod. The plan names\n\
        each case.\n\n\
        Examples:\n  refit drain node-7\n  refit drain -l agentpool=old --delete-emptydir-data"
)]
pub(crate) struct Args {
    /// The nodes, which are all cordoned first
    #[arg(value_name = "NODE", required_unless_present = "selector", conflicts_with = "selector")]
    nodes: Vec<String>,
    /// Select the nodes by label
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    #[command(flatten)]
    moving: MoveFlags,
    /// Move only the pods that match
    #[arg(long, value_name = "SELECTOR")]
    pod_selector: Option<Selector>,
    /// Accepted as in kubectl drain; DaemonSet pods always stay
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "true")]
    ignore_daemonsets: Option<bool>,
    /// Accepted for compatibility with kubectl drain, and ignored
    #[arg(long, hide = true)]
    chunk_size: Option<u32>,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    run: RunFlags,
}

/// For every command that empties nodes.
#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub(super) struct MoveFlags {
    /// Allow a workload's last ready pod to stop before its replacement starts
    #[arg(long)]
    allow_downtime: bool,
    /// Let Jobs' pods finish instead of evicting them
    #[arg(long)]
    wait_for_jobs: bool,
    /// Also move pods that are annotated against eviction
    #[arg(long)]
    ignore_do_not_evict: bool,
    /// Also remove pods that no controller would recreate
    #[arg(long)]
    force: bool,
    /// Also move pods whose emptyDir, ephemeral or hostPath data is then lost
    #[arg(long)]
    delete_emptydir_data: bool,
    /// Give each pod this long to stop; if negative, use its own grace period
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    grace_period: Option<i32>,
    /// Delete pods instead of evicting them, which bypasses PodDisruptionBudgets
    #[arg(long)]
    disable_eviction: bool,
    /// Stop waiting for a pod whose deletionTimestamp is this long past
    #[arg(long, value_name = "SECONDS")]
    skip_wait_for_delete_timeout: Option<u32>,
    /// How long a pod keeps running after it leaves its Services; with 0 it stays in them until evicted [default: 5s, or 30s behind a cloud load balancer or a headless Service]
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    deregistration_delay: Option<u32>,
}

fn whole_seconds(text: &str) -> std::result::Result<u32, String> {
    let seconds =
        duration::parse(text).map_err(|error| error.to_string())?.as_millis().div_ceil(1000);
    seconds.try_into().map_err(|_| "that is too long".to_owned())
}

impl MoveFlags {
    pub(super) fn options(&self) -> Options {
        Options {
            allow_downtime: self.allow_downtime,
            force: self.force,
            delete_local_data: self.delete_emptydir_data,
            ignore_do_not_evict: self.ignore_do_not_evict,
            wait_for_jobs: self.wait_for_jobs,
            pod_selector: None,
            eviction: Eviction {
                grace_seconds: self.grace_period.and_then(|seconds| seconds.try_into().ok()),
                bypasses_budgets: self.disable_eviction,
                stuck_after_seconds: self
                    .skip_wait_for_delete_timeout
                    .filter(|seconds| *seconds > 0),
                deregistration_seconds: self.deregistration_delay,
            },
        }
    }
}

pub(super) async fn run(globals: &Globals, args: &Args) -> Result {
    if args.selector.as_ref().is_some_and(Selector::is_empty) {
        return Err(Error::bad_input("an empty selector would drain every node; name a label"));
    }
    let (cluster, api) = args.cluster.read(globals, Pods::Whole).await?;
    let names: Vec<String> =
        args.nodes.iter().map(|name| targets::node_name(name).to_owned()).collect();
    let nodes = select_nodes(&cluster.snapshot, &names, args.selector.as_ref())
        .map_err(Error::bad_input)?;
    let options = Options { pod_selector: args.pod_selector.clone(), ..args.moving.options() };
    let plan = drain::plan(cluster, &nodes, &options).map_err(Error::bad_input)?;
    Flow::new(globals, &args.run, api.as_ref()).carry_out(&Snapshot::default(), plan, None).await
}
