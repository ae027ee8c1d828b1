//! What a policy may ask of the host.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// Every host capability that needs a grant, as `namespace/operation`.
pub const PATHS: [&str; 12] = [
    "oci/v1/verify",
    "oci/v1/manifest_digest",
    "oci/v1/oci_manifest",
    "oci/v1/oci_manifest_config",
    "oci/v1/verify_attestations",
    "oci/v2/verify",
    "net/v1/dns_lookup_host",
    "crypto/v1/is_certificate_trusted",
    "kubernetes/list_resources_by_namespace",
    "kubernetes/list_resources_all",
    "kubernetes/get_resource",
    "kubernetes/can_i",
];

/// The call that tells what somebody may do.
pub const CAN_I: &str = "kubernetes/can_i";

/// The one call that needs no grant. Every user of a cluster may read its schemas.
pub const GET_SCHEMA: &str = "kubernetes/get_schema";

/// A kind of object that a policy may look up.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "Kubernetes' own fields")]
pub struct ContextResource {
    pub api_version: String,
    pub kind: String,
}

impl ContextResource {
    /// As a kind: all those that are given in place of a cluster's. Beside it, the other kinds of an
    /// inventory are alternatives, of which one must be given. No real cluster has it.
    pub const ALL_GIVEN: &str = "*";

    /// The kind of this name and `apiVersion`. A custom resource may be given by its plural.
    pub fn new(api_version: &str, kind: &str) -> Self {
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
        }
    }
}

/// A checked list of `hostCapabilities` patterns. The default grants nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Option<Vec<String>>")]
pub struct HostCapabilities(BTreeSet<String>);

/// A pattern that covers no capability.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error(
    "{0:?} is not a host capability; use `*`, a prefix such as `oci/*`, or a path such as `kubernetes/get_resource`"
)]
pub struct UnknownCapability(String);

impl HostCapabilities {
    /// Grants every capability.
    pub fn all() -> Self {
        Self(BTreeSet::from(["*".to_owned()]))
    }

    /// Grants the calls that are answered without leaving the process.
    pub fn in_process() -> Self {
        Self(BTreeSet::from(["crypto/*".to_owned()]))
    }

    /// Fails at the first pattern that covers nothing.
    pub fn parse<S: AsRef<str>>(
        patterns: impl IntoIterator<Item = S>,
    ) -> Result<Self, UnknownCapability> {
        let checked = patterns.into_iter().map(|pattern| {
            let pattern = pattern.as_ref().trim();
            let known = PATHS.iter().chain(&["tracing/log"]);
            if known.into_iter().any(|path| covers(pattern, path)) {
                Ok(pattern.to_owned())
            } else {
                Err(UnknownCapability(pattern.to_owned()))
            }
        });
        checked.collect::<Result<_, _>>().map(Self)
    }

    /// Whether one of [`PATHS`] is granted.
    pub fn allows(&self, path: &str) -> bool {
        self.0.iter().any(|pattern| covers(pattern, path))
    }

    /// Whether nothing is granted.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What both lists grant.
    pub fn intersection(&self, other: &Self) -> Self {
        // Patterns nest like folders, so two of them overlap only where one covers the other.
        let ours = self.0.iter().filter(|pattern| other.allows(pattern));
        let theirs = other.0.iter().filter(|pattern| self.allows(pattern));
        Self(ours.chain(theirs).cloned().collect())
    }
}

impl TryFrom<Option<Vec<String>>> for HostCapabilities {
    type Error = UnknownCapability;

    fn try_from(patterns: Option<Vec<String>>) -> Result<Self, Self::Error> {
        Self::parse(patterns.unwrap_or_default())
    }
}

fn covers(pattern: &str, path: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => (prefix.is_empty() || prefix.ends_with('/')) && path.starts_with(prefix),
        None => pattern == path,
    }
}

/// Everything that one policy, or one member of a group, has been granted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Grants {
    /// The calls that it may make.
    pub capabilities: HostCapabilities,
    /// The kinds that it may look up.
    pub resources: BTreeSet<ContextResource>,
}

impl Grants {
    /// Whether it may look up this kind.
    pub fn allows_resource(&self, api_version: &str, kind: &str) -> bool {
        self.resources
            .iter()
            .any(|granted| granted.api_version == api_version && granted.kind == kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_grant_by_whole_segments() {
        let granted = HostCapabilities::parse([" oci/v1/* ", "kubernetes/can_i"]).unwrap();
        assert!(granted.allows("oci/v1/verify") && granted.allows("kubernetes/can_i"));
        assert!(!granted.allows("oci/v2/verify") && !granted.allows("kubernetes/get_resource"));
        assert!(!HostCapabilities::default().allows("oci/v1/verify"));
    }

    #[test]
    fn malformed_patterns_are_errors() {
        for pattern in ["", "oci", "oci*", "oci/v3/*", "*/verify", "oci/v1/ver*"] {
            assert!(HostCapabilities::parse([pattern]).is_err(), "{pattern:?}");
        }
    }

    #[test]
    fn an_intersection_grants_what_both_do() {
        let a = HostCapabilities::parse(["oci/*", "kubernetes/can_i"]).unwrap();
        let b = HostCapabilities::parse(["oci/v1/*", "kubernetes/*", "net/*"]).unwrap();
        for (a, b) in [(&a, &b), (&a, &HostCapabilities::all())] {
            for path in PATHS {
                let both = a.allows(path) && b.allows(path);
                assert_eq!(a.intersection(b).allows(path), both, "{path}");
            }
        }
    }
}
