//! What is done to the cluster: one thing at a time, each until the cluster has recovered.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use wasmgate_tests::{Guard, Node, PATIENCE, Release, eventually};

use crate::{REPLICAS, Soak, processes, samples};

const POLICIES: &str = "/apis/policies.kubewarden.io/v1/clusteradmissionpolicies";
const CHANGING: &str = "changing";
const VISITOR: &str = "visitor";
/// The label that every edit of the changing policy forbids.
pub(crate) const ALWAYS: &str = "always-forbidden";
/// How long the load goes on before the next disruption. It counts as part of the last one.
const AFTERMATH: Duration = Duration::from_secs(3);
const CALM: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Disruption {
    PolicyEdited,
    PolicyAddedAndRemoved,
    ServerDeleted,
    ServerKilled,
    ControllerKilled,
    ApiServerKilled,
    CaRotated,
}

use Disruption::*;

const CYCLE: [Disruption; 8] = [
    PolicyEdited,
    ServerKilled,
    ApiServerKilled,
    ControllerKilled,
    PolicyEdited,
    ServerDeleted,
    CaRotated,
    PolicyAddedAndRemoved,
];

/// How often each disruption was made.
pub(crate) type Times = BTreeMap<Disruption, u32>;

pub(crate) async fn run(soak: &Soak) -> anyhow::Result<Times> {
    let mut times = Times::new();
    for disruption in CYCLE.into_iter().cycle() {
        tokio::time::sleep(CALM).await;
        let elapsed = soak.began.elapsed();
        if elapsed > soak.length {
            break;
        }
        // The last controller lives long enough to show a leak.
        if disruption == ControllerKilled
            && elapsed > soak.length / 2
            && times.contains_key(&disruption)
        {
            continue;
        }
        eprintln!("{} {}", soak.clock(), disruption.name());
        soak.disruption.set(Some(disruption));
        disruption.make(soak).await?;
        soak.release.wait_for_server("default", REPLICAS).await;
        tokio::time::sleep(AFTERMATH).await;
        soak.disruption.set(None);
        *times.entry(disruption).or_default() += 1;
    }
    soak.over.set(true);
    Ok(times)
}

impl Disruption {
    pub(crate) fn name(self) -> &'static str {
        match self {
            PolicyEdited => "A policy is edited",
            PolicyAddedAndRemoved => "A policy is added and removed",
            ServerDeleted => "A server's pod is deleted",
            ServerKilled => "A server is killed",
            ControllerKilled => "The controller is killed",
            ApiServerKilled => "The API server is killed",
            CaRotated => "The CA is rotated",
        }
    }

    async fn make(self, soak: &Soak) -> anyhow::Result<()> {
        let Soak { node, release, .. } = soak;
        match self {
            PolicyEdited => {
                let edit = soak.edit.take().unwrap_or_default() + 1;
                let patch = json!({"spec": {"settings": settings(edit)}});
                node.send("PATCH", &format!("{POLICIES}/{CHANGING}"), &patch)
                    .await?;
                release.wait_for_policy(CHANGING).await;
                soak.edit.set(Some(edit));
            }
            PolicyAddedAndRemoved => {
                // It joins the hook of the others, whose member list therefore changes twice.
                node.send("POST", POLICIES, &Guard::policy(VISITOR)).await?;
                release.wait_for_policy(VISITOR).await;
                node.send("DELETE", &format!("{POLICIES}/{VISITOR}"), &json!({}))
                    .await?;
            }
            ServerDeleted => delete(soak, &younger_server(release).await?).await?,
            ServerKilled => kill(soak, &younger_server(release).await?).await?,
            ControllerKilled => {
                kill(
                    soak,
                    &release.wait_for_pods(Release::CONTROLLER, 1).await[0],
                )
                .await?;
                release.wait_for_pods(Release::CONTROLLER, 1).await;
            }
            ApiServerKilled => node.restart_api_server().await,
            CaRotated => rotate(soak).await?,
        }
        Ok(())
    }
}

/// The label that this edit of the changing policy forbids, and no other edit does.
pub(crate) fn label_of(edit: u32) -> String {
    format!("edit-{edit}")
}

fn settings(edit: u32) -> Value {
    json!({"labels": {"forbidden": [ALWAYS, label_of(edit)]}})
}

pub(crate) async fn apply_changing_policy(node: &Node, release: &Release) {
    let mut policy = Guard::policy(CHANGING);
    policy["spec"]["module"] = "builtin://labels-annotations".into();
    policy["spec"]["settings"] = settings(0);
    node.apply(&policy.to_string()).await;
    release.wait_for_policy(CHANGING).await;
    let mut pod = Guard::pod(false);
    pod["metadata"]["labels"] = json!({ALWAYS: "yes"});
    eventually("the API server to use its hook", PATIENCE, async || {
        let refusal = node.admit_pod(Guard::NAME, &pod).await.err();
        ensure!(refusal.is_some_and(|error| error.to_string().contains(ALWAYS)));
        Ok(())
    })
    .await;
}

/// The older one is never touched, so that it shows a leak.
async fn younger_server(release: &Release) -> anyhow::Result<Value> {
    let pods = release.wait_for_server("default", REPLICAS).await;
    let born = |pod: &Value| pod["metadata"]["creationTimestamp"].to_string();
    pods.into_iter().max_by_key(born).context("no server")
}

/// A crash, and then a new pod, because the kubelet waits ever longer to restart a container.
async fn kill(soak: &Soak, pod: &Value) -> anyhow::Result<()> {
    processes::kill(pod)?;
    eventually("the kubelet to notice", PATIENCE, async || {
        let now = soak.node.get(&path_of(soak, pod)).await?;
        let [before, now] = [pod, &now].map(|pod| &pod["status"]["containerStatuses"][0]);
        ensure!(now["ready"] == false || now["restartCount"] != before["restartCount"]);
        Ok(())
    })
    .await;
    delete(soak, pod).await
}

async fn delete(soak: &Soak, pod: &Value) -> anyhow::Result<()> {
    let path = path_of(soak, pod);
    soak.node.send("DELETE", &path, &json!({})).await.map(drop)
}

fn path_of(soak: &Soak, pod: &Value) -> String {
    let name = pod["metadata"]["name"].as_str().unwrap_or_default();
    format!("/api/v1/namespaces/{}/pods/{name}", soak.release.namespace)
}

async fn rotate(soak: &Soak) -> anyhow::Result<()> {
    let sole_authority = async || {
        let mut bundle = samples::certificates(soak, samples::CA, "ca.crt").await?;
        ensure!(bundle.len() == 1, "a rotation is in progress");
        Ok(bundle.remove(0))
    };
    let old = eventually("the CA to be at rest", PATIENCE, sole_authority).await;
    let request = json!({"metadata": {"annotations": {"wasmgate.dev/rotate": "now"}}});
    let secret = samples::secret_path(soak, samples::CA);
    soak.node.send("PATCH", &secret, &request).await?;
    eventually("the rotation to end", PATIENCE, async || {
        ensure!(sole_authority().await? != old, "it has not begun");
        Ok(())
    })
    .await;
    Ok(())
}
