//! `refit drain`

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use refit_executor::NodeCommand;
use refit_model::drain::{Eviction, Maintenance, Options, PendingPods};
use refit_model::duration;
use refit_model::objects::Selector;
use refit_model::snapshot::Snapshot;
use refit_planner::scheduling::node_name;
use refit_planner::{drain, select_nodes};

use super::scheduling::{ClusterFlags, Pods};
use crate::exit::{Error, Result};
use crate::flags::{self, Globals, RunFlags};
use crate::flow::Flow;

/// Long enough for `shutdown -r`, which waits a minute, to stop the kubelet.
const REBOOT_WAIT_SECONDS: u32 = 75;
const HOUR: u32 = 3600;

#[derive(clap::Args)]
#[command(
    after_help = "A Deployment's pod leaves its Services before it is evicted, so no new connection fails. Requests can\n\
        still fail on kept-alive connections, and to a pod with no preStop hook whose labels cannot change, such\n\
        as a StatefulSet's. A Recreate Deployment of several replicas briefly has an extra pod. The plan names\n\
        each case.\n\n\
        Examples:\n  refit drain node-7\n  refit drain -l agentpool=old --delete-emptydir-data\n  \
        refit drain -l agentpool=general --rolling --exec 'ssh $REFIT_NODE sudo ./patch-and-reboot'"
)]
pub(crate) struct Args {
    /// The nodes, which are all cordoned first unless --rolling takes them in this order
    #[arg(
        value_name = "NODE",
        value_delimiter = ',',
        required_unless_present = "selector",
        conflicts_with = "selector"
    )]
    nodes: Vec<String>,
    /// Select the nodes by label
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    #[command(flatten)]
    rolling: RollingFlags,
    /// Let a pod that fits no other node stay Pending until its own is uncordoned
    #[arg(long)]
    allow_pending: bool,
    /// Stop this workload's pods, even its last, before their replacements start; may be repeated
    #[arg(long, value_name = "KIND/NAME", value_delimiter = ',')]
    stop_first: Vec<String>,
    #[command(flatten)]
    moving: MoveFlags,
    /// Move only the pods that match
    #[arg(long, value_name = "SELECTOR", conflicts_with = "rolling")]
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

#[derive(clap::Args)]
struct RollingFlags {
    /// Take the nodes in turn, and uncordon each before going on
    #[arg(long)]
    rolling: bool,
    /// With --rolling, take up to this many nodes in one turn [default: 1]
    #[arg(long, value_name = "N", requires = "rolling", value_parser = flags::unsigned(1..=5000))]
    max_unavailable: Option<u32>,
    /// With --rolling, run this in your shell while each node is empty, with its name in `$REFIT_NODE`
    #[arg(long, value_name = "COMMAND", requires = "rolling", value_parser = shell_command)]
    exec: Option<String>,
    /// How long after --exec a reboot may still begin; 0 if the command never reboots [default: 75s]
    #[arg(long, value_name = "DURATION", requires = "exec", value_parser = whole_seconds)]
    reboot_wait: Option<u32>,
    /// With --rolling, stop if one turn takes longer [default: 2h, or 26h with --wait-for-jobs]
    #[arg(long, value_name = "DURATION", requires = "rolling", value_parser = positive_seconds)]
    turn_timeout: Option<u32>,
}

impl RollingFlags {
    fn max_unavailable(&self) -> NonZeroUsize {
        self.max_unavailable
            .and_then(|it| NonZeroUsize::new(it as usize))
            .unwrap_or(NonZeroUsize::MIN)
    }

    fn maintenance(&self, options: &Options) -> Result<Maintenance> {
        let reboot_wait_seconds = self.reboot_wait.unwrap_or(REBOOT_WAIT_SECONDS);
        let default_timeout = if options.wait_for_jobs { 26 * HOUR } else { 2 * HOUR };
        let turn_timeout_seconds = self.turn_timeout.unwrap_or(default_timeout);
        if self.reboot_wait.is_some_and(|wait| wait >= turn_timeout_seconds) {
            return Err(Error::bad_input("--reboot-wait must be shorter than --turn-timeout"));
        }
        Ok(Maintenance {
            runs_command: self.exec.is_some(),
            reboot_wait_seconds,
            turn_timeout_seconds,
        })
    }
}

/// An empty command is most likely an unset variable, and would succeed on every node.
pub(super) fn shell_command(line: &str) -> std::result::Result<String, &'static str> {
    if line.trim().is_empty() { Err("the command is empty") } else { Ok(line.to_owned()) }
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

fn positive_seconds(text: &str) -> std::result::Result<u32, String> {
    flags::positive_duration(text).and_then(|_| whole_seconds(text))
}

impl MoveFlags {
    pub(super) fn options(&self) -> Options {
        Options {
            allow_downtime: self.allow_downtime,
            force: self.force,
            delete_local_data: self.delete_emptydir_data,
            ignore_do_not_evict: self.ignore_do_not_evict,
            wait_for_jobs: self.wait_for_jobs,
            eviction: Eviction {
                grace_seconds: self.grace_period.and_then(|seconds| seconds.try_into().ok()),
                bypasses_budgets: self.disable_eviction,
                stuck_after_seconds: self
                    .skip_wait_for_delete_timeout
                    .filter(|seconds| *seconds > 0),
                deregistration_seconds: self.deregistration_delay,
            },
            ..Options::default()
        }
    }
}

pub(super) async fn run(globals: &Globals, args: &Args) -> Result {
    if args.selector.as_ref().is_some_and(Selector::is_empty) {
        return Err(Error::bad_input("an empty selector would drain every node; name a label"));
    }
    let (cluster, api, scheduler) = args.cluster.read_with_settings(globals, Pods::Whole).await?;
    let mut names: Vec<String> = args.nodes.iter().map(|name| node_name(name).to_owned()).collect();
    let nodes = select_nodes(&cluster.snapshot, &names, args.selector.as_ref())
        .map_err(Error::bad_input)?;
    let stop_first = args.stop_first.iter().map(|argument| {
        drain::find_workload(&cluster.snapshot, &nodes, globals.namespace.as_deref(), argument)
            .map_err(Error::bad_input)
    });
    let options = Options {
        pod_selector: args.pod_selector.clone(),
        pending: if args.allow_pending { PendingPods::Allowed } else { PendingPods::Refused },
        stop_first: stop_first.collect::<Result<_>>()?,
        ..args.moving.options()
    };

    let command = args.rolling.exec.as_ref().map(|line| NodeCommand::new(line, &[]));
    let mut flow = Flow::new(globals, &args.run, api.as_ref());
    let plan = if args.rolling.rolling {
        let mut seen = BTreeSet::new();
        names.retain(|name| seen.insert(name.clone()));
        if names.is_empty() {
            names = drain::emptiest_first(&cluster.snapshot, &nodes);
        }
        flow = flow.with_scheduler(scheduler).with_node_command(command.as_ref());
        let maintenance = args.rolling.maintenance(&options)?;
        drain::plan_rolling(cluster, &names, args.rolling.max_unavailable(), maintenance, &options)
    } else {
        drain::plan_or_suggest_rolling(cluster, &nodes, &options)
    };
    flow.carry_out(&Snapshot::default(), plan.map_err(Error::bad_input)?, None).await
}
