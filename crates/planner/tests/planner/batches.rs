//! Many resizes as one batch, and several pools one after another.

use refit_model::plan::{Findings, Plan, Task};
use refit_model::resize::{self, Sizes};
use refit_model::{Change, Field, Kind};
use refit_planner::Target;
use refit_planner::pool::{PoolStep, plan_steps};
use refit_planner::resize::{
    Amount, Options, Request, assume, leave_out, plan_in_waves, undo, unsuited_to_a_batch,
};
use serde_json::{Value, json};

use crate::draining::{moves, with_nodes};
use crate::fixture::{ALLOW_RESTART, Fixture, actions, asking, assert_works, codes, parse_amounts};
use crate::pools::aks_pool;

const SOAKED: Options = Options {
    allow_restart: false,
    make_room: true,
    adjust_hpa: true,
    canary: Some(1),
    soak_seconds: 60,
    ..ALLOW_RESTART
};

/// Each is like `shop/web requests.cpu=1`, for a StatefulSet.
fn requests(wishes: &[&str]) -> Vec<Request> {
    let request = |wish: &&str| {
        let (name, amounts) = wish.split_once(' ').unwrap();
        let (namespace, name) = name.split_once('/').unwrap();
        let sizes = parse_amounts(amounts).into_iter().map(|(field, amount)| match amount {
            Amount::To(amount) => ("app", field, Some(amount)),
            relative => panic!("{relative}"),
        });
        let target =
            Target { kind: Kind::StatefulSet, namespace: namespace.into(), name: name.into() };
        Request::new(target, sizes.collect())
    };
    wishes.iter().map(request).collect()
}

fn batch(fixture: &Fixture, wishes: &[&str], options: Options) -> Plan {
    fixture.checked(plan_in_waves(&fixture.snapshot(), &requests(wishes), options))
}

/// Each operation, like `0 shop: resize statefulset/web`.
fn waves(plan: &Plan) -> Vec<String> {
    let each = plan.operations.iter().map(|operation| {
        let tasks: Vec<_> = operation.tasks.iter().map(|task| task.summary()).collect();
        format!("{} {}: {}", operation.wave.unwrap(), operation.namespace, tasks.join(", "))
    });
    each.collect()
}

fn add_in(fixture: &mut Fixture, namespace: &str, name: &str, spec: &Value) {
    let first = fixture.objects.len();
    fixture.add_workload(name, spec, &["n"]);
    fixture.objects[first..]
        .iter_mut()
        .for_each(|it| it["metadata"]["namespace"] = namespace.into());
}

fn sized(cpu: &str, memory: &str) -> Value {
    json!({"containers": [{"name": "app", "resources": {"requests": {"cpu": cpu, "memory": memory}}}]})
}

fn resize_tasks(plan: &Plan) -> Vec<&resize::Task> {
    let tasks = plan.operations.iter().flat_map(|operation| &operation.tasks);
    tasks.filter_map(|task| if let Task::Resize(task) = task { Some(task) } else { None }).collect()
}

#[test]
fn every_namespace_shrinks_before_any_grows() {
    let mut fixture = with_nodes(&["n"]);
    for (namespace, name, cpu) in
        [("a", "up", "100m"), ("a", "down", "900m"), ("b", "up", "100m"), ("b", "down", "900m")]
    {
        add_in(&mut fixture, namespace, name, &asking(cpu, json!({})));
    }
    let wishes = [
        "a/up requests.cpu=1500m",
        "a/down requests.cpu=100m",
        "b/up requests.cpu=300m",
        "b/down requests.cpu=100m",
    ];
    let plan = batch(&fixture, &wishes, SOAKED);
    assert_works(&plan);
    let expected = [
        "0 a: resize statefulset/down",
        "0 b: resize statefulset/down",
        "1 a: resize statefulset/up",
        "1 b: resize statefulset/up",
    ];
    assert_eq!(waves(&plan), expected);
}

