//! `--terraform` on the command line: which name the new pool gets, and what is said without the flag.

use std::fs;

use indoc::indoc;
use serde_json::Value;

use crate::{SHOP, refit};

const POOL: &str = indoc! {r#"
    variable "size" {}
    variable "nodes" {}

    resource "azurerm_kubernetes_cluster_node_pool" "batch" {
      name       = "batch"
      vm_size    = var.size
      node_count = var.nodes
    }
"#};

fn migrate(flags: &str, code: i32) -> Value {
    let command = format!("migrate batch --to-size Standard_D4s_v5 --force {flags} {SHOP} -o json");
    refit(&command, "").exits(code).json()
}

/// The message and the fix of the first finding about Terraform.
fn about_terraform(findings: &Value) -> String {
    let found = findings.as_array().unwrap().iter().find(|it| it["code"] == "Terraform").unwrap();
    format!("{} {}", found["message"], found["fix"])
}

#[test]
fn a_pool_keeps_its_name_where_other_environments_share_that() {
    let folder = tempfile::tempdir().unwrap();
    let values = "size = \"Standard_D8s_v3\"\nnodes = 1\n";
    for (name, text) in [("main.tf", POOL), ("prod.tfvars", values), ("test.tfvars", values)] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let root = format!("--terraform {}", folder.path().display());
    assert!(about_terraform(&migrate(&root, 3)["blockers"]).contains("--var-file"));

    let flags = format!("{root} --var-file prod.tfvars");
    let kept = migrate(&flags, 0);
    let why = about_terraform(&kept["warnings"]);
    assert!(
        why.contains("keeps its name") && why.contains("main.tf:5") && why.contains("test.tfvars"),
        "{why}"
    );
    let diff = kept["fileDiff"].as_str().unwrap();
    assert!(diff.contains("prod.tfvars") && diff.matches("+++").count() == 1, "{diff}");

    let named = migrate(&format!("{flags} --name other"), 3);
    assert!(about_terraform(&named["blockers"]).contains("add --keep-name"));
    let followed = migrate(&format!("{flags} --name other --keep-name"), 0);
    assert_eq!(followed["fileDiff"], kept["fileDiff"]);
    assert_eq!(migrate(&format!("{flags} --keep-name"), 0)["steps"], kept["steps"]);
}

#[test]
fn without_the_flag_the_plan_says_what_the_next_apply_would_do() {
    assert!(about_terraform(&migrate("", 0)["warnings"]).contains("creates it again"));
    assert!(about_terraform(&migrate("--keep-name", 0)["warnings"]).contains("destroys its nodes"));
    refit(&format!("migrate batch --to-pool general --var-file a.tfvars {SHOP}"), "").exits(2);
}

#[test]
fn a_gke_pool_is_counted_per_zone_and_imported() {
    let cluster = include_str!("../../../../examples/shop.json")
        .replace("\"agentpool\"", "\"cloud.google.com/gke-nodepool\"")
        .replace("Standard_D2_v2", "e2-standard-2")
        .replace("Standard_D8s_v3", "e2-standard-8");
    let pool = indoc! {r#"
        resource "google_container_node_pool" "general" {
          name       = "general"
          node_count = 1

          node_config {
            machine_type = "e2-standard-2"
          }
        }
    "#};
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("main.tf"), pool).unwrap();
    let command = format!(
        "migrate general --to-size e2-standard-4 --count 6 --force --allow-downtime --terraform {} --from - -o json",
        folder.path().display()
    );
    let plan = refit(&command, &cluster).exits(0).json();
    let diff = plan["fileDiff"].as_str().unwrap();
    for line in ["+  node_count = 2", "= \"e2-standard-4\"", "id = \"<CLUSTER>/general2\""] {
        assert!(diff.contains(line), "{diff}");
    }
}
