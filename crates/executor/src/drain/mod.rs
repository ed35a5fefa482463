//! Moves pods off nodes. All the nodes are cordoned first, so that each pod moves once.
//!
//! Steps keep no progress of their own: the remaining pods are read from the nodes, and the task
//! says how many must be ready. Only detached pods and scaled-down Deployments are saved in the
//! journal, before the change.

mod budgets;
mod detach;
mod disruption_guard;
mod dry_run;
mod nodes;
mod operators;
mod policies;
mod replan;
mod rolling;
mod services;
mod start_first;
mod stop_first;
mod traffic_shift;
mod workload_drainer;

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use refit_client::{ApiError, Permission, ResourcePath};
use refit_model::drain::{Concurrency, Eviction, Group, Method, PodOwner, Scope, Step, Task};
use refit_model::journal::Saved;
use refit_model::objects::{Node, Pod};
use refit_model::plan::Finding;
use refit_model::workload::{ADAPTERS, ReplicaSource};
use refit_model::{Kind, words};

use self::disruption_guard::DisruptionGuard;
pub(crate) use self::nodes::cordon;
pub(crate) use self::replan::{DRAIN_KEY, NoPlan, replan};
pub use self::rolling::NodeCommand;
use self::workload_drainer::WorkloadDrainer;
pub(crate) use self::workload_drainer::has_left;
use crate::context::{Context, Direction, Failure, poll_until, within};
use crate::task::{DryRun, Execute};

/// Each group holds a watch open.
const MAX_CONCURRENT_GROUPS: usize = 64;

/// What all the groups of one task share.
struct DrainContext<'a> {
    context: &'a Context<'a>,
    nodes: &'a BTreeMap<String, String>,
    scope: Scope,
    eviction: Eviction,
    guard: DisruptionGuard<'a>,
}

impl Execute for Task {
    fn permissions(&self) -> Vec<Permission> {
        let everywhere =
            [Permission::to(&["get", "patch"], Kind::Node), Permission::to(&["list"], Kind::Pod)];
        let mut permissions: Vec<Permission> =
            everywhere.into_iter().flatten().map(|permission| permission.within("")).collect();
        let Self::Move { groups, eviction, .. } = self else { return permissions };
        for group @ Group { owner, method, leaves_services, .. } in groups {
            let mut own = Permission::to(&["get", "watch"], Kind::Pod);
            own.extend(operators::permissions(group));
            own.push(if eviction.bypasses_budgets {
                Permission::on_subresource("delete", Kind::Pod, "")
            } else {
                Permission::on_subresource("create", Kind::Pod, "eviction")
            });
            let (strategy, kind) = (owner.drain_strategy(), workload_drainer::workload_kind(owner));
            own.extend(match strategy.replica_source() {
                ReplicaSource::Workload => {
                    kind.map(|kind| Permission::on_subresource("get", kind, ""))
                }
                ReplicaSource::ReplicaSet => {
                    Some(Permission::on_subresource("list", Kind::ReplicaSet, ""))
                }
                ReplicaSource::Unknown => None,
            });
            if matches!(method, Method::StartFirst | Method::StopFirst) {
                let listed = [Kind::Service, Kind::EndpointSlice];
                own.extend(listed.into_iter().flat_map(|kind| Permission::to(&["list"], kind)));
            }
            if *method == Method::StartFirst || *leaves_services {
                own.extend(Permission::to(&["patch"], Kind::Pod));
                own.extend(Permission::to(&["list"], Kind::ReplicaSet));
            }
            if *method == Method::StopFirst && strategy.detaches_pods() {
                own.extend(kind.map(|kind| Permission::on_subresource("patch", kind, "")));
            }
            permissions
                .extend(own.into_iter().map(|permission| permission.within(&owner.namespace)));
        }
        permissions
    }

    async fn dry_run(&self, on: &DryRun<'_>) -> Result<Vec<Finding>, ApiError> {
        Ok(dry_run::dry_run(on.api, self).await)
    }

