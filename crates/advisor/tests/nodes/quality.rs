//! On seeded clusters the advice is near its lower bound, and holds in orders that were not tried.

use refit_advisor::nodes::{NodeAdvice, Spare};
use refit_engine::{Config, Engine};
use refit_model::{Code, Features};
use refit_testkit::{OversizedCluster, Workloads, is_exhaustive, number_in};
use serde_json::{Value, json};

use crate::fixture::{HOSTNAME, Setup, ZONE, pools, with};

/// Its replicas that avoid each other need three nodes that never fill. Every mix of up to three sizes
/// below three `m6i.2xlarge` strands one in many orders, and those cost $1.152, or 1.21 times the bound.
const THREE_NODES_OR_MORE: (usize, Workloads, u64) = (10, Workloads::Constrained, 0);

fn priced(objects: Vec<Value>) -> Setup {
    let prices = OversizedCluster::prices().into_iter();
    prices.fold(Setup { objects, ..Setup::default() }, |setup, (size, it)| setup.price(&size, it))
}

/// The advised nodes with their DaemonSet's pods, and every other pod pending.
fn rebuilt(setup: &Setup, advice: &NodeAdvice) -> Setup {
    let is_daemon =
        |it: &Value| it["kind"] == "Pod" && it["metadata"]["namespace"] == "kube-system";
    let daemon = setup.objects.iter().find(|it| is_daemon(it)).unwrap();
    let mut objects = setup.objects.clone();
    objects.retain(|it| it["kind"] != "Node" && !is_daemon(it));
    objects
        .iter_mut()
        .filter(|it| it["kind"] == "Pod")
        .for_each(|it| it["spec"]["nodeName"] = "".into());
    for pool in &advice.pools {
        let room = json!({"cpu": pool.allocatable_cpu, "memory": pool.allocatable_memory, "pods": pool.allocatable_pods});
        for (zone, number) in
            pool.zones.iter().flat_map(|(zone, it)| (0..*it).map(move |it| (zone, it)))
        {
            let name = format!("{}-{zone}-{number}", pool.name);
            let labels = json!({HOSTNAME: name, ZONE: zone, "eks.amazonaws.com/nodegroup": pool.name, "node.kubernetes.io/instance-type": pool.size});
            let node = json!({"metadata": {"name": name, "labels": labels}, "status": {"allocatable": room, "capacity": room}});
            objects.push(with(json!({"apiVersion": "v1", "kind": "Node"}), node));
            objects.push(with(
                daemon.clone(),
                json!({"metadata": {"name": name}, "spec": {"nodeName": name}}),
            ));
        }
    }
    priced(objects)
}

/// In how many fresh draws of the ties some pod stays pending. Each has its own random order, unless
/// there is a seed for the `order`.
fn failures(setup: &Setup, draws: u64, order: Option<u64>) -> usize {
    let features = Features::new("1.34", &<_>::default()).unwrap();
    let mut engine = Engine::new(&setup.cluster().snapshot, features, &Config::default()).unwrap();
    let pending = setup.objects.iter().filter(|it| it["spec"]["nodeName"] == "").map(|pod| {
        let text = |key: &str| pod["metadata"][key].as_str().unwrap();
        engine.find_pod(text("namespace"), text("name")).unwrap()
    });
    let pending: Vec<_> = pending.collect();
    assert_eq!(pending.len(), engine.pending().len());
    let fails = |seed: &u64| {
        let (checkpoint, mut queue) = (engine.checkpoint(), pending.clone());
        fastrand::Rng::with_seed(order.unwrap_or(*seed)).shuffle(&mut queue);
        engine.set_tie_break_seed(Some(*seed));
        for _ in 0..3 {
            queue
                .retain(|pod| engine.best_fit(*pod).map(|node| engine.place(*pod, node)).is_none());
        }
        engine.rollback(checkpoint);
        !queue.is_empty()
    };
    (10_000..10_000 + draws).filter(fails).count()
}

