//! A release under guard, and views of its certificates.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use wasmgate_tests::{Guard, Node, PATIENCE, Release, eventually};
use x509_parser::pem::Pem;

pub(super) const CA: &str = "wasmgate-ca";
pub(super) const SERVER: &str = "policy-server-default";
pub(super) const SCANNER: &str = "wasmgate-audit-scanner-cert";
const LEAVES: [&str; 3] = [SERVER, SCANNER, "wasmgate-controller-cert"];
const BASE_VALUES: [&str; 2] = ["policyServer.replicaCount=2", "certificates.settle=2s"];

pub(super) struct Installation {
    pub(super) release: Release,
    pub(super) guard: Guard,
    pub(super) node: Node,
}

impl Installation {
    pub(super) async fn start(values: &[&str]) -> Option<Self> {
        let node = Node::acquire().await?;
        let release = node.install(&[&BASE_VALUES, values].concat()).await;
        let guard = Guard::apply(&node).await;
        release.wait_for_server("default", 2).await;
        release.wait_for_policy(Guard::NAME).await;
        Some(Self {
            release,
            guard,
            node,
        })
    }

    pub(super) async fn upgrade(&self, values: &[&str]) {
        self.release.install(&[&BASE_VALUES, values].concat()).await;
    }

    /// The API path of something in the release's namespace, such as `secrets/NAME`.
    pub(super) fn path(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.release.namespace)
    }

    pub(super) async fn secret(&self, name: &str) -> anyhow::Result<Value> {
        self.node.get(&self.path(&format!("secrets/{name}"))).await
    }

    pub(super) async fn field(&self, name: &str, key: &str) -> anyhow::Result<String> {
        decode(&self.secret(name).await?["data"][key])
    }

    pub(super) async fn bundle(&self) -> String {
        self.field(CA, "ca.crt").await.unwrap()
    }

    pub(super) async fn patch(&self, rest: &str, patch: Value) {
        self.node
            .send("PATCH", &self.path(rest), &patch)
            .await
            .unwrap();
    }

    pub(super) async fn create(&self, collection: &str, object: Value) {
        self.node
            .send("POST", &self.path(collection), &object)
            .await
            .unwrap();
    }

    pub(super) async fn delete(&self, rest: &str) {
        self.node
            .send("DELETE", &self.path(rest), &json!({}))
            .await
            .unwrap();
    }

    /// Has the kubelet show a pod its Secret as it is now.
    pub(super) async fn refresh(&self, pod: &str) {
        let annotations = json!({"test/refresh": jiff::Timestamp::now().to_string()});
        self.patch(
            &format!("pods/{pod}"),
            json!({"metadata": {"annotations": annotations}}),
        )
        .await;
    }

    /// Each server pod's name and restart count.
    pub(super) async fn servers(&self) -> Vec<(String, Value)> {
        let pods = self.release.wait_for_server("default", 2).await;
        let facts = |pod: &Value| {
            let restarts = pod["status"]["containerStatuses"][0]["restartCount"].clone();
            (
                pod["metadata"]["name"].as_str().unwrap().to_owned(),
                restarts,
            )
        };
        pods.iter().map(facts).collect()
    }

    /// The notes of a Secret's Events with this reason.
    pub(super) async fn events(&self, secret: &str, reason: &str) -> Vec<String> {
        let query = format!("events?fieldSelector=involvedObject.name={secret},reason={reason}");
        let events = self.node.get(&self.path(&query)).await.unwrap();
        let events = events["items"].as_array().unwrap().iter();
        events
            .map(|event| event["message"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Each different `caBundle` among our validating hooks.
    pub(super) async fn hook_bundles(&self) -> anyhow::Result<BTreeSet<String>> {
        let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations\
                    ?labelSelector=app.kubernetes.io/managed-by=wasmgate-controller";
        let list = self.node.get(path).await?;
        let configurations = list["items"].as_array().into_iter().flatten();
        configurations
            .flat_map(|configuration| configuration["webhooks"].as_array().into_iter().flatten())
            .map(|hook| decode(&hook["clientConfig"]["caBundle"]))
            .collect()
    }

    /// Waits until one CA, which is not `old`, is all that is trusted and has signed every leaf.
    pub(super) async fn wait_until_at_rest(&self, old: Option<&str>) -> String {
        eventually("the certificates to come to rest", PATIENCE, async || {
            let bundle = self.field(CA, "ca.crt").await?;
            ensure!(count(&bundle) == 1, "{} CAs are trusted", count(&bundle));
            ensure!(Some(bundle.as_str()) != old, "the CA is the old one");
            ensure!(
                self.hook_bundles().await? == [bundle.clone()].into(),
                "a hook lags"
            );
            for name in LEAVES {
                ensure!(self.field(name, "ca.crt").await? == bundle, "{name} lags");
                verify(&self.field(name, "tls.crt").await?, &bundle).context(name)?;
            }
            Ok(bundle)
        })
        .await
    }
}

pub(super) fn count(bundle: &str) -> usize {
    bundle.matches("BEGIN CERTIFICATE").count()
}

pub(super) fn encode(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

pub(super) fn decode(field: &Value) -> anyhow::Result<String> {
    let bytes = BASE64_STANDARD.decode(field.as_str().context("the field is missing")?)?;
    Ok(String::from_utf8(bytes)?)
}

/// Checks a leaf against the first CA of a bundle.
pub(super) fn verify(leaf: &str, bundle: &str) -> anyhow::Result<()> {
    let first = |text: &str| {
        anyhow::Ok(
            Pem::iter_from_buffer(text.as_bytes())
                .next()
                .context("no PEM")??,
        )
    };
    let (leaf, ca) = (first(leaf)?, first(bundle)?);
    let (leaf, ca) = (leaf.parse_x509()?, ca.parse_x509()?);
    ensure!(leaf.validity().is_valid(), "it has expired");
    ensure!(leaf.subject_alternative_name()?.is_some(), "it has no SAN");
    Ok(leaf.verify_signature(Some(ca.public_key()))?)
}
