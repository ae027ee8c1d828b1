//! The image that a waPC policy's evaluations start from.
//!
//! The guest is taken through its start-up, its settings check and some made-up requests, so that
//! whatever it sets up lazily is paid for once (`rehearsal`). Guests assume a fresh instance, though,
//! so an image is kept only while it answers as a fresh instance does: other made-up requests at
//! first, and real ones now and then (`spot_check`).

mod rehearsal;
pub(crate) mod samples;
mod sighting;
mod spot_check;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use backon::Retryable;
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;
use wasmgate_policy::status::Start;

pub(crate) use self::rehearsal::Rehearsal;
pub(crate) use self::spot_check::SpotChecks;
use crate::guest::Setup;
use crate::module::{Image, Registers};
use crate::sandbox::{Key, Native};

/// The seconds before a late warm-up is made again, and those before each further try.
const FIRST_RETRY: u64 = 5;
const RETRIES: [u64; 5] = [10, 20, 60, 120, 900];

/// Where evaluations begin.
pub(crate) struct StartingPoint {
    pub(crate) image: Option<Image>,
    pub(crate) start: Start,
    /// Why that is short of fully warm.
    pub(crate) reason: Option<String>,
    key: Key,
    /// What took its place: a later warm-up's image, or none after a failed spot check.
    successor: Arc<OnceLock<StartingPoint>>,
    /// Further warm-ups, after one that failed perhaps only on a busy server.
    _retry: Option<AbortOnDropHandle<()>>,
    spot_check: spot_check::Schedule,
}

#[derive(Serialize, Deserialize)]
struct CacheNote {
    start: Start,
    reason: Option<String>,
    registers: Registers,
}

impl StartingPoint {
    fn new(key: &Key, image: Option<Image>, start: Start, reason: Option<String>) -> Self {
        Self {
            image,
            start,
            reason,
            key: key.clone(),
            successor: Arc::default(),
            _retry: None,
            spot_check: Default::default(),
        }
    }

    fn cold(key: &Key, reason: impl Into<String>) -> Self {
        Self::new(key, None, Start::Cold, Some(reason.into()))
    }

    pub(crate) fn current(&self) -> &Self {
        self.successor.get().map_or(self, Self::current)
    }

    /// Whether the guest accepted its settings, unaided, on the way to this image.
    pub(crate) fn proves_settings(&self) -> bool {
        self.start >= Start::Configured
    }

    pub(crate) async fn cached(setup: &Setup, key: &Key) -> Option<Self> {
        let (setup, key) = (setup.clone(), key.clone());
        let read = tokio::task::spawn_blocking(move || {
            let (sandbox, tier) = (&setup.sandbox, &setup.module.tier);
            let (note, code) = sandbox.cache.get(&key)?;
            let note: CacheNote = serde_json::from_slice(&note).ok()?;
            let load = |native| Image::load(sandbox, tier, native, note.registers).ok();
            let image = match code.first() {
                Some(native) => Some(load(native)?.claimed(&setup).ok()?),
                None => None,
            };
            Some(Self::new(&key, image, note.start, note.reason))
        });
        read.await.ok()?
    }

    /// The guest must already have accepted the settings.
    pub(crate) async fn make(rehearsal: Rehearsal) -> Self {
        let key = rehearsal.key.clone();
        if let Err(obstacle) = &rehearsal.setup.module.globals {
            return Self::cold(&key, obstacle);
        }
        let fault = match rehearsal.run().await {
            Ok(point) => return point,
            Err(fault) => fault,
        };
        let mut point = Self::cold(&key, format!("in its warm-up, {fault}"));
        if fault.may_pass() {
            let successor = point.successor.clone();
            point._retry = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                tokio::time::sleep(Duration::from_secs(FIRST_RETRY)).await;
                let pauses = RETRIES.into_iter().map(Duration::from_secs);
                if let Ok(point) = (|| rehearsal.run()).retry(pauses).await {
                    drop(successor.set(point));
                }
            })));
        }
        point
    }

    /// Writes it to the cache, with its image's code if it has one.
    async fn store(&self, setup: &Setup, code: Option<Native>) {
        if setup.module.is_baseline() {
            return;
        }
        let registers = self.image.as_ref().map(|image| image.registers.clone());
        let note = CacheNote {
            start: self.start,
            reason: self.reason.clone(),
            registers: registers.unwrap_or_default(),
        };
        let note = serde_json::to_vec(&note).expect("the note is plain data");
        let (sandbox, key) = (setup.sandbox.clone(), self.key.clone());
        let offer = move || sandbox.cache.offer(&key, &note, code.as_slice());
        let _ = tokio::task::spawn_blocking(offer).await;
    }
}
