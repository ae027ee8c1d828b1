//! What policies see while the API server is out of reach, and afterwards.

use anyhow::{Context, ensure};
use serde_json::json;
use wasmgate_tests::{ApiServer, PATIENCE, eventually};

use super::caller::{Caller, names};
use super::cluster::{GET, LIST, count, create_template, grants, query};
use super::link::{Condition, Link};

async fn listed(caller: &Caller) -> anyhow::Result<Vec<String>> {
    Ok(names(
        &caller.call(LIST, query("PodTemplate", json!({}))).await?,
    ))
}

async fn wait_for(caller: &Caller, expected: &[&str]) {
    eventually("the list to be right", PATIENCE, async || {
        let found = listed(caller).await?;
        ensure!(found == expected, "{found:?}");
        Ok(())
    })
    .await;
}

async fn wait_for_failure(caller: &Caller) -> String {
    let failure = async || {
        Ok(listed(caller)
            .await
            .err()
            .context("it still answers")?
            .to_string())
    };
    eventually("the cache to give up", PATIENCE, failure).await
}

#[tokio::test]
async fn a_cut_off_cache_fails_and_then_catches_up() {
    let Some(mut api) = ApiServer::start().await else {
        return;
    };
    for name in ["doomed", "kept"] {
        create_template(&api, "default", name, json!({})).await;
    }
    let address = api.url().trim_start_matches("https://");
    let link = Link::to(address).await;
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    let direct = std::fs::read_to_string(api.kubeconfig()).unwrap();
    std::fs::write(&kubeconfig, direct.replace(address, &link.address)).unwrap();
    let start = async |max_staleness: &str, timeout: u64| {
        let mut entry = grants(&["PodTemplate"]);
        entry["timeoutEvalSeconds"] = timeout.into();
        let caller = Caller::start(entry, |server| {
            server.env("KUBECONFIG", kubeconfig.path());
            server.args(["--context-max-staleness", max_staleness]);
        });
        let caller = caller.await;
        wait_for(&caller, &["doomed", "kept"]).await;
        caller
    };
    // The patient one never stops trusting its cache, unless it learns that it missed events.
    let (strict, patient) = tokio::join!(start("2", 3), start("3600", 30));

    // A connection that goes silent breaks nothing that could be noticed but the time.
    link.set(Condition::Silent);
    wait_for_failure(&strict).await;
    link.set(Condition::Cut);
    eventually("the cause to be named", PATIENCE, async || {
        let error = wait_for_failure(&strict).await;
        ensure!(
            error.contains("v1/PodTemplate has been cut off from the API server"),
            "{error}"
        );
        Ok(())
    })
    .await;
    let doomed = query(
        "PodTemplate",
        json!({"namespace": "default", "name": "doomed"}),
    );
    let error = strict
        .call(GET, doomed.clone())
        .await
        .unwrap_err()
        .to_string();
    assert!(error.contains("unreachable"), "{error}");
    assert_eq!(listed(&patient).await.unwrap(), ["doomed", "kept"]);
    drop(strict);
    eventually(
        "a get to give up sooner than a list",
        PATIENCE,
        async || {
            ensure!(patient.call(GET, doomed.clone()).await.is_err());
            Ok(())
        },
    )
    .await;

    // The restart makes the API server forget its history, so no event tells of the deletion.
    let path = "/api/v1/namespaces/default/podtemplates/doomed";
    api.send("DELETE", path, &json!({})).await.unwrap();
    api.restart().await;
    link.set(Condition::Up);
    wait_for(&patient, &["kept"]).await;
    eventually("the watch to be back", PATIENCE, async || {
        ensure!(patient.server.log().contains("in step again"));
        Ok(())
    })
    .await;
    assert_eq!(listed(&patient).await.unwrap(), ["kept"]);
    assert!(
        count(&api, "apiserver_request_total", "LIST").await > 0,
        "it listed again"
    );
    let error = patient.call(GET, doomed).await.unwrap_err().to_string();
    assert!(
        error.contains("Cannot find v1/PodTemplate named 'doomed'"),
        "{error}"
    );

    create_template(&api, "default", "later", json!({})).await;
    wait_for(&patient, &["kept", "later"]).await;
}
