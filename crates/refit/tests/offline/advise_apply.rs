//! `advise --apply` and `--write`, planned from snapshots that carry their usage.

use std::fs;

use indoc::indoc;
use refit_model::snapshot::{Info, KINDS};
use refit_model::usage::{ContainerUsage, Source, Usage, Window};
use refit_model::{Kind, ObjectRef};
use serde_json::{Value, json};

use crate::{Run, refit};

/// Nodes of two cores in pool `main`, and Deployments in `shop` with two weeks of history.
struct Shop {
    objects: Vec<Value>,
    usage: Usage,
}

impl Shop {
    fn with_nodes(count: usize, labels: &Value) -> Self {
        let node = |number| {
            let (name, mut labels) = (format!("n{number}"), labels.clone());
            labels["kubernetes.io/hostname"] = name.as_str().into();
            let status = json!({
                "allocatable": {"cpu": "2", "memory": "8Gi", "pods": "110"},
                "conditions": [{"type": "Ready", "status": "True"}],
            });
            json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status})
        };
        let window = Window::of_days("2026-01-15T00:00:00Z".parse().unwrap(), 14);
        Self {
            objects: (1..=count).map(node).collect(),
            usage: Usage::new(Source::Prometheus, window),
        }
    }

    /// Each pod requests `cpu`, and uses `millicores`.
    fn running(mut self, name: &str, (cpu, millicores): (&str, u32), nodes: &[&str]) -> Self {
        let (labels, set) =
            (json!({"app": name, "pod-template-hash": "abc"}), format!("{name}-abc"));
        let meta = |own: &str, kind: &str, owner: &str| {
            let owner =
                json!({"apiVersion": "apps/v1", "kind": kind, "name": owner, "controller": true});
            json!({"name": own, "namespace": "shop", "labels": labels, "ownerReferences": [owner]})
        };
        let mut deployment = deployment(name, cpu);
        deployment["spec"]["replicas"] = nodes.len().into();
        let spec = &deployment["spec"];
        self.objects.push(json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": meta(&set, "Deployment", name), "spec": spec}));
        for node in nodes {
            let mut spec = spec["template"]["spec"].clone();
            spec["nodeName"] = (*node).into();
            let status =
                json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
            let metadata = meta(&format!("{set}-{node}"), "ReplicaSet", &set);
            self.objects.push(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}));
        }
        self.objects.push(deployment);
        let used = ContainerUsage::steady(&self.usage.window, 14 * 24, millicores, 110);
        self.usage = self.usage.with(ObjectRef::new(Kind::Deployment, "shop", name), "app", used);
        self
    }

    fn deployment(&mut self, name: &str) -> &mut Value {
        self.objects.iter_mut().find(|it| it["metadata"]["name"] == name).unwrap()
    }

    fn run(&self, arguments: &str) -> Run {
        let info = Info {
            server_version: "v1.34.3".into(),
            kinds: KINDS.map(|kind| kind.name().to_owned()).into(),
            all_namespaces: true,
            usage: Some(self.usage.clone().into()),
            ..Info::default()
        };
        let items = [&self.objects[..], &[info.to_object()]].concat();
        refit(
            &format!("{arguments} --from - -o json"),
            &json!({"kind": "List", "items": items}).to_string(),
        )
    }
}

fn deployment(name: &str, cpu: &str) -> Value {
    let container =
        json!({"name": "app", "resources": {"requests": {"cpu": cpu, "memory": "128Mi"}}});
    let template =
        json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "namespace": "shop"}, "spec": spec})
}

fn hpa() -> Value {
    let target = json!({"type": "Utilization", "averageUtilization": 20});
    let spec = json!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "maxReplicas": 2,
        "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
    });
    json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web", "namespace": "shop"}, "spec": spec})
}

/// Four nodes, each nearly filled by one pod that uses little.
fn oversized(labels: &Value) -> Shop {
    let shop = Shop::with_nodes(4, labels).running("web", ("1500m", 300), &["n1", "n2"]);
    shop.running("api", ("1500m", 100), &["n3", "n4"])
}

fn on_aks() -> Value {
    json!({"kubernetes.azure.com/agentpool": "main", "kubernetes.azure.com/cluster": "prod", "node.kubernetes.io/instance-type": "Standard_D2s_v5"})
}

