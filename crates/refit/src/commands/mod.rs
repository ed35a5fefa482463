//! One module for each command, with its own arguments.

mod advise;
mod apply;
mod autoscaler;
mod cloud;
mod cloud_limits;
mod completion;
mod doctor;
mod drain;
mod expand;
mod explain;
mod journals;
mod karpenter;
mod leftovers;
mod migrate;
mod operator;
mod pauses;
mod pool;
mod resize;
mod resume;
mod resume_files;
mod scheduler;
mod scheduling;
mod simulate;
mod snapshot;
mod status;
mod suspensions;
mod targets;
mod undo;
mod undo_batch;
mod wait;

use std::path::PathBuf;

use clap::Subcommand;

use crate::exit::{Error, Result};
use crate::flags::Globals;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Say what each container should request, from its history of use, and which nodes would then do
    Advise(Box<advise::Args>),
    /// Change the cpu and memory of pods or workloads in place, without replacing pods
    Resize(Box<resize::Args>),
    /// Grow PersistentVolumeClaims, or a StatefulSet's claims and its volumeClaimTemplate
    Expand(Box<expand::Args>),
    /// Apply the cpu, memory and storage changes in manifests, in place
    Apply(apply::Args),
    /// Move pods off nodes, starting each replacement before the old pod stops
    Drain(drain::Args),
    /// Change a node pool's machine size, or move its pods to another pool
    Migrate(Box<migrate::Args>),
    /// List, add, scale and delete node pools
    #[command(subcommand)]
    Pool(pool::Command),
    /// Say why pods are stuck and how to fix that, where a pod would go, or why a node cannot be removed
    Explain(explain::Args),
    /// Simulate an outage, a scale-up, new manifests, or nodes added or removed
    Simulate(simulate::Args),
    /// Print the cluster's state without secrets, for use with --from
    Snapshot(snapshot::Args),
    /// Check what the cluster, your RBAC permissions and the cloud provider allow
    Doctor(doctor::Args),
    /// List operations, or show one
    Status(status::Args),
    /// Wait until an operation has ended, or the operator has resized a workload
    Wait(wait::Args),
    /// Finish an interrupted operation
    Resume(resume::ResumeArgs),
    /// Roll back an unfinished operation, running or not
    Abort(resume::AbortArgs),
    /// Restore the sizes from before a finished operation, or uncordon the nodes it drained
    Undo(undo::Args),
    /// Run the operator, which makes `kubectl apply` resize in place and autoscales pools and volumes
    Operator(operator::Args),
    /// Run the scheduler, which binds the pods that name it in `schedulerName`
    Scheduler(scheduler::Args),
    /// Print a shell's completion script
    Completion(completion::Args),
}

impl Command {
    pub(crate) async fn run(&self, globals: &Globals) -> Result {
        globals.install_adapters()?;
        match self {
            Self::Advise(args) => advise::run(globals, args).await,
            Self::Resize(args) => resize::run(globals, args).await,
            Self::Expand(args) => expand::run(globals, args).await,
            Self::Apply(args) => apply::run(globals, args).await,
            Self::Drain(args) => drain::run(globals, args).await,
            Self::Migrate(args) => migrate::run(globals, args).await,
            Self::Pool(command) => pool::run(globals, command).await,
            Self::Doctor(args) => doctor::run(globals, args).await,
            Self::Explain(args) => explain::run(globals, args).await,
            Self::Simulate(args) => simulate::run(globals, args).await,
            Self::Snapshot(args) => snapshot::run(globals, args).await,
            Self::Status(args) => status::run(globals, args).await,
            Self::Wait(args) => wait::run(globals, args).await,
            Self::Resume(args) => resume::resume(globals, args).await,
            Self::Abort(args) => resume::abort(globals, args).await,
            Self::Operator(args) => operator::run(globals, args).await,
            Self::Scheduler(args) => scheduler::run(globals, args).await,
            Self::Completion(args) => Ok(completion::run(args)),
            Self::Undo(args) => undo::run(globals, args).await,
        }
    }
}

fn read_stdin_once<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
    match paths.filter(|path| *path == "-").count() {
        0 | 1 => Ok(()),
        _ => Err(Error::bad_input(
            "standard input can be read only once; put one of the two in a file",
        )),
    }
}

/// An unknown field is only a warning if the cluster is newer than the schema that refit has.
fn check_fields(
    manifests: &mut refit_files::Manifests,
    cluster: Option<refit_model::Version>,
) -> Result<()> {
    if let Some(doubt) = manifests.check_fields(cluster)? {
        crate::output::progress(&format!("warning: unless it is new since 1.37, {doubt}"));
    }
    Ok(())
}
