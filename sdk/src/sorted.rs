//! A set for comparing an object with its old self without a quadratic search.

use std::collections::BinaryHeap;

/// Adds a fraction of the code to a module that `sort` or a `BTreeSet` does, and needs no seed.
#[derive(Clone)]
pub(crate) struct Sorted<T>(Vec<T>);

impl<T: Ord> Sorted<T> {
    pub(crate) fn new(items: impl Iterator<Item = T>) -> Self {
        Self(items.collect::<BinaryHeap<T>>().into_sorted_vec())
    }

    pub(crate) fn contains(&self, item: &T) -> bool {
        self.0.binary_search(item).is_ok()
    }
}
