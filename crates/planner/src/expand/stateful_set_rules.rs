//! Checks a StatefulSet and its claim templates, and whether another tool owns the requested object.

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
    findings.blockers.extend(ownership::operator(object, expansion.metadata));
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
            findings.warnings.push(expansion.finding(Code::TemplateStays, message).fix(fix));
        }
    }
}
