//! Edits a user's manifests, kustomizations and Helm values, keeping every other byte.

use std::path::Path;

use refit_model::manifest::{FieldPath, Segment};
use serde_json::Value;

use crate::edited_file::{self, EditedFile, FileChange};
use crate::source::{Source, line_at};
use crate::yaml::{self, Node};
use crate::{Error, documents};

/// A YAML or JSON file, with any unsaved edits.
#[derive(Clone)]
pub struct YamlFile {
    file: EditedFile,
    documents: Vec<Value>,
}

impl YamlFile {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = EditedFile::open(path)?;
        Ok(Self { documents: values_of(&file.edited)?, file })
    }

    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// With aliases and merge keys expanded. An empty document is null.
    pub fn documents(&self) -> &[Value] {
        &self.documents
    }

    /// Makes the file mean `documents`, by changing only the values that differ.
    pub fn rewrite(&mut self, documents: &[Value]) -> Result<(), Error> {
        let source = &self.file.edited;
        if documents == self.documents {
            return Ok(());
        }
        if self.documents.iter().any(|document| document["sops"]["mac"].is_string()) {
            return Err(source.error(None, "is encrypted with SOPS, so only `sops` can edit it"));
        }
        let Some(edited) = yaml::rewrite(source, documents) else {
            let message = "this cannot be edited without changing something else, as with an \
                           anchor or a merge key; spell the values out";
            return Err(source.error(self.first_line_to_change(documents), message));
        };
        (self.documents, self.file.edited) = (values_of(&edited)?, edited);
        Ok(())
    }

    /// The edited content, in the file's own encoding.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.file.edited.to_bytes()
    }

    fn first_line_to_change(&self, documents: &[Value]) -> Option<usize> {
        let roots = yaml::parse(&self.file.edited).ok()?;
        let index = self.documents.iter().zip(documents).position(|(old, new)| old != new)?;
        let node = first_difference(roots.get(index)?, &self.documents[index], &documents[index]);
        Some(line_at(&self.file.edited.text, node.span.start))
    }

    /// Each hunk is headed by the path of what it changes, as it has no context lines.
    fn diff(&self) -> String {
        if !self.file.is_changed() {
            return String::new();
        }
        let text = &self.file.edited.text;
        let roots = yaml::parse(&self.file.edited).unwrap_or_default();
        let starts: Vec<usize> =
            [0].into_iter().chain(text.match_indices('\n').map(|(end, _)| end + 1)).collect();
        self.file.diff_with_headings(&|lines| {
            let start_of = |line| starts.get(line).copied().unwrap_or(text.len());
            let bytes = start_of(lines.start)..start_of(lines.end);
            let root = roots.iter().find(|root| root.span.end > bytes.start);
            root.map(|root| FieldPath::from_iter(path_to(root, &bytes)).to_string())
        })
    }
}

fn values_of(source: &Source) -> Result<Vec<Value>, Error> {
    Ok(yaml::parse(source)?.into_iter().map(Node::into_value).collect())
}

/// The deepest node that is written in place, on the way to the first value that differs.
fn first_difference<'a>(node: &'a Node, old: &Value, new: &Value) -> &'a Node {
    let entries = node
        .entries()
        .iter()
        .filter_map(|entry| entry.name().map(|key| (&entry.value, &old[key], &new[key])));
    let items = node.items().iter().enumerate().map(|(at, item)| (item, &old[at], &new[at]));
    let differing = entries.chain(items).find(|(_, old, new)| old != new);
    differing.map_or(node, |(child, old, new)| first_difference(child, old, new))
}

/// The path of the smallest value that holds all of `node` within these bytes.
fn path_to(node: &Node, bytes: &std::ops::Range<usize>) -> Vec<Segment> {
    let entries = node.entries().iter().filter_map(|entry| {
        Some((Segment::Key(entry.name()?.to_owned()), entry.key_span.start, &entry.value))
    });
    let items = node.items().iter().enumerate().map(|(index, item)| {
        let name = item.text_at(&["name"]).or(item.text_at(&["metadata", "name"]));
        let segment = name.map_or(Segment::Index(index), |it| Segment::NamedItem(it.to_owned()));
        (segment, item.span.start, item)
    });
    let mut within = (entries.chain(items))
        .filter(|(_, start, child)| *start < bytes.end && child.span.end > bytes.start);
    match (within.next(), within.next()) {
        (Some((segment, _, child)), None) => [vec![segment], path_to(child, bytes)].concat(),
        _ => Vec::new(),
    }
}

/// Edited files that are shown and saved together.
pub struct ManifestEdit {
    diff: String,
    files: Vec<EditedFile>,
}

/// Files that were only read may be included. Nothing is saved if one of them has changed since.
impl FromIterator<YamlFile> for ManifestEdit {
    fn from_iter<I: IntoIterator<Item = YamlFile>>(files: I) -> Self {
        let (diff, files) = files.into_iter().map(|file| (file.diff(), file.file)).unzip();
        Self { diff, files }
    }
}

impl ManifestEdit {
    /// A unified diff. It shows no other value of the files, as any may be a secret.
    pub fn diff(&self) -> String {
        self.diff.clone()
    }

    pub fn changes(&self) -> Vec<FileChange> {
        self.files.iter().filter_map(EditedFile::change).collect()
    }

    /// Each file keeps its links, owner and permissions.
    pub fn save(&self) -> Result<(), Error> {
        edited_file::save_all(&self.files)
    }
}

/// YAML that is not a file: a string within one, or what a program printed.
pub mod yaml_text {
    use super::{Error, Source, Value, documents, values_of, yaml};

    /// `None` if it is not valid YAML.
    pub fn parse(text: &str) -> Option<Vec<Value>> {
        values_of(&Source::of_text(text)).ok()
    }

    /// As [`super::YamlFile::rewrite`].
    pub fn rewrite(text: &str, documents: &[Value]) -> Option<String> {
        yaml::rewrite(&Source::of_text(text), documents).map(|edited| edited.text)
    }

    /// Its objects, with lists unwrapped. `name` stands for the text in an error.
    pub fn objects(name: &str, text: &str) -> Result<Vec<Value>, Error> {
        let mut source = Source::of_text(text);
        name.clone_into(&mut source.name);
        Ok(documents::objects(&source)?.collect())
    }
}
