//! Makes a resize in a user's manifest file, keeping every other byte.
//!
//! The result is parsed again and compared with the original. If anything but the intended fields
//! differs, as it would through a shared anchor, the edit is refused.

mod splice;

use std::path::Path;

use refit_model::objects::{PodSpec, parse};
use refit_model::resize::Sizes;
use refit_model::{Field, Kind, ObjectRef, Quantity};
use serde_json::Value;

use crate::draft::{self, Draft};
use crate::source::{Source, line_at};
use crate::{Error, documents, outline};

/// An edited copy of a file, not yet saved.
pub struct ManifestEdit {
    draft: Draft,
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
        Ok(Self { draft: Draft::open(path)? })
    }

    pub fn resize(&mut self, object: &ObjectRef, sizes: &Sizes) -> Result<(), Error> {
        for (container, field, amount) in sizes.iter() {
            if let Some(amount) = amount {
                self.set(object, container, field, amount)?;
            }
        }
        Ok(())
    }

    /// A unified diff. It shows no other value of the file, as any may be a secret.
    pub fn diff(&self) -> String {
        self.draft.diff()
    }

    /// The file keeps its links, owner and permissions.
    pub fn save(&self) -> Result<(), Error> {
        draft::save_all(std::slice::from_ref(&self.draft))
    }

    fn set(
        &mut self,
        object: &ObjectRef,
        container: &str,
        field: Field,
        amount: Quantity,
    ) -> Result<(), Error> {
        let source = &self.draft.edited;
        let mut expected = documents::objects(source)?;
        let index = self.position(&expected, object)?;
        let spec_path: &[&str] =
            if object.kind == Kind::Pod.name() { &["spec"] } else { &["spec", "template", "spec"] };
        let spec_pointer = format!("/{}", spec_path.join("/"));
        let spec: PodSpec =
            parse(expected[index].pointer(&spec_pointer).unwrap_or(&Value::Null))
                .map_err(|problem| source.error(None, format!("{object}: {problem}")))?;
        let (list, containers) = if spec.is_init(container) {
            ("initContainers", &spec.init_containers)
        } else {
            ("containers", &spec.containers)
        };
        let place =
            containers.iter().position(|found| found.name == container).ok_or_else(|| {
                source.error(
                    outline::line_of(&source.text, object, ""),
                    format!("{object} has no container {container} here"),
                )
            })?;
        if spec.get(container, field) == Some(amount) {
            return Ok(());
        }

        let nodes = outline::objects(&source.text);
        let node =
            nodes.get(index).and_then(|node| node.at(spec_path)?.at(&[list])?.items().get(place));
        let refusal = || {
            let line = node.or(nodes.get(index)).map(|node| line_at(&source.text, node.span.start));
            source.error(line, format!(
                "the {field} of container {container} cannot be set without changing something else, \
                 as with an anchor or a merge key; spell its resources out, or leave out --write"
            ))
        };
        let path = ["resources", field.bound().key(), field.resource().name()];
        let text = node
            .and_then(|node| splice::set(&source.text, node, &path, &amount.to_string()))
            .ok_or_else(refusal)?;
        let edited = Source { name: source.name.clone(), text, encoding: source.encoding };

        let actual = documents::objects(&edited).map_err(|_| refusal())?;
        let holder = format!("{spec_pointer}/{list}/{place}");
        let written = actual
            .get(index)
            .and_then(|found| found.pointer(&format!("{holder}/{}", path.join("/"))));
        let written = written.filter(|written| parse(written) == Ok(amount)).ok_or_else(refusal)?;
        let holder = expected[index].pointer_mut(&holder).ok_or_else(refusal)?;
        *path.iter().fold(holder, |parent, key| &mut parent[key]) = written.clone();
        if actual != expected {
            return Err(refusal());
        }
        self.draft.edited = edited;
        Ok(())
    }

    fn position(&self, objects: &[Value], wanted: &ObjectRef) -> Result<usize, Error> {
        let is_wanted = |index: &usize| {
            let found = ObjectRef::of(&objects[*index]);
            (&found.kind, &found.name) == (&wanted.kind, &wanted.name)
                && ["", &wanted.namespace].contains(&&*found.namespace)
        };
        let mut matches = (0..objects.len()).filter(is_wanted);
        match (matches.next(), matches.next()) {
            (Some(index), None) => Ok(index),
            (Some(_), Some(_)) => {
                Err(self.draft.edited.error(None, format!("holds {wanted} twice; keep one")))
            }
            (None, _) => Err(self
                .draft
                .edited
                .error(None, format!("holds no {wanted} for namespace {}", wanted.namespace))),
        }
    }
}
