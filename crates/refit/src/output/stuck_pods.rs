//! Every stuck pod, grouped by cause, as text.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use refit_model::plan::Finding;
use refit_model::scheduling::Explanations;
use refit_model::words;

use super::{BAD, CAUTION, GOOD, HEADING, Page, plan};
use crate::flags::Format;

/// Of each code.
const CAUSES_SHOWN: usize = 10;

/// `namespace` is `None` for all of them.
pub(crate) fn text(all: &Explanations, namespace: Option<&str>, format: Format) -> String {
    let (mut page, is_wide) = (Page::new(format), format == Format::Wide);
    let place = namespace.map(|name| format!(" in {name}")).unwrap_or_default();
    let stuck = match all.pods.len() {
        0 => "No pod is stuck".to_owned(),
        1 => "1 pod is stuck".to_owned(),
        many => format!("{many} pods are stuck"),
    };
    match (all.pods.len(), all.workloads.len()) {
        (0, 0) if all.findings.unknowns.is_empty() => {
            page.heading(GOOD, stuck, format!("{place}."))
        }
        (0, 0) => page.heading(CAUTION, stuck, format!("{place}, as far as can be told.")),
        (_, 0) => page.heading(BAD, stuck, format!("{place}.")),
        (_, refused) => {
            let workloads = words::count(refused, "workload");
            page.heading(BAD, stuck, format!("{place}, and {workloads} cannot create pods."));
        }
    }
    if !all.progressing.is_empty() {
        page.line(format!("Still starting or stopping: {}.", words::list(&all.progressing)));
    }

    let mut groups = BTreeMap::<&str, Vec<&Finding>>::new();
    for cause in &all.causes {
        groups.entry(cause.code.into()).or_default().push(cause);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_cached_key(|(_, causes)| Reverse(count_pods(causes)));
    let shown = if is_wide { usize::MAX } else { CAUSES_SHOWN };
    for (code, causes) in groups {
        let pods = Some(count_pods(&causes)).filter(|count| *count > 0);
        let pods = pods.map(|count| format!(" ({})", words::count(count, "pod")));
        page.heading(HEADING, code, pods.unwrap_or_default());
        for found in causes.iter().take(shown) {
            cause(&mut page, found, namespace.is_none(), is_wide);
        }
        page.more("  ", causes.len().saturating_sub(shown), "cause");
    }
    plan::all_findings(&mut page, &all.findings);
    page.offer_wide("the detail of each object");
    page.finish()
}

fn count_pods(causes: &[&Finding]) -> usize {
    causes.iter().flat_map(|cause| &cause.pods).collect::<BTreeSet<_>>().len()
}

fn cause(page: &mut Page, cause: &Finding, names_namespace: bool, is_wide: bool) {
    let Finding { object, message, fix, pods, .. } = cause;
    let is_named = names_namespace && !object.namespace.is_empty();
    let place = if is_named { format!(" in {}", object.namespace) } else { String::new() };
    page.line(format!("  {object}{place}: {message}"));
    if pods.iter().any(|pod| *pod != object.name) {
        page.line(format!(
            "    pods: {}",
            if is_wide { pods.join(", ") } else { words::list(pods) }
        ));
    }
    if !fix.is_empty() {
        page.line(format!("    fix: {fix}"));
    }
}
