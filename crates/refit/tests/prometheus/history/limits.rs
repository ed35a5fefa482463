//! The limits and habits of stores change no figure.

use std::time::Duration;

use refit_model::usage::{DoubtKind, Usage};
use refit_testkit::{History, Prometheus};
use serde_json::json;

use super::relay::{Asked, through};
use super::{
    DAY, END, MIB, NEW, Question, app, assert_days, doubts, object, percentile, prometheus,
    quantity, scrapes, state_metrics, web,
};

const WORKLOADS: u32 = 20;

pub(super) fn write(history: &mut History) {
    for index in 0..WORKLOADS {
        let pod = format!("db{index}-0");
        history.container(["many", &pod, "app"], scrapes(2 * DAY, 0, 300), |time| {
            let wave = f64::from(i32::try_from(time / 300 % 7).unwrap());
            (f64::from(index + 1) / 8.0 + wave / 64.0, (100.0 + wave) * MIB)
        });
    }
    history.container(["long", NEW[0], "app"], scrapes(45 * DAY, 0, 300), |time| {
        (0.1, if END - time < 300 { 700.0 * MIB } else { 100.0 * MIB })
    });
}

fn many(workloads: u32) -> Question {
    let objects = (0..workloads).map(|index| object("many", "StatefulSet", &format!("db{index}")));
    Question::new("many", objects.collect())
}

fn long() -> Question {
    Question::new("long", web("long", &NEW[..1]))
}

fn relayed(question: &Question, answer: impl FnMut(Asked) -> (u16, String)) -> Usage {
    let prometheus = prometheus();
    through(&prometheus.url(), answer, |url| question.ask_at(url))
}

fn refusal(status: u16, words: &str) -> (u16, String) {
    (status, json!({"status": "error", "error": words}).to_string())
}

#[test]
fn twenty_workloads_take_as_many_queries_as_one() {
    let queries = |question: Question| {
        let mut count = 0;
        let counted = |asked: Asked| {
            count += 1;
            asked.forward()
        };
        let workloads = relayed(&question, counted).workloads.len();
        (workloads, count)
    };
    let (_, for_one) = queries(Question { length: 2 * DAY, objects: web("long", &[]), ..long() });
    assert_eq!(queries(Question { length: 2 * DAY, ..many(WORKLOADS) }), (20, for_one));
    assert!(for_one <= 2 * 7 + 20, "{for_one}");
}

#[test]
fn forty_days_pass_the_limits_on_points_and_on_days() {
    let usage = relayed(&Question { length: 40 * DAY, ..long() }, |asked| {
        let span = asked.number("end").zip(asked.number("start")).map(|(end, start)| end - start);
        if span > Some(30 * DAY) { refusal(400, "no") } else { asked.forward() }
    });
    assert_days(app(&usage), 40.0);
    assert!(usage.notes.is_empty() && app(&usage).cpu_millicores.values().len() <= 100);
}

#[test]
fn a_limit_on_samples_splits_the_queries_and_changes_no_figure() {
    let mut history = History::default();
    write(&mut history);
    let strict = Prometheus::with_flags(&history, &["--query.max-samples=2000"]).unwrap();
    let mut refused = 0;
    let count = |asked: Asked| {
        let reply = asked.forward();
        refused += usize::from(reply.1.contains("too many samples"));
        reply
    };
    let usage = through(&strict.url(), count, |url| many(WORKLOADS).ask_at(url));
    assert!(refused > 0);
    assert_eq!((doubts(&usage), usage.workloads), (vec![], many(WORKLOADS).ask().workloads));
}

#[test]
fn a_limit_on_series_splits_the_namespaces() {
    let objects =
        [long().objects, many(2).objects, vec![object("a.*", "Deployment", "web")]].concat();
    let question = Question { namespace: None, length: DAY, objects, ..long() };
    let usage = relayed(&question, |asked| {
        let query = asked.get("query").unwrap();
        if query.contains("long") == query.contains("many") && !query.contains("%2A") {
            refusal(422, "the query exceeded the maximum number of series")
        } else {
            asked.forward()
        }
    });
    assert_eq!(usage.workloads.len(), 3);
    assert_days(app(&usage), 1.0);
}

#[test]
fn a_store_that_refuses_all_or_stays_slow_is_soon_left_alone() {
    for (status, words, most) in [(422, "too many samples", 10), (503, "query timed out", 3)] {
        let mut count = 0;
        let usage = relayed(&long(), |_| {
            count += 1;
            refusal(status, words)
        });
        assert_eq!(doubts(&usage), [DoubtKind::Unavailable]);
        assert!(count <= most, "{words}: {count}");
    }
}

#[test]
fn one_partial_reply_or_one_failed_query_is_a_doubt() {
    let is_one = |asked: &Asked| {
        asked.number("end") == Some(END - DAY) && asked.get("query").unwrap().contains("memory")
    };
    let warned = relayed(&many(1), |asked| {
        let (status, body) = asked.forward();
        let start = if is_one(&asked) { r#"{"warnings":["a store is down"],"# } else { "{" };
        (status, body.replacen('{', start, 1))
    });
    let failed =
        relayed(&many(1), |it| if is_one(&it) { refusal(400, "no") } else { it.forward() });
    assert_eq!([doubts(&warned), doubts(&failed)], [[DoubtKind::Partial]; 2]);
}

/// As the query front ends of Thanos and Mimir do.
#[test]
fn steps_that_are_moved_to_round_times_lose_no_recent_peak() {
    let usage = relayed(&Question { length: 5 * DAY, ..long() }, |mut asked| {
        for name in ["start", "end"] {
            if let Some((time, step)) = asked.number(name).zip(asked.number("step")) {
                asked.set(name, time / step * step);
            }
        }
        asked.forward()
    });
    assert_eq!(app(&usage).memory_peak(), quantity("700Mi"));
    assert_days(app(&usage), 5.0);
}

#[test]
fn victoria_metrics_gives_the_same_figures() {
    let mut history = History::default();
    for write in [write, state_metrics::write] {
        write(&mut history);
    }
    let victoria = Prometheus::victoria_metrics(&history).unwrap();
    // It makes new series searchable a moment after it has stored them.
    let usage =
        refit_testkit::eventually("VictoriaMetrics has the series", Duration::from_mins(1), || {
            Some(long().ask_at(&victoria.url())).filter(|usage| usage.doubts.is_empty())
        });
    assert_days(app(&usage), 14.0);
    assert_eq!(
        (percentile(app(&usage), 0.95), app(&usage).memory_peak()),
        (quantity("100m"), quantity("700Mi"))
    );
    state_metrics::assert_kills(&state_metrics::question().ask_at(&victoria.url()));
}
