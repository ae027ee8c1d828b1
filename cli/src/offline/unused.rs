//! Files among the policies that are meant as policies, and would have no effect.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde_json::Value;
use wasmgate_dialects::is_policy;
use wasmgate_kubernetes::manifests::Manifests;
use wasmgate_kubernetes::manifests::files::{self, Found, Problem};
use wasmgate_policy::Policy;
use wasmgate_policy::address::Location;

/// A larger file of some unknown type is not looked into.
const MAX_SIZE: u64 = 1 << 20;

/// A problem for each. `passed_over` are the files that gave no object.
pub(super) fn among<'a>(
    passed_over: &[PathBuf],
    policies: impl Iterator<Item = &'a Policy>,
) -> Vec<Problem> {
    let modules = policies.flat_map(|policy| policy.program.modules());
    let used = HashSet::<_>::from_iter(modules.filter_map(|(_, spec)| match spec.module.parse() {
        Ok(Location::File(path)) => path.canonicalize().ok(),
        _ => None,
    }));
    let folders = HashSet::<_>::from_iter(used.iter().filter_map(|module| module.parent()));
    let problem = |path: &PathBuf| {
        let file = Found::named(path);
        let is_built_here = file.real.ancestors().any(|folder| folders.contains(folder));
        let cause = why_unused(&file, &used, is_built_here)?;
        Some(Problem::of_file(path, format!("it is not used: {cause}")))
    };
    passed_over.iter().filter_map(problem).collect()
}

fn why_unused(file: &Found, used: &HashSet<PathBuf>, is_built_here: bool) -> Option<&'static str> {
    let extension = file.path.extension().unwrap_or_default().to_string_lossy();
    match &*extension.to_lowercase() {
        "wasm" | "rego" if used.contains(&file.real) || is_built_here => None,
        "wasm" => Some("no policy names this module; give it to -p by its own path"),
        "rego" => Some("put Rego in a ConstraintTemplate or in the settings of builtin://rego, or `wasmgate build` it and write a policy with `module: ./policy.wasm`"),
        _ if file.is_data() => is_for_a_server(&file.path).then_some(
            "a policy server's file has no rules to match by; write its entries as ClusterAdmissionPolicies",
        ),
        "md" => None,
        _ if !file.path.metadata().is_ok_and(|it| it.len() <= MAX_SIZE) => None,
        _ => (Manifests::of_file(file).objects.iter())
            .any(|it| is_policy(it.type_of().0, it.type_of().1))
            .then_some("in a folder, only files that end in .yaml, .yml or .json are read"),
    }
}

/// Whether it is a `policies.yml`. A suite names a module too.
fn is_for_a_server(path: &Path) -> bool {
    let is_entry = |entry: &Value| entry["module"].is_string() || entry["expression"].is_string();
    files::documents(path)
        .unwrap_or_default()
        .iter()
        .any(|document| {
            let entries = document
                .value
                .as_object()
                .filter(|it| !it.contains_key("tests"));
            entries.is_some_and(|entries| entries.values().any(is_entry))
        })
}
