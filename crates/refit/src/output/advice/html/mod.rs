//! The advice as one self-contained page.
//!
//! It has no script. The containers are folded by namespace and drawn only when they are in view,
//! so it stays quick with thousands, and the browser's own search still finds each.

mod cards;
mod chart;
mod money;

use std::fmt::{self, Write};

use refit_model::plan::{Finding, Verdict};
use refit_model::{Resource, words};

use super::containers::{AtRisk, Containers, Entry, RISK_COLUMNS, SAVING_COLUMNS};
use super::layout::subject;
use super::{Answer, nodes, units};
use crate::output::ROWS_LISTED;
use crate::output::html::{Escaped, Occasion, folded_table, write_facts, write_head};

const STYLE: &str = include_str!("advice.css");

/// A longer ranking is of no use, as every container has its own card.
const MOST_RANKED: usize = 200;

/// A row whose first cell leads to the element with this id.
type LinkedRow = (String, Vec<String>);

/// Text in which `->` becomes an arrow.
fn prose(text: &str) -> Escaped<String> {
    Escaped(text.replace(" -> ", "\u{a0}→ "))
}

impl Answer<'_> {
    pub(crate) fn page(self, occasion: &Occasion) -> String {
        let mut html = String::new();
        // Writing to a string cannot fail.
        let _ = self.write_page(&mut html, occasion);
        html
    }

    fn write_page(self, html: &mut String, occasion: &Occasion) -> fmt::Result {
        let containers = Containers::of(self.advice);
        write_head(html, occasion, STYLE)?;
        self.write_summary(html, &containers)?;
        let notes = self.usage.notes.iter().map(|note| ("Note", note.clone()));
        let facts: Vec<_> = [("History", self.evidence())].into_iter().chain(notes).collect();
        write_facts(html, occasion, "advise", &facts)?;
        write_findings(html, "Cannot tell", &self.findings(|all| &all.unknowns))?;

        let risks = containers.risks().into_iter().map(|at_risk| {
            let id = match at_risk {
                AtRisk::Container(entry, _) => cards::container_id(entry),
                AtRisk::Volume(index, _) => cards::volume_id(index),
            };
            (id, containers.risk_row(&at_risk))
        });
        write_ranking(html, "Largest risks", "", &RISK_COLUMNS, &risks.collect::<Vec<_>>())?;
        let savings = containers.savings().into_iter();
        let savings: Vec<_> =
            savings.map(|it| (cards::container_id(it), it.saving_row())).collect();
        let key = format!(
            "Use is one pod's p{} of cpu and peak of memory. Smaller requests save no money until nodes go.",
            self.advice.settings.cpu_percentile
        );
        write_ranking(html, "Largest savings", &key, &SAVING_COLUMNS, &savings)?;

        if let Some(costs) = self.costs.filter(|costs| costs.now.nodes > 0) {
            money::write(html, costs)?;
        }
        write_findings(html, nodes::BLOCKERS, &self.findings(|all| &all.blockers))?;
        write_findings(html, "Warnings", &self.findings(|all| &all.warnings))?;
        write_left_alone(html, &containers)?;
        cards::write_volumes(html, self)?;
        cards::write_containers(html, self, &containers)?;
        writeln!(html, "</main>")
    }

    fn write_summary(self, html: &mut String, containers: &Containers) -> fmt::Result {
        let class = if self.verdict() == Verdict::Works { "" } else { " unknown" };
        let mut headline = self.headline();
        headline[..1].make_ascii_uppercase();
        writeln!(html, "<p class='answer{class}'>{}.</p>", Escaped(headline))?;
        let mut tiles = Vec::new();
        for (label, resource) in
            [("Cpu requests", Resource::Cpu), ("Memory requests", Resource::Memory)]
        {
            let total = units::total(resource, self.requests(resource));
            let (amounts, percent) = total.split_once(" (").unwrap_or((&total, "no change"));
            tiles.push((label, amounts.to_owned(), percent.trim_end_matches(')').to_owned()));
        }
        let advice = self.costs.map(|costs| &costs.nodes);
        if let Some(advice) = advice.filter(|advice| advice.verdict == Verdict::Works) {
            let [before, after] = [advice.before, advice.after];
            let counts = units::arrow(&before.nodes.to_string(), &after.nodes.to_string());
            let cores = units::arrow(&units::cores(before.cpu), &units::cores(after.cpu));
            tiles.push(("Nodes", counts, format!("{cores} cores")));
            tiles.extend(before.hourly.zip(after.hourly).map(|(before, after)| {
                let amounts = units::arrow(&units::monthly(before), &units::monthly(after));
                ("A month", amounts, "at list prices".to_owned())
            }));
        }
        let among = words::count(containers.all.len(), "container");
        let volumes = words::count(self.advice.volumes.len(), "volume");
        tiles.push((
            "Risks",
            containers.risks().len().to_string(),
            format!("in {among} and {volumes}"),
        ));
        writeln!(html, "<dl class=tiles>")?;
        for (label, figure, remark) in &tiles {
            writeln!(html, "<div><dt>{label}<dd><b>{}</b>{}</div>", prose(figure), prose(remark))?;
        }
        writeln!(html, "</dl>")
    }
}

