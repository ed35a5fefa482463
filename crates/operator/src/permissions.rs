//! The RBAC permissions without which a feature pauses.
//!
//! Every replica checks them, so that one that could not release a hold turns unready and its
//! webhook is no longer called.

use futures::future::OptionFuture;
use refit_client::{Api, Permission, PermissionMonitor};
use refit_model::Kind;
use refit_model::plan::NODE_NAMESPACE;

use crate::Settings;

pub(crate) struct RequiredPermissions {
    pub in_place: PermissionMonitor,
    pub nodes: PermissionMonitor,
    pub volumes: PermissionMonitor,
}

impl RequiredPermissions {
    pub(crate) fn new() -> Self {
        let monitor = |own: Vec<Permission>| {
            let journals = Permission::to(&["create", "patch"], Kind::ConfigMap);
            PermissionMonitor::new(
                journals.into_iter().map(|it| it.within(NODE_NAMESPACE)).chain(own),
            )
        };
        let holds = Kind::WORKLOADS.map(|kind| Permission::to(&["watch", "patch"], kind));
        Self {
            in_place: monitor(holds.concat()),
            nodes: monitor(vec![
                Permission::on_subresource("patch", Kind::Node, ""),
                Permission::on_subresource("create", Kind::Pod, "eviction"),
            ]),
            volumes: monitor(Permission::to(&["patch"], Kind::PersistentVolumeClaim)),
        }
    }

    /// Follows those of the features that are on.
    pub(crate) async fn follow(&self, api: &Api, settings: &Settings) {
        tokio::join!(
            OptionFuture::from(settings.in_place.map(|_| self.in_place.run(api))),
            OptionFuture::from(settings.nodes.as_ref().map(|_| self.nodes.run(api))),
            OptionFuture::from(settings.volumes.map(|_| self.volumes.run(api))),
        );
    }
}
