//! Sorts the pods of a workload whose rollout is unfinished, by what a resize does with each.

use std::collections::{BTreeMap, BTreeSet};

use refit_model::objects::{Pod, ReplicaSet, Template, Workload};
use refit_model::plan::Findings;
use refit_model::resize::{Sizes, Takeover};
use refit_model::snapshot::Snapshot;
use refit_model::workload::Revisions;
use refit_model::{Code, Field, Resource};

use super::index::ResizeIndex;
use super::resize_target::ResizeTarget;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum PodRole {
    /// Its revision differs from the template at most in the sizes asked for, so it is up to date
    /// once it has them.
    #[default]
    Adopted,
    /// Of another revision, on which a pause, `OnDelete` or a partition keeps it.
    Kept,
    /// Of another revision, and the rollout is to replace it.
    Outgoing,
}

pub(super) struct UnfinishedRollout<'a> {
    reason: String,
    pub takeover: Takeover,
    /// Some pods are outdated in size alone, so there is work even if the template has the size.
    pub has_pods_to_adopt: bool,
    roles: BTreeMap<&'a str, PodRole>,
    /// The pods that cannot become up to date by a resize.
    of_other_releases: BTreeSet<&'a str>,
}

impl<'a> UnfinishedRollout<'a> {
    /// `sizes` has every field that was asked for, whether or not it changes the template.
    pub(super) fn of(
        index: &ResizeIndex,
        workload: &Workload,
        pods: &[&'a Pod],
        sizes: &Sizes,
    ) -> Option<Self> {
        let (snapshot, replica_sets) = (index.snapshot, index.replica_sets_of(workload));
        let mut rollout = Self {
            reason: workload.unfinished_rollout(&replica_sets, pods)?,
            takeover: Takeover::default(),
            has_pods_to_adopt: false,
            roles: BTreeMap::new(),
            of_other_releases: BTreeSet::new(),
        };
        let current = &workload.spec.template;
        let fingerprint = current.fingerprint(sizes);
        let is_same_release = |template: &Template| template.fingerprint(sizes) == fingerprint;

        let sets = || replica_sets.iter().filter(|set| workload.controls(&set.metadata));
        rollout.takeover.replica_sets = sets()
            .filter(|set| is_same_release(&set.spec.template))
            .map(|set| (set.metadata.name.clone(), sizes.current_in(&set.spec.template.spec)))
            .collect();
        let adopter = rollout.takeover.adopter(sets());
        rollout.has_pods_to_adopt = adopter.is_some_and(|set| !set.spec.template.same_as(current));
        let revisions = revisions(snapshot, workload);
        let same_release: BTreeSet<_> = revisions
            .iter()
            .filter(|(_, it)| is_same_release(it))
            .map(|(label, _)| *label)
            .collect();

        for pod in pods {
            let is_parent = |set: &&ReplicaSet| {
                pod.metadata.is_controlled_by(refit_model::Kind::ReplicaSet, &set.metadata)
            };
            let (is_ours, is_adopted) = if let Some(set) = sets().find(is_parent) {
                let name = &set.metadata.name;
                let is_adopter = adopter.is_some_and(|it| it.metadata.name == *name);
                (rollout.takeover.replica_sets.contains_key(name), is_adopter)
            } else if let Some(template) = revisions.get(pod.revision()) {
                let is_ours = same_release.contains(pod.revision());
                if is_ours && !template.same_as(current) {
                    rollout.has_pods_to_adopt = true;
                    let (uid, label) = (pod.metadata.uid.clone(), pod.revision().to_owned());
                    rollout.takeover.pod_revisions.insert(uid, label);
                }
                (is_ours, is_ours)
            } else {
                (!workload.is_outdated(pod), !workload.is_outdated(pod))
            };
            rollout.add(workload, pod, is_ours, is_adopted);
        }
        Some(rollout)
    }

    fn add(&mut self, workload: &Workload, pod: &'a Pod, is_same_release: bool, is_adopted: bool) {
        if !is_same_release {
            self.of_other_releases.insert(pod.name());
        }
        if !is_adopted {
            let role = if workload.rolls_out_to(pod) { PodRole::Outgoing } else { PodRole::Kept };
            self.roles.insert(pod.name(), role);
            self.takeover.unadopted.insert(pod.name().to_owned());
        }
    }

    pub(super) fn role(&self, pod: &Pod) -> PodRole {
        self.roles.get(pod.name()).copied().unwrap_or_default()
    }

    /// An outgoing release's pods may be all that serves, and the sizes were chosen for another. So
    /// they only ever grow, and only if that disturbs nothing.
    pub(super) fn leaves_alone(&self, pod: &Pod, sizes: &Sizes) -> bool {
        if self.role(pod) != PodRole::Outgoing || !self.of_other_releases.contains(pod.name()) {
            return false;
        }
        let (changes, after) = (sizes.changes_to(&pod.spec), sizes.applied_to(&pod.spec));
        let only_grows = changes.iter().all(|(name, field, amount)| {
            pod.spec.get(name, field).is_some_and(|old| amount > Some(old))
        });
        let is_valid = changes.containers().all(|name| {
            Resource::ALL.into_iter().all(|resource| {
                let limit = after.get(name, Field::limit(resource));
                limit.is_none() || after.get(name, Field::request(resource)) <= limit
            })
        });
        !(only_grows
            && is_valid
            && after.qos() == pod.spec.qos()
            && changes.restarted_in(&pod.spec).is_empty())
    }

    /// Says what becomes of the pods that the resize does not adopt.
    pub(super) fn warn(&self, target: &ResizeTarget, workload: &Workload, findings: &mut Findings) {
        let which = format!("{} -n {}", target.object, target.object.namespace);
        let kept = |cause: &str| {
            format!(
                "{cause} keeps pods on an older revision; they are resized, but if one is deleted it may come back with the old size"
            )
        };
        let (code, message, fix) = if workload.spec.paused {
            let fix = format!("finish the rollout with `kubectl rollout resume {which}`");
            (Code::RolloutUnderWay, kept("its pause"), fix)
        } else if workload.is_on_delete() {
            let message = "pods of an older revision are resized, and stay on that revision";
            let fix = "delete them when convenient, as its update strategy is OnDelete";
            (Code::RolloutUnderWay, message.to_owned(), fix.to_owned())
        } else {
            let cause = format!("partition {}", workload.partition());
            (
                Code::Partitioned,
                kept(&cause),
                format!("finish the rollout with {}", lift_partition(target)),
            )
        };
        let moving =
            format!("a rollout is under way ({}), and goes on at the new size", self.reason);
        for (name, role) in &self.roles {
            findings.warnings.push(match role {
                PodRole::Kept => target.finding(code, &message).fix(&fix).pod(name),
                _ if self.takeover.unsticks_rollout => {
                    target.finding(Code::RolloutUnderWay, &moving)
                }
                _ => target
                    .finding(Code::RolloutUnderWay, &moving)
                    .fix(format!("follow it with `refit wait {which}`")),
            });
        }
    }
}

/// The template of each ControllerRevision, by the label that its pods have.
fn revisions<'a>(snapshot: &'a Snapshot, workload: &Workload) -> BTreeMap<&'a str, Template> {
    let Revisions::ControllerRevisions(label) = workload.rollouts.revisions else {
        return BTreeMap::new();
    };
    let own = snapshot.controller_revisions.iter().filter(|it| workload.controls(&it.metadata));
    own.filter_map(|revision| Some((revision.pod_label(label), revision.template()?))).collect()
}

pub(super) fn lift_partition(target: &ResizeTarget) -> String {
    let patch = r#"{"spec":{"updateStrategy":{"rollingUpdate":{"partition":0}}}}"#;
    format!("`kubectl patch {} -n {} -p '{patch}'`", target.object, target.object.namespace)
}
