//! Reads the cluster for a pass, and tells when another is worth making.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Debug;
use std::hash::Hash;
use std::net::SocketAddr;
use std::sync::Arc;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PartialObjectMeta};
use kube::runtime::reflector::{Store, store::Writer};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::plan::{Leaf, Observed, Replica};
use super::subject::Subject;
use super::x509::{Certificate, Pair};
use super::{CA_SECRET, Options, WEBHOOK_SELECTOR, probe, secret};
use crate::rights::log_failure;

pub(super) const NUDGED: &str = "wasmgate.dev/certificate-refresh";
const SERVER_LABEL: &str = "kubewarden/policy-server";
const DEFAULT_PORT: u16 = 8443;
const PROBES_AT_ONCE: usize = 16;

/// The Secrets that a pass read, by name. A write succeeds only on the version that was read.
pub(super) type Secrets = HashMap<String, Secret>;

pub(super) struct Observer {
    options: Arc<Options>,
    secrets: Api<Secret>,
    servers: Store<DynamicObject>,
    pods: Store<Pod>,
    validating: Store<ValidatingWebhookConfiguration>,
    mutating: Store<MutatingWebhookConfiguration>,
    /// What each pod, by UID, was last seen to serve.
    served: HashMap<String, Certificate>,
    watches: Watches,
}

impl Observer {
    /// Returns once every watch has listed: an empty cache would pass for an empty cluster.
    pub(super) async fn start(client: &Client, options: &Arc<Options>) -> Self {
        let namespace = &options.namespace;
        let all = watcher::Config::default;
        let kind = GroupVersionKind::gvk("policies.kubewarden.io", "v1", "PolicyServer");
        let kind = ApiResource::from_gvk(&kind);
        let mut watches = Watches::default();
        // Only a signal. Secrets are read afresh, so that no decision rests on a stale one.
        let secrets = Api::<PartialObjectMeta<Secret>>::namespaced(client.clone(), namespace);
        watches.add(secrets, (), all());
        let this = Self {
            options: options.clone(),
            secrets: Api::namespaced(client.clone(), namespace),
            servers: watches.add(Api::all_with(client.clone(), &kind), kind, all()),
            pods: watches.add(
                Api::namespaced(client.clone(), namespace),
                (),
                all().labels(SERVER_LABEL),
            ),
            validating: watches.add(Api::all(client.clone()), (), all().labels(WEBHOOK_SELECTOR)),
            mutating: watches.add(Api::all(client.clone()), (), all().labels(WEBHOOK_SELECTOR)),
            served: HashMap::new(),
            watches,
        };
        // These fail only if a watch has ended, and watches never end.
        let _ = tokio::join!(
            this.servers.wait_until_ready(),
            this.pods.wait_until_ready(),
            this.validating.wait_until_ready(),
            this.mutating.wait_until_ready(),
        );
        this
    }

    pub(super) async fn changed(&self) {
        self.watches.changed.notified().await;
    }

    pub(super) async fn observe(&mut self) -> kube::Result<(Observed, Secrets)> {
        let subjects = self.subjects();
        let own_name = self.options.own_ca_secret.as_deref();
        let names = subjects.iter().map(|subject| subject.secret.as_str());
        let names: Vec<_> = names.chain([CA_SECRET]).chain(own_name).collect();
        let mut secrets = Secrets::new();
        for name in names {
            if let Some(found) = self.secrets.get_opt(name).await? {
                secrets.insert(name.to_owned(), found);
            }
        }

        let mut leaves: Vec<_> = subjects
            .into_iter()
            .map(|subject| Leaf {
                found: secret::read_leaf(secrets.get(&subject.secret), &subject),
                subject,
                replicas: Vec::new(),
            })
            .collect();
        let own_ca = own_name.map(|name| own_ca(secrets.get(name), &leaves));
        self.find_replicas(&mut leaves).await;
        let observed = Observed {
            ca: secret::read_ca(secrets.get(CA_SECRET)),
            own_ca,
            hooks: self.hook_bundles(),
            leaves,
        };
        Ok((observed, secrets))
    }

    fn subjects(&self) -> Vec<Subject> {
        let servers = self.servers.state();
        let servers = servers
            .iter()
            .filter(|server| server.metadata.deletion_timestamp.is_none())
            .filter_map(|server| {
                Some(Subject::server(
                    &server.name_any(),
                    &server.uid()?,
                    &self.options,
                ))
            });
        servers
            .chain([Subject::controller(&self.options), Subject::scanner()])
            .collect()
    }

