//! `--apply`, `--write` and `--check` of `refit advise` and `refit advise nodes`.

mod flags;
mod nodes;
mod sources;

use refit_advisor::nodes::NodeAdvice;
use refit_advisor::sizes::Advice;
use refit_app::{Planning, WriteBack, WriteBacks};
use refit_client::Api;
use refit_model::journal::SchedulerSettings;
use refit_model::plan::{Change, Finding, Plan, Verdict};
use refit_model::snapshot::Snapshot;
use refit_model::usage::Usage;
use refit_model::{Code, words};
use refit_planner::scheduling::Cluster;
use refit_planner::{expand, pool, resize};
use serde_json::{Value, json};

pub(super) use self::flags::{ApplyFlags, NodeApplyFlags};
use self::nodes::NodePlan;
use self::sources::Sources;
use super::nodes::NodeFlags;
use crate::commands::cloud::Pools;
use crate::exit::{Exit, Result};
use crate::flags::Globals;
use crate::flow::Flow;
use crate::output;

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

/// The advice on workloads and volumes that is still to be followed, and why the rest is not.
struct Wanted {
    resizes: Vec<resize::Request>,
    expansions: Vec<expand::Request>,
    left_out: Vec<Finding>,
}

pub(super) async fn run(globals: &Globals, flags: &ApplyFlags, advised: Advised<'_>) -> Result {
    let Advised { api, mut planning, advice, usage, nodes, document } = advised;
    let mut wanted = Wanted::of(&planning.snapshot, advice);
    if !flags.common.apply && flags.write.path().is_none() {
        let differing = wanted.len() + wanted.left_out.len();
        let is_known = advice.findings.unknowns.is_empty();
        return Ok(check(globals, &document, (differing, is_known), nodes.map(|it| it.advice)));
    }
    if !flags.grow_volumes {
        wanted.leave_out_volumes(if flags.common.apply { "" } else { "--apply " });
    }
    let sources = Sources::read(flags, api, globals.scope(api), advice).await?;
    let flow = Flow::new(globals, &flags.common.run, api)
        .with_commit(flags.commit()?)
        .after_advice(document);
    if !flags.common.apply {
        let snapshot = &planning.snapshot;
        let (files, mut plan) = sources.prepare(snapshot, &mut wanted).await?;
        let changes = resize::template_changes(snapshot, &wanted.resizes, flags.options());
        plan.changes.extend(changes.into_iter().map(Change::Resize));
        plan.left_out.extend(wanted.left_out);
        return flow.for_files_only().carry_out(snapshot, plan, files.as_deref()).await;
    }

    let (mut plan, files) = wanted.plan(flags, api, &mut planning, &sources).await?;
    let mut nodes = nodes.filter(|_| !flags.keep_nodes && plan.verdict() != Verdict::Blocked);
    let mut node_plan = NodePlan::default();
    if let Some(Nodes { flags: search, advice: with_every_saving, pools }) = &mut nodes {
        let mut snapshot = planning.snapshot.clone();
        resize::assume(&mut snapshot, &wanted.resizes);
        pool::assume_moves(&mut snapshot, &plan);
        let mut revised = None;
        if wanted.resizes.len() < advice.workloads.iter().filter(|it| it.is_changed()).count() {
            let today = Cluster { snapshot: planning.snapshot.clone(), ..Cluster::default() };
            let (costs, read) = search.costs(globals, api, &today, snapshot.clone(), usage).await?;
            (revised, *pools) = (Some(costs.nodes), read);
        }
        let cluster = Cluster { snapshot, ..Cluster::default() };
        let advice = revised.as_ref().unwrap_or(with_every_saving);
        node_plan = nodes::plan(&flags.common, api, &cluster, advice, pools).await?;
    }
    let NodePlan { plan: of_nodes, files: of_pools, cloud, remainder } = node_plan;
    plan.then(of_nodes);
    let files = WriteBacks::of(files.into_iter().chain(of_pools));
    let flow = flow.with_sync(&flags.sync).with_cloud(cloud).with_remainder(remainder);
    flow.reviewed().carry_out(&planning.snapshot, plan, files.as_ref().map(|it| it as _)).await
}

