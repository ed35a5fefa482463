//! When the operator grows a volume.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use refit_model::objects::Selector;
use refit_model::snapshot::VolumeUse;
use refit_planner::autoscale::volumes::{ClaimState, History, Policy};
use refit_planner::expand::Amount;

use crate::expanding::fixture;
use crate::fixture::Fixture;

const CLAIM: &str = "data-web-0";

/// Claims of 1Gi, watched over time.
struct Watch {
    fixture: Fixture,
    policy: Policy,
    histories: BTreeMap<String, History>,
}

fn minute(count: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_mins(count)
}

impl Watch {
    fn new(ceiling: &str) -> Self {
        let policy = Policy {
            selector: Selector::default(),
            bytes_percent: 80,
            inodes_percent: 90,
            step: Amount::parse_step("1Gi").unwrap(),
            ceiling: ceiling.parse().unwrap(),
            cooldown: Duration::from_mins(10),
            keeps_sets_equal: false,
        };
        Self { fixture: fixture(), policy, histories: BTreeMap::new() }
    }

    /// The kubelet's figures for [`CLAIM`].
    fn measure(&mut self, used_bytes: u64, capacity_bytes: u64, inodes_used: u64) -> &mut Self {
        let figures = VolumeUse { used_bytes, capacity_bytes, inodes_used, inodes: 100 };
        self.fixture.info.volume_use.insert(format!("shop/{CLAIM}"), figures);
        self
    }

    fn all_at(&mut self, minutes: i64) -> BTreeMap<String, ClaimState> {
        let (snapshot, mut standings) = (self.fixture.snapshot(), BTreeMap::new());
        let claims = self.policy.claims(&snapshot, "shop").into_iter();
        let claims = claims.map(|claim| (claim, self.histories.remove(&claim.metadata.name)));
        for verdict in self.policy.judge(&snapshot, claims, minute(minutes)) {
            self.histories.insert(verdict.claim.metadata.name.clone(), verdict.history);
            standings.insert(verdict.claim.metadata.name.clone(), verdict.state);
        }
        standings
    }

    fn at(&mut self, minutes: i64) -> ClaimState {
        self.all_at(minutes).remove(CLAIM).unwrap()
    }
}

fn growth(to: &str, why: &str) -> ClaimState {
    ClaimState::ShouldGrow { to: to.parse().unwrap(), why: why.to_owned() }
}

#[test]
fn either_threshold_grows_a_claim_by_the_step_and_no_further_than_the_ceiling() {
    let mut watch = Watch::new("9Gi");
    assert_eq!(watch.at(0), ClaimState::NotMeasured);
    assert_eq!(watch.measure(79, 100, 89).at(0), ClaimState::Roomy);
    assert_eq!(watch.measure(80, 100, 0).at(0), growth("2Gi", "80% of its bytes are used"));
    watch.policy.ceiling = "1536Mi".parse().unwrap();
    assert_eq!(watch.measure(0, 100, 90).at(0), growth("1536Mi", "90% of its inodes are used"));
    watch.policy.ceiling = "1Gi".parse().unwrap();
    assert_eq!(watch.at(0), ClaimState::AtCeiling);
}

#[test]
fn a_second_growth_waits_for_the_first_for_new_figures_and_for_the_cooldown() {
    let mut watch = Watch::new("9Gi");
    watch.measure(90, 100, 0).at(0);
    watch.fixture.set_sizes(CLAIM, "2Gi", "1Gi");
    assert!(matches!(watch.at(1), ClaimState::Growing(_)));
    watch.fixture.set_sizes(CLAIM, "2Gi", "2Gi");
    assert_eq!(watch.at(2), ClaimState::NotMeasured);
    assert_eq!(watch.measure(190, 200, 0).at(10), ClaimState::CoolingDown(minute(11)));
    assert_eq!(watch.at(11), growth("3Gi", "95% of its bytes are used"));
}

#[test]
fn an_ebs_volume_changes_four_times_a_day() {
    let mut watch = Watch::new("9Gi");
    watch.fixture.object("fast")["provisioner"] = "ebs.csi.aws.com".into();
    for size in 1..=5_u8 {
        watch.fixture.set_sizes(CLAIM, &format!("{size}Gi"), &format!("{size}Gi"));
        watch.measure(size.into(), size.into(), 0).at(i64::from(size) * 60);
    }
    assert_eq!(watch.at(400), ClaimState::RateLimited(minute(26 * 60)));
    assert!(matches!(watch.at(26 * 60), ClaimState::ShouldGrow { .. }));
}

#[test]
fn only_the_claims_of_one_template_are_kept_equal() {
    let mut watch = Watch::new("9Gi");
    watch.measure(90, 100, 0);
    for (keeps_sets_equal, expected) in
        [(false, &[CLAIM][..]), (true, &[CLAIM, "data-web-1", "data-web-2"])]
    {
        watch.policy.keeps_sets_equal = keeps_sets_equal;
        let mut standings = watch.all_at(0);
        standings.retain(|_, state| matches!(state, ClaimState::ShouldGrow { .. }));
        assert_eq!(standings.keys().collect::<Vec<_>>(), expected);
    }
}
