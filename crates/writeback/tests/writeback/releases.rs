//! Values inside an Argo CD Application or a Flux HelmRelease.

use refit_model::source_edit::SourceEdit;

use crate::helm::{shop, with_chart};
use crate::resize;

fn edit() -> [SourceEdit; 1] {
    [resize("Deployment/shop-web app limits.memory 300Mi>1Gi")]
}

fn application(name: &str, source: &str) -> String {
    format!(
        "---\napiVersion: argoproj.io/v1alpha1\nkind: Application\nmetadata: {{name: {name}}}\nspec:\n  \
         destination: {{namespace: prod}}\n{source}"
    )
}

fn helm_release(spec: &str) -> String {
    format!(
        "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {{name: shop}}\nspec:\n  \
         chart: {{spec: {{chart: ./chart, sourceRef: {{kind: GitRepository, name: git}}}}}}\n{spec}"
    )
}

const LIMIT: &str = "web: {resources: {limits: {memory: 300Mi}}}";
const EDITED: &str = "web: {resources: {limits: {memory: «300Mi¦1Gi»}}}";

#[test]
fn an_application_is_edited_where_its_value_stands() {
    let parameter = "parameters:\n      - {name: web.password, value: hunter2}\n      - name: web.resources.limits.memory\n        value: '«300Mi¦1Gi»'";
    for helm in [
        format!("values: |\n        # ours\n        token: hunter2\n        {EDITED} # why\n"),
        format!("values: '{LIMIT}'\n      valuesObject:\n        {EDITED}\n"),
        format!("valuesObject: {{{LIMIT}}}\n      {parameter}\n"),
        "valueFiles: [../common.yaml]«¦\n      valuesObject:\n        web:\n          resources:\n            limits:\n              memory: 1Gi»\n".to_owned(),
    ] {
        let apps = application("other", "  source: {chart: redis, repoURL: 'http://127.0.0.1:1'}\n")
            + &application("shop", &format!("  source:\n    path: chart\n    helm:\n      {helm}"));
        let checkout = shop().with(&[("apps/all.yaml", &apps), ("common.yaml", LIMIT)]);
        checkout.assert_edits(&checkout.at("apps/all.yaml"), &edit());
    }
}

#[test]
fn an_application_may_have_several_sources_and_its_own_release_name() {
    let sources = format!(
        "  sources:\n  - {{ref: git}}\n  - chart: shop\n    helm:\n      releaseName: shop\n      \
         valueFiles: [$git/common.yaml]\n      valuesObject: {{{EDITED}}}\n"
    );
    let checkout = shop().with(&[("app.yaml", &application("prod-shop", &sources))]);
    checkout.assert_refuses(&checkout.at("app.yaml"), &edit(), &["name it with --chart"]);
    checkout.assert_refuses(
        &with_chart(&checkout, "app.yaml"),
        &edit(),
        &["$git/common.yaml", "--values"],
    );
    let checkout = checkout.with(&[("common.yaml", "")]);
    checkout.assert_edits(&with_chart(&checkout, "app.yaml"), &edit());
}

#[test]
fn two_applications_that_could_be_the_live_one_are_refused() {
    let source = format!(
        "  source: {{path: chart, helm: {{releaseName: shop, valuesObject: {{{LIMIT}}}}}}}\n"
    );
    let checkout = shop().with(&[
        ("apps/eu.yaml", &application("eu", &source)),
        ("apps/us.yaml", &application("us", &source)),
    ]);
    checkout.assert_refuses(&checkout.at("apps"), &edit(), &["twice"]);
}

#[test]
fn a_helm_release_is_edited_unless_something_overrides_its_values() {
    let values = format!("  values:\n    {EDITED}\n");
    for (more, phrase) in [
        (
            "valuesFrom: [{kind: Secret, name: s, targetPath: web.resources.limits.memory}]",
            "no value that can be set",
        ),
        ("postRenderers: [{kustomize: {patches: [{patch: 'memory: 300Mi'}]}}]", "postRenderers"),
        ("valuesFrom: [{kind: Secret, name: passwords}]", "Secret passwords"),
    ] {
        let checkout =
            shop().with(&[("release.yaml", &helm_release(&format!("{values}  {more}\n")))]);
        checkout.assert_refuses(&checkout.at("release.yaml"), &edit(), &[phrase]);
    }
    let release =
        helm_release(&format!("{values}  valuesFrom: [{{kind: Secret, name: passwords}}]\n"));
    let checkout =
        shop().with(&[("release.yaml", &release), ("secret.yaml", "web: {password: hunter2}")]);
    let mut to = checkout.at("release.yaml");
    to.values.push(checkout.path("secret.yaml"));
    checkout.assert_edits(&to, &edit());
}

#[test]
fn a_helm_release_in_a_base_is_edited_in_the_overlay() {
    let patch = format!(
        "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {{name: shop}}\nspec:\n  values:\n    {EDITED}\n"
    );
    let checkout = shop().with(&[
        ("base/kustomization.yaml", "resources: [release.yaml]"),
        ("base/release.yaml", &helm_release(&format!("  values: {{{LIMIT}}}\n"))),
        (
            "prod/kustomization.yaml",
            "namespace: prod\nresources: [../base]\npatches: [{path: values.yaml}]",
        ),
        ("prod/values.yaml", &patch),
    ]);
    checkout.assert_edits(&checkout.at("prod"), &edit());
}
