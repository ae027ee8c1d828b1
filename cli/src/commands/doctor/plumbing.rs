//! Whether a request gets from the API server to the replicas: backends, certificates, the probe.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use wasmgate_cluster::Error;
use wasmgate_controller::ca::ChainFault;
use wasmgate_kubernetes::object::{items, text};
use wasmgate_policy::names::service_host;
use wasmgate_policy::probe;

use super::Severity::{Critical, Note, Warning};
use super::facts::{Facts, Replica};
use super::{Finding, Severity};
use crate::installation::pods::server_of;

pub(super) fn judge(facts: &Facts) -> Vec<Finding> {
    // Many hooks have the same Service and bundle. The first speaks for them.
    let mut routes = BTreeMap::new();
    for hook in facts.hooks.all() {
        let client = &hook.settings["clientConfig"];
        let route = (text(&client["service"]["name"]), text(&client["caBundle"]));
        let (_, guards) = routes.entry(route).or_insert((hook.configuration, false));
        *guards |= !hook.server.is_empty();
    }
    let mut findings = Vec::new();
    let namespace = &facts.namespace;
    for ((service, bundle), (configuration, guards)) in routes {
        let severity = if guards { Critical } else { Warning };
        let replicas = facts.behind(service);
        let fault = match &replicas {
            None => Some("does not exist"),
            Some(replicas) => replicas.is_empty().then_some("has no ready pod"),
        };
        let mut fix = format!("Look at `kubectl -n {namespace} describe deployments`.");
        if guards {
            fix += " To let writes through meanwhile: `wasmgate suspend --all --reason …`.";
        }
        findings.extend(fault.map(|fault| {
            let problem = format!("webhooks call the Service {service}, which {fault}");
            severity.finding("backend", problem, fix)
        }));
        let bundle = BASE64_STANDARD.decode(bundle).unwrap_or_default();
        let host = service_host(service, namespace);
        for replica in replicas.into_iter().flatten() {
            let finding = chain(facts, replica, &bundle, &host, configuration, severity);
            findings.extend(finding);
        }
    }
    for (server, reply) in &facts.probes {
        findings.extend(probed(facts, server, reply));
    }
    findings.extend(without_mutual_tls(facts));
    findings
}

fn without_mutual_tls(facts: &Facts) -> Option<Finding> {
    let takes_anyone = |pod: &&Value| {
        let containers = items(&pod["spec"]["containers"]).iter();
        let mut variables = containers.flat_map(|container| items(&container["env"]));
        !server_of(pod).is_empty() && !variables.any(|it| it["name"] == "KUBEWARDEN_CLIENT_CA_FILE")
    };
    (facts.replicas.iter().map(|replica| &replica.pod)).find(takes_anyone)?;
    Some(Note.finding(
        "mutual-tls",
        "the servers know the API server only by the secret in each hook's path",
        "If you can configure the control plane, set mTLS.enable as docs/reference/certificates.md describes.",
    ))
}

fn chain(
    facts: &Facts,
    replica: &Replica,
    bundle: &[u8],
    host: &str,
    configuration: &str,
    severity: Severity,
) -> Option<Finding> {
    let (pod, namespace) = (replica.name(), &facts.namespace);
    let renew = format!(
        "The controller repairs and renews certificates. See that it runs, and read `kubectl -n {namespace} events`."
    );
    Some(match &replica.certificate {
        Err(error) => Finding::unknown("certificate", &format!("what pod {pod} serves"), error),
        Ok(Err(cause)) => severity.finding(
            "backend",
            format!("pod {pod} takes traffic, but gives no TLS handshake: {cause}"),
            format!("Read its log, then `kubectl -n {namespace} delete pod {pod}`."),
        ),
        Ok(Ok(served)) => match served.fault(bundle, host, facts.now)? {
            ChainFault::Untrusted(cause) => severity.finding(
                "certificate",
                format!("the webhooks of {configuration} cannot trust pod {pod}: {cause}"),
                renew,
            ),
            ChainFault::Expired(cause) => {
                severity.finding("expiry", format!("pod {pod}: {cause}"), renew)
            }
            ChainFault::Expiring(cause) => Warning.finding(
                "expiry",
                format!("pod {pod}: {cause}, and should have been renewed"),
                renew,
            ),
        },
    })
}

fn probed(facts: &Facts, server: &str, reply: &Result<Value, Error>) -> Option<Finding> {
    let what = format!("a dry-run request through PolicyServer {server}");
    let Err(error) = reply else {
        let fix = "The controller registers a webhook for this. See that it runs.";
        return Some(Warning.finding("dry-run", format!("no webhook takes {what}"), fix));
    };
    let said = match probe::Outcome::of(error.code().zip(error.message())) {
        probe::Outcome::Reached => return None,
        probe::Outcome::Unknown => return Some(Finding::unknown("dry-run", &what, &error.cause)),
        probe::Outcome::Failed(said) => said,
    };
    let guards = facts.hooks.all().any(|hook| hook.server == server);
    Some((if guards { Critical } else { Warning }).finding(
        "dry-run",
        format!("{what} fails: {said}"),
        "Fix any backend or certificate finding. If there is none, let the API server reach the pods: look at NetworkPolicies, firewalls and the mTLS settings.",
    ))
}
