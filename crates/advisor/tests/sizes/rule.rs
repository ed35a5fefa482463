//! The rule for one container.

use refit_advisor::sizes::{Reason, Risk};
use refit_model::Code;
use refit_model::Resource::{Cpu, Memory};
use refit_model::redact::redact;
use refit_model::snapshot::MemoryUse;
use refit_model::usage::{Doubt, DoubtKind, OomKill, PastSize, Reading, Source, Startup};
use refit_model::{Field, Quantity};
use serde_json::{Value, json};

use crate::fixture::{Fixture, PODS, container, day, hours_ago, steady, warnings};

const OVERSIZED: &str = "2 4Gi 4 8Gi";

fn amount(text: &str) -> Option<Quantity> {
    text.parse().ok()
}

#[test]
fn sizes_follow_use() {
    for (present, millicores, mebibytes, advised) in [
        (OVERSIZED, 250, 400, "280m 448Mi 4 800Mi"),
        ("100m 128Mi 200m 512Mi", 1000, 480, "1100m 544Mi 1650m 960Mi"),
        ("2 4Gi - -", 0, 3, "10m 32Mi - -"),
        ("100m - - -", 250, 400, "280m 448Mi - -"),
        ("4 8Gi 4 8Gi", 250, 400, "420m 608Mi 420m 608Mi"),
        ("4 8Gi 4 8Gi", 5, 400, "250m 608Mi 250m 608Mi"),
        ("270m 470Mi 1 4Gi", 250, 400, "270m 470Mi 1 4Gi"),
    ] {
        assert_eq!(
            Fixture::new(present).using(millicores, mebibytes).advised(),
            advised,
            "{present}"
        );
    }
}

#[test]
fn the_json_has_full_sizes_and_the_evidence() {
    let advice = json!(Fixture::new(OVERSIZED).using(250, 400).advice());
    let (workload, app) = (&advice["workloads"][0], &advice["workloads"][0]["containers"][0]);
    assert_eq!(
        [&workload["namespace"], &workload["object"]["name"], &app["name"]],
        ["shop", "web", "app"]
    );
    assert_eq!(app["requests"], json!({"cpu": "280m", "memory": "448Mi"}));
    assert_eq!(app["limits"], json!({"cpu": "4", "memory": "800Mi"}));
    assert_eq!(app["present"]["requests"], json!({"cpu": "2", "memory": "4Gi"}));
    assert_eq!(app["evidence"]["days"], 14.0);
}

#[test]
fn one_busy_day_a_week_or_one_busy_pod_sets_the_size() {
    let mut weekly = Fixture::new(OVERSIZED).using(100, 200);
    for ago in [3, 10] {
        weekly.history().days[ago as usize] = day(ago, 1000, 1000);
    }
    assert_eq!(weekly.advised(), "1100m 1152Mi 4 2Gi");

    let mut led = Fixture::new(OVERSIZED).using(100, 200);
    led.history().days.iter_mut().for_each(|day| day.busiest_pod = amount("1"));
    assert_eq!(led.app().advised.requests.cpu, amount("1100m"));
}

#[test]
fn a_version_from_this_morning_counts_and_an_old_spike_does_not() {
    for (ago, advised) in [(0, "1100m"), (5, "120m")] {
        let mut fixture = Fixture::new(OVERSIZED).using(100, 200);
        fixture.history().days[ago].cpu.add(1000, 100);
        assert_eq!(fixture.app().advised.requests.cpu, amount(advised));
    }
}

#[test]
fn short_history_never_shrinks_memory() {
    for (present, days, advised) in [
        (OVERSIZED, 6, "560m 4Gi 4 8Gi"),
        (OVERSIZED, 7, "280m 448Mi 4 800Mi"),
        ("4 8Gi 4 8Gi", 6, "4 8Gi 4 8Gi"),
        ("100m 128Mi - 420Mi", 1, "280m 448Mi - 800Mi"),
    ] {
        let mut fixture = Fixture::new(present);
        *fixture.history() = steady(days, 250, 400);
        fixture.history().days[0].seen_seconds -= 300;
        assert_eq!(fixture.advised(), advised, "{days} days");
    }

    let mut with_gaps = Fixture::new(OVERSIZED).using(250, 400);
    with_gaps.history().days.iter_mut().for_each(|day| day.seen_seconds = 3600);
    assert_eq!(with_gaps.advised(), OVERSIZED);
    assert!(with_gaps.app().has_reason(Memory, Reason::ShortHistory));
}

