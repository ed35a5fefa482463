//! Karpenter's NodePools, from a file: plans, the list, and why a node stays.

use std::fs;

use refit_testkit::merge;
use serde_json::{Value, json};

use crate::{ROOT, refit};

const MIGRATE: &str = "migrate default --to-size m6i.xlarge --capacity cpu=4,memory=16Gi";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const POD: &str = "web-7d4b9c6f5-2xkqp";

/// Four nodes of `m5.large` in two zones, with a pod each. It was taken on a Tuesday at 10:00.
struct Example(Value);

impl Example {
    fn new() -> Self {
        let text = fs::read_to_string(format!("{ROOT}/examples/karpenter.json")).unwrap();
        Self(serde_json::from_str(&text).unwrap())
    }

    fn items(&mut self) -> &mut Vec<Value> {
        self.0["items"].as_array_mut().unwrap()
    }

    fn object(&mut self, name: &str) -> &mut Value {
        self.items().iter_mut().find(|it| it["metadata"]["name"] == name).unwrap()
    }

    fn with(mut self, name: &str, changes: Value) -> Self {
        merge(self.object(name), changes);
        self
    }

    fn requirements(&mut self) -> &mut Vec<Value> {
        self.object("default")["spec"]["template"]["spec"]["requirements"].as_array_mut().unwrap()
    }

    #[track_caller]
    fn ask(&self, arguments: &str, code: i32) -> Value {
        refit(&format!("{arguments} --from - -o json"), &self.0.to_string()).exits(code).json()
    }

    fn explained(&self) -> Value {
        self.ask("explain node/node-1", 0)["nodes"][0].take()
    }
}

fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|it| it[field].as_str().unwrap()).collect()
}

/// The patch in the blocker's `kubectl patch` command.
fn patch_in(blocker: &Value) -> Value {
    serde_json::from_str(blocker["fix"].as_str().unwrap().split('\'').nth(1).unwrap()).unwrap()
}

#[test]
fn the_budgets_are_held_first_and_restored_last() {
    let plan = Example::new().ask(MIGRATE, 0);
    assert_eq!(plan["verdict"], "works");
    assert_eq!(
        each(&plan["steps"], "action"),
        [
            "holdBudgets",
            "setInstanceTypes",
            "launchNodes",
            "drainPool",
            "removeNodes",
            "restoreBudgets"
        ]
    );
    assert_eq!(plan["changes"][0]["to"]["zones"], json!({"us-east-1a": 1, "us-east-1b": 1}));
}

#[test]
fn only_the_nodes_of_other_types_are_replaced() {
    let same = Example::new().ask("migrate nodepool/default --to-size m5.large", 0);
    assert_eq!(same["steps"], json!([]));
    let wider = Example::new().ask("migrate default --to-size m5.large,m6i.large", 0);
    assert_eq!(
        each(&wider["steps"], "action"),
        ["holdBudgets", "setInstanceTypes", "restoreBudgets"]
    );
    let newer = json!({"metadata": {"labels": {"node.kubernetes.io/instance-type": "m6i.large"}}});
    let mixed = Example::new().with("node-1", newer).ask("migrate default --to-size m6i.large", 0);
    let changes = &mixed["changes"].as_array().unwrap()[1..];
    let drained: Vec<_> = changes.iter().map(|it| &it["object"]["name"]).collect();
    assert_eq!(drained, ["node-2", "node-3", "node-4"]);
}

#[test]
fn another_requirement_blocks_until_it_is_widened_as_the_fix_says() {
    let (mut example, command) = (Example::new(), "migrate default --to-size r6i.large");
    let plan = example.ask(command, 3);
    assert_eq!(each(&plan["blockers"], "code"), ["Requirement"]);
    let edit = &patch_in(&plan["blockers"][0])[0];
    let list = edit["path"].as_str().unwrap().strip_suffix("/-").unwrap();
    let values = example.object("default").pointer_mut(list).unwrap();
    values.as_array_mut().unwrap().push(edit["value"].clone());
    example.ask(command, 0);

    example.requirements()[0]["minValues"] = 2.into();
    assert!(example.ask(command, 3)["blockers"].to_string().contains("minValues"));
    example.ask(&format!("{command},r6a.large"), 0);
}

