//! The file of `--report`. A reader of it sees the old page or the new one, and never a part.

use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::exit::{Error, Result};
use crate::flags::SourceFlags;
use crate::output;

pub(crate) struct ReportFile<'a> {
    /// As the user wrote it.
    name: &'a Path,
    /// With links followed, so that they are not replaced.
    path: PathBuf,
}

impl<'a> ReportFile<'a> {
    /// Fails if the file could not be written, so that a typo does not cost the whole run.
    pub(crate) fn prepare(name: Option<&'a Path>, input: &SourceFlags) -> Result<Option<Self>> {
        let Some(name) = name else { return Ok(None) };
        let resolve = |path: &Path| fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let file = Self { name, path: resolve(name) };
        if name == "-" {
            return Err(Error::bad_input("--report needs the name of a file, like report.html"));
        }
        if input.from.as_deref().map(resolve).as_ref() == Some(&file.path) {
            return Err(Error::bad_input(format!(
                "{} is the snapshot; give --report another name",
                name.display()
            )));
        }
        if file.path.is_dir() || name.to_string_lossy().ends_with(std::path::is_separator) {
            return Err(file.unwritable(&"it is a folder"));
        }
        if !file.folder().is_dir() {
            return Err(file.unwritable(&"its folder does not exist"));
        }
        if !file.is_stream() {
            // The whole error would name the temporary file.
            file.stage().map_err(|error| file.unwritable(&error.kind()))?;
        }
        Ok(Some(file))
    }

    pub(crate) fn write(&self, page: &str) -> Result<()> {
        let written =
            if self.is_stream() { fs::write(&self.path, page) } else { self.replace(page) };
        written.map_err(|error| self.unwritable(&error))
    }

    pub(crate) fn announce(&self) {
        output::progress(&format!("Wrote {}.", self.name.display()));
    }

    /// A pipe or a device, which a rename would destroy.
    fn is_stream(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|metadata| !metadata.is_file())
    }

    fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
    }

    /// An empty file beside the report, with the permissions that any new file gets.
    fn stage(&self) -> io::Result<NamedTempFile> {
        tempfile::Builder::new().make_in(self.folder(), |path| fs::File::create_new(path))
    }

    fn replace(&self, page: &str) -> io::Result<()> {
        let mut copy = self.stage()?;
        if let Ok(metadata) = fs::metadata(&self.path) {
            copy.as_file().set_permissions(metadata.permissions())?;
        }
        copy.write_all(page.as_bytes())?;
        copy.as_file().sync_all()?;
        copy.persist(&self.path).map(drop).map_err(|failed| failed.error)
    }

    fn unwritable(&self, error: &dyn Display) -> Error {
        Error::failed(format!("{} cannot be written: {error}", self.name.display()))
    }
}
