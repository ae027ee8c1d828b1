//! Commands that look after an installation from outside.

mod doctor;
mod exceptions;
mod hooks;
mod installation;
mod objects;
mod suspend;

use std::process::ExitCode;

use anyhow::Result;
use jiff::SignedDuration;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Check an installation, and say how to fix what is wrong
    Doctor(doctor::Doctor),
    /// Work with policy exceptions
    #[command(subcommand)]
    Exceptions(exceptions::Command),
    /// Stop enforcing a policy, or all of them, for a while
    Suspend(suspend::Suspend),
    /// End a suspension early
    Resume(suspend::Resume),
}

impl Command {
    pub(crate) async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Doctor(command) => command.run().await,
            Self::Exceptions(command) => command.run().await,
            Self::Suspend(command) => command.run().await,
            Self::Resume(command) => command.run().await,
        }
    }
}

/// A time such as `90s`, `1h30m` or `30d`.
fn duration(text: &str) -> Result<SignedDuration, &'static str> {
    let span = text.parse::<jiff::Span>().ok();
    let days = jiff::SpanRelativeTo::days_are_24_hours();
    span.and_then(|span| span.to_duration(days).ok())
        .filter(|duration| duration.is_positive() && duration.as_hours() <= 10 * 366 * 24)
        .ok_or("expected a time such as 90s, 15m, 1h30m or 30d, of up to ten years")
}

fn reason(text: &str) -> Result<String, &'static str> {
    let fits = !text.trim().is_empty() && text.chars().count() <= 1000;
    fits.then(|| text.to_owned())
        .ok_or("expected 1 to 1,000 characters")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_duration_needs_a_unit_and_a_length() {
        let seconds = |text| {
            super::duration(text)
                .ok()
                .map(|duration| duration.as_secs())
        };
        assert_eq!(
            ["90s", "1h30m", "2d"].map(seconds),
            [Some(90), Some(5400), Some(172_800)]
        );
        assert_eq!(["15", "0s", "-5m", "", "99999d"].map(seconds), [None; 5]);
    }
}
