//! The worst policy that an admin can write must not keep the cluster, or us, from recovering.

use anyhow::ensure;
use serde_json::{Value, json};
use wasmgate_tests::{Guard, Node, PATIENCE, Release, eventually};

use super::{POLICIES, name};

const OURS: &str = "app.kubernetes.io/part-of=kubewarden";

fn on_everything(name: &str, mode: &str) -> String {
    let mut policy = Guard::policy(name);
    let spec = &mut policy["spec"];
    spec["mode"] = mode.into();
    spec["failurePolicy"] = "Fail".into();
    spec["namespaceSelector"] = json!({});
    spec["rules"] = json!([
        {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"], "operations": ["*"]}
    ]);
    policy.to_string()
}

#[tokio::test]
async fn a_fail_closed_policy_on_everything_locks_nobody_out() {
    let Some(node) = Node::acquire().await else {
        return;
    };
    let release = node.install(&[]).await;
    node.create_namespace("tenant").await;
    for (policy, mode) in [("everything", "protect"), ("watching", "monitor")] {
        node.apply(&on_everything(policy, mode)).await;
        release.wait_for_policy(policy).await;
    }
    wait_until_enforced(&node).await;

    let before: Vec<_> = release
        .wait_for_pods(OURS, 2)
        .await
        .iter()
        .map(name)
        .collect();
    node.kubectl(&["delete", "pods", "--all", "-n", &release.namespace, "--now"])
        .await;
    let after = release.wait_for_pods(OURS, 2).await;
    assert!(after.iter().all(|pod| !before.contains(&name(pod))));
    wait_until_enforced(&node).await;

    stop_servers(&node, &release).await;
    the_cluster_keeps_running(&node).await;
    a_deleted_service_comes_back(&node, &release).await;

    let deletion = node
        .send("DELETE", &format!("{POLICIES}/everything"), &json!({}))
        .await;
    deletion.expect("the policy can be deleted while its server is down");
    eventually(
        "only the monitor policy to be left, blocking nothing",
        PATIENCE,
        async || node.admit_pod("tenant", &Guard::pod(true)).await,
    )
    .await;
    assert!(
        release
            .pods("kubewarden/policy-server=default")
            .await
            .unwrap()
            .is_empty()
    );
    let services = "-o=jsonpath={.items[*].webhooks[*].clientConfig.service.name}";
    let hooks = node
        .kubectl(&[
            "get",
            "validatingwebhookconfigurations",
            "-l=kubewarden/policy-server",
            services,
        ])
        .await;
    assert!(
        hooks.contains("policy-server-default"),
        "the monitor hook is gone: {hooks}"
    );
}

async fn wait_until_enforced(node: &Node) {
    eventually("the policy to be enforced", PATIENCE, async || {
        node.admit_pod("tenant", &Guard::pod(false)).await?;
        let refusal = node.admit_pod("tenant", &Guard::pod(true)).await.err();
        ensure!(refusal.is_some_and(|error| error.to_string().contains("denied the request")));
        Ok(())
    })
    .await;
}

/// A quota keeps the servers from coming back, as a full cluster would.
async fn stop_servers(node: &Node, release: &Release) {
    let namespace = &release.namespace;
    node.kubectl(&["create", "quota", "full", "--hard=pods=0", "-n", namespace])
        .await;
    let servers = "--selector=kubewarden/policy-server=default";
    eventually("the servers to stay down", PATIENCE, async || {
        node.kubectl(&[
            "get",
            "quota/full",
            "-n",
            namespace,
            "-o=jsonpath={.status.hard.pods}",
        ])
        .await
        .parse::<u8>()?;
        node.kubectl(&["delete", "pods", servers, "-n", namespace, "--now"])
            .await;
        let failure = node.admit_pod("tenant", &Guard::pod(false)).await.err();
        ensure!(failure.is_some_and(|error| error.to_string().contains("failed calling webhook")));
        Ok(())
    })
    .await;
}

/// Making a Service also makes an IPAddress, which no namespace selector keeps out of a webhook.
async fn a_deleted_service_comes_back(node: &Node, release: &Release) {
    let namespace = &release.namespace;
    let path = format!("/api/v1/namespaces/{namespace}/services/policy-server-default");
    node.send("DELETE", &path, &json!({})).await.unwrap();
    eventually("the Service", PATIENCE, async || node.get(&path).await).await;
}

async fn the_cluster_keeps_running(node: &Node) {
    let write = async |method: &str, path: &str, body: Value| {
        let result = node.send(method, path, &body).await;
        result.unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    };
    write(
        "POST",
        "/api/v1/nodes",
        json!({"metadata": {"name": "newcomer"}}),
    )
    .await;
    write(
        "PATCH",
        "/api/v1/nodes/newcomer/status",
        json!({"status": {"phase": "Running"}}),
    )
    .await;
    write("DELETE", "/api/v1/nodes/newcomer", json!({})).await;

    let leases = "/apis/coordination.k8s.io/v1/namespaces/tenant/leases";
    write("POST", leases, json!({"metadata": {"name": "app"}})).await;
    write(
        "PATCH",
        &format!("{leases}/app"),
        json!({"spec": {"holderIdentity": "a"}}),
    )
    .await;

    let reviews = "/apis/authentication.k8s.io/v1/tokenreviews";
    write("POST", reviews, json!({"spec": {"token": "none"}})).await;
    let system_pod = node.admit_pod("kube-system", &Guard::pod(true)).await;
    system_pod.expect("kube-system is outside every webhook");
}
