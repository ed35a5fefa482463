//! The names that Kubernetes' controllers give their pods.

/// What the API server appends to a `generateName`, after cutting that to [`LONGEST_PREFIX`].
const SUFFIX_LENGTH: usize = 5;
pub(super) const LONGEST_PREFIX: usize = 58;

/// Suffixes and template hashes have no vowels, so that they spell no words.
const ALPHABET: &str = "bcdfghjklmnpqrstvwxz2456789";

/// What follows a workload's name, and a dash, in the names of its pods.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Pattern {
    /// A DaemonSet's: `x2k4p`.
    Random,
    /// A Deployment's: `7d9f8b6c5-x2k4p`.
    Hashed,
    /// A Job's: `x2k4p`, or `3-x2k4p` if it is indexed.
    Job,
    /// A CronJob's: `29456789-`, and then as a Job's.
    Scheduled,
    /// A StatefulSet's: `0`.
    Ordinal,
}

/// Each workload name and pattern that would give a pod this name.
pub(super) fn readings(pod: &str) -> Vec<(&str, Pattern)> {
    let mut readings = Vec::new();
    let mut add = |name, pattern| readings.extend(Option::map(name, |name| (name, pattern)));
    add(strip(pod, is_ordinal), Pattern::Ordinal);
    // Only the suffix tells `web-x2k4p` from `web-cache`. After a hash or a time, any will do.
    let random = strip(pod, |suffix| suffix.len() == SUFFIX_LENGTH && is_random(suffix));
    add(random, Pattern::Random);
    add(random, Pattern::Job);
    add(random.and_then(|job| strip(job, is_ordinal)), Pattern::Job);
    if let Some(owner) = strip(pod, |suffix| suffix.len() == SUFFIX_LENGTH) {
        add(without_hash(owner), Pattern::Hashed);
        add(without_schedule(strip(owner, is_ordinal).unwrap_or(owner)), Pattern::Scheduled);
    }
    readings
}

/// The `generateName`, as the API server cut it, that would give a pod this name.
pub(super) fn prefix(pod: &str) -> Option<&str> {
    let (prefix, suffix) = pod.split_at_checked(pod.len().checked_sub(SUFFIX_LENGTH)?)?;
    is_random(suffix).then_some(prefix)
}

/// Whether a name ends in a random suffix, which no other cluster would have.
pub(super) fn is_generated(pod: &str) -> bool {
    prefix(pod).is_some_and(|prefix| prefix.ends_with('-') || prefix.len() == LONGEST_PREFIX)
}

/// What the pods of one ReplicaSet have in common. It is empty for other pods.
pub(super) fn revision(pod: &str) -> &str {
    let replica_set = strip(pod, |suffix| suffix.len() == SUFFIX_LENGTH);
    let cut = || prefix(pod).filter(|prefix| prefix.len() == LONGEST_PREFIX);
    replica_set.filter(|name| without_hash(name).is_some()).or_else(cut).unwrap_or_default()
}

/// Whether a prefix that was cut at its greatest length may be of this workload.
pub(super) fn may_be_cut_from(prefix: &str, workload: &str, pattern: Pattern) -> bool {
    let Some(rest) = prefix.strip_prefix(workload).and_then(|rest| rest.strip_prefix('-')) else {
        return pattern != Pattern::Ordinal && workload.starts_with(prefix);
    };
    match pattern {
        Pattern::Hashed => rest.len() <= 10 && is_random(rest),
        Pattern::Scheduled => rest.len() <= 8 && is_number(rest),
        Pattern::Random | Pattern::Job => rest.is_empty(),
        Pattern::Ordinal => false,
    }
}

/// A Deployment's name, from that of one of its ReplicaSets.
pub(super) fn without_hash(replica_set: &str) -> Option<&str> {
    strip(replica_set, |hash| (6..=10).contains(&hash.len()) && is_random(hash) && !is_time(hash))
}

/// A CronJob's name, from that of one of its Jobs.
pub(super) fn without_schedule(job: &str) -> Option<&str> {
    strip(job, is_time)
}

pub(super) fn without_ordinal(pod: &str) -> Option<&str> {
    strip(pod, is_ordinal)
}

fn strip(name: &str, is_last_part: impl Fn(&str) -> bool) -> Option<&str> {
    name.rsplit_once('-').filter(|(_, last)| is_last_part(last)).map(|(rest, _)| rest)
}

fn is_random(text: &str) -> bool {
    text.chars().all(|c| ALPHABET.contains(c))
}

fn is_number(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Five digits are a random suffix.
fn is_ordinal(text: &str) -> bool {
    (1..SUFFIX_LENGTH).contains(&text.len()) && is_number(text)
}

/// Minutes since 1970. No template hash starts with these digits.
fn is_time(text: &str) -> bool {
    text.len() == 8 && is_number(text) && text.starts_with(['2', '3'])
}
