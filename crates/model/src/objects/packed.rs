//! A pod in the operator's cache, with what is asked of every pod worked out once.

use serde_json::Value;

use super::{Interner, ParseError, Pod, PodOwner, parse, trim};
use crate::Kind;

#[derive(Debug)]
pub struct PackedPod {
    /// Empty until it is scheduled.
    pub node: String,
    pub owner: PodOwner,
    pub is_unschedulable: bool,
    /// Its resize waits for room on its node.
    pub is_deferred: bool,
    pod: Pod,
}

impl PackedPod {
    pub fn new(mut object: Value) -> Result<Self, ParseError> {
        trim::for_planning(Kind::Pod, &mut object);
        let pod: Pod = parse(&object)?;
        Ok(Self {
            owner: PodOwner::of(&pod),
            is_unschedulable: pod.is_active() && pod.is_unschedulable(),
            is_deferred: pod.is_active() && pod.is_deferred(),
            node: pod.spec.node_name.clone(),
            pod,
        })
    }

    /// Shares its parts with the other pods of the cache.
    pub fn interned(mut self, interner: &mut Interner) -> Self {
        interner.pod(&mut self.pod);
        self
    }

    /// Whether it waits for room that it did not ask for in its `earlier` state.
    pub fn needs_new_room(&self, earlier: Option<&Self>) -> bool {
        fn need(it: &PackedPod) -> impl PartialEq {
            let Pod { metadata, spec, status } = &it.pod;
            // Labels count for spreading, and an annotation may delay a scale-up.
            let identity = (&metadata.uid, &metadata.labels, &metadata.annotations);
            (it.is_unschedulable, it.is_deferred, identity, spec, &status.nominated_node_name)
        }
        (self.is_unschedulable || self.is_deferred) && earlier.map(need) != Some(need(self))
    }

    /// A copy, which shares its larger parts.
    pub fn unpack(&self) -> Pod {
        self.pod.clone()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::PackedPod;

    #[test]
    fn a_pending_pod_needs_new_room_only_when_what_it_asks_for_changes() {
        let pending = json!({
            "metadata": {"uid": "a", "labels": {"app": "a"}, "annotations": {"delay": "a"}},
            "spec": {"nodeSelector": {"pool": "a"}},
            "status": {"conditions": [{"reason": "Unschedulable", "message": "a"}]},
        });
        let earlier = PackedPod::new(pending.clone()).unwrap();
        assert!(earlier.needs_new_room(None));
        for (pointer, expected) in [
            ("/metadata/uid", true),
            ("/metadata/labels/app", true),
            ("/metadata/annotations/delay", true),
            ("/spec/nodeSelector/pool", true),
            ("/status/conditions/0/message", false),
            ("/status/conditions/0/reason", false),
        ] {
            let mut changed = pending.clone();
            *changed.pointer_mut(pointer).unwrap() = json!("b");
            let later = PackedPod::new(changed).unwrap();
            assert_eq!(later.needs_new_room(Some(&earlier)), expected, "{pointer}");
        }
    }
}
