use refit_model::Kind;
use refit_model::plan::{Findings, Plan, Verdict};
use refit_planner::Target;
use refit_planner::apply::{DesiredChanges, Live};
use refit_planner::expand::{self, Amount, Options, Request};
use serde_json::{Value, json};

use crate::fixture::{Fixture, assert_works, burstable, codes, only};

const CLAIM: Kind = Kind::PersistentVolumeClaim;
const SET: (Kind, &str) = (Kind::StatefulSet, "web");
const FIRST: (Kind, &str) = (CLAIM, "data-web-0");

fn claim(requested: &str, capacity: &str) -> Value {
    json!({
        "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"storageClassName": "fast", "volumeName": "pv", "resources": {"requests": {"storage": requested}}},
        "status": {"phase": "Bound", "capacity": {"storage": capacity}},
    })
}

/// StatefulSet `web` with a template `data` of 1Gi, whose third replica has been scaled away.
pub(crate) fn fixture() -> Fixture {
    let mut fixture = Fixture::new(&burstable());
    fixture.add(
        Kind::StorageClass,
        "fast",
        json!({"provisioner": "example.com", "allowVolumeExpansion": true}),
    );
    let mut template = claim("1Gi", "0");
    template["metadata"]["name"] = "data".into();
    fixture.object("web")["spec"]["volumeClaimTemplates"] = json!([template]);
    for name in ["data-web-0", "data-web-1", "data-web-2", "data-web-api-0", "data-web-01"] {
        fixture.add(CLAIM, name, claim("1Gi", "1Gi"));
    }
    for pod in ["web-0", "web-1"] {
        let volume =
            json!({"name": "data", "persistentVolumeClaim": {"claimName": format!("data-{pod}")}});
        fixture.object(pod)["spec"]["volumes"] = json!([volume]);
    }
    fixture
}

impl Fixture {
    fn grow(&self, (kind, name): (Kind, &str), amount: Amount, options: Options) -> Plan {
        let snapshot = self.snapshot();
        let target = Target { kind, namespace: "shop".into(), name: name.into() };
        let request = Request::new(&snapshot, target, &[], amount).unwrap();
        self.checked(expand::plan(&snapshot, &[request], options))
    }

    fn grow_to(&self, target: (Kind, &str), size: &str) -> Plan {
        self.grow(target, Amount::To(size.parse().unwrap()), Options::default())
    }

    pub(crate) fn set_sizes(&mut self, name: &str, requested: &str, capacity: &str) {
        let (sizes, object) = (claim(requested, capacity), self.object(name));
        (object["spec"], object["status"]) = (sizes["spec"].clone(), sizes["status"].clone());
    }
}

fn tasks(plan: &Plan) -> Vec<String> {
    plan.operations
        .iter()
        .flat_map(|operation| &operation.tasks)
        .map(|task| task.details())
        .collect()
}

#[test]
fn every_claim_of_a_set_grows_before_its_template() {
    let plan = fixture().grow_to(SET, "5Gi");
    assert_works(&plan);
    assert_eq!(
        tasks(&plan),
        [
            "expand data-web-0 to 5Gi, data-web-1 to 5Gi, data-web-2 to 5Gi",
            "expand the claim template of statefulset/web: data to 5Gi"
        ]
    );
    let outcomes: Vec<_> =
        (0..3).map(|index| json!(plan.changes)[0]["claims"][index]["outcome"].take()).collect();
    assert_eq!(outcomes, ["online", "online", "atNextMount"]);
}

#[test]
fn a_step_counts_from_the_capacity_that_the_driver_gave() {
    let mut fixture = fixture();
    fixture.set_sizes("data-web-0", "1Gi", "4Gi");
    let by = |target, amount| tasks(&fixture.grow(target, amount, Options::default()));
    assert_eq!(by(FIRST, Amount::ByShare(250)), ["expand data-web-0 to 5Gi"]);
    assert_eq!(by(FIRST, Amount::ByShare(1)), ["expand data-web-0 to 4101Mi"]);
    assert!(by(SET, Amount::By("2Gi".parse().unwrap()))[1].ends_with("data to 6Gi"));
    assert!(tasks(&fixture.grow_to(FIRST, "3Gi")).is_empty());
    assert_works(&fixture.grow_to(FIRST, "3Gi"));
}

