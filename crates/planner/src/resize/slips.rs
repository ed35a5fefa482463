//! Amounts that are valid, but more likely lack a letter. A manifest can hold them as well as a flag.

use refit_model::plan::Findings;
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Quantity, Resource};

use super::subject::Subject;

const MANY_CORES: i128 = 100;
const LITTLE_MEMORY: i128 = 64 << 10;

/// What was probably meant.
pub(super) fn meant(resource: Resource, amount: Quantity) -> Option<String> {
    let is_whole = amount.millis() % 1000 == 0;
    match resource {
        Resource::Cpu => {
            (is_whole && amount.units() >= MANY_CORES).then(|| format!("{}m", amount.units()))
        }
        Resource::Memory if !amount.is_positive() || amount.units() >= LITTLE_MEMORY => None,
        Resource::Memory => {
            Some(format!("{}Mi", if is_whole { amount.units() } else { amount.millis() }))
        }
    }
}

pub(super) fn warn(snapshot: &Snapshot, subject: &Subject, findings: &mut Findings) {
    for (container, field, amount) in subject.changes.iter() {
        let Some(amount) = amount else { continue };
        let resource = field.resource();
        let largest = snapshot.nodes.values().filter_map(|node| node.allocatable(resource)).max();
        let (problem, fix) = match (meant(resource, amount), largest) {
            (Some(meant), _) if resource == Resource::Memory => (
                "is only bytes, or thousandths of one".to_owned(),
                format!("did you mean {meant}?"),
            ),
            (Some(meant), largest) if largest.is_none_or(|largest| largest < amount) => {
                ("is in whole cores".to_owned(), format!("did you mean {meant}?"))
            }
            (_, Some(largest)) if amount > largest.scaled(10, 1) => (
                format!("is over ten times the {} that its nodes have", resource.rounded(largest)),
                "check its unit".to_owned(),
            ),
            _ => continue,
        };
        findings.warnings.push(
            subject
                .finding(
                    Code::OddAmount,
                    format!("container {container}: the {field} {amount} {problem}"),
                )
                .fix(fix),
        );
    }
}
