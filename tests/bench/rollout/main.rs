//! The time from `kubectl apply` to enforcement, on a real node, beside Kubernetes' own policies.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::Parser;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use wasmgate_tests::{Node, PATIENCE, eventually};

const NAMESPACE: &str = "bench";
const POLICIES: &str = "/apis/policies.kubewarden.io/v1/clusteradmissionpolicies";
const POLL: Duration = Duration::from_millis(20);

#[derive(Parser)]
struct Flags {
    /// How often each change is made
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Replicas of the policy server
    #[arg(long, default_value_t = 2)]
    replicas: usize,
    /// Other policies on the server in the second half of the run; 0 leaves that half out
    #[arg(long, default_value_t = 1000)]
    policies: usize,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let flags = Flags::parse();
    let node = Node::acquire()
        .await
        .context("this machine cannot run a node")?;
    let release = node
        .install(&[&format!("policyServer.replicaCount={}", flags.replicas)])
        .await;
    release.wait_for_server("default", flags.replicas).await;
    node.create_namespace(NAMESPACE).await;

    let mut native = Vec::new();
    for round in 0..flags.rounds {
        let name = format!("native-{round}");
        let manifests = native_policy(&name);
        native.push(time_to_denial(&node, &manifests, &name).await?);
        node.try_kubectl(&["delete", "-f", "-"], &manifests)
            .await
            .ok()?;
        // The API server reads these once a second, so each round starts at another point in that second.
        poll(async || Ok(!is_denied(&node, &name).await?)).await?;
        tokio::time::sleep(Duration::from_secs(1) * u32::from(round) / u32::from(flags.rounds))
            .await;
    }
    let native = Spread::of(native);
    println!(
        "| Change | Other policies | Enforced: median (least to most) | Against a ValidatingAdmissionPolicy | Shown in status: median |"
    );
    println!("|---|---|---|---|---|");
    println!("| New ValidatingAdmissionPolicy | 0 | {native} | 1.00× | |");
    measure(&node, flags.rounds, 0, &native).await?;
    if flags.policies > 0 {
        let took = add_policies(&node, flags.policies).await?;
        measure(&node, flags.rounds, flags.policies, &native).await?;
        println!(
            "\n{} policies, created at once, were all active after {:.1} s.",
            flags.policies,
            took.as_secs_f64()
        );
    }
    Ok(())
}

async fn measure(node: &Node, rounds: u16, others: usize, native: &Spread) -> anyhow::Result<()> {
    for (change, stem) in [("New policy", "new"), ("Edited settings", "edited")] {
        let (mut enforced, mut shown) = (Vec::new(), Vec::new());
        for round in 0..rounds {
            let (name, label) = (
                format!("subject-{others}-{round}"),
                format!("{stem}-{others}-{round}"),
            );
            let took = time_to_denial(node, &policy(&name, &label).to_string(), &label).await?;
            let denied_at = Instant::now();
            poll(async || Ok(is_active(&node.get(&format!("{POLICIES}/{name}")).await?))).await?;
            shown.push(took + denied_at.elapsed());
            enforced.push(took);
        }
        let (enforced, shown) = (Spread::of(enforced), Spread::of(shown));
        let ratio = enforced.median / native.median;
        println!(
            "| {change} | {others} | {enforced} | {ratio:.2}× | {:.2} s |",
            shown.median
        );
    }
    Ok(())
}

/// Applies manifests that forbid `label`. The time includes kubectl's own start.
async fn time_to_denial(node: &Node, manifests: &str, label: &str) -> anyhow::Result<Duration> {
    ensure!(
        !is_denied(node, label).await?,
        "{label} is refused before its policy exists"
    );
    let began = Instant::now();
    node.apply(manifests).await;
    poll(async || is_denied(node, label).await).await?;
    let took = began.elapsed();
    ensure!(
        !is_denied(node, "harmless").await?,
        "a Pod that breaks no policy is refused"
    );
    Ok(took)
}

