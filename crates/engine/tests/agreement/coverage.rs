//! Counts the decisions in which each rule mattered.

use std::collections::BTreeMap;
use std::fmt;

use refit_testkit::is_exhaustive;

use crate::inferred_rules::INFERRED_RULES;
use crate::observed_rules::OBSERVED_RULES;
use crate::transcript::Transcript;

pub(crate) struct Coverage {
    by_setting: BTreeMap<String, usize>,
    /// In the order of [`OBSERVED_RULES`].
    observed: Vec<usize>,
    /// In the order of [`INFERRED_RULES`].
    inferred: Vec<usize>,
}

impl Coverage {
    pub(crate) fn new() -> Self {
        Self {
            by_setting: BTreeMap::new(),
            observed: vec![0; OBSERVED_RULES.len()],
            inferred: vec![0; INFERRED_RULES.len()],
        }
    }

    /// The engine must have agreed with all of `transcript`.
    pub(crate) fn count(&mut self, transcript: &Transcript) {
        *self.by_setting.entry(transcript.setting.to_string()).or_default() +=
            transcript.answers.len();
        for (count, (_, evidence)) in self.observed.iter_mut().zip(OBSERVED_RULES) {
            *count += transcript
                .answers
                .iter()
                .filter(|answer| evidence.shows_in(answer, &transcript.config))
                .count();
        }
        for (count, (_, erasure)) in self.inferred.iter_mut().zip(INFERRED_RULES) {
            // Each erasure replays the transcript, so a sample stops at the first decision it changes.
            if *count == 0 || is_exhaustive() {
                *count += erasure.decisions_changed(transcript);
            }
        }
    }

    pub(crate) fn unexercised(&self) -> Vec<&str> {
        self.observed()
            .chain(self.inferred())
            .filter(|(_, count)| *count == 0)
            .map(|(rule, _)| rule)
            .collect()
    }

    fn observed(&self) -> impl Iterator<Item = (&str, usize)> {
        OBSERVED_RULES.iter().map(|(rule, _)| *rule).zip(self.observed.iter().copied())
    }

    fn inferred(&self) -> impl Iterator<Item = (&str, usize)> {
        INFERRED_RULES.iter().map(|(rule, _)| *rule).zip(self.inferred.iter().copied())
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        section(f, "Decisions in which kube-scheduler shows the rule at work", self.observed())?;
        section(f, "Decisions that come out otherwise without it", self.inferred())?;
        let settings = self.by_setting.iter().map(|(setting, count)| (setting.as_str(), *count));
        let total = self.by_setting.values().sum();
        section(
            f,
            "Decisions in scenarios without a difference",
            settings.chain([("in all", total)]),
        )
    }
}

fn section<'a>(
    f: &mut fmt::Formatter<'_>,
    title: &str,
    mut rows: impl Iterator<Item = (&'a str, usize)>,
) -> fmt::Result {
    writeln!(f, "{title}:")?;
    rows.try_for_each(|(name, count)| writeln!(f, "{count:>8}  {name}"))
}
