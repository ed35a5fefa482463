//! No input makes a parser or an editor panic, and no edit leaves a file that reads wrongly.

use std::fs;

use indoc::indoc;
use refit_files::terraform::{Edit, PoolChange, Provider};
use refit_files::{read_manifests, read_snapshot};
use refit_model::journal::Journal;
use refit_model::objects::Selector;
use refit_model::{Field, Quantity, duration};
use refit_testkit::fuzz_text;

use crate::saved;
use crate::terraform::{CLUSTER, EXTRA, Folder, GROUP, aks};

const MANIFESTS: [&str; 3] = [
    indoc! {"
        # café
        apiVersion: v1
        kind: Pod
        metadata: {name: web}
        spec:
          containers:
          - name: app
            resources:
              requests: &small {cpu: '100m'}
              limits:
                memory: 1Gi # why
          - {name: other, resources: {limits: *small}}
    "},
    "apiVersion: v1\r\nkind: Pod\r\nmetadata:\r\n  name: web\r\nspec:\r\n  containers:\r\n  - args:\r\n    - |\r\n      x\r\n    name: app\r\n",
    r#"{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "web"}, "spec": {"containers": [{"name": "app", "resources": {"limits": {"cpu": 1}}}]}}]}"#,
];

const INDIRECT: &str = indoc! {r#"
    variable "size" { default = "small" }
    locals { pool = { name = "web", count = 5 } }
    resource "azurerm_kubernetes_cluster_node_pool" "web" {
      name       = local.pool.name
      vm_size    = "${var.size}"
      node_count = local.pool["count"] /* five */
    }
"#};

const REPEATED: &str = indoc! {r#"
    locals { pools = merge({ web = { size = "small", n = 2 * 3 % 4 } }, { db = {} }) }
    resource "azurerm_kubernetes_cluster_node_pool" "pool" {
      for_each   = { for key, pool in local.pools : key => pool if key != "" }
      name       = format("%s", each.key)
      vm_size    = try(each.value.size, "%{ if true }tiny%{ endif }")
      node_count = lookup(each.value, "count", 5)
    }
"#};

const AS_JSON: &str = r#"{"resource": {"azurerm_kubernetes_cluster_node_pool": {"web": {"name": "web", "vm_size": "small", "node_count": 5}}}}"#;

#[test]
fn manifests_are_read_and_edited() {
    let amount = Quantity::from_millis(250);
    let (_folder, path) = saved("");
    fuzz_text(&MANIFESTS, 1500, |text| {
        fs::write(&path, text).unwrap();
        let was_readable = read_manifests(std::slice::from_ref(&path), false).is_ok()
            && read_snapshot(&path).is_ok();
        if let Ok(edit) = crate::editing::limit_cpu(&path)
            && !edit.diff().is_empty()
            && was_readable
        {
            edit.save().unwrap();
            let pods = read_snapshot(&path).unwrap().pods;
            assert!(
                pods.iter().all(|pod| pod.name() != "web"
                    || pod.spec.get("app", Field::CpuLimit) == Some(amount))
            );
        }
    });
}

#[test]
fn terraform_is_read_and_edited() {
    let eks = PoolChange { provider: Provider::Eks, bounds: Some((2, 4)), ..aks() };
    for (file, samples, change) in [
        ("main.tf", &[CLUSTER, EXTRA, INDIRECT, REPEATED][..], aks()),
        ("main.tf", &[GROUP], eks),
        ("main.tf.json", &[AS_JSON], aks()),
    ] {
        fuzz_text(samples, 400, |text| {
            let folder = Folder::empty().and(file, text);
            if let Ok(Ok(edit)) = Edit::plan(&folder.1, &change) {
                edit.save().unwrap();
                assert_eq!(folder.plan(&change).unwrap().diff(), "");
            }
        });
    }
}

#[test]
fn small_values_are_read_and_print_as_they_read() {
    fuzz_text(
        &["1.5Gi", "250m", "12e3", "-0.001k", "1h30m", "500ms", "a in (b, c),!d,e!=f"],
        20_000,
        |text| {
            if let Ok(quantity) = text.parse::<Quantity>() {
                assert_eq!(quantity.to_string().parse(), Ok(quantity));
            }
            if let Ok(selector) = text.parse::<Selector>() {
                assert_eq!(selector.to_string().parse(), Ok(selector));
            }
            drop(duration::parse(text).map(duration::show));
        },
    );
}

#[test]
fn journals_are_read_and_described() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../refit/tests/fixtures/formats");
    for kind in ["", "-drain", "-expand", "-pools"] {
        let sample =
            serde_json::from_slice(&fs::read(format!("{folder}/journal-v1{kind}.json")).unwrap())
                .unwrap();
        refit_testkit::fuzz_json(&sample, 300, |mutant| {
            if let Ok(journal) = Journal::decode(&mutant.to_string()) {
                drop((journal.summary(), journal.remaining_steps("shop")));
                assert_eq!(Journal::decode(&journal.encode()).unwrap().encode(), journal.encode());
            }
        });
    }
}
