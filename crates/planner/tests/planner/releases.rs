//! What Kubernetes 1.35 to 1.37 and managed clusters do differently when they schedule.

use refit_engine::{Config, Engine};
use refit_model::plan::Verdict;
use refit_model::scheduling::{Explanation, Fit};
use refit_model::{Features, Kind};
use refit_planner::scheduling::{Cluster, explain};
use serde_json::{Value, json};

use crate::draining::{drain, moves, with_nodes};
use crate::fixture::{Fixture, asking, assert_works, codes, only, pod};

const GPU: &str = "example.com/gpu";

fn on(version: &str) -> Fixture {
    with_nodes(&["new", "old"]).version(version)
}

fn explain_in(cluster: Cluster, spec: &Value) -> Explanation {
    explain(cluster, "shop", &[pod("asked", spec)]).unwrap()
}

fn explained(fixture: &Fixture, spec: &Value) -> Explanation {
    explain_in(fixture.cluster(), spec)
}

/// Where a stored pod would go if it were pending.
fn node_for(fixture: &Fixture, pod: &str) -> Option<String> {
    let features =
        Features::new(&fixture.info.server_version, &fixture.info.feature_gates).unwrap();
    let mut engine = Engine::new(&fixture.snapshot(), features, &Config::default()).unwrap();
    let node = engine.explain(engine.find_pod("shop", pod).unwrap()).chosen?;
    Some(engine.node(node).metadata.name.clone())
}

fn fitting(explanation: &Explanation) -> Vec<&str> {
    let nodes = explanation.nodes.iter().filter(|node| node.total.is_some());
    nodes.map(|node| &*node.name).collect()
}

fn container(name: &str, requests: &Value) -> Value {
    json!({"name": name, "resources": {"requests": requests, "limits": requests}})
}

fn with_gpus(count: u32) -> Value {
    json!({"containers": [container("app", &json!({GPU: count}))]})
}

fn add_gpus(fixture: &mut Fixture, node: &str, count: usize) {
    let devices: Vec<_> = (0..count).map(|index| json!({"name": format!("gpu-{index}")})).collect();
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let slice =
        json!({"driver": "gpu.example.com", "nodeName": node, "pool": pool, "devices": devices});
    fixture.add(Kind::ResourceSlice, &format!("{node}-gpus"), json!({"spec": slice}));
    fixture.add(Kind::DeviceClass, "gpu", json!({"spec": {"extendedResourceName": GPU}}));
}

#[test]
fn releases_up_to_1_37_get_no_warning() {
    let warnings = |version| explained(&on(version), &asking("1", json!({}))).findings.warnings;
    assert!(warnings("v1.37.3").is_empty());
    assert_eq!(codes(&warnings("v1.38.0")), ["UnknownVersion"]);
}

#[test]
fn a_device_taint_rule_counts_from_1_37_and_in_its_first_patch_even_with_no_selector() {
    let verdict = |version, selector: Value| {
        let mut fixture = on(version);
        add_gpus(&mut fixture, "new", 1);
        let rule =
            json!({"deviceSelector": selector, "taint": {"key": "worn", "effect": "NoSchedule"}});
        fixture.add(Kind::DeviceTaintRule, "worn", json!({"spec": rule}));
        explained(&fixture, &with_gpus(1)).verdict
    };
    assert_eq!(verdict("v1.36.2", json!({"pool": "new"})), Fit::Fits);
    assert_eq!(verdict("v1.37.1", json!({"pool": "new"})), Fit::Pending);
    assert_eq!(verdict("v1.37.0", Value::Null), Fit::Pending);
    assert_eq!(verdict("v1.37.1", Value::Null), Fit::Fits);
}

