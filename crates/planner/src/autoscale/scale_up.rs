//! How many nodes each pool must gain, by the same choice as `simulate --autoscale`.

use refit_engine::PodId;
use refit_model::snapshot::Snapshot;

use super::members::Members;
use super::{Assessment, Autoscaler, demand, likeness};
use crate::simulator::{CandidateNode, NewNode, Simulator, new_nodes, scale_up};

/// New nodes for one pool, so that a round stays quick. What is left over is the next one's.
const MOST_AT_ONCE: u32 = 200;

/// Gives each pool as many nodes as it could need, in each zone, and returns them with their pools.
pub(super) fn add_spares(
    autoscaler: &Autoscaler,
    members: &[Members],
    snapshot: &mut Snapshot,
) -> Vec<(String, NewNode)> {
    let asking =
        autoscaler.pods.iter().filter(|pod| pod.is_unschedulable || pod.is_deferred).count();
    let mut spares = Vec::new();
    for one in members {
        let (models, pool) = (likeness::models(autoscaler, one), &one.pool.name);
        let most = asking.min((one.upcoming() + one.headroom().min(MOST_AT_ONCE)) as usize);
        for (number, model) in models.iter().cycle().take(most * models.len()).enumerate() {
            // No real node has such a name.
            let node = new_nodes::insert(snapshot, model, format!("{pool} new {number}"));
            spares.push((pool.clone(), node));
        }
    }
    spares
}

/// It leaves only the real nodes in the engine.
pub(super) fn plan(
    autoscaler: &Autoscaler,
    members: &[Members],
    simulator: &mut Simulator,
    spares: &[(String, NewNode)],
    assessment: &mut Assessment,
) {
    let mut spares: Vec<CandidateNode> = spares
        .iter()
        .filter_map(|(pool, node)| scale_up::add_candidate_node(simulator, node, pool))
        .collect();
    let mut demand = demand::gather(autoscaler, members, simulator, assessment);
    let mut pending: Vec<PodId> = demand.keys().copied().collect();
    scale_up::add_daemons(simulator, &mut spares);

    let checkpoint = simulator.engine.checkpoint();
    let of = |pool: &str| members.iter().find(|one| one.pool.name == pool);
    let mut take = |allowance: &dyn Fn(&Members) -> u32| {
        let allowance = |pool: &str| of(pool).map_or(0, allowance) as usize;
        scale_up::grow(&mut simulator.engine, &mut spares, &mut pending, allowance, |pool| {
            of(pool)?.policy.price
        })
    };
    take(&|one| one.upcoming());
    let mut gained = take(&|one| if one.acts() { one.headroom().min(MOST_AT_ONCE) } else { 0 });
    gained.extend(take(&|one| if one.acts() { 0 } else { one.headroom() }));
    simulator.engine.rollback(checkpoint);

    for one in members {
        let Some(outlook) = assessment.pools.get_mut(&one.pool.name) else { continue };
        let mut count = one.expected();
        for (_, pods) in gained.iter().filter(|(spare, _)| spare.pool == one.pool.name) {
            count += 1;
            outlook.triggering_pods.extend(pods.iter().filter_map(|pod| demand.remove(pod)));
        }
        let count = count.max(one.policy.bounds.min);
        outlook.target_size =
            (count > one.expected() && one.policy.may_grow).then(|| count.max(one.pool.count));
    }
    let why = why_not(autoscaler, members);
    assessment
        .unschedulable
        .extend(pending.iter().filter_map(|pod| Some((demand.remove(pod)?, why.clone()))));
}

fn why_not(autoscaler: &Autoscaler, members: &[Members]) -> String {
    let each = members.iter().map(|one| {
        let (name, max) = (&one.pool.name, one.policy.bounds.max);
        match () {
            () if !one.policy.may_grow => format!("pool {name} cannot grow just now"),
            () if likeness::models(autoscaler, one).is_empty() => format!(
                "the size of pool {name}'s nodes is not known; give it in spec.template.allocatable"
            ),
            () if one.expected() >= max => format!("pool {name} is at its maximum of {max}"),
            () => format!("it would not fit a new node of pool {name}, or not within its maximum"),
        }
    });
    each.collect::<Vec<_>>().join("; ")
}
