//! The way out, with everything running and with nothing running.

use anyhow::ensure;
use serde_json::{Value, json};
use wasmgate_tests::{Guard, Node, PATIENCE, Release, eventually};

use super::{HOOKS, OURS, POLICIES, doctor_finds, rule, send, text, until_refused, wasmgate, with};

const SERVER: &str = "/apis/policies.kubewarden.io/v1/policyservers/default";
const DENIED: &str = "denied the request";
const NO_ANSWER: &str = "failed calling webhook";

fn on_everything(name: &str, spec: Value) -> String {
    let everywhere = json!({"spec": {"namespaceSelector": null, "timeoutSeconds": 2, "rules": [rule("*", &["*/*"])]}});
    with(with(Guard::policy(name), everywhere), json!({"spec": spec})).to_string()
}

async fn until_admitted(node: &Node) {
    eventually("a privileged Pod to be admitted", PATIENCE, async || {
        node.admit_pod("tenant", &Guard::pod(true)).await
    })
    .await;
}

#[tokio::test]
async fn a_suspension_is_a_way_out_whatever_is_down() {
    let Some(node) = Node::acquire().await else {
        return;
    };
    let release = node.install(&[]).await;
    node.create_namespace("tenant").await;
    let no_label = json!({"level": null, "validations": [{"expression": "!has(object.metadata.labels) || !('bad' in object.metadata.labels)"}]});
    node.apply(&on_everything("baseline", json!({}))).await;
    node.apply(&on_everything(
        "labels",
        json!({"module": "builtin://cel", "settings": no_label}),
    ))
    .await;
    node.apply(&on_everything("watching", json!({"mode": "warn"})))
        .await;
    for policy in ["baseline", "labels", "watching"] {
        release.wait_for_policy(policy).await;
    }
    until_refused(&node, "tenant", &Guard::pod(true), DENIED).await;
    one_policy_of_a_shared_hook_is_skipped(&node).await;

    replace_the_server_with_one_that_hangs(&node, &release).await;
    leaders_keep_their_leases(&node).await;
    release.scale_controller(0).await;
    let said = wasmgate(&node, "suspend baseline --reason outage")
        .await
        .success();
    assert!(
        said.ends_with("These policies are off with it: clusterwide-labels\n"),
        "{said}"
    );
    // The hook of the warn policy is still on, and still hangs.
    until_admitted(&node).await;
    let hooks = node
        .get(&format!("{HOOKS}/wasmgate-default-0"))
        .await
        .unwrap();
    let mut hooks = hooks["webhooks"].as_array().unwrap().iter();
    let advisory = hooks
        .find(|hook| text(&hook["name"]).contains("watching"))
        .unwrap();
    assert_eq!(
        (&advisory["timeoutSeconds"], &advisory["objectSelector"]),
        (&json!(1), &json!({}))
    );
    wasmgate(&node, "resume baseline").await.success();
    until_refused(&node, "tenant", &Guard::pod(true), NO_ANSWER).await;

    wasmgate(&node, "suspend --all --for 1h --reason outage")
        .await
        .success();
    until_admitted(&node).await;
    release.scale_controller(1).await;
    until_condition(&node, "watching", "outage").await;
    node.admit_pod("tenant", &Guard::pod(true))
        .await
        .expect("the controller leaves a suspension alone");

    release.scale_controller(0).await;
    wasmgate(&node, "suspend --all --for 1s --reason brief")
        .await
        .success();
    doctor_finds(&node, "suspension", "still switched off").await;
    release.scale_controller(1).await;
    until_refused(&node, "tenant", &Guard::pod(true), NO_ANSWER).await;

    let record = node
        .get(&format!("{OURS}/configmaps/wasmgate-suspensions"))
        .await
        .unwrap();
    let record: Value = serde_json::from_str(text(&record["data"]["suspensions.json"])).unwrap();
    let all = record["suspensions"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(all.iter().map(|each| text(&each["reason"]))),
        ["drill", "short", "outage", "outage", "brief"]
    );
    assert!(
        all.iter()
            .all(|each| !text(&each["by"]).contains("unknown")),
        "{record}"
    );
}

