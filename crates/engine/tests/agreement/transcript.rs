//! One scenario as the API server stored it, and what kube-scheduler decided in it.

use std::fs;
use std::path::{Path, PathBuf};

use refit_testkit::{Cluster, Scenario};
use serde_json::{Value, json};

use crate::oracle::{Answer, Oracle};
use crate::setting::Setting;

/// Few enough stay that the cluster does not fill up.
const STAYING_INTERVAL: usize = 2;

#[derive(Clone)]
pub(crate) struct Transcript {
    pub(crate) setting: Setting,
    pub(crate) config: Value,
    pub(crate) objects: Vec<Value>,
    pub(crate) answers: Vec<Answer>,
}

impl Transcript {
    /// `cluster` must have that setting. It is left as it was found.
    pub(crate) fn record(cluster: &Cluster, setting: Setting, seed: u64) -> Self {
        let mut scenario = Scenario::generate(setting.scope(), seed);
        if setting.extended_resources {
            crate::extended_resources::add_to(&mut scenario, seed);
        }
        let Scenario { objects, arrivals, config } = scenario;
        let mut objects = cluster.api().store_all(&objects);

        // A pod that stays has no start time, so its rank as a victim would depend on the clock.
        let priority = |pod: &Value| pod["spec"]["priority"].as_i64();
        let safe_priority = arrivals.iter().filter_map(priority).max();
        let mut oracle = Oracle::start(cluster, &config);
        let ask = |(index, pod)| {
            oracle.ask(pod, index % STAYING_INTERVAL == 0 && priority(pod) == safe_priority)
        };
        let mut answers: Vec<_> = arrivals.iter().enumerate().map(ask).collect();

        for object in oracle.finish().iter().chain(&objects) {
            cluster.api().remove(object);
        }
        objects.extend(Scenario::namespaces().iter().map(|wanted| cluster.api().fetch(wanted)));
        // It is most of their bulk, and the inferred rules copy them often.
        for object in objects.iter_mut().chain(answers.iter_mut().map(|answer| &mut answer.pod)) {
            object["metadata"]["managedFields"].take();
        }
        Self { setting, config, objects, answers }
    }

    /// Writes every object to a file, for whoever looks into a difference.
    pub(crate) fn save(&self, seed: u64) -> PathBuf {
        let arrivals = self.answers.iter().map(|answer| &answer.pod);
        let items: Vec<_> = self.objects.iter().chain(arrivals).chain([&self.config]).collect();
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("agreement-{seed}.json"));
        fs::write(&path, json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string())
            .unwrap();
        path
    }
}
