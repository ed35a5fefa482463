//! Workloads that select the old pool by its name, and so have to be pointed at the new one.
//!
//! Their moves are simulated as part of the drain, with the new templates. What a rollout does
//! differently is checked here.

use std::collections::BTreeSet;

use refit_model::drain::{Method, Options};
use refit_model::objects::{Meta, Ownership, Pod, PodSpec, Workload};
use refit_model::plan::{Change, Finding, Findings, Plan, Task};
use refit_model::pool::{self, NodeSelection, PoolRename, Repoint};
use refit_model::snapshot::Snapshot;
use refit_model::source_edit::SourceEdit;
use refit_model::{Code, Kind, ObjectRef};

use crate::ownership;
use crate::resize::{rollout_has_downtime, rollout_starts_first};
use crate::simulator::Cluster;

const FIX: &str = "add --repoint, which points it at the new pool and rolls its pods";

/// A Deployment, StatefulSet, DaemonSet or CronJob whose template names the old pool.
struct Dependent<'a> {
    kind: Kind,
    meta: &'a Meta,
    /// `None` for a CronJob.
    workload: Option<&'a Workload>,
    selection: NodeSelection,
}

pub(super) struct Dependents<'a> {
    snapshot: &'a Snapshot,
    rename: PoolRename<'a>,
    all: Vec<Dependent<'a>>,
}

/// The steps of a repointing, on either side of the old pool's drain.
#[derive(Default)]
pub(super) struct RepointSteps {
    /// DaemonSets come to run on both pools, as the pods on each may need them.
    pub widen: Vec<Repoint>,
    pub roll: Vec<Repoint>,
    /// DaemonSets leave the old pool.
    pub narrow: Vec<Repoint>,
}

impl RepointSteps {
    /// The cluster with the templates as they will be. `None` if none changes.
    pub(super) fn assumed_in(&self, cluster: &Cluster) -> Option<Cluster> {
        let mut steps = self.widen.iter().chain(&self.roll).chain(&self.narrow).peekable();
        steps.peek()?;
        let mut cluster = cluster.duplicate();
        steps.for_each(|step| step.assume_in(&mut cluster.snapshot));
        Some(cluster)
    }

    /// The steps that bring everything back to the old name.
    pub(super) fn way_back(&self) -> Self {
        let reversed = |steps: &[Repoint]| steps.iter().map(Repoint::reversed).collect();
        Self {
            widen: reversed(&self.narrow),
            roll: reversed(&self.roll),
            narrow: reversed(&self.widen),
        }
    }
}

fn templates(
    snapshot: &Snapshot,
) -> impl Iterator<Item = (Kind, &Meta, Option<&Workload>, &PodSpec)> {
    let workloads =
        snapshot.workloads.iter().map(|it| (it.kind, &it.metadata, Some(it), it.pod_spec()));
    let cron_jobs = snapshot.batch_workloads.iter().filter(|it| it.is_cron_job());
    workloads.chain(cron_jobs.map(|it| (it.kind, &it.metadata, None, &it.template.spec)))
}

impl Dependent<'_> {
    fn object(&self) -> ObjectRef {
        self.meta.object(self.kind)
    }

    fn is_per_node(&self) -> bool {
        self.workload.is_some_and(|workload| workload.adapter.replicas.is_per_node())
    }

    /// The finding that says so, if an operator would put its template back.
    fn operator(&self) -> Option<Finding> {
        ownership::operator(&self.object(), self.meta)
    }
}

impl<'a> Dependents<'a> {
    pub(super) fn find(snapshot: &'a Snapshot, rename: PoolRename<'a>) -> Self {
        let all = templates(snapshot).filter_map(|(kind, meta, workload, spec)| {
            let selection = NodeSelection::of(spec);
            (selection.renamed(&rename) != selection).then_some(Dependent {
                kind,
                meta,
                workload,
                selection,
            })
        });
        Self { snapshot, all: all.collect(), rename }
    }

