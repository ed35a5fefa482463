//! The edits of files that `refit resume` makes from journals, for a command that did not get that far.

use std::collections::BTreeSet;

use refit_app::{Needs, Planning, WriteBack};
use refit_client::Api;
use refit_executor::{NodePoolProvider, StoredJournal};
use refit_files::terraform::Target;
use refit_model::Kind;
use refit_model::journal::Phase;
use refit_model::plan::{Findings, Task};
use refit_model::pool::CloudRef;

use crate::exit::{Error, Exit, Result};
use crate::output;
use crate::terraform::{Context, PoolEdits, PoolWork};
use crate::write::WriteFlags;

fn edits_sources(record: &StoredJournal) -> bool {
    record.journal.tasks.iter().any(|task| matches!(task, Task::Resize(_) | Task::Expand(_)))
}

/// `--write`, for the sizes, autoscaler targets and volumes that these operations set.
pub(super) async fn sources(
    api: &Api,
    flags: &WriteFlags,
    records: &[StoredJournal],
) -> Result<Option<Box<dyn WriteBack>>> {
    if flags.path().is_none() {
        return Ok(None);
    }
    let namespaces: BTreeSet<_> =
        records.iter().filter(|it| edits_sources(it)).map(|it| Some(it.scope())).collect();
    if namespaces.is_empty() {
        return Err(Error::bad_input(
            "resume writes the sizes of workloads and volumes, and this operation sets none; leave out --write, and then run its own command again",
        ));
    }
    let others = [Kind::Pod, Kind::HorizontalPodAutoscaler, Kind::PersistentVolumeClaim];
    let kinds = [&Kind::WORKLOADS[..], &Kind::BATCH, &others].concat();
    let snapshot =
        Planning::from_cluster(api, namespaces, &Needs::new(&kinds, &[])).await?.snapshot;
    let edits = refit_app::with_unwritten(&snapshot, Vec::new(), records);
    let (files, refusals) =
        flags.prepare_each(Some(api), refit_app::by_workload(&snapshot, edits)).await?;
    for refusal in refusals.iter().map(|refusal| &refusal.finding) {
        output::progress(&format!(
            "warning: {} is not written: {}; {}",
            refusal.object, refusal.message, refusal.fix
        ));
    }
    Ok(files)
}

/// `--terraform`, for the pools that a batch has changed or is changing.
pub(super) async fn pools<'a>(
    target: Target,
    records: &[StoredJournal],
    cloud: Option<&'a dyn NodePoolProvider>,
) -> Result<Option<Box<dyn WriteBack + 'a>>> {
    let Some(provider) = cloud else {
        output::progress("warning: no pool has changed, so no Terraform file is edited");
        return Ok(None);
    };
    let journals = records.iter().map(|record| &record.journal);
    let reference = journals.clone().find_map(|journal| journal.cloud());
    let work = journals.filter_map(|journal| {
        let tasks = match journal.phase {
            Phase::RollingBack => return None,
            // No rollback goes back past a deletion.
            Phase::RolledBack => journal.tasks.get(..=journal.committed?)?,
            _ => journal.tasks.as_slice(),
        };
        Some(PoolWork { tasks, has_removed_nodes: journal.committed.is_some() })
    });
    let (pools, mut findings) = (provider.pools().await?, Findings::default());
    let context = Context {
        provider: reference.map(CloudRef::provider),
        cloud: reference,
        pools: &pools,
        is_under_way: true,
    };
    let files =
        PoolEdits::plan(target, &work.collect::<Vec<_>>(), (context, cloud), &mut findings)?;
    if let Some(refusal) = findings.blockers.first() {
        return Err(Error {
            exit: Exit::Blocked,
            message: format!("{}; {}", refusal.message, refusal.fix),
        });
    }
    for note in findings.warnings {
        let fix = if note.fix.is_empty() { note.fix } else { format!("; {}", note.fix) };
        output::progress(&format!("warning: {}: {}{fix}", note.object, note.message));
    }
    Ok(files.map(|files| Box::new(files) as _))
}

/// Says what the command that was cut off had still to do. `has_files` if this command edits them,
/// or that one got far enough to.
pub(super) fn say_what_is_left(records: &[StoredJournal], has_files: bool) {
    let Some(first @ StoredJournal { journal, .. }) = records.first() else { return };
    if journal.writes_back && !has_files && (journal.batch.is_some() || edits_sources(first)) {
        output::progress(&output::report::how_to_write(first));
    }
    if let Some(batch) = journal.batch.as_ref().filter(|batch| batch.operations > records.len()) {
        output::progress(&output::report::never_began(batch.operations - records.len()));
    }
}
