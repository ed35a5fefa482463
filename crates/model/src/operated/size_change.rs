//! The fields that a task changes in a custom resource. A journal names none, so they are found
//! through the resource's adapter.

use serde_json::Value;

use super::{CustomResource, Path, Task};
use crate::manifest::FieldPath;
use crate::objects::parse;
use crate::resize::FieldChange;
use crate::{ObjectRef, Quantity};

/// A change to one request, limit or volume size. `None` is an absent field.
#[derive(Debug, Clone)]
pub struct SizeChange {
    pub object: ObjectRef,
    pub path: FieldPath,
    pub from: Option<Quantity>,
    pub to: Option<Quantity>,
}

impl SizeChange {
    /// The field's value in the live resource, or in its manifest.
    pub fn size_in(&self, object: &Value) -> Option<Quantity> {
        parse(self.path.find(object).filter(|found| !found.is_null())?).ok()
    }
}

impl Task {
    /// Empty if its resource is not among the live `resources`.
    pub fn size_changes(&self, resources: &[CustomResource]) -> Vec<SizeChange> {
        let reference = self.resource();
        let found = resources.iter().find(|it| it.metadata.uid == reference.uid);
        let Some(component) = found.and_then(|it| it.component(&reference.component)) else {
            return Vec::new();
        };
        let change = |path: &Path, from: Option<Quantity>, to: Option<Quantity>| SizeChange {
            object: component.resource.object(),
            path: path.in_manifest(&component.resource.json),
            from,
            to,
        };
        match self {
            Self::Resize { from, to, .. } => {
                let changes = FieldChange::between(from, to).into_iter().filter_map(|it| {
                    Some(change(&component.size_path(&it.container, it.field)?, it.from, it.to))
                });
                changes.collect()
            }
            Self::Grow { from, sizes, .. } | Self::Recreate { from, sizes, .. } => {
                let changes = from.iter().filter_map(|(volume, old)| {
                    let (path, _) = component.storage(volume)?;
                    Some(change(&path, Some(*old), Some(*sizes.get(volume)?)))
                });
                changes.collect()
            }
            Self::Unpause { .. } => Vec::new(),
        }
    }
}
