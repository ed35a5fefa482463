//! The sizing rule for one container. `docs/sizing.md` states it in words.
//!
//! No size is derived from the present one, but only bounded by it. That is why advice settles.

use refit_model::Resource::{Cpu, Memory};
use refit_model::{Field, Quantity, Resource};

use super::heap::HeapSettings;
use super::observed::{Observed, ThrottledDay};
use super::round::{self, mebibytes};
use super::{ContainerAdvice, Evidence, Reason, Risk, Role, Settings};

/// A peak above this share of its limit is too close to it.
const NEAR_LIMIT_PERCENT: u32 = 85;
/// A limit reserves nothing, so it can be generous.
const MEMORY_LIMIT_PERCENT: u32 = 200;
const LEAST_ROOM_UNDER_LIMIT: Quantity = mebibytes(128);
/// For a cpu limit, and for the memory of a Guaranteed pod, whose limit is its request too.
pub(super) const TIGHT_LIMIT_PERCENT: u32 = 150;
/// Samples are means over minutes. They hide the bursts of a start or a request, which a lower
/// limit would stretch until probes fail.
const LEAST_LOWERED_CPU_LIMIT: Quantity = Quantity::from_millis(250);
/// The share of throttled periods from which cpu never shrinks, and that from which it grows.
const SOME_THROTTLING_PERCENT: u8 = 10;
const HEAVY_THROTTLING_PERCENT: u8 = 25;
/// What a heavily throttled container is taken to want, of the cpu that it got.
const THROTTLED_DEMAND_PERCENT: u32 = 125;
/// A missed scrape or a restart must not make a full history a short one.
const ENOUGH_OF_HISTORY: f64 = 0.95;

pub(super) struct Rule<'a> {
    pub settings: &'a Settings,
    pub seen: &'a Observed,
    pub heap: HeapSettings,
    pub is_guaranteed: bool,
    pub has_exclusive_cpus: bool,
    /// Why the memory limit of a Burstable pod may not be lowered.
    pub keeps_memory_limit: Option<Reason>,
}

/// A size under which something may not shrink, and why.
type Floor = (Option<Quantity>, Reason);

