//! The engine against the real kube-scheduler, decision by decision, over seeded random clusters.
//!
//! `REFIT_AGREEMENT_DECISIONS` sets the length of the run, and `REFIT_AGREEMENT_SEED` the seed of
//! its first scenario. Any difference fails the test, and so does a rule that never mattered.

mod coverage;
mod decision;
mod extended_resources;
mod inferred_rules;
mod log;
mod observed_rules;
mod oracle;
mod replay;
mod setting;
mod transcript;
mod writes;

use std::io::{self, Write};
use std::ops::Range;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Instant;

use refit_testkit::{Scenario, is_exhaustive, number_in, skip};

use crate::coverage::Coverage;
use crate::oracle::Answer;
use crate::setting::Setting;
use crate::transcript::Transcript;

const DECISIONS_VARIABLE: &str = "REFIT_AGREEMENT_DECISIONS";
const SEED_VARIABLE: &str = "REFIT_AGREEMENT_SEED";
const DEFAULT_DECISIONS: u64 = 2400;
const EXHAUSTIVE_DECISIONS: u64 = 20_000;
/// The run for extended resources is this many times shorter.
const EXTENDED_RESOURCES_SHARE: u64 = 8;
const TRANSCRIPTS_AHEAD: usize = 4;
const DIFFERENCES_SHOWN: usize = 10;

#[test]
fn the_engine_decides_as_kube_scheduler_does() {
    if !cfg!(target_os = "linux") {
        return skip("agreement with kube-scheduler", "a control plane needs Linux");
    }
    let started = Instant::now();
    let decisions = decisions();
    let seeds = seeds_for(decisions);

    let mut coverage = Coverage::new();
    let mut differences = Vec::new();
    // Judging takes about as long as recording, so the two run side by side.
    let (sender, transcripts) = mpsc::sync_channel(TRANSCRIPTS_AHEAD);
    thread::scope(|scope| {
        scope.spawn(move || record_all(&seeds, &sender));
        for (seed, transcript) in transcripts {
            let found = differences_in(&transcript, seed);
            if found.is_empty() {
                coverage.count(&transcript);
            }
            differences.extend(found);
        }
    });

    // The test runner captures `eprintln!` and hides it when the test passes.
    let (count, time) = (differences.len(), started.elapsed());
    writeln!(io::stderr(), "\n{coverage}{count} differences, in {time:.0?}").unwrap();
    differences.truncate(DIFFERENCES_SHOWN);
    assert!(count == 0, "the first of {count} differences:\n\n{}", differences.join("\n\n"));
    if decisions >= DEFAULT_DECISIONS {
        assert_eq!(coverage.unexercised(), [""; 0], "these rules never mattered");
    }
}

#[test]
fn so_it_does_for_extended_resources_from_device_classes() {
    if !cfg!(target_os = "linux") {
        return skip("agreement with kube-scheduler", "a control plane needs Linux");
    }
    let (setting, decisions) = (Setting::EXTENDED_RESOURCES, decisions());
    let (cluster, mut differences, mut on_devices) = (setting.start(), Vec::new(), 0);
    for seed in seeds_for(decisions.div_ceil(EXTENDED_RESOURCES_SHARE)) {
        let transcript = Transcript::record(&cluster, setting, seed);
        differences.extend(differences_in(&transcript, seed));
        on_devices += extended_resources::placed_on_devices(&transcript);
    }
    let count = differences.len();
    differences.truncate(DIFFERENCES_SHOWN);
    assert!(count == 0, "the first of {count} differences:\n\n{}", differences.join("\n\n"));
    assert!(on_devices > 0 || decisions < DEFAULT_DECISIONS, "no pod took devices");
}

fn decisions() -> u64 {
    let usual = if is_exhaustive() { EXHAUSTIVE_DECISIONS } else { DEFAULT_DECISIONS };
    number_in(DECISIONS_VARIABLE).unwrap_or(usual)
}

fn seeds_for(decisions: u64) -> Range<u64> {
    let first = number_in(SEED_VARIABLE).unwrap_or(0);
    first..first + decisions.div_ceil(Scenario::ARRIVALS as u64)
}

/// One cluster at a time. It stops early if nobody is left to judge.
fn record_all(seeds: &Range<u64>, judge: &SyncSender<(u64, Transcript)>) {
    for setting in Setting::ALL {
        let mut cluster = None;
        for seed in seeds.clone().filter(|&seed| Setting::of_seed(seed) == setting) {
            let cluster = cluster.get_or_insert_with(|| setting.start());
            if judge.send((seed, Transcript::record(cluster, setting, seed))).is_err() {
                return;
            }
        }
    }
}

fn differences_in(transcript: &Transcript, seed: u64) -> Vec<String> {
    let predictions = replay::predict(transcript, |_| true);
    let differing =
        transcript.answers.iter().zip(predictions).filter_map(|(answer, prediction)| {
            Some((answer, prediction.filter(|prediction| *prediction != answer.decision)?))
        });
    let describe = |(answer, prediction): (&Answer, _)| {
        format!(
            "{} on {}\nkube-scheduler: {}\nengine:         {prediction}\nobjects: {}\n\
             to repeat: {SEED_VARIABLE}={seed} {DECISIONS_VARIABLE}=1 cargo test -p refit-engine --test agreement",
            answer.pod["metadata"]["name"],
            transcript.setting,
            answer.decision,
            transcript.save(seed).display(),
        )
    };
    differing.map(describe).collect()
}
