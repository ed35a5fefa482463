//! The text of every query.
//!
//! Each takes its rate first and then the maximum by container. That merges what would double a
//! sum: two scrapers, both of a kubelet's paths, and the series before and after a restart.
//! Every selector names its metric, as Azure requires.

use crate::prometheus::{Client, quote};

pub(super) const CPU: &str = "container_cpu_usage_seconds_total";
pub(super) const MEMORY: &str = "container_memory_working_set_bytes";
pub(super) const PERIODS: &str = "container_cpu_cfs_periods_total";
pub(super) const THROTTLED_PERIODS: &str = "container_cpu_cfs_throttled_periods_total";

const CONTAINER: [&str; 3] = ["namespace", "pod", "container"];
const BY_CONTAINER: &str = "(namespace,pod,container)";

/// The labels that shared stores tell clusters apart by.
pub(super) const CLUSTER_LABELS: [&str; 6] = [
    "cluster",
    "cluster_name",
    "cluster_id",
    "k8s_cluster",
    "k8s_cluster_name",
    "kubernetes_cluster",
];

/// A query whose series have `N` labels. Its text depends on the namespaces that are asked for.
pub(super) struct Query<const N: usize> {
    pub labels: [&'static str; N],
    text: Box<dyn Fn(Scope<'_>) -> String>,
}

impl<const N: usize> Query<N> {
    fn new(labels: [&'static str; N], text: impl Fn(Scope<'_>) -> String + 'static) -> Self {
        Self { labels, text: Box::new(text) }
    }

    /// The highest of an expression's series that share these labels.
    fn highest(labels: [&'static str; N], of: impl Fn(Scope<'_>) -> String + 'static) -> Self {
        Self::new(labels, move |scope| format!("max by ({}) ({})", labels.join(","), of(scope)))
    }

    pub(super) fn text(&self, scope: Scope<'_>) -> String {
        (self.text)(scope)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub client: &'a Client,
    /// `None` for all.
    pub namespaces: Option<&'a [String]>,
}

impl Scope<'_> {
    fn select(self, metric: &str, matchers: &str) -> String {
        self.client.selector(metric, &format!("{},{matchers}", namespace_matcher(self.namespaces)))
    }

    /// Leaves out the series of whole pods, of pause containers and of the node's own cgroups.
    fn cadvisor(self, metric: &str) -> String {
        self.select(metric, r#"container!="",container!="POD""#)
    }

    /// A scrape without `honor_labels` puts the exporter's own pod on every series.
    fn state(self, metric: &str, matchers: &str) -> String {
        let matchers = format!(r#"exported_namespace="",{matchers}"#);
        self.select(metric, matchers.trim_end_matches(','))
    }
}

fn namespace_matcher(namespaces: Option<&[String]>) -> String {
    let literal = |name: &String| {
        let escape = |c: char| r"\.+*?()|[]{}^$".contains(c).then_some('\\').into_iter().chain([c]);
        name.chars().flat_map(escape).collect::<String>()
    };
    match namespaces {
        None => r#"namespace!="""#.to_owned(),
        Some([only]) => format!("namespace={}", quote(only)),
        Some(several) => {
            let names: Vec<String> = several.iter().map(literal).collect();
            format!("namespace=~{}", quote(&names.join("|")))
        }
    }
}

/// How counters are read, given how often they were scraped. All are seconds.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sampling {
    pub step: i64,
    pub scrape_interval: i64,
}

impl Sampling {
    /// Covers a step, and always holds two samples.
    pub(super) fn range(self) -> i64 {
        self.step.max(self.scrape_interval * 5 / 2)
    }

    /// A mean over four slow scrapes would flatten the peaks, so those take the last two alone.
    fn is_slow(self) -> bool {
        4 * self.scrape_interval > self.step
    }
}

/// The most samples that any container has in each hour, for each cluster.
pub(super) fn samples_an_hour() -> Query<6> {
    Query::highest(CLUSTER_LABELS, |scope| {
        format!("count_over_time({}[1h])", scope.cadvisor(MEMORY))
    })
}

/// A counter's last increase, divided by its last rate, is the time between its last two samples.
pub(super) fn scrape_interval() -> Query<0> {
    Query::new([], |scope| {
        let cpu = scope.cadvisor(CPU);
        format!("quantile(0.9, idelta({cpu}[1h]) / irate({cpu}[1h]) > 0)")
    })
}

/// The pods that have samples, with whatever labels say where they run.
pub(super) fn present_pods(range: i64) -> Query<12> {
    let place = ["namespace", "pod", "id", "node", "kubernetes_io_hostname", "instance"];
    let all = [place, CLUSTER_LABELS];
    let labels = std::array::from_fn(|index| all.as_flattened()[index]);
    Query::highest(labels, move |scope| {
        format!("count_over_time({}[{range}s])", scope.cadvisor(MEMORY))
    })
}

pub(super) fn cpu(sampling: Sampling) -> Query<3> {
    let (rate, range) = (if sampling.is_slow() { "irate" } else { "rate" }, sampling.range());
    Query::highest(CONTAINER, move |scope| format!("{rate}({}[{range}s])", scope.cadvisor(CPU)))
}

/// The first step of each new series. `rate` would spread a minute's work over the whole step.
pub(super) fn cpu_at_start(sampling: Sampling) -> Query<3> {
    let (slope, range) = (if sampling.is_slow() { "irate" } else { "deriv" }, sampling.range());
    Query::highest(CONTAINER, move |scope| {
        let (cpu, step) = (scope.cadvisor(CPU), sampling.step);
        format!("{slope}({cpu}[{range}s]) unless count_over_time({cpu}[1h] offset {step}s) > 1")
    })
}

/// The peak of each new series in its first five to ten minutes.
pub(super) fn memory_at_start() -> Query<3> {
    Query::highest(CONTAINER, |scope| {
        let memory = scope.cadvisor(MEMORY);
        format!("max_over_time({memory}[10m]) unless count_over_time({memory}[1h] offset 10m)")
    })
}

pub(super) fn memory_peak(range: i64) -> Query<3> {
    Query::highest(CONTAINER, move |scope| {
        format!("max_over_time({}[{range}s])", scope.cadvisor(MEMORY))
    })
}

pub(super) fn periods(metric: &'static str, range: i64) -> Query<3> {
    Query::highest(CONTAINER, move |scope| format!("rate({}[{range}s])", scope.cadvisor(metric)))
}

/// `object` is the label that names the owned object.
pub(super) fn owners(metric: &'static str, object: &'static str, range: i64) -> Query<4> {
    Query::highest(["namespace", object, "owner_kind", "owner_name"], move |scope| {
        let owners = scope.state(metric, r#"owner_is_controller!="false""#);
        format!("max_over_time({owners}[{range}s])")
    })
}

/// The OOM kills in each step. `prefix` chooses between containers and init containers.
pub(super) fn oom_kills(prefix: &'static str, step: i64) -> Query<3> {
    Query::new(CONTAINER, move |scope| kills(scope, prefix, step))
}

/// The last reason is a lasting state, so it counts only with a restart. A container that is not
/// restarted has the reason in its present state instead. A new pod's restarts count from zero, as
/// it may be killed before its first scrape.
fn kills(scope: Scope<'_>, prefix: &str, step: i64) -> String {
    let series = |name: &str, matchers: &str| scope.state(&format!("{prefix}_{name}"), matchers);
    let restarts = series("status_restarts_total", "");
    let was_oom = series("status_last_terminated_reason", r#"reason="OOMKilled""#);
    let was_other = series("status_last_terminated_reason", r#"reason!="OOMKilled""#);
    let is_oom = series("status_terminated_reason", r#"reason="OOMKilled""#);
    let started = scope.state("kube_pod_start_time", "");
    let (by, two_steps) = (BY_CONTAINER, 2 * step);
    format!(
        "(max by {by} (max_over_time({restarts}[{step}s])) \
           - (max by {by} ({restarts} offset {step}s) \
              or (0 * max by {by} (max_over_time({restarts}[{step}s])) \
                and on (namespace,pod) max_over_time({started}[{step}s]) > time() - {two_steps}) \
              or min by {by} (min_over_time({restarts}[{step}s]))) > 0 \
           and on {by} max_over_time({was_oom}[{step}s]) == 1 \
           unless on {by} {was_other} == 1) \
         or (max by {by} (max_over_time({is_oom}[{step}s])) == 1 \
           unless on {by} {is_oom} offset {step}s == 1 \
           unless on {by} max_over_time({was_oom}[{step}s]) == 1)"
    )
}

/// The lowest limit shortly before each kill, as it may have been raised in place since. A restart
/// comes up to five minutes after its kill.
pub(super) fn limits_at_kills(prefix: &'static str, step: i64) -> Query<3> {
    Query::new(CONTAINER, move |scope| {
        let limit = scope.state(&format!("{prefix}_resource_limits"), r#"resource="memory""#);
        let (by, range, kills) = (BY_CONTAINER, step + 300, kills(scope, prefix, step));
        format!("min by {by} (min_over_time({limit}[{range}s])) and on {by} ({kills})")
    })
}

/// `bound` is `requests` or `limits`.
pub(super) fn sizes(prefix: &'static str, bound: &'static str, range: i64) -> Query<4> {
    Query::highest(["namespace", "pod", "container", "resource"], move |scope| {
        let sizes = scope.state(&format!("{prefix}_resource_{bound}"), r#"resource=~"cpu|memory""#);
        format!("last_over_time({sizes}[{range}s])")
    })
}

/// A pod that became ready over an hour after its start has only recovered from something.
pub(super) fn seconds_until_ready(range: i64) -> Query<3> {
    Query::new(CONTAINER, move |scope| {
        let ready = scope.state("kube_pod_status_ready_time", "");
        let started = scope.state("kube_pod_container_state_started", "");
        format!(
            "min by (namespace,pod) (min_over_time({ready}[{range}s])) \
             - on (namespace,pod) group_right () \
             min by {BY_CONTAINER} (min_over_time({started}[{range}s])) < 3600"
        )
    })
}

/// The desired replicas, since the current ones include a rollout's surge.
pub(super) fn autoscaled_replicas(range: i64) -> Query<2> {
    Query::highest(["namespace", "horizontalpodautoscaler"], move |scope| {
        let desired = scope.state("kube_horizontalpodautoscaler_status_desired_replicas", "");
        format!("max_over_time({desired}[{range}s])")
    })
}

pub(super) fn volume_bytes(metric: &'static str, range: i64) -> Query<2> {
    Query::highest(["namespace", "persistentvolumeclaim"], move |scope| {
        format!("max_over_time({}[{range}s])", scope.select(metric, r#"persistentvolumeclaim!="""#))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn namespaces_stay_text() {
        let matcher = |names: &[&str]| {
            namespace_matcher(Some(&names.iter().map(|it| (*it).to_owned()).collect::<Vec<_>>()))
        };
        assert_eq!(matcher(&[r#"a"} or up{b=""#]), r#"namespace="a\"} or up{b=\"""#);
        assert_eq!(matcher(&["a-b", ".*|c"]), r#"namespace=~"a-b|\\.\\*\\|c""#);
    }
}
