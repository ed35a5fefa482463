//! Asks the API server whether the caller has the rights that an operation will need.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use refit_model::plan::Finding;
use refit_model::{Kind, ObjectRef};
use serde_json::json;

use crate::api::{Address, Api, ApiError};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Right {
    /// `None` for that of the journal, and empty for the whole cluster.
    namespace: Option<String>,
    kind: Kind,
    subresource: &'static str,
    verb: &'static str,
}

impl Right {
    pub fn to(verbs: &[&'static str], kind: Kind) -> Vec<Self> {
        verbs.iter().map(|verb| Self::on_subresource(verb, kind, "")).collect()
    }

    pub fn on_subresource(verb: &'static str, kind: Kind, subresource: &'static str) -> Self {
        Self { namespace: None, kind, subresource, verb }
    }

    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self }
    }

    /// As `kubectl create role --resource` spells it.
    fn resource(&self) -> String {
        let part = |separator, text: &str| {
            if text.is_empty() { String::new() } else { format!("{separator}{text}") }
        };
        format!(
            "{}{}{}",
            self.kind.plural(),
            part('.', self.kind.group()),
            part('/', self.subresource)
        )
    }
}

/// One finding for each resource on which verbs are missing.
pub(crate) async fn missing(
    api: &Api,
    namespace: &str,
    rights: &BTreeSet<Right>,
) -> Result<Vec<Finding>, ApiError> {
    let reviews = rights.iter().map(|right| async move {
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": {
                "namespace": right.namespace.as_deref().unwrap_or(namespace),
                "verb": right.verb,
                "group": right.kind.group(),
                "resource": right.kind.plural(),
                "subresource": right.subresource,
            }},
        });
        let reply = api
            .create(Address::of("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"), &review)
            .await?;
        Ok::<_, ApiError>((reply["status"]["allowed"] != true).then_some(right))
    });
    let mut verbs = BTreeMap::<(&str, String), Vec<&str>>::new();
    for right in try_join_all(reviews).await?.into_iter().flatten() {
        let place = right.namespace.as_deref().unwrap_or(namespace);
        verbs.entry((place, right.resource())).or_default().push(right.verb);
    }
    let finding = |((place, resource), verbs): ((&str, String), Vec<&str>)| {
        let verbs = verbs.join(",");
        let (kind, role) = match place {
            "" => ("Cluster", "a ClusterRole".to_owned()),
            _ => ("Namespace", format!("a Role in {place}")),
        };
        let object =
            ObjectRef { kind: kind.to_owned(), namespace: String::new(), name: place.to_owned() };
        Finding::new("MissingRight", object, format!("you may not {verbs} {resource} here"))
            .fix(format!("ask for {role} with --verb={verbs} --resource={resource}"))
    };
    Ok(verbs.into_iter().map(finding).collect())
}
