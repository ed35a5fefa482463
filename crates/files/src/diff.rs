//! Shows an edit without the rest of the file, which may hold secrets.
//!
//! A diff has no context lines. Of a line that changes, other values than the edited one are left out,
//! as that line may be a whole JSON document.

use std::fmt::Write;
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};
use similar::udiff::UnifiedHunkHeader;
use similar::{Algorithm, DiffTag, capture_diff_slices};

const ELLIPSIS: &str = "…";
const PUNCTUATION: &str = r#"[\s"'{}\[\](),-]"#;
const KEY: &str = r#"["']?[\w.-]+(["']\s*:|:(\s|$)|["']?\s+=)"#;
const AMOUNT: &str = r#"(cpu|memory|ephemeral-storage)["']?\s*:\s*["']?[\d.]+[a-zA-Z]*"#;
const RESOURCE_HEADER: &str = r#"resource\s+"\w+""#;

static HAS_NO_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(r"^(\s*\w+=)?({PUNCTUATION}|{KEY}|{AMOUNT}|{RESOURCE_HEADER})*(\s(#|//).*)?$"))
});
static LAST_KEY: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r#"{KEY}[\s"'\[]*$"#)));
static FRAMES_A_BLOCK: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r#"^({RESOURCE_HEADER}\s+"[\w-]+"\s*\{{|\}})?\s*$"#)));

fn pattern(text: &str) -> Regex {
    RegexBuilder::new(text).unicode(false).build().expect("the pattern is valid")
}

/// Says what these lines of the new text belong to, counted from 0.
pub(crate) type Heading<'a> = &'a dyn Fn(Range<usize>) -> Option<String>;

/// A unified diff, or nothing if the texts have the same lines.
pub(crate) fn unified(name: &str, old: &str, new: &str, heading: Heading) -> String {
    let (old, new): (Vec<_>, Vec<_>) = (old.lines().collect(), new.lines().collect());
    let mut hunks = String::new();
    for operation in capture_diff_slices(Algorithm::Myers, &old, &new) {
        let (tag, before, after) = operation.as_tag_tuple();
        let (before, after) = (&old[before], &new[after]);
        let [removed, added] = match tag {
            DiffTag::Equal => continue,
            DiffTag::Insert => [Vec::new(), after.iter().map(|line| (*line).to_owned()).collect()],
            DiffTag::Delete => [outline(before), Vec::new()],
            DiffTag::Replace => changed_parts(&before.join("\n"), &after.join("\n")),
        };
        let heading = heading(operation.new_range()).unwrap_or_default();
        let header = format!("{} {heading}", UnifiedHunkHeader::new(&[operation]));
        let _ = writeln!(hunks, "{}", header.trim_end());
        for (sign, side) in [('-', removed), ('+', added)] {
            side.iter().for_each(|line| _ = writeln!(hunks, "{sign}{line}"));
        }
    }
    if hunks.is_empty() { hunks } else { format!("--- {name}\n+++ {name}\n{hunks}") }
}

/// Elides deleted lines, except those that open and close a Terraform resource.
fn outline(lines: &[&str]) -> Vec<String> {
    let shown = |line: &&str| {
        if FRAMES_A_BLOCK.is_match(line.as_bytes()) {
            (*line).to_owned()
        } else {
            format!("  {ELLIPSIS}")
        }
    };
    let mut outline: Vec<String> =
        lines.iter().filter(|line| !line.is_empty()).map(shown).collect();
    outline.dedup();
    outline
}

/// The lines of both sides, with what they share passed through [`without_values`].
fn changed_parts(old: &str, new: &str) -> [Vec<String>; 2] {
    let (old, new) = (tokens(old), tokens(new));
    let mut sides = [String::new(), String::new()];
    for operation in capture_diff_slices(Algorithm::Myers, &old, &new) {
        let (tag, before, after) = operation.as_tag_tuple();
        for (side, part) in sides.iter_mut().zip([old[before].concat(), new[after].concat()]) {
            if tag == DiffTag::Equal {
                side.push_str(&part.split('\n').map(without_values).collect::<Vec<_>>().join("\n"));
            } else {
                side.push_str(&part);
            }
        }
    }
    sides.map(|side| side.split('\n').map(str::to_owned).collect())
}

/// Words, and each other character alone.
fn tokens(text: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_alphanumeric() || "._-".contains(c);
    let (mut tokens, mut rest) = (Vec::new(), text);
    while let Some(first) = rest.chars().next() {
        let word = rest.find(|c| !is_word(c)).unwrap_or(rest.len());
        let (token, after) = rest.split_at(word.max(first.len_utf8()));
        tokens.push(token);
        rest = after;
    }
    tokens
}

/// Keeps unchanged text that has only keys and amounts. Other text is elided up to its last key.
fn without_values(text: &str) -> String {
    if HAS_NO_VALUE.is_match(text.as_bytes()) {
        return text.to_owned();
    }
    let closing_quote = text.get(..1).filter(|first| ["\"", "'"].contains(first));
    let key = LAST_KEY.find(text.as_bytes()).map_or("", |found| &text[found.start()..]);
    format!("{}{ELLIPSIS}{key}", closing_quote.unwrap_or_default())
}
