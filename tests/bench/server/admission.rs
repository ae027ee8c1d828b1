//! What policies add to a dry-run Pod create through a real API server.

use std::time::Instant;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use wasmgate_tests::{ApiServer, PATIENCE, eventually};

use crate::client::micros;
use crate::measured::MeasuredServer;
use crate::report::{Rounds, quantile, row, table};
use crate::{Bench, library, policies};

const CREATES: usize = 300;
const VALIDATING: &str = "Validating";
const MUTATING: &str = "Mutating";

/// A name, and the manifests that install one way of checking.
type Way = (&'static str, String);

/// Ten official modules and ten short rules, beside the same rules in the API server.
pub(crate) async fn official(bench: &Bench) -> Result<()> {
    let (official, rules) = (policies::file_of(&bench.official), library::ten_rules());
    let names = |keep: fn(&policies::Official) -> bool| {
        Vec::from_iter(
            bench
                .official
                .iter()
                .filter(|it| keep(it))
                .map(|it| &it.name),
        )
    };
    let mut file = wasmgate_tests::with(official.clone(), cel_set(&rules, false));
    file["official"] = json!({"members": names(|_| true)});
    file["validators"] = json!({"members": names(|it| !it.is_mutating)});
    let ours = MeasuredServer::ours(bench, &file).await?;
    let peer = MeasuredServer::kubewarden(bench, &official).await?;

    let set = |name| hooks(bench, &ours, VALIDATING, [format!("validate-set/{name}")]);
    let each = |server, phase, keep| {
        let paths = names(keep)
            .into_iter()
            .map(|name| format!("validate/{name}"));
        hooks(bench, server, phase, paths)
    };
    let mut ways = vec![
        (
            "Ten ValidatingAdmissionPolicies",
            in_process(VALIDATING, &rules),
        ),
        ("The same in builtin://cel", set("cel")),
    ];
    if official.get("pod-privileged").is_some() {
        let mutators = each(&ours, MUTATING, |it| it.is_mutating);
        ways.push(("Ten official modules, all validating", set("official")));
        ways.push((
            "The same, with a hook for each that can mutate",
            mutators + &set("validators"),
        ));
    }
    if let Some(peer) = &peer {
        ways.push((
            "Kubewarden, all validating",
            each(peer, VALIDATING, |_| true),
        ));
        let cheap = each(peer, VALIDATING, |it| it.name != "trusted-repos");
        ways.push(("The same without trusted-repos", cheap));
    }
    compare(bench, &ways, 1, &[]).await
}

/// A hundred CEL policies, which all match.
pub(crate) async fn library(bench: &Bench) -> Result<()> {
    let rules = library::hundred_rules()?;
    let ours = MeasuredServer::ours(bench, &cel_set(&rules, false)).await?;
    let ways = [
        (
            "A hundred ValidatingAdmissionPolicies",
            in_process(VALIDATING, &rules),
        ),
        ("The last ten of them", in_process(VALIDATING, &rules[90..])),
        (
            "The hundred in builtin://cel",
            hooks(bench, &ours, VALIDATING, ["validate-set/cel".into()]),
        ),
    ];
    compare(bench, &ways, 2, &[]).await
}

pub(crate) async fn mutations(bench: &Bench) -> Result<()> {
    let (specs, added): (Vec<_>, Vec<_>) = library::ten_mutations()?.into_iter().unzip();
    let ours = MeasuredServer::ours(bench, &cel_set(&specs, true)).await?;
    let ways = [
        (
            "Ten MutatingAdmissionPolicies",
            in_process(MUTATING, &specs),
        ),
        (
            "The same in builtin://cel",
            hooks(bench, &ours, MUTATING, ["mutate/cel".into()]),
        ),
    ];
    compare(bench, &ways, 1, &added).await
}

/// Each way is set beside the first `references`. It must add the fields `added` to a Pod, or with
/// none of those refuse a privileged one.
///
/// Only one is installed at a time, since even policies that do not match cost a little.
async fn compare(bench: &Bench, ways: &[Way], references: usize, added: &[String]) -> Result<()> {
    let Some(cluster) = ApiServer::start_with(&ApiServer::WITH_MUTATING_POLICIES).await else {
        return Ok(());
    };
    cluster.create_namespace("bench").await;
    let (good, bad) = (pod(bench, false)?, pod(bench, true)?);
    // A new API server is busy with its own start.
    for _ in 0..5 {
        median_create(&cluster, &good, &[]).await?;
    }
    let (mut bare, mut costs) = (Rounds::default(), vec![Rounds::default(); ways.len()]);
    for _ in 0..bench.rounds {
        for ((_, manifests), costs) in ways.iter().zip(&mut costs) {
            let without = median_create(&cluster, &good, &[]).await?;
            cluster
                .try_kubectl(&["create", "-f", "-"], manifests)
                .await
                .ok()?;
            until_in_force(&cluster, &bad, added, true).await;
            costs
                .0
                .push(median_create(&cluster, &good, added).await? - without);
            bare.0.push(without);
            cluster
                .try_kubectl(&["delete", "--wait=false", "-f", "-"], manifests)
                .await
                .ok()?;
            until_in_force(&cluster, &bad, added, false).await;
        }
    }
    let ratios = Vec::from_iter(
        ways[..references]
            .iter()
            .map(|way| format!("Over: {}", way.0)),
    );
    let columns = ["Policies", "Added µs"]
        .into_iter()
        .chain(ratios.iter().map(String::as_str));
    table(
        &format!("Added to a Pod create of {bare} µs"),
        &Vec::from_iter(columns),
    );
    for ((name, _), own) in ways.iter().zip(&costs) {
        let ratios = Vec::from_iter(
            costs[..references]
                .iter()
                .map(|it| own.over(it).to_string()),
        );
        row(&[name, own, &ratios.join(" | ")]);
    }
    Ok(())
}

async fn until_in_force(cluster: &ApiServer, bad: &Value, added: &[String], wanted: bool) {
    eventually("the policies to change", PATIENCE, async || {
        let answer = cluster.admit_pod("bench", bad).await;
        let is_so = match &answer {
            Ok(_) if added.is_empty() => !wanted,
            Ok(pod) => added.iter().all(|it| pod.pointer(it).is_some() == wanted),
            Err(error) => wanted && added.is_empty() && error.to_string().contains("denied"),
        };
        ensure!(is_so, "{answer:?}");
        Ok(())
    })
    .await;
    // The API server takes up its own policies once a second, and not all in the same second.
    tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
}

async fn median_create(cluster: &ApiServer, pod: &Value, added: &[String]) -> Result<f64> {
    let (mut latencies, start) = (Vec::new(), Instant::now());
    while latencies.len() < CREATES && start.elapsed().as_secs() < 3 {
        let began = Instant::now();
        let created = cluster.admit_pod("bench", pod).await?;
        latencies.push(micros(began.elapsed()));
        ensure!(
            added.iter().all(|it| created.pointer(it).is_some()),
            "not all was added to {created}"
        );
    }
    Ok(quantile(&latencies, 0.5))
}

/// The request's Pod.
fn pod(bench: &Bench, privileged: bool) -> Result<Value> {
    let review: Value = serde_json::from_slice(&policies::review(bench, privileged)?)?;
    Ok(json!({"metadata": {"name": "bench"}, "spec": review["request"]["object"]["spec"]}))
}

/// A policy for each `spec`, and the set `cel` of them all.
fn cel_set(specs: &[Value], mutating: bool) -> Value {
    let ids = Vec::from_iter((0..specs.len()).map(|nth| format!("cel-{nth}")));
    let mut file = json!({"cel": {"members": ids, "mutating": mutating}});
    for (id, spec) in ids.iter().zip(specs) {
        file[id] =
            json!({"module": "builtin://cel", "settings": spec, "allowedToMutate": mutating});
    }
    file
}

fn pod_rules() -> Value {
    json!([{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}])
}

fn resource(version: &str, kind: String, name: &str, key: &str, value: Value) -> String {
    let resource = json!({"apiVersion": format!("admissionregistration.k8s.io/{version}"), "kind": kind, "metadata": {"name": name}, key: value});
    format!("---\n{resource}\n")
}

fn hooks(
    bench: &Bench,
    server: &MeasuredServer,
    phase: &str,
    paths: impl IntoIterator<Item = String>,
) -> String {
    let hooks = paths.into_iter().enumerate().map(|(nth, path)| {
        let url = format!("https://127.0.0.1:{}/{path}", server.port);
        json!({
            "name": format!("hook-{nth}.wasmgate.dev"), "rules": pod_rules(),
            "clientConfig": {"url": url, "caBundle": STANDARD.encode(bench.pki.ca_pem())},
            "admissionReviewVersions": ["v1"], "sideEffects": "None",
        })
    });
    resource(
        "v1",
        format!("{phase}WebhookConfiguration"),
        "bench",
        "webhooks",
        hooks.collect(),
    )
}

/// The same `spec`s as the API server's own policies.
fn in_process(phase: &str, specs: &[Value]) -> String {
    let manifests = specs.iter().enumerate().map(|(nth, spec)| {
        let name = format!("bench-{nth:03}");
        let (mut policy, mut binding) = (spec.clone(), json!({"policyName": name}));
        policy["matchConstraints"] = json!({"resourceRules": pod_rules()});
        let version = if phase == MUTATING {
            policy["reinvocationPolicy"] = "Never".into();
            "v1beta1"
        } else {
            binding["validationActions"] = json!(["Deny"]);
            "v1"
        };
        resource(
            version,
            format!("{phase}AdmissionPolicy"),
            &name,
            "spec",
            policy,
        ) + &resource(
            version,
            format!("{phase}AdmissionPolicyBinding"),
            &name,
            "spec",
            binding,
        )
    });
    manifests.collect()
}
