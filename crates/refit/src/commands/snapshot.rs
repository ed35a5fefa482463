//! `refit snapshot`

use std::collections::BTreeSet;
use std::io::{BufWriter, Write, stdout};
use std::sync::Arc;

use refit_client::{SnapshotLoader, for_each_warning, list_custom_resources, served_adapters};
use refit_model::karpenter::{self, NODE_POOL_LABEL};
use refit_model::operated::Adapters;
use refit_model::redact::redact;
use refit_model::snapshot::{Info, KINDS, NodeQuestions, Snapshot};
use refit_model::usage::Usage;
use refit_model::{Kind, ObjectRef, words};
use serde_json::Value;

use crate::exit::{Error, Exit, Result};
use crate::flags::{Format, Globals};
use crate::output;
use crate::prometheus_flags::PrometheusFlags;

#[derive(clap::Args)]
#[command(
    after_help = "It covers every namespace unless -n names one.\n\nExamples:\n  refit snapshot > cluster.json\n  refit snapshot --usage --history 7d > cluster.json",
    mut_group("PrometheusFlags", |group| group.requires("usage"))
)]
pub(crate) struct Args {
    /// Do not ask each kubelet for its settings and its pods' memory and volume use
    #[arg(long)]
    no_kubelets: bool,
    /// Add a summary of usage, so that `refit advise --from` needs no Prometheus
    #[arg(long)]
    usage: bool,
    #[command(flatten)]
    prometheus: PrometheusFlags,
}

/// How a `List` is written piece by piece.
struct ListSyntax {
    start: &'static str,
    item: fn(&Value) -> String,
    separator: &'static str,
    end: &'static str,
}

/// With one object on each line.
const JSON_LIST: ListSyntax = ListSyntax {
    start: r#"{"apiVersion":"v1","kind":"List","items":["#,
    item: Value::to_string,
    separator: ",\n",
    end: "\n]}\n",
};

const YAML_LIST: ListSyntax = ListSyntax {
    start: "apiVersion: v1\nkind: List\nitems:",
    item: |object| output::document::yaml(&[object]),
    separator: "",
    end: "",
};

/// Writes a `List`, as the objects arrive.
pub(super) async fn run(globals: &Globals, args: &Args) -> Result {
    args.prometheus.validate()?;
    let api = globals.connect().await?;
    let mut loader = SnapshotLoader::new(&api).await?;
    let mut scope = globals.namespace.as_deref().filter(|_| !globals.all_namespaces);
    if scope.is_none() && !loader.may_list_everywhere(Kind::Pod).await? {
        scope = Some(api.default_namespace());
        output::progress(&format!(
            "You may not read every namespace, so this covers only {}.",
            api.default_namespace()
        ));
    }

    let mut out = BufWriter::new(stdout());
    let syntax = if globals.output == Format::Yaml { YAML_LIST } else { JSON_LIST };
    let mut written = writeln!(out, "{}", syntax.start);
    let (mut nodes, mut refused, mut count) = (BTreeSet::new(), Vec::new(), 0);
    let mut has_karpenter = false;
    // Usage is summed up by workload, so only then do the objects stay in memory.
    let (mut kept, mut understood) = (args.usage.then(Snapshot::default), Ok(()));
    for kind in KINDS.into_iter().chain(Kind::BATCH).chain(karpenter::KINDS) {
        let take = |mut object: Value| {
            if kind == Kind::Node {
                nodes.insert(ObjectRef::of(&object).name);
                has_karpenter |= object["metadata"]["labels"][NODE_POOL_LABEL].is_string();
            }
            redact(&mut object);
            if let Some(snapshot) = kept.as_mut().filter(|_| understood.is_ok()) {
                let unreadable = |error| format!("{}: {error}", ObjectRef::of(&object));
                understood = snapshot.add(&object).map_err(unreadable);
            }
            count += 1;
            if written.is_ok() {
                written = write!(out, "{}{}", (syntax.item)(&object), syntax.separator);
            }
        };
        // RBAC also refuses a kind that is not installed.
        if !loader.read(kind, scope, take).await?
            && (has_karpenter || !karpenter::KINDS.contains(&kind))
        {
            refused.push(kind.plural());
        }
    }
    for adapter in served_adapters(&api).await? {
        match list_custom_resources(&api, adapter, scope).await {
            Err(error) if error.is_forbidden() || error.is_unavailable() => {
                refused.push(&adapter.plural)
            }
            listed => {
                for resource in listed? {
                    let item = (syntax.item)(&resource.trimmed(Adapters::default()));
                    count += 1;
                    written = written.and_then(|()| write!(out, "{item}{}", syntax.separator));
                }
            }
        }
    }
    let events = for_each_warning(&api, scope, None, |name, event| {
        let mut object = event.to_object(name);
        redact(&mut object);
        count += 1;
        if written.is_ok() {
            written = write!(out, "{}{}", (syntax.item)(&object), syntax.separator);
        }
    });
    match events.await {
        Err(error) if error.is_forbidden() => refused.push(Kind::Event.plural()),
        other => other?,
    }
    understood.map_err(Error::failed)?;
    let taken_at = Some(jiff::Timestamp::now());
    let _ = loader.read_feature_gates().await;
    if !args.no_kubelets {
        let questions = NodeQuestions {
            kubelet_settings: nodes.clone(),
            memory_use: nodes.clone(),
            volume_use: nodes,
            ..NodeQuestions::default()
        };
        loader.ask_kubelets(&questions).await;
    }
    let mut info = Info { taken_at, ..loader.info().clone() };
    if let Some(mut snapshot) = kept {
        snapshot.info = Some(info.clone());
        let usage = args.prometheus.read(Some(&api), &snapshot, scope).await?;
        describe(&usage);
        info.usage = Some(Arc::new(usage));
    }
    written
        .and_then(|()| write!(out, "{}{}", (syntax.item)(&info.to_object()), syntax.end))
        .and_then(|()| out.flush())
        .map_err(|error| Error::failed(format!("the snapshot cannot be written: {error}")))?;

    output::progress(&format!("Wrote {}.", words::count(count, "object")));
    if !refused.is_empty() {
        output::progress(&format!(
            "You may not list {}; plans from it will say what they could not check.",
            refused.join(", ")
        ));
    }
    Ok(Exit::Done)
}

fn describe(usage: &Usage) {
    let containers = usage.workloads.values().map(|workload| workload.containers.len()).sum();
    output::progress(&format!("Read the usage of {}.", words::count(containers, "container")));
    for doubt in &usage.doubts {
        let fix = doubt.fix.as_ref().map(|fix| format!("\n  fix: {fix}")).unwrap_or_default();
        output::progress(&format!("Nothing will shrink on this usage: {doubt}{fix}"));
    }
}
