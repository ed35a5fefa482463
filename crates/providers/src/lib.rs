//! Node pools on AKS, EKS and Cluster API, behind one trait.
//!
//! Endpoints and credentials come only from the caller's environment, never from a cluster or a journal.

mod aks;
mod cluster_api;
mod eks;
mod http;
mod locate;

pub use eks::auto_mode;
pub use locate::{Access, ClusterName};

use refit_executor::ProviderError;
use refit_model::pool::InstanceType;
use serde_json::Value;

type Result<T = ()> = std::result::Result<T, ProviderError>;

/// The tag or label on a pool that refit has created. The value is the operation's ID.
const CREATOR: &str = "refit-operation";

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn number(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn strings(value: &Value) -> refit_model::objects::Labels {
    value.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value))).collect()
}

fn no_such_size<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> InstanceType {
    let hint = refit_model::words::suggestion(name, known);
    InstanceType {
        name: name.to_owned(),
        restriction: Some(format!("the region has no such size{hint}")),
        ..InstanceType::default()
    }
}
