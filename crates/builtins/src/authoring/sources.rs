//! What a policy is built from, and whether its module still is.

use std::path::{Path, PathBuf};

use wasmgate_kubernetes::manifests::files::Listing;
use wasmgate_policy::metadata::Metadata;
use wasmgate_policy::violation::fingerprint;

use super::{MODULE_FILE, metadata_file, read, rego, rust};

/// Holds the [`digest`]. Unlike the files' times, it tells of a file that was moved or deleted.
pub(super) const ANNOTATION: &str = "dev.wasmgate.sources";

/// Whether the folder has a policy that `build` takes, and no module that is made from it as it is.
pub fn is_stale(folder: &Path) -> bool {
    if !has_sources(folder) {
        return false;
    }
    // If it was made in some other way, or not at all, only the times can tell.
    let changed = |path: &PathBuf| path.metadata().and_then(|it| it.modified()).ok();
    let is_newer = |source: &PathBuf| changed(source) > changed(&folder.join(MODULE_FILE));
    is_outdated(folder)
        .unwrap_or_else(|| metadata_file(folder).is_file() && all(folder).iter().any(is_newer))
}

/// Whether the sources differ from those that `build` made the module of. `None` if it did not make
/// that, or there are none.
pub fn is_outdated(folder: &Path) -> Option<bool> {
    let metadata = Metadata::from_module(&read(&folder.join(MODULE_FILE)).ok()?).ok()??;
    let built_from = metadata.annotation(ANNOTATION)?;
    has_sources(folder).then(|| built_from != digest(folder))
}

fn has_sources(folder: &Path) -> bool {
    rust::is_ours(folder) || folder.join(rego::MAIN).is_file()
}

pub(super) fn digest(folder: &Path) -> String {
    let each = all(folder).into_iter().filter_map(|path| {
        let content = fingerprint(&String::from_utf8_lossy(&read(&path).ok()?));
        Some(format!(
            "{content} {}\n",
            path.strip_prefix(folder).ok()?.display()
        ))
    });
    fingerprint(&String::from_iter(each))
}

/// The Rego files in the folder and under its `lib`, tests aside.
pub(super) fn of_rego(folder: &Path) -> Vec<PathBuf> {
    let lib = folder.join("lib");
    let listing = Listing::of(&[folder.into()], &mut |it| {
        it.named || !it.is_folder || it.path.starts_with(&lib)
    });
    let is_source = |name: &str| name.ends_with(".rego") && !name.ends_with("_test.rego");
    listing
        .files
        .into_iter()
        .filter(|it| is_source(&it.name()))
        .map(|it| it.path)
        .collect()
}

fn all(folder: &Path) -> Vec<PathBuf> {
    let mut all = match folder.join(rust::MANIFEST).is_file() {
        true => {
            let parts =
                [rust::MANIFEST, ".cargo", "build.rs", "src", "vendor"].map(|it| folder.join(it));
            let listing = Listing::of(&parts, &mut |it| !it.path.join("CACHEDIR.TAG").exists());
            listing.files.into_iter().map(|it| it.path).collect()
        }
        false => of_rego(folder),
    };
    all.push(metadata_file(folder));
    all
}