fn write_ranking(
    html: &mut String,
    title: &str,
    key: &str,
    columns: &[&str],
    rows: &[LinkedRow],
) -> fmt::Result {
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(html, "<h2>{title}</h2>")?;
    if !key.is_empty() {
        writeln!(html, "<p class=key>{}</p>", Escaped(key))?;
    }
    let (first, rest) = rows.split_at(rows.len().min(ROWS_LISTED));
    write_linked_table(html, columns, first)?;
    if !rest.is_empty() {
        let shown = &rest[..rest.len().min(MOST_RANKED - ROWS_LISTED)];
        writeln!(html, "<details><summary>The next {} of {}</summary>", shown.len(), rows.len())?;
        write_linked_table(html, columns, shown)?;
        writeln!(html, "</details>")?;
    }
    Ok(())
}

/// On a phone each row becomes a block, so each cell carries its heading.
fn write_linked_table(html: &mut String, columns: &[&str], rows: &[LinkedRow]) -> fmt::Result {
    write!(html, "<table class=ranking><thead><tr>")?;
    columns.iter().try_for_each(|column| write!(html, "<th scope=col>{column}"))?;
    write!(html, "<tbody>")?;
    for (id, row) in rows {
        write!(html, "\n<tr><th scope=row><a href=#{id}>{}</a>", Escaped(&row[0]))?;
        for (column, cell) in columns.iter().zip(row).skip(1) {
            write!(html, "<td data-label='{column}'>{}", prose(cell))?;
        }
    }
    writeln!(html, "</table>")
}

fn write_findings(html: &mut String, title: &str, findings: &[&Finding]) -> fmt::Result {
    if findings.is_empty() {
        return Ok(());
    }
    writeln!(html, "<h2>{title}</h2>")?;
    for (index, found) in findings.iter().enumerate() {
        if index == ROWS_LISTED {
            writeln!(html, "<details><summary>{} more</summary>", findings.len() - index)?;
        }
        let (subject, message) = (Escaped(subject(found)), Escaped(&found.message));
        write!(html, "<p class=finding><b>{subject}</b>{message}")?;
        if !found.fix.is_empty() {
            write!(html, "<br><span class=key>Fix: {}</span>", Escaped(&found.fix))?;
        }
        writeln!(html, "</p>")?;
    }
    if findings.len() > ROWS_LISTED { writeln!(html, "</details>") } else { Ok(()) }
}

fn write_left_alone(html: &mut String, containers: &Containers) -> fmt::Result {
    let groups = containers.left_alone();
    if groups.is_empty() {
        return Ok(());
    }
    let total: usize = groups.iter().map(|(_, members)| members.len()).sum();
    let row = |(reason, members): &(_, Vec<&Entry>)| {
        [format!("{reason}"), words::list(members.iter().map(|entry| &entry.name))]
    };
    let rows: Vec<_> = groups.iter().map(row).collect();
    writeln!(html, "<h2>Left alone</h2>")?;
    folded_table(html, &words::count(total, "container"), &["Why", "Which"], &rows)
}