/// The type and object of each change, like `resize web`.
fn changes(plan: &Value) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let each = plan["changes"].as_array().unwrap().iter();
    each.map(|it| format!("{} {}", text(&it["type"]), text(&it["object"]["name"]))).collect()
}

fn drains(plan: &Value) -> usize {
    changes(plan).iter().filter(|change| change.starts_with("drain")).count()
}

#[track_caller]
fn assert_leaves_out(plan: &Value, name: &str, code: &str, fix: &str) {
    let [found] = &plan["leftOut"].as_array().unwrap()[..] else { panic!("{plan:#}") };
    assert_eq!((&found["object"]["name"], &found["code"]), (&json!(name), &json!(code)), "{found}");
    assert!(found["fix"].as_str().unwrap().contains(fix), "{found}");
}

#[test]
fn the_nodes_are_planned_without_the_saving_of_what_is_left_out() {
    let mut shop = oversized(&json!({}));
    let apply = "advise -A --spare none --apply";
    let whole = shop.run(apply).exits(0).json();
    assert_eq!(
        (&changes(&whole)[..2], drains(&whole)),
        (&["resize api", "resize web"].map(String::from)[..], 3)
    );
    assert!(whole["warnings"].to_string().contains("which leaves the pool 1 node"), "{whole:#}");
    assert_eq!(drains(&shop.run(&format!("{apply} --keep-nodes")).exits(0).json()), 0);
    shop.run(&format!("{apply} --check")).exits(0);

    let tracked = json!({"argocd.argoproj.io/tracking-id": "shop:apps/Deployment:shop/api"});
    shop.deployment("api")["metadata"]["annotations"] = tracked;
    let partial = shop.run(apply).exits(0).json();
    assert_leaves_out(&partial, "api", "ArgoCd", "--suspend-sync");
    assert_eq!((&*changes(&partial)[0], drains(&partial)), ("resize web", 2));
    shop.run(&format!("{apply} --check")).exits(3);
    assert_eq!(
        changes(&shop.run(&format!("{apply} --force-template")).exits(0).json()),
        changes(&whole)
    );

    let nothing = shop.run("advise deployment/api -n shop --apply").exits(3).json();
    assert_eq!(nothing["blockers"][0]["code"], "ArgoCd");
}

#[test]
fn what_needs_a_restart_is_included_by_its_fix() {
    let mut shop = oversized(&json!({}));
    let policy = json!([{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]);
    for object in
        shop.objects.iter_mut().filter(|it| it["metadata"]["name"].to_string().contains("api"))
    {
        let at = if object["kind"] == "Pod" { "/spec" } else { "/spec/template/spec" };
        object.pointer_mut(at).unwrap()["containers"][0]["resizePolicy"] = policy.clone();
    }
    let plan = shop.run("advise -n shop --apply").exits(0).json();
    assert_leaves_out(&plan, "api", "RestartRequired", "add --allow-restart");
    let followed = shop.run("advise -n shop --apply --allow-restart").exits(0).json();
    assert_eq!(changes(&followed), ["resize api", "resize web"]);
}

#[test]
fn growth_for_which_no_room_can_be_made_does_not_block_the_rest() {
    let shop = Shop::with_nodes(1, &json!({})).running("web", ("1300m", 1200), &["n1"]);
    let shop = shop.running("api", ("100m", 900), &["n1"]).running("idle", ("500m", 10), &["n1"]);
    let plan = shop.run("advise -n shop --apply").exits(0).json();
    assert_leaves_out(&plan, "api", "NodeRoom", "add a node");
    assert_eq!(changes(&plan), ["resize idle"]);
}

#[test]
fn the_files_get_each_request_with_its_target_and_decide_what_is_changed() {
    let mut shop = oversized(&json!({}));
    shop.objects.push(hpa());
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("web.json"), format!("{:#}", deployment("web", "1500m"))).unwrap();
    fs::write(folder.path().join("hpa.json"), format!("{:#}", hpa())).unwrap();
    let write = format!("-n shop --write {}", folder.path().display());
    let added = |plan: &Value| {
        let lines = plan["fileDiff"].as_str().unwrap().lines();
        lines
            .filter_map(|line| {
                Some(line.strip_prefix("+ ")?.trim().trim_end_matches(',').to_owned())
            })
            .collect::<Vec<_>>()
    };
    for (flag, has_steps) in [("--apply", true), ("", false)] {
        let plan = shop.run(&format!("advise {write} {flag}")).exits(0).json();
        assert_leaves_out(&plan, "api", "NotInSource", "its own source");
        assert_eq!(plan["steps"] != json!([]), has_steps);
        let change = &plan["changes"][0];
        let (target, request) =
            (&change["autoscalers"][0]["targets"][0]["to"], &change["fields"][0]["to"]);
        assert_eq!(
            added(&plan),
            [format!("\"averageUtilization\": {target}"), format!("\"cpu\": {request}")]
        );
    }

    let resize = format!("resize deployment/web --requests cpu=750m --adjust-hpa {write}");
    assert_eq!(added(&shop.run(&resize).exits(0).json())[0], "\"averageUtilization\": 40");
    fs::remove_file(folder.path().join("hpa.json")).unwrap();
    let warned = shop.run(&resize).exits(0).stderr;
    assert!(warned.contains("averageUtilization of horizontalpodautoscaler/web to 40"), "{warned}");
    let refused = shop.run(&format!("advise deployment/web {write} --apply")).exits(3).json();
    assert_eq!(refused["blockers"][0]["code"], "NotInSource");
}

