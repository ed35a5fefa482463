//! Proves that the check of "blocked" can fail, by giving it blockers that are made up.

use serde_json::json;

use crate::blocked;
use crate::control_plane::ControlPlane;
use crate::pod::quantity;
use crate::scenario::{Node, Operation, Scenario};
use crate::stage::Stage;
use crate::workload::{Kind, Workload};

/// A drain of one of two roomy nodes, under a budget that lets one pod of `web` go.
fn easy_drain(namespace: &str, homes: &[usize]) -> Scenario {
    let node = |index| Node {
        name: format!("{namespace}-n{index}"),
        zone: namespace.to_owned(),
        spare: ["2", "2Gi"].map(|amount| quantity(&amount.into())),
        is_tainted: false,
        is_cordoned: false,
    };
    let web = Workload::plain(namespace, "web", Kind::Deployment, &json!({}));
    let budget = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}});
    Scenario {
        namespace: namespace.to_owned(),
        nodes: vec![node(0), node(1)],
        workloads: vec![Workload { homes: homes.to_vec(), ..web }],
        budgets: vec![json!({"metadata": {"name": "web"}, "spec": budget})],
        quota: Vec::new(),
        limit_range: None,
        operation: Operation::Drain(vec![node(0).name]),
        flags: Vec::new(),
    }
}

#[test]
fn a_made_up_blocker_is_a_failure() {
    let plane = ControlPlane::start();
    let check = |namespace, homes: &[usize], codes: &[&str]| {
        let scenario = easy_drain(namespace, homes);
        let stage = Stage::new(&plane, &scenario);
        let before = stage.build().unwrap();
        let mut plan = plane.refit(&format!("{} --dry-run", scenario.command())).plan;
        assert_eq!(plan["verdict"], "works", "{plan}");
        let blocker = |code| json!({"code": code, "message": "", "object": {"name": "web"}});
        plan["blockers"] = codes.iter().map(blocker).collect();
        blocked::check(&stage, &before, &plan).unwrap_err()
    };
    assert_eq!(
        check("no-harm", &[0, 1], &["DisruptionBudget"]),
        "kubectl caused the harm of no blocker, only {}"
    );
    // kubectl stops the only replica first, but that is not the harm that these foretell.
    assert_eq!(
        check("other-harm", &[0], &["DisruptionBudget", "Volume"]),
        r#"kubectl caused the harm of no blocker, only {("web", Outage)}"#
    );
}
