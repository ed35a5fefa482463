//! Events that wait for the binds to leave room. A newer one of the same pod and reason replaces the older.

use std::collections::{HashMap, VecDeque};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::writes::PodRef;

/// Beyond this the oldest are dropped.
const MOST_WAITING: usize = 30_000;
const LONGEST_NOTE: usize = 1024;
const ELLIPSIS: &str = " ...";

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
pub(crate) struct Outbox {
    order: VecDeque<(Box<str>, Reason)>,
    events: HashMap<(Box<str>, Reason), Box<Event>>,
}

impl Event {
    /// `instance` tells this replica from others.
    pub(crate) fn object(&self, scheduler: &str, instance: &str) -> Value {
        let (level, action) = match self.reason {
            Reason::Scheduled => ("Normal", "Binding"),
            Reason::FailedScheduling => ("Warning", "Scheduling"),
            Reason::Preempted => ("Normal", "Preempting"),
        };
        let PodRef { namespace, name, uid } = &self.pod;
        let note = match self.note.len() {
            ..=LONGEST_NOTE => self.note.clone(),
            _ => [start_of(&self.note, LONGEST_NOTE - ELLIPSIS.len()), ELLIPSIS].concat(),
        };
        let stem = start_of(name, 200).trim_end_matches(['-', '.']);
        json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": format!("{stem}.{:x}", self.time.as_nanosecond())},
            "eventTime": format!("{:.6}", self.time),
            "regarding": {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": uid},
            "type": level,
            "reason": format!("{:?}", self.reason),
            "action": action,
            "note": note,
            "reportingController": start_of(scheduler, 63).trim_end_matches(['-', '.']),
            "reportingInstance": start_of(&format!("{scheduler}-{instance}"), 128),
        })
    }
}

fn start_of(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

impl Outbox {
    /// Returns whether another had to be dropped for it.
    pub(crate) fn push(&mut self, event: Event) -> bool {
        let key = (event.pod.uid.clone(), event.reason);
        if self.events.insert(key.clone(), Box::new(event)).is_none() {
            self.order.push_back(key);
        }
        self.order.len() > MOST_WAITING && self.pop().is_some()
    }

    pub(crate) fn pop(&mut self) -> Option<Box<Event>> {
        self.events.remove(&self.order.pop_front()?)
    }

    pub(crate) fn len(&self) -> usize {
        self.order.len()
    }
}
