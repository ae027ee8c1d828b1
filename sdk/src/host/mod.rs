//! Calls to the host: the cluster, registries, signatures, DNS, certificates and the log.
//!
//! Each function names the entry of `hostCapabilities` that it needs. In native unit tests the
//! calls are answered by a `testing::FakeHost`.

pub mod crypto;
pub mod kubernetes;
pub mod log;
pub mod net;
pub mod oci;
pub mod sigstore;

use serde::Serialize;

#[cfg(target_family = "wasm")]
use crate::guest::wapc::host_call;
#[cfg(not(target_family = "wasm"))]
use crate::testing::fake_host::host_call;
use crate::{Document, Error, Json, Result};

/// Makes any host call, such as `call("oci", "v1/manifest_digest", br#""nginx""#)`.
pub fn call(namespace: &str, operation: &str, payload: &[u8]) -> Result<Vec<u8>> {
    host_call(namespace, operation, payload)
}

fn ask(namespace: &str, operation: &str, request: &impl Serialize) -> Result<Document> {
    let reply = call(namespace, operation, &serde_json::to_vec(request)?)?;
    Document::parse(String::from_utf8(reply)?)
}

fn required_text(reply: Json<'_>, key: &str) -> Result<String> {
    match reply.get(key).text() {
        "" => Err(Error::new(format!("the host's reply has no {key}"))),
        text => Ok(text.to_owned()),
    }
}
