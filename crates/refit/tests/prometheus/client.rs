//! The client, against real servers and against gateways that fail in front of one.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, LazyLock, Mutex};
use std::time::Duration;

use futures::future::join_all;
use refit_testkit::{Answer, Gateway, History, Prometheus, Query, free_port};
use refit_usage::prometheus::{Client, Error, Range, Series, Settings};

/// It is valid in PromQL only if it is escaped.
const ODD_CLUSTER: &str = r#"a"} or b{c="\é"#;
const PODS: usize = 200;

/// Two hours that end a while ago, and not on a whole step.
static RANGE: LazyLock<Range> = LazyLock::new(|| {
    let end = jiff::Timestamp::now().as_second() / 60 * 60 - 3607;
    Range { start: end - 7200, end, step: 60 }
});
pub(crate) static SERVER: LazyLock<Prometheus> =
    LazyLock::new(|| Prometheus::with_flags(&history(), &["--query.max-samples=100000"]).unwrap());

/// The value of `level` is its pod's number.
fn history() -> History {
    let mut history = History::default();
    let times = || (RANGE.start..=RANGE.end).step_by(60);
    for pod in (0..).take(PODS) {
        let labels = [("pod", &*pod.to_string()), ("cluster", "plain")];
        history.series("level", &labels, times().map(|time| (time, f64::from(pod))));
    }
    history.series("odd", &[("cluster", ODD_CLUSTER)], times().map(|time| (time, 1.0)));
    history.series("odd", &[("cluster", "plain")], times().map(|time| (time, 2.0)));
    history
}

fn client_with(url: &str, settings: &Settings) -> Client {
    Client::new(url.parse().unwrap(), settings, None).unwrap()
}

fn client(url: &str) -> Client {
    client_with(url, &Settings::default())
}

/// A gateway's handler must not wait for the server to start, as the client's retries are timed.
fn gateway(handler: impl Fn(&Query) -> Answer + Send + Sync + 'static) -> Gateway {
    LazyLock::force(&SERVER);
    Gateway::start(handler).unwrap()
}

async fn series_of(client: &Client, query: &str) -> Result<Vec<Series>, Error> {
    let mut found = Vec::new();
    client.range(query, *RANGE, |series| found.push(series.clone())).await.map(|()| found)
}

async fn assert_reads_all(client: &Client) {
    let found = series_of(client, "level").await.unwrap();
    assert_eq!(found.len(), PODS);
    for series in found {
        let times = series.samples.iter().map(|sample| sample.time);
        assert!(times.eq((RANGE.start..=RANGE.end).step_by(60)), "{series:?}");
        assert!(series.samples.iter().all(|it| it.value.to_string() == series.label("pod")));
    }
    let mut total = Vec::new();
    client.instant("sum(level)", RANGE.end, |it| total.push(it.samples[0].value)).await.unwrap();
    assert_eq!(total, [19_900.0]);
}

#[tokio::test]
async fn prometheus_gives_every_sample_compressed() {
    let gateway = gateway(|query| {
        let answer = query.forward(&SERVER);
        assert!(String::from_utf8_lossy(&answer.0).contains("Content-Encoding: gzip"));
        answer
    });
    assert_reads_all(&client(&SERVER.url())).await;
    assert_reads_all(&client(&gateway.url())).await;
}

#[tokio::test]
async fn victoria_metrics_gives_the_same_and_its_limit_is_known() {
    let server = Prometheus::victoria_metrics(&history()).unwrap();
    let count = "sum(count_over_time(level[1d]))";
    refit_testkit::eventually("its index", Duration::from_mins(2), || {
        (server.query(count)[0]["value"][1] == "24200").then_some(())
    });
    let client = client(&server.url());
    assert_reads_all(&client).await;
    let fine = Range { start: RANGE.end - 40_000, step: 1, ..*RANGE };
    let refused = client.range("level", fine, |_| {}).await;
    assert!(matches!(refused, Err(Error::TooLarge(_))), "{refused:?}");
}

