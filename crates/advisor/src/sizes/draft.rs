//! A workload's advice while the bounds on its whole pod are applied.
//!
//! A bound only ever takes back part of a change, so the present sizes are the last resort.

use std::cmp::Ordering;

use refit_model::objects::{Container, PodSpec, Qos};
use refit_model::resize::Sizes;
use refit_model::snapshot::Snapshot;
use refit_model::usage::Usage;
use refit_model::{Bound, Field, Quantity, Resource, Version};
use refit_planner::with_default_resources;

use super::group::PodGroup;
use super::heap::HeapSettings;
use super::observed::Observer;
use super::rule::Rule;
use super::{
    Amounts, ContainerAdvice, Evidence, Reason, Risk, Role, Settings, Size, WorkloadAdvice, hpa,
    round,
};

/// What every workload's advice is drawn from.
#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub snapshot: &'a Snapshot,
    pub usage: &'a Usage,
    pub settings: &'a Settings,
    pub version: Option<Version>,
}

pub(super) struct Draft<'a> {
    pub inputs: Inputs<'a>,
    pub group: &'a PodGroup<'a>,
    pub present: PodSpec,
    pub containers: Vec<ContainerAdvice>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Growth,
    Shrinking,
}

impl Direction {
    fn is_taken(self, container: &ContainerAdvice, field: Field) -> bool {
        let order = container.advised.get(field).cmp(&container.present.get(field));
        order == if self == Self::Growth { Ordering::Greater } else { Ordering::Less }
    }
}

impl<'a> Draft<'a> {
    /// Applies the rule to each container.
    pub(super) fn new(inputs: Inputs<'a>, group: &'a PodGroup<'a>) -> Self {
        let mut draft =
            Self { inputs, group, present: group.spec(inputs.snapshot), containers: Vec::new() };
        draft.containers = draft.present.all_containers().map(|it| draft.size(it)).collect();
        draft
    }

    fn size(&self, container: &Container) -> ContainerAdvice {
        let (Inputs { snapshot, usage, settings, version }, group) = (self.inputs, self.group);
        let (name, present) = (container.name.as_str(), Size::of(&container.resources));
        let mut advice = ContainerAdvice {
            name: name.to_owned(),
            role: match self.present.is_init(name) {
                false => Role::Container,
                true if container.is_sidecar() => Role::Sidecar,
                true => Role::Init,
            },
            injected: group.is_injected(name),
            advised: present,
            present,
            evidence: Evidence::default(),
            reasons: Vec::new(),
            risks: Vec::new(),
        };
        let seen = Observer { snapshot, usage, settings, group, name, present }.observe();
        let is_guaranteed = self.is_guaranteed();
        let is_pinned =
            |node: &str| snapshot.kubelet_settings(node).is_some_and(|it| it.static_cpu_manager);
        let has_exclusive_cpus = is_guaranteed
            && present.requests.cpu.is_some_and(|cpu| cpu == round::up_to_whole_cpus(cpu))
            && group.pods.iter().any(|pod| is_pinned(&pod.spec.node_name));
        let keeps_memory_limit = if group.operator().is_some() {
            Some(Reason::Operator)
        } else {
            // A Guaranteed pod saves nothing unless its limit falls, which is worth a restart.
            (version == Some(Version::V1_33) && !is_guaranteed).then_some(Reason::KubernetesVersion)
        };
        let heap = HeapSettings::of(container, present.limits.memory);
        let rule = Rule {
            settings,
            seen: &seen,
            heap,
            is_guaranteed,
            has_exclusive_cpus,
            keeps_memory_limit,
        };
        rule.apply(&mut advice);
        if seen.doubt.is_some() || rule.is_history_short() {
            self.keep_templates_memory(&mut advice);
        }

        if !self.present.resources.is_empty() {
            // The pod's own requests cover its containers.
            advice.risks.retain(|risk| {
                !matches!(risk, Risk::MemoryAboveRequest { .. } | Risk::CpuAboveRequest { .. })
            });
        }
        for resource in Resource::ALL {
            if let Some(reason) = self.reason_to_leave(name, resource) {
                advice.reasons.retain(|it| it.resource != resource);
                keep(&mut advice, resource, reason);
            }
        }
        advice
    }

    /// A template may have been raised already, and growing its pods must not lower it again.
    fn keep_templates_memory(&self, advice: &mut ContainerAdvice) {
        let Some(definition) = self.group.definition else { return };
        if !changes(advice, Resource::Memory) {
            return;
        }
        for field in [Field::MemoryLimit, Field::MemoryRequest] {
            let of_template = definition.template.spec.get(&advice.name, field);
            if advice.advised.get(field).is_some_and(|amount| Some(amount) < of_template) {
                set_in_step(advice, field, of_template, self.is_guaranteed());
            }
        }
    }

