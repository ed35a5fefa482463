//! Growth in a storm of faults.

use refit_testkit::{Disks, Driver};

use super::{CLAIM, Volumes, small_app};
use crate::storm::{Storm, rounds};

#[test]
fn a_set_grows_through_faults() {
    let here = scene!(OwnCluster);
    let disks = Disks::start(&here, Driver::Online);
    let app = small_app(&disks, "StatefulSet", 1);
    here.deploy(&app);
    let (containers, claims, mut storm) =
        (here.container_ids(&app), here.uids(CLAIM), Storm::new(&here, 10, Vec::new()));
    for size in rounds().map(|round| format!("{}Mi", 400 + 80 * round)) {
        storm.insist(&format!("expand sts/db --to {size}"));
        here.await_ready(&app);
        here.assert_df(&app, &size);
        here.assert_template(&app, &size);
        here.assert_tidy();
    }
    assert_eq!((here.container_ids(&app), here.uids(CLAIM)), (containers, claims));
}
