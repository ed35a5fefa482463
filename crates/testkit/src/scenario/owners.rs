//! The objects that select pods: Services, controllers and disruption budgets.

use refit_model::Kind;
use serde_json::{Value, json};

use super::labels::{APPS, NAMESPACE_TEAMS, TIERS};
use super::{Generator, Topic};

/// Each app has a controller of its own kind and name, in the first namespace only.
const CONTROLLERS: [Kind; 3] = [Kind::ReplicationController, Kind::StatefulSet, Kind::ReplicaSet];

impl Generator {
    pub(super) fn add_owners(&self) {
        if !self.covers(Topic::Owners) {
            return;
        }
        let rng = &self.rng;
        for (app, kind) in APPS.into_iter().zip(CONTROLLERS) {
            let labels = json!({"app": app});
            let selector = if kind == Kind::ReplicationController {
                labels.clone()
            } else {
                json!({"matchLabels": labels})
            };
            let containers = json!([{"name": "app", "image": self.image()}]);
            let template =
                json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
            let spec = json!({"selector": selector, "template": template});
            self.add(
                kind,
                app,
                json!({"metadata": {"namespace": NAMESPACE_TEAMS[0].0}, "spec": spec}),
            );
        }
        for _ in 0..rng.in_range(0..=3) {
            let selector =
                json!({"app": rng.maybe_pick(60, &APPS), "tier": rng.maybe_pick(50, &TIERS)});
            let spec = json!({"clusterIP": "None", "selector": selector});
            let service = json!({"metadata": {"namespace": self.namespace()}, "spec": spec});
            self.add(Kind::Service, &self.fresh_name("service"), service);
        }
    }

    pub(super) fn owner_references(&self, labels: &Value) -> Option<Value> {
        let (app, kind) =
            APPS.into_iter().zip(CONTROLLERS).find(|(app, _)| labels["app"] == *app)?;
        (self.covers(Topic::Owners) && self.rng.chance(70)).then(|| {
            json!([{
                "apiVersion": kind.api_version(),
                "kind": kind.name(),
                "name": app,
                "uid": app,
                "controller": self.rng.chance(90),
            }])
        })
    }

    pub(super) fn add_budget(&self) {
        let rng = &self.rng;
        let disrupted = self.existing(Kind::Pod, |_| true).filter(|_| rng.chance(40));
        let status = json!({
            "disruptionsAllowed": rng.pick(&[0, 0, 1, 2]),
            "disruptedPods": disrupted.map(|pod| json!({pod: "2025-01-01T00:00:00Z"})),
        });
        let spec = json!({"maxUnavailable": 1, "selector": self.pod_selector()});
        let budget =
            json!({"metadata": {"namespace": self.namespace()}, "spec": spec, "status": status});
        self.add(Kind::PodDisruptionBudget, &self.fresh_name("budget"), budget);
    }
}
