//! Backtests the advised sizes on recorded usage, beside the published rules of VPA and KRR.
//!
//! `sizing TRACES.csv [SIZES.csv]` reads rows of `series,t,cpu_millicores,memory_bytes`, with `t` in
//! seconds and in steps of 300. Each series becomes a Deployment. A real Prometheus gets the first
//! two thirds of its days, and the sizes that `refit advise` prints are scored on the rest.

#![expect(clippy::print_stdout, reason = "the figures are the result")]
#![expect(clippy::cast_precision_loss, reason = "counts and sizes are far below 2^53")]

use std::collections::BTreeMap;
use std::fmt::Write;
use std::process::Command;
use std::{env, fs};

use jiff::Timestamp;
use refit_model::Quantity;
use refit_model::snapshot::{Info, KINDS};
use refit_testkit::{History, Prometheus};
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const STEP: i64 = 300;
const DAY: i64 = 86_400;
const MEBIBYTE: f64 = 1_048_576.0;

#[derive(Clone, Copy)]
struct Sample {
    time: i64,
    millicores: f64,
    bytes: f64,
}

struct Trace {
    name: String,
    past: Vec<Sample>,
    future: Vec<Sample>,
}

#[derive(Clone, Copy)]
struct Size {
    millicores: f64,
    bytes: f64,
    limit: f64,
}

fn main() -> Result<()> {
    let paths: Vec<_> = env::args().skip(1).filter(|word| !word.starts_with("--")).collect();
    let Some(path) = paths.first() else {
        println!("give a CSV file of traces, as docs/sizing.md describes");
        return Ok(());
    };
    let mut advised = "series,cpu_millicores,memory_bytes,memory_limit_bytes\n".to_owned();
    for (group, series) in read(path)? {
        let days = series.values().flatten().map(|it| it.time / DAY + 1).max().unwrap_or(0);
        let fitted = (days * 2 + 1) / 3;
        let split = |(name, samples): (String, Vec<Sample>)| {
            let (past, future) = samples.into_iter().partition(|it| it.time < fitted * DAY);
            Trace { name, past, future }
        };
        let mut traces: Vec<_> = series.into_iter().map(split).collect();
        traces.retain(|trace| !trace.past.is_empty() && !trace.future.is_empty());
        let ours = refit(&traces, fitted * DAY)?;
        for (trace, size) in traces.iter().zip(&ours) {
            writeln!(advised, "{},{},{},{}", trace.name, size.millicores, size.bytes, size.limit)?;
        }

        println!("\n{group}: {} series, fitted on {fitted} days of {days}", traces.len());
        println!("rule     cores  cpu over  GiB requested  request over  limit over");
        let by = |rule: fn(&[Sample]) -> Size| traces.iter().map(|it| rule(&it.past)).collect();
        for (name, sizes) in [("refit", ours), ("VPA", by(vpa)), ("KRR", by(krr))] {
            score(name, &traces, &sizes);
        }
    }
    Ok(paths.get(1).map_or(Ok(()), |out| fs::write(out, advised))?)
}

/// By the part of their names before a dash, and by name.
fn read(path: &str) -> Result<BTreeMap<String, BTreeMap<String, Vec<Sample>>>> {
    let text = fs::read_to_string(path).map_err(|error| format!("cannot read {path}: {error}"))?;
    let mut groups = BTreeMap::<String, BTreeMap<String, Vec<Sample>>>::new();
    for (number, line) in (1..).zip(text.lines()).skip(1) {
        let row = || {
            let [name, time, cpu, memory] = line.split(',').collect::<Vec<_>>()[..] else {
                return None;
            };
            let amount = |text: &str| text.parse().ok().filter(|it: &f64| it.is_finite());
            let (millicores, bytes) = (amount(cpu)?, amount(memory)?);
            Some((name, Sample { time: time.parse().ok()?, millicores, bytes }))
        };
        let (name, sample) = row().ok_or_else(|| format!("{path}:{number} is not a sample"))?;
        let group = name.split('-').next().unwrap_or(name);
        groups.entry(group.into()).or_default().entry(name.into()).or_default().push(sample);
    }
    groups.values_mut().flat_map(BTreeMap::values_mut).for_each(|it| it.sort_by_key(|it| it.time));
    Ok(groups)
}

