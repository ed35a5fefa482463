//! Which workload a pod in the history belonged to.
//!
//! The snapshot tells for pods that exist, kube-state-metrics for those that it saw, and the name
//! for the rest. A pod of a workload that is no longer there belongs to none.

use std::collections::{BTreeSet, HashMap};

use refit_model::objects::Pod;
use refit_model::usage::Owners;
use refit_model::{Kind, ObjectRef};

use super::Subject;
use super::pod_names::{self, LONGEST_PREFIX, Pattern};
use super::state_metrics::OwnerRows;

/// A workload's place in [`Attribution`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct WorkloadId(usize);

#[derive(Default)]
pub(super) struct Attribution {
    objects: Vec<ObjectRef>,
    namespaces: HashMap<String, Namespace>,
}

#[derive(Default)]
struct Namespace {
    /// By kind and name. ReplicaSets and Jobs lead to the workloads that stand for them.
    controllers: HashMap<(String, String), WorkloadId>,
    /// `None` for a pod that is known to be of no present workload.
    pods: HashMap<String, Option<WorkloadId>>,
    /// By `generateName`, cut as the API server cuts it.
    prefixes: HashMap<String, BTreeSet<WorkloadId>>,
    patterns: HashMap<(String, Pattern), BTreeSet<WorkloadId>>,
}

impl Attribution {
    pub(super) fn new(subject: Subject<'_>) -> Self {
        let (mut this, snapshot) = (Self::default(), subject.snapshot);
        let owners = Owners::new(snapshot);
        let servers = snapshot.workloads.iter().map(|it| (it.kind, &it.metadata));
        let batch = snapshot.batch_workloads.iter().map(|it| (it.kind, &it.metadata));
        let sets = snapshot.replica_sets.iter().map(|it| (Kind::ReplicaSet, &it.metadata));
        for (kind, meta) in servers.chain(batch).chain(sets) {
            if subject.covers(&meta.namespace) {
                let above = owners.above(kind, &meta.namespace, &meta.name).cloned();
                let id = this.add(above.unwrap_or_else(|| meta.object(kind)));
                this.namespace(&meta.namespace).add_controller(kind, &meta.name, id);
            }
        }
        subject.pods().for_each(|pod| this.add_pod(pod, owners.of(pod)));
        this
    }

    fn namespace(&mut self, name: &str) -> &mut Namespace {
        self.namespaces.entry(name.to_owned()).or_default()
    }

    fn add(&mut self, object: ObjectRef) -> WorkloadId {
        let next = WorkloadId(self.objects.len());
        let key = (object.kind.clone(), object.name.clone());
        let id = *self.namespace(&object.namespace).controllers.entry(key).or_insert(next);
        if id == next {
            self.objects.push(object);
        }
        id
    }

    fn add_pod(&mut self, pod: &Pod, owner: ObjectRef) {
        let known = self.namespace(&owner.namespace).controller(&owner.kind, &owner.name);
        let is_bare = owner.kind == Kind::Pod.name();
        let id = known.unwrap_or_else(|| self.add(owner));
        let (meta, namespace) = (&pod.metadata, self.namespace(&pod.metadata.namespace));
        namespace.pods.insert(meta.name.clone(), Some(id));
        if is_bare {
            return;
        }
        // An operator's gone pods were named like those that it has now.
        if let Some(name) = pod_names::without_ordinal(&meta.name) {
            namespace.add_pattern(name, Pattern::Ordinal, id);
        } else if !meta.generate_name.is_empty() {
            namespace.add_prefix(&meta.generate_name, id);
        }
    }

    /// Takes in the owners that kube-state-metrics has recorded.
    pub(super) fn learn(&mut self, rows: &OwnerRows) {
        let mut orphans = BTreeSet::new();
        for (kind, rows) in [(Kind::ReplicaSet, &rows.replica_sets), (Kind::Job, &rows.jobs)] {
            for [namespace_name, name, owner_kind, owner] in rows.keys() {
                let Some(namespace) = self.namespaces.get_mut(namespace_name) else { continue };
                let stands_for_it = kind == Kind::ReplicaSet || owner_kind == Kind::CronJob.name();
                let above = namespace.controller(owner_kind, owner).filter(|_| stands_for_it);
                let key = (kind.name().to_owned(), name.clone());
                if let Some(id) = above {
                    namespace.controllers.entry(key).or_insert(id);
                } else if !namespace.controllers.contains_key(&key) {
                    orphans.insert((namespace_name.as_str(), kind.name(), name.as_str()));
                }
            }
        }
        for [namespace_name, pod, kind, owner] in rows.pods.keys() {
            let Some(namespace) = self.namespaces.get_mut(namespace_name) else { continue };
            // It may have been adopted since.
            let is_orphan =
                orphans.contains(&(namespace_name.as_str(), kind.as_str(), owner.as_str()))
                    && !namespace.controllers.contains_key(&(kind.clone(), owner.clone()));
            let id = namespace.controller(kind, owner).filter(|_| !is_orphan);
            let known = namespace.pods.entry(pod.clone()).or_default();
            *known = known.or(id);
        }
    }

