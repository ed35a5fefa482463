//! What becomes of one write to a workload. Whether it is held is read from the stored object alone,
//! and whatever the write itself says of that is overwritten.

use refit_model::objects::Workload;
use refit_model::redact::LAST_APPLIED;
use refit_model::resize::{HOLD_ANNOTATION, Hold, HoldRecord, Sizes};
use serde_json::{Value, json};

pub(crate) const UNFINISHED_ROLLOUT: &str = "an earlier rollout is not finished";

#[derive(Debug, PartialEq)]
pub(crate) enum AdmissionDecision {
    Pass,
    /// Its sizes change, and it is not held for this reason.
    Roll(&'static str),
    /// Unless a rollout is under way.
    Begin(HoldRecord),
    Keep(HoldRecord),
    Drop(Hold, &'static str),
}

pub(crate) struct Write<'a> {
    pub old: &'a Workload,
    pub new: &'a Workload,
    /// Who writes.
    pub manager: &'a str,
    /// The new object's `managedFields`.
    pub managers: &'a Value,
}

/// Why the hold cannot stay, whatever its pods could do.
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
        held.hold = self.wish(held.hold);
        match (earlier, why_not_held(&held, new)) {
            (Some(_), None) => AdmissionDecision::Keep(held),
            (Some(_), Some(why)) => AdmissionDecision::Drop(held.hold, why),
            _ if Sizes::all_in(old.pod_spec()).hold_in(new.pod_spec())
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

    /// The rollout settings that the user wants now. A write that leaves them out carries the hold's own.
    fn wish(&self, earlier: Hold) -> Hold {
        let new = self.new;
        // Called again after other webhooks, it finds its own hold on a workload that had none.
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
            (Hold::OnDelete { mut original_strategy, original_revision }, Some(pace))
                if original_strategy["rollingUpdate"].is_object() =>
            {
                pace.iter().for_each(|(key, value)| {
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
        let entries = self.managers.as_array().into_iter().flatten();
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
        // A command's hold is its own to end.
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
            // A hold comes with a restored backup, or from its own call before another webhook's.
            Self::Roll(_) | Self::Pass => {
                HoldRecord::of_operator(new).map_or(json!({}), |own| own.hold.release(new))
            }
        };
        let fields = spec
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| (format!("/spec/{key}"), value.clone()));
        let marks = (annotations != new.metadata.annotations)
            .then(|| ("/metadata/annotations".to_owned(), json!(annotations)));
        fields
            .chain(marks)
            .map(|(path, value)| json!({"op": "add", "path": path, "value": value}))
            .collect()
    }
}
