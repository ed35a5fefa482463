//! The outcomes of the scenarios that have passed, kept in a file if a run is to be resumable.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub seed: u64,
    pub operation: String,
    pub verdict: String,
    /// Of its blockers, or else of its unknowns.
    pub codes: BTreeSet<String>,
    /// Those whose harm kubectl showed.
    pub shown: BTreeSet<String>,
}

#[derive(Default)]
pub(crate) struct Tally {
    outcomes: BTreeMap<u64, Outcome>,
    file: Option<File>,
}

impl Tally {
    /// Starts from what the file has of these seeds, and appends to it.
    pub(crate) fn resume(path: &Path, seeds: &Range<u64>) -> Self {
        let file = File::options().create(true).append(true).open(path);
        let file = file.unwrap_or_else(|error| panic!("cannot open {}: {error}", path.display()));
        let text = fs::read_to_string(path).unwrap();
        let outcomes = text.lines().filter_map(|line| serde_json::from_str::<Outcome>(line).ok());
        let outcomes = outcomes.filter(|it| seeds.contains(&it.seed)).map(|it| (it.seed, it));
        Self { outcomes: outcomes.collect(), file: Some(file) }
    }

    pub(crate) fn has(&self, seed: u64) -> bool {
        self.outcomes.contains_key(&seed)
    }

    pub(crate) fn add(&mut self, outcome: Outcome) {
        if let Some(file) = &mut self.file {
            let line = serde_json::to_string(&outcome).unwrap() + "\n";
            file.write_all(line.as_bytes()).unwrap();
        }
        self.outcomes.insert(outcome.seed, outcome);
    }

    pub(crate) fn count(&self, operation: &str, verdict: &str) -> usize {
        self.outcomes
            .values()
            .filter(|it| it.operation == operation && it.verdict == verdict)
            .count()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} scenarios passed", self.outcomes.len())?;
        for operation in ["drain", "resize"] {
            let [works, blocked, unknown] =
                ["works", "blocked", "unknown"].map(|verdict| self.count(operation, verdict));
            writeln!(f, "{operation}: {works} work, {blocked} blocked, {unknown} cannot tell")?;
            let mut codes = BTreeMap::<_, (usize, usize)>::new();
            for outcome in self.outcomes.values().filter(|it| it.operation == operation) {
                for code in &outcome.codes {
                    let (named, shown) = codes.entry((&*outcome.verdict, code)).or_default();
                    *named += 1;
                    *shown += usize::from(outcome.shown.contains(code));
                }
            }
            for ((verdict, code), (named, shown)) in codes {
                match verdict {
                    "blocked" => writeln!(
                        f,
                        "  {code:<18} {named:>4} blocked, {shown:>4} with the harm seen"
                    )?,
                    _ => writeln!(f, "  {code:<18} {named:>4} cannot tell")?,
                }
            }
        }
        Ok(())
    }
}
