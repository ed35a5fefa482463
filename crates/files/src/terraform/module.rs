//! A root module: its parsed files, and the checks that nothing outside them affects an edit.

use std::path::{Path, PathBuf};

use super::folder::{self, Role};
use super::syntax::{Block, Document, Reference, Value};
use super::{hcl, json};
use crate::Error;
use crate::edited_file::EditedFile;
use crate::source::{line_at, newline_of};

/// How far up to look for a module that calls this one, as from `modules/azure/aks`.
const CALLER_DEPTH: usize = 3;

/// Why an edit is not safe. It names things, but never quotes a value.
pub(super) struct Blocker {
    pub place: String,
    pub reason: String,
}

pub(super) struct Module {
    pub dir: PathBuf,
    /// In order of precedence, lowest first.
    pub files: Vec<File>,
}

pub(super) struct File {
    /// Its position in the module.
    pub index: usize,
    pub role: Role,
    pub contents: EditedFile,
    pub document: Document,
}

impl Module {
    pub(super) fn read(dir: &Path) -> Result<Self, Error> {
        let files = folder::files(dir)?.into_iter().enumerate();
        let files = files.map(|(index, (role, path))| File::read(index, role, &path));
        Ok(Self { dir: dir.to_owned(), files: files.collect::<Result<_, _>>()? })
    }

    pub(super) fn check_supported(&self) -> Result<(), Blocker> {
        for file in &self.files {
            if file.role == Role::Unsupported {
                let reason =
                    ".tf.json and .tofu files are not read, and may define or use the pool";
                return Err(file.blocker(0, reason));
            }
            let is_harmless = |block: &&Block| matches!(&*block.kind, "terraform" | "provider");
            if file.role == Role::Override
                && let Some(block) = file.blocks().find(|block| !is_harmless(block))
            {
                let reason = "an override file may replace what the other files say";
                return Err(file.blocker(block.span.start, reason));
            }
        }
        self.caller().map_or(Ok(()), Err)
    }

    /// The top-level blocks of this kind whose labels begin with these.
    pub(super) fn blocks(&self, kind: &str, labels: &[&str]) -> Vec<(&File, &Block)> {
        let all = self.files.iter().flat_map(|file| file.blocks().map(move |block| (file, block)));
        all.filter(|(_, block)| block.is(kind, labels)).collect()
    }

    pub(super) fn references(&self) -> impl Iterator<Item = (&File, &Reference)> {
        self.files
            .iter()
            .flat_map(|file| file.document.references.iter().map(move |found| (file, found)))
    }

    pub(super) fn into_contents(self) -> Vec<EditedFile> {
        self.files.into_iter().map(|file| file.contents).collect()
    }

    fn caller(&self) -> Option<Blocker> {
        let dir = self.dir.canonicalize().ok()?;
        let calls_us = |from: &Path, block: &Block| {
            block.kind == "module"
                && matches!(block.body.get("source").map(|node| &node.value), Some(Value::Text(source))
                    if from.join(source).canonicalize().is_ok_and(|called| called == dir))
        };
        dir.ancestors().skip(1).take(CALLER_DEPTH).find_map(|above| {
            folder::configuration_in(above).find_map(|path| {
                let file = File::read(0, Role::Configuration, &path).ok()?;
                let call = file.blocks().find(|block| calls_us(above, block))?;
                let reason = "the folder is a module called from here, so its values come from \
                              the caller and it cannot hold an import";
                Some(file.blocker(call.span.start, reason))
            })
        })
    }
}

impl File {
    fn read(index: usize, role: Role, path: &Path) -> Result<Self, Error> {
        let mut file =
            Self { index, role, contents: EditedFile::open(path)?, document: Document::default() };
        file.parse()?;
        Ok(file)
    }

    pub(super) fn parse(&mut self) -> Result<(), Error> {
        if self.role != Role::Unsupported {
            let parse = if self.is_json() { json::parse } else { hcl::parse };
            self.document = parse(&self.contents.edited)?;
        }
        Ok(())
    }

    pub(super) fn is_json(&self) -> bool {
        self.contents.path.extension().is_some_and(|extension| extension == "json")
    }

    pub(super) fn text(&self) -> &str {
        &self.contents.edited.text
    }

    pub(super) fn newline(&self) -> &'static str {
        newline_of(self.text())
    }

    pub(super) fn place(&self, offset: usize) -> String {
        let line = line_at(self.text(), offset);
        format!("{}:{line}", self.contents.edited.name)
    }

    pub(super) fn blocker(&self, offset: usize, reason: impl Into<String>) -> Blocker {
        Blocker { place: self.place(offset), reason: reason.into() }
    }

    fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.document.body.blocks.iter()
    }
}
