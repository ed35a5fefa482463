//! An Argo CD Application, a Flux Kustomization or a Flux HelmRelease: what applies objects from a
//! source by itself.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Mark, items, text};
use crate::objects::{Meta, parse};
use crate::{ObjectRef, words};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ResourceKind {
    Application,
    AppProject,
    Kustomization,
    HelmRelease,
}

/// Names one of Argo CD's or Flux's own resources.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ResourceRef {
    pub kind: ResourceKind,
    pub namespace: String,
    pub name: String,
}

#[derive(Debug, Clone)]
pub struct Reconciler {
    pub id: ResourceRef,
    pub metadata: Meta,
    pub object: Value,
    /// A Kustomization's `GitRepository` or the like, or a HelmRelease's `HelmChart`. Null if unread.
    pub source: Value,
    /// What applies a HelmRelease, and with it its values.
    pub parent: Option<Box<Self>>,
}

impl ResourceKind {
    pub fn api_version(self) -> &'static str {
        match self {
            Self::Application | Self::AppProject => "argoproj.io/v1alpha1",
            Self::Kustomization => "kustomize.toolkit.fluxcd.io/v1",
            Self::HelmRelease => "helm.toolkit.fluxcd.io/v2",
        }
    }

    pub fn group(self) -> &'static str {
        crate::kind::group_of(self.api_version())
    }

    pub fn plural(self) -> String {
        format!("{self:?}s").to_lowercase()
    }

    pub fn is_argo_cd(self) -> bool {
        matches!(self, Self::Application | Self::AppProject)
    }
}

impl ResourceRef {
    pub fn new(kind: ResourceKind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn of(kind: ResourceKind, object: &Value) -> Self {
        Self::new(kind, text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
    }

    pub fn object(&self) -> ObjectRef {
        let Self { kind, namespace, name } = self.clone();
        ObjectRef { kind: format!("{kind:?}"), namespace, name }
    }
}

impl fmt::Display for ResourceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            ResourceKind::Application => "Argo CD application",
            ResourceKind::AppProject => "Argo CD project",
            ResourceKind::Kustomization => "Flux Kustomization",
            ResourceKind::HelmRelease => "Flux HelmRelease",
        };
        write!(f, "{kind} {}", self.name)
    }
}

impl Reconciler {
    pub fn new(kind: ResourceKind, object: Value) -> Self {
        let (id, metadata) = (ResourceRef::of(kind, &object), parse(&object["metadata"]));
        Self {
            id,
            metadata: metadata.unwrap_or_default(),
            object,
            source: Value::Null,
            parent: None,
        }
    }

    fn spec(&self) -> &Value {
        &self.object["spec"]
    }

    fn status(&self) -> &Value {
        &self.object["status"]
    }

    fn condition(&self, name: &str) -> &Value {
        let found = items(&self.status()["conditions"]).find(|found| found["type"] == name);
        found.unwrap_or(&Value::Null)
    }

    /// Flux's `spec.suspend`, whoever set it.
    pub fn is_suspended(&self) -> bool {
        self.spec()["suspend"] == true
    }

    /// Whether it applies a new commit unasked, or will once refit's suspensions have ended.
    pub fn is_automatic(&self) -> bool {
        if !self.id.kind.is_argo_cd() {
            return !self.is_suspended() || !Mark::all_on(&self.object).is_empty();
        }
        let automated = &self.spec()["syncPolicy"]["automated"];
        automated.is_object()
            && automated["enabled"] != false
            && self.metadata.annotation("argocd.argoproj.io/skip-reconcile") != Some("true")
    }

    /// Whether it puts a changed object back without a new commit.
    pub fn reverts_drift(&self) -> bool {
        self.is_automatic()
            && match self.id.kind {
                ResourceKind::Kustomization => true,
                ResourceKind::HelmRelease => self.spec()["driftDetection"]["mode"] == "enabled",
                _ => self.spec()["syncPolicy"]["automated"]["selfHeal"] == true,
            }
    }

    pub fn is_syncing(&self) -> bool {
        let reconciling = self.condition("Reconciling");
        self.object["operation"].is_object()
            || (reconciling["status"] == "True" && reconciling["reason"] == "Progressing")
    }

    /// Whether Flux has acted on the latest spec.
    pub fn is_observed(&self) -> bool {
        self.status()["observedGeneration"].as_i64() >= Some(self.metadata.generation)
    }

