//! Finds the cluster's Prometheus.

use refit_client::Api;

use super::{Client, Settings};

pub(crate) struct Discovery {
    pub chosen: Option<Client>,
}

pub(crate) async fn discover(_api: &Api, _settings: &Settings) -> Discovery {
    Discovery { chosen: None }
}
