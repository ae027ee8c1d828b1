//! The suites of the built-in policies, run against their modules.

use futures::StreamExt;
use tempfile::TempDir;
use wasmgate_tests::run;

use super::{built_ins, wasmgate};

#[tokio::test]
async fn every_built_in_policy_has_a_suite_and_passes_it() {
    let home = TempDir::new().unwrap();
    let runs = built_ins().into_iter().map(|(_, folder)| {
        let mut command = wasmgate(home.path());
        command.arg("test").arg(folder);
        run(command, "")
    });
    let outputs: Vec<_> = futures::stream::iter(runs).buffered(2).collect().await;
    assert!(!outputs.is_empty());
    let failures = outputs.into_iter().filter_map(|output| output.ok().err());
    let failures: Vec<String> = failures.map(|error| error.to_string()).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
