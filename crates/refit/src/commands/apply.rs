//! `refit apply`

use std::path::{Path, PathBuf};

use refit_app::{Needs, Planning};
use refit_client::{Api, fetch_live_objects};
use refit_model::plan::{Change, Findings};
use refit_model::snapshot::{Coverage, KINDS, Snapshot};
use refit_model::{Kind, ObjectRef};
use refit_planner::apply::{DesiredChanges, Live, name_fields_in_fixes};
use refit_planner::{Target, expand};
use refit_writeback::Programs;
use serde_json::Value;

use crate::exit::{Error, Result};
use crate::flags::{Globals, ResizeFlags, RunFlags, SourceFlags};
use crate::flow::Flow;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  refit apply -f web.yaml\n  refit apply -k overlays/prod --check\n  helm template shop ./chart | refit apply -f - -n shop"
)]
pub(crate) struct Args {
    /// A file, a folder, or - for standard input; may be repeated, or a comma list
    #[arg(short, long = "filename", value_name = "PATH", required_unless_present = "kustomize")]
    filenames: Vec<PathBuf>,
    /// A Kustomize folder, which your kustomize or kubectl builds
    #[arg(short, long, value_name = "DIR", conflicts_with_all = ["filenames", "recursive"])]
    kustomize: Option<PathBuf>,
    /// Read folders recursively
    #[arg(short = 'R', long)]
    recursive: bool,
    #[command(flatten)]
    input: SourceFlags,
    /// Allow a volume to grow to more than ten times its size
    #[arg(long)]
    allow_jump: bool,
    #[command(flatten)]
    resize: ResizeFlags,
    #[command(flatten)]
    run: RunFlags,
}

pub(super) async fn run(globals: &Globals, args: &Args) -> Result {
    let filenames: Vec<_> = args.filenames.iter().flat_map(|list| split_paths(list)).collect();
    super::read_stdin_once(filenames.iter().chain(&args.input.from))?;
    let mut read = match &args.kustomize {
        Some(folder) => {
            let built = refit_writeback::build(folder, &Programs::default());
            let name = format!("the build of {}", folder.display());
            refit_files::read_manifests_in(&name, &built.map_err(Error::bad_input)?)?
        }
        None => refit_files::read_manifests(&filenames, args.recursive)?,
    };
    let mut manifests = std::mem::take(&mut read.objects);
    if let Some(named) = &globals.namespace
        && let Some(other) = manifests
            .iter()
            .map(ObjectRef::of)
            .find(|object| !["", named].contains(&&*object.namespace))
    {
        let message = format!(
            "{other} is for namespace {}, not {named}; leave out -n, or change the manifest",
            other.namespace
        );
        return Err(Error::bad_input(message));
    }

    let (api, snapshot, live_objects) = if let Some(path) = &args.input.from {
        let (snapshot, live_objects) = from_file(path, &mut manifests, globals.namespace(None))?;
        (None, snapshot, live_objects)
    } else {
        let api = globals.connect().await?;
        let live_objects =
            from_cluster(&api, &mut manifests, globals.namespace(Some(&api))).await?;
        (Some(api), Snapshot::default(), live_objects)
    };
    let (mut desired, mut differences) = (DesiredChanges::default(), Findings::default());
    for (manifest, live) in manifests.iter().zip(&live_objects) {
        desired.compare(manifest, live, &mut differences);
    }

    let mut planning = match &api {
        Some(api) => {
            let targets = desired.resizes.iter().map(|request| &request.target);
            let (namespaces, kinds) = namespaces_and_kinds(targets);
            Planning::from_cluster(api, namespaces, &Needs::resize(kinds)).await?
        }
        None => Planning::from_snapshot(snapshot),
    };
    super::check_fields(&mut read, planning.version())?;
    let options = args.resize.options();
    let mut plan = planning.resize(&desired.resizes, options).await?;
    name_fields_in_fixes(&mut plan.findings);
    // Growth comes last, as it alone cannot be rolled back.
    if !desired.expansions.is_empty() {
        let options =
            expand::Options { allow_restart: options.allow_restart, allow_jump: args.allow_jump };
        let (namespaces, kinds) =
            namespaces_and_kinds(desired.expansions.iter().map(|request| &request.target));
        plan.append(match &api {
            Some(api) => {
                Planning::from_cluster(api, namespaces, &Needs::expand(kinds))
                    .await?
                    .expand(&desired.expansions, options)
                    .await
            }
            None => planning.expand(&desired.expansions, options).await,
        });
    }
    plan.findings.append(differences);
    plan.changes.iter_mut().for_each(Change::forget_manifest);
    Flow::new(globals, &args.run, api.as_ref())
        .checking_drift()
        .with_sync(&args.resize.sync)
        .carry_out(&planning.snapshot, plan, None)
        .await
}

/// Splits at commas as kubectl does, unless a file has that very name.
fn split_paths(list: &Path) -> Vec<PathBuf> {
    match list.to_str().filter(|_| !list.exists()) {
        Some(list) => list.split(',').map(PathBuf::from).collect(),
        None => vec![list.to_owned()],
    }
}

fn namespaces_and_kinds<'a>(
    targets: impl Iterator<Item = &'a Target>,
) -> (Vec<Option<&'a str>>, Vec<Kind>) {
    targets.map(|target| (Some(&*target.namespace), target.kind)).unzip()
}

async fn from_cluster(api: &Api, manifests: &mut [Value], namespace: &str) -> Result<Vec<Live>> {
    let fetched = fetch_live_objects(api, manifests, namespace).await?;
    let live = fetched.into_iter().map(|found| match found {
        Ok(found) => found.map_or(Live::Missing, Live::Found),
        Err(error) if error.is_forbidden() => Live::Unknown("you may not read it".to_owned()),
        Err(_) => Live::Unknown("its API is unavailable".to_owned()),
    });
    Ok(live.collect())
}

fn from_file(
    path: &Path,
    manifests: &mut [Value],
    namespace: &str,
) -> Result<(Snapshot, Vec<Live>)> {
    let (snapshot, objects) = refit_files::read_objects(path, manifests)?;
    let live = manifests.iter_mut().map(|manifest| {
        // There is no discovery offline, so an object found without a namespace counts as cluster-scoped.
        if !objects.contains_key(&ObjectRef::of(manifest))
            && manifest["metadata"]["namespace"].is_null()
        {
            manifest["metadata"]["namespace"] = namespace.into();
        }
        let is_covered = Kind::of(manifest)
            .is_some_and(|kind| KINDS.contains(&kind) && snapshot.coverage(kind) == Coverage::Read);
        match objects.get(&ObjectRef::of(manifest)) {
            Some(found) => Live::Found(found.clone()),
            None if is_covered => Live::Missing,
            None => Live::Unknown("it is not in the snapshot".to_owned()),
        }
    });
    let live = live.collect();
    Ok((snapshot, live))
}