/// `REFIT_TEST_CLUSTERS` and `REFIT_TEST_ORDERS` ask for more, and `--nocapture` shows the figures.
#[expect(clippy::print_stdout, reason = "the manual quotes the figures")]
fn is_near_the_bound(deployments: usize, zones: usize) {
    let (seeds, orders) = (
        number_in("REFIT_TEST_CLUSTERS").unwrap_or(1),
        number_in("REFIT_TEST_ORDERS").unwrap_or(20),
    );
    let mut faults = Vec::new();
    for (workloads, seed) in
        Workloads::ALL.into_iter().flat_map(|it| (0..seeds).map(move |seed| (it, seed)))
    {
        let cluster = OversizedCluster { deployments, workloads, zones, seed };
        let setup = priced(cluster.objects());
        let advice = setup.advise(Spare::None);
        let [after, bound] =
            [advice.hourly.after, advice.hourly.lower_bound].map(|it| f64::from(it.unwrap()));
        let failures = failures(&rebuilt(&setup, &advice), orders, None);
        let (ratio, pods) = (after / bound, advice.counted.pods);
        let is_tight = advice.findings.warnings.iter().any(|it| it.code == Code::TightFit);
        let line = format!(
            "{cluster:?}: {pods} pods, {ratio:.3}, {failures} fail, tight: {is_tight}, {:?}",
            pools(&advice)
        );
        println!("{line}");
        let is_near = (1.0..=1.2).contains(&ratio)
            || ((deployments, workloads, seed) == THREE_NODES_OR_MORE && after < 1.153);
        faults.extend((!is_near || failures > 0).then_some(line));
    }
    assert_eq!(faults, Vec::<String>::new());
}

#[test]
fn a_small_cluster_is_near_the_bound() {
    is_near_the_bound(10, 1);
}

/// These take over a minute in a debug build. The scheduler suite's two clusters always run.
#[test]
fn larger_clusters_are_near_the_bound() {
    if is_exhaustive() {
        is_near_the_bound(40, 3);
        is_near_the_bound(150, 3);
    }
}

#[test]
fn one_input_gives_one_answer_and_the_answer_settles() {
    let cluster =
        OversizedCluster { deployments: 15, workloads: Workloads::Lopsided, zones: 3, seed: 3 };
    let setup = priced(cluster.objects());
    let [first, second] = [(); 2].map(|()| setup.advise(Spare::Node));
    assert_eq!(json!(first), json!(second));
    let again = rebuilt(&setup, &first).advise(Spare::Node);
    assert!(again.changes_nothing(), "{:?} after {:?}", pools(&again), pools(&first));
}

/// The real kube-scheduler is given these clusters in this order, and must not fail by its ties.
fn has_a_margin(cluster: OversizedCluster) {
    let draws = number_in("REFIT_TEST_ORDERS").unwrap_or(if is_exhaustive() { 5000 } else { 50 });
    let setup = priced(cluster.objects());
    let advice = setup.advise(Spare::None);
    let [after, bound] =
        [advice.hourly.after, advice.hourly.lower_bound].map(|it| f64::from(it.unwrap()));
    assert!(after <= 1.2 * bound, "{after} against {bound}");
    assert_eq!(
        failures(&rebuilt(&setup, &advice), draws, Some(1 << 40)),
        0,
        "{:?}",
        pools(&advice)
    );
}

#[test]
fn the_lopsided_cluster_of_the_scheduler_suite_has_a_margin() {
    has_a_margin(OversizedCluster {
        deployments: 30,
        workloads: Workloads::Lopsided,
        zones: 3,
        seed: 7,
    });
}

#[test]
fn the_spread_cluster_of_the_scheduler_suite_has_a_margin() {
    has_a_margin(OversizedCluster {
        deployments: 40,
        workloads: Workloads::Constrained,
        zones: 3,
        seed: 0,
    });
}
