//! The Pods and the ten policies.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use wasmgate_tests::Cluster;

use crate::scanner::Failures;
use crate::setup::policy;

const NAMESPACES: usize = 20;
/// One Pod in this many shares the host's process ids.
const VIOLATION_EVERY: usize = 19;

pub(crate) fn policies(modules: Option<&Path>) -> anyhow::Result<Vec<Value>> {
    let Some(folder) = modules else {
        let level = |minor| json!({"level": "baseline", "version": format!("v1.{minor}")});
        return Ok((24..34)
            .map(|minor| {
                policy(
                    &format!("v{minor}"),
                    &["pods"],
                    "builtin://pod-security",
                    level(minor),
                )
            })
            .collect());
    };
    let any = json!({"rule": "RunAsAny"});
    let official = [
        ("pod-privileged", json!({})),
        (
            "user-group-psp",
            json!({"run_as_user": {"rule": "MustRunAsNonRoot"}, "run_as_group": any, "supplemental_groups": any}),
        ),
        ("allow-privilege-escalation", json!({})),
        (
            "capabilities-psp",
            json!({"required_drop_capabilities": ["ALL"]}),
        ),
        ("host-namespaces", json!({})),
        ("allowed-proc-mount-types", json!({})),
        ("readonly-root-filesystem", json!({})),
        ("share-pid-namespace", json!({})),
        ("apparmor-psp", json!({})),
        (
            "seccomp-psp",
            json!({"allowed_profiles": ["runtime/default"], "profile_types": ["RuntimeDefault"]}),
        ),
    ];
    let files: Vec<_> = std::fs::read_dir(folder.canonicalize()?)?
        .flatten()
        .map(|entry| entry.path())
        .collect();
    let manifest = |(name, settings): (&str, Value)| {
        let is_it = |path: &&std::path::PathBuf| {
            let file = path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .replace('_', "-");
            file.starts_with(name) && file.ends_with(".wasm")
        };
        let path = files
            .iter()
            .find(is_it)
            .with_context(|| format!("{} has no {name}*.wasm", folder.display()))?;
        Ok(policy(
            name,
            &["pods"],
            &format!("file://{}", path.display()),
            settings,
        ))
    };
    official.into_iter().map(manifest).collect()
}

pub(crate) async fn create_namespaces(cluster: &Cluster) {
    for number in 0..NAMESPACES {
        cluster.create_namespace(&format!("team-{number}")).await;
    }
}

pub(crate) async fn create_pods(cluster: &Cluster, numbers: Range<usize>) -> anyhow::Result<()> {
    let create = async |number| {
        let path = format!("/api/v1/namespaces/team-{}/pods", number % NAMESPACES);
        let request = http::Request::post(path).header("content-type", "application/json");
        cluster
            .client()
            .request_text(request.body(pod(number).to_string().into_bytes())?)
            .await?;
        anyhow::Ok(())
    };
    stream::iter(numbers)
        .map(create)
        .buffer_unordered(8)
        .try_collect()
        .await
}

pub(crate) async fn delete_reports(cluster: &Cluster) -> anyhow::Result<()> {
    let delete = async |number| {
        let path = format!("/apis/openreports.io/v1alpha1/namespaces/team-{number}/reports");
        cluster.send("DELETE", &path, &json!({})).await.map(drop)
    };
    stream::iter(0..NAMESPACES)
        .map(delete)
        .buffer_unordered(4)
        .try_collect()
        .await
}

/// About 3 KB as the API server returns it.
fn pod(number: usize) -> Value {
    let container = |name: &str| {
        json!({
            "name": name,
            "image": format!("registry.example.com/shop/{name}:1.{}", number % 50),
            "env": [{"name": "LOG_LEVEL", "value": "info"}, {"name": "INSTANCE", "value": number.to_string()}],
            "resources": {"limits": {"memory": "256Mi"}, "requests": {"cpu": "100m", "memory": "128Mi"}},
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "runAsNonRoot": true,
                "runAsUser": 1000,
                "capabilities": {"drop": ["ALL"]},
            },
        })
    };
    json!({
        "metadata": {"name": format!("web-{number}"), "labels": {"app": "web", "release": format!("r{}", number % 7)}},
        "spec": {
            "hostPID": number.is_multiple_of(VIOLATION_EVERY),
            "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container("web"), container("proxy")],
        },
    })
}

pub(crate) fn check_verdicts(failures: &Failures, objects: usize) -> anyhow::Result<()> {
    let planted: BTreeSet<_> = (0..objects)
        .step_by(VIOLATION_EVERY)
        .map(|number| format!("web-{number}"))
        .collect();
    let found: BTreeSet<_> = failures.iter().map(|(pod, _)| pod.clone()).collect();
    ensure!(
        found == planted,
        "{} Pods fail where {} should, such as {:?}",
        found.len(),
        planted.len(),
        failures.last()
    );
    Ok(())
}

/// Some Pods, each as the AdmissionReview that creates it.
pub(crate) async fn sample(cluster: &Cluster, limit: usize) -> anyhow::Result<Vec<Value>> {
    let pods: Vec<Value> = serde_json::from_value(
        cluster.get(&format!("/api/v1/pods?limit={limit}")).await?["items"].take(),
    )?;
    let review = |mut pod: Value| {
        (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
        let (meta, kind) = (
            &pod["metadata"],
            json!({"group": "", "version": "v1", "kind": "Pod"}),
        );
        json!({"request": {
            "uid": meta["uid"],
            "name": meta["name"],
            "namespace": meta["namespace"],
            "kind": kind,
            "requestKind": kind,
            "resource": {"group": "", "version": "v1", "resource": "pods"},
            "operation": "CREATE",
            "userInfo": {},
            "object": pod,
        }})
    };
    Ok(pods.into_iter().map(review).collect())
}

/// Pages through a list, doing no more with it than finding the next page takes.
pub(crate) async fn count(cluster: &Cluster, path: &str, limit: usize) -> anyhow::Result<usize> {
    #[derive(Deserialize)]
    struct Page {
        metadata: Value,
        items: Vec<IgnoredAny>,
    }
    let (mut count, mut token) = (0, String::new());
    loop {
        let request =
            http::Request::get(format!("{path}?limit={limit}&continue={token}")).body(Vec::new())?;
        let page: Page = cluster.client().request(request).await?;
        count += page.items.len();
        crate::setup::text(&page.metadata["continue"]).clone_into(&mut token);
        if token.is_empty() {
            return Ok(count);
        }
    }
}
