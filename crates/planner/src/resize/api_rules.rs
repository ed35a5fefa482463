//! Checks a resize against the API server's validation, which differs by Kubernetes version.

use refit_model::objects::{Node, Qos};
use refit_model::plan::{Finding, Findings};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Field, Quantity, Resource, Version, words};

use super::resize_target::{PodResize, ResizeTarget};
use super::{pod_level, unit_typos};

const INIT_CONTAINER_FEATURE: &str = "InPlacePodVerticalScalingInitContainers";
const POD_LEVEL_FEATURE: &str = "InPlacePodLevelResourcesVerticalScaling";

pub(super) fn check_validity(target: &ResizeTarget, findings: &mut Findings) {
    for (pod, spec) in target.results() {
        for resource in Resource::ALL {
            let (request, limit) = (Field::request(resource), Field::limit(resource));
            for container in spec.all_containers() {
                if let (Some(asked), Some(ceiling)) =
                    (container.resources.get(request), container.resources.get(limit))
                    && asked > ceiling
                {
                    let message = format!(
                        "container {}: the {request} {asked} is above the limit {ceiling}",
                        container.name
                    );
                    let fix = match unit_typos::intended(
                        resource,
                        if resource == Resource::Cpu { asked } else { ceiling },
                    ) {
                        Some(intended) => format!("did you mean {intended}?"),
                        None => format!(
                            "raise the limit too with {}, or ask for less",
                            limit.flag(asked)
                        ),
                    };
                    findings
                        .blockers
                        .push(target.finding_for(pod, Code::RequestAboveLimit, message).fix(fix));
                }
            }
        }
    }
    pod_level::check_written(target, findings);
}

pub(super) fn check_in_place(snapshot: &Snapshot, target: &ResizeTarget, findings: &mut Findings) {
    for resize in target.changing() {
        let node = snapshot.nodes.get(&resize.pod.spec.node_name);
        let rules = Rules { target, resize, node };
        findings.blockers.extend(rules.of_every_release());
        if let Some(version) = target.index.version {
            findings.blockers.extend(rules.of_release(version));
        } else if !rules.of_release(Version::V1_33).is_empty() {
            let message = "1.33 would refuse this resize, and the snapshot does not show the cluster's version";
            let fix = "take the snapshot with `refit snapshot`, or add its nodes";
            findings.unknowns.push(resize.finding(target, Code::UnknownVersion, message).fix(fix));
        }
        findings.warnings.extend(rules.one_way_changes(target.index.version));
    }
    pod_level::check_derived(target, findings);
}

struct Rules<'a> {
    target: &'a ResizeTarget<'a>,
    resize: &'a PodResize<'a>,
    node: Option<&'a Node>,
}

