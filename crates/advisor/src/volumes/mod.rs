//! When each volume fills, and the size that lasts.

use jiff::Timestamp;
use refit_model::{ObjectRef, Quantity};
use serde::Serialize;

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumeAdvice {
    pub namespace: String,
    /// The PersistentVolumeClaim.
    pub object: ObjectRef,
    /// The claim's size, or the one that it is growing to.
    pub size: Quantity,
    /// The size that lasts. `None` if it need not grow, or cannot: then a warning says why.
    pub advised_size: Option<Quantity>,
    pub used: Quantity,
    /// Of its file system, which is somewhat smaller than the volume.
    pub used_percent: u32,
    /// Days of history, to a tenth.
    pub days: f64,
    /// `None` if the history is too short to tell.
    pub growth_per_day: Option<Quantity>,
    /// `None` if it does not grow, or would last over ten years.
    pub days_until_full: Option<u32>,
    pub full_at: Option<Timestamp>,
    /// It is nearly full, or fills within a month.
    pub at_risk: bool,
}
