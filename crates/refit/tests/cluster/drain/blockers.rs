//! Each blocker: the plan names it, and the real cluster does behave that way.

use refit_testkit::{App, Disks, Driver, eventually};
use serde_json::{Value, json};

use super::node_pair::NodePair;
use crate::fixture::TIMEOUT;

impl NodePair<'_> {
    /// The plan's only blocker, which must have that code.
    #[track_caller]
    fn blocker(&self, flags: &str, code: &str) -> String {
        let run = self.drain(&format!("-o json {flags}"));
        let plan = run.exits(3).json();
        let [blocker] = &plan["blockers"].as_array().unwrap()[..] else { panic!("{run}") };
        assert_eq!(blocker["code"], code, "{run}");
        assert!(!self.is_cordoned(&self.old));
        format!("{} | {}", blocker["message"], blocker["fix"])
    }

    /// Cordons the old node and evicts the app's pod there, as kubectl would. Returns the reply.
    fn evict_by_hand(&self, app: &App) -> (u16, Value) {
        self.cordon(&self.old, true);
        let (name, _) = self
            .pods(app)
            .into_iter()
            .find(|(_, pod)| pod["spec"]["nodeName"] == self.old)
            .unwrap();
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        let path = format!("{}/eviction", self.path("Pod", &name));
        self.cluster.api().send("POST", &path, "application/json", Some(&eviction)).unwrap()
    }

    fn assert_stays_pending(&self, app: &App, reason: &str) {
        assert_eq!(self.evict_by_hand(app).0, 201);
        eventually(&format!("a pod that is pending for {reason}"), TIMEOUT, || {
            let pods = self.pods(app);
            pods.values()
                .any(|pod| pod["status"]["conditions"].to_string().contains(reason))
                .then_some(())
        });
    }
}

#[test]
fn no_room_says_how_much_is_missing() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let asking =
        |name, cpu| pair.app("Deployment", name, 1).resources(json!({"requests": {"cpu": cpu}}));
    let app = asking("web", "600m");
    pair.deploy_on_old(&[&app]);
    pair.deploy(&asking("filler", "700m"));
    assert!(
        pair.blocker("", "NoRoom").contains(&format!("free the missing 300m cpu on {}", pair.new))
    );
    pair.assert_stays_pending(&app, "Insufficient cpu");
}

#[test]
fn a_selector_or_affinity_that_names_the_old_nodes_pins_a_pod() {
    drain_cluster!().each(["selector", "affinity"], |pair, how| {
        let by_name = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [pair.old]}]});
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [by_name]}});
        let app = pair.app("Deployment", "web", 1).pod(match how {
            "selector" => json!({"nodeSelector": {"age": "old"}}),
            _ => json!({"affinity": {"nodeAffinity": required}}),
        });
        pair.deploy(&app);
        assert!(pair.blocker("", "Pinned").contains("stop requiring"));
        pair.assert_stays_pending(&app, "didn't match Pod's node affinity/selector");
    });
}

