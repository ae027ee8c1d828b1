//! `builtin://services`: the types of Services, and the external IPs that they may claim.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wasmgate_sdk::{Policy, Request, Result, Verdict};

wasmgate_sdk::policy!(Settings);

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// The types that a Service may have.
    #[serde(rename = "allowedTypes")]
    types: Vec<Type>,
    /// The addresses and CIDR ranges that `spec.externalIPs` may use.
    #[serde(rename = "allowedExternalIPs")]
    external_ips: Vec<Range>,
}

#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
enum Type {
    #[serde(rename = "ClusterIP")]
    ClusterIp,
    NodePort,
    LoadBalancer,
    ExternalName,
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct Range {
    network: IpAddr,
    prefix: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            types: vec![
                Type::ClusterIp,
                Type::NodePort,
                Type::LoadBalancer,
                Type::ExternalName,
            ],
            external_ips: Vec::new(),
        }
    }
}

impl Policy for Settings {
    fn validate(&self, request: &Request<'_>, verdict: &mut Verdict) -> Result<()> {
        if (request.kind().group(), request.kind().kind()) != ("", "Service") {
            return Ok(());
        }
        request.check_object(verdict, |service, verdict| {
            let name = match service.at(&["spec", "type"]).text() {
                "" => Type::ClusterIp.name(),
                name => name,
            };
            if !self.types.iter().any(|allowed| allowed.name() == name) {
                let reason = format!("'{name}' is not an allowed type of Service");
                verdict.deny(service.field(&["spec", "type"]), reason);
            }
            Ok(())
        })?;
        let Some(service) = request.written_object() else {
            return Ok(());
        };
        // Compared by value, so that taking one address away does not condemn those after it.
        let held = request.old_object().at(&["spec", "externalIPs"]).strings();
        for claimed in service.at(&["spec", "externalIPs"]).items() {
            let text = claimed.text();
            if !self.allows(text) && !held.clone().any(|held| held == text) {
                verdict.deny(claimed, format!("'{text}' is not an allowed external IP"));
            }
        }
        Ok(())
    }
}

impl Settings {
    fn allows(&self, address: &str) -> bool {
        (address.parse()).is_ok_and(|ip| self.external_ips.iter().any(|range| range.contains(ip)))
    }
}

impl Type {
    fn name(self) -> &'static str {
        match self {
            Self::ClusterIp => "ClusterIP",
            Self::NodePort => "NodePort",
            Self::LoadBalancer => "LoadBalancer",
            Self::ExternalName => "ExternalName",
        }
    }
}

impl Range {
    fn contains(&self, address: IpAddr) -> bool {
        let common = match (self.network, address.to_canonical()) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        common >= self.prefix
    }
}

impl TryFrom<String> for Range {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parse = || {
            let mut parts = text.splitn(2, '/');
            let network: IpAddr = parts.next()?.parse().ok()?;
            let width = if network.is_ipv4() { 32 } else { 128 };
            let prefix = parts.next().map_or(Ok(width), str::parse).ok()?;
            (prefix <= width).then_some(Self { network, prefix })
        };
        parse().ok_or_else(|| format!("`{text}` is not an IP address or a CIDR range"))
    }
}
