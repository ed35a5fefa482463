//! Finds where a user's files decide the fields that a plan changes, and edits them there.
//!
//! Nothing is rendered here: that is left to the user's own helm and kustomize. The place is found by
//! rendering with marker values. An edit is proved by rendering before and after it, when exactly the
//! intended fields must differ. Rendered objects and values may hold secrets, so errors name only
//! objects, paths and the values that are being changed.

mod error;
mod helm;
mod json;
mod kustomize;
mod manifests;
mod partial;
mod probe;
mod program;
mod rendered;
mod scratch;
mod stable_lines;

use std::path::{Path, PathBuf};

use refit_files::ManifestEdit;
use refit_model::source_edit::SourceEdit;

pub use self::error::Error;
use self::kustomize::Overlay;
pub use self::kustomize::build;
use self::manifests::Manifests;
pub use self::partial::{Partial, prepare_each};
pub use self::program::Programs;
use self::rendered::{Change, Rendered};

/// Where the edits go, and how to render what is there.
#[derive(Debug, Clone, Default)]
pub struct Destination {
    /// A manifest, a folder of them, a Kustomize folder, or with `chart` a values file.
    pub path: PathBuf,
    /// A folder, an archive, or a reference that `helm pull` takes.
    pub chart: Option<String>,
    pub chart_version: Option<String>,
    /// The release's values files in order. `path` comes last unless it is among them.
    pub values: Vec<PathBuf>,
    pub release: Option<String>,
    /// What a chart sees as its `.Capabilities`. Helm's defaults stand in for what is not known.
    pub kube_version: Option<String>,
    pub api_versions: Vec<String>,
    pub programs: Programs,
}

/// Files that yield objects.
trait Source {
    fn rendered(&self) -> &Rendered;

    /// Edits the files so that exactly these fields change.
    fn edit(&self, changes: &[Change]) -> Result<ManifestEdit, Error>;
}

/// The proved edits, not yet saved. Either all can be made, or none is.
pub fn prepare(to: &Destination, edits: &[SourceEdit]) -> Result<ManifestEdit, Error> {
    if let Some(folder) = kustomize::folder_of(&to.path) {
        return edit_source(&Overlay::open(folder, None, &to.programs)?, to, edits);
    }
    if to.path.join("Chart.yaml").is_file() {
        return Err(Error::IsChart(to.path.clone()));
    }
    let manifests = Manifests::open(&to.path)?;
    if let Some(chart) = chart_of_values(to, &manifests) {
        return helm::edit_values_file(to, chart, edits);
    }
    let refusal = match edit_source(&manifests, to, edits) {
        Err(refusal @ (Error::NotFound { .. } | Error::NotLive { .. })) => refusal,
        result => return result,
    };
    // A patch has the name from before its overlay's prefix, and only some of the fields.
    match kustomize::folder_of(parent_of(&to.path)).filter(|_| to.path.is_file()) {
        Some(folder) => Overlay::open(folder, Some(&to.path), &to.programs)
            .and_then(|overlay| edit_source(&overlay, to, edits))
            .or(Err(refusal)),
        None => Err(refusal),
    }
}

/// The chart, if the destination is a values file.
fn chart_of_values<'a>(to: &'a Destination, manifests: &Manifests) -> Option<&'a str> {
    let is_values = to.path.is_file() && !manifests.rendered().objects().any(helm::is_release);
    to.chart.as_deref().filter(|_| is_values)
}

/// An object that the source does not hold may come from a Helm release that it does.
fn edit_source(
    source: &dyn Source,
    to: &Destination,
    edits: &[SourceEdit],
) -> Result<ManifestEdit, Error> {
    let rendered = source.rendered();
    let (own, others): (Vec<_>, Vec<_>) = edits.iter().partition(|edit| rendered.holds(edit));
    let mut changes = rendered.changes_for(&own)?;
    changes.extend(helm::edit_releases(rendered, to, &others)?);
    source.edit(&changes).map_err(|problem| problem.spelling_out(edits))
}

fn parent_of(file: &Path) -> &Path {
    file.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}

/// The top of the Git checkout that holds `path`.
fn repository_of(path: &Path) -> Option<PathBuf> {
    let path = path.canonicalize().ok()?;
    path.ancestors().find(|folder| folder.join(".git").exists()).map(Path::to_owned)
}
