//! LimitRanges: the bounds that they set, and the defaults that they would add to a resize.

use refit_model::Code;
use refit_model::plan::Findings;
use refit_model::resize::Sizes;
use refit_model::snapshot::Snapshot;

use super::resize_target::ResizeTarget;
use crate::admission::{limit_ranges, with_range_defaults};

/// A range made after the pod adds its defaults to any resize, and they can never be removed.
pub(super) fn check_injection(snapshot: &Snapshot, target: &ResizeTarget, findings: &mut Findings) {
    for range in limit_ranges(snapshot, &target.object.namespace) {
        for resize in target.changing() {
            let injected = Sizes::all_in(&with_range_defaults(resize.after.clone(), range))
                .changes_to(&resize.after);
            if !injected.is_empty() {
                let (name, injected) = (&range.metadata.name, injected.describe());
                let message = format!(
                    "LimitRange {name} would add its defaults to the resize for good ({injected})"
                );
                let fix = "ask for those fields yourself, with the values that you want";
                findings
                    .blockers
                    .push(resize.finding(target, Code::LimitRangeDefault, message).fix(fix));
            }
        }
    }
}

pub(super) fn check_bounds(snapshot: &Snapshot, target: &ResizeTarget, findings: &mut Findings) {
    for range in limit_ranges(snapshot, &target.object.namespace) {
        let fix = format!("stay within the range, or change limitrange/{}", range.metadata.name);
        for (pod, spec) in target.results() {
            let breaches = range.breaches(spec).into_iter();
            findings.blockers.extend(
                breaches.map(|breach| target.finding_for(pod, Code::LimitRange, breach).fix(&fix)),
            );
        }
    }
}
