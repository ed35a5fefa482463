//! Names several objects in few words, and sorts things into groups that read alike.

use std::collections::{BTreeMap, BTreeSet};

use refit_model::{Kind, ObjectRef, words};

/// Groups the items by `key`, in the order in which the keys first appear.
pub(super) fn group_by<T, K: Ord>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let (mut groups, mut positions) = (Vec::<Vec<T>>::new(), BTreeMap::new());
    for item in items {
        let position = *positions.entry(key(&item)).or_insert(groups.len());
        match groups.get_mut(position) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}

/// Objects that are spoken of together.
pub(super) struct Objects<'a> {
    all: Vec<&'a ObjectRef>,
    has_one_kind: bool,
    namespaces: BTreeSet<&'a str>,
}

impl<'a> Objects<'a> {
    pub(super) fn new(objects: impl IntoIterator<Item = &'a ObjectRef>) -> Self {
        let mut seen = BTreeSet::new();
        let all: Vec<_> = objects.into_iter().filter(|object| seen.insert(*object)).collect();
        let namespaces = all.iter().map(|object| object.namespace.as_str());
        Self {
            has_one_kind: all.iter().all(|object| object.kind == all[0].kind),
            namespaces: namespaces.filter(|name| !name.is_empty()).collect(),
            all,
        }
    }

    /// `2 deployments and 1 statefulset in shop`, or `deployment/web in shop`.
    pub(super) fn count(&self) -> String {
        let kinds = group_by(&self.all, |object| object.kind.clone());
        let counts = match self.all[..] {
            [only] => only.to_string(),
            _ => words::list(kinds.iter().map(|alike| count(alike.len(), &alike[0].kind))),
        };
        counts + &self.place()
    }

    /// ` in shop`, ` in 3 namespaces`, or nothing.
    pub(super) fn place(&self) -> String {
        match (self.namespaces.first(), self.namespaces.len()) {
            (None, _) => String::new(),
            (Some(only), 1) => format!(" in {only}"),
            (_, several) => format!(" in {several} namespaces"),
        }
    }

    /// The shortest name that tells one of these objects from the others.
    pub(super) fn name(&self, object: &ObjectRef) -> String {
        let name = if self.has_one_kind { object.name.clone() } else { object.to_string() };
        if self.namespaces.len() > 1 && !object.namespace.is_empty() {
            format!("{}/{name}", object.namespace)
        } else {
            name
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = String> {
        self.all.iter().map(|object| self.name(object))
    }
}

fn count(number: usize, kind: &str) -> String {
    match Kind::from_argument(kind) {
        Some(kind) if number != 1 => format!("{number} {}", kind.plural()),
        _ if kind.ends_with(['s', 'y']) => words::count(number, &format!("{kind} object")),
        _ => words::count(number, &kind.to_lowercase()),
    }
}

/// Replaces `word` wherever it is not part of a longer name.
pub(super) fn replace_word(text: &str, word: &str, replacement: &str) -> String {
    let is_in_name = |c: char| c.is_alphanumeric() || c == '-';
    let (mut result, mut done) = (String::new(), 0);
    for (start, _) in text.match_indices(word).filter(|_| !word.is_empty()) {
        let end = start + word.len();
        if !text[..start].ends_with(is_in_name) && !text[end..].starts_with(is_in_name) {
            result.extend([&text[done..start], replacement]);
            done = end;
        }
    }
    result + &text[done..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_as_long_as_it_takes_to_tell_objects_apart() {
        let web = ObjectRef::new(Kind::Deployment, "shop", "web");
        for (kind, namespace, count, names) in [
            (Kind::Deployment, "shop", "2 deployments in shop", "web db"),
            (Kind::Deployment, "lab", "2 deployments in 2 namespaces", "shop/web lab/db"),
            (
                Kind::StatefulSet,
                "shop",
                "1 deployment and 1 statefulset in shop",
                "deployment/web statefulset/db",
            ),
        ] {
            let db = ObjectRef::new(kind, namespace, "db");
            let objects = Objects::new([&web, &db, &web]);
            assert_eq!(objects.count(), count);
            assert_eq!(objects.names().collect::<Vec<_>>().join(" "), names);
        }
    }

    #[test]
    fn only_whole_names_are_replaced() {
        let text = "HPA web scales deployment/web, not web-2 or cobweb";
        let expected = "HPA NAME scales deployment/NAME, not web-2 or cobweb";
        assert_eq!(replace_word(text, "web", "NAME"), expected);
        assert_eq!(replace_word(text, "", "NAME"), text);
    }
}