    fn hook_bundles(&self) -> Vec<Vec<Certificate>> {
        let (validating, mutating) = (self.validating.state(), self.mutating.state());
        let validating = validating
            .iter()
            .flat_map(|found| found.webhooks.iter().flatten());
        let mutating = mutating
            .iter()
            .flat_map(|found| found.webhooks.iter().flatten());
        let bundles: BTreeSet<&[u8]> = validating
            .map(|hook| &hook.client_config)
            .chain(mutating.map(|hook| &hook.client_config))
            .filter(|target| {
                target
                    .service
                    .as_ref()
                    .is_none_or(|service| service.namespace == self.options.namespace)
            })
            .map(|target| target.ca_bundle.as_ref().map_or(&[][..], |bytes| &bytes.0))
            .collect();
        bundles.into_iter().map(Certificate::all_in).collect()
    }

    async fn find_replicas(&mut self, leaves: &mut [Leaf]) {
        let mut probes = Vec::new();
        for pod in self.pods.state() {
            let server = pod.labels().get(SERVER_LABEL);
            let is_its =
                |leaf: &Leaf| leaf.subject.server.as_ref().map(|owner| &owner.name) == server;
            let (Some(index), Some(uid), Some(address)) =
                (leaves.iter().position(is_its), pod.uid(), address(&pod))
            else {
                continue;
            };
            // A replica never goes back to an older leaf, so one that is up to date is left alone.
            let known = self
                .served
                .remove(&uid)
                .filter(|seen| Some(seen) == leaves[index].stored());
            probes.push(async move {
                let serves = match known {
                    None => probe::served_by(address).await,
                    known => known,
                };
                (index, uid, replica(&pod, serves))
            });
        }
        self.served.clear();
        let mut results = stream::iter(probes).buffer_unordered(PROBES_AT_ONCE);
        while let Some((index, uid, replica)) = results.next().await {
            self.served
                .extend(replica.serves.clone().map(|seen| (uid, seen)));
            leaves[index].replicas.push(replica);
        }
        for leaf in leaves {
            leaf.replicas.sort_by(|a, b| a.pod.cmp(&b.pod));
        }
    }
}

fn own_ca(found: Option<&Secret>, leaves: &[Leaf]) -> Result<Pair, String> {
    let ca = secret::read_own_ca(found)?;
    let now = Timestamp::now();
    // The plan has clearer words for a CA that is out of date.
    if ca.certificate.is_valid_at(now) {
        let names: Vec<_> = leaves
            .iter()
            .flat_map(|leaf| leaf.subject.names.clone())
            .collect();
        ca.try_signing(&names, now)
            .map_err(|error| format!("has a CA whose leaves would be refused ({error})"))?;
    }
    Ok(ca)
}

/// Where a pod that has not finished listens for TLS.
fn address(pod: &Pod) -> Option<SocketAddr> {
    let status = pod.status.as_ref()?;
    // The address of a finished pod may be another's by now.
    if matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
        return None;
    }
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let mut ports = containers.flat_map(|container| container.ports.iter().flatten());
    let named = ports.find(|port| port.name.as_deref() == Some("https"));
    let port = named.map_or(Ok(DEFAULT_PORT), |port| port.container_port.try_into());
    Some(SocketAddr::new(
        status.pod_ip.as_ref()?.parse().ok()?,
        port.ok()?,
    ))
}

fn replica(pod: &Pod, serves: Option<Certificate>) -> Replica {
    let mut conditions = pod
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    Replica {
        pod: pod.name_any(),
        ready: pod.metadata.deletion_timestamp.is_none()
            && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True"),
        serves,
        nudged: pod
            .annotations()
            .get(NUDGED)
            .and_then(|text| text.parse().ok()),
    }
}

/// Watches that end when this is dropped.
#[derive(Default)]
struct Watches {
    tasks: JoinSet<()>,
    changed: Arc<Notify>,
}

impl Watches {
    fn add<K>(&mut self, api: Api<K>, kind: K::DynamicType, config: watcher::Config) -> Store<K>
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
        K::DynamicType: Eq + Hash + Clone + Send + Sync,
    {
        let name = K::plural(&kind).into_owned();
        let writer = Writer::new(kind);
        let store = writer.as_reader();
        let changed = self.changed.clone();
        let events = watcher(api, config).default_backoff();
        let events = events.modify(|object| object.managed_fields_mut().clear());
        self.tasks
            .spawn(events.reflect(writer).for_each(move |event| {
                match event {
                    Ok(_) => changed.notify_one(),
                    Err(error) => {
                        log_failure(&format!("cannot watch {name} for the certificates"), &error)
                    }
                }
                std::future::ready(())
            }));
        store
    }
}
