//! Copies of the user's files, in which markers and unsaved edits are rendered.

use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

use crate::Error;

/// Only the user may read it, as the copies may hold secrets.
pub(crate) fn folder() -> Result<TempDir, Error> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.prefix("refit-").tempdir().map_err(Error::io(std::env::temp_dir()))
}

/// The files in a folder and all below it, but for those of Git. Links are followed, as Helm does.
pub(crate) fn files_below(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.is_file() {
            files.push(path);
        } else if path.is_dir() && !path.ends_with(".git") && !is_loop(&path)? {
            files.extend(files_below(&path)?);
        }
    }
    files.sort();
    Ok(files)
}

fn is_loop(folder: &Path) -> io::Result<bool> {
    let target = folder.canonicalize()?;
    Ok(folder.ancestors().skip(1).any(|above| above.canonicalize().is_ok_and(|it| it == target)))
}

/// Makes the file's folder too. The copy is writable, even if the original is not.
pub(crate) fn copy(from: &Path, to: &Path) -> Result<(), Error> {
    write(to, fs::read(from).map_err(Error::io(from))?)
}

pub(crate) fn write(file: &Path, content: impl AsRef<[u8]>) -> Result<(), Error> {
    let folder = crate::parent_of(file);
    fs::create_dir_all(folder).and_then(|()| fs::write(file, content)).map_err(Error::io(file))
}

/// Does nothing if something is there already.
pub(crate) fn link(target: &Path, link: &Path) -> io::Result<()> {
    if link.exists() {
        return Ok(());
    }
    fs::create_dir_all(crate::parent_of(link))?;
    #[cfg(unix)]
    return std::os::unix::fs::symlink(target, link);
    #[cfg(not(unix))]
    return fs::copy(target, link).map(drop);
}
