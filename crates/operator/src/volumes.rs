//! Grows claims before they fill, by the kubelets' own figures.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::poll_fn;
use refit_app::{Needs, Planning};
use refit_client::{Api, ApiError};
use refit_model::objects::{Meta, PersistentVolumeClaim};
use refit_model::plan::Operation;
use refit_model::snapshot::{NodeQuestions, Snapshot};
use refit_model::{Kind, Quantity, words};
use refit_planner::Target;
use refit_planner::autoscale::volumes::{ClaimState, Policy, Verdict};
use refit_planner::expand::{self, Options, Request};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, timeout};

use crate::events::Subject;
use crate::leader::Leader;
use crate::operations::{Ending, Runner, describe};
use crate::resources::fields::{Amount, Condition, Time, now};
use crate::resources::volume_autoscaler::{ClaimStatus, Measured, Status, VolumeAutoscalerSpec};
use crate::resources::{self, Resource};

type Autoscaler = Rc<Resource<VolumeAutoscalerSpec>>;

/// A slower growth goes on without an operation, and its claim's status is followed all the same.
const FOLLOWED_FOR: Duration = Duration::from_mins(1);

/// For a claim whose growth was refused.
const RETRY_AFTER: Duration = Duration::from_mins(2);

/// Each follows its claim by listing its namespace.
const AT_ONCE: usize = 16;

/// The states in which a claim may fill up, each with a warning Event when it begins.
const TROUBLES: [&str; 5] = ["AtCeiling", "RateLimited", "Blocked", "Stuck", "Shared"];

const CLAIM: Kind = Kind::PersistentVolumeClaim;

struct Growth {
    claim: Meta,
    operation: Operation,
    message: String,
}

struct Controller<'a> {
    leader: &'a Leader<'a>,
    /// By the UID of each resource.
    written: BTreeMap<String, Status>,
    growths: mpsc::UnboundedSender<Growth>,
    attempts: &'a Attempts,
}

/// By the UID of each claim.
type Attempts = RefCell<BTreeMap<String, Attempt>>;

enum Attempt {
    UnderWay,
    Failed { at: Instant, why: String },
}

pub(crate) async fn control(leader: &Leader<'_>, interval: Duration) {
    let (autoscalers, wake, (growths, mut due)) =
        (resources::store(), Notify::new(), mpsc::unbounded_channel());
    let attempts = Attempts::default();
    let rounds = async {
        let mut controller =
            Controller { leader, written: BTreeMap::new(), growths, attempts: &attempts };
        loop {
            if autoscalers.is_synced().await {
                controller.round(autoscalers.all()).await;
            }
            let _ = timeout(interval, wake.notified()).await;
        }
    };
    let work = poll_fn(|context| due.poll_recv(context))
        .for_each_concurrent(AT_ONCE, |growth| grow(leader, growth, &attempts));
    tokio::join!(resources::follow(&autoscalers, leader.api, &wake), rounds, work);
}

async fn grow(
    leader: &Leader<'_>,
    Growth { claim, operation, message }: Growth,
    attempts: &Attempts,
) {
    let subject = Subject::of(CLAIM, &claim);
    let ending = Runner::new(leader, Some(FOLLOWED_FOR)).start(&operation).await;
    attempts.borrow_mut().remove(&claim.uid);
    match ending {
        Ending::Done { .. } => {
            leader.announce(&subject, "VolumeGrown", &format!("It has grown {message}")).await
        }
        Ending::Failed(why) => {
            attempts
                .borrow_mut()
                .insert(claim.uid, Attempt::Failed { at: Instant::now(), why: why.clone() });
            leader
                .complain(
                    &subject,
                    "VolumeNotGrown",
                    &format!("It has not yet grown {message}: {why}"),
                )
                .await
        }
        Ending::Busy(_) => {}
    }
}

