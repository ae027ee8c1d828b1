//! Writes to the server's log, under the policy's name. It needs no capability.

use std::collections::BTreeMap;

/// How much a message matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// The finest detail.
    Trace,
    /// Of use when looking for a fault.
    Debug,
    /// Ordinary events.
    Info,
    /// Something to look into.
    Warning,
    /// Something went wrong.
    Error,
}

/// Logs a message with named fields.
pub fn write(level: Level, message: &str, fields: &[(&str, &str)]) {
    let level = match level {
        Level::Trace => "trace",
        Level::Debug => "debug",
        Level::Info => "info",
        Level::Warning => "warning",
        Level::Error => "error",
    };
    let mut entry = BTreeMap::new();
    for (key, value) in fields
        .iter()
        .chain(&[("level", level), ("message", message)])
    {
        entry.insert(*key, *value);
    }
    if let Ok(payload) = serde_json::to_vec(&entry) {
        // A line that cannot be logged must not change a verdict.
        let _ = super::call("tracing", "log", &payload);
    }
}
