//! The predicted outcome of a resize, as text.

use std::collections::BTreeSet;

use refit_model::resize::{Change, Method, PodOutcome};
use refit_model::{Field, Quantity, words};

use super::names::{Objects, group_by};
use super::{HEADING, Page, Render};

impl Render for Change {
    fn verb(&self) -> &'static str {
        "resize"
    }

    fn render(&self, page: &mut Page) {
        let rest = format!(" in {}: resize {}", self.object.namespace, method(self));
        page.heading(HEADING, &self.object, rest);
        let fields = self.fields.iter().map(|field| {
            vec![
                field.container.clone(),
                field.field.to_string(),
                amount(field.from),
                format!("-> {}", amount(field.to)),
            ]
        });
        page.table("  ", &fields.collect::<Vec<_>>());

        let mut pods: Vec<_> = self.pods.iter().collect();
        pods.sort_by_key(|pod| pod.outcome);
        let rows = pods.into_iter().map(|pod| {
            let node =
                pod.node.as_ref().map_or("not scheduled".to_owned(), |node| format!("on {node}"));
            vec![format!("pod/{}", pod.name), node, outcome(pod.outcome).to_owned()]
        });
        page.outcomes(rows.collect());
    }
}

/// Several objects share a table, with a row for those that change alike.
pub(super) fn render_all(changes: &[&Change], page: &mut Page) {
    for alike in group_by(changes.iter().copied(), |change| method(change)) {
        match alike[..] {
            [only] => only.render(page),
            _ => table(&alike, page),
        }
    }
}

fn table(changes: &[&Change], page: &mut Page) {
    let objects = Objects::new(changes.iter().map(|change| &change.object));
    page.heading(HEADING, objects.count(), format!(": resize {}", method(changes[0])));
    let fields = changes.iter().flat_map(|change| &change.fields).map(|change| change.field);
    let fields: BTreeSet<Field> = fields.collect();
    let worst = |change: &Change| change.pods.iter().map(|pod| pod.outcome).min();
    let mut groups = group_by(changes, |change| (worst(change), sizes(change, &fields)));
    groups.sort_by_key(|alike| worst(alike[0]).unwrap_or(PodOutcome::Unchanged));

    let titles = fields.iter().map(|field| field.to_string().to_uppercase());
    let mut rows: Vec<Vec<String>> = vec![
        ["CONTAINER".into()]
            .into_iter()
            .chain(titles)
            .chain(["PODS".into(), "NAMES".into()])
            .collect(),
    ];
    for alike in groups {
        let is_grave = worst(alike[0]).is_some_and(|outcome| outcome < PodOutcome::InPlace);
        let names = page.names(alike.iter().map(|change| objects.name(&change.object)), is_grave);
        let mut last_cells = [pods(&alike), names];
        for cells in sizes(alike[0], &fields) {
            rows.push(cells.into_iter().chain(std::mem::take(&mut last_cells)).collect());
        }
    }
    page.table("  ", &rows);
    page.is_abridged = true;
}

/// A row for each container: its name, and a cell for each of `fields`. There is at least one.
fn sizes(change: &Change, fields: &BTreeSet<Field>) -> Vec<Vec<String>> {
    if change.fields.is_empty() {
        return vec![vec![String::new(); 1 + fields.len()]];
    }
    let containers = group_by(&change.fields, |changed| changed.container.clone());
    let rows = containers.iter().map(|changed| {
        let cell = |field: &Field| {
            let found = changed.iter().find(|changed| changed.field == *field);
            found.map(|it| format!("{} -> {}", amount(it.from), amount(it.to))).unwrap_or_default()
        };
        let name = &changed[0].container;
        let name = if *name == change.object.name { "(same name)" } else { name };
        [name.to_owned()].into_iter().chain(fields.iter().map(cell)).collect()
    });
    rows.collect()
}

fn pods(changes: &[&&Change]) -> String {
    let mut outcomes: Vec<_> =
        changes.iter().flat_map(|change| &change.pods).map(|pod| pod.outcome).collect();
    outcomes.sort();
    let counts = outcomes.chunk_by(PartialEq::eq).map(|alike| {
        let what = match alike[0] {
            PodOutcome::Blocked => "blocked",
            PodOutcome::Replaced => "replaced",
            PodOutcome::ContainerRestarts => "restarted",
            PodOutcome::InPlace => "kept running",
            PodOutcome::Unchanged => "unchanged",
        };
        format!("{} {what}", alike.len())
    });
    if outcomes.is_empty() { "none".to_owned() } else { words::list(counts) }
}

fn method(change: &Change) -> &'static str {
    match change.method {
        Method::Rollout => "by an ordinary rollout",
        Method::Template => "the template, for pods yet to start",
        _ if change.is_pods_only => "the pods in place, and leave the template to Git",
        Method::InPlace | Method::Unchanged => "in place",
    }
}

fn amount(amount: Option<Quantity>) -> String {
    amount.map_or("none".to_owned(), |amount| amount.to_string())
}

fn outcome(outcome: PodOutcome) -> &'static str {
    match outcome {
        PodOutcome::Blocked => "blocked",
        PodOutcome::Replaced => "is replaced",
        PodOutcome::ContainerRestarts => "a container restarts",
        PodOutcome::InPlace => "keeps running",
        PodOutcome::Unchanged => "already that size",
    }
}
