//! A user's machine: an empty home folder, our binary and the usual tools.

use std::path::PathBuf;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;
use wasmgate_policy::metadata::Metadata;
use wasmgate_tests::{Output, Pki, Registry, RegistryOptions, binary, free_port, require, run};

pub(super) const BARE_MODULE: &[u8] = b"\0asm\x01\0\0\0";
pub(super) const WASM_LAYER: &str = "application/vnd.wasm.content.layer.v1+wasm";
pub(super) const USER: &str = "ci";
pub(super) const PASSWORD: &str = "s3cret:with colon";
const CAUSES: [&str; 4] = [
    "no signature",
    "signed by someone else",
    "registry unreachable",
    "not authorised",
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Format {
    Legacy,
    Bundle,
}

pub(super) const FORMATS: [Format; 2] = [Format::Legacy, Format::Bundle];

pub(super) struct UserHome {
    folder: TempDir,
    /// Nothing listens there, which keeps every program off the internet.
    dead_proxy: String,
}

impl UserHome {
    pub(super) fn new() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            dead_proxy: format!("http://127.0.0.1:{}", free_port()),
        }
    }

    /// Logged in to a registry that demands a password and has a private CA.
    pub(super) async fn with_private_registry() -> Option<(Self, Registry)> {
        let pki = Pki::new();
        let options = RegistryOptions {
            tls: Some(&pki),
            auth: Some((USER, PASSWORD)),
        };
        let registry = Registry::start_with(options)
            .await
            .filter(|_| has_tools())?;
        let home = Self::new();
        home.write("ca.crt", pki.ca_pem());
        home.set_sources(&json!({"source_authorities": {registry.host(): [{"type": "Data", "data": pki.ca_pem()}]}}));
        home.log_in(registry.host(), PASSWORD);
        Some((home, registry))
    }

    pub(super) async fn with_open_registry() -> Option<(Self, Registry)> {
        let registry = Registry::start().await.filter(|_| has_tools())?;
        let home = Self::new();
        home.set_sources(&json!({"insecure_sources": [registry.host()]}));
        Some((home, registry))
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(super) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub(super) fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub(super) fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    pub(super) fn set_sources(&self, sources: &Value) {
        self.write(".config/kubewarden/sources.yaml", sources.to_string());
    }

    pub(super) fn log_in(&self, host: &str, password: &str) {
        let auth = BASE64_STANDARD.encode(format!("{USER}:{password}"));
        self.write(
            ".docker/config.json",
            json!({"auths": {host: {"auth": auth}}}).to_string(),
        );
    }

    pub(super) fn command(&self, program: impl AsRef<std::ffi::OsStr>, line: &str) -> Command {
        let path = format!(
            "{}:{}",
            self.path("bin").display(),
            std::env::var("PATH").unwrap()
        );
        let mut command = Command::new(program);
        command
            .args(line.split_whitespace())
            .current_dir(&self.folder)
            .env_clear();
        command
            .env("HOME", self.folder.path())
            .env("PATH", path)
            .env("COSIGN_PASSWORD", "");
        command
            .env("HTTPS_PROXY", &self.dead_proxy)
            .env("NO_PROXY", "127.0.0.1");
        command
    }

    /// Runs our binary with the words of `line` as its arguments.
    pub(super) async fn wasmgate(&self, line: &str) -> Output {
        run(self.command(binary(), line), "").await
    }

    /// Runs `oras`, `cosign` or `crane`, which must succeed.
    pub(super) async fn tool(&self, line: &str) -> String {
        self.try_tool(line).await.success().trim().to_owned()
    }

    pub(super) async fn try_tool(&self, line: &str) -> Output {
        let (program, arguments) = line.split_once(' ').unwrap();
        let mut command = self.command(program, arguments);
        if self.path("signature-repository").exists() {
            command.env("COSIGN_REPOSITORY", self.text("signature-repository"));
        }
        if self.path("ca.crt").exists() {
            command.env("SSL_CERT_FILE", self.path("ca.crt"));
        } else if program == "oras" {
            command.arg("--plain-http");
        }
        run(command, "").await
    }

    /// Pushes a module of its own as `image`, and gives the manifest's digest.
    pub(super) async fn push(&self, image: &str) -> String {
        self.write("pushed.wasm", module(image));
        let printed = self
            .wasmgate(&format!("push pushed.wasm {image}"))
            .await
            .success();
        printed.trim().rsplit('@').next().unwrap().to_owned()
    }

    /// Publishes `REPOSITORY:index` over tags that are named after their architecture.
    pub(super) async fn push_index(&self, repository: &str, architectures: &[&str]) {
        let mut entries = Vec::new();
        for architecture in architectures {
            let descriptor =
                format!("oras manifest fetch --descriptor {repository}:{architecture}");
            let mut entry: Value = self.tool(&descriptor).await.parse().unwrap();
            entry["platform"] = json!({"os": "linux", "architecture": architecture});
            entries.push(entry);
        }
        let kind = "application/vnd.oci.image.index.v1+json";
        self.write(
            "index.json",
            json!({"schemaVersion": 2, "mediaType": kind, "manifests": entries}).to_string(),
        );
        self.tool(&format!("oras manifest push {repository}:index index.json"))
            .await;
    }

    /// Signs with `KEY.key`, which is made on first use, as is `KEY.pub`.
    pub(super) async fn sign(&self, key: &str, format: Format, rest: &str) {
        self.make_key(key).await;
        let offline = "--use-signing-config=false --tlog-upload=false";
        let bundle = format == Format::Bundle;
        self.tool(&format!(
            "cosign sign --key {key}.key {offline} --new-bundle-format={bundle} {rest}"
        ))
        .await;
    }

    /// The same for an attestation.
    pub(super) async fn attest(
        &self,
        key: &str,
        format: Format,
        kind: &str,
        predicate: &Value,
        image: &str,
    ) {
        self.make_key(key).await;
        self.write("predicate.json", predicate.to_string());
        let offline = "--use-signing-config=false --tlog-upload=false";
        let bundle = format == Format::Bundle;
        self.tool(&format!("cosign attest --key {key}.key {offline} --new-bundle-format={bundle} --type {kind} --predicate predicate.json {image}")).await;
    }

    pub(super) async fn make_key(&self, key: &str) {
        if !self.path(&format!("{key}.key")).exists() {
            self.tool(&format!(
                "cosign generate-key-pair --output-key-prefix {key}"
            ))
            .await;
        }
    }
}

