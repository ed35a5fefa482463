//! An operation's progress, line by line.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use refit_client::LEASE_DURATION;
use refit_executor::Event;
use refit_model::{ObjectRef, duration};

use super::{live, progress};

#[derive(Default)]
pub(crate) struct EventPrinter {
    /// Only each object's first step gets a line. The rest passes through the status line.
    is_brief: bool,
    /// Operations run side by side, so their lines are mixed.
    is_mixed: bool,
    is_rolling_back: Cell<bool>,
    /// Those whose steps are under way.
    objects: RefCell<BTreeSet<ObjectRef>>,
}

impl EventPrinter {
    /// A log has no status line, so it always gets every line.
    pub(crate) fn new(prefers_brief: bool) -> Self {
        Self { is_brief: prefers_brief && live::is_drawn(), ..Self::default() }
    }

    pub(crate) fn side_by_side(self, is_mixed: bool) -> Self {
        Self { is_mixed, ..self }
    }

    pub(crate) fn print(&self, event: &Event) {
        let lead = if self.is_rolling_back.get() { "rolling back: " } else { "" };
        match event {
            Event::Started { id, namespace } => {
                self.is_rolling_back.set(false);
                live::awaiting("checking that the plan still holds");
                progress(&format!("Operation {id} in {namespace}"));
            }
            Event::WaitingForLease { holder } => {
                live::awaiting(&format!("the lease that {holder} holds"));
                progress(&format!(
                    "Its lease is held by {holder}; if that process is gone, it expires in {}",
                    duration::show(LEASE_DURATION)
                ));
            }
            Event::Step { object, description } => {
                let line = if self.is_mixed && !object.namespace.is_empty() {
                    format!("{object} in {}: {description}", object.namespace)
                } else {
                    format!("{lead}{object}: {description}")
                };
                let mut objects = self.objects.borrow_mut();
                objects.retain(|other| self.is_mixed || other == object);
                live::awaiting(&line);
                if objects.insert(object.clone()) || !self.is_brief {
                    progress(&line);
                }
            }
            Event::State { .. } if self.is_brief => {}
            Event::State { name, state } => progress(&format!("  {name}: {state}")),
            Event::Outage { state } => progress(&format!("  API server: {state}")),
            Event::Awaiting { what } => live::awaiting(&format!("{lead}{what}")),
            Event::RollingBack { reason } => {
                self.is_rolling_back.set(!self.is_mixed);
                self.objects.take();
                live::awaiting("rolling back");
                progress(&format!("Rolling back: {reason}"));
            }
        }
    }
}
