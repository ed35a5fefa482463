//! Object metadata.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{ManagedFields, Shared};
use crate::kind::group_of;
use crate::{Kind, ObjectRef};

pub type Labels = Shared<BTreeMap<String, String>>;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub generate_name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<String>,
    pub deletion_timestamp: Option<String>,
    pub finalizers: Box<[String]>,
    pub labels: Labels,
    pub annotations: Labels,
    pub owner_references: Shared<Vec<Owner>>,
    pub managed_fields: ManagedFields,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
    pub block_owner_deletion: bool,
}

impl Meta {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    /// Hand-written snapshots often have no UIDs, so kind and name decide where one is missing.
    pub fn is_controlled_by(&self, kind: Kind, owner: &Self) -> bool {
        self.controller().is_some_and(|controller| {
            controller.name == owner.name
                && controller.is(kind)
                && self.namespace == owner.namespace
                && (controller.uid == owner.uid
                    || controller.uid.is_empty()
                    || owner.uid.is_empty())
        })
    }

    pub fn is(&self, namespace: &str, name: &str) -> bool {
        self.name == name && self.namespace == namespace
    }

    pub fn object(&self, kind: Kind) -> ObjectRef {
        ObjectRef::new(kind, &self.namespace, &self.name)
    }
}

impl Owner {
    /// Compares the API group too, unless a hand-written reference leaves it out.
    pub fn is(&self, kind: Kind) -> bool {
        self.kind == kind.name() && (self.api_version.is_empty() || self.group() == kind.group())
    }

    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    pub fn known_kind(&self) -> Option<Kind> {
        Kind::find(&self.api_version, &self.kind)
    }
}
