//! Whether an image is in steady use, which earns it room in a full pool.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// In ticks, which pass only while guests run. So it is a measure of the other work in between.
const LONGEST_GAP: u64 = 128;
/// More than a few requests that happen to come together.
const STEADY_USES: u64 = 64;

#[derive(Default)]
pub(crate) struct Demand {
    last_use: AtomicU64,
    uses_in_a_row: AtomicU64,
}

impl Demand {
    /// Notes a use at this tick, and says whether the image is in steady use.
    pub(crate) fn note(&self, tick: u64) -> bool {
        if tick.saturating_sub(self.last_use.swap(tick, Relaxed)) > LONGEST_GAP {
            self.uses_in_a_row.store(0, Relaxed);
        }
        self.uses_in_a_row.fetch_add(1, Relaxed) >= STEADY_USES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_run_of_close_uses_is_steady() {
        let demand = Demand::default();
        let bursts = (0..100).flat_map(|burst| [burst * 500; 16]);
        assert!(!bursts.into_iter().any(|tick| demand.note(tick)));

        let steady = Vec::from_iter((0..100).map(|nth| demand.note(60_000 + nth * 100)));
        assert_eq!(steady.iter().position(|it| *it), Some(64));
        assert!(steady[99]);
        assert!(!demand.note(80_000));
    }
}
