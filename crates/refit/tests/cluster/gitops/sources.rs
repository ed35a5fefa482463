//! The whole way from the running pod to the sync, for a chart and for an overlay.

use indoc::formatdoc;
use refit_testkit::{
    App, Application, Disks, Driver, Namespace, Repository, Tool, Tracking, path_with_renderers,
};
use serde_json::{Value, json};

use super::{GitOps, METHODS, committing};
use crate::expand::{CLAIM, Volumes, small_app};
use crate::fixture::{LARGE, Refit, SMALL, resize};
use crate::operator::OperatorChecks;
use crate::run::Running;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Source {
    Chart,
    Overlay,
}

/// The Deployment `web` and the StatefulSet `db`, in a repository that Argo CD deploys.
struct Shop<'a> {
    here: &'a Namespace<'a>,
    web: App,
    db: App,
    application: Application<'a>,
    /// The flags that write and commit a change.
    flags: String,
    _disks: Disks,
}

impl<'a> Shop<'a> {
    fn deploy(
        gitops: &GitOps,
        here: &'a Namespace<'a>,
        (tracking, source): (Tracking, Source),
        manifest: impl Fn(&App) -> Value,
    ) -> Self {
        let disks = Disks::start(here, Driver::Online);
        let (web, db) =
            (App::new("Deployment", "web").replicas(1), small_app(&disks, "StatefulSet", 1));
        let repository = Repository::create(here.cluster);
        let (folder, flags) = if source == Source::Chart {
            repository.commit(&chart(manifest(&web), &manifest(&db)));
            let chart = repository.path().join("chart");
            let flags = committing(&repository, "chart/prod.yaml");
            (
                json!({"path": "chart", "helm": {"valueFiles": ["prod.yaml"]}}),
                format!("{flags} --chart {}", chart.display()),
            )
        } else {
            repository.commit(&[
                ("base/web.yaml", manifest(&web).to_string()),
                ("base/db.yaml", manifest(&db).to_string()),
                ("base/kustomization.yaml", "resources: [web.yaml, db.yaml]\n".to_owned()),
                ("prod/kustomization.yaml", "resources:\n- ../base\n".to_owned()),
            ]);
            (json!({"path": "prod"}), committing(&repository, "prod"))
        };
        let application = gitops.argo_cd(tracking).deploy_from(here, repository, folder);
        Self { here, web, db, application, flags, _disks: disks }
    }

    fn change(&self, command: &str) {
        let path = [("PATH".to_owned(), path_with_renderers().unwrap().into_string().unwrap())];
        let arguments = format!("{command} {} -n {}", self.flags, self.here.name);
        Running::start_with(&path, self.here.cluster.kubeconfig(), &arguments, "")
            .finish()
            .exits(0);
    }

    fn identities(&self) -> Value {
        let containers = [&self.web, &self.db].map(|app| self.here.container_ids(app));
        json!([containers, self.here.uids("Pod"), self.here.uids(CLAIM)])
    }

    /// Has Argo CD apply every manifest again, which is what would replace a pod.
    fn assert_synced(&self) {
        self.application.refresh();
        self.application.await_synced();
        self.application.patch(&json!({"operation": {"sync": {"prune": true}}}));
        self.application.refresh();
        self.application.await_synced();
        assert_eq!(self.application.get()["status"]["operationState"]["phase"], "Succeeded");
        self.here.assert_settled(&self.web, LARGE);
        self.here.assert_template(&self.db, "400Mi");
        self.here.assert_df(&self.db, "400Mi");
        assert_eq!(self.here.refit("status -o json").json()["uncommitted"], json!([]));
    }
}

fn chart(mut web: Value, db: &Value) -> [(&'static str, String); 5] {
    web["spec"]["template"]["spec"]["containers"][0]["resources"] = "RESOURCES".into();
    let web = web.to_string().replace(r#""RESOURCES""#, " {{ toJson .Values.web.resources }} ");
    let values = formatdoc! {"
        web:
          resources: {}
        db:
          size: 320Mi
    ", SMALL.resources()};
    [
        ("chart/Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n".to_owned()),
        ("chart/values.yaml", values),
        ("chart/prod.yaml", "# Production.\ndb:\n  size: 320Mi\n".to_owned()),
        ("chart/templates/web.yaml", web),
        ("chart/templates/db.yaml", db.to_string().replace("320Mi", "{{ .Values.db.size }}")),
    ]
}

#[test]
fn with_a_suspension_a_resize_and_a_growth_reach_the_source_and_keep_every_pod() {
    let gitops = gitops!();
    let cases = METHODS.into_iter().flat_map(|it| [(it, Source::Chart), (it, Source::Overlay)]);
    gitops.each(cases, |here, case| {
        let shop = Shop::deploy(&gitops, here, case, |app| here.manifest(app));
        let before = shop.identities();
        shop.change(&format!("{} --suspend-sync", resize(&shop.web, LARGE)));
        shop.change("expand sts/db --to 400Mi --yes --suspend-sync");
        shop.assert_synced();
        assert_eq!(shop.identities(), before);
    });
}

#[test]
fn with_the_operator_a_resize_and_a_growth_reach_the_source_and_keep_every_pod() {
    let gitops = gitops!();
    gitops.start_operator();
    gitops.each(
        [(Tracking::Label, Source::Chart), (Tracking::Annotation, Source::Overlay)],
        |here, case| {
            let shop = Shop::deploy(&gitops, here, case, |app| here.opted_in(app));
            let (before, repository) = (shop.identities(), &shop.application.repository);
            shop.change(&resize(&shop.web, LARGE));
            let file = if case.1 == Source::Chart { "chart/prod.yaml" } else { "base/db.yaml" };
            let grown = repository.git(&format!("show main:{file}")).replace("320Mi", "400Mi");
            repository.commit(&[(file, grown)]);
            shop.application.refresh();
            here.await_event("web", "ResizedInPlace");
            here.await_event("db", "ClaimsGrown");
            shop.assert_synced();
            assert_eq!(shop.identities(), before);
        },
    );
}

#[test]
fn a_helm_release_is_named_with_its_values_key() {
    let gitops = gitops!();
    let here = Namespace::create(&gitops.cluster);
    let (web, repository) =
        (App::new("Deployment", "web").replicas(0), Repository::create(here.cluster));
    repository.commit(&chart(here.manifest(&web), &Value::Null)[..4]);
    here.run(Tool::Helm, &format!("install shop {}/chart", repository.path().display()));
    here.await_ready(&web);
    here.refit(&resize(&web, LARGE))
        .exits(0)
        .says("commit the change to the values of Helm release shop, probably at web.resources");

    let uncommitted = || here.refit("status -o json").json()["uncommitted"].take();
    assert_eq!(uncommitted()[0]["source"], "the values of Helm release shop");
    here.refit("undo --yes").exits(0);
    assert_eq!(uncommitted(), json!([]));
}
