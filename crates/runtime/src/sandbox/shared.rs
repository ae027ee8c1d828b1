//! Makes a value once for everyone who asks, and keeps it while any of them holds it.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::OnceCell;

use super::Key;

pub(crate) struct Shared<T>(Mutex<HashMap<Key, Weak<OnceCell<T>>>>);

pub(crate) struct Held<T>(Arc<OnceCell<T>>);

impl<T> Shared<T> {
    pub(crate) fn new() -> Self {
        Self(Mutex::default())
    }

    /// An error is not kept: the next caller tries again.
    pub(crate) async fn get_or_make<E>(
        &self,
        key: &Key,
        make: impl Future<Output = Result<T, E>>,
    ) -> Result<Held<T>, E> {
        let cell = self.cell(key);
        cell.get_or_try_init(|| make).await?;
        Ok(Held(cell))
    }

    /// The value, if it has been made and somebody still holds it.
    pub(crate) fn get(&self, key: &Key) -> Option<Held<T>> {
        let cells = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let cell = cells.get(key)?.upgrade()?;
        cell.initialized().then_some(Held(cell))
    }

    fn cell(&self, key: &Key) -> Arc<OnceCell<T>> {
        let mut cells = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(cell) = cells.get(key).and_then(Weak::upgrade) {
            return cell;
        }
        cells.retain(|_, cell| cell.strong_count() > 0);
        let cell = Arc::default();
        cells.insert(key.clone(), Arc::downgrade(&cell));
        cell
    }
}

impl<T> Clone for Held<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.get().expect("only filled cells are handed out")
    }
}
