//! Label selectors, as objects hold them and as `-l` spells them.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

use super::Labels;

/// The default selector matches everything.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    pub(super) match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize)]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl From<Labels> for Selector {
    fn from(match_labels: Labels) -> Self {
        Self { match_labels, match_expressions: Vec::new() }
    }
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    /// The labels that every match has, with those very values.
    pub fn exact_labels(&self) -> impl Iterator<Item = (&str, &str)> {
        let single = self.match_expressions.iter().filter_map(|found| {
            match (found.operator, &found.values[..]) {
                (Operator::In, [value]) => Some((&found.key, value)),
                _ => None,
            }
        });
        self.match_labels.iter().chain(single).map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// Also requires the label to have that value, or with `equal` false not to.
    pub fn require(&mut self, key: &str, value: &str, equal: bool) {
        let operator = if equal { Operator::In } else { Operator::NotIn };
        let requirement =
            Requirement { key: key.to_owned(), operator, values: vec![value.to_owned()] };
        if !self.match_expressions.contains(&requirement) {
            self.match_expressions.push(requirement);
        }
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| requirement.matches(labels))
    }
}

impl Requirement {
    fn matches(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        let listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }

    fn parse(term: &str) -> Option<Self> {
        let (key, operator, values) = if let Some((head, set)) = term.split_once('(') {
            let (key, word) = head.trim().split_once(char::is_whitespace)?;
            let operator = match word.trim() {
                "in" => Operator::In,
                "notin" => Operator::NotIn,
                _ => return None,
            };
            (key, operator, set.strip_suffix(')')?.split(',').collect())
        } else if let Some((key, value)) = term.split_once("!=") {
            (key, Operator::NotIn, vec![value])
        } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
            (key, Operator::In, vec![value])
        } else if let Some(key) = term.strip_prefix('!') {
            (key, Operator::DoesNotExist, vec![])
        } else {
            (term, Operator::Exists, vec![])
        };
        let key = key.trim().to_owned();
        let values: Vec<String> = values.iter().map(|value| value.trim().to_owned()).collect();
        let is_label =
            |text: &String| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        (!key.is_empty() && is_label(&key) && values.iter().all(is_label)).then_some(Self {
            key,
            operator,
            values,
        })
    }
}

/// A term of a selector that cannot be parsed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot read {0:?}; write it like app=web, tier!=db or 'env in (a,b)'")]
pub struct SelectorError(String);

impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        let match_expressions = terms
            .map(|term| {
                Requirement::parse(term.trim()).ok_or_else(|| SelectorError(term.to_owned()))
            })
            .collect::<Result<_, _>>()?;
        Ok(Self { match_labels: Labels::new(), match_expressions })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = self.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
        let expressions =
            self.match_expressions.iter().map(|Requirement { key, operator, values }| {
                match (operator, values.as_slice()) {
                    (Operator::In, [value]) => format!("{key}={value}"),
                    (Operator::In, _) => format!("{key} in ({})", values.join(",")),
                    (Operator::NotIn, _) => format!("{key} notin ({})", values.join(",")),
                    (Operator::Exists, _) => key.clone(),
                    (Operator::DoesNotExist, _) => format!("!{key}"),
                }
            });
        f.write_str(&labels.chain(expressions).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selects_as_kubectl_does() {
        let labels = Labels::from([("app".into(), "web".into()), ("env".into(), "prod".into())]);
        for (text, expected) in [
            ("app=web", true),
            ("app == web, env in (dev, prod)", true),
            ("env notin (dev,prod),app", false),
            ("tier!=db,!tier", true),
            ("tier", false),
        ] {
            let selector: Selector = text.parse().unwrap();
            assert_eq!(selector.matches(&labels), expected, "{text}");
            assert_eq!(selector.to_string().parse(), Ok(selector));
        }
    }

    #[test]
    fn a_broken_selector_never_matches_everything() {
        for text in ["", "app=web,", "app in (a", "app is (a)", "a b", "app=w&b"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