impl Controller<'_> {
    async fn round(&mut self, mut autoscalers: Vec<Autoscaler>) {
        self.attempts.borrow_mut().retain(|_, attempt| !matches!(attempt, Attempt::Failed { at, .. } if at.elapsed() > RETRY_AFTER));
        self.written.retain(|uid, _| autoscalers.iter().any(|one| one.metadata.uid == *uid));
        // Of two that select one claim, the older has it.
        autoscalers.sort_by_key(|one| {
            (one.metadata.namespace.clone(), one.metadata.creation_timestamp.clone())
        });
        let mut states = BTreeMap::<String, i64>::new();
        for neighbours in autoscalers.chunk_by(|a, b| a.metadata.namespace == b.metadata.namespace)
        {
            let policies: Vec<_> = neighbours
                .iter()
                .map(|one| one.spec.as_ref().map_err(String::clone)?.policy())
                .collect();
            let snapshot =
                read(self.leader.api, &neighbours[0].metadata.namespace, &policies).await;
            let mut taken = BTreeSet::new();
            for (autoscaler, policy) in neighbours.iter().zip(policies) {
                let basis = match (policy, &snapshot) {
                    (Err(problem), _) => Err(("InvalidSpec", problem)),
                    (_, Err(error)) => Err(("CannotTell", error.to_string())),
                    (Ok(policy), Ok(snapshot)) => Ok((policy, snapshot)),
                };
                self.tend(autoscaler, basis, &mut taken).await;
                let claims = &self.written[&autoscaler.metadata.uid].claims;
                claims
                    .iter()
                    .for_each(|claim| *states.entry(claim.state.clone()).or_default() += 1);
            }
        }
        let gauges = &self.leader.metrics.claims;
        gauges.clear();
        states
            .into_iter()
            .for_each(|(state, count)| _ = gauges.get_or_create(&[("state", state)]).set(count));
    }

    /// `taken` has the claims that an older resource looks after.
    async fn tend(
        &mut self,
        autoscaler: &Autoscaler,
        basis: Result<(Policy, &Snapshot), (&str, String)>,
        taken: &mut BTreeSet<String>,
    ) {
        let (leader, metadata) = (self.leader, &autoscaler.metadata);
        let written =
            self.written.entry(metadata.uid.clone()).or_insert_with(|| autoscaler.status.clone());
        let (mut claims, mut growths) = (Vec::new(), Vec::new());
        if let Ok((policy, snapshot)) = &basis {
            let earlier = |claim: &PersistentVolumeClaim| {
                written.claims.iter().find(|found| found.uid == claim.metadata.uid)
            };
            let selected = policy.claims(snapshot, &metadata.namespace).into_iter();
            for verdict in policy.judge(
                snapshot,
                selected.map(|claim| (claim, earlier(claim).map(ClaimStatus::history))),
                now(),
            ) {
                let (state, message) = if taken.insert(verdict.claim.metadata.name.clone()) {
                    decide(snapshot, &verdict, self.attempts, &mut growths)
                } else {
                    ("Shared", "an older VolumeAutoscaler selects it too, and decides".to_owned())
                };
                if TROUBLES.contains(&state)
                    && earlier(verdict.claim).is_none_or(|earlier| earlier.state != state)
                {
                    leader
                        .complain(
                            &Subject::of(CLAIM, &verdict.claim.metadata),
                            &format!("Volume{state}"),
                            &message,
                        )
                        .await;
                }
                claims.push(claim_status(verdict, state, message));
            }
        }
        let troubled: Vec<&ClaimStatus> =
            claims.iter().filter(|claim| TROUBLES.contains(&&*claim.state)).collect();
        let ready = |holds, reason: &str, message: &str| {
            Condition::new(&written.conditions, "Ready", holds, reason, message)
        };
        let ready = match (&basis, troubled.first()) {
            (Err((reason, problem)), _) => ready(false, reason, problem),
            (_, Some(first)) => ready(
                false,
                &first.state,
                &format!("see {}", words::list(troubled.iter().map(|claim| &claim.name))),
            ),
            _ if claims.is_empty() => {
                ready(true, "NoClaims", "its selector matches no bound claim")
            }
            _ => ready(true, "Watching", ""),
        };
        let claims = if basis.is_ok() { claims } else { written.claims.clone() };
        let status =
            Status { observed_generation: metadata.generation, conditions: vec![ready], claims };
        // The size before a growth must be on record, or the growth would not count towards a cooldown.
        if autoscaler.report(leader.api, written, status).await {
            for growth in growths {
                self.attempts.borrow_mut().insert(growth.claim.uid.clone(), Attempt::UnderWay);
                let _ = self.growths.send(growth);
            }
        }
    }
}

