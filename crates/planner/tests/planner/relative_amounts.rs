//! Amounts with a sign.

use refit_model::Kind;
use refit_planner::Target;
use refit_planner::resize::Request;
use serde_json::json;

use crate::fixture::{Fixture, burstable, parse_amounts};

fn sizes(fixture: &Fixture, (kind, name): (Kind, &str), amounts: &str) -> Result<String, String> {
    let target = Target { kind, namespace: "shop".into(), name: name.into() };
    let request = Request::for_containers(
        &fixture.snapshot(),
        target,
        &["*".into()],
        &parse_amounts(amounts),
    );
    request.map(|request| request.sizes.describe()).map_err(|error| error.to_string())
}

const WEB: (Kind, &str) = (Kind::StatefulSet, "web");

#[test]
fn a_signed_amount_is_relative() {
    for (amounts, expected) in [
        ("limits.memory=+64Mi", "memory limit 320Mi"),
        ("limits.memory=-25%", "memory limit 192Mi"),
        ("requests.memory=+10%", "memory request 141Mi"),
        ("limits.cpu=-100m requests.cpu=+2.5%", "cpu request 103m, cpu limit 1900m"),
        ("limits.memory=64Mi", "memory limit 64Mi"),
    ] {
        assert_eq!(
            sizes(&Fixture::new(&burstable()), WEB, amounts),
            Ok(format!("app: {expected}"))
        );
    }
}

#[test]
fn each_container_counts_from_its_own_amount_or_its_default() {
    let containers = json!([
        {"name": "app", "resources": {"requests": {"cpu": "1"}}},
        {"name": "limited", "resources": {"limits": {"cpu": "200m"}}},
    ]);
    let mut fixture = Fixture::empty();
    fixture.add_workload("web", &json!({"containers": containers}), &[]);
    assert_eq!(
        sizes(&fixture, WEB, "requests.cpu=+50%").unwrap(),
        "app: cpu request 1500m; limited: cpu request 300m"
    );
    assert_eq!(
        sizes(&fixture, WEB, "limits.cpu=+50%").unwrap_err(),
        "container app of statefulset/web has no cpu limit to change by +50%; give the new one, with no sign"
    );
    assert!(
        sizes(&fixture, WEB, "requests.cpu=-200m").unwrap_err().starts_with("container limited")
    );
}

#[test]
fn an_increase_shrinks_no_pod_that_is_larger_than_its_template() {
    let mut fixture = Fixture::new(&burstable());
    fixture.object("web-1")["spec"]["containers"][0]["resources"]["limits"]["memory"] =
        "1Gi".into();
    assert_eq!(sizes(&fixture, WEB, "limits.memory=+64Mi").unwrap(), "app: memory limit 1088Mi");
    assert_eq!(
        sizes(&fixture, (Kind::Pod, "web-0"), "limits.memory=+64Mi").unwrap(),
        "app: memory limit 320Mi"
    );
}
