//! The predicted outcome of a drain, and why nodes cannot be removed, as text.

use refit_model::drain::{Change, Method, NodeRemoval, PodMove, Removals, RollingChange};
use refit_model::plan::Verdict;
use refit_model::words;

use super::{BAD, CAUTION, GOOD, HEADING, Page, ROWS_LISTED, Render, plan};
use crate::flags::Format;

impl Render for Change {
    fn verb(&self) -> &'static str {
        if self.makes_room { "make room on" } else { "drain" }
    }

    fn render(&self, page: &mut Page) {
        let what = match (self.makes_room, self.pods.is_empty()) {
            (true, true) => ": cordon while pods move, to keep its room",
            (true, false) => ": make room",
            (false, true) => ": drain; it has no pods",
            (false, false) => ": drain",
        };
        page.heading(HEADING, &self.object, what);
        let rows = self.pods.iter().map(|pod| {
            let destination = pod.node.as_ref().map(|node| format!("-> {node}"));
            vec![pod.pod.clone(), destination.unwrap_or_default(), outcome(pod).to_owned()]
        });
        page.outcomes(rows.collect());
    }
}

impl Render for RollingChange {
    fn verb(&self) -> &'static str {
        "drain"
    }

    fn render(&self, page: &mut Page) {
        let nodes = words::count(self.turns.iter().flatten().count(), "node");
        let again = match self.pods_moved_again {
            0 => "none".to_owned(),
            count => count.to_string(),
        };
        page.heading(
            HEADING,
            format!("Drain {nodes} in {}", words::count(self.turns.len(), "turn")),
            format!(
                ", moving {}, {again} of them more than once",
                words::count(self.pods_moved, "pod")
            ),
        );
        let is_cut = !page.is_wide && self.turns.len() > ROWS_LISTED + 1;
        let (listed, rest) =
            self.turns.split_at(if is_cut { ROWS_LISTED } else { self.turns.len() });
        let mut rows = vec![["TURN", "NODES", "PODS"].map(String::from).to_vec()];
        rows.extend(listed.iter().zip(1..).map(|(drains, number): (_, usize)| {
            let names = words::list(drains.iter().map(|drain| &drain.object.name));
            vec![number.to_string(), names, tally(drains.iter())]
        }));
        if is_cut {
            let numbers = format!("{}-{}", listed.len() + 1, self.turns.len());
            let nodes = format!("{} more", rest.iter().flatten().count());
            rows.push(vec![numbers, nodes, tally(rest.iter().flatten())]);
        }
        page.table("  ", &rows);
        if page.is_wide {
            self.turns.iter().flatten().for_each(|drain| drain.render(page));
        }
    }
}

/// Like `4 moved, 1 left Pending`.
fn tally<'a>(drains: impl Iterator<Item = &'a Change>) -> String {
    let pods: Vec<&PodMove> = drains.flat_map(|drain| &drain.pods).collect();
    let count = |is_counted: fn(&PodMove) -> bool| pods.iter().filter(|it| is_counted(it)).count();
    let counts = [
        (count(PodMove::moves), "moved"),
        (count(|pod| pod.pending && pod.method != Method::Blocked), "left Pending"),
        (count(|pod| pod.method == Method::Wait), "waited for"),
        (count(|pod| pod.method == Method::Remove), "removed"),
        (count(|pod| pod.method == Method::Blocked), "blocked"),
        (count(|pod| pod.downtime && pod.method != Method::Blocked), "with downtime"),
    ];
    let parts = counts.iter().filter(|(count, _)| *count > 0);
    let parts: Vec<_> = parts.map(|(count, what)| format!("{count} {what}")).collect();
    if parts.is_empty() { "none".to_owned() } else { parts.join(", ") }
}

pub(super) fn outcome(pod: &PodMove) -> &'static str {
    match pod.method {
        Method::Blocked => "blocked",
        _ if pod.pending && pod.downtime => "waits for this node, with downtime",
        _ if pod.pending => "waits for this node",
        Method::Remove => "is removed for good",
        Method::StopFirst if pod.downtime => "stops first, with downtime",
        Method::StopFirst => "stops first",
        Method::Evict => "is evicted",
        Method::Wait => "is waited for",
        Method::StartFirst => "its replacement starts first",
        Method::Stay => "stays",
    }
}

pub(crate) fn removals(removals: &Removals, format: Format) -> String {
    let mut page = Page::new(format);
    match &removals.nodes[..] {
        [only] => one_node(&mut page, only),
        several => table(&mut page, several),
    }
    plan::findings_under(&mut page, &removals.findings, plan::DRAIN_BLOCKERS);
    page.offer_wide("the detail of each object");
    page.finish()
}

fn one_node(page: &mut Page, node: &NodeRemoval) {
    let NodeRemoval { name, utilization, .. } = node;
    let (autoscaler, detail) = match &node.karpenter {
        Some(it) => ("Karpenter", format!(", as {}.", it.disruption)),
        None => ("cluster-autoscaler", ", if its pool is above its minimum.".to_owned()),
    };
    match node.removable {
        Some(true) => page.heading(GOOD, format!("{autoscaler} could remove {name}"), detail),
        Some(false) => page.heading(BAD, format!("{autoscaler} cannot remove {name}."), ""),
        None => page.heading(CAUTION, format!("Cannot tell whether {name} can be removed."), ""),
    }
    page.line(format!(
        "It is in pool {}, has {}, and is {utilization}% requested.",
        node.pool,
        words::count(node.pods, "pod")
    ));
    if let Some(expires) = node.karpenter.as_ref().and_then(|it| it.expires) {
        page.line(format!("It expires at {expires}, whatever its NodePool's budgets say."));
    }
    for reason in &node.reasons {
        page.line(format!("  {}: {reason}", reason.code));
        reason
            .refit
            .iter()
            .for_each(|command| page.line(format!("    no obstacle to `{command}`")));
    }
    match node.drain {
        Some(Verdict::Works) => page.heading(GOOD, format!("`refit drain {name}` would work."), ""),
        Some(Verdict::Unknown) => page.heading(
            CAUTION,
            format!("Nothing known stands in the way of `refit drain {name}`."),
            "",
        ),
        Some(Verdict::Blocked) | None => {}
    }
}

fn table(page: &mut Page, nodes: &[NodeRemoval]) {
    let mut rows = vec![
        ["NODE", "POOL", "PODS", "REQUESTED", "REMOVABLE", "WHY NOT"].map(String::from).to_vec(),
    ];
    rows.extend(nodes.iter().map(|node| {
        let removable = match node.removable {
            Some(true) => "yes",
            Some(false) => "no",
            None => "cannot tell",
        };
        let reasons = node.reasons.chunk_by(|a, b| a.code == b.code).map(|alike| {
            let mark = if alike.iter().all(|reason| reason.refit.is_some()) { "*" } else { "" };
            let pods = match alike {
                [only] => only.pod.clone(),
                _ => Some(words::count(alike.len(), "pod")),
            };
            format!(
                "{}{mark}{}",
                alike[0].code,
                pods.map(|pods| format!(" ({pods})")).unwrap_or_default()
            )
        });
        let (pods, requested) = (node.pods.to_string(), format!("{}%", node.utilization));
        vec![
            node.name.clone(),
            node.pool.clone(),
            pods,
            requested,
            removable.to_owned(),
            reasons.collect::<Vec<_>>().join(", "),
        ]
    }));
    page.table("", &rows);
    if nodes.iter().flat_map(|node| &node.reasons).any(|reason| reason.refit.is_some()) {
        page.line("* No obstacle to `refit drain`. `refit explain node/NAME` says whether that would work.");
    }
}
