//! The objects that run a PolicyServer.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use wasmgate_dialects::kubewarden::PolicyServer;
use wasmgate_kubernetes::matching::Selector;

use super::Hosts;
use crate::ServerSettings;
use crate::names::{
    COMPONENT, MANAGED_BY, PART_OF, PRODUCT, SERVER_LABEL, TLS_PORT_NAME, WORKLOAD_MANAGER,
    fingerprint, meta, owned_by, service_host,
};
use crate::pods::{USUAL_TLS_PORT, named_port};
use crate::subset::without_nulls;

pub(super) const SOURCES_KEY: &str = "sources.yml";
pub(super) const PROVIDERS_KEY: &str = "credential-providers.json";
pub(super) const HELPERS_KEY: &str = "credential-helpers.json";
const INSTANCE: &str = "app.kubernetes.io/instance";
/// Where the OpenTelemetry sidecar serves what it has collected.
const SIDECAR_METRICS_PORT: i32 = 8080;
/// Asks the OpenTelemetry operator for that sidecar.
pub(crate) const SIDECAR_ANNOTATION: &str = "sidecar.opentelemetry.io/inject";

pub(crate) struct Workload<'a> {
    pub server: &'a PolicyServer,
    pub namespace: &'a str,
    pub settings: &'a ServerSettings,
    pub hosts: Hosts,
}

/// What is to become of a server's PodDisruptionBudget.
#[derive(Debug, PartialEq)]
pub(crate) enum Budget {
    Wanted(Value),
    Unwanted,
    /// It stays as it is until the nodes have been counted.
    Undecided,
}

