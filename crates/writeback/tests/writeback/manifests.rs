use serde_json::json;

use crate::{Checkout, expand, resize, set};

fn deployment(metadata: &str, cpu: &str) -> String {
    let container = format!("{{name: app, resources: {{limits: {{cpu: {cpu}}}}}}}");
    format!(
        "---\nkind: Deployment\nmetadata: {{{metadata}}}\nspec: {{template: {{spec: {{containers: [{container}]}}}}}}\n"
    )
}

#[test]
fn each_object_is_edited_in_its_own_document_and_file() {
    let web = deployment("name: web, namespace: test", "1")
        + "---\n"
        + &deployment("name: web, namespace: prod", "«1¦2»");
    let checkout = Checkout::new(&[
        ("k8s/web.yaml", &web),
        ("k8s/more/api.yml", &deployment("name: api", "«0.5¦750m»")),
        ("k8s/more/same.yaml", &deployment("name: same", "0.25")),
        ("k8s/template.yaml", "{{ if"),
    ]);
    let edits =
        ["web app limits.cpu 1>2", "api app limits.cpu 500m>750m", "same app limits.cpu 1>250m"];
    let diff = checkout
        .assert_edits(&checkout.at("k8s"), &edits.map(|it| resize(&format!("Deployment/{it}"))));
    assert!(diff.contains("@@ spec.template.spec.containers[app]\n"), "{diff}");
}

#[test]
fn any_field_of_any_kind_can_be_set() {
    let checkout = Checkout::new(&[(
        "all.yaml",
        "kind: List\nitems:\n- kind: StatefulSet\n  metadata: {name: db}\n  spec:\n    volumeClaimTemplates:\n    \
         - metadata: {name: logs}\n    - {metadata: {name: data}, spec: {resources: {requests: {storage: «1Gi¦5Gi»}}}}\n\
         - kind: NodePool\n  metadata: {name: general}\n  spec:\n    sizes: [m5.large«¦, m5.xlarge»]\n    pool: «old¦\"no\"»\n",
    )]);
    let edits = [
        expand("StatefulSet/db", "1Gi>5Gi"),
        set(
            "NodePool/general",
            "spec.sizes",
            json!(["m5.large"]),
            json!(["m5.large", "m5.xlarge"]),
        ),
        set("NodePool/general", "spec.pool", json!("old"), json!("no")),
    ];
    checkout.assert_edits(&checkout.at("all.yaml"), &edits);
}

#[test]
fn a_file_that_does_not_decide_the_value_is_left_alone() {
    for (text, edit, phrase) in [
        (deployment("name: web", "1"), "app limits.cpu 3>4", "it gives 1, but the cluster has 3"),
        (deployment("name: web", "1"), "app limits.cpu 3>3", "it gives 1, but the cluster has 3"),
        (deployment("name: web", "1"), "app limits.memory 1Gi>2Gi", "it gives none"),
        (deployment("name: web", "hunter2"), "app limits.cpu 1>2", "it gives another value"),
        (
            deployment("name: web", "1"),
            "proxy limits.cpu 1>2",
            "has no spec.template.spec.containers[proxy]",
        ),
        (
            deployment("name: web", "1").repeat(2),
            "app limits.cpu 1>2",
            "holds deployment/web twice",
        ),
        (
            deployment("name: web, namespace: test", "1"),
            "app limits.cpu 1>2",
            "holds no deployment/web for namespace prod",
        ),
        (
            deployment("name: web", "&a 1, memory: *a"),
            "app limits.cpu 1>2",
            "limits.cpu of deployment/web to 2",
        ),
    ] {
        let checkout = Checkout::new(&[("web.yaml", &text)]);
        checkout.assert_refuses(
            &checkout.at("web.yaml"),
            &[resize(&format!("Deployment/web {edit}"))],
            &[phrase],
        );
    }
}

#[test]
fn a_file_catches_up_with_an_earlier_resize() {
    let checkout = Checkout::new(&[("web.yaml", &deployment("name: web", "«1¦3»"))]);
    let mut edit = resize("Deployment/web app limits.cpu 3>3");
    edit.earlier = vec![resize("Deployment/web app limits.cpu 1>3").from];
    checkout.assert_edits(&checkout.at("web.yaml"), &[edit]);
}
