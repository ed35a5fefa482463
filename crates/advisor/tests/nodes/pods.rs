//! Which pods count, and what holds them to a node or a zone.

use refit_advisor::nodes::{Request, Spare};
use refit_model::plan::Verdict;
use refit_model::usage::{ContainerUsage, Source, Usage, Window};
use refit_model::{Code, Kind, ObjectRef};
use serde_json::{Value, json};

use crate::fixture::{HOSTNAME, Setup, ZONE, pools, request, warning, with};

pub(crate) fn one_per(key: &str, app: &str) -> Value {
    let term = json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}});
    json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

/// An app of one pod, whose volume can be reached only where the label has that value.
pub(crate) fn with_volume(
    setup: Setup,
    name: &str,
    node: &str,
    (key, value): (&str, &str),
) -> Setup {
    let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    let spec = json!({"csi": {"driver": "disk", "volumeHandle": name}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}});
    let metadata = json!({"namespace": name, "name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
    let volumes =
        json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]});
    setup
        .add(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}))
        .add(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": {"volumeName": name}}))
        .app_with(name, "1500m", &[node], volumes)
}

#[test]
fn every_node_runs_its_daemon_sets() {
    let spec = json!({"containers": [{"name": "agent", "resources": {"requests": {"cpu": "1"}}}]});
    let metadata = json!({"namespace": "system", "name": "agent"});
    let agent = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": {"template": {"spec": spec}}});
    let setup =
        Setup::default().pool("main", 6).app("web", "1", 12, ("main", 6)).price("m6i.xlarge", 1.0);
    assert_eq!(pools(&setup.advise(Spare::None)), ["main: 3 x m6i.xlarge"]);
    let advice = setup.add(agent).advise(Spare::None);
    assert_eq!(pools(&advice), ["main: 4 x m6i.xlarge"]);
    assert_eq!(advice.hourly.lower_bound, advice.hourly.after);
}

