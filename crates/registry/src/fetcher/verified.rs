//! Fetching under a verification config, and taking modules from sibling replicas.

use bytes::Bytes;

use super::proof::Proof;
use super::{Fetched, Fetcher, WantedModule, module_layer, module_manifests};
use crate::error::{Error, Result};
use crate::files::blocking;
use crate::sha256_digest;
use crate::signatures::{self, Signatures, VerificationConfig};

impl Fetcher {
    /// Stores a module that a sibling replica supplied, if it passes the verification config.
    /// With the sibling's [`proof`](Self::proof), verification needs no registry.
    pub async fn adopt(&self, uri: &str, bytes: Bytes, proof: Option<&[u8]>) -> Result<Fetched> {
        let location = uri.parse()?;
        let digest = sha256_digest(&bytes);
        let wanted = WantedModule {
            location: &location,
            pin: Some(&digest),
            room: None,
        };
        let adopt = async {
            if let Some(config) = self.verification()? {
                let module = Fetched::new(bytes.clone(), None);
                match proof {
                    Some(proof) if self.proves(proof, wanted, &module, &config).await => {
                        self.keep_proof(&digest, proof.to_vec()).await;
                    }
                    _ => drop(self.verify_online(wanted, Some(module), &config).await?),
                }
            }
            self.keep(wanted, bytes).await
        };
        adopt.await.map_err(|error| error.about(&location))
    }

    /// The manifest and signatures by which a module was verified. Whoever receives them checks them.
    pub async fn proof(&self, digest: &str) -> Option<Bytes> {
        let (store, digest) = (self.0.store.clone()?, digest.to_owned());
        blocking(move || Ok(store.read_proof(&digest)))
            .await
            .ok()?
            .map(Bytes::from)
    }

    /// Checks the signatures of a module or an image, and a module's content too. Stores nothing.
    pub async fn verify(&self, uri: &str, config: &VerificationConfig) -> Result<String> {
        let location = uri.parse()?;
        let verify = async {
            let wanted = WantedModule {
                location: &location,
                pin: None,
                room: None,
            };
            let reference = wanted.reference()?;
            let repository = self.client().repository(reference);
            let mut manifest = repository.manifest(reference.version()).await?;
            let digest = manifest.digest.clone();
            if let Ok(entry) = manifest.entry_for_module() {
                manifest = repository.child(entry).await?;
            }
            let Ok(layer) = manifest.module_layer() else {
                let image = format!("{}/{}@{digest}", reference.host, reference.repository);
                return self
                    .client()
                    .verify(&image, config, Default::default())
                    .await;
            };
            let found = signatures::discover(&repository, &digest).await;
            self.client().check(&digest, &found, config).await?;
            self.blob(wanted, &repository, &layer.digest, layer.size)
                .await?;
            Ok(digest)
        };
        verify.await.map_err(|error: Error| error.about(&location))
    }

    pub(super) async fn fetch_verified(
        &self,
        wanted: WantedModule<'_>,
        config: &VerificationConfig,
    ) -> Result<Fetched> {
        let names_a_digest = wanted.reference()?.digest.is_some();
        let stored = self.stored(wanted).await;
        // The registry may no longer name a pinned module, so its proof comes first.
        if (wanted.pin.is_some() || names_a_digest)
            && let Some(module) = self.proven(wanted, stored.as_ref(), config).await
        {
            return Ok(module);
        }
        match self.verify_online(wanted, stored.clone(), config).await {
            Err(error) if error.is_transient() && wanted.is_settled() => {
                let module = self
                    .proven(wanted, stored.as_ref(), config)
                    .await
                    .ok_or_else(|| error.clone())?;
                tracing::warn!(module = %wanted.location, %error, "verified by the stored signatures instead");
                Ok(module)
            }
            outcome => outcome,
        }
    }

    /// Verifies the manifest first, so that nothing unsigned is downloaded or stored.
    async fn verify_online(
        &self,
        wanted: WantedModule<'_>,
        at_hand: Option<Fetched>,
        config: &VerificationConfig,
    ) -> Result<Fetched> {
        let repository = self.client().repository(wanted.reference()?);
        let manifests = module_manifests(&repository).await?;
        let layer = module_layer(&manifests)?;
        if let Some(pin) = wanted.pin.filter(|pin| *pin != layer.digest) {
            return Err(Error::invalid(format_args!(
                "cannot find the signatures of {pin}, because the reference now names {}",
                layer.digest
            )));
        }
        let found = signatures::discover(&repository, &manifests[0].digest).await;
        self.client()
            .check(&manifests[0].digest, &found, config)
            .await?;
        let module = self.layer(wanted, &repository, layer, at_hand).await?;

        let proof = Proof {
            manifests: manifests
                .iter()
                .map(|manifest| String::from_utf8_lossy(&manifest.bytes).into_owned())
                .collect(),
            signatures: found.raw,
        };
        self.keep_proof(
            &module.digest,
            serde_json::to_vec(&proof).map_err(Error::corrupt)?,
        )
        .await;
        Ok(module)
    }

    async fn proven(
        &self,
        wanted: WantedModule<'_>,
        stored: Option<&Fetched>,
        config: &VerificationConfig,
    ) -> Option<Fetched> {
        let module = stored?;
        let proof = self.proof(&module.digest).await?;
        self.proves(&proof, wanted, module, config)
            .await
            .then(|| module.clone())
    }

    async fn proves(
        &self,
        proof: &[u8],
        wanted: WantedModule<'_>,
        module: &Fetched,
        config: &VerificationConfig,
    ) -> bool {
        let check = async {
            let proof: Proof = serde_json::from_slice(proof).map_err(Error::corrupt)?;
            let digest = proof.signed_digest(wanted.reference()?, &module.bytes)?;
            let found = Signatures {
                raw: proof.signatures,
                obstacles: Vec::new(),
            };
            self.client().check(&digest, &found, config).await
        };
        check
            .await
            .inspect_err(|error| tracing::debug!(%error, "the kept signatures do not suffice"))
            .is_ok()
    }

    async fn keep_proof(&self, digest: &str, proof: Vec<u8>) {
        let Some(store) = self.0.store.clone() else {
            return;
        };
        let digest = digest.to_owned();
        if let Err(error) = blocking(move || store.write_proof(&digest, &proof)).await {
            tracing::warn!(%error, "cannot store a module's signatures");
        }
    }
}
