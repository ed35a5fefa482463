//! What cAdvisor's series alone tell, and the traps in them.

use refit_testkit::History;

use super::{
    DAY, END, HOUR, MIB, MINUTE, NEW, OLD, Question, app, assert_days, object, percentile,
    quantity, scrapes, web, workload,
};

pub(super) fn write(history: &mut History) {
    for write in [doubled, peaks, rollout, slow, gaps, jobs, throttled] {
        write(history);
    }
}

fn doubled(history: &mut History) {
    let mut add = |container, job, id, times, cores, mebibytes: f64| {
        let labels = [
            ("namespace", "doubled"),
            ("pod", NEW[0]),
            ("container", container),
            ("job", job),
            ("id", id),
        ];
        history.labelled_container(&labels, times, |_| (cores, mebibytes * MIB));
    };
    for job in ["first", "second"] {
        // The series before a restart lingers beside the one after it.
        add("app", job, "before", scrapes(6 * HOUR, 3 * HOUR - 4 * MINUTE, 30), 0.2, 100.0);
        add("app", job, "after", scrapes(3 * HOUR, 0, 30), 0.2, 100.0);
    }
    add("proxy", "first", "proxy", scrapes(6 * HOUR, 0, 30), 0.01, 20.0);
    add("POD", "first", "pause", scrapes(6 * HOUR, 0, 30), 0.001, 1.0);
    add("", "first", "pod", scrapes(6 * HOUR, 0, 30), 0.211, 121.0);

    // /metrics/resource keeps one series, whose counter starts again.
    let labels =
        [("namespace", "doubled"), ("pod", NEW[0]), ("container", "app"), ("job", "resource")];
    let counter = scrapes(6 * HOUR, 0, 30).zip((0..360).cycle().map(|n| f64::from(n) * 6.0));
    history.series("container_cpu_usage_seconds_total", &labels, counter);
}

#[test]
fn two_scrapers_both_paths_a_restart_and_pod_totals_double_nothing() {
    let usage = Question::new("doubled", web("doubled", &NEW[..1])).ask();
    let (web, app) = (workload(&usage, "deployment/web"), app(&usage));
    assert_eq!(web.containers.keys().collect::<Vec<_>>(), ["app", "proxy"]);
    assert_eq!([percentile(app, 0.05), percentile(app, 1.0)], [quantity("200m"); 2]);
    assert_eq!((app.memory_peak(), web.peak_replicas), (quantity("100Mi"), Some(1)));
    assert_days(app, 0.25);
}

fn peaks(history: &mut History) {
    let spike = END - 7 * HOUR - 17 * MINUTE + 7;
    history.container(["peaks", NEW[0], "app"], scrapes(DAY, 0, 60), |time| {
        // It works for one minute in five, away from the ends of the steps.
        let cores = if (END - time) / MINUTE % 5 == 2 { 1.0 } else { 0.0 };
        (cores, if time == spike { 900.0 * MIB } else { 100.0 * MIB })
    });
}

#[test]
fn what_happens_between_steps_is_seen() {
    let usage = Question::new("peaks", web("peaks", &NEW[..1])).ask();
    assert_eq!(app(&usage).memory_peak(), quantity("900Mi"));
    assert!(percentile(app(&usage), 0.5) >= quantity("200m"));
    let points = usage.window.points(&app(&usage).memory_mebibytes);
    let high: Vec<_> =
        points.filter(|it| it.1 > Some(100)).map(|it| END - it.0.as_second()).collect();
    assert_eq!(high, [7 * HOUR + 15 * MINUTE]);
}

fn rollout(history: &mut History) {
    for (old, new) in OLD.into_iter().zip(NEW) {
        history.container(["rollout", old, "app"], scrapes(2 * DAY, DAY - HOUR, 60), |_| {
            (0.1, 300.0 * MIB)
        });
        let started = END - DAY;
        history.container(["rollout", new, "app"], scrapes(DAY, 0, 60), |time| {
            match time - started {
                ..300 => (1.5, 250.0 * MIB),
                _ if new == NEW[0] => (0.4, 200.0 * MIB),
                _ => (0.1, 200.0 * MIB),
            }
        });
    }
    for pod in ["web-api-56b8c7d9f-x2k4p", "web-0", "web-29456789-x2k4p", "web-old-x2k4p"] {
        history.container(["rollout", pod, "app"], scrapes(3 * HOUR, HOUR, 60), |_| {
            (3.0, 999.0 * MIB)
        });
    }
}

