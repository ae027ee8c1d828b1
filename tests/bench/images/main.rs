//! What a rollout of one signed image asks of its registry, also while that is throttling.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::StreamExt;
use serde_json::{Value, json};
use wasmgate_tests::front::{answer, front};
use wasmgate_tests::{Registry, Server, run};

const REPLICAS: usize = 2;
/// A ReplicaSet's controller makes its Pods in growing batches.
const PODS_AT_ONCE: usize = 16;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let registry = Registry::start()
        .await
        .context("docker-registry is missing")?;
    let folder = tempfile::tempdir()?;
    registry.push_module("app:v1", b"\0asm\x01\0\0\0").await;
    let offline = "--use-signing-config=false --tlog-upload=false";
    for line in [
        "generate-key-pair".into(),
        format!(
            "sign --yes --key cosign.key {offline} {}/app:v1",
            registry.host()
        ),
    ] {
        let mut cosign = Command::new("cosign");
        cosign
            .args(line.split(' '))
            .current_dir(&folder)
            .env("COSIGN_PASSWORD", "")
            .env("DOCKER_CONFIG", folder.path());
        run(cosign, "").await.success();
    }

    println!(
        "| The registry | Pods | Admitted | Its calls, from {REPLICAS} replicas | Of them throttled | Time |\n|---|--:|--:|--:|--:|--:|"
    );
    for (name, pods, throttled_for) in [
        ("Answers", REPLICAS, 0),
        ("Answers", 100, 0),
        ("Answers 429 for a second", 100, 1),
        ("Answers 429 for a minute", 100, 60),
    ] {
        let row = rollout(&registry, folder.path(), pods, throttled_for).await?;
        println!("| {name} | {pods} | {row} |");
    }
    Ok(())
}

async fn rollout(
    registry: &Registry,
    folder: &Path,
    pods: usize,
    throttled_for: u64,
) -> anyhow::Result<String> {
    let counts = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
    let (counted, first_call) = (counts.clone(), OnceLock::new());
    let host = front(registry.host(), move |_| {
        let is_throttled =
            first_call.get_or_init(Instant::now).elapsed() < Duration::from_secs(throttled_for);
        counted[0].fetch_add(1, SeqCst);
        counted[1].fetch_add(is_throttled.into(), SeqCst);
        answer(429, &[("retry-after", &throttled_for.to_string())], "").filter(|_| is_throttled)
    })
    .await;
    let sources = folder.join("sources.json");
    std::fs::write(&sources, json!({"insecure_sources": [host]}).to_string())?;
    let entry =
        json!({"image": "*", "pubKeys": [std::fs::read_to_string(folder.join("cosign.pub"))?]});
    let policy = json!({"module": "builtin://verify-images", "allowedToMutate": true, "hostCapabilities": ["oci/*"], "settings": {"signatures": [entry]}});
    let mut servers = Vec::new();
    for _ in 0..REPLICAS {
        let configure = |server: &mut Command| {
            server.arg("--sources-path").arg(&sources);
        };
        servers.push(Server::start_with(&json!({ "signed": policy }).to_string(), configure).await);
    }

    let (began, image) = (Instant::now(), format!("{host}/app:v1"));
    let each = futures::stream::iter(0..pods).map(|index| admit(&servers, index, &image));
    let outcomes: Vec<_> = each.buffer_unordered(PODS_AT_ONCE).collect().await;
    let mut admitted = 0;
    for outcome in outcomes {
        admitted += usize::from(outcome?);
    }
    ensure!(
        admitted == if throttled_for > 1 { 0 } else { pods },
        "{admitted} of {pods} Pods were admitted"
    );
    let [calls, throttled] = counts.each_ref().map(|it| it.load(SeqCst));
    Ok(format!(
        "{admitted} | {calls} | {throttled} | {:.2} s",
        began.elapsed().as_secs_f64()
    ))
}

/// As the API server does: one replica pins the image, and the next judges the final Pod.
async fn admit(servers: &[Server], index: usize, image: &str) -> anyhow::Result<bool> {
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [{"name": "app", "image": image}]}});
    for turn in [index, index + 1] {
        let review = json!({"request": {
            "uid": "1", "operation": "CREATE", "namespace": "shop", "userInfo": {}, "object": pod,
            "kind": {"group": "", "version": "v1", "kind": "Pod"},
            "resource": {"group": "", "version": "v1", "resource": "pods"},
        }});
        let response: Value = servers[turn % servers.len()]
            .validate("signed", &review)
            .await;
        if response["allowed"] != true {
            ensure!(response.to_string().contains("429"), "{response}");
            return Ok(false);
        }
        if let Some(patch) = response["patch"].as_str() {
            json_patch::patch(
                &mut pod,
                &serde_json::from_slice::<json_patch::Patch>(&BASE64_STANDARD.decode(patch)?)?,
            )?;
        }
    }
    Ok(true)
}
