use indoc::indoc;
use refit_testkit::{Tool, tool};

use crate::{Checkout, expand, resize};

const BASE: &str = indoc! {"
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web}
    spec:
      template:
        spec:
          containers:
          - {name: proxy, image: proxy}
          - {name: app, image: app, resources: {limits: {memory: 128Mi}}}
    ---
    apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: db}
    spec:
      template: {spec: {containers: [{name: app, image: db, resources: {limits: {memory: 128Mi}}}]}}
      volumeClaimTemplates:
      - metadata: {name: data}
        spec: {storageClassName: ssd, resources: {requests: {storage: 1Gi}}}
    ---
    apiVersion: argoproj.io/v1alpha1
    kind: Rollout
    metadata: {name: canary}
    spec: {template: {spec: {containers: [{name: proxy, image: proxy}, {name: app, image: app}]}}}
"};

const HEAD: &str = "# production\nnamespace: prod\nnamePrefix: prod-\nresources:\n- ../base\nsecretGenerator:\n- {name: s, envs: [secret.env]}";

/// `rest` follows the overlay's head.
fn overlay(rest: &str) -> Checkout {
    Checkout::new(&[
        ("base/kustomization.yaml", "resources: [all.yaml]"),
        ("base/all.yaml", BASE),
        ("prod/secret.env", "PASSWORD=hunter2"),
        ("prod/kustomization.yaml", &format!("{HEAD}{rest}")),
    ])
}

fn patch(resources: &str) -> String {
    let head = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec:\n  template:\n    spec:";
    format!("{head}\n      containers:\n      - name: app\n        resources: {resources}\n")
}

#[test]
fn the_last_patch_that_sets_the_field_is_edited() {
    for named in ["prod", "prod/kustomization.yaml", "prod/second.yaml"] {
        let checkout = overlay("\npatches: [{path: first.yaml}, {path: second.yaml}]").with(&[
            ("prod/first.yaml", &patch("{limits: {memory: 300Mi}}")),
            ("prod/second.yaml", &patch("{limits: {memory: «300Mi¦1Gi»«¦, cpu: 2»}} # measured")),
        ]);
        let edits = ["limits.memory 300Mi>1Gi", "limits.cpu >2"]
            .map(|it| resize(&format!("Deployment/prod-web app {it}")));
        checkout.assert_refuses(&checkout.at("prod/first.yaml"), &edits, &["holds no"]);
        checkout.assert_edits(&checkout.at(named), &edits);
    }
}

#[test]
fn a_new_patch_keeps_the_order_of_containers_and_is_used_again() {
    let added = indoc! {"
        «¦
        patches:
        - patch: |
            apiVersion: apps/v1
            kind: Deployment
            metadata:
              name: web
            spec:
              template:
                spec:
                  containers:
                  - name: proxy
                  - name: app
                    resources:
                      limits:
                        memory: 1Gi
          target:
            kind: Deployment
            name: web»
    "};
    let checkout = overlay(added);
    checkout.assert_edits(
        &checkout.at("prod"),
        &[resize("Deployment/prod-web app limits.memory 128Mi>1Gi")],
    );

    let checkout =
        overlay(&crate::side(added, 1).replace("1Gi", "«1Gi¦2Gi\n                cpu: 500m»"));
    let edits = ["limits.memory 1Gi>2Gi", "limits.cpu >500m"]
        .map(|it| resize(&format!("Deployment/prod-web app {it}")));
    checkout.assert_edits(&checkout.at("prod"), &edits);
}

#[test]
fn claim_templates_and_custom_kinds_get_operations() {
    let checkout = overlay(indoc! {"

        patches:« []¦
        - patch: |
            - op: test
              path: /spec/template/spec/containers/1/name
              value: app
            - op: add
              path: /spec/template/spec/containers/1/resources
              value:
                limits:
                  cpu: 1
          target:
            kind: Rollout
            name: canary
        - patch: |
            - op: test
              path: /spec/volumeClaimTemplates/0/metadata/name
              value: data
            - op: replace
              path: /spec/volumeClaimTemplates/0/spec/resources/requests/storage
              value: 5Gi
          target:
            kind: StatefulSet
            name: db»
    "});
    let mut to = checkout.at("prod");
    (to.programs.kustomize, to.programs.kubectl) =
        (checkout.path("absent"), tool(Tool::Kubectl).unwrap());
    let edits =
        [expand("StatefulSet/prod-db", "1Gi>5Gi"), resize("Rollout/prod-canary app limits.cpu >1")];
    checkout.assert_edits(&to, &edits);
}

/// The names of the files that an edit of `web`'s memory from `from` would change.
fn edited_files(checkout: &Checkout, folder: &str, name: &str, from: &str) -> Vec<String> {
    let edit = resize(&format!("Deployment/{name} app limits.memory {from}>1Gi"));
    let changes = refit_writeback::prepare(&checkout.at(folder), &[edit]).unwrap().changes();
    changes
        .into_iter()
        .map(|it| it.path.strip_prefix(&checkout.folder).unwrap().display().to_string())
        .collect()
}

#[test]
fn what_others_share_is_edited_only_if_it_is_named() {
    let checkout = overlay("");
    assert_eq!(edited_files(&checkout, "base", "web", "128Mi"), ["base/all.yaml"]);

    let checkout = checkout.with(&[("kustomization.yaml", "resources: [base]")]);
    assert_eq!(edited_files(&checkout, "", "web", "128Mi"), ["kustomization.yaml"]);
    std::fs::remove_dir_all(checkout.path("prod")).unwrap();
    assert_eq!(edited_files(&checkout, "", "web", "128Mi"), ["base/all.yaml"]);

    let checkout = overlay("\npatches:\n- {path: all.yaml, target: {group: apps}}\n");
    let checkout = checkout.with(&[("prod/all.yaml", &patch("{limits: {memory: 300Mi}}"))]);
    assert_eq!(edited_files(&checkout, "prod", "prod-web", "300Mi"), ["prod/kustomization.yaml"]);
}

#[cfg(unix)]
#[test]
fn a_base_may_be_behind_a_link() {
    let checkout = overlay("").with(&[("prod/kustomization.yaml", "resources: [linked]\n")]);
    std::os::unix::fs::symlink("../base", checkout.path("prod/linked")).unwrap();
    assert_eq!(edited_files(&checkout, "prod", "web", "128Mi"), ["prod/kustomization.yaml"]);
}

#[test]
fn what_cannot_be_proved_is_spelt_out_without_secrets() {
    let edit = [resize("Deployment/prod-web app limits.memory 128Mi>1Gi")];
    let field = "'spec.template.spec.containers.[name=app].resources.limits.memory'";
    for (source, target, phrase) in [
        ("Deployment", "StatefulSet", "would also change"),
        ("StatefulSet", "Deployment", "something later overrides it"),
    ] {
        let checkout = overlay(&format!(
            "\nreplacements:\n- source: {{kind: {source}, fieldPath: {field}}}\n  targets: [{{select: {{kind: {target}}}, fieldPaths: [{field}]}}]\n"
        ));
        checkout.assert_refuses(
            &checkout.at("prod"),
            &edit,
            &[phrase, "deployment/prod-web to 1Gi"],
        );
    }
    let checkout = overlay("\npatches: [{patch: 'password: hunter2'}]");
    checkout.assert_refuses(&checkout.at("prod"), &edit, &["kustomize build", "run it to see why"]);
}