#[test]
fn a_label_that_the_name_does_not_tell_is_an_unknown() {
    let (mut example, key) = (Example::new(), "karpenter.k8s.aws/instance-hypervisor");
    example.requirements().push(json!({"key": key, "operator": "In", "values": ["nitro"]}));
    for node in example.items().iter_mut().filter(|it| it["kind"] == "Node") {
        node["metadata"]["labels"][key] = "nitro".into();
    }
    let example = example.with(POD, json!({"spec": {"nodeSelector": {key: "nitro"}}}));
    assert_eq!(each(&example.ask(MIGRATE, 0)["unknowns"], "code"), ["Pinned", "Requirement"]);
}

#[test]
fn pods_that_select_the_old_category_block() {
    let selector = json!({"nodeSelector": {"karpenter.k8s.aws/instance-category": "m"}});
    let template = json!({"spec": {"template": {"spec": selector}}});
    let example = Example::new().with("web", template.clone()).with("web-7d4b9c6f5", template);
    example.ask(MIGRATE, 0);
    let plan = example.ask("migrate default --to-size c6i.xlarge", 3);
    assert!(plan["blockers"].to_string().contains("instance-category"), "{plan:#}");
}

#[test]
fn limits_split_the_migration_or_block_it_until_they_are_raised() {
    let limited = |cpu| Example::new().with("default", json!({"spec": {"limits": {"cpu": cpu}}}));
    let plan = limited(12).ask(MIGRATE, 0);
    let removals =
        plan["steps"].as_array().unwrap().iter().filter(|it| it["action"] == "removeNodes");
    let removals: Value = removals.cloned().collect();
    assert_eq!(each(&removals, "description").len(), 2);
    assert!(each(&removals, "description")[0].contains("node-1 and node-2"), "{removals}");

    let plan = limited(11).ask(MIGRATE, 3);
    assert_eq!(each(&plan["blockers"], "code"), ["NodePoolLimit"]);
    let raised = limited(11).with("default", patch_in(&plan["blockers"][0]));
    assert_eq!(raised.ask(MIGRATE, 0)["verdict"], "works");
}

