//! Waiting on conditions.

use std::time::{Duration, Instant};

/// Long enough for anything on a busy machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Repeats `check` until it succeeds. Past `timeout`, panics with `what` and the last error.
pub async fn eventually<T>(
    what: &str,
    timeout: Duration,
    mut check: impl AsyncFnMut() -> anyhow::Result<T>,
) -> T {
    let deadline = Instant::now() + timeout;
    let mut pause = Duration::from_millis(10);
    loop {
        let error = match tokio::time::timeout(timeout, check()).await {
            Ok(Ok(value)) => return value,
            Ok(Err(error)) => error,
            Err(elapsed) => elapsed.into(),
        };
        assert!(
            Instant::now() < deadline,
            "waited {timeout:?} for {what}: {error:#}"
        );
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(200));
    }
}
