//! The suites of the built-in policies, run against their modules.

use tempfile::TempDir;
use wasmgate_tests::{repository, run};

use super::{built_ins, wasmgate};

#[tokio::test]
async fn every_built_in_policy_has_a_suite_and_passes_it() {
    let home = TempDir::new().unwrap();
    for (name, folder) in built_ins() {
        assert!(folder.join("tests").is_dir(), "{name} has no suite");
    }
    // All in one run with an empty cache, so that many suites load at once.
    let mut command = wasmgate(home.path());
    command.arg("test").arg(repository().join("policies"));
    run(command, "").await.success();
}
