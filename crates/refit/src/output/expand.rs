//! The predicted outcome of a growth, as text.

use refit_model::expand::{Change, ClaimChange, ClaimOutcome};

use super::{HEADING, Page, Render};

impl Render for Change {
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

fn fullness(claim: &ClaimChange) -> String {
    let Some(usage) = claim.usage else { return String::new() };
    let percent = |used: u64, all: u64| (u128::from(used) * 100).div_ceil(all.max(1).into());
    let (bytes, inodes) =
        (percent(usage.used_bytes, usage.capacity_bytes), percent(usage.inodes_used, usage.inodes));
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
