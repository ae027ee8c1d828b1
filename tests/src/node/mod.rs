//! The node tier: a cluster that runs pods.
//!
//! | Variable | Effect |
//! |---|---|
//! | none | The first test starts a node (`tests/node/node`), which ends with the process |
//! | `WASMGATE_TEST_NODE` | The state folder of a node that `tests/node/node up` started |
//! | `WASMGATE_TEST_KUBECONFIG` | A throwaway cluster of your own, such as kind or k3d |
//! | `WASMGATE_TEST_REGISTRY` | With it: its plain-HTTP registry, as you and its nodes name it |
//! | `WASMGATE_TEST_POD_REGISTRY` | With it: the same registry as pods name it, if that differs |

mod guard;
mod location;
mod release;
mod reset;
mod traffic;
mod tunnel;

use std::ops::Deref;
use std::path::Path;
use std::process::Command;

use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};

pub use self::guard::Guard;
use self::location::Location;
pub use self::release::Release;
pub use self::traffic::Traffic;
use crate::{Cluster, binary, http_client, repository, require, run};

static LOCATION: Mutex<Option<Location>> = Mutex::const_new(None);

/// The sole use of the cluster, until dropped. It dereferences to the administrator's [`Cluster`].
pub struct Node {
    cluster: Cluster,
    location: MappedMutexGuard<'static, Location>,
}

impl Node {
    /// Waits for this test's turn, and removes whatever earlier tests left.
    pub async fn acquire() -> Option<Self> {
        if !["kubectl", "helm", "crane"].into_iter().all(require) {
            return None;
        }
        let mut slot = LOCATION.lock().await;
        if slot.is_none() {
            *slot = Location::open().await;
        }
        let mut location = MutexGuard::try_map(slot, Option::as_mut).ok()?;
        let cluster = Cluster::connect(&location.kubeconfig).await;
        if !location.has_image {
            push_image(&location, &binary(), &location.tag).await;
            location.has_image = true;
        }
        reset::reset(&cluster, &location.foreign_namespaces).await;
        Some(Self { cluster, location })
    }

    /// Installs the chart as `wasmgate` in the namespace `wasmgate`. See [`Release::install`].
    pub async fn install(&self, values: &[&str]) -> Release {
        let release = self.release("wasmgate", "wasmgate");
        release.install(values).await;
        release
    }

    /// A release that is not installed yet.
    pub fn release(&self, name: &str, namespace: &str) -> Release {
        Release::new(&self.cluster, &self.location, name, namespace)
    }

    /// The release that [`Node::install`] would make, but of another binary and chart.
    pub async fn release_of(&self, program: &Path, chart: &Path) -> Release {
        let tag = format!("{}-other", self.location.tag);
        push_image(&self.location, program, &tag).await;
        self.release("wasmgate", "wasmgate").of_build(chart, &tag)
    }

    /// Our image, as the node names it.
    pub fn image(&self) -> String {
        format!(
            "{}/wasmgate:{}",
            self.location.registry.for_nodes, self.location.tag
        )
    }

    /// The registry as pods name it. The default PolicyServer has it as an insecure source.
    pub fn pod_registry(&self) -> &str {
        &self.location.registry.for_pods
    }

    /// The same registry as this process reaches it, over plain HTTP.
    pub fn test_registry(&self) -> &str {
        &self.location.registry.for_tests
    }

    /// Pushes a module as `NAME:TAG`, and gives the address that a policy names it by.
    pub async fn push_module(&self, reference: &str, module: &[u8]) -> String {
        let client = http_client().build().expect("an HTTP client");
        let url = format!("http://{}", self.location.registry.for_tests);
        crate::registry::push_module(&client, &url, reference, module).await;
        format!("registry://{}/{reference}", self.pod_registry())
    }

    /// The address at which pods reach one of our loopback servers. Only a node of our own has that.
    pub fn expose(&self, address: &str) -> Option<String> {
        let Some(state) = &self.location.state else {
            crate::skip("pods of your own cluster cannot reach a test's server");
            return None;
        };
        let pid = std::fs::read_to_string(state.join("pid")).ok()?;
        let network = format!("/proc/{}/ns/net", pid.trim());
        let port =
            tunnel::open_outwards(network.as_ref(), address.rsplit(':').next()?.parse().ok()?);
        Some(format!("{}:{port}", self.pod_registry().split(':').next()?))
    }

    /// Kills the API server, and waits until the next one is ready.
    pub async fn restart_api_server(&self) {
        let state = self.location.state.as_ref();
        let mut restart = location::script("restart-api");
        restart.arg(state.expect("only a node of our own can have its API server restarted"));
        run(restart, "").await.success();
        crate::eventually("the API server to return", crate::PATIENCE, async || {
            let request = http::Request::get("/readyz").body(Vec::new())?;
            Ok(self.client().request_text(request).await?)
        })
        .await;
    }

    /// A loopback address that leads to a port of a pod, for as long as the result is kept.
    pub async fn forward(&self, namespace: &str, pod: &str, port: u16) -> (crate::Daemon, String) {
        let local = crate::free_port();
        let daemon = crate::Daemon::start(
            self.command("kubectl")
                .args(["port-forward", "--address=127.0.0.1", "-n", namespace, pod])
                .arg(format!("{local}:{port}")),
        );
        crate::eventually("the port to be forwarded", crate::PATIENCE, async || {
            anyhow::ensure!(daemon.log().contains("Forwarding from"), daemon.log());
            Ok(())
        })
        .await;
        (daemon, format!("127.0.0.1:{local}"))
    }
}

async fn push_image(location: &Location, program: &Path, tag: &str) {
    let mut build = Command::new(repository().join("scripts/image"));
    build
        .arg(format!("{}/wasmgate:{tag}", location.registry.for_tests))
        .env("WASMGATE_BIN", program);
    run(build, "").await.success();
}

impl Deref for Node {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Node {
    /// The cluster is about to be reset, so a failed test prints what would explain it.
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let show = |args: &[&str]| {
            let mut kubectl = self.command("kubectl");
            let output = kubectl.args(args).arg("--request-timeout=20s").output();
            output.map_or_else(
                |error| error.to_string(),
                |output| String::from_utf8_lossy(&output.stdout).into_owned(),
            )
        };
        eprintln!("{}", show(&["get", "pods", "-A", "-o", "wide"]));
        eprintln!("{}", show(&["events", "-A", "--types=Warning"]));
        let ours = "--selector=app.kubernetes.io/component";
        let places = "-o=jsonpath={range .items[*]}{.metadata.namespace} {.metadata.name} {end}";
        let pods = show(&["get", "pods", "-A", ours, places]);
        for pod in pods.split_whitespace().collect::<Vec<_>>().chunks_exact(2) {
            let log = show(&["logs", "--tail=40", "-n", pod[0], pod[1]]);
            eprintln!("---- the end of the log of {} ----\n{log}", pod[1]);
        }
    }
}
