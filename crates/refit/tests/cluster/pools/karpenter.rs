//! A NodePool's change of instance types, beside a stand-in for Karpenter that would replace any
//! drifted or empty node at once.

use std::collections::BTreeSet;
use std::time::Duration;

use refit_testkit::{
    App, Cluster, Exchange, Karpenter, Namespace, Traffic, eventually, is_exhaustive, seed,
};
use serde_json::{Value, json};

use super::crashes::identity;
use crate::fixture::Refit;
use crate::intercept::delete_system_lease;
use crate::kill::{killed_on, killed_when};
use crate::run::signal;

const TIMEOUT: Duration = Duration::from_mins(4);
const TYPES: &str = "/template/spec/requirements/1/values";

struct Fixture<'a> {
    here: Namespace<'a>,
    karpenter: Karpenter,
    app: App,
    /// The NodePool's, before any migration.
    spec: Value,
}

impl<'a> Fixture<'a> {
    /// The NodePool has the namespace's name, and one pod for each node.
    fn new(cluster: &'a Cluster, count: usize, changes: Value) -> Self {
        let here = Namespace::create(cluster);
        let karpenter = Karpenter::start(cluster, &here.name, count, changes);
        let on_demand =
            json!({"karpenter.sh/nodepool": here.name, "karpenter.sh/capacity-type": "on-demand"});
        let app = App::new("Deployment", "web").replicas(count).web_server();
        let app = app.pod(json!({"nodeSelector": on_demand}));
        here.deploy(&app);
        karpenter.begin_disrupting();
        let spec = cluster.api().get(&karpenter.path())["spec"].take();
        Self { here, karpenter, app, spec }
    }

    fn migration(&self, size: &str) -> String {
        format!("migrate {} --to-size {size} --yes", self.here.name)
    }

    fn node_pool(&self) -> Value {
        self.here.cluster.api().get(&self.karpenter.path())
    }

    /// This test's own, as the cluster is shared.
    fn operation(&self) -> Option<Value> {
        let status = self.here.refit("status -o json").exits(0).json();
        let named = format!("nodepool/{} ", self.here.name);
        let is_own = |it: &&Value| it["summary"].as_str().unwrap().contains(&named);
        status["operations"].as_array().unwrap().iter().rfind(is_own).cloned()
    }

    /// Kills a migration once it has created a NodeClaim, and returns its ID.
    fn abandon(&self) -> String {
        killed_on(&self.here, &self.migration("m5.large"), |write| {
            write.path.contains("/nodeclaims")
        });
        let id = self.operation().unwrap()["id"].as_str().unwrap().to_owned();
        delete_system_lease(self.here.cluster, &id);
        id
    }

    /// The NodePool is as it was but for its type, and Karpenter has had no part in the change.
    #[track_caller]
    fn assert_has(&self, size: &str, count: usize) {
        let (node_pool, mut expected) = (self.node_pool(), self.spec.clone());
        *expected.pointer_mut(TYPES).unwrap() = json!([size]);
        assert_eq!(node_pool["spec"], expected);
        assert!(!node_pool["metadata"].to_string().contains("refit.dev"), "{node_pool}");
        assert_eq!((self.karpenter.disrupted(), self.karpenter.lost_pods()), (vec![], vec![]));
        self.here.await_ready(&self.app);
        let claims = self.karpenter.claims();
        assert_eq!(claims.len(), count, "{claims:?}");
        for (name, claim) in claims {
            assert_eq!(claim["metadata"]["labels"]["node.kubernetes.io/instance-type"], size);
            assert_eq!(claim["metadata"]["annotations"]["karpenter.sh/nodepool-hash"], "1");
            let node = self.here.cluster.api().get(&format!("/api/v1/nodes/{name}"));
            assert_ne!(node["spec"]["unschedulable"], true, "{name} is cordoned");
            let annotations = node["metadata"]["annotations"].to_string();
            assert!(!annotations.contains("refit.dev") && !annotations.contains("do-not-disrupt"));
        }
    }
}

impl Drop for Fixture<'_> {
    fn drop(&mut self) {
        self.here.kubectl("delete deployments --all", "");
    }
}

#[test]
fn a_kill_after_each_write_fails_no_request_and_launches_one_node() {
    let cluster = elastic_cluster!();
    let fixture = Fixture::new(&cluster, 1, json!({}));
    let traffic = Traffic::start(&fixture.here, &fixture.app);
    let (mut rng, mut seen) = (fastrand::Rng::with_seed(seed()), BTreeSet::new());
    loop {
        let command = match fixture.operation() {
            Some(operation) if operation["phase"] == "done" => break,
            Some(operation) => {
                let id = operation["id"].as_str().unwrap();
                delete_system_lease(&cluster, id);
                format!("resume {id} --yes")
            }
            None => fixture.migration("m5.large"),
        };
        let new_writes = if is_exhaustive() { 1 } else { rng.usize(1..=6) };
        let earlier = seen.clone();
        let is_due = move |writes: &[Exchange]| {
            writes.iter().filter_map(identity).filter(|it| !earlier.contains(it)).count()
                >= new_writes
        };
        let (run, writes) = killed_when(&cluster, is_due, |kubeconfig, _| {
            fixture.here.start_as(kubeconfig, &command, "")
        });
        seen.extend(writes.iter().filter_map(identity));
        assert!(run.code.is_none() || (run.code == Some(0) && new_writes > 1), "{run}");
        assert!(seen.len() < 100, "it does not end: {run}");
    }
    traffic.stop().assert_all_served(50);
    assert!(seen.len() >= 15, "only {} writes were seen", seen.len());
    assert_eq!(fixture.karpenter.launched().len(), 1);
    fixture.assert_has("m5.large", 1);
}

