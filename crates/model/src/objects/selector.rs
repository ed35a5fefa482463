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
pub enum Operator {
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
        self.requirements().filter_map(|requirement| match requirement {
            (key, Operator::In, [value]) => Some((key, value.as_str())),
            _ => None,
        })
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

    /// Each key with its operator and values. A label to match is an `In` of one value.
    pub fn requirements(&self) -> impl Iterator<Item = (&str, Operator, &[String])> {
        let labels = self.match_labels.iter();
        let expressions = self.match_expressions.iter();
        (labels.map(|(key, value)| (key.as_str(), Operator::In, std::slice::from_ref(value))))
            .chain(expressions.map(|it| (it.key.as_str(), it.operator, &it.values[..])))
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.matches_with(|key| labels.get(key).map(String::as_str))
    }

    /// For labels that are kept in another form. `label` gives the value of a key.
    pub fn matches_with<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.requirements().all(|(key, operator, values)| {
            operator.accepts(label(key).map(|value| values.iter().any(|listed| listed == value)))
        })
    }
}

impl Operator {
    /// `is_listed` is `None` without the label, and otherwise says whether its value is one of the values.
    #[inline]
    pub fn accepts(self, is_listed: Option<bool>) -> bool {
        match self {
            Self::In => is_listed == Some(true),
            Self::NotIn => is_listed != Some(true),
            Self::Exists => is_listed.is_some(),
            Self::DoesNotExist => is_listed.is_none(),
        }
    }
}

impl Requirement {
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