#[test]
fn free_storage_scores_from_1_37_also_when_an_upgrade_is_simulated() {
    let mut fixture = on("v1.36.2");
    fixture.info.feature_gates = [("StorageCapacityScoring".to_owned(), false)].into();
    let class = json!({"provisioner": "lvm", "volumeBindingMode": "WaitForFirstConsumer"});
    fixture.add(Kind::StorageClass, "local", class);
    fixture.add(Kind::CSIDriver, "lvm", json!({"spec": {"storageCapacity": true}}));
    for (zone, capacity) in [("new", "6Gi"), ("old", "500Gi")] {
        let free = json!({"storageClassName": "local", "capacity": capacity, "nodeTopology": {"matchLabels": {"zone": zone}}});
        fixture.add(Kind::CSIStorageCapacity, &format!("in-{zone}"), free);
    }
    let claim = json!({"storageClassName": "local", "resources": {"requests": {"storage": "5Gi"}}});
    fixture.add(Kind::PersistentVolumeClaim, "data", json!({"spec": claim}));
    let spec = asking(
        "1",
        json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}),
    );

    assert_eq!(explained(&fixture, &spec).node.unwrap(), "new");
    let upgraded = Cluster { release: Some("1.37".into()), ..fixture.cluster() };
    assert_eq!(explain_in(upgraded, &spec).node.unwrap(), "old");
}

#[test]
fn a_pod_goes_only_where_the_features_that_it_needs_are_declared() {
    let with = |field: &str, value: Value| json!({"containers": [{"name": "app", field: value}]});
    let rule = |action| with("restartPolicyRules", json!([{"action": action}]));
    let needs = [
        (rule("RestartAllContainers"), "RestartAllContainersOnContainerExits"),
        (
            asking("1", json!({"hostNetwork": true, "hostUsers": false})),
            "UserNamespacesHostNetworkSupport",
        ),
        (
            with("volumeMounts", json!([{"name": "tmp", "bindMountOptions": ["noexec"]}])),
            "VolumeBindMountOptions",
        ),
    ];
    for (spec, feature) in needs {
        let mut fixture = on("v1.37.3");
        let refused = explained(&fixture, &spec);
        assert!(
            refused.message.unwrap().contains("2 node(s) didn't match Pod's required features")
        );
        assert!(refused.smallest_change.unwrap().changes[0].contains(feature));
        fixture.object("old")["status"]["declaredFeatures"] = json!([feature]);
        assert_eq!(fitting(&explained(&fixture, &spec)), ["old"]);
        assert_eq!(fitting(&explained(&on("v1.35.0"), &spec)), ["new", "old"]);
    }
    assert_eq!(fitting(&explained(&on("v1.37.3"), &rule("Restart"))), ["new", "old"]);
}

#[test]
fn an_extended_resource_comes_from_devices_only_where_no_plugin_advertises_it() {
    let mut fixture = on("v1.36.2");
    add_gpus(&mut fixture, "new", 2);
    add_gpus(&mut fixture, "old", 8);
    fixture.object("new")["status"]["allocatable"][GPU] = "0".into();
    fixture.object("old")["status"]["allocatable"][GPU] = "1".into();
    assert_eq!(fitting(&explained(&fixture, &with_gpus(1))), ["new", "old"]);
    assert_eq!(fitting(&explained(&fixture, &with_gpus(2))), ["new"]);
    let message = explained(&fixture, &with_gpus(3)).message.unwrap();
    assert!(
        message.contains("1 Insufficient example.com/gpu, 1 cannot allocate all claims"),
        "{message}"
    );

    let mut with_init = with_gpus(1);
    with_init["initContainers"] = json!([container("init", &json!({GPU: 2}))]);
    assert_eq!(fitting(&explained(&fixture, &with_init)), ["new"], "it takes only its peak");
    let by_class = json!({"containers": [container("app", &json!({"deviceclass.resource.kubernetes.io/gpu": 3}))]});
    assert_eq!(fitting(&explained(&fixture, &by_class)), ["old"]);

    fixture.objects.retain(|object| object["kind"] != "DeviceClass");
    assert_eq!(explained(&fixture, &with_gpus(2)).verdict, Fit::Pending);
    fixture.info.kinds.remove("DeviceClass");
    assert_eq!(explained(&fixture, &with_gpus(2)).verdict, Fit::Unknown);
}

