//! Parses the requested amount, and resolves it to one size for each claim or claim template.

use std::collections::BTreeMap;

use refit_model::objects::{PersistentVolumeClaim, Workload};
use refit_model::quantity::per_mille;
use refit_model::snapshot::Snapshot;
use refit_model::{Kind, ObjectRef, Quantity, QuantityError, words};

use super::expansion::claims_of;
use crate::Target;

/// No volume is smaller, so a smaller size is a forgotten unit.
const MIN_SIZE: Quantity = Quantity::from_bytes(1 << 20);

#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    pub allow_restart: bool,
    /// Allows growth to more than ten times the size.
    pub allow_jump: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Amount {
    To(Quantity),
    By(Quantity),
    /// In thousandths of the size.
    ByShare(u32),
}

#[derive(Debug, Clone)]
pub struct Request {
    pub target: Target,
    /// By the name of the claim template, or of the claim itself.
    pub sizes: BTreeMap<String, Quantity>,
}

#[derive(Debug, thiserror::Error)]
pub enum AmountError {
    #[error(transparent)]
    Quantity(#[from] QuantityError),
    #[error("this is a whole size, so it takes no sign")]
    Signed,
    #[error("it must be above zero, as a volume cannot shrink")]
    NotPositive,
    #[error("m is a thousandth of a byte; did you mean {number}Mi?")]
    Millibytes { number: String },
    #[error("that is only {} bytes; did you mean {number}Gi?", size.units())]
    TooSmall { size: Quantity, number: String },
    #[error("did you mean {number}% or {number}Gi?")]
    NoUnit { number: String },
    #[error("write it like 20% or 2.5%")]
    Percentage,
}

/// `--claim` does not fit the requested object.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("--claim chooses among a StatefulSet's templates, and {0} is a claim")]
    NotAStatefulSet(ObjectRef),
    #[error("{0} has no claim templates; name its claim as pvc/NAME")]
    NoTemplates(ObjectRef),
    #[error("{set} has claim templates {}; choose with --claim", words::list(known))]
    SeveralTemplates { set: ObjectRef, known: Vec<String> },
    #[error(
        "{set} has no claim template {name}, only {}{}",
        words::list(known),
        words::suggestion(name, known.iter().map(String::as_str))
    )]
    UnknownTemplate { set: ObjectRef, name: String, known: Vec<String> },
}

impl Amount {
    pub fn parse_size(text: &str) -> Result<Quantity, AmountError> {
        let size: Quantity = text.parse()?;
        let number = text.trim_end_matches(char::is_alphabetic).to_owned();
        match size {
            _ if text.starts_with('+') => Err(AmountError::Signed),
            _ if !size.is_positive() => Err(AmountError::NotPositive),
            _ if text.ends_with('m') => Err(AmountError::Millibytes { number }),
            _ if size < MIN_SIZE => Err(AmountError::TooSmall { size, number }),
            _ if size.millis() % 1000 != 0 => Ok(size.ceil_to_mebibytes()),
            _ => Ok(size),
        }
    }

    /// A size, or a step if it has a sign.
    pub fn parse_target(text: &str) -> Result<Self, AmountError> {
        if text.starts_with(['+', '-']) {
            Self::parse_step(text)
        } else {
            Self::parse_size(text).map(Self::To)
        }
    }

    pub fn parse_step(text: &str) -> Result<Self, AmountError> {
        if text.starts_with('-') {
            return Err(AmountError::NotPositive);
        }
        let text = text.strip_prefix('+').unwrap_or(text);
        let Some(number) = text.strip_suffix('%') else {
            let is_bare = text.bytes().all(|byte| byte.is_ascii_digit()) && text.len() <= 3;
            return if is_bare {
                Err(AmountError::NoUnit { number: text.to_owned() })
            } else {
                Self::parse_size(text).map(Self::By)
            };
        };
        per_mille(number).map(Self::ByShare).ok_or(AmountError::Percentage)
    }

    pub fn on_top_of(self, capacity: Quantity) -> Quantity {
        match self {
            Self::To(size) => size,
            Self::By(step) => capacity + step,
            Self::ByShare(share) => (capacity + capacity.scaled(share, 1000)).ceil_to_mebibytes(),
        }
    }
}

impl Request {
    /// `templates` chooses among a StatefulSet's. A step counts from the largest of a template's
    /// claims, so that they end up alike.
    pub fn new(
        snapshot: &Snapshot,
        target: Target,
        templates: &[String],
        amount: Amount,
    ) -> Result<Self, RequestError> {
        let Target { namespace, name, .. } = &target;
        let sizes = match snapshot.workload(target.kind, namespace, name) {
            Some(set) => {
                let size = |template: &PersistentVolumeClaim| {
                    let largest = claims_of(snapshot, set, template)
                        .map(PersistentVolumeClaim::capacity)
                        .max();
                    let capacity = largest.filter(|size| size.is_positive());
                    let size = amount.on_top_of(capacity.unwrap_or(template.requested()));
                    (template.metadata.name.clone(), size)
                };
                choose(set, templates)?.into_iter().map(size).collect()
            }
            None if templates.is_empty() => {
                let claim = snapshot.storage.claim(namespace, name);
                let capacity = claim.map(PersistentVolumeClaim::capacity).unwrap_or_default();
                [(name.clone(), amount.on_top_of(capacity))].into()
            }
            None => return Err(RequestError::NotAStatefulSet(target.object())),
        };
        Ok(Self { target, sizes })
    }

    /// Whether an object that a label selector matched has anything to expand.
    pub fn applies_to(snapshot: &Snapshot, target: &Target, templates: &[String]) -> bool {
        let is_meant = |template: &PersistentVolumeClaim| {
            templates.is_empty() || templates.contains(&template.metadata.name)
        };
        match snapshot.workload(Kind::StatefulSet, &target.namespace, &target.name) {
            _ if target.kind == Kind::PersistentVolumeClaim => templates.is_empty(),
            set => set.is_some_and(|set| set.spec.volume_claim_templates.iter().any(is_meant)),
        }
    }
}

fn choose<'a>(
    set: &'a Workload,
    wanted: &[String],
) -> Result<Vec<&'a PersistentVolumeClaim>, RequestError> {
    let all = &set.spec.volume_claim_templates;
    let known = || all.iter().map(|template| template.metadata.name.clone()).collect();
    let find = |name: &String| {
        all.iter().find(|template| template.metadata.name == *name).ok_or_else(|| {
            RequestError::UnknownTemplate { set: set.object(), name: name.clone(), known: known() }
        })
    };
    match (&all[..], wanted) {
        ([], _) => Err(RequestError::NoTemplates(set.object())),
        ([only], []) => Ok(vec![only]),
        (_, []) => Err(RequestError::SeveralTemplates { set: set.object(), known: known() }),
        _ => wanted.iter().map(find).collect(),
    }
}
