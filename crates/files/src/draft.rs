//! Edited copies of files: how they differ, and how they are saved.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::source::Source;
use crate::{Error, diff};

pub(crate) struct Draft {
    pub path: PathBuf,
    original: String,
    pub edited: Source,
}

impl Draft {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        let edited = Source::read(path)?;
        Ok(Self { path: path.to_owned(), original: edited.text.clone(), edited })
    }

    pub(crate) fn diff(&self) -> String {
        diff::unified(&self.edited.name, &self.original, &self.edited.text)
    }

    pub(crate) fn is_changed(&self) -> bool {
        self.edited.text != self.original
    }

    /// Writes the new content beside the file, so that a full disk shows before any file is touched.
    fn stage(&self) -> io::Result<Staged> {
        let path = fs::canonicalize(&self.path)?;
        let (content, metadata) =
            (self.edited.encoding.encode(&self.edited.text), fs::metadata(&path)?);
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
    /// For a file that a rename would part from its owner or its other hard links.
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

/// Saves each changed file, and keeps its links, owner and permissions. None is touched until all are
/// staged. The unchanged ones are checked too: the edit rests on them.
pub(crate) fn save_all(drafts: &[Draft]) -> Result<(), Error> {
    if !drafts.iter().any(Draft::is_changed) {
        return Ok(());
    }
    for draft in drafts {
        if Source::read(&draft.path)?.text != draft.original {
            let message = "it has changed since it was read; run the command again";
            return Err(draft.edited.error(None, message));
        }
    }
    let mut staged = Vec::new();
    for draft in drafts.iter().filter(|draft| draft.is_changed()) {
        staged.push((draft, draft.stage().map_err(|error| draft.unwritable(&error))?));
    }
    for (draft, file) in staged {
        file.commit().map_err(|error| draft.unwritable(&error))?;
    }
    Ok(())
}
