//! The nodes that `--remove-nodes` and `--lose` name.

use std::collections::{BTreeMap, BTreeSet};

use refit_model::objects::{Node, Selector};
use refit_model::pool::ZONE;
use refit_model::{Kind, words};

use super::error::InputError;

#[derive(Default)]
pub(super) struct NodeSelection {
    pub names: BTreeSet<String>,
    /// The selectors that chose them, if any did.
    pub selectors: Vec<Selector>,
}

impl NodeSelection {
    /// Each text is a comma list of node names, or else one label selector.
    pub(super) fn of(nodes: &BTreeMap<String, Node>, texts: &[String]) -> Result<Self, InputError> {
        let mut selection = Self::default();
        for text in texts {
            let names =
                text.split(',').map(|it| node_name(it.trim())).filter(|name| !name.is_empty());
            let (known, unknown): (Vec<_>, Vec<_>) =
                names.partition(|name| nodes.contains_key(*name));
            match (&known[..], &unknown[..]) {
                ([], _) => selection.add_matching(nodes, text)?,
                (_, []) => selection.names.extend(known.into_iter().map(str::to_owned)),
                (_, [name, ..]) => return Err(not_found(nodes, name)),
            }
        }
        Ok(selection)
    }

    /// The same choice among other nodes, once some have been added and removed.
    pub(super) fn among<'a>(&self, nodes: impl Iterator<Item = &'a Node>) -> Self {
        let chosen = nodes.map(|node| &node.metadata).filter(|meta| {
            self.names.contains(&meta.name)
                || self.selectors.iter().any(|selector| selector.matches(&meta.labels))
        });
        let names = chosen.map(|meta| meta.name.clone()).collect();
        Self { names, selectors: self.selectors.clone() }
    }

    fn add_matching(
        &mut self,
        nodes: &BTreeMap<String, Node>,
        text: &str,
    ) -> Result<(), InputError> {
        let selector: Selector = text.parse().map_err(InputError::InvalidSelector)?;
        let mut matching =
            nodes.iter().filter(|(_, node)| selector.matches(&node.metadata.labels)).peekable();
        matching.peek().ok_or_else(|| not_found(nodes, text))?;
        self.names.extend(matching.map(|(name, _)| name.clone()));
        self.selectors.push(selector);
        Ok(())
    }
}

fn not_found(nodes: &BTreeMap<String, Node>, text: &str) -> InputError {
    let value = text.strip_prefix("zone=").unwrap_or(text);
    let pairs: Vec<_> = text.split(',').filter_map(|term| term.split_once('=')).collect();
    let hint = match pairs[..] {
        _ if nodes.values().any(|node| node.metadata.label(ZONE) == Some(value)) => {
            format!("; did you mean {ZONE}={value}?")
        }
        // In a selector a comma means "and".
        [(key, _), _, ..] if pairs.iter().all(|(other, _)| *other == key) => {
            let values: Vec<_> = pairs.iter().map(|(_, value)| *value).collect();
            format!("; did you mean '{key} in ({})'?", values.join(","))
        }
        _ => words::suggestion(node_name(text.trim()), nodes.keys().map(String::as_str)),
    };
    InputError::NodeNotFound { text: text.to_owned(), hint }
}

/// `node/NAME`, or just the name.
pub fn node_name(argument: &str) -> &str {
    match argument.split_once('/') {
        Some((word, name)) if Kind::from_argument(word) == Some(Kind::Node) => name,
        _ => argument,
    }
}
