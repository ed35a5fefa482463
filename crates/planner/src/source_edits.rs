//! The edits that requests need in the files that define their objects.

use refit_model::manifest::FieldPath;
use refit_model::snapshot::Snapshot;
use refit_model::source_edit::SourceEdit;
use refit_model::{Kind, Quantity};

use crate::{Target, expand, resize};

impl resize::Request {
    /// One for each size that is set, even if the object has it already: its source may not.
    pub fn source_edits(&self, snapshot: &Snapshot) -> Vec<SourceEdit> {
        let Target { kind, namespace, name } = &self.target;
        let found = match kind {
            Kind::Pod => (snapshot.pods.iter())
                .find(|pod| pod.metadata.is(namespace, name))
                .map(|pod| (&pod.metadata, &pod.spec)),
            Kind::Job | Kind::CronJob => snapshot
                .batch_workload(*kind, namespace, name)
                .map(|job| (&job.metadata, &job.template.spec)),
            _ => snapshot.workload(*kind, namespace, name).map(|it| (&it.metadata, it.pod_spec())),
        };
        let Some((meta, spec)) = found else { return Vec::new() };
        let pod_spec_path = kind.pod_spec_path().unwrap_or_default();
        let edits = self.sizes.iter().filter_map(|(container, field, to)| {
            let path = FieldPath::container_resource(pod_spec_path, spec, container, field);
            Some(SourceEdit::new(self.target.object(), meta, path, spec.get(container, field), to?))
        });
        edits.collect()
    }
}

impl expand::Request {
    /// One for the claim, or for each claim template. None of them lowers a size.
    pub fn source_edits(&self, snapshot: &Snapshot) -> Vec<SourceEdit> {
        let Target { kind, namespace, name } = &self.target;
        let edit = |meta, template, from: Quantity, to: &Quantity| {
            let path = FieldPath::storage_request(template);
            SourceEdit::new(self.target.object(), meta, path, Some(from), from.max(*to))
        };
        if let Some(set) = snapshot.workload(*kind, namespace, name) {
            let edits = set.spec.volume_claim_templates.iter().filter_map(|template| {
                let name = template.metadata.name.as_str();
                Some(edit(&set.metadata, Some(name), template.requested(), self.sizes.get(name)?))
            });
            return edits.collect();
        }
        let claim = snapshot.storage.claim(namespace, name).zip(self.sizes.get(name));
        claim.map(|(it, to)| edit(&it.metadata, None, it.requested(), to)).into_iter().collect()
    }
}
