//! Plans for pools, from a file.

use std::fs;

use indoc::indoc;
use serde_json::{Value, json};

use crate::{SHOP, refit};

fn plan(arguments: &str, code: i32) -> Value {
    refit(&format!("{arguments} {SHOP} -o json"), "").exits(code).json()
}

fn codes(findings: &Value) -> Vec<&str> {
    findings.as_array().unwrap().iter().map(|found| found["code"].as_str().unwrap()).collect()
}

#[test]
fn pools_are_known_by_their_nodes() {
    let pools = plan("pool list", 0)["pools"].take();
    assert_eq!(
        (&pools[0]["name"], &pools[0]["taints"]),
        (&json!("batch"), &json!(["kind=batch:NoSchedule"]))
    );
    assert_eq!((&pools[1]["count"], &pools[1]["size"]), (&json!(3), &json!("Standard_D2_v2")));
    let by_zone = plan("pool list --pool-label topology.kubernetes.io/zone", 0);
    assert_eq!(
        (&by_zone["pools"][0]["name"], &by_zone["pools"][0]["count"]),
        (&json!("zone-a"), &json!(2))
    );
}

#[test]
fn sizes_are_compared_by_count_waste_and_price() {
    let compared = plan(
        "migrate general --sizes Standard_D2_v2,Standard_D8s_v5 --price Standard_D8s_v5=0.5",
        0,
    );
    let [same, larger] = [0, 1].map(|index| &compared["changes"][0]["candidates"][index]);
    assert_eq!((&same["basis"], &larger["basis"]), (&json!("live"), &json!("estimate")));
    assert_eq!((&larger["allocatableCpu"], &larger["price"]), (&json!("7820m"), &json!(1.5)));
    assert_eq!(larger["zones"], json!({"zone-a": 1, "zone-b": 1, "zone-c": 1}));
    assert!(larger["waste"].as_i64() > same["waste"].as_i64());
    assert_eq!(compared["steps"], json!([]));
}

#[test]
fn a_smaller_size_takes_more_nodes() {
    let migration =
        "migrate general --to-size custom --delete-emptydir-data --allow-downtime --capacity";
    let needed = |capacity| {
        let run = refit(&format!("{migration} {capacity} {SHOP} -o json"), "");
        run.json()["changes"][0]["to"]["needed"].as_u64()
    };
    assert!(needed("cpu=1500m,memory=16Gi") > needed("cpu=8,memory=16Gi"));
    assert_eq!(needed("cpu=200m,memory=16Gi"), None);
}

#[test]
fn names_and_architectures_are_checked() {
    let planned = plan("migrate batch --to-size Standard_D4ps_v5 --name Batch-2", 3);
    assert!(codes(&planned["blockers"]).contains(&"PoolName"));
    assert!(codes(&planned["unknowns"]).contains(&"Architecture"));
    assert!(
        refit(&format!("migrate genral --to-size x {SHOP}"), "")
            .exits(2)
            .stderr
            .contains("did you mean general")
    );
    refit(&format!("pool add extra --min 3 --max 2 {SHOP}"), "").exits(2);
}

