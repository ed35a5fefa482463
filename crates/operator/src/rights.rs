//! The RBAC rights without which a feature must pause. Each replica follows them, so that one that could
//! not release a hold stops being ready, and its webhook is no longer called.

use futures::future::OptionFuture;
use refit_cluster::{Api, Right, RightsMonitor};
use refit_model::Kind;
use refit_model::plan::NODE_NAMESPACE;

use crate::Settings;

pub(crate) struct Rights {
    pub in_place: RightsMonitor,
    pub nodes: RightsMonitor,
    pub volumes: RightsMonitor,
}

impl Rights {
    pub(crate) fn new() -> Self {
        let monitor = |own: Vec<Right>| {
            let journals = Right::to(&["create", "patch"], Kind::ConfigMap);
            RightsMonitor::new(journals.into_iter().map(|it| it.within(NODE_NAMESPACE)).chain(own))
        };
        let holds = Kind::WORKLOADS.map(|kind| Right::to(&["watch", "patch"], kind));
        Self {
            in_place: monitor(holds.concat()),
            nodes: monitor(vec![
                Right::on_subresource("patch", Kind::Node, ""),
                Right::on_subresource("create", Kind::Pod, "eviction"),
            ]),
            volumes: monitor(Right::to(&["patch"], Kind::PersistentVolumeClaim)),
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