/// Each pod is Burstable and far too large, so that the advice owes nothing to its present size.
fn refit(traces: &[Trace], seconds: i64) -> Result<Vec<Size>> {
    let end = (Timestamp::now().as_second() / STEP - 1) * STEP;
    let start = end - seconds + STEP;
    let kinds = KINDS.map(|kind| kind.name().to_owned()).into();
    let info =
        Info { server_version: "v1.34.0".into(), kinds, all_namespaces: true, ..Info::default() };
    let (mut history, mut items) = (History::default(), vec![info.to_object()]);
    for (index, trace) in traces.iter().enumerate() {
        let (name, pod) = (format!("job{index:04}"), format!("job{index:04}-7d9f8b6c5-x2k4p"));
        let mut samples = trace.past.iter();
        history.container(
            ["traces", &pod, "app"],
            trace.past.iter().map(|it| start + it.time),
            |_| samples.next().map_or((0.0, 0.0), |it| (it.millicores / 1000.0, it.bytes)),
        );
        let resources =
            json!({"requests": {"cpu": "64", "memory": "128Gi"}, "limits": {"memory": "256Gi"}});
        let spec = json!({"containers": [{"name": "app", "resources": resources}]});
        let labels = json!({"app": name, "pod-template-hash": "7d9f8b6c5"});
        let owner =
            json!({"kind": "ReplicaSet", "name": format!("{name}-7d9f8b6c5"), "controller": true});
        items.push(json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "traces", "name": name},
            "spec": {"selector": {"matchLabels": {"app": name}}, "template": {"spec": spec}},
        }));
        items.push(json!({
            "apiVersion": "v1", "kind": "Pod", "spec": spec, "status": {"phase": "Running"},
            "metadata": {"namespace": "traces", "name": pod, "labels": labels, "ownerReferences": [owner]},
        }));
    }
    let (prometheus, snapshot) = (Prometheus::start(&history)?, tempfile::NamedTempFile::new()?);
    fs::write(&snapshot, json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string())?;

    let output = Command::new(env!("CARGO_BIN_EXE_refit"))
        .args(["advise", "-n", "traces", "-o", "json", "--prometheus", &prometheus.url()])
        .args(["--at", &Timestamp::from_second(end)?.to_string(), "--from"])
        .arg(snapshot.path())
        .output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    let advice: Value =
        serde_json::from_slice(&output.stdout).map_err(|_| format!("refit failed: {errors}"))?;
    let size = |workload: &Value| -> Result<Size> {
        let millis = |bound: &str, resource: &str| {
            let amount: Quantity =
                serde_json::from_value(workload["containers"][0][bound][resource].clone())?;
            Ok::<_, serde_json::Error>(amount.millis() as f64)
        };
        Ok(Size {
            millicores: millis("requests", "cpu")?,
            bytes: millis("requests", "memory")? / 1000.0,
            limit: millis("limits", "memory")? / 1000.0,
        })
    };
    let sizes: Vec<_> =
        advice["workloads"].as_array().into_iter().flatten().map(size).collect::<Result<_>>()?;
    assert_eq!(
        sizes.len(),
        traces.len(),
        "refit advised on {} of {} series",
        sizes.len(),
        traces.len()
    );
    Ok(sizes)
}

/// The target of VPA 1.7: the 90th percentile of cpu and of each day's memory peak, with weights that
/// halve each day, plus 15%. Its limits keep their ratio to the requests, which is taken as one.
fn vpa(past: &[Sample]) -> Size {
    let target = |values: Vec<(f64, f64)>, first_bucket: f64| {
        let total: f64 = values.iter().map(|(_, weight)| weight).sum();
        // Its histogram answers with the end of a bucket, and each is 5% wider than the one before.
        let (mut end, mut width) = (first_bucket, first_bucket);
        while values.iter().filter(|(value, _)| *value < end).map(|(_, weight)| weight).sum::<f64>()
            < 0.9 * total
        {
            width *= 1.05;
            end += width;
        }
        (end.floor() * 1.15).floor()
    };
    let cpu = past.iter().map(|it| (it.millicores, (it.time as f64 / DAY as f64).exp2()));
    let memory = daily_peaks(past).into_iter().map(|(day, peak)| (peak, (day as f64).exp2()));
    let bytes = target(memory.collect(), 1e7).max(250.0 * MEBIBYTE);
    Size { millicores: target(cpu.collect(), 10.0).max(25.0), bytes, limit: bytes }
}

/// KRR's simple strategy: the 95th percentile of cpu, and the memory peak plus 15% as request and limit.
fn krr(past: &[Sample]) -> Size {
    let mut cpu: Vec<_> = past.iter().map(|it| it.millicores).collect();
    cpu.sort_by(f64::total_cmp);
    // Prometheus interpolates between ranks.
    let (rank, last) = ((cpu.len() - 1) * 95, cpu.len() - 1);
    let (low, high) = (cpu[rank / 100], cpu[last.min(rank / 100 + 1)]);
    let percentile = low + (high - low) * (rank % 100) as f64 / 100.0;
    let peak = past.iter().map(|it| it.bytes).fold(0.0, f64::max);
    let bytes = (peak * 1.15 / MEBIBYTE).ceil().max(100.0) * MEBIBYTE;
    Size { millicores: percentile.ceil().max(10.0), bytes, limit: bytes }
}

fn daily_peaks(samples: &[Sample]) -> Vec<(i64, f64)> {
    let days = samples.chunk_by(|a, b| a.time / DAY == b.time / DAY);
    days.map(|day| (day[0].time / DAY, day.iter().map(|it| it.bytes).fold(0.0, f64::max))).collect()
}

/// Cpu is scored by samples, and memory by days.
fn score(rule: &str, traces: &[Trace], sizes: &[Size]) {
    let percent =
        |over: Vec<bool>| 100.0 * over.iter().filter(|it| **it).count() as f64 / over.len() as f64;
    let pairs = || traces.iter().zip(sizes);
    let cpu_over = pairs()
        .flat_map(|(trace, size)| trace.future.iter().map(|it| it.millicores > size.millicores));
    let days_over = |bound: fn(&Size) -> f64| {
        let days = pairs().flat_map(|(trace, size)| {
            daily_peaks(&trace.future).into_iter().map(move |(_, peak)| peak > bound(size))
        });
        percent(days.collect())
    };
    println!(
        "{rule:6}{:8.1}{:9.2}%{:15.1}{:13.2}%{:11.2}%",
        sizes.iter().map(|it| it.millicores).sum::<f64>() / 1000.0,
        percent(cpu_over.collect()),
        sizes.iter().map(|it| it.bytes).sum::<f64>() / MEBIBYTE / 1024.0,
        days_over(|size| size.bytes),
        days_over(|size| size.limit),
    );
}