#[test]
fn pods_that_are_gone_count_for_their_own_workload_and_a_rollout_doubles_no_replicas() {
    let mut objects = web("rollout", &NEW);
    let others = [("Deployment", "web-api"), ("StatefulSet", "web"), ("CronJob", "web")];
    objects.extend(others.map(|(kind, name)| object("rollout", kind, name)));
    let usage = Question::new("rollout", objects).ask();
    let peaks: Vec<_> = app(&usage).days.iter().map(|day| day.memory_peak).collect();
    assert_eq!(peaks, [quantity("300Mi"); 2]);
    assert_days(app(&usage), 2.0);
    assert_eq!(workload(&usage, "deployment/web").peak_replicas, Some(3));
    assert_eq!(usage.workloads.len(), 4);
    for name in ["deployment/web-api", "statefulset/web", "cronjob/web"] {
        assert_eq!(workload(&usage, name).containers["app"].memory_peak(), quantity("999Mi"));
    }

    let (today, startup) = (&app(&usage).days[0], app(&usage).startup.unwrap());
    assert_eq!((today.cpu.percentile(0.5), today.busiest_pod), (Some(100), quantity("400m")));
    assert_eq!((startup.cpu, startup.memory), (quantity("1500m"), quantity("250Mi")));
    assert_eq!(usage.notes, ["Prometheus' history covers at most 2 days of the 14 days asked for"]);
}

#[test]
fn nothing_outside_the_window_counts() {
    let mut question = Question::new("rollout", web("rollout", &NEW));
    question.length = 12 * HOUR;
    let recent = question.ask();
    assert_eq!((app(&recent).memory_peak(), app(&recent).startup), (quantity("200Mi"), None));
    assert_days(app(&recent), 0.5);

    question.objects = web("rollout", &[]);
    question.end = END - DAY - HOUR;
    let past = question.ask();
    assert_eq!(percentile(app(&past), 1.0), quantity("100m"));
    assert_days(app(&past), 0.5);
}

fn slow(history: &mut History) {
    let times = scrapes(3 * DAY, DAY, 300).chain(scrapes(DAY, 0, 60));
    history.container(["slow", NEW[0], "app"], times, |time| {
        (if (END - time) / 300 % 10 == 0 { 2.0 } else { 0.25 }, 100.0 * MIB)
    });
}

#[test]
fn a_slow_scrape_loses_no_day_and_flattens_no_peak() {
    let usage = Question::new("slow", web("slow", &NEW[..1])).ask();
    assert_days(app(&usage), 3.0);
    for day in &app(&usage).days[1..] {
        assert_eq!(day.cpu.iter().map(|(value, _)| value).collect::<Vec<_>>(), [250, 2000]);
    }
}

fn gaps(history: &mut History) {
    let times = scrapes(13 * DAY, 13 * DAY - 12 * HOUR, 60).chain(scrapes(12 * HOUR, 0, 60));
    history.container(["gaps", NEW[0], "app"], times, |_| (0.1, 100.0 * MIB));
}

#[test]
fn gaps_are_no_history_and_their_ends_are_no_start() {
    let usage = Question::new("gaps", web("gaps", &NEW[..1])).ask();
    assert_days(app(&usage), 1.0);
    assert_eq!(app(&usage).days.iter().map(|day| day.ago).collect::<Vec<_>>(), [0, 12]);
    assert_eq!(app(&usage).startup, None);
}

fn jobs(history: &mut History) {
    for hour in 1..=12 {
        let pod = format!("sum-{}-x2k4p", 29_456_000 + hour);
        let times = scrapes(hour * HOUR - MINUTE, hour * HOUR - 2 * MINUTE, 15);
        history.container(["jobs", &pod, "app"], times, |_| (2.0, 64.0 * MIB));
    }
}

#[test]
fn a_job_of_one_minute_is_not_spread_over_five() {
    let usage = Question::new("jobs", vec![object("jobs", "CronJob", "sum")]).ask();
    let sum = workload(&usage, "cronjob/sum");
    assert_eq!(percentile(&sum.containers["app"], 0.0), quantity("2"));
    assert_eq!(sum.peak_replicas, Some(1));
}

fn throttled(history: &mut History) {
    for (pod, ago, throttled_a_minute) in
        [(NEW[0], 6 * HOUR, 240), (NEW[1], 6 * HOUR, 0), (NEW[2], 10 * MINUTE, 600)]
    {
        let labels = [("namespace", "throttled"), ("pod", pod), ("container", "app")];
        let counter =
            |step: u32| scrapes(ago, 0, 60).zip((0..).map(move |n: u32| f64::from(n * step)));
        history.labelled_container(&labels, scrapes(ago, 0, 60), |_| (0.1, MIB));
        history.series("container_cpu_cfs_periods_total", &labels, counter(600));
        history.series(
            "container_cpu_cfs_throttled_periods_total",
            &labels,
            counter(throttled_a_minute),
        );
    }
}

#[test]
fn throttling_is_that_of_the_worst_pod_that_ran_for_long() {
    let usage = Question::new("throttled", web("throttled", &NEW[..2])).ask();
    assert_eq!(app(&usage).days[0].throttled_percent, Some(40));
}