#[test]
fn doubtful_history_only_grows_and_another_clusters_does_nothing() {
    for (kind, advised) in
        [(DoubtKind::Partial, "280m 4Gi - 8Gi"), (DoubtKind::OtherCluster, "100m 4Gi - 8Gi")]
    {
        let mut fixture = Fixture::new("100m 4Gi - 8Gi").using(250, 400);
        fixture.usage.doubts.push(Doubt::new(kind, "it is odd"));
        assert_eq!(fixture.advised(), advised);
        assert_eq!(fixture.advice().findings.unknowns[0].code, Code::UsageInDoubt);
    }
}

#[test]
fn one_reading_finds_only_what_is_too_small() {
    let reading = |cpu, memory| Some(Reading { cpu: amount(cpu), memory: amount(memory) });
    for (latest, vpa_target, advised) in [
        (reading("10m", "400Mi"), None, "1 448Mi - -"),
        (None, reading("50m", "460Mi"), "1 448Mi - -"),
        (reading("10m", "20Mi"), reading("25m", "262144k"), "1 64Mi - -"),
    ] {
        let mut fixture = Fixture::new("1 64Mi - -");
        fixture.usage.source = Source::Cluster;
        (fixture.history().latest, fixture.history().vpa_target) = (latest, vpa_target);
        assert_eq!(fixture.advised(), advised);
        assert!(fixture.app().has_reason(Cpu, Reason::NoHistory));
    }
}

#[test]
fn an_oom_kill_means_more_than_the_limit() {
    let with_no_usage = Fixture::new("100m 128Mi - 256Mi").killed();
    assert_eq!(with_no_usage.advised(), "100m 288Mi - 512Mi");
    assert_eq!(with_no_usage.app().risks, [Risk::OomKilled { kills: 1 }]);
    assert_eq!(Fixture::new("1 64Mi 1 64Mi").killed().advised(), "1 96Mi 1 96Mi");

    let mut of_a_gone_pod = Fixture::new("120m 256Mi - 256Mi").using(100, 50);
    of_a_gone_pod.history().oom_kills.push(OomKill {
        at: hours_ago(2),
        count: 3,
        limit: amount("256Mi"),
    });
    assert_eq!(of_a_gone_pod.advised(), "120m 288Mi - 512Mi");
    assert_eq!(of_a_gone_pod.killed().app().evidence.oom_kills, 3);
}

#[test]
fn a_kill_from_before_a_resize_raises_nothing_and_shrinks_nothing() {
    let resized =
        |hours| json!([{"manager": "refit", "subresource": "resize", "time": hours_ago(hours)}]);
    for (managers, advised) in [
        (resized(1), "120m 288Mi - 512Mi"),
        (json!([]), "120m 288Mi - 512Mi"),
        (resized(3), "120m 576Mi - 1Gi"),
    ] {
        let mut fixture = Fixture::new("120m 288Mi - 512Mi").using(100, 50).killed();
        let pod = fixture.object(PODS[0]);
        pod["metadata"]["generation"] = 2.into();
        pod["metadata"]["managedFields"] = managers;
        redact(pod);
        assert_eq!(fixture.advised(), advised);
        assert_eq!(warnings(&fixture.advice()) == [Code::OomKilled], !fixture.app().is_changed());
    }
}

