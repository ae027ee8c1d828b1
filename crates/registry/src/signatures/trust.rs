//! Sigstore's trust root: supplied in a file, or fetched through TUF on first need.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sigstore_verify::crypto::{CertificateInfo, parse_certificate_info};
use sigstore_verify::trust_root::{TrustedRoot, TufConfig};
use sigstore_verify::types::DerPublicKey;
use sigstore_verify::{PublicKeyVerificationPolicy, VerificationPolicy, Verifier};
use wasmgate_kubernetes::text::with_causes;

use super::signature::Signature;
use crate::error::{Error, ErrorKind, Result};
use crate::files;
use crate::net::Transport;

const REFRESH_AFTER: Duration = Duration::from_secs(24 * 3600);
const RETRY_AFTER: Duration = Duration::from_secs(10);
const TUF_TIMEOUT: Duration = Duration::from_secs(60);
/// 1.3.6.1.4.1.11129.2.4.2, in DER: the extension that holds certificate timestamps.
const SCT_OID: &[u8] = &[6, 10, 0x2b, 6, 1, 4, 1, 0xd6, 0x79, 2, 4, 2];
const SECTIONS: [&str; 4] = [
    "tlogs",
    "ctlogs",
    "certificateAuthorities",
    "timestampAuthorities",
];

pub(crate) struct Trust {
    file: Option<PathBuf>,
    cache_dir: Option<PathBuf>,
    /// The root last made from `file`, with the content that it was made from.
    supplied: Mutex<Option<(Value, Arc<TrustRoot>)>>,
    public: Arc<Mutex<Option<Attempt>>>,
    refreshing: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone)]
struct Attempt {
    root: Result<Arc<TrustRoot>>,
    again_at: Instant,
}

pub(crate) struct TrustRoot {
    verifier: Verifier,
    /// The JSON that it was made from.
    pub(super) sections: Value,
    /// A private Sigstore may run without either kind of log, and then no entry can be demanded.
    pub(super) has_signature_log: bool,
    pub(super) has_certificate_log: bool,
    /// A private authority need not embed timestamps, and Kubewarden never asks for them.
    pub(super) demands_certificate_timestamp: bool,
}

impl Trust {
    pub(crate) fn new(file: Option<PathBuf>, cache_dir: Option<PathBuf>) -> Result<Self> {
        let trust = Self {
            file,
            cache_dir,
            supplied: Mutex::default(),
            public: Arc::default(),
            refreshing: Arc::default(),
        };
        // A mistake in the file is reported at start-up rather than at the first keyless signature.
        trust
            .file
            .as_deref()
            .map(|file| trust.read(file))
            .transpose()?;
        Ok(trust)
    }

    pub(crate) async fn root(&self, transport: &Arc<Transport>) -> Result<Arc<TrustRoot>> {
        if let Some(file) = &self.file {
            return self.read(file);
        }
        let turn = self.refreshing.clone().try_lock_owned();
        let last = locked(&self.public).clone();
        let known = last.as_ref().and_then(|attempt| attempt.root.clone().ok());
        if let Ok(turn) = turn
            && last.is_none_or(|attempt| attempt.again_at <= Instant::now())
        {
            // A task of its own, so that the download outlives a policy that runs out of time.
            let refresh = refresh(
                self.public.clone(),
                transport.clone(),
                self.cache_dir.clone(),
            );
            tokio::spawn(async move {
                refresh.await;
                drop(turn);
            });
        }
        if let Some(root) = known {
            return Ok(root);
        }
        drop(self.refreshing.lock().await);
        let last = locked(&self.public).clone();
        last.ok_or_else(|| {
            Error::new(
                ErrorKind::NoTrustRoot,
                "fetching the Sigstore trust root was interrupted",
            )
        })?
        .root
    }

