//! When each volume fills, and the size that lasts.

mod trend;

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use refit_model::disk::Disk;
use refit_model::objects::{PersistentVolume, PersistentVolumeClaim};
use refit_model::plan::{Finding, Findings};
use refit_model::snapshot::Snapshot;
use refit_model::usage::{ClaimUsage, DAY_SECONDS, Usage, Window};
use refit_model::{Code, ObjectRef, Quantity};
use serde::Serialize;

use self::trend::{Point, Trend};
use crate::sizes::{ADVISE_ANNOTATION, Scope, Settings};

const AT_RISK_DAYS: u32 = 30;
const AT_RISK_PERCENT: u32 = 90;
/// How full an expanded volume is at the end of the days that it should last.
const TARGET_SHARE: f64 = 0.8;
/// Growth cannot be undone, and `refit expand` refuses a larger jump too.
const MOST_GROWTH: u32 = 10;
const FORESEEABLE_DAYS: f64 = 3650.0;
/// A file system's own records take up to this share of its volume.
const FILE_SYSTEM_OVERHEAD: f64 = 0.1;

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumeAdvice {
    pub namespace: String,
    /// The PersistentVolumeClaim.
    pub object: ObjectRef,
    /// The claim's size, or the one that it is growing to.
    pub size: Quantity,
    /// The size that lasts. `None` if it need not grow, or cannot: then a warning says why.
    pub advised_size: Option<Quantity>,
    pub used: Quantity,
    /// Of its file system, which is somewhat smaller than the volume.
    pub used_percent: u32,
    /// Days of history, to a tenth.
    pub days: f64,
    /// `None` if the history is too short to tell.
    pub growth_per_day: Option<Quantity>,
    /// `None` if it does not grow, or would last over ten years.
    pub days_until_full: Option<u32>,
    pub full_at: Option<Timestamp>,
    /// It is nearly full, or fills within a month.
    pub at_risk: bool,
}

/// `mounted` has the namespace and name of each claim that a pod in scope mounts.
pub(crate) fn advise(
    snapshot: &Snapshot,
    usage: &Usage,
    scope: Scope,
    mounted: &BTreeSet<(String, String)>,
    settings: &Settings,
    findings: &mut Findings,
) -> Vec<VolumeAdvice> {
    let is_named = |claim: &PersistentVolumeClaim| match scope {
        Scope::Targets(targets) => targets.iter().any(|target| target.object() == claim.object()),
        Scope::Matching { namespace, selector } => {
            namespace.is_none_or(|name| name == claim.metadata.namespace)
                && selector.matches(&claim.metadata.labels)
        }
    };
    let mut volumes = Vec::new();
    for (key, claim) in &snapshot.storage.claims {
        let is_wanted = claim.metadata.annotation(ADVISE_ANNOTATION).is_none_or(|it| it == "true");
        if is_wanted
            && (mounted.contains(key) || is_named(claim))
            && let Some(file_system) = FileSystem::of(snapshot, usage, claim)
        {
            let mut volume = file_system.forecast(claim, usage.window.end);
            if volume.at_risk {
                match file_system.size_that_lasts(snapshot, claim, settings) {
                    Ok(size) => volume.advised_size = size,
                    Err(obstacle) => findings.warnings.push(*obstacle),
                }
            }
            volumes.push(volume);
        }
    }
    volumes.sort_by_key(|it| (!it.at_risk, it.days_until_full.unwrap_or(u32::MAX)));
    volumes
}

/// Amounts are in mebibytes.
struct FileSystem {
    used: f64,
    capacity: f64,
    /// It is larger than the claim, like a node's disk or an NFS export.
    is_shared: bool,
    days: f64,
    trend: Option<Trend>,
}

impl FileSystem {
    fn of(snapshot: &Snapshot, usage: &Usage, claim: &PersistentVolumeClaim) -> Option<Self> {
        let is_foreign = usage.doubts.iter().any(|doubt| doubt.kind.is_foreign());
        let history =
            usage.claim(&claim.metadata.namespace, &claim.metadata.name).filter(|_| !is_foreign);
        let recorded =
            history.and_then(|it| it.used_mebibytes.latest().zip(it.capacity_mebibytes.latest()));
        let of_kubelet = || {
            let now = snapshot.volume_use(claim)?;
            Some(
                [now.used_bytes, now.capacity_bytes]
                    .map(|it| in_mebibytes(Quantity::from_bytes(it))),
            )
        };
        let [used, capacity] =
            recorded.map(|(used, all)| [used, all].map(f64::from)).or_else(of_kubelet)?;
        let points = history.map(|it| points(&usage.window, it)).unwrap_or_default();
        let size = in_mebibytes(size_of(claim));
        // The figures may be older than an expansion.
        let least = size * (1.0 - FILE_SYSTEM_OVERHEAD);
        let is_expanded = capacity < least * (1.0 - FILE_SYSTEM_OVERHEAD);
        (capacity > 0.0).then(|| Self {
            used,
            capacity: if is_expanded { least } else { capacity },
            is_shared: capacity > size * (1.0 + FILE_SYSTEM_OVERHEAD),
            days: points.first().map_or(0.0, |first| first.day.abs()),
            trend: trend::of(&points),
        })
    }

