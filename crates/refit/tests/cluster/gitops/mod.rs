//! refit under a real Argo CD that prunes and self-heals, with both of its tracking methods.

mod expand;
mod resize;

use std::sync::OnceLock;

use refit_testkit::{Application, ArgoCd, Namespace, Tracking};
use serde_json::Value;

const METHODS: [Tracking; 2] = [Tracking::Label, Tracking::Annotation];

/// Deploys from Git, with an Argo CD that all the tests of this cluster share.
fn deploy<'a>(here: &'a Namespace, tracking: Tracking, manifests: &[Value]) -> Application<'a> {
    static INSTANCES: [OnceLock<ArgoCd>; 2] = [const { OnceLock::new() }; 2];
    let instance = &INSTANCES[usize::from(tracking == Tracking::Label)];
    instance.get_or_init(|| ArgoCd::start(here.cluster, tracking).unwrap()).deploy(here, manifests)
}
