//! Runs operations through a proxy that loses replies, delays them, and answers with errors.

use std::collections::BTreeMap;

use std::ops::Range;
use std::sync::Arc;

use refit_testkit::{FaultInjector, Namespace, Proxy, is_exhaustive, number_in};
use serde_json::Value;

use crate::run::{Run, Running};

/// How many times each operation is run.
const ROUNDS: &str = "REFIT_FAULT_ROUNDS";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Done,
    RolledBack,
    /// It failed before its journal was written, so it changed nothing.
    NotBegun,
    /// It said how to resume, and that led to one of the first two.
    Resumed {
        is_done: bool,
    },
}

impl Outcome {
    fn is_done(self) -> bool {
        matches!(self, Self::Done | Self::Resumed { is_done: true })
    }
}

/// It prints its counts when it is dropped.
pub(crate) struct FaultRun<'a> {
    here: &'a Namespace<'a>,
    variables: Vec<(String, String)>,
    faults: Arc<FaultInjector>,
    proxy: Proxy,
    outcomes: BTreeMap<(String, Outcome), usize>,
}

pub(crate) fn rounds() -> Range<u64> {
    0..number_in(ROUNDS).unwrap_or(if is_exhaustive() { 3 } else { 1 })
}

impl<'a> FaultRun<'a> {
    pub(crate) fn new(
        here: &'a Namespace<'a>,
        seed: u64,
        variables: Vec<(String, String)>,
    ) -> Self {
        let faults = FaultInjector::new(seed);
        let proxy = Proxy::start(here.cluster, faults.clone()).unwrap();
        Self { here, variables, faults, proxy, outcomes: BTreeMap::new() }
    }

    fn run(&mut self, arguments: &str) -> Outcome {
        let before = self.operations();
        let run = self.refit(self.proxy.kubeconfig(), &format!("{arguments} --yes"));
        let outcome = match self.operations().into_iter().find(|(id, _)| !before.contains_key(id)) {
            None => Outcome::NotBegun,
            Some((_, phase)) if phase == "done" => Outcome::Done,
            Some((_, phase)) if phase == "rolledBack" => Outcome::RolledBack,
            Some((id, _)) => self.resume(&id, &run),
        };
        assert!(run.code != Some(0) || outcome == Outcome::Done, "{outcome:?}: {run}");
        assert!(matches!(run.code, Some(0 | 1 | 3)), "{run}");
        let command = arguments.split(' ').take(if arguments.starts_with("pool") { 2 } else { 1 });
        *self.outcomes.entry((command.collect::<Vec<_>>().join(" "), outcome)).or_default() += 1;
        outcome
    }

    /// Rolls back the operation that was cut off, trying again for as long as refit says that it failed.
    pub(crate) fn abort(&mut self) {
        let has_ended = |_: &_| self.refit(self.proxy.kubeconfig(), "abort --yes").code == Some(0);
        let outcome = match (0..8).find(has_ended).expect("the abort never ends") {
            0 => Outcome::RolledBack,
            _ => Outcome::Resumed { is_done: false },
        };
        *self.outcomes.entry(("abort".to_owned(), outcome)).or_default() += 1;
    }

    /// Runs the command until it ends as done.
    pub(crate) fn run_until_done(&mut self, arguments: &str) {
        self.run_until_done_checking(arguments, || {});
    }

    /// Calls `assert_as_before` after each run that does not end as done.
    pub(crate) fn run_until_done_checking(&mut self, arguments: &str, assert_as_before: impl Fn()) {
        for _ in 0..8 {
            if self.run(arguments).is_done() {
                return;
            }
            assert_as_before();
        }
        panic!("{arguments} never ends as done");
    }

    /// Resumes through the same faults until the operation has ended.
    fn resume(&self, id: &str, first: &Run) -> Outcome {
        first.says(&format!("refit resume {id}"));
        for _ in 0..8 {
            let run = self.refit(self.proxy.kubeconfig(), &format!("resume {id} --yes"));
            match self.operations().get(id).map(String::as_str) {
                None => return Outcome::NotBegun,
                Some(phase @ ("done" | "rolledBack")) => {
                    return Outcome::Resumed { is_done: phase == "done" };
                }
                Some(_) => assert_ne!(run.code, Some(0), "{run}"),
            }
        }
        panic!("{id} cannot be finished: {first}");
    }

    fn refit(&self, kubeconfig: &std::path::Path, arguments: &str) -> Run {
        Running::start_with(
            &self.variables,
            kubeconfig,
            &format!("{arguments} -n {}", self.here.name),
            "",
        )
        .finish()
    }

    /// Their phases, by ID.
    fn operations(&self) -> BTreeMap<String, String> {
        let listed = self.refit(self.here.cluster.kubeconfig(), "status -o json").json();
        let text = |operation: &Value, key: &str| operation[key].as_str().unwrap().to_owned();
        listed["operations"]
            .as_array()
            .unwrap()
            .iter()
            .map(|found| (text(found, "id"), text(found, "phase")))
            .collect()
    }
}

impl Drop for FaultRun<'_> {
    #[expect(clippy::print_stderr, reason = "the counts are published")]
    fn drop(&mut self) {
        eprintln!("endings {:?}", self.outcomes);
        assert!(std::thread::panicking() || self.faults.count() > 0, "no fault was injected");
    }
}
