//! Whether Prometheus describes this cluster, and only this one.
//!
//! Twin clusters have the same workloads, and so many of the same pod names. What tells them apart
//! is the random part of a name, the pod's UID in its cgroup, and its node.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use refit_model::objects::Pod;
use refit_model::usage::{Doubt, DoubtKind};
use refit_model::words;

use super::fetch::{Fetcher, Rows};
use super::queries::{self, CLUSTER_LABELS};
use super::survey::Survey;
use super::{HOUR, Subject, pod_names, started_before};
use crate::prometheus::Error;

/// Within this of the snapshot's time, Prometheus should have the snapshot's pods and few others.
const SAME_TIME: i64 = 600;

pub(super) async fn check(
    fetcher: &Fetcher<'_>,
    subject: Subject<'_>,
    survey: &Survey,
) -> Result<Option<Doubt>, Error> {
    Ok(compare_pods(fetcher, subject, survey).await?.or_else(|| mixed_earlier(&survey.clusters)))
}

/// Looks at the snapshot's own time, and if that settles nothing, at the window's last samples.
async fn compare_pods(
    fetcher: &Fetcher<'_>,
    subject: Subject<'_>,
    survey: &Survey,
) -> Result<Option<Doubt>, Error> {
    let mut doubt = None;
    for (time, range) in [(subject.time(), SAME_TIME / 2), (survey.latest(), HOUR)] {
        let rows = fetcher.at(&queries::present_pods(range), time).await?;
        match Comparison::new(subject, &rows, time, range < SAME_TIME).verdict() {
            Verdict::Same => return Ok(None),
            Verdict::Plausible => break,
            Verdict::Mixed(mixed) => return Ok(Some(mixed)),
            Verdict::Other => doubt = Some(other_cluster()),
            Verdict::Unknown => {}
        }
    }
    Ok(doubt)
}

/// A cluster that has since stopped reporting is still in the history. One that was only renamed
/// shares at most two hours with its new name.
fn mixed_earlier(clusters: &Rows<6>) -> Option<Doubt> {
    CLUSTER_LABELS.iter().enumerate().find_map(|(index, label)| {
        let mut hours = BTreeMap::<i64, BTreeSet<&str>>::new();
        for (labels, samples) in clusters.iter().filter(|(labels, _)| !labels[index].is_empty()) {
            for sample in samples {
                hours.entry(sample.time).or_default().insert(&labels[index]);
            }
        }
        let shared = hours.values().filter(|values| values.len() > 1).nth(2)?;
        let latest = hours.values().next_back()?;
        Some(several_clusters(label, shared.iter().copied(), latest.iter().copied()))
    })
}

/// `likely` are the values that may be this cluster's.
fn several_clusters<'a>(
    label: &str,
    values: impl Iterator<Item = &'a str>,
    likely: impl Iterator<Item = &'a str>,
) -> Doubt {
    let values = words::list(values.map(|value| format!("{value:?}")));
    let message =
        format!("Prometheus holds several clusters: its label {label} has the values {values}");
    let flag = match likely.collect::<Vec<_>>()[..] {
        [value] => format!("{label}={value}"),
        _ => format!("{label}=NAME"),
    };
    let fix = format!("add --prometheus-label {}", words::shell_word(&flag));
    Doubt::new(DoubtKind::MixedClusters, message).with_fix(fix)
}

fn other_cluster() -> Doubt {
    let message =
        "Prometheus' pods are not those that run here, so it seems to be another cluster's";
    Doubt::new(DoubtKind::OtherCluster, message).with_fix(
        "name this cluster's Prometheus with --prometheus, or check the value of --prometheus-label",
    )
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Same,
    /// Names agree, and nothing else tells.
    Plausible,
    Other,
    Mixed(Doubt),
    Unknown,
}

/// How a series relates to the snapshot's pod of the same name.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Match {
    Certain,
    /// A name such as `db-0`, which a twin would have too.
    ByName,
    Refuted,
    NoSuchPod,
}

struct Sighting<'a> {
    namespace: &'a str,
    pod: &'a str,
    /// Its node, or else the address that was scraped.
    kubelet: &'a str,
    clusters: &'a [String],
    matched: Match,
}

struct Comparison<'a> {
    subject: Subject<'a>,
    sightings: Vec<Sighting<'a>>,
    /// The running pods that existed at the time.
    expected: Vec<&'a Pod>,
    is_present: bool,
}