    fn repointable(&self) -> impl Iterator<Item = &Dependent<'a>> {
        self.all.iter().filter(|dependent| dependent.operator().is_none())
    }

    /// The pods that rollouts move, as `namespace/name`.
    pub(super) fn rolled_pods(&self) -> BTreeSet<String> {
        let rolled = self.repointable().filter(|it| !it.is_per_node()).filter_map(|it| it.workload);
        let rolled = rolled.filter(|workload| !workload.is_on_delete());
        rolled.flat_map(|workload| self.snapshot.pods_of(workload)).map(Pod::key).collect()
    }

    pub(super) fn steps(&self) -> RepointSteps {
        let mut steps = RepointSteps::default();
        for dependent in self.repointable() {
            let Dependent { kind, meta, workload, selection } = dependent;
            let step = |from: &NodeSelection, to: &NodeSelection| {
                (from != to).then(|| Repoint {
                    kind: *kind,
                    namespace: meta.namespace.clone(),
                    name: meta.name.clone(),
                    from: from.clone(),
                    to: to.clone(),
                    unavailable: workload.map_or(0, |workload| {
                        workload.desired_replicas().saturating_sub(self.ready_pods(workload))
                    }),
                })
            };
            let renamed = selection.renamed(&self.rename);
            if dependent.is_per_node() {
                let both = selection.widened(&self.rename);
                steps.widen.extend(step(selection, &both));
                steps.narrow.extend(step(&both, &renamed));
            } else {
                steps.roll.extend(step(selection, &renamed));
            }
        }
        steps
    }

    fn ready_pods(&self, workload: &Workload) -> usize {
        self.snapshot.pods_of(workload).iter().filter(|pod| pod.is_ready()).count()
    }

    /// Says what becomes of each workload. `plan` holds the drain's predictions. With `keeps_name` the
    /// old name comes back.
    pub(super) fn check(
        &self,
        repoints: bool,
        keeps_name: bool,
        options: &Options,
        plan: &mut Plan,
    ) {
        let mut findings = Findings::default();
        let blockers = std::mem::take(&mut plan.findings.blockers);
        let mut explained = BTreeSet::new();
        for mut blocker in blockers {
            let dependent = self.all.iter().find(|it| it.object() == blocker.object);
            if let Some(dependent) = dependent.filter(|it| it.selection.is_pinned(&self.rename))
                && blocker.code == Code::Pinned
                && (!repoints || dependent.operator().is_some())
            {
                blocker.fix = self.fix(dependent);
                explained.insert(dependent.object());
            }
            plan.findings.blockers.push(blocker);
        }
        for dependent in self.all.iter().filter(|it| !explained.contains(&it.object())) {
            if repoints && dependent.operator().is_none() {
                let consequence = format!("would select pool {} again", self.rename.old);
                let reverts =
                    ownership::deployer(&dependent.object(), dependent.meta, &consequence);
                if self.is_reverted(dependent) {
                    findings.blockers.extend(reverts.map(|it| it.fix(self.fix(dependent))));
                } else {
                    findings.warnings.extend(reverts);
                }
                if let Some(workload) = dependent.workload {
                    findings.blockers.extend(self.rollout_blocker(workload, options, plan));
                }
            } else if !keeps_name || dependent.is_per_node() {
                self.check_left_behind(dependent, &mut findings);
            }
        }
        plan.findings.append(findings);
    }

    /// Whether Argo CD or Flux may put its template back by itself, even once the old pool is gone.
    fn is_reverted(&self, dependent: &Dependent) -> bool {
        let deployer = Ownership::deployer_of(dependent.kind, dependent.meta);
        deployer.is_some_and(|it| it.is_gitops() && !matches!(it, Ownership::PerhapsArgoCd { .. }))
            && !self.snapshot.drift_tolerated.contains(&dependent.object())
    }

    fn fix(&self, dependent: &Dependent) -> String {
        let PoolRename { old, new, .. } = self.rename;
        match dependent.operator() {
            Some(owned) => format!("let it select {new} as well as {old} first, and {}", owned.fix),
            None if self.is_reverted(dependent) => format!(
                "first commit a node affinity that lists {new} beside {old}, in place of any node selector for {old}, and let it sync"
            ),
            None => FIX.to_owned(),
        }
    }

    /// For a workload that keeps its template, and has no pod that stops the drain.
    fn check_left_behind(&self, dependent: &Dependent, findings: &mut Findings) {
        let PoolRename { old, new, .. } = self.rename;
        let (list, message) = if dependent.selection.is_pinned(&self.rename) {
            // A copy stands in for the pool and needs its DaemonSets. Another pool has its own.
            let may_end = dependent.is_per_node() && !self.rename.is_copy;
            (
                if may_end { &mut findings.warnings } else { &mut findings.blockers },
                format!("it selects pool {old} by name, so it could run no pod on {new}"),
            )
        } else {
            (
                &mut findings.warnings,
                format!("its node affinity names pool {old}, and will not apply to {new}"),
            )
        };
        list.push(Finding::new(Code::Pinned, dependent.object(), message).fix(self.fix(dependent)));
    }

    fn rollout_blocker(
        &self,
        workload: &Workload,
        options: &Options,
        plan: &Plan,
    ) -> Option<Finding> {
        let block = |code, message: &str, fix: &str| {
            Some(Finding::new(code, workload.object(), message).fix(fix))
        };
        let (pods, ready) = (self.snapshot.pods_of(workload), self.ready_pods(workload));
        let is_blocked = plan.findings.blockers.iter().any(|it| it.object == workload.object());
        if pods.is_empty() || workload.is_on_delete() || is_blocked {
            None
        } else if workload.is_held() {
            block(
                Code::RolloutHeld,
                "it is paused, so its pods would not follow its template",
                "resume it first",
            )
        } else if workload.partition() > 0 {
            block(
                Code::Partitioned,
                "its partition keeps some pods on the old template",
                "set the partition to 0 first",
            )
        } else if workload.adapter.replicas.is_per_node() {
            None
        } else if ready == 0 {
            block(
                Code::RolloutStuck,
                "none of its pods is ready, so its rollout would not end",
                "repair it, or scale it to 0, first",
            )
        } else if rollout_starts_first(workload) && must_stop_first(&pods, plan) {
            block(
                Code::RolloutStuck,
                "its rollout starts a new pod first, but its old pod has to stop first",
                "set its maxUnavailable to 1 and its maxSurge to 0 first",
            )
        } else if rollout_has_downtime(workload) && !accepts_downtime(workload, options) {
            block(
                Code::Downtime,
                "its rollout may stop every pod before a new one is ready",
                "add --allow-downtime",
            )
        } else {
            None
        }
    }
}

