//! A pod kept as trimmed JSON text, which takes a fifth of the memory of a typed pod.

use serde_json::Value;

use super::{ParseError, Pod, PodOwner, parse, trim};
use crate::Kind;

#[derive(Debug, PartialEq, Eq)]
pub struct PackedPod {
    /// Empty until it is scheduled.
    pub node: String,
    pub owner: PodOwner,
    pub is_unschedulable: bool,
    /// Its resize waits for room on its node.
    pub is_deferred: bool,
    text: Box<str>,
}

impl PackedPod {
    pub fn new(mut object: Value) -> Result<Self, ParseError> {
        trim::for_planning(Kind::Pod, &mut object);
        let pod: Pod = parse(&object)?;
        Ok(Self {
            owner: PodOwner::of(&pod),
            is_unschedulable: pod.is_active() && pod.is_unschedulable(),
            is_deferred: pod.is_active() && pod.is_deferred(),
            node: pod.spec.node_name,
            text: object.to_string().as_str().into(),
        })
    }

    pub fn unpack(&self) -> Pod {
        // This cannot fail, as the same object was parsed when it was packed.
        serde_json::from_str(&self.text).unwrap_or_default()
    }
}
