//! The commands that fixes are made of. A word in capitals is for the user to fill in.

use refit_model::ObjectRef;
use refit_model::objects::Meta;
use refit_model::words::shell_word;
use serde_json::Value;

use crate::ownership;

/// A command line in backquotes. `namespace` is empty for a cluster-scoped object.
pub(super) fn command(program: &str, words: &[&str], namespace: &str) -> String {
    let scope = ["-n", namespace].into_iter().filter(|_| !namespace.is_empty());
    let words: Vec<_> = words.iter().copied().chain(scope).map(shell_word).collect();
    format!("`{program} {}`", words.join(" "))
}

/// Like `kubectl delete pod/web-0 -n shop`.
pub(super) fn kubectl(verb: &str, object: &ObjectRef, more: &[&str]) -> String {
    let name = object.to_string();
    command(&format!("kubectl {verb}"), &[&[name.as_str()], more].concat(), &object.namespace)
}

/// Adds to a fix where to read the free text that is not quoted.
pub(super) fn with_source(fix: &str, object: &ObjectRef) -> String {
    format!("{fix}; {} has the whole message", kubectl("describe", object, &[]))
}

pub(super) fn patch(object: &ObjectRef, changes: &Value) -> String {
    kubectl("patch", object, &["-p", &changes.to_string()])
}

/// Adds to a fix that edits the object where else the change must go, if something would undo it.
pub(super) fn lasting(fix: String, object: &ObjectRef, meta: &Meta) -> String {
    match (ownership::operator(object, meta), ownership::deployer(object, meta, "")) {
        (Some(owner), _) => format!("{}, which would undo this: {fix}", owner.fix),
        (None, Some(owner)) => format!("{fix}; also {}", owner.fix),
        (None, None) => fix,
    }
}