    /// The workloads that a pod may have belonged to. Several have names too like to tell.
    pub(super) fn candidates(&self, namespace: &str, pod: &str) -> BTreeSet<WorkloadId> {
        self.namespaces.get(namespace).map(|it| it.candidates(pod)).unwrap_or_default()
    }

    pub(super) fn object(&self, id: WorkloadId) -> &ObjectRef {
        &self.objects[id.0]
    }

    pub(super) fn namespaces(&self) -> Vec<String> {
        self.namespaces.keys().cloned().collect::<BTreeSet<_>>().into_iter().collect()
    }
}

impl Namespace {
    fn add_controller(&mut self, kind: Kind, name: &str, id: WorkloadId) {
        self.controllers.insert((kind.name().to_owned(), name.to_owned()), id);
        match kind {
            Kind::Deployment => self.add_pattern(name, Pattern::Hashed, id),
            Kind::StatefulSet => self.add_pattern(name, Pattern::Ordinal, id),
            Kind::CronJob => self.add_pattern(name, Pattern::Scheduled, id),
            Kind::Job => self.add_pattern(name, Pattern::Job, id),
            _ => self.add_pattern(name, Pattern::Random, id),
        }
        if matches!(kind, Kind::ReplicaSet | Kind::Job) {
            self.add_prefix(&format!("{name}-"), id);
        }
        // A Rollout, for one, shows only through its ReplicaSets.
        if let Some(owner) = pod_names::without_hash(name).filter(|_| kind == Kind::ReplicaSet) {
            self.add_pattern(owner, Pattern::Hashed, id);
        }
    }

    fn add_pattern(&mut self, name: &str, pattern: Pattern, id: WorkloadId) {
        self.patterns.entry((name.to_owned(), pattern)).or_default().insert(id);
    }

    fn add_prefix(&mut self, prefix: &str, id: WorkloadId) {
        let prefix = prefix.get(..LONGEST_PREFIX).unwrap_or(prefix);
        self.prefixes.entry(prefix.to_owned()).or_default().insert(id);
    }

