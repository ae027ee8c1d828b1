//! `builtin://ingress`: TLS for every host, no wildcards, and one owner for each host.

use schemars::JsonSchema;
use serde::Deserialize;
use wasmgate_sdk::host::kubernetes::Query;
use wasmgate_sdk::views::Metadata;
use wasmgate_sdk::{Field, Json, Policy, Request, Result, Verdict};

wasmgate_sdk::policy!(Settings);

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    /// Every host must be listed in `spec.tls`.
    require_tls: bool,
    /// Admit hosts such as `*.example.com`, and rules with no host.
    allow_wildcards: bool,
    /// Refuse a host that another Ingress already has.
    unique_hosts: bool,
    /// With `uniqueHosts`, let the Ingresses of one namespace share a host.
    share_within_namespace: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            require_tls: true,
            allow_wildcards: false,
            unique_hosts: false,
            share_within_namespace: false,
        }
    }
}

impl Policy for Settings {
    fn validate(&self, request: &Request<'_>, verdict: &mut Verdict) -> Result<()> {
        let (group, kind) = (request.kind().group(), request.kind().kind());
        let is_ingress = kind == "Ingress" && matches!(group, "networking.k8s.io" | "extensions");
        let Some(ingress) = request.written_object().filter(|_| is_ingress) else {
            return Ok(());
        };
        let old = request.old_object();
        let mut added = Vec::new();
        for (field, host) in claims(ingress) {
            let is_new = !claims(old).any(|(_, held)| held == host);
            let label = if host.is_empty() { "every host" } else { host };
            if is_new && !self.allow_wildcards && (host.is_empty() || host.contains('*')) {
                verdict.deny(field, format!("must name one host, not {label}"));
            }
            if self.require_tls && !has_tls(ingress, host) && (is_new || has_tls(old, host)) {
                verdict.deny(field, format!("{label} must be covered by spec.tls"));
            }
            if is_new && !host.is_empty() {
                added.push((field, host));
            }
        }
        if self.unique_hosts && !added.is_empty() {
            self.check_unique(request, &added, verdict)?;
        }
        Ok(())
    }
}

impl Settings {
    fn check_unique(
        &self,
        request: &Request<'_>,
        added: &[(Field<'_>, &str)],
        verdict: &mut Verdict,
    ) -> Result<()> {
        let query = Query::new("networking.k8s.io/v1", "Ingress").keep(&["spec.rules.host"]);
        let all = query.list()?;
        let is_rival = |other: &Json<'_>| {
            let other = Metadata::from(other.get("metadata"));
            other.namespace() != request.namespace()
                || !(self.share_within_namespace || other.name() == request.name())
        };
        for &(field, host) in added {
            let has_host =
                |other: &Json<'_>| claims(*other).any(|(_, held)| held.eq_ignore_ascii_case(host));
            if let Some(owner) = all.items().filter(has_host).find(is_rival) {
                let owner = Metadata::from(owner.get("metadata"));
                let (namespace, name) = (owner.namespace(), owner.name());
                verdict.deny(
                    field,
                    format!("{host} is already used by Ingress {namespace}/{name}"),
                );
            }
        }
        Ok(())
    }
}

/// The hosts that an Ingress serves. The empty host is every host.
fn claims(ingress: Json<'_>) -> impl Iterator<Item = (Field<'_>, &str)> {
    let spec = ingress.get("spec");
    let rules = spec.get("rules").items();
    let catch_all = rules.clone().next().is_none() && spec.get("defaultBackend").is_set();
    let hosts = rules.map(|rule| (rule.field(&["host"]), rule.get("host").text()));
    hosts.chain(catch_all.then(|| (spec.field(&["defaultBackend"]), "")))
}

fn has_tls(ingress: Json<'_>, host: &str) -> bool {
    // As in a certificate, a wildcard stands for exactly one label.
    let parent = host.split_once('.').map(|(_, parent)| parent);
    let covers =
        |name: &str| name == host || (parent.is_some() && name.strip_prefix("*.") == parent);
    let mut entries = ingress.at(&["spec", "tls"]).items();
    entries.any(|entry| host.is_empty() || entry.get("hosts").strings().any(covers))
}
