//! Splits a migration into batches where the cloud has no room for both pools at once.
//!
//! The copy starts as large as the limits allow. Each batch then drains and deletes some old nodes,
//! and the copy grows into the room that they leave.

use std::collections::{BTreeMap, BTreeSet};

use refit_model::Code;
use refit_model::objects::Node;
use refit_model::plan::{Finding, Findings};
use refit_model::pool::{Pool, ZONE, finding};

use super::PoolError;
use super::cloud_limits::Headroom;
use super::inventory::names;
use super::sizing::Sizing;

/// The counts that the copy goes through, and the old nodes that go in between.
pub(super) struct Schedule {
    pub first_count: u32,
    pub batches: Vec<Batch>,
    /// The count to grow to once the old pool is gone, if the copy is short until then.
    pub last_count: Option<u32>,
}

pub(super) struct Batch {
    pub nodes: BTreeSet<String>,
    /// The copy's count afterwards, if it can grow.
    pub count: Option<u32>,
}

pub(super) struct BatchPlanner<'a> {
    pub pool: &'a Pool,
    pub nodes: &'a [&'a Node],
    pub headroom: &'a Headroom<'a>,
    pub sizing: &'a Sizing<'a>,
    /// The pods that move at the very start, whichever node they are on.
    pub rolled_pods: &'a BTreeSet<String>,
}

impl Schedule {
    pub(super) fn at_once(count: u32) -> Self {
        Self { first_count: count, batches: Vec::new(), last_count: None }
    }

    pub(super) fn is_at_once(&self) -> bool {
        self.batches.is_empty() && self.last_count.is_none()
    }
}

impl BatchPlanner<'_> {
    /// The way to `count` new nodes. If there is none it adds a blocker. With `keeps_name` a second
    /// copy follows, whose batches could not name their nodes.
    pub(super) fn schedule(
        &self,
        count: u32,
        keeps_name: bool,
        findings: &mut Findings,
    ) -> Result<Schedule, PoolError> {
        let (name, at_once) = (&self.pool.name, self.headroom.shortage(count, &[]));
        if keeps_name {
            let second = || self.headroom.shortage(2 * count, self.nodes);
            findings.blockers.extend(at_once.or_else(second).map(|shortage| {
                let blocker = shortage.blocker(name, "two moves, which cannot go in batches, need");
                let fix = format!("leave out --keep-name, or {}", blocker.fix);
                blocker.fix(fix)
            }));
        } else if let Some(shortage) = at_once {
            match self.plan(count)? {
                Ok(schedule) => {
                    let message = format!(
                        "its copy needs {}, so it shrinks as the copy grows; once its first nodes are deleted there is no way back",
                        shortage.describe()
                    );
                    let fix = format!("to move all at once, {}", shortage.fix());
                    findings.warnings.push(finding(name, Code::Batches, message).fix(fix));
                    return Ok(schedule);
                }
                Err(blocker) => findings.blockers.push(blocker),
            }
        }
        Ok(Schedule::at_once(count))
    }

    fn plan(&self, count: u32) -> Result<Result<Schedule, Finding>, PoolError> {
        let (name, order) = (&self.pool.name, in_turn_by_zone(self.nodes));
        if let Some(shortage) = self.headroom.shortage(count, &order) {
            return Ok(Err(shortage.blocker(name, "even once it is gone, its copy needs")));
        }
        let mut schedule = Schedule::at_once(self.most_nodes(count, &[]));
        let (mut new, mut gone) = (schedule.first_count, 0);
        while new < count {
            // The two pools together keep their size, unless that leaves no way forward.
            let share = order.len() * new as usize / count as usize;
            let Some(next) = self.most_leaving(&order, gone + 1..=share.max(gone + 1), new)? else {
                let subject = if self.rolled_pods.is_empty() {
                    "even in batches, its copy needs at least"
                } else {
                    "repointed pods move in the first batch, so its copy needs more: at least"
                };
                let shortage =
                    self.headroom.shortage(self.pool.round_up(new + 1).min(count), &order[..gone]);
                let blocker = shortage.map(|it| it.blocker(name, subject));
                return Ok(
                    Err(blocker.unwrap_or_else(|| finding(name, Code::CloudLimit, subject))),
                );
            };
            if next == order.len() {
                schedule.last_count = Some(count);
                break;
            }
            let grown = self.most_nodes(count, &order[..next]);
            let nodes = names(&order[gone..next]);
            schedule.batches.push(Batch { nodes, count: (grown > new).then_some(grown) });
            (new, gone) = (grown, next);
        }
        Ok(Ok(schedule))
    }

    /// How many new nodes, up to `count`, there is room for once the `removed` ones are gone.
    fn most_nodes(&self, count: u32, removed: &[&Node]) -> u32 {
        let mut counts =
            (1..=count).rev().filter(|it| *it == count || self.pool.round_up(*it) == *it);
        counts.find(|it| self.headroom.shortage(*it, removed).is_none()).unwrap_or(0)
    }

    /// One of the `lengths`, as high as is quickly found, such that the pods of that many old nodes
    /// fit on `new` nodes.
    fn most_leaving(
        &self,
        order: &[&Node],
        lengths: std::ops::RangeInclusive<usize>,
        new: u32,
    ) -> Result<Option<usize>, PoolError> {
        let (least, mut length) = lengths.into_inner();
        while new > 0 && length <= order.len() {
            if self.nodes_needed(&order[..length])? <= new {
                return Ok(Some(length));
            } else if length == least {
                break;
            }
            length = least.midpoint(length);
        }
        Ok(None)
    }

    fn nodes_needed(&self, leaving: &[&Node]) -> Result<u32, PoolError> {
        let (old, mut cluster) = (names(leaving), self.sizing.cluster.duplicate());
        if !self.rolled_pods.is_empty() {
            let pods = cluster.snapshot.pods.iter_mut();
            for pod in pods.filter(|pod| self.sizing.old.contains(&pod.spec.node_name)) {
                if self.rolled_pods.contains(&pod.key()) {
                    pod.spec.node_name.clone_from(&leaving[0].metadata.name);
                }
            }
        }
        let templates = self.sizing.templates.clone();
        let sizing = Sizing { cluster: &cluster, old: &old, templates, ..*self.sizing };
        Ok(sizing.run(|fewest| fewest, 0)?.count)
    }
}

/// The first node of each zone, then the second of each, as the copy grows in the same way.
fn in_turn_by_zone<'a>(nodes: &[&'a Node]) -> Vec<&'a Node> {
    let mut seen = BTreeMap::<_, usize>::new();
    let mut ranked: Vec<_> = (nodes.iter())
        .map(|node| {
            let zone = node.metadata.label(ZONE);
            ((*seen.entry(zone).and_modify(|turn| *turn += 1).or_default(), zone), *node)
        })
        .collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, node)| node).collect()
}
