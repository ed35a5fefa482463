//! The cost now and after, and its shares.

use refit_advisor::cost::{self, Costs, Share, Shares};
use refit_advisor::nodes::Spare;
use refit_model::pool::Price;
use serde_json::json;

use crate::fixture::{Setup, request};

fn setup(web: &str) -> Setup {
    let spec =
        json!({"containers": [{"name": "agent", "resources": {"requests": {"cpu": "100m"}}}]});
    let metadata = json!({"namespace": "system", "name": "agent"});
    (Setup::default().pool("main", 7).app("web", web, 21, ("main", 7)).app("api", "333m", 3, ("main", 3)))
        .add(json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": {"template": {"spec": spec}}}))
}

fn costs(resized: &Setup) -> Costs {
    let today = setup("1").cluster().snapshot;
    cost::costs(&today, &resized.cluster(), &resized.inventory(), &request(Spare::None)).unwrap()
}

#[test]
fn the_namespaces_and_what_is_idle_add_up_to_the_nodes() {
    let costs = costs(&setup("250m").price("m6i.xlarge", 0.2).price("m6a.2xlarge", 0.31));
    let totals = [costs.now, costs.resized, costs.best].map(|it| it.hourly);
    assert_eq!(totals, [1.4, 0.4, 0.31].map(Price::of_dollars));
    let names: Vec<_> = costs.namespaces.iter().map(|it| &*it.namespace).collect();
    assert_eq!(names, ["web", "api", "system"]);

    let sum = |side: fn(&Shares) -> Share| {
        let all = costs.namespaces.iter().map(|it| &it.shares).chain([&costs.idle]).map(side);
        let hourly = all.clone().map(|it| it.hourly.unwrap().0).sum();
        (Some(Price(hourly)), all.map(|it| it.cpu).sum())
    };
    assert_eq!(sum(|it| it.now), (costs.now.hourly, costs.now.cpu));
    assert_eq!(sum(|it| it.best), (costs.best.hourly, costs.best.cpu));
    let (web, rates) = (costs.namespaces[0].shares.now, costs.rates.unwrap());
    assert!((rates.monthly(web.cpu, web.memory) - web.hourly.unwrap().monthly()).abs() < 0.01);
}

#[test]
fn no_money_is_invented() {
    let costs = costs(&setup("250m"));
    assert_eq!((costs.now.nodes, costs.best.nodes), (7, 2));
    assert_eq!((costs.now.hourly, costs.best.hourly, costs.rates), (None, None, None));
    let web = costs.namespaces[0].shares;
    assert_eq!((web.now.hourly, web.best.cpu), (None, "5250m".parse().unwrap()));
    assert_eq!(costs.idle.now.hourly, None);
}
