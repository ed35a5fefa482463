//! Proves verdicts on seeded, untidy clusters: what "works" is run with refit and must succeed, and
//! what is "blocked" is done with kubectl and must do harm.
//!
//! The API server, the controllers and the scheduler are real, and the kubelets are stand-ins.
//! Scenarios run side by side, each in its own namespace and on its own nodes and zones.

mod blocked;
mod control_plane;
mod false_blockers;
mod harm;
mod history;
mod kubelet;
mod pod;
mod scenario;
mod settle;
mod stage;
mod tally;
mod workload;
mod works;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;
use std::{env, thread};

use refit_testkit::{check_plan, is_exhaustive, number_in, write_dump};
use serde_json::Value;

use self::control_plane::{ControlPlane, PATIENCE};
use self::pod::{items, text};
use self::scenario::Scenario;
use self::stage::{KINDS, Stage};
use self::tally::{Outcome, Tally};

const SEEDS: &str = "REFIT_SCENARIOS";
const SAMPLE: Range<u64> = 0..24;
const ALL: Range<u64> = 0..1000;

/// A scenario mostly waits. But each drain reads all its neighbours, so more at once cost more each.
const AT_ONCE: u64 = 8;

/// Scenarios leave their namespaces behind, which slows the later ones.
const PER_CONTROL_PLANE: usize = 250;

#[test]
fn verdicts_come_true() {
    let seeds = seeds();
    let log = env::var_os("REFIT_SCENARIOS_LOG");
    let tally = log.map_or_else(Tally::default, |path| Tally::resume(path.as_ref(), &seeds));
    let to_run: Vec<u64> = seeds.clone().filter(|seed| !tally.has(*seed)).collect();
    let (tally, failed) = (Mutex::new(tally), Mutex::new(BTreeSet::new()));
    for batch in to_run.chunks(PER_CONTROL_PLANE) {
        let (plane, queue) = (ControlPlane::start(), Mutex::new(batch.iter().copied()));
        let next = || queue.lock().unwrap().next();
        let work = || {
            while let Some(seed) = next() {
                let outcome = panic::catch_unwind(AssertUnwindSafe(|| run(&plane, seed)));
                match outcome.unwrap_or_else(|_| Err("the suite panicked".to_owned())) {
                    Ok(outcome) => tally.lock().unwrap().add(outcome),
                    Err(failure) => {
                        failed.lock().unwrap().insert(seed);
                        print(&format!(
                            "\n*** Scenario {seed} failed: {failure}\nRun it alone with: \
                             {SEEDS}={seed} cargo test --workspace --test scenarios\n"
                        ));
                    }
                }
            }
        };
        let workers = number_in("REFIT_SCENARIOS_AT_ONCE").unwrap_or(AT_ONCE).max(1);
        thread::scope(|scope| (0..workers).for_each(|_| _ = scope.spawn(work)));
    }
    let (tally, failed) = (tally.into_inner().unwrap(), failed.into_inner().unwrap());
    print(&format!("\n{tally}"));
    assert!(failed.is_empty(), "the scenarios {failed:?} failed");
    if seeds == SAMPLE || seeds == ALL {
        for operation in ["drain", "resize"] {
            for verdict in ["works", "blocked"] {
                assert!(tally.count(operation, verdict) > 0, "no {operation} was {verdict}");
            }
        }
    }
}

fn seeds() -> Range<u64> {
    let Ok(text) = env::var(SEEDS) else { return if is_exhaustive() { ALL } else { SAMPLE } };
    let range = match text.split_once("..") {
        Some((start, end)) => start.parse().ok().zip(end.parse().ok()),
        None => text.parse().ok().map(|seed: u64| (seed, seed + 1)),
    };
    let range = range.map(|(start, end)| start..end).filter(|range| !range.is_empty());
    range.unwrap_or_else(|| panic!("{SEEDS} must be a seed or a range like 0..1000, not {text:?}"))
}

/// The test runner would hide `eprintln!` until the end, and then show it only on a failure.
fn print(text: &str) {
    io::stderr().write_all(text.as_bytes()).unwrap();
}

fn run(plane: &ControlPlane, seed: u64) -> Result<Outcome, String> {
    let scenario = Scenario::generate(seed);
    let stage = Stage::new(plane, &scenario);
    let before = stage.build().map_err(|why| format!("it could not be built: {why}"))?;
    let (objects, command) = (stage.list(&KINDS), scenario.command());
    let mut run = plane.refit(&format!("{command} --dry-run"));
    let verdict = text(&run.plan["verdict"]).to_owned();
    let findings = &run.plan[if verdict == "blocked" { "blockers" } else { "unknowns" }];
    let codes = items(findings).map(|it| text(&it["code"]).to_owned()).collect();

    let shown = check_on_paper(&scenario, &objects, &run.plan).and_then(|()| match &*verdict {
        "works" => {
            run = plane.refit(&format!("{command} --yes --timeout {}s", PATIENCE.as_secs()));
            works::check(&stage, &before, &objects, &run).map(|()| BTreeSet::new())
        }
        "blocked" => blocked::check(&stage, &before, &run.plan),
        "unknown" => Ok(BTreeSet::new()),
        _ => Err("refit made no plan".to_owned()),
    });
    let shown = shown.map_err(|why| {
        let dump = env::temp_dir().join(format!("refit-scenario-{seed}.json"));
        write_dump(objects.into_iter(), &dump).unwrap();
        format!("{why}\nrefit {command}\n{run}Its cluster at the start is in {}", dump.display())
    })?;
    let operation = command.split(' ').next().unwrap().to_owned();
    Ok(Outcome { seed, operation, verdict, codes, shown })
}

/// The plan must hold against the scenario's own objects, and no neighbour may have a part in it.
fn check_on_paper(scenario: &Scenario, objects: &[Value], plan: &Value) -> Result<(), String> {
    let lists = ["blockers", "unknowns", "warnings"].map(|list| &plan[list]);
    for finding in lists.into_iter().flat_map(items) {
        let object = &finding["object"];
        let is_own = match object["namespace"].as_str() {
            Some(namespace) => namespace == scenario.namespace,
            None if object["kind"] == "Node" => {
                scenario.nodes.iter().any(|it| object["name"] == it.name)
            }
            None => true,
        };
        if !is_own {
            return Err(format!("a finding is about a neighbour: {finding}"));
        }
    }
    match &check_plan(objects, plan)[..] {
        [] => Ok(()),
        faults => Err(format!("the plan checker found {faults:?}")),
    }
}
