//! Warns of amounts that are valid but probably have the wrong unit, like `cpu=500` for `500m`.

use refit_model::plan::Findings;
use refit_model::{Code, Quantity, Resource};

use super::resize_target::ResizeTarget;

const SUSPICIOUS_CORES: i128 = 100;
const SUSPICIOUS_BYTES: i128 = 64 << 10;

/// The amount that was probably intended.
pub(super) fn intended(resource: Resource, amount: Quantity) -> Option<String> {
    let is_whole = amount.millis() % 1000 == 0;
    match resource {
        Resource::Cpu => {
            (is_whole && amount.units() >= SUSPICIOUS_CORES).then(|| format!("{}m", amount.units()))
        }
        Resource::Memory if !amount.is_positive() || amount.units() >= SUSPICIOUS_BYTES => None,
        Resource::Memory => {
            Some(format!("{}Mi", if is_whole { amount.units() } else { amount.millis() }))
        }
    }
}

pub(super) fn warn(target: &ResizeTarget, findings: &mut Findings) {
    for (container, field, amount) in target.changes.iter() {
        let Some(amount) = amount else { continue };
        let resource = field.resource();
        let largest = target.index.most_allocatable(resource);
        let (problem, fix) = match (intended(resource, amount), largest) {
            (Some(intended), _) if resource == Resource::Memory => (
                "is only bytes, or thousandths of one".to_owned(),
                format!("did you mean {intended}?"),
            ),
            (Some(intended), largest) if largest.is_none_or(|largest| largest < amount) => {
                ("is in whole cores".to_owned(), format!("did you mean {intended}?"))
            }
            (_, Some(largest)) if amount > largest.scaled(10, 1) => (
                format!("is over ten times the {} that its nodes have", resource.rounded(largest)),
                "check its unit".to_owned(),
            ),
            _ => continue,
        };
        findings.warnings.push(
            target
                .finding(
                    Code::OddAmount,
                    format!("container {container}: the {field} {amount} {problem}"),
                )
                .fix(fix),
        );
    }
}
