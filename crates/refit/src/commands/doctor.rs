//! `refit doctor`

use futures::{StreamExt, stream};
use refit_client::{AT_ONCE, Api, Kubelets, SnapshotLoader, kubelet};
use refit_executor::{JournalStore, permissions_by_job};
use refit_model::doctor::{Check, Status};

use refit_model::snapshot::Snapshot;
use refit_model::{CheckCode, Kind, words};
use refit_planner::doctor;
use serde_json::json;

use super::cloud::CloudFlags;
use super::leftovers::{self, Leftover};
use crate::exit::{Exit, Result};
use crate::flags::Globals;
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "It changes nothing, and exits 3 if it finds an error.")]
pub(crate) struct Args {
    #[command(flatten)]
    cloud: CloudFlags,
}

pub(super) async fn run(globals: &Globals, args: &Args) -> Result {
    let (api, mut snapshot) = (globals.connect().await?, Snapshot::default());
    let mut loader = SnapshotLoader::new(&api).await?;
    loader.read_into(&mut snapshot, &doctor::KINDS, &[], None).await?;
    let mut checks = doctor::cluster(&snapshot);
    checks.extend(volumes(&mut loader, &mut snapshot, globals.namespace(Some(&api))).await?);
    checks.extend(rights(&api, globals.namespace(Some(&api))).await?);
    checks.push(operations(&api).await);
    checks.extend(left_in_the_cluster(&api, globals.namespace(Some(&api))).await?);

    checks.extend(args.cloud.doctor(globals, &snapshot, &api).await);
    output::print(globals.output, &json!({"checks": checks}), || output::doctor::text(&checks));
    Ok(if checks.iter().any(|check| check.status == Status::Error) {
        Exit::Blocked
    } else {
        Exit::Done
    })
}

async fn volumes(
    loader: &mut SnapshotLoader<'_>,
    snapshot: &mut Snapshot,
    home: &str,
) -> Result<Vec<Check>> {
    let is_everywhere = loader.may_list_everywhere(Kind::PersistentVolumeClaim).await?;
    let namespace = Some(home).filter(|_| !is_everywhere);
    loader.read_into(snapshot, &doctor::VOLUME_KINDS, &[], namespace).await?;
    let nodes = doctor::nodes_to_ask(snapshot);
    let kubelets = Kubelets::new(loader.api);
    let reports = stream::iter(nodes).map(|node| kubelet::volume_use(&kubelets, node));
    let reports = reports.buffer_unordered(AT_ONCE).concat().await;
    snapshot.info.get_or_insert_default().volume_use.extend(reports);
    Ok(doctor::volumes(snapshot))
}

async fn rights(api: &Api, namespace: &str) -> Result<Vec<Check>> {
    let checks = permissions_by_job(api, namespace).await?.into_iter().map(|(job, missing)| {
        match missing.first() {
            None => Check::new(CheckCode::Rights, Status::Ok, format!("you may {job}")),
            Some(first) => {
                let lacking: Vec<_> = missing
                    .iter()
                    .map(|found| format!("{}: {}", found.object, found.message))
                    .collect();
                Check::new(
                    CheckCode::Rights,
                    Status::Hint,
                    format!("you may not {job}: {}", lacking.join("; ")),
                )
                .fix(&first.fix)
            }
        }
    });
    Ok(checks.collect())
}

async fn operations(api: &Api) -> Check {
    let unfinished = match JournalStore::new(api).unfinished(None).await {
        Ok(records) => records,
        Err(error) => return Check::new(CheckCode::Operations, Status::Unknown, error.to_string()),
    };
    match &*words::list(
        unfinished.iter().map(|record| format!("{} in {}", record.id, record.namespace)),
    ) {
        "" => Check::new(CheckCode::Operations, Status::Ok, "none is unfinished"),
        list => Check::new(CheckCode::Operations, Status::Hint, format!("unfinished: {list}"))
            .fix("see `refit status -A`, and resume or abort what no longer runs"),
    }
}

async fn left_in_the_cluster(api: &Api, home: &str) -> Result<Vec<Check>> {
    let is_everywhere =
        SnapshotLoader::new(api).await?.may_list_everywhere(Kind::Deployment).await?;
    let namespace = Some(home).filter(|_| !is_everywhere);
    let mut found = leftovers::find(api, namespace).await?;
    found.retain(|left| left.is_unfinished);
    if found.is_empty() {
        let place = namespace.map(|name| format!(" in {name}")).unwrap_or_default();
        return Ok(vec![Check::new(
            CheckCode::Leftovers,
            Status::Ok,
            format!("nothing is held, suspended, paused or detached{place}"),
        )]);
    }
    let check = |Leftover { object, operation, state, fix, .. }| {
        let place = Some(&object.namespace)
            .filter(|name| !name.is_empty())
            .map(|name| format!(" in {name}"));
        let message = format!("{object}{}: {state}, by {operation}", place.unwrap_or_default());
        Check::new(CheckCode::Leftovers, Status::Hint, message)
            .fix(format!("unless that is still running, `{fix}`"))
    };
    Ok(found.into_iter().map(check).collect())
}
