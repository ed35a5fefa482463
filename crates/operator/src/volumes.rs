//! The volume autoscaler: grows PersistentVolumeClaims when the kubelets report them nearly full.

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
use crate::operations::{OperationResult, Runner, describe};
use crate::resources::fields::{Amount, Condition, Time, now};
use crate::resources::volume_autoscaler::{ClaimStatus, Measured, Status, VolumeAutoscalerSpec};
use crate::resources::{self, Resource};

type Autoscaler = Rc<Resource<VolumeAutoscalerSpec>>;

/// A slower expansion continues without an operation, and later reconciles report its progress.
const OPERATION_TIMEOUT: Duration = Duration::from_mins(1);

/// For a claim whose growth was refused.
const RETRY_AFTER: Duration = Duration::from_mins(2);

/// Each expansion polls its namespace.
const MAX_CONCURRENT_EXPANSIONS: usize = 16;

/// The states in which a claim may fill up, each with a warning Event when it begins.
const WARNING_STATES: [&str; 5] = ["AtCeiling", "RateLimited", "Blocked", "Stuck", "Shared"];

const CLAIM: Kind = Kind::PersistentVolumeClaim;

struct Expansion {
    claim: Meta,
    operation: Operation,
    message: String,
}

struct Controller<'a> {
    leader: &'a Leader<'a>,
    /// The status last written, by the UID of each resource.
    written: BTreeMap<String, Status>,
    expansions: mpsc::UnboundedSender<Expansion>,
    attempts: &'a Attempts,
}

/// By the UID of each claim.
type Attempts = RefCell<BTreeMap<String, Attempt>>;

enum Attempt {
    UnderWay,
    Failed { at: Instant, why: String },
}

pub(crate) async fn run(leader: &Leader<'_>, interval: Duration) {
    let (autoscalers, wake, (expansions, mut due)) =
        (resources::store(), Notify::new(), mpsc::unbounded_channel());
    let attempts = Attempts::default();
    let reconcile_loop = async {
        let mut controller =
            Controller { leader, written: BTreeMap::new(), expansions, attempts: &attempts };
        loop {
            if autoscalers.is_synced().await {
                controller.reconcile(autoscalers.all()).await;
            }
            let _ = timeout(interval, wake.notified()).await;
        }
    };
    let work = poll_fn(|context| due.poll_recv(context))
        .for_each_concurrent(MAX_CONCURRENT_EXPANSIONS, |expansion| {
            expand_claim(leader, expansion, &attempts)
        });
    tokio::join!(resources::follow(&autoscalers, leader.api, &wake), reconcile_loop, work);
}

async fn expand_claim(
    leader: &Leader<'_>,
    Expansion { claim, operation, message }: Expansion,
    attempts: &Attempts,
) {
    let subject = Subject::of(CLAIM, &claim);
    let result = Runner::new(leader, Some(OPERATION_TIMEOUT)).start(&operation).await;
    attempts.borrow_mut().remove(&claim.uid);
    match result {
        OperationResult::Done { .. } => {
            leader.normal_event(&subject, "VolumeGrown", &format!("It has grown {message}")).await
        }
        OperationResult::Failed(why) => {
            attempts
                .borrow_mut()
                .insert(claim.uid, Attempt::Failed { at: Instant::now(), why: why.clone() });
            leader
                .warning_event(
                    &subject,
                    "VolumeNotGrown",
                    &format!("It has not yet grown {message}: {why}"),
                )
                .await
        }
        OperationResult::Busy(_) => {}
    }
}

