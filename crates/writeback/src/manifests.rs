//! Plain manifests, in one file or in a folder of them.

use std::collections::BTreeMap;
use std::path::Path;

use refit_files::{ManifestEdit, YamlFile};
use refit_model::ObjectRef;
use refit_model::manifest::{FieldPath, Segment};
use serde_json::Value;

use crate::rendered::{Change, Rendered};
use crate::{Error, Source, json};

pub(crate) struct Manifests {
    files: Vec<YamlFile>,
    /// Each object's file, and its path from the list of that file's documents.
    places: BTreeMap<ObjectRef, (usize, FieldPath)>,
    rendered: Rendered,
}

impl Manifests {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        let files = if path.is_dir() {
            // A folder may hold templates too.
            let paths = refit_files::files_in(path, true)?;
            paths.iter().filter_map(|file| YamlFile::open(file).ok()).collect()
        } else if path.metadata().map_err(Error::io(path))?.is_file() {
            vec![YamlFile::open(path)?]
        } else {
            return Err(Error::io(path)(std::io::Error::other("is neither a file nor a folder")));
        };
        let (mut places, mut objects) = (BTreeMap::new(), Vec::new());
        for (index, file) in files.iter().enumerate() {
            for (place, object) in objects_in(file.documents(), &FieldPath::default()) {
                places.insert(ObjectRef::of(object), (index, place));
                objects.push(object.clone());
            }
        }
        Ok(Self { files, places, rendered: Rendered::new(path.display().to_string(), objects) })
    }
}

impl Source for Manifests {
    fn rendered(&self) -> &Rendered {
        &self.rendered
    }

    fn edit(&self, changes: &[Change]) -> Result<ManifestEdit, Error> {
        let mut contents = BTreeMap::new();
        for change in changes.iter().filter(|change| !change.is_made_in(&self.rendered)) {
            let (file, place) = &self.places[&change.field.object];
            let content =
                contents.entry(*file).or_insert_with(|| self.files[*file].documents().into());
            json::set(content, &place.join(change.field.path.segments()), change.manifest_value());
        }
        let mut files = self.files.clone();
        for (index, content) in &contents {
            files[*index].rewrite(json::list(content))?;
        }
        // The editor has checked the rest. One manifest may serve two namespaces that disagree.
        let objects = files.iter().flat_map(|it| objects_in(it.documents(), &FieldPath::default()));
        let after = Rendered::new(String::new(), objects.map(|(_, object)| object.clone()));
        self.rendered.prove(&after, changes, &[])?;
        let edited =
            files.into_iter().enumerate().filter(|(index, _)| contents.contains_key(index));
        Ok(edited.map(|(_, file)| file).collect())
    }
}

/// Unwraps lists.
fn objects_in<'a>(items: &'a [Value], path: &FieldPath) -> Vec<(FieldPath, &'a Value)> {
    let objects = items.iter().enumerate().flat_map(|(index, item)| {
        let path = path.clone().item(Segment::Index(index));
        match (item, &item["items"], item["kind"].as_str()) {
            (Value::Array(items), ..) => objects_in(items, &path),
            (_, Value::Array(items), Some(kind)) if kind.ends_with("List") => {
                objects_in(items, &path.keys(&["items"]))
            }
            (.., Some(_)) => vec![(path, item)],
            _ => Vec::new(),
        }
    });
    objects.collect()
}
