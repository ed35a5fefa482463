//! The kinds of workloads and containers, and those that are left alone.

use refit_advisor::sizes::{Reason, Risk, Role, Scope, Settings, advise};
use refit_model::Resource::{Cpu, Memory};
use refit_model::{Code, Field, Kind, ObjectRef};
use refit_planner::Target;
use serde_json::{Value, json};

use crate::fixture::{Fixture, PODS, container, owner, steady, text, warnings, web};

fn oversized() -> Value {
    json!({"containers": [container("app", "2 4Gi - 8Gi")]})
}

fn record(fixture: &mut Fixture, kind: &str, name: &str) {
    let object = ObjectRef { kind: kind.into(), namespace: "shop".into(), name: name.into() };
    *fixture.usage.container_mut(object, "app") = steady(14, 250, 400);
}

#[test]
fn sidecars_are_sized_and_injected_ones_are_not_changed() {
    let mut sidecar = container("log", "1 1Gi - -");
    sidecar["restartPolicy"] = "Always".into();
    let mut spec = oversized();
    spec["initContainers"] = json!([container("migrate", "100m 100Mi - -"), sidecar]);
    let mut fixture = Fixture::with_pod_spec(&spec);
    for pod in PODS {
        fixture.object(pod)["spec"]["containers"]
            .as_array_mut()
            .unwrap()
            .push(container("proxy", "1 1Gi - -"));
    }
    for name in ["app", "proxy", "migrate", "log"] {
        *fixture.usage.container_mut(web(), name) = steady(14, 250, 400);
    }
    let advice = fixture.advice();
    let workload = &advice.workloads[0];
    let advised: Vec<_> =
        workload.containers.iter().map(|it| (it.role, it.injected, it.is_changed())).collect();
    let expected = [
        (Role::Container, false, true),
        (Role::Container, true, true),
        (Role::Init, false, false),
        (Role::Sidecar, false, true),
    ];
    assert_eq!(advised, expected);
    assert_eq!(workload.changes.containers().collect::<Vec<_>>(), ["app", "log"]);
    assert_eq!(workload.saving(Cpu).to_string(), "4880m");
    assert_eq!(warnings(&advice), [Code::InjectedContainer]);
}

#[test]
fn annotations_opt_out() {
    for (place, key, value, is_changed, is_slip) in [
        ("/metadata", "refit.dev/advise", "false", false, false),
        ("/metadata", "refit.dev/advise", "true", true, false),
        ("/spec/template/metadata", "refit.dev/advise", "no", false, true),
        ("/spec/template/metadata", "refit.dev/advise-skip-containers", " app,", false, false),
        ("/metadata", "refit.dev/advise-skip-containers", "apq", true, true),
    ] {
        let mut fixture = Fixture::with_pod_spec(&oversized()).using(250, 400);
        fixture.object("web").pointer_mut(place).unwrap()["annotations"] = json!({key: value});
        assert_eq!(fixture.app().is_changed(), is_changed, "{key}: {value}");
        assert_eq!(warnings(&fixture.advice()) == [Code::AdviceAnnotation], is_slip);
    }
}

#[test]
fn a_pod_that_must_stay_as_it_is_still_shows_its_risk() {
    let pod_level =
        json!({"resources": {"requests": {"cpu": "1"}}, "containers": [{"name": "app"}]});
    let best_effort = json!({"containers": [{"name": "app"}]});
    for (spec, reason) in
        [(best_effort, Reason::BestEffort), (pod_level, Reason::PodLevelResources)]
    {
        let app = Fixture::with_pod_spec(&spec).using(250, 400).app();
        assert!(!app.is_changed() && app.has_reason(Memory, reason));
        assert_eq!(app.evidence.needs.memory.unwrap().to_string(), "448Mi");
        let risk = Risk::MemoryAboveRequest { excess: "400Mi".parse().unwrap() };
        assert_eq!(app.risks.first(), (reason == Reason::BestEffort).then_some(&risk));
    }
}

#[test]
fn a_cron_job_needs_a_week_of_runs_and_a_job_is_left() {
    for (runs, seconds, advised) in
        [(7, 900, "280m 448Mi - 800Mi"), (3, 900, "560m 4Gi - 8Gi"), (14, 300, "2 4Gi - 8Gi")]
    {
        let mut fixture = Fixture::empty();
        let job = json!({"spec": {"template": {"spec": oversized()}}});
        fixture.add(Kind::CronJob, "backup", json!({"spec": {"jobTemplate": job}}));
        fixture.add_pod(
            "backup-29000000-x",
            &oversized(),
            &owner("batch/v1", "Job", "backup-29000000"),
        );
        fixture.add(Kind::Job, "once", job);
        record(&mut fixture, "Job", "once");
        let history =
            fixture.usage.container_mut(ObjectRef::new(Kind::CronJob, "shop", "backup"), "app");
        *history = steady(runs, 250, 400);
        history.days.iter_mut().for_each(|day| day.seen_seconds = seconds);

        let [backup, once] = &fixture.advice().workloads[..] else { panic!("not two workloads") };
        assert_eq!(text(&backup.containers[0].advised), advised);
        assert!(!once.is_changed() && once.containers[0].has_reason(Cpu, Reason::Job));
    }
}