#[test]
fn devices_taken_for_an_extended_resource_are_held_and_freed_with_their_pod() {
    let mut fixture = on("v1.36.2");
    add_gpus(&mut fixture, "new", 1);
    fixture.add_deployment("train", &with_gpus(1), &["old", "old"]);
    assert_eq!(codes(&drain(&fixture).findings.blockers), ["NoRoom"]);

    let mut fixture = on("v1.36.2");
    add_gpus(&mut fixture, "new", 1);
    fixture.add_deployment("train", &with_gpus(1), &["new"]);
    fixture.object("train-abc-0")["metadata"]["uid"] = "u1".into();
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "train-abc-0", "uid": "u1", "controller": true});
    let device =
        json!({"request": "r", "driver": "gpu.example.com", "pool": "new", "device": "gpu-0"});
    let claim = json!({
        "metadata": {"annotations": {"resource.kubernetes.io/extended-resource-claim": "true"}, "ownerReferences": [owner]},
        "spec": {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "gpu"}}]}},
        "status": {"allocation": {"devices": {"results": [device]}}, "reservedFor": [{"uid": "u1"}]},
    });
    fixture.add(Kind::ResourceClaim, "made", claim);
    assert_eq!(explained(&fixture, &with_gpus(1)).verdict, Fit::Pending);
    assert_eq!(node_for(&fixture, "train-abc-0").unwrap(), "new");
}

#[test]
fn a_drain_needs_a_node_with_a_driver_that_insists_on_being_installed() {
    let mut fixture = on("v1.37.3");
    let volumes =
        json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
    fixture.add_deployment("web", &asking("100m", volumes), &["old"]);
    let claim = json!({
        "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"volumeName": "share", "accessModes": ["ReadWriteMany"]},
    });
    fixture.add(Kind::PersistentVolumeClaim, "data", claim);
    fixture.add(
        Kind::PersistentVolume,
        "share",
        json!({"spec": {"csi": {"driver": "nfs", "volumeHandle": "1"}}}),
    );
    fixture.add(Kind::CSIDriver, "nfs", json!({"spec": {}}));
    assert_works(&drain(&fixture));

    fixture.object("nfs")["spec"]["preventPodSchedulingIfMissing"] = true.into();
    assert_eq!(
        only(&drain(&fixture).findings.blockers),
        "Volume: its volume can be used on no other node (on new, CSI driver nfs is not installed) \
         | add a node that it can use, or install CSI driver nfs on the node"
    );
    fixture.add(Kind::CSINode, "new", json!({"spec": {"drivers": [{"name": "nfs"}]}}));
    assert_works(&drain(&fixture));
}

#[test]
fn cpu_that_moves_between_containers_counts_once_from_1_37() {
    let cpu = |amount: &str| json!({"cpu": amount});
    let status = |name, amount| json!({"name": name, "allocatedResources": cpu(amount), "resources": {"requests": cpu(amount)}});
    let free = |version, more: Value| {
        let mut fixture = with_nodes(&["only"]).version(version);
        let mut moving = json!({
            "spec": {"nodeName": "only", "containers": [container("a", &cpu("200m")), container("b", &cpu("700m"))]},
            "status": more,
        });
        moving["status"]["containerStatuses"] = json!([status("a", "600m"), status("b", "200m")]);
        fixture.add(Kind::Pod, "moving", moving);
        let change = explained(&fixture, &asking("2", json!({}))).smallest_change.unwrap();
        change.changes[0].rsplit(' ').next().unwrap().to_owned()
    };
    assert_eq!(free("v1.36.2", json!({})), "700m");
    assert_eq!(free("v1.37.0", json!({})), "1100m");
    let infeasible =
        json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]);
    assert_eq!(free("v1.37.0", json!({"conditions": infeasible})), "1200m");
    let own = json!({"allocatedResources": cpu("800m"), "resources": {"requests": cpu("1500m")}});
    assert_eq!(free("v1.37.0", own), "500m");
}

#[test]
fn tolerations_compare_whole_numbers_behind_their_gate() {
    let mut fixture = on("v1.36.2");
    for (node, value) in [("new", "950"), ("old", "0950")] {
        fixture.object(node)["spec"]["taints"] =
            json!([{"key": "sla", "value": value, "effect": "NoSchedule"}]);
    }
    let spec = |operator, value| {
        asking(
            "100m",
            json!({"tolerations": [{"key": "sla", "operator": operator, "value": value}]}),
        )
    };
    assert!(
        explained(&fixture, &spec("Gt", "900")).message.unwrap().contains("needs the feature gate")
    );

    // A stored toleration shows that the gate is on.
    fixture.add_deployment("web", &spec("Gt", "900"), &["old"]);
    assert_eq!(moves(&drain(&fixture)), ["web-abc-0 StartFirst new"]);
    for (operator, value, fits) in
        [("Gt", "949", true), ("Gt", "950", false), ("Lt", "951", true), ("Lt", "950", false)]
    {
        assert_eq!(
            fitting(&explained(&fixture, &spec(operator, value))),
            Vec::from_iter(fits.then_some("new"))
        );
    }
    fixture.info.feature_gates = [("TaintTolerationComparisonOperators".to_owned(), false)].into();
    assert_eq!(node_for(&fixture, "web-abc-0"), None);
}

