//! A file with unsaved edits: its diff, and saving it with its owner, links and permissions intact.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::source::Source;
use crate::{Error, diff};

/// The bytes of a file before and after an edit.
pub struct FileChange {
    pub path: PathBuf,
    /// `None` for a new file.
    pub before: Option<Vec<u8>>,
    pub after: Vec<u8>,
}

#[derive(Clone)]
pub(crate) struct EditedFile {
    pub path: PathBuf,
    original: String,
    pub edited: Source,
}

impl EditedFile {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        let edited = Source::read(path)?;
        Ok(Self { path: path.to_owned(), original: edited.text.clone(), edited })
    }

    pub(crate) fn diff(&self) -> String {
        self.diff_with_headings(&|_| None)
    }

    pub(crate) fn diff_with_headings(&self, heading: diff::Heading) -> String {
        diff::unified(&self.edited.name, &self.original, &self.edited.text, heading)
    }

    pub(crate) fn is_changed(&self) -> bool {
        self.edited.text != self.original
    }

    pub(crate) fn change(&self) -> Option<FileChange> {
        self.is_changed().then(|| FileChange {
            path: self.path.clone(),
            before: Some(self.edited.with_text(self.original.clone()).to_bytes()),
            after: self.edited.to_bytes(),
        })
    }

    /// Writes the new content beside the file, so that a full disk shows before any file is touched.
    fn stage(&self) -> io::Result<Staged> {
        let path = fs::canonicalize(&self.path)?;
        let (content, metadata) = (self.edited.to_bytes(), fs::metadata(&path)?);
        let mut copy = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        copy.write_all(&content)?;
        if !can_replace(copy.as_file(), &metadata) {
            return Ok(Staged::Overwrite(File::options().write(true).open(path)?, content));
        }
        copy.as_file().set_permissions(metadata.permissions())?;
        copy.as_file().sync_all()?;
        Ok(Staged::Rename(copy, path))
    }

    fn unwritable(&self, error: &io::Error) -> Error {
        self.edited.error(None, format!("cannot be written: {error}"))
    }
}

enum Staged {
    Rename(NamedTempFile, PathBuf),
    /// For a file that would lose its owner or its other hard links by a rename.
    Overwrite(File, Vec<u8>),
}

impl Staged {
    fn commit(self) -> io::Result<()> {
        match self {
            Self::Rename(copy, path) => copy.persist(path).map(drop).map_err(|failed| failed.error),
            Self::Overwrite(mut file, content) => {
                file.write_all(&content)?;
                file.set_len(content.len() as u64)?;
                file.sync_all()
            }
        }
    }
}

/// Gives the copy the original's owner, if that is allowed and the original has no other name.
#[cfg(unix)]
fn can_replace(copy: &File, original: &Metadata) -> bool {
    use std::os::unix::fs::{MetadataExt, fchown};
    original.nlink() == 1 && fchown(copy, Some(original.uid()), Some(original.gid())).is_ok()
}

#[cfg(not(unix))]
fn can_replace(_copy: &File, _original: &Metadata) -> bool {
    false
}

/// Saves each changed file. None is touched until all are staged, or if any file, edited or not, has
/// changed on disk since it was read.
pub(crate) fn save_all(files: &[EditedFile]) -> Result<(), Error> {
    if !files.iter().any(EditedFile::is_changed) {
        return Ok(());
    }
    for file in files {
        if Source::read(&file.path)?.text != file.original {
            let message = "it has changed since it was read; run the command again";
            return Err(file.edited.error(None, message));
        }
    }
    let mut staged = Vec::new();
    for file in files.iter().filter(|file| file.is_changed()) {
        staged.push((file, file.stage().map_err(|error| file.unwritable(&error))?));
    }
    for (file, staged) in staged {
        staged.commit().map_err(|error| file.unwritable(&error))?;
    }
    Ok(())
}