    /// The resource that suspends it. For an Application that is its project, because an
    /// `ApplicationSet` or a parent application would undo a change to the Application itself.
    pub fn switch(&self) -> ResourceRef {
        if !self.id.kind.is_argo_cd() {
            return self.id.clone();
        }
        let namespace = self.status()["controllerNamespace"].as_str().unwrap_or(&self.id.namespace);
        let project = self.spec()["project"].as_str().filter(|name| !name.is_empty());
        ResourceRef::new(ResourceKind::AppProject, namespace, project.unwrap_or("default"))
    }

    /// By its own account, which a tenant cannot forge as it can a label.
    pub fn deploys_into(&self, namespace: &str) -> bool {
        let is_there = |entry: &Value| text(&entry["id"]).split('_').next() == Some(namespace);
        items(&self.status()["resources"]).any(|found| found["namespace"] == namespace)
            || items(&self.status()["inventory"]["entries"]).any(is_there)
            || self.spec()["targetNamespace"] == namespace
            || (self.id.kind == ResourceKind::HelmRelease && self.id.namespace == namespace)
    }

    /// An Application's `Synced`, `OutOfSync` or `Unknown` for the object, if it lists it.
    pub fn sync_status(&self, ObjectRef { kind, namespace, name }: &ObjectRef) -> Option<&str> {
        let is_it = |found: &&Value| {
            found["kind"] == *kind
                && text(&found["namespace"]) == namespace.as_str()
                && found["name"] == *name
        };
        items(&self.status()["resources"]).find(is_it).map(|found| text(&found["status"]))
    }

    /// Whether Flux's last attempt was refused because of this object.
    pub fn fails_on(&self, ObjectRef { kind, namespace, name }: &ObjectRef) -> bool {
        let ready = self.condition("Ready");
        ready["status"] == "False"
            && text(&ready["message"]).contains(&format!("{kind}/{namespace}/{name} "))
    }

    /// The revisions that Flux would apply now, like `main@sha1:0a1b...`.
    pub fn revisions(&self) -> Vec<String> {
        let source = &self.source["status"];
        let own = match self.id.kind {
            ResourceKind::HelmRelease => &source["observedSourceArtifactRevision"],
            _ => &source["artifact"]["revision"],
        };
        let of_parent = self.parent.iter().map(|parent| &parent.status()["lastAttemptedRevision"]);
        of_parent.chain([own]).filter_map(Value::as_str).map(str::to_owned).collect()
    }

    /// Whether a HelmRelease has yet to get the values that Flux has fetched.
    pub fn awaits_parent(&self) -> bool {
        self.parent.as_ref().is_some_and(|parent| {
            let attempted = &parent.status()["lastAttemptedRevision"];
            parent.is_syncing() || parent.revisions().iter().any(|fetched| attempted != fetched)
        })
    }

    /// The namespace and name under which Helm stores a HelmRelease's release.
    pub fn helm_release(&self) -> Option<(&str, &str)> {
        let name = self.status()["history"][0]["name"].as_str()?;
        Some((self.status()["storageNamespace"].as_str().unwrap_or(&self.id.namespace), name))
    }

    /// Where a change is committed, like `https://example.com/shop.git at main, path k8s`.
    pub fn location(&self) -> Option<String> {
        let spec = self.spec();
        match self.id.kind {
            ResourceKind::Kustomization => {
                let (source, reference) = (&self.source["spec"], &self.source["spec"]["ref"]);
                let revision = ["commit", "name", "semver", "tag", "branch"]
                    .iter()
                    .find_map(|key| reference[key].as_str());
                let named = || {
                    let reference = &spec["sourceRef"];
                    Some(format!("{} {}", text(&reference["kind"]), reference["name"].as_str()?))
                };
                let repository = source["url"].as_str().map(without_credentials).or_else(named)?;
                Some(locate(repository, revision, spec["path"].as_str()))
            }
            ResourceKind::HelmRelease => {
                let named =
                    |from: &Value| format!("{} {}", text(&from["kind"]), text(&from["name"]));
                let from = words::list(items(&spec["valuesFrom"]).map(named));
                let from = if from.is_empty() { from } else { format!(" (also from {from})") };
                let place = self.parent.as_ref().and_then(|parent| parent.location());
                let place = place.map(|place| format!(", in {place}")).unwrap_or_default();
                Some(format!("the values of HelmRelease {}{from}{place}", self.id.name))
            }
            _ => {
                let sources = spec["sources"].as_array().filter(|all| !all.is_empty());
                let sources = sources.map_or(std::slice::from_ref(&spec["source"]), Vec::as_slice);
                let each: Vec<_> = sources.iter().filter_map(argo_cd_source).collect();
                (!each.is_empty()).then(|| each.join(" or "))
            }
        }
    }
}

