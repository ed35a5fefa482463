//! Pods' labels and the selectors of them, with their text interned, so that a match compares only
//! addresses.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use refit_model::objects::{Labels, Selector, SelectorOperator};

/// Interned text. Two from the same [`Symbols`] are equal if their text is.
#[derive(Clone)]
pub(crate) struct Symbol(Arc<str>);

#[derive(Clone, Default)]
pub(crate) struct Symbols(HashSet<Arc<str>>);

/// A key and its value.
pub(crate) type Label = (Symbol, Symbol);

/// In the order of their keys.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct PodLabels(Box<[Label]>);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct PodSelector(Arc<[Requirement]>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Requirement {
    key: Symbol,
    operator: SelectorOperator,
    values: Box<[Symbol]>,
}

impl Symbols {
    pub(crate) fn intern(&mut self, text: &str) -> Symbol {
        Symbol(self.0.get(text).cloned().unwrap_or_else(|| {
            let new: Arc<str> = text.into();
            self.0.insert(Arc::clone(&new));
            new
        }))
    }

    pub(crate) fn intern_all(&mut self, texts: &[String]) -> Box<[Symbol]> {
        texts.iter().map(|text| self.intern(text)).collect()
    }

    pub(crate) fn labels(&mut self, labels: &Labels) -> PodLabels {
        PodLabels(
            labels.iter().map(|(key, value)| (self.intern(key), self.intern(value))).collect(),
        )
    }

    pub(crate) fn selector(&mut self, selector: &Selector) -> PodSelector {
        let requirements = selector.requirements().map(|(key, operator, values)| Requirement {
            key: self.intern(key),
            operator,
            values: self.intern_all(values),
        });
        PodSelector(requirements.collect())
    }

    /// Frees the text that nothing uses any more.
    pub(crate) fn compact(&mut self) {
        self.0.retain(|text| Arc::strong_count(text) > 1);
    }
}

impl Deref for Symbol {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl PartialEq for Symbol {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Symbol {}

impl Hash for Symbol {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_ptr().hash(state);
    }
}

impl PodLabels {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Label> {
        self.0.iter()
    }

    pub(crate) fn find(&self, key: &Symbol) -> Option<&Label> {
        self.iter().find(|(own, _)| own == key)
    }

    /// By text, for the selectors of other objects than pods.
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.iter().find_map(|(own, value)| (**own == *key).then_some(&**value))
    }
}

impl PodSelector {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn matches(&self, labels: &PodLabels) -> bool {
        self.0.iter().all(|Requirement { key, operator, values }| {
            operator.accepts(labels.find(key).map(|(_, value)| values.contains(value)))
        })
    }

    /// The labels that every match has.
    pub(crate) fn exact_labels(&self) -> impl Iterator<Item = Label> {
        self.0.iter().filter_map(|found| match (found.operator, &*found.values) {
            (SelectorOperator::In, [value]) => Some((found.key.clone(), value.clone())),
            _ => None,
        })
    }

    pub(crate) fn also_requiring<'a>(&self, labels: impl Iterator<Item = &'a Label>) -> Self {
        let added = labels.cloned().map(|(key, value)| Requirement {
            key,
            operator: SelectorOperator::In,
            values: [value].into(),
        });
        Self(self.0.iter().cloned().chain(added).collect())
    }
}
