//! The checks on a StatefulSet and its templates, and on who else writes the requested object.

use refit_model::Code;
use refit_model::plan::{Finding, Findings};
use refit_model::resize::HOLD_ANNOTATION;
use refit_model::snapshot::Snapshot;

use super::subject::{Subject, set_of};
use super::{Options, claim_rules, limits};
use crate::ownership;

pub(super) fn check(
    snapshot: &Snapshot,
    subject: &Subject,
    options: Options,
    findings: &mut Findings,
) {
    let object = &subject.object;
    for (template, size) in &subject.templates {
        if *size < template.requested() {
            let holder = format!("claim template {} asks for", template.metadata.name);
            let shrink = claim_rules::shrink(object.clone(), &holder, template.requested(), *size);
            findings.blockers.push(shrink);
        }
    }
    for (template, size) in subject.stale_templates() {
        limits::check_range(snapshot, object, size, findings);
        if subject.claims.is_empty() {
            findings.blockers.extend(claim_rules::jump(
                object,
                template.requested(),
                size,
                options,
            ));
        }
    }
    if !subject.has_work() {
        return;
    }
    if subject.set.is_none() {
        return check_single_claim(snapshot, subject, findings);
    }
    findings.blockers.extend(ownership::operator(object, subject.metadata));
    if subject.metadata.is_terminating() {
        findings
            .blockers
            .push(subject.finding(Code::Terminating, "it is being deleted").fix("leave it out"));
    }
    if let Some(id) = subject.metadata.annotation(HOLD_ANNOTATION) {
        findings.blockers.push(Finding::busy(object.clone(), id));
    }
    if subject.stale_templates().next().is_some() {
        let consequence = "fails on the old claim template, or puts it back while the set is away";
        findings.warnings.extend(ownership::deployer(object, subject.metadata, consequence));
    }
}

fn check_single_claim(snapshot: &Snapshot, subject: &Subject, findings: &mut Findings) {
    for growth in subject.short_claims() {
        let Some(set) = set_of(snapshot, growth.claim) else {
            let consequence = "fails, as a claim cannot go back to the old size";
            let deployer = ownership::deployer(&subject.object, subject.metadata, consequence);
            findings.warnings.extend(deployer);
            continue;
        };
        let stale = set.template_of(growth.claim).map(|template| template.requested());
        if let Some(stale) = stale.filter(|stale| *stale < growth.size) {
            let message =
                format!("the other and future claims of {} stay at {stale}", set.object());
            let fix = format!("to grow them all, expand {}", set.object());
            findings.warnings.push(subject.finding(Code::TemplateStays, message).fix(fix));
        }
    }
}
