//! Lets a StatefulSet be applied with larger claim templates, which the API server would refuse.
//!
//! The write is stored with the old sizes and an annotation that has the new ones, and the leader
//! then grows the claims. Forging the annotation gives no more than applying the sizes does.

use std::collections::BTreeMap;

use refit_model::Quantity;
use refit_model::expand::RequestedSizes;
use refit_model::objects::Workload;
use refit_model::resize::HoldRecord;
use serde_json::{Value, json};

pub(crate) struct ClaimGrowth {
    pub sizes: RequestedSizes,
    /// The stored size of each template that grows, by its index.
    stored: BTreeMap<usize, Quantity>,
}

impl ClaimGrowth {
    pub(crate) fn between(old: &Workload, new: &Workload) -> Option<Self> {
        let pairs = old.spec.volume_claim_templates.iter().zip(&new.spec.volume_claim_templates);
        let (mut sizes, mut stored) = (BTreeMap::new(), BTreeMap::new());
        for (index, (old, new)) in pairs.enumerate() {
            if old.metadata.name == new.metadata.name && new.requested() > old.requested() {
                sizes.insert(new.metadata.name.clone(), new.requested());
                stored.insert(index, old.requested());
            }
        }
        (HoldRecord::is_opted_in(new) && !sizes.is_empty())
            .then_some(Self { sizes: RequestedSizes(sizes), stored })
    }

    /// The operations of a JSON patch. `new` gets the annotation too, for the patches that follow.
    pub(crate) fn defer(&self, new: &mut Workload) -> Vec<Value> {
        let annotations = &mut new.metadata.annotations;
        annotations.insert(RequestedSizes::ANNOTATION.to_owned(), json!(self.sizes).to_string());
        let sizes = self.stored.iter().map(|(index, size)| {
            (
                format!("/spec/volumeClaimTemplates/{index}/spec/resources/requests/storage"),
                json!(size),
            )
        });
        sizes
            .chain([("/metadata/annotations".to_owned(), json!(annotations))])
            .map(|(path, value)| json!({"op": "add", "path": path, "value": value}))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use refit_model::objects::parse;

    use super::*;

    fn set(is_opted_in: bool, sizes: [&str; 2]) -> Workload {
        let template = |(name, size)| json!({"metadata": {"name": name}, "spec": {"resources": {"requests": {"storage": size}}}});
        let templates: Vec<_> = ["logs", "data"].into_iter().zip(sizes).map(template).collect();
        let metadata = json!({"labels": {HoldRecord::LABEL: is_opted_in.to_string()}});
        parse(&json!({"kind": "StatefulSet", "metadata": metadata, "spec": {"volumeClaimTemplates": templates}})).unwrap()
    }

    #[test]
    fn only_the_growth_of_a_set_that_has_opted_in_is_deferred() {
        let old = set(true, ["1Gi", "2Gi"]);
        for other in [set(false, ["1Gi", "3Gi"]), set(true, ["1024Mi", "1Gi"])] {
            assert!(ClaimGrowth::between(&old, &other).is_none());
        }
        let mut new = set(true, ["1Gi", "3Gi"]);
        let patch = ClaimGrowth::between(&old, &new).unwrap().defer(&mut new);
        assert_eq!(
            patch[0]["path"],
            "/spec/volumeClaimTemplates/1/spec/resources/requests/storage"
        );
        assert_eq!(patch[0]["value"], "2Gi");
        assert_eq!(RequestedSizes::of(&new).unwrap().to_string(), "data to 3Gi");
    }
}
