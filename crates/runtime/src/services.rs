//! What the runtime needs from outside: modules, and answers to guests' host calls.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use wasmgate_kubernetes::review::Request;
use wasmgate_policy::capability::Grants;
use wasmgate_policy::host::HostError;
use wasmgate_shares::Holder;

/// What a load is given, and its program keeps.
#[derive(Clone)]
pub struct Services {
    /// Asked once for each module, at load.
    pub modules: Arc<dyn ModuleSource>,
    /// Asked whenever the guest calls out.
    pub host: Arc<dyn HostCalls>,
}

/// Gives the bytes of a module by its URI.
pub trait ModuleSource: Send + Sync {
    /// The module at `uri`. A `digest` (`sha256:HEX` of its bytes) says which content is wanted.
    fn fetch<'a>(
        &'a self,
        uri: &'a str,
        digest: Option<&'a str>,
        holder: Holder,
    ) -> BoxFuture<'a, Result<Bytes, String>>;
}

/// A guest's call, whose binding and path the runtime has already checked against its grants.
#[derive(Debug, Clone, Copy)]
pub struct HostCall<'a> {
    /// Such as `kubernetes` or `oci`.
    pub namespace: &'a str,
    /// Such as `get_resource` or `v1/manifest_digest`.
    pub operation: &'a str,
    /// The request, as the guest's own JSON.
    pub payload: &'a [u8],
    /// The host must still check the kind that is asked for against these.
    pub grants: &'a Grants,
    /// What the guest is judging.
    pub request: Option<&'a Request>,
    /// When the evaluation will be given up.
    pub deadline: Option<std::time::Instant>,
    /// Whose share the call takes from.
    pub holder: Holder,
}

/// Answers guests' calls. The futures may be dropped at any point, when the evaluation's deadline
/// passes, and may be polled from different threads. They must not block.
pub trait HostCalls: Send + Sync {
    /// The reply, or a failure whose text the guest is given.
    fn call<'a>(&'a self, call: HostCall<'a>) -> BoxFuture<'a, Result<Vec<u8>, HostError>>;

    /// Where the guest's log goes in place of ours, whatever its level.
    fn log(&self) -> Option<&dyn GuestLog> {
        None
    }

    /// The version that [`Self::inventory`] would give, if that is known without any work.
    fn inventory_version(&self, _grants: &Grants) -> Option<u64> {
        None
    }

    /// Every object of the kinds in `grants`, for a Rego policy. `None` if nothing has changed
    /// since the inventory whose version is `known`.
    fn inventory<'a>(
        &'a self,
        _grants: &'a Grants,
        _layout: InventoryLayout,
        _known: Option<u64>,
    ) -> BoxFuture<'a, Result<Option<Inventory>, HostError>> {
        let cause = "this host has no cluster to list objects from";
        Box::pin(async { Err(HostError::Unavailable(cause.into())) })
    }
}

/// Takes what a guest prints.
pub trait GuestLog {
    /// One line, which is bounded and has no control characters.
    fn write(&self, level: tracing::Level, line: &str);
}

/// Where a Rego policy expects the cluster's objects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InventoryLayout {
    /// The value of `data.kubernetes`.
    Opa,
    /// The value of `data.inventory`.
    Gatekeeper,
}

/// The objects that a Rego policy may see.
#[derive(Debug, Clone)]
pub struct Inventory {
    /// Differs whenever the objects do.
    pub version: u64,
    /// Each object's JSON, by the keys that lead to it. No path is the start of another.
    pub objects: std::collections::BTreeMap<Vec<String>, Arc<str>>,
    /// Kinds that the policy may look for by name, and that nobody has given.
    pub lacking: Vec<String>,
}
