//! Small pieces of English shared by every message.

use std::borrow::Cow;
use std::fmt::Display;

/// `1 pod`, `3 pods`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `a, b, c and 4 more`.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 4;
    let mut items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.len() > SHOWN + 1 {
        let rest = items.split_off(SHOWN).len();
        items.push(format!("{rest} more"));
    }
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// `; did you mean web?`, or nothing when no known name is close.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    known
        .into_iter()
        .map(|name| (strsim::damerau_levenshtein(typed, name), name))
        .filter(|(distance, name)| *distance <= 1 + name.len() / 4 || name.starts_with(typed))
        .min()
        .map(|(_, name)| format!("; did you mean {name}?"))
        .unwrap_or_default()
}

pub fn is_one_slip_from(typed: &str, known: &str) -> bool {
    strsim::damerau_levenshtein(typed, known) == 1
}

/// Quotes a word of a printed command, as names come from messages and files.
pub fn shell_word(word: &str) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=,@".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''")).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_lists_are_cut() {
        assert_eq!(list(["a"]), "a");
        assert_eq!(list(1..=3), "1, 2 and 3");
        assert_eq!(list(1..=9), "1, 2, 3, 4 and 5 more");
    }

    #[test]
    fn only_near_names_are_suggested() {
        assert_eq!(suggestion("wbe", ["db", "web"]), "; did you mean web?");
        assert_eq!(suggestion("proxy", ["db", "web"]), "");
    }
}
