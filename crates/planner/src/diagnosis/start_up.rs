//! Why a kubelet has not got as far as a pod's containers: volumes, the sandbox and configuration.

use std::collections::BTreeSet;

use refit_model::plan::Finding;
use refit_model::{Code, Kind};
use serde_json::json;

use super::case::Case;
use super::commands::{command, kubectl, patch, with_source};
use super::evidence::{Cause, between};

impl Case<'_> {
    pub(super) fn start_up(&self) -> Option<Cause> {
        let pod = self.pod;
        let is_creating = pod.statuses().any(|it| it.waiting_for() == Some("ContainerCreating"));
        if pod.status.phase != "Pending" && !is_creating {
            return None;
        }
        // Once the sandbox is up, the volumes are mounted and earlier failures are history.
        let has_sandbox = pod.condition("PodReadyToStartContainers").is_some();
        let failures = || self.events.iter().filter(|_| !has_sandbox);
        // A timeout only follows from another failure.
        let failure = failures()
            .filter(|event| !event.message.contains("timed out waiting for the condition"))
            .chain(failures())
            .find_map(|event| self.failed_step(&event.reason, &event.message));
        Some(failure.map_or_else(|| self.not_started(has_sandbox), Cause::from))
    }

    fn failed_step(&self, reason: &str, message: &str) -> Option<Finding> {
        let said = self.quote(message);
        let volume = between(message, "for volume \"", "\"").unwrap_or_default();
        let storage = &self.evidence.snapshot.storage;
        let mut claims =
            self.pod.claims().filter_map(|name| storage.claim(&self.pod.metadata.namespace, &name));
        let holder = claims
            .find(|claim| claim.spec.volume_name == volume)
            .map_or_else(|| self.target(), |claim| claim.object());
        let node = self.node();
        Some(match reason {
            "FailedMount" | "FailedMapVolume" => {
                if let Some(missing) = self.missing_config(message) {
                    return Some(missing);
                }
                let fix = if message.contains("hostPath type check failed") {
                    format!("create that path on {node}, or {}", self.edit("correct the volume"))
                } else if message.contains("not found in the list of registered CSI drivers") {
                    format!("install that CSI driver, or start its pod on {node}")
                } else {
                    format!("mend that on {node} or in the storage; the kubelet retries")
                };
                Finding::new(Code::FailedMount, holder, said)
                    .fix(with_source(&fix, &self.pod.object()))
            }
            "FailedAttachVolume" => {
                let fix = if message.contains("Multi-Attach") {
                    "stop the pod that has it on the other node; a Deployment with such a volume needs the Recreate strategy".to_owned()
                } else {
                    let list = command("kubectl get volumeattachments", &[], "");
                    format!("mend that in the CSI driver or the cloud; {list} shows the attachment")
                };
                Finding::new(Code::FailedAttach, holder, said)
                    .fix(with_source(&fix, &self.pod.object()))
            }
            "FailedCreatePodSandBox" | "NetworkNotReady" => {
                // Each try has a sandbox ID of its own.
                let id = between(&said, "for sandbox \"", "\"").filter(|id| !id.is_empty());
                let said = id.map_or(said.clone(), |id| said.replace(&format!(" \"{id}\""), ""));
                let fix = if message.contains("no runtime for") {
                    format!(
                        "install that runtime there, or {}",
                        self.edit("change runtimeClassName")
                    )
                } else {
                    let cordon = command("kubectl cordon", &[&node.name], "");
                    format!(
                        "mend its network plugin or runtime; or, to try another node, {cordon} and {}",
                        self.delete()
                    )
                };
                Finding::new(Code::Sandbox, node, said).fix(with_source(&fix, &self.pod.object()))
            }
            _ => return None,
        })
    }

    fn not_started(&self, has_sandbox: bool) -> Cause {
        let (message, look_at) = if self.pod.statuses().next().is_none() {
            ("its kubelet has not reported on it", self.node())
        } else if has_sandbox {
            ("its images are being pulled, or its containers started", self.pod.object())
        } else {
            (
                "it waits for its volumes, sandbox or images, and no Event says why",
                self.pod.object(),
            )
        };
        let fix = format!("see {}", kubectl("describe", &look_at, &[]));
        self.once_overdue(Finding::new(Code::NotStarted, self.target(), message).fix(fix))
    }

    /// Reads the kubelet's complaint about a ConfigMap or Secret. Neither is ever fetched.
    pub(super) fn missing_config(&self, message: &str) -> Option<Finding> {
        [Kind::ConfigMap, Kind::Secret].into_iter().find_map(|kind| {
            let noun = kind.name().to_lowercase();
            between(message, &format!("{noun} \""), "\"")
                .filter(|name| message.contains(&format!("{noun} \"{name}\" not found")))
                .map(|name| self.missing_object(kind, name))
                .or_else(|| self.missing_variable(kind, message))
                .or_else(|| self.missing_file(kind, message))
        })
    }

    fn missing_variable(&self, kind: Kind, message: &str) -> Option<Finding> {
        let key = between(message, "couldn't find key ", " ")?;
        let (_, name) = between(message, &format!(" in {kind} "), " ")?.split_once('/')?;
        let object = self.neighbour(kind, name);
        let field = if kind == Kind::Secret { "stringData" } else { "data" };
        let fix = patch(&object, &json!({field: {key: "VALUE"}}));
        Some(Finding::new(Code::MissingConfig, object, format!("it has no key {key}")).fix(fix))
    }

    fn missing_file(&self, kind: Kind, message: &str) -> Option<Finding> {
        let word = if kind == Kind::Secret { "secret" } else { "config" };
        let key = between(message, &format!("non-existent {word} key: "), " ")?;
        let volume = between(message, "for volume \"", "\"")?;
        let message = format!("the {kind} of its volume {volume} has no key {key}");
        let fix = format!("add that key, or {}", self.edit("correct the volume's items"));
        Some(Finding::new(Code::MissingConfig, self.target(), message).fix(fix))
    }

    fn missing_object(&self, kind: Kind, name: &str) -> Finding {
        let (reference, create) = match kind {
            Kind::Secret => ("secretKeyRef", "kubectl create secret generic"),
            _ => ("configMapKeyRef", "kubectl create configmap"),
        };
        let variables = self.pod.spec.all_containers().flat_map(|container| &container.env);
        let keys = variables
            .map(|variable| &variable.value_from[reference])
            .filter(|source| source["name"] == name)
            .filter_map(|source| source["key"].as_str());
        let mut keys: BTreeSet<&str> = keys.collect();
        keys.extend(keys.is_empty().then_some("KEY"));
        let literals: Vec<_> =
            keys.iter().map(|key| format!("--from-literal={key}=VALUE")).collect();
        let words: Vec<&str> =
            [name].into_iter().chain(literals.iter().map(String::as_str)).collect();
        Finding::new(Code::MissingConfig, self.neighbour(kind, name), "it does not exist")
            .fix(command(create, &words, &self.pod.metadata.namespace))
    }
}