#[test]
fn claims_that_are_large_enough_still_bring_the_template_in_line() {
    let mut fixture = fixture();
    (0..3).for_each(|ordinal| fixture.set_sizes(&format!("data-web-{ordinal}"), "5Gi", "5Gi"));
    for size in ["5Gi", "3Gi"] {
        let plan = fixture.grow_to(SET, size);
        assert_works(&plan);
        assert_eq!(
            tasks(&plan),
            [format!("expand the claim template of statefulset/web: data to {size}")]
        );
    }
}

#[test]
fn a_shrink_and_a_jump_are_blocked() {
    let fixture = fixture();
    for target in [SET, FIRST] {
        assert_eq!(codes(&fixture.grow_to(target, "512Mi").findings.blockers), ["Shrink"]);
        assert_eq!(codes(&fixture.grow_to(target, "11Gi").findings.blockers), ["LargeJump"]);
        assert_works(&fixture.grow_to(target, "10Gi"));
        let meant = Options { allow_jump: true, ..Options::default() };
        assert_works(&fixture.grow(target, Amount::To("11Gi".parse().unwrap()), meant));
    }
}

#[test]
fn a_quota_is_charged_for_all_the_claims_together() {
    for key in ["requests.storage", "fast.storageclass.storage.k8s.io/requests.storage"] {
        let mut fixture = fixture();
        fixture.add(
            Kind::ResourceQuota,
            "disks",
            json!({"spec": {"hard": {key: "10Gi"}}, "status": {"used": {key: "5Gi"}}}),
        );
        assert_works(&fixture.grow_to(FIRST, "3Gi"));
        assert!(only(&fixture.grow_to(SET, "3Gi").findings.blockers).contains("5Gi"));
        assert!(
            only(&fixture.grow_to(SET, "3Gi").findings.blockers).contains("6Gi more is needed")
        );
    }
}

#[test]
fn each_state_that_cannot_grow_is_named() {
    let operator = json!([{"apiVersion": "db.example/v1", "kind": "Cluster", "name": "pg", "controller": true}]);
    let stuck = json!([{"type": "NodeResizeError", "status": "True"}]);
    for (code, object, part, key, value) in [
        ("NotBound", "data-web-2", "status", "phase", json!("Pending")),
        ("NotExpandable", "data-web-0", "spec", "storageClassName", json!("")),
        ("NotExpandable", "data-web-0", "spec", "storageClassName", json!("deleted")),
        ("OperatorOwned", "web", "metadata", "ownerReferences", operator),
        ("Terminating", "web", "metadata", "deletionTimestamp", json!("now")),
    ] {
        let mut fixture = fixture();
        fixture.object(object)[part][key] = value;
        assert_eq!(codes(&fixture.grow_to(SET, "2Gi").findings.blockers), [code], "{object} {key}");
    }
    let mut fixture = fixture();
    fixture.set_sizes("data-web-0", "2Gi", "1Gi");
    fixture.object("data-web-0")["status"]["conditions"] = stuck;
    assert_eq!(codes(&fixture.grow_to(SET, "2Gi").findings.blockers), ["NodeResizeError"]);
}

#[test]
fn a_class_that_cannot_be_read_leaves_the_verdict_open() {
    let mut fixture = fixture();
    fixture.objects.retain(|object| object["kind"] != "StorageClass");
    fixture.info.kinds.remove("StorageClass");
    assert_eq!(fixture.grow_to(SET, "2Gi").verdict(), Verdict::Unknown);
}

