//! Drains in a storm of faults.

use crate::storm::{Storm, rounds};

#[test]
fn a_drain_ends_done_or_rolled_back_through_faults() {
    let fleet = fleet!();
    let lane = fleet.lane();
    let apps = [lane.app("Deployment", "web", 2), lane.app("StatefulSet", "db", 1)];
    lane.deploy_on_old(&apps.each_ref());
    lane.expose(apps[0].clone());
    let (mut storm, [mut from, mut to]) =
        (Storm::new(&lane, 20, Vec::new()), [&*lane.old, &lane.new]);
    for _ in rounds() {
        storm.insist(&format!("drain {from} --allow-downtime --deregistration-delay 1s"));
        apps.iter().for_each(|app| lane.assert_on(app, &[to]));
        lane.assert_unshielded();
        lane.cordon(from, false);
        (from, to) = (to, from);
    }
}
