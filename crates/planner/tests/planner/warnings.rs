use refit_model::Kind;
use refit_model::resize::Method;
use refit_planner::resize::Options;
use serde_json::json;

use crate::fixture::{ALLOW_RESTART, Fixture, assert_works, burstable, codes, methods, only};

#[test]
fn an_hpa_gets_the_equivalent_target() {
    let metric = json!({"resource": {"name": "cpu", "target": {"averageUtilization": 60}}});
    let hpa = json!({"spec": {"scaleTargetRef": {"kind": "StatefulSet", "name": "web"}, "metrics": [metric]}});
    let mut fixture = Fixture::new(&burstable());
    fixture.add(Kind::HorizontalPodAutoscaler, "scaler", hpa);
    assert!(
        only(&fixture.plan("requests.cpu=400m").findings.warnings)
            .ends_with("set its averageUtilization to 15")
    );
    assert!(fixture.plan("limits.cpu=1").findings.warnings.is_empty());
}

#[test]
fn a_vpa_matters_unless_it_is_off() {
    for (mode, expected) in [("InPlaceOrRecreate", &["Vpa"][..]), ("Off", &[])] {
        let vpa = json!({"spec": {"targetRef": {"kind": "StatefulSet", "name": "web"}, "updatePolicy": {"updateMode": mode}}});
        let plan = Fixture::new(&burstable())
            .add(Kind::VerticalPodAutoscaler, "sizer", vpa)
            .plan("limits.cpu=1");
        assert_eq!(codes(&plan.findings.warnings), expected);
    }
}

#[test]
fn a_jvm_keeps_what_it_chose_at_start() {
    let heap =
        json!({"name": "HEAP", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}});
    let app = json!({"name": "app", "image": "eclipse-temurin:21", "env": [heap], "resources": burstable()});
    let fixture = Fixture::with_pod_spec(&json!({"containers": [app]}));
    assert_eq!(
        only(&fixture.plan("limits.cpu=1").findings.warnings),
        "Runtime: container app: the JVM keeps its garbage collector and thread counts until it restarts \
         | add --allow-restart for an ordinary rollout, or restart it later: kubectl rollout restart statefulset/web -n shop"
    );
    let warnings = fixture.plan("limits.memory=1Gi").findings.warnings;
    assert!(warnings[0].message.contains("maximum heap") && warnings[1].message.contains("HEAP"));
    assert!(fixture.plan("requests.cpu=200m").findings.warnings.is_empty());
}

#[test]
fn deployment_tools_are_named() {
    for (place, key, value, expected) in [
        (
            "annotations",
            "meta.helm.sh/release-name",
            "shop",
            "Helm: it belongs to Helm release shop",
        ),
        (
            "annotations",
            "argocd.argoproj.io/tracking-id",
            "prod:apps/StatefulSet:shop/web",
            "ArgoCd: it belongs to Argo CD application prod,",
        ),
        (
            "labels",
            "kustomize.toolkit.fluxcd.io/name",
            "apps",
            "Flux: it belongs to Flux Kustomization apps",
        ),
    ] {
        let mut fixture = Fixture::new(&burstable());
        fixture.object("web")["metadata"][place][key] = value.into();
        assert!(only(&fixture.plan("limits.cpu=1").findings.warnings).starts_with(expected));
    }
}

#[test]
fn what_cannot_be_undone_is_marked() {
    let plan = Fixture::new(&json!({"requests": {"cpu": "100m"}})).plan("limits.cpu=1");
    assert_works(&plan);
    assert!(
        only(&plan.findings.warnings).starts_with("Irreversible: container app: a new cpu limit")
    );
    let plan = Fixture::new(&burstable()).version("v1.33.4").plan("limits.memory=1Gi");
    assert!(only(&plan.findings.warnings).contains("1.33 cannot lower the memory limit again"));
}

#[test]
fn a_pod_alone_does_not_keep_its_size() {
    let plan = Fixture::new(&burstable())
        .plan_all(&[(Kind::Pod, "web-0", "app", "limits.cpu=1")], Options::default());
    assert!(only(&plan.findings.warnings).ends_with("resize statefulset/web to make it last"));
}

#[test]
fn a_gap_in_the_snapshot_is_named() {
    let mut fixture = Fixture::new(&burstable());
    fixture.info.kinds.remove("ResourceQuota");
    assert!(
        only(&fixture.plan("limits.cpu=1").findings.unknowns)
            .contains("resourcequotas could not be read")
    );
}

#[test]
fn a_heap_that_follows_the_limit_is_not_left_above_a_lower_one() {
    let fixture = |env| {
        let app = json!({"name": "app", "image": "eclipse-temurin:21", "env": env, "resources": burstable()});
        Fixture::with_pod_spec(&json!({"containers": [app]}))
    };
    let (following, fixed) =
        (fixture(json!([])), fixture(json!([{"name": "JAVA_OPTS", "value": "-Xmx64m"}])));
    assert_eq!(codes(&following.plan("limits.memory=200Mi").findings.blockers), ["HeapAboveLimit"]);
    assert_eq!(
        methods(&following.plan_with("limits.memory=200Mi", ALLOW_RESTART)),
        [Method::Rollout]
    );
    assert!(following.plan("limits.memory=1Gi").findings.blockers.is_empty());
    assert!(fixed.plan("limits.memory=200Mi").findings.blockers.is_empty());
}

#[test]
fn a_memory_volume_grows_only_with_a_new_pod() {
    let fixture = |source| {
        let app =
            json!({"name": "app", "volumeMounts": [{"name": "shm"}], "resources": burstable()});
        Fixture::with_pod_spec(
            &json!({"containers": [app], "volumes": [{"name": "shm", "emptyDir": source}]}),
        )
    };
    let unbounded = fixture(json!({"medium": "Memory"}));
    assert_eq!(
        only(&unbounded.plan("limits.memory=1Gi").findings.warnings),
        "MemoryVolume: its memory emptyDir shm stays at 256Mi, and it takes a new pod to make it 1Gi \
         | add --allow-restart for an ordinary rollout, or restart it later: kubectl rollout restart statefulset/web -n shop"
    );
    assert_eq!(
        methods(&unbounded.plan_with("limits.memory=1Gi", ALLOW_RESTART)),
        [Method::Rollout]
    );
    for source in [json!({}), json!({"medium": "Memory", "sizeLimit": "64Mi"})] {
        let plan = fixture(source).plan_with("limits.memory=1Gi", ALLOW_RESTART);
        assert_eq!(
            (methods(&plan), codes(&plan.findings.warnings)),
            (vec![Method::InPlace], vec![])
        );
    }
}
