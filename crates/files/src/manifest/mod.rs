//! Sets fields in a user's manifest file, keeping every other byte.
//!
//! The result is parsed again and compared with the original. If anything but the intended fields
//! differs, as it would through a shared anchor, the edit is refused.

mod placement;

use std::path::Path;

use refit_model::manifest::{FieldPath, Segment};
use refit_model::objects::{PodSpec, parse};
use refit_model::resize::Sizes;
use refit_model::{Kind, ObjectRef, Quantity};
use serde_json::Value;

use self::placement::Position;
use crate::edited_file::{self, EditedFile};
use crate::source::line_at;
use crate::yaml::Node;
use crate::{Error, documents, locate, splice};

/// An edited copy of a file, not yet saved.
pub struct ManifestEdit {
    file: EditedFile,
}

impl ManifestEdit {
    pub fn open(path: &Path) -> Result<Self, Error> {
        if !path.is_file() {
            return Err(Error::new(
                path.display(),
                None,
                "is not a file; name the file that holds the manifest",
            ));
        }
        Ok(Self { file: EditedFile::open(path)? })
    }

    /// Sets the sizes that have an amount. It removes none.
    pub fn resize(&mut self, object: &ObjectRef, sizes: &Sizes) -> Result<(), Error> {
        let pod_spec_path =
            Kind::from_argument(&object.kind).and_then(Kind::pod_spec_path).unwrap_or_default();
        for (container, field, amount) in sizes.iter() {
            let Some(amount) = amount else { continue };
            let (source, (objects, index)) = (&self.file.edited, self.find(object)?);
            let spec: PodSpec =
                parse(pod_spec_path.iter().fold(&objects[index], |parent, key| &parent[key]))
                    .map_err(|problem| source.error(None, format!("{object}: {problem}")))?;
            if spec.container(container).is_none() {
                let message = format!("{object} has no container {container} here");
                return Err(source.error(locate::line_of(source, object, ""), message));
            }
            let path = FieldPath::container_resource(pod_spec_path, &spec, container, field);
            self.set(object, &path, amount, &format!("the {field} of container {container}"))?;
        }
        Ok(())
    }

    /// Missing keys are added, but list items must exist. `label` names the field in an error.
    pub fn set(
        &mut self,
        object: &ObjectRef,
        path: &FieldPath,
        amount: Quantity,
        label: &str,
    ) -> Result<(), Error> {
        let (source, (mut expected, index)) = (&self.file.edited, self.find(object)?);
        let has_amount = |value: &Value| parse(value).ok() == Some(amount);
        if path.find(&expected[index]).is_some_and(has_amount) {
            return Ok(());
        }

        let (to_item, keys) = path.split_at_last_item();
        let nodes = locate::objects(source);
        let item = nodes.get(index).and_then(|node| node_at(node, &expected[index], to_item));
        let edit_at = |position| {
            let change = placement::set(&source.text, item?, &keys, &amount.to_string(), position)?;
            let edited = source.with_text(splice::apply(&source.text, &[&change])?.text);
            let actual: Vec<Value> = documents::objects(&edited).ok()?.collect();
            let written = path.find(actual.get(index)?).filter(|value| has_amount(value))?;
            *path.slot(&mut expected[index])? = written.clone();
            (actual == expected).then_some(edited)
        };
        let Some(edited) = [Position::Last, Position::BeforeLast].into_iter().find_map(edit_at)
        else {
            let line = item.or(nodes.get(index)).map(|node| line_at(&source.text, node.span.start));
            let message = format!(
                "{label} cannot be set without changing something else, as with an anchor or a \
                 merge key; spell its resources out, or leave out --write"
            );
            return Err(source.error(line, message));
        };
        self.file.edited = edited;
        Ok(())
    }

    /// A unified diff. It shows no other value of the file, as any may be a secret.
    pub fn diff(&self) -> String {
        self.file.diff()
    }

    pub fn changes(&self) -> Vec<crate::FileChange> {
        Vec::from_iter(self.file.change())
    }

    /// The file keeps its links, owner and permissions.
    pub fn save(&self) -> Result<(), Error> {
        edited_file::save_all(std::slice::from_ref(&self.file))
    }

    /// The file's objects, and the position of the wanted one among them.
    fn find(&self, wanted: &ObjectRef) -> Result<(Vec<Value>, usize), Error> {
        let objects: Vec<Value> = documents::objects(&self.file.edited)?.collect();
        let is_wanted = |index: &usize| {
            let found = ObjectRef::of(&objects[*index]);
            (&found.kind, &found.name) == (&wanted.kind, &wanted.name)
                && ["", &wanted.namespace].contains(&&*found.namespace)
        };
        let mut matches = (0..objects.len()).filter(is_wanted);
        match (matches.next(), matches.next()) {
            (Some(index), None) => Ok((objects, index)),
            (Some(_), Some(_)) => {
                Err(self.file.edited.error(None, format!("holds {wanted} twice; keep one")))
            }
            (None, _) => Err(self
                .file
                .edited
                .error(None, format!("holds no {wanted} for namespace {}", wanted.namespace))),
        }
    }
}

/// The node at `path`. List items are matched in `value`, where aliases and merges are expanded.
fn node_at<'a>(node: &'a Node, value: &Value, path: &[Segment]) -> Option<&'a Node> {
    match path {
        [] => Some(node),
        [Segment::Key(key), rest @ ..] => node_at(&node.entry(key)?.value, &value[key], rest),
        [item, rest @ ..] => {
            let index = item.position_in(value)?;
            node_at(node.items().get(index)?, &value[index], rest)
        }
    }
}
