//! Asks the API server whether the caller has the RBAC permissions that an operation will need.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use refit_model::plan::Finding;
use refit_model::{Code, Kind, ObjectRef};
use serde_json::json;

use crate::api::{Api, ApiError, ResourcePath};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    /// `None` means the journal's namespace, and an empty string the whole cluster.
    namespace: Option<String>,
    group: String,
    plural: String,
    subresource: &'static str,
    verb: &'static str,
}

impl Permission {
    pub fn to(verbs: &[&'static str], kind: Kind) -> Vec<Self> {
        verbs.iter().map(|verb| Self::on_subresource(verb, kind, "")).collect()
    }

    pub fn on_subresource(verb: &'static str, kind: Kind, subresource: &'static str) -> Self {
        Self { subresource, ..Self::on_resource(verb, kind.group(), kind.plural()) }
    }

    /// For a kind that is known only by its names, such as a custom resource.
    pub fn on_resource(verb: &'static str, group: &str, plural: &str) -> Self {
        let (group, plural) = (group.to_owned(), plural.to_owned());
        Self { namespace: None, group, plural, subresource: "", verb }
    }

    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self }
    }

    /// As `kubectl create role --resource` spells it.
    fn resource(&self) -> String {
        let part = |separator, text: &str| {
            if text.is_empty() { String::new() } else { format!("{separator}{text}") }
        };
        format!("{}{}{}", self.plural, part('.', &self.group), part('/', self.subresource))
    }
}

impl Api {
    /// The caller's name, as `kubectl auth whoami` gives it. `None` if the server does not say.
    pub async fn username(&self) -> Option<String> {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let path = ResourcePath::of("/apis/authentication.k8s.io/v1/selfsubjectreviews");
        let reply = self.create(path, &review).await.ok()?;
        reply["status"]["userInfo"]["username"].as_str().map(str::to_owned)
    }
}

/// One finding for each resource on which verbs are missing.
pub async fn missing_permissions(
    api: &Api,
    namespace: &str,
    permissions: &BTreeSet<Permission>,
) -> Result<Vec<Finding>, ApiError> {
    let reviews = permissions.iter().map(|permission| async move {
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": {
                "namespace": permission.namespace.as_deref().unwrap_or(namespace),
                "verb": permission.verb,
                "group": permission.group,
                "resource": permission.plural,
                "subresource": permission.subresource,
            }},
        });
        let reply = api
            .create(
                ResourcePath::of("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"),
                &review,
            )
            .await?;
        Ok::<_, ApiError>((reply["status"]["allowed"] != true).then_some(permission))
    });
    let mut verbs = BTreeMap::<(&str, String), Vec<&str>>::new();
    for permission in try_join_all(reviews).await?.into_iter().flatten() {
        let place = permission.namespace.as_deref().unwrap_or(namespace);
        verbs.entry((place, permission.resource())).or_default().push(permission.verb);
    }
    let finding = |((place, resource), verbs): ((&str, String), Vec<&str>)| {
        let verbs = verbs.join(",");
        let (kind, role) = match place {
            "" => ("Cluster", "a ClusterRole".to_owned()),
            _ => ("Namespace", format!("a Role in {place}")),
        };
        let object =
            ObjectRef { kind: kind.to_owned(), namespace: String::new(), name: place.to_owned() };
        Finding::new(Code::MissingRight, object, format!("you may not {verbs} {resource} here"))
            .fix(format!("ask for {role} with --verb={verbs} --resource={resource}"))
    };
    Ok(verbs.into_iter().map(finding).collect())
}
