//! Manifests and signatures of images, each looked up once a minute however many ask.

mod verify;

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::{Value, json};
use wasmgate_kubernetes::object::text;
use wasmgate_policy::host::HostError;
use wasmgate_registry::{Client, Error, ErrorKind, Reference};
use wasmgate_shares::{Holder, Stock};

pub(crate) use self::verify::{Signers, Verify};
use crate::kubernetes::PullSecrets;
use crate::memo::Memo;
use crate::{invalid, unavailable};

const LIFETIME: Duration = Duration::from_secs(60);
/// For as long, a registry that failed or refused us is not asked the same again.
const FAILURE_LIFETIME: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(30);
const TIME_TO_REPORT: Duration = Duration::from_millis(200);
const LOOKUPS_AT_ONCE: usize = 256;
/// For each namespace.
const LOOKUPS_PER_HOST: usize = 32;
/// Attestations may be this many times as large as signatures.
const ATTESTATION_WEIGHT: usize = 4;

/// What is asked about an image.
#[derive(Clone, Serialize)]
pub(crate) enum Query {
    Digest(String),
    Manifest(String),
    ManifestAndConfig(String),
    Verify(Box<Verify>),
}

impl Query {
    fn image(&self) -> &str {
        match self {
            Self::Digest(image) | Self::Manifest(image) | Self::ManifestAndConfig(image) => image,
            Self::Verify(verify) => &verify.image,
        }
    }

    /// The image, and then the repository of its signatures if that is another.
    fn references(&self) -> Result<Vec<Reference>, HostError> {
        let other = match self {
            Self::Verify(verify) => verify.repository.as_deref(),
            _ => None,
        };
        let names = [self.image()].into_iter().chain(other);
        names.map(|name| name.parse().map_err(invalid)).collect()
    }
}

pub(crate) struct Registries {
    client: Option<Client>,
    replies: Memo<Arc<str>>,
    lookups: Stock,
}

/// One call's way to the registries.
struct Asker<'a> {
    registries: &'a Registries,
    client: Client,
    /// Why the Pod's own credentials may be lacking.
    notes: &'a [String],
    holder: Holder,
}

impl Registries {
    pub(crate) fn new(client: Option<Client>) -> Self {
        Self {
            client,
            replies: Memo::new(LIFETIME, 32 << 20, |reply: &Arc<str>| reply.len())
                .keeping_failures(FAILURE_LIFETIME),
            lookups: Stock::revocable_up_to(LOOKUPS_AT_ONCE, LOOKUPS_PER_HOST),
        }
    }

    pub(crate) async fn ask(
        &self,
        query: Query,
        secrets: impl Future<Output = Arc<PullSecrets>>,
        deadline: Option<Instant>,
        holder: Holder,
    ) -> Result<String, HostError> {
        let Some(client) = &self.client else {
            return Err(unavailable("there is no access to registries here"));
        };
        // The policy needs a moment to say what went wrong, which a timeout would not.
        let left = deadline.map_or(2 * TIMEOUT, |at| {
            at.saturating_duration_since(Instant::now())
        });
        let end = tokio::time::Instant::now() + left - (left / 4).min(TIME_TO_REPORT);
        let references = query.references()?;
        let secrets = tokio::time::timeout_at(end, secrets).await;
        let secrets = secrets.map_err(|_| {
            unavailable("the Pod's pull Secrets could not be read within the policy's time limit")
        })?;
        let client = client.with_keyring(&secrets.namespace, secrets.keyring.narrowed(&references));

        let throttle = || references.iter().find_map(|it| client.throttle(it));
        // An answer that is at hand is still given.
        let end = match throttle().and_then(|it| it.retry_after()) {
            Some(wait) if wait > left => {
                end.min(tokio::time::Instant::now() + Duration::from_millis(1))
            }
            _ => end,
        };
        let asker = Asker {
            registries: self,
            client: client.clone(),
            notes: &secrets.notes,
            holder: holder.sibling(&references[0].host),
        };
        match tokio::time::timeout_at(end, asker.ask(query, &references[0])).await {
            Ok(reply) => Ok(reply?.to_string()),
            Err(_) => Err(throttle().map_or_else(
                || unavailable("registry unreachable: no answer within the policy's time limit"),
                unavailable,
            )),
        }
    }
}

impl Asker<'_> {
    /// A tag is resolved by itself, so that every signer is checked on one digest, and the image
    /// needs no second verification once it is pinned.
    async fn ask(&self, mut query: Query, image: &Reference) -> Result<Arc<str>, HostError> {
        if let Query::Verify(verify) = &mut query {
            let digest = match &image.digest {
                Some(digest) => digest.clone(),
                None => {
                    verify.demands().map_err(invalid)?;
                    let reply = self.remembered(Query::Digest(verify.image.clone())).await?;
                    text(&serde_json::from_str::<Value>(&reply).map_err(invalid)?["digest"]).into()
                }
            };
            verify.image = format!("{}/{}@{digest}", image.host, image.repository);
        }
        self.remembered(query).await
    }

    async fn remembered(&self, query: Query) -> Result<Arc<str>, HostError> {
        let question = (self.client.account(), self.notes, &query);
        let lookup = || {
            let (client, query, lookups) = (
                self.client.clone(),
                query.clone(),
                self.registries.lookups.clone(),
            );
            let (holder, notes) = (self.holder, self.notes.to_vec());
            let weight = match &query {
                Query::Verify(verify) if verify.predicate_type.is_some() => ATTESTATION_WEIGHT,
                _ => 1,
            };
            let lookup = async move {
                loop {
                    let turn = lookups.take(holder, weight).await;
                    tokio::select! {
                        reply = look_up(&client, &query) => return reply,
                        () = turn.revoked() => {}
                    }
                }
            };
            async move {
                match tokio::time::timeout(TIMEOUT, lookup).await {
                    Ok(Ok(reply)) => Ok(reply.to_string().into()),
                    Ok(Err(error)) if error.kind() == ErrorKind::NotAuthorised => {
                        Err(unavailable(notes.iter().fold(error, Error::noting)))
                    }
                    Ok(Err(error)) if error.is_transient() => Err(unavailable(error)),
                    Ok(Err(error)) => Err(invalid(error)),
                    Err(_) => Err(unavailable(format!(
                        "registry unreachable: no answer in {TIMEOUT:?}"
                    ))),
                }
            }
        };
        self.registries.replies.get(&question, lookup).await
    }
}

async fn look_up(client: &Client, query: &Query) -> Result<Value, Error> {
    match query {
        Query::Digest(image) => Ok(json!({"digest": client.manifest_digest(image).await?})),
        Query::Manifest(image) => client.manifest(image).await,
        Query::ManifestAndConfig(image) => client.manifest_and_config(image).await,
        Query::Verify(verify) => verify.answer(client).await,
    }
}