impl<'a> Comparison<'a> {
    fn new(subject: Subject<'a>, rows: &'a Rows<12>, time: i64, is_present: bool) -> Self {
        let pods: HashMap<_, _> = subject
            .pods()
            .map(|pod| ((pod.metadata.namespace.as_str(), pod.name()), pod))
            .collect();
        let sighting = |labels: &'a [String; 12]| {
            let [namespace, name, cgroup, node, hostname, instance, clusters @ ..] = labels;
            let node = if node.is_empty() { hostname } else { node };
            let matched = match pods.get(&(namespace.as_str(), name.as_str())) {
                None => Match::NoSuchPod,
                Some(pod) => match compare(subject, pod, cgroup, node) {
                    // It may be the pod's predecessor.
                    Match::Refuted if !started_before(pod, time - HOUR) => Match::NoSuchPod,
                    matched => matched,
                },
            };
            let kubelet = if node.is_empty() { instance } else { node };
            Sighting { namespace, pod: name, kubelet, clusters, matched }
        };
        let existed = |pod: &&Pod| is_present || started_before(pod, time - HOUR);
        let expected = subject.running_pods().filter(existed).collect();
        Self { subject, sightings: rows.keys().map(sighting).collect(), expected, is_present }
    }

    fn has(&self, matched: Match) -> bool {
        self.sightings.iter().any(|it| it.matched == matched)
    }

    fn verdict(&self) -> Verdict {
        if let Some(doubt) = self.several_labels() {
            Verdict::Mixed(doubt)
        } else if self.has(Match::Certain) {
            self.foreign_nodes().map_or(Verdict::Same, Verdict::Mixed)
        } else if self.sightings.is_empty() || self.expected.is_empty() {
            Verdict::Unknown
        } else if !self.has(Match::ByName) || self.has_other_replicas() {
            Verdict::Other
        } else {
            self.foreign_nodes().map_or(Verdict::Plausible, Verdict::Mixed)
        }
    }

    /// Whether a ReplicaSet or a DaemonSet that runs here has other pods there.
    fn has_other_replicas(&self) -> bool {
        let strangers = self.sightings.iter().filter(|it| it.matched == Match::NoSuchPod);
        let prefixes: BTreeSet<_> =
            strangers.filter_map(|it| Some((it.namespace, pod_names::prefix(it.pod)?))).collect();
        self.expected.iter().any(|pod| {
            pod_names::prefix(pod.name())
                .is_some_and(|prefix| prefixes.contains(&(pod.metadata.namespace.as_str(), prefix)))
        })
    }

    fn several_labels(&self) -> Option<Doubt> {
        CLUSTER_LABELS.iter().enumerate().find_map(|(index, label)| {
            let mut scores = BTreeMap::<&str, [usize; 2]>::new();
            for it in self.sightings.iter().filter(|it| !it.clusters[index].is_empty()) {
                let [certain, named] = scores.entry(&it.clusters[index]).or_default();
                *certain += usize::from(it.matched == Match::Certain);
                *named += usize::from(it.matched == Match::ByName);
            }
            let best = scores.values().max().filter(|_| scores.len() > 1)?;
            let own = scores.iter().filter(|(_, score)| *score == best && *best != [0, 0]);
            Some(several_clusters(label, scores.keys().copied(), own.map(|(value, _)| *value)))
        })
    }

    /// Nodes come and go, so it takes a good share of the pods on unknown ones, or a pod that is
    /// there twice.
    fn foreign_nodes(&self) -> Option<Doubt> {
        let is_own = |it: &&Sighting<'_>| matches!(it.matched, Match::Certain | Match::ByName);
        let own: BTreeSet<_> = self.sightings.iter().filter(is_own).map(|it| it.kubelet).collect();
        let nodes = &self.subject.snapshot.nodes;
        let foreign = self.sightings.iter().filter(|it| {
            !it.kubelet.is_empty() && !own.contains(it.kubelet) && !nodes.contains_key(it.kubelet)
        });
        let is_much = self.is_present && foreign.count() * 4 >= self.sightings.len();
        (is_much || self.has(Match::Refuted)).then(|| {
            let message = "Prometheus also has pods that do not run here, so it seems to hold several clusters";
            Doubt::new(DoubtKind::MixedClusters, message).with_fix(
                "select this cluster with --prometheus-label NAME=VALUE; if nodes have just left, try again in five minutes",
            )
        })
    }
}

