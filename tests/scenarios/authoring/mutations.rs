//! The mutating built-ins behind a real API server, which has to accept what they make.

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use wasmgate_tests::{ApiServer, PATIENCE, Pki, Server, eventually, repository};

use super::read_yaml;

const MUTATORS: [&str; 3] = ["container-resources", "inject-env", "secure-defaults"];
const PODS: &str = "/api/v1/namespaces/shop/pods";

const POLICIES: &str = "
container-resources:
  module: builtin://container-resources
  allowedToMutate: true
  settings: {memory: {defaultLimit: 64Mi, maxLimit: 1Gi}}
inject-env:
  module: builtin://inject-env
  allowedToMutate: true
  hostCapabilities: [kubernetes/get_resource]
  contextAwareResources: [{apiVersion: v1, kind: ServiceAccount}]
  settings:
    whenAnnotation: example.com/role
    env: [{name: ROLE, fromAnnotation: example.com/role}]
    token: {audience: sts, mountPath: /identity}
secure-defaults:
  module: builtin://secure-defaults
  allowedToMutate: true
";

/// Kubernetes' own admission plugin holds the mutated Pods to the restricted level.
const NAMESPACE: &str = "
apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {pod-security.kubernetes.io/enforce: restricted}}
";

#[tokio::test]
async fn a_bare_pod_and_its_debug_container_come_out_restricted_and_with_an_identity() {
    let Some(api) = ApiServer::start().await else {
        return;
    };
    let pki = Pki::new();
    let server = serve(&api, &pki).await;
    api.apply(NAMESPACE).await;
    api.apply(&webhooks(&server, &pki).to_string()).await;
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": {
        "serviceAccountName": "web",
        "containers": [{"name": "app", "image": "app"}],
    }});
    eventually("a refusal for the missing account", PATIENCE, async || {
        let refusal = format!("{:?}", api.admit_pod("shop", &pod).await);
        ensure!(
            refusal.contains("cannot read ServiceAccount shop/web"),
            "{refusal}"
        );
        Ok(())
    })
    .await;

    // The Pod follows its account at once, as in one `kubectl apply`.
    let account =
        json!({"metadata": {"name": "web", "annotations": {"example.com/role": "reader"}}});
    let accounts = "/api/v1/namespaces/shop/serviceaccounts";
    api.send("POST", accounts, &account).await.unwrap();
    let created = api.send("POST", PODS, &pod).await.unwrap();
    let role = json!([{"name": "ROLE", "value": "reader"}]);
    let app = &created["spec"]["containers"][0];
    assert_eq!(app["env"], role);
    assert_eq!(app["resources"]["requests"]["memory"], "64Mi");
    assert_eq!(created["spec"]["volumes"].as_array().unwrap().len(), 1);

    let debug = json!({"spec": {"ephemeralContainers": [{"name": "debug", "image": "shell"}]}});
    let subresource = format!("{PODS}/web/ephemeralcontainers");
    let debugged = api.send("PATCH", &subresource, &debug).await.unwrap();
    let debug = &debugged["spec"]["ephemeralContainers"][0];
    assert_eq!(debug["env"], role);
    assert_eq!(debug["volumeMounts"][0]["mountPath"], "/identity");

    let mut larger = app.clone();
    larger["resources"]["limits"]["memory"] = "2Gi".into();
    let resize = json!({"spec": {"containers": [larger]}});
    let refusal = api
        .send("PATCH", &format!("{PODS}/web/resize"), &resize)
        .await;
    let refusal = format!("{refusal:?}");
    assert!(
        refusal.contains("2Gi is above the maximum of 1Gi"),
        "{refusal}"
    );
}

async fn serve(api: &ApiServer, pki: &Pki) -> Server {
    let leaf = pki.localhost();
    Server::start_with(POLICIES, |command| {
        command.env("KUBECONFIG", api.kubeconfig());
        command.arg("--cert-file").arg(&leaf.cert_file);
        command.arg("--key-file").arg(&leaf.key_file);
    })
    .await
}

/// A hook for each policy, with the rules of its metadata, run again after the others' changes.
fn webhooks(server: &Server, pki: &Pki) -> Value {
    let hook = |name: &str| {
        let metadata = read_yaml(&repository().join(format!("policies/{name}/metadata.yml")));
        json!({
            "name": format!("{name}.example.com"),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "reinvocationPolicy": "IfNeeded",
            "rules": metadata["rules"],
            "clientConfig": {
                "url": server.url(&format!("/validate/{name}")),
                "caBundle": BASE64_STANDARD.encode(pki.ca_pem()),
            },
        })
    };
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "built-ins"},
        "webhooks": MUTATORS.map(hook),
    })
}
