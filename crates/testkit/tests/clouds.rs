//! Nodes that come and go, and the stand-ins for the clouds that order them.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use refit_testkit::{
    App, Cloud, Cluster, Namespace, NodeSpec, PoolSpec, Provider, Version, can_run_kubelets,
    eventually,
};
use serde_json::{Value, json};

const TIMEOUT: Duration = Duration::from_mins(3);
const SIGNED: &str =
    "AWS4-HMAC-SHA256 Credential=testing/20260101/us-east-1/eks/aws4_request, Signature=0";

#[test]
fn nodes_come_and_go_and_leave_nothing() {
    if !can_run_kubelets() {
        return;
    }
    let cluster = Cluster::builder(Version::V1_34).elastic().start().unwrap();
    a_stopped_node_takes_its_containers_with_it(&cluster);
    thread::scope(|scope| {
        scope.spawn(|| aks_creates_and_deletes(&cluster));
        scope.spawn(|| eks_creates_and_deletes(&cluster));
        scope.spawn(|| cluster_api_creates_and_deletes(&cluster));
    });
    assert_eq!(cluster.api().get("/api/v1/nodes")["items"], json!([]));
    let folder = cluster.kubeconfig().parent().unwrap();
    assert!(!folder.join("node-10").exists());
    for cgroup in fs::read_to_string(folder.join("cgroups")).unwrap().lines() {
        assert!(!fs::exists(cgroup).unwrap(), "{cgroup} is left");
    }
}

fn a_stopped_node_takes_its_containers_with_it(cluster: &Cluster) {
    cluster.start_node(&NodeSpec::new("first", 500, 512)).unwrap();
    let here = Namespace::create(cluster);
    let marker = format!("true {}", here.name);
    here.deploy(&App::new("Pod", "web").running(&marker));
    let is_running = || {
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let mut commands =
            processes.filter_map(|it| fs::read_to_string(it.path().join("cmdline")).ok());
        commands.any(|command| command.contains(&marker))
    };
    eventually("the container", TIMEOUT, || is_running().then_some(()));
    cluster.stop_node("first").unwrap();
    assert!(!is_running());
}

fn aks_creates_and_deletes(cluster: &Cluster) {
    let cloud = Cloud::start(cluster, Provider::Aks, &[PoolSpec::new("old", "Standard_D2_v2", 0)]);
    let path = format!("{}/agentPools/new?api-version=2025-07-01", named(&cloud));
    let send = |method, body: &Value| status_of(&cloud, method, &path, "Bearer cli-token", body);
    assert_eq!(send("PUT", &cloud.pools()["old"]), 400, "read-only fields are refused");
    let properties =
        json!({"count": 1, "vmSize": cloud.sizes()[1], "nodeTaints": ["only=us:NoSchedule"]});
    assert_eq!(send("PUT", &json!({"properties": properties})), 201);
    assert_eq!(send("DELETE", &Value::Null), 409);
    let node =
        new_node(cluster, &cloud, |pool| pool["properties"]["provisioningState"] == "Succeeded");
    assert_eq!(node["metadata"]["labels"]["agentpool"], "new");
    assert_eq!(node["spec"]["taints"][0]["key"], "only");
    assert_eq!(send("DELETE", &Value::Null), 202);
    await_deletion(&cloud);
}

fn eks_creates_and_deletes(cluster: &Cluster) {
    let cloud = Cloud::start(cluster, Provider::Eks, &[PoolSpec::new("old", "m4.large", 0)]);
    let path = format!("/clusters/{}/node-groups", named(&cloud));
    let old = &cloud.pools()["old"];
    let group = json!({
        "nodegroupName": "new",
        "instanceTypes": [cloud.sizes()[1]],
        "scalingConfig": {"minSize": 0, "maxSize": 1, "desiredSize": 1},
        "subnets": old["subnets"],
        "nodeRole": old["nodeRole"],
    });
    assert_eq!(status_of(&cloud, "POST", &path, "unsigned", &group), 403);
    assert_eq!(status_of(&cloud, "POST", &path, SIGNED, &group), 200);
    let node = new_node(cluster, &cloud, |pool| pool["status"] == "ACTIVE");
    assert_eq!(node["status"]["allocatable"]["pods"], "29");
    assert_eq!(status_of(&cloud, "DELETE", &format!("{path}/new"), SIGNED, &Value::Null), 200);
    await_deletion(&cloud);
}

fn cluster_api_creates_and_deletes(cluster: &Cluster) {
    let cloud = Cloud::start(cluster, Provider::ClusterApi, &[PoolSpec::new("old", "small", 0)]);
    let mut deployment = cloud.pools()["old"].clone();
    let namespace = deployment["metadata"]["namespace"].as_str().unwrap();
    let path = format!("/apis/cluster.x-k8s.io/v1beta2/namespaces/{namespace}");
    let labels = json!({"node.cluster.x-k8s.io/pool": "new"});
    deployment["metadata"] = json!({"name": "new"});
    deployment["spec"]["replicas"] = 1.into();
    deployment["spec"]["selector"]["matchLabels"] = labels.clone();
    deployment["spec"]["template"]["metadata"]["labels"] = labels;
    cluster.api().create(&format!("{path}/machinedeployments"), &deployment);
    let node = new_node(cluster, &cloud, |pool| pool["status"]["readyReplicas"] == 1);
    assert_eq!(node["metadata"]["labels"]["node.cluster.x-k8s.io/pool"], "new");
    let machine = node["metadata"]["annotations"]["cluster.x-k8s.io/machine"].as_str().unwrap();
    let machine = cluster.api().get(&format!("{path}/machines/{machine}"));
    assert_eq!(machine["status"]["nodeRef"]["name"], node["metadata"]["name"]);
    cluster.api().delete(&format!("{path}/machinedeployments/new"));
    await_deletion(&cloud);
}

fn named(cloud: &Cloud) -> String {
    cloud.flag().split_once(' ').unwrap().1.to_owned()
}

fn new_node(cluster: &Cluster, cloud: &Cloud, is_ready: impl Fn(&Value) -> bool) -> Value {
    eventually("the new pool", TIMEOUT, || is_ready(&cloud.pools()["new"]).then_some(()));
    cluster.api().get(&format!("/api/v1/nodes/{}", cloud.nodes("new")[0]))
}

fn await_deletion(cloud: &Cloud) {
    eventually("the pool to go", TIMEOUT, || (!cloud.pools().contains_key("new")).then_some(()));
    assert_eq!(cloud.creations(), ["new"]);
    assert_eq!(cloud.lost_pods(), [""; 0]);
}

fn status_of(cloud: &Cloud, method: &str, path: &str, authorization: &str, body: &Value) -> u16 {
    let (_, origin) = &cloud.env()[0];
    let mut stream = TcpStream::connect(origin.trim_start_matches("http://")).unwrap();
    let body = body.to_string();
    let request = format!(
        "{method} {path} HTTP/1.0\r\nAuthorization: {authorization}\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response.split(' ').nth(1).unwrap().parse().unwrap()
}
