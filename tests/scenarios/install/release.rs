//! What `scripts/release` makes, used as by someone who has those files and no checkout.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use wasmgate_tests::{
    Guard, Node, Output, PATIENCE, Registry, binary, eventually, repository, require, run,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[tokio::test]
async fn the_released_files_alone_give_a_denial_locally_and_in_a_cluster() {
    if !["cargo", "crane", "helm", "jq"].into_iter().all(require) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let dist = folder.path().join("released files");
    let mut release = Command::new(repository().join("scripts/release"));
    release.arg(&dist).env("WASMGATE_BIN", binary());
    run(release, "").await.success();

    every_file_has_a_checksum(&dist).await;
    the_sbom_lists_what_is_linked(&dist);
    every_linked_crate_has_its_licence(&dist);
    let unpacked = the_archive_runs_a_module(&dist).await;
    if let Some(node) = Node::acquire().await {
        the_chart_runs_the_image_and_a_module(&node, &dist, &unpacked).await;
    }
    they_can_be_published_and_verified(&dist, folder.path()).await;
}

fn every_linked_crate_has_its_licence(dist: &Path) {
    let texts = fs::read(dist.join("THIRD-PARTY-LICENSES")).unwrap();
    let texts = String::from_utf8_lossy(&texts);
    for title in ["wasmtime v", "aws-lc-sys v", "regex-automata v", "opa ("] {
        assert!(texts.contains(&format!("\n======== {title}")), "{title}");
    }
    assert!(texts.contains("Permission is hereby granted") && texts.contains("LLVM Exceptions"));
}

/// As the release workflow does, but with a key, and with a registry on loopback.
async fn they_can_be_published_and_verified(dist: &Path, scratch: &Path) {
    let (true, Some(registry)) = (require("cosign"), Registry::start().await) else {
        return;
    };
    let script = r#"
        mkdir files && find "$DIST" -maxdepth 1 -name 'wasmgate-*' -type f -exec cp -t files {} +
        cosign generate-key-pair
        "$PUBLISH" files "$PREFIX" --key "$PWD/cosign.key" --use-signing-config=false --tlog-upload=false
        cosign verify --key cosign.pub --insecure-ignore-tlog "$PREFIX/wasmgate:$VERSION"
        cosign verify --key cosign.pub --insecure-ignore-tlog "$PREFIX/charts/wasmgate:$VERSION"
        crane manifest "$PREFIX/wasmgate:$VERSION"
        crane export "$PREFIX/wasmgate:$VERSION" - | tar -t
        helm template --plain-http "oci://$PREFIX/charts/wasmgate" --version "$VERSION" | grep 'image:'
        cd files && sha256sum --check --strict SHA256SUMS
        cosign verify-blob --key ../cosign.pub --insecure-ignore-tlog --bundle SHA256SUMS.sigstore.json SHA256SUMS
    "#;
    let (mut shell, prefix) = (Command::new("bash"), format!("{}/owner", registry.host()));
    shell
        .args(["-eo", "pipefail", "-c", script])
        .current_dir(scratch)
        .env("DIST", dist)
        .env("PUBLISH", repository().join("scripts/publish"))
        .envs([
            ("PREFIX", &*prefix),
            ("VERSION", VERSION),
            ("COSIGN_PASSWORD", ""),
        ]);
    let printed = run(shell, "").await.success();
    let image = format!("{prefix}/wasmgate:{VERSION}");
    for expected in [
        "image.index.v1+json",
        "doc/wasmgate/THIRD-PARTY-LICENSES",
        &image,
    ] {
        assert!(printed.contains(expected), "no {expected} in:\n{printed}");
    }
}

async fn every_file_has_a_checksum(dist: &Path) {
    let checked = run_in(dist, "sha256sum", &["--check", "--strict", "SHA256SUMS"]).await;
    let checked = checked.success();
    for name in names_in(dist) {
        let listed = checked.contains(&format!("{name}: OK"));
        assert!(listed || name == "SHA256SUMS", "{name} has no checksum");
    }
    for policy in names_in(&repository().join("policies")) {
        assert!(checked.contains(&format!("{policy}.wasm: OK")), "{policy}");
    }
}

fn the_sbom_lists_what_is_linked(dist: &Path) {
    let sbom = fs::read(dist.join(named(dist, ".cdx.json"))).unwrap();
    let sbom: Value = serde_json::from_slice(&sbom).unwrap();
    assert_eq!(sbom["metadata"]["component"]["version"], VERSION);
    let components = sbom["components"].as_array().unwrap();
    let find = |name: &str| components.iter().find(|found| found["name"] == name);
    let wasmtime = find("wasmtime").unwrap();
    assert!(wasmtime["licenses"][0]["expression"].is_string());
    assert_eq!(wasmtime["hashes"][0]["content"].as_str().unwrap().len(), 64);
    assert!(find("wasmgate-policy-pod-security").is_some());
    for unlinked in ["proptest", "serde_derive", "cc", "wasmgate-tests"] {
        assert_eq!(find(unlinked), None);
    }
}

