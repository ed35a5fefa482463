//! Ranks containers and volumes by what they save and risk, and puts each into words.

use std::collections::{BTreeMap, BTreeSet};

use refit_advisor::cost;
use refit_advisor::sizes::{Advice, ContainerAdvice, Reason, Risk, WorkloadAdvice};
use refit_advisor::volumes::VolumeAdvice;
use refit_model::resize::TargetChange;
use refit_model::{Field, Quantity, Resource, words};

use super::units;

pub(super) const SAVING_COLUMNS: [&str; 6] =
    ["Workload", "Pods", "Cpu request", "Memory request", "Uses", "Days"];
pub(super) const RISK_COLUMNS: [&str; 4] = ["Name", "Risk", "Advice", "Days"];

/// One container of one workload.
pub(super) struct Entry<'a> {
    /// Its place among all, from 0.
    pub index: usize,
    /// As short as tells it from the others.
    pub name: String,
    pub workload: &'a WorkloadAdvice,
    pub container: &'a ContainerAdvice,
}

/// Something that is at risk. A volume has its place among the volumes.
pub(super) enum AtRisk<'a> {
    Container(&'a Entry<'a>, Risk),
    Volume(usize, &'a VolumeAdvice),
}

pub(super) struct Containers<'a> {
    advice: &'a Advice,
    has_one_namespace: bool,
    pub all: Vec<Entry<'a>>,
}

impl<'a> Containers<'a> {
    pub(super) fn of(advice: &'a Advice) -> Self {
        let namespaces = advice.workloads.iter().map(|workload| &workload.namespace);
        let namespaces = namespaces.chain(advice.volumes.iter().map(|volume| &volume.namespace));
        let has_one_namespace = namespaces.collect::<BTreeSet<_>>().len() <= 1;
        let mut namesakes = BTreeMap::<_, usize>::new();
        for WorkloadAdvice { object, .. } in &advice.workloads {
            *namesakes.entry((&object.namespace, &object.name)).or_default() += 1;
        }
        let mut all = Vec::new();
        for workload @ WorkloadAdvice { object, containers, .. } in &advice.workloads {
            let own = match namesakes[&(&object.namespace, &object.name)] {
                _ if has_one_namespace => object.to_string(),
                1 => format!("{}/{}", object.namespace, object.name),
                _ => format!("{}/{object}", object.namespace),
            };
            for container in containers {
                let is_plain = containers.len() == 1 || container.name == object.name;
                let name =
                    if is_plain { own.clone() } else { format!("{own} ({})", container.name) };
                all.push(Entry { index: all.len(), name, workload, container });
            }
        }
        Self { advice, has_one_namespace, all }
    }

    /// Those whose requests shrink on the whole, from the largest saving.
    pub(super) fn savings(&self) -> Vec<&Entry<'a>> {
        let mut savings: Vec<_> = self.all.iter().filter(|entry| entry.weight() > 0.0).collect();
        savings.sort_by(|a, b| b.weight().total_cmp(&a.weight()));
        savings
    }

    /// The worst first. Only an OOM kill that has happened comes before a disk that fills.
    pub(super) fn risks(&self) -> Vec<AtRisk<'_>> {
        let mut risks: Vec<_> =
            self.all.iter().flat_map(|it| it.worst_risks().map(move |risk| (it, risk))).collect();
        risks.sort_by_key(|(_, risk)| *risk);
        let killed = risks.partition_point(|(_, risk)| matches!(risk, Risk::OomKilled { .. }));
        let mut all: Vec<_> =
            risks.into_iter().map(|(entry, risk)| AtRisk::Container(entry, risk)).collect();
        let volumes = self.advice.volumes.iter().enumerate();
        let filling = volumes.filter(|(_, it)| it.at_risk || it.advised_size.is_some());
        all.splice(killed..killed, filling.map(|(index, volume)| AtRisk::Volume(index, volume)));
        all
    }

    /// The containers that do not change, each under its weightiest reason. Large groups come first.
    pub(super) fn left_alone(&self) -> Vec<(Reason, Vec<&Entry<'a>>)> {
        let unchanged = self.all.iter().filter(|entry| !entry.container.is_changed());
        grouped(
            unchanged.map(|entry| (entry.reasons().next().unwrap_or(Reason::SmallChange), entry)),
        )
    }

    /// The containers that change, but not simply to what their use suggests.
    pub(super) fn adjusted(&self) -> Vec<(Reason, Vec<&Entry<'a>>)> {
        let changed = self.all.iter().filter(|entry| entry.container.is_changed());
        // The list of risks has told of these two.
        let is_news = |reason: &Reason| !matches!(reason, Reason::OomKill | Reason::Throttling);
        grouped(
            changed.flat_map(|entry| entry.reasons().filter(is_news).map(move |it| (it, entry))),
        )
    }

    /// In the order of [`RISK_COLUMNS`].
    pub(super) fn risk_row(&self, at_risk: &AtRisk) -> Vec<String> {
        match *at_risk {
            AtRisk::Container(entry, risk) => {
                let (what, field) = entry.risk(risk);
                let ContainerAdvice { present, advised, evidence, .. } = entry.container;
                let bound = field.bound().key().trim_end_matches('s');
                let advice = match (present.get(field), advised.get(field)) {
                    (from, to) if from == to => "left alone".to_owned(),
                    (from, to) => format!("{bound} {}", units::change(from, to)),
                };
                vec![entry.name.clone(), what, advice, units::days(evidence.days)]
            }
            AtRisk::Volume(_, volume) => {
                let place = if self.has_one_namespace { "" } else { &volume.namespace };
                let name = format!("{place}/pvc/{}", volume.object.name);
                let advice = match volume.advised_size {
                    Some(size) => format!("size {} -> {size}", volume.size),
                    None => "left alone".to_owned(),
                };
                let name = name.trim_start_matches('/').to_owned();
                vec![name, fullness(volume), advice, units::days(volume.days)]
            }
        }
    }
}

