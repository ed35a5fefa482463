//! Turns a simulated drain into the plan's changes and the executor's task.

use std::collections::BTreeMap;

use refit_model::drain::{Change, Concurrency, Group, Method, PodMove, Scope, Task};
use refit_model::objects::Workload;
use refit_model::operated::Adapter;
use refit_model::plan::{self, NODE_NAMESPACE, Plan, TaskSpec};
use refit_model::{Kind, ObjectRef};

use super::budgets::PdbCounts;
use super::index::SnapshotIndex;
use super::workload_move::{WorkloadMove, detach_label};
use super::{Drain, Options, operators};
use crate::simulator::Simulator;

impl Drain<'_> {
    pub(crate) fn into_plan(
        self,
        simulator: &Simulator,
        index: &SnapshotIndex,
        options: &Options,
    ) -> Plan {
        let mut moves: BTreeMap<&str, Vec<PodMove>> =
            self.nodes.iter().map(|name| (&**name, Vec::new())).collect();
        for group in &self.groups {
            for member in &group.members {
                let method = match group.method {
                    _ if group.is_blocked => Method::Blocked,
                    Method::StartFirst | Method::StopFirst if !member.pod.is_ready() => {
                        Method::Evict
                    }
                    method => method,
                };
                moves.entry(&member.pod.spec.node_name).or_default().push(PodMove {
                    pod: member.pod.key(),
                    method,
                    pending: member.is_pending,
                    node: member
                        .destination
                        .filter(|_| !member.is_pending)
                        .map(|node| simulator.engine.node(node).metadata.name.clone()),
                    downtime: group.has_downtime() && member.pod.is_ready(),
                });
            }
        }
        let destinations = moves.values().flatten().filter_map(|pod| pod.node.clone()).collect();
        let changes = moves.into_iter().map(|(node, mut pods)| {
            let own = index
                .pods_on(node)
                .iter()
                .filter(|pod| pod.belongs_to_node() && self.scope != Scope::Room);
            pods.extend(own.map(|pod| PodMove {
                pod: pod.key(),
                method: Method::Stay,
                node: None,
                downtime: false,
                pending: false,
            }));
            pods.sort_by(|a, b| {
                (a.method, !a.downtime, &a.pod).cmp(&(b.method, !b.downtime, &b.pod))
            });
            let object = ObjectRef::new(Kind::Node, "", node);
            plan::Change::Drain(Change { object, makes_room: self.scope == Scope::Room, pods })
        });
        let mut plan =
            Plan { changes: changes.collect(), findings: self.findings, ..Plan::default() };

        let uid =
            |name: &String| index.snapshot.nodes.get(name).map(|node| node.metadata.uid.clone());
        let task = Task::Move {
            nodes: self
                .nodes
                .iter()
                .map(|name| (name.clone(), uid(name).unwrap_or_default()))
                .collect(),
            destinations,
            scope: self.scope,
            groups: self.groups.iter().map(|group| task_group(index, group, options)).collect(),
            eviction: options.eviction,
            keeps_nodes: self.scope == Scope::Room,
        };
        let release = (self.scope == Scope::Room).then(|| task.reversed());
        for task in [task].into_iter().chain(release) {
            plan.add_task(NODE_NAMESPACE, plan::Task::Drain(task));
        }
        plan
    }
}

fn task_group(index: &SnapshotIndex, group: &WorkloadMove, options: &Options) -> Group {
    // Scaling to zero bypasses the budget, so two Deployments under one budget must take turns.
    let is_shared = |budget| PdbCounts::of(index, budget).expected > 1;
    let must_wait_its_turn = group.method == Method::StopFirst
        && group.workload.is_some_and(Workload::stops_by_scaling)
        && group.pods().flat_map(|pod| index.budgets_of(pod)).any(is_shared);
    Group {
        owner: group.owner.clone(),
        selector: selector(index, group).unwrap_or_default(),
        pods: group.pods().map(|pod| (pod.name().to_owned(), pod.metadata.uid.clone())).collect(),
        ready: group.ready,
        downtime: group.accepts_downtime(options),
        method: group.method,
        concurrency: if must_wait_its_turn { Concurrency::Alone } else { group.concurrency },
        leaves_services: group.leaves_services,
        detach_label: (group.pods().next())
            .and_then(|pod| detach_label(index, pod))
            .filter(|_| group.method == Method::StartFirst)
            .map(str::to_owned),
        adapter: operators::prescribed_move(group).map(Adapter::id),
        pauses: operators::to_pause(index, group),
        pending: group.members.iter().filter(|it| it.is_pending && it.pod.is_ready()).count(),
    }
}

/// `None` for an owner of an unknown kind, whose next pod may have any labels.
fn selector(index: &SnapshotIndex, group: &WorkloadMove) -> Option<String> {
    const JOB_LABEL: &str = "batch.kubernetes.io/job-name";
    let pod = group.pods().next()?;
    let spec =
        group.workload.map(|found| &found.spec).or(index.replica_set_of(pod).map(|set| &set.spec));
    let of_job = || pod.metadata.label(JOB_LABEL).map(|name| format!("{JOB_LABEL}={name}"));
    spec.map(|spec| spec.selector.to_string()).or_else(of_job)
}
