//! Checks a StatefulSet and its claim templates, and whether another tool owns the requested object.

use std::collections::BTreeMap;

use refit_model::Code;
use refit_model::plan::{Finding, Findings};
use refit_model::resize::HOLD_ANNOTATION;
use refit_model::snapshot::Snapshot;

use super::expansion::{Expansion, stateful_set_of};
use super::{Options, claim_rules, limits};
use crate::ownership;

pub(super) fn check(
    snapshot: &Snapshot,
    expansion: &Expansion,
    options: Options,
    findings: &mut Findings,
) {
    let object = &expansion.object;
    for (template, size) in &expansion.templates {
        if *size < template.requested() {
            let holder = format!("claim template {} asks for", template.metadata.name);
            let shrink = claim_rules::shrink(object.clone(), &holder, template.requested(), *size);
            findings.blockers.push(shrink);
        }
    }
    for (template, size) in expansion.stale_templates() {
        limits::check_range(snapshot, object, size, findings);
        if expansion.claims.is_empty() {
            findings.blockers.extend(claim_rules::jump(
                object,
                template.requested(),
                size,
                options,
            ));
        }
    }
    if !expansion.has_work() {
        return;
    }
    if expansion.set.is_none() {
        return check_single_claim(snapshot, expansion, findings);
    }
    let owned = ownership::operator(object, expansion.metadata);
    findings.blockers.extend(owned.map(|owned| offer_claims_alone(expansion, owned)));
    if expansion.metadata.is_terminating() {
        findings
            .blockers
            .push(expansion.finding(Code::Terminating, "it is being deleted").fix("leave it out"));
    }
    if let Some(id) = expansion.metadata.annotation(HOLD_ANNOTATION) {
        findings.blockers.push(Finding::busy(object.clone(), id));
    }
    if expansion.stale_templates().next().is_some() {
        let consequence = "fails on the old claim template, or puts it back while the set is away";
        findings.warnings.extend(ownership::deployer(object, expansion.metadata, consequence));
    }
}

/// refit could not change the owner: it has no adapter for it, or may not read it.
fn offer_claims_alone(expansion: &Expansion, owned: Finding) -> Finding {
    let mut by_size = BTreeMap::<_, Vec<_>>::new();
    for growth in expansion.undersized_claims() {
        by_size.entry(growth.size).or_default().push(format!("pvc/{}", growth.claim.metadata.name));
    }
    let commands = by_size.iter().map(|(size, claims)| {
        format!("`refit expand {} -n {} --to {size}`", claims.join(" "), expansion.object.namespace)
    });
    let fix = if by_size.is_empty() {
        format!("its claims have that size already; the template follows when you {}", owned.fix)
    } else {
        let commands = commands.collect::<Vec<_>>().join(" and ");
        format!("grow its claims alone with {commands}; for new claims, {}", owned.fix)
    };
    owned.fix(fix)
}

fn check_single_claim(snapshot: &Snapshot, expansion: &Expansion, findings: &mut Findings) {
    for growth in expansion.undersized_claims() {
        let Some(set) = stateful_set_of(snapshot, growth.claim) else {
            let consequence = "fails, as a claim cannot go back to the old size";
            let deployer = ownership::deployer(&expansion.object, expansion.metadata, consequence);
            findings.warnings.extend(deployer);
            continue;
        };
        let template = set.template_of(growth.claim);
        if let Some(template) = template.filter(|template| template.requested() < growth.size) {
            let stale = template.requested();
            let message =
                format!("the other and future claims of {} stay at {stale}", set.object());
            let fix = format!(
                "to grow them all, `refit expand {} -n {} --claim {} --to {}`",
                set.object(),
                set.metadata.namespace,
                template.metadata.name,
                growth.size
            );
            // The command above is refused for a set whose owner refit cannot change.
            let labels = &set.spec.template.metadata.labels;
            let fix = ownership::operator(&set.object(), &set.metadata)
                .filter(|_| snapshot.adapters.of_pods(labels, set.metadata.controller()).is_none())
                .map_or(fix, |owned| format!("for new claims, {}", owned.fix));
            findings.warnings.push(expansion.finding(Code::TemplateStays, message).fix(fix));
        }
    }
}
