//! What is asked for, worked out into one size for each claim or claim template.

use std::collections::BTreeMap;

use refit_model::objects::{PersistentVolumeClaim, Workload};
use refit_model::quantity::per_mille;
use refit_model::snapshot::Snapshot;
use refit_model::{Kind, Quantity, words};

use super::subject::claims_of;
use crate::Target;

/// No volume is smaller, so a smaller size is a forgotten unit.
const LEAST_SIZE: Quantity = Quantity::from_bytes(1 << 20);

#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    pub allow_restart: bool,
    /// Growth to more than ten times the size.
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

impl Amount {
    pub fn parse_size(text: &str) -> Result<Quantity, String> {
        let size = text.parse::<Quantity>().map_err(|error| error.to_string())?;
        let number = text.trim_end_matches(char::is_alphabetic);
        match size {
            _ if text.starts_with('+') => {
                Err("this is a whole size, so it takes no sign".to_owned())
            }
            _ if !size.is_positive() => {
                Err("it must be above zero, as a volume cannot shrink".to_owned())
            }
            _ if text.ends_with('m') => {
                Err(format!("m is a thousandth of a byte; did you mean {number}Mi?"))
            }
            _ if size < LEAST_SIZE => {
                Err(format!("that is only {} bytes; did you mean {number}Gi?", size.units()))
            }
            _ if size.millis() % 1000 != 0 => Ok(size.ceil_to_mebibytes()),
            _ => Ok(size),
        }
    }

    /// A size, or with a sign a step.
    pub fn parse_target(text: &str) -> Result<Self, String> {
        if text.starts_with(['+', '-']) {
            Self::parse_step(text)
        } else {
            Self::parse_size(text).map(Self::To)
        }
    }

    pub fn parse_step(text: &str) -> Result<Self, String> {
        if text.starts_with('-') {
            return Err("it must be above zero, as a volume cannot shrink".to_owned());
        }
        let text = text.strip_prefix('+').unwrap_or(text);
        let Some(number) = text.strip_suffix('%') else {
            let is_bare = text.bytes().all(|byte| byte.is_ascii_digit()) && text.len() <= 3;
            return if is_bare {
                Err(format!("did you mean {text}% or {text}Gi?"))
            } else {
                Self::parse_size(text).map(Self::By)
            };
        };
        per_mille(number).map(Self::ByShare).ok_or("write it like 20% or 2.5%".to_owned())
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
    /// claims, so that they end up alike. The error is for bad input.
    pub fn new(
        snapshot: &Snapshot,
        target: Target,
        templates: &[String],
        amount: Amount,
    ) -> Result<Self, String> {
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
            None => {
                return Err(format!(
                    "--claim chooses among a StatefulSet's templates, and {} is a claim",
                    target.object()
                ));
            }
        };
        Ok(Self { target, sizes })
    }

    /// Whether a selector that matched the object can have meant it.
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
) -> Result<Vec<&'a PersistentVolumeClaim>, String> {
    let (object, all) = (set.object(), &set.spec.volume_claim_templates);
    let names = || all.iter().map(|template| template.metadata.name.as_str());
    let find = |name: &String| {
        all.iter().find(|template| template.metadata.name == *name).ok_or_else(|| {
            let (known, hint) = (words::list(names()), words::suggestion(name, names()));
            format!("{object} has no claim template {name}, only {known}{hint}")
        })
    };
    match (&all[..], wanted) {
        ([], _) => Err(format!("{object} has no claim templates; name its claim as pvc/NAME")),
        ([only], []) => Ok(vec![only]),
        (_, []) => Err(format!(
            "{object} has claim templates {}; choose with --claim",
            words::list(names())
        )),
        _ => wanted.iter().map(find).collect(),
    }
}
