//! The tutorial in `docs/writing-policies.md`, followed word for word.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;
use wasmgate_tests::{Registry, binary, free_port, repository, require, run};

/// Stops at the first failure, and leaves no server behind.
const STRICT: &str = "set -eu\ntrap 'jobs -p | xargs -r kill 2>/dev/null || true; wait' EXIT\n";

#[tokio::test]
async fn the_tutorial_goes_from_an_empty_folder_to_a_denial() {
    if !(require("cargo") && require("curl")) {
        return;
    }
    let Some(registry) = Registry::start().await else {
        return;
    };
    let page = fs::read_to_string(repository().join("docs/writing-policies.md")).unwrap();
    let tutorial = page
        .split("\n## ")
        .find(|part| part.starts_with("Tutorial"))
        .unwrap();

    let (empty, outside) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    std::os::unix::fs::symlink(binary(), outside.path().join("wasmgate")).unwrap();
    let inherited = env::var_os("PATH").unwrap();
    let path = [outside.path().to_owned()]
        .into_iter()
        .chain(env::split_paths(&inherited));
    let mut shell = Command::new("bash");
    shell
        .args(["-c", &format!("{STRICT}{}", blocks(tutorial, "sh"))])
        .current_dir(&empty)
        .env("PATH", env::join_paths(path).unwrap())
        .env("REGISTRY", registry.host())
        .env("PORT", free_port().to_string())
        .env("PROBE_PORT", free_port().to_string())
        .env("no_proxy", "127.0.0.1")
        .env("XDG_CACHE_HOME", outside.path())
        .env("KUBECONFIG", outside.path().join("no-kubeconfig"))
        .env_remove("KUBERNETES_SERVICE_HOST")
        .env_remove("WASMGATE_UPDATE")
        // Building the workspace fetched every crate needed, and compiling them once is enough.
        .env("CARGO_NET_OFFLINE", "true")
        .env(
            "CARGO_TARGET_DIR",
            Path::new(env!("CARGO_TARGET_TMPDIR")).join("tutorial"),
        );
    let printed = run(shell, "").await.success();

    for expected in [
        "test tests::no_tag_means_latest ... ok",
        "Tags that no image may have",
        "Policy successfully pushed",
        r#""allowed":false"#,
        blocks(tutorial, "text").trim(),
    ] {
        assert!(
            !expected.is_empty() && printed.contains(expected),
            "no {expected:?} in:\n{printed}"
        );
    }
}

/// The fenced blocks of one language, joined.
fn blocks(markdown: &str, language: &str) -> String {
    let fenced = markdown.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}