    fn named(&self, name: &str, pattern: Pattern) -> impl Iterator<Item = WorkloadId> + use<'_> {
        self.patterns.get(&(name.to_owned(), pattern)).into_iter().flatten().copied()
    }

    /// A ReplicaSet or a Job that is gone is known by its name.
    fn controller(&self, kind: &str, name: &str) -> Option<WorkloadId> {
        let get =
            |kind: &str, name: &str| self.controllers.get(&(kind.into(), name.into())).copied();
        get(kind, name).or_else(|| match kind {
            "ReplicaSet" => self.named(pod_names::without_hash(name)?, Pattern::Hashed).next(),
            "Job" => get(Kind::CronJob.name(), pod_names::without_schedule(name)?),
            _ => None,
        })
    }

    fn candidates(&self, pod: &str) -> BTreeSet<WorkloadId> {
        if let Some(known) = self.pods.get(pod) {
            return known.iter().copied().collect();
        }
        let prefix = pod_names::prefix(pod);
        let uncut = prefix.filter(|prefix| prefix.len() < LONGEST_PREFIX);
        if let Some(exact) = uncut.and_then(|prefix| self.prefixes.get(prefix)) {
            return exact.clone();
        }
        let readings = pod_names::readings(pod).into_iter();
        let mut found: BTreeSet<_> =
            readings.flat_map(|(name, pattern)| self.named(name, pattern)).collect();
        if let Some(prefix) = prefix.filter(|prefix| prefix.len() == LONGEST_PREFIX) {
            found.extend(self.prefixes.get(prefix).into_iter().flatten());
            for ((name, pattern), ids) in &self.patterns {
                if pod_names::may_be_cut_from(prefix, name, *pattern) {
                    found.extend(ids);
                }
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use refit_model::snapshot::Snapshot;
    use serde_json::{Value, json};

    use super::super::fetch::Rows;
    use super::*;

    fn object(kind: &str, name: &str) -> Value {
        let version = match kind {
            "Pod" => "v1",
            "Job" | "CronJob" => "batch/v1",
            _ => "apps/v1",
        };
        json!({"apiVersion": version, "kind": kind, "metadata": {"namespace": "shop", "name": name}, "spec": {}})
    }

    fn owned(mut object: Value, kind: &str, name: &str) -> Value {
        object["metadata"]["ownerReferences"] =
            json!([{"kind": kind, "name": name, "controller": true}]);
        object
    }

    fn attribution(objects: &[Value]) -> Attribution {
        let mut snapshot = Snapshot::default();
        objects.iter().for_each(|object| snapshot.add(object).unwrap());
        Attribution::new(Subject { snapshot: &snapshot, namespace: None })
    }

    #[track_caller]
    fn assert_owners(attribution: &Attribution, expected: &[(&str, &str)]) {
        for (pod, owners) in expected {
            let found = attribution.candidates("shop", pod).into_iter();
            let found: Vec<_> = found.map(|id| attribution.object(id).to_string()).collect();
            assert_eq!(found.join(" "), *owners, "{pod}");
        }
    }

    #[test]
    fn like_names_are_told_apart() {
        let kinds = ["Deployment", "StatefulSet", "DaemonSet", "CronJob"];
        let mut objects = kinds.map(|kind| object(kind, "web")).to_vec();
        objects.extend([object("Deployment", "web-api"), object("Job", "load")]);
        let attribution = attribution(&objects);
        assert_owners(
            &attribution,
            &[
                ("web-7d9f8b6c5-x2k4p", "deployment/web"),
                ("web-45678945-x2k4p", "deployment/web"),
                ("web-api-7d9f8b6c5-x2k4p", "deployment/web-api"),
                ("web-12", "statefulset/web"),
                ("web-x2k4p", "daemonset/web"),
                ("web-24567", "daemonset/web"),
                ("web-29456789-x2k4p", "cronjob/web"),
                ("web-29456701-3-x2k4p", "cronjob/web"),
                ("load-x2k4p", "job/load"),
                ("load-7-x2k4p", "job/load"),
                // Of workloads that are gone.
                ("web-api-x2k4p", ""),
                ("web-worker-x2k4p", ""),
                ("web-old-7d9f8b6c5-x2k4p", ""),
                ("web-db-0", ""),
                ("web-cache", ""),
                ("wéb-é", ""),
                ("", ""),
            ],
        );
        assert!(attribution.candidates("other", "web-0").is_empty());
    }

    #[test]
    fn names_that_were_cut_count_only_where_one_workload_fits() {
        let [short, long, job] = ["a".repeat(52), "b".repeat(58), "c".repeat(52)];
        let (one, two) = (format!("{long}-one"), format!("{long}-two"));
        let deployments = [&short, &one, &two].map(|name| object("Deployment", name));
        assert_owners(
            &attribution(&[&deployments[..], &[object("CronJob", &job)]].concat()),
            &[
                (&format!("{short}-7d9f8x2k4p"), &format!("deployment/{short}")),
                (&format!("{short}-api-7x2k4p"), ""),
                (&format!("{job}-29456x2k4p"), &format!("cronjob/{job}")),
                (&format!("{long}x2k4p"), &format!("deployment/{one} deployment/{two}")),
            ],
        );
    }

    #[test]
    fn operators_pods_are_known_by_those_that_exist_and_a_bare_pod_is_its_own() {
        let mut generated = owned(object("Pod", "ci-runner-b2c4d"), "RunnerSet", "ci");
        generated["metadata"]["generateName"] = "ci-runner-".into();
        let objects = [
            owned(object("Pod", "pg-3"), "Cluster", "pg"),
            owned(object("ReplicaSet", "cart-7d9f8b6c5"), "Rollout", "cart"),
            owned(object("Pod", "etcd-n1"), "Node", "n1"),
            object("Pod", "debug-1"),
            generated,
        ];
        assert_owners(
            &attribution(&objects),
            &[
                ("pg-1", "cluster/pg"),
                ("pg-1-initdb-x2k4p", ""),
                ("cart-56b8c7d9f-x2k4p", "rollout/cart"),
                ("ci-runner-x2k4p", "runnerset/ci"),
                ("etcd-n1", "pod/etcd-n1"),
                ("debug-1", "pod/debug-1"),
                ("debug-2", ""),
            ],
        );
    }

    #[test]
    fn recorded_owners_overrule_names() {
        let rows = |rows: &[[&str; 3]]| -> Rows<4> {
            let key = |[a, b, c]: [&str; 3]| ["shop", a, b, c].map(str::to_owned);
            rows.iter().map(|row| (key(*row), Vec::new())).collect()
        };
        let mut attribution = attribution(&[object("Deployment", "web"), object("CronJob", "sum")]);
        attribution.learn(&OwnerRows {
            pods: rows(&[
                ["odd", "ReplicaSet", "adopted"],
                ["by-hand-x2k4p", "Job", "by-hand"],
                ["unrecorded-job", "Job", "sum-29456789"],
                ["web-7d9f8b6c5-x2k4p", "ReplicaSet", "web-7d9f8b6c5"],
                ["web-56b8c7d9f-x2k4p", "<none>", "<none>"],
            ]),
            replica_sets: rows(&[
                ["adopted", "<none>", "<none>"],
                ["adopted", "Deployment", "web"],
                ["web-7d9f8b6c5", "Rollout", "web"],
            ]),
            jobs: rows(&[["by-hand", "CronJob", "sum"]]),
        });
        assert_owners(
            &attribution,
            &[
                ("odd", "deployment/web"),
                ("by-hand-x2k4p", "cronjob/sum"),
                ("unrecorded-job", "cronjob/sum"),
                ("web-7d9f8b6c5-x2k4p", ""),
                ("web-56b8c7d9f-x2k4p", ""),
            ],
        );
    }
}
