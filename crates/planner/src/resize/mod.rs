//! Plans a change of cpu and memory for pods and workloads.
//!
//! Each object is first checked for an in-place resize. With `--allow-restart`, a problem that
//! prevents only that leads to an ordinary rollout. A problem that prevents both is a blocker.

mod amount;
mod api_rules;
mod assume;
mod held;
mod hpa;
mod index;
mod jobs;
mod kubelet_rules;
mod left_out;
mod limit_range;
mod node_room;
mod outcome;
mod pod_level;
mod quota;
mod request;
mod resize_target;
mod restarts;
mod rollout;
mod startup_sizes;
mod undo;
mod unfinished_rollout;
mod unit_typos;
mod warnings;
mod waves;
mod workload_rules;

pub use amount::{Amount, AmountError};
pub use assume::assume;
pub use held::finish_held;
pub use hpa::hpa_edits;
pub use hpa::{equivalent_targets, requested as requested_for_hpa};
pub use left_out::{leave_out, unsuited_to_a_batch};
pub use outcome::template_changes;
pub(crate) use request::resolve;
pub use request::{Options, RelativeAmountError, Request, RequestError};
pub use rollout::surge as rollout_surge;
pub(crate) use rollout::{
    has_downtime as rollout_has_downtime, starts_first as rollout_starts_first,
};
pub use undo::undo;
pub use waves::plan_in_waves;

use std::collections::BTreeSet;

use refit_engine::PodTable;
use refit_model::objects::{Pod, Qos};
use refit_model::plan::{self, Finding, Findings, Plan};
use refit_model::resize::Method;
use refit_model::snapshot::{NodeQuestions, Snapshot};
use refit_model::{Code, Kind};

use self::index::ResizeIndex;
use self::node_room::NodeRoom;
use self::outcome::Tasks;
use self::resize_target::ResizeTarget;
use crate::coverage::note_gaps;
use crate::drain;
use crate::fixes;
use crate::quota::QuotaLedger;
use crate::simulator::{Simulator, SimulatorError, cluster_ref};

/// What must be read about nodes before [`plan`] can judge these requests.
pub fn node_questions(snapshot: &Snapshot, requests: &[Request]) -> NodeQuestions {
    let (index, mut questions) = (ResizeIndex::new(snapshot), NodeQuestions::default());
    for target in requests.iter().filter_map(|request| ResizeTarget::find(&index, request)) {
        for resize in target.changing().filter(|resize| resize.pod.is_scheduled()) {
            let (spec, node) = (&resize.pod.spec, &resize.pod.spec.node_name);
            questions.room.insert(node.clone());
            if spec.qos() == Qos::Guaranteed {
                questions.kubelet_settings.insert(node.clone());
            }
            if resize.changes.tightened_in(spec).next().is_some() {
                questions.memory_use.insert(node.clone());
            }
        }
    }
    questions
}

pub fn plan(snapshot: &Snapshot, requests: &[Request], options: Options) -> Plan {
    let mut plan = Plan::default();
    let (index, mut targets) = (ResizeIndex::new(snapshot), Vec::new());
    for request in requests {
        match ResizeTarget::find(&index, request) {
            Some(mut target) => {
                target.reverted_by.take_if(|_| options.force_template);
                let unsticks_rollout = target.unsticks_rollout();
                if let Some(rollout) = &mut target.rollout {
                    rollout.takeover.unsticks_rollout = unsticks_rollout;
                }
                startup_sizes::mark_renewed(&mut target, options);
                targets.push(target)
            }
            None => plan.findings.blockers.push(Finding::not_found(request.target.object())),
        }
    }
    put_shrinks_first(&mut targets);

    let mut planner = Planner::new(snapshot, options);
    let mut tasks = Tasks::new(options);
    let resized: Vec<&Pod> = targets.iter().flat_map(|it| &it.pods).map(|it| it.pod).collect();
    // Each target is dropped in turn, so that the plan can take its memory.
    for target in targets {
        let (method, mut findings) = planner.evaluate(&target);
        let hpas = hpa::plan(snapshot, &target, options, &mut findings);
        let change = outcome::change(&target, method, hpas.forecasts, &findings);
        plan.changes.push(plan::Change::Resize(change));
        plan.findings.append(findings);
        tasks.add(&target, method, hpas.changes);
    }
    for (namespace, task) in tasks.finish() {
        plan.add_task(&namespace, plan::Task::Resize(task));
    }
    if planner.needs_room {
        let mut moves = make_room(snapshot, &planner.room, &resized, options);
        moves.append(plan);
        plan = moves;
    }
    // The simulator's own fix is --kube-version, which no command that resizes has.
    fixes::reword(&mut plan.findings.warnings, |found| {
        (found.code == Code::UnknownVersion && !found.fix.is_empty())
            .then(|| "take the snapshot with `refit snapshot`".to_owned())
    });
    plan
}

