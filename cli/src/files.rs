//! Reads the files that are named on the command line.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};

/// Far above any module, request or settings file.
const MAX_SIZE: u64 = 512 << 20;

/// `-` is standard input.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let unreadable = || format!("cannot read {}", path.display());
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => Box::new(File::open(path).with_context(unreadable)?),
    };
    let mut bytes = Vec::new();
    source
        .take(MAX_SIZE + 1)
        .read_to_end(&mut bytes)
        .with_context(unreadable)?;
    ensure!(
        bytes.len() as u64 <= MAX_SIZE,
        "{} is larger than {} MiB",
        path.display(),
        MAX_SIZE >> 20
    );
    Ok(bytes)
}
