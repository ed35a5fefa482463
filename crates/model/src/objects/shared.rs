//! A copy-on-write field, so that replicas can hold one copy of what they have in common.

use std::cmp::Ordering;
use std::collections::{BTreeMap, btree_map};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Behaves as a `T` that is cheap to clone. Changing it never changes a clone.
///
/// Make one with `.into()` or `.collect()`. An empty one allocates nothing.
#[derive(Clone)]
pub struct Shared<T>(pub(super) Option<Arc<T>>);

/// A value that [`Shared`] can hold.
pub trait Shareable: Clone + Default + 'static {
    fn empty() -> &'static Self;

    fn is_empty(&self) -> bool;

    /// Frees spare capacity.
    fn shrink(&mut self) {}
}

impl<T: Clone + 'static> Shareable for Vec<T> {
    fn empty() -> &'static Self {
        const { &Vec::new() }
    }

    fn is_empty(&self) -> bool {
        self.is_empty()
    }

    fn shrink(&mut self) {
        self.shrink_to_fit();
    }
}

impl<K: Clone + 'static, V: Clone + 'static> Shareable for BTreeMap<K, V> {
    fn empty() -> &'static Self {
        const { &BTreeMap::new() }
    }

    fn is_empty(&self) -> bool {
        self.is_empty()
    }
}

impl<T: Shareable> Shared<T> {
    pub const fn new() -> Self {
        Self(None)
    }

    pub fn is_empty(&self) -> bool {
        T::is_empty(self)
    }

    /// Copies the value only if it has other holders.
    pub fn into_inner(self) -> T {
        self.0.map(Arc::unwrap_or_clone).unwrap_or_default()
    }

    /// Whether the two are one copy in memory.
    pub fn is_shared_with(&self, other: &Self) -> bool {
        self.address() == other.address()
    }

    pub(super) fn address(&self) -> usize {
        self.0.as_ref().map_or(0, |value| Arc::as_ptr(value).addr())
    }
}

impl<K: Clone + 'static, V: Clone + 'static> Shared<BTreeMap<K, V>> {
    pub fn keys(&self) -> btree_map::Keys<'_, K, V> {
        BTreeMap::keys(self)
    }

    pub fn into_keys(self) -> btree_map::IntoKeys<K, V> {
        self.into_inner().into_keys()
    }
}

impl<T: Shareable> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_deref().unwrap_or_else(|| T::empty())
    }
}

impl<T: Shareable> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(self.0.get_or_insert_default())
    }
}

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Shareable> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self((!value.is_empty()).then(|| Arc::new(value)))
    }
}

impl<K: Clone + Ord + 'static, V: Clone + 'static, const N: usize> From<[(K, V); N]>
    for Shared<BTreeMap<K, V>>
{
    fn from(entries: [(K, V); N]) -> Self {
        entries.into_iter().collect()
    }
}

impl<T: Shareable + FromIterator<A>, A> FromIterator<A> for Shared<T> {
    fn from_iter<I: IntoIterator<Item = A>>(items: I) -> Self {
        T::from_iter(items).into()
    }
}

impl<T: Shareable + Extend<A>, A> Extend<A> for Shared<T> {
    fn extend<I: IntoIterator<Item = A>>(&mut self, items: I) {
        let mut items = items.into_iter().peekable();
        if items.peek().is_some() {
            T::extend(self, items);
        }
    }
}

impl<T: Shareable + IntoIterator> IntoIterator for Shared<T> {
    type Item = T::Item;
    type IntoIter = T::IntoIter;

    fn into_iter(self) -> T::IntoIter {
        self.into_inner().into_iter()
    }
}

/// One pair for each collection, as a bound on `&T` sends type inference into endless recursion.
macro_rules! iterate_by_reference {
    ($collection:ident<$($parameter:ident),+>) => {
        impl<'a, $($parameter: Clone + 'static),+> IntoIterator for &'a Shared<$collection<$($parameter),+>> {
            type Item = <&'a $collection<$($parameter),+> as IntoIterator>::Item;
            type IntoIter = <&'a $collection<$($parameter),+> as IntoIterator>::IntoIter;

            fn into_iter(self) -> Self::IntoIter {
                self.iter()
            }
        }

        impl<'a, $($parameter: Clone + 'static),+> IntoIterator for &'a mut Shared<$collection<$($parameter),+>> {
            type Item = <&'a mut $collection<$($parameter),+> as IntoIterator>::Item;
            type IntoIter = <&'a mut $collection<$($parameter),+> as IntoIterator>::IntoIter;

            fn into_iter(self) -> Self::IntoIter {
                self.iter_mut()
            }
        }
    };
}

iterate_by_reference!(Vec<T>);
iterate_by_reference!(BTreeMap<K, V>);

impl<T: Shareable + PartialEq> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        self.is_shared_with(other) || **self == **other
    }
}

impl<T: Shareable + Eq> Eq for Shared<T> {}

impl<T: Shareable + Ord> PartialOrd for Shared<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: Shareable + Ord> Ord for Shared<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        T::cmp(self, other)
    }
}

impl<T: Shareable + Hash> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        T::hash(self, state);
    }
}

impl<T: Shareable + fmt::Debug> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

impl<T: Shareable + Serialize> Serialize for Shared<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        T::serialize(self, serializer)
    }
}

impl<'de, T: Shareable + Deserialize<'de>> Deserialize<'de> for Shared<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Self::from)
    }
}