    fn reason_to_leave(&self, container: &str, resource: Resource) -> Option<Reason> {
        let mut autoscalers = self.inputs.snapshot.vertical_autoscalers.iter();
        let owners = [Some(self.group.object.clone()), self.group.managed_by()];
        if self.group.skipped_containers().any(|name| name == container) {
            Some(Reason::OptedOut)
        } else if autoscalers.any(|vpa| {
            owners.iter().flatten().any(|it| vpa.manages(it)) && vpa.controls(container, resource)
        }) {
            Some(Reason::Vpa)
        } else {
            self.group.reason_to_leave(&self.present)
        }
    }

    pub(super) fn is_guaranteed(&self) -> bool {
        self.present.qos() == Qos::Guaranteed
    }

    /// The fields that differ from the present ones and that a template can hold.
    fn differences(&self) -> impl Iterator<Item = (&str, Field, Option<Quantity>)> {
        self.containers.iter().filter(|it| !it.injected).flat_map(|it| {
            let changed = Field::ALL
                .into_iter()
                .filter(|field| it.advised.get(*field) != it.present.get(*field));
            changed.map(|field| (it.name.as_str(), field, it.advised.get(field)))
        })
    }

    pub(super) fn is_changed(&self) -> bool {
        self.differences().next().is_some()
    }

    pub(super) fn advised(&self) -> PodSpec {
        self.differences().collect::<Sizes>().applied_to(&self.present)
    }

    /// Takes back the changes of one field in one direction, a step at a time and the largest
    /// first, until the pod is acceptable.
    pub(super) fn retreat(
        &mut self,
        change: (Field, Direction),
        reason: Reason,
        is_acceptable: impl Fn(&PodSpec) -> bool,
    ) {
        self.retreat_within(None, change, reason, is_acceptable);
    }

    /// As [`Self::retreat`], in only that container if one is named.
    pub(super) fn retreat_within(
        &mut self,
        only: Option<&str>,
        (field, direction): (Field, Direction),
        reason: Reason,
        is_acceptable: impl Fn(&PodSpec) -> bool,
    ) {
        let (resource, mut has_retreated) = (field.resource(), false);
        let is_guaranteed = self.is_guaranteed();
        let is_meant =
            |it: &ContainerAdvice| !it.injected && only.is_none_or(|name| name == it.name);
        let is_moving = |it: &ContainerAdvice| is_meant(it) && direction.is_taken(it, field);
        let amounts = |it: &ContainerAdvice| {
            [it.present, it.advised].map(|size| size.get(field).unwrap_or_default())
        };
        let distance = |it: &ContainerAdvice| {
            let [from, to] = amounts(it);
            from.max(to) - from.min(to)
        };
        let whole: Quantity =
            self.containers.iter().filter(|it| is_meant(it)).map(|it| amounts(it)[0]).sum();
        loop {
            // What is left of a change may be too small to matter.
            let left = self.containers.iter().filter(|it| is_moving(it)).map(distance).sum();
            let is_worthless =
                has_retreated && !self.inputs.settings.matters(resource, whole, whole + left);
            if !is_worthless && is_acceptable(&self.advised()) {
                return;
            }
            let moving = self.containers.iter_mut().filter(|it| is_moving(it));
            let Some(container) = moving.max_by_key(|it| distance(it)) else { return };
            let [from, to] = amounts(container);
            let mut next = match direction {
                Direction::Growth => round::below(resource, to),
                Direction::Shrinking => round::above(resource, to),
            };
            let is_whole = next == round::up_to_whole_cpus(next);
            if container.has_reason(resource, Reason::ExclusiveCpus) && !is_whole {
                let past =
                    Quantity::from_millis(if direction == Direction::Growth { 1000 } else { 0 });
                next = round::up_to_whole_cpus(next) - past;
            }
            let is_between = from.min(to) < next && next < from.max(to);
            let next = if is_between { Some(next) } else { container.present.get(field) };
            set_in_step(container, field, next, is_guaranteed);
            container.explain(resource, reason);
            has_retreated = true;
        }
    }

    /// Keeps the present sizes of one resource in every container.
    pub(super) fn keep_all(&mut self, resource: Resource, reason: Reason) {
        let changed = self.containers.iter_mut().filter(|it| !it.injected && changes(it, resource));
        changed.for_each(|container| keep(container, resource, reason));
    }

    pub(super) fn keep_qos(&mut self) {
        let qos = self.present.qos();
        for resource in Resource::ALL {
            let moves = [
                (Field::limit(resource), Direction::Shrinking),
                (Field::request(resource), Direction::Growth),
            ];
            for change in moves {
                self.retreat(change, Reason::Qos, |pod| pod.qos() == qos);
            }
        }
        for resource in Resource::ALL {
            if self.advised().qos() != qos {
                self.keep_all(resource, Reason::Qos);
            }
        }
    }

