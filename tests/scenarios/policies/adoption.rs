//! What the controller does with the objects that Kubewarden's left behind.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use wasmgate_tests::Cluster;

use super::fixtures::*;
use super::reconciling::{IMAGE, NAMESPACE};

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/gate/deployments";

fn finalized(manifest: Value) -> Value {
    with(
        manifest,
        json!({"metadata": {"finalizers": ["kubewarden.io/finalizer", "example.com/keep"]}}),
    )
}

fn old_server() -> Value {
    finalized(server(
        "old",
        json!({"image": "ghcr.io/kubewarden/policy-server:v1.36.0", "replicas": 1}),
    ))
}

fn old_policy() -> Value {
    finalized(policy("old", json!({"policyServer": "old"})))
}

fn half_deleted() -> Value {
    with(
        policy("half-deleted", json!({})),
        json!({"metadata": {"finalizers": ["kubewarden"]}}),
    )
}

/// Leaves a webhook configuration as Kubewarden makes them, and gives its path.
pub(super) async fn leave_webhook(
    cluster: &Cluster,
    namespace: &str,
    server: &str,
    policy: &str,
) -> String {
    let id = format!("clusterwide-{policy}");
    let configuration = json!({
        "metadata": {
            "name": id,
            "labels": {"app.kubernetes.io/part-of": "kubewarden"},
            "annotations": {"kubewardenPolicyName": policy, "kubewardenPolicyNamespace": ""},
        },
        "webhooks": [{
            "name": format!("{id}.kubewarden.admission"),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "rules": [rule("example.com", "widgets")],
            "clientConfig": {
                "service": {"namespace": namespace, "name": format!("policy-server-{server}"), "path": format!("/validate/{id}")},
                "caBundle": BASE64_STANDARD.encode(wasmgate_tests::Pki::new().ca_pem()),
            },
        }],
    });
    let collection = format!("{ADMISSION}/validatingwebhookconfigurations");
    cluster
        .send("POST", &collection, &configuration)
        .await
        .unwrap();
    format!("{collection}/{id}")
}

pub(super) async fn leave_kubewardens_objects(cluster: &Cluster) {
    for manifest in [old_server(), old_policy(), half_deleted()] {
        create(cluster, &manifest).await;
    }
    delete(cluster, &path(&half_deleted())).await;
    for policy in ["old", "long-gone"] {
        leave_webhook(cluster, NAMESPACE, "old", policy).await;
    }
    let app = json!({"app": "kubewarden-policy-server-old"});
    let deployment = json!({
        "metadata": {"name": "policy-server-old"},
        "spec": {
            "selector": {"matchLabels": app},
            "template": {
                "metadata": {"labels": with(app.clone(), json!({"kubewarden/config-version": "7"}))},
                "spec": {
                    "volumes": [{"name": "their-ca", "secret": {"secretName": "kubewarden-ca"}}],
                    "containers": [{
                        "name": "policy-server-old",
                        "image": "ghcr.io/kubewarden/policy-server:v1.36.0",
                        "env": [{"name": "KUBEWARDEN_CLIENT_CA_FILE", "value": "/ca/ca.crt"}],
                        "volumeMounts": [{"name": "their-ca", "mountPath": "/ca"}],
                    }],
                },
            },
        },
    });
    cluster
        .send("POST", DEPLOYMENTS, &deployment)
        .await
        .unwrap();
}

pub(super) async fn they_are_taken_over(cluster: &Cluster) {
    until_gone(cluster, &path(&half_deleted())).await;
    for manifest in [old_server(), old_policy()] {
        let only_others =
            |object: &Value| object["metadata"]["finalizers"] == json!(["example.com/keep"]);
        until(
            cluster,
            "their finalizer to go",
            &path(&manifest),
            only_others,
        )
        .await;
    }
    let says_so = |server: &Value| condition(server, "ImageReplaced")["status"] == "True";
    until(cluster, "word of the image", &path(&old_server()), says_so).await;

    let runs_ours = |deployment: &Value| {
        deployment["spec"]["template"]["spec"]["containers"][0]["image"] == IMAGE
    };
    let deployment = until(
        cluster,
        "our image",
        &format!("{DEPLOYMENTS}/policy-server-old"),
        runs_ours,
    )
    .await;
    let template = deployment["spec"]["template"].to_string();
    for leftover in ["their-ca", "/ca/ca.crt", "config-version"] {
        assert!(!template.contains(leftover), "{template}");
    }

    let webhooks = format!("{ADMISSION}/validatingwebhookconfigurations");
    until_gone(cluster, &format!("{webhooks}/clusterwide-long-gone")).await;
    // No replica serves the policy here, so its hook has to stay, trusting both CAs.
    until(
        cluster,
        "both CAs",
        &format!("{webhooks}/clusterwide-old"),
        |configuration| {
            let bundle = configuration["webhooks"][0]["clientConfig"]["caBundle"]
                .as_str()
                .unwrap();
            String::from_utf8(BASE64_STANDARD.decode(bundle).unwrap())
                .unwrap()
                .matches("BEGIN CERTIFICATE")
                .count()
                == 2
        },
    )
    .await;
}
