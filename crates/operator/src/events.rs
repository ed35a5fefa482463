//! The operator's Events. Each is logged and counted too.

pub(crate) use refit_client::InvolvedObject as Subject;
use refit_client::{Event, EventType};
use tracing::{info, warn};

use crate::leader::Leader;

impl Leader<'_> {
    pub(crate) async fn normal_event(&self, subject: &Subject, reason: &str, message: &str) {
        self.event(subject, EventType::Normal, reason, message).await;
    }

    pub(crate) async fn warning_event(&self, subject: &Subject, reason: &str, message: &str) {
        self.event(subject, EventType::Warning, reason, message).await;
    }

    async fn event(&self, subject: &Subject, event_type: EventType, reason: &str, message: &str) {
        let Subject { kind, namespace, name, .. } = subject;
        info!(kind, namespace, name, reason, "{message}");
        self.metrics.count_event(reason);
        let event = Event::new("refit-operator", subject.clone(), event_type, reason, message);
        if let Err(error) = event.record(self.api).await {
            warn!(%error, "cannot write an Event");
        }
    }
}