fn has_tools() -> bool {
    ["oras", "cosign", "crane"].into_iter().all(require)
}

/// An annotated module that differs from those with another description.
pub(super) fn module(description: &str) -> Vec<u8> {
    let metadata = json!({
        "protocolVersion": "v1",
        "mutating": true,
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        "contextAwareResources": [{"apiVersion": "v1", "kind": "Namespace"}],
        "annotations": {
            "io.kubewarden.policy.title": "demo",
            "io.kubewarden.policy.description": description,
            "io.kubewarden.policy.severity": "high",
            "io.kubewarden.policy.source": " https://example.com/demo ",
            "io.kubewarden.policy.usage": "First line\n\u{1b}[2JSecond line",
            "dev.wasmgate.settings-schema": r#"{"type":"object"}"#,
        },
    });
    serde_json::from_value::<Metadata>(metadata)
        .unwrap()
        .embed(BARE_MODULE)
        .unwrap()
}

pub(super) fn sha256(bytes: &[u8]) -> Vec<u8> {
    aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes)
        .as_ref()
        .to_vec()
}

pub(super) fn yaml(text: &str) -> Value {
    wasmgate_kubernetes::yaml::single(text.as_bytes())
        .unwrap()
        .unwrap()
        .value
}

/// The command failed with this text, and with no cause that the text does not name.
#[track_caller]
pub(super) fn assert_fails(output: Output, expected: &str) {
    assert_eq!(output.code, Some(1), "{output:?}");
    assert!(
        output.stderr.contains(expected),
        "expected {expected:?}: {output:?}"
    );
    for cause in CAUSES {
        assert_eq!(
            output.stderr.contains(cause),
            expected.contains(cause),
            "{cause:?}: {output:?}"
        );
    }
    assert!(!output.stderr.contains(PASSWORD), "{output:?}");
}

/// Changes one byte of a blob in the registry's storage.
pub(super) fn tamper(registry: &Registry, digest: &str) {
    let digits = digest.trim_start_matches("sha256:");
    let path = registry.storage().join(format!(
        "docker/registry/v2/blobs/sha256/{}/{digits}/data",
        &digits[..2]
    ));
    let mut bytes = std::fs::read(&path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    std::fs::write(path, bytes).unwrap();
}
