//! The orders in which pods reach the scheduler.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fastrand::Rng;

use super::problem::{CPU_AND_MEMORY, Member, Problem};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Order {
    sequence: Sequence,
    tail: Option<Tail>,
    /// For shuffling, and for the ties between nodes.
    pub seed: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Sequence {
    /// By owner and name, as a deployment of everything would create them.
    AsListed,
    Shuffled,
    /// Each workload's replicas come together.
    ShuffledWorkloads,
    SmallestFirst,
    LargestFirst,
    /// Pods that can use few offers find those taken by others.
    LeastChoiceLast,
}

/// The largest pods of each class come last, when what is free is spread thinnest.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Tail {
    length: usize,
    /// How much cpu counts in a pod's size, from 0 to 1. Memory makes up the rest.
    cpu_weight: f64,
}

impl Order {
    pub(super) const AS_LISTED: Self = Self { sequence: Sequence::AsListed, tail: None, seed: 0 };

    /// Orders that come about by themselves.
    pub(super) fn plain() -> impl Iterator<Item = Self> {
        let shuffled = [Sequence::Shuffled, Sequence::ShuffledWorkloads].into_iter().cycle();
        let all = [Sequence::AsListed].into_iter().chain(shuffled);
        all.zip(0..).map(|(sequence, seed)| Self { sequence, tail: None, seed })
    }

    /// Mostly orders that are made to fail, the hardest first. What passes these has a margin in
    /// the plain ones.
    pub(super) fn hard() -> impl Iterator<Item = Self> {
        use Sequence::{AsListed, LargestFirst, LeastChoiceLast, Shuffled, SmallestFirst};
        let tail = |length, cpu_weight| Some(Tail { length, cpu_weight });
        let first = [
            (Shuffled, tail(1, 0.5)),
            (SmallestFirst, None),
            (LeastChoiceLast, None),
            (Shuffled, tail(1, 1.0)),
            (Shuffled, tail(1, 0.0)),
            (AsListed, None),
            (LargestFirst, None),
        ];
        let rest = Self::plain().skip(1).enumerate().map(move |(turn, plain)| {
            let tail = tail(1 + turn / 8 % 3, [0.5, 1.0, 0.0][turn % 3]);
            (plain.sequence, tail.filter(|_| turn % 8 >= 2))
        });
        let all = first.into_iter().chain(rest).zip(0..);
        all.map(|((sequence, tail), seed)| Self { sequence, tail, seed })
    }

    /// The members that are not a rollout's, by their index. A pod of higher priority goes first in
    /// every order, as it would otherwise preempt.
    pub(super) fn queue(self, problem: &Problem) -> Vec<usize> {
        let members = &problem.members[..problem.steady()];
        let (mut rng, shares) = (Rng::with_seed(self.seed), shares(members));
        let mut queue: Vec<usize> = (0..members.len()).collect();
        if self.sequence != Sequence::AsListed {
            rng.shuffle(&mut queue);
        }
        let size = |index: usize| shares[index][0].max(shares[index][1]);
        match self.sequence {
            Sequence::AsListed | Sequence::Shuffled => {}
            Sequence::ShuffledWorkloads => {
                let turns: Vec<u32> = problem.owners.iter().map(|_| rng.u32(..)).collect();
                queue.sort_by_key(|index| turns[members[*index].wanted.owner]);
            }
            Sequence::SmallestFirst => sort(&mut queue, size),
            Sequence::LargestFirst => sort(&mut queue, |index| -size(index)),
            Sequence::LeastChoiceLast => {
                queue.sort_by_key(|index| Reverse(problem.classes[members[*index].class].len()));
            }
        }
        if let Some(Tail { length, cpu_weight }) = self.tail {
            let mut by_size = queue.clone();
            sort(&mut by_size, |it| {
                -cpu_weight * shares[it][0] - (1.0 - cpu_weight) * shares[it][1]
            });
            let (mut seen, mut is_last) =
                (BTreeMap::<usize, usize>::new(), vec![false; queue.len()]);
            for index in by_size {
                let larger = seen.entry(members[index].class).or_default();
                is_last[index] = *larger < length;
                *larger += 1;
            }
            queue.sort_by_key(|index| is_last[*index]);
        }
        queue.sort_by_key(|index| Reverse(members[*index].priority));
        queue
    }
}

/// The queue that places the most: running pods before others, and the largest first.
pub(super) fn kindest(problem: &Problem) -> Vec<usize> {
    let mut queue = Order { sequence: Sequence::LargestFirst, ..Order::AS_LISTED }.queue(problem);
    // The last replicas by name are then the ones that are left out.
    queue
        .chunk_by_mut(|a, b| problem.members[*a].needs == problem.members[*b].needs)
        .for_each(<[usize]>::sort_unstable);
    queue.sort_by_key(|index| problem.members[*index].wanted.node().is_none());
    queue
}

/// Each member's share of all the requests, of cpu and of memory.
fn shares(members: &[Member]) -> Vec<[f64; 2]> {
    let totals = CPU_AND_MEMORY
        .map(|it| members.iter().map(|member| member.needs[it]).sum::<f64>().max(1.0));
    members.iter().map(|member| CPU_AND_MEMORY.map(|it| member.needs[it] / totals[it])).collect()
}

fn sort(queue: &mut [usize], key: impl Fn(usize) -> f64) {
    queue.sort_by(|a, b| key(*a).total_cmp(&key(*b)));
}
