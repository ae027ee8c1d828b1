//! What a PolicyServer opens to namespaced policies: itself, modules and host calls.

use std::collections::BTreeSet;

use serde_json::json;
use wasmgate_kubernetes::text::shorten;
use wasmgate_policy::Policy;
use wasmgate_policy::address::Location;
use wasmgate_policy::capability::{CAN_I, HostCapabilities, PATHS};

use super::PolicyServerSpec;
use crate::{DEFAULT_SERVER, Fault, Severity};

const BUILTIN: &str = "builtin://";
const USUAL_MODULES: [&str; 2] = ["builtin://*", "ghcr.io/kubewarden/policies/*"];

/// The part of a PolicyServer's spec that is about namespaced policies, with its defaults.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Opening {
    /// The host calls that they may make.
    pub capabilities: HostCapabilities,
    server: String,
    namespaces: Vec<String>,
    modules: Vec<String>,
}

impl Opening {
    /// That of the server with this name and spec.
    pub fn new(server: &str, spec: &PolicyServerSpec) -> Self {
        let capabilities = match &spec.namespaced_policies_capabilities {
            None => HostCapabilities::in_process(),
            Some(patterns) => {
                // A pattern that the schema never saw grants nothing, and takes nothing from the others.
                let is_known = |pattern: &&String| HostCapabilities::parse([pattern]).is_ok();
                HostCapabilities::parse(patterns.iter().filter(is_known)).unwrap_or_default()
            }
        };
        let usual_namespaces = || Vec::from_iter((server == DEFAULT_SERVER).then(|| "*".into()));
        Self {
            capabilities,
            server: server.to_owned(),
            namespaces: (spec.namespaced_policies_from.clone()).unwrap_or_else(usual_namespaces),
            modules: (spec.namespaced_policies_modules.clone())
                .unwrap_or_else(|| USUAL_MODULES.map(String::from).into()),
        }
    }

    /// For a server that is not at hand: the defaults, were it open to every namespace.
    pub fn assumed(server: &str) -> Self {
        Self {
            namespaces: vec!["*".into()],
            ..Self::new(server, &PolicyServerSpec::default())
        }
    }

    /// Each thing that a policy asks for and that is not open to it.
    pub fn faults(&self, policy: &Policy) -> Vec<Fault> {
        let Some(namespace) = policy.namespace() else {
            return Vec::new();
        };
        let (server, mut found) = (&self.server, Vec::new());
        if !(self.namespaces.iter()).any(|open| open == "*" || open == namespace) {
            let cause = format!(
                "PolicyServer {server} is not open to namespace {namespace}; an admin can add it to namespacedPoliciesFrom"
            );
            found.push(Fault::new("spec.policyServer", cause));
        }
        for (member, spec) in policy.program.modules() {
            if !(self.modules.iter()).any(|pattern| opens(pattern, &spec.module)) {
                let field = match member {
                    "" => "spec.module".to_owned(),
                    _ => format!("spec.policies.{member}.module"),
                };
                let cause = format!(
                    "PolicyServer {server} opens only {} to namespaced policies; an admin can add to namespacedPoliciesModules",
                    shorten(&json!(self.modules).to_string(), 300)
                );
                found.push(Fault::new(field, cause).with(Severity::InvalidInCluster));
            }
        }
        for (index, condition) in policy.matching.matcher.conditions.iter().enumerate() {
            if !self.capabilities.allows(CAN_I) && condition.may_ask_authorizer() {
                let cause = format!(
                    "it cannot apply, as `authorizer` needs {CAN_I} in the namespacedPoliciesCapabilities of PolicyServer {server}"
                );
                found.push(Fault::new(format!("spec.matchConditions[{index}]"), cause));
            }
        }
        found
    }

    /// For a policy's author: the host calls that it makes, or may make, and that will fail.
    pub fn withheld_calls(&self, policy: &Policy) -> Option<String> {
        policy.namespace()?;
        let (mut calls, mut verb) = (BTreeSet::new(), "may need");
        for (_, spec) in policy.program.modules() {
            let asks = || spec.settings.as_str().contains("authorizer");
            let used: &[&str] = match spec.module.strip_prefix(BUILTIN) {
                Some("verify-images") if spec.settings.as_str().contains("predicateType") => {
                    &["oci/v1/verify_attestations", "oci/v2/verify"]
                }
                Some("verify-images") => &["oci/v2/verify"],
                Some("cel") if asks() => &[CAN_I],
                Some("kyverno") => &Vec::from_iter(
                    PATHS
                        .into_iter()
                        .filter(|it| spec.host_capabilities.allows(it)),
                ),
                Some(_) => &[],
                None => &PATHS,
            };
            // No namespaced policy may look objects up, whatever calls it has.
            let is_of_use = |path: &str| path == CAN_I || !path.starts_with("kubernetes/");
            for &path in used {
                if is_of_use(path) && !self.capabilities.allows(path) {
                    calls.insert(path);
                    if used == ["oci/v2/verify"] {
                        verb = "needs";
                    }
                }
            }
        }
        (!calls.is_empty()).then(|| {
            format!(
                "it {verb} host calls that fail until they are in the namespacedPoliciesCapabilities of PolicyServer {}: {}",
                self.server,
                Vec::from_iter(calls).join(", ")
            )
        })
    }
}

