//! Explains whether Karpenter could remove one of its nodes, by its documented rules of disruption.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use refit_model::drain::{DO_NOT_DISRUPT, KarpenterNode, NodeRemoval, Removals, UnremovableReason};
use refit_model::karpenter::{Budget, Hold, NodeClaim, NodePool, is_kept_by_owners, node_pool_of};
use refit_model::objects::{Node, Pod};
use refit_model::snapshot::{Coverage, Snapshot};
use refit_model::{Kind, UnremovableCode as Code, duration};

use super::{cron, nodes_of, not_read};
use crate::drain::SnapshotIndex;

const DRAIN: Option<&str> = Some("refit drain");

const DRIFTED: &str = "Drifted";
const EMPTY: &str = "Empty";
const UNDERUTILIZED: &str = "Underutilized";

/// For Karpenter's nodes, replaces cluster-autoscaler's reasons with Karpenter's. Whether their pods
/// fit elsewhere is taken over, as both ask that. If the NodePool or its NodeClaims were not read,
/// cluster-autoscaler's answer stands.
pub fn explain(snapshot: &Snapshot, removals: &mut Removals, now: Timestamp) {
    let index = SnapshotIndex::new(snapshot);
    let claims = snapshot.karpenter.node_claims.iter().map(|it| (&*it.status.node_name, it));
    let claims: BTreeMap<&str, &NodeClaim> = claims.collect();
    let (mut budgets, mut unread) = (BTreeMap::new(), BTreeSet::new());
    let has_claims = snapshot.coverage(Kind::NodeClaim) == Coverage::Read;
    let is_complete = removals.findings.unknowns.is_empty();
    for removal in &mut removals.nodes {
        let Some(node) = snapshot.nodes.get(&removal.name) else { continue };
        let Some(name) = node_pool_of(node) else { continue };
        let Some(node_pool) = snapshot.karpenter.node_pools.get(name).filter(|_| has_claims) else {
            unread.insert(name);
            continue;
        };
        let pods = index.pods_on(&removal.name).iter().copied().filter(|pod| pod.is_active());
        let claim = claims.get(&*removal.name).copied();
        let case = Case { snapshot, node, claim, pods: pods.collect(), now };
        let disruption = case.disruption();

        let mut reasons = case.of_node();
        reasons.extend(case.of_consolidation(node_pool));
        let of_budgets = || of_budgets(snapshot, node_pool, disruption, now);
        reasons.extend(budgets.entry((name, disruption)).or_insert_with(of_budgets).clone());
        reasons.extend(case.of_pods(removal));

        let is_certain = |reason: &UnremovableReason| reason.code != Code::CannotTell;
        let is_known = reasons.is_empty() && is_complete;
        removal.removable =
            if reasons.iter().any(is_certain) { Some(false) } else { is_known.then_some(true) };
        removal.reasons = reasons;
        removal.karpenter = Some(KarpenterNode { disruption, expires: case.expiry() });
    }
    let warning = |name: &str| not_read(name, "Karpenter's own reasons are left out");
    removals.findings.warnings.extend(unread.into_iter().map(warning));
}

struct Case<'a> {
    snapshot: &'a Snapshot,
    node: &'a Node,
    claim: Option<&'a NodeClaim>,
    pods: Vec<&'a Pod>,
    now: Timestamp,
}

fn reason(
    code: Code,
    message: impl Into<String>,
    refit: Option<&'static str>,
) -> UnremovableReason {
    UnremovableReason { refit, ..UnremovableReason::of_node(code, message) }
}

