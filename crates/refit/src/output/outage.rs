//! Outages in words. The terminal and the HTML report lay out the same sections.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use refit_model::outage::{Cure, Fate, LostPod, Outage};
use refit_model::plan::Verdict;
use refit_model::{duration, words};

use super::simulation::{Detail, style_of};
use super::{CAUTION, HEADING, Page};

/// Of several outages, this many of the worst are described by default.
const OUTAGES_DESCRIBED: usize = 3;

pub(super) const COLUMNS: [&str; 6] = ["Lost", "Nodes", "Dark", "Interrupted", "Replaced", "Cure"];

const SPREAD_NOTE: &str = "Dead nodes still count in topology spread until their Node objects are deleted, \
    unless a constraint has nodeTaintsPolicy: Honor.";

/// Workloads or pods, grouped by what happens to them.
pub(super) struct Section<'a> {
    pub title: &'static str,
    pub verdict: Verdict,
    pub groups: BTreeMap<String, Vec<&'a str>>,
}

/// `Losing zone-a: 2 workloads go dark`
pub(super) fn headline(outages: &[Outage]) -> String {
    if let [only] = outages {
        return format!("Losing {}: {}", only.lost, summary(only));
    }
    let (mut dark, mut stuck, mut unknown) = (0, 0, 0);
    for outage in outages {
        match outage.verdict {
            Verdict::Blocked if outage.dark.is_empty() => stuck += 1,
            Verdict::Blocked => dark += 1,
            Verdict::Unknown => unknown += 1,
            Verdict::Works => {}
        }
    }
    let interrupts = |it: &&Outage| it.verdict == Verdict::Works && !it.interrupted.is_empty();
    let parts = [
        (dark, "a workload goes dark"),
        (stuck, "a pod stays down"),
        (unknown, "the outcome cannot be told"),
        (outages.iter().filter(interrupts).count(), "a workload is only interrupted"),
    ];
    let parts = parts.iter().filter(|(count, _)| *count > 0);
    let parts = words::list(parts.map(|(count, what)| format!("{what} in {count}")));
    let all =
        if parts.is_empty() { "every pod is replaced, and nothing goes dark" } else { &parts };
    format!("Of {}, {all}", words::count(outages.len(), "outage"))
}

fn summary(outage: &Outage) -> String {
    if outage.nodes.is_empty() {
        return "no node is left to lose, as the other flags remove them first".to_owned();
    }
    let part = |count, noun, [one, many]: [&str; 2]| {
        let verb = if count == 1 { one } else { many };
        (count > 0).then(|| format!("{} {verb}", words::count(count, noun)))
    };
    let parts = [
        part(outage.dark.len(), "workload", ["goes dark", "go dark"]),
        part(outage.interrupted.len(), "workload", ["is interrupted", "are interrupted"]),
        part(outage.stuck_pods().count(), "pod", ["stays down", "stay down"]),
        (outage.verdict == Verdict::Unknown).then(|| "the outcome cannot be told".to_owned()),
    ];
    let text = words::list(parts.into_iter().flatten());
    if text.is_empty() { "every pod is replaced, and nothing goes dark".to_owned() } else { text }
}

/// Whether it has nodes that its name does not tell.
pub(super) fn is_group(outage: &Outage) -> bool {
    outage.nodes.iter().any(|node| *node != outage.lost)
}

/// Those that no user would notice, and the others with the worst first.
pub(super) fn split(outages: &[Outage]) -> (Vec<&Outage>, Vec<&Outage>) {
    let (harmless, mut harmful): (Vec<_>, Vec<_>) =
        outages.iter().partition(|it| it.verdict == Verdict::Works && it.interrupted.is_empty());
    harmful.sort_by_cached_key(|it| {
        let is_unknown = it.verdict == Verdict::Unknown;
        Reverse((it.dark.len(), it.stuck_pods().count(), is_unknown, it.interrupted.len()))
    });
    (harmless, harmful)
}

pub(super) fn row(outage: &Outage) -> [String; 6] {
    let cure = outage.cure.as_ref().map(|cure| {
        let nodes = (!cure.nodes.is_empty()).then(|| words::count(cure.node_count(), "node"));
        let taint = cure.out_of_service.then(|| "out-of-service taint".to_owned());
        let is_partial = cure.pods.len() < outage.stuck_pods().count();
        words::list(nodes.into_iter().chain(taint)) + if is_partial { " (in part)" } else { "" }
    });
    [
        outage.lost.clone(),
        outage.nodes.len().to_string(),
        outage.dark.len().to_string(),
        outage.interrupted.len().to_string(),
        format!("{} of {}", replaced(outage).count(), words::count(outage.pods.len(), "pod")),
        cure.unwrap_or("-".to_owned()),
    ]
}

pub(super) fn replaced(outage: &Outage) -> impl Iterator<Item = &LostPod> {
    outage.pods.iter().filter(|pod| pod.fate == Fate::Replaced)
}

/// The pod, where it goes, and why if it is preempted.
pub(super) fn move_row(pod: &LostPod) -> [String; 3] {
    [
        pod.pod.clone(),
        format!("{} -> {}", pod.from, pod.node.as_deref().unwrap_or_default()),
        pod.preempted_by.as_ref().map(|by| format!("preempted by {by}")).unwrap_or_default(),
    ]
}

