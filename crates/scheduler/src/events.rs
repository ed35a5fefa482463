//! Queues Events until the rate limiter has room for them, as binds go first. A newer Event replaces
//! a queued one for the same pod and reason.

use std::collections::{HashMap, VecDeque};

use jiff::Timestamp;
use refit_client::{EventSource, EventType, InvolvedObject};

use crate::writes::PodRef;

/// Beyond this the oldest are dropped.
const MAX_QUEUED: usize = 30_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Reason {
    Scheduled,
    FailedScheduling,
    Preempted,
}

#[derive(Debug)]
pub(crate) struct Event {
    pub pod: PodRef,
    pub reason: Reason,
    pub note: String,
    pub profile: usize,
    pub time: Timestamp,
}

#[derive(Default)]
pub(crate) struct EventQueue {
    order: VecDeque<(Box<str>, Reason)>,
    events: HashMap<(Box<str>, Reason), Box<Event>>,
}

impl Event {
    /// `instance` tells this replica from others.
    pub(crate) fn reported_by(
        self,
        scheduler: &str,
        instance: &'static str,
    ) -> refit_client::Event {
        let (event_type, action) = match self.reason {
            Reason::Scheduled => (EventType::Normal, "Binding"),
            Reason::FailedScheduling => (EventType::Warning, "Scheduling"),
            Reason::Preempted => (EventType::Normal, "Preempting"),
        };
        refit_client::Event {
            source: EventSource::Controller { name: scheduler.to_owned(), instance, action },
            object: InvolvedObject {
                api_version: "v1".into(),
                kind: "Pod".into(),
                namespace: self.pod.namespace.into(),
                name: self.pod.name.into(),
                uid: self.pod.uid.into(),
            },
            event_type,
            reason: format!("{:?}", self.reason),
            message: self.note,
            time: self.time,
        }
    }
}

impl EventQueue {
    /// Returns whether another had to be dropped for it.
    pub(crate) fn push(&mut self, event: Event) -> bool {
        let key = (event.pod.uid.clone(), event.reason);
        if self.events.insert(key.clone(), Box::new(event)).is_none() {
            self.order.push_back(key);
        }
        self.order.len() > MAX_QUEUED && self.pop().is_some()
    }

    pub(crate) fn pop(&mut self) -> Option<Box<Event>> {
        self.events.remove(&self.order.pop_front()?)
    }

    pub(crate) fn len(&self) -> usize {
        self.order.len()
    }
}
