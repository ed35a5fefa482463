//! Where a new value could go, and how it is spelled there.

use serde_json::Value as Json;

use super::eval::{Form, Site, Value};
use super::files::{Blocker, Files, Format, Replacement};
use super::native;
use super::syntax::Location;
use crate::source::newline_of;

#[derive(Clone)]
pub(super) enum Literal {
    Null,
    Text(String),
    Number(u32),
    List(Vec<String>),
}

/// A literal, and a place at which it may give a setting its wanted value.
pub(super) struct Candidate {
    pub site: Site,
    pub literal: Literal,
}

impl Literal {
    pub(super) fn is(&self, value: &Value) -> bool {
        match self {
            Self::Null => value.is_null(),
            Self::Text(text) => value.text().as_ref() == Some(text),
            Self::Number(number) => value.count() == usize::try_from(*number).ok(),
            Self::List(texts) => value.items().is_some_and(|items| {
                items.iter().map(Value::text).eq(texts.iter().cloned().map(Some))
            }),
        }
    }

    pub(super) fn spelled(&self, format: Format) -> String {
        let quote = |text: &String| match format {
            Format::Hcl => native::quote(text),
            Format::Yaml if is_plain_in_yaml(text) => text.clone(),
            Format::Json | Format::Yaml => Json::from(&**text).to_string(),
        };
        match self {
            Self::Null => "null".to_owned(),
            Self::Text(text) => quote(text),
            Self::Number(number) => number.to_string(),
            Self::List(texts) => {
                format!("[{}]", texts.iter().map(quote).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

/// No such word is a boolean or a number in any dialect.
fn is_plain_in_yaml(text: &str) -> bool {
    let keywords = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        && !keywords.iter().any(|keyword| text.eq_ignore_ascii_case(keyword))
}

/// The ways to turn `value` into `wanted`, nearest to where it is decided first.
pub(super) fn candidates(value: &Value, wanted: &Literal) -> Vec<Candidate> {
    if value.as_unknown().is_some() || computed_at(value).is_some() {
        return Vec::new();
    }
    let mut found = match (wanted, &value.parts, value.items()) {
        (Literal::Text(text), Some(parts), _) => in_parts(parts, text),
        (Literal::List(texts), _, Some([only])) if texts.len() == 1 => {
            candidates(only, &Literal::Text(texts[0].clone()))
        }
        _ => Vec::new(),
    };
    let takes_it = |site: &&Site| match site.form {
        Form::Literal | Form::Reference | Form::Missing(_) => true,
        Form::Key | Form::Fragment => matches!(wanted, Literal::Text(_)),
        Form::Container | Form::Entry | Form::Computed => false,
    };
    let own = value.sites.iter().filter(takes_it);
    found.extend(own.map(|site| Candidate { site: site.clone(), literal: wanted.clone() }));
    // A list that is a default is better overridden whole than changed inside.
    if let Some(Site { at, form: Form::Missing(_) }) = value.sites.first() {
        found.sort_by_key(|candidate| candidate.site.at != *at);
    }
    found
}

/// Changes one part of an interpolated text, trying the last first.
fn in_parts(parts: &[Value], wanted: &str) -> Vec<Candidate> {
    let text = |parts: &[Value]| parts.iter().filter_map(Value::text).collect::<String>();
    let of_part = |index: usize| {
        let middle = wanted.strip_prefix(&text(&parts[..index]))?;
        let middle = middle.strip_suffix(&text(&parts[index + 1..]))?;
        Some(candidates(&parts[index], &Literal::Text(middle.to_owned())))
    };
    let all = (0..parts.len()).rev().filter_map(of_part).flatten();
    all.filter(|candidate| candidate.site.form != Form::Reference).collect()
}

fn computed_at(value: &Value) -> Option<Location> {
    value.sites.iter().find(|site| site.form == Form::Computed).map(|site| site.at)
}

/// Why a value has no candidates. `fallback` is the block that it belongs to.
pub(super) fn unwritable(value: &Value, key: &str, fallback: Location) -> Blocker {
    let (at, why) = match (value.as_unknown(), computed_at(value)) {
        (Some(unknown), _) => (unknown.at, &*unknown.reason),
        (None, Some(at)) => (at, "it is computed here"),
        (None, None) => (fallback, "there is no place to write it"),
    };
    Blocker::at(at, format!("{key} has to change, but {why}"))
}

impl Candidate {
    /// `None` if it cannot be written there.
    pub(super) fn replacement(&self, files: &Files) -> Option<Replacement> {
        let (at, format) = (self.site.at, files[self.site.at.file].format);
        let old = files.text_at(at).trim_end();
        let at = Location { end: at.start + old.len(), ..at };
        let quote = old.chars().next().filter(|first| ['"', '\''].contains(first));
        let text = match (&self.site.form, &self.literal) {
            (Form::Missing(key), literal) => return insertion(files, self.site.at, key, literal),
            (Form::Fragment, Literal::Text(text)) => {
                let quoted = native::quote(text);
                return Some((self.site.at, quoted[1..quoted.len() - 1].to_owned()));
            }
            (Form::Key, Literal::Text(text)) if quote.is_none() => spelled_key(text, format),
            // A number in quotes may be typed as a string.
            (Form::Literal, Literal::Number(number)) if quote.is_some() => format!("\"{number}\""),
            (_, Literal::Text(text)) if format == Format::Yaml && is_plain_in_yaml(text) => {
                quote.map_or_else(|| text.clone(), |quote| format!("{quote}{text}{quote}"))
            }
            (_, Literal::List(texts)) if format == Format::Yaml && !old.starts_with(['[', '*']) => {
                return block_list(files, at, texts);
            }
            (_, literal) => literal.spelled(format),
        };
        Some((at, text))
    }
}

fn spelled_key(key: &str, format: Format) -> String {
    if format == Format::Hcl && native::is_identifier(key) {
        return key.to_owned();
    }
    Literal::Text(key.to_owned()).spelled(format)
}

fn line_start(text: &str, offset: usize) -> usize {
    text[..offset].rfind('\n').map_or(0, |newline| newline + 1)
}

fn line_end(text: &str, offset: usize) -> usize {
    text[offset..].find(['\r', '\n']).map_or(text.len(), |length| offset + length)
}

/// A YAML list with a line for each item.
fn block_list(files: &Files, at: Location, items: &[String]) -> Option<Replacement> {
    let text = files[at.file].text();
    let start = line_start(text, at.start);
    let dash = start + text[start..at.end].find('-')?;
    let separator = format!("{}{}", newline_of(text), &text[start..dash]);
    let lines =
        items.iter().map(|item| format!("- {}", Literal::Text(item.clone()).spelled(Format::Yaml)));
    Some((Location { start: dash, ..at }, lines.collect::<Vec<_>>().join(&separator)))
}

/// Adds an entry to a block, an object or a file of values. In HCL it comes last and after a blank
/// line, so that no neighbour has to be aligned with it.
fn insertion(
    files: &Files,
    container: Location,
    key: &str,
    literal: &Literal,
) -> Option<Replacement> {
    let (text, format) = (files[container.file].text(), files[container.file].format);
    let (key, value, newline) =
        (spelled_key(key, format), literal.spelled(format), newline_of(text));
    let entry = format!("{key}{} {value}", if format == Format::Hcl { " =" } else { ":" });
    let insert = |offset: usize, text| Some((Location::new(container.file, offset..offset), text));
    let (whole, document) = (files.text_at(container).trim_end(), &files[container.file].document);
    if format == Format::Hcl
        && container.range() == (0..text.len())
        && document.body.blocks.is_empty()
    {
        return Some(append(files, container.file, &format!("\n{entry}\n")));
    }
    if format == Format::Yaml && !whole.starts_with('{') {
        let indent = " ".repeat(container.start - line_start(text, container.start));
        return insert(line_end(text, container.end), format!("{newline}{indent}{entry}"));
    }
    let inside = whole.strip_suffix('}')?;
    let closing_line = inside.rsplit_once('\n').filter(|(_, indent)| indent.trim().is_empty());
    if let Some((above, indent)) = closing_line.filter(|_| format == Format::Hcl) {
        return insert(
            container.start + above.len() + 1,
            format!("{newline}{indent}  {entry}{newline}"),
        );
    }
    let filled = inside.trim_end();
    let comma = if filled.ends_with(['{', ',']) { "" } else { "," };
    let gap = closing_line.map_or(" ".to_owned(), |(_, indent)| format!("{newline}{indent}  "));
    insert(container.start + filled.len(), format!("{comma}{gap}{entry}"))
}

pub(super) fn append(files: &Files, file: usize, lines: &str) -> Replacement {
    let text = files[file].text();
    let line_end = if text.ends_with('\n') { "" } else { "\n" };
    let lines = format!("{line_end}{lines}").replace('\n', newline_of(text));
    (Location::new(file, text.len()..text.len()), lines)
}

/// Deletes a block or an entry. It must have its lines to itself, as a diff would otherwise show what
/// is in it, unless it is a single word.
pub(super) fn deletion(files: &Files, at: Location) -> Option<Replacement> {
    let (text, own) = (files[at.file].text(), files.text_at(at).trim_end());
    let (start, end) = (line_start(text, at.start), at.start + own.len());
    let (before, after) = (text[start..at.start].trim(), &text[end..line_end(text, end)]);
    let rest = after.trim_start().strip_prefix(',').unwrap_or(after).trim_start();
    let has_own_lines = matches!(before, "" | "-")
        && (rest.is_empty() || rest.starts_with('#') || rest.starts_with("//"));
    let range = if has_own_lines {
        let mut lines = text[end..].split_inclusive('\n');
        let last = lines.next().map_or(0, str::len);
        let is_parted = start == 0
            || text[..start].trim_end_matches(['\r', '\n']).len() + newline_of(text).len() < start;
        let blank = lines.take_while(|line| is_parted && line.trim().is_empty()).map(str::len);
        start..end + last + blank.sum::<usize>()
    } else if own.contains(char::is_whitespace) || own.contains(['{', '=']) {
        return None;
    } else if after.trim_start().starts_with(',') {
        at.start..end + after.len() - rest.len()
    } else {
        text[..at.start].trim_end_matches([' ', ',']).len()..end
    };
    Some((Location::new(at.file, range), String::new()))
}
