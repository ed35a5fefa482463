//! When a PersistentVolumeClaim should be expanded, and to what size.
//!
//! An expansion is noticed by the claim's request rising. So a manual one counts towards the cooldown
//! too, and none is lost in a crash.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use refit_model::Quantity;
use refit_model::expand::Progress;
use refit_model::objects::{PersistentVolumeClaim, Selector};
use refit_model::snapshot::{Snapshot, VolumeUse};

use crate::expand::{Amount, changes_allowed_a_day};

const DAY: SignedDuration = SignedDuration::from_hours(24);

pub struct Policy {
    pub selector: Selector,
    pub bytes_percent: u8,
    pub inodes_percent: u8,
    pub step: Amount,
    pub ceiling: Quantity,
    pub cooldown: Duration,
    pub keeps_sets_equal: bool,
}

/// What must be remembered of a claim.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct History {
    pub requested: Quantity,
    /// The latest expansion, and any others in the last 24 hours.
    pub grown_at: Vec<Timestamp>,
    /// The file system's size as a kubelet last gave it, and the claim's capacity then.
    pub measured: Option<(u64, Quantity)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ClaimState {
    Roomy,
    ShouldGrow {
        to: Quantity,
        why: String,
    },
    Growing(Progress),
    CoolingDown(Timestamp),
    RateLimited(Timestamp),
    AtCeiling,
    /// No kubelet has reported its usage at its present size.
    NotMeasured,
}

pub struct Verdict<'a> {
    pub claim: &'a PersistentVolumeClaim,
    pub state: ClaimState,
    /// The percentages of its bytes and of its inodes.
    pub used: Option<[u64; 2]>,
    pub history: History,
}

impl Policy {
    pub fn claims<'a>(
        &self,
        snapshot: &'a Snapshot,
        namespace: &str,
    ) -> Vec<&'a PersistentVolumeClaim> {
        let is_selected = |claim: &&PersistentVolumeClaim| {
            let meta = &claim.metadata;
            meta.namespace == namespace
                && claim.is_bound()
                && !meta.is_terminating()
                && self.selector.matches(&meta.labels)
        };
        snapshot.storage.claims.values().filter(is_selected).collect()
    }

    pub fn judge<'a>(
        &self,
        snapshot: &'a Snapshot,
        claims: impl IntoIterator<Item = (&'a PersistentVolumeClaim, Option<History>)>,
        now: Timestamp,
    ) -> Vec<Verdict<'a>> {
        let each = claims
            .into_iter()
            .map(|(claim, history)| self.judge_claim(snapshot, claim, history, now));
        let mut verdicts: Vec<Verdict> = each.collect();
        if self.keeps_sets_equal {
            self.equalize_sets(snapshot, &mut verdicts);
        }
        for verdict in verdicts
            .iter_mut()
            .filter(|verdict| matches!(verdict.state, ClaimState::ShouldGrow { .. }))
        {
            let grown_at = &verdict.history.grown_at;
            let allowed = changes_allowed_a_day(snapshot, verdict.claim).unwrap_or(usize::MAX);
            let next = grown_at.len().checked_sub(allowed).map(|index| grown_at[index] + DAY);
            if let Some(next) = next.filter(|next| now < *next) {
                verdict.state = ClaimState::RateLimited(next);
            }
        }
        verdicts
    }

    fn judge_claim<'a>(
        &self,
        snapshot: &Snapshot,
        claim: &'a PersistentVolumeClaim,
        history: Option<History>,
        now: Timestamp,
    ) -> Verdict<'a> {
        let (requested, capacity) = (claim.requested(), claim.capacity());
        let mut history = history.unwrap_or(History { requested, ..History::default() });
        if requested > std::mem::replace(&mut history.requested, requested) {
            history.grown_at.retain(|then| now < *then + DAY);
            history.grown_at.push(now);
        }
        let progress = Progress::of(claim, requested);
        // A kubelet reports the old size for up to two minutes after an expansion.
        let is_current = |found: &VolumeUse| {
            history
                .measured
                .is_none_or(|(bytes, then)| then == capacity || bytes != found.capacity_bytes)
        };
        let stats = snapshot
            .volume_use(claim)
            .filter(|found| progress == Progress::Done && is_current(found));
        history.measured = stats.map(|found| (found.capacity_bytes, capacity)).or(history.measured);
        let used = stats.map(VolumeUse::percentages);

        let cooldown_end =
            history.grown_at.last().and_then(|then| then.checked_add(self.cooldown).ok());
        let why = used.and_then(|[bytes, inodes]| {
            let measures =
                [(bytes, self.bytes_percent, "bytes"), (inodes, self.inodes_percent, "inodes")];
            let (used, _, what) =
                measures.into_iter().find(|(used, limit, _)| *used >= u64::from(*limit))?;
            Some(format!("{used}% of its {what} are used"))
        });
        let state = match (why, cooldown_end.filter(|then| now < *then)) {
            _ if progress != Progress::Done => ClaimState::Growing(progress),
            _ if used.is_none() => ClaimState::NotMeasured,
            (None, _) => ClaimState::Roomy,
            _ if capacity >= self.ceiling => ClaimState::AtCeiling,
            (_, Some(until)) => ClaimState::CoolingDown(until),
            (Some(why), None) => {
                ClaimState::ShouldGrow { to: self.step.on_top_of(capacity).min(self.ceiling), why }
            }
        };
        Verdict { claim, state, used, history }
    }

    /// Raises all claims of one volumeClaimTemplate to the largest size among them.
    fn equalize_sets(&self, snapshot: &Snapshot, verdicts: &mut [Verdict]) {
        let size = |verdict: &Verdict| match &verdict.state {
            ClaimState::ShouldGrow { to, .. } => *to,
            _ => verdict.claim.requested(),
        };
        for set in &snapshot.workloads {
            for template in &set.spec.volume_claim_templates {
                let is_member = |verdict: &Verdict| {
                    set.template_of(verdict.claim)
                        .is_some_and(|own| own.metadata.name == template.metadata.name)
                };
                let Some(largest) =
                    verdicts.iter().filter(|verdict| is_member(verdict)).map(size).max()
                else {
                    continue;
                };
                let to = largest.min(self.ceiling);
                for verdict in verdicts.iter_mut().filter(|verdict| is_member(verdict)) {
                    if size(verdict).max(verdict.claim.capacity()) < to
                        && !matches!(verdict.state, ClaimState::Growing(_))
                    {
                        verdict.state = ClaimState::ShouldGrow {
                            to,
                            why: format!("another claim of {} has that", set.object()),
                        };
                    }
                }
            }
        }
    }
}