/// Plans the moves that free what the nodes lack.
fn make_room(snapshot: &Snapshot, room: &NodeRoom, resized: &[&Pod], options: Options) -> Plan {
    let resized = resized.iter().map(|pod| pod.key());
    let (resized, shortfalls): (BTreeSet<_>, _) = (resized.collect(), room.shortfalls());
    let attempt = |delete_local_data| {
        let moving = drain::Options { delete_local_data, ..<_>::default() };
        drain::make_room(snapshot, PodTable::default, &shortfalls, &resized, &moving)
    };
    let mut moves = attempt(options.delete_local_data).unwrap_or_else(|reason| {
        let mut blocked = Plan::default();
        let message = format!("no room can be made: {reason}");
        blocked.findings.blockers.push(Finding::new(Code::NodeRoom, cluster_ref(), message));
        blocked
    });
    if !moves.findings.blockers.is_empty()
        && !options.delete_local_data
        && attempt(true).is_ok_and(|trial| trial.findings.blockers.is_empty())
    {
        fixes::reword(&mut moves.findings.blockers, |_| {
            Some("ask for less, or add --delete-emptydir-data to move pods that lose their local data".to_owned())
        });
    }
    moves
}

/// Sorts into execution order, so that a shrink frees room for a later growth. Namespaces run one
/// after another. The single pods of a namespace share one task, so they stay together.
fn put_shrinks_first(targets: &mut [ResizeTarget]) {
    let growing: BTreeSet<String> = targets
        .iter()
        .filter(|target| target.grows())
        .map(|target| target.object.namespace.clone())
        .collect();
    targets.sort_by_cached_key(|target| {
        let rank = match (target.grows(), target.workload.is_some()) {
            (false, true) => 0,
            (false, false) => 1,
            (true, false) => 2,
            (true, true) => 3,
        };
        let namespace = &target.object.namespace;
        (growing.contains(namespace), namespace.clone(), rank)
    });
}

struct Planner<'a> {
    snapshot: &'a Snapshot,
    options: Options,
    room: NodeRoom<'a>,
    quotas: QuotaLedger,
    /// Built for the first rollout, as most plans have none.
    simulator: Option<Result<Simulator<'a>, SimulatorError>>,
    needs_room: bool,
}

impl<'a> Planner<'a> {
    fn new(snapshot: &'a Snapshot, options: Options) -> Self {
        let (room, quotas) = (NodeRoom::new(snapshot), QuotaLedger::default());
        Self { snapshot, options, room, quotas, simulator: None, needs_room: false }
    }

    fn evaluate(&mut self, target: &ResizeTarget<'a>) -> (Method, Findings) {
        let (snapshot, mut findings) = (self.snapshot, Findings::default());
        if target.is_unchanged() {
            return (Method::Unchanged, findings);
        }
        let checked = [Kind::Pod, Kind::LimitRange, Kind::ResourceQuota];
        note_gaps(snapshot, &checked, &target.object, &mut findings);
        if !target.is_held {
            workload_rules::check(target, &mut findings);
        }
        api_rules::check_validity(target, &mut findings);
        limit_range::check_bounds(snapshot, target, &mut findings);

        let mut in_place = Findings::default();
        api_rules::check_in_place(snapshot, target, &mut in_place);
        limit_range::check_injection(snapshot, target, &mut in_place);
        kubelet_rules::check(snapshot, target, &mut in_place);
        startup_sizes::check(target, self.options, &mut in_place);
        self.room.check(target, &mut in_place);
        if self.options.make_room
            && in_place.blockers.iter().all(|found| found.code == Code::NodeRoom)
        {
            self.needs_room |= !std::mem::take(&mut in_place.blockers).is_empty();
        } else if self.options.make_room {
            fixes::reword(&mut in_place.blockers, |found| {
                (found.code == Code::NodeRoom)
                    .then(|| "cure the other blockers, and room is then made".to_owned())
            });
        }

        let could_roll = target.changes_template() && !in_place.blockers.is_empty();
        let method = if could_roll && self.options.allow_restart && target.reverted_by.is_none() {
            Method::Rollout
        } else if target.job.is_some() && target.changes_template() {
            Method::Template
        } else {
            Method::InPlace
        };
        if method == Method::Rollout {
            restarts::check_rollout(target, self.options, in_place.blockers, &mut findings);
            if findings.blockers.is_empty() {
                self.simulate_rollout(target, &mut findings);
            }
        } else {
            if could_roll {
                restarts::offer_rollout(target, self.options, &mut in_place);
            }
            findings.append(in_place);
            restarts::check_containers(snapshot, target, self.options, &mut findings);
        }
        let uncharged = self.options.is_batch.then(|| self.quotas.clone());
        quota::charge(&mut self.quotas, snapshot, target, method, &mut findings);
        match uncharged.filter(|_| !findings.blockers.is_empty()) {
            // What is left out takes nothing from the others.
            Some(quotas) => self.quotas = quotas,
            None if method == Method::Rollout => {}
            None => self.room.reserve(target),
        }
        warnings::check(snapshot, target, method, &mut findings);
        (method, findings)
    }

    fn simulate_rollout(&mut self, target: &ResizeTarget, findings: &mut Findings) {
        match (
            self.simulator.get_or_insert_with(|| Simulator::of(self.snapshot, PodTable::default())),
            target.workload,
        ) {
            (Ok(simulator), Some(workload)) => {
                let roll = |it: &mut Simulator| rollout::simulate(it, target, workload, findings);
                self.room.follow_rollout(simulator, roll)
            }
            (Err(reason), _) => {
                findings.unknowns.push(rollout::scheduling_unknown(target, &reason.to_string()))
            }
            (Ok(_), None) => {}
        }
    }
}
