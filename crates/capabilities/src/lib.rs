//! Answers the host calls of policies: cluster context, registries, DNS and certificates.
//!
//! A guest's call comes in through the runtime's [`HostCalls`], and JSON or a [`HostError`] goes
//! out. Start at [`Capabilities`]: it decodes the call (`call`), checks the policy's grants, and
//! hands it to `kubernetes`, `oci`, `dns` or `crypto`. [`Recorder`] and [`Replayer`] put a file in
//! between.

#![warn(missing_docs)]

mod call;
mod crypto;
mod dns;
mod inventory;
mod kubernetes;
mod memo;
mod oci;
mod recording;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use serde_json::Value;
use wasmgate_cluster::access::{Right, Rights};
use wasmgate_kubernetes::review::Request;
use wasmgate_policy::capability::{ContextResource, Grants};
use wasmgate_policy::host::HostError;
use wasmgate_runtime::{HostCall, HostCalls, Inventory, InventoryLayout};
use wasmgate_shares::Holder;

use crate::call::DecodedCall;
use crate::kubernetes::Kubernetes;
pub use crate::kubernetes::{Given, GivenKind};
use crate::oci::Query;
pub use crate::recording::{Recorder, RecordingError, Replayer};

/// What the calls may reach, and the bounds on the cache.
pub struct Options {
    /// Where the `kubernetes` calls and Rego's inventory get their objects.
    pub objects: ObjectSource,
    /// Without one, the `oci` calls fail.
    pub registry: Option<wasmgate_registry::Client>,
    /// The namespaces, or `*`, whose Pods' own pull Secrets the `oci` calls use. Only a server has this.
    pub pod_pull_secrets_from: Option<BTreeSet<String>>,
    /// How long the cluster cache keeps answering after its last contact with the API server.
    pub max_staleness: Duration,
    /// A kind whose objects take more memory is not cached, and a larger list is refused.
    pub max_bytes_per_kind: usize,
}

/// What stands for the cluster.
pub enum ObjectSource {
    /// Nothing, so every lookup fails.
    None,
    /// A real one, through a cache.
    Live(wasmgate_cluster::Client),
    /// Objects from files.
    Given(Given),
}

impl Default for Options {
    fn default() -> Self {
        Self {
            objects: ObjectSource::None,
            registry: None,
            pod_pull_secrets_from: None,
            max_staleness: Duration::from_secs(30),
            max_bytes_per_kind: 256 << 20,
        }
    }
}

/// Makes no connection until a policy asks for something.
pub struct Capabilities {
    kubernetes: Kubernetes,
    registries: oci::Registries,
    resolver: dns::Resolver,
}

impl Capabilities {
    /// Watches will run on the current tokio runtime, if there is one.
    pub fn new(mut options: Options) -> Self {
        Self {
            registries: oci::Registries::new(options.registry.take()),
            kubernetes: Kubernetes::new(options),
            resolver: dns::Resolver::new(),
        }
    }

    /// What it takes to read this kind. Nothing, if no cluster is known to have it.
    pub async fn rights_to_read(&self, resource: &ContextResource) -> Rights {
        let Some(live) = &self.kubernetes.live else {
            return Rights::new();
        };
        let kind = live.discover(&resource.api_version, &resource.kind).await;
        kind.map(|kind| Right::reading(&kind.group, &kind.plural))
            .unwrap_or_default()
    }

    /// Whether the cluster is known not to serve this kind.
    pub async fn lacks_kind(&self, resource: &ContextResource) -> bool {
        let Some(live) = &self.kubernetes.live else {
            return false;
        };
        let kind = live.discover(&resource.api_version, &resource.kind).await;
        matches!(kind, Err(HostError::Invalid(_)))
    }

    /// Those of `needed`, and of the rights that a call was refused for of late, that we lack.
    pub async fn missing_rights(
        &self,
        mut needed: Rights,
    ) -> Result<Rights, wasmgate_cluster::Error> {
        let Some(live) = &self.kubernetes.live else {
            return Ok(Rights::new());
        };
        needed.extend(live.api.refusals.recent());
        live.api.client.missing_rights(&needed).await
    }

