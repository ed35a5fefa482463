//! Taking an old pod out of its Services, and what must hold while it is out.

use std::sync::{Arc, Mutex};
use std::thread;

use refit_testkit::{App, Exchange, eventually, refusal};
use serde_json::{Value, json};

use super::node_pair::NodePair;
use crate::fixture::{Refit, TIMEOUT};
use crate::intercept::{before_writing, refit_behind};

impl NodePair<'_> {
    /// A web server on the old node, with its Service. Returns it with its pod's name.
    fn serve(&self, name: &str) -> (App, String) {
        let app = self.app("Deployment", name, 1).web_server();
        self.deploy_on_old(&[&app]);
        self.add("Service", name, app.service());
        let pod = self.pods(&app).into_keys().next().unwrap();
        (app, pod)
    }

    fn is_in_service(&self, pod: &str) -> bool {
        self.pod(pod).is_some_and(|pod| pod["metadata"]["labels"]["app"].is_string())
    }

    fn budget_status(&self, name: &str) -> [Value; 2] {
        let mut budget = self.cluster.api().get(&self.path("PodDisruptionBudget", name));
        ["currentHealthy", "disruptionsAllowed"].map(|field| budget["status"][field].take())
    }
}

#[test]
fn labels_stay_if_a_network_policy_selects_by_them_or_might() {
    let cases = [
        ("none", "out of its Services"),
        ("planned", "selects it by label app"),
        ("created after the plan", "stayed in its Services until evicted"),
        ("unreadable", "networkpolicies could not be listed"),
    ];
    drain_cluster!().each(cases, |pair, (case, expected)| {
        let (app, pod) = pair.serve("web");
        let (api, pod) = (pair.cluster.api().clone(), pair.path("Pod", &pod));
        let policies =
            format!("/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies", pair.name);
        let add_policy = {
            let (api, spec) =
                (api.clone(), json!({"podSelector": {"matchLabels": {"app": "web"}}}));
            move || _ = api.create(&policies, &json!({"metadata": {"name": "web"}, "spec": spec}))
        };
        if case == "planned" {
            add_policy();
        }
        let (late, label) = (before_writing("/nodes/", add_policy), Arc::new(Mutex::new(None)));
        let at_eviction = Arc::clone(&label);
        let command = format!("drain {} --yes --deregistration-delay 3s", pair.old);
        let run = refit_behind(pair, &command, move |request: &Exchange| {
            if request.is_write() && request.path.ends_with("/eviction") {
                *at_eviction.lock().unwrap() =
                    Some(api.get(&pod)["metadata"]["labels"]["app"].take());
            }
            match case {
                "created after the plan" => late(request),
                "unreadable" if request.path.ends_with("/networkpolicies") => {
                    Some(refusal(403, "networkpolicies is forbidden"))
                }
                _ => None,
            }
        });
        run.exits(0).says(expected);
        if case != "none" {
            run.says("waiting 3s for new endpoints to be in use");
        }
        assert_eq!(*label.lock().unwrap(), Some(json!((case != "none").then_some("web"))));
        pair.assert_on(&app, &[&pair.new]);
    });
}

/// With the empty selector, a pod goes on counting after it has left its Service.
#[test]
fn two_pods_do_not_share_a_budgets_last_disruption() {
    let by_app = json!([{"key": "app", "operator": "In", "values": ["a", "b"]}]);
    drain_cluster!().each([json!({"matchExpressions": by_app}), json!({})], |pair, selector| {
        let pods = ["a", "b"].map(|name| pair.serve(name).1);
        let spec = json!({"minAvailable": 2, "selector": selector});
        pair.add("PodDisruptionBudget", "both", json!({"spec": spec}));
        let require = |count: usize| {
            let (api, path) =
                (pair.cluster.api().clone(), pair.path("PodDisruptionBudget", "both"));
            move || _ = api.merge_patch(&path, &json!({"spec": {"minAvailable": count}}))
        };
        let command = format!("drain {} --yes --deregistration-delay 2s", pair.old);
        thread::scope(|scope| {
            // The two replacements then leave room for one old pod to go.
            let drain =
                scope.spawn(|| refit_behind(pair, &command, before_writing("/nodes/", require(3))));
            let fewest = std::cell::Cell::new(2);
            eventually("one pod to go, and the budget to count the rest", TIMEOUT, || {
                let serving = pods.iter().filter(|pod| pair.is_in_service(pod)).count();
                fewest.set(fewest.get().min(serving));
                (pods.iter().any(|pod| pair.pod(pod).is_none())
                    && (fewest.get() == 0 || pair.budget_status("both") == [3, 0]))
                .then_some(())
            });
            require(2)();
            drain.join().unwrap().exits(0);
            assert_eq!(fewest.get(), 1);
        });
        eventually("the budget to be true", TIMEOUT, || {
            (pair.budget_status("both") == [2, 0]).then_some(())
        });
    });
}