async fn one_policy_of_a_shared_hook_is_skipped(node: &Node) {
    assert!(
        wasmgate(node, "suspend basline --reason typo")
            .await
            .failure()
            .contains("did you mean")
    );
    assert!(
        wasmgate(node, "suspend --all -n tenant --reason habit")
            .await
            .failure()
            .contains("runs in namespace wasmgate")
    );
    let said = wasmgate(node, "suspend baseline --for 1h --reason drill")
        .await
        .success();
    assert!(!said.contains("off with it"), "{said}");
    let pod = with(Guard::pod(true), json!({"apiVersion": "v1", "kind": "Pod"}));
    let created = node
        .try_kubectl(
            &["create", "-n", "tenant", "--dry-run=server", "-f", "-"],
            &pod.to_string(),
        )
        .await;
    assert!(
        created.code == Some(0) && created.stderr.contains("drill"),
        "{created:?}"
    );
    let labelled = with(
        Guard::pod(false),
        json!({"metadata": {"labels": {"bad": "yes"}}}),
    );
    assert!(
        node.admit_pod("tenant", &labelled)
            .await
            .unwrap_err()
            .to_string()
            .contains(DENIED)
    );
    until_condition(node, "baseline", "drill").await;

    wasmgate(node, "suspend baseline --for 5s --reason short")
        .await
        .success();
    until_refused(node, "tenant", &Guard::pod(true), DENIED).await;
}

async fn until_condition(node: &Node, policy: &str, words: &str) {
    eventually("the Suspended condition", PATIENCE, async || {
        let status = node.get(&format!("{POLICIES}/{policy}")).await?["status"].take();
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        ensure!(
            conditions
                .any(|each| each["type"] == "Suspended" && text(&each["message"]).contains(words)),
            "{status}"
        );
        Ok(())
    })
    .await;
}

/// It accepts connections, and never says a word.
async fn replace_the_server_with_one_that_hangs(node: &Node, release: &Release) {
    let service = node
        .get(&format!("{OURS}/services/policy-server-default"))
        .await
        .unwrap();
    let registry = node.image();
    let container = json!({
        "name": "mute",
        "image": format!("{}/busybox", registry.split('/').next().unwrap()),
        "command": ["/bin/nc", "-ll", "-p", "8443", "-e", "/bin/sleep", "1000"],
        "ports": [{"name": "https", "containerPort": 8443}],
    });
    let pod = json!({"metadata": {"name": "mute", "labels": service["spec"]["selector"]}, "spec": {"containers": [container]}});
    send(node, "POST", &format!("{OURS}/pods"), pod).await;
    send(node, "PATCH", SERVER, json!({"spec": {"replicas": 0}})).await;
    release.wait_for_server("default", 0).await;
    until_refused(
        node,
        "tenant",
        &Guard::pod(false),
        "context deadline exceeded",
    )
    .await;
}

async fn leaders_keep_their_leases(node: &Node) {
    let leases = |namespace| format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
    send(
        node,
        "POST",
        &leases("tenant"),
        json!({"metadata": {"name": "app"}}),
    )
    .await;
    send(
        node,
        "PATCH",
        &format!("{}/app", leases("tenant")),
        json!({"spec": {"holderIdentity": "a"}}),
    )
    .await;
    let ours = format!("{}/wasmgate-controller", leases("wasmgate"));
    let before = node.get(&ours).await.unwrap()["spec"].take();
    eventually("the controller to renew its lease", PATIENCE, async || {
        let now = node.get(&ours).await?["spec"].take();
        ensure!(
            now["renewTime"] != before["renewTime"]
                && now["holderIdentity"] == before["holderIdentity"]
        );
        Ok(())
    })
    .await;
}
