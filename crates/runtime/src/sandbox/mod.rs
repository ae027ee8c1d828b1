//! What all policies share: the engine, its pool, the threads, the stocks and the compile cache.

mod allowance;
mod cache;
mod config;
mod demand;
pub(crate) mod lanes;
mod native;
pub(crate) mod pages;
mod run;
mod shared;
mod ticker;
mod tier;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use allowance::{Allowance, Charge};
pub(crate) use cache::{Cache, Key};
pub(crate) use config::{MAX_STACK, MAX_TABLE_ELEMENTS, portable_engine, throwaway_engine};
pub(crate) use demand::Demand;
pub(crate) use lanes::{Lanes, Slice};
pub(crate) use native::Native;
pub(crate) use run::Terms;
pub(crate) use shared::{Held, Shared};
pub(crate) use ticker::Ticker;
pub(crate) use tier::Tier;
use wasmgate_shares::{Budget, Holder, Stock};

use crate::warm::SpotChecks;

/// Each instance counts as at least this part of the memory for instances, and so has a slot.
const CLAIMED_SLOTS: usize = 768;
/// All instances together, and one policy's, in instances of the largest size.
const LARGEST_FOR_ALL: usize = 8;
const LARGEST_FOR_ONE: usize = 2;
/// Images on a disk take only the memory that is spare, so there may always be 4 GiB of them.
const IMAGES_ON_DISK: usize = (4 << 30) / Native::BYTES_PER_WEIGHT;

/// The limits on guests, and where their compiled code is kept.
#[derive(Debug, Clone)]
pub struct Options {
    /// Where compiled code and images are kept between runs.
    pub cache_dir: Option<PathBuf>,
    /// A read-only folder that [`crate::precompile`] filled.
    pub precompiled_dir: Option<PathBuf>,
    /// Threads for each kind of heavy work.
    pub workers: usize,
    /// The limit on one evaluation, unless its policy sets its own.
    pub timeout: Option<Duration>,
    /// The most linear memory that one instance may have, in bytes.
    pub memory_limit: usize,
    /// The memory of the whole process.
    pub budget: Budget,
    /// Whether to make warm images. Not worth it for a single evaluation.
    pub warm_start: bool,
    /// Whether a policy may answer from baseline code while its module is being optimised.
    pub baseline_first: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            cache_dir: None,
            precompiled_dir: None,
            workers: std::thread::available_parallelism().map_or(1, usize::from),
            timeout: Some(Duration::from_secs(2)),
            memory_limit: 256 << 20,
            budget: Budget::default(),
            warm_start: true,
            baseline_first: false,
        }
    }
}

pub(crate) struct Sandbox {
    pub(crate) options: Options,
    pub(crate) optimized: Arc<Tier>,
    pub(crate) baseline: Option<Arc<Tier>>,
    pub(crate) cache: Cache,
    pub(crate) lanes: Lanes,
    pub(crate) ticker: Ticker,
    /// That of the options, unless the budget has less for all instances together.
    pub(crate) memory_limit: usize,
    /// In bytes.
    pub(crate) instances: Stock,
    pub(crate) modules: Stock,
    pub(crate) images: Stock,
    /// In turns: on the slow lane, for what cannot be paused, and for a load: at reading files, compiling and starting a guest.
    threads: Stock,
    unpausable: Stock,
    pub(crate) reading: Stock,
    pub(crate) compiling: Stock,
    pub(crate) starting: Stock,
    pub(crate) spot_checks: SpotChecks,
}

impl Sandbox {
    pub(crate) fn new(options: Options) -> wasmtime::Result<Arc<Self>> {
        let (budget, workers) = (options.budget, options.workers.max(1));
        // Beside those claimed: a quarter more that are revoked, and two in each thread's first slice.
        let slots = CLAIMED_SLOTS * 5 / 4 + 64 + 8 * workers;
        let engine = config::engine(&options, slots as u32)?;
        let instances = (budget.instances()).min(LARGEST_FOR_ALL * options.memory_limit);
        let cache = Cache::new(options.cache_dir.clone(), &engine);
        cache.remove_leftovers();
        let images = match cache.is_on_disk() {
            true => budget.images().max(IMAGES_ON_DISK),
            false => budget.images(),
        };
        let baseline = config::baseline_engine(&engine).filter(|_| options.baseline_first);
        let engines = baseline.iter().chain([&engine]).cloned().collect();
        Ok(Arc::new(Self {
            baseline: baseline.map(Tier::new).transpose()?,
            cache,
            lanes: Lanes::new(workers),
            ticker: Ticker::start(engines, 16.max(4 * workers), budget)?,
            memory_limit: options.memory_limit.min(instances),
            instances: Stock::revocable_up_to(instances, LARGEST_FOR_ONE * options.memory_limit),
            modules: Stock::kept(budget.modules()),
            images: Stock::kept(images),
            threads: Stock::revocable(workers),
            unpausable: Stock::kept(8 * workers),
            reading: Stock::kept(2 * workers),
            compiling: Stock::kept(2),
            starting: Stock::kept(8),
            spot_checks: SpotChecks::new(budget),
            optimized: Tier::new(engine)?,
            options,
        }))
    }

    /// Runs `work` on a thread of its own, which counts against `holder` to the end. `None` if it panicked.
    pub(crate) async fn unpausable<T: Send + 'static>(
        &self,
        holder: Holder,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let turn = self.unpausable.take(holder, 1).await;
        // Guests that have paused are on a lane, whose niceness the new thread has too.
        tokio::task::spawn_blocking(move || (work(), turn).0)
            .await
            .ok()
    }

    /// What an instance counts as, before it has any linear memory.
    pub(crate) fn slot_size(&self) -> usize {
        MAX_STACK.max(self.instances.size().div_ceil(CLAIMED_SLOTS))
    }
}