#[test]
fn tight_limits_are_kept_by_moving_in_turns() {
    let cluster = elastic_cluster!();
    let changes = json!({"limits": {"nodes": 3}, "disruption": {"consolidateAfter": "Never"}});
    let fixture = Fixture::new(&cluster, 2, changes);
    let traffic = Traffic::start(&fixture.here, &fixture.app);
    fixture.here.refit(&fixture.migration("m5.large")).exits(0).says("2 turns").says("Done.");
    traffic.stop().assert_all_served(50);
    assert_eq!(fixture.karpenter.most_nodes(), 3);
    fixture.assert_has("m5.large", 2);

    let snapshot = fixture.here.refit("snapshot --no-kubelets").exits(0).json();
    let is_own =
        |it: &Value| it["kind"] == "NodePool" && it["metadata"]["name"] == fixture.here.name;
    assert!(snapshot["items"].as_array().unwrap().iter().any(is_own));
    fixture.here.refit("pool list --no-cloud").exits(0).says("nodes=3");
    let node = fixture.karpenter.claims().into_keys().next().unwrap();
    fixture.here.refit(&format!("explain node/{node}")).exits(0).says("consolidateAfter: Never");
}

#[test]
fn a_failure_an_interrupt_and_an_abort_restore_the_types_and_the_budgets() {
    let cluster = elastic_cluster!();
    let fixture = Fixture::new(&cluster, 1, json!({}));
    let containers = fixture.here.container_ids(&fixture.app);

    let out_of_stock = fixture.here.refit(&fixture.migration("m6i.large"));
    out_of_stock.exits(1).says("Rolled back:").says("insufficient capacity");
    fixture.assert_has("m4.large", 1);

    let running = fixture.here.start_as(cluster.kubeconfig(), &fixture.migration("m5.large"), "");
    eventually("a launch", TIMEOUT, || fixture.karpenter.launched().pop());
    signal("INT", running.id());
    running.finish().exits(1).says("Rolled back:");
    fixture.assert_has("m4.large", 1);
    assert_eq!(fixture.here.container_ids(&fixture.app), containers);

    // This time the pod has moved, so it must move back.
    let traffic = Traffic::start(&fixture.here, &fixture.app);
    killed_on(&fixture.here, &fixture.migration("m5.large"), |it| it.path.contains("/eviction"));
    let id = fixture.operation().unwrap()["id"].as_str().unwrap().to_owned();
    delete_system_lease(&cluster, &id);
    fixture.here.refit(&format!("abort {id} --yes")).exits(0);
    traffic.stop().assert_all_served(50);
    fixture.assert_has("m4.large", 1);
}

#[test]
fn an_abandoned_hold_is_shown_and_lapses_and_is_released_without_its_journal() {
    let cluster = elastic_cluster!();
    let fixture = Fixture::new(&cluster, 1, json!({"disruption": {"consolidateAfter": "Never"}}));
    let id = fixture.abandon();
    fixture.here.refit("status").exits(0).says("cut off").says("budgets held at zero until");
    fixture.here.refit(&fixture.migration("m5.large")).exits(3).says(&id);
    let old = format!("{}-old1", fixture.here.name);
    eventually("the hold to be the reason", TIMEOUT, || {
        let run = fixture.here.refit(&format!("explain node/{old} -o json"));
        let node = &run.json()["nodes"][0];
        let is_held = node["reasons"][0]["code"] == "NodePoolBudget";
        (is_held && node["karpenter"]["disruption"] == "Drifted").then_some(())
    });
    assert_eq!(fixture.karpenter.disrupted(), [""; 0]);

    fixture.karpenter.advance_clock(3);
    let disrupted =
        eventually("the hold to lapse", TIMEOUT, || fixture.karpenter.disrupted().pop());
    assert_eq!(disrupted, old);

    cluster.api().delete(&format!("/api/v1/namespaces/refit-system/configmaps/refit-{id}"));
    fixture.here.refit("status").exits(0).says(&format!("refit abort {id}"));
    fixture.here.refit(&format!("abort {id} --yes")).exits(0);
    assert_eq!(fixture.node_pool()["spec"]["disruption"], fixture.spec["disruption"]);
}

#[test]
fn a_sync_that_reverts_the_node_pool_rolls_the_migration_back() {
    let cluster = elastic_cluster!();
    let fixture = Fixture::new(&cluster, 1, json!({"disruption": {"consolidateAfter": "Never"}}));
    let id = fixture.abandon();
    let template = json!({"spec": {"template": fixture.spec["template"]}});
    cluster.api().merge_patch(&fixture.karpenter.path(), &template);
    fixture.here.refit(&format!("resume {id} --yes")).exits(1).says("Argo CD or Flux");
    fixture.assert_has("m4.large", 1);
}
