//! Records a policy's host calls in a file, and answers them from one.

mod format;

use std::collections::VecDeque;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::future::BoxFuture;
use wasmgate_policy::capability::Grants;
use wasmgate_policy::host::HostError;
use wasmgate_runtime::{HostCall, HostCalls, Inventory, InventoryLayout};

use self::format::Exchange;
use crate::call::DecodedCall;
use crate::{Capabilities, admit, invalid, inventory, reply};

/// Why a recording cannot be read or written.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RecordingError(String);

impl RecordingError {
    fn in_file(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self(format!("recording {}: {cause}", path.display()))
    }
}

/// Answers as [`Capabilities`] does, and notes every exchange.
pub struct Recorder {
    real: Arc<Capabilities>,
    exchanges: Mutex<Vec<Exchange>>,
}

impl Recorder {
    /// Starts with no exchanges.
    pub fn new(real: impl Into<Arc<Capabilities>>) -> Self {
        Self {
            real: real.into(),
            exchanges: Mutex::default(),
        }
    }

    /// Writes the exchanges so far, in `kwctl`'s format.
    pub fn save(&self, path: &Path) -> Result<(), RecordingError> {
        let mut options = std::fs::OpenOptions::new();
        // It holds whatever the policy read, Secrets included.
        let file = options
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(path);
        file.and_then(|mut file| file.write_all(format::write(&lock(&self.exchanges)).as_bytes()))
            .map_err(|error| RecordingError::in_file(path, error))
    }

    async fn answer(&self, call: DecodedCall) -> Result<String, HostError> {
        let answer = self
            .real
            .answer(call.clone(), None, None, Default::default())
            .await;
        lock(&self.exchanges).push((call, answer.clone()));
        answer
    }
}

impl HostCalls for Recorder {
    fn call<'a>(&'a self, call: HostCall<'a>) -> BoxFuture<'a, Result<Vec<u8>, HostError>> {
        Box::pin(async move { reply(self.answer(admit(call)?.without_hint()).await) })
    }

    fn inventory<'a>(
        &'a self,
        grants: &'a Grants,
        layout: InventoryLayout,
        known: Option<u64>,
    ) -> BoxFuture<'a, Result<Option<Inventory>, HostError>> {
        let answer = |call| self.answer(call);
        Box::pin(inventory::by_calls(grants, layout, known, answer))
    }
}

/// Answers calls from a recording, strictly in its order.
pub struct Replayer {
    exchanges: Mutex<VecDeque<Exchange>>,
}

impl Replayer {
    /// Reads a file that [`Recorder`] or `kwctl` wrote.
    pub fn open(path: &Path) -> Result<Self, RecordingError> {
        let bytes = std::fs::read(path).map_err(|error| RecordingError::in_file(path, error))?;
        Self::parse(&bytes).map_err(|error| RecordingError::in_file(path, error))
    }

    pub(crate) fn parse(yaml: &[u8]) -> Result<Self, RecordingError> {
        let exchanges = format::read(yaml).map_err(RecordingError)?;
        Ok(Self {
            exchanges: Mutex::new(exchanges.into()),
        })
    }

    /// Logs the exchanges that no call asked for.
    pub fn warn_of_leftovers(&self) {
        let exchanges = lock(&self.exchanges);
        if let Some((next, _)) = exchanges.front() {
            let (count, next) = (exchanges.len(), format::describe(next));
            tracing::warn!(count, %next, "some recorded exchanges were not replayed");
        }
    }

    async fn answer(&self, call: DecodedCall) -> Result<String, HostError> {
        match lock(&self.exchanges).pop_front() {
            Some((recorded, answer)) if recorded == call => answer,
            Some((recorded, _)) => Err(invalid(format!(
                "Replay error: unexpected request. Was expecting {}, got {} instead",
                format::describe(&recorded),
                format::describe(&call)
            ))),
            None => Err(invalid("the list of recorded responses is empty")),
        }
    }
}

impl HostCalls for Replayer {
    fn call<'a>(&'a self, call: HostCall<'a>) -> BoxFuture<'a, Result<Vec<u8>, HostError>> {
        Box::pin(async move { reply(self.answer(admit(call)?.without_hint()).await) })
    }

    fn inventory<'a>(
        &'a self,
        grants: &'a Grants,
        layout: InventoryLayout,
        known: Option<u64>,
    ) -> BoxFuture<'a, Result<Option<Inventory>, HostError>> {
        let answer = |call| self.answer(call);
        Box::pin(inventory::by_calls(grants, layout, known, answer))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
