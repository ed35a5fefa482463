//! The query protocol: forms in, XML out.

use std::fmt::Write;

use serde_json::{Value, json};

use crate::clouds::http::{Fields, Response};

/// Renders an object's fields as elements, and each item of an array as the element `item`.
pub(super) fn render(value: &Value, item: &str) -> String {
    let element = |mut xml: String, (name, value): (&str, &Value)| {
        if !value.is_null() {
            let _ = write!(xml, "<{name}>{}</{name}>", render(value, item));
        }
        xml
    };
    match value {
        Value::Object(fields) => {
            fields.iter().map(|(name, it)| (name.as_str(), it)).fold(String::new(), element)
        }
        Value::Array(items) => items.iter().map(|it| (item, it)).fold(String::new(), element),
        Value::String(text) => text.replace('&', "&amp;").replace('<', "&lt;"),
        other => other.to_string(),
    }
}

/// The reply to an `action`. The SDK expects the result to come first.
pub(super) fn result(action: &str, result: &Value) -> Response {
    let result = render(&json!({format!("{action}Result"): result}), "member");
    let metadata = "<ResponseMetadata><RequestId>1</RequestId></ResponseMetadata>";
    Response::xml(200, format!("<{action}Response>{result}{metadata}</{action}Response>"))
}

pub(super) fn refusal(status: u16, code: &str, message: &str) -> Response {
    let error = json!({"Type": "Sender", "Code": code, "Message": message});
    Response::xml(status, render(&json!({"ErrorResponse": {"Error": error, "RequestId": "1"}}), ""))
}

/// The values of the fields `prefix.1`, `prefix.2` and so on.
pub(super) fn members<'a>(form: &'a Fields, prefix: &str) -> Vec<&'a str> {
    (1..=form.len())
        .map_while(|index| form.get(&format!("{prefix}.{index}")).map(String::as_str))
        .collect()
}

pub(super) fn field<'a>(form: &'a Fields, name: &str) -> Option<&'a str> {
    form.get(name).map(String::as_str)
}
