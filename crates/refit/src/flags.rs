//! The flags that several commands share.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueEnum};
use refit_app::Source;
use refit_client::{Api, Connection};
use refit_model::duration;
use refit_model::operated::Adapters;
use refit_planner::resize::Options;

use crate::exit::{Error, Result};
use crate::output::live;

const DEFAULT_SOAK: Duration = Duration::from_mins(1);

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Globals {
    /// The namespace [default: the context's]
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, global = true)]
    pub all_namespaces: bool,
    /// The output format; wide is text with nothing grouped or left out
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
    /// Log each API request and wait to standard error
    #[arg(short, long, global = true)]
    pub verbose: bool,
    /// Adapters for operators that refit does not know [default: `$REFIT_ADAPTERS`]
    #[arg(long, global = true, value_name = "FILE")]
    adapters: Option<PathBuf>,
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// Impersonate this user
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,
    /// Impersonate this group; may be repeated
    #[arg(long = "as-group", global = true, value_name = "GROUP", requires = "as_user")]
    as_groups: Vec<String>,
    /// How long to wait for each reply of the API server; 0 for no limit [default: 35s]
    #[arg(long, global = true, value_name = "DURATION", value_parser = request_timeout)]
    request_timeout: Option<Duration>,
    /// Where nodes/proxy is denied and kubelets are asked directly, do not verify their certificates
    #[arg(long, global = true)]
    kubelet_insecure_tls: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Text,
    Wide,
    Json,
    Yaml,
}

impl Format {
    pub(crate) fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Wide)
    }
}

impl Globals {
    /// Call it before anything reads a cluster.
    pub(crate) fn install_adapters(&self) -> Result<()> {
        let variable = || std::env::var_os("REFIT_ADAPTERS").filter(|path| !path.is_empty());
        if let Some(path) = self.adapters.clone().or_else(|| variable().map(PathBuf::from)) {
            let adapters = Adapters::with_file(&refit_files::read_document(&path)?);
            let in_file = |error| Error::bad_input(format!("{}: {error}", path.display()));
            adapters.map_err(in_file)?.install();
        }
        Ok(())
    }

    pub(crate) async fn connect(&self) -> Result<Api> {
        Ok(self.connection().open().await?)
    }

    pub(crate) fn connection(&self) -> Connection {
        Connection {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            as_user: self.as_user.clone(),
            as_groups: self.as_groups.clone(),
            request_timeout: self.request_timeout,
            lend_terminal: Some(|| Box::new(live::lend_terminal())),
            kubelet_insecure_tls: self.kubelet_insecure_tls,
        }
    }

    /// The namespace that was named, else the context's, else `default`.
    pub(crate) fn namespace<'a>(&'a self, api: Option<&'a Api>) -> &'a str {
        self.namespace.as_deref().or(api.map(Api::default_namespace)).unwrap_or("default")
    }

    /// `None` for all namespaces.
    pub(crate) fn scope<'a>(&'a self, api: Option<&'a Api>) -> Option<&'a str> {
        (!self.all_namespaces).then(|| self.namespace(api))
    }
}

/// For every command that can plan from a snapshot.
#[derive(Args)]
pub(crate) struct SourceFlags {
    /// Read a snapshot (a file, a folder or -) instead of the cluster, and change nothing
    #[arg(long, value_name = "PATH")]
    pub from: Option<PathBuf>,
}

impl SourceFlags {
    /// `None` when planning from a snapshot.
    pub(crate) async fn connect(&self, globals: &Globals) -> Result<Option<Api>> {
        match self.from {
            Some(_) => Ok(None),
            None => globals.connect().await.map(Some),
        }
    }

    /// `api` is what [`Self::connect`] returned.
    pub(crate) fn source<'a>(&'a self, api: Option<&'a Api>) -> Source<'a> {
        api.map_or(Source::File(self.from.as_deref().unwrap_or(Path::new(""))), Source::Live)
    }
}

/// For every command that changes something.
#[derive(Args)]
pub(crate) struct RunFlags {
    /// Do not ask for confirmation
    #[arg(short, long)]
    pub yes: bool,
    /// Show the plan and change nothing
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true, default_value = "none", default_missing_value = "server", hide_default_value = true, value_parser = dry_run, action = clap::ArgAction::Set)]
    dry_run: bool,
    /// Change nothing, and exit 3 unless the plan is known to work; apply, resume and abort exit 3 if they have anything to do
    #[arg(long)]
    pub check: bool,
    /// Give up after this long, not counting --soak [default: 5m for an in-place resize, otherwise 30m or more]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    pub timeout: Option<Duration>,
}

