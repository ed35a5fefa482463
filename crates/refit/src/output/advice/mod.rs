//! The answers of `refit advise`. Text and HTML show the same rows, and JSON has all the figures.

mod containers;
mod html;
mod layout;
mod next;
mod nodes;
mod text;
mod units;

use refit_advisor::cost::Costs;
use refit_advisor::sizes::{Advice, Amounts, WorkloadAdvice};
use refit_model::plan::{Finding, Findings, Verdict};
use refit_model::usage::{Source, Usage};
use refit_model::{Quantity, Resource, words};
use serde_json::{Value, json};

pub(crate) use self::next::Invocation;
pub(crate) use self::nodes::nodes_text;
use super::names::Objects;

/// All that one run has found.
#[derive(Clone, Copy)]
pub(crate) struct Answer<'a> {
    pub advice: &'a Advice,
    pub usage: &'a Usage,
    /// Only for all namespaces.
    pub costs: Option<&'a Costs>,
}

impl<'a> Answer<'a> {
    pub(crate) fn document(self) -> Value {
        let Usage { source, origin, window, notes, .. } = self.usage;
        let [cpu, memory] = Resource::ALL.map(|resource| self.requests(resource));
        let mut document = json!(self.advice);
        document["verdict"] = json!(self.verdict());
        document["usage"] = json!({
            "source": source, "origin": origin, "start": window.start, "end": window.end, "notes": notes,
        });
        document["totals"] = json!({
            "requests": {"cpu": cpu.0, "memory": memory.0},
            "advisedRequests": {"cpu": cpu.1, "memory": memory.1},
        });
        if let Some(costs) = self.costs {
            document["cost"] = json!(costs);
        }
        document
    }

    fn verdict(self) -> Verdict {
        let is_sure = self.costs.is_none_or(|costs| costs.nodes.verdict == Verdict::Works);
        if is_sure && self.advice.findings.unknowns.is_empty() {
            Verdict::Works
        } else {
            Verdict::Unknown
        }
    }

    /// Of all present replicas, now and as advised.
    fn requests(self, resource: Resource) -> (Quantity, Quantity) {
        let sum = |pod: fn(&WorkloadAdvice) -> Amounts| -> Quantity {
            let of = |it: &WorkloadAdvice| {
                pod(it).get(resource).unwrap_or_default().scaled(it.replicas, 1)
            };
            self.advice.workloads.iter().map(of).sum()
        };
        (sum(|it| it.pod_requests), sum(|it| it.advised_pod_requests))
    }

    fn resized(self) -> usize {
        self.advice.workloads.iter().filter(|workload| workload.is_changed()).count()
    }

    fn expanded(self) -> usize {
        self.advice.volumes.iter().filter(|volume| volume.advised_size.is_some()).count()
    }

    fn changes_nodes(self) -> bool {
        self.costs.is_some_and(|costs| !costs.nodes.changes_nothing())
    }

    /// `resize 8 of 13 workloads in 4 namespaces, and expand 1 volume`.
    fn headline(self) -> String {
        let workloads = &self.advice.workloads;
        let all = Objects::new(workloads.iter().map(|workload| &workload.object));
        let (resized, expanded) = (self.resized(), self.expanded());
        let subject = match workloads.len() {
            0 => "any workload".to_owned(),
            1 => all.count(),
            count => format!("{count} workloads{}", all.place()),
        };
        let actions = [
            (resized > 0 && resized == workloads.len()).then(|| format!("resize {subject}")),
            (resized > 0 && resized < workloads.len())
                .then(|| format!("resize {resized} of {subject}")),
            (expanded > 0).then(|| format!("expand {}", words::count(expanded, "volume"))),
            self.costs.and_then(|costs| nodes::action(&costs.nodes)),
        ];
        match words::list(actions.into_iter().flatten()) {
            actions if !actions.is_empty() => actions,
            _ if self.advice.findings.unknowns.is_empty() => format!("no change to {subject}"),
            _ => format!("cannot tell the right size of {subject}"),
        }
    }

    /// Where the usage is from, and what time it covers.
    fn evidence(self) -> String {
        let Usage { source, origin, window, .. } = self.usage;
        let from = if origin.is_empty() { String::new() } else { format!(", from {origin}") };
        match source {
            Source::Prometheus => {
                let end = window.end.strftime("%Y-%m-%d %H:%M UTC");
                format!("{} to {end}{from}", units::period(window.days()))
            }
            Source::Cluster => "none, so nothing shrinks".to_owned(),
        }
    }

    /// One list of the findings on sizes, followed by the same list of those on nodes.
    fn findings(self, list: fn(&Findings) -> &[Finding]) -> Vec<&'a Finding> {
        let of_nodes = self.costs.map(|costs| list(&costs.nodes.findings));
        list(&self.advice.findings).iter().chain(of_nodes.into_iter().flatten()).collect()
    }
}