impl Entry<'_> {
    /// What all its replicas give up. An injected container gives up nothing that refit can set.
    fn weight(&self) -> f64 {
        let [cpu, memory] = Resource::ALL.map(|resource| {
            let ContainerAdvice { present, advised, .. } = self.container;
            let [from, to] = [present, advised].map(|it| it.requests.get(resource));
            (from.unwrap_or_default() - to.unwrap_or_default()).scaled(self.workload.replicas, 1)
        });
        if self.container.injected { 0.0 } else { cost::weight(cpu, memory) }
    }

    /// The worst for its memory, and the worst for its cpu.
    fn worst_risks(&self) -> impl Iterator<Item = Risk> {
        Resource::ALL.into_iter().filter_map(|resource| {
            let risks = self.container.risks.iter().copied();
            risks.filter(|risk| self.risk(*risk).1.resource() == resource).min()
        })
    }

    /// Each once, from the weightiest. That a change is too small explains nothing beside another.
    pub(super) fn reasons(&self) -> impl Iterator<Item = Reason> + use<> {
        let all: BTreeSet<_> = self.container.reasons.iter().map(|it| it.reason).collect();
        all.into_iter().filter(|reason| *reason != Reason::SmallChange)
    }

    pub(super) fn change(&self, field: Field) -> String {
        units::change(self.container.present.get(field), self.container.advised.get(field))
    }

    /// Its percentile of cpu, or its peak of memory.
    pub(super) fn used(&self, resource: Resource) -> Option<Quantity> {
        match resource {
            Resource::Cpu => self.container.evidence.cpu,
            Resource::Memory => self.container.evidence.memory_peak,
        }
    }

    /// In the order of [`SAVING_COLUMNS`].
    pub(super) fn saving_row(&self) -> Vec<String> {
        let used = Resource::ALL.map(|resource| units::measured(resource, self.used(resource)));
        vec![
            self.name.clone(),
            self.workload.replicas.to_string(),
            self.change(Field::CpuRequest),
            self.change(Field::MemoryRequest),
            used.join(", "),
            units::days(self.container.evidence.days),
        ]
    }

    /// The evidence of a risk, and the field that answers it.
    pub(super) fn risk(&self, risk: Risk) -> (String, Field) {
        let above = |resource: Resource| {
            let used = units::measured(resource, self.used(resource));
            (format!("uses {used} of {resource}"), Field::request(resource))
        };
        // With no limit, it was the node that ran out of memory.
        let memory = match self.container.present.limits.memory {
            Some(_) => Field::MemoryLimit,
            None => Field::MemoryRequest,
        };
        match risk {
            Risk::OomKilled { kills: 1 } => ("OOM-killed once".to_owned(), memory),
            Risk::OomKilled { kills } => (format!("OOM-killed {kills} times"), memory),
            Risk::NearMemoryLimit { percent } => (format!("memory at {percent}% of limit"), memory),
            Risk::Throttled { percent } => {
                (format!("cpu throttled {percent}% of a day"), Field::CpuLimit)
            }
            Risk::MemoryAboveRequest { .. } => above(Resource::Memory),
            Risk::CpuAboveRequest { .. } => above(Resource::Cpu),
        }
    }
}

/// `86% used, full in 12 days`.
pub(super) fn fullness(volume: &VolumeAdvice) -> String {
    let percent = volume.used_percent;
    match volume.days_until_full {
        None => format!("{percent}% used"),
        Some(0) => format!("{percent}% used, full within a day"),
        Some(days) => format!("{percent}% used, full in {}", words::count(days as usize, "day")),
    }
}

/// What becomes of each target of the workload's autoscalers, like `HPA web in shop: cpu target 60% -> 95%`.
pub(super) fn autoscaler_changes(workload: &WorkloadAdvice) -> impl Iterator<Item = String> {
    workload.autoscalers.iter().flat_map(|autoscaler| {
        autoscaler.targets.iter().map(|it| {
            let TargetChange { resource, from, to, .. } = it;
            let (name, namespace) = (&autoscaler.name, &workload.namespace);
            format!("HPA {name} in {namespace}: {resource} target {from}% -> {to}%")
        })
    })
}

fn grouped<T>(items: impl Iterator<Item = (Reason, T)>) -> Vec<(Reason, Vec<T>)> {
    let mut groups = BTreeMap::<Reason, Vec<T>>::new();
    items.for_each(|(reason, item)| groups.entry(reason).or_default().push(item));
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, members)| std::cmp::Reverse(members.len()));
    groups
}
