//! `refit expand`

use refit_app::{Needs, Planning};
use refit_model::Kind;
use refit_model::objects::Selector;
use refit_planner::expand::{Amount, Options, Request};
use refit_planner::operated::ExpandRequest;

use super::targets::{self, TargetSyntax};
use crate::commit::CommitFlags;
use crate::exit::{Error, Result};
use crate::flags::{Globals, RunFlags, SourceFlags, SyncFlags};
use crate::flow::Flow;
use crate::write::WriteFlags;

const KINDS: [Kind; 2] = [Kind::PersistentVolumeClaim, Kind::StatefulSet];
const EXPAND: TargetSyntax =
    TargetSyntax { name: "expand", kinds: &KINDS, default_kinds: &KINDS, example: "pvc/data" };

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("amount").args(["to", "by"]).required(true),
    after_help = "Growth cannot be undone.\n\nExamples:\n  \
        refit expand pvc/uploads --to 50Gi\n  \
        refit expand statefulset/db --claim data --by 20%"
)]
pub(crate) struct Args {
    /// PersistentVolumeClaims, StatefulSets or operators' resources: KIND/NAME, or KIND with a selector
    #[arg(value_name = "KIND/NAME")]
    targets: Vec<String>,
    /// Select by label; without KIND, among PersistentVolumeClaims and StatefulSets
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// Select every object of KIND
    #[arg(long, conflicts_with = "selector")]
    all: bool,
    /// The new size, like 5Gi; with a sign, the same as --by
    #[arg(long, alias = "size", value_name = "SIZE", allow_hyphen_values = true, value_parser = Amount::parse_target)]
    to: Option<Amount>,
    /// How much to add to the capacity, like 20%, +50% or 10Gi
    #[arg(long, value_name = "PERCENT|SIZE", allow_hyphen_values = true, value_parser = Amount::parse_step)]
    by: Option<Amount>,
    /// The name of a volumeClaimTemplate of the StatefulSet; may be repeated [default: the only one]
    #[arg(long = "claim", value_name = "NAME", value_delimiter = ',')]
    claims: Vec<String>,
    /// Restart pods, one at a time, if their volume cannot grow while it is mounted
    #[arg(long)]
    allow_restart: bool,
    /// Allow a volume to grow to more than ten times its size
    #[arg(long)]
    allow_jump: bool,
    #[command(flatten)]
    write: WriteFlags,
    #[command(flatten)]
    commit: CommitFlags,
    #[command(flatten)]
    sync: SyncFlags,
    #[command(flatten)]
    input: SourceFlags,
    #[command(flatten)]
    run: RunFlags,
}

pub(super) async fn run(globals: &Globals, args: &Args) -> Result {
    let selector = args.selector.clone().or(args.all.then(Selector::default));
    let named = EXPAND.parse(globals, &args.targets, selector)?;
    let amount = args.to.or(args.by).ok_or(Error::bad_input("give --to or --by"))?;

    let commit = args.commit.request("Expand", args.write.path())?;
    let api = args.input.connect(globals).await?;
    let (scope, needs) =
        (globals.scope(api.as_ref()), Needs::expand(targets::kinds(&named.selection)));
    let mut planning = Planning::load(args.input.source(api.as_ref()), [scope], &needs).await?;
    let (mut targets, mut resources) = named.select(&mut planning, scope).await?;
    let snapshot = &planning.snapshot;
    if args.selector.is_some() || args.all {
        resources.retain(|target| ExpandRequest::applies_to(snapshot, target, &args.claims));
        targets.retain(|target| Request::applies_to(snapshot, target, &args.claims));
    }
    if targets.is_empty() && resources.is_empty() {
        return Err(Error::bad_input("nothing that matches has such a claim template"));
    }
    let resources = resources.into_iter().map(|target| {
        ExpandRequest::new(snapshot, target, &args.claims, amount).map_err(Error::bad_input)
    });
    let resources = resources.collect::<Result<Vec<_>>>()?;
    // A selector matches both a resource's StatefulSet and its claims.
    for claim in resources.iter().flat_map(|resource| resource.claims(snapshot)) {
        targets.retain(|target| *target != claim.target);
    }
    let requests =
        targets.into_iter().map(|target| Request::new(snapshot, target, &args.claims, amount));
    let requests: Vec<_> =
        requests.collect::<std::result::Result<_, _>>().map_err(Error::bad_input)?;

    let edits = requests.iter().flat_map(|request| request.source_edits(snapshot));
    let edits = edits.chain(resources.iter().flat_map(|it| it.source_edits(snapshot)));
    let write_back = args.write.prepare(api.as_ref(), edits).await?;
    let options = Options { allow_restart: args.allow_restart, allow_jump: args.allow_jump };
    let mut plan = planning.expand(&requests, options).await;
    plan.append(planning.expand_resources(&resources, options, args.sync.suspends()).await);
    Flow::new(globals, &args.run, api.as_ref())
        .with_commit(commit)
        .with_sync(&args.sync)
        .carry_out(&planning.snapshot, plan, write_back.as_deref())
        .await
}