impl Controller<'_> {
    async fn reconcile(&mut self, mut autoscalers: Vec<Autoscaler>) {
        self.attempts.borrow_mut().retain(|_, attempt| match attempt {
            Attempt::UnderWay => true,
            Attempt::Failed { at, .. } => at.elapsed() <= RETRY_AFTER,
        });
        self.written.retain(|uid, _| autoscalers.iter().any(|one| one.metadata.uid == *uid));
        // If two select the same claim, the older one decides.
        autoscalers.sort_by_key(|one| {
            (one.metadata.namespace.clone(), one.metadata.creation_timestamp.clone())
        });
        let mut states = BTreeMap::<String, i64>::new();
        for in_namespace in
            autoscalers.chunk_by(|a, b| a.metadata.namespace == b.metadata.namespace)
        {
            let policies: Vec<_> = in_namespace
                .iter()
                .map(|one| one.spec.as_ref().map_err(String::clone)?.policy())
                .collect();
            let snapshot =
                read(self.leader.api, &in_namespace[0].metadata.namespace, &policies).await;
            let mut taken = BTreeSet::new();
            for (autoscaler, policy) in in_namespace.iter().zip(policies) {
                let input = match (policy, &snapshot) {
                    (Err(problem), _) => Err(("InvalidSpec", problem)),
                    (_, Err(error)) => Err(("CannotTell", error.to_string())),
                    (Ok(policy), Ok(snapshot)) => Ok((policy, snapshot)),
                };
                self.reconcile_one(autoscaler, input, &mut taken).await;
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

    /// `taken` has the claims that an older resource already selects.
    async fn reconcile_one(
        &mut self,
        autoscaler: &Autoscaler,
        input: Result<(Policy, &Snapshot), (&str, String)>,
        taken: &mut BTreeSet<String>,
    ) {
        let (leader, metadata) = (self.leader, &autoscaler.metadata);
        let written =
            self.written.entry(metadata.uid.clone()).or_insert_with(|| autoscaler.status.clone());
        let (mut claims, mut expansions) = (Vec::new(), Vec::new());
        if let Ok((policy, snapshot)) = &input {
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
                    decide(snapshot, &verdict, self.attempts, &mut expansions)
                } else {
                    ("Shared", "an older VolumeAutoscaler selects it too, and decides".to_owned())
                };
                if WARNING_STATES.contains(&state)
                    && earlier(verdict.claim).is_none_or(|earlier| earlier.state != state)
                {
                    leader
                        .warning_event(
                            &Subject::of(CLAIM, &verdict.claim.metadata),
                            &format!("Volume{state}"),
                            &message,
                        )
                        .await;
                }
                claims.push(claim_status(verdict, state, message));
            }
        }
        let at_risk: Vec<&ClaimStatus> =
            claims.iter().filter(|claim| WARNING_STATES.contains(&&*claim.state)).collect();
        let ready = |holds, reason: &str, message: &str| {
            Condition::new(&written.conditions, "Ready", holds, reason, message)
        };
        let ready = match (&input, at_risk.first()) {
            (Err((reason, problem)), _) => ready(false, reason, problem),
            (_, Some(first)) => ready(
                false,
                &first.state,
                &format!("see {}", words::list(at_risk.iter().map(|claim| &claim.name))),
            ),
            _ if claims.is_empty() => {
                ready(true, "NoClaims", "its selector matches no bound claim")
            }
            _ => ready(true, "Watching", ""),
        };
        let claims = if input.is_ok() { claims } else { written.claims.clone() };
        let status =
            Status { observed_generation: metadata.generation, conditions: vec![ready], claims };
        // The status must hold the old size first, or the expansion would not start a cooldown.
        if autoscaler.report(leader.api, written, status).await {
            for expansion in expansions {
                self.attempts.borrow_mut().insert(expansion.claim.uid.clone(), Attempt::UnderWay);
                let _ = self.expansions.send(expansion);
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

/// Returns the claim's state and message, and queues its expansion if it needs one.
fn decide(
    snapshot: &Snapshot,
    Verdict { claim, state, .. }: &Verdict,
    attempts: &Attempts,
    expansions: &mut Vec<Expansion>,
) -> (&'static str, String) {
    use refit_model::expand::Progress::{
        DriverError, Infeasible, NeedsDetach, NodeError, RateLimited,
    };
    match state {
        ClaimState::Roomy => ("Roomy", String::new()),
        ClaimState::NotMeasured => (
            "NotMeasured",
            "no kubelet has figures for it at this size; it may be unmounted or a block volume, or its kubelet out of reach"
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
                    expansions.push(Expansion {
                        claim: claim.metadata.clone(),
                        operation,
                        message,
                    });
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
    // `spec.ceiling` already guards against a mistyped size.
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
