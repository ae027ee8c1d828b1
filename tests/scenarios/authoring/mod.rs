//! Writing policies, and the built-in library.

mod commands;
mod library;
mod mutations;
pub(crate) mod pod_security;
mod reference;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use wasmgate_tests::{binary, repository};

/// Our binary, run in `folder` and keeping its caches there.
fn wasmgate(folder: &Path) -> Command {
    let mut command = Command::new(binary());
    command.current_dir(folder).env("XDG_CACHE_HOME", folder);
    command
}

/// The name and folder of each built-in policy, in order.
fn built_ins() -> Vec<(String, PathBuf)> {
    let entries = std::fs::read_dir(repository().join("policies")).unwrap();
    let mut found: Vec<_> = (entries.map(Result::unwrap))
        .map(|entry| (entry.file_name().into_string().unwrap(), entry.path()))
        .filter(|(_, folder)| folder.is_dir())
        .collect();
    found.sort();
    found
}

fn read_yaml(path: &Path) -> Value {
    let bytes = std::fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    wasmgate_kubernetes::yaml::single(&bytes)
        .unwrap()
        .unwrap()
        .value
}
