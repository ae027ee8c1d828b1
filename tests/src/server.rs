//! `wasmgate serve` on loopback.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::pki::write;
use crate::{Daemon, PATIENCE, binary, eventually, free_port, http_client};

/// A policy server with a folder of its own and no access to the user's cluster.
pub struct Server {
    pub daemon: Daemon,
    pub port: u16,
    pub probe_port: u16,
    scheme: &'static str,
    client: reqwest::Client,
    folder: TempDir,
}

impl Server {
    /// Serves the text of a `policies.yml` over plain HTTP, and waits until it is ready.
    pub async fn start(policies: &str) -> Self {
        Self::start_with(policies, |_| {}).await
    }

    /// Like [`Server::start`]; `configure` adds flags and variables. The harness passes its own
    /// settings as variables, so a flag overrides them.
    pub async fn start_with(policies: &str, configure: impl FnOnce(&mut Command)) -> Self {
        let mut server = Self::spawn(policies, configure);
        server.wait_until_ready().await;
        server
    }

    /// Starts it without waiting.
    pub fn spawn(policies: &str, configure: impl FnOnce(&mut Command)) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        write(&folder.path().join("policies.yml"), policies);
        let (port, probe_port) = (free_port(), free_port());
        let mut command = Command::new(binary());
        command
            .arg("serve")
            .current_dir(&folder)
            .env("KUBEWARDEN_BIND_ADDRESS", "127.0.0.1")
            .env("KUBEWARDEN_PORT", port.to_string())
            .env("KUBEWARDEN_READINESS_PROBE_PORT", probe_port.to_string())
            .env("KUBEWARDEN_IGNORE_KUBERNETES_CONNECTION_FAILURE", "true")
            .env("KUBECONFIG", folder.path().join("no-kubeconfig"))
            .env_remove("KUBERNETES_SERVICE_HOST");
        configure(&mut command);
        let tls = command
            .get_args()
            .any(|arg| arg.to_string_lossy().starts_with("--cert-file"));
        Self {
            daemon: Daemon::start(&mut command),
            port,
            probe_port,
            scheme: if tls { "https" } else { "http" },
            client: http_client().build().expect("an HTTP client"),
            folder,
        }
    }

    pub async fn wait_until_ready(&mut self) {
        let url = self.probe_url("/readiness");
        self.daemon.wait_for(&self.client, &url).await;
    }

    /// A server turns ready on baseline code, which it does not cache.
    pub async fn wait_until_optimized(&self) {
        eventually("the server to optimise its modules", PATIENCE, async || {
            let status = self.status().await?.to_string();
            anyhow::ensure!(!status.contains("\"optimizing\""), "{status}");
            Ok(())
        })
        .await;
    }

    /// Replaces the client behind [`Server::post`], with one that trusts the server's CA.
    pub fn use_client(&mut self, client: reqwest::Client) {
        self.client = client;
    }

    /// The server's working folder.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn policies_file(&self) -> PathBuf {
        self.folder().join("policies.yml")
    }

    /// Replaces `policies.yml` in one step.
    pub fn set_policies(&self, policies: &str) {
        let draft = self.folder().join("policies.draft");
        write(&draft, policies);
        std::fs::rename(draft, self.policies_file()).expect("a rename in our own folder");
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}://127.0.0.1:{}{path}", self.scheme, self.port)
    }

    pub fn probe_url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.probe_port)
    }

    /// Posts JSON and reads the JSON answer. Any status but a success is an error.
    pub async fn post(&self, path: &str, body: &Value) -> anyhow::Result<Value> {
        let response = self.client.post(self.url(path)).json(body).send().await?;
        let status = response.status();
        let text = response.text().await?;
        anyhow::ensure!(status.is_success(), "{path} answered {status}: {text}");
        Ok(serde_json::from_str(&text)?)
    }

    /// The `response` of the AdmissionReview that `/validate/{id}` answers with.
    pub async fn validate(&self, id: &str, review: &Value) -> Value {
        let answer = self.post(&format!("/validate/{id}"), review).await;
        answer.unwrap_or_else(|error| panic!("{error:#}"))["response"].take()
    }

    /// The text at a path of the probe port, such as `/metrics`.
    pub async fn probe(&self, path: &str) -> anyhow::Result<String> {
        let response = self.client.get(self.probe_url(path)).send().await?;
        Ok(response.error_for_status()?.text().await?)
    }

    pub async fn status(&self) -> anyhow::Result<Value> {
        Ok(serde_json::from_str(&self.probe("/status").await?)?)
    }

    pub fn log(&self) -> String {
        self.daemon.log()
    }
}
