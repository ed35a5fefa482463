//! The pods of a large drain, counted by what becomes of them.

use refit_model::drain::{Change, Method, PodMove};

use super::names::{Objects, group_by};
use super::{HEADING, Page, Render, drain};

/// A drain that takes no more lines than this is shown pod by pod.
const FEW_LINES: usize = 13;

pub(super) fn render_all(changes: &[&Change], page: &mut Page) {
    if changes.iter().map(|change| 2 + change.pods.len()).sum::<usize>() <= FEW_LINES {
        return changes.iter().for_each(|change| change.render(page));
    }
    for alike in group_by(changes, |change| change.makes_room) {
        let nodes = Objects::new(alike.iter().map(|change| &change.object));
        let what = if alike[0].makes_room { ": make room" } else { ": drain" };
        page.heading(HEADING, nodes.count(), what);
        if alike.len() > 1 {
            // These may be the nodes that the plan goes on to delete.
            let names = page.names(nodes.names(), true);
            page.line(format!("  {names}"));
        }
        let mut pods: Vec<_> = alike.iter().flat_map(|change| &change.pods).collect();
        pods.sort_by_key(|pod| (pod.method, !pod.downtime));
        let rows = group_by(pods, |pod| drain::outcome(pod)).into_iter().map(|alike| {
            let names = page.names(alike.iter().map(|pod| &pod.pod), is_grave(alike[0]));
            let count = refit_model::words::count(alike.len(), "pod");
            vec![count, drain::outcome(alike[0]).to_owned(), names]
        });
        let rows: Vec<_> = rows.collect();
        page.table("  ", &rows);
    }
    page.is_abridged = true;
}

fn is_grave(pod: &PodMove) -> bool {
    pod.downtime || matches!(pod.method, Method::Blocked | Method::Remove)
}