pub(super) fn sections(outage: &Outage) -> Vec<Section<'_>> {
    let [dark, interrupted] = [&outage.dark, &outage.interrupted].map(BTreeSet::from_iter);
    let mut sections = [
        ("Goes dark", Verdict::Blocked),
        ("Down until a replacement starts", Verdict::Unknown),
        ("Not replaced", Verdict::Blocked),
        ("Cannot tell", Verdict::Unknown),
    ]
    .map(|(title, verdict)| Section { title, verdict, groups: BTreeMap::new() });
    for pod in &outage.pods {
        let (section, subject) = match pod.fate {
            _ if dark.contains(&pod.workload) => (0, &pod.workload),
            Fate::Replaced if interrupted.contains(&pod.workload) => (1, &pod.workload),
            Fate::Replaced => continue,
            Fate::Unknown => (3, &pod.pod),
            _ => (2, &pod.pod),
        };
        let subjects = sections[section].groups.entry(reason(pod)).or_default();
        if subjects.last() != Some(&&**subject) {
            subjects.push(subject);
        }
    }
    sections.into_iter().filter(|section| !section.groups.is_empty()).collect()
}

fn reason(pod: &LostPod) -> String {
    match (&pod.preempted_by, &pod.message, pod.evicted_after_seconds) {
        (Some(by), Some(message), _) => format!("preempted by {by}; {message}"),
        (Some(by), None, _) => format!("preempted by {by}"),
        (None, Some(message), _) => message.clone(),
        (None, None, seconds) => format!(
            "its pod is replaced {} after the node is found unreachable",
            duration::show(Duration::from_secs(seconds.unwrap_or(0)))
        ),
    }
}

/// What to do about the pods that stay down, a sentence or a command to a line.
pub(super) fn advice(outage: &Outage) -> Vec<String> {
    let (stuck, mut lines) = (outage.stuck_pods().count(), Vec::new());
    if let Some(cure) = &outage.cure {
        let pods = match cure.pods.len() {
            cured if cured < stuck => format!("{cured} of the {stuck} pods that stay down"),
            _ => words::list(&cure.pods),
        };
        lines.push(match cure.also_places.len() {
            0 => format!("To bring back {pods}:"),
            older => {
                let older = words::count(older, "older pending pod");
                format!("To bring back {pods}, with room for {older}:")
            }
        });
        lines.extend(cure.nodes.iter().map(|needed| {
            let zone = needed.zone.as_ref().map(|zone| format!(" in {zone}")).unwrap_or_default();
            format!("  add {} to pool {}{zone}", words::count(needed.count, "node"), needed.pool)
        }));
        if cure.out_of_service {
            let nodes = match &outage.selector {
                Some(selector) => format!("-l {}", words::shell_word(selector)),
                None => outage
                    .nodes
                    .iter()
                    .map(|it| words::shell_word(it))
                    .collect::<Vec<_>>()
                    .join(" "),
            };
            let taint = Cure::OUT_OF_SERVICE;
            lines.push(format!(
                "  once the lost machines are known to be off, `kubectl taint nodes {nodes} {taint}`"
            ));
        }
    } else if stuck > 0 {
        // No node was tried that the selector matches.
        let place = if outage.selector.is_some() { " elsewhere" } else { "" };
        lines.push(format!("More nodes{place} would not help."));
    }
    let cured = outage.cure.iter().flat_map(|cure| &cure.pods).collect::<BTreeSet<_>>();
    let mut messages =
        outage.stuck_pods().filter(|it| !cured.contains(&it.pod)).flat_map(|it| &it.message);
    if messages.any(|message| message.contains("topology spread constraints")) {
        lines.push(SPREAD_NOTE.to_owned());
    }
    lines
}

pub(super) fn write(page: &mut Page, outages: &[Outage], detail: Detail) {
    if let [only] = outages {
        return describe(page, only, detail, true);
    }
    let (harmless, harmful) = split(outages);
    let worst_first = || harmful.iter().chain(&harmless);
    let verdict = worst_first().next().map_or(Verdict::Works, |worst| worst.verdict);
    page.heading(style_of(verdict), format!("{}.", headline(outages)), "");
    let mut rows = vec![COLUMNS.map(str::to_uppercase).to_vec()];
    rows.extend(worst_first().take(detail.rows()).map(|outage| row(outage).to_vec()));
    page.table("  ", &rows);
    page.more("  ", outages.len().saturating_sub(detail.rows()), "outage");
    match detail {
        Detail::Whole => worst_first().for_each(|outage| describe(page, outage, detail, true)),
        Detail::Short => {
            let described = harmful.iter().take(OUTAGES_DESCRIBED);
            described.for_each(|outage| describe(page, outage, detail, false));
            if harmful.len() > OUTAGES_DESCRIBED {
                page.heading(HEADING, "", "-o wide describes every outage, and --lose any one.");
            }
        }
    }
}

fn describe(page: &mut Page, outage: &Outage, detail: Detail, lists_moves: bool) {
    let headline = headline(std::slice::from_ref(outage));
    let is_interrupted = outage.verdict == Verdict::Works && !outage.interrupted.is_empty();
    let style = if is_interrupted { CAUTION } else { style_of(outage.verdict) };
    page.heading(style, format!("{headline}."), "");
    if is_group(outage) {
        page.line(format!("  Lost: {}", detail.list(&outage.nodes)));
    }
    for Section { title, groups, .. } in sections(outage) {
        page.line(format!("  {title}:"));
        detail.groups(page, "    ", &groups);
    }
    let moves = replaced(outage).count();
    if lists_moves && moves > 0 {
        page.line("  Replaced:");
        let rows = replaced(outage).take(detail.rows()).map(|pod| move_row(pod).to_vec());
        page.table("    ", &rows.collect::<Vec<_>>());
        page.more("    ", moves.saturating_sub(detail.rows()), "pod");
    }
    advice(outage).iter().for_each(|line| page.line(format!("  {line}")));
}