    fn read(&self, path: &Path) -> Result<Arc<TrustRoot>> {
        let file: Value = files::read_config(path)?;
        let mut supplied = locked(&self.supplied);
        if let Some((_, root)) = supplied.as_ref().filter(|(content, _)| *content == file) {
            return Ok(root.clone());
        }
        let root = file
            .get("trustedRoot")
            .or(file.get("trusted_root"))
            .unwrap_or(&file);
        let root =
            Arc::new(TrustRoot::from_json(root).map_err(|error| error.about(path.display()))?);
        *supplied = Some((file, root.clone()));
        Ok(root)
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn refresh(
    last: Arc<Mutex<Option<Attempt>>>,
    transport: Arc<Transport>,
    cache_dir: Option<PathBuf>,
) {
    let fetched = fetch_public_root(&transport, cache_dir).await.map(Arc::new);
    let again_at = Instant::now()
        + if fetched.is_ok() {
            REFRESH_AFTER
        } else {
            RETRY_AFTER
        };
    let mut last = locked(&last);
    let root = fetched.or_else(|error| {
        let known = last.take().and_then(|attempt| attempt.root.ok());
        known
            .inspect(|_| tracing::warn!(%error, "keeping the last Sigstore trust root"))
            .ok_or(error)
    });
    *last = Some(Attempt { root, again_at });
}

async fn fetch_public_root(transport: &Transport, cache_dir: Option<PathBuf>) -> Result<TrustRoot> {
    let client = transport
        .client(transport.route("tuf-repo-cdn.sigstore.dev"))
        .await?;
    let config = TufConfig::production().with_http_client(client.clone());
    // A read-only file system costs the cache, not the verification.
    let config = match cache_dir.filter(|dir| std::fs::create_dir_all(dir).is_ok()) {
        Some(dir) => config.with_cache_dir(dir),
        None => config.without_cache(),
    };
    let online =
        match tokio::time::timeout(TUF_TIMEOUT, TrustedRoot::from_tuf(config.clone())).await {
            Ok(outcome) => outcome.map_err(|cause| with_causes(&cause)),
            Err(elapsed) => Err(elapsed.to_string()),
        };
    let root = match online {
        Ok(root) => root,
        Err(cause) => TrustedRoot::from_tuf(config.offline()).await.map_err(|_| {
            Error::new(
                ErrorKind::NoTrustRoot,
                format_args!("cannot fetch the Sigstore trust root (--sigstore-trust-config supplies one offline): {cause}"),
            )
        })?,
    };
    Ok(TrustRoot {
        demands_certificate_timestamp: true,
        ..TrustRoot::from_json(&json!(root))?
    })
}

impl TrustRoot {
    /// Leaves out each entry that we cannot use, so that a new key type breaks nothing else.
    pub(super) fn from_json(root: &Value) -> Result<Self> {
        let entries = |section: &str| {
            root[section]
                .as_array()
                .map(Vec::as_slice)
                .unwrap_or_default()
        };
        let mut usable =
            json!({"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"});
        let mut verifier = None;
        for section in SECTIONS {
            let mut kept = Vec::new();
            for (index, entry) in entries(section).iter().enumerate() {
                kept.push(with_defaults(entry));
                usable[section] = json!(kept);
                match verifier_for(&usable) {
                    Ok(wider) => verifier = Some(wider),
                    Err(cause) => {
                        tracing::warn!(
                            section,
                            index,
                            cause,
                            "ignoring an entry of the Sigstore trust root"
                        );
                        kept.pop();
                    }
                }
            }
            usable[section] = json!(kept);
        }
        Ok(Self {
            verifier: verifier.ok_or_else(|| {
                Error::invalid("trustedRoot names no usable certificate authority or log")
            })?,
            sections: usable,
            has_signature_log: !entries("tlogs").is_empty(),
            has_certificate_log: !entries("ctlogs").is_empty(),
            demands_certificate_timestamp: false,
        })
    }

    /// The certificate of a keyless signature, once its chain, time and log entries check out.
    pub(super) fn certified(
        &self,
        signature: &Signature,
    ) -> std::result::Result<CertificateInfo, String> {
        let mut policy = VerificationPolicy::any_identity();
        if !self.has_signature_log {
            // The signing time must then come from a timestamp authority.
            policy = policy.skip_tlog_unsafe();
        }
        let bundle = signature.bundle.as_ref()?;
        let is_stamped = bundle.signing_certificate().is_some_and(|der| {
            der.as_bytes()
                .windows(SCT_OID.len())
                .any(|part| part == SCT_OID)
        });
        let is_checkable = self.has_certificate_log && is_stamped;
        if !is_checkable && !self.demands_certificate_timestamp {
            policy = policy.skip_sct();
        }
        let outcome = self.verifier.verify(signature.artifact(), bundle, &policy);
        let outcome = outcome.map_err(|cause| with_causes(&cause))?;
        outcome
            .certificate()
            .cloned()
            .ok_or_else(|| "it has no certificate".into())
    }

    /// The Unix time at which the log recorded a signature by `key`, if the log says.
    pub(super) fn logged_at(
        &self,
        signature: &Signature,
        key: &DerPublicKey,
    ) -> std::result::Result<Option<i64>, String> {
        let bundle = signature.bundle.as_ref()?;
        let outcome = match bundle.signing_certificate() {
            Some(certificate)
                if parse_certificate_info(certificate)
                    .is_ok_and(|info| info.public_key == *key) =>
            {
                let policy = VerificationPolicy::any_identity().skip_certificate_chain();
                self.verifier.verify(signature.artifact(), bundle, &policy)
            }
            Some(_) => return Err("its log entry is for another key".into()),
            None => self.verifier.verify(
                signature.artifact(),
                bundle,
                &PublicKeyVerificationPolicy::new(key.clone()),
            ),
        };
        let outcome = outcome.map_err(|cause| with_causes(&cause))?;
        Ok(outcome
            .verified_timestamps()
            .iter()
            .map(|time| time.as_second())
            .min())
    }
}

/// Protobuf's JSON form leaves empty strings out.
fn with_defaults(entry: &Value) -> Value {
    let mut entry = entry.clone();
    if let Some(fields) = entry.as_object_mut() {
        for name in ["uri", "baseUrl"] {
            fields.entry(name).or_insert_with(|| json!(""));
        }
    }
    entry
}

fn verifier_for(root: &Value) -> std::result::Result<Verifier, String> {
    let root = TrustedRoot::from_json(&root.to_string()).map_err(|cause| with_causes(&cause))?;
    Verifier::new(&root).map_err(|cause| with_causes(&cause))
}

#[cfg(test)]
mod tests {
    use sigstore_verify::trust_root::{SIGSTORE_PRODUCTION_TRUSTED_ROOT, TrustedRoot};

    use super::*;

    #[test]
    fn the_public_root_survives_the_trip_from_the_tuf_client() {
        let root = json!(TrustedRoot::from_json(SIGSTORE_PRODUCTION_TRUSTED_ROOT).unwrap());
        verifier_for(&root).map(drop).unwrap();
        let root = TrustRoot::from_json(&root).unwrap();
        assert!(root.has_signature_log && root.has_certificate_log);
    }

    #[test]
    fn a_root_with_nothing_usable_is_refused() {
        assert!(TrustRoot::from_json(&json!({"tlogs": [{"publicKey": 1}]})).is_err());
    }
}