#[tokio::test]
async fn the_refusals_of_prometheus_are_told_apart() {
    let direct = client(&SERVER.url());
    for (start, step) in [(RANGE.end - 12_000, 1), (RANGE.start, 1)] {
        let refused = direct.range("level", Range { start, step, ..*RANGE }, |_| {}).await;
        assert!(matches!(refused, Err(Error::TooLarge(_))), "{refused:?}");
    }
    assert!(matches!(series_of(&direct, "level{").await, Err(Error::BadQuery(_))));
    let lost = series_of(&client(&format!("{}/elsewhere", SERVER.url())), "level").await;
    assert!(matches!(lost, Err(Error::NotPrometheus(_))), "{lost:?}");
    let absent = series_of(&client(&format!("http://127.0.0.1:{}", free_port())), "level").await;
    assert!(matches!(absent, Err(Error::Unreachable(_))), "{absent:?}");
}

#[tokio::test]
async fn a_cluster_s_label_stays_text() {
    let labels = vec![("cluster".to_owned(), ODD_CLUSTER.to_owned())];
    let client = client_with(&SERVER.url(), &Settings { labels, ..Settings::default() });
    let found = series_of(&client, &client.selector("odd", "")).await.unwrap();
    assert_eq!(found.iter().map(|it| it.label("cluster")).collect::<Vec<_>>(), [ODD_CLUSTER]);
}

#[tokio::test]
async fn throttling_is_waited_out_and_get_replaces_a_refused_post() {
    let throttled = AtomicUsize::new(0);
    let gateway = gateway(move |query| match query.method.as_str() {
        "POST" => Answer::new(405, &[], ""),
        _ if throttled.fetch_add(1, Ordering::SeqCst) < 2 => {
            Answer::new(429, &["Retry-After: 1"], "")
        }
        _ => query.forward(&SERVER),
    });
    assert_reads_all(&client(&gateway.url())).await;
    assert_eq!(gateway.queries().iter().filter(|query| query.method == "POST").count(), 1);
}

#[tokio::test]
async fn a_reply_that_breaks_off_is_an_error_and_no_series_comes_twice() {
    let gateway = gateway(|query| {
        let mut answer = query.forward(&SERVER);
        answer.0.truncate(answer.0.len() - 12);
        answer
    });
    let mut pods = Vec::new();
    let client = client(&gateway.url());
    let result = client.range("level", *RANGE, |it| pods.push(it.label("pod").to_owned())).await;
    assert_eq!((result, gateway.queries().len()), (Err(Error::CutOff), 1));
    assert!((1..=PODS).contains(&pods.len()));
}

#[tokio::test]
async fn thanos_is_asked_for_whole_raw_data_and_its_warning_is_an_error() {
    let partial =
        r#"{"status":"success","data":{"result":[]},"warnings":["no StoreAPIs matched"]}"#;
    let gateway = gateway(move |_| Answer::new(200, &[], partial));
    let result = series_of(&client(&gateway.url()), "level").await;
    assert_eq!(result, Err(Error::Partial("no StoreAPIs matched".into())));
    let asked = ["partial_response", "max_source_resolution", "dedup"];
    assert_eq!(asked.map(|name| gateway.queries()[0].parameter(name)), ["false", "0s", "true"]);
}

#[tokio::test]
async fn a_server_that_hangs_is_asked_a_few_times_and_then_left_alone() {
    let is_over = Arc::new((Mutex::new(false), Condvar::new()));
    let waited = Arc::clone(&is_over);
    let gateway = gateway(move |_| {
        drop(waited.1.wait_while(waited.0.lock().unwrap(), |is_over| !*is_over));
        Answer::new(504, &[], "")
    });
    let timeout = Duration::from_millis(200);
    let client = client_with(&gateway.url(), &Settings { timeout, ..Settings::default() });
    let results = join_all((0..100).map(|_| series_of(&client, "level"))).await;
    assert!(results.iter().all(|result| *result == Err(Error::Timeout)));
    // Eight failures end it, and three more may be in flight by then.
    assert!(gateway.queries().len() <= 11);
    *is_over.0.lock().unwrap() = true;
    is_over.1.notify_all();
}