/// Gives the folder that the archive unpacks to.
async fn the_archive_runs_a_module(dist: &Path) -> PathBuf {
    let archive = named(dist, ".tar.gz");
    run_in(dist, "tar", &["-xzf", &archive]).await.success();
    let unpacked = dist.join(archive.strip_suffix(".tar.gz").unwrap());
    let contents = [
        "LICENSE",
        "README.md",
        "THIRD-PARTY-LICENSES",
        "kwctl",
        "opa",
        "policy-server",
        "wasmgate",
    ];
    assert_eq!(names_in(&unpacked), contents);
    let help = run_in(dist, unpacked.join("policy-server"), &["--help"]).await;
    assert!(help.success().contains("--cert-file"));

    for privileged in [true, false] {
        let request = json!({
            "uid": "1",
            "kind": {"group": "", "version": "v1", "kind": "Pod"},
            "resource": {"group": "", "version": "v1", "resource": "pods"},
            "operation": "CREATE",
            "userInfo": {},
            "object": Guard::pod(privileged),
        });
        fs::write(dist.join("request.json"), request.to_string()).unwrap();
        let settings = r#"--settings-json={"level": "baseline"}"#;
        let args = ["run", "pod-security.wasm", "-r", "request.json", settings];
        let answer = run_in(dist, unpacked.join("kwctl"), &args).await.success();
        let answer: Value = serde_json::from_str(&answer).unwrap();
        assert_eq!(answer["allowed"], !privileged, "{answer}");
        let reason = answer["status"]["message"].as_str().unwrap_or_default();
        assert_eq!(reason.contains("privileged"), privileged, "{answer}");
    }
    unpacked
}

async fn the_chart_runs_the_image_and_a_module(node: &Node, dist: &Path, unpacked: &Path) {
    // A name that no node has cached, so that the tag can be the chart's default.
    let harness_image = node.image();
    let (node_registry, name) = harness_image.rsplit_once('/').unwrap();
    let name = name.replace(':', "-");
    let registry = node.test_registry();

    fs::create_dir(dist.join("image")).unwrap();
    let unpack = ["-xf", &named(dist, ".oci.tar"), "-C", "image"];
    run_in(dist, "tar", &unpack).await.success();
    let push = ["push", "image", &format!("{registry}/{name}:{VERSION}")];
    run_in(dist, "crane", &push).await.success();

    let sources = json!({"insecure_sources": [registry]});
    fs::write(dist.join("sources.json"), sources.to_string()).unwrap();
    let module = format!("{name}-pod-security:{VERSION}");
    let (sources, target) = (
        "--sources-path=sources.json",
        format!("{registry}/{module}"),
    );
    let push = ["push", sources, "pod-security.wasm", &target];
    let pushed = run_in(dist, unpacked.join("wasmgate"), &push).await;
    pushed.success();

    node.create_namespace("wasmgate").await;
    let pod_registry = node.pod_registry();
    let mut helm = node.command("helm");
    helm.current_dir(dist)
        .args(["install", "wasmgate", &named(dist, ".tgz")])
        .args(["--namespace=wasmgate", "--wait"])
        .arg(format!("--set=image.repository={node_registry}/{name}"))
        .arg(format!(
            "--set=policyServer.insecureSources={{{pod_registry}}}"
        ));
    run(helm, "").await.success();

    let mut policy = Guard::policy(Guard::NAME);
    policy["spec"]["module"] = format!("registry://{pod_registry}/{module}").into();
    node.create_namespace(Guard::NAME).await;
    node.apply(&policy.to_string()).await;
    eventually("a denial", PATIENCE, async || {
        node.admit_pod(Guard::NAME, &Guard::pod(false)).await?;
        let answer = node.admit_pod(Guard::NAME, &Guard::pod(true)).await;
        let refusal = answer.err().map(|e| e.to_string()).unwrap_or_default();
        let denied = refusal.contains("denied the request") && refusal.contains("privileged");
        anyhow::ensure!(denied, "a privileged Pod got {refusal:?}");
        Ok(())
    })
    .await;
}

async fn run_in(folder: &Path, program: impl AsRef<Path>, args: &[&str]) -> Output {
    let mut command = Command::new(program.as_ref());
    command.current_dir(folder).args(args);
    command.env("XDG_CACHE_HOME", folder.join("cache"));
    run(command, "").await
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let mut names: Vec<_> = entries
        .map(|entry| entry.file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

fn named(folder: &Path, suffix: &str) -> String {
    let mut names = names_in(folder).into_iter();
    let found = names.find(|name| name.ends_with(suffix));
    found.unwrap_or_else(|| panic!("the release has no *{suffix}"))
}