#[test]
fn a_budget_does_not_count_a_pod_that_has_left_it() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let (app, _) = pair.serve("web");
    pair.add_budget("web", &app, json!({"minAvailable": 1}));
    pair.drain("--deregistration-delay 1s").exits(0);
    assert_eq!(pair.budget_status("web"), [1, 0]);
    pair.assert_on(&app, &[&pair.new]);
}

#[test]
fn a_pod_returns_to_its_services_if_its_replacement_is_lost() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let (app, pod) = pair.serve("web");
    let drain = pair.start(&format!("drain {} --yes --deregistration-delay 20s", pair.old));
    eventually("the pod to leave", TIMEOUT, || (!pair.is_in_service(&pod)).then_some(()));
    let replacement = pair.pods(&app).into_keys().next().unwrap();
    pair.cluster.api().delete(&pair.path("Pod", &replacement));
    drain.finish().exits(0).says("back in its Services");
    pair.assert_on(&app, &[&pair.new]);
}

#[test]
fn a_drain_whose_old_pod_vanishes_still_waits_for_the_replacement() {
    drain_cluster!().each(["/nodes/", "/events"], |pair, moment| {
        let (app, pod) = pair.serve("web");
        let (api, pod) = (pair.cluster.api().clone(), pair.path("Pod", &pod));
        let delete =
            before_writing("/", move || api.delete(&format!("{pod}?gracePeriodSeconds=0")));
        // The Event in the pod's namespace comes once the journal has the pod.
        let part =
            if moment == "/events" { format!("{}/events", pair.name) } else { moment.into() };
        let drain = format!("drain {} --yes", pair.old);
        refit_behind(pair, &drain, move |request| {
            request.path.contains(&part).then(|| delete(request))?
        })
        .exits(0);
        let [replacement] = &pair.list("Pod", "")[..] else { panic!("there is not one pod") };
        assert_eq!(replacement["status"]["containerStatuses"][0]["ready"], true);
        pair.assert_on(&app, &[&pair.new]);
    });
}

#[test]
fn a_pod_stays_in_a_service_that_has_no_other_endpoint() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let (app, pod) = pair.serve("web");
    pair.kubectl(&format!("label pod {pod} role=leader"), "");
    let mut leader = app.service();
    leader["spec"]["selector"] = json!({"role": "leader"});
    pair.add("Service", "leader", leader);
    pair.drain("--deregistration-delay 1s").exits(0).says("Service leader has no other endpoint");
    pair.assert_on(&app, &[&pair.new]);
}

#[test]
fn a_scale_down_during_a_stop_first_move_is_not_waited_out() {
    drain_cluster!().each(["StatefulSet", "ReplicaSet"], |pair, kind| {
        let app = pair.app(kind, "db", 3);
        pair.deploy_on_old(&[&app]);
        pair.add_budget("db", &app, json!({"maxUnavailable": 1}));
        let (api, path) = (pair.cluster.api().clone(), pair.path(kind, "db"));
        let scale_down = move || _ = api.merge_patch(&path, &json!({"spec": {"replicas": 2}}));
        let command = format!("drain {} --yes --timeout 3m", pair.old);
        refit_behind(pair, &command, before_writing("/eviction", scale_down)).exits(0);
        let pods = pair.pods(&app);
        assert!(pods.len() == 2 && pods.values().all(|pod| pod["spec"]["nodeName"] == *pair.new));
    });
}
