//! A simulation as text.

use std::collections::BTreeMap;
use std::fmt::Display;

use anstyle::Style;
use refit_model::plan::Verdict;
use refit_model::scheduling::{Fit, NodeChange, Origin, Placement, PoolChange, Simulation};
use refit_model::words;

use super::{BAD, CAUTION, GOOD, HEADING, Page, outage, plan};
use crate::flags::Format;

/// How long a list may be before the rest of it is only counted.
const ROWS_SHOWN: usize = 10;

#[derive(Clone, Copy)]
pub(super) enum Detail {
    Short,
    Whole,
}

impl Detail {
    pub(super) fn rows(self) -> usize {
        match self {
            Self::Short => ROWS_SHOWN,
            Self::Whole => usize::MAX,
        }
    }

    pub(super) fn list<T: Display>(self, items: impl IntoIterator<Item = T>) -> String {
        match self {
            Self::Short => words::list(items),
            Self::Whole => {
                items.into_iter().map(|it| it.to_string()).collect::<Vec<_>>().join(", ")
            }
        }
    }

    /// Names, each group above the message that it shares.
    pub(super) fn groups(
        self,
        page: &mut Page,
        indent: &str,
        groups: &BTreeMap<impl Display, Vec<&str>>,
    ) {
        for (message, names) in groups.iter().take(self.rows()) {
            page.line(format!("{indent}{}", self.list(names)));
            page.line(format!("{indent}  {message}"));
        }
        let rest: usize = groups.values().skip(self.rows()).map(Vec::len).sum();
        if rest > 0 {
            page.line(format!("{indent}and {rest} more"));
        }
    }
}

pub(super) fn style_of(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Works => GOOD,
        Verdict::Unknown => CAUTION,
        Verdict::Blocked => BAD,
    }
}

pub(crate) fn text(simulation: &Simulation, format: Format) -> String {
    let detail = if format == Format::Wide { Detail::Whole } else { Detail::Short };
    let mut page = Page::new(format);
    if !simulation.outages.is_empty() {
        outage::write(&mut page, &simulation.outages, detail);
    }
    if simulation.outages.is_empty() || !simulation.placements.is_empty() {
        placements(&mut page, simulation, detail);
    }
    if !simulation.deleted.is_empty() {
        page.heading(HEADING, words::count(simulation.deleted.len(), "pod"), " deleted");
        let rows = simulation.deleted.iter().take(detail.rows()).map(|deleted| {
            let place = deleted.node.as_ref().map(|node| format!("from {node}"));
            vec![deleted.pod.clone(), place.unwrap_or("was pending".to_owned())]
        });
        page.table("  ", &rows.collect::<Vec<_>>());
        page.more("  ", simulation.deleted.len().saturating_sub(detail.rows()), "pod");
    }
    let added = simulation.nodes.iter().filter(|node| node.before.is_none());
    let removed = simulation.removed_nodes();
    for (nodes, verb) in [(added.collect::<Vec<_>>(), "added"), (removed, "removed")] {
        if !nodes.is_empty() {
            let names = detail.list(nodes.iter().copied().map(with_zone));
            page.heading(HEADING, words::count(nodes.len(), "node"), format!(" {verb}: {names}"));
        }
    }

    page.heading(HEADING, "Requested", ", of what each pool can allocate");
    let mut rows = pool_table(&simulation.pools);
    rows[0].iter_mut().for_each(|title| title.make_ascii_uppercase());
    page.table("  ", &rows);
    plan::findings_under(&mut page, &simulation.findings, plan::DRAIN_BLOCKERS);
    page.offer_wide("the detail of each object");
    page.finish()
}

fn with_zone(NodeChange { name, zone, .. }: &NodeChange) -> String {
    zone.as_ref().map_or_else(|| name.clone(), |zone| format!("{name} ({zone})"))
}

fn placements(page: &mut Page, simulation: &Simulation, detail: Detail) {
    let placed = || simulation.placements.iter().filter(|placement| placement.node.is_some());
    let style = if placed().count() == simulation.placements.len() { GOOD } else { CAUTION };
    let when = if simulation.outages.is_empty() { "" } else { " before any outage" };
    page.heading(style, format!("{}{when}.", simulation.headline()), "");
    let rows = placed().take(detail.rows()).map(|placement| {
        let node = placement.node.as_deref().unwrap_or_default();
        vec![placement.pod.clone(), format!("-> {node}"), origin(placement, detail)]
    });
    page.table("  ", &rows.collect::<Vec<_>>());
    page.more("  ", placed().count().saturating_sub(detail.rows()), "pod");

    for (style, title, verdict) in
        [(BAD, "Not placed", Fit::Pending), (CAUTION, "Cannot tell where", Fit::Unknown)]
    {
        let groups = simulation.unplaced(verdict);
        if !groups.is_empty() {
            page.heading(style, title, "");
            detail.groups(page, "  ", &groups);
        }
    }
}

/// Why the pod needed a node, and whom it preempts.
pub(super) fn origin(placement: &Placement, detail: Detail) -> String {
    let from = placement.from.as_deref().unwrap_or("a node");
    let origin = match placement.origin {
        Origin::Pending => "was pending".to_owned(),
        Origin::Manifest => "new".to_owned(),
        Origin::AddedNode => "for the added node".to_owned(),
        Origin::RemovedNode => format!("from {from}"),
        Origin::Preempted => format!("was preempted on {from}"),
    };
    match &placement.victims[..] {
        [] => origin,
        victims => format!("{origin}, preempts {}", detail.list(victims)),
    }
}

/// With a row of titles, and a column for GPUs if there are any.
pub(super) fn pool_table(pools: &[PoolChange]) -> Vec<Vec<String>> {
    let has_gpus = |pool: &PoolChange| !(pool.before.gpus.is_empty() && pool.after.gpus.is_empty());
    let rows = pools.iter().map(|pool @ PoolChange { name, before, after }| {
        let [gpus_before, gpus_after] =
            [before.gpus, after.gpus].map(|it| format!("{} of {}", it.requested, it.allocatable));
        [
            name.clone(),
            change(&before.nodes, &after.nodes, ""),
            change(&before.pods, &after.pods, ""),
            change(&before.cpu.percent(), &after.cpu.percent(), "%"),
            change(&before.memory.percent(), &after.memory.percent(), "%"),
            if has_gpus(pool) { change(&gpus_before, &gpus_after, "") } else { "-".to_owned() },
        ]
    });
    let titles = ["Pool", "Nodes", "Pods", "CPU", "Memory", "GPUs"].map(str::to_owned);
    let columns = titles.len() - usize::from(!pools.iter().any(has_gpus));
    [titles].into_iter().chain(rows).map(|row| row[..columns].to_vec()).collect()
}

fn change<T: PartialEq + Display>(before: &T, after: &T, unit: &str) -> String {
    if before == after {
        format!("{before}{unit}")
    } else {
        format!("{before}{unit} -> {after}{unit}")
    }
}
