//! The `oci` host calls against a real registry and real signatures.

use std::path::Path;
use std::process::Command;

use serde_json::json;
use wasmgate_tests::{Registry, require, run};

use super::caller::Caller;
use super::link::{Condition, Link};

async fn cosign(folder: &Path, arguments: &str) {
    let mut command = Command::new("cosign");
    command
        .current_dir(folder)
        .env("COSIGN_PASSWORD", "")
        .env("DOCKER_CONFIG", folder);
    command.args(arguments.split(' '));
    run(command, "").await.success();
}

async fn caller(folder: &Path, link: &Link, timeout: u64) -> Caller {
    let sources = folder.join("sources.yml");
    std::fs::write(
        &sources,
        json!({"insecure_sources": [link.address]}).to_string(),
    )
    .unwrap();
    let entry = json!({"hostCapabilities": ["oci/*"], "timeoutEvalSeconds": timeout});
    Caller::start(entry, |server| {
        server.arg("--sources-path").arg(sources);
    })
    .await
}

#[tokio::test]
async fn thirty_requests_for_one_image_cause_one_verification() {
    let Some(registry) = Registry::start().await.filter(|_| require("cosign")) else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    for tag in ["first", "second"] {
        registry
            .push_module(&format!("app:{tag}"), b"\0asm\x01\0\0\0")
            .await;
    }
    for name in ["ours", "theirs"] {
        cosign(
            folder,
            &format!("generate-key-pair --output-key-prefix {name}"),
        )
        .await;
    }
    let offline = "--use-signing-config=false --tlog-upload=false --new-bundle-format=false";
    let host = registry.host();
    cosign(
        folder,
        &format!("sign --yes --key ours.key {offline} -a env=prod {host}/app:first"),
    )
    .await;

    let link = Link::to(host).await;
    let caller = caller(folder, &link, 30).await;
    let image = |tag: &str| format!("{}/app:{tag}", link.address);
    let demand = |tag: &str, key: &str, env: &str| {
        let key = std::fs::read_to_string(folder.join(key)).unwrap();
        json!({"type": "SigstorePubKeyVerify", "image": image(tag), "pub_keys": [key], "annotations": {"env": env}})
    };
    let about = async |path| caller.call(path, image("first").into()).await.unwrap();

    let digest = about("oci/v1/manifest_digest").await["digest"].take();
    let manifest = about("oci/v1/oci_manifest").await;
    assert_eq!(manifest["layers"][0]["size"], 8);
    assert_eq!(
        about("oci/v1/oci_manifest_config").await,
        json!({"digest": digest, "manifest": manifest, "config": {}})
    );

    let trusted = json!({"is_trusted": true, "digest": digest});
    let old_style = json!({"SigstorePubKeyVerify": demand("first", "ours.pub", "prod")});
    link.take_requests();
    assert_eq!(
        caller.call("oci/v1/verify", old_style).await.unwrap(),
        trusted
    );
    let for_one = link.take_requests();
    let thirty =
        (0..30).map(|_| caller.call("oci/v2/verify", demand("second", "ours.pub", "prod")));
    for reply in futures::future::join_all(thirty).await {
        assert_eq!(reply.unwrap(), trusted);
    }
    assert!((1..=for_one).contains(&link.take_requests()));

    // Neither may be answered from what is remembered about the same image.
    for (key, env) in [("theirs.pub", "prod"), ("ours.pub", "test")] {
        assert!(
            caller
                .call("oci/v2/verify", demand("first", key, env))
                .await
                .is_err()
        );
    }
}

#[tokio::test]
async fn a_silent_registry_is_named_before_the_policy_times_out() {
    let unused = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let link = Link::to(&unused.local_addr().unwrap().to_string()).await;
    link.set(Condition::Silent);
    let folder = tempfile::tempdir().unwrap();
    let caller = caller(folder.path(), &link, 1).await;
    // On a busy machine the policy may miss its moment to answer, so it gets several.
    wasmgate_tests::eventually("the cause", wasmgate_tests::PATIENCE, async || {
        let image = json!(format!("{}/app:1", link.address));
        let error = caller
            .call("oci/v1/manifest_digest", image)
            .await
            .unwrap_err();
        let cause = "registry unreachable: no answer within the policy's time limit";
        anyhow::ensure!(error.to_string().contains(cause), "{error}");
        Ok(())
    })
    .await;
}