impl Case<'_> {
    /// The reason under which Karpenter would disrupt it, as budgets name it.
    fn disruption(&self) -> &'static str {
        if self.claim.is_some_and(|claim| claim.condition(DRIFTED).is_some()) {
            DRIFTED
        } else if self.pods.iter().all(|pod| pod.belongs_to_node()) {
            EMPTY
        } else {
            UNDERUTILIZED
        }
    }

    fn expiry(&self) -> Option<Timestamp> {
        let NodeClaim { metadata, spec, .. } = self.claim?;
        later(metadata.creation_timestamp.as_ref()?, &spec.expire_after)
    }

    fn of_node(&self) -> Vec<UnremovableReason> {
        let Node { metadata, spec, .. } = self.node;
        let is_leaving = metadata.is_terminating()
            || self.claim.is_some_and(|claim| claim.metadata.is_terminating())
            || spec.taints.iter().any(|taint| taint.key == "karpenter.sh/disrupted");
        let is_starting = self.claim.is_some_and(|claim| claim.condition("Initialized").is_none());
        let is_kept = metadata.annotation(DO_NOT_DISRUPT) == Some("true");
        let whose =
            if is_kept_by_owners(self.node) { "" } else { " by a drain; see `refit status`" };
        let annotated = format!("it is annotated {DO_NOT_DISRUPT}=true{whose}");
        let reasons = [
            (self.claim.is_none(), Code::NotAutoscaled, "it has no NodeClaim", DRAIN),
            (is_starting, Code::Starting, "its NodeClaim is not initialized", None),
            (is_leaving, Code::CurrentlyBeingDeleted, "it is being removed already", None),
            (is_kept, Code::DoNotDisrupt, &annotated, DRAIN),
        ];
        let found = reasons.into_iter().filter(|(applies, ..)| *applies);
        found.map(|(_, code, message, refit)| reason(code, message, refit)).collect()
    }

    fn of_consolidation(&self, node_pool: &NodePool) -> Option<UnremovableReason> {
        let settings = &node_pool.spec.disruption;
        let disabled = |message| Some(reason(Code::ConsolidationDisabled, message, DRAIN));
        match self.disruption() {
            DRIFTED => None,
            _ if node_pool.spec.replicas.is_some() => disabled("its NodePool is static"),
            _ if settings.consolidate_after == "Never" => {
                disabled("its NodePool has consolidateAfter: Never")
            }
            UNDERUTILIZED if settings.consolidation_policy == "WhenEmpty" => {
                disabled("it has pods, and its NodePool has consolidationPolicy: WhenEmpty")
            }
            _ if self.claim?.condition("Consolidatable").is_some() => None,
            _ => {
                let after = &settings.consolidate_after;
                let message = format!("its pods have changed within consolidateAfter, {after}");
                Some(reason(Code::NotConsolidatable, message, DRAIN))
            }
        }
    }

    /// `simulated` has cluster-autoscaler's reasons.
    fn of_pods(&self, simulated: &NodeRemoval) -> Vec<UnremovableReason> {
        let is_drifted = self.disruption() == DRIFTED;
        // With a grace period, drift goes ahead and deletes such pods in the end.
        if is_drifted && self.claim.is_some_and(|it| it.spec.termination_grace_period.is_some()) {
            return Vec::new();
        }
        let of_pod = |pod: &&Pod| {
            let found = self.do_not_disrupt(pod).or_else(|| self.over_budget(pod, simulated))?;
            Some(UnremovableReason { pod: Some(pod.key()), ..found })
        };
        let mut reasons: Vec<_> = self.pods.iter().filter_map(of_pod).collect();
        reasons.sort_by_key(|reason| <&str>::from(reason.code));
        // Karpenter launches a replacement for a drifted node, whatever it costs.
        let unplaced = simulated.reasons.iter().find(|it| it.code == Code::NoPlaceToMovePods);
        reasons.extend(unplaced.filter(|_| !is_drifted).map(|unplaced| UnremovableReason {
            code: Code::CannotTell,
            message: format!("{}, so the node goes only for a cheaper one", unplaced.message),
            ..unplaced.clone()
        }));
        reasons
    }

    fn do_not_disrupt(&self, pod: &Pod) -> Option<UnremovableReason> {
        let value = pod.metadata.annotation(DO_NOT_DISRUPT)?;
        let applies = value == "true"
            || later(&pod.status.start_time, value).is_some_and(|end| self.now < end);
        let message = format!("it is annotated {DO_NOT_DISRUPT}={value}");
        let refit = Some("refit drain --ignore-do-not-evict");
        applies.then(|| reason(Code::DoNotDisrupt, message, refit))
    }

    fn over_budget(&self, pod: &Pod, simulated: &NodeRemoval) -> Option<UnremovableReason> {
        let covering = self.snapshot.budgets.iter().filter(|budget| budget.covers(pod));
        let message = match covering.collect::<Vec<_>>()[..] {
            _ if pod.belongs_to_node() => return None,
            [] => return None,
            [only] => {
                let is_waived =
                    !pod.is_ready() && only.spec.unhealthy_pod_eviction_policy == "AlwaysAllow";
                (!is_waived && !only.allows_disruption()).then(|| {
                    format!("PodDisruptionBudget {} allows no disruption", only.metadata.name)
                })?
            }
            _ => "several PodDisruptionBudgets select it".to_owned(),
        };
        let mut same = simulated.reasons.iter().filter(|it| it.code == Code::NotEnoughPdb);
        let refit = same.find(|it| it.pod == Some(pod.key())).and_then(|it| it.refit);
        Some(reason(Code::NotEnoughPdb, message, refit))
    }
}

fn later(time: &str, by: &str) -> Option<Timestamp> {
    time.parse::<Timestamp>().ok()?.checked_add(duration::parse(by).ok()?).ok()
}

/// The first active budget that the nodes being deleted or not ready have used up.
fn of_budgets(
    snapshot: &Snapshot,
    node_pool: &NodePool,
    disruption: &str,
    now: Timestamp,
) -> Option<UnremovableReason> {
    let nodes = nodes_of(snapshot, node_pool.name());
    let used = nodes.iter().filter(|it| it.metadata.is_terminating() || !it.is_ready()).count();
    let budgets = node_pool.spec.disruption.budgets.clone();
    let mut doubt = None;
    for budget in budgets.unwrap_or_else(|| vec![Budget::default()]) {
        let Budget { nodes: allowed, reasons, schedule, duration: length } = &budget;
        let count = match allowed.strip_suffix('%') {
            Some(percent) => {
                percent.parse().map(|it: u8| (nodes.len() * usize::from(it)).div_ceil(100))
            }
            None => allowed.parse::<usize>(),
        };
        let applies = reasons.is_empty() || reasons.iter().any(|it| it == disruption);
        if !applies || count.is_ok_and(|count| count > used) {
            continue;
        }
        let is_active = schedule.as_ref().map_or(Some(true), |schedule| {
            cron::is_active(schedule, duration::parse(length.as_ref()?).ok()?, now)
        });
        let message = match (is_active, Hold::of(node_pool).filter(|hold| hold.is(&budget))) {
            (Some(false), _) => continue,
            (None, _) => {
                let message =
                    "a disruption budget of its NodePool has a schedule that is not understood";
                doubt = Some(reason(Code::CannotTell, message, None));
                continue;
            }
            (_, Some(Hold { operation, until, .. })) => {
                format!("refit's operation {operation} holds its NodePool's budgets until {until}")
            }
            _ => {
                let when = schedule.as_ref().map(|it| format!(" on schedule {it}"));
                let taken = (used > 0).then(|| format!(", with {used} deleting or not ready"));
                format!(
                    "its NodePool's budget for {disruption} nodes is {allowed}{}{}",
                    when.unwrap_or_default(),
                    taken.unwrap_or_default()
                )
            }
        };
        return Some(reason(Code::NodePoolBudget, message, DRAIN));
    }
    doubt
}
