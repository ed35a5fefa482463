//! Which sizes are chosen, and which are never.

use refit_advisor::nodes::{self, PoolChange, Request, Spare};
use refit_model::Code;
use refit_model::pool::{CloudLimit, Price};
use serde_json::json;

use crate::fixture::{Setup, labels, pools, request, warning};

/// It needs 9 cores, on a node of 16 for $0.80.
fn one_large_node() -> Setup {
    let setup = Setup::default().pool_with(("main", "m6i.4xlarge"), (1, 16), |_| json!({}));
    setup.app("web", "250m", 36, ("main", 1)).price("m6i.4xlarge", 0.8)
}

fn named(sizes: &[&str]) -> Request<'static> {
    Request { sizes: sizes.iter().map(|it| (*it).to_owned()).collect(), ..request(Spare::None) }
}

#[test]
fn one_node_becomes_two_cheaper_ones_of_different_sizes() {
    let advice =
        one_large_node().price("m6i.2xlarge", 0.4).price("m6i.large", 0.13).advise(Spare::None);
    let mut sizes: Vec<_> =
        advice.pools.iter().map(|it| (&*it.size, it.count, &*it.from)).collect();
    sizes.sort_unstable();
    assert_eq!(sizes, [("m6i.2xlarge", 1, "main"), ("m6i.large", 1, "main")]);
    let migration = PoolChange::Migrate { copy_name: "main2".to_owned(), keeps_name: false };
    assert_eq!((&*advice.pools[0].name, &advice.pools[0].change), ("main", &migration));
    assert_eq!((&*advice.pools[1].name, &advice.pools[1].change), ("main3", &PoolChange::Create));
    assert_eq!(advice.present[0].surplus_nodes, ["main-0"]);
    assert_eq!(advice.hourly.after, Price::of_dollars(0.53));
}

#[test]
fn burstable_slower_and_unavailable_sizes_are_not_advised() {
    let mut setup = one_large_node();
    for size in ["m6i.2xlarge", "m5.2xlarge", "m7i-flex.2xlarge", "m7g.2xlarge", "t3.2xlarge"] {
        setup = setup.price(size, 0.01);
    }
    setup.catalogue[1].restriction = Some("it is retired".to_owned());
    for size in &mut setup.catalogue[1..] {
        (size.cpu, size.memory) = ("8".parse().unwrap(), "32Gi".parse().unwrap());
    }
    assert!(setup.advise(Spare::None).changes_nothing());

    for size in ["m5.2xlarge", "t3.2xlarge"] {
        let advice = setup.advise_on(&setup.inventory(), &named(&[size]));
        assert_eq!(pools(&advice), [format!("main: 2 x {size}")]);
    }
    for (size, why) in [("m7g.2xlarge", "arm64"), ("m6i.2xlarge", "retired")] {
        let advice = setup.advise_on(&setup.inventory(), &named(&[size]));
        assert!(advice.changes_nothing());
        assert!(warning(&advice, Code::Size).message.contains(why));
    }
}

#[test]
fn a_trivial_gain_changes_nothing() {
    assert!(one_large_node().price("m6a.4xlarge", 0.79).advise(Spare::None).changes_nothing());
    let advice = one_large_node().price("m6a.4xlarge", 0.72).advise(Spare::None);
    assert_eq!(pools(&advice), ["main: 1 x m6a.4xlarge"]);
}

#[test]
fn a_size_that_its_quota_holds_back_gives_way_to_the_next() {
    let setup = one_large_node().price("m6a.xlarge", 0.15).price("m6i.xlarge", 0.2);
    let mut inventory = setup.inventory();
    assert_eq!(
        pools(&setup.advise_on(&inventory, &request(Spare::None))),
        ["main: 3 x m6a.xlarge"]
    );
    let per_node = [("m6a.xlarge".to_owned(), 4)].into();
    inventory.limits.push(CloudLimit { free: 3, per_node, ..CloudLimit::default() });
    assert_eq!(
        pools(&setup.advise_on(&inventory, &request(Spare::None))),
        ["main: 3 x m6i.xlarge"]
    );
}

#[test]
fn a_misspelt_size_is_an_error() {
    let setup = one_large_node();
    let error = nodes::advise(&setup.cluster(), &setup.inventory(), &named(&["m6i.xlrage"]));
    assert!(error.unwrap_err().to_string().ends_with("did you mean m6i.xlarge?"));
}

#[test]
fn nodes_with_no_pool_or_instance_type_are_known_by_their_shape_and_cost_no_money() {
    let mut setup =
        Setup::default().pool("small", 3).pool_with(("big", ""), (2, 16), |_| json!({}));
    for node in &mut setup.objects {
        node["metadata"]["labels"] = json!({});
    }
    let setup = setup.app("web", "1", 19, ("big", 2));
    let advice = setup.advise(Spare::None);
    assert_eq!(
        pools(&advice),
        ["default-16cpu-64Gi: 1 x 16cpu-64Gi", "default-4cpu-16Gi: 1 x 4cpu-16Gi"]
    );
    assert_eq!((advice.hourly.after, advice.hourly.lower_bound), (None, None));
    assert_eq!(advice.lower_bound.cpu, "19".parse().unwrap());
    assert!(warning(&advice, Code::NoPrice).message.contains("compared by cores and memory"));

    let setup = setup.price("4cpu-16Gi", 1.0).price("16cpu-64Gi", 4.0).price("24cpu-64Gi", 2.0);
    let advice = setup.advise_on(&setup.inventory(), &named(&["24cpu-64Gi"]));
    assert_eq!((&*advice.pools[0].size, advice.after.nodes), ("24cpu-64Gi", 1));
}

#[test]
fn a_gpu_pool_keeps_its_size_and_a_node_for_each_gpu_pod() {
    let gpu = json!({"nvidia.com/gpu": "1"});
    let node = crate::fixture::with(
        labels(json!({"role": "gpu"})),
        json!({"status": {"allocatable": gpu}}),
    );
    let resources = json!({"requests": gpu, "limits": gpu});
    let setup = (Setup::default().pool_with(("gpu", "g5.xlarge"), (4, 4), |_| node.clone()))
        .app_with(
            "model",
            "1",
            &["gpu-1", "gpu-3"],
            json!({"containers": [{"name": "app", "resources": resources}]}),
        )
        .price("g5.xlarge", 1.0)
        .price("m6i.large", 0.1);
    let advice = setup.advise(Spare::None);
    assert_eq!(pools(&advice), ["gpu: 2 x g5.xlarge"]);
    assert_eq!(advice.present[0].surplus_nodes, ["gpu-0", "gpu-2"]);
}