    async fn verify(&self, context: &Context<'_>) -> Result<Option<Finding>, Failure> {
        let Self::Move { nodes, scope, groups, .. } = self else { return Ok(None) };
        let stale = |how: String| Ok(Some(Finding::stale(self.object(), &how)));
        for (name, uid) in nodes {
            let node: Option<Node> = context.get(Kind::Node, name).await?;
            if node.is_none_or(|node| node.metadata.uid != *uid) {
                return stale(format!("node {name} was deleted"));
            }
        }
        if *scope != Scope::Everything {
            return Ok(None);
        }
        let planned: BTreeSet<&PodOwner> = groups.iter().map(|group| &group.owner).collect();
        let pods = pods_on_nodes(context, nodes.keys()).await?;
        match pods.iter().find(|pod| pod.is_active() && !planned.contains(&PodOwner::of(pod))) {
            Some(pod) => stale(format!("pod {} has arrived on {}", pod.key(), pod.spec.node_name)),
            None => Ok(None),
        }
    }

    async fn run(&self, context: &Context<'_>, direction: Direction) -> Result<(), Failure> {
        let begin = |step| context.begin_step(self.object(), self.description(step));
        match self {
            Self::Move { nodes, destinations, scope, groups, eviction, keeps_nodes } => {
                begin(Step::Cordon);
                nodes::cordon_and_protect(context, nodes, destinations).await?;
                let guard = DisruptionGuard::new(context, *eviction);
                let drain =
                    DrainContext { context, nodes, scope: *scope, eviction: *eviction, guard };
                drain.move_all(groups).await?;
                let arrivals = if *scope == Scope::Everything {
                    drain.wait_until_stopped().await?
                } else {
                    Vec::new()
                };
                if *keeps_nodes {
                    return Ok(());
                }
                if !arrivals.is_empty() {
                    let names = words::list(arrivals.iter().map(Pod::key));
                    context.note_problem(format!(
                        "{names} came despite the cordon, and stayed; drain again"
                    ));
                }
                for Group { owner, pending, .. } in groups.iter().filter(|group| group.pending > 0)
                {
                    let pods = words::count(*pending, "pod");
                    context.note(format!("{owner} lacks {pods} until the cordon is lifted"));
                }
                begin(Step::Release);
                let uncordon = (*scope == Scope::Room).then_some(context.id.as_str());
                nodes::release(context, nodes.keys().chain(destinations), uncordon).await
            }
            Self::Release { nodes, destinations, operation } => {
                begin(Step::Uncordon);
                let restored = match direction {
                    Direction::Back { timeout, is_forced } => {
                        within(context, timeout, restore_saved(context, is_forced)).await
                    }
                    Direction::Forward => Ok(()),
                };
                let cordoned_by = operation.as_ref().unwrap_or(&context.id);
                nodes::release(context, nodes.iter().chain(destinations), Some(cordoned_by))
                    .await?;
                match (restored, direction) {
                    (Err(failure), Direction::Back { is_forced: true, .. }) => {
                        context.note_problem(format!(
                            "not all that is saved is back with its owner: {failure}"
                        ));
                        Ok(())
                    }
                    (restored, _) => restored,
                }
            }
        }
    }
}

/// For a drain that has yet to be planned, and may move pods of any namespace.
pub(crate) fn permissions_everywhere() -> Vec<Permission> {
    let workloads = ADAPTERS.iter().filter_map(|adapter| adapter.drain.access(adapter.kind));
    let listed = [Kind::Service, Kind::EndpointSlice].map(|kind| (&["list"][..], kind));
    let listed = workloads.chain(listed).map(|(verbs, kind)| Permission::to(verbs, kind));
    let permissions = [
        Permission::to(&["get", "list", "patch"], Kind::Node),
        Permission::to(&["get", "list", "watch", "patch"], Kind::Pod),
        vec![Permission::on_subresource("create", Kind::Pod, "eviction")],
    ];
    permissions.into_iter().chain(listed).flatten().map(|it| it.within("")).collect()
}

