//! Pools, and the predicted outcome of work on one, as text.

use std::collections::BTreeMap;

use refit_files::terraform::Destruction;
use refit_model::pool::{Basis, Candidate, Change, PoolRow};
use refit_model::{Resource, words};

use super::{BAD, GOOD, HEADING, Page};

impl super::Render for Change {
    fn verb(&self) -> &'static str {
        match (&self.from, &self.to) {
            (None, _) => "add",
            (_, None) if self.candidates.is_empty() => "delete",
            (_, None) => "compare sizes for",
            (Some(from), Some(to)) if from.size == to.size && self.successor.is_none() => "scale",
            _ => "migrate",
        }
    }

    fn render(&self, page: &mut Page) {
        change(page, self);
    }
}

fn change(page: &mut Page, change: &Change) {
    let Change { from, to, successor, bounds, candidates, .. } = change;
    let what = match (from, to, successor) {
        (None, ..) => ": add".to_owned(),
        (_, None, _) if candidates.is_empty() => ": delete".to_owned(),
        (_, None, _) => ": compare sizes".to_owned(),
        (_, _, Some(successor)) => format!(": move its pods to {successor}"),
        (Some(from), Some(to), None) if from.size == to.size => String::new(),
        _ => ": change its size".to_owned(),
    };
    page.heading(HEADING, &change.object, what);

    let named = from.iter().map(|pool| ("now", pool)).chain(to.iter().map(|pool| ("then", pool)));
    let rows = named
        .chain(candidates.iter().map(|pool| ("or", pool)))
        .map(|(when, pool)| row(when, pool))
        .collect();
    let titles = ["", "SIZE", "NODES", "NEEDED", "EACH ALLOCATES", "UNUSED", "PRICE", "ZONES"];
    page.table("  ", &titled(&titles, rows));
    if let Some(bounds) = bounds.filter(|bounds| bounds.min < bounds.max) {
        page.line(format!("  Its bounds are then {bounds}."));
    }
    notes(page, change);
}

/// What the table has no room for. Sizes with the same assumptions share a line.
fn notes(page: &mut Page, Change { from, to, candidates, .. }: &Change) {
    let all = || from.iter().chain(to).chain(candidates);
    let mut assumed = BTreeMap::<_, Vec<_>>::new();
    for Candidate { size, assumptions, problems, .. } in all() {
        if !assumptions.is_empty() {
            assumed.entry(assumptions).or_default().push(size);
        }
        for problem in problems {
            page.line(format!("  Against {size}: {problem}."));
        }
    }
    for (assumptions, sizes) in assumed {
        let each = if sizes.len() > 1 { "each of " } else { "" };
        page.line(format!(
            "  It is assumed that {each}{} {}.",
            words::list(sizes),
            words::list(assumptions)
        ));
    }
    if let Some(oldest) = all().filter(|it| it.price.is_some()).filter_map(|it| it.priced_at).min()
    {
        page.line(format!(
            "  Prices are the provider's list prices of {}.",
            oldest.strftime("%Y-%m-%d")
        ));
    }
}

/// A column with nothing in it gets no title.
fn titled(titles: &[&str], mut rows: Vec<Vec<String>>) -> Vec<Vec<String>> {
    let title = |(column, title): (usize, &&str)| {
        if rows.iter().all(|row| row[column].is_empty()) {
            String::new()
        } else {
            (*title).to_owned()
        }
    };
    let titles = titles.iter().enumerate().map(title).collect();
    rows.insert(0, titles);
    rows
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn row(when: &str, pool: &Candidate) -> Vec<String> {
    let amounts = format!(
        "{} cpu, {}",
        pool.allocatable_cpu,
        Resource::Memory.rounded(pool.allocatable_memory)
    );
    let allocatable = match pool.basis {
        Basis::Live => amounts,
        Basis::Estimate if pool.is_guessed => format!("{amounts} (guess)"),
        Basis::Estimate => format!("{amounts} (estimate)"),
        Basis::Unknown => "unknown".to_owned(),
    };
    let zones: Vec<_> =
        pool.zones.iter().map(|(zone, count)| format!("{count} in {zone}")).collect();
    vec![
        when.to_owned(),
        match &pool.new_architecture {
            Some(architecture) => format!("{} ({architecture})", pool.size),
            None => pool.size.clone(),
        },
        pool.count.to_string(),
        or_empty(pool.needed),
        allocatable,
        or_empty(pool.waste.map(|waste| format!("{waste}%"))),
        or_empty(pool.price),
        zones.join(", "),
    ]
}

fn limits(node_pool: &refit_model::pool::NodePoolRow) -> String {
    let limits = node_pool.limits.iter().map(|(resource, limit)| format!("{resource}={limit}"));
    limits.collect::<Vec<_>>().join(",")
}

pub(crate) fn table(pools: &[PoolRow]) -> String {
    let row = |pool: &PoolRow| {
        let labels: Vec<_> =
            pool.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let manager = pool.node_pool.as_ref().map(|it| it.manager.to_owned());
        vec![
            pool.name.clone(),
            pool.size.clone(),
            format!("{}/{}", pool.ready, pool.count),
            pool.node_pool.as_ref().map_or_else(|| or_empty(pool.bounds), limits),
            or_empty(pool.mode.map(|mode| format!("{mode:?}")).or(manager)),
            pool.usage.pods.to_string(),
            format!("{}%", pool.usage.cpu.percent()),
            format!("{}%", pool.usage.memory.percent()),
            labels.join(","),
            pool.taints.join(","),
            or_empty(pool.state.as_ref()),
        ]
    };
    let titles = [
        "POOL", "SIZE", "READY", "BOUNDS", "MODE", "PODS", "CPU", "MEMORY", "LABELS", "TAINTS",
        "STATE",
    ];
    let mut page = Page::default();
    if pools.is_empty() {
        page.line("There is no pool.");
    } else {
        page.table("", &titled(&titles, pools.iter().map(row).collect()));
    }
    page.finish()
}

pub(crate) fn destructions(found: &[Destruction]) -> String {
    let mut page = Page::default();
    if found.is_empty() {
        page.heading(GOOD, "The plan deletes and replaces nothing.", "");
    } else {
        page.heading(
            BAD,
            format!("The plan destroys {}.", words::count(found.len(), "resource")),
            "",
        );
    }
    for Destruction { address, replaces } in found {
        page.line(format!("  {address} is {}", if *replaces { "replaced" } else { "deleted" }));
    }
    page.finish()
}
