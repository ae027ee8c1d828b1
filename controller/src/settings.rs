//! What an installation tells the controller.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use crate::ca;

pub struct Settings {
    /// Where the controller and the policy servers run.
    pub namespace: String,
    /// Our name in the lease, or `None` to lead without an election.
    pub election_identity: Option<String>,
    /// The Service in front of the controller's own webhook.
    pub webhook_service: String,
    pub webhook_address: SocketAddr,
    pub probe_address: SocketAddr,
    pub metrics_address: Option<SocketAddr>,
    /// Namespaces that no policy sees.
    pub exempt_namespaces: BTreeSet<String>,
    /// A ConfigMap of manifests to keep applied.
    pub defaults_config_map: Option<String>,
    pub certificates: ca::Options,
    pub servers: ServerSettings,
}

/// What all policy servers have in common.
#[derive(Clone, Debug, Default)]
pub struct ServerSettings {
    pub image: String,
    pub image_pull_policy: Option<String>,
    pub image_pull_secrets: Vec<String>,
    pub host_network: bool,
    /// Admit everything in our own namespace without running a policy.
    pub accept_own_namespace: bool,
    /// A ConfigMap with the issuer of the API server's client certificate. It turns mTLS on.
    pub client_ca_config_map: Option<String>,
    /// The Service port for metrics, where a PolicyServer names none.
    pub metrics_port: u16,
    pub telemetry: Telemetry,
}

#[derive(Clone, Debug, Default)]
pub struct Telemetry {
    pub metrics: bool,
    pub tracing: bool,
    /// Export to a collector that the OpenTelemetry operator adds to each pod.
    pub sidecar: bool,
    /// The controller's own `OTEL_EXPORTER_OTLP_*` variables.
    pub exporter_variables: BTreeMap<String, String>,
    pub certificate_secret: Option<String>,
    pub client_certificate_secret: Option<String>,
}

impl Settings {
    /// The namespaces in which a namespaced policy would see nothing.
    pub(crate) fn closed_namespaces(&self) -> BTreeSet<String> {
        self.exempt_namespaces
            .iter()
            .chain([&self.namespace])
            .cloned()
            .collect()
    }
}
