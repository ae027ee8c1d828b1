//! Compiled code and images on disk. Any entry may be lost or damaged, and is then made again.
//!
//! An entry is a SHA-256 of its key and content, followed by parts that each begin with a length.

use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use aws_lc_rs::digest::{Context, SHA256};
use wasmtime::Engine;

use super::Native;

/// Raise this when the entries' layout, the rewriting of modules or the warm-up changes.
const FORMAT: &str = concat!("2/", env!("CARGO_PKG_VERSION"));
const EXTENSION: &str = "compiled";
const PARTIAL_PREFIX: &str = ".tmp";
const MAX_BYTES: u64 = 2 << 30;
const TRIM_EVERY: u64 = 64 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Key(String);

impl Key {
    pub(crate) fn of(parts: &[&[u8]]) -> Self {
        let mut hash = Context::new(&SHA256);
        for part in [&[FORMAT.as_bytes()], parts].concat() {
            hash.update(&(part.len() as u64).to_le_bytes());
            hash.update(part);
        }
        Self(hex::encode(hash.finish()))
    }
}

pub(crate) struct Cache {
    dir: Option<PathBuf>,
    /// Covers wasmtime's version, its settings and the CPU's features.
    engine: [u8; 8],
    written: AtomicU64,
}

impl Cache {
    pub(crate) fn new(dir: Option<PathBuf>, engine: &Engine) -> Self {
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        Self {
            dir,
            engine: hasher.finish().to_le_bytes(),
            written: AtomicU64::new(TRIM_EVERY),
        }
    }

    pub(super) fn remove_leftovers(&self) {
        if let Some(dir) = &self.dir {
            wasmgate_partial::remove_leftovers(dir, PARTIAL_PREFIX);
        }
    }

    /// Whether the kernel can drop the pages of a file in its folder.
    pub(super) fn is_on_disk(&self) -> bool {
        const TMPFS: u64 = 0x0102_1994;
        let dir = self
            .dir
            .as_ref()
            .and_then(|dir| std::path::absolute(dir).ok());
        let mut folders = dir.iter().flat_map(|dir| dir.ancestors());
        let found = folders.find_map(|it| rustix::fs::statfs(it).ok());
        found.is_some_and(|it| it.f_type as u64 != TMPFS)
    }

    pub(crate) fn dir(&self) -> Option<&Path> {
        self.dir.as_deref()
    }

    /// A key for something that only this engine on this kind of CPU can use.
    pub(crate) fn key(&self, parts: &[&[u8]]) -> Key {
        Key::of(&[&[&self.engine[..]], parts].concat())
    }

    /// An entry's note and code.
    pub(crate) fn get(&self, key: &Key) -> Option<(Vec<u8>, Vec<Native>)> {
        let path = self.path(key)?;
        match read(&path, key) {
            Ok(mut parts) if !parts.is_empty() => {
                let note = parts.remove(0);
                Some((
                    note,
                    parts
                        .into_iter()
                        .map(Native::from_checked_cache_entry)
                        .collect(),
                ))
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::warn!("making {} again: {error}", path.display());
                None
            }
            _ => None,
        }
    }

    /// The cache only saves time, so failing to write it stops nothing.
    pub(crate) fn offer(&self, key: &Key, note: &[u8], code: &[Native]) {
        if let (Err(error), Some(dir)) = (self.put(key, note, code), &self.dir) {
            tracing::warn!(
                "cannot write the compile cache in {}: {error}",
                dir.display()
            );
        }
    }

    pub(crate) fn put(&self, key: &Key, note: &[u8], code: &[Native]) -> io::Result<()> {
        let (Some(dir), Some(path)) = (&self.dir, self.path(key)) else {
            return Ok(());
        };
        let mut content = Vec::new();
        for part in std::iter::once(note).chain(code.iter().map(Native::bytes)) {
            content.extend((part.len() as u64).to_le_bytes());
            content.extend(part);
        }
        DirBuilder::new().recursive(true).mode(0o755).create(dir)?;
        let mut file = wasmgate_partial::create(dir, PARTIAL_PREFIX, 0o600)?;
        file.write_all(&checksum(key, &content))?;
        file.write_all(&content)?;
        file.persist(path)?;

        if self
            .written
            .fetch_add(content.len() as u64, Ordering::Relaxed)
            >= TRIM_EVERY
        {
            self.written.store(0, Ordering::Relaxed);
            trim(dir, MAX_BYTES)?;
        }
        Ok(())
    }

    pub(crate) fn path(&self, key: &Key) -> Option<PathBuf> {
        Some(self.dir.as_ref()?.join(&key.0).with_extension(EXTENSION))
    }
}

fn read(path: &Path, key: &Key) -> io::Result<Vec<Vec<u8>>> {
    let invalid = |why| io::Error::new(io::ErrorKind::InvalidData, why);
    let mut file = File::open(path)?;
    let facts = file.metadata()?;
    let ours = [0, rustix::process::geteuid().as_raw()].contains(&facts.uid());
    if !ours || facts.mode() & 0o002 != 0 || facts.len() > MAX_BYTES {
        return Err(invalid("another user could have written it"));
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let checked = bytes
        .split_at_checked(32)
        .filter(|(sum, rest)| *sum == checksum(key, rest));
    let (_, mut rest) = checked.ok_or_else(|| invalid("it is damaged"))?;

    let mut parts = Vec::new();
    while let Some((length, after)) = rest.split_first_chunk() {
        let split = after.split_at_checked(u64::from_le_bytes(*length) as usize);
        let (part, after) = split.ok_or_else(|| invalid("it is damaged"))?;
        parts.push(part.to_vec());
        rest = after;
    }
    // Marks it as in use for `trim`. That cannot be done, and is not needed, in a read-only folder.
    let _ = file.set_modified(SystemTime::now());
    Ok(parts)
}

fn checksum(key: &Key, content: &[u8]) -> Vec<u8> {
    let mut hash = Context::new(&SHA256);
    hash.update(key.0.as_bytes());
    hash.update(content);
    hash.finish().as_ref().to_vec()
}

/// Removes the entries used longest ago until the rest fit in `limit` bytes.
fn trim(dir: &Path, limit: u64) -> io::Result<()> {
    let mut entries: Vec<_> = fs::read_dir(dir)?
        .flatten()
        .filter(|entry| {
            entry
                .path()
                .extension()
                .is_some_and(|ending| ending == EXTENSION)
        })
        .filter_map(|entry| {
            let facts = entry.metadata().ok()?;
            Some((facts.modified().ok()?, facts.len(), entry.path()))
        })
        .collect();
    entries.sort();
    let mut kept = 0;
    for (_, size, path) in entries.into_iter().rev() {
        kept += size;
        if kept > limit {
            // Another process that shares the folder may have been first.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn trimming_removes_the_oldest_entries_and_no_other_file() {
        let dir = tempfile::tempdir().unwrap();
        for (name, age) in [("new.compiled", 1), ("old.compiled", 9), ("notes.txt", 99)] {
            let mut file = File::create(dir.path().join(name)).unwrap();
            file.write_all(&[0; 10]).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(age))
                .unwrap();
        }
        trim(dir.path(), 15).unwrap();
        let exists = |name| dir.path().join(name).exists();
        assert!(exists("new.compiled") && exists("notes.txt") && !exists("old.compiled"));
    }
}