#[test]
fn a_dry_run_prints_the_terraform_diff_and_an_unsafe_edit_blocks() {
    let folder = tempfile::tempdir().unwrap();
    let (file, text) = (
        folder.path().join("main.tf"),
        indoc! {r#"
        resource "azurerm_kubernetes_cluster" "shop" {
          default_node_pool {
            name       = "batch"
            vm_size    = "Standard_D2_v2"
            node_count = 1
          }
        }
    "#},
    );
    let command = format!(
        "migrate batch --to-size Standard_D4s_v5 --force --terraform {} {SHOP}",
        folder.path().display()
    );
    fs::write(&file, text).unwrap();
    let shown = refit(&command, "").exits(0).stdout;
    assert!(
        shown.contains("main.tf") && shown.contains(r#"+    name       = "batch2""#),
        "{shown}"
    );
    assert_eq!(fs::read_to_string(&file).unwrap(), text);

    fs::write(&file, text.replace(r#""Standard_D2_v2""#, r#"upper("x")"#)).unwrap();
    assert!(refit(&command, "").exits(3).stdout.contains("main.tf:4"));
}

#[test]
fn a_terraform_plan_that_replaces_something_fails_the_check() {
    let of = |actions: Value| {
        let change =
            json!({"address": "azurerm_kubernetes_cluster.shop", "change": {"actions": actions}});
        json!({"format_version": "1.2", "planned_values": {}, "resource_changes": [change]})
            .to_string()
    };
    refit("migrate --check-plan -", &of(json!(["update"]))).exits(0);
    let failed = refit("migrate --check-plan -", &of(json!(["delete", "create"]))).exits(3);
    assert!(failed.stdout.contains("azurerm_kubernetes_cluster.shop is replaced"));
}

#[test]
fn autoscaling_adds_the_node_that_a_pending_pod_needs_within_bounds() {
    let general = |bounds: &str| {
        let mut simulation = plan(&format!("simulate --autoscale --bounds general={bounds}"), 0);
        (
            simulation["pools"][1]["after"]["nodes"].take(),
            simulation["placements"][0]["verdict"].take(),
        )
    };
    assert_eq!(general("4:9"), (json!(4), json!("fits")));
    assert_eq!(general("3:3"), (json!(3), json!("pending")));
}

#[test]
fn a_pool_that_does_not_exist_yet_is_predicted_within_its_bounds() {
    let pod = json!({
        "nodeSelector": {"agentpool": "nodepool3"},
        "tolerations": [{"key": "kind", "value": "app"}],
        "containers": [{"name": "app", "resources": {"requests": {"cpu": "900m"}}}],
    });
    let spec = json!({"replicas": 4, "selector": {"matchLabels": {"app": "a"}}, "template": {"metadata": {"labels": {"app": "a"}}, "spec": pod}});
    let app = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a"}, "spec": spec});
    let simulate = |size: &str, most: u32| {
        let pool = format!(
            "--new-pool nodepool3={size} --taints kind=app:NoSchedule --autoscale --bounds nodepool3=1:{most}"
        );
        refit(&format!("simulate -f - {pool} {SHOP} -o json"), &app.to_string())
    };
    for (most, nodes, warnings) in [(5, 2, &["Estimate"][..]), (1, 1, &["Estimate", "AtMaximum"])] {
        let result = simulate("Standard_D2_v3", most).exits(0).json();
        assert_eq!(
            [&result["pools"][2]["before"]["nodes"], &result["pools"][2]["after"]["nodes"]],
            [0, nodes]
        );
        assert_eq!(codes(&result["warnings"]), warnings);
    }
    assert!(simulate("Standard_D2v3", 5).exits(2).stdout.contains("did you mean Standard_D2_v3?"));
}

#[test]
fn a_size_that_is_guessed_from_its_name_is_no_sure_answer() {
    assert_eq!(plan("migrate general --sizes Standard_D2_v2", 0)["verdict"], "works");
    assert_eq!(codes(&plan("migrate general --sizes Standard_D6s_v5", 0)["unknowns"]), ["Size"]);
}

#[test]
fn no_flag_of_a_migration_is_ignored() {
    let folder = tempfile::tempdir().unwrap();
    let resource = "resource \"azurerm_kubernetes_cluster_node_pool\" \"batch\" {";
    fs::write(folder.path().join("main.tf"), format!("{resource}\n  name = \"batch\"\n}}\n"))
        .unwrap();
    let terraform = format!("--terraform {}", folder.path().display());
    let moved = plan(&format!("migrate batch --to-pool general --force {terraform}"), 0);
    assert!(moved["fileDiff"].as_str().unwrap().contains(&format!("-{resource}")), "{moved}");
    let same = plan(&format!("migrate general --to-size Standard_D2_v2 {terraform}"), 0);
    assert_eq!(codes(&same["warnings"]), ["Terraform"]);
    for flags in [
        "--to-pool general --keep-name",
        "--to-pool general --count 2",
        &format!("--sizes a {terraform}"),
    ] {
        refit(&format!("migrate batch {flags} {SHOP}"), "").exits(2);
    }
}

#[test]
fn lost_zones_other_architectures_and_misspelt_sizes_are_pointed_out() {
    let migration = "migrate general --allow-downtime --to-size";
    let warned = |count| {
        let planned =
            refit(&format!("{migration} Standard_D8s_v5 --count {count} {SHOP} -o json"), "")
                .json();
        codes(&planned["warnings"]).contains(&"Zones")
    };
    assert_eq!([2, 3].map(warned), [true, false]);

    let sizes = "Standard_D4s_v5,Standard_D4ps_v5,Standard_D4s_v55";
    let shown = refit(&format!("migrate general --sizes {sizes} {SHOP}"), "").exits(0).stdout;
    let row = |size: &str| shown.lines().find(|line| line.contains(&format!("{size} "))).unwrap();
    assert!(row("D4s_v5").contains("(guess)") && !row("D4s_v5").contains("arm64"), "{shown}");
    assert!(row("D4ps_v5").contains("(arm64)"), "{shown}");
    assert!(row("D4s_v55").contains("unknown") && !row("D4s_v55").contains("cpu"), "{shown}");
    assert!(shown.contains("is offered in the pool's zones"), "{shown}");

    let proposal = refit(&format!("migrate general {SHOP} --sizes"), "").exits(2).stderr;
    assert!(proposal.contains("name some, like --sizes A,B"), "{proposal}");
}

#[test]
fn a_repointed_workload_gets_the_same_edit_in_its_manifest() {
    let mut shop: Value = serde_json::from_str(&crate::shop()).unwrap();
    for item in shop["items"].as_array_mut().unwrap() {
        if item["kind"] == "Deployment" && item["metadata"]["name"] == "web" {
            item["spec"]["template"]["spec"]["nodeSelector"] = json!({"agentpool": "general"});
        }
    }
    let manifest = indoc! {"
        apiVersion: apps/v1
        kind: Deployment
        metadata: {name: web, namespace: shop}
        spec:
          template:
            spec:
              nodeSelector:
                agentpool: general # pinned
    "};
    let folder = tempfile::tempdir().unwrap();
    let (snapshot, file) = (folder.path().join("shop.json"), folder.path().join("web.yaml"));
    fs::write(&snapshot, shop.to_string()).unwrap();
    fs::write(&file, manifest).unwrap();

    let command = format!(
        "migrate general --to-size Standard_D4s_v5 --allow-downtime --write {} --from {}",
        file.display(),
        snapshot.display()
    );
    refit(&command, "").exits(2);
    let shown = refit(&format!("{command} --repoint"), "").exits(0).stdout;
    assert!(shown.contains("+        agentpool: general2 # pinned"), "{shown}");
    let kept = refit(&format!("{command} --repoint --keep-name"), "").exits(0).stdout;
    assert!(!kept.contains("File change"), "{kept}");
    assert_eq!(fs::read_to_string(&file).unwrap(), manifest);
}
