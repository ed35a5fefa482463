//! Writes objects as one `List`, laid out as `kubectl get` prints it.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use serde_json::Value;

/// It is YAML if the path ends in `.yaml`, and otherwise JSON with one object on each line.
pub fn write_dump(objects: impl Iterator<Item = Value>, path: &Path) -> io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    if path.extension().is_some_and(|extension| extension == "yaml") {
        writeln!(file, "apiVersion: v1\nitems:")?;
        for object in objects {
            let mut text = String::from("- ");
            push_yaml(&object, 2, &mut text);
            file.write_all(text.as_bytes())?;
        }
        writeln!(file, "kind: List")?;
    } else {
        writeln!(file, r#"{{"apiVersion":"v1","items":["#)?;
        for (index, object) in objects.enumerate() {
            writeln!(file, "{}{object}", if index == 0 { "" } else { "," })?;
        }
        writeln!(file, r#"],"kind":"List"}}"#)?;
    }
    file.flush()
}

/// The first line has been indented already.
fn push_yaml(value: &Value, indent: usize, text: &mut String) {
    let margin = |index| " ".repeat(if index == 0 { 0 } else { indent });
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (index, (key, field)) in fields.iter().enumerate() {
                let (gap, inner) = match field {
                    Value::Object(map) if !map.is_empty() => ('\n', indent + 2),
                    Value::Array(items) if !items.is_empty() => ('\n', indent),
                    _ => (' ', 0),
                };
                let _ = write!(text, "{}{key}:{gap}{:inner$}", margin(index), "");
                push_yaml(field, inner, text);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                let _ = write!(text, "{}- ", margin(index));
                push_yaml(item, indent + 2, text);
            }
        }
        Value::String(string) if needs_no_quotes(string) => _ = writeln!(text, "{string}"),
        other => _ = writeln!(text, "{other}"),
    }
}

fn needs_no_quotes(string: &str) -> bool {
    const WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    string.starts_with(|first: char| first.is_ascii_alphabetic() || first == '/')
        && string.bytes().all(|byte| byte.is_ascii_graphic())
        && !string.ends_with(':')
        && !WORDS.iter().any(|word| string.eq_ignore_ascii_case(word))
}
