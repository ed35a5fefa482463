//! The advice on sizes as text: about one screen, or everything with `-o wide`.

use anstyle::Style;
use refit_advisor::sizes::{Reason, WorkloadAdvice};
use refit_model::{Field, Resource, words};

use super::containers::{Containers, Entry, RISK_COLUMNS, SAVING_COLUMNS, autoscaler_changes};
use super::layout::{Table, WIDTH};
use super::{Answer, Invocation, containers, nodes, units};
use crate::flags::Format;
use crate::output::{BAD, CAUTION, HEADING, Page, ROWS_LISTED};

const GROUPS_LISTED: usize = 4;
const AUTOSCALERS_LISTED: usize = 2;

impl Answer<'_> {
    /// With an `invocation`, it ends with what to do next.
    pub(crate) fn text(self, format: Format, invocation: Option<&Invocation>) -> String {
        let (mut page, containers) = (Page::new(format), Containers::of(self.advice));
        self.totals(&mut page);
        page.brief_findings(CAUTION, "Cannot tell", &self.findings(|all| &all.unknowns));
        self.savings(&mut page, &containers);
        risks(&mut page, &containers);
        if page.is_wide {
            self.everything(&mut page, &containers);
        }
        groups(&mut page, "Left alone", &containers.left_alone());
        groups(&mut page, "Not sized by use alone", &containers.adjusted());
        if let Some(costs) = self.costs {
            nodes::money(&mut page, costs);
        }
        page.brief_findings(CAUTION, "Warnings", &self.findings(|all| &all.warnings));
        page.brief_findings(BAD, nodes::BLOCKERS, &self.findings(|all| &all.blockers));
        // The rankings have no room for limits.
        page.is_abridged |= !page.is_wide && self.resized() > 0;
        page.offer_wide("every container and its limits, or --report FILE.html for charts");
        if let Some(invocation) = invocation {
            self.next(&mut page, invocation);
        }
        page.finish()
    }

    fn totals(self, page: &mut Page) {
        page.headline(&self.headline());
        let [cpu, memory] = Resource::ALL.map(|it| units::total(it, self.requests(it)));
        let rows = [
            ("requests", Some(format!("{cpu}, {memory} of memory"))),
            ("cost", self.costs.and_then(|costs| nodes::cost(&costs.nodes))),
            ("history", Some(self.evidence())),
        ];
        let notes = self.usage.notes.iter().map(|note| ("note", Some(note.clone())));
        for (label, text) in rows.into_iter().chain(notes) {
            if let Some(text) = text {
                page.paragraph(&format!("  {label:10}"), &" ".repeat(12), &text);
            }
        }
    }

    fn savings(self, page: &mut Page, containers: &Containers) {
        let rows: Vec<_> = containers.savings().iter().map(|entry| entry.saving_row()).collect();
        if !rows.is_empty() {
            let percentile = self.advice.settings.cpu_percentile;
            let key = format!(" (use is one pod's p{percentile} of cpu and peak of memory)");
            page.heading(HEADING, "Largest savings", key);
            page.ranking(Table { columns: SAVING_COLUMNS.into(), rows }, ROWS_LISTED);
        }
        let moved: Vec<_> = self.advice.workloads.iter().flat_map(autoscaler_changes).collect();
        if moved.len() > AUTOSCALERS_LISTED && !page.is_wide {
            let count = moved.len();
            page.line(format!("  {count} targets of HPAs move too, to scale at the same load."));
            page.is_abridged = true;
            return;
        }
        for change in moved {
            page.paragraph("  ", "    ", &format!("{change}, to scale at the same load"));
        }
    }

    fn everything(self, page: &mut Page, containers: &Containers) {
        let row = |entry: &Entry| {
            let Entry { workload, container, .. } = entry;
            let names = [workload.namespace.clone(), workload.object.to_string()];
            let injected = container.injected.then(|| "a webhook injects it".to_owned());
            let reasons = entry.reasons().map(|reason| reason.to_string()).chain(injected);
            (names.into_iter().chain([container.name.clone()]))
                .chain(Field::ALL.map(|field| entry.change(field)))
                .chain(Resource::ALL.map(|it| units::measured(it, entry.used(it))))
                .chain([units::days(container.evidence.days)])
                .chain([reasons.collect::<Vec<_>>().join("; ")])
                .collect()
        };
        let columns = "Namespace,Workload,Container,Cpu request,Memory request,Cpu limit,\
            Memory limit,Cpu use,Memory peak,Days,Why";
        if !containers.all.is_empty() {
            page.section("Every container");
            let rows = containers.all.iter().map(row).collect();
            page.ranking(Table { columns: columns.split(',').collect(), rows }, usize::MAX);
        }
        let volumes = self.advice.volumes.iter().map(|volume| {
            vec![
                volume.namespace.clone(),
                volume.object.name.clone(),
                units::change(Some(volume.size), volume.advised_size.or(Some(volume.size))),
                containers::fullness(volume),
                units::days(volume.days),
            ]
        });
        if !self.advice.volumes.is_empty() {
            page.section("Every volume");
            let columns = vec!["Namespace", "Claim", "Size", "Use", "Days"];
            page.ranking(Table { columns, rows: volumes.collect() }, usize::MAX);
        }
    }

    fn next(self, page: &mut Page, invocation: &Invocation) {
        let shrinks = Resource::ALL.map(|it| self.requests(it)).iter().any(|(from, to)| to < from);
        if shrinks && self.costs.is_none() {
            let rest = " `refit advise -A` says which can.";
            page.heading(Style::new(), "Smaller requests save no money until nodes go.", rest);
        }
        let can_resize = |it: &WorkloadAdvice| it.is_changed() && it.target().is_some();
        // Growth cannot be undone, so it is not offered with the rest. The plan says how to add it.
        if self.advice.workloads.iter().any(can_resize) || self.changes_nodes() {
            page.next_command(invocation, "--apply");
        } else if self.expanded() > 0 {
            page.next_command(invocation, "--apply --grow-volumes");
        }
    }
}