impl RunFlags {
    pub(crate) fn is_dry_run(&self) -> bool {
        self.dry_run || self.check
    }
}

/// For every command that resizes.
#[derive(Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub(crate) struct ResizeFlags {
    /// Allow restarts, where pods cannot be resized in place or keep a value that they fixed at their start
    #[arg(long)]
    allow_restart: bool,
    /// Move other pods off a node that lacks room, starting each replacement first
    #[arg(long)]
    make_room: bool,
    /// With --make-room, also move pods whose emptyDir data is then lost
    #[arg(long, requires = "make_room")]
    delete_emptydir_data: bool,
    /// Change the pod template even if Argo CD or Flux may revert it [default: resize only the pods]
    #[arg(long)]
    force_template: bool,
    /// Move a HorizontalPodAutoscaler's utilization targets, so that it scales at the same load as now
    #[arg(long)]
    adjust_hpa: bool,
    /// Resize this many pods first, and soak before the rest
    #[arg(long, value_name = "PODS", value_parser = clap::value_parser!(u32).range(1..))]
    canary: Option<u32>,
    /// Watch each stage this long; roll back on a restart, OOM kill or lost readiness [default: 1m with --canary]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    soak: Option<Duration>,
    #[command(flatten)]
    pub sync: SyncFlags,
}

/// For every command whose change Argo CD or Flux would undo.
#[derive(Args)]
pub(crate) struct SyncFlags {
    /// Suspend Argo CD or Flux, change the template too, and wait for the commit; Argo CD syncs again after this long regardless [default: 2h]
    #[arg(long, value_name = "DURATION", num_args = 0..=1, require_equals = true, default_missing_value = "2h", value_parser = suspension_length)]
    pub suspend_sync: Option<Duration>,
}

impl SyncFlags {
    pub(crate) fn suspends(&self) -> bool {
        self.suspend_sync.is_some()
    }
}

impl ResizeFlags {
    /// For custom resources. A suspended sync does not stop an operator that controls one.
    pub(crate) fn resource_options(&self) -> Options {
        Options { force_template: self.force_template, ..self.options() }
    }

    pub(crate) fn options(&self) -> Options {
        let soak = self.soak.or(self.canary.map(|_| DEFAULT_SOAK)).unwrap_or_default();
        Options {
            allow_restart: self.allow_restart,
            make_room: self.make_room,
            delete_local_data: self.delete_emptydir_data,
            force_template: self.force_template || self.sync.suspends(),
            adjust_hpa: self.adjust_hpa,
            canary: self.canary.map(|pods| pods as usize),
            soak_seconds: soak.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX),
            is_batch: false,
        }
    }
}

pub(crate) fn positive_duration(text: &str) -> std::result::Result<Duration, String> {
    Some(duration::parse(text).map_err(|error| error.to_string())?)
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "it must be above zero".to_owned())
}

fn suspension_length(text: &str) -> std::result::Result<Duration, String> {
    let allowed = Duration::from_mins(1)..=refit_model::gitops::Suspension::MAX_LENGTH;
    Some(positive_duration(text)?)
        .filter(|length| allowed.contains(length))
        .ok_or_else(|| "it must be from 1m to 168h".to_owned())
}

/// As in kubectl, a bare number is seconds, and zero is no limit.
fn request_timeout(text: &str) -> std::result::Result<Duration, duration::InvalidDuration> {
    let unit = if text.bytes().all(|byte| byte.is_ascii_digit()) { "s" } else { "" };
    let limit = duration::parse(&format!("{text}{unit}"))?;
    Ok(if limit.is_zero() { Duration::MAX } else { limit })
}

pub(crate) fn label(pair: &str) -> std::result::Result<(String, String), &'static str> {
    let (key, value) = pair
        .split_once('=')
        .filter(|(key, _)| !key.is_empty())
        .ok_or("write it like kind=batch")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// Accepts kubectl's values, which all mean the same here.
fn dry_run(mode: &str) -> std::result::Result<bool, &'static str> {
    match mode {
        "client" | "server" | "true" => Ok(true),
        "none" | "false" => Ok(false),
        _ => Err("write --dry-run alone, or with client, server or none"),
    }
}

/// Rust reads `+2` as 2, where a user means two more.
pub(crate) fn unsigned(
    range: RangeInclusive<u32>,
) -> impl Fn(&str) -> std::result::Result<u32, String> + Clone {
    move |text| {
        if text.starts_with(['+', '-']) {
            return Err(
                "this is the number itself and not a change, so it takes no sign".to_owned()
            );
        }
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or(format!("it must be a whole number from {} to {}", range.start(), range.end()))
    }
}
