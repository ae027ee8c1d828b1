//! Manifests, signatures and uploads, by an image's name.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use serde_json::Value;
use wasmgate_policy::address::Reference;

use crate::credentials::{CredentialProviders, Credentials, Keyring};
use crate::error::{Error, Result};
use crate::files::{MAX_CONFIG_BYTES, MAX_MODULE_BYTES, too_large};
use crate::net::{Sources, Transport};
use crate::oci::{Authorizations, Repository, Throttles};
use crate::progress::Progress;
use crate::signatures::{self, Claim, Signatures, Trust, TrustRoot, VerificationConfig};

/// Talks to registries. Creating one opens no connection, and clones share everything.
#[derive(Clone)]
pub struct Client(Arc<ClientState>, Option<Arc<(Keyring, String)>>);

/// How to reach registries, and whom to trust.
#[derive(Default)]
pub struct ClientOptions {
    /// The YAML file of insecure hosts, private CAs and proxies.
    pub sources_path: Option<PathBuf>,
    /// The folder that holds `config.json`; by default `DOCKER_CONFIG`, then `~/.docker`.
    pub docker_config_dir: Option<PathBuf>,
    /// Programs that give credentials, as they do to the kubelet.
    pub credential_providers: Option<CredentialProviders>,
    /// A Sigstore client trust config or trusted root, used instead of the public one.
    pub sigstore_trust_config: Option<PathBuf>,
    /// Where Sigstore's trust root is kept between runs.
    pub sigstore_cache_dir: Option<PathBuf>,
}

struct ClientState {
    sources_path: Option<PathBuf>,
    credentials: Credentials,
    throttles: Throttles,
    transport: Mutex<Arc<Transport>>,
    grants: Authorizations,
    trust: Trust,
}

impl Client {
    /// Fails if a file that the options name cannot be used.
    pub fn new(options: ClientOptions) -> Result<Self> {
        let sources = Sources::read(options.sources_path.as_deref())?;
        let state = ClientState {
            sources_path: options.sources_path,
            credentials: Credentials::new(options.docker_config_dir, options.credential_providers)?,
            throttles: Throttles::default(),
            transport: Mutex::new(Arc::new(Transport::new(sources))),
            grants: Authorizations::default(),
            trust: Trust::new(options.sigstore_trust_config, options.sigstore_cache_dir)?,
        };
        Ok(Self(Arc::new(state), None))
    }

    /// A client that tries `keyring` first. What it obtains so serves no other `owner`.
    #[must_use]
    pub fn with_keyring(&self, owner: &str, keyring: Keyring) -> Self {
        let name = keyring.fingerprint(owner);
        Self(
            self.0.clone(),
            (!keyring.is_empty()).then(|| Arc::new((keyring, name))),
        )
    }

    /// Clients with the same account get the same answers. It gives no credential away.
    pub fn account(&self) -> &str {
        self.1.as_ref().map_or("", |lent| &lent.1)
    }

    /// What the image's registry said, while the wait that it asked for lasts.
    pub fn throttle(&self, reference: &Reference) -> Option<Error> {
        let error = self.repository(reference).throttle()?;
        Some(error.about(reference))
    }

    /// The `sha256:HEX` of the manifest or index that the name points to now.
    pub async fn manifest_digest(&self, image: &str) -> Result<String> {
        let reference = image.parse()?;
        let digest = self.repository(&reference).manifest_digest().await;
        digest.map_err(|error| error.about(reference))
    }

    /// The image's manifest or index, as the registry holds it.
    pub async fn manifest(&self, image: &str) -> Result<Value> {
        let reference = image.parse()?;
        let manifest = self
            .repository(&reference)
            .manifest(reference.version())
            .await;
        manifest
            .and_then(|manifest| json(&manifest.bytes))
            .map_err(|error| error.about(reference))
    }

    /// `{manifest, digest, config}`. An index resolves to the image for this machine's platform.
    pub async fn manifest_and_config(&self, image: &str) -> Result<Value> {
        let reference = image.parse()?;
        let repository = self.repository(&reference);
        let fetch = async {
            let mut manifest = repository.manifest(reference.version()).await?;
            if manifest.is_index() {
                manifest = repository
                    .child(manifest.entry_for_this_platform()?)
                    .await?;
            }
            let config = manifest
                .config
                .ok_or_else(|| Error::corrupt("the manifest has no config"))?;
            let config = repository
                .blob(&config.digest, MAX_CONFIG_BYTES, None)
                .await?;
            Ok(serde_json::json!({
                "manifest": json(&manifest.bytes)?,
                "digest": manifest.digest,
                "config": json(&config)?,
            }))
        };
        fetch.await.map_err(|error: Error| error.about(&reference))
    }

    /// The manifests that carry an image's signatures, unverified.
    pub async fn signature_manifests(&self, image: &str) -> Result<Vec<Value>> {
        let reference = image.parse()?;
        let repository = self.repository(&reference);
        let list = async {
            let digest = repository.manifest_digest().await?;
            let manifests = signatures::manifests(&repository, &digest).await?;
            manifests
                .iter()
                .map(|manifest| json(&manifest.bytes))
                .collect::<Result<_>>()
        };
        list.await.map_err(|error: Error| error.about(&reference))
    }

    /// Publishes a module and returns `host/repository@digest`.
    pub async fn push(
        &self,
        destination: &str,
        module: Bytes,
        annotations: &BTreeMap<String, String>,
        progress: Option<&dyn Progress>,
    ) -> Result<String> {
        let reference: Reference = destination.parse()?;
        let size = module.len() as u64;
        if size > MAX_MODULE_BYTES {
            return Err(too_large(MAX_MODULE_BYTES));
        }
        let repository = Repository {
            actions: "pull,push",
            ..self.repository(&reference)
        };
        let transfer =
            progress.map(|progress| progress.start(&reference.to_string(), Some(size)).into());
        let digest = repository
            .push(module, annotations, transfer)
            .await
            .map_err(|error| error.about(&reference))?;
        Ok(format!(
            "{}/{}@{digest}",
            reference.host, reference.repository
        ))
    }

    pub(crate) async fn check(
        &self,
        digest: &str,
        found: &Signatures,
        config: &VerificationConfig,
    ) -> Result<()> {
        let verified = signatures::verify(digest, Claim::Image, found, config, self.trust_root());
        verified.await.map(drop)
    }

    pub(crate) async fn trust_root(&self) -> Result<Arc<TrustRoot>> {
        self.0.trust.root(&self.transport()).await
    }

    pub(crate) fn repository<'a>(&'a self, reference: &'a Reference) -> Repository<'a> {
        Repository {
            reference,
            transport: self.transport(),
            grants: &self.0.grants,
            throttles: &self.0.throttles,
            credentials: &self.0.credentials,
            lent: self.1.as_deref(),
            actions: "pull",
        }
    }

    /// Rereads the sources file, keeping open connections unless it has changed.
    pub(crate) fn transport(&self) -> Arc<Transport> {
        let reread = self
            .0
            .sources_path
            .as_deref()
            .map(|path| Sources::read(Some(path)));
        let mut current = self
            .0
            .transport
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        match reread {
            Some(Ok(sources)) if sources != *current.sources() => {
                *current = Arc::new(Transport::new(sources))
            }
            Some(Err(error)) => tracing::warn!(%error, "keeping the last good sources file"),
            _ => {}
        }
        current.clone()
    }
}

fn json(bytes: &[u8]) -> Result<Value> {
    serde_json::from_slice(bytes)
        .map_err(|cause| Error::corrupt(format_args!("the answer is not JSON: {cause}")))
}
