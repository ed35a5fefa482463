//! Plans the growth of the volumes that would fill.

use std::collections::BTreeMap;
use std::slice;
use std::time::Duration;

use refit_advisor::sizes::Advice;
use refit_client::{Api, ApiError};
use refit_model::objects::Workload;
use refit_model::plan::{Finding, Plan};
use refit_model::snapshot::Snapshot;
use refit_model::{Kind, ObjectRef};
use refit_planner::Target;
use refit_planner::expand::{self, Options, Request};

use crate::{Planning, review};

/// A StatefulSet's claim grows with its template and its siblings, as that is what a source holds.
pub fn expand_requests(snapshot: &Snapshot, advice: &Advice) -> Vec<Request> {
    let mut sizes = BTreeMap::<Target, BTreeMap<_, _>>::new();
    for volume in &advice.volumes {
        let (Some(mut size), ObjectRef { namespace, name, .. }) =
            (volume.advised_size, &volume.object)
        else {
            continue;
        };
        let mut sets = snapshot.workloads.iter().filter(|it| it.metadata.namespace == *namespace);
        let (kind, owner, key) = match sets.find_map(|set| Some((set, template_of(set, name)?))) {
            Some((set, template)) => {
                let siblings = snapshot.storage.claims.values().filter(|claim| {
                    claim.metadata.namespace == *namespace
                        && template_of(set, &claim.metadata.name) == Some(template)
                });
                size = siblings.map(|claim| claim.requested()).fold(size, Ord::max);
                (set.kind, &set.metadata.name, template)
            }
            None => (Kind::PersistentVolumeClaim, name, name.as_str()),
        };
        let target = Target { kind, namespace: namespace.clone(), name: owner.clone() };
        let largest = sizes.entry(target).or_default().entry(key.to_owned()).or_insert(size);
        *largest = size.max(*largest);
    }
    sizes.into_iter().map(|(target, sizes)| Request { target, sizes }).collect()
}

/// The name of the set's claim template that `claim` was made from.
pub(crate) fn template_of<'a>(set: &'a Workload, claim: &str) -> Option<&'a str> {
    let (prefix, _) =
        claim.rsplit_once('-').filter(|(_, ordinal)| ordinal.parse::<u32>().is_ok())?;
    let mut names = set.spec.volume_claim_templates.iter().map(|it| it.metadata.name.as_str());
    names.find(|template| prefix == format!("{template}-{}", set.metadata.name))
}

impl Planning<'_> {
    /// As [`Self::resize_what_can_be`], for volumes.
    pub async fn expand_what_can_be(
        &mut self,
        api: Option<&Api>,
        requests: &mut Vec<Request>,
        options: Options,
        suspend_sync: Option<Duration>,
    ) -> Result<Plan, ApiError> {
        self.ask_kubelets(&expand::node_questions(&self.snapshot, requests)).await;
        let reviewed = async |requests: &[Request]| {
            let mut plan = expand::plan(&self.snapshot, requests, options);
            if let Some(api) = api {
                review(api, &self.snapshot, &mut plan, suspend_sync).await?;
            }
            Ok::<_, ApiError>(plan)
        };
        let mut left_out = Vec::new();
        for request in std::mem::take(requests) {
            let blockers = reviewed(slice::from_ref(&request)).await?.findings.blockers;
            let object = request.target.object();
            requests.extend(blockers.is_empty().then_some(request));
            left_out
                .extend(blockers.into_iter().map(|it| Finding { object: object.clone(), ..it }));
        }
        // Together they may still exceed a quota.
        let mut plan = reviewed(requests).await?;
        if !plan.findings.blockers.is_empty() {
            left_out.extend(std::mem::take(&mut plan).findings.blockers);
            requests.clear();
        }
        plan.left_out.extend(left_out);
        Ok(plan)
    }
}
