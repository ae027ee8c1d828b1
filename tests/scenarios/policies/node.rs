//! One installation with two replicas, taken through the life of its policies.

use std::collections::BTreeSet;

use anyhow::ensure;
use serde_json::{Value, json};
use wasmgate_tests::{Node, PATIENCE, Release, Traffic, eventually};

use super::fixtures::*;
use super::{adoption, changes, enforcement, outages};

/// Where Pods are created throughout.
pub(super) const BUSY: &str = "busy";

/// Each server pod with the number of times that it has restarted.
pub(super) async fn replicas(release: &Release) -> BTreeSet<String> {
    let describe = |pod: &Value| {
        format!(
            "{} {}",
            pod["metadata"]["name"], pod["status"]["containerStatuses"][0]["restartCount"]
        )
    };
    release
        .wait_for_server("default", 2)
        .await
        .iter()
        .map(describe)
        .collect()
}

#[tokio::test]
async fn policies_are_enforced_changed_and_kept_through_outages() {
    let Some(node) = Node::acquire().await else {
        return;
    };
    for namespace in [BUSY, "team-a", "team", "unruly"] {
        node.create_namespace(namespace).await;
    }

    // Nothing of ours runs yet, and none of this is applied again.
    install_definitions(&node).await;
    let guard = policy("guard", json!({}));
    create(&node, &guard).await;
    enforcement::apply_policies(&node).await;
    let inherited = adoption::leave_webhook(&node, "wasmgate", "default", "guard").await;
    let release = node.release("wasmgate", "wasmgate");
    release
        .try_install(
            &["policyServer.replicaCount=2"],
            &["--wait", "--take-ownership"],
        )
        .await
        .success();
    active(&node, &guard).await;
    until_gone(&node, &inherited).await;
    let first_replicas = replicas(&release).await;

    let traffic = Traffic::guarded(&node, BUSY, &pod(&[]), &pod(&["guard"]));
    enforcement::policies_act(&node).await;
    changes::policies_change(&node, &release).await;
    assert_eq!(replicas(&release).await, first_replicas);
    outages::policies_outlast_their_pods_and_registry(&node, &release).await;
    traffic.assert_no_failed_call();

    reports(&node, &server("default", json!({})), "Serving").await;
    // Outgoing member lists leave the ConfigMap as they drain, so the first stretch may not be quiet.
    eventually(
        "two terms of the lease with no other write",
        PATIENCE,
        async || {
            let before = writes(&node).await;
            lease_renewals(&node, &release.namespace, 2).await;
            let mut after = writes(&node).await;
            after.retain(|count| !before.contains(count));
            ensure!(after.is_empty(), "{after:#?}");
            Ok(())
        },
    )
    .await;

    for kind in ["cap", "capg", "ap", "apg"] {
        node.kubectl(&["delete", kind, "--all", "--all-namespaces", "--wait=false"])
            .await;
    }
    eventually("every hook to go", PATIENCE, async || {
        let left = [
            hooks(&node, "validating").await,
            hooks(&node, "mutating").await,
        ]
        .concat();
        ensure!(left.is_empty(), "{left:?}");
        Ok(())
    })
    .await;
}
