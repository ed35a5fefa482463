//! Keeps the files that define a pool in step with a migration.

mod batch;

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use refit_app::{SaveError, WriteBack};
use refit_executor::{NodePoolProvider, ProviderError};
use refit_files::FileChange;
use refit_files::terraform::{self, Edit, PoolChange, PoolId, Refusal, Target};
use refit_model::Code;
use refit_model::plan::{self, Finding, Findings, Plan};
use refit_model::pool::{
    self, Action, AutoscalingLimits, CloudRef, Mode, Nodes, Pool, Provider, Task,
};
use refit_planner::pool::Inventory;

pub(crate) use self::batch::{PoolEdits, PoolWork};
use crate::exit::{Error, Result};
use crate::output;

const NOT_WRITTEN: &str = "the Terraform files were not written";

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct TerraformFlags {
    /// Edit this root module or Terragrunt unit to match, once the pool is replaced or emptied
    #[arg(long, value_name = "DIR", group = "pool_files")]
    terraform: Option<PathBuf>,
    /// A file of values that you give Terraform with -var-file; may be repeated
    #[arg(long, value_name = "FILE", requires = "terraform")]
    var_file: Vec<PathBuf>,
    /// Edit this eksctl config to match instead
    #[arg(long, value_name = "FILE", group = "pool_files", conflicts_with = "var_file")]
    eksctl: Option<PathBuf>,
}

pub(crate) struct Terraform {
    target: Target,
    change: Change,
    /// The pool that is replaced or removed.
    pub pool: String,
    pub edit: Edit,
}

/// What is known of the cluster whose files are edited.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub provider: Option<Provider>,
    pub cloud: Option<&'a CloudRef>,
    /// Those that are known, from before the migration or after it.
    pub pools: &'a [Pool],
    /// The migration has begun, so the new pool's name is settled.
    pub is_under_way: bool,
}

#[derive(Clone)]
enum Change {
    Replace {
        change: Box<PoolChange>,
        old_bounds: Option<AutoscalingLimits>,
    },
    /// With no `provider`, the resources of each are tried.
    Remove {
        provider: Option<terraform::Provider>,
        cluster: Option<String>,
        name: String,
    },
}

impl TerraformFlags {
    pub(crate) fn path(&self) -> Option<&Path> {
        self.terraform.as_deref().or(self.eksctl.as_deref())
    }

    pub(crate) fn target(&self) -> Option<Target> {
        Some(Target { path: self.path()?.to_owned(), var_files: self.var_file.clone() })
    }

    /// Why the pool must keep its name, if the files can take the new size but not the plan's new
    /// name.
    pub(crate) fn reason_to_keep_name(
        &self,
        plan: &Plan,
        context: Context,
    ) -> Result<Option<Finding>> {
        let (Some(target), Some(Change::Replace { change, .. })) =
            (self.target(), replacement(&pool_tasks(plan), context).ok().flatten())
        else {
            return Ok(None);
        };
        let (why, fix) = match Edit::plan(&target, &change)? {
            Ok(edit) => {
                let Some(why) = edit.manual_import() else { return Ok(None) };
                let name = &change.new_name;
                let fix = format!(
                    "to move the pods only once, add --name {name}, and run the two commands that refit then gives"
                );
                (why.to_owned(), fix)
            }
            Err(Refusal { place, reason, .. }) => (format!("{place}: {reason}"), String::new()),
        };
        let message = format!(
            "it keeps its name, as with --keep-name, because no other can be written: {why}"
        );
        let finding = pool::finding(&change.old_name, Code::Terraform, message).fix(fix);
        Ok(keeping_name(&target, &change)?.is_ok().then_some(finding))
    }