pub(super) async fn run_nodes(
    globals: &Globals,
    flags: &NodeApplyFlags,
    NodesAdvised { api, cluster, scheduler, advice, pools }: NodesAdvised<'_>,
) -> Result {
    if !flags.apply {
        return Ok(check(globals, &json!(advice), (0, true), Some(advice)));
    }
    let NodePlan { plan, files, cloud, remainder } =
        nodes::plan(flags, api, &cluster, advice, &pools).await?;
    Flow::new(globals, &flags.run, api)
        .after_advice(json!(advice))
        .with_commit(flags.commit()?)
        .with_cloud(cloud)
        .with_scheduler(scheduler)
        .with_remainder(remainder)
        .reviewed()
        .carry_out(&cluster.snapshot, plan, files.as_deref())
        .await
}

/// The answer to `--check` alone: whether the cluster is known to be as advised.
fn check(
    globals: &Globals,
    document: &Value,
    (differing, is_known): (usize, bool),
    nodes: Option<&NodeAdvice>,
) -> Exit {
    output::print(globals.output, document, String::new);
    let reason = if differing > 0 {
        format!("a change is advised for {}", words::count(differing, "object"))
    } else if nodes.is_some_and(|it| !it.changes_nothing()) {
        "other nodes are advised".to_owned()
    } else if !is_known || nodes.is_some_and(|it| it.verdict != Verdict::Works) {
        "cannot tell whether the sizes are right".to_owned()
    } else {
        return Exit::Done;
    };
    output::progress(&format!("Check failed: {reason}."));
    Exit::Blocked
}

impl Wanted {
    fn of(snapshot: &Snapshot, advice: &Advice) -> Self {
        let (resizes, left_out) = refit_app::resize_requests(advice);
        Self { resizes, expansions: refit_app::expand_requests(snapshot, advice), left_out }
    }

    fn len(&self) -> usize {
        self.resizes.len() + self.expansions.len()
    }

    fn leave_out_volumes(&mut self, other_flags: &str) {
        self.left_out.extend(self.expansions.drain(..).map(|request| {
            let message = "its volume should grow, which can never be taken back";
            Finding::new(Code::Irreversible, request.target.object(), message)
                .fix(format!("add {other_flags}--grow-volumes"))
        }));
    }

    /// Leaving one workload out can undo the proof of another's edit, so both are repeated until they agree.
    async fn plan(
        &mut self,
        flags: &ApplyFlags,
        api: Option<&Api>,
        planning: &mut Planning<'_>,
        sources: &Sources<'_>,
    ) -> Result<(Plan, Option<Box<dyn WriteBack>>)> {
        let (options, suspend_sync) = (flags.options(), flags.sync.suspend_sync);
        let growth = expand::Options { allow_restart: flags.allow_restart, allow_jump: false };
        planning.read_for_resize(&self.resizes).await?;
        let unsuited = resize::unsuited_to_a_batch(&planning.snapshot, &self.resizes, options);
        self.left_out.extend(resize::leave_out(&planning.snapshot, &mut self.resizes, &unsuited));
        loop {
            let (files, mut plan) = sources.prepare(&planning.snapshot, self).await?;
            let written = self.len();
            plan.then(
                planning.resize_what_can_be(api, &mut self.resizes, options, suspend_sync).await?,
            );
            plan.then(
                planning
                    .expand_what_can_be(api, &mut self.expansions, growth, suspend_sync)
                    .await?,
            );
            self.left_out.extend(std::mem::take(&mut plan.left_out).into_iter().map(with_own_fix));
            if files.is_none() || self.len() == written {
                plan.left_out.extend(self.left_out.drain(..));
                return Ok((plan, files));
            }
        }
    }
}

/// The planners' fixes are for the commands that take an amount, and this one takes none.
fn with_own_fix(found: Finding) -> Finding {
    let command = match found.code {
        Code::LargeJump => "refit expand",
        code if code != Code::MissingRight && found.fix.starts_with("ask for") => "refit resize",
        _ => return found,
    };
    Finding { fix: format!("use `{command}`, and {}", found.fix), ..found }
}
