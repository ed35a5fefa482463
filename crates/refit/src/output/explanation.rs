//! An explanation as text.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use refit_model::scheduling::{Explanation, Fit, NodeVerdict};
use refit_model::{Code, words};

use super::{BAD, CAUTION, GOOD, HEADING, Page, plan};
use crate::flags::Format;

const ROWS_SHOWN: usize = 10;

pub(crate) fn text(explanation: &Explanation, format: Format) -> String {
    let Explanation { pod, message, nodes, causes, .. } = explanation;
    let mut page = Page::new(format);
    let shown = if page.is_wide { usize::MAX } else { ROWS_SHOWN };
    let (fitting, rejected) = nodes.split_at(nodes.partition_point(|node| node.total.is_some()));
    let node = explanation.node.as_deref().unwrap_or_default();
    let place = explanation.current_node.as_ref().map(|node| format!(" on {node}"));
    let place = place.unwrap_or_default();
    match explanation.verdict {
        Fit::Fits => page.heading(
            GOOD,
            format!("{pod} fits"),
            format!(
                " {} of {}, and would go to {node}.",
                fitting.len(),
                words::count(nodes.len(), "node")
            ),
        ),
        Fit::Preempts => page.heading(
            CAUTION,
            format!("{pod} would preempt"),
            format!(" {} on {node}.", words::list(&explanation.victims)),
        ),
        Fit::Pending => match &explanation.workload {
            Some(workload) => page.heading(
                BAD,
                format!("{workload} in {} cannot create its pods.", workload.namespace),
                "",
            ),
            None => page.heading(BAD, format!("{pod} cannot be scheduled."), ""),
        },
        Fit::Stuck => page.heading(BAD, format!("{pod} is stuck"), format!("{place}.")),
        Fit::Progressing => {
            page.heading(CAUTION, format!("{pod} is starting or stopping"), format!("{place}."))
        }
        Fit::Unknown => page.heading(CAUTION, format!("Cannot tell whether {pod} fits."), ""),
    }
    if let Some(current) = explanation.current_node.as_ref().filter(|_| causes.is_empty()) {
        page.line(format!("It is on {current} now, and is judged as if it were not."));
    }
    if let Some(message) = message.as_ref().filter(|_| explanation.workload.is_none()) {
        page.line(message);
    }
    // The nodes' own reasons follow, and say more than their summary.
    let is_told_below =
        |code| code == Code::Unschedulable && fitting.is_empty() && !rejected.is_empty();
    let shown_causes: Vec<_> =
        causes.iter().filter(|it| !is_told_below(it.code)).cloned().collect();
    if !shown_causes.is_empty() {
        page.heading(HEADING, if shown_causes.len() == 1 { "Cause" } else { "Causes" }, "");
        plan::findings(&mut page, &shown_causes);
    }
    if causes.is_empty() {
        ranking(&mut page, fitting, shown);
    }
    rejections(&mut page, rejected, shown);
    if let Some(smallest) = &explanation.smallest_change {
        page.heading(
            HEADING,
            "Smallest change",
            format!(", which lets it run on {}", smallest.node),
        );
        smallest.changes.iter().for_each(|change| page.line(format!("  {change}")));
    }
    plan::all_findings(&mut page, &explanation.findings);
    page.offer_wide("the detail of each object");
    page.finish()
}

fn ranking(page: &mut Page, fitting: &[NodeVerdict], shown: usize) {
    let Some(best) = fitting.first() else { return };
    page.heading(HEADING, "Ranking", ", with weighted scores");
    let short = |plugin: &str| plugin.replace("NodeResources", "").replace("Allocation", "");
    let mut rows = vec![
        ["NODE".to_owned(), "TOTAL".to_owned()]
            .into_iter()
            .chain(best.scores.keys().map(|plugin| short(plugin)))
            .collect(),
    ];
    rows.extend(fitting.iter().take(shown).map(|node| {
        [node.name.clone()]
            .into_iter()
            .chain(node.total.iter().chain(node.scores.values()).map(u32::to_string))
            .collect::<Vec<_>>()
    }));
    page.table("  ", &rows);
    page.more("  ", fitting.len().saturating_sub(shown), "node");
    let tied = fitting.iter().filter(|node| node.total == best.total).count();
    if tied > 1 {
        page.line(format!(
            "  kube-scheduler picks at random among the {tied} with the best total."
        ));
    }
}

/// Nodes are grouped by the scheduler's reasons, and within those by having the same figures.
fn rejections(page: &mut Page, rejected: &[NodeVerdict], shown: usize) {
    let mut groups = BTreeMap::<&[String], BTreeMap<_, Vec<&str>>>::new();
    for node in rejected {
        groups.entry(&node.reasons).or_default().entry(&node.details).or_default().push(&node.name);
    }
    let size = |alike: &BTreeMap<_, Vec<&str>>| alike.values().map(Vec::len).sum::<usize>();
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, alike)| Reverse(size(alike)));
    for (reasons, alike) in groups {
        page.heading(
            HEADING,
            reasons.join(", ").replace("node(s) ", ""),
            format!(" ({})", words::count(size(&alike), "node")),
        );
        let mut alike: Vec<_> = alike.into_iter().collect();
        alike.sort_by_key(|(_, names)| (Reverse(names.len()), names[0]));
        for (details, names) in alike.iter().take(shown) {
            page.line(format!(
                "  {}",
                if shown == usize::MAX { names.join(", ") } else { words::list(names) }
            ));
            let mut said = BTreeSet::new();
            details
                .iter()
                .filter(|found| said.insert(&found.detail))
                .for_each(|found| page.line(format!("    {}", found.detail)));
        }
        page.more("  ", alike.iter().skip(shown).map(|(_, names)| names.len()).sum(), "node");
    }
}