/// The node is full, and each needs what the other has too much of.
fn crossed() -> (Fixture, [&'static str; 2]) {
    let mut fixture = with_nodes(&["n"]);
    add_in(&mut fixture, "shop", "x", &sized("1900m", "1Gi"));
    add_in(&mut fixture, "shop", "y", &sized("100m", "3Gi"));
    (
        fixture,
        [
            "shop/x requests.cpu=100m requests.memory=3Gi",
            "shop/y requests.cpu=1900m requests.memory=1Gi",
        ],
    )
}

#[test]
fn a_workload_is_resized_in_two_halves_only_if_another_needs_what_it_frees() {
    let (mut fixture, wishes) = crossed();
    let plan = batch(&fixture, &wishes, SOAKED);
    assert_works(&plan);
    let templates: Vec<_> =
        resize_tasks(&plan).iter().map(|task| task.template().unwrap()).collect();
    assert_eq!(templates[0].to.describe(), "app: cpu request 100m");
    assert_eq!(templates[1].to.describe(), "app: memory request 1Gi");
    // The second half must know the template as the first will have left it.
    assert_eq!(templates[2].from.describe(), "app: cpu request 100m, memory request 1Gi");
    fixture.object("x")["spec"]["template"]["spec"] = sized("100m", "1Gi");
    assert_eq!(templates[2].foreign_edit(&fixture.snapshot().workloads[0].spec.template), None);

    let (mut fixture, _) = crossed();
    fixture.object("n")["status"]["allocatable"] =
        json!({"cpu": "8", "memory": "16Gi", "pods": "9"});
    assert_eq!(
        waves(&batch(&fixture, &wishes, SOAKED)),
        ["0 shop: resize statefulset/x, resize statefulset/y"]
    );
}

#[test]
fn both_halves_are_undone_as_one() {
    let (fixture, wishes) = crossed();
    let (plan, mut after) = (batch(&fixture, &wishes, SOAKED), fixture.snapshot());
    assume(&mut after, &requests(&wishes));
    let mut findings = Findings::default();
    let back = undo(&after, "shop", &resize_tasks(&plan), &mut findings);
    assert_eq!((back.len(), codes(&findings.blockers)), (2, vec![]));
    assert_works(&plan_in_waves(&after, &back, Options::default()));
    assume(&mut after, &back);
    for (now, before) in after.pods.iter().zip(fixture.snapshot().pods.iter()) {
        assert_eq!(Sizes::all_in(&now.spec), Sizes::all_in(&before.spec));
    }
}

#[test]
fn a_quota_counts_what_the_shrinks_have_freed() {
    let mut fixture = with_nodes(&["n"]);
    add_in(&mut fixture, "shop", "x", &asking("900m", json!({})));
    add_in(&mut fixture, "shop", "y", &asking("100m", json!({})));
    let quota = json!({"spec": {"hard": {"cpu": "1"}}, "status": {"used": {"cpu": "1"}}});
    fixture.add(Kind::ResourceQuota, "team", quota);
    assert_works(&batch(
        &fixture,
        &["shop/y requests.cpu=900m", "shop/x requests.cpu=100m"],
        SOAKED,
    ));
    let over = batch(&fixture, &["shop/y requests.cpu=901m", "shop/x requests.cpu=100m"], SOAKED);
    assert_eq!(codes(&over.findings.blockers), ["Quota"]);
}

#[test]
fn fifty_workloads_share_a_soak_and_a_rollout_shares_nothing() {
    let mut fixture = with_nodes(&["n"]);
    let mut wishes = vec!["shop/rolls requests.cpu=10m".to_owned()];
    add_in(&mut fixture, "shop", "rolls", &json!({"containers": [{"name": "app"}]}));
    for number in 0..60 {
        add_in(&mut fixture, "shop", &format!("w{number}"), &asking("10m", json!({})));
        wishes.push(format!("shop/w{number} requests.cpu=20m"));
    }
    let wishes: Vec<_> = wishes.iter().map(String::as_str).collect();
    let plan = batch(&fixture, &wishes, Options { allow_restart: true, ..SOAKED });
    assert_works(&plan);
    let sizes: Vec<_> =
        plan.operations.iter().map(|it| (it.wave.unwrap(), it.tasks.len())).collect();
    assert_eq!(sizes, [(0, 50), (1, 10), (2, 1)]);
    assert!(codes(&plan.findings.warnings).contains(&"CanaryNeedsInPlace"));
}

#[test]
fn room_is_made_after_the_shrinks_and_given_up_before_the_nodes_change() {
    let mut fixture = with_nodes(&["n", "spare"]);
    add_in(&mut fixture, "shop", "up", &asking("200m", json!({})));
    add_in(&mut fixture, "shop", "down", &asking("600m", json!({})));
    fixture.add_deployment("large", &asking("900m", json!({})), &["n"]);
    fixture.add_deployment("small", &asking("300m", json!({})), &["n"]);
    let mut plan =
        batch(&fixture, &["shop/up requests.cpu=1", "shop/down requests.cpu=100m"], SOAKED);
    assert_works(&plan);
    assert!(matches!(&moves(&plan)[..], [only] if only.starts_with("small")), "{:?}", moves(&plan));

    let (pool, inventory) = aks_pool(|_| {});
    let grow = PoolStep::Grow { name: "default".into(), count: 3, bounds: None };
    plan.then(plan_steps(&pool.cluster(), &inventory, &[grow], &<_>::default()).unwrap().remove(0));
    let mut order = actions(&plan);
    order.retain(|action| ["resizePods", "movePods", "uncordon", "growPool"].contains(action));
    assert_eq!(order, ["resizePods", "movePods", "resizePods", "uncordon", "growPool"]);
}

#[test]
fn what_is_blocked_takes_no_room_from_the_others() {
    let mut fixture = with_nodes(&["n"]);
    add_in(&mut fixture, "shop", "greedy", &asking("100m", json!({})));
    add_in(&mut fixture, "shop", "modest", &asking("100m", json!({})));
    let (snapshot, options) = (fixture.snapshot(), Options { make_room: false, ..SOAKED });
    let mut wanted = requests(&["shop/greedy requests.cpu=1950m", "shop/modest requests.cpu=200m"]);
    let blockers = plan_in_waves(&snapshot, &wanted, options).findings.blockers;
    let left_out = leave_out(&snapshot, &mut wanted, &blockers);
    assert_eq!((left_out.len(), &*left_out[0].object.name), (1, "greedy"));
    let plan = fixture.checked(plan_in_waves(&snapshot, &wanted, options));
    assert_eq!(waves(&plan), ["0 shop: resize statefulset/modest"]);
}

#[test]
fn a_crash_loop_is_left_out_unless_it_gets_more_memory() {
    let mut fixture = Fixture::new(&crate::fixture::burstable());
    let killed = json!({"name": "app", "restartCount": 3, "lastState": {"terminated": {"reason": "OOMKilled"}}});
    fixture.object("web-0")["status"] = json!({"containerStatuses": [killed]});
    let unsuited = |wish| {
        let found = unsuited_to_a_batch(&fixture.snapshot(), &requests(&[wish]), SOAKED);
        found.iter().map(|it| it.code.to_string()).collect::<Vec<_>>()
    };
    assert_eq!(unsuited("shop/web requests.cpu=50m"), ["CrashLoop"]);
    let rescue = "shop/web requests.cpu=50m limits.memory=512Mi";
    assert!(unsuited(rescue).is_empty());
    let plan = batch(&fixture, &[rescue], SOAKED);
    assert_eq!((plan.operations.len(), actions(&plan).last()), (1, Some(&"confirmRecovery")));
    assert!(resize_tasks(&plan)[0].template().unwrap().to.has("app", Field::MemoryLimit));
}

#[test]
fn a_pool_shrinks_onto_the_nodes_that_an_earlier_step_adds() {
    let (mut fixture, inventory) = aks_pool(|_| {});
    fixture.add_deployment("web", &asking("3", json!({})), &["a", "a", "b"]);
    let shrink = PoolStep::Shrink { name: "default".into(), count: 1, bounds: None };
    let (name, like, size) = ("extra".into(), "default".into(), "Standard_D4s_v5".into());
    let steps = [PoolStep::Add { name, like, size, count: 1, bounds: None }, shrink];
    let plan = |steps: &[PoolStep]| {
        let mut whole = Plan::default();
        let plans = plan_steps(&fixture.cluster(), &inventory, steps, &<_>::default()).unwrap();
        plans.into_iter().for_each(|plan| whole.then(plan));
        fixture.checked(whole)
    };
    assert_eq!(codes(&plan(&steps[1..]).findings.blockers), ["NoRoom"]);
    let both = plan(&steps);
    assert_eq!(codes(&both.findings.blockers), [""; 0]);
    let Some(Change::Drain(drain)) = both.changes.last() else { panic!("{both:?}") };
    assert_eq!(drain.pods[0].node.as_deref(), Some("extra-new-1"));
}
