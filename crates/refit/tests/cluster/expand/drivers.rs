//! Drivers and kubelets that refuse or fail to grow a volume.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use refit_testkit::{Disks, Driver};

use super::{Volumes, small_app};
use crate::fixture::Refit;
use crate::intercept::refit_behind;

#[test]
fn a_rate_limit_is_a_wait_and_no_second_request_is_sent() {
    let here = namespace!(OwnCluster);
    let disks = Disks::start(&here, Driver::RateLimited);
    let app = small_app(&disks, "Pod", 1);
    here.deploy(&app);
    here.refit("expand pvc/data --to 640Mi --yes --timeout 40s")
        .exits(1)
        .says("waiting out the provider's rate limit")
        .says("It can be resumed");

    disks.set_driver(Driver::Online);
    let writes = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&writes);
    refit_behind(&here, "resume --yes", move |request| {
        let is_to_claim = request.is_write() && request.path.contains("persistentvolumeclaims");
        counter.fetch_add(is_to_claim.into(), Ordering::SeqCst);
        None
    })
    .exits(0);
    assert_eq!(writes.load(Ordering::SeqCst), 0);
    here.assert_df(&app, "640Mi");
}

#[test]
fn a_failing_driver_is_quoted_and_the_template_waits() {
    let here = namespace!(OwnCluster);
    let disks = Disks::start(&here, Driver::Failing);
    let app = small_app(&disks, "StatefulSet", 1);
    here.deploy(&app);
    let (containers, set) = (here.container_ids(&app), here.uids("StatefulSet"));
    here.refit("expand sts/db --to 640Mi --allow-restart --yes --timeout 40s")
        .exits(1)
        .says("the array is offline");
    here.refit("abort --yes").exits(1).says("cannot be taken back: data-db-0 (640Mi)");
    assert_eq!((here.container_ids(&app), here.uids("StatefulSet")), (containers, set));
    here.assert_no_leftovers();
}

#[test]
fn an_infeasible_size_can_be_corrected_to_any_above_the_capacity() {
    let here = namespace!(OwnCluster);
    let disks = Disks::start(&here, Driver::AtMost(1));
    let app = small_app(&disks, "Pod", 1);
    here.deploy(&app);
    here.refit("expand pvc/data --to 10Pi --yes").exits(3).says("--allow-jump");
    here.refit("expand pvc/data --to 10Pi --yes --allow-jump")
        .exits(1)
        .says("no disk is that large")
        .says("a size above 320Mi and under 10Pi");
    here.refit("expand pvc/data --to 320Mi --yes").exits(3).says("does not allow exactly 320Mi");
    here.refit("expand pvc/data --to 640Mi --yes").exits(0);
    here.assert_df(&app, "640Mi");
}

#[test]
fn a_pod_is_never_restarted_over_a_node_error() {
    let here = namespace!(OwnCluster);
    let disks = Disks::start(&here, Driver::Online);
    let app = small_app(&disks, "StatefulSet", 1);
    here.deploy(&app);
    here.exec("db-0", "touch /data/refuse-growth");
    let containers = here.container_ids(&app);

    let command = "expand sts/db --to 640Mi --allow-restart --yes";
    here.refit(command)
        .exits(1)
        .says("the kubelet cannot grow the file system")
        .says("do not restart");
    assert!(
        here.claim("data-db-0")["status"]["conditions"].to_string().contains("NodeResizeError")
    );
    here.refit(command).exits(3).says("its last growth is stuck");
    assert_eq!(here.container_ids(&app), containers);
    here.assert_template(&app, "320Mi");
}