impl Rule<'_> {
    pub(super) fn apply(&self, container: &mut ContainerAdvice) {
        let seen = self.seen;
        container.evidence = Evidence {
            days: (seen.days * 10.0).round() / 10.0,
            cpu: seen.cpu,
            cpu_peak: seen.cpu_peak,
            memory_peak: seen.memory_peak.map(Quantity::ceil_to_mebibytes),
            throttled_percent: seen.throttling.iter().map(|day| day.percent).max(),
            oom_kills: seen.kills.iter().fold(0, |sum, kill| sum.saturating_add(kill.count)),
            oom_killed_at: seen.kills.iter().map(|kill| kill.at).collect(),
            heap: self.heap.when_full(),
            ..Evidence::default()
        };
        self.size_cpu(container);
        self.size_memory(container);
        container.risks.sort();
    }

    fn size_cpu(&self, container: &mut ContainerAdvice) {
        if container.role == Role::Init {
            return container.explain(Cpu, Reason::InitContainer);
        }
        let Some(level) = self.seen.cpu else { return container.explain(Cpu, Reason::NoUsage) };
        let (seen, present) = (self.seen, container.present);
        let heavy = || seen.throttling.iter().filter(|day| day.percent >= HEAVY_THROTTLING_PERCENT);
        let demand = level.scaled(heavy().next().map_or(100, |_| THROTTLED_DEMAND_PERCENT), 100);
        let need = round::up(Cpu, demand + cpu_headroom(demand, self.settings.cpu_headroom));
        container.evidence.needs.cpu = Some(need);

        let limit_for = |amount: Quantity| {
            let limit = round::up(Cpu, amount.scaled(TIGHT_LIMIT_PERCENT, 100));
            if self.has_exclusive_cpus { round::up_to_whole_cpus(limit) } else { limit }
        };
        // Averages over minutes hide the bursts that were throttled, so with no limit on record
        // they get a wider margin.
        let relief = |day: &ThrottledDay| limit_for(day.limit.unwrap_or(day.cpu_peak.scaled(4, 3)));
        if let Some(limit) = present.limits.cpu.filter(|limit| limit.is_positive()) {
            let is_current =
                |day: &&ThrottledDay| relief(day) > limit || (day.ago, day.limit) == (0, None);
            let worst = heavy().filter(is_current).map(|day| day.percent).max();
            container
                .risks
                .extend(worst.map(|percent| Risk::Throttled { percent: percent.into() }));
            let least = heavy().map(relief).max().max((need > limit).then(|| limit_for(need)));
            container.advised.limits.cpu = least.max(Some(limit));
        }
        let requested = present.requests.cpu.unwrap_or_default();
        if level > requested && self.settings.matters(Cpu, requested, need) {
            container.risks.push(Risk::CpuAboveRequest { excess: level - requested });
        }

        let is_throttled = seen.throttling.iter().any(|day| day.percent >= SOME_THROTTLING_PERCENT);
        if is_throttled {
            container.explain(Cpu, Reason::Throttling);
        }
        let mut floors = vec![(is_throttled.then_some(requested), Reason::Throttling)];
        floors.extend(seen.doubt.map(|doubt| (Some(requested), doubt)));
        if self.is_history_short() {
            // Part of a week may have missed its busy days.
            let may_shrink = seen.days >= ENOUGH_OF_HISTORY && !self.is_guaranteed;
            floors.push((
                Some(if may_shrink { need.scaled(2, 1) } else { requested }),
                Reason::ShortHistory,
            ));
        }
        if !self.is_guaranteed {
            return set(container, Field::CpuRequest, need, &floors);
        }
        floors.push((Some(limit_for(need.max(seen.cpu_peak.unwrap_or_default()))), Reason::Qos));
        let to_start = seen.startup_cpu.map(limit_for).max(Some(LEAST_LOWERED_CPU_LIMIT));
        floors.push((to_start, Reason::Startup));
        if self.has_exclusive_cpus {
            container.explain(Cpu, Reason::ExclusiveCpus);
        }
        set_guaranteed(container, Cpu, need, &floors);
    }

    fn size_memory(&self, container: &mut ContainerAdvice) {
        let (seen, present) = (self.seen, container.present);
        let limit = present.limits.memory.filter(|limit| limit.is_positive());
        let is_near =
            |amount: Quantity| limit.is_none_or(|it| amount > it.scaled(NEAR_LIMIT_PERCENT, 100));
        // A kill under a limit that has since been raised is history, and no risk.
        let current = seen.kills.iter().filter(|kill| kill.limit.is_none_or(is_near));
        let kills = current.fold(0_u32, |sum, kill| sum.saturating_add(kill.count));
        container.risks.extend((kills > 0).then_some(Risk::OomKilled { kills }));

        // A killed container wanted at least its limit, whatever the samples caught.
        let killed_at = seen.kills.iter().filter_map(|kill| kill.limit).max();
        if container.role == Role::Init && killed_at.is_none() {
            return container.explain(Memory, Reason::InitContainer);
        }
        let Some(peak) = seen.memory_peak.max(killed_at) else {
            return container.explain(Memory, Reason::NoUsage);
        };
        let headroom = u32::from(self.settings.memory_headroom);
        let need =
            round::up(Memory, peak.scaled(100 + headroom, 100)).max(round::above(Memory, peak));
        container.evidence.needs.memory = Some(need);
        if kills > 0 || killed_at == Some(peak) {
            container.explain(Memory, Reason::OomKill);
        }

        let suitable = round::up(Memory, self.memory_limit_for(peak).max(need));
        if let Some(limit) = limit.filter(|limit| is_near(peak) || need > *limit) {
            let for_heap = self.heap.least_limit().map(|least| round::up(Memory, least));
            container.advised.limits.memory = Some(suitable).max(for_heap).max(Some(limit));
            if kills == 0 && is_near(peak) {
                let percent = (peak.millis() * 100 / limit.millis()).try_into().unwrap_or(u32::MAX);
                container.risks.push(Risk::NearMemoryLimit { percent });
            }
        }
        let requested = present.requests.memory.unwrap_or_default();
        if let Some(used) = seen.memory_peak.filter(|used| *used > requested)
            && self.settings.matters(Memory, requested, need)
        {
            let excess = (used - requested).ceil_to_mebibytes();
            container.risks.push(Risk::MemoryAboveRequest { excess });
        }
        self.shrink_memory(container, peak, need, suitable);
    }

    fn memory_limit_for(&self, peak: Quantity) -> Quantity {
        if self.is_guaranteed {
            return peak.scaled(TIGHT_LIMIT_PERCENT, 100);
        }
        peak.scaled(MEMORY_LIMIT_PERCENT, 100).max(peak + LEAST_ROOM_UNDER_LIMIT)
    }

    fn shrink_memory(
        &self,
        container: &mut ContainerAdvice,
        peak: Quantity,
        need: Quantity,
        suitable: Quantity,
    ) {
        let (seen, heap, present) = (self.seen, self.heap, container.present);
        let hold = [
            (container.role == Role::Init).then_some(Reason::InitContainer),
            seen.doubt,
            self.is_history_short().then_some(Reason::ShortHistory),
            seen.kills.iter().any(|kill| kill.limit.is_none()).then_some(Reason::OomKill),
            heap.has_unknown.then_some(Reason::UnknownHeap),
        ];
        let hold = hold.into_iter().flatten().next();
        let for_heap = (heap.when_full().map(|it| round::up(Memory, it)), Reason::Heap);
        let limit_hold = hold
            .or(heap.from_limit.is_positive().then_some(Reason::Heap))
            .or(self.keeps_memory_limit);
        let for_cache = seen.with_page_cache.map(|it| round::up(Memory, it.scaled(110, 100)));
        let mut limit_floors = vec![for_heap, (for_cache, Reason::PageCache)];
        limit_floors.extend(limit_hold.map(|reason| (present.limits.memory, reason)));
        if self.is_guaranteed {
            limit_floors.push((Some(suitable), Reason::Qos));
            return set_guaranteed(container, Memory, need, &limit_floors);
        }

        let mut floors = vec![for_heap];
        floors.extend(hold.map(|reason| (present.requests.memory, reason)));
        set(container, Field::MemoryRequest, need, &floors);
        let is_raised = container.advised.limits.memory > present.limits.memory;
        if !is_raised
            && present.limits.memory.is_some_and(|limit| {
                suitable < limit && self.settings.matters(Memory, limit, suitable)
            })
        {
            // The heap may have been empty at the peak.
            let beside_heap =
                heap.fixed.is_positive().then(|| round::up(Memory, heap.fixed + peak));
            limit_floors.push((beside_heap, Reason::Heap));
            set(container, Field::MemoryLimit, suitable, &limit_floors);
        }
    }

    pub(super) fn is_history_short(&self) -> bool {
        self.seen.days < f64::from(self.settings.min_history_days) * ENOUGH_OF_HISTORY
    }
}