#[test]
fn what_is_known_of_a_provider_is_checked_first() {
    let on = |provisioner: &str, parameters: Value| {
        let mut fixture = fixture();
        fixture.set_sizes("data-web-0", "4Ti", "4Ti");
        fixture.object("fast")["provisioner"] = provisioner.into();
        fixture.object("fast")["parameters"] = parameters;
        fixture
    };
    let gp2 = on("ebs.csi.aws.com", json!({"type": "gp2"}));
    assert!(only(&gp2.grow_to(FIRST, "17Ti").findings.blockers).contains("at most 16Ti"));
    assert_works(&on("ebs.csi.aws.com", json!({"type": "io2"})).grow_to(FIRST, "17Ti"));

    let mut azure = on("disk.csi.azure.com", json!({"skuname": "Premium_LRS"}));
    assert_eq!(codes(&azure.grow_to(FIRST, "5Ti").findings.blockers), ["RestartRequired"]);
    let restarting = |fixture: &Fixture| {
        fixture.grow(
            FIRST,
            Amount::To("5Ti".parse().unwrap()),
            Options { allow_restart: true, ..Options::default() },
        )
    };
    assert_works(&restarting(&azure));
    azure.add(Kind::PodDisruptionBudget, "all", json!({"spec": {"selector": {}}}));
    assert_eq!(codes(&restarting(&azure).findings.blockers), ["DisruptionBudget"]);
}

#[test]
fn a_deployment_tool_and_an_unchanged_template_get_warnings() {
    let mut fixture = fixture();
    fixture.object("web")["metadata"]["annotations"]["meta.helm.sh/release-name"] = "shop".into();
    assert_eq!(codes(&fixture.grow_to(SET, "2Gi").findings.warnings), ["Helm"]);
    assert_eq!(codes(&fixture.grow_to(FIRST, "2Gi").findings.warnings), ["TemplateStays"]);
}

#[test]
fn a_manifest_may_differ_in_its_storage_request_alone() {
    let live = fixture().object("web").clone();
    let compared = |path: &str, value: Value| {
        let (mut manifest, mut desired, mut findings) =
            (live.clone(), DesiredChanges::default(), Findings::default());
        *manifest.pointer_mut(&format!("/spec/volumeClaimTemplates/0/spec/{path}")).unwrap() =
            value;
        desired.compare(&manifest, &Live::Found(live.clone()), &mut findings);
        (desired.expansions.len(), findings.blockers.len())
    };
    assert_eq!(compared("resources/requests/storage", json!("2Gi")), (1, 0));
    assert_eq!(compared("resources/requests/storage", json!("1024Mi")), (0, 0));
    assert_eq!(compared("resources/requests/storage", json!("2GB")), (0, 1));
    assert_eq!(compared("storageClassName", json!("slow")), (0, 1));
}

#[test]
fn expansion_without_a_resizer_is_not_requested() {
    for (source, can_grow) in [
        (json!({"nfs": {"server": "files", "path": "/a"}}), false),
        (json!({"hostPath": {"path": "/srv/a"}}), false),
        (json!({"local": {"path": "/var/lib/storage/a"}}), false),
        (json!({"csi": {"driver": "efs.csi.aws.com"}}), false),
        (json!({"local": {"path": "/dev/sdb"}}), true),
        (json!({"csi": {"driver": "example.com"}}), true),
    ] {
        let mut fixture = fixture();
        fixture.add(Kind::PersistentVolume, "pv", json!({"spec": source}));
        let blockers = fixture.grow_to(FIRST, "2Gi").findings.blockers;
        assert_eq!(
            codes(&blockers),
            if can_grow { &[][..] } else { &["NotExpandable"] },
            "{source}"
        );
    }
    let mut unread = fixture();
    unread.object("fast")["provisioner"] = "example.com/folders".into();
    assert_eq!(unread.grow_to(FIRST, "2Gi").verdict(), Verdict::Unknown);
}
