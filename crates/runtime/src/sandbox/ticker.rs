//! Advances the engines' epochs every millisecond, which is when guests look at their deadline, and
//! keeps an eye on what the pool holds.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmgate_shares::Budget;
use wasmtime::Engine;

const TICK: Duration = Duration::from_millis(1);
const TICKS_BETWEEN_LOOKS_AT_POOL: u64 = 16;
const TICKS_BETWEEN_LOOKS_AT_PROCESS: u64 = 256;

/// It ticks only while there is a guest, so that an idle server costs nothing.
pub(crate) struct Ticker {
    flags: Arc<Flags>,
    thread: Thread,
    many_guests: usize,
    /// The bytes that any guest may leave the pool with.
    pool_allowance: usize,
}

#[derive(Default)]
struct Flags {
    guests: AtomicUsize,
    parked: AtomicBool,
    stopped: AtomicBool,
    ticks: AtomicU64,
    kept_in_pool: AtomicUsize,
    memory_is_short: AtomicBool,
}

impl Ticker {
    pub(super) fn start(
        engines: Vec<Engine>,
        many_guests: usize,
        budget: Budget,
    ) -> std::io::Result<Self> {
        let flags = Arc::<Flags>::default();
        let theirs = flags.clone();
        let thread = thread::Builder::new().name("epoch".into());
        let thread = thread
            .spawn(move || tick(&engines, &theirs, budget))?
            .thread()
            .clone();
        Ok(Self {
            flags,
            thread,
            many_guests,
            pool_allowance: budget.rest() / 4,
        })
    }

    pub(crate) fn guest_arrived(&self) {
        self.flags.guests.fetch_add(1, SeqCst);
        if self.flags.parked.load(SeqCst) {
            self.thread.unpark();
        }
    }

    pub(crate) fn guests(&self) -> usize {
        self.flags.guests.load(SeqCst)
    }

    pub(crate) fn ticks(&self) -> u64 {
        self.flags.ticks.load(SeqCst)
    }

    /// Whether a guest that ends now should leave no pages in its slot. Those of a burst would stay for good.
    /// Idle slots cannot be emptied, so images in steady use have as much room again.
    pub(crate) fn is_crowded(&self, is_in_steady_use: bool) -> bool {
        let allowance = self.pool_allowance * (1 + usize::from(is_in_steady_use));
        self.guests() > self.many_guests || self.flags.kept_in_pool.load(SeqCst) > allowance
    }

    /// The pool cannot say what its stacks keep, so this is when they must keep nothing.
    pub(crate) fn is_memory_short(&self) -> bool {
        self.flags.memory_is_short.load(SeqCst)
    }

    pub(crate) fn guest_left(&self) {
        self.flags.guests.fetch_sub(1, SeqCst);
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.flags.stopped.store(true, SeqCst);
        self.thread.unpark();
    }
}

fn tick(engines: &[Engine], flags: &Flags, budget: Budget) {
    let pool = engines.iter().find_map(Engine::pooling_allocator_metrics);
    for count in (0..).take_while(|_| !flags.stopped.load(SeqCst)) {
        flags.ticks.store(count, SeqCst);
        if let (Some(pool), 0) = (&pool, count % TICKS_BETWEEN_LOOKS_AT_POOL) {
            let kept = pool.unused_memory_bytes_resident();
            flags.kept_in_pool.store(kept, SeqCst);
        }
        if pool.is_some() && count % TICKS_BETWEEN_LOOKS_AT_PROCESS == 0 {
            let is_short = private_memory().is_some_and(|used| used > budget.0 / 2);
            flags.memory_is_short.store(is_short, SeqCst);
        }
        // Announced before looking, so that a guest is either seen here or sees the flag.
        flags.parked.store(true, SeqCst);
        if flags.guests.load(SeqCst) == 0 {
            thread::park();
        }
        flags.parked.store(false, SeqCst);
        thread::sleep(TICK);
        engines.iter().for_each(Engine::increment_epoch);
    }
}

/// The resident bytes of the process that are not mapped files.
fn private_memory() -> Option<usize> {
    let figures = std::fs::read_to_string("/proc/self/statm").ok()?;
    let pages = |nth| figures.split(' ').nth(nth)?.parse::<usize>().ok();
    Some(pages(1)?.saturating_sub(pages(2)?) * rustix::param::page_size())
}