fn compare(subject: Subject<'_>, pod: &Pod, cgroup: &str, node: &str) -> Match {
    let host = |name: &str| name.split('.').next().unwrap_or_default().to_ascii_lowercase();
    let own_node = &pod.spec.node_name;
    let may_be_here = node.is_empty()
        || own_node.is_empty()
        || host(node) == host(own_node)
        || subject.snapshot.nodes.contains_key(node);
    // A static pod's cgroup is named after its manifest, and never holds a UID.
    match uid_in(cgroup).filter(|_| is_uid(&pod.metadata.uid)) {
        Some(uid) if uid == pod.metadata.uid => Match::Certain,
        None if pod_names::is_generated(pod.name()) => Match::Certain,
        None if may_be_here => Match::ByName,
        _ => Match::Refuted,
    }
}

/// The last in a path like `/kubepods/pod<UID>/…` or `/kubepods.slice/kubepods-pod<UID>.slice/…`.
fn uid_in(cgroup: &str) -> Option<String> {
    let mut candidates = cgroup.rsplit("pod").filter_map(|rest| rest.get(..36));
    candidates.find_map(|text| Some(text.replace('_', "-")).filter(|text| is_uid(text)))
}

fn is_uid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use refit_model::snapshot::Snapshot;
    use serde_json::json;

    use super::*;

    const UID: &str = "0a1b2c3d-0000-4000-8000-00000000000a";
    const NOW: i64 = 1_800_000_000;

    /// Pods are a name and an age in seconds. Series are a pod, a cgroup and a node.
    fn verdict(pods: &[(&str, i64)], series: &[[&str; 3]], is_present: bool) -> Option<DoubtKind> {
        let mut snapshot = Snapshot::default();
        for (name, age) in pods {
            let started = jiff::Timestamp::from_second(NOW - age).unwrap();
            let metadata = json!({"namespace": "shop", "name": name, "uid": UID});
            let status = json!({"phase": "Running", "startTime": started});
            let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": "n1"}, "status": status});
            snapshot.add(&pod).unwrap();
        }
        let key = |[pod, cgroup, node]: [&str; 3]| {
            ["shop", pod, cgroup, node, "", "", "", "", "", "", "", ""].map(str::to_owned)
        };
        let rows = series.iter().map(|series| (key(*series), Vec::new())).collect();
        let subject = Subject { snapshot: &snapshot, namespace: None };
        match Comparison::new(subject, &rows, NOW, is_present).verdict() {
            Verdict::Same | Verdict::Plausible | Verdict::Unknown => None,
            Verdict::Other => Some(DoubtKind::OtherCluster),
            Verdict::Mixed(doubt) => Some(doubt.kind),
        }
    }

    #[test]
    fn a_twin_shows_by_a_uid_a_node_or_a_random_name() {
        let (own, twins) = (
            format!("/kubepods.slice/kubepods-pod{}.slice/a", UID.replace('-', "_")),
            format!("/kubepods/burstable/pod{}/a", UID.replace('a', "b")),
        );
        let (db, other) = ([("db-0", 9000)], Some(DoubtKind::OtherCluster));
        assert_eq!(verdict(&db, &[["db-0", &own, "renamed"]], true), None);
        assert_eq!(verdict(&db, &[["db-0", "", "n1.internal"]], true), None);
        assert_eq!(verdict(&db, &[["db-0", &twins, "n1"]], true), other);
        assert_eq!(verdict(&db, &[["db-0", "", "m1"]], true), other);
        let both = [["db-0", &own, "n1"], ["db-0", &twins, "n1"]];
        assert_eq!(verdict(&db, &both, true), Some(DoubtKind::MixedClusters));
        assert_eq!(verdict(&[("db-0", 60)], &both, true), None, "it was just made again");

        let pods = [("db-0", 9000), ("web-7d9f8b6c5-x2k4p", 9000)];
        assert_eq!(
            verdict(&pods, &[["db-0", "", ""], ["web-7d9f8b6c5-b6c7d", "", ""]], true),
            other
        );
        assert_eq!(verdict(&pods, &[["db-0", "", ""]], true), None);
    }

    #[test]
    fn pods_that_came_later_say_nothing_of_the_past() {
        let (pods, series) = ([("web-7d9f8b6c5-x2k4p", 60)], [["web-56b8c7d9f-b6c7d", "", "m1"]]);
        assert_eq!(verdict(&pods, &series, false), None);
        assert_eq!(verdict(&pods, &series, true), Some(DoubtKind::OtherCluster));
    }

    #[test]
    fn pods_that_have_just_left_a_known_node_are_no_other_cluster() {
        let own = "web-7d9f8b6c5-x2k4p";
        let with = |node| {
            verdict(&[(own, 9000)], &[[own, "", "n1"], ["web-7d9f8b6c5-b6c7d", "", node]], true)
        };
        assert_eq!((with("n1"), with("m1")), (None, Some(DoubtKind::MixedClusters)));
    }
}
