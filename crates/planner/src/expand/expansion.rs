//! A requested claim or StatefulSet, resolved to its claims, its templates and their new sizes.

use refit_model::expand::Progress;
use refit_model::objects::{Meta, PersistentVolumeClaim, Pod, Workload};
use refit_model::plan::Finding;
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Kind, ObjectRef, Quantity};

use super::Request;

pub(super) struct Expansion<'a> {
    pub object: ObjectRef,
    pub metadata: &'a Meta,
    /// `None` for a single claim.
    pub set: Option<&'a Workload>,
    pub templates: Vec<(&'a PersistentVolumeClaim, Quantity)>,
    pub claims: Vec<ClaimGrowth<'a>>,
}

pub(super) struct ClaimGrowth<'a> {
    pub claim: &'a PersistentVolumeClaim,
    pub size: Quantity,
    /// The pods that mount the claim.
    pub pods: Vec<&'a Pod>,
}

pub(super) fn claims_of<'a>(
    snapshot: &'a Snapshot,
    set: &'a Workload,
    template: &'a PersistentVolumeClaim,
) -> impl Iterator<Item = &'a PersistentVolumeClaim> {
    snapshot.storage.claims.values().filter(move |claim| {
        let source = set.template_of(claim);
        source.is_some_and(|source| source.metadata.name == template.metadata.name)
            && !claim.metadata.is_terminating()
    })
}

/// The StatefulSet that the claim belongs to.
pub(super) fn stateful_set_of<'a>(
    snapshot: &'a Snapshot,
    claim: &PersistentVolumeClaim,
) -> Option<&'a Workload> {
    snapshot.workloads.iter().find(|workload| workload.template_of(claim).is_some())
}

impl<'a> Expansion<'a> {
    pub(super) fn find(snapshot: &'a Snapshot, request: &Request) -> Option<Self> {
        let (object, sizes) = (request.target.object(), &request.sizes);
        let growth = |claim: &'a PersistentVolumeClaim, size| ClaimGrowth {
            claim,
            size,
            pods: snapshot.pods.iter().filter(|pod| pod.mounts(claim)).collect(),
        };
        if request.target.kind == Kind::PersistentVolumeClaim {
            let claim = snapshot.storage.claim(&object.namespace, &object.name)?;
            let claims = vec![growth(claim, *sizes.get(&object.name)?)];
            let metadata = &claim.metadata;
            return Some(Self { object, metadata, set: None, templates: Vec::new(), claims });
        }
        let set = snapshot.workload(request.target.kind, &object.namespace, &object.name)?;
        let all = set.spec.volume_claim_templates.iter();
        let templates: Vec<_> = all
            .filter_map(|template| Some((template, *sizes.get(&template.metadata.name)?)))
            .collect();
        let claims = templates.iter().flat_map(|(template, size)| {
            claims_of(snapshot, set, template).map(|claim| growth(claim, *size))
        });
        let claims = claims.collect();
        Some(Self { object, metadata: &set.metadata, set: Some(set), templates, claims })
    }

    pub(super) fn stale_templates(
        &self,
    ) -> impl Iterator<Item = (&'a PersistentVolumeClaim, Quantity)> {
        self.templates.iter().copied().filter(|(template, size)| template.requested() < *size)
    }

    pub(super) fn undersized_claims(&self) -> impl Iterator<Item = &ClaimGrowth<'a>> {
        self.claims.iter().filter(|growth| growth.is_undersized())
    }

    pub(super) fn has_work(&self) -> bool {
        self.stale_templates().next().is_some() || self.undersized_claims().next().is_some()
    }

    pub(super) fn finding(&self, code: Code, message: impl Into<String>) -> Finding {
        Finding::new(code, self.object.clone(), message)
    }
}

impl ClaimGrowth<'_> {
    pub(super) fn is_undersized(&self) -> bool {
        self.claim.capacity() < self.size
    }

    /// Progress towards the claim's current request, not towards the new size.
    pub(super) fn progress(&self) -> Progress {
        Progress::of(self.claim, self.claim.requested())
    }

    pub(super) fn changes_request(&self) -> bool {
        self.is_undersized() && self.size != self.claim.requested()
    }

    pub(super) fn finding(&self, code: Code, message: impl Into<String>) -> Finding {
        Finding::new(code, self.claim.object(), message)
    }
}
