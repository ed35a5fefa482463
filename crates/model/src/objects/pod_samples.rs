//! A summary of the pods of a cluster that is too large to keep every pod in memory.

use std::collections::BTreeMap;

use super::{Interner, Pod};

/// A count of the pods in each namespace, and one whole pod for each revision of each workload.
#[derive(Debug, Clone, Default)]
pub struct PodSamples {
    pub counts: BTreeMap<String, usize>,
    /// By namespace, controller and revision, joined so that they compare at once.
    pods: BTreeMap<String, Pod>,
    interner: Interner,
}

impl PodSamples {
    pub fn add(&mut self, pod: &Pod) {
        let namespace = &pod.metadata.namespace;
        *self.counts.entry(namespace.clone()).or_default() += 1;
        if let Some(owner) = pod.metadata.controller().filter(|_| pod.workload().is_some()) {
            let key = [namespace, &owner.kind, &owner.name, pod.revision()].join("\0");
            self.pods.entry(key).or_insert_with(|| {
                let mut sample = pod.clone();
                self.interner.pod(&mut sample);
                sample
            });
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values()
    }
}