/// Reattaches detached pods and removes the scale-down protection, but leaves the cordons.
pub(crate) async fn pause(context: &Context<'_>, task: &Task) -> Result<(), Failure> {
    let Task::Move { nodes, destinations, .. } = task else { return Ok(()) };
    restore_saved(context, false).await?;
    nodes::release(context, nodes.keys().chain(destinations), None).await
}

async fn restore_saved(context: &Context<'_>, is_forced: bool) -> Result<(), Failure> {
    let saved = context.journal(|journal| journal.saved.clone());
    let each = saved.iter().map(async |(key, entry)| {
        let restored = match entry {
            Saved::Detached(detached) => detach::reattach_pods(context, detached, is_forced).await,
            Saved::ScaledToZero(scaled) => {
                if !is_forced {
                    stop_first::wait_for_stop(context, scaled, Eviction::default()).await?;
                }
                stop_first::scale_back_up(context, scaled).await
            }
            Saved::StatefulSet(_) | Saved::Restart(_) | Saved::Drain(_) | Saved::Rolling(_) => {
                return Ok(());
            }
        };
        restored?;
        context.forget(key).await
    });
    // One failure must not keep the others from being restored.
    futures::future::join_all(each).await.into_iter().collect()
}

/// The pods on these nodes, except DaemonSet pods and static pods.
pub(crate) async fn pods_on_nodes(
    context: &Context<'_>,
    nodes: impl Iterator<Item = &String>,
) -> Result<Vec<Pod>, Failure> {
    let lists = nodes.map(|name| all_pods_on(context, name));
    let pods = try_join_all(lists).await?.into_iter().flatten();
    Ok(pods.filter(|pod| !pod.belongs_to_node()).collect())
}

async fn all_pods_on(context: &Context<'_>, node: &str) -> Result<Vec<Pod>, Failure> {
    let address =
        ResourcePath::all(Kind::Pod, None).with("fieldSelector", format!("spec.nodeName={node}"));
    Ok(context.api.list(Kind::Pod, address).await?)
}

/// Waits until each group's owner has as many ready pods as before its drain.
async fn wait_for_workloads(context: &Context<'_>, groups: &[Group]) -> Result<(), Failure> {
    let (nodes, eviction) = (&BTreeMap::new(), Eviction::default());
    let guard = DisruptionGuard::new(context, eviction);
    let drain = DrainContext { context, nodes, scope: Scope::Chosen, eviction, guard };
    let waits = stream::iter(groups)
        .map(async |group| WorkloadDrainer::new(&drain, group).await?.wait_for_recovery().await);
    waits.buffer_unordered(MAX_CONCURRENT_GROUPS).try_collect().await
}

impl DrainContext<'_> {
    async fn move_all(&self, groups: &[Group]) -> Result<(), Failure> {
        let run = |groups: Vec<_>, limit| {
            let moves = stream::iter(groups)
                .map(async |group| WorkloadDrainer::new(self, group).await?.run().await);
            moves.buffer_unordered(limit).try_collect::<()>()
        };
        let (waited_for, moved): (Vec<_>, Vec<_>) =
            groups.iter().partition(|group| group.method == Method::Wait);
        let (alone, together) =
            moved.into_iter().partition(|group| group.concurrency == Concurrency::Alone);
        self.guard.resume().await?;
        run(together, MAX_CONCURRENT_GROUPS).await?;
        run(alone, 1).await?;
        run(waited_for, MAX_CONCURRENT_GROUPS).await
    }

    /// Waits for the terminating pods on the nodes, and returns those that run on.
    async fn wait_until_stopped(&self) -> Result<Vec<Pod>, Failure> {
        poll_until(async || {
            let pods = pods_on_nodes(self.context, self.nodes.keys()).await?;
            let (staying, mut stopping): (Vec<_>, Vec<_>) =
                pods.into_iter().partition(Pod::is_active);
            stopping.retain(|pod| !has_left(pod, self.eviction));
            for pod in &stopping {
                self.context.pod_waits(&pod.key(), "waiting for it to stop".to_owned());
            }
            Ok(stopping.is_empty().then_some(staying))
        })
        .await
    }
}
