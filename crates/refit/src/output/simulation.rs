//! A simulation as text.

use std::fmt::Display;

use refit_model::scheduling::{Fit, Origin, PoolChange, Simulation};
use refit_model::words;

use super::{BAD, CAUTION, GOOD, HEADING, Page, plan};

/// JSON and the report have them all.
const ROWS_SHOWN: usize = 30;

pub(crate) fn text(simulation: &Simulation) -> String {
    let mut page = Page::default();
    let is_complete = simulation.placements.iter().all(|placement| placement.node.is_some());
    page.heading(
        if is_complete { GOOD } else { CAUTION },
        format!("{}.", simulation.headline()),
        "",
    );

    let placed = || simulation.placements.iter().filter(|placement| placement.node.is_some());
    let rows = placed().take(ROWS_SHOWN).map(|placement| {
        let note = match placement.origin {
            _ if !placement.victims.is_empty() => {
                format!("preempts {}", words::list(&placement.victims))
            }
            Origin::Pending => "was pending".to_owned(),
            Origin::Manifest => "new".to_owned(),
            Origin::AddedNode => "for the added node".to_owned(),
            Origin::RemovedNode => "from a removed node".to_owned(),
            Origin::Preempted => "was preempted".to_owned(),
        };
        vec![
            placement.pod.clone(),
            format!("-> {}", placement.node.as_deref().unwrap_or_default()),
            note,
        ]
    });
    page.table("  ", &rows.collect::<Vec<_>>());
    page.more("  ", placed().count().saturating_sub(ROWS_SHOWN), "pod");

    for (style, title, verdict) in
        [(BAD, "Not placed", Fit::Pending), (CAUTION, "Cannot tell where", Fit::Unknown)]
    {
        let groups = simulation.unplaced(verdict);
        if !groups.is_empty() {
            page.heading(style, title, "");
        }
        for (message, pods) in groups.iter().take(ROWS_SHOWN) {
            page.line(format!("  {}", words::list(pods)));
            page.line(format!("    {message}"));
        }
        page.more("  ", groups.values().skip(ROWS_SHOWN).map(Vec::len).sum(), "pod");
    }

    page.heading(HEADING, "Requested", ", of what each pool can allocate");
    let mut rows = vec![POOL_COLUMNS.map(str::to_uppercase).to_vec()];
    rows.extend(simulation.pools.iter().map(|pool| pool_row(pool).to_vec()));
    page.table("  ", &rows);
    plan::findings_under(&mut page, &simulation.findings, plan::DRAIN_BLOCKERS);
    page.finish()
}

pub(super) const POOL_COLUMNS: [&str; 5] = ["Pool", "Nodes", "Pods", "CPU", "Memory"];

pub(super) fn pool_row(PoolChange { name, before, after }: &PoolChange) -> [String; 5] {
    [
        name.clone(),
        change(before.nodes, after.nodes, ""),
        change(before.pods, after.pods, ""),
        change(before.cpu.percent(), after.cpu.percent(), "%"),
        change(before.memory.percent(), after.memory.percent(), "%"),
    ]
}

fn change<T: PartialEq + Display + Copy>(before: T, after: T, unit: &str) -> String {
    if before == after {
        format!("{before}{unit}")
    } else {
        format!("{before}{unit} -> {after}{unit}")
    }
}
