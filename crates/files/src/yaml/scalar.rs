//! Resolves a scalar as kubectl does. A test compares each spelling with the real kubectl.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Number, Value};
use serde_saphyr::granit_parser::Tag;

use super::Problem;

pub(super) fn resolve(text: &str, is_plain: bool, tag: Option<&Tag>) -> Result<Value, Problem> {
    match tag.map(Tag::core_suffix) {
        None if is_plain => unquoted(text),
        Some(Some("int" | "float" | "bool" | "null")) => unquoted(text),
        Some(_) if tag.is_some_and(|tag| tag.suffix() == "binary") => {
            let bytes = STANDARD
                .decode(text.split_whitespace().collect::<String>())
                .map_err(|_| Problem::BadBinary)?;
            Ok(String::from_utf8_lossy(&bytes).into())
        }
        _ => Ok(text.into()),
    }
}

fn unquoted(text: &str) -> Result<Value, Problem> {
    // A word counts in lower case, in upper case, and with a capital.
    let is_any = |words: &[&str]| {
        words.iter().any(|word| {
            text.eq_ignore_ascii_case(word)
                && (text[1..] == word[1..] || text == word.to_uppercase())
        })
    };
    if text.is_empty() || is_any(&["~", "null"]) {
        Ok(Value::Null)
    } else if is_any(&["y", "yes", "on", "true"]) {
        Ok(true.into())
    } else if is_any(&["n", "no", "off", "false"]) {
        Ok(false.into())
    } else if NOT_FINITE.contains(&text.trim_start_matches(['+', '-'])) {
        Err(Problem::NotFinite)
    } else {
        Ok(number(text).map_or_else(|| text.into(), Value::Number))
    }
}

const NOT_FINITE: [&str; 6] = [".inf", ".Inf", ".INF", ".nan", ".NaN", ".NAN"];

/// `0644` is octal. `08` is not valid octal, so it is decimal.
fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let text = text.replace('_', "").to_ascii_lowercase();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let (digits, radix) = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))
        .unwrap_or((unsigned, 10));
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let whole = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'));
    whole
        .and_then(|whole| Number::from_i128(sign * i128::from(whole)))
        .or_else(|| Number::from_f64(text.parse().ok()?))
}
