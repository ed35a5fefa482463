//! Drains while API requests fail at random.

use crate::fault_run::{FaultRun, rounds};

#[test]
fn a_drain_ends_done_or_rolled_back_through_faults() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let apps = [pair.app("Deployment", "web", 2), pair.app("StatefulSet", "db", 1)];
    pair.deploy_on_old(&apps.each_ref());
    pair.expose(apps[0].clone());
    let (mut fault_run, [mut from, mut to]) =
        (FaultRun::new(&pair, 20, Vec::new()), [&*pair.old, &pair.new]);
    for _ in rounds() {
        fault_run
            .run_until_done(&format!("drain {from} --allow-downtime --deregistration-delay 1s"));
        apps.iter().for_each(|app| pair.assert_on(app, &[to]));
        pair.assert_scale_down_allowed();
        pair.cordon(from, false);
        (from, to) = (to, from);
    }
}
