//! Carries out a plan.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use super::notice::{Notice, Reason};
use super::observe::{NUDGED, Secrets};
use super::pace::Pace;
use super::plan::{Plan, Step};
use super::{Options, secret};

/// Shorter than the hour for which a cluster keeps an Event.
const WARN_AGAIN: Duration = Duration::from_secs(30 * 60);

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("cannot read the Secrets: {0}")]
    Read(kube::Error),
    #[error("cannot make a certificate: {0}")]
    Sign(#[from] rcgen::Error),
    #[error("cannot write the Secret {0}: {1}")]
    Write(String, kube::Error),
    #[error("the API server is too slow")]
    TimedOut,
}

pub(super) struct Writer {
    namespace: String,
    secrets: Api<Secret>,
    pods: Api<Pod>,
    client: Client,
    warned: HashMap<Notice, Instant>,
    pub(super) pace: Pace,
}

impl Writer {
    pub(super) fn new(client: &Client, options: &Options) -> Self {
        Self {
            namespace: options.namespace.clone(),
            secrets: Api::namespaced(client.clone(), &options.namespace),
            pods: Api::namespaced(client.clone(), &options.namespace),
            client: client.clone(),
            warned: HashMap::new(),
            pace: Pace::new(Instant::now()),
        }
    }

    /// A Secret that cannot be written holds up no other.
    pub(super) async fn apply(
        &mut self,
        plan: &Plan,
        read: &Secrets,
        now: Timestamp,
    ) -> Result<(), Error> {
        let stores = |step: &Step| matches!(step, Step::StoreCa { .. } | Step::StoreLeaf { .. });
        if plan.steps.iter().any(stores) {
            self.pace.record(Instant::now());
        }
        let mut outcome = Ok(());
        let mut last_write_failed = false;
        for step in &plan.steps {
            let (wanted, notice) = match step {
                Step::StoreCa { record, notice } => {
                    (secret::write_ca(record, read.get(super::CA_SECRET)), notice)
                }
                Step::StoreLeaf {
                    subject,
                    pair,
                    bundle,
                    notice,
                } => (
                    secret::write_leaf(subject, pair, bundle, read.get(&subject.secret)),
                    notice,
                ),
                Step::Nudge { pod } => {
                    // Each nudge starts a pass, so this would otherwise retry with no pause.
                    if !last_write_failed {
                        self.nudge(pod, now).await;
                    }
                    continue;
                }
                Step::Warn { secret, notice } => {
                    self.warn(secret, read, notice).await;
                    continue;
                }
            };
            let name = wanted.name_any();
            let stored = self.store(wanted, read.get(&name)).await;
            last_write_failed = stored.is_err();
            match (stored, notice) {
                (Ok(stored), Some(notice)) => self.report(&stored, notice).await,
                (Ok(_), None) => {}
                (Err(error), _) => {
                    let message = format!("Cannot write this Secret: {error}");
                    if !matches!(&error, kube::Error::Api(status) if status.code == 409) {
                        self.warn(
                            &name,
                            read,
                            &Notice::new(Reason::CertificateNotStored, message),
                        )
                        .await;
                    }
                    outcome = Err(Error::Write(name, error));
                }
            }
        }
        outcome
    }

    async fn store(&self, mut wanted: Secret, existing: Option<&Secret>) -> kube::Result<Secret> {
        let name = wanted.name_any();
        match existing {
            Some(old) if secret::misshapen(old).is_none() => {
                return self
                    .secrets
                    .replace(&name, &PostParams::default(), &wanted)
                    .await;
            }
            Some(old) => {
                let as_read = Preconditions {
                    uid: old.uid(),
                    resource_version: old.resource_version(),
                };
                let params = DeleteParams::default().preconditions(as_read);
                self.secrets.delete(&name, &params).await?;
                wanted.metadata.uid = None;
                wanted.metadata.resource_version = None;
            }
            None => {}
        }
        self.secrets.create(&PostParams::default(), &wanted).await
    }

    async fn nudge(&self, pod: &str, now: Timestamp) {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {NUDGED: now.to_string()}}}));
        match self
            .pods
            .patch_metadata(pod, &PatchParams::default(), &patch)
            .await
        {
            Ok(_) => {}
            Err(kube::Error::Api(status)) if status.is_not_found() => {}
            Err(error) => tracing::warn!(pod, %error, "cannot hasten a certificate to its pod"),
        }
    }

    async fn warn(&mut self, name: &str, read: &Secrets, notice: &Notice) {
        self.warned.retain(|_, at| at.elapsed() < WARN_AGAIN);
        if self.warned.contains_key(notice) {
            return;
        }
        self.warned.insert(notice.clone(), Instant::now());
        let absent = Secret {
            metadata: ObjectMeta {
                name: Some(name.into()),
                namespace: Some(self.namespace.clone()),
                ..ObjectMeta::default()
            },
            ..Secret::default()
        };
        self.report(read.get(name).unwrap_or(&absent), notice).await;
    }

    async fn report(&self, about: &Secret, notice: &Notice) {
        let secret = about.name_any();
        let type_ = if notice.reason.is_warning() {
            tracing::warn!(secret, "{}", notice.message);
            EventType::Warning
        } else {
            tracing::info!(secret, "{}", notice.message);
            EventType::Normal
        };
        let event = Event {
            type_,
            reason: format!("{:?}", notice.reason),
            // The API refuses a note of more than 1 KiB.
            note: Some(notice.message[..notice.message.floor_char_boundary(1024)].to_owned()),
            action: "ReconcileCertificates".into(),
            secondary: None,
        };
        // A recorder folds Events of one reason into the first, and would hide a different cause.
        let recorder = Recorder::new(self.client.clone(), "wasmgate-controller".into());
        if let Err(error) = recorder.publish(&event, &about.object_ref(&())).await {
            tracing::warn!(secret, %error, "cannot record an Event");
        }
    }
}
