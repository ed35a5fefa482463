//! `--write`: the flags, and the way from a plan's edits to the files that decide them.

use std::path::{Path, PathBuf};

use refit_app::WriteBack;
use refit_client::{Api, ResourcePath};
use refit_model::source_edit::SourceEdit;
use refit_writeback::Destination;
use serde_json::Value;

use crate::exit::{Error, Result};

/// For every command whose change belongs in a manifest, an overlay or Helm values.
#[derive(clap::Args)]
pub(crate) struct WriteFlags {
    /// Also make the change in this manifest or folder of them, Kustomize folder, or with --chart Helm values file
    #[arg(long, value_name = "PATH")]
    write: Option<PathBuf>,
    /// The chart that the values are for: a folder, an archive, REPO/NAME or an oci:// address
    #[arg(long, value_name = "CHART", requires = "write")]
    chart: Option<String>,
    /// The version of a chart in a repository [default: the one that is deployed]
    #[arg(long, value_name = "VERSION", requires = "write")]
    chart_version: Option<String>,
    /// The release's other values files, in order; may be repeated. That of --write is last unless it is among them
    #[arg(long, value_name = "FILE", requires = "write")]
    values: Vec<PathBuf>,
    /// The name of the Helm release of the values file [default: from the object's labels]
    #[arg(long, value_name = "NAME", requires = "chart")]
    release: Option<String>,
}

impl WriteFlags {
    pub(crate) fn path(&self) -> Option<&Path> {
        self.write.as_deref()
    }

    /// Finds and proves the edits, and saves nothing. `None` without `--write`.
    pub(crate) async fn prepare(
        &self,
        api: Option<&Api>,
        edits: impl IntoIterator<Item = SourceEdit>,
    ) -> Result<Option<Box<dyn WriteBack>>> {
        let Some(path) = &self.write else { return Ok(None) };
        let mut edits: Vec<_> = edits.into_iter().collect();
        let mut destination = Destination {
            path: path.clone(),
            chart: self.chart.clone(),
            chart_version: self.chart_version.clone(),
            values: self.values.clone(),
            release: self.release.clone(),
            ..Destination::default()
        };
        if let Some(api) = api {
            refit_app::recall_earlier_values(api, &mut edits).await?;
            read_capabilities(api, &mut destination).await?;
        }
        let files = refit_writeback::prepare(&destination, &edits).map_err(Error::bad_input)?;
        Ok(Some(Box::new(files)))
    }
}

/// Charts render differently, or refuse to, by the cluster's version and APIs.
async fn read_capabilities(api: &Api, destination: &mut Destination) -> Result<()> {
    let version: Value = api.get(&ResourcePath::of("/version")).await?;
    destination.kube_version = version["gitVersion"].as_str().map(str::to_owned);
    let apis: Value = api.get(&ResourcePath::of("/apis")).await?;
    let groups = apis["groups"].as_array().into_iter().flatten();
    let versions = groups.filter_map(|group| group["versions"].as_array()).flatten();
    destination.api_versions =
        versions.filter_map(|it| it["groupVersion"].as_str()).map(str::to_owned).collect();
    Ok(())
}
