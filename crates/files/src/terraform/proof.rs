//! Compares two evaluations, to show that an edit has changed what it was meant to and nothing else.

use super::eval::{Evaluation, Form, Instance, Kind, Value};
use super::files::Blocker;
use super::syntax::{Location, starts_with};

/// What an edit is meant to change. Addresses are those from before it.
#[derive(Default)]
pub(super) struct Intent {
    /// An instance that gets another address, or with `None` goes.
    pub moved: Option<(String, Option<String>)>,
    /// Parts of instances that may differ.
    pub changed: Vec<(String, Vec<String>)>,
    /// An entry that goes from an instance's arguments.
    pub deleted: Option<(String, Vec<String>)>,
}

/// `at` is the edit's place, which is cited for what has none in `before`.
pub(super) fn check(
    before: &Evaluation,
    after: &Evaluation,
    intent: &Intent,
    at: Location,
) -> Result<(), Blocker> {
    if let Some(doubt) = &after.doubt {
        return Err(Blocker::at(at, &doubt.reason));
    }
    let mut expected = std::collections::BTreeSet::new();
    for old in before.instances.values().filter(|it| it.kind != Kind::StateChange) {
        let address = match &intent.moved {
            Some((from, to)) if *from == old.address => {
                check_unreferenced(before, after, old)?;
                let Some(to) = to else { continue };
                to
            }
            _ => &old.address,
        };
        expected.insert(address);
        let Some(new) = after.instances.get(address) else {
            return Err(Blocker::at(old.at, format!("that would also destroy {}", old.address)));
        };
        check_instance(old, new, intent)?;
    }
    let is_new = |new: &&std::rc::Rc<Instance>| {
        new.kind != Kind::StateChange && !expected.contains(&new.address)
    };
    if let Some(new) = after.instances.values().find(is_new) {
        return Err(Blocker::at(at, format!("that would also create {}", new.address)));
    }
    for (rule @ (variable, _), (at, old)) in &before.validations {
        let holds = after.validations.get(rule).and_then(|(_, new)| new.flag());
        if holds == Some(false) && old.flag() != Some(false) {
            return Err(Blocker::at(
                *at,
                format!("the validation of {variable} does not allow the new value"),
            ));
        }
    }
    Ok(())
}

fn check_instance(old: &Instance, new: &Instance, intent: &Intent) -> Result<(), Blocker> {
    // An output may report the pool's new size, as it changes nothing.
    if old.kind == Kind::Output && (old.value.is_error() || !new.value.is_error()) {
        return Ok(());
    }
    let is_own = |(address, _): &&(String, Vec<String>)| *address == old.address;
    let masked = |value: &Value| {
        intent
            .changed
            .iter()
            .filter(is_own)
            .fold(value.clone(), |value, (_, path)| value.without(path))
    };
    let deleted = intent.deleted.as_ref().filter(is_own);
    let expected = deleted.map_or_else(|| masked(&old.value), |(_, path)| old.value.without(path));
    let Some(path) = first_difference(&expected, &masked(&new.value)) else { return Ok(()) };
    let sites = old.value.get(&path).sites;
    let at = sites
        .iter()
        .rfind(|site| old.at.contains(site.at) && !matches!(site.form, Form::Missing(_)));
    // Deeper keys may come from values, which are never quoted.
    let part = path.first().map(|key| format!("{key} of ")).unwrap_or_default();
    let name = if old.address.is_empty() { "the module" } else { &old.address };
    Err(Blocker::at(
        at.map_or(old.at, |site| site.at),
        format!("that would also change {part}{name}"),
    ))
}

fn first_difference(old: &Value, new: &Value) -> Option<Vec<String>> {
    if old.digest == new.digest {
        return None;
    }
    let steps = old.elements().unwrap_or_default().into_iter().filter_map(|it| it.key.text());
    let mut deeper = steps.filter_map(|step| {
        let rest = first_difference(&old.child(&step)?, &new.child(&step)?)?;
        Some([vec![step], rest].concat())
    });
    Some(deeper.next().unwrap_or_default())
}

fn check_unreferenced(
    before: &Evaluation,
    after: &Evaluation,
    old: &Instance,
) -> Result<(), Blocker> {
    match after.references.keys().find(|path| starts_with(path, &old.path)) {
        Some(path) => {
            let at = before.references.get(path).unwrap_or(&old.at);
            Err(Blocker::at(*at, format!("{} is used here", old.address)))
        }
        None => Ok(()),
    }
}

pub(super) fn is_same(before: &Evaluation, after: &Evaluation) -> bool {
    let digests = |all: &Evaluation| -> Vec<_> {
        all.instances.values().map(|it| (it.address.clone(), it.value.digest)).collect()
    };
    digests(before) == digests(after)
}