fn accepts_downtime(workload: &Workload, options: &Options) -> bool {
    options.allow_downtime || options.stop_first.iter().any(|it| it.object() == workload.object())
}

fn must_stop_first(pods: &[&Pod], plan: &Plan) -> bool {
    let own: BTreeSet<String> = pods.iter().map(|pod| pod.key()).collect();
    plan.changes.iter().any(|change| {
        matches!(change, Change::Drain(drain)
            if drain.pods.iter().any(|it| it.method == Method::StopFirst && own.contains(&it.pod)))
    })
}

/// What the sources of the workloads that a plan repoints must say once it has run.
pub fn source_edits(snapshot: &Snapshot, plan: &Plan) -> Vec<SourceEdit> {
    let tasks = plan.operations.iter().flat_map(|it| &it.tasks).filter_map(Task::on_pool);
    let steps: Vec<&Repoint> = tasks.filter_map(pool::Task::repoint).collect();
    let edits = templates(snapshot).filter_map(|(kind, meta, _, spec)| {
        let last = steps.iter().rfind(|step| step.object() == meta.object(kind))?;
        let edits = NodeSelection::of(spec).edits(&last.to, kind.pod_spec_path()?).into_iter();
        Some(edits.map(move |(path, from, to)| {
            SourceEdit::new(meta.object(kind), meta, path, Some(from), to)
        }))
    });
    edits.flatten().collect()
}
