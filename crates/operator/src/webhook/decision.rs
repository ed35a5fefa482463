//! Decides whether a write to a workload starts, keeps or ends a hold on its rollouts.
//!
//! Whether the workload is held is read from the stored object only. Hold annotations in the write
//! itself are overwritten, so a manifest can neither forge nor remove a hold.

use refit_model::objects::Workload;
use refit_model::redact::LAST_APPLIED;
use refit_model::resize::{HOLD_ANNOTATION, Hold, HoldRecord, Sizes};
use serde_json::{Value, json};

pub(crate) const UNFINISHED_ROLLOUT: &str = "an earlier rollout is not finished";

#[derive(Debug, PartialEq)]
pub(crate) enum AdmissionDecision {
    /// No size changes, or the workload has not opted in.
    Pass,
    /// Sizes change, but by an ordinary rollout, for this reason.
    Roll(&'static str),
    /// Start a hold. The caller first checks that no rollout is under way.
    Begin(HoldRecord),
    Keep(HoldRecord),
    /// End the hold for this reason, and restore the rollout settings.
    Drop(Hold, &'static str),
}

pub(crate) struct Write<'a> {
    pub old: &'a Workload,
    pub new: &'a Workload,
    /// The request's field manager.
    pub manager: &'a str,
    /// The new object's `managedFields`.
    pub managed_fields: &'a Value,
}

/// Why the workload cannot be held, even if its pods could be resized.
pub(crate) fn why_not_held(held: &HoldRecord, workload: &Workload) -> Option<&'static str> {
    if !HoldRecord::is_opted_in(workload) {
        Some("it is no longer labelled refit.dev/in-place")
    } else if !held.covers(workload) {
        Some("more than cpu and memory changed in its template")
    } else {
        let has_partition = matches!(&held.hold, Hold::OnDelete { original_strategy, .. } if original_strategy["rollingUpdate"]["partition"].as_u64() > Some(0));
        has_partition.then_some("its update strategy has a partition")
    }
}

impl Write<'_> {
    pub(crate) fn decide(&self) -> AdmissionDecision {
        let Self { old, new, .. } = self;
        let earlier = HoldRecord::of_operator(old);
        let mut held = earlier.clone().unwrap_or_else(|| HoldRecord::new(old, Hold::of(old)));
        held.follow(old, new);
        held.hold = self.settings_to_restore(held.hold);
        match (earlier, why_not_held(&held, new)) {
            (Some(_), None) => AdmissionDecision::Keep(held),
            (Some(_), Some(why)) => AdmissionDecision::Drop(held.hold, why),
            _ if Sizes::all_in(old.pod_spec()).are_set_in(new.pod_spec())
                || !HoldRecord::is_opted_in(new) =>
            {
                AdmissionDecision::Pass
            }
            _ if old.metadata.annotation(HOLD_ANNOTATION).is_some() => {
                AdmissionDecision::Roll("another operation is changing it")
            }
            (None, Some(why)) => AdmissionDecision::Roll(why),
            (None, None) => AdmissionDecision::Begin(held),
        }
    }

    /// The rollout settings to restore when the hold ends. A write that does not mention them arrives
    /// with the hold's `paused` or `OnDelete`, which must not be taken for the user's.
    fn settings_to_restore(&self, earlier: Hold) -> Hold {
        let new = self.new;
        // When reinvoked after other webhooks, `new` already has the hold that this one added.
        let is_ours = HoldRecord::is_held_by_operator(self.old)
            || (HoldRecord::is_held_by_operator(new) && !self.old.is_held());
        if !is_ours
            || !new.is_held()
            || (HoldRecord::is_held_by_operator(self.old) && self.asks_for_hold())
        {
            return Hold::of(new);
        }
        let earlier = HoldRecord::of_operator(new)
            .filter(|_| !HoldRecord::is_held_by_operator(self.old))
            .map_or(earlier, |own| own.hold);
        match (earlier, new.spec.update_strategy["rollingUpdate"].as_object()) {
            // A manifest may give these and leave the type to its default.
            (Hold::OnDelete { mut original_strategy, original_revision }, Some(rolling_update))
                if original_strategy["rollingUpdate"].is_object() =>
            {
                rolling_update.iter().for_each(|(key, value)| {
                    original_strategy["rollingUpdate"][key] = value.clone()
                });
                Hold::OnDelete { original_strategy, original_revision }
            }
            (earlier, _) => earlier,
        }
    }

    /// Whether the manifest being applied says `paused` or `OnDelete` itself.
    fn asks_for_hold(&self) -> bool {
        let (path, holding) = self.new.rollouts.hold.setting();
        let (field, owned) =
            (format!("/{}", path.join("/")), format!("/fieldsV1/f:{}", path.join("/f:")));
        let [before, applied] =
            [self.old, self.new].map(|workload| workload.metadata.annotation(LAST_APPLIED));
        let manifest = applied
            .filter(|_| applied != before)
            .and_then(|text| serde_json::from_str::<Value>(text).ok());
        let entries = self.managed_fields.as_array().into_iter().flatten();
        let own: Vec<&Value> = entries.filter(|entry| entry["manager"] == self.manager).collect();
        manifest.is_some_and(|manifest| manifest.pointer(&field) == Some(&holding))
            || matches!(own[..], [only] if only["operation"] == "Apply" && only.pointer(&owned).is_some())
    }
}

