//! `refit resize`

use refit_app::{Needs, Planning};
use refit_client::Api;
use refit_model::objects::Selector;
use refit_model::snapshot::Snapshot;
use refit_model::source_edit::SourceEdit;
use refit_model::{Bound, Field, Kind, Resource, words};
use refit_planner::operated::ResizeRequest;
use refit_planner::resize::{Amount, Request, template_changes};

use super::targets::{self, TargetSyntax};
use crate::commit::CommitFlags;
use crate::exit::{Error, Result};
use crate::flags::{Globals, ResizeFlags, RunFlags, SourceFlags};
use crate::flow::Flow;
use crate::write::{self, WriteFlags};

const RESIZE: TargetSyntax = TargetSyntax {
    name: "resize",
    kinds: &Kind::concat::<{ 1 + Kind::WORKLOADS.len() + Kind::BATCH.len() }>(&[
        &[Kind::Pod],
        &Kind::WORKLOADS,
        &Kind::BATCH,
    ]),
    default_kinds: &Kind::WORKLOADS,
    example: "deployment/web",
};

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("amounts").args(["requests", "limits"]).multiple(true).required(true),
    after_help = "Examples:\n  \
        refit resize deploy/web --requests cpu=250m,memory=256Mi --limits cpu=500m,memory=512Mi\n  \
        refit resize sts -l team=shop -c db --limits memory=4Gi --canary 1 --soak 2m"
)]
pub(crate) struct Args {
    /// Pods, Deployments, StatefulSets, DaemonSets, CronJobs, Jobs or operators' resources: KIND/NAME, or KIND with a selector
    #[arg(value_name = "KIND/NAME")]
    targets: Vec<String>,
    /// Select by label; without KIND, among Deployments, StatefulSets and DaemonSets
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// Select every object of KIND
    #[arg(long, conflicts_with = "selector")]
    all: bool,
    /// The container or sidecar; may be repeated, or '*' for all [default: the only or default one]
    #[arg(
        short,
        long = "container",
        visible_alias = "containers",
        value_name = "NAME",
        value_delimiter = ','
    )]
    containers: Vec<String>,
    /// The new requests, like cpu=250m,memory=256Mi; with a sign, the change, like cpu=+100m,memory=-25%
    #[arg(long, value_name = "AMOUNTS", value_delimiter = ',', value_parser = amount)]
    requests: Vec<(Resource, Amount)>,
    /// The new limits, like cpu=500m,memory=512Mi; with a sign, the change, like memory=+64Mi
    #[arg(long, value_name = "AMOUNTS", value_delimiter = ',', value_parser = amount)]
    limits: Vec<(Resource, Amount)>,
    #[command(flatten)]
    write: WriteFlags,
    #[command(flatten)]
    commit: CommitFlags,
    #[command(flatten)]
    input: SourceFlags,
    #[command(flatten)]
    resize: ResizeFlags,
    #[command(flatten)]
    run: RunFlags,
}

pub(super) async fn run(globals: &Globals, args: &Args) -> Result {
    let selector = args.selector.clone().or(args.all.then(Selector::default));
    let named = RESIZE.parse(globals, &args.targets, selector)?;
    let commit = args.commit.request("Resize", args.write.path())?;
    let amounts = amounts(args)?;

    let api = args.input.connect(globals).await?;
    let (scope, kinds) = (globals.scope(api.as_ref()), targets::kinds(&named.selection));
    let has_owners = !named.resources.is_empty() || kinds.contains(&Kind::Pod);
    let needs = if has_owners { Needs::resize(kinds).with_owners() } else { Needs::resize(kinds) };
    let mut planning = Planning::load(args.input.source(api.as_ref()), [scope], &needs).await?;
    let (targets, resources) = named.select(&mut planning, scope).await?;
    let resources = resources.into_iter().map(|target| {
        ResizeRequest::new(&planning.snapshot, target, &args.containers, &amounts)
            .map_err(Error::bad_input)
    });
    let resources = resources.collect::<Result<Vec<_>>>()?;
    let requests = Request::for_each(&planning.snapshot, targets, &args.containers, &amounts)
        .map_err(Error::bad_input)?;
    let edits = requests.iter().flat_map(|request| request.source_edits(&planning.snapshot));
    let edits = edits.chain(resources.iter().flat_map(|it| it.source_edits(&planning.snapshot)));
    let mut edits: Vec<_> = edits.collect();
    if args.write.path().is_some() && args.resize.options().adjust_hpa {
        edits.extend(hpa_edits(api.as_ref(), scope, &planning.snapshot, &requests, args).await?);
    }
    let write_back = args.write.prepare(api.as_ref(), edits).await?;
    let (options, suspends) = (args.resize.resource_options(), args.resize.sync.suspends());
    let of_resources =
        planning.resize_resources(&resources, options, write_back.is_some(), suspends).await?;
    let mut plan = planning.resize(&requests, args.resize.options()).await?;
    plan.append(of_resources);
    Flow::new(globals, &args.run, api.as_ref())
        .with_commit(commit)
        .with_sync(&args.resize.sync)
        .carry_out(&planning.snapshot, plan, write_back.as_deref())
        .await
}

/// The targets that move with the requests, and those that an earlier run has moved already.
async fn hpa_edits(
    api: Option<&Api>,
    scope: Option<&str>,
    snapshot: &Snapshot,
    requests: &[Request],
    args: &Args,
) -> Result<Vec<SourceEdit>> {
    let changes = template_changes(snapshot, requests, args.resize.options());
    let mut edits = changes.iter().flat_map(|change| write::hpa_edits(snapshot, change)).collect();
    if let Some(api) = api {
        let earlier = refit_app::applied_operations(api, scope).await?;
        edits = refit_app::with_unwritten(snapshot, edits, &earlier);
    }
    edits.retain(|edit| edit.object.kind == Kind::HorizontalPodAutoscaler.name());
    let mut by_workload = refit_app::by_workload(snapshot, edits);
    Ok(changes.iter().filter_map(|change| by_workload.remove(&change.object)).flatten().collect())
}

fn amounts(args: &Args) -> Result<Vec<(Field, Amount)>> {
    let mut amounts = Vec::new();
    for (bound, given) in [(Bound::Requests, &args.requests), (Bound::Limits, &args.limits)] {
        for (resource, amount) in given {
            let field = Field::new(bound, *resource);
            if amounts.iter().any(|(earlier, _)| *earlier == field) {
                return Err(Error::bad_input(format!("the {field} is given twice; keep one")));
            }
            if bound == Bound::Limits && matches!(amount, Amount::To(limit) if !limit.is_positive())
            {
                return Err(Error::bad_input(format!(
                    "a {field} must be above zero; to remove one, use `refit apply --allow-restart`"
                )));
            }
            amounts.push((field, *amount));
        }
    }
    Ok(amounts)
}

fn amount(pair: &str) -> std::result::Result<(Resource, Amount), String> {
    let (name, text) = pair.split_once('=').ok_or("write it like cpu=250m or memory=256Mi")?;
    let (name, text) = (name.trim(), text.trim());
    let resource =
        Resource::ALL.into_iter().find(|resource| resource.name() == name).ok_or_else(|| {
            let hint = words::suggestion(&name.to_lowercase(), Resource::ALL.map(Resource::name));
            format!("only cpu and memory can be resized{hint}")
        })?;
    Ok((resource, Amount::parse(resource, text).map_err(|error| error.to_string())?))
}