fn argo_cd_source(source: &Value) -> Option<String> {
    let helm = &source["helm"];
    let mut values: Vec<_> =
        items(&helm["valueFiles"]).map(text).map(without_credentials).collect();
    if ["values", "valuesObject", "parameters"].iter().any(|key| !helm[key].is_null()) {
        values.push("the Application itself".to_owned());
    }
    let values = words::list(values);
    if let Some(chart) = source["chart"].as_str() {
        let values = if values.is_empty() { "the Application itself" } else { &values };
        return Some(format!("the values of chart {chart}, in {values}"));
    }
    let mut repository = without_credentials(source["repoURL"].as_str()?);
    if let Some(name) = source["ref"].as_str() {
        repository = format!("${name}, which is {repository}");
    }
    let place = locate(repository, source["targetRevision"].as_str(), source["path"].as_str());
    Some(if values.is_empty() { place } else { format!("{place}, with values in {values}") })
}

fn locate(repository: String, revision: Option<&str>, path: Option<&str>) -> String {
    let parts = [(" at ", revision), (", path ", path)];
    parts.into_iter().fold(repository, |place, (lead, part)| match part {
        None | Some("") => place,
        Some(part) => place + lead + part,
    })
}

/// An HTTP URL may have a token in place of the user's name or in its query, so those go too.
fn without_credentials(url: &str) -> String {
    // A plugin's scheme may come first, as in `secrets://https://`.
    let is_http = url.contains("http://") || url.contains("https://");
    let url = url.split_once('?').filter(|_| is_http).map_or(url, |(address, _)| address);
    let Some((scheme, rest)) = url.rsplit_once("://") else { return url.to_owned() };
    let authority = rest.split('/').next().unwrap_or(rest);
    match authority.rsplit_once('@') {
        Some((user, _)) if scheme != "ssh" || user.contains(':') => {
            format!("{scheme}://{}", &rest[user.len() + 1..])
        }
        _ => url.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with_spec(kind: ResourceKind, spec: &Value) -> Reconciler {
        Reconciler::new(kind, json!({"metadata": {"name": "shop"}, "spec": spec}))
    }

    #[test]
    fn an_application_names_its_sources_without_credentials() {
        let location = |spec| with_spec(ResourceKind::Application, &spec).location().unwrap();
        let git = json!({"repoURL": "https://bot:hunter2@git.example/shop", "targetRevision": "main", "path": "k8s"});
        assert_eq!(location(json!({"source": git})), "https://git.example/shop at main, path k8s");

        let files = [
            "secrets://https://hunter2@a.example/a.yaml",
            "https://b.example/b.yaml?token=hunter2",
        ];
        assert_eq!(
            location(json!({"source": {"chart": "redis", "helm": {"valueFiles": files}}})),
            "the values of chart redis, in secrets://https://a.example/a.yaml and https://b.example/b.yaml"
        );

        let chart = json!({"repoURL": "https://charts.example", "chart": "redis", "helm": {"valueFiles": ["$own/prod.yaml"]}});
        let own = json!({"repoURL": "ssh://git@git.example/shop", "ref": "own"});
        assert_eq!(
            location(json!({"sources": [chart, own]})),
            "the values of chart redis, in $own/prod.yaml or $own, which is ssh://git@git.example/shop"
        );
    }

    #[test]
    fn a_helm_release_is_located_through_its_kustomization() {
        let spec =
            json!({"path": "./apps", "sourceRef": {"kind": "GitRepository", "name": "fleet"}});
        let mut parent = with_spec(ResourceKind::Kustomization, &spec);
        assert_eq!(parent.location().unwrap(), "GitRepository fleet, path ./apps");

        parent.source =
            json!({"spec": {"url": "https://git.example/fleet", "ref": {"branch": "main"}}});
        let mut release = with_spec(ResourceKind::HelmRelease, &json!({}));
        release.parent = Some(parent.into());
        assert_eq!(
            release.location().unwrap(),
            "the values of HelmRelease shop, in https://git.example/fleet at main, path ./apps"
        );
    }

    #[test]
    fn a_helm_release_has_a_revision_only_once_its_parent_has_applied_it() {
        let mut parent = with_spec(ResourceKind::Kustomization, &json!({}));
        parent.source = json!({"status": {"artifact": {"revision": "new"}}});
        let mut release = with_spec(ResourceKind::HelmRelease, &json!({}));
        for (attempted, awaits) in [("old", true), ("new", false)] {
            parent.object["status"]["lastAttemptedRevision"] = attempted.into();
            release.parent = Some(parent.clone().into());
            assert_eq!(release.revisions(), [attempted]);
            assert_eq!(release.awaits_parent(), awaits);
        }
    }
}