#[test]
fn a_drain_cannot_tell_for_a_gang_or_for_eviction_responders() {
    let responders = json!([{"name": "example.com/migrator"}]);
    for (field, value, code, fit) in [
        ("schedulingGroup", json!({"podGroupName": "ring"}), "Scheduling", Fit::Unknown),
        ("workloadRef", json!({"name": "ring"}), "Scheduling", Fit::Unknown),
        ("evictionResponders", responders, "EvictionResponders", Fit::Fits),
    ] {
        let mut fixture = on("v1.37.3");
        assert_eq!(explained(&fixture, &asking("1", json!({field: value}))).verdict, fit);
        // A webhook or a controller may have added it.
        fixture.add_deployment("web", &asking("1", json!({})), &["old"]);
        fixture.object("web-abc-0")["spec"][field] = value;
        let plan = drain(&fixture);
        assert_eq!(
            (plan.verdict(), codes(&plan.findings.unknowns)),
            (Verdict::Unknown, vec![code])
        );
    }
}

#[test]
fn gkes_scheduler_packs_nodes() {
    let mut fixture = on("v1.35.6-gke.1000");
    fixture.add_deployment("web", &asking("1", json!({})), &["old"]);
    let node =
        |scheduler| explained(&fixture, &asking("500m", json!({"schedulerName": scheduler}))).node;
    assert_eq!(node("default-scheduler").unwrap(), "new");
    assert_eq!(node("gke.io/optimize-utilization-scheduler").unwrap(), "old");
}

#[test]
fn from_1_37_the_message_names_a_preemption() {
    let mut fixture = with_nodes(&["only"]).version("v1.37.3");
    fixture.add_deployment("web", &asking("2", json!({})), &["only"]);
    let message = explained(&fixture, &asking("1", json!({"priority": 9}))).message.unwrap();
    assert!(message.ends_with(
        "preemption: found a potential placement for pod on node only, preempting 1 victims"
    ));
}

#[test]
fn a_sidecars_host_port_that_an_old_scheduler_overlooks_is_warned_of() {
    let sidecar = json!({"name": "proxy", "restartPolicy": "Always", "ports": [{"containerPort": 80, "hostPort": 8080}]});
    let spec = asking("100m", json!({"initContainers": [sidecar]}));
    let with_pods = |version| {
        let mut fixture = on(version);
        fixture.add_deployment("edge", &spec, &["new", "old"]);
        fixture
    };
    let old = with_pods("v1.33.4");
    let explanation = explained(&old, &spec);
    assert_eq!(explanation.verdict, Fit::Fits);
    let warning = "pod shop/edge-abc-0 has host port 8080/TCP on new";
    assert!(only(&explanation.findings.warnings).contains(warning));
    assert!(drain(&old).findings.warnings.iter().any(|found| found.message.contains(warning)));
    assert_eq!(codes(&drain(&with_pods("v1.33.5")).findings.blockers), ["HostPort"]);
}

#[test]
fn a_resource_that_1_34_overlooks_with_its_gate_on_is_warned_of() {
    let resource = "deviceclass.resource.kubernetes.io/gpu";
    let by_class = json!({"containers": [container("app", &json!({resource: 1}))]});
    let mut fixture = on("v1.34.3");
    add_gpus(&mut fixture, "new", 1);
    assert_eq!(explained(&fixture, &by_class).verdict, Fit::Pending);
    fixture.info.feature_gates = [("DRAExtendedResource".to_owned(), true)].into();
    assert!(only(&explained(&fixture, &by_class).findings.warnings).contains("the pod gets none"));
}
