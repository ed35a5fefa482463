//! Keeps a Terraform folder in step with a migration.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use refit_app::{SaveError, WriteBack};
use refit_executor::{NodePoolProvider, ProviderError};
use refit_files::FileChange;
use refit_files::terraform::{self, Edit, PoolChange, PoolId, Refusal};
use refit_model::Code;
use refit_model::plan::{Finding, Findings};
use refit_model::pool::{self, Action, AutoscalingLimits, CloudRef, Nodes, Provider, Task};

use crate::exit::{Error, Result};

const NOT_WRITTEN: &str = "the Terraform files were not written";

pub(crate) struct Terraform {
    folder: PathBuf,
    change: Change,
    /// The pool that is replaced or removed.
    pub pool: String,
    pub edit: Edit,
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

impl Terraform {
    /// `None` if the tasks neither replace nor drain a pool, or if the edit is refused, which is then
    /// a blocker.
    pub(crate) fn plan(
        folder: &Path,
        tasks: &[&Task],
        provider: Option<Provider>,
        cloud: Option<&CloudRef>,
        findings: &mut Findings,
    ) -> Result<Option<Self>> {
        let drains_pool =
            |task: &&&Task| matches!(task.action, Action::Drain { nodes: Nodes::All(_), .. });
        let Some(drain) = tasks.iter().find(drains_pool) else { return Ok(None) };
        let (name, provider) = (&drain.pool, editable(provider)?);
        let cluster = cloud.map(|cloud| cloud.cluster().to_owned());
        let removal = Change::Remove { provider, cluster, name: name.clone() };
        let change = replacement(tasks, provider, cloud)?.unwrap_or(removal);
        let finding = |message: &str| Finding::new(Code::Terraform, pool::object(name), message);
        match change.plan(folder)? {
            Ok(edit) => {
                findings.warnings.extend(edit.notes().iter().map(|note| finding(note)));
                if matches!(change, Change::Remove { .. }) && drain.cloud.is_none() {
                    let note = "refit only drains it; once it is out of the files, the next apply deletes it";
                    findings.warnings.push(finding(note));
                }
                Ok(Some(Self { folder: folder.to_owned(), change, pool: name.clone(), edit }))
            }
            Err(Refusal { place, reason, manual_edit }) => {
                let fix =
                    format!("leave out --terraform, and once the pods have moved, {manual_edit}");
                findings.blockers.push(finding(&format!("{place}: {reason}")).fix(fix));
                Ok(None)
            }
        }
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
            (change.count, change.bounds) =
                (pool.count, if_changed(*old_bounds, pool.settings.bounds));
        }
        let edit = change.plan(&self.folder)?.map_err(NotWritten::Refused)?;
        edit.save()?;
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
        folder: &Path,
    ) -> std::result::Result<std::result::Result<Edit, Refusal>, refit_files::Error> {
        match self {
            Self::Replace { change, .. } => Edit::plan(folder, change),
            Self::Remove { provider, cluster, name } => {
                let remove = |provider| {
                    Edit::plan_removal(
                        folder,
                        PoolId { provider, cluster: cluster.as_deref(), name },
                    )
                };
                match remove(provider.unwrap_or(terraform::Provider::Aks))? {
                    Err(refusal) if provider.is_none() => {
                        Ok(remove(terraform::Provider::Eks)?.or(Err(refusal)))
                    }
                    planned => Ok(planned),
                }
            }
        }
    }
}

fn editable(provider: Option<Provider>) -> Result<Option<terraform::Provider>> {
    match provider {
        Some(Provider::Aks) => Ok(Some(terraform::Provider::Aks)),
        Some(Provider::Eks) => Ok(Some(terraform::Provider::Eks)),
        Some(_) => Err(neither_aks_nor_eks()),
        None => Ok(None),
    }
}

fn aks_resource_id(cloud: &CloudRef) -> Option<String> {
    let CloudRef::Aks { subscription, resource_group, cluster } = cloud else { return None };
    Some(format!(
        "/subscriptions/{subscription}/resourceGroups/{resource_group}/providers/Microsoft.ContainerService/managedClusters/{cluster}"
    ))
}

fn neither_aks_nor_eks() -> Error {
    Error::bad_input("--terraform edits the pools of AKS and EKS, and this cluster is neither")
}

/// `None` if the tasks create no pool.
fn replacement(
    tasks: &[&Task],
    provider: Option<terraform::Provider>,
    cloud: Option<&CloudRef>,
) -> Result<Option<Change>> {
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
    let change = PoolChange {
        provider: provider.ok_or_else(neither_aks_nor_eks)?,
        cluster: cloud.map(|cloud| cloud.cluster().to_owned()),
        cluster_id: cloud.and_then(aks_resource_id),
        old_name: first.like.clone(),
        new_name: new_name.clone(),
        size: last.size.clone(),
        count: last.count,
        bounds: if_changed(old_bounds, new_bounds),
        disk_gib: last.disk_gib,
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
