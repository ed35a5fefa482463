//! Advice on nodes and what they cost, as rows and as text.

use anstyle::Style;
use refit_advisor::cost::{Costs, Share, Shares};
use refit_advisor::nodes::{AdvisedPool, Counted, NodeAdvice, PresentPool, Spare, Totals};
use refit_model::plan::{Findings, Verdict};
use refit_model::pool::Price;
use refit_model::words;

use super::layout::Table;
use super::{Invocation, units};
use crate::flags::Format;
use crate::output::names::group_by;
use crate::output::{BAD, CAUTION, HEADING, Page, ROWS_LISTED};

pub(super) const BLOCKERS: &str = "In the way of other nodes";
const LOWER_BOUND: &str = "lower bound";
const NAMESPACES_LISTED: usize = 5;

/// A present pool, and what takes its place.
pub(super) struct Succession<'a> {
    pub name: &'a str,
    pub before: Vec<&'a PresentPool>,
    pub after: Vec<&'a AdvisedPool>,
}

/// The answer of `advise nodes`. With an `invocation`, it ends with what to do next.
pub(crate) fn nodes_text(
    advice: &NodeAdvice,
    format: Format,
    invocation: Option<&Invocation>,
) -> String {
    let mut page = Page::new(format);
    let headline = action(advice).unwrap_or_else(|| match advice.verdict {
        Verdict::Works => "keep the nodes as they are".to_owned(),
        Verdict::Unknown => "cannot tell which nodes would do".to_owned(),
        Verdict::Blocked => "no nodes were found that hold every pod".to_owned(),
    });
    page.headline(&headline);
    if let Some(cost) = cost(advice) {
        page.paragraph("  ", "  ", &cost);
    }
    let Findings { warnings, blockers, unknowns } = &advice.findings;
    let [warnings, blockers, unknowns] =
        [warnings, blockers, unknowns].map(|list| list.iter().collect::<Vec<_>>());
    page.brief_findings(CAUTION, "Cannot tell", &unknowns);
    page.heading(HEADING, title(advice), ", for the requests that the pods have today");
    let mut options = vec![("now", advice.before)];
    if advice.verdict == Verdict::Works {
        options.extend([("advised", advice.after), (LOWER_BOUND, advice.lower_bound)]);
    }
    page.ranking(totals(&options), usize::MAX);
    details(&mut page, advice);
    page.brief_findings(CAUTION, "Warnings", &warnings);
    page.brief_findings(BAD, BLOCKERS, &blockers);
    page.offer_wide("all of it");
    if let Some(invocation) = invocation {
        let rest = " first sizes the pods to their use, which often frees more.";
        page.heading(Style::new(), "`refit advise -A`", rest);
        if !advice.changes_nothing() {
            page.next_command(invocation, "--apply");
        }
    }
    page.finish()
}

/// The end of `advise -A`.
pub(super) fn money(page: &mut Page, costs: &Costs) {
    if costs.now.nodes == 0 {
        return;
    }
    page.section(title(&costs.nodes));
    page.ranking(totals(&options(costs)), usize::MAX);
    details(page, &costs.nodes);
    if !costs.namespaces.is_empty() {
        page.heading(HEADING, "By namespace", ", as its requests' share of the nodes");
        let mut table = namespaces(costs);
        let idle = table.rows.pop();
        let is_long = !page.is_wide && table.rows.len() > NAMESPACES_LISTED;
        let others = if is_long { table.rows.split_off(NAMESPACES_LISTED).len() } else { 0 };
        table.rows.extend(idle);
        page.ranking(table, usize::MAX);
        page.left_out(others);
    }
}

fn details(page: &mut Page, advice: &NodeAdvice) {
    if advice.verdict != Verdict::Works {
        return;
    }
    page.section("Pools");
    page.ranking(pools(advice), ROWS_LISTED);
    page.paragraph("  ", "  ", &grounds(advice).join(" "));
}

pub(super) fn title(advice: &NodeAdvice) -> &'static str {
    if advice.before.hourly.is_some() { "Nodes and money at list prices" } else { "Nodes" }
}

/// `go from 10 nodes to 5`, or `None` if the nodes stay as they are.
pub(super) fn action(advice: &NodeAdvice) -> Option<String> {
    let (before, after) = (advice.before.nodes, advice.after.nodes);
    (!advice.changes_nothing()).then(|| {
        if before == after {
            "change the pools".to_owned()
        } else if after > before && !advice.present_suffices {
            format!("add {} for room", words::count((after - before) as usize, "node"))
        } else {
            format!("go from {} to {after}", words::count(before as usize, "node"))
        }
    })
}

/// What the advised nodes would save. Only nodes that go save anything.
pub(super) fn cost(advice: &NodeAdvice) -> Option<String> {
    let (before, after) = advice.before.hourly.zip(advice.after.hourly)?;
    let amounts = units::arrow(&units::monthly(before), &units::monthly(after));
    let difference = units::monthly(Price(before.0.abs_diff(after.0)));
    let outcome = match after.0.cmp(&before.0) {
        std::cmp::Ordering::Less => format!("{difference} less once the nodes have changed"),
        std::cmp::Ordering::Equal => "nothing is saved, as no node can go".to_owned(),
        std::cmp::Ordering::Greater => format!("{difference} more, as today's nodes lack room"),
    };
    (advice.verdict == Verdict::Works && advice.before.nodes > 0)
        .then(|| format!("{amounts} a month at list prices; {outcome}"))
}

