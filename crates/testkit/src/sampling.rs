//! By default a test matrix runs a seeded sample of its cases. With `REFIT_EXHAUSTIVE` it runs all.

use std::env;
use std::fmt::Debug;
use std::thread;

use fastrand::Rng;

const EXHAUSTIVE: &str = "REFIT_EXHAUSTIVE";
const SEED: &str = "REFIT_TEST_SEED";

pub fn is_exhaustive() -> bool {
    env::var_os(EXHAUSTIVE).is_some_and(|value| !value.is_empty())
}

/// The whole number in an environment variable, if it is set.
pub fn number_in(variable: &str) -> Option<u64> {
    let text = env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a whole number, not {text:?}")))
}

/// `REFIT_TEST_SEED`, or 0. It is printed, so that the output of a failed test shows it.
#[expect(clippy::print_stderr, reason = "the test runner shows it on failure")]
pub fn seed() -> u64 {
    let seed = number_in(SEED).unwrap_or(0);
    eprintln!("{SEED}={seed}");
    seed
}

/// At most `count` of the cases, in order, or all of them in an exhaustive run.
///
/// The choice depends only on the seed and the thread's name, which is that of the test or case.
#[expect(clippy::print_stderr, reason = "the test runner shows it on failure")]
pub fn sample<T: Clone + Debug>(cases: impl IntoIterator<Item = T>, count: usize) -> Vec<T> {
    let cases: Vec<T> = cases.into_iter().collect();
    if is_exhaustive() {
        return cases;
    }
    let mix = |hash: u64, byte: u8| hash.wrapping_mul(31).wrapping_add(byte.into());
    let seed = thread::current().name().unwrap_or_default().bytes().fold(seed(), mix);
    let chosen = stratified(&cases, count, seed);
    eprintln!("sampled {chosen:?} of {} cases", cases.len());
    chosen
}

/// Picks one case from each of `count` equal parts, so that early and late cases are both covered.
fn stratified<T: Clone>(cases: &[T], count: usize, seed: u64) -> Vec<T> {
    let (mut rng, count) = (Rng::with_seed(seed), count.min(cases.len()));
    let start = |part: usize| part * cases.len() / count;
    (0..count).map(|part| cases[rng.usize(start(part)..start(part + 1))].clone()).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_sample_covers_every_part_and_other_seeds_reach_every_case() {
        let cases: Vec<usize> = (0..12).collect();
        let samples: Vec<_> = (0..100).map(|seed| stratified(&cases, 3, seed)).collect();
        assert!(samples.iter().all(|sample| sample.iter().map(|case| case / 4).eq(0..3)));
        assert_eq!(samples.iter().flatten().collect::<BTreeSet<_>>().len(), 12);
        assert_eq!(stratified(&cases, 20, 0), cases);
    }
}
