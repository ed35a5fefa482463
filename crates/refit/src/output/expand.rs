//! The predicted outcome of a growth, as text.

use refit_model::expand::{Change, ClaimChange, ClaimOutcome};
use refit_model::{Kind, ObjectRef};

use super::names::{Objects, group_by};
use super::{HEADING, Page, Render};

impl Render for Change {
    fn verb(&self) -> &'static str {
        "expand"
    }

    fn render(&self, page: &mut Page) {
        let rest = format!(" in {}: expand; this cannot be undone", self.object.namespace);
        page.heading(HEADING, &self.object, rest);
        let templates = self.templates.iter().map(|template| {
            let name = format!("claim template {}", template.name);
            vec![
                name,
                template.from.to_string(),
                format!("-> {}", template.to),
                String::new(),
                String::new(),
            ]
        });
        let mut claims: Vec<_> = self.claims.iter().collect();
        claims.sort_by_key(|claim| claim.outcome);
        let claims = claims.into_iter().map(|claim| {
            let to = if claim.outcome == ClaimOutcome::Unchanged {
                String::new()
            } else {
                format!("-> {}", claim.to)
            };
            let name = format!("pvc/{}", claim.name);
            vec![
                name,
                claim.capacity.to_string(),
                to,
                fullness(claim),
                outcome(claim.outcome).to_owned(),
            ]
        });
        page.outcomes(templates.chain(claims).collect());
    }
}

/// Several objects share a table. Growth cannot be undone, so it names every claim.
pub(super) fn render_all(changes: &[&Change], page: &mut Page) {
    if changes.len() < 2 {
        return changes.iter().for_each(|change| change.render(page));
    }
    let objects = Objects::new(changes.iter().map(|change| &change.object));
    page.heading(HEADING, objects.count(), ": expand; this cannot be undone");
    let mut growths = Vec::new();
    for Change { object, claims, templates, .. } in changes {
        for claim in claims.iter().filter(|claim| claim.outcome != ClaimOutcome::Unchanged) {
            let name = objects.name(&ObjectRef::new(
                Kind::PersistentVolumeClaim,
                &object.namespace,
                &claim.name,
            ));
            let used = claim.usage.map(|_| format!(" ({})", fullness(claim))).unwrap_or_default();
            growths.push((claim.capacity, claim.to, outcome(claim.outcome), name + &used));
        }
        for template in templates {
            let name = format!("{} of {}", template.name, objects.name(object));
            growths.push((template.from, template.to, "claim template", name));
        }
    }
    let rows =
        group_by(growths, |(from, to, what, _)| (*from, *to, *what)).into_iter().map(|alike| {
            let (from, to, what, _) = alike[0];
            let names = page.names(alike.iter().map(|(.., name)| name), true);
            vec![from.to_string(), format!("-> {to}"), what.to_owned(), names]
        });
    let rows: Vec<_> = rows.collect();
    page.table("  ", &rows);
}

fn fullness(claim: &ClaimChange) -> String {
    let Some(usage) = claim.usage else { return String::new() };
    let [bytes, inodes] = usage.percentages();
    if inodes > bytes {
        format!("{bytes}% used, {inodes}% of inodes")
    } else {
        format!("{bytes}% used")
    }
}

fn outcome(outcome: ClaimOutcome) -> &'static str {
    match outcome {
        ClaimOutcome::Blocked => "blocked",
        ClaimOutcome::PodRestarts => "its pod restarts",
        ClaimOutcome::AtNextMount => "finishes at next mount",
        ClaimOutcome::Online => "grows while in use",
        ClaimOutcome::Unchanged => "already that large",
    }
}