async fn read(
    api: &Api,
    namespace: &str,
    policies: &[Result<Policy, String>],
) -> Result<Snapshot, ApiError> {
    const KINDS: [Kind; 7] = [
        CLAIM,
        Kind::PersistentVolume,
        Kind::Pod,
        Kind::StatefulSet,
        Kind::StorageClass,
        Kind::LimitRange,
        Kind::ResourceQuota,
    ];
    let mut planning =
        Planning::from_cluster(api, [Some(namespace)], &Needs::new(&KINDS, &KINDS)).await?;
    let snapshot = &planning.snapshot;
    let claims = policies.iter().flatten().flat_map(|policy| policy.claims(snapshot, namespace));
    let pods = claims.flat_map(|claim| snapshot.pods.iter().filter(|pod| pod.mounts(claim)));
    let volume_use = pods.map(|pod| pod.spec.node_name.clone()).collect();
    planning.ask_kubelets(&NodeQuestions { volume_use, ..NodeQuestions::default() }).await;
    Ok(planning.snapshot)
}

/// Returns the claim's state and what to say of it.
fn decide(
    snapshot: &Snapshot,
    Verdict { claim, state, .. }: &Verdict,
    attempts: &Attempts,
    growths: &mut Vec<Growth>,
) -> (&'static str, String) {
    use refit_model::expand::Progress::{
        DriverError, Infeasible, NeedsDetach, NodeError, RateLimited,
    };
    match state {
        ClaimState::Roomy => ("Roomy", String::new()),
        ClaimState::NotMeasured => (
            "NotMeasured",
            "no kubelet has figures for it at this size; it may be unmounted or a block volume"
                .to_owned(),
        ),
        ClaimState::AtCeiling => (
            "AtCeiling",
            format!("it is filling, and has {} already; raise spec.ceiling", claim.capacity()),
        ),
        ClaimState::CoolingDown(until) => {
            ("CoolingDown", format!("it is filling, and may grow again at {until}"))
        }
        ClaimState::RateLimited(until) => {
            ("RateLimited", format!("its provider allows no more changes until {until}"))
        }
        ClaimState::Growing(progress @ RateLimited(_)) => ("RateLimited", progress.to_string()),
        ClaimState::Growing(
            progress @ (DriverError(_) | Infeasible(_) | NeedsDetach | NodeError(_)),
        ) => ("Stuck", progress.to_string()),
        ClaimState::Growing(progress) => ("Growing", progress.to_string()),
        ClaimState::ShouldGrow { to, why } => {
            let begun = match attempts.borrow().get(&claim.metadata.uid) {
                Some(Attempt::UnderWay) => Ok(()),
                Some(Attempt::Failed { why, .. }) => Err(why.clone()),
                None => plan(snapshot, claim, *to).map(|operation| {
                    let message = format!("from {} to {to}, as {why}", claim.capacity());
                    growths.push(Growth { claim: claim.metadata.clone(), operation, message });
                }),
            };
            match begun {
                Ok(()) => ("Growing", format!("it is to have {to}")),
                Err(obstacle) => ("Blocked", format!("it should grow to {to}, but {obstacle}")),
            }
        }
    }
}

fn plan(
    snapshot: &Snapshot,
    claim: &PersistentVolumeClaim,
    to: Quantity,
) -> Result<Operation, String> {
    let Meta { namespace, name, .. } = claim.metadata.clone();
    let request = Request {
        sizes: [(name.clone(), to)].into(),
        target: Target { kind: CLAIM, namespace, name },
    };
    // The ceiling is the guard against a slip.
    let mut plan =
        expand::plan(snapshot, &[request], Options { allow_restart: false, allow_jump: true });
    plan.operations
        .pop()
        .filter(|_| plan.findings.blockers.is_empty())
        .ok_or_else(|| describe(&plan.findings.blockers))
}

fn claim_status(
    Verdict { claim, used, history, .. }: Verdict,
    state: &str,
    message: String,
) -> ClaimStatus {
    let [used_percent, inodes_used_percent] =
        [0, 1].map(|which| used.and_then(|used| used[which].try_into().ok()));
    ClaimStatus {
        name: claim.metadata.name.clone(),
        uid: claim.metadata.uid.clone(),
        state: state.to_owned(),
        message,
        requested: Amount(history.requested),
        used_percent,
        inodes_used_percent,
        grown_at: history.grown_at.into_iter().map(Time).collect(),
        measured: history.measured.map(|(file_system_bytes, capacity)| Measured {
            file_system_bytes,
            capacity: Amount(capacity),
        }),
    }
}
