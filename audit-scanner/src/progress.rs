//! Progress on a terminal. Anywhere else it draws nothing.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A count with no known end. It is wiped when dropped.
pub(crate) fn counter(title: &'static str) -> ProgressBar {
    shown(title, "{spinner} {prefix}: {human_pos} {wide_msg}")
}

/// A bar, whose length the user of it sets. It is wiped when dropped.
pub(crate) fn bar(title: &'static str) -> ProgressBar {
    shown(
        title,
        "{spinner} {prefix}: {human_pos} of {human_len} {wide_bar} {eta}",
    )
}

fn shown(title: &'static str, template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    let progress = ProgressBar::no_length()
        .with_style(style)
        .with_prefix(title)
        .with_finish(ProgressFinish::AndClear);
    if !progress.is_hidden() {
        progress.enable_steady_tick(Duration::from_millis(120));
    }
    progress
}
