//! Answers for registries, from the images in a test's context.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use serde_json::{Value, json};
use wasmgate_kubernetes::object::text;
use wasmgate_policy::host::HostError;
use wasmgate_runtime::{HostCall, HostCalls};

pub(super) struct WithImages {
    pub(super) images: Vec<Value>,
    pub(super) host: Arc<dyn HostCalls>,
}

impl HostCalls for WithImages {
    fn call<'a>(&'a self, call: HostCall<'a>) -> BoxFuture<'a, Result<Vec<u8>, HostError>> {
        let name: Value = serde_json::from_slice(call.payload).unwrap_or_default();
        // Signatures are only ever in a registry, and so is the digest that they are for.
        let is_pinning = call.operation == "v1/manifest_digest"
            && ["oci/v2/verify", "oci/v1/verify_attestations"]
                .iter()
                .any(|it| call.grants.capabilities.allows(it));
        if call.namespace != "oci" || call.operation.contains("verify") || is_pinning {
            return self.host.call(call);
        }
        let reply = self.images.iter().find(|it| it["image"] == name).map(|image| match call.operation {
            "v1/oci_manifest" => image.get("imageIndex").unwrap_or(&image["manifest"]).clone(),
            _ => json!({"digest": text(&image["digest"]), "manifest": image["manifest"], "config": image["config"]}),
        });
        let absent = || HostError::NotFound(format!("the test's context has no image {name}"));
        ready(reply.map(|it| it.to_string().into()).ok_or_else(absent)).boxed()
    }
}