#[test]
fn throttling_means_more_than_was_seen() {
    let throttled = |present, millicores, percent| {
        let mut fixture = Fixture::new(present).using(millicores, 400);
        fixture.history().days[0].throttled_percent = Some(percent);
        fixture
    };
    let at_its_limit = throttled("200m 448Mi 200m 1Gi", 200, 60);
    assert_eq!(at_its_limit.advised(), "280m 448Mi 420m 1Gi");
    assert_eq!(at_its_limit.app().risks[0], Risk::Throttled { percent: 60 });
    assert_eq!(throttled("1 448Mi 1 1Gi", 100, 12).advised(), "1 448Mi 1 1Gi");

    let mut in_bursts = throttled("1 448Mi 1 1Gi", 100, 40);
    let sizes = [(Field::CpuLimit, Quantity::from_millis(1000))].into();
    in_bursts.history().past_sizes.push(PastSize { since: hours_ago(300), sizes });
    assert_eq!(in_bursts.advised(), "1 448Mi 1500m 1Gi");
}

#[test]
fn nothing_goes_under_a_heap() {
    let java = |options: &str| json!({"env": [{"name": "JAVA_OPTS", "value": options}]});
    let hidden = json!({"env": [{"name": "JAVA_OPTS", "valueFrom": {"configMapKeyRef": {}}}]});
    let with = |size, mut settings: Value| {
        settings["name"] = "app".into();
        settings["resources"] = container("app", size)["resources"].take();
        redact(&mut settings);
        Fixture::with_pod_spec(&json!({"containers": [settings]})).using(250, 400)
    };
    for (present, settings, advised) in [
        ("280m 4Gi - 8Gi", java("-Xmx2g"), "280m 2560Mi - 2560Mi"),
        ("280m 4Gi 280m 4Gi", java("-Xmx2g"), "280m 2560Mi 280m 2560Mi"),
        ("280m 4Gi - 4Gi", java("-XX:MaxRAMPercentage=50"), "280m 2560Mi - 4Gi"),
        ("280m 4Gi - 4Gi", json!({"image": "openjdk"}), "280m 1280Mi - 4Gi"),
        ("280m 4Gi - 8Gi", hidden, "280m 4Gi - 8Gi"),
        ("280m 4Gi - 8Gi", json!({"image": "postgres:17"}), "280m 4Gi - 8Gi"),
    ] {
        assert_eq!(with(present, settings.clone()).advised(), advised, "{settings}");
    }

    let doomed = with("280m 448Mi - 1Gi", java("-Xmx4g"));
    assert_eq!(warnings(&doomed.advice()), [Code::HeapOverLimit]);
    assert_eq!(doomed.killed().advised(), "280m 1152Mi - 5Gi");
}

#[test]
fn no_limit_goes_under_what_start_up_needs() {
    for (present, advised) in
        [("4 8Gi 4 8Gi", "3 1536Mi 3 1536Mi"), (OVERSIZED, "120m 1152Mi 4 2Gi")]
    {
        let mut fixture = Fixture::new(present).using(100, 200);
        fixture.history().startup =
            Some(Startup { cpu: amount("2"), memory: amount("1Gi"), seconds: None });
        assert_eq!(fixture.advised(), advised);
    }
}

#[test]
fn a_limit_is_lowered_only_as_far_as_the_kubelet_would() {
    let mut fixture = Fixture::new(OVERSIZED).using(250, 400);
    let used = MemoryUse { working_set: 400 << 20, with_page_cache: Some(2 << 30) };
    fixture.info.memory_use.insert(format!("shop/{}", PODS[1]), [("app".into(), used)].into());
    assert_eq!(fixture.advised(), "280m 448Mi 4 2304Mi");

    fixture.info.server_version = "v1.33.5".into();
    assert_eq!(fixture.advised(), "280m 448Mi 4 8Gi");
}

#[test]
fn exclusive_cpus_stay_whole() {
    let mut fixture = Fixture::new("8 608Mi 8 608Mi").using(700, 400);
    assert_eq!(fixture.advised(), "1150m 608Mi 1150m 608Mi");
    fixture.info.kubelets.get_mut("n1").unwrap().static_cpu_manager = true;
    assert_eq!(fixture.advised(), "2 608Mi 2 608Mi");
}
