//! Which tool owns an object and would undo a change to it: Helm, Argo CD, Flux, an operator or
//! some other.
//!
//! It is read from the labels, annotations, owner references and field managers that each leaves.

use std::fmt;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::Meta;
use crate::Kind;

/// Helm charts set it to the release's name. Argo CD's label tracking reads it as an application's.
pub const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";

/// The tools that mark their objects with labels or annotations in these domains.
const OTHER_TOOLS: [(&str, &str); 9] = [
    ("objectset.rio.cattle.io/", "Fleet"),
    ("configmanagement.gke.io/", "Config Sync"),
    ("configsync.gke.io/", "Config Sync"),
    ("config.k8s.io/owning-inventory", "kpt"),
    ("kapp.k14s.io/", "kapp"),
    ("moniker.spinnaker.io/", "Spinnaker"),
    ("tanka.dev/", "Tanka"),
    ("pipecd.dev/", "PipeCD"),
    ("kluctl.io/", "Kluctl"),
];

/// What an object's `managedFields` say.
#[derive(Debug, Clone, Default)]
pub struct ManagedFields {
    pub applied_by: AppliedBy,
    /// When a pod was last resized in place. Boxed, as few pods have been.
    pub resized_at: Option<Box<jiff::Timestamp>>,
}

/// What an object's field managers say.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum AppliedBy {
    /// kubectl omits managedFields from its output by default.
    #[default]
    Unknown,
    ArgoCd,
    /// This manager has its sizes, and appears to be a program that keeps them so.
    Reconciler(Box<str>),
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ManagedFieldsEntry {
    manager: String,
    operation: String,
    subresource: String,
    time: Option<String>,
    #[serde(rename = "fieldsV1")]
    fields: Option<SizeFields>,
}

/// The branches of `fieldsV1` that lead to the size of a container or of a claim.
#[derive(Deserialize)]
struct SizeFields {
    #[serde(rename = "f:spec")]
    spec: Option<Box<Self>>,
    #[serde(rename = "f:jobTemplate")]
    job_template: Option<Box<Self>>,
    #[serde(rename = "f:template")]
    template: Option<Box<Self>>,
    #[serde(rename = "f:containers")]
    containers: Option<IgnoredAny>,
    #[serde(rename = "f:resources")]
    resources: Option<IgnoredAny>,
}

impl SizeFields {
    fn has_any(&self) -> bool {
        let branches = [&self.spec, &self.job_template, &self.template];
        self.containers.or(self.resources).is_some()
            || branches.into_iter().flatten().any(|branch| branch.has_any())
    }
}

impl ManagedFieldsEntry {
    /// Dashboards and scripts update objects too, so an update counts only by its manager's name.
    fn is_reconciler(&self) -> bool {
        const WORDS: [&str; 7] =
            ["controller", "operator", "manager", "agent", "reconcil", "sync", "HashiCorp"];
        (self.operation == "Apply" || WORDS.iter().any(|word| self.manager.contains(word)))
            && !is_run_by_hand_or_built_in(&self.manager)
            // A snapshot keeps only the managers' names.
            && self.fields.as_ref().is_none_or(SizeFields::has_any)
    }
}

fn is_run_by_hand_or_built_in(tool: &str) -> bool {
    let tool = tool.to_ascii_lowercase();
    ["kubectl", "kubelet", "kube-", "helm", "refit"].iter().any(|name| tool.starts_with(name))
        || ["", "kustomize"].contains(&&*tool)
}

impl<'de> Deserialize<'de> for ManagedFields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entries = Vec::<ManagedFieldsEntry>::deserialize(deserializer)?;
        let applied_by = match entries.iter().find(|entry| entry.is_reconciler()) {
            _ if entries.is_empty() => AppliedBy::Unknown,
            _ if entries.iter().any(|it| it.manager.starts_with("argocd")) => AppliedBy::ArgoCd,
            Some(entry) => AppliedBy::Reconciler(entry.manager.as_str().into()),
            None => AppliedBy::Other,
        };
        let resizes = entries.iter().filter(|entry| entry.subresource == "resize");
        let times = resizes.filter_map(|it| it.time.as_ref()?.parse::<jiff::Timestamp>().ok());
        Ok(Self { applied_by, resized_at: times.max().map(Box::new) })
    }
}