    /// Completes when the API server has answered some call with 403.
    pub async fn refusal(&self) {
        match &self.kubernetes.live {
            Some(live) => live.api.refusals.bell.notified().await,
            None => std::future::pending().await,
        }
    }

    /// The reply as JSON, or the cause of the failure.
    async fn answer(
        &self,
        call: DecodedCall,
        request: Option<&Request>,
        deadline: Option<Instant>,
        holder: Holder,
    ) -> Result<String, HostError> {
        let cluster = &self.kubernetes;
        let registry = |query| {
            Box::pin(
                self.registries
                    .ask(query, cluster.pull_secrets(request), deadline, holder),
            )
        };
        match call {
            DecodedCall::KubernetesListResourceNamespace(list)
            | DecodedCall::KubernetesListResourceAll(list) => cluster.list(&list).await,
            DecodedCall::KubernetesGetResource(get) => cluster.get(&get).await,
            DecodedCall::KubernetesCanI(review) => Ok(cluster.can_i(&review).await?.to_string()),
            DecodedCall::KubernetesGetSchema(question) => cluster.schema(&question).await,
            DecodedCall::KubernetesGetResourcePluralName { api_version, kind } => {
                Ok(Value::from(cluster.plural(&api_version, &kind).await?).to_string())
            }
            DecodedCall::OciManifestDigest { image } => registry(Query::Digest(image)).await,
            DecodedCall::OciManifest { image } => registry(Query::Manifest(image)).await,
            DecodedCall::OciManifestAndConfig { image } => {
                registry(Query::ManifestAndConfig(image)).await
            }
            DecodedCall::Verify(verify) => registry(Query::Verify(verify)).await,
            DecodedCall::DnsLookupHost { host } => self.resolver.lookup(&host, holder).await,
            DecodedCall::CryptoIsCertificateTrusted { request } => {
                let reply = crypto::is_trusted(&request, jiff::Timestamp::now());
                Ok(reply.map_err(invalid)?.to_string())
            }
        }
    }
}

impl HostCalls for Capabilities {
    fn call<'a>(&'a self, call: HostCall<'a>) -> BoxFuture<'a, Result<Vec<u8>, HostError>> {
        Box::pin(async move {
            reply(
                self.answer(admit(call)?, call.request, call.deadline, call.holder)
                    .await,
            )
        })
    }

    fn inventory_version(&self, grants: &Grants) -> Option<u64> {
        inventory::version(&self.kubernetes, grants)
    }

    fn inventory<'a>(
        &'a self,
        grants: &'a Grants,
        layout: InventoryLayout,
        known: Option<u64>,
    ) -> BoxFuture<'a, Result<Option<Inventory>, HostError>> {
        Box::pin(inventory::current(&self.kubernetes, grants, layout, known))
    }
}

/// Decodes a call, and refuses one for a kind that the policy has not been granted.
fn admit(call: HostCall<'_>) -> Result<DecodedCall, HostError> {
    let decoded =
        DecodedCall::decode(call.namespace, call.operation, call.payload).map_err(invalid)?;
    if let Some((api_version, kind)) = decoded.kind_read()
        && !call.grants.allows_resource(api_version, kind)
    {
        let asked = format!("{api_version}/{kind}");
        let asked = wasmgate_kubernetes::text::shorten(&asked, 400);
        tracing::warn!(kind = ?asked, "a policy asked for a kind outside its contextAwareResources");
        return Err(HostError::NotGranted(format!(
            "Policy has not been granted access to Kubernetes {asked} resources. \
             The violation has been reported."
        )));
    }
    Ok(decoded)
}

/// Words the answer as Kubewarden does, since policies match on its failures.
fn reply(answer: Result<String, HostError>) -> Result<Vec<u8>, HostError> {
    use HostError::{Invalid, NotFound, NotGranted, Unavailable};
    answer.map(String::into_bytes).map_err(|mut error| {
        if let NotFound(text) | NotGranted(text) | Invalid(text) | Unavailable(text) = &mut error {
            text.insert_str(0, "Callback evaluation failure: ");
        }
        error
    })
}

fn invalid(cause: impl ToString) -> HostError {
    HostError::Invalid(cause.to_string())
}

fn unavailable(cause: impl ToString) -> HostError {
    HostError::Unavailable(cause.to_string())
}