    /// Plans the edit, or without one says what a later apply would do.
    pub(crate) fn plan(
        &self,
        plan: &mut Plan,
        pool: &str,
        context: Context,
    ) -> Result<Option<Terraform>> {
        let (tasks, mut findings) = (pool_tasks(plan), Findings::default());
        let files = match self.target() {
            Some(_) if tasks.is_empty() => {
                let message = "it does not change, so no Terraform file is edited";
                findings.warnings.push(pool::finding(pool, Code::Terraform, message));
                None
            }
            Some(target) => Terraform::plan(target, &tasks, context, &mut findings)?,
            None => {
                findings.warnings.extend(later_apply(&tasks, context).map(|warning| {
                    warning.fix("add --terraform DIR, or edit the files before anyone applies")
                }));
                None
            }
        };
        plan.findings.append(findings);
        Ok(files)
    }
}

impl<'a> Context<'a> {
    /// `named` is the cluster that the user has named, which counts where no provider was asked.
    pub(crate) fn new(inventory: &'a Inventory, named: Option<&'a CloudRef>) -> Self {
        let cloud = inventory.cloud.as_ref().or(named);
        Self {
            provider: cloud.map(CloudRef::provider).or(inventory.provider),
            cloud,
            pools: &inventory.pools,
            is_under_way: false,
        }
    }

    fn pool(&self, name: &str) -> Option<&'a Pool> {
        self.pools.iter().find(|pool| pool.name == name)
    }
}

fn pool_tasks(plan: &Plan) -> Vec<&Task> {
    let tasks = plan.operations.iter().flat_map(|operation| &operation.tasks);
    tasks.filter_map(plan::Task::on_pool).collect()
}

/// For a plan that deletes a pool and edits no file.
pub(crate) fn warn_of_later_apply(plan: &mut Plan, inventory: &Inventory) {
    let warning = later_apply(&pool_tasks(plan), Context::new(inventory, None));
    plan.findings.warnings.extend(warning.map(|it| it.fix("edit the files before anyone applies")));
}

fn later_apply(tasks: &[&Task], context: Context) -> Option<Finding> {
    editable(context.provider).ok()??;
    let deletion =
        tasks.iter().find(|it| matches!(it.action, Action::Remove { nodes: Nodes::All(_) }))?;
    let name = &deletion.pool;
    let comes_back =
        tasks.iter().any(|it| it.pool == *name && matches!(it.action, Action::Create { .. }));
    let is_system = context.pool(name).is_some_and(|pool| pool.mode == Some(Mode::System));
    let effect = match (comes_back, is_system) {
        (false, true) => "as the default_node_pool, the next apply may replace the whole cluster",
        (true, true) => {
            "the next apply replaces its nodes with the old size, and as the default_node_pool maybe the whole cluster"
        }
        (true, false) => "the next apply destroys its nodes to go back to the old size",
        (false, false) => "the next apply creates it again",
    };
    let comma = if is_system && !comes_back { "" } else { "," };
    Some(pool::finding(name, Code::Terraform, format!("if Terraform manages it{comma} {effect}")))
}

fn keeping_name(
    target: &Target,
    change: &PoolChange,
) -> Result<std::result::Result<Edit, Refusal>> {
    Ok(Edit::plan(target, &PoolChange { new_name: change.old_name.clone(), ..change.clone() })?)
}

