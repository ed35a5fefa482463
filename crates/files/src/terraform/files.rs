//! The files that have been read, each once, with their unsaved edits.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::syntax::{Document, FileId, Location};
use super::{data, native};
use crate::Error;
use crate::edited_file::EditedFile;
use crate::source::line_at;
use crate::splice::{self, Splice};

/// Why an edit is not safe. It names things, but never quotes a value.
#[derive(Clone)]
pub(super) struct Blocker {
    pub at: Option<Location>,
    pub reason: String,
}

impl Blocker {
    pub(super) fn at(at: Location, reason: impl Into<String>) -> Self {
        Self { at: Some(at), reason: reason.into() }
    }
}

/// New text for a stretch of a file.
pub(super) type Replacement = (Location, String);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Hcl,
    Json,
    Yaml,
}

impl Format {
    pub(super) fn of(path: &Path) -> Self {
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("json") => Self::Json,
            Some("yaml" | "yml") => Self::Yaml,
            _ => Self::Hcl,
        }
    }
}

pub(super) struct File {
    pub path: PathBuf,
    pub format: Format,
    pub document: Rc<Document>,
    /// Some folder has it as a link, so folders that were not searched may have it too.
    pub is_linked: bool,
    contents: EditedFile,
}

#[derive(Default)]
pub(super) struct Files {
    files: Vec<File>,
    by_path: BTreeMap<PathBuf, FileId>,
}

/// The files as they were before [`Files::apply`].
pub(super) struct Undo(Vec<(FileId, String, Rc<Document>)>);

impl Files {
    pub(super) fn open(&mut self, given: &Path) -> Result<FileId, Error> {
        let path = canonical(given)?;
        let is_linked = given.is_symlink() && given.parent() != path.parent();
        let id = if let Some(&id) = self.by_path.get(&path) {
            id
        } else {
            let (id, format) = (self.files.len(), Format::of(given));
            let contents = EditedFile::open(shown(&path))?;
            let document = parse(id, format, &contents)?;
            self.by_path.insert(path.clone(), id);
            self.files.push(File { path, format, document, is_linked, contents });
            id
        };
        self.files[id].is_linked |= is_linked;
        Ok(id)
    }

    /// Like `main.tf:12`.
    pub(super) fn place(&self, at: Location) -> String {
        let file = &self[at.file];
        format!("{}:{}", shown(&file.path).display(), line_at(file.text(), at.start))
    }

    pub(super) fn text_at(&self, at: Location) -> &str {
        self[at.file].text().get(at.range()).unwrap_or_default()
    }

    /// `None`, with nothing changed, if a file would no longer parse.
    pub(super) fn apply(&mut self, replacements: &[Replacement]) -> Option<Undo> {
        let mut undo = Undo(Vec::new());
        for id in replacements.iter().map(|(at, _)| at.file).collect::<BTreeSet<_>>() {
            let own = replacements.iter().filter(|(at, _)| at.file == id);
            let mut splices: Vec<_> =
                own.map(|(at, text)| Splice { range: at.range(), text: text.clone() }).collect();
            splices.sort_by_key(|splice| splice.range.start);
            let file = &mut self.files[id];
            undo.0.push((id, file.text().to_owned(), Rc::clone(&file.document)));
            if file.splice(id, &splices).is_none() {
                self.revert(undo);
                return None;
            }
        }
        Some(undo)
    }

    pub(super) fn revert(&mut self, undo: Undo) {
        for (id, text, document) in undo.0 {
            (self.files[id].contents.edited.text, self.files[id].document) = (text, document);
        }
    }

    /// The `wanted` files, with `first` ahead of the others.
    pub(super) fn into_contents(
        self,
        wanted: &BTreeSet<FileId>,
        first: Option<FileId>,
    ) -> Vec<EditedFile> {
        let all = self.files.into_iter().enumerate();
        let mut files: Vec<_> = all.filter(|(id, _)| wanted.contains(id)).collect();
        files.sort_by_key(|(id, _)| Some(*id) != first);
        files.into_iter().map(|(_, file)| file.contents).collect()
    }
}

impl std::ops::Index<FileId> for Files {
    type Output = File;

    fn index(&self, id: FileId) -> &File {
        &self.files[id]
    }
}

impl File {
    pub(super) fn text(&self) -> &str {
        &self.contents.edited.text
    }

    fn splice(&mut self, id: FileId, splices: &[Splice]) -> Option<()> {
        let splices: Vec<_> = splices.iter().collect();
        self.contents.edited.text = splice::apply(self.text(), &splices)?.text;
        self.document = parse(id, self.format, &self.contents).ok()?;
        Some(())
    }
}

fn parse(id: FileId, format: Format, contents: &EditedFile) -> Result<Rc<Document>, Error> {
    let parse = match format {
        Format::Hcl => native::parse,
        Format::Json => data::parse_json,
        Format::Yaml => data::parse_yaml,
    };
    parse(id, &contents.edited).map(Rc::new)
}

pub(super) fn canonical(path: &Path) -> Result<PathBuf, Error> {
    path.canonicalize().map_err(|error| Error::unreadable(path.display(), &error))
}

/// Relative to the working folder, if it lies below that.
pub(super) fn shown(path: &Path) -> &Path {
    let here = env::current_dir().and_then(|here| here.canonicalize());
    match here.ok().and_then(|here| path.strip_prefix(here).ok()) {
        Some(relative) if relative.as_os_str().is_empty() => Path::new("."),
        relative => relative.unwrap_or(path),
    }
}
