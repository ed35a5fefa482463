//! Containers: what they request, their host ports, and resizes in progress.

use serde_json::{Value, json};

use super::{Generator, Topic};
use crate::tools::Version;

pub(super) const HUGE_PAGES: &str = "hugepages-2Mi";
pub(super) const WIDGET: &str = "example.com/widget";

/// How much the containers of one pod request.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Appetite {
    BestEffort,
    /// Little enough to stay under any pod-level request, as the API server demands.
    Modest,
    Any,
}

impl Generator {
    /// The fields of a pod's spec that make up its requests.
    pub(super) fn containers(&self) -> Value {
        let rng = &self.rng;
        let appetite = match rng.in_range(0..=9) {
            0 => Appetite::BestEffort,
            1..=4 => Appetite::Modest,
            _ => Appetite::Any,
        };
        let mut ports =
            self.when(Topic::Ports, || rng.distinct(1..=2, &[80, 443, 8080])).unwrap_or_default();
        let mut container = |name: String| {
            let port = rng.maybe(80, || ports.pop()).flatten();
            json!({
                "name": name,
                "image": self.image(),
                "resources": self.container_resources(appetite),
                "ports": port.map(|port| [self.host_port(port)]),
            })
        };
        let init_containers = rng.maybe(30, || {
            rng.several(1..=3, |index| {
                let mut container = container(format!("init-{index}"));
                container["restartPolicy"] = json!(rng.chance(50).then_some("Always"));
                container
            })
        });
        json!({
            "initContainers": init_containers,
            "containers": rng.several(1..=2, |index| container(format!("app-{index}"))),
            "resources": (appetite == Appetite::Modest && rng.chance(30)).then(|| self.pod_level_resources()),
            "overhead": rng.maybe(10, || json!({"cpu": "250m", "memory": rng.maybe_pick(70, &["120Mi", "1Gi"])})),
        })
    }

    /// As a mesh's webhook does: last among the containers, or as the first init container.
    pub(super) fn inject_sidecar(&self, spec: &mut Value) {
        // A pod-level request must cover all its containers.
        if !spec["resources"].is_null() || !self.add_on_dice.chance(25) {
            return;
        }
        let resources = json!({"requests": {"cpu": "100m", "memory": "128Mi"}});
        let mut proxy =
            json!({"name": "mesh-proxy", "image": "example.com/tiny:1", "resources": resources});
        let own = |list: &str| spec[list].as_array().cloned().unwrap_or_default();
        if self.add_on_dice.chance(50) {
            proxy["restartPolicy"] = json!("Always");
            spec["initContainers"] = [vec![proxy], own("initContainers")].concat().into();
        } else {
            spec["containers"] = [own("containers"), vec![proxy]].concat().into();
        }
    }

    /// The fields of a pod's status that show its containers at other sizes than `spec` has.
    pub(super) fn resize_status(&self, spec: &Value) -> Value {
        let rng = &self.rng;
        let status = |container: &Value| {
            json!({
                "name": container["name"],
                "resources": rng.maybe(85, || json!({"requests": self.cpu_and_memory()})),
                "allocatedResources": rng.maybe(70, || self.cpu_and_memory()),
            })
        };
        let statuses = |field: &str| {
            spec[field]
                .as_array()
                .map(|containers| containers.iter().map(status).collect::<Value>())
        };
        let pending = rng.maybe_pick(70, &["Deferred", "Infeasible"]);
        json!({
            "containerStatuses": statuses("containers"),
            "initContainerStatuses": statuses("initContainers"),
            "conditions": pending.map(|reason| json!([{"type": "PodResizePending", "status": "True", "reason": reason}])),
        })
    }

    fn container_resources(&self, appetite: Appetite) -> Value {
        let rng = &self.rng;
        match appetite {
            Appetite::BestEffort => json!({}),
            Appetite::Modest => json!({"requests": {
                "cpu": rng.maybe_pick(75, &["0", "10m", "100m", "250m"]),
                "memory": rng.maybe_pick(75, &["0", "64Mi", "200M"]),
            }}),
            Appetite::Any => {
                let mut requests = self.cpu_and_memory();
                requests["ephemeral-storage"] = json!(rng.maybe_pick(10, &["1Gi", "8Gi", "30G"]));
                // These two need a limit that equals the request, and huge pages need memory too.
                let huge_pages = rng
                    .maybe_pick(8, &["128Mi", "512Mi"])
                    .filter(|_| !requests["memory"].is_null());
                let limits =
                    json!({HUGE_PAGES: huge_pages, WIDGET: rng.maybe_pick(8, &["0", "1", "2"])});
                for name in [HUGE_PAGES, WIDGET] {
                    requests[name] = limits[name].clone();
                }
                json!({"requests": requests, "limits": limits})
            }
        }
    }

    fn cpu_and_memory(&self) -> Value {
        json!({
            "cpu": self.rng.maybe_pick(88, &["50m", "333m", "500m", "1", "1500m", "3"]),
            "memory": self.rng.maybe_pick(88, &["100M", "512Mi", "1Gi", "1500Mi", "2.5Gi", "6Gi"]),
        })
    }

    fn pod_level_resources(&self) -> Value {
        let rng = &self.rng;
        // The API server of 1.33 demands every resource that a container requests.
        let may_omit = self.scope.version >= Version::V1_34;
        match rng.in_range(0..=5) {
            0 if may_omit => json!({"requests": {"cpu": "1500m"}}),
            1 if may_omit => json!({"requests": {"memory": "3Gi"}}),
            2 => json!({
                "requests": {"cpu": "1250m", "memory": "1Gi", HUGE_PAGES: "256Mi"},
                "limits": {HUGE_PAGES: "256Mi"},
            }),
            _ => {
                json!({"requests": {"cpu": rng.pick(&["1250m", "3"]), "memory": rng.pick(&["1Gi", "5Gi"])}})
            }
        }
    }

    fn host_port(&self, port: u16) -> Value {
        json!({
            "containerPort": port,
            "hostPort": self.rng.chance(90).then_some(port),
            "protocol": self.rng.maybe_pick(30, &["TCP", "UDP"]),
            "hostIP": self.rng.maybe_pick(40, &["0.0.0.0", "127.0.0.1", "127.0.0.2"]),
        })
    }
}