impl AdmissionDecision {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Roll(_) => "roll",
            Self::Begin(_) => "hold",
            Self::Keep(_) => "keep",
            Self::Drop(..) => "drop",
        }
    }

    pub(crate) fn rollout_reason(&self) -> Option<&'static str> {
        if let Self::Roll(why) | Self::Drop(_, why) = self { Some(why) } else { None }
    }

    /// The operations of a JSON patch.
    pub(crate) fn patch(&self, new: &Workload) -> Vec<Value> {
        let mut annotations = new.metadata.annotations.clone();
        // A hold taken by the command line is left for it to release.
        if new
            .metadata
            .annotation(HOLD_ANNOTATION)
            .is_none_or(|holder| holder == HoldRecord::OPERATOR)
        {
            annotations.retain(|key, _| key != HoldRecord::ANNOTATION && key != HOLD_ANNOTATION);
        }
        let spec = match self {
            Self::Begin(held) | Self::Keep(held) => {
                annotations.extend(held.annotations(HoldRecord::OPERATOR));
                new.rollouts.hold.spec_fields()
            }
            Self::Drop(hold, _) => hold.release(new),
            // Removes a hold that came with a restored backup, or from this webhook's first invocation.
            Self::Roll(_) | Self::Pass => {
                HoldRecord::of_operator(new).map_or(json!({}), |own| own.hold.release(new))
            }
        };
        let fields = spec
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| (format!("/spec/{key}"), value.clone()));
        let annotation_patch = (annotations != new.metadata.annotations)
            .then(|| ("/metadata/annotations".to_owned(), json!(annotations)));
        fields
            .chain(annotation_patch)
            .map(|(path, value)| json!({"op": "add", "path": path, "value": value}))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use refit_model::objects::parse;

    use super::*;

    fn deployment(cpu: &str) -> Value {
        let container =
            json!({"name": "app", "image": "app:1", "resources": {"requests": {"cpu": cpu}}});
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "web", "namespace": "shop", "labels": {HoldRecord::LABEL: "true"}},
            "spec": {"template": {"spec": {"containers": [container]}}},
        })
    }

    fn with(mut object: Value, pointer: &str, value: Value) -> Value {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        object.pointer_mut(parent).unwrap()[key] = value;
        object
    }

    /// The decision, and the object that the API server would store.
    fn admit(old: &Value, new: Value) -> (AdmissionDecision, Value) {
        let [old, parsed]: [Workload; 2] = [old, &new].map(|object| parse(object).unwrap());
        let write =
            Write { old: &old, new: &parsed, manager: "helm", managed_fields: &Value::Null };
        let decision = write.decide();
        let stored = decision.patch(&parsed).iter().fold(new, |object, add| {
            with(object, add["path"].as_str().unwrap(), add["value"].clone())
        });
        (decision, stored)
    }

    fn held() -> Value {
        admit(&deployment("100m"), deployment("200m")).1
    }

    fn hold_record(object: &Value) -> Option<HoldRecord> {
        HoldRecord::of_operator(&parse(object).unwrap())
    }

    #[test]
    fn a_change_of_size_pauses_the_deployment() {
        let stored = held();
        assert_eq!(stored["spec"]["paused"], true);
        assert_eq!(hold_record(&stored).unwrap().hold, Hold::Pause { was_paused: false });
    }

    #[test]
    fn a_write_passes_unchanged_without_a_new_size_or_the_label() {
        let scaled = with(deployment("100m"), "/spec/replicas", json!(3));
        let unlabelled = with(deployment("200m"), "/metadata/labels", json!({}));
        for new in [scaled, unlabelled] {
            assert_eq!(admit(&deployment("100m"), new.clone()), (AdmissionDecision::Pass, new));
        }
    }

    #[test]
    fn a_new_image_rolls_out_and_ends_a_hold() {
        let upgrade = |old| with(old, "/spec/template/spec/containers/0/image", json!("app:2"));
        let why = "more than cpu and memory changed in its template";
        let (decision, _) = admit(&deployment("100m"), upgrade(deployment("200m")));
        assert_eq!(decision, AdmissionDecision::Roll(why));

        let (decision, stored) = admit(&held(), upgrade(held()));
        assert_eq!(decision, AdmissionDecision::Drop(Hold::Pause { was_paused: false }, why));
        assert_ne!(stored["spec"]["paused"], true);
        assert_eq!(hold_record(&stored), None);
    }

    #[test]
    fn a_manifest_applied_during_a_hold_keeps_it_and_the_first_sizes() {
        let (decision, stored) = admit(&held(), deployment("300m"));
        assert_eq!(decision.name(), "keep");
        assert_eq!(stored["spec"]["paused"], true);
        assert_eq!(hold_record(&stored), hold_record(&held()));
    }

    #[test]
    fn a_hold_that_the_stored_object_lacks_is_removed_from_the_write() {
        let (decision, stored) = admit(&deployment("200m"), held());
        assert_eq!(decision, AdmissionDecision::Pass);
        assert_eq!(hold_record(&stored), None);
    }

    #[test]
    fn a_hold_of_the_command_line_is_left_alone() {
        let annotations = json!({HOLD_ANNOTATION: "0101-bcdfgh"});
        let [old, new] = ["100m", "200m"]
            .map(|cpu| with(deployment(cpu), "/metadata/annotations", annotations.clone()));
        let decision = AdmissionDecision::Roll("another operation is changing it");
        assert_eq!(admit(&old, new.clone()), (decision, new));
    }
}