#[test]
fn an_operators_pods_get_advice_and_the_way_to_take_it() {
    let mut fixture = Fixture::empty();
    fixture.add_pod("bare", &oversized(), &json!([]));
    fixture.add_pod("db-1", &oversized(), &owner("postgresql.cnpg.io/v1", "Cluster", "db"));
    fixture.add_pod("x-1", &oversized(), &owner("example.com/v1", "Widget", "x"));
    for (kind, name) in [("Pod", "bare"), ("Cluster", "db"), ("Widget", "x")] {
        record(&mut fixture, kind, name);
    }
    let advice = fixture.advice();
    let advised =
        advice.workloads.iter().map(|it| (text(&it.containers[0].advised), it.target().is_some()));
    let expected =
        [("280m 448Mi - 800Mi", true), ("280m 448Mi - 8Gi", false), ("280m 448Mi - 8Gi", false)];
    assert_eq!(
        advised.collect::<Vec<_>>(),
        expected.map(|(size, is_direct)| (size.to_owned(), is_direct))
    );
    let fixes: Vec<_> = advice.findings.warnings.iter().map(|it| &it.fix).collect();
    let command = "`refit resize cluster/db -n shop -c app --requests cpu=280m --requests memory=448Mi --allow-restart`";
    assert_eq!(fixes, [command, "make the change in widget/x"]);
}

#[test]
fn a_daemon_set_that_outgrows_one_of_its_nodes_is_said_to() {
    let (mut fixture, spec) =
        (Fixture::empty(), json!({"containers": [container("app", "100m 64Mi - -")]}));
    fixture.add(Kind::Node, "small", json!({"status": {"allocatable": {"memory": "256Mi"}}}));
    fixture.add(Kind::DaemonSet, "agent", json!({"spec": {"template": {"spec": spec}}}));
    for node in ["n1", "small"] {
        let name = format!("agent-{node}");
        fixture.add_pod(&name, &spec, &owner("apps/v1", "DaemonSet", "agent"));
        fixture.object(&name)["spec"]["nodeName"] = node.into();
    }
    record(&mut fixture, "DaemonSet", "agent");
    assert_eq!(
        fixture.advice().findings.warnings[0].message,
        "1 node of its own, such as small, could not hold the advised 280m of cpu and 448Mi of memory"
    );
}

#[test]
fn doubt_shrinks_no_pod_that_was_resized_alone() {
    let mut fixture = Fixture::new("100m 128Mi - -");
    *fixture.history() = steady(2, 80, 400);
    fixture.object(PODS[1])["spec"]["containers"][0] = container("app", "100m 2Gi - -");
    assert!(!fixture.advice().workloads[0].is_changed());
}

#[test]
fn a_pod_names_its_workload_and_the_result_has_the_sizes_everywhere() {
    let mut fixture = Fixture::with_pod_spec(&oversized()).using(250, 400);
    fixture.add_deployment("other", &oversized());
    record(&mut fixture, "Deployment", "other");
    let target = Target { kind: Kind::Pod, namespace: "shop".into(), name: PODS[0].into() };
    let snapshot = fixture.snapshot();
    let after = advise(&snapshot, &fixture.usage, Scope::Targets(&[target]), &Settings::default())
        .applied_to(&snapshot);
    let specs = (after.workloads.iter().map(|it| it.pod_spec()))
        .chain(after.replica_sets.iter().map(|it| &it.spec.template.spec))
        .chain(after.pods.iter().map(|it| &it.spec));
    let requests: Vec<_> = specs.map(|spec| spec.total(Field::CpuRequest).to_string()).collect();
    assert_eq!(requests, ["280m", "2", "280m", "2", "280m", "280m", "2", "2"]);
}

#[test]
fn growth_on_short_history_does_not_lower_a_raised_template() {
    let mut fixture = Fixture::new("100m 128Mi - 256Mi").killed();
    fixture.object("web")["spec"]["template"]["spec"]["containers"][0] =
        container("app", "100m 1Gi - 2Gi");
    assert_eq!(fixture.advised(), "100m 1Gi - 2Gi");
}

#[test]
fn a_template_or_a_pod_that_is_too_small_beside_the_others_is_said_to_be() {
    for (name, place) in [("web", "/spec/template/spec"), (PODS[0], "/spec")] {
        let mut fixture = Fixture::new("280m 448Mi - 800Mi").using(250, 400);
        fixture.object(name).pointer_mut(place).unwrap()["containers"][0] =
            container("app", "280m 128Mi - 256Mi");
        let advice = fixture.advice();
        assert_eq!(warnings(&advice), [Code::SizesDiffer]);
        assert_eq!(
            advice.findings.warnings[0].fix,
            "run `refit resize deployment/web -n shop -c app --requests memory=448Mi --limits memory=800Mi`"
        );
    }
}
