//! Starts and builds a user's policy. One in Rust is made as the built-in ones are.

mod create;
mod rego;
mod rust;
mod sources;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
pub use create::{Language, create};
pub use sources::{is_outdated, is_stale};
use wasmgate_kubernetes::manifests::files;
use wasmgate_policy::capability::HostCapabilities;
use wasmgate_policy::metadata::Metadata;

/// What [`build`] gives is kept under this name in the policy's folder.
pub const MODULE_FILE: &str = "policy.wasm";

/// Compiles the policy in `folder`, and embeds its metadata.
pub fn build(folder: &Path) -> Result<Vec<u8>> {
    let is_rust = folder.join(rust::MANIFEST).is_file();
    ensure!(
        is_rust || folder.join(rego::MAIN).is_file(),
        "{} has no Cargo.toml and no policy.rego; `wasmgate new NAME` starts a policy",
        folder.display()
    );
    let path = metadata_file(folder);
    let (mut metadata, doubts) = read_metadata(&path)?;
    if let Some(doubt) = doubts.first() {
        bail!("{}: {doubt}", path.display());
    }
    (metadata.annotations.get_or_insert_default())
        .insert(sources::ANNOTATION.into(), sources::digest(folder));
    match is_rust {
        true => rust::build(folder, metadata),
        false => rego::build(folder, metadata),
    }
}

/// A `metadata.yml` that can be embedded, and whatever in it may not mean what it says.
pub fn read_metadata(path: &Path) -> Result<(Metadata, Vec<String>)> {
    let bytes = read(path)?;
    let checked = || {
        let (metadata, doubts) = Metadata::from_users_yaml(&bytes)?;
        metadata.check()?;
        HostCapabilities::parse(metadata.host_capabilities.iter().flatten())
            .context("hostCapabilities")?;
        anyhow::Ok((metadata, doubts))
    };
    checked().with_context(|| path.display().to_string())
}

fn metadata_file(folder: &Path) -> PathBuf {
    let [usual, other] = ["metadata.yml", "metadata.yaml"].map(|name| folder.join(name));
    if !usual.exists() && other.exists() {
        other
    } else {
        usual
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    files::read(path).with_context(|| format!("cannot read {}", path.display()))
}
