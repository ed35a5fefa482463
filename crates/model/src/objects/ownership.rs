//! Which tool owns an object and would undo a change to it: Helm, Argo CD, Flux or an operator.
//!
//! It is read from the labels, annotations, owner references and field managers that each leaves.

use std::fmt;

use serde::{Deserialize, Deserializer};

use super::Meta;
use crate::Kind;

/// Helm charts set it to the release's name. Argo CD's label tracking reads it as an application's.
pub const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";

/// What an object's field managers say.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum AppliedBy {
    /// kubectl omits managedFields from its output by default.
    #[default]
    Unknown,
    ArgoCd,
    Other,
}

impl<'de> Deserialize<'de> for AppliedBy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Entry {
            #[serde(default)]
            manager: String,
        }

        Ok(match &Vec::<Entry>::deserialize(deserializer)?[..] {
            [] => Self::Unknown,
            all if all.iter().any(|entry| entry.manager.starts_with("argocd")) => Self::ArgoCd,
            _ => Self::Other,
        })
    }
}

/// An object can have both an operator and a deployment tool, so each has its own constructor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
}

impl<'a> Ownership<'a> {
    pub fn operator_of(meta: &'a Meta) -> Option<Self> {
        meta.controller().map(|owner| Self::Operator { kind: &owner.kind, name: &owner.name })
    }

    /// Argo CD, Flux or Helm.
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
        if tracked.is_some() || meta.applied_by == AppliedBy::ArgoCd {
            Some(Self::ArgoCd { application: tracked.or(instance) })
        } else if let Some((namespace, name)) = flux("helm") {
            Some(Self::HelmRelease { namespace, name })
        } else if let Some((namespace, name)) = flux("kustomize") {
            Some(Self::Kustomization { namespace, name })
        } else if let Some(release) = meta.annotation("meta.helm.sh/release-name") {
            // Argo CD only renders charts, so it leaves no release.
            Some(Self::Helm { release: Some(release) })
        } else if let Some(application) = instance.filter(|_| meta.applied_by == AppliedBy::Unknown)
        {
            Some(Self::PerhapsArgoCd { application })
        } else {
            let is_helms = meta.label("app.kubernetes.io/managed-by") == Some("Helm");
            is_helms.then_some(Self::Helm { release: instance })
        }
    }

    /// Whether it reconciles the object from Git, without anyone running a command.
    pub fn is_gitops(self) -> bool {
        !matches!(self, Self::Helm { .. } | Self::Operator { .. })
    }
}

/// The application in an ID of the form `APP:GROUP/KIND:NAMESPACE/NAME`. An ID that names another
/// object was copied from there, and Argo CD ignores it.
fn tracking_id<'a>(group: &str, kind: &str, meta: &'a Meta) -> Option<&'a str> {
    let (application, object) =
        meta.annotation("argocd.argoproj.io/tracking-id")?.split_once(':')?;
    let own = format!("{group}/{kind}:{}/{}", meta.namespace, meta.name);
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
    fn a_tracking_id_counts_only_on_the_object_that_it_names() {
        let with = |id| json!({"annotations": {"argocd.argoproj.io/tracking-id": id}});
        let own = Ownership::ArgoCd { application: Some("store") };
        assert_deployer(with("store:apps/Deployment:shop/web"), Some(own));
        assert_deployer(with("store:example.com/Shop:shop/web"), None);
    }
}
