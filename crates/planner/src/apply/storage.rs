//! The storage requests in a manifest: a claim's own, or those of a StatefulSet's templates.

use std::collections::BTreeMap;

use refit_model::objects::parse;
use refit_model::{Kind, Quantity};
use serde_json::Value;

use super::target_of;
use crate::expand::Request;

const REQUEST: &str = "/spec/resources/requests/storage";
const TEMPLATES: &str = "/spec/volumeClaimTemplates";

/// Every request that differs from the live one. The planner blocks those that are smaller.
pub(super) fn expansion_of(manifest: &Value, live: &Value) -> Option<Request> {
    let target = target_of(manifest)?;
    let (mut sizes, current) = (sizes_in(target.kind, manifest), sizes_in(target.kind, live));
    sizes.retain(|name, size| current.get(name).is_some_and(|current| current != size));
    (!sizes.is_empty()).then_some(Request { target, sizes })
}

/// A size that cannot be read stays, and so shows as a difference.
pub(super) fn remove_sizes(kind: Option<Kind>, object: &mut Value) {
    let claims = match kind {
        Some(Kind::PersistentVolumeClaim) => Some(std::slice::from_mut(object)),
        Some(Kind::StatefulSet) => {
            object.pointer_mut(TEMPLATES).and_then(Value::as_array_mut).map(Vec::as_mut_slice)
        }
        _ => None,
    };
    for size in claims.into_iter().flatten().filter_map(|claim| claim.pointer_mut(REQUEST)) {
        if parse::<Quantity>(size).is_ok() {
            size.take();
        }
    }
}

fn sizes_in(kind: Kind, object: &Value) -> BTreeMap<String, Quantity> {
    let claims = match kind {
        Kind::PersistentVolumeClaim => Some(std::slice::from_ref(object)),
        Kind::StatefulSet => object.pointer(TEMPLATES).and_then(Value::as_array).map(Vec::as_slice),
        _ => None,
    };
    let entry = |claim: &Value| {
        Some((claim["metadata"]["name"].as_str()?.to_owned(), parse(claim.pointer(REQUEST)?).ok()?))
    };
    claims.into_iter().flatten().filter_map(entry).collect()
}
