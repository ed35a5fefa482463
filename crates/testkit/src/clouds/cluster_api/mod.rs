//! Cluster API's kinds, and a controller for them, in a cluster that manages itself.

mod deployments;
mod install;
mod machines;
mod static_pool;

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub(super) use self::machines::machine;
pub use self::static_pool::StaticPool;
use super::state::State;
use super::{Provider, items, sizes, text};
use crate::Api;

const CORE: &str = "cluster.x-k8s.io";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";
const BOOTSTRAP: &str = "bootstrap.cluster.x-k8s.io";
const VERSION: &str = "v1beta2";
const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
const DEPLOYMENT_LABEL: &str = "cluster.x-k8s.io/deployment-name";

/// The group, the kind and its plural.
const KINDS: [(&str, &str, &str); 6] = [
    (CORE, "Cluster", "clusters"),
    (CORE, "MachineDeployment", "machinedeployments"),
    (CORE, "MachineSet", "machinesets"),
    (CORE, "Machine", "machines"),
    (INFRASTRUCTURE, "AWSMachineTemplate", "awsmachinetemplates"),
    (BOOTSTRAP, "KubeadmConfigTemplate", "kubeadmconfigtemplates"),
];

type Objects = BTreeMap<String, Value>;

#[derive(Clone)]
pub(super) struct Controller {
    api: Api,
    cluster: String,
}

pub(super) fn namespace(cluster: &str) -> String {
    format!("fleet-{cluster}")
}

impl Controller {
    pub(super) fn reconcile(&self, state: &mut State) {
        // Machines are read last, so that an annotation set before a scale-down is always seen.
        let [Some(deployments), Some(templates), Some(sets), Some(machines)] =
            ["machinedeployments", "awsmachinetemplates", "machinesets", "machines"]
                .map(|it| self.try_list(it))
        else {
            return;
        };
        templates.values().for_each(|template| self.report_capacity(template));
        self.adopt_deployments(state, &deployments, &templates);
        machines::choose_victims(state, &machines);
        self.mirror_machines(state, &machines, &sets);
        self.mirror_deployments(state, &deployments, &sets);
    }

    pub(super) fn list(&self, plural: &str) -> Objects {
        self.try_list(plural).expect("the API server answers")
    }

    fn try_list(&self, plural: &str) -> Option<Objects> {
        let list = self.api.probe(&self.path(plural))?;
        Some(items(&list["items"]).map(|it| (name_of(it).to_owned(), it.clone())).collect())
    }

    fn report_capacity(&self, template: &Value) {
        let instance_type = text(&template["spec"]["template"]["spec"]["instanceType"]);
        if let Some(size) = sizes::find(Provider::ClusterApi, instance_type) {
            let cpu = format!("{}m", size.cluster_api_millicores());
            let capacity = json!({"cpu": cpu, "memory": format!("{}Gi", size.gibibytes)});
            self.set_status("awsmachinetemplates", template, &json!({"capacity": capacity}));
        }
    }

    fn path(&self, plural: &str) -> String {
        format!(
            "/apis/{}/{VERSION}/namespaces/{}/{plural}",
            kind_of(plural).0,
            namespace(&self.cluster)
        )
    }

    /// A write that fails is made again by the next round.
    fn write(&self, method: &str, plural: &str, below: &str, body: Option<&Value>) {
        let content_type =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let _ = self.api.send(method, &format!("{}{below}", self.path(plural)), content_type, body);
    }

    fn create(&self, plural: &str, object: Value) {
        self.write("POST", plural, "", Some(&typed(plural, object)));
    }

    fn patch(&self, plural: &str, object: &Value, changes: &Value) {
        self.write("PATCH", plural, &format!("/{}", name_of(object)), Some(changes));
    }

    fn delete(&self, plural: &str, object: &Value) {
        self.write("DELETE", plural, &format!("/{}", name_of(object)), None);
    }

    /// Deletes the object, whatever its finalizers.
    fn release(&self, plural: &str, object: &Value) {
        self.delete(plural, object);
        self.patch(
            plural,
            object,
            &json!({"metadata": {"finalizers": null, "uid": object["metadata"]["uid"]}}),
        );
    }

    fn set_status(&self, plural: &str, object: &Value, status: &Value) {
        if object["status"] != *status {
            self.write(
                "PATCH",
                plural,
                &format!("/{}/status", name_of(object)),
                Some(&json!({"status": status})),
            );
        }
    }
}

fn kind_of(plural: &str) -> (&'static str, &'static str) {
    let (group, kind, _) =
        KINDS.into_iter().find(|it| it.2 == plural).expect("the kind is installed");
    (group, kind)
}

fn typed(plural: &str, mut object: Value) -> Value {
    let (group, kind) = kind_of(plural);
    object["apiVersion"] = format!("{group}/{VERSION}").into();
    object["kind"] = kind.into();
    object
}

fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

fn owned_by(owner: &Value) -> Value {
    json!([{
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": name_of(owner),
        "uid": owner["metadata"]["uid"],
        "controller": true,
    }])
}
