//! What holds for any sizes, usage and bounds. `Fixture::advice` checks that each advice settles.

use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use refit_model::usage::{Doubt, DoubtKind, OomKill};
use refit_model::{Code, Field, Quantity, Resource};
use refit_planner::resize::{self, Options, Request};
use serde_json::json;

use crate::fixture::{Fixture, container, hours_ago, steady, summary, utilization, web};

#[derive(Debug, Clone)]
struct Container {
    /// In millicores and mebibytes: the requests, then how far the limits are above them.
    requests: [u32; 2],
    limits: [Option<u32>; 2],
    used: [u32; 2],
    heap: Option<u32>,
    throttled: Option<u8>,
}

#[derive(Debug, Clone)]
struct Case {
    containers: Vec<Container>,
    is_guaranteed: bool,
    days: u32,
    is_killed: bool,
    hpa: Option<(&'static str, u64)>,
    /// The memory that a quota has left.
    quota: Option<(&'static str, u32)>,
    range: Option<(&'static str, &'static str)>,
}

fn amount() -> impl Strategy<Value = u32> {
    prop_oneof![1..300_u32, 300..6000_u32]
}

prop_compose! {
    fn any_container()(
        requests in [amount(), amount()],
        limits in [(); 2].map(|()| option::weighted(0.7, prop_oneof![Just(0), amount()])),
        used in [amount(), amount()],
        heap in option::weighted(0.2, amount()),
        throttled in option::weighted(0.3, 0..=100_u8),
    ) -> Container {
        Container { requests, limits, used, heap, throttled }
    }
}

prop_compose! {
    fn any_case(most_containers: usize)(
        containers in prop::collection::vec(any_container(), 1..=most_containers),
        is_guaranteed in prop::bool::weighted(0.3),
        days in prop_oneof![0..7_u32, Just(7), Just(14)],
        is_killed in prop::bool::weighted(0.2),
        hpa in option::weighted(0.3, (prop_oneof![Just("cpu"), Just("memory")], 10..120_u64)),
        quota in option::weighted(0.3, (prop_oneof![Just("requests.memory"), Just("limits.memory")], amount())),
        range in option::weighted(0.4, (
            prop_oneof![Just("Container"), Just("Pod")],
            prop_oneof![Just("min"), Just("max"), Just("maxLimitRequestRatio")],
        )),
    ) -> Case {
        Case { containers, is_guaranteed, days, is_killed, hpa, quota, range }
    }
}

impl Case {
    fn fixture(&self) -> Fixture {
        let names = ["app", "second", "third"];
        let specs = self.containers.iter().zip(names).map(|(it, name)| {
            // A maximum gives a default limit to a container that has none.
            let above = |index: usize| match it.limits[index] {
                _ if self.is_guaranteed => Some(0),
                None if self.range.is_some() => Some(100),
                above => above,
            };
            let limit = |index: usize, unit| {
                above(index)
                    .map_or("-".to_owned(), |above| format!("{}{unit}", it.requests[index] + above))
            };
            let mut spec = container(
                name,
                &format!(
                    "{}m {}Mi {} {}",
                    it.requests[0],
                    it.requests[1],
                    limit(0, "m"),
                    limit(1, "Mi")
                ),
            );
            spec["args"] = json!(Vec::from_iter(it.heap.map(|size| format!("-Xmx{size}m"))));
            spec
        });
        let mut fixture = Fixture::with_pod_spec(&json!({"containers": specs.collect::<Vec<_>>()}));
        for (it, name) in self.containers.iter().zip(names) {
            let history = fixture.usage.container_mut(web(), name);
            *history = steady(self.days, it.used[0], it.used[1].into());
            history.days.iter_mut().for_each(|day| day.throttled_percent = it.throttled);
        }
        if let Some((resource, percent)) = self.hpa {
            fixture.add_hpa(&utilization(resource, percent));
        }
        self.add_bounds(&mut fixture);
        if !self.is_killed {
            return fixture;
        }
        // After a resize only the history knows the limit of the kill, and less evidence may give other advice.
        if self.range.is_some() {
            let limit = fixture.snapshot().pods[0].spec.get("app", Field::MemoryLimit);
            fixture.history().oom_kills.push(OomKill { at: hours_ago(2), count: 1, limit });
        }
        fixture.killed()
    }

    /// Each is one that the present pods are within.
    fn add_bounds(&self, fixture: &mut Fixture) {
        let spec = fixture.snapshot().pods[0].spec.clone();
        if let Some((key, left)) = self.quota {
            let field =
                if key == "limits.memory" { Field::MemoryLimit } else { Field::MemoryRequest };
            let used = spec.total(field).scaled(2, 1);
            let hard = used + Quantity::from_bytes(u64::from(left) << 20);
            fixture.add_quota(key, &used.to_string(), &hard.to_string());
        }
        let Some((scope, bound)) = self.range else { return };
        let fields = [Field::MemoryRequest, Field::MemoryLimit];
        let sizes: Vec<_> = match scope {
            "Pod" => vec![fields.map(|field| spec.total(field))],
            _ => spec
                .all_containers()
                .map(|it| fields.map(|field| it.resources.get(field).unwrap()))
                .collect(),
        };
        let amount = match bound {
            "min" => sizes.iter().map(|[request, _]| request.scaled(3, 4)).min(),
            "max" => sizes.iter().map(|[_, limit]| limit.scaled(5, 4)).max(),
            _ => sizes
                .iter()
                .map(|[request, limit]| limit.millis() * 1000 / request.millis() + 1)
                .max()
                .map(|it| Quantity::from_millis(it.try_into().unwrap())),
        };
        fixture.add_range(&json!({"type": scope, bound: {"memory": amount}}));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 300, max_shrink_iters: 100, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_class_is_kept_and_the_planner_accepts_the_advice(case in any_case(3)) {
        let fixture = case.fixture();
        let mut advice = fixture.advice();
        let (snapshot, workload) = (fixture.snapshot(), advice.workloads.remove(0));
        let before = &snapshot.pods[0].spec;
        prop_assert_eq!(workload.changes.applied_to(before).qos(), before.qos());

        let request = Request::new(workload.target().unwrap(), workload.changes.clone());
        let plan = resize::plan(&snapshot, &[request], Options { adjust_hpa: true, ..Options::default() });
        // A pod that lacks a limit which a quota counts takes no size, and the advice must say so.
        let is_told = |message: &str| message.ends_with("does not set") && advice.findings.warnings.iter().any(|it| it.message == message);
        let blockers: Vec<_> = plan.findings.blockers.iter().filter(|it| it.code != Code::NodeRoom && !is_told(&it.message)).collect();
        prop_assert!(blockers.is_empty(), "{blockers:?}{}", summary(&workload));
    }

    #[test]
    fn more_use_never_gives_less(case in any_case(1), more in [amount(), amount()]) {
        let case = Case { hpa: None, quota: None, range: None, ..case };
        let mut busier = case.clone();
        for (used, more) in busier.containers[0].used.iter_mut().zip(more) {
            *used += more / 4;
        }
        let (less, more) = (case.fixture().app(), busier.fixture().app());
        for field in Field::ALL {
            let [from, to] = [&less, &more].map(|it| it.advised.get(field).unwrap_or_default());
            prop_assert!(to >= from, "{field}: {from}, then {to}");
        }
    }

    #[test]
    fn nothing_shrinks_in_doubt_and_no_memory_on_short_history(case in any_case(3), is_in_doubt: bool) {
        let mut fixture = Case { days: if is_in_doubt { case.days } else { case.days % 7 }, ..case }.fixture();
        fixture.usage.doubts.extend(is_in_doubt.then(|| Doubt::new(DoubtKind::Partial, "a store is down")));
        for container in fixture.advice().workloads.remove(0).containers {
            for field in Field::ALL.into_iter().filter(|it| is_in_doubt || it.resource() == Resource::Memory) {
                prop_assert!(container.advised.get(field) >= container.present.get(field), "{container:#?}");
            }
        }
    }
}