impl Terraform {
    /// `None` if the tasks neither replace nor drain a pool, or if the edit is refused, which is then
    /// a blocker.
    pub(crate) fn plan(
        target: Target,
        tasks: &[&Task],
        context: Context,
        findings: &mut Findings,
    ) -> Result<Option<Self>> {
        let drains_pool =
            |task: &&&Task| matches!(task.action, Action::Drain { nodes: Nodes::All(_), .. });
        let Some(drain) = tasks.iter().find(drains_pool) else { return Ok(None) };
        let (name, provider) = (&drain.pool, editable(context.provider)?);
        let cluster = context.cloud.map(|cloud| cloud.cluster().to_owned());
        let removal = Change::Remove { provider, cluster, name: name.clone() };
        let change = replacement(tasks, context)?.unwrap_or(removal);
        let finding = |message: &str| pool::finding(name, Code::Terraform, message);
        let mut refusal = match change.plan(&target)? {
            Ok(edit) => {
                findings.warnings.extend(edit.notes().iter().map(|note| finding(note)));
                if matches!(change, Change::Remove { .. }) && drain.cloud.is_none() {
                    let note = "refit only drains it; once it is out of the files, the next apply deletes it";
                    findings.warnings.push(finding(note));
                }
                return Ok(Some(Self { target, change, pool: name.clone(), edit }));
            }
            Err(refusal) => refusal,
        };
        let flag = if target.path.is_file() { "--eksctl" } else { "--terraform" };
        let mut fix =
            format!("leave out {flag}, and once the pods have moved, {}", refusal.manual_edit);
        if let (Change::Replace { change, .. }, false) = (&change, context.is_under_way) {
            match keeping_name(&target, change)? {
                Ok(_) => fix = format!("add --keep-name; or {fix}"),
                Err(deeper) => refusal = deeper,
            }
        }
        findings.blockers.push(finding(&format!("{}: {}", refusal.place, refusal.reason)).fix(fix));
        Ok(None)
    }

