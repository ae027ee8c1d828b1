//! The README's first screen, and the guide to writing a policy, followed word for word.

use std::env;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use wasmgate_tests::{Registry, binary, free_port, repository, require, run};

use super::{Page, script};

/// A shell that has `wasmgate`, no cluster, and its own files in `home`.
fn shell(commands: &str, home: &Path) -> Command {
    std::os::unix::fs::symlink(binary(), home.join("wasmgate")).unwrap();
    let inherited = env::var_os("PATH").unwrap();
    let path = [home.to_owned()]
        .into_iter()
        .chain(env::split_paths(&inherited));
    let mut shell = Command::new("bash");
    shell
        .args(["-c", commands])
        .env("PATH", env::join_paths(path).unwrap())
        .env("XDG_CACHE_HOME", home)
        .env("KUBECONFIG", home.join("no-kubeconfig"))
        .env_remove("KUBERNETES_SERVICE_HOST")
        .env_remove("WASMGATE_UPDATE");
    shell
}

#[tokio::test]
async fn the_readme_gets_a_denial() {
    let (page, home) = (Page::read("README.md"), TempDir::new().unwrap());
    let lines = page.blocks("sh").flat_map(str::lines);
    let once_installed = lines
        .skip_while(|line| !line.starts_with("cargo install"))
        .skip(1);
    let mut shell = shell(&script(once_installed), home.path());
    shell.current_dir(repository());
    page.check(run(shell, "").await);
}

#[tokio::test]
async fn a_scan_tells_of_an_outdated_module_and_outlives_its_reader() {
    if !require("opa") {
        return;
    }
    let commands = r#"
        wasmgate new labels --language rego && wasmgate build labels
        echo '{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}}' > web.yaml
        scan() { wasmgate scan web.yaml -p labels/policy.wasm "$@"; }
        scan; [ $? != 2 ] || exit 1
        echo '# changed' >> labels/policy.rego
        scan 2>&1 | grep 'its sources have changed' || exit 1
        scan 2>&1 | true; [ "${PIPESTATUS[0]}" != 101 ]
    "#;
    let (empty, home) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let mut shell = shell(commands, home.path());
    shell.current_dir(&empty);
    run(shell, "").await.success();
}

#[tokio::test]
async fn the_tutorial_goes_from_an_empty_folder_to_a_denial() {
    if !["cargo", "curl", "opa"].into_iter().all(require) {
        return;
    }
    let Some(registry) = Registry::start().await else {
        return;
    };
    let page = Page::read("docs/guides/write-a-policy.md");
    let (empty, home) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let mut shell = shell(&script(page.blocks("sh")), home.path());
    shell
        .current_dir(&empty)
        .env("REGISTRY", registry.host())
        .env("PORT", free_port().to_string())
        .env("PROBE_PORT", free_port().to_string())
        .env("no_proxy", "127.0.0.1")
        // Building the workspace fetched every crate needed, and compiling them once is enough.
        .env("CARGO_NET_OFFLINE", "true")
        .env(
            "CARGO_TARGET_DIR",
            Path::new(env!("CARGO_TARGET_TMPDIR")).join("tutorial"),
        );
    let printed = page.check(run(shell, "").await);
    for expected in [
        "test tests::no_tag_means_latest ... ok",
        "Tags that no image may have",
        "Policy successfully pushed",
        r#""allowed":false"#,
    ] {
        assert!(printed.contains(expected), "no {expected:?} in:\n{printed}");
    }
}