pub(super) fn options(costs: &Costs) -> Vec<(&'static str, Totals)> {
    let mut options = vec![("now", costs.now)];
    if costs.nodes.verdict == Verdict::Works {
        options.extend([
            ("resized, on today's sizes", costs.resized),
            ("resized, on the best sizes", costs.best),
            (LOWER_BOUND, costs.nodes.lower_bound),
        ]);
    }
    options
}

pub(super) fn totals(options: &[(&str, Totals)]) -> Table {
    let row = |(name, totals): &(&str, Totals)| {
        // The lower bound takes nodes in fractions.
        let is_counted = totals.nodes > 0 && *name != LOWER_BOUND;
        vec![
            (*name).to_owned(),
            if is_counted { totals.nodes.to_string() } else { String::new() },
            units::cores(totals.cpu),
            units::bytes(totals.memory),
            totals.hourly.map(units::monthly).unwrap_or_default(),
        ]
    };
    let columns = vec!["", "Nodes", "Cores", "Memory", "A month"];
    Table { columns, rows: options.iter().map(row).collect() }
}

/// The dearest first, and last what no pod requests.
pub(super) fn namespaces(costs: &Costs) -> Table {
    let row = |name: &str, Shares { now, best }: &Shares| {
        let change = |show: fn(&Share) -> String| units::arrow(&show(now), &show(best));
        vec![
            name.to_owned(),
            change(|share| units::cores(share.cpu)),
            change(|share| units::bytes(share.memory)),
            now.hourly.zip(best.hourly).map_or_else(String::new, |(now, best)| {
                units::arrow(&units::monthly(now), &units::monthly(best))
            }),
        ]
    };
    let rows = costs.namespaces.iter().map(|it| row(&it.namespace, &it.shares));
    let rows = rows.chain([row("(not requested)", &costs.idle)]).collect();
    Table { columns: vec!["Namespace", "Cores", "Memory", "A month"], rows }
}

pub(super) fn successions(advice: &NodeAdvice) -> Vec<Succession<'_>> {
    let groups = group_by(&advice.present, |pool| pool.name.clone()).into_iter();
    groups
        .map(|before| {
            let name = before[0].name.as_str();
            let after = advice.pools.iter().filter(|pool| pool.from == name).collect();
            Succession { name, before, after }
        })
        .collect()
}

/// `3 x Standard_D8s_v5`.
pub(super) fn machines(count: u32, size: &str) -> String {
    if size.is_empty() { words::count(count as usize, "node") } else { format!("{count} x {size}") }
}

pub(super) fn advised_machines(pool: &AdvisedPool) -> String {
    let machines = machines(pool.count, &pool.size);
    if pool.name == pool.from { machines } else { format!("{machines}, as {}", pool.name) }
}

fn pools(advice: &NodeAdvice) -> Table {
    let mut rows = Vec::new();
    for Succession { name, before, after } in successions(advice) {
        for index in 0..before.len().max(after.len()) {
            let advised = after.get(index).map(|pool| advised_machines(pool));
            let none = if index == 0 { "none" } else { "" };
            let bounds = after.get(index).and_then(|pool| pool.bounds);
            rows.push(vec![
                if index == 0 { name.to_owned() } else { String::new() },
                before.get(index).map(|pool| machines(pool.count, &pool.size)).unwrap_or_default(),
                advised.unwrap_or_else(|| none.to_owned()),
                bounds.map(|it| format!("{} to {}", it.min, it.max)).unwrap_or_default(),
            ]);
        }
    }
    Table { columns: vec!["Pool", "Now", "Advised", "Autoscaling"], rows }
}

/// Sentences on what the advised nodes were tested with.
pub(super) fn grounds(advice: &NodeAdvice) -> Vec<String> {
    let Counted { pods, pending, peak, orders, .. } = advice.counted;
    let extras = [(pending, "pending"), (peak, "for peaks")].into_iter().filter(|it| it.0 > 0);
    let extras = match words::list(extras.map(|(count, what)| format!("{count} {what}"))) {
        extras if extras.is_empty() => extras,
        extras => format!(" ({extras})"),
    };
    let spare = match advice.spare {
        Spare::None => "with no room to spare",
        Spare::Node => "with room to lose a node during the largest rollout",
        Spare::Zone => "with room to lose a zone during the largest rollout",
    };
    let (pods, orders) = (words::count(pods, "pod"), words::count(orders, "order"));
    let mut sentences = vec![format!(
        "They hold {pods}{extras} and the DaemonSets, {spare}, in each of {orders} of scheduling."
    )];
    if !advice.present_suffices {
        let hint = if advice.spare == Spare::None { "" } else { "; --spare none asks for less" };
        sentences.push(format!("Today's nodes do not{hint}."));
    }
    if advice.counted.in_place {
        sentences.push("Running pods were left where they are.".to_owned());
    }
    if let Some((after, bound)) = advice.after.hourly.zip(advice.lower_bound.hourly) {
        let ratio = after.monthly() / bound.monthly();
        sentences.extend(ratio.is_finite().then(|| {
            format!(
                "They cost {ratio:.2} times the lower bound, which ignores packing and spare room."
            )
        }));
    }
    sentences
}
