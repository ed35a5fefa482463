//! `--write`: the flags, and the way from a plan's edits to the files that decide them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use refit_app::WriteBack;
use refit_client::{Api, ResourcePath};
use refit_model::plan::Finding;
use refit_model::snapshot::Snapshot;
use refit_model::source_edit::SourceEdit;
use refit_model::{Code, Kind, ObjectRef, resize};
use refit_writeback::{Destination, Error as Refused, Partial};
use serde_json::Value;

use crate::exit::{Error, Result};
use crate::output;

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
        let Some(destination) = self.destination(api).await? else { return Ok(None) };
        let mut edits: Vec<_> = edits.into_iter().collect();
        if let Some(api) = api {
            refit_app::recall_earlier_values(api, &mut edits).await?;
        }
        loop {
            match refit_writeback::prepare(&destination, &edits) {
                // The command did not name the autoscaler, so its source may be elsewhere.
                Err(Refused::NotFound { place, object, .. })
                    if object.kind == Kind::HorizontalPodAutoscaler.name() =>
                {
                    let own: Vec<_> = edits.extract_if(.., |edit| edit.object == object).collect();
                    let settings = spelled_out(&own);
                    output::progress(&format!(
                        "warning: {place} holds no {object}; before the new request is deployed, {settings}"
                    ));
                }
                files => return Ok(Some(Box::new(files.map_err(Error::bad_input)?))),
            }
        }
    }

    /// As [`Self::prepare`], but an object whose edits are refused does not keep the others from theirs.
    pub(crate) async fn prepare_each(
        &self,
        api: Option<&Api>,
        edits: BTreeMap<ObjectRef, Vec<SourceEdit>>,
    ) -> Result<(Option<Box<dyn WriteBack>>, Vec<Refusal>)> {
        let Some(destination) = self.destination(api).await? else { return Ok((None, Vec::new())) };
        let (objects, groups): (Vec<_>, Vec<_>) = edits.into_iter().unzip();
        let Partial { files, refusals } =
            refit_writeback::prepare_each(&destination, &groups).map_err(Error::bad_input)?;
        let refusal = |(index, why): (usize, Refused)| {
            let object = objects[index].clone();
            let is_absent = matches!(&why, Refused::NotFound { object: it, .. } if *it == object);
            let (message, fix) = match why {
                Refused::NotFound { place, hint, .. } if is_absent => {
                    (format!("it is not in {place}{hint}"), spelled_out(&groups[index]))
                }
                Refused::Unproved { problem, changes } => {
                    (problem.to_string(), format!("set by hand {}", changes.join(", ")))
                }
                Refused::SharedKey { place, fields, .. } => (
                    Refused::SideEffects { place, fields }.to_string(),
                    spelled_out(&groups[index]),
                ),
                other => (other.to_string(), spelled_out(&groups[index])),
            };
            Refusal {
                finding: Finding::new(Code::NotInSource, object, message).fix(fix),
                is_absent,
            }
        };
        Ok((Some(Box::new(files)), refusals.into_iter().map(refusal).collect()))
    }

    async fn destination(&self, api: Option<&Api>) -> Result<Option<Destination>> {
        let Some(path) = &self.write else { return Ok(None) };
        let mut destination = Destination {
            path: path.clone(),
            chart: self.chart.clone(),
            chart_version: self.chart_version.clone(),
            values: self.values.clone(),
            release: self.release.clone(),
            ..Destination::default()
        };
        if let Some(api) = api {
            read_capabilities(api, &mut destination).await?;
        }
        Ok(Some(destination))
    }
}

/// Why the files cannot take one object's edits. The finding's fix is the edit to make by hand.
pub(crate) struct Refusal {
    pub finding: Finding,
    /// The files do not have the object at all.
    pub is_absent: bool,
}

/// The edits of the autoscalers whose targets the change moves.
pub(crate) fn hpa_edits(snapshot: &Snapshot, change: &resize::Change) -> Vec<SourceEdit> {
    let (namespace, all) = (&change.object.namespace, change.autoscalers.iter());
    all.flat_map(|it| refit_planner::resize::hpa_edits(snapshot, namespace, &it.name, &it.targets))
        .collect()
}

fn spelled_out(edits: &[SourceEdit]) -> String {
    let each = edits
        .iter()
        .map(|SourceEdit { object, path, to, .. }| format!("{path} of {object} to {to}"));
    format!("set by hand {}", each.collect::<Vec<_>>().join(", "))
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