impl Rules<'_> {
    fn finding(&self, code: Code, message: impl Into<String>, fix: impl Into<String>) -> Finding {
        self.resize.finding(self.target, code, message).fix(fix)
    }

    fn of_every_release(&self) -> Vec<Finding> {
        let (pod, mut found) = (self.resize.pod, Vec::new());
        if pod.metadata.annotation("kubernetes.io/config.mirror").is_some() {
            let fix = "edit its manifest on the node, which restarts it";
            found.push(self.finding(Code::StaticPod, "a static pod cannot be resized", fix));
        }
        if pod.spec.os.as_ref().is_some_and(|os| os.name == "windows")
            || self.node.is_some_and(Node::runs_windows)
        {
            found.push(self.finding(
                Code::UnsupportedPlatform,
                "a Windows pod cannot be resized in place",
                "",
            ));
        }
        let running = pod.status.container_statuses.iter().find(|status| status.is_running());
        if running.is_some_and(|status| status.resources.is_none()) {
            let message =
                format!("the kubelet of node {} does not support resizing", pod.spec.node_name);
            found.push(self.finding(
                Code::KubeletTooOld,
                message,
                "upgrade the node to 1.33 or later",
            ));
        }
        found.extend(self.qos_change());
        for (name, field, amount) in self.resize.changes.iter() {
            if amount.is_none() {
                let message =
                    format!("container {name}: the {field} cannot be removed from a running pod");
                found.push(self.finding(Code::FieldRemoved, message, format!("keep the {field}")));
            }
        }
        if !pod.status.node_allocatable_resource_claim_statuses.is_empty() {
            found.push(self.finding(
                Code::ResourceClaims,
                "its cpu or memory comes from a resource claim",
                "",
            ));
        }
        found
    }

    fn qos_change(&self) -> Option<Finding> {
        let (before, after) = (self.resize.pod.spec.qos(), self.resize.after.qos());
        let fix = match before {
            _ if before == after => return None,
            Qos::BestEffort => String::new(),
            Qos::Burstable if after == Qos::BestEffort => {
                "keep a request or a limit above zero".to_owned()
            }
            Qos::Burstable => "keep at least one request below its limit".to_owned(),
            Qos::Guaranteed => {
                let flags = self.resize.changes.iter().filter_map(|(name, field, amount)| {
                    let pair = [Field::request(field.resource()), Field::limit(field.resource())];
                    let other =
                        pair.into_iter().find(|other| !self.resize.changes.has(name, *other))?;
                    Some(other.flag(amount?))
                });
                let flags = flags.collect::<Vec<_>>().join(" ");
                let hint = if flags.is_empty() { flags } else { format!(" by adding {flags}") };
                format!("keep requests equal to limits{hint}")
            }
        };
        let message = format!(
            "the QoS class would change from {before} to {after}, which no running pod may do"
        );
        Some(self.finding(Code::QosChange, message, fix))
    }

    fn of_release(&self, version: Version) -> Vec<Finding> {
        let (spec, mut found) = (&self.resize.pod.spec, Vec::new());
        if version < Version::V1_33 {
            let message = format!("Kubernetes {version} cannot resize pods in place");
            return vec![self.finding(
                Code::ServerTooOld,
                message,
                "upgrade the cluster to 1.33 or later",
            )];
        }
        if version < Version::V1_34 {
            for (name, _) in self.resize.changes.tightened_in(spec) {
                let message = format!(
                    "container {name}: Kubernetes {version} cannot lower or add a memory limit in place"
                );
                found.push(self.finding(
                    Code::MemoryLimitLowered,
                    message,
                    "upgrade the cluster to 1.34",
                ));
            }
        }
        for name in self.resize.changes.containers().filter(|_| version < Version::V1_37) {
            if spec.container(name).is_some_and(|container| !container.resources.claims.is_empty())
            {
                let message = format!(
                    "container {name} has resource claims, so it can be resized in place only from Kubernetes 1.37"
                );
                found.push(self.finding(Code::ResourceClaims, message, ""));
            }
        }
        if !spec.resources.is_empty() && !self.supports(version, POD_LEVEL_FEATURE) {
            let message = "a pod with pod-level resources can be resized only from Kubernetes 1.36, on its node too";
            found.push(self.finding(Code::PodLevelResources, message, ""));
        }
        for init in spec.init_containers.iter().filter(|init| !init.is_sidecar()) {
            let Some((field, _)) = self.resize.changes.of(&init.name).next() else { continue };
            let reason = if !self.supports(version, INIT_CONTAINER_FEATURE) {
                "can be resized only from Kubernetes 1.36, on its node too"
            } else if init.restarts_to_resize(field.resource()) {
                "has the RestartContainer policy, so it cannot be resized"
            } else {
                continue;
            };
            let message = format!("init container {} {reason}", init.name);
            found.push(self.finding(
                Code::InitContainer,
                message,
                "leave the init container as it is",
            ));
        }
        found
    }

    /// Both features are on from 1.36, but a kubelet may lag behind its server.
    fn supports(&self, version: Version, feature: &str) -> bool {
        version >= Version::V1_36
            && self.node.is_none_or(|node| {
                let declared = &node.status.declared_features;
                node.kubelet_version().is_none_or(|kubelet| kubelet >= Version::V1_36)
                    && (declared.is_empty() || declared.iter().any(|name| name == feature))
            })
    }

    fn one_way_changes(&self, version: Option<Version>) -> Vec<Finding> {
        let (changes, spec) = (&self.resize.changes, &self.resize.pod.spec);
        let fix = &format!(
            "to go back, use `refit undo --allow-restart -n {}`, which replaces the pods",
            self.resize.pod.metadata.namespace
        );
        let mut found = Vec::new();
        for name in changes.containers() {
            let is_added =
                |(field, _): &(Field, Option<Quantity>)| spec.get(name, *field).is_none();
            let added: Vec<Field> =
                changes.of(name).filter(is_added).map(|(field, _)| field).collect();
            if !added.is_empty() {
                let fields = words::list(added);
                let message = format!(
                    "container {name}: a new {fields} cannot be removed in place, even by a rollback"
                );
                found.push(self.finding(Code::Irreversible, message, fix));
            }
        }
        if version == Some(Version::V1_33) {
            for (name, _) in changes.current_in(spec).tightened_in(&self.resize.after) {
                let message = format!(
                    "container {name}: 1.33 cannot lower the memory limit again in place, even in a rollback"
                );
                found.push(self.finding(Code::Irreversible, message, fix));
            }
        }
        found
    }
}