#[test]
fn the_limits_on_pods_and_disks_count() {
    let few_pods = json!({"status": {"allocatable": {"pods": "8"}}});
    let setup = Setup::default().pool_with(("main", "m6i.xlarge"), (6, 4), |_| few_pods.clone());
    assert_eq!(setup.app("web", "10m", 25, ("main", 6)).advise(Spare::None).after.nodes, 4);

    let mut setup = Setup::default().pool("main", 4);
    for number in 0..4 {
        let (node, drivers) =
            (format!("main-{number}"), json!([{"name": "disk", "allocatable": {"count": 1}}]));
        setup = setup.add(json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": node}, "spec": {"drivers": drivers}}));
        if number < 3 {
            setup =
                with_volume(setup, &format!("db{number}"), &node, ("kubernetes.io/arch", "amd64"));
        }
    }
    assert_eq!(setup.advise(Spare::None).after.nodes, 3);
}

#[test]
fn a_zonal_volume_needs_room_in_its_zone_and_a_local_one_keeps_its_node() {
    let mut setup = Setup::default().zonal_pool("main", 12);
    for (name, node) in [("one", "main-0"), ("two", "main-3"), ("three", "main-6")] {
        setup = with_volume(setup, name, node, (ZONE, "a"));
    }
    assert_eq!(setup.advise(Spare::None).pools[0].zones["a"], 2);

    let setup = with_volume(Setup::default().pool("main", 5), "db", "main-4", (HOSTNAME, "main-4"));
    let advice = setup.price("m6i.xlarge", 1.0).price("m6a.xlarge", 0.1).advise(Spare::None);
    assert_eq!(advice.present[0].surplus_nodes, ["main-0", "main-1", "main-2", "main-3"]);
    assert_eq!(warning(&advice, Code::Pinned).pods, ["db-1-0"]);
}

#[test]
fn pending_pods_count_unless_nothing_could_place_them() {
    let setup = (Setup::default().zonal_pool("main", 3).app_with("web", "1", &[""; 15], json!({})))
        .app_with("huge", "64", &[""], json!({}))
        .app_with("lost", "1", &[""], json!({"nodeSelector": {"no": "where"}}))
        .app_with("apart", "100m", &["main-0", "main-1", "main-2", ""], one_per(ZONE, "apart"));
    let advice = setup.advise(Spare::None);
    assert_eq!((advice.verdict, advice.present_suffices), (Verdict::Works, false));
    assert_eq!((advice.after.nodes, advice.counted.pending), (5, 15));
    let warnings = advice.findings.warnings.iter().filter(|it| it.code == Code::Unschedulable);
    assert_eq!(
        warnings.flat_map(|it| &it.pods).collect::<Vec<_>>(),
        ["huge-1-0", "lost-1-0", "apart-1-3"]
    );
}

#[test]
fn a_pod_that_has_outgrown_its_pool_gets_a_larger_size() {
    let setup =
        Setup::default().pool("main", 2).app("db", "6", 1, ("main", 1)).price("m6i.xlarge", 0.2);
    warning(&setup.advise(Spare::None), Code::NodeCapacity);
    assert_eq!(
        pools(&setup.price("m6i.2xlarge", 0.4).advise(Spare::None)),
        ["main: 1 x m6i.2xlarge"]
    );
}

#[test]
fn a_pod_of_another_scheduler_keeps_its_node() {
    let setup = Setup::default().pool("main", 3);
    let advice = setup
        .app_with("job", "1", &["main-2"], json!({"schedulerName": "volcano"}))
        .advise(Spare::None);
    assert_eq!(advice.present[0].surplus_nodes, ["main-0", "main-1"]);
    assert!(warning(&advice, Code::Pinned).message.contains("volcano"));
}

#[test]
fn replicas_count_at_their_peak_or_else_at_their_autoscalers_maximum() {
    let spec = json!({"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "maxReplicas": 24});
    let metadata = json!({"namespace": "web", "name": "web"});
    let setup = (Setup::default().pool("main", 8).app("web", "1", 2, ("main", 2)))
        .add(json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": metadata, "spec": spec}));
    let advice = setup.advise(Spare::None);
    assert_eq!((advice.after.nodes, advice.counted.peak), (6, 22));
    assert!(warning(&advice, Code::PeakUnknown).message.contains("web/deployment/web (24)"));

    let (window, web) = (
        Window::of_days(jiff::Timestamp::UNIX_EPOCH, 7),
        ObjectRef::new(Kind::Deployment, "web", "web"),
    );
    for (hours, nodes) in [(100, 3), (2, 6)] {
        let container = ContainerUsage::steady(&window, hours, 100, 100);
        let mut usage = Usage::new(Source::Prometheus, window).with(web.clone(), "app", container);
        usage.workloads.get_mut(&web).unwrap().peak_replicas = Some(11);
        let request = Request { usage: Some(&usage), ..request(Spare::None) };
        assert_eq!(setup.advise_on(&setup.inventory(), &request).after.nodes, nodes);
    }
}

/// First fit would put the small pods together, and the large one alone.
#[test]
fn room_is_kept_for_a_scheduler_that_spreads_and_not_for_one_that_packs() {
    let setup = Setup::default().pool("main", 8).app("small", "500m", 26, ("main", 7));
    let setup = setup.app_with("large", "2", &["main-7"], json!({}));
    assert_eq!(setup.advise(Spare::None).after.nodes, 6);

    let packing =
        json!({"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}});
    let plugins = json!({"score": {"disabled": [{"name": "NodeResourcesBalancedAllocation"}]}});
    let profile = json!({"pluginConfig": [packing], "plugins": plugins});
    let config =
        with(json!({"kind": "KubeSchedulerConfiguration"}), json!({"profiles": [profile]}));
    let mut cluster = setup.cluster();
    cluster.config = refit_engine::Config::from_object(&config).unwrap();
    let advice = refit_advisor::nodes::advise(&cluster, &setup.inventory(), &request(Spare::None));
    assert_eq!(advice.unwrap().after.nodes, 4);
}

#[test]
fn a_pod_that_takes_most_of_a_node_does_not_ask_for_a_node_for_every_pod() {
    let setup = Setup::default().pool("main", 6).app("small", "100m", 30, ("main", 5));
    let advice = setup.app_with("giant", "3900m", &["main-5"], json!({})).advise(Spare::None);
    assert_eq!(advice.after.nodes, 2);
    assert_eq!(warning(&advice, Code::TightFit).object.name, "giant");
}

#[test]
fn nodes_that_hold_their_pods_now_are_never_grown_for_an_order_that_may_not_come() {
    let setup = Setup::default().pool("main", 3).app("small", "1", 8, ("main", 2));
    let advice = setup.app_with("large", "2", &["main-2"; 2], json!({})).advise(Spare::None);
    assert!(advice.changes_nothing() && advice.present_suffices && advice.counted.in_place);
}

#[test]
fn a_dump_that_lacks_pods_gives_no_advice() {
    let setup = Setup::default().pool("main", 6).app("web", "1", 2, ("main", 2));
    let advice =
        setup.edit("Deployment", "web", json!({"status": {"replicas": 20}})).advise(Spare::None);
    assert_eq!((advice.verdict, advice.changes_nothing()), (Verdict::Unknown, true));
}

#[test]
fn a_dump_with_no_nodes_gives_no_advice() {
    let advice = Setup::default().app("web", "1", 2, ("main", 2)).advise(Spare::None);
    assert_eq!(advice.verdict, Verdict::Unknown);
}
