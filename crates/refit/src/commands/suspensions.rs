//! The syncs that `--suspend-sync` has suspended, found by their marks and so without a journal.

use refit_client::gitops::unless_hidden;
use refit_client::{Api, ResourcePath};
use refit_model::gitops::{Mark, ResourceKind, ResourceRef, SUSPENDED_LABEL, Target};

use crate::exit::Result;

pub(super) struct Suspended {
    pub operation: String,
    /// Where the operation's journal is.
    pub namespace: String,
    pub target: Target,
    pub state: String,
}

/// Those of the operations in `namespace`, or in any for `None`. Skips what the caller may not list.
pub(super) async fn find(api: &Api, namespace: Option<&str>) -> Result<Vec<Suspended>> {
    let mut found = Vec::new();
    for kind in [ResourceKind::AppProject, ResourceKind::Kustomization, ResourceKind::HelmRelease] {
        let marked = ResourcePath::all_gitops(kind, None).with("labelSelector", SUSPENDED_LABEL);
        for resource in unless_hidden(api.list_raw(marked).await)? {
            let switch = ResourceRef::of(kind, &resource);
            for (id, mark) in Mark::all_on(&resource) {
                found.extend(of_mark(&switch, resource["spec"]["suspend"] == true, id, &mark));
            }
        }
    }
    found.retain(|it| namespace.is_none_or(|namespace| it.namespace == namespace));
    Ok(found)
}

fn of_mark(switch: &ResourceRef, is_suspended: bool, id: &str, mark: &Mark) -> Vec<Suspended> {
    let suspended = |reconciler, state| Suspended {
        operation: id.to_owned(),
        namespace: mark.namespace.clone(),
        target: Target {
            reconciler,
            switch: switch.clone(),
            is_parent: false,
            revisions: Vec::new(),
        },
        state,
    };
    let Some(window) = &mark.window else {
        let state = match (is_suspended, mark.is_overdue(jiff::Timestamp::now())) {
            (true, true) => "it is still suspended, though its time is up",
            (true, false) => "it is suspended",
            (false, _) => "it has been resumed, and still has refit's annotation",
        };
        return vec![suspended(switch.clone(), state.to_owned())];
    };
    let state = if window.until > jiff::Timestamp::now() {
        format!("its sync is suspended until {}", window.until)
    } else {
        format!("project {} has a sync window that has run out", switch.name)
    };
    let application =
        |name: &String| ResourceRef::new(ResourceKind::Application, &switch.namespace, name);
    window.applications.iter().map(|name| suspended(application(name), state.clone())).collect()
}