fn risks(page: &mut Page, containers: &Containers) {
    let rows: Vec<_> = containers.risks().iter().map(|it| containers.risk_row(it)).collect();
    if !rows.is_empty() {
        page.heading(CAUTION, "Largest risks", "");
        page.ranking(Table { columns: RISK_COLUMNS.into(), rows }, ROWS_LISTED);
    }
}

/// A line for each reason, with as many names as fit.
fn groups(page: &mut Page, title: &str, groups: &[(Reason, Vec<&Entry>)]) {
    if groups.is_empty() {
        return;
    }
    page.section(title);
    let listed = if page.is_wide { groups.len() } else { groups.len().min(GROUPS_LISTED) };
    for (reason, members) in &groups[..listed] {
        let start = format!("  {reason}: ");
        let names: Vec<&str> = members.iter().map(|entry| entry.name.as_str()).collect();
        let room = if page.is_wide { usize::MAX } else { WIDTH - start.len() };
        let (list, is_whole) = names_within(&names, room);
        page.is_abridged |= !is_whole;
        page.line(start + &list);
    }
    let others: usize = groups[listed..].iter().map(|(_, members)| members.len()).sum();
    if others > 0 {
        page.line(format!("  for other reasons: {}", words::count(others, "container")));
        page.is_abridged = true;
    }
}

/// `a, b and 7 more` in at most `room` characters, and whether that names them all.
fn names_within(names: &[&str], room: usize) -> (String, bool) {
    let all = names.join(", ");
    if all.chars().count() <= room {
        return (all, true);
    }
    let first =
        |count: usize| format!("{} and {} more", names[..count].join(", "), names.len() - count);
    let fitting = (1..names.len()).map(first).take_while(|list| list.chars().count() <= room);
    (fitting.last().unwrap_or_else(|| words::count(names.len(), "container")), false)
}