#[test]
fn anti_affinity_and_spread_can_leave_no_node() {
    let (selector, key) = (json!({"matchLabels": {"app": "web"}}), "kubernetes.io/hostname");
    let apart = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": key, "labelSelector": selector}]});
    let spread = json!([{"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}]);
    let mut by_revision = spread.clone();
    by_revision[0]["matchLabelKeys"] = json!(["pod-template-hash"]);
    let rules = [
        json!({"affinity": {"podAntiAffinity": apart}}),
        json!({"topologySpreadConstraints": spread}),
        json!({"topologySpreadConstraints": by_revision}),
    ];
    let cases = [
        (0, 2, "AntiAffinity", "anti-affinity rules"),
        (1, 4, "Spread", "topology spread constraints"),
        (2, 2, "Spread", "topology spread constraints"),
    ];
    drain_cluster!().each(cases, |pair, (rule, replicas, code, reason)| {
        let app = pair.app("Deployment", "web", replicas).pod(rules[rule].clone());
        pair.deploy(&app);
        pair.blocker("", code);
        pair.assert_stays_pending(&app, reason);
    });
}

#[test]
fn a_local_volume_holds_its_pod() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let disks = Disks::start(&pair, Driver::Online);
    let app = disks.mount(pair.app("StatefulSet", "db", 1), "320Mi");
    pair.deploy_on_old(&[&app]);
    assert!(pair.blocker("--allow-downtime", "Volume").contains("claim data-db-0"));
    pair.assert_stays_pending(&app, "PersistentVolume's node affinity");
}

#[test]
fn a_bare_pod_goes_only_by_force_and_for_good() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    pair.deploy_on_old(&[&pair.app("Pod", "bare", 1)]);
    assert!(pair.blocker("", "BarePod").contains("--force"));
    pair.drain("--force").exits(0).says("is removed for good");
    assert_eq!(pair.list("Pod", "").len(), 0);
}

#[test]
fn two_budgets_on_one_pod_are_both_named() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let app = pair.app("Deployment", "web", 1);
    pair.deploy_on_old(&[&app]);
    ["first", "second"]
        .into_iter()
        .for_each(|name| pair.add_budget(name, &app, json!({"maxUnavailable": 1})));
    assert!(pair.blocker("", "SeveralBudgets").contains("first and second"));
    assert_eq!(pair.evict_by_hand(&app).0, 500);
    pair.drain("--disable-eviction").exits(0);
    pair.assert_on(&app, &[&pair.new]);
}

#[test]
fn a_budget_that_can_never_allow_it_is_named() {
    drain_cluster!().each([("StatefulSet", 2), ("Deployment", 3)], |pair, (kind, needed)| {
        let app = pair.app(kind, "web", 2);
        pair.deploy_on_old(&[&app]);
        pair.add_budget("strict", &app, json!({"minAvailable": needed}));
        assert!(pair.blocker("", "DisruptionBudget").contains("poddisruptionbudget/strict"));
        assert_eq!(pair.evict_by_hand(&app).0, 429);
    });
}

#[test]
fn a_full_quota_keeps_a_replacement_from_starting_first() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let app = pair.app("Deployment", "web", 1);
    pair.deploy_on_old(&[&app]);
    pair.add("ResourceQuota", "few", json!({"spec": {"hard": {"pods": "1"}}}));
    eventually("the quota's status", TIMEOUT, || {
        (pair.cluster.api().get(&pair.path("ResourceQuota", "few"))["status"]["used"]["pods"]
            == "1")
            .then_some(())
    });
    assert!(pair.blocker("", "Quota").contains("raise pods in resourcequota/few to 2"));
    let second = pair.manifest(&pair.app("Pod", "second", 1));
    let (status, reply) = pair
        .cluster
        .api()
        .send("POST", &pair.path("Pod", ""), "application/json", Some(&second))
        .unwrap();
    assert!(status == 403 && reply.to_string().contains("exceeded quota"), "{reply}");
    pair.drain("--allow-downtime").exits(0);
    pair.assert_on(&app, &[&pair.new]);
}

#[test]
fn local_data_is_lost_only_when_allowed() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let app = pair
        .app("Deployment", "web", 1)
        .pod(json!({"volumes": [{"name": "scratch", "emptyDir": {}}]}))
        .container(json!({"volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}));
    pair.deploy_on_old(&[&app]);
    let exec = |script| pair.exec(pair.pods(&app).keys().next().unwrap(), script);
    assert_eq!(exec("touch /scratch/work; ls /scratch"), "work\n");
    assert!(pair.blocker("", "LocalData").contains("--delete-emptydir-data"));
    pair.drain("--delete-emptydir-data --ignore-daemonsets").exits(0);
    assert_eq!(exec("ls /scratch"), "");
}

/// Kubernetes itself ignores these annotations, so only the plan protects the pod.
#[test]
fn an_annotation_against_eviction_is_honoured() {
    let cases = [
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
        ("karpenter.sh/do-not-disrupt", "true"),
    ];
    drain_cluster!().each(cases, |pair, (key, value)| {
        let app = pair.app("Deployment", "web", 1).annotation(key, value);
        pair.deploy_on_old(&[&app]);
        assert!(pair.blocker("", "DoNotEvict").contains(key));
        pair.drain("--ignore-do-not-evict").exits(0);
        pair.assert_on(&app, &[&pair.new]);
    });
}
