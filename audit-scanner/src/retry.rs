//! Waiting between attempts, for a limited time.

use std::time::Duration;

use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

pub(crate) struct Backoff {
    patience: Duration,
    first_failure: Option<Instant>,
    pause: Duration,
}

impl Backoff {
    pub(crate) fn new(patience: Duration) -> Self {
        Self {
            patience,
            first_failure: None,
            pause: FIRST_PAUSE,
        }
    }

    /// Waits for the next attempt, or returns false if there is to be none.
    pub(crate) async fn wait(&mut self, at_least: Duration) -> bool {
        let failing_for = self
            .first_failure
            .get_or_insert_with(Instant::now)
            .elapsed();
        let left = self.patience.saturating_sub(failing_for);
        if left.is_zero() {
            return false;
        }
        tokio::time::sleep(self.pause.max(at_least).min(left)).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        true
    }
}
