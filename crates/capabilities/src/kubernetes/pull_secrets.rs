//! The pull Secrets of the Pod that is being judged.
//!
//! The host reads their names from the request itself, so a policy can neither choose nor see them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasmgate_kubernetes::kinds::ApiResource;
use wasmgate_kubernetes::object::{items, text};
use wasmgate_kubernetes::review::Request;
use wasmgate_kubernetes::workloads::is_workload;
use wasmgate_registry::Keyring;

use super::api_server::{ApiServer, describe};
use crate::memo::Memo;

/// Long enough for a rollout's Pods to share one reading, and short enough for a new Secret to count.
const LIFETIME: Duration = Duration::from_secs(2);
const MAX_SECRETS: usize = 32;

/// The credentials that one Pod brings.
#[derive(Default)]
pub(crate) struct PullSecrets {
    pub(crate) namespace: String,
    pub(crate) keyring: Keyring,
    /// Why some are lacking. As for the kubelet, that matters only if the registry refuses.
    pub(crate) notes: Vec<String>,
    bytes: usize,
}

pub(crate) struct PullSecretReader {
    api: ApiServer,
    /// The namespaces whose Secrets the admin lets us use, or `*`.
    granted: BTreeSet<String>,
    recent: Memo<Arc<PullSecrets>>,
}

/// A Pod, a workload or a template.
#[derive(Deserialize)]
struct Object {
    spec: Option<Spec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    template: Option<Box<Object>>,
    job_template: Option<Box<Object>>,
    service_account_name: Option<String>,
    image_pull_secrets: Option<Value>,
}

/// What a Pod's spec names.
#[derive(Clone, Serialize)]
struct Names {
    namespace: String,
    account: String,
    secrets: Vec<String>,
}

impl PullSecretReader {
    pub(super) fn new(api: ApiServer, granted: BTreeSet<String>) -> Self {
        let recent = Memo::new(LIFETIME, 16 << 20, |it: &Arc<PullSecrets>| it.bytes);
        Self {
            api,
            granted,
            recent,
        }
    }

    pub(super) async fn of(&self, request: &Request) -> Option<Arc<PullSecrets>> {
        let names = Names::of(request)?;
        let noting = |note: String| {
            Arc::new(PullSecrets {
                notes: vec![note],
                ..PullSecrets::default()
            })
        };
        if !self.granted.contains("*") && !self.granted.contains(&names.namespace) {
            let note =
                "the Pod's own pull Secrets are used only in the namespaces of podPullSecretsFrom";
            return (!names.secrets.is_empty()).then(|| noting(note.into()));
        }
        let read = self.recent.get(&names, || {
            let (api, names) = (self.api.clone(), names.clone());
            async move { Ok(Arc::new(names.read(&api).await)) }
        });
        Some(read.await.unwrap_or_else(|error| noting(error.to_string())))
    }
}

impl Names {
    fn of(request: &Request) -> Option<Self> {
        let envelope = request.envelope()?;
        let (group, kind) = (&*envelope.kind.group, &*envelope.kind.kind);
        if (group, kind) != ("", "Pod") && !is_workload(group, kind) {
            return None;
        }
        let mut spec = serde_json::from_str::<Object>(request.subject()?)
            .ok()?
            .spec?;
        while let Some(inner) = spec.job_template.take().or(spec.template.take()) {
            spec = inner.spec?;
        }
        Some(Self {
            namespace: envelope.namespace.clone().filter(|it| !it.is_empty())?,
            account: (spec.service_account_name.filter(|it| !it.is_empty()))
                .unwrap_or("default".into()),
            secrets: names_in(&spec.image_pull_secrets.unwrap_or_default()).collect(),
        })
    }

    async fn read(mut self, api: &ApiServer) -> PullSecrets {
        let get = async |kind: &str, plural, name: &str| {
            let resource = ApiResource::new("v1", kind, plural, true);
            let json = api.get(&resource, Some(&self.namespace), name).await;
            let json = json
                .map_err(|cause| format!("cannot read the {kind} {name}: {}", describe(&cause)))?;
            Ok::<_, String>(json.and_then(|it| serde_json::from_str::<Value>(&it).ok()))
        };
        let mut found = PullSecrets {
            namespace: self.namespace.clone(),
            ..PullSecrets::default()
        };
        match get("ServiceAccount", "serviceaccounts", &self.account).await {
            Ok(account) => self
                .secrets
                .extend(names_in(&account.unwrap_or_default()["imagePullSecrets"])),
            Err(cause) => found.notes.push(cause),
        }
        let mut seen = BTreeSet::new();
        for name in self
            .secrets
            .iter()
            .filter(|it| seen.insert(*it))
            .take(MAX_SECRETS)
        {
            let added = get("Secret", "secrets", name).await.and_then(|secret| {
                let secret =
                    secret.ok_or_else(|| format!("the pull Secret {name} does not exist"))?;
                found
                    .add(&secret)
                    .map_err(|cause| format!("the pull Secret {name}: {cause}"))
            });
            found.notes.extend(added.err());
        }
        found
    }
}

impl PullSecrets {
    fn add(&mut self, secret: &Value) -> Result<(), String> {
        let mut data = |key: &str| {
            let data = BASE64_STANDARD
                .decode(text(&secret["data"][key]))
                .unwrap_or_default();
            self.bytes += data.len();
            data
        };
        match text(&secret["type"]) {
            "kubernetes.io/dockerconfigjson" => {
                self.keyring.add_docker_config(&data(".dockerconfigjson"))
            }
            "kubernetes.io/dockercfg" => self.keyring.add_dockercfg(&data(".dockercfg")),
            _ => Err("its type is not kubernetes.io/dockerconfigjson".into()),
        }
    }
}

fn names_in(references: &Value) -> impl Iterator<Item = String> {
    let names = items(references).iter().map(|it| text(&it["name"]));
    names
        .filter(|it| !it.is_empty())
        .take(MAX_SECRETS)
        .map(str::to_owned)
}
