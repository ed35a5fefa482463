//! Why a pod's PersistentVolumeClaims have no volume.

use refit_model::objects::{PersistentVolumeClaim, StorageClass};
use refit_model::plan::Finding;
use refit_model::snapshot::Coverage;
use refit_model::{Code, Kind, words};
use serde_json::json;

use super::case::Case;
use super::commands::{kubectl, patch, with_source};
use super::evidence::{Cause, PATIENCE, between};

/// A missing claim's name is compared with this many on each side of it, as thousands may be missing.
const NEIGHBOURS_COMPARED: usize = 50;

impl Case<'_> {
    pub(super) fn claims(&self) -> Vec<Cause> {
        let (snapshot, namespace) = (self.evidence.snapshot, &self.pod.metadata.namespace);
        if self.pod.is_scheduled() {
            return Vec::new();
        }
        let cause = |name: String| match snapshot.storage.claim(namespace, &name) {
            Some(claim) => self.unusable(claim),
            None => self.missing_claim(&name).map(Cause::from),
        };
        self.pod.claims().filter_map(cause).collect()
    }

    fn missing_claim(&self, name: &str) -> Option<Finding> {
        let (snapshot, kind) = (self.evidence.snapshot, Kind::PersistentVolumeClaim);
        let mut named = self.pod.spec.volumes.iter().flat_map(|it| &it.persistent_volume_claim);
        // The claim of an ephemeral volume is made after its pod.
        if snapshot.coverage(kind) != Coverage::Read || !named.any(|it| it.claim_name == name) {
            return None;
        }
        let claim = self.neighbour(kind, name);
        let (claims, key) = (&snapshot.storage.claims, (claim.namespace.clone(), name.to_owned()));
        let before = claims.range(..&key).rev().take(NEIGHBOURS_COMPARED);
        let near = before.chain(claims.range(&key..).take(NEIGHBOURS_COMPARED));
        let near = near.map(|(key, _)| key).filter(|(place, _)| *place == claim.namespace);
        let hint = words::suggestion(name, near.map(|(_, name)| name.as_str()));
        let fix = format!("create it, or {}", self.edit("correct claimName"));
        Some(Finding::new(Code::MissingClaim, claim, format!("it does not exist{hint}")).fix(fix))
    }

    fn unusable(&self, claim: &PersistentVolumeClaim) -> Option<Cause> {
        let finding = |code, message: &str| Finding::new(code, claim.object(), message);
        let volume = &claim.spec.volume_name;
        let found = if claim.metadata.is_terminating() {
            let users = kubectl("describe", &claim.object(), &[]);
            finding(Code::MissingClaim, "it is being deleted").fix(format!(
                "stop the pods that {users} lists as using it, and create it again once it is gone"
            ))
        } else if claim.status.phase == "Lost" {
            finding(Code::NotBound, &format!("its volume {volume} is gone"))
                .fix("create that PersistentVolume again, or replace the claim from a backup")
        } else if claim.is_bound() || claim.status.phase == "Bound" {
            return None;
        } else if !volume.is_empty() {
            let message =
                format!("it asks for volume {volume}, which is missing, taken or unsuitable");
            let fix = "create that PersistentVolume with the claim's class, size and access modes";
            return Some(
                self.once_claim_is_overdue(claim, finding(Code::NotBound, &message).fix(fix)),
            );
        } else {
            return self.unprovisioned(claim);
        };
        Some(found.into())
    }

    fn unprovisioned(&self, claim: &PersistentVolumeClaim) -> Option<Cause> {
        let (snapshot, name) = (self.evidence.snapshot, claim.class());
        let events = self.evidence.events(Kind::PersistentVolumeClaim, &claim.metadata);
        let failure = events.iter().find(|event| event.reason == "ProvisioningFailed");
        let is_reported_missing = failure.is_some_and(|event| {
            between(&event.message, "storageclass.storage.k8s.io \"", "\" not found") == Some(name)
        });
        let is_read = snapshot.coverage(Kind::StorageClass) == Coverage::Read;
        let class = snapshot.storage.classes.get(name);
        if name.is_empty() {
            return Some(self.classless(claim).into());
        } else if class.is_none() && (is_read || is_reported_missing) {
            return Some(self.missing_class(claim).into());
        }
        let driver = class.map_or("its driver", |class| &class.provisioner);
        let finding = |message| Finding::new(Code::NotBound, claim.object(), message);
        if let Some(failure) = failure {
            let message =
                format!("{driver} cannot make its volume: {}", self.quote(&failure.message));
            let fix = format!("mend that in the driver or in storageclass/{name}; it is retried");
            return Some(finding(message).fix(with_source(&fix, &claim.object())).into());
        }
        // Such a claim is waiting for the scheduler, which has its own reasons.
        let has_node = claim.metadata.annotation(PersistentVolumeClaim::SELECTED_NODE_ANNOTATION);
        if class.is_none_or(StorageClass::waits_for_consumer) && has_node.is_none() {
            return None;
        }
        let found = if driver == "kubernetes.io/no-provisioner" {
            finding(format!("storageclass/{name} makes no volumes, and no free one suits it"))
                .fix(format!("create a PersistentVolume of that class with {}", claim.requested()))
        } else {
            finding(format!("{driver} has not made its volume"))
                .fix(format!("install or start the provisioner of storageclass/{name}"))
        };
        Some(self.once_claim_is_overdue(claim, found))
    }

    fn classless(&self, claim: &PersistentVolumeClaim) -> Finding {
        if claim.spec.storage_class_name.is_some() {
            let message =
                "its storageClassName is empty, and no free volume without a class suits it";
            let fix = format!("create such a PersistentVolume, or {}", self.recreate(claim));
            return Finding::new(Code::NotBound, claim.object(), message).fix(fix);
        }
        let classes = &self.evidence.snapshot.storage.classes;
        let choices = match &*words::list(classes.keys()) {
            "" => String::new(),
            names => format!("; the cluster has {names}"),
        };
        // A class may be set once on a claim that has none.
        let name =
            patch(&claim.object(), &json!({"spec": {"storageClassName": self.best_class("")}}));
        let has_default = classes.values().any(StorageClass::is_default);
        let default = if has_default { "has not been given" } else { "none is" };
        let message = format!("it names no StorageClass, and {default} the default{choices}");
        let is_read = self.evidence.snapshot.coverage(Kind::StorageClass) == Coverage::Read;
        let fix = if classes.is_empty() && is_read {
            format!("install a CSI driver and a StorageClass, then {name}")
        } else {
            format!("{name}, or mark a class as the default")
        };
        Finding::new(Code::NoDefaultStorageClass, claim.object(), message).fix(fix)
    }

    fn missing_class(&self, claim: &PersistentVolumeClaim) -> Finding {
        let (name, classes) = (claim.class(), &self.evidence.snapshot.storage.classes);
        let hint = words::suggestion(name, classes.keys().map(String::as_str));
        let message = format!("its StorageClass {name} does not exist{hint}");
        let fix = format!("create storageclass/{name}, or {}", self.recreate(claim));
        Finding::new(Code::MissingStorageClass, claim.object(), message).fix(fix)
    }

    /// A claim's class cannot be changed, but one that was never bound holds no data.
    fn recreate(&self, claim: &PersistentVolumeClaim) -> String {
        let changes =
            json!({"spec": {"storageClassName": self.best_class(claim.class())}}).to_string();
        let changed =
            kubectl("patch", &claim.object(), &["-p", &changes, "--dry-run=client", "-o", "yaml"]);
        format!(
            "replace the claim, which holds no data yet: {} | kubectl replace --force -f -`",
            changed.trim_end_matches('`')
        )
    }

    /// The class that was probably meant, else the default, else the only one, else a placeholder.
    fn best_class(&self, typed: &str) -> &str {
        let classes = || self.evidence.snapshot.storage.classes.values();
        let meant = classes().find(|class| words::is_one_slip_from(typed, &class.metadata.name));
        let only = classes().next().filter(|_| classes().count() == 1);
        let best = meant.or(classes().find(|class| class.is_default())).or(only);
        best.map_or("CLASS", |class| &class.metadata.name)
    }

    fn once_claim_is_overdue(&self, claim: &PersistentVolumeClaim, finding: Finding) -> Cause {
        let created = claim.metadata.creation_timestamp.as_deref();
        Cause { finding, is_lasting: self.evidence.is_older_than(PATIENCE, created) }
    }
}
