//! Writes to the user's terminal.

use std::io::{BufWriter, ErrorKind, Write};

use anyhow::{Context, Result};
use serde::Serialize;

/// For people, or for programs.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

/// Writes to standard output. A reader that has seen enough, such as `head`, is no error.
pub(crate) fn stream(write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the output"),
    }
}

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if the reader has gone.
macro_rules! say {
    ($($format:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($format)*);
    }};
}
pub(crate) use say;

pub(crate) fn print(text: &str) -> Result<()> {
    stream(|out| out.write_all(text.as_bytes()))
}

pub(crate) fn yaml(value: &impl Serialize) -> Result<String> {
    // Long values stay on their key's line, where scripts look for them.
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
    serde_saphyr::to_string_with_options(value, options).context("cannot write YAML")
}

/// A module's own text may hold terminal escape sequences.
pub(crate) fn printable(text: &str) -> String {
    text.chars()
        .filter(|c| !c.is_control() || matches!(c, '\n' | '\t'))
        .collect()
}

/// Aligns rows in columns.
pub(crate) fn table<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths = Vec::from_iter((0..COLUMNS).filter_map(width));
    let mut table = String::new();
    for row in rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(&widths) {
            line += cell;
            line += &" ".repeat(width - cell.chars().count() + 2);
        }
        table += &format!("{}\n", line.trim_end());
    }
    table
}
