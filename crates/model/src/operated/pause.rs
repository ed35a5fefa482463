//! The annotations that explain a pause, so that it can be lifted without a journal. They are set
//! and removed in the same write as the pause, and are a stored format.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::CustomResource;
use crate::drain::is_operation_id;

/// On a custom resource that refit has paused. The value is the operation's ID.
pub const PAUSE_MARK: &str = "refit.dev/paused-by";
const RECORD: &str = "refit.dev/pause";

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PauseRecord {
    /// What the pause setting was before.
    pub replaced: Value,
    /// The StatefulSets that are deleted meanwhile, which the operator makes again.
    pub stateful_sets: BTreeSet<String>,
}

impl CustomResource {
    /// The operation that has paused it.
    pub fn paused_by(&self) -> Option<&str> {
        self.metadata.annotation(PAUSE_MARK).filter(|id| is_operation_id(id))
    }

    pub fn pause_record(&self) -> PauseRecord {
        let text = self.metadata.annotation(RECORD);
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// Changes a copy of this resource's JSON.
    pub fn add_pause(&self, json: &mut Value, id: &str, stateful_sets: BTreeSet<String>) {
        let Some(pause) = &self.adapter.pause else { return };
        let record = PauseRecord { replaced: pause.value_in(&self.json).clone(), stateful_sets };
        pause.write(json, pause.value.clone());
        json["metadata"]["annotations"][PAUSE_MARK] = id.into();
        json["metadata"]["annotations"][RECORD] = json!(record).to_string().into();
    }

    /// As [`Self::add_pause`]. A value that someone has set meanwhile stays.
    pub fn remove_pause(&self, json: &mut Value) {
        if let Some(pause) = self.adapter.pause.as_ref().filter(|_| self.is_paused()) {
            pause.write(json, self.pause_record().replaced);
        }
        json["metadata"]["annotations"][PAUSE_MARK] = Value::Null;
        json["metadata"]["annotations"][RECORD] = Value::Null;
    }
}
