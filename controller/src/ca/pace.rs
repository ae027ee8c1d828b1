//! Slows the writes down when somebody keeps undoing them.

use std::time::{Duration, Instant};

/// Lasting conflict gets one writing pass in this time.
const INTERVAL: Duration = Duration::from_secs(2);
/// Several rotations' worth of passes go at full speed.
const BURST: u32 = 30;

/// A leaky bucket.
pub(super) struct Pace {
    empty_at: Instant,
}

impl Pace {
    pub(super) fn new(now: Instant) -> Self {
        Self { empty_at: now }
    }

    pub(super) fn record(&mut self, now: Instant) {
        self.empty_at = self.empty_at.max(now) + INTERVAL;
    }

    pub(super) fn delay(&self, now: Instant) -> Duration {
        let level = self.empty_at.saturating_duration_since(now);
        level.saturating_sub(INTERVAL * BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lasting_conflict_is_slowed() {
        let now = Instant::now();
        let mut pace = Pace::new(now);
        for _ in 0..BURST {
            pace.record(now);
        }
        assert_eq!(pace.delay(now), Duration::ZERO);
        pace.record(now);
        assert_eq!(pace.delay(now), INTERVAL);
        assert_eq!(pace.delay(now + INTERVAL), Duration::ZERO);
    }
}