impl Workload<'_> {
    pub(crate) fn name(&self) -> String {
        PolicyServer::object_name(&self.server.metadata.name)
    }

    /// The name in the server's certificate.
    pub(crate) fn host(&self) -> String {
        service_host(&self.name(), self.namespace)
    }

    /// The one that has the server's own name also says how to reach registries.
    pub(crate) fn config_map(&self, name: &str, mut data: Value) -> Value {
        if name == self.name() {
            data[SOURCES_KEY] = json!(self.sources().unwrap_or_else(|| "{}".to_owned()));
            for (key, content) in self.credential_files() {
                data[key] = json!(content);
            }
        }
        json!({"metadata": self.metadata(name, self.labels()), "data": data})
    }

    fn credential_files(&self) -> impl Iterator<Item = (&'static str, String)> {
        let given = &self.server.spec.registry_credentials;
        let providers = (!given.providers.is_empty())
            .then(|| (PROVIDERS_KEY, json!({"providers": given.providers})));
        let helpers = (!given.helpers.is_empty())
            .then(|| (HELPERS_KEY, json!({"credHelpers": given.helpers})));
        providers
            .into_iter()
            .chain(helpers)
            .map(|(key, content)| (key, content.to_string()))
    }

    pub(super) fn sources(&self) -> Option<String> {
        let spec = &self.server.spec;
        let as_data = |pem| json!({"type": "Data", "data": pem});
        let authorities: BTreeMap<_, Vec<_>> = spec
            .source_authorities
            .iter()
            .map(|(host, pems)| (host, pems.iter().map(as_data).collect()))
            .collect();
        (!spec.insecure_sources.is_empty() || !authorities.is_empty())
            .then(|| json!({"insecure_sources": spec.insecure_sources, "source_authorities": authorities}).to_string())
    }

    pub(crate) fn service(&self, pods: &[Arc<Value>]) -> Value {
        // By name, old and new pods both get traffic while the number changes. Kubewarden's have none.
        let target = match pods.iter().all(|pod| named_port(pod).is_some()) {
            true => json!(TLS_PORT_NAME),
            false => json!(self.tls_port()),
        };
        let telemetry = &self.settings.telemetry;
        let metrics_target = match telemetry.metrics && self.has_sidecar() {
            true => SIDECAR_METRICS_PORT,
            false => self.probe_port(),
        };
        let usual_port = self.settings.metrics_port.into();
        let metrics_port = self.server.spec.metrics_port.unwrap_or(usual_port);
        json!({
            "metadata": self.metadata(&self.name(), self.labels()),
            "spec": {
                "selector": {INSTANCE: self.name(), PART_OF: PRODUCT},
                "ipFamilyPolicy": "PreferDualStack",
                "ports": [
                    {"name": "policy-server", "protocol": "TCP", "port": 443, "targetPort": target},
                    {"name": "metrics", "protocol": "TCP", "port": metrics_port, "targetPort": metrics_target},
                ],
            },
        })
    }

    /// The budget that the spec asks for. Failing that, one replica may be away at a time, unless
    /// that could block a drain for good. `existing` are all the budgets in our namespace.
    pub(crate) fn disruption_budget(&self, existing: &[Arc<Value>]) -> Budget {
        let spec = &self.server.spec;
        let max_unavailable = match (&spec.min_available, &spec.max_unavailable, self.hosts) {
            (None, None, _) if self.replicas() < 2 => return Budget::Unwanted,
            // Kubernetes evicts no pod that has two budgets.
            (None, None, _) if self.has_foreign_budget(existing) => return Budget::Unwanted,
            (None, None, Hosts::None | Hosts::One) => return Budget::Unwanted,
            (None, None, Hosts::Uncounted) => return Budget::Undecided,
            (None, None, Hosts::Several) => json!(1),
            (_, asked, _) => json!(asked),
        };
        Budget::Wanted(without_nulls(json!({
            "metadata": self.metadata(&self.name(), self.labels()),
            "spec": {
                "minAvailable": spec.min_available,
                "maxUnavailable": max_unavailable,
                // A pod that serves nothing is no reason to hold up a drain.
                "unhealthyPodEvictionPolicy": "AlwaysAllow",
                "selector": {"matchLabels": {
                    INSTANCE: self.name(),
                    PART_OF: PRODUCT,
                    SERVER_LABEL: self.server.metadata.name,
                }},
            },
        })))
    }

    fn has_foreign_budget(&self, existing: &[Arc<Value>]) -> bool {
        let mut foreign = existing.iter().filter(|it| meta(it, "name") != self.name());
        foreign.any(|budget| {
            let selector =
                serde_json::from_value::<Option<Selector>>(budget["spec"]["selector"].clone());
            selector
                .ok()
                .flatten()
                .is_some_and(|it| it.matches(&self.pod_labels()))
        })
    }

    /// On the host's network a node has room for one, and a second that waits would stall rollouts.
    pub(super) fn replicas(&self) -> i32 {
        let asked = self.server.spec.replicas.unwrap_or(1);
        match self.settings.host_network && self.hosts == Hosts::One {
            true => asked.min(1),
            false => asked,
        }
    }

    /// Nothing in it depends on a policy, so no change of policy restarts a pod.
    pub(crate) fn deployment(&self) -> Value {
        let spec = &self.server.spec;
        let mut metadata = self.metadata(&self.name(), self.deployment_labels());
        metadata["annotations"] = json!(spec.annotations);

        let mut annotations = spec.annotations.clone();
        if self.has_sidecar() {
            annotations.insert(SIDECAR_ANNOTATION.into(), "true".into());
        }
        if let Some(sources) = self.sources() {
            annotations.insert("wasmgate.dev/sources".to_owned(), fingerprint(&sources));
        }
        let credential_files = String::from_iter(self.credential_files().map(|it| it.1));
        if !credential_files.is_empty() {
            annotations.insert(
                "wasmgate.dev/credentials".to_owned(),
                fingerprint(&credential_files),
            );
        }
        let rolling_update = match self.settings.host_network {
            // A second pod could not have the node's ports while the first holds them.
            true => json!({"maxUnavailable": 1, "maxSurge": 0}),
            // An old pod goes only once a new one serves, and can meanwhile hand it modules.
            false => json!({"maxUnavailable": 0, "maxSurge": "25%"}),
        };
        without_nulls(json!({
            "metadata": metadata,
            "spec": {
                "replicas": self.replicas(),
                "selector": self.selector(),
                "strategy": {"type": "RollingUpdate", "rollingUpdate": rolling_update},
                "template": {"metadata": {"labels": self.pod_labels(), "annotations": annotations}, "spec": self.pod()},
            },
        }))
    }

    pub(super) fn has_sidecar(&self) -> bool {
        let telemetry = &self.settings.telemetry;
        telemetry.sidecar && (telemetry.metrics || telemetry.tracing) && !self.settings.host_network
    }

    pub(super) fn tls_port(&self) -> i32 {
        (self.server.spec.webhook_port).unwrap_or(USUAL_TLS_PORT.into())
    }

    pub(super) fn probe_port(&self) -> i32 {
        self.server.spec.readiness_probe_port.unwrap_or(8081)
    }

    /// A selector cannot change, so this is Kubewarden's wherever that one fits in a label.
    fn app_label(&self) -> String {
        let label = format!("{PRODUCT}-{}", self.name());
        match label.len() <= 63 {
            true => label,
            false => self.name(),
        }
    }

    pub(super) fn selector(&self) -> Value {
        json!({"matchLabels": {"app": self.app_label()}})
    }

    fn pod_labels(&self) -> BTreeMap<String, String> {
        let mut labels = self.deployment_labels();
        labels.insert("app".to_owned(), self.app_label());
        labels
    }

    fn deployment_labels(&self) -> BTreeMap<String, String> {
        let mut labels = self.server.spec.labels.clone();
        labels.extend(self.labels());
        labels
    }

    fn labels(&self) -> BTreeMap<String, String> {
        [
            (COMPONENT, "policy-server"),
            (INSTANCE, &self.name()),
            (PART_OF, PRODUCT),
            (MANAGED_BY, WORKLOAD_MANAGER),
            (SERVER_LABEL, &self.server.metadata.name),
        ]
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .into()
    }

    fn metadata(&self, name: &str, labels: BTreeMap<String, String>) -> Value {
        json!({
            "name": name,
            "namespace": self.namespace,
            "labels": labels,
            "ownerReferences": owned_by(&self.server.metadata),
        })
    }
}
