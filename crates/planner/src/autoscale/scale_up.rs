//! How many nodes each pool must gain. `simulate --autoscale` chooses in the same way.

use refit_engine::PodId;
use refit_model::snapshot::Snapshot;

use super::node_group::NodeGroup;
use super::{Assessment, Autoscaler, demand};
use crate::node_template::NewNode;
use crate::simulator::{CandidateNode, Simulator, scale_up};

/// Limits the new nodes of one pool, so that a pass stays quick. The next pass adds the rest.
const MAX_NODES_PER_PASS: u32 = 200;

/// Adds as many candidate nodes as each pool could need in each zone. Returns each with its pool.
pub(super) fn add_candidates(
    autoscaler: &Autoscaler,
    groups: &[NodeGroup],
    snapshot: &mut Snapshot,
) -> Vec<(String, NewNode)> {
    let waiting =
        autoscaler.pods.iter().filter(|pod| pod.is_unschedulable || pod.is_deferred).count();
    let mut candidates = Vec::new();
    for group in groups {
        let (templates, pool) = (group.templates(autoscaler), &group.pool.name);
        let per_zone =
            waiting.min((group.upcoming() + group.headroom().min(MAX_NODES_PER_PASS)) as usize);
        for (number, template) in
            templates.iter().cycle().take(per_zone * templates.len()).enumerate()
        {
            // No real node has such a name.
            let node = template.add_node(snapshot, format!("{pool} new {number}"));
            candidates.push((pool.clone(), node));
        }
    }
    candidates
}

/// Takes the candidates out of the engine again.
pub(super) fn plan(
    autoscaler: &Autoscaler,
    groups: &[NodeGroup],
    simulator: &mut Simulator,
    candidates: &[(String, NewNode)],
    assessment: &mut Assessment,
) {
    let candidates: Vec<CandidateNode> = candidates
        .iter()
        .filter_map(|(pool, node)| scale_up::add_candidate_node(simulator, node, pool))
        .collect();
    let mut demand = demand::gather(autoscaler, groups, simulator, assessment);
    let mut pending: Vec<PodId> = demand.keys().copied().collect();

    let checkpoint = simulator.engine.checkpoint();
    let of = |pool: &str| groups.iter().find(|group| group.pool.name == pool);
    let mut take = |allowance: &dyn Fn(&NodeGroup) -> u32| {
        let allowance = |pool: &str| of(pool).map_or(0, allowance) as usize;
        scale_up::grow(simulator, &candidates, &mut pending, allowance, |pool| {
            of(pool)?.policy.price
        })
    };
    // Upcoming nodes take pods first, then pools that scale, then those that only recommend.
    take(&|group| group.upcoming());
    let mut gained =
        take(&|group| if group.acts() { group.headroom().min(MAX_NODES_PER_PASS) } else { 0 });
    gained.extend(take(&|group| if group.acts() { 0 } else { group.headroom() }));
    simulator.engine.rollback(checkpoint);

    for group in groups {
        let Some(pool_assessment) = assessment.pools.get_mut(&group.pool.name) else { continue };
        let mut count = group.expected();
        for (_, pods) in gained.iter().filter(|(candidate, _)| candidate.pool == group.pool.name) {
            count += 1;
            pool_assessment
                .triggering_pods
                .extend(pods.iter().filter_map(|pod| demand.remove(pod)));
        }
        let count = count.max(group.policy.bounds.min);
        pool_assessment.target_size = (count > group.expected() && group.policy.may_grow)
            .then(|| count.max(group.pool.count));
    }
    let why = no_scale_up_reason(autoscaler, groups);
    assessment
        .unschedulable
        .extend(pending.iter().filter_map(|pod| Some((demand.remove(pod)?, why.clone()))));
}

fn no_scale_up_reason(autoscaler: &Autoscaler, groups: &[NodeGroup]) -> String {
    let each = groups.iter().map(|group| {
        let (name, max) = (&group.pool.name, group.policy.bounds.max);
        match () {
            () if !group.policy.may_grow => format!("pool {name} cannot grow just now"),
            () if group.templates(autoscaler).is_empty() => format!(
                "the size of pool {name}'s nodes is not known; give it in spec.template.allocatable"
            ),
            () if group.expected() >= max => format!("pool {name} is at its maximum of {max}"),
            () => format!("it would not fit a new node of pool {name}, or not within its maximum"),
        }
    });
    each.collect::<Vec<_>>().join("; ")
}
