//! A real OCI registry on loopback.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use tempfile::TempDir;

use crate::pki::write;
use crate::{Daemon, Pki, free_port, http_client, require, run};

#[derive(Default, Clone, Copy)]
pub struct RegistryOptions<'a> {
    /// Serve TLS with a leaf of this CA.
    pub tls: Option<&'a Pki>,
    /// Demand this user name and password.
    pub auth: Option<(&'a str, &'a str)>,
}

/// The distribution registry, with empty storage.
pub struct Registry {
    pub daemon: Daemon,
    command: Command,
    host: String,
    url: String,
    client: reqwest::Client,
    folder: TempDir,
}

impl Registry {
    /// Plain HTTP, open to all.
    pub async fn start() -> Option<Self> {
        Self::start_with(RegistryOptions::default()).await
    }

    pub async fn start_with(options: RegistryOptions<'_>) -> Option<Self> {
        if !require("docker-registry") || (options.auth.is_some() && !require("htpasswd")) {
            return None;
        }
        let folder = TempDir::new().expect("a temporary folder");
        let host = format!("127.0.0.1:{}", free_port());
        let mut config = json!({
            "version": "0.1",
            "log": {"level": "error"},
            "storage": {
                "filesystem": {"rootdirectory": folder.path().join("storage")},
                "delete": {"enabled": true},
            },
            "http": {"addr": host},
        });
        let (mut scheme, mut client) = ("http", http_client());
        if let Some(pki) = options.tls {
            let leaf = pki.localhost();
            config["http"]["tls"] = json!({"certificate": leaf.cert_file, "key": leaf.key_file});
            (scheme, client) = ("https", pki.client());
        }
        if let Some((user, password)) = options.auth {
            let mut htpasswd = Command::new("htpasswd");
            htpasswd.args(["-niB", user]);
            let path = folder.path().join("htpasswd");
            write(&path, &run(htpasswd, password).await.success());
            config["auth"] = json!({"htpasswd": {"realm": "test", "path": path}});
            let basic = BASE64_STANDARD.encode(format!("{user}:{password}"));
            let value = format!("Basic {basic}").parse().expect("base64 is ASCII");
            client = client
                .default_headers([(http::header::AUTHORIZATION, value)].into_iter().collect());
        }
        let path = folder.path().join("config.yml");
        write(&path, &config.to_string());
        let mut command = Command::new("docker-registry");
        command.arg("serve").arg(path);
        let mut this = Self {
            daemon: Daemon::start(&mut command),
            command,
            url: format!("{scheme}://{host}"),
            host,
            client: client.build().expect("an HTTP client"),
            folder,
        };
        this.wait_until_ready().await;
        Some(this)
    }

    /// `127.0.0.1:PORT`.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Where the registry keeps its blobs.
    pub fn storage(&self) -> std::path::PathBuf {
        self.folder.path().join("storage")
    }

    /// Pushes a module as `NAME:TAG`, and gives its `registry://` address.
    pub async fn push_module(&self, reference: &str, module: &[u8]) -> String {
        push_module(&self.client, &self.url, reference, module).await;
        format!("registry://{}/{reference}", self.host)
    }

    pub fn stop(&mut self) {
        self.daemon.kill();
    }

    /// Starts it again, with the same address and content.
    pub async fn restart(&mut self) {
        self.stop();
        self.daemon = Daemon::start(&mut self.command);
        self.wait_until_ready().await;
    }

    async fn wait_until_ready(&mut self) {
        let url = format!("{}/v2/", self.url);
        self.daemon.wait_for(&self.client, &url).await;
    }
}

/// Speaks the protocol itself, so that a fixture does not depend on the code under test.
pub(crate) async fn push_module(client: &reqwest::Client, url: &str, reference: &str, wasm: &[u8]) {
    const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
    let (name, tag) = reference.split_once(':').unwrap_or((reference, "latest"));
    let upload = async |media_type: &str, blob: &[u8]| {
        let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, blob);
        let digest = format!("sha256:{}", hex::encode(hash));
        let begin = client.post(format!("{url}/v2/{name}/blobs/uploads/"));
        let begun = begin.send().await?.error_for_status()?;
        let mut place = begun.url().join(begun.headers()["location"].to_str()?)?;
        place.query_pairs_mut().append_pair("digest", &digest);
        let finish = client.put(place).body(blob.to_vec());
        finish.send().await?.error_for_status()?;
        anyhow::Ok(json!({"mediaType": media_type, "digest": digest, "size": blob.len()}))
    };
    let push = async {
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": upload("application/vnd.wasm.config.v1+json", b"{}").await?,
            "layers": [upload("application/vnd.wasm.content.layer.v1+wasm", wasm).await?],
        });
        let request = client
            .put(format!("{url}/v2/{name}/manifests/{tag}"))
            .header("content-type", MANIFEST)
            .body(manifest.to_string());
        anyhow::Ok(request.send().await?.error_for_status()?)
    };
    if let Err(error) = push.await {
        panic!("cannot push {reference} to {url}: {error:#}");
    }
}
