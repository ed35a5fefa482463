//! `--write`: the flags, and the way from a plan's edits to the files that decide them.

use std::path::{Path, PathBuf};

use refit_app::WriteBack;
use refit_client::Api;
use refit_files::ManifestEdit;
use refit_model::source_edit::{FieldValue, SourceEdit};

use crate::exit::{Error, Result};

/// For every command whose change belongs in a manifest, an overlay or Helm values.
#[derive(clap::Args)]
pub(crate) struct WriteFlags {
    /// Also make the change in this manifest, leaving the rest of the file as it is
    #[arg(long, value_name = "FILE")]
    write: Option<PathBuf>,
}

impl WriteFlags {
    pub(crate) fn path(&self) -> Option<&Path> {
        self.write.as_deref()
    }

    /// Finds and proves the edits, and saves nothing. `None` without `--write`.
    #[expect(clippy::unused_async, reason = "rendering a chart will ask the cluster")]
    pub(crate) async fn prepare(
        &self,
        _api: Option<&Api>,
        edits: impl IntoIterator<Item = SourceEdit>,
    ) -> Result<Option<Box<dyn WriteBack>>> {
        let Some(path) = &self.write else { return Ok(None) };
        let mut files = ManifestEdit::open(path)?;
        for SourceEdit { object, path, to, .. } in edits {
            let FieldValue::Quantity(amount) = to else {
                return Err(Error::bad_input(format!("--write cannot set {path} of {object}")));
            };
            files.set(&object, &path, amount, &path.to_string())?;
        }
        Ok(Some(Box::new(files)))
    }
}
