//! The one document that `-o json` or `-o yaml` writes to standard output.

use std::io::{BufWriter, Write};

use serde::Serialize;
use serde_saphyr::SerializerOptions;

/// The `formatVersion` of every document.
const FORMAT_VERSION: u64 = 1;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Versioned<'a, T> {
    format_version: u64,
    #[serde(flatten)]
    document: &'a T,
}

fn versioned<T>(document: &T) -> Versioned<'_, T> {
    Versioned { format_version: FORMAT_VERSION, document }
}

pub(super) fn print_json(document: &impl Serialize) {
    let mut out = BufWriter::new(std::io::stdout().lock());
    let _ = serde_json::to_writer_pretty(&mut out, &versioned(document));
    let _ = writeln!(out);
}

pub(super) fn print_yaml(document: &impl Serialize) {
    let _ = std::io::stdout().write_all(yaml(&versioned(document)).as_bytes());
}

/// The value's JSON, as YAML. A string that YAML 1.1 or 1.2 would take for another type is quoted.
pub(crate) fn yaml(value: &impl Serialize) -> String {
    let mut options = SerializerOptions::default();
    // A message stays on one line, where grep finds it.
    options.folded_wrap_chars = usize::MAX;
    serde_saphyr::to_string_with_options(&serde_json::json!(value), options)
        .expect("YAML can hold any JSON")
}