/// Small containers are burstier, so the margin grows only with the square root of the use.
fn cpu_headroom(level: Quantity, percent_at_one_core: u16) -> Quantity {
    let root = level.millis().max(0).saturating_mul(1000).isqrt();
    Quantity::from_millis(root.try_into().unwrap_or(i64::MAX))
        .scaled(percent_at_one_core.into(), 100)
}

/// Advises `wanted`, but shrinks no further than the floors. A floor never makes anything grow.
fn set(container: &mut ContainerAdvice, field: Field, wanted: Quantity, floors: &[Floor]) {
    let present = container.present.get(field).unwrap_or_default();
    let bounds =
        floors.iter().filter_map(|(floor, reason)| Some(((*floor)?.min(present), *reason)));
    // Of equal floors the first is named.
    let highest = bounds.rev().max_by_key(|(floor, _)| *floor).filter(|(floor, _)| *floor > wanted);
    if let Some((_, reason)) = highest {
        container.explain(field.resource(), reason);
    }
    container.advised.set(field, Some(highest.map_or(wanted, |(floor, _)| floor)));
}

/// The request follows the limit, which may have been raised already.
fn set_guaranteed(
    container: &mut ContainerAdvice,
    resource: Resource,
    need: Quantity,
    floors: &[Floor],
) {
    let limit = Field::limit(resource);
    if container.advised.get(limit) == container.present.get(limit) {
        set(container, limit, need, floors);
    }
    container.advised.set(Field::request(resource), container.advised.get(limit));
}

impl Settings {
    /// Whether a change is worth making.
    pub(super) fn matters(&self, resource: Resource, from: Quantity, to: Quantity) -> bool {
        let least = match resource {
            Cpu => Quantity::from_millis(20),
            Memory => mebibytes(32),
        };
        from.max(to) - from.min(to) >= least.max(from.scaled(self.min_change.into(), 100))
    }
}