const POOL: &str = indoc! {r#"
    resource "azurerm_kubernetes_cluster_node_pool" "main" {
      name       = "main"
      vm_size    = "Standard_D2s_v5"
      node_count = 4
    }
"#};

#[test]
fn terraform_gets_the_new_count_or_the_pool_is_left_out_with_the_edit_spelled_out() {
    let (shop, folder) = (oversized(&on_aks()), tempfile::tempdir().unwrap());
    let advise =
        format!("advise -A --sizes Standard_D2s_v5 --terraform {}", folder.path().display());
    fs::write(folder.path().join("main.tf"), POOL).unwrap();
    assert!(shop.run(&advise).exits(2).stderr.contains("add --apply"));
    let plan = shop.run(&format!("{advise} --apply")).exits(0).json();
    assert_eq!((&*changes(&plan)[2], &plan["summary"]["nodes"]), ("pool main", &json!(-2)));
    assert!(plan["fileDiff"].as_str().unwrap().contains("+  node_count = 2"), "{plan:#}");

    fs::write(folder.path().join("main.tf"), POOL.replace("= 4", "= 2 * 2")).unwrap();
    let refused = shop.run(&format!("{advise} --apply")).exits(0).json();
    assert_leaves_out(&refused, "main", "Terraform", "set node_count = 2");
    assert_eq!(changes(&refused), ["resize api", "resize web"]);
}

#[test]
fn a_pool_migrates_to_the_cheaper_size_at_todays_requests() {
    let prices = "--price Standard_D2s_v5=0.1,Standard_D8s_v5=0.2";
    let advise = format!("advise nodes --spare none --sizes Standard_D8s_v5 {prices}");
    let shop = oversized(&on_aks());
    shop.run(&format!("{advise} --check")).exits(3);
    let plan = shop.run(&format!("{advise} --apply")).exits(0).json();
    assert_eq!((&plan["changes"][0]["to"]["size"], drains(&plan)), (&json!("Standard_D8s_v5"), 4));
    assert_eq!(plan["changes"][0]["to"]["count"], plan["pools"][0]["count"]);
    assert_eq!(plan["summary"]["irreversible"], true);
}

#[test]
fn volumes_grow_only_with_their_flag_and_with_their_template() {
    let advise = format!("advise {} --apply -o json", crate::SHOP);
    assert_leaves_out(&refit(&advise, "").exits(0).json(), "db", "Irreversible", "--grow-volumes");
    let plan = refit(&format!("{advise} --grow-volumes"), "").exits(0).json();
    assert_eq!((&plan["leftOut"], &plan["summary"]["irreversible"]), (&json!([]), &json!(true)));
    assert_eq!(changes(&plan).last().unwrap(), "expand db");
}