async fn poll(mut done: impl AsyncFnMut() -> anyhow::Result<bool>) -> anyhow::Result<()> {
    let began = Instant::now();
    while !done().await? {
        ensure!(began.elapsed() < PATIENCE, "the policy never took effect");
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

/// A call that fails is an error, not a denial.
async fn is_denied(node: &Node, label: &str) -> anyhow::Result<bool> {
    let pod = json!({"metadata": {"name": "probe", "labels": {label: "yes"}}, "spec": {"containers": [{"name": "app", "image": "app:1"}]}});
    match node.admit_pod(NAMESPACE, &pod).await {
        Ok(_) => Ok(false),
        Err(error) if error.to_string().contains(label) && error.to_string().contains("denied") => {
            Ok(true)
        }
        Err(error) => Err(error),
    }
}

fn is_active(policy: &Value) -> bool {
    let status = &policy["status"];
    status["policyStatus"] == "active"
        && status["observedGeneration"] == policy["metadata"]["generation"]
}

/// They cover Secrets, so that they weigh on the controller and the servers but not on the probes.
async fn add_policies(node: &Node, count: usize) -> anyhow::Result<Duration> {
    let began = Instant::now();
    let create = async |index| {
        let name = format!("other-{index}");
        let mut manifest = policy(&name, &name);
        manifest["spec"]["rules"][0]["resources"] = json!(["secrets"]);
        node.send("POST", POLICIES, &manifest).await.map(drop)
    };
    futures::stream::iter(0..count)
        .map(create)
        .buffer_unordered(8)
        .try_collect::<()>()
        .await?;
    eventually("every policy to be active", PATIENCE * 3, async || {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let list = node.get(POLICIES).await?;
        let waiting = list["items"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|policy| !is_active(policy))
            .count();
        ensure!(waiting == 0, "{waiting} are not");
        Ok(())
    })
    .await;
    let (took, last) = (began.elapsed(), format!("other-{}", count - 1));
    let secret = json!({"metadata": {"name": "probe", "labels": {&last: "yes"}}});
    let answer = node
        .send(
            "POST",
            &format!("/api/v1/namespaces/{NAMESPACE}/secrets?dryRun=All"),
            &secret,
        )
        .await;
    ensure!(
        answer
            .as_ref()
            .is_err_and(|error| error.to_string().contains(&format!("clusterwide-{last}"))),
        "{last} does not act: {answer:?}"
    );
    Ok(took)
}

fn pod_rules() -> Value {
    json!([{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}])
}

fn policy(name: &str, forbidden_label: &str) -> Value {
    json!({
        "apiVersion": "policies.kubewarden.io/v1",
        "kind": "ClusterAdmissionPolicy",
        "metadata": {"name": name},
        "spec": {
            "module": "builtin://labels-annotations",
            "settings": {"labels": {"forbidden": [forbidden_label]}},
            "mutating": false,
            "rules": pod_rules(),
        },
    })
}

/// It forbids a label of its own name.
fn native_policy(name: &str) -> String {
    let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let expression =
        format!("!has(object.metadata.labels) || !('{name}' in object.metadata.labels)");
    let policy = json!({"matchConstraints": {"resourceRules": pod_rules()}, "validations": [{"expression": expression}]});
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    let items = [
        object("ValidatingAdmissionPolicy", policy),
        object("ValidatingAdmissionPolicyBinding", binding),
    ];
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}

/// In seconds.
struct Spread {
    least: f64,
    median: f64,
    most: f64,
}

impl Spread {
    fn of(mut times: Vec<Duration>) -> Self {
        times.sort();
        let at = |index: usize| times[index].as_secs_f64();
        Self {
            least: at(0),
            median: at(times.len() / 2),
            most: at(times.len() - 1),
        }
    }
}

impl std::fmt::Display for Spread {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "{:.2} s ({:.2} to {:.2})",
            self.median, self.least, self.most
        )
    }
}
