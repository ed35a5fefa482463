//! The plan and the flags of `drain --rolling`.

use serde_json::{Value, json};

use crate::{assert_refused, refit};

/// That many nodes, each with three pods of one Deployment.
fn fleet(nodes: usize) -> String {
    let labels = json!({"app": "web", "pod-template-hash": "abc"});
    let spec = json!({"containers": [{"name": "app", "resources": {"requests": {"cpu": "100m"}}}]});
    let object = |version: &str, kind: &str, name: &str, mut rest: Value| {
        (rest["apiVersion"], rest["kind"]) = (version.into(), kind.into());
        rest["metadata"]["name"] = name.into();
        rest
    };
    let owned_by = |kind: &str, name: &str| {
        let owner =
            json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": true});
        json!({"namespace": "shop", "labels": labels, "ownerReferences": [owner]})
    };
    let template = json!({"metadata": {"labels": labels}, "spec": spec});
    let set = json!({"replicas": 3 * nodes, "selector": {"matchLabels": {"app": "web"}}, "template": template});
    let mut items = vec![
        object(
            "apps/v1",
            "Deployment",
            "web",
            json!({"metadata": {"namespace": "shop"}, "spec": set}),
        ),
        object(
            "apps/v1",
            "ReplicaSet",
            "web-abc",
            json!({"metadata": owned_by("Deployment", "web"), "spec": set}),
        ),
    ];
    for name in (0..nodes).map(|number| format!("n{number:03}")) {
        let status = json!({"allocatable": {"cpu": "2", "memory": "4Gi", "pods": "110"}});
        let node = json!({"metadata": {"labels": {"pool": "a"}}, "status": status});
        items.push(object("v1", "Node", &name, node));
        for number in 0..3 {
            let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
            let mut pod = json!({"metadata": owned_by("ReplicaSet", "web-abc"), "spec": spec, "status": status});
            pod["spec"]["nodeName"] = name.as_str().into();
            items.push(object("v1", "Pod", &format!("web-abc-{name}-{number}"), pod));
        }
    }
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}

#[test]
fn a_plan_for_a_hundred_nodes_fits_on_a_screen() {
    let plan =
        |flags| refit(&format!("drain -l pool=a --rolling --from - {flags}"), &fleet(100)).exits(0);
    let short = plan("").stdout;
    assert!(short.lines().count() <= 45, "{short}");
    assert!(short.contains("100 turns") && !short.contains("n099"), "{short}");
    assert!(plan("-o wide").stdout.contains("shop/web-abc-n099-2"));
    let change = plan("-o json").json()["changes"][0].take();
    assert_eq!((&change["podsMoved"], &change["podsMovedAgain"]), (&json!(300), &json!(3)));
}

#[test]
fn named_nodes_go_in_their_order_and_the_command_is_not_in_the_plan() {
    let run =
        refit("drain n002,node/n000 n002 --rolling --exec s3cret --from - -o json", &fleet(3))
            .exits(0);
    let turns = run.json()["changes"][0]["turns"].take();
    let names =
        turns.as_array().unwrap().iter().map(|turn| turn[0]["object"]["name"].as_str().unwrap());
    assert_eq!(names.collect::<Vec<_>>(), ["n002", "n000"]);
    assert!(!run.stdout.contains("s3cret"));
}

#[test]
fn flags_that_make_no_sense_are_refused() {
    for (flags, expected) in [
        ("--exec true", "--rolling"),
        ("--max-unavailable 2", "--rolling"),
        ("--rolling --max-unavailable 0", "from 1 to"),
        ("--rolling --exec=", "the command is empty"),
        ("--rolling --pod-selector app=web", "cannot be used with"),
        ("--rolling --exec true --reboot-wait 3h", "shorter than --turn-timeout"),
        ("--stop-first deploy/wbe", "did you mean web?"),
    ] {
        assert_refused(&format!("drain general-1 {flags}"), expected);
    }
}
