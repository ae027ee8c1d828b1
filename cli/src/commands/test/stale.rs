//! Builds a module whose sources have changed, so that no test passes on yesterday's code.

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use wasmgate_builtins::authoring::{self, MODULE_FILE};
use wasmgate_kubernetes::manifests::files::Found;

/// Does nothing unless `module` is what `wasmgate build` makes in its folder.
pub(super) fn build(module: &Path) -> Result<()> {
    // Suites run side by side, and several may name one module.
    static BUILDING: Mutex<()> = Mutex::new(());
    let Some(folder) = module.parent().filter(|_| module.ends_with(MODULE_FILE)) else {
        return Ok(());
    };
    let folder = Found::named(&Path::new(".").join(folder)).real;
    let _alone = BUILDING.lock().unwrap_or_else(PoisonError::into_inner);
    if authoring::is_stale(&folder) {
        crate::output::say!(
            "{} is missing or out of date, so it is built first",
            folder.join(MODULE_FILE).display()
        );
        let built = authoring::build(&folder);
        let built =
            built.context("`wasmgate build` failed; --no-build tests the module as it is")?;
        wasmgate_registry::write_atomically(module, &built)?;
    }
    Ok(())
}
