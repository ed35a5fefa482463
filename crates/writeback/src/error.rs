//! Why an edit is refused. No message quotes a file, a rendered object or what a renderer printed.

use std::io;
use std::path::PathBuf;

use refit_model::manifest::FieldPath;
use refit_model::source_edit::SourceEdit;
use refit_model::{ObjectRef, words};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] refit_files::Error),
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{}: is a chart; name its values file with --write, and the chart with --chart", .0.display())]
    IsChart(PathBuf),
    #[error("{}: is not a values file of the release; name one that `helm upgrade -f` gets, or the chart's own values.yaml", .0.display())]
    NotValues(PathBuf),
    #[error("{}: the chart fits the releases {}; say whose values these are with -n or --release", path.display(), words::list(names))]
    Releases { path: PathBuf, names: Vec<String> },
    #[error("{}: holds no kustomization.yaml", .0.display())]
    NoKustomization(PathBuf),
    #[error("{program} could not be run: {source}; install it, and put it on PATH")]
    Program { program: String, source: io::Error },
    #[error("`{command}` failed{detail}")]
    Failed { command: String, detail: String },
    #[error("{place}: holds no {object}{}{hint}", in_namespace(object))]
    NotFound { place: String, object: ObjectRef, hint: &'static str },
    #[error("{place}: holds {object} twice; name only the one that is deployed here")]
    Twice { place: String, object: ObjectRef },
    #[error("{place}: {object} has no {path} here")]
    NoItem { place: String, object: ObjectRef, path: FieldPath },
    #[error(
        "{place}: does not decide {field}: it gives {given}, but the cluster has {live}. Name the \
         overlay or all the values files that are deployed. If the file is only behind the cluster, \
         bring it up to date first"
    )]
    NotLive { place: String, field: String, given: String, live: String },
    #[error("{release}: its chart is not to be found from here; name it with --chart")]
    NoChart { release: ObjectRef },
    #[error(
        "{release}: it also takes values from {from}, which is not here; give all such values with --values"
    )]
    NoValues { release: ObjectRef, from: String },
    #[error(
        "{place}: YAML within a string there cannot be edited without changing something else, as with an anchor or a merge key"
    )]
    Embedded { place: String },
    #[error("{place}: no value that can be set there decides {field}")]
    NoKey { place: String, field: String },
    #[error("{release}: one of its postRenderers may override {field}")]
    PostRenderer { release: ObjectRef, field: String },
    #[error("{place}: the edit would also change {}", words::list(fields))]
    SideEffects { place: String, fields: Vec<String> },
    #[error(
        "{place}: the edit would also change {}. Nothing was changed; one key sizes them all, so \
         repeat the command with `{arguments}` as its workloads and containers",
        words::list(fields)
    )]
    SharedKey { place: String, fields: Vec<String>, arguments: String },
    #[error("{place}: the edit would not change {field}, as something later overrides it")]
    Overridden { place: String, field: String },
    #[error("{problem}. Nothing was changed; leave out --write, and set this by hand: {}", changes.join(", "))]
    Unproved { problem: Box<Self>, changes: Vec<String> },
}

impl Error {
    pub(crate) fn io(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |source| Self::Io { path: path.into(), source }
    }

    /// Adds the change that the user is left to make.
    pub(crate) fn spelling_out<'a>(self, edits: impl IntoIterator<Item = &'a SourceEdit>) -> Self {
        let change =
            |SourceEdit { object, path, to, .. }: &_| format!("{path} of {object} to {to}");
        self.with_changes(edits.into_iter().map(change).collect())
    }

    pub(crate) fn with_changes(self, changes: Vec<String>) -> Self {
        match self {
            Self::Unproved { .. } | Self::SharedKey { .. } => self,
            problem => Self::Unproved { problem: problem.into(), changes },
        }
    }
}

fn in_namespace(object: &ObjectRef) -> String {
    match object.namespace.as_str() {
        "" => String::new(),
        namespace => format!(" for namespace {namespace}"),
    }
}
