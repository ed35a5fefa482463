//! Turns checked expansions into the plan's changes and the executor's tasks.

use std::collections::{BTreeMap, BTreeSet};

use refit_model::Kind;
use refit_model::expand::{Change, ClaimChange, ClaimOutcome, Growth, Task, TemplateChange};
use refit_model::manifest::ManifestPatch;
use refit_model::snapshot::Snapshot;

use super::expansion::{Expansion, stateful_set_of};
use super::{Options, providers};

/// `outcomes` has one entry for each of the expansion's claims.
pub(super) fn change(
    snapshot: &Snapshot,
    expansion: &Expansion,
    outcomes: impl Iterator<Item = ClaimOutcome>,
) -> Change {
    let claims = expansion.claims.iter().zip(outcomes).map(|(growth, outcome)| ClaimChange {
        name: growth.claim.metadata.name.clone(),
        capacity: growth.claim.capacity(),
        to: growth.size,
        usage: snapshot.volume_use(growth.claim),
        pods: growth.pods.iter().map(|pod| pod.name().to_owned()).collect(),
        outcome,
    });
    let templates = expansion.stale_templates().map(|(template, to)| TemplateChange {
        name: template.metadata.name.clone(),
        from: template.requested(),
        to,
    });
    Change {
        object: expansion.object.clone(),
        claims: claims.collect(),
        templates: templates.collect(),
        manifest: manifest(snapshot, expansion),
    }
}

fn manifest(snapshot: &Snapshot, expansion: &Expansion) -> ManifestPatch {
    let templates =
        expansion.stale_templates().map(|(template, size)| (Some(&*template.metadata.name), size));
    // A claim that a StatefulSet made has no manifest of its own.
    let standalone = expansion.claims.iter().filter(|growth| {
        growth.changes_request() && stateful_set_of(snapshot, growth.claim).is_none()
    });
    ManifestPatch::expand(templates.chain(standalone.map(|growth| (None, growth.size))))
}

/// The tasks of each namespace. Its claims grow together, and then each StatefulSet is replaced.
#[derive(Default)]
pub(super) struct Tasks(BTreeMap<String, NamespaceTasks>);

#[derive(Default)]
struct NamespaceTasks {
    claims: BTreeMap<String, Growth>,
    workloads: BTreeSet<(Kind, String)>,
    replacements: Vec<Task>,
}

impl Tasks {
    pub(super) fn add(&mut self, snapshot: &Snapshot, expansion: &Expansion) {
        let work = self.0.entry(expansion.object.namespace.clone()).or_default();
        for growth in expansion.undersized_claims() {
            let (claim, to) = (growth.claim, growth.size);
            let detached = providers::reason_to_detach(snapshot, growth).is_some();
            let planned =
                Growth { uid: claim.metadata.uid.clone(), from: claim.requested(), to, detached };
            work.claims.insert(claim.metadata.name.clone(), planned);
            let workloads = growth.pods.iter().filter_map(|pod| pod.workload());
            work.workloads.extend(workloads.map(|(kind, name)| (kind, name.to_owned())));
        }
        let templates = expansion.stale_templates().map(|(template, to)| {
            let uid = expansion.metadata.uid.clone();
            (
                template.metadata.name.clone(),
                Growth { uid, from: template.requested(), to, detached: false },
            )
        });
        let templates: BTreeMap<_, _> = templates.collect();
        if !templates.is_empty() {
            work.replacements
                .push(Task::Templates { set: expansion.object.name.clone(), templates });
        }
    }

    pub(super) fn finish(self, options: Options) -> impl Iterator<Item = (String, Task)> {
        let allow_restart = options.allow_restart;
        self.0.into_iter().flat_map(
            move |(namespace, NamespaceTasks { claims, mut workloads, replacements })| {
                workloads.retain(|_| allow_restart);
                let growth = (!claims.is_empty()).then_some(Task::Claims {
                    claims,
                    allow_restart,
                    workloads,
                });
                growth.into_iter().chain(replacements).map(move |task| (namespace.clone(), task))
            },
        )
    }
}
