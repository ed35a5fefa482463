//! Writes new values as YAML, for splicing into a user's file.

use serde_json::{Map, Value};

use super::scalar;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    Yaml,
    Json,
}

/// Whether [`block`] needs lines of its own for the value.
pub(super) fn is_block(value: &Value) -> bool {
    value.as_object().is_some_and(|map| !map.is_empty())
        || value.as_array().is_some_and(|items| !items.is_empty())
}

/// As kubectl writes it, a list's dashes are in the column of its key.
pub(super) fn indent_below_key(value: &Value) -> usize {
    if value.is_array() { 0 } else { 2 }
}

/// The value's lines in block style, with no indentation of its own.
pub(super) fn block(value: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    match value {
        Value::Object(map) if is_block(value) => {
            for (key, value) in map {
                let key = string(key, Dialect::Yaml);
                match value {
                    Value::String(text) if text.contains('\n') => {
                        let chomping = if text.ends_with('\n') { "" } else { "-" };
                        lines.push(format!("{key}: |{chomping}"));
                        lines.extend(text.lines().map(|line| indented(line, 2)));
                    }
                    _ if is_block(value) => {
                        let indent = indent_below_key(value);
                        lines.push(format!("{key}:"));
                        lines.extend(block(value).iter().map(|line| indented(line, indent)));
                    }
                    _ => lines.push(format!("{key}: {}", flow(value, Dialect::Yaml))),
                }
            }
        }
        Value::Array(items) if is_block(value) => {
            for (index, line) in items.iter().flat_map(|item| block(item).into_iter().enumerate()) {
                lines.push(if index == 0 { format!("- {line}") } else { indented(&line, 2) });
            }
        }
        _ => lines.push(flow(value, Dialect::Yaml)),
    }
    lines
}

pub(super) fn flow(value: &Value, dialect: Dialect) -> String {
    match value {
        Value::Object(map) => format!("{{{}}}", flow_entries(map, dialect)),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(|item| flow(item, dialect)).collect();
            format!("[{}]", items.join(", "))
        }
        Value::String(text) => string(text, dialect),
        _ => value.to_string(),
    }
}

pub(super) fn flow_entries(map: &Map<String, Value>, dialect: Dialect) -> String {
    let entry =
        |(key, value): (&String, _)| format!("{}: {}", string(key, dialect), flow(value, dialect));
    map.iter().map(entry).collect::<Vec<_>>().join(", ")
}

pub(super) fn indented(line: &str, indent: usize) -> String {
    if line.is_empty() { String::new() } else { format!("{}{line}", " ".repeat(indent)) }
}

/// In quotes unless it reads as the same string without them, which `no` and `1` do not.
fn string(text: &str, dialect: Dialect) -> String {
    let is_plain = dialect == Dialect::Yaml
        && text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c))
        && scalar::resolve(text, true, None).is_ok_and(|value| value.is_string());
    if is_plain { text.to_owned() } else { Value::from(text).to_string() }
}
