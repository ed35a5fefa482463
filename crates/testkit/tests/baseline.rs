//! The speed benchmark's backlogs against the real kube-scheduler.

use std::time::Duration;

use refit_testkit::{PodMix, SyntheticCluster, Version, kube_scheduler_time_per_pod, skip};

#[test]
fn kube_scheduler_places_a_backlog_and_reports_its_time() {
    if !cfg!(target_os = "linux") {
        return skip("timing kube-scheduler", "a control plane needs Linux");
    }
    let backlog = SyntheticCluster { nodes: 100, pods: 150, mix: PodMix::Distinct, seed: 1 };
    let objects: Vec<_> = backlog.objects().collect();

    let time = kube_scheduler_time_per_pod(Version::V1_34, &objects, 100).unwrap();

    assert!((Duration::from_micros(10)..Duration::from_secs(1)).contains(&time), "{time:?}");
}
