//! Asks whether Argo CD or Flux would put a changed template back by itself.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use refit_model::ObjectRef;
use refit_model::objects::{Meta, Ownership, Workload};
use serde_json::Value;

use crate::api::{Api, ResourcePath};
use crate::snapshot_loader::{AT_ONCE, SnapshotLoader};

impl SnapshotLoader<'_> {
    /// Those of the `workloads` whose changed template would stay until the next sync.
    pub async fn drift_tolerated(
        &self,
        workloads: impl Iterator<Item = &Workload>,
    ) -> BTreeSet<ObjectRef> {
        let answers = stream::iter(workloads).map(async |workload| {
            let deployer = Ownership::deployer_of(workload.kind, &workload.metadata);
            tolerates_drift(self.api, &workload.metadata, deployer).await.then(|| workload.object())
        });
        answers.buffer_unordered(AT_ONCE).filter_map(std::future::ready).collect().await
    }
}

/// False if unknown: the tool may run in another cluster, or the caller may not read its objects.
pub(crate) async fn tolerates_drift(
    api: &Api,
    meta: &Meta,
    deployer: Option<Ownership<'_>>,
) -> bool {
    let is_off = |key| [meta.label(key), meta.annotation(key)].contains(&Some("disabled"));
    let spec = async |api_version, plural, namespace, name| {
        let path = ResourcePath::resource(api_version, plural, Some(namespace)).join(name);
        api.get::<Value>(&path).await.ok().map(|mut object| object["spec"].take())
    };
    match deployer {
        Some(Ownership::ArgoCd { application: Some(name) }) => {
            // An application outside Argo CD's own namespace is tracked as NAMESPACE_NAME.
            let name = name.rsplit('_').next().unwrap_or(name);
            let all = ResourcePath::resource("argoproj.io/v1alpha1", "applications", None);
            let found =
                api.list_raw(all.with("fieldSelector", format!("metadata.name={name}"))).await;
            found.is_ok_and(|found| !found.is_empty() && !found.iter().any(self_heals))
        }
        Some(Ownership::Kustomization { namespace, name }) => {
            is_off("kustomize.toolkit.fluxcd.io/reconcile")
                || spec("kustomize.toolkit.fluxcd.io/v1", "kustomizations", namespace, name)
                    .await
                    .is_some_and(|spec| spec["suspend"] == true)
        }
        Some(Ownership::HelmRelease { namespace, name }) => {
            is_off("helm.toolkit.fluxcd.io/driftDetection")
                || spec("helm.toolkit.fluxcd.io/v2", "helmreleases", namespace, name)
                    .await
                    .is_some_and(|spec| {
                        spec["suspend"] == true || spec["driftDetection"]["mode"] != "enabled"
                    })
        }
        Some(
            Ownership::ArgoCd { application: None }
            | Ownership::PerhapsArgoCd { .. }
            | Ownership::Operator { .. },
        ) => false,
        Some(Ownership::Helm { .. }) | None => true,
    }
}

fn self_heals(application: &Value) -> bool {
    let automated = &application["spec"]["syncPolicy"]["automated"];
    automated["selfHeal"] == true
        && automated["enabled"] != false
        && application["metadata"]["annotations"]["argocd.argoproj.io/skip-reconcile"] != "true"
}
