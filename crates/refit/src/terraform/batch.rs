//! One edit for all the pools that a batch adds, scales, replaces and deletes.

use async_trait::async_trait;
use refit_app::{SaveError, WriteBack};
use refit_executor::NodePoolProvider;
use refit_files::FileChange;
use refit_files::terraform::{Edit, PoolChange, PoolEdit, PoolId, Refusal, Target};
use refit_model::Code;
use refit_model::plan::{self, Findings};
use refit_model::pool::{self, Action, Nodes, Task};

use super::{
    Change, Context, NotWritten, cluster_id, editable, if_changed, not_editable, replacement,
};
use crate::exit::Result;
use crate::output;

pub(crate) struct PoolEdits<'a> {
    target: Target,
    changes: Vec<(Effect, PoolChange)>,
    edit: Edit,
    /// It tells each pool's final count.
    cloud: Option<&'a dyn NodePoolProvider>,
}

/// The tasks of one operation.
#[derive(Clone, Copy)]
pub(crate) struct PoolWork<'a> {
    pub tasks: &'a [plan::Task],
    /// Whether the pool's count is already without the nodes that they remove.
    pub has_removed_nodes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Add,
    Scale,
    Replace,
    Remove,
}

impl<'a> PoolEdits<'a> {
    /// `None` if there is nothing to edit, or if an edit is refused, which is then a blocker about its pool.
    pub(crate) fn plan(
        target: Target,
        operations: &[PoolWork],
        (context, cloud): (Context, Option<&'a dyn NodePoolProvider>),
        findings: &mut Findings,
    ) -> Result<Option<Self>> {
        let mut changes = Vec::new();
        for work in operations {
            changes.extend(change_of(*work, context)?);
        }
        for (_, added) in changes.extract_if(.., |(effect, _)| *effect == Effect::Add) {
            let message = "refit cannot add a pool to the files, so Terraform will not manage it";
            let warning = pool::finding(&added.new_name, Code::Terraform, message);
            findings.warnings.push(warning.fix(added.manual_addition()));
        }
        let Some((_, first)) = changes.first() else { return Ok(None) };
        match edit(&target, &changes)? {
            Ok(edit) => {
                let note = |note: &String| pool::finding(&first.old_name, Code::Terraform, note);
                findings.warnings.extend(edit.notes().iter().map(note));
                Ok(Some(Self { target, changes, edit, cloud }))
            }
            Err((index, Refusal { place, reason, manual_edit })) => {
                let flag = if target.path.is_file() { "--eksctl" } else { "--terraform" };
                let (name, message) = (&changes[index].1.old_name, format!("{place}: {reason}"));
                let fix = format!("leave out {flag}, and once the pool has changed, {manual_edit}");
                findings.blockers.push(pool::finding(name, Code::Terraform, message).fix(fix));
                Ok(None)
            }
        }
    }

    /// Plans the edit again, as the counts and the files may have changed meanwhile.
    async fn save_now(&self) -> std::result::Result<Vec<FileChange>, NotWritten> {
        let mut changes = self.changes.clone();
        for (_, change) in changes.iter_mut().filter(|(effect, _)| *effect != Effect::Remove) {
            if let Some(cloud) = self.cloud {
                let found = cloud.pool(&change.new_name).await?;
                change.count =
                    found.ok_or_else(|| NotWritten::PoolGone(change.new_name.clone()))?.count;
            }
        }
        let edit = edit(&self.target, &changes)?.map_err(|(_, it)| NotWritten::Refused(it))?;
        edit.save()?;
        if edit.manual_import().is_some() {
            edit.notes().iter().for_each(|note| output::progress(&format!("warning: {note}")));
        }
        Ok(edit.changes())
    }
}

fn edit(
    target: &Target,
    changes: &[(Effect, PoolChange)],
) -> std::result::Result<std::result::Result<Edit, (usize, Refusal)>, refit_files::Error> {
    let edits = changes.iter().map(|(effect, change)| match effect {
        Effect::Scale => PoolEdit::Scale(change),
        Effect::Add | Effect::Replace => PoolEdit::Replace(change),
        Effect::Remove => PoolEdit::Remove(PoolId {
            provider: change.provider,
            cluster: change.cluster.as_deref(),
            name: &change.old_name,
        }),
    });
    Edit::plan_all(target, &edits.collect::<Vec<_>>())
}

/// `None` for an operation that is not on a pool.
fn change_of(work: PoolWork, context: Context) -> Result<Option<(Effect, PoolChange)>> {
    let tasks: Vec<&Task> = work.tasks.iter().filter_map(plan::Task::on_pool).collect();
    let Some(Task { pool: name, .. }) = tasks.first() else { return Ok(None) };
    let actions = || tasks.iter().map(|task| &task.action);
    let deletes = actions().any(|it| matches!(it, Action::Remove { nodes: Nodes::All(_) }));
    if let Some(Change::Replace { change, .. }) = replacement(&tasks, context)? {
        return Ok(Some((if deletes { Effect::Replace } else { Effect::Add }, *change)));
    }

    let pool = context.pool(name);
    let count = actions().fold(pool.map_or(0, |pool| pool.count), |count, action| match action {
        Action::Grow { count } => *count,
        Action::Remove { nodes: Nodes::Named(names) } if !work.has_removed_nodes => {
            count.saturating_sub(names.len().try_into().unwrap_or(u32::MAX))
        }
        _ => count,
    });
    let mut settings = actions().filter_map(|action| match action {
        Action::Configure { from, to } => Some((from.bounds, to.bounds)),
        _ => None,
    });
    let (first, last) = (settings.clone().next(), settings.next_back());
    let change = PoolChange {
        provider: editable(context.provider)?.ok_or_else(not_editable)?,
        cluster: context.cloud.map(|cloud| cloud.cluster().to_owned()),
        cluster_id: context.cloud.and_then(cluster_id),
        old_name: name.clone(),
        new_name: name.clone(),
        old_size: None,
        size: pool.map(|pool| pool.size.clone()).unwrap_or_default(),
        count,
        initial_count: count,
        zones: pool.map_or(1, pool::Pool::count_step),
        bounds: first.zip(last).and_then(|((old, _), (_, new))| if_changed(old, new)),
        disk_gib: None,
        disk_type: None,
        architecture: None,
        ami_type: None,
    };
    Ok(Some((if deletes { Effect::Remove } else { Effect::Scale }, change)))
}

#[async_trait(?Send)]
impl WriteBack for PoolEdits<'_> {
    fn diff(&self) -> String {
        self.edit.diff()
    }

    fn changes(&self) -> Vec<FileChange> {
        self.edit.changes()
    }

    async fn save(&self) -> std::result::Result<Vec<FileChange>, SaveError> {
        Ok(self.save_now().await?)
    }

    fn skipped_message(&self) -> &'static str {
        "no file was written; if a pool has changed, do not apply Terraform before they are"
    }
}
