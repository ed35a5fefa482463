//! DaemonSets and their pods, which nearly every real cluster has.

use refit_model::Kind;
use serde_json::{Value, json};

use super::labels::NAMESPACE_TEAMS;
use super::{Generator, object};

/// Each with what it requests.
const DAEMON_SETS: [(&str, &str, &str); 2] = [("network", "100m", "64Mi"), ("logs", "10m", "200M")];

impl Generator {
    pub(super) fn add_daemon_sets(&self) {
        for daemon in DAEMON_SETS {
            let (name, template) = (daemon.0, self.daemon_template(daemon));
            let spec = json!({"selector": {"matchLabels": {"daemon": name}}, "template": template});
            self.add(
                Kind::DaemonSet,
                name,
                json!({"metadata": {"namespace": NAMESPACE_TEAMS[0].0}, "spec": spec}),
            );
            for node in self.nodes.iter().filter(|_| self.add_on_dice.chance(90)) {
                let mut pod = self.daemon_pod(daemon, node);
                pod["spec"]["nodeName"] = json!(node);
                pod["status"] =
                    json!({"phase": "Running", "startTime": self.start_time(&self.add_on_dice)});
                self.add(Kind::Pod, &self.fresh_name(name), pod);
            }
        }
    }

    /// Now and then a DaemonSet's pod for one node arrives instead, as during its rollout.
    pub(super) fn maybe_daemon(&self, arrival: Value) -> Value {
        let rng = &self.add_on_dice;
        if !rng.chance(3) {
            return arrival;
        }
        let mut pod = self.daemon_pod(rng.pick(&DAEMON_SETS), &rng.pick(&self.nodes));
        pod["spec"]["schedulerName"] = arrival["spec"]["schedulerName"].clone();
        object(Kind::Pod, &self.fresh_name("arrival"), pod)
    }

    fn daemon_template(&self, (name, cpu, memory): (&str, &str, &str)) -> Value {
        let resources = json!({"requests": {"cpu": cpu, "memory": memory}});
        let container =
            json!({"name": name, "image": "example.com/tiny:1", "resources": resources});
        let spec = json!({
            "containers": [container],
            "tolerations": [{"operator": "Exists"}],
            "priority": self.highest_priority(),
        });
        json!({"metadata": {"labels": {"daemon": name}}, "spec": spec})
    }

    fn daemon_pod(&self, daemon: (&str, &str, &str), node: &str) -> Value {
        let (name, mut pod) = (daemon.0, self.daemon_template(daemon));
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": name, "uid": name, "controller": true});
        let on_node =
            json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
        pod["metadata"]["namespace"] = json!(NAMESPACE_TEAMS[0].0);
        pod["metadata"]["ownerReferences"] = json!([owner]);
        pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
            json!({"nodeSelectorTerms": [on_node]});
        pod
    }
}