    pub(super) fn drop_small_changes(&mut self) {
        let settings = self.inputs.settings;
        for container in &mut self.containers {
            for resource in Resource::ALL {
                let (request, limit) = (Field::request(resource), Field::limit(resource));
                let shrinks = |it: &ContainerAdvice| Direction::Shrinking.is_taken(it, request);
                if shrinks(container) && !matters(settings, container, request) {
                    container.advised.set(request, container.present.get(request));
                    container.explain(resource, Reason::SmallChange);
                }
                // A lower limit saves nothing by itself.
                if Direction::Shrinking.is_taken(container, limit) && !shrinks(container) {
                    container.advised.set(limit, container.present.get(limit));
                }
                let is_urgent = resource == Resource::Memory
                    && matches!(
                        container.risks.first(),
                        Some(Risk::OomKilled { .. } | Risk::NearMemoryLimit { .. })
                    )
                    && Direction::Growth.is_taken(container, Field::MemoryLimit);
                let is_large = Bound::ALL
                    .into_iter()
                    .any(|bound| matters(settings, container, Field::new(bound, resource)));
                if changes(container, resource) && !is_large && !is_urgent {
                    keep(container, resource, Reason::SmallChange);
                }
            }
        }
    }

    /// Beside the differences, it pins what a default or an odd pod would otherwise decide.
    fn changes(&self) -> Sizes {
        let differences: Sizes = self.differences().collect();
        if differences.is_empty() {
            return differences;
        }
        let (snapshot, group) = (self.inputs.snapshot, self.group);
        let new_pod = group.definition.map(|it| {
            with_default_resources(
                snapshot,
                &group.object.namespace,
                differences.applied_to(&it.template.spec),
            )
        });
        let mut pins = Vec::new();
        for container in self.containers.iter().filter(|it| !it.injected) {
            for field in Field::ALL {
                let (name, amount) = (container.name.as_str(), container.advised.get(field));
                let of_pods = || group.pods.iter().map(|pod| pod.spec.get(name, field));
                let is_defaulted = !group.pods.is_empty() && of_pods().all(|it| it.is_none());
                let is_odd = of_pods()
                    .chain(new_pod.iter().map(|it| it.get(name, field)))
                    .any(|it| it != amount);
                if amount.is_some()
                    && (is_defaulted || (is_odd && changes(container, field.resource())))
                {
                    pins.push((name, field, amount));
                }
            }
        }
        differences.iter().chain(pins).collect()
    }

    pub(super) fn finish(self) -> WorkloadAdvice {
        let (group, advised) = (self.group, self.advised());
        let requests = |pod: &PodSpec| Amounts {
            cpu: Some(pod.total(Field::CpuRequest)),
            memory: Some(pod.total(Field::MemoryRequest)),
        };
        let peak = self.inputs.usage.workloads.get(&group.object).and_then(|it| it.peak_replicas);
        WorkloadAdvice {
            namespace: group.object.namespace.clone(),
            object: group.object.clone(),
            managed_by: group.managed_by(),
            replicas: group.replicas(),
            peak_replicas: group.replicas().max(peak.unwrap_or_default()),
            pod_requests: requests(&self.present),
            advised_pod_requests: requests(&advised),
            autoscalers: hpa::changes(&self, &advised),
            changes: self.changes(),
            containers: self.containers,
        }
    }
}

pub(super) fn changes(container: &ContainerAdvice, resource: Resource) -> bool {
    [Field::request(resource), Field::limit(resource)]
        .into_iter()
        .any(|field| container.advised.get(field) != container.present.get(field))
}

fn matters(settings: &Settings, container: &ContainerAdvice, field: Field) -> bool {
    let [from, to] =
        [container.present, container.advised].map(|it| it.get(field).unwrap_or_default());
    settings.matters(field.resource(), from, to)
}

fn keep(container: &mut ContainerAdvice, resource: Resource, reason: Reason) {
    for field in [Field::request(resource), Field::limit(resource)] {
        container.advised.set(field, container.present.get(field));
    }
    container.explain(resource, reason);
}

/// Sets a field, and moves its counterpart if the request would pass the limit or leave its class.
pub(super) fn set_in_step(
    container: &mut ContainerAdvice,
    field: Field,
    amount: Option<Quantity>,
    is_guaranteed: bool,
) {
    let (request, limit) = (Field::request(field.resource()), Field::limit(field.resource()));
    let size = &mut container.advised;
    size.set(field, amount);
    let ceiling = size.get(limit).filter(|it| it.is_positive());
    if is_guaranteed || ceiling.is_some_and(|ceiling| size.get(request) > Some(ceiling)) {
        size.set(if field == request { limit } else { request }, amount);
    }
}