#[test]
fn do_not_disrupt_on_a_node_or_a_pod_needs_a_flag() {
    for name in ["node-1", POD] {
        let annotated = json!({"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}});
        let example = Example::new().with(name, annotated);
        assert_eq!(each(&example.ask(MIGRATE, 3)["blockers"], "code"), ["DoNotEvict"]);
        example.ask(&format!("{MIGRATE} --ignore-do-not-evict"), 0);
    }
}

#[test]
fn node_pools_that_cannot_be_changed_block() {
    let not_ready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    for (changes, code) in [(json!({"spec": {"replicas": 4}}), "Managed"), (not_ready, "PoolState")]
    {
        let plan = Example::new().with("default", changes).ask(MIGRATE, 3);
        assert_eq!(each(&plan["blockers"], "code"), [code]);
    }
    let auto_mode = Example::new().0.to_string().replace("karpenter.k8s.aws", "eks.amazonaws.com");
    refit(&format!("{MIGRATE} --from -"), &auto_mode).exits(0);
    let (command, built_in) =
        (MIGRATE.replace("default", "system"), auto_mode.replace("default", "system"));
    let refused = refit(&format!("{command} --from -"), &built_in).exits(3);
    assert!(refused.stdout.contains("built into EKS Auto Mode"));

    let mut unread = Example::new();
    unread.items().retain(|it| it["kind"] != "NodePool");
    assert_eq!(each(&unread.ask(MIGRATE, 3)["blockers"], "code"), ["NotRead"]);
}

#[test]
fn a_plan_names_the_tool_that_could_revert_it() {
    let flux = json!({"labels": {"kustomize.toolkit.fluxcd.io/name": "nodes"}});
    let id = "nodes:karpenter.sh/NodePool:kube-system/default";
    let argo = json!({"annotations": {"argocd.argoproj.io/tracking-id": id}});
    for (metadata, code) in [(flux, "Flux"), (argo, "ArgoCd")] {
        let plan = Example::new().with("default", json!({"metadata": metadata})).ask(MIGRATE, 0);
        assert_eq!(each(&plan["unknowns"], "code"), [code]);
    }
}

#[test]
fn bad_input_is_refused() {
    for (arguments, expected) in [
        ("migrate nodepool/defalt --to-size m5.large", "did you mean default"),
        ("migrate default --to-size m5.large,", "no instance type"),
        ("migrate default --to-size m5.large --name other", "leave out --name"),
    ] {
        let run = refit(&format!("{arguments} --from examples/karpenter.json"), "").exits(2);
        assert!(run.stderr.contains(expected), "{}", run.stderr);
    }
}

#[test]
fn a_node_pool_is_listed_once_even_with_no_nodes() {
    let mut example = Example::new();
    let mut spare = example.object("default").clone();
    spare["metadata"]["name"] = "spare".into();
    example.items().push(spare);
    let pools = example.ask("pool list", 0)["pools"].take();
    assert_eq!(each(&pools, "name"), ["default", "spare"]);
    assert_eq!((&pools[0]["count"], &pools[1]["count"]), (&json!(4), &json!(0)));
    assert_eq!(pools[1]["nodePool"], json!({"manager": "Karpenter", "limits": {"cpu": "32"}}));
}

#[test]
fn karpenters_reasons_explain_its_nodes() {
    let with = |mut disruption: Value| {
        disruption["budgets"] =
            disruption.get("budgets").cloned().unwrap_or(json!([{"nodes": "1"}]));
        Example::new().with("default", json!({"spec": {"disruption": disruption}}))
    };
    let annotated = |name, value| {
        with(json!({})).with(name, json!({"metadata": {"annotations": {DO_NOT_DISRUPT: value}}}))
    };
    let conditions = |names: &[&str]| {
        let all: Value = names.iter().map(|it| json!({"type": it, "status": "True"})).collect();
        json!({"status": {"conditions": all}})
    };
    let drifted = conditions(&["Initialized", "Drifted"]);
    let grace = json!({"spec": {"terminationGracePeriod": "1h"}});
    let nightly = json!([{"nodes": "0", "schedule": "@daily", "duration": "6h"}]);
    let not_ready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    let cases = [
        (Example::new(), Some("NodePoolBudget")),
        (Example::new().with("default-1", drifted.clone()), None),
        (with(json!({"budgets": nightly})), None),
        (with(json!({})).with("node-2", not_ready), Some("NodePoolBudget")),
        (with(json!({"consolidationPolicy": "WhenEmpty"})), Some("ConsolidationDisabled")),
        (
            with(json!({})).with("default-1", conditions(&["Initialized"])),
            Some("NotConsolidatable"),
        ),
        (annotated("node-1", "true"), Some("DoNotDisrupt")),
        (annotated(POD, "1h"), Some("DoNotDisrupt")),
        (annotated(POD, "10m"), None),
        (annotated(POD, "true").with("default-1", drifted).with("default-1", grace), None),
    ];
    for (number, (example, expected)) in cases.into_iter().enumerate() {
        let node = example.explained();
        assert_eq!(each(&node["reasons"], "code"), expected.as_slice(), "case {number}");
        assert_eq!(node["removable"], expected.is_none(), "case {number}");
    }
}

#[test]
fn a_drains_own_annotation_is_told_from_the_owners() {
    let protection = json!({"operations": ["0101-a"], "before": {DO_NOT_DISRUPT: null}});
    let annotations = json!({DO_NOT_DISRUPT: "true", "refit.dev/shield": protection.to_string()});
    let example = Example::new().with("node-1", json!({"metadata": {"annotations": annotations}}));
    let node = example.explained();
    assert!(each(&node["reasons"], "message")[0].contains("refit status"), "{node}");
}

#[test]
fn without_the_right_to_list_node_pools_the_nodes_alone_answer() {
    let mut example = Example::new();
    example.items().retain(|it| it["kind"] != "NodePool" && it["kind"] != "NodeClaim");
    let info = example.items().iter_mut().find(|it| it["kind"] == "SnapshotInfo").unwrap();
    info["kinds"].as_array_mut().unwrap().retain(|it| *it != "NodePool" && *it != "NodeClaim");

    let answer = example.ask("explain nodes", 0);
    assert_eq!(each(&answer["nodes"][0]["reasons"], "code"), ["NotAutoscaled"]);
    assert_eq!(answer["nodes"][0]["removable"], false);
    assert_eq!(answer["unknowns"], json!([]));
    assert_eq!(each(&answer["warnings"], "code"), ["NotRead"]);
    example.ask("migrate default --sizes m6i.xlarge", 0);
    assert_eq!(each(&example.ask("pool list", 0)["pools"], "name"), ["default"]);
}

#[test]
fn a_providers_pool_of_the_same_name_comes_first_even_if_it_is_not_asked() {
    let mut example = Example::new();
    let labels = example.object("node-4")["metadata"]["labels"].as_object_mut().unwrap();
    labels.remove("karpenter.sh/nodepool");
    labels.insert("eks.amazonaws.com/nodegroup".to_owned(), "default".into());
    for (name, kind) in [("default", "Pool"), ("nodepool/default", "NodePool")] {
        let plan = example.ask(&format!("migrate {name} --sizes m6i.xlarge"), 0);
        assert_eq!(plan["changes"][0]["object"]["kind"], kind);
    }
}

const SOURCE: &str = r#"apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: default
spec:
  template:
    spec:
      requirements:
        - key: node.kubernetes.io/instance-type
          operator: In
          values: ["m5.large"] # see the cost review
        - key: karpenter.k8s.aws/instance-category
          operator: In
          values: ["c", "m"]
        - key: karpenter.sh/capacity-type
          operator: In
          values: ["spot", "on-demand"]
"#;

/// The lines that `--write` removes from the source and adds to it, without their indentation.
#[track_caller]
fn written(example: &Example, source: &str) -> [Vec<String>; 2] {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, source).unwrap();
    let plan = example.ask(&format!("{MIGRATE} --write {}", file.path().display()), 0);
    ["- ", "+ "].map(|mark| {
        let lines = plan["fileDiff"].as_str().unwrap().lines();
        lines.filter_map(|line| line.strip_prefix(mark)).map(|it| it.trim().to_owned()).collect()
    })
}

#[test]
fn write_changes_the_listed_types_and_nothing_else() {
    let in_namespace = SOURCE.replace("name: default", "name: default\n  namespace: karpenter");
    for source in [SOURCE, in_namespace.as_str()] {
        let [removed, added] = written(&Example::new(), source);
        assert_eq!(removed, [r#"values: ["m5.large"] # see the cost review"#]);
        assert_eq!(added, [r#"values: ["m6i.xlarge"] # see the cost review"#]);
    }
}

#[test]
fn write_adds_the_requirement_if_no_types_are_listed() {
    let mut example = Example::new();
    example.requirements().remove(0);
    let start = SOURCE.find("- key: node.kubernetes.io").unwrap();
    let end = SOURCE.find("- key: karpenter.k8s.aws").unwrap();
    let [removed, added] = written(&example, &SOURCE.replace(&SOURCE[start..end], ""));
    assert!(removed.is_empty(), "{removed:?}");
    let added = added.concat();
    assert!(added.contains("instance-type") && added.contains("m6i.xlarge"), "{added}");
}

#[test]
fn write_refuses_a_source_with_other_types() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, SOURCE.replace("m5.large", "c5.large")).unwrap();
    let path = file.path().display();
    let run =
        refit(&format!("{MIGRATE} --from examples/karpenter.json --write {path}"), "").exits(2);
    assert!(run.stderr.contains("does not decide"), "{}", run.stderr);
}