    /// Plans the edit again, as the count and the files may have changed during the migration.
    pub(crate) async fn save(
        &self,
        cloud: Option<&dyn NodePoolProvider>,
    ) -> std::result::Result<Vec<FileChange>, NotWritten> {
        let mut change = self.change.clone();
        if let (Change::Replace { change, old_bounds }, Some(cloud)) = (&mut change, cloud) {
            let found = cloud.pool(&change.new_name).await?;
            let pool = found.ok_or_else(|| NotWritten::PoolGone(change.new_name.clone()))?;
            change.zones = pool.count_step();
            (change.count, change.bounds) =
                (pool.count, if_changed(*old_bounds, pool.settings.bounds));
        }
        let edit = match change.plan(&self.target)? {
            Ok(edit) => edit,
            // With the planned count, the next apply only scales the pool. With no edit, it replaces it.
            Err(Refusal { place, reason, manual_edit }) => {
                let planned = self.change.plan(&self.target)?.map_err(NotWritten::Refused)?;
                output::progress(&format!(
                    "warning: the files get the planned count ({place}: {reason}); {manual_edit}"
                ));
                planned
            }
        };
        edit.save()?;
        if edit.manual_import().is_some() {
            edit.notes().iter().for_each(|note| output::progress(&format!("warning: {note}")));
        }
        Ok(edit.changes())
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum NotWritten {
    #[error("{NOT_WRITTEN}: {0}")]
    Provider(#[from] ProviderError),
    #[error("{NOT_WRITTEN}: pool {0} is gone")]
    PoolGone(String),
    #[error("{NOT_WRITTEN}: {0}")]
    Files(#[from] refit_files::Error),
    #[error("{NOT_WRITTEN}: {}: {}; {}", .0.place, .0.reason, .0.manual_edit)]
    Refused(Refusal),
}

/// An edit, and the provider that tells the new pool's final count.
pub(crate) struct TerraformWriteBack<'a> {
    pub files: Terraform,
    pub cloud: Option<&'a dyn NodePoolProvider>,
}

#[async_trait(?Send)]
impl WriteBack for TerraformWriteBack<'_> {
    fn diff(&self) -> String {
        self.files.edit.diff()
    }

    fn changes(&self) -> Vec<FileChange> {
        self.files.edit.changes()
    }

    async fn save(&self) -> std::result::Result<Vec<FileChange>, SaveError> {
        Ok(self.files.save(self.cloud).await?)
    }

    fn skipped_message(&self) -> &'static str {
        "the Terraform files were not written; if the old pool goes, do not apply before `refit resume ID --terraform DIR`"
    }
}

impl Change {
    fn plan(
        &self,
        target: &Target,
    ) -> std::result::Result<std::result::Result<Edit, Refusal>, refit_files::Error> {
        use terraform::Provider::{Aks, Eks, Gke};
        match self {
            Self::Replace { change, .. } => Edit::plan(target, change),
            Self::Remove { provider, cluster, name } => {
                let remove = |provider| {
                    Edit::plan_removal(
                        target,
                        PoolId { provider, cluster: cluster.as_deref(), name },
                    )
                };
                let mut planned = remove(provider.unwrap_or(Aks))?;
                for other in [Eks, Gke].into_iter().filter(|_| provider.is_none()) {
                    if let Err(refusal) = planned {
                        planned = remove(other)?.or(Err(refusal));
                    }
                }
                Ok(planned)
            }
        }
    }
}

fn editable(provider: Option<Provider>) -> Result<Option<terraform::Provider>> {
    match provider {
        Some(Provider::Aks) => Ok(Some(terraform::Provider::Aks)),
        Some(Provider::Eks) => Ok(Some(terraform::Provider::Eks)),
        Some(Provider::Gke) => Ok(Some(terraform::Provider::Gke)),
        Some(_) => Err(not_editable()),
        None => Ok(None),
    }
}

/// The cluster's part of an import id, where that is more than its name.
fn cluster_id(cloud: &CloudRef) -> Option<String> {
    match cloud {
        CloudRef::Aks { subscription, resource_group, cluster } => Some(format!(
            "/subscriptions/{subscription}/resourceGroups/{resource_group}/providers/Microsoft.ContainerService/managedClusters/{cluster}"
        )),
        CloudRef::Gke { project, location, cluster } => {
            Some(format!("{project}/{location}/{cluster}"))
        }
        _ => None,
    }
}

fn not_editable() -> Error {
    Error::bad_input(
        "--terraform edits the pools of AKS, EKS and GKE, and this cluster is none of those",
    )
}

/// `None` if the tasks create no pool.
fn replacement(tasks: &[&Task], context: Context) -> Result<Option<Change>> {
    let (provider, cloud) = (editable(context.provider)?, context.cloud);
    let mut creations = tasks.iter().filter_map(|task| match &task.action {
        Action::Create { spec, .. } => Some((&task.pool, spec)),
        _ => None,
    });
    let (Some((_, first)), Some((new_name, last))) =
        (creations.clone().next(), creations.next_back())
    else {
        return Ok(None);
    };
    let settings = |pool: &str| -> Vec<_> {
        let own = tasks.iter().filter(|task| task.pool == pool);
        own.filter_map(|task| {
            if let Action::Configure { from, to } = task.action { Some((from, to)) } else { None }
        })
        .collect()
    };
    let old_bounds = settings(&first.like).first().and_then(|(from, _)| from.bounds);
    let new_bounds = settings(new_name).last().and_then(|(_, to)| to.bounds);
    let grown = tasks.iter().rev().find_map(|task| match task.action {
        Action::GrowBatch { count } if task.pool == *new_name => Some(count),
        _ => None,
    });
    let old = context.pool(&first.like);
    let change = PoolChange {
        provider: provider.ok_or_else(not_editable)?,
        cluster: cloud.map(|cloud| cloud.cluster().to_owned()),
        cluster_id: cloud.and_then(cluster_id),
        old_name: first.like.clone(),
        new_name: new_name.clone(),
        old_size: old
            .map(|pool| pool.size.clone())
            .filter(|it| !it.is_empty() && !context.is_under_way),
        size: last.size.clone(),
        count: grown.unwrap_or(last.count),
        initial_count: last.count,
        zones: old.or(context.pool(new_name)).map_or(1, Pool::count_step),
        bounds: if_changed(old_bounds, new_bounds),
        disk_gib: last.disk_gib,
        disk_type: first.disk_type.clone(),
        // With `--keep-name` the second pool copies the first, which has the new image already.
        architecture: first.architecture.clone(),
        ami_type: first.image_type.clone(),
    };
    Ok(Some(Change::Replace { change: change.into(), old_bounds }))
}

fn if_changed(
    old: Option<AutoscalingLimits>,
    new: Option<AutoscalingLimits>,
) -> Option<(u32, u32)> {
    new.filter(|_| old.is_some() && old != new).map(|bounds| (bounds.min, bounds.max))
}
