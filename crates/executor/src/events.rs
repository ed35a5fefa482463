//! The Events that an operation writes on the objects that it changes.

use refit_client::{Event, EventType, InvolvedObject};
use refit_model::Kind;
use refit_model::objects::Meta;

use crate::context::Context;

impl Context<'_> {
    /// Write it before the change that it announces, so that a crash leaves no change unexplained.
    /// A caller who may not create Events goes on without.
    pub(crate) async fn record_event(&self, kind: Kind, meta: &Meta, reason: &str, message: &str) {
        let object = InvolvedObject::of(kind, meta);
        let _ =
            Event::new("refit", object, EventType::Normal, reason, message).record(&self.api).await;
    }

    /// The commands that end this operation, for an Event.
    pub(crate) fn how_to_end(&self) -> String {
        let which = format!("{} -n {}", self.id, self.journal_namespace());
        let flags = self.journal(|journal| journal.resume_flags());
        format!(
            "run `refit resume {which}{flags}` to finish it, or `refit abort {which}` to take it back"
        )
    }
}
