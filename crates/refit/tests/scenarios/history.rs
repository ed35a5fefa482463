//! Every state that a namespace's pods have been in, from one watch.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use refit_testkit::{Api, Watch};

use crate::pod::Pod;

type State = Arc<[Pod]>;

pub(crate) struct History {
    states: Arc<(Mutex<Vec<State>>, Condvar)>,
    watch: Watch,
}

/// A position in the history.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Moment(usize);

impl History {
    pub(crate) fn record(api: &Api, pods_path: &str) -> Self {
        let states = Arc::new((Mutex::new(vec![State::default()]), Condvar::new()));
        let (shared, mut pods) = (Arc::clone(&states), BTreeMap::new());
        let watch = api.watch(pods_path, move |object, is_deleted| {
            let pod = Pod::new(object);
            if is_deleted {
                pods.remove(pod.name());
            } else {
                pods.insert(pod.name().to_owned(), pod);
            }
            shared.0.lock().unwrap().push(pods.values().cloned().collect());
            shared.1.notify_all();
        });
        Self { states, watch }
    }

    pub(crate) fn latest(&self) -> (Moment, State) {
        assert!(!self.watch.has_ended(), "the watch of pods has ended");
        let states = self.states.0.lock().unwrap();
        (Moment(states.len() - 1), Arc::clone(states.last().unwrap()))
    }

    pub(crate) fn pods(&self) -> State {
        self.latest().1
    }

    /// Whether any pod, also one that is gone, has ever been as `holds` asks.
    pub(crate) fn has_had(&self, holds: impl Fn(&Pod) -> bool) -> bool {
        self.since(Moment(0)).iter().any(|pods| pods.iter().any(&holds))
    }

    /// The state at that moment, and all after it.
    pub(crate) fn since(&self, moment: Moment) -> Vec<State> {
        self.states.0.lock().unwrap()[moment.0..].to_vec()
    }

    /// Returns whether any pod has changed after `moment`, waiting at most `patience` for it.
    pub(crate) fn changes_after(&self, moment: Moment, patience: Duration) -> bool {
        let (states, changed) = &*self.states;
        let is_same = |states: &mut Vec<State>| states.len() - 1 == moment.0;
        let waited = changed.wait_timeout_while(states.lock().unwrap(), patience, is_same);
        !waited.unwrap().1.timed_out()
    }
}
