//! The orders in which pods reach the scheduler. Each has a number, and the hardest come first.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fastrand::Rng;

use super::problem::{CPU_AND_MEMORY, Member, Problem};

/// By owner and name, as a deployment of everything would create them.
pub(super) const AS_LISTED: usize = 4;

/// The members that are not a rollout's, by their index.
///
/// A pod of higher priority goes first in every order, as it would otherwise preempt.
pub(super) fn queue(problem: &Problem, order: usize) -> Vec<usize> {
    let members = &problem.members[..problem.steady()];
    let mut rng = Rng::with_seed(order as u64);
    let mut queue: Vec<usize> = (0..members.len()).collect();
    if order != AS_LISTED {
        rng.shuffle(&mut queue);
    }
    let sizes = sizes(members);
    match (order, order % 4) {
        (0, _) => sort(&mut queue, |index| sizes[index]),
        (1 | 2, _) => largest_last(members, &mut queue, CPU_AND_MEMORY[order - 1]),
        (3, _) => {
            // Those with the least choice find their nodes taken by others.
            let choice = |index: usize| problem.classes[members[index].class].len();
            queue.sort_by_key(|index| Reverse(choice(*index)));
        }
        (AS_LISTED, _) => {}
        (5, _) => sort(&mut queue, |index| -sizes[index]),
        (_, 0) => largest_last(members, &mut queue, CPU_AND_MEMORY[order / 4 % 2]),
        (_, 1) => {}
        _ => {
            let turns: Vec<u32> = problem.owners.iter().map(|_| rng.u32(..)).collect();
            queue.sort_by_key(|index| turns[members[*index].wanted.owner]);
        }
    }
    queue.sort_by_key(|index| Reverse(members[*index].priority));
    queue
}

/// The order that places the most: running pods before others, and the largest first.
pub(super) fn kindest(problem: &Problem) -> Vec<usize> {
    let (members, sizes) = (&problem.members, sizes(&problem.members));
    let mut queue: Vec<usize> = (0..members.len()).collect();
    sort(&mut queue, |index| -sizes[index]);
    queue.sort_by_key(|index| members[*index].wanted.node().is_none());
    queue
}

/// Each member's share of all the requests, of cpu or of memory, whichever is more.
fn sizes(members: &[Member]) -> Vec<f64> {
    let [cpu, memory] = CPU_AND_MEMORY
        .map(|it| members.iter().map(|member| member.needs[it]).sum::<f64>().max(1.0));
    members.iter().map(|member| (member.needs[0] / cpu).max(member.needs[1] / memory)).collect()
}

fn sort(queue: &mut [usize], key: impl Fn(usize) -> f64) {
    queue.sort_by(|a, b| key(*a).total_cmp(&key(*b)));
}

/// Moves the largest pod of each class to the end, when what is free is spread thinnest.
fn largest_last(members: &[Member], queue: &mut [usize], resource: usize) {
    let mut largest = BTreeMap::<usize, usize>::new();
    for &index in &*queue {
        let known = largest.entry(members[index].class).or_insert(index);
        if members[index].needs[resource] > members[*known].needs[resource] {
            *known = index;
        }
    }
    queue.sort_by_key(|index| largest[&members[*index].class] == *index);
}
