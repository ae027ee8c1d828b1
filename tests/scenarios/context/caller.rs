//! A server with one policy that makes whatever host calls it is told to.

use std::process::Command;

use anyhow::{Context, bail};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use wasmgate_tests::Server;

pub(crate) struct Caller {
    pub(crate) server: Server,
    _module: NamedTempFile,
}

impl Caller {
    /// `entry` holds the policy's grants, and any other keys of its entry in `policies.yml`.
    pub(crate) async fn start(mut entry: Value, configure: impl FnOnce(&mut Command)) -> Self {
        let module = NamedTempFile::new().unwrap();
        std::fs::write(&module, wat::parse_str(include_str!("caller.wat")).unwrap()).unwrap();
        entry["module"] = format!("file://{}", module.path().display()).into();
        if entry["timeoutEvalSeconds"].is_null() {
            entry["timeoutEvalSeconds"] = 30.into();
        }
        Self {
            server: Server::start_with(&json!({"caller": entry}).to_string(), configure).await,
            _module: module,
        }
    }

    /// The host's reply. The error is the text that the guest was given.
    pub(crate) async fn call(&self, path: &str, payload: Value) -> anyhow::Result<Value> {
        self.send(&Self::request(path, &[payload])).await
    }

    /// A request that makes a call for each payload, and gives the last reply or the first error.
    pub(crate) fn request(path: &str, payloads: &[Value]) -> Value {
        let (namespace, operation) = path.split_once('/').unwrap();
        let mut bytes = Vec::new();
        for payload in payloads {
            let parts = [namespace, operation, &payload.to_string()];
            bytes.extend(
                parts
                    .iter()
                    .flat_map(|part| (part.len() as u32).to_le_bytes()),
            );
            bytes.extend(parts.concat().bytes());
        }
        let nibbles = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
        let letters: String = nibbles.map(|nibble| char::from(b'a' + nibble)).collect();
        json!({"request": format!("^{letters}")})
    }

    pub(crate) async fn send(&self, request: &Value) -> anyhow::Result<Value> {
        let answer = self.server.post("/validate_raw/caller", request).await?;
        let message = answer["response"]["status"]["message"].as_str();
        let message = message.filter(|_| answer["response"]["allowed"] == true);
        let message = message.with_context(|| format!("the policy failed: {answer}"))?;
        let pairs = message.as_bytes()[1..].chunks(2);
        let bytes: Vec<u8> = pairs
            .map(|pair| ((pair[0] - b'a') << 4) | (pair[1] - b'a'))
            .collect();
        if message.starts_with('-') {
            bail!("{}", String::from_utf8_lossy(&bytes));
        }
        Ok(serde_json::from_slice(&bytes)?)
    }
}

/// The names in a list, sorted.
pub(crate) fn names(list: &Value) -> Vec<String> {
    let items = list["items"].as_array().expect("a list").iter();
    let names = items.map(|item| {
        item["metadata"]["name"]
            .as_str()
            .expect("a name")
            .to_owned()
    });
    let mut names: Vec<_> = names.collect();
    names.sort();
    names
}