/// Whether a pattern covers a module: an address, or the start of one up to a `/` or `:`, and `*`.
fn opens(pattern: &str, module: &str) -> bool {
    if pattern == "*" || pattern == module {
        return true;
    }
    let Some(module) = canonical(module) else {
        return false;
    };
    let Some(start) = pattern.strip_suffix('*') else {
        return canonical(pattern) == Some(module);
    };
    // The start is read as part of a whole address, whose end is then taken off again.
    let end = match start.chars().last() {
        _ if start.ends_with("://") => return module.starts_with(start),
        Some('/') => "x/x:x",
        Some(':') => "x",
        _ => return false,
    };
    let whole = canonical(&format!("{start}{end}"));
    (whole.as_deref().and_then(|whole| whole.strip_suffix(end)))
        .is_some_and(|start| module.starts_with(start))
}

/// The address that would be fetched, unless a web server might take it for another.
fn canonical(module: &str) -> Option<String> {
    if module.starts_with(BUILTIN) {
        return Some(module.to_owned());
    }
    match module.parse().ok()? {
        Location::Web(url) if url.query().is_some() || url.path().contains(['%', ';']) => None,
        Location::File(_) => None,
        location => Some(location.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn no_spelling_gets_round_a_pattern() {
        let official = USUAL_MODULES[1];
        let pinned = format!("ghcr.io/kubewarden/policies/a@sha256:{}", "0".repeat(64));
        for (pattern, module, is_open) in [
            (
                official,
                "registry://ghcr.io/kubewarden/policies/a:v1",
                true,
            ),
            (official, "ghcr.io/kubewarden/policies/a/b", true),
            (official, &pinned, true),
            (official, "ghcr.io/kubewarden/policies/../../other/a", false),
            (official, "ghcr.io/kubewarden/policies/@a.test/b", false),
            (official, "ghcr.io/kubewarden/policies-too/a", false),
            (official, "ghcr.io/kubewarden/policies:v1", false),
            (official, "ghcr.io/Kubewarden/policies/a", false),
            (official, "ghcr.io:5000/kubewarden/policies/a", false),
            (official, "ghcr.io.a.test/kubewarden/policies/a", false),
            (official, "https://ghcr.io/kubewarden/policies/a", false),
            (official, "kubewarden/policies/a", false),
            ("registry://a.test:5000/*", "a.test:5000/b", true),
            ("a.test/*", "a.test:5000/b", false),
            ("a.test*", "a.test.b.test/c", false),
            ("a.test:*", "a.test:5000/b", false),
            ("docker.io/*", "team/a", true),
            ("a.test/b:*", "a.test/b:v2", true),
            ("a.test/b:*", "a.test/bc:v2", false),
            ("a.test/b", "registry://a.test/b:latest", true),
            ("a.test/b:v1", "a.test/b:v10", false),
            ("https://a.test/p/*", "https://A.test:443/p/q.wasm", true),
            ("https://a.test/p/*", "https://a.test/p/../q", false),
            ("https://a.test/p/*", "https://a.test/p/%2e%2e/q", false),
            ("https://a.test/p/*", "https://a.test/p/..%2fq", false),
            ("https://a.test/p/*", "https://a.test/p/..;/q", false),
            ("https://a.test/*", "https://a.test@b.test/p", false),
            ("https://a.test/*", "http://a.test/p", false),
            ("builtin://*", "builtin://cel", true),
            ("builtin://cel", "builtin://probes", false),
            ("registry://*", "a.test/b", true),
            ("*", "https://a.test/p?v=1", true),
        ] {
            assert_eq!(opens(pattern, module), is_open, "{pattern} {module}");
        }
    }

    fn policy(kind: &str, spec: Value) -> Policy {
        let metadata = json!({"name": "p", "namespace": "shop"});
        let object = json!({"apiVersion": "policies.kubewarden.io/v1", "kind": kind, "metadata": metadata, "spec": spec});
        crate::read(&[object]).remove(0).policy.unwrap()
    }

    #[test]
    fn only_what_a_server_opens_is_open_to_a_namespace() {
        let conditions = json!([
            {"name": "a", "expression": "object.spec.authorizer == 'authorizer'"},
            {"name": "b", "expression": "authorizer.requestResource.check('get').allowed()"},
        ]);
        let asks = json!({"module": "a.test/b", "matchConditions": conditions});
        let fields = |kind, server, spec: Value| {
            let opening = Opening::new(server, &serde_json::from_value(spec).unwrap());
            let faults = opening.faults(&policy(kind, asks.clone())).into_iter();
            Vec::from_iter(faults.map(|fault| fault.field)).join(" ")
        };
        let closed = "spec.module spec.matchConditions[1]";
        assert_eq!(fields("AdmissionPolicy", "default", json!({})), closed);
        assert_eq!(
            fields("AdmissionPolicy", "other", json!({})),
            format!("spec.policyServer {closed}")
        );
        assert_eq!(fields("ClusterAdmissionPolicy", "other", json!({})), "");
        let open = json!({
            "namespacedPoliciesFrom": ["shop"],
            "namespacedPoliciesModules": ["a.test/*"],
            "namespacedPoliciesCapabilities": ["kubernetes/*"],
        });
        assert_eq!(fields("AdmissionPolicy", "other", open), "");
    }

    #[test]
    fn an_author_is_told_of_calls_that_will_fail() {
        let told = |module| {
            let policy = policy("AdmissionPolicy", json!({"module": module}));
            (Opening::assumed("default").withheld_calls(&policy)).unwrap_or_default()
        };
        assert_eq!(told("builtin://cel"), "");
        assert!(told("builtin://verify-images").ends_with(": oci/v2/verify"));
        assert!(told("a.test/b").contains(": kubernetes/can_i, net/v1/dns_lookup_host, oci/"));
    }
}
