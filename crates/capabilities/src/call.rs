//! A host call, decoded from what a guest sent or from a recording.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wasmgate_kubernetes::kinds::kind_or_plural;
use wasmgate_policy::host::HostError;

use crate::crypto::CertificateQuery;
use crate::oci::{Signers, Verify};

/// Variant and field names are the tags and keys of a recording, so they cannot change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum DecodedCall {
    OciManifestDigest {
        image: String,
    },
    OciManifest {
        image: String,
    },
    OciManifestAndConfig {
        image: String,
    },
    #[serde(rename = "DNSLookupHost")]
    DnsLookupHost {
        host: String,
    },
    KubernetesListResourceNamespace(List),
    KubernetesListResourceAll(List),
    KubernetesGetResource(Get),
    KubernetesGetResourcePluralName {
        api_version: String,
        kind: String,
    },
    KubernetesCanI(Box<CanI>),
    KubernetesGetSchema(GetSchema),
    CryptoIsCertificateTrusted {
        request: CertificateQuery,
    },
    /// Its `type` is the tag.
    #[serde(skip)]
    Verify(Box<Verify>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct List {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) namespace: Option<String>,
    pub(crate) label_selector: Option<String>,
    pub(crate) field_selector: Option<String>,
    pub(crate) field_masks: Option<BTreeSet<String>>,
    /// Our addition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) having: Option<Having>,
}

/// A hint that the guest wants only the objects that have one of `values` at `path`. The reply may
/// hold others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Having {
    pub(crate) path: String,
    pub(crate) values: Vec<String>,
}

