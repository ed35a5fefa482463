//! Compiles each expression once and evaluates it once for each device.

use std::cell::{OnceCell, RefCell};

use rustc_hash::FxHashMap;

use crate::Rejection;
use crate::api::DeviceSelector;
use crate::cel::{Fault, Program};
use crate::inventory::Attributes;

#[derive(Default)]
pub(crate) struct Selectors(FxHashMap<String, Selector>);

impl Selectors {
    pub(crate) fn register(&mut self, selectors: &[DeviceSelector]) {
        for selector in selectors {
            let source = selector.expression().to_owned();
            self.0.entry(source.clone()).or_insert(Selector { source, ..Selector::default() });
        }
    }

    /// `owner` names the object in errors. The selectors must have been registered.
    pub(crate) fn group(&self, owner: String, selectors: &[DeviceSelector]) -> Group<'_> {
        let selectors = selectors.iter().map(|selector| &self.0[selector.expression()]).collect();
        Group { owner, selectors }
    }
}

#[derive(Default)]
struct Selector {
    source: String,
    program: OnceCell<Result<Program, Fault>>,
    /// By the ID of a device's attributes. Faults are rare and large, so they are kept apart.
    verdicts: RefCell<Vec<Option<bool>>>,
    faults: RefCell<FxHashMap<usize, Fault>>,
}

impl Selector {
    fn program(&self) -> Result<&Program, Fault> {
        self.program.get_or_init(|| Program::compile(&self.source)).as_ref().map_err(Fault::clone)
    }

    fn accepts(&self, attributes: &Attributes) -> Result<bool, Fault> {
        let mut verdicts = self.verdicts.borrow_mut();
        if let Some(Some(verdict)) = verdicts.get(attributes.id) {
            return Ok(*verdict);
        }
        let mut faults = self.faults.borrow_mut();
        if let Some(fault) = faults.get(&attributes.id) {
            return Err(fault.clone());
        }
        let device = attributes.variable.as_ref().ok_or_else(|| {
            Fault::Unsupported("a device has an attribute that refit cannot read".to_owned())
        })?;
        let verdict = self.program()?.accepts(device).inspect_err(|fault| {
            faults.insert(attributes.id, fault.clone());
        })?;
        if verdicts.len() <= attributes.id {
            verdicts.resize(attributes.id + 1, None);
        }
        verdicts[attributes.id] = Some(verdict);
        Ok(verdict)
    }
}

/// The selectors of one class, request or rule.
#[derive(Clone)]
pub(crate) struct Group<'a> {
    owner: String,
    selectors: Vec<&'a Selector>,
}

impl Group<'_> {
    /// Stops at the first selector that says no, so that it guards the later ones.
    pub(crate) fn all_accept(groups: &[Self], attributes: &Attributes) -> Result<bool, Rejection> {
        for group in groups {
            for (index, selector) in group.selectors.iter().enumerate() {
                if !selector.accepts(attributes).map_err(|fault| group.rejection(index, fault))? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn rejection(&self, index: usize, fault: Fault) -> Rejection {
        let place = format!("{}: selector #{index}", self.owner);
        let stage = if self.selectors[index].program().is_ok() { "runtime" } else { "compile" };
        match fault {
            Fault::Error(why) => Rejection::Error(format!("{place}: CEL {stage} error: {why}")),
            Fault::Unsupported(why) => Rejection::Unknown(format!("{place}: {why}")),
        }
    }
}
