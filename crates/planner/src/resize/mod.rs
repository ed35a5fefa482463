//! Plans a change of cpu and memory for pods and workloads.
//!
//! Each object is first judged for a resize in place. What stops only that is an obstacle, which
//! `--allow-restart` gets round with an ordinary rollout; what would stop both is a blocker.

mod advice;
mod amount;
mod api_rules;
mod fixed_at_start;
mod held;
mod kubelet_rules;
mod limit_range;
mod node_room;
mod outcome;
mod quota;
mod request;
mod restarts;
mod rollout;
mod slips;
mod subject;
mod undo;
mod workload_rules;

pub use amount::{Amount, AmountError};
pub use held::finish_held;
pub use request::{Options, RelativeAmountError, Request, RequestError};
pub use undo::undo;

use std::collections::BTreeSet;

use refit_engine::PodTable;
use refit_model::plan::{self, Finding, Findings, Plan};
use refit_model::resize::Method;
use refit_model::snapshot::{NodeQuestions, Snapshot};
use refit_model::{Code, Kind, objects::Qos};

use self::node_room::NodeRoom;
use self::outcome::Tasks;
use self::subject::Subject;
use crate::coverage::note_gaps;
use crate::drain;
use crate::quota::QuotaLedger;
use crate::simulator::{Simulator, SimulatorError, cluster_ref};

/// What must be read about nodes before [`plan`] can judge these requests.
pub fn node_questions(snapshot: &Snapshot, requests: &[Request]) -> NodeQuestions {
    let mut questions = NodeQuestions::default();
    for subject in requests.iter().filter_map(|request| Subject::find(snapshot, request)) {
        for resize in subject.changing().filter(|resize| resize.pod.is_scheduled()) {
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
    let mut subjects = Vec::new();
    for request in requests {
        match Subject::find(snapshot, request) {
            Some(mut subject) => {
                subject.reverted_by.take_if(|_| options.force_template);
                subjects.push(subject)
            }
            None => plan.findings.blockers.push(Finding::not_found(request.target.object())),
        }
    }
    put_shrinks_first(&mut subjects);

    let mut planner = Planner::new(snapshot, options);
    let mut tasks = Tasks::new(options);
    for subject in &subjects {
        let (method, findings) = planner.judge(subject);
        plan.changes.push(plan::Change::Resize(outcome::change(subject, method, &findings)));
        plan.findings.append(findings);
        tasks.add(subject, method);
    }
    for (namespace, task) in tasks.finish() {
        plan.add_task(&namespace, plan::Task::Resize(task));
    }
    if !planner.needs_room {
        return plan;
    }
    let moving = drain::Options { delete_local_data: options.delete_local_data, ..<_>::default() };
    let resized = subjects.iter().flat_map(|subject| &subject.pods).map(|resize| resize.pod.key());
    let mut moves = drain::make_room(
        snapshot,
        PodTable::default,
        &planner.room.shortfalls(),
        &resized.collect(),
        &moving,
    )
    .unwrap_or_else(|reason| {
        let mut blocked = Plan::default();
        blocked.findings.blockers.push(Finding::new(
            Code::NodeRoom,
            cluster_ref(),
            format!("no room can be made: {reason}"),
        ));
        blocked
    });
    moves.append(plan);
    moves
}

/// The order of execution, so that what a shrink frees is there for a later growth. Namespaces run
/// one after another, and the loose pods of each are one task, so they stay together.
fn put_shrinks_first(subjects: &mut [Subject]) {
    let growing: BTreeSet<String> = subjects
        .iter()
        .filter(|subject| subject.grows())
        .map(|subject| subject.object.namespace.clone())
        .collect();
    subjects.sort_by_cached_key(|subject| {
        let rank = match (subject.grows(), subject.workload.is_some()) {
            (false, true) => 0,
            (false, false) => 1,
            (true, false) => 2,
            (true, true) => 3,
        };
        let namespace = &subject.object.namespace;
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

    fn judge(&mut self, subject: &Subject<'a>) -> (Method, Findings) {
        let (snapshot, mut findings) = (self.snapshot, Findings::default());
        if subject.is_unchanged() {
            return (Method::Unchanged, findings);
        }
        let checked = [Kind::Pod, Kind::LimitRange, Kind::ResourceQuota];
        note_gaps(snapshot, &checked, &subject.object, &mut findings);
        if !subject.is_held {
            workload_rules::check(snapshot, subject, &mut findings);
        }
        api_rules::check_validity(subject, &mut findings);
        limit_range::check_bounds(snapshot, subject, &mut findings);

        let mut in_place = Findings::default();
        api_rules::check_in_place(snapshot, subject, &mut in_place);
        limit_range::check_injection(snapshot, subject, &mut in_place);
        kubelet_rules::check(snapshot, subject, &mut in_place);
        fixed_at_start::check(subject, self.options, &mut in_place);
        self.room.check(subject, &mut in_place);
        if self.options.make_room
            && in_place.blockers.iter().all(|found| found.code == Code::NodeRoom)
        {
            self.needs_room |= !std::mem::take(&mut in_place.blockers).is_empty();
        }

        let could_roll = subject.changes_template() && !in_place.blockers.is_empty();
        let method = if could_roll && self.options.allow_restart && subject.reverted_by.is_none() {
            Method::Rollout
        } else {
            Method::InPlace
        };
        if method == Method::Rollout {
            restarts::check_rollout(subject, self.options, in_place.blockers, &mut findings);
            if findings.blockers.is_empty() {
                self.simulate_rollout(subject, &mut findings);
            }
        } else {
            if could_roll {
                restarts::offer_rollout(subject, &mut in_place);
            }
            findings.append(in_place);
            restarts::check_containers(snapshot, subject, self.options, &mut findings);
            self.room.reserve(subject);
        }
        quota::charge(&mut self.quotas, snapshot, subject, method, &mut findings);
        advice::give(snapshot, subject, method, &mut findings);
        (method, findings)
    }

    fn simulate_rollout(&mut self, subject: &Subject, findings: &mut Findings) {
        match (
            self.simulator.get_or_insert_with(|| Simulator::of(self.snapshot, PodTable::default())),
            subject.workload,
        ) {
            (Ok(simulator), Some(workload)) => {
                rollout::simulate(simulator, subject, workload, findings)
            }
            (Err(reason), _) => {
                findings.unknowns.push(rollout::cannot_tell(subject, &reason.to_string()))
            }
            (Ok(_), None) => {}
        }
    }
}
