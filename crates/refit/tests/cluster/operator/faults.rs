//! Plain applies, with the operator while API requests fail at random.

use std::path::Path;
use std::thread;

use refit_testkit::{
    App, Cluster, FaultInjector, Namespace, NodeSpec, Proxy, Version, can_run_kubelets, eventually,
};

use super::OperatorChecks;
use crate::fault_run::rounds;
use crate::fixture::{KINDS, LARGE, Refit, SMALL, TIMEOUT};

#[test]
fn applies_keep_every_container_through_faults() {
    if !can_run_kubelets() {
        return;
    }
    // A cluster has one operator, and the shared one is not to be disturbed.
    let cluster =
        Cluster::builder(Version::V1_34).node(NodeSpec::new("n1", 1000, 2048)).start().unwrap();
    let faults = FaultInjector::new(50);
    let proxy = Proxy::start_inside(&cluster, faults.clone()).unwrap();
    let arguments = format!(
        "operator --features in-place --webhook-url https://127.0.0.1:9443 --metrics-address 127.0.0.1:9090 --kubeconfig {}",
        proxy.kubeconfig().display()
    );
    let operator = cluster
        .host(Path::new(env!("CARGO_BIN_EXE_refit")), &arguments.split(' ').collect::<Vec<_>>());
    eventually("the operator", TIMEOUT, || {
        cluster.fetch(9090, "/readyz").filter(|reply| reply.contains("200 OK"))
    });

    let play = |kind| {
        let (here, app) = (Namespace::create(&cluster), App::new(kind, "web"));
        here.kubectl("apply -f -", &here.opted_in(&app).to_string());
        here.await_ready(&app);
        let containers = here.container_ids(&app);
        for size in rounds().flat_map(|_| [LARGE, SMALL]) {
            here.kubectl(
                "apply -f -",
                &here.opted_in(&app.clone().resources(size.resources())).to_string(),
            );
            here.await_release(&app);
            here.assert_settled(&app, size);
            assert_eq!(here.container_ids(&app), containers);
        }
    };
    let have_passed = thread::scope(|scope| {
        KINDS.map(|kind| scope.spawn(move || play(kind))).map(|thread| thread.join().is_ok())
    });
    assert_eq!(have_passed, [true; 3], "{}", operator.log());
    assert!(faults.count() > 0);
}
