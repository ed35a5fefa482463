//! `refit advise`: the cluster and its usage, then sizes, then nodes and money.

mod apply;
mod nodes;
mod selection;
mod settings;

use std::path::PathBuf;

use refit_advisor::sizes;
use refit_app::Planning;
use refit_model::objects::Selector;
use refit_planner::scheduling::Cluster;

use self::apply::{Advised, ApplyFlags};
use self::nodes::NodeFlags;
use self::selection::Selection;
use self::settings::RuleFlags;
use crate::exit::{Error, Exit, Result};
use crate::flags::{Format, Globals, SourceFlags};
use crate::output;
use crate::output::advice::{Answer, Invocation};
use crate::output::html::{Occasion, ReportFile};
use crate::prometheus_flags::PrometheusFlags;

#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    disable_help_subcommand = true,
    after_help = "It changes nothing without --apply or --write. With -A it also advises on nodes, for the advised requests.\n\nExamples:\n  \
        refit advise -n shop\n  \
        refit advise -A --report advice.html\n  \
        refit advise deploy/web --prometheus http://localhost:9090 --history 30d --apply"
)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Workloads, pods, claims or operators' resources: KIND/NAME, or KIND for all of it [default: everything]
    #[arg(value_name = "KIND/NAME")]
    targets: Vec<String>,
    /// Select by label
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// Also write the advice as an HTML page, with charts of each container's use
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    #[command(flatten)]
    input: SourceFlags,
    #[command(flatten)]
    prometheus: PrometheusFlags,
    #[command(flatten)]
    rule: RuleFlags,
    #[command(flatten, next_help_heading = "Nodes and money, with -A")]
    nodes: NodeFlags,
    #[command(flatten)]
    apply: ApplyFlags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Find the cheapest node pools that hold the pods at the requests that they have today
    Nodes(Box<nodes::Args>),
}

pub(super) async fn run(globals: &Globals, args: &Args) -> Result {
    match &args.command {
        Some(Command::Nodes(args)) => Box::pin(nodes::run(globals, args)).await,
        None => Box::pin(advise(globals, args)).await,
    }
}

async fn advise(globals: &Globals, args: &Args) -> Result {
    let mut selection = Selection::parse(globals, &args.targets, args.selector.as_ref())?;
    args.validate(globals)?;
    let report = ReportFile::prepare(args.report.as_deref(), &args.input)?;

    let api = args.input.connect(globals).await?;
    let (api, namespace) = (api.as_ref(), globals.scope(api.as_ref()));
    let mut planning =
        Planning::for_advice(args.input.source(api), namespace, &selection.kinds()).await?;
    let scope = selection.resolve(&planning, namespace).await?;
    planning.ask_kubelets(&sizes::node_questions(&planning.snapshot, scope)).await;
    let snapshot = &planning.snapshot;

    let usage = args.prometheus.read(api, snapshot, namespace).await?;
    let advice = sizes::advise(snapshot, &usage, scope, &args.rule.settings());
    if advice.workloads.is_empty() && advice.volumes.is_empty() {
        args.refuse_empty(namespace)?;
    }
    let (mut costs, mut node_error) = (None, None);
    if globals.all_namespaces {
        let today = Cluster { snapshot: snapshot.clone(), ..Cluster::default() };
        match args.nodes.costs(globals, api, &today, advice.applied_to(snapshot), &usage).await {
            Ok(found) => costs = Some(found),
            Err(error) if error.exit == Exit::BadInput => return Err(error),
            // The sizes took long to find, and hold without the nodes.
            Err(error) => node_error = Some(error),
        }
    }

    let answer =
        Answer { advice: &advice, usage: &usage, costs: costs.as_ref().map(|(costs, _)| costs) };
    // The file comes first, or a failure would add a second document to the JSON.
    if let Some(report) = &report {
        let question = format!("Sizing advice for {}", selection::describe(scope, namespace));
        let occasion = Occasion::new(question, args.input.from.as_deref(), api, planning.version());
        report.write(&answer.page(&occasion))?;
        report.announce();
    }
    let mut document = answer.document();
    if let Some(error) = node_error {
        document["error"] = error.message.as_str().into();
        output::print(globals.output, &document, || answer.text(globals.output, None));
        output::error(&error, Format::Text);
        return Ok(error.exit);
    }
    if !args.apply.is_wanted() {
        let invocation = Invocation::current(&args.input, args.apply.run_flags());
        output::print(globals.output, &document, || answer.text(globals.output, Some(&invocation)));
        return Ok(Exit::Done);
    }
    if globals.output.is_text() {
        output::result(&(answer.text(globals.output, None) + "\n"));
    }
    let (costs, pools) = costs.unzip();
    let nodes = costs.as_ref().zip(pools).map(|(costs, pools)| apply::Nodes {
        flags: &args.nodes,
        advice: &costs.nodes,
        pools,
    });
    let advised = Advised { api, planning, advice: &advice, usage: &usage, nodes, document };
    Box::pin(apply::run(globals, &args.apply, advised)).await
}

impl Args {
    fn validate(&self, globals: &Globals) -> Result<()> {
        if self.nodes.is_given() && !globals.all_namespaces {
            return Err(Error::bad_input(
                "nodes are shared by all namespaces, so the flags on them need -A",
            ));
        }
        self.apply.validate()
    }

    /// A cluster with no workloads still has nodes to advise on.
    fn refuse_empty(&self, namespace: Option<&str>) -> Result<()> {
        let problem = match (namespace, &self.selector) {
            (None, None) => return Ok(()),
            (None, Some(_)) => "nothing in any namespace matches the selector".to_owned(),
            (Some(name), Some(_)) => format!("nothing in namespace {name} matches the selector"),
            (Some(_), None) if !self.targets.is_empty() => return Ok(()),
            (Some(name), None) => {
                format!("nothing runs in namespace {name}; name another with -n, or all with -A")
            }
        };
        Err(Error::bad_input(problem))
    }
}