/// An object can have both an operator and a deployment tool, so each has its own constructor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ownership<'a> {
    /// The resource that the object's controller reference names.
    Operator {
        kind: &'a str,
        name: &'a str,
    },
    /// The application has no name here if Argo CD tracks by a label of the user's choice.
    ArgoCd {
        application: Option<&'a str>,
    },
    /// It has the label that Argo CD tracks by, and nothing tells whether Argo CD is there.
    PerhapsArgoCd {
        application: &'a str,
    },
    Kustomization {
        namespace: &'a str,
        name: &'a str,
    },
    HelmRelease {
        namespace: &'a str,
        name: &'a str,
    },
    Helm {
        release: Option<&'a str>,
    },
    /// A tool of which refit knows only a name.
    Other {
        tool: &'a str,
    },
}

impl<'a> Ownership<'a> {
    pub fn operator_of(meta: &'a Meta) -> Option<Self> {
        meta.controller().map(|owner| Self::Operator { kind: &owner.kind, name: &owner.name })
    }

    /// Argo CD, Flux, Helm or another tool that deploys it.
    pub fn deployer_of(kind: Kind, meta: &'a Meta) -> Option<Self> {
        Self::deployer_of_kind(kind.group(), kind.name(), meta)
    }

    /// As [`Self::deployer_of`], for a kind of any API group.
    pub fn deployer_of_kind(group: &str, kind: &str, meta: &'a Meta) -> Option<Self> {
        let instance = meta.label(INSTANCE_LABEL);
        let flux = |controller: &str| {
            let label = |part| meta.label(&format!("{controller}.toolkit.fluxcd.io/{part}"));
            Some((label("namespace").unwrap_or_default(), label("name")?))
        };
        let tracked = tracking_id(group, kind, meta).or(meta.label("argocd.argoproj.io/instance"));
        if tracked.is_some() || meta.managed_fields.applied_by == AppliedBy::ArgoCd {
            Some(Self::ArgoCd { application: tracked.or(instance) })
        } else if let Some((namespace, name)) = flux("helm") {
            Some(Self::HelmRelease { namespace, name })
        } else if let Some((namespace, name)) = flux("kustomize") {
            Some(Self::Kustomization { namespace, name })
        } else if let Some(tool) = other_tool(meta) {
            // Some of these install Helm releases.
            Some(Self::Other { tool })
        } else if let Some(release) = meta.annotation("meta.helm.sh/release-name") {
            // Argo CD only renders charts, so it leaves no release.
            Some(Self::Helm { release: Some(release) })
        } else if let Some(application) =
            instance.filter(|_| meta.managed_fields.applied_by == AppliedBy::Unknown)
        {
            Some(Self::PerhapsArgoCd { application })
        } else {
            match meta.label("app.kubernetes.io/managed-by") {
                Some("Helm") => Some(Self::Helm { release: instance }),
                Some(tool) if meta.controller().is_none() && !is_run_by_hand_or_built_in(tool) => {
                    Some(Self::Other { tool })
                }
                _ => None,
            }
        }
    }

    /// Whether it is known to reconcile the object from Git, without anyone running a command.
    pub fn is_gitops(self) -> bool {
        !matches!(self, Self::Helm { .. } | Self::Operator { .. } | Self::Other { .. })
    }
}

/// An object that has a controller is that controller's, whatever marks it has inherited.
fn other_tool(meta: &Meta) -> Option<&str> {
    let has_key_in = |domain: &str| {
        meta.labels.keys().chain(meta.annotations.keys()).any(|key| key.starts_with(domain))
    };
    let marked = OTHER_TOOLS.iter().find(|(domain, _)| has_key_in(domain)).map(|(_, tool)| *tool);
    match &meta.managed_fields.applied_by {
        _ if meta.controller().is_some() => None,
        AppliedBy::Reconciler(manager) => marked.or(Some(manager)),
        _ => marked,
    }
}