impl List {
    /// Of labels, and of fields. An empty one selects everything.
    pub(crate) fn selectors(&self) -> [&str; 2] {
        [&self.label_selector, &self.field_selector].map(|text| text.as_deref().unwrap_or_default())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Get {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) name: String,
    pub(crate) namespace: Option<String>,
    #[serde(default)]
    pub(crate) disable_cache: bool,
    pub(crate) field_masks: Option<BTreeSet<String>>,
}

impl Get {
    /// Policies match on this text.
    pub(crate) fn not_found(&self) -> HostError {
        HostError::NotFound(format!(
            "Cannot find {}/{} named '{}' inside of namespace '{:?}'",
            self.api_version, self.kind, self.name, self.namespace
        ))
    }
}

/// Our addition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GetSchema {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    /// Otherwise a schema that nobody has is null.
    #[serde(default)]
    pub(crate) required: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CanI {
    #[serde(alias = "subject_access_review")]
    pub(crate) request: AccessReview,
    #[serde(default)]
    pub(crate) disable_cache: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AccessReview {
    groups: Option<Vec<String>>,
    // The Go SDK spells it in camel case.
    #[serde(alias = "resourceAttributes", skip_serializing_if = "Option::is_none")]
    resource_attributes: Option<ResourceAttributes>,
    user: String,
    // The rest are our additions, for CEL's `authorizer`.
    #[serde(skip_serializing_if = "Option::is_none")]
    non_resource_attributes: Option<NonResourceAttributes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    uid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra: Option<BTreeMap<String, Vec<String>>>,
}

impl AccessReview {
    /// The `spec` of a SubjectAccessReview.
    pub(crate) fn spec(&self) -> Value {
        let selector = |raw: &Option<String>| {
            let raw = raw.as_ref().filter(|raw| !raw.is_empty());
            raw.map(|raw| json!({ "rawSelector": raw }))
        };
        let resource = self.resource_attributes.as_ref().map(|attributes| {
            json!({
                "group": attributes.group,
                "version": attributes.version,
                "resource": attributes.resource,
                "subresource": attributes.subresource,
                "namespace": attributes.namespace,
                "name": attributes.name,
                "verb": attributes.verb,
                "fieldSelector": selector(&attributes.field_selector),
                "labelSelector": selector(&attributes.label_selector),
            })
        });
        json!({
            "user": self.user,
            "groups": self.groups,
            "uid": self.uid,
            "extra": self.extra,
            "resourceAttributes": resource,
            "nonResourceAttributes": self.non_resource_attributes,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct NonResourceAttributes {
    path: String,
    verb: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct ResourceAttributes {
    group: Option<String>,
    name: Option<String>,
    namespace: Option<String>,
    resource: String,
    subresource: Option<String>,
    verb: String,
    version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    field_selector: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    label_selector: Option<String>,
}

impl DecodedCall {
    /// The error is the text that the guest receives.
    pub(crate) fn decode(namespace: &str, operation: &str, payload: &[u8]) -> Result<Self, String> {
        let call = match (namespace, operation) {
            ("kubernetes", "list_resources_by_namespace") => {
                parse(payload).and_then(|list: List| match list.namespace {
                    Some(_) => Ok(Self::KubernetesListResourceNamespace(list)),
                    None => Err("missing field `namespace`".to_owned()),
                })
            }
            ("kubernetes", "list_resources_all") => parse(payload).map(|list| {
                Self::KubernetesListResourceAll(List {
                    namespace: None,
                    ..list
                })
            }),
            ("kubernetes", "get_resource") => parse(payload).map(Self::KubernetesGetResource),
            ("kubernetes", "can_i") => parse(payload).map(Self::KubernetesCanI),
            ("kubernetes", "get_schema") => parse(payload).map(Self::KubernetesGetSchema),
            ("oci", "v1/manifest_digest") => {
                parse(payload).map(|image| Self::OciManifestDigest { image })
            }
            ("oci", "v1/oci_manifest") => parse(payload).map(|image| Self::OciManifest { image }),
            ("oci", "v1/oci_manifest_config") => {
                parse(payload).map(|image| Self::OciManifestAndConfig { image })
            }
            ("oci", "v1/verify") => {
                parse(payload)
                    .and_then(Verify::from_tagged)
                    .and_then(|verify| match verify.signers {
                        Signers::Keys { .. } | Signers::Keyless { .. } => Ok(signature(verify)),
                        _ => Err("this kind of verification needs oci/v2/verify".to_owned()),
                    })
            }
            ("oci", "v2/verify") => parse(payload).map(signature),
            ("oci", "v1/verify_attestations") => {
                parse(payload).and_then(|verify: Verify| match verify.predicate_type {
                    Some(_) => Ok(Self::Verify(verify.into())),
                    None => Err("missing field `predicate_type`".to_owned()),
                })
            }
            ("net", "v1/dns_lookup_host") => {
                parse(payload).map(|host| Self::DnsLookupHost { host })
            }
            ("crypto", "v1/is_certificate_trusted") => {
                parse(payload).map(|request| Self::CryptoIsCertificateTrusted { request })
            }
            ("kubernetes" | "oci" | "net" | "crypto", _) => {
                return Err(format!("unknown operation: {operation}"));
            }
            _ => return Err(format!("unknown namespace: {namespace}")),
        };
        let mut call =
            call.map_err(|cause| format!("invalid request for {namespace}/{operation}: {cause}"))?;
        if let Self::KubernetesListResourceNamespace(List {
            api_version, kind, ..
        })
        | Self::KubernetesListResourceAll(List {
            api_version, kind, ..
        })
        | Self::KubernetesGetResource(Get {
            api_version, kind, ..
        }) = &mut call
            && kind.starts_with(char::is_lowercase)
        {
            *kind = kind_or_plural(api_version, kind).to_owned();
        }
        Ok(call)
    }

    /// As `kwctl` would record it, which knows no hints.
    pub(crate) fn without_hint(mut self) -> Self {
        if let Self::KubernetesListResourceNamespace(list) | Self::KubernetesListResourceAll(list) =
            &mut self
        {
            list.having = None;
        }
        self
    }

    /// The `apiVersion` and `kind` that the policy must have been granted.
    pub(crate) fn kind_read(&self) -> Option<(&str, &str)> {
        match self {
            Self::KubernetesListResourceNamespace(list) | Self::KubernetesListResourceAll(list) => {
                Some((&list.api_version, &list.kind))
            }
            Self::KubernetesGetResource(get) => Some((&get.api_version, &get.kind)),
            _ => None,
        }
    }
}

fn parse<T: DeserializeOwned>(payload: &[u8]) -> Result<T, String> {
    serde_json::from_slice(payload).map_err(|plain| {
        // Tracking the path costs time, so only a failure pays for it.
        let mut reader = serde_json::Deserializer::from_slice(payload);
        match serde_path_to_error::deserialize::<_, T>(&mut reader) {
            Err(error) => error.to_string(),
            Ok(_) => plain.to_string(),
        }
    })
}

/// Statements need a grant of their own.
fn signature(mut verify: Verify) -> DecodedCall {
    verify.predicate_type = None;
    DecodedCall::Verify(verify.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(path: &str, payload: Value) -> Result<DecodedCall, String> {
        let (namespace, operation) = path.split_once('/').unwrap();
        DecodedCall::decode(namespace, operation, payload.to_string().as_bytes())
    }

    #[test]
    fn both_versions_of_verify_are_one_call() {
        let first = json!({"SigstorePubKeyVerify": {"image": "a", "pub_keys": ["k"]}});
        let second = json!({"type": "SigstorePubKeyVerify", "image": "a", "pub_keys": ["k"]});
        assert_eq!(
            decode("oci/v1/verify", first).unwrap(),
            decode("oci/v2/verify", second).unwrap()
        );
    }

    #[test]
    fn both_sdks_spellings_of_an_access_review_are_read() {
        let review = |key: &str| {
            let attributes = json!({"verb": "get", "resource": "pods"});
            let payload = json!({"subject_access_review": {"user": "u", key: attributes}});
            decode("kubernetes/can_i", payload).unwrap()
        };
        assert_eq!(review("resource_attributes"), review("resourceAttributes"));
    }

    #[test]
    fn errors_name_what_is_wrong() {
        let error = |path, payload| decode(path, payload).unwrap_err();
        assert_eq!(error("db/get", json!({})), "unknown namespace: db");
        assert_eq!(error("oci/v9/x", json!({})), "unknown operation: v9/x");
        let pod = json!({"api_version": "v1", "kind": "Pod", "name": 7});
        assert!(error("kubernetes/get_resource", pod.clone()).contains("name: invalid type"));
        assert!(error("kubernetes/list_resources_by_namespace", pod).contains("`namespace`"));
    }
}
