//! Growth while API requests fail at random.

use refit_testkit::{Disks, Driver};

use super::{CLAIM, Volumes, growing_sizes, small_app};
use crate::fault_run::{FaultRun, rounds};

#[test]
fn a_set_grows_through_faults() {
    let here = namespace!(OwnCluster);
    let disks = Disks::start(&here, Driver::Online);
    let app = small_app(&disks, "StatefulSet", 1);
    here.deploy(&app);
    let (containers, claims, mut fault_run) =
        (here.container_ids(&app), here.uids(CLAIM), FaultRun::new(&here, 10, Vec::new()));
    for (_, size) in rounds().zip(growing_sizes()) {
        fault_run.run_until_done(&format!("expand sts/db --to {size}"));
        here.await_ready(&app);
        here.assert_df(&app, &size);
        here.assert_template(&app, &size);
        here.assert_no_leftovers();
    }
    assert_eq!((here.container_ids(&app), here.uids(CLAIM)), (containers, claims));
}