/// The application in an ID of the form `APP:GROUP/KIND:NAMESPACE/NAME`. An ID that names another
/// object was copied from there, and Argo CD ignores it.
fn tracking_id<'a>(group: &str, kind: &str, meta: &'a Meta) -> Option<&'a str> {
    let (application, object) =
        meta.annotation("argocd.argoproj.io/tracking-id")?.split_once(':')?;
    // The ID of a cluster-scoped object has the namespace that its application deploys to.
    let named = object.split([':', '/']).nth(2).filter(|_| meta.namespace.is_empty());
    let own = format!("{group}/{kind}:{}/{}", named.unwrap_or(&meta.namespace), meta.name);
    (object == own).then_some(application)
}

impl fmt::Display for Ownership<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operator { kind, name } => write!(f, "{}/{name}", kind.to_lowercase()),
            Self::ArgoCd { application: Some(name) }
            | Self::PerhapsArgoCd { application: name } => {
                write!(f, "Argo CD application {name}")
            }
            Self::ArgoCd { application: None } => f.write_str("an Argo CD application"),
            Self::Kustomization { name, .. } => write!(f, "Flux Kustomization {name}"),
            Self::HelmRelease { name, .. } => write!(f, "Flux HelmRelease {name}"),
            Self::Helm { release: Some(name) } => write!(f, "Helm release {name}"),
            Self::Helm { release: None } => f.write_str("a Helm chart"),
            Self::Other { tool } => f.write_str(tool),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::objects::parse;

    #[track_caller]
    fn assert_deployer(mut metadata: Value, expected: Option<Ownership>) {
        (metadata["name"], metadata["namespace"]) = ("web".into(), "shop".into());
        assert_eq!(Ownership::deployer_of(Kind::Deployment, &parse(&metadata).unwrap()), expected);
    }

    #[test]
    fn field_managers_tell_label_tracking_from_plain_helm() {
        let labels = json!({INSTANCE_LABEL: "shop", "app.kubernetes.io/managed-by": "Helm"});
        let by = |manager| json!({"labels": labels, "managedFields": [{"manager": manager}]});
        assert_deployer(
            by("argocd-controller"),
            Some(Ownership::ArgoCd { application: Some("shop") }),
        );
        assert_deployer(by("kubectl"), Some(Ownership::Helm { release: Some("shop") }));
        assert_deployer(
            json!({"labels": labels}),
            Some(Ownership::PerhapsArgoCd { application: "shop" }),
        );
        assert_deployer(
            json!({"labels": labels, "annotations": {"meta.helm.sh/release-name": "shop"}}),
            Some(Ownership::Helm { release: Some("shop") }),
        );
    }

    #[test]
    fn an_unknown_tool_shows_by_its_marks_or_by_the_fields_that_it_manages() {
        let sizes = json!({"f:spec": {"f:template": {"f:spec": {"f:containers": {}}}}});
        let by = |manager, operation, fields: &Value| json!({"managedFields": [{"manager": manager, "operation": operation, "fieldsV1": fields}]});
        let other = |tool| Some(Ownership::Other { tool });
        assert_deployer(by("shipit", "Apply", &sizes), other("shipit"));
        assert_deployer(by("acme-operator", "Update", &sizes), other("acme-operator"));
        assert_deployer(
            json!({"labels": {"app.kubernetes.io/managed-by": "pulumi"}}),
            other("pulumi"),
        );
        let fleet =
            json!({"objectset.rio.cattle.io/id": "shop", "meta.helm.sh/release-name": "shop"});
        assert_deployer(json!({"annotations": fleet}), other("Fleet"));

        assert_deployer(by("kubectl", "Apply", &sizes), None);
        assert_deployer(by("k9s", "Update", &sizes), None);
        assert_deployer(by("kube-controller-manager", "Update", &sizes), None);
        assert_deployer(
            by("scale-operator", "Apply", &json!({"f:spec": {"f:replicas": {}}})),
            None,
        );
    }

    #[test]
    fn a_tracking_id_counts_only_on_the_object_that_it_names() {
        let with = |id| json!({"annotations": {"argocd.argoproj.io/tracking-id": id}});
        let own = Ownership::ArgoCd { application: Some("store") };
        assert_deployer(with("store:apps/Deployment:shop/web"), Some(own));
        assert_deployer(with("store:example.com/Shop:shop/web"), None);
    }
}
