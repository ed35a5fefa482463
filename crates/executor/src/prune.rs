//! Keeps Argo CD and Flux from pruning an object while it has no owner.
//!
//! With label tracking, Argo CD takes any ownerless object with an application's label for one that
//! was removed from Git. Pods and claims inherit that label from their templates.

use refit_model::objects::{Labels, Meta};
use serde_json::{Value, json};

/// A list of options, separated by commas.
const ARGO_CD_OPTIONS: &str = "argocd.argoproj.io/sync-options";
const ARGO_CD_NO_PRUNE: &str = "Prune=false";
const FLUX_PRUNE: &str = "kustomize.toolkit.fluxcd.io/prune";

/// Holds the values that the two annotations had before, as JSON.
const MARK: &str = "refit.dev/prune-protected";

pub(crate) fn is_protected(object: &Meta) -> bool {
    object.annotation(MARK).is_some()
}

/// The annotations of a merge patch that protects the object. It is safe to repeat.
pub(crate) fn protect(object: &Meta) -> Value {
    let original = original(object).unwrap_or_else(|| {
        let mut own = object.annotations.clone();
        own.retain(|key, _| [ARGO_CD_OPTIONS, FLUX_PRUNE].contains(&key.as_str()));
        own
    });
    let mut annotations = json!(protective_annotations(&original));
    annotations[MARK] = json!(original).to_string().into();
    annotations
}

/// The annotations of a merge patch that takes the protection off, if the object has it. A value
/// that someone has changed meanwhile stays.
pub(crate) fn unprotect(object: &Meta) -> Option<Value> {
    let original = original(object)?;
    let mut annotations = json!({MARK: null});
    for (key, value) in protective_annotations(&original) {
        if object.annotation(&key) == Some(&value) {
            annotations[&key] = json!(original.get(&key));
        }
    }
    Some(annotations)
}

fn original(object: &Meta) -> Option<Labels> {
    Some(serde_json::from_str(object.annotation(MARK)?).unwrap_or_default())
}

fn protective_annotations(original: &Labels) -> Labels {
    let options = original.get(ARGO_CD_OPTIONS).into_iter().flat_map(|list| list.split(','));
    let others = options.map(str::trim).filter(|one| !one.is_empty() && !one.starts_with("Prune="));
    let options = others.chain([ARGO_CD_NO_PRUNE]).collect::<Vec<_>>().join(",");
    [(ARGO_CD_OPTIONS.to_owned(), options), (FLUX_PRUNE.to_owned(), "disabled".to_owned())].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn annotated(pairs: &[(&str, &str)]) -> Meta {
        let annotations = pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        Meta { annotations, ..Meta::default() }
    }

    fn patched(mut object: Meta, patch: &Value) -> Meta {
        for (key, value) in patch.as_object().unwrap() {
            match value.as_str() {
                Some(text) => object.annotations.insert(key.clone(), text.to_owned()),
                None => object.annotations.remove(key),
            };
        }
        object
    }

    #[test]
    fn the_users_own_annotations_come_back_however_often_it_is_protected() {
        for (own, options) in [
            (annotated(&[]), "Prune=false"),
            (
                annotated(&[(ARGO_CD_OPTIONS, "Prune=false"), (FLUX_PRUNE, "disabled")]),
                "Prune=false",
            ),
            (
                annotated(&[(ARGO_CD_OPTIONS, "Prune=confirm, Delete=false")]),
                "Delete=false,Prune=false",
            ),
        ] {
            let once = patched(own.clone(), &protect(&own));
            let twice = patched(once.clone(), &protect(&once));
            assert_eq!(twice.annotation(ARGO_CD_OPTIONS), Some(options));
            assert_eq!(twice.annotation(FLUX_PRUNE), Some("disabled"));
            let undo = unprotect(&twice).unwrap();
            assert_eq!(patched(twice, &undo).annotations, own.annotations);
            assert_eq!(unprotect(&own), None);
        }
    }

    #[test]
    fn options_that_were_edited_meanwhile_stay() {
        let protected = patched(Meta::default(), &protect(&Meta::default()));
        let edited = patched(protected, &json!({ARGO_CD_OPTIONS: "Prune=false,Delete=false"}));
        let undo = unprotect(&edited).unwrap();
        let expected = annotated(&[(ARGO_CD_OPTIONS, "Prune=false,Delete=false")]);
        assert_eq!(patched(edited, &undo).annotations, expected.annotations);
    }
}
