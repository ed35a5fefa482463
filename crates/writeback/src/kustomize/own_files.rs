//! The YAML that an overlay may edit: its files, and the patches written inline in them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use refit_files::{YamlFile, yaml_text};
use refit_model::manifest::{FieldPath, Segment};
use serde_json::Value;

use crate::probe::Candidates;
use crate::rendered::{Change, Rendered};
use crate::{Error, json};

pub(super) struct OwnFiles {
    files: Vec<YamlFile>,
    /// Each inline patch's file, and its path from the list of that file's documents.
    inline: Vec<(usize, FieldPath)>,
    /// A list of the documents of each file, and then of each inline patch. Keys are paths in this.
    pub content: Value,
}

impl OwnFiles {
    /// A generator's files need not be YAML.
    pub(super) fn open(paths: &[PathBuf]) -> Self {
        let files: Vec<_> = paths.iter().filter_map(|path| YamlFile::open(path).ok()).collect();
        let (mut inline, mut patches) = (Vec::new(), Vec::new());
        let contents: Vec<Value> = files.iter().map(|file| file.documents().into()).collect();
        for (index, content) in contents.iter().enumerate() {
            json::walk(content, &mut |path, value| {
                let is_patch = json::last_key(path) == "patch"
                    || path.get(1).and_then(Segment::key) == Some("patchesStrategicMerge");
                if let Some(patch) = value.as_str().filter(|_| is_patch).and_then(yaml_text::parse)
                {
                    inline.push((index, json::path_of(path)));
                    patches.push(Value::from(patch));
                }
            });
        }
        Self { files, inline, content: [contents, patches].concat().into() }
    }

    /// The fields' places in each resource or merge patch that could hold them. A patch that does not
    /// name the container is left alone, since naming it there would reorder the containers.
    pub(super) fn keys_to_add(&self, before: &Rendered, changes: &[&Change]) -> Candidates {
        let mut candidates = Candidates::new();
        let named: Vec<_> = changes.iter().map(|it| (*it, before.named(&it.field))).collect();
        for (unit, documents) in json::list(&self.content).iter().enumerate() {
            for (index, document) in json::list(documents).iter().enumerate() {
                let root = FieldPath::from_iter([unit, index].map(Segment::Index));
                let of_kind =
                    named.iter().filter(|(it, _)| document["kind"] == it.field.object.kind);
                candidates.extend(of_kind.filter_map(|(change, path)| {
                    Some((root.join(path.indexed_in(document)?.segments()), change.to.to_json()))
                }));
            }
        }
        candidates
    }

    /// The files that these markers are in. They are written as JSON, so that no anchor shares one.
    pub(super) fn marked(&self, marks: &[(FieldPath, Value)]) -> Vec<(&Path, Vec<u8>)> {
        let mut content = self.content.clone();
        for (key, marker) in marks {
            json::set(&mut content, key, marker.clone());
        }
        let as_json = |documents: &[Value]| match documents {
            [only] => only.to_string(),
            _ => documents.iter().map(|it| format!("---\n{it}\n")).collect::<Vec<_>>().concat(),
        };
        let contents = self.file_contents(&content, |_, documents| Some(as_json(documents)));
        let changed = contents.into_iter().flatten().zip(&self.files);
        changed
            .filter(|(content, file)| json::list(content) != file.documents())
            .map(|(content, file)| (file.path(), as_json(json::list(&content)).into_bytes()))
            .collect()
    }

    /// All the files, edited to hold `content`.
    pub(super) fn edited(&self, content: &Value) -> Result<Vec<YamlFile>, Error> {
        let contents = self.file_contents(content, yaml_text::rewrite).ok_or_else(|| {
            let files: BTreeSet<_> = self.inline.iter().map(|(file, _)| *file).collect();
            let names = files.into_iter().map(|file| self.files[file].path().display());
            Error::Embedded { place: refit_model::words::list(names) }
        })?;
        let mut files = self.files.clone();
        for (file, content) in files.iter_mut().zip(&contents) {
            file.rewrite(json::list(content))?;
        }
        Ok(files)
    }

    /// Each file's documents, with its changed inline patches turned back into text.
    fn file_contents(
        &self,
        content: &Value,
        to_text: impl Fn(&str, &[Value]) -> Option<String>,
    ) -> Option<Vec<Value>> {
        let (files, patches) = json::list(content).split_at(self.files.len());
        let (mut files, originals) = (files.to_vec(), &json::list(&self.content)[files.len()..]);
        for (((file, path), patch), original) in self.inline.iter().zip(patches).zip(originals) {
            if patch != original {
                let text = to_text(json::get(&files[*file], path).as_str()?, json::list(patch))?;
                json::set(&mut files[*file], path, text.into());
            }
        }
        Some(files)
    }
}
