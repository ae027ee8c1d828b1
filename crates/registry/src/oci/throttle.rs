//! Remembers which registries have asked us to wait.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::error::Error;

/// After this long a registry is asked again, whatever it said.
const MAX_PAUSE: Duration = Duration::from_secs(60);
const MAX_PAUSES: usize = 1024;

/// The answers with a `Retry-After` that has not passed, by who was told so and by which host.
#[derive(Default)]
pub(crate) struct Throttles(Mutex<HashMap<String, (Error, Instant)>>);

impl Throttles {
    /// That answer again, with the time that is left of it.
    pub(super) fn get(&self, key: &str) -> Option<Error> {
        let (error, end) = self.locked().get(key)?.clone();
        Some(error.retrying_after(Some(end.checked_duration_since(Instant::now())?)))
    }

    pub(super) fn note(&self, key: String, error: &Error) {
        let Some(wait) = error.retry_after() else {
            return;
        };
        let (mut pauses, now) = (self.locked(), Instant::now());
        pauses.retain(|_, (_, end)| *end > now);
        if pauses.len() < MAX_PAUSES {
            pauses.insert(key, (error.clone(), now + wait.min(MAX_PAUSE)));
        }
    }

    fn locked(&self) -> MutexGuard<'_, HashMap<String, (Error, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
