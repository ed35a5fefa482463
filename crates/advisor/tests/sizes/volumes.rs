//! When volumes fill, and the sizes that last.

use refit_advisor::volumes::VolumeAdvice;
use refit_model::snapshot::VolumeUse;
use refit_model::usage::{ClaimUsage, mebibytes};
use refit_model::{Code, Kind};
use serde_json::json;

use crate::fixture::{Fixture, warnings};

const STEPS: u32 = 84;

/// A claim of 100Gi. `use_at` gives the used and total gibibytes at each four hours of two weeks.
fn claim(use_at: impl Fn(u32) -> (f64, u32)) -> Fixture {
    let mut fixture = Fixture::empty();
    let size = json!({"storage": "100Gi"});
    let spec = json!({"storageClassName": "fast", "resources": {"requests": size}});
    fixture.add(
        Kind::PersistentVolumeClaim,
        "data",
        json!({"spec": spec, "status": {"capacity": size}}),
    );
    fixture.add(Kind::StorageClass, "fast", json!({"allowVolumeExpansion": true}));
    let steps = || (1..=STEPS).map(&use_at);
    let history = ClaimUsage {
        used_mebibytes: steps().map(|(used, _)| Some(mebibytes(used * 1_073_741_824.0))).collect(),
        capacity_mebibytes: steps().map(|(_, all)| Some(all << 10)).collect(),
    };
    fixture.usage.claims.insert("shop/data".into(), history);
    fixture
}

fn days(step: u32) -> f64 {
    f64::from(step) / 6.0
}

fn forecast(fixture: &Fixture) -> (Option<u32>, Option<String>) {
    let VolumeAdvice { days_until_full, advised_size, .. } = fixture.advice().volumes.remove(0);
    (days_until_full, advised_size.map(|size| size.to_string()))
}

#[test]
fn a_volume_that_fills_within_a_month_gets_the_size_that_lasts() {
    let mut fixture = claim(|step| (65.5 + days(step), 100));
    assert_eq!(forecast(&fixture), (Some(20), Some("212Gi".into())));

    // The file system's figures are from before the expansion.
    fixture.object("data")["spec"]["resources"]["requests"]["storage"] = "212Gi".into();
    assert_eq!(forecast(&fixture), (Some(111), None));
}

#[test]
fn slow_growth_and_a_sawtooth_need_nothing() {
    assert_eq!(forecast(&claim(|step| (10.25 + days(step) / 2.0, 100))), (Some(165), None));
    assert_eq!(forecast(&claim(|step| (20.0 + 10.0 * (days(step) % 5.0), 100))), (None, None));
}

#[test]
fn the_days_that_a_volume_spent_full_do_not_slow_its_rate() {
    let fixture = claim(|step| match days(step) {
        day @ ..2.0 => (46.0 + 2.0 * day, 50),
        ..13.0 => (50.0, 50),
        day => (51.0 + 2.0 * (day - 13.0), 100),
    });
    assert_eq!(fixture.advice().volumes[0].growth_per_day.unwrap().to_string(), "2Gi");
}

#[test]
fn with_no_history_a_nearly_full_volume_is_still_found() {
    let mut fixture = claim(|_| (0.0, 0));
    fixture.usage.claims.clear();
    let now = VolumeUse { used_bytes: 95 << 30, capacity_bytes: 100 << 30, ..VolumeUse::default() };
    fixture.info.volume_use.insert("shop/data".into(), now);
    assert_eq!(forecast(&fixture), (None, Some("119Gi".into())));
}

#[test]
fn a_volume_that_cannot_grow_gets_a_warning_and_no_size() {
    let mut fixed = claim(|_| (95.0, 100));
    fixed.object("fast")["allowVolumeExpansion"] = false.into();
    for fixture in [fixed, claim(|_| (950.0, 1000))] {
        assert_eq!(forecast(&fixture), (None, None));
        assert_eq!(warnings(&fixture.advice()), [Code::NotExpandable]);
    }
}
