//! Remembers slow answers for a while, and lets callers with one question share one lookup.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use moka::future::Cache;
use serde::Serialize;
use wasmgate_policy::host::HostError;

use crate::{invalid, unavailable};

/// What an entry costs besides its value.
const ENTRY_OVERHEAD: usize = 512;
/// Lookups outlive their callers' deadlines, so their number needs a bound of its own.
const MAX_WAITING: usize = 4096;

/// A digest of the question, so that a guest cannot choose how much a key weighs.
type Key = [u8; 32];

type Lookup<V> = Shared<BoxFuture<'static, Result<V, HostError>>>;

pub(crate) struct Memo<V> {
    answers: Cache<Key, V>,
    failures: Option<Cache<Key, HostError>>,
    waiting: Arc<Mutex<HashMap<Key, Lookup<V>>>>,
}

impl<V: Clone + Send + Sync + 'static> Memo<V> {
    pub(crate) fn new(lifetime: Duration, max_bytes: u64, size: fn(&V) -> usize) -> Self {
        let answers = Cache::builder()
            .time_to_live(lifetime)
            .max_capacity(max_bytes)
            .weigher(move |_, value| {
                u32::try_from(size(value) + ENTRY_OVERHEAD).unwrap_or(u32::MAX)
            })
            .build();
        Self {
            answers,
            failures: None,
            waiting: Arc::default(),
        }
    }

    /// Also remembers that whoever has the answer was unavailable.
    pub(crate) fn keeping_failures(self, lifetime: Duration) -> Self {
        let failures = Cache::builder()
            .time_to_live(lifetime)
            .max_capacity(MAX_WAITING as u64);
        Self {
            failures: Some(failures.build()),
            ..self
        }
    }

    /// `lookup` must bound its own duration.
    ///
    /// It runs in a task of its own: when it takes longer than the policy's deadline, the
    /// answer still arrives, and the retried request finds it.
    pub(crate) async fn get<F>(
        &self,
        question: &impl Serialize,
        lookup: impl FnOnce() -> F,
    ) -> Result<V, HostError>
    where
        F: Future<Output = Result<V, HostError>> + Send + 'static,
    {
        let question = serde_json::to_vec(question).map_err(invalid)?;
        let mut key = Key::default();
        key.copy_from_slice(digest(&SHA256, &question).as_ref());
        if let Some(answer) = self.answers.get(&key).await {
            return Ok(answer);
        }
        if let Some(failures) = &self.failures
            && let Some(failure) = failures.get(&key).await
        {
            return Err(failure);
        }

        let lookup = {
            let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
            if waiting.len() >= MAX_WAITING && !waiting.contains_key(&key) {
                return Err(unavailable(format!(
                    "{MAX_WAITING} lookups are already waiting for an answer"
                )));
            }
            waiting
                .entry(key)
                .or_insert_with(|| self.start(key, lookup()))
                .clone()
        };
        lookup.await
    }

    fn start(
        &self,
        key: Key,
        lookup: impl Future<Output = Result<V, HostError>> + Send + 'static,
    ) -> Lookup<V> {
        let (answers, waiting) = (self.answers.clone(), self.waiting.clone());
        let failures = self.failures.clone();
        let task = tokio::spawn(async move {
            // An earlier lookup may have ended just now. The inner task contains a panic.
            let answer = tokio::spawn(async move { answers.try_get_with(key, lookup).await }).await;
            if let (Some(failures), Ok(Err(failure))) = (failures, &answer)
                && matches!(**failure, HostError::Unavailable(_))
            {
                failures.insert(key, HostError::clone(failure)).await;
            }
            waiting
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .remove(&key);
            answer
        });
        let answer = task.map(|joined| match joined.and_then(|inner| inner) {
            Ok(answer) => answer.map_err(Arc::unwrap_or_clone),
            Err(error) => Err(unavailable(format!("the lookup was interrupted: {error}"))),
        });
        answer.boxed().shared()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;

    fn memo() -> Memo<usize> {
        Memo::new(Duration::from_secs(600), 1 << 20, |_| 8)
    }

    #[tokio::test]
    async fn thirty_callers_cause_one_lookup() {
        let (memo, lookups) = (memo(), Arc::new(AtomicUsize::new(0)));
        let callers = (0..30).map(|_| {
            let lookups = lookups.clone();
            memo.get(&"image", || async move {
                tokio::task::yield_now().await;
                Ok(lookups.fetch_add(1, SeqCst))
            })
        });
        assert_eq!(futures::future::join_all(callers).await, vec![Ok(0); 30]);
        assert_eq!(lookups.load(SeqCst), 1);
    }

    #[tokio::test]
    async fn a_failure_is_not_remembered_and_questions_are_kept_apart() {
        let memo = memo();
        let down = memo.get(&("a", "b"), || async { Err(unavailable("down")) });
        assert_eq!(down.await, Err(unavailable("down")));
        assert_eq!(memo.get(&("a", "b"), || async { Ok(1) }).await, Ok(1));
        assert_eq!(memo.get(&("ab", ""), || async { Ok(2) }).await, Ok(2));
    }

    #[tokio::test]
    async fn callers_of_a_lookup_that_hangs_leave_room_for_others() {
        let memo = memo();
        for _ in 0..=MAX_WAITING {
            let hanging = tokio::task::unconstrained(memo.get(&1, std::future::pending));
            assert_eq!(hanging.now_or_never(), None);
        }
        assert_eq!(memo.get(&2, || async { Ok(2) }).await, Ok(2));
    }

    #[tokio::test]
    async fn an_answer_that_its_caller_gave_up_on_serves_the_next() {
        let memo = memo();
        assert_eq!(memo.get(&1, || async { Ok(7) }).now_or_never(), None);
        assert_eq!(memo.get(&1, || async { Ok(8) }).await, Ok(7));
    }
}