    fn forecast(&self, claim: &PersistentVolumeClaim, now: Timestamp) -> VolumeAdvice {
        let growing = self.trend.filter(|trend| trend.per_day > 0.0);
        let days = growing.map(|it| ((self.capacity - it.level) / it.per_day).max(0.0));
        let days = days.filter(|days| *days < FORESEEABLE_DAYS);
        let until =
            |days: f64| SignedDuration::from_secs(whole(days * f64::from(DAY_SECONDS)).into());
        let days_until_full = days.map(whole);
        VolumeAdvice {
            namespace: claim.metadata.namespace.clone(),
            object: claim.object(),
            size: size_of(claim),
            advised_size: None,
            used: quantity(self.used),
            used_percent: whole(self.used * 100.0 / self.capacity),
            days: (self.days * 10.0).round() / 10.0,
            growth_per_day: self.trend.map(|trend| quantity(trend.per_day.round())),
            days_until_full,
            full_at: days.and_then(|days| now.checked_add(until(days)).ok()),
            at_risk: whole(self.level() * 100.0 / self.capacity) >= AT_RISK_PERCENT
                || days_until_full.is_some_and(|days| days < AT_RISK_DAYS),
        }
    }

    fn level(&self) -> f64 {
        self.trend.map_or(self.used, |trend| trend.level.max(self.used))
    }

    fn size_that_lasts(
        &self,
        snapshot: &Snapshot,
        claim: &PersistentVolumeClaim,
        settings: &Settings,
    ) -> Result<Option<Quantity>, Box<Finding>> {
        let obstacle = |code, why: &str, fix: &str| {
            Err(Box::new(
                Finding::new(code, claim.object(), format!("it is filling up, and {why}")).fix(fix),
            ))
        };
        let (storage, class) = (&snapshot.storage, claim.class());
        let volume = storage.volumes.get(&claim.spec.volume_name);
        if self.is_shared {
            let why = "its file system is larger than the claim, so others may share it";
            return obstacle(Code::NotExpandable, why, "make room on the storage itself");
        }
        if class.is_empty() || volume.and_then(PersistentVolume::fixed_size_type).is_some() {
            let fix = "copy the data to a new, larger claim";
            return obstacle(Code::NotExpandable, "Kubernetes cannot grow its volume", fix);
        }
        if storage.classes.get(class).is_some_and(|class| !class.allow_volume_expansion) {
            let fix = format!(
                "if its driver can grow volumes, set allowVolumeExpansion in storageclass/{class}"
            );
            return obstacle(
                Code::NotExpandable,
                &format!("StorageClass {class} does not allow growth"),
                &fix,
            );
        }

        let size = size_of(claim);
        let growth =
            self.trend.map_or(0.0, |trend| trend.per_day) * f64::from(settings.volume_days);
        let needed = (self.level() + growth) / TARGET_SHARE * in_mebibytes(size) / self.capacity;
        let gibibytes =
            quantity((needed / 1024.0).ceil() * 1024.0).min(size.scaled(MOST_GROWTH, 1));
        match Disk::of(snapshot, claim).map(|disk| disk.max_size()) {
            Some(most) if most <= size => {
                let why = "its disk is as large as its type allows";
                obstacle(Code::ProviderLimit, why, "delete data, or spread it over more volumes")
            }
            most => Ok(Some(gibibytes.min(most.unwrap_or(gibibytes))).filter(|it| *it > size)),
        }
    }
}

fn size_of(claim: &PersistentVolumeClaim) -> Quantity {
    claim.capacity().max(claim.requested())
}

/// While a volume was full its use could not grow, so those times say nothing of the rate.
fn points(window: &Window, history: &ClaimUsage) -> Vec<Point> {
    let capacities: BTreeMap<_, _> = window.points(&history.capacity_mebibytes).collect();
    let point = |(time, used): (Timestamp, Option<u32>)| {
        let (used, capacity) = (f64::from(used?), capacities.get(&time).copied().flatten());
        let day = time.duration_since(window.end).as_secs_f64() / f64::from(DAY_SECONDS);
        capacity.is_none_or(|all| used < 0.99 * f64::from(all)).then_some(Point { day, used })
    };
    window.points(&history.used_mebibytes).filter_map(point).collect()
}

fn in_mebibytes(amount: Quantity) -> f64 {
    f64::from(u32::try_from(amount.units() >> 20).unwrap_or(u32::MAX))
}

fn quantity(count: f64) -> Quantity {
    Quantity::from_bytes(u64::from(whole(count.ceil())) << 20)
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
fn whole(number: f64) -> u32 {
    number as u32
}
