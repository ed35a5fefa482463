//! The flags that turn advice into a change.

use std::time::Duration;

use refit_model::duration;
use refit_planner::resize::Options;

use crate::commands::drain::MoveFlags;
use crate::commit::{CommitFlags, CommitRequest};
use crate::exit::{Error, Result};
use crate::flags::{RunFlags, SyncFlags};
use crate::terraform::TerraformFlags;
use crate::write::WriteFlags;

#[derive(clap::Args)]
#[command(next_help_heading = "Applying the advice")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub(in crate::commands::advise) struct ApplyFlags {
    #[command(flatten)]
    pub(super) common: NodeApplyFlags,
    /// With -A, only resize, and leave the nodes as they are
    #[arg(long, requires = "apply")]
    pub(super) keep_nodes: bool,
    /// Also grow the volumes that would fill, which cannot be undone
    #[arg(long, requires = "apply")]
    pub(super) grow_volumes: bool,
    /// Also change what needs a restart or a rollout
    #[arg(long, requires = "apply")]
    pub(super) allow_restart: bool,
    /// Change pod templates even if Argo CD or Flux may revert them
    #[arg(long, requires = "apply")]
    force_template: bool,
    /// Resize this many pods of each workload first, and soak before the rest
    #[arg(long, value_name = "PODS", default_value = "1", value_parser = clap::value_parser!(u32).range(1..))]
    canary: u32,
    /// Watch each stage this long; roll back on a restart, OOM kill or lost readiness
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration::parse)]
    soak: Duration,
    #[command(flatten)]
    pub(super) sync: SyncFlags,
    #[command(flatten)]
    pub(super) write: WriteFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Applying the advice")]
pub(in crate::commands::advise) struct NodeApplyFlags {
    /// Make the advised changes, as one plan
    #[arg(long)]
    pub(super) apply: bool,
    #[command(flatten)]
    pub(super) run: RunFlags,
    #[command(flatten)]
    pub(super) moving: MoveFlags,
    #[command(flatten)]
    pub(super) terraform: TerraformFlags,
    #[command(flatten)]
    commit: CommitFlags,
}

impl ApplyFlags {
    /// Whether the command does more than give advice.
    pub(in crate::commands::advise) fn is_wanted(&self) -> bool {
        self.common.is_wanted() || self.write.path().is_some()
    }

    pub(in crate::commands::advise) fn run_flags(&self) -> &RunFlags {
        self.common.run_flags()
    }

    pub(in crate::commands::advise) fn validate(&self) -> Result<()> {
        if self.sync.suspends() && !self.common.apply {
            return Err(Error::bad_input("--suspend-sync needs --apply"));
        }
        self.common.check_terraform()?;
        self.commit().map(drop)
    }

    pub(super) fn commit(&self) -> Result<Option<CommitRequest<'_>>> {
        self.common.commit.request("Resize", self.write.path().or(self.common.terraform.path()))
    }

    pub(super) fn options(&self) -> Options {
        Options {
            allow_restart: self.allow_restart,
            make_room: true,
            delete_local_data: self.common.moving.options().delete_local_data,
            force_template: self.force_template || self.sync.suspends(),
            adjust_hpa: true,
            canary: (!self.soak.is_zero()).then_some(self.canary as usize),
            soak_seconds: self.soak.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX),
            ..Options::default()
        }
    }
}

impl NodeApplyFlags {
    /// Whether the command does more than give advice.
    pub(in crate::commands::advise) fn is_wanted(&self) -> bool {
        self.apply || self.run.check
    }

    pub(in crate::commands::advise) fn run_flags(&self) -> &RunFlags {
        &self.run
    }

    pub(in crate::commands::advise) fn validate(&self) -> Result<()> {
        self.check_terraform()?;
        self.commit().map(drop)
    }

    pub(super) fn commit(&self) -> Result<Option<CommitRequest<'_>>> {
        self.commit.request("Resize", self.terraform.path())
    }

    fn check_terraform(&self) -> Result<()> {
        if self.terraform.path().is_some() && !self.apply {
            return Err(Error::bad_input(
                "with the files edited alone, Terraform would delete nodes that are not drained; add --apply, and --dry-run to only see the edit",
            ));
        }
        Ok(())
    }
}
