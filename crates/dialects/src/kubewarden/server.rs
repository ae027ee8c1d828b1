//! The PolicyServer kind.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, EnvVar, PodSecurityContext, SecurityContext, Toleration, TopologySpreadConstraint,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::read::{self, Metadata};
use super::{KubewardenKind, Opening, PolicyServerStatus};
use crate::Fault;

/// A set of pods that run policies.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "Kubernetes' own fields")]
pub struct PolicyServer {
    pub metadata: Metadata,
    pub spec: PolicyServerSpec,
    pub status: PolicyServerStatus,
}

impl PolicyServer {
    /// Reads a manifest, or a stored object.
    pub fn from_value(object: &Value) -> Result<Self, Fault> {
        Ok(Self {
            metadata: read::metadata(object)?,
            spec: read::spec(object, KubewardenKind::PolicyServer)?,
            status: read::status(object),
        })
    }

    /// What it opens to namespaced policies.
    pub fn opening(&self) -> Opening {
        Opening::new(&self.metadata.name, &self.spec)
    }

    /// The name of a server's Service, Deployment, ConfigMap and Secret.
    pub fn object_name(server: &str) -> String {
        format!("policy-server-{server}")
    }
}

// Parts that only pass through to the pod stay JSON; Kubernetes' types give them their schema.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[allow(missing_docs, reason = "docs would become part of the CRD")]
pub struct PolicyServerSpec {
    /// The container image. Wasmgate's own is used if this is unset or names Kubewarden's policy-server.
    pub image: Option<String>,
    /// The number of pods.
    #[schemars(range(min = 0), extend("x-default" = 1))]
    pub replicas: Option<i32>,
    /// Creates a PodDisruptionBudget with this minimum.
    #[schemars(with = "IntOrString")]
    pub min_available: Option<Value>,
    /// Creates a PodDisruptionBudget with this maximum.
    #[schemars(with = "IntOrString")]
    pub max_unavailable: Option<Value>,
    /// Annotations for the Deployment and its pods.
    pub annotations: BTreeMap<String, String>,
    /// Labels for the Deployment and its pods. The controller's own take priority.
    pub labels: BTreeMap<String, String>,
    /// Variables for the container. They override the controller's.
    #[schemars(with = "Vec<EnvVar>")]
    pub env: Vec<Value>,
    /// The identity with which policies read the cluster.
    pub service_account_name: Option<String>,
    /// A kubernetes.io/dockerconfigjson Secret with the credentials for pulling policy modules.
    pub image_pull_secret: Option<String>,
    /// Further credentials, for modules and for the images that policies look at.
    pub registry_credentials: RegistryCredentials,
    /// Registries that may be reached without trusted TLS.
    pub insecure_sources: Vec<String>,
    /// Further certificate authorities for each registry, as PEM.
    pub source_authorities: BTreeMap<String, Vec<String>>,
    /// A ConfigMap whose key verification-config says who must have signed each module.
    pub verification_config: Option<String>,
    /// A ConfigMap whose key sigstore-trust-config holds a Sigstore ClientTrustConfig.
    pub sigstore_trust_config: Option<String>,
    /// Each one replaces the restricted default as a whole.
    pub security_contexts: SecurityContexts,
    /// Where the pods may run.
    #[schemars(with = "Affinity")]
    pub affinity: Option<Value>,
    /// The taints that the pods tolerate.
    #[schemars(with = "Vec<Toleration>")]
    pub tolerations: Vec<Value>,
    /// The labels of the nodes on which the pods may run.
    pub node_selector: BTreeMap<String, String>,
    /// How the pods are spread. Unset means over nodes and zones where that is possible.
    #[schemars(with = "Vec<TopologySpreadConstraint>")]
    pub topology_spread_constraints: Option<Vec<Value>>,
    /// The pods' priority class.
    pub priority_class_name: Option<String>,
    /// The container's resource limits.
    #[schemars(with = "BTreeMap<String, IntOrString>")]
    pub limits: BTreeMap<String, Value>,
    /// The container's resource requests.
    #[schemars(with = "BTreeMap<String, IntOrString>")]
    pub requests: BTreeMap<String, Value>,
    /// The host calls open to namespaced policies. Unset means those that stay inside the server, and an empty list none.
    pub namespaced_policies_capabilities: Option<Vec<String>>,
    /// The namespaces whose policies may use this server, or *. Unset means all for the server named default, and none for any other.
    pub namespaced_policies_from: Option<Vec<String>>,
    /// The modules open to namespaced policies: addresses, which may end in /* or :*. Unset means the built-ins and Kubewarden's official policies.
    pub namespaced_policies_modules: Option<Vec<String>>,
    /// The pods' TLS port; 8443 if unset.
    #[schemars(range(min = 1, max = 65535))]
    pub webhook_port: Option<i32>,
    /// The pods' port for probes and metrics; 8081 if unset.
    #[schemars(range(min = 1, max = 65535))]
    pub readiness_probe_port: Option<i32>,
    /// The Service's port for metrics; 8080 if unset.
    #[schemars(range(min = 1, max = 65535))]
    pub metrics_port: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[allow(missing_docs, reason = "docs would become part of the CRD")]
pub struct RegistryCredentials {
    /// Pull Secrets in the server's namespace.
    pub secrets: Vec<String>,
    /// The namespaces, or *, whose Pods' own pull Secrets are used. The service account must be allowed to get Secrets and ServiceAccounts there.
    pub pod_pull_secrets_from: Vec<String>,
    /// Credential providers, as in the kubelet's CredentialProviderConfig.
    pub providers: Vec<CredentialProvider>,
    /// The Docker credential helper of each registry, by the NAME in docker-credential-NAME.
    pub helpers: BTreeMap<String, String>,
    /// The source of a volume that holds the providers' and helpers' programs, such as an image or a hostPath.
    #[schemars(with = "AnyObject")]
    pub programs: Option<Value>,
    /// An init container that copies those programs to /credential-programs, in place of a volume.
    pub installer: Option<Installer>,
}

// The schema of every kind of volume would double the CRD.
#[derive(JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
struct AnyObject {}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "the kubelet's own fields")]
pub struct CredentialProvider {
    #[schemars(regex(pattern = r"^[^/]+$"))]
    pub name: String,
    pub api_version: String,
    pub match_images: Vec<String>,
    #[schemars(regex(pattern = r"^([0-9]+h)?([0-9]+m)?[0-9]+s$|^([0-9]+h)?[0-9]+m$|^[0-9]+h$"))]
    pub default_cache_duration: String,
    #[serde(default)]
    pub args: Vec<String>,
    #[serde(default)]
    pub env: Vec<Variable>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[allow(missing_docs, reason = "Kubernetes' own fields")]
pub struct Variable {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[allow(missing_docs, reason = "Kubernetes' own fields")]
pub struct Installer {
    pub image: String,
    pub command: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
#[allow(missing_docs, reason = "docs would become part of the CRD")]
pub struct SecurityContexts {
    #[schemars(with = "SecurityContext")]
    pub container: Option<Value>,
    #[schemars(with = "PodSecurityContext")]
    pub pod: Option<Value>,
}
