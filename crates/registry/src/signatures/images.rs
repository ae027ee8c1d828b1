//! Verifies images, as policies and `wasmgate verify` ask.

use futures::{StreamExt, TryStreamExt};
use serde_json::Value;
use wasmgate_policy::address::Reference;

use super::{Claim, VerificationConfig, discover};
use crate::Client;
use crate::error::{Error, ErrorKind, Result};

const MAX_PLATFORMS: usize = 64;
const PLATFORMS_AT_ONCE: usize = 4;

/// Where an image's signatures and attestations are. The default is beside it.
#[derive(Clone, Copy, Default)]
pub struct SignaturePlace<'a> {
    /// Another repository, as `COSIGN_REPOSITORY` names one.
    pub repository: Option<&'a str>,
    /// What their tags start with.
    pub tag_prefix: &'a str,
}

impl Client {
    /// Checks an image's signatures and returns the digest that they cover. An index also counts as
    /// signed if each of its images is.
    pub async fn verify(
        &self,
        image: &str,
        config: &VerificationConfig,
        place: SignaturePlace<'_>,
    ) -> Result<String> {
        let reference: Reference = image.parse()?;
        let verify = async {
            let digest = self.digest_of(&reference).await?;
            let check = async |digest: &str| {
                self.statements(&reference, digest, Claim::Image, config, place)
                    .await
            };
            let refusal = match check(&digest).await {
                Ok(_) => return Ok(digest),
                Err(error) if error.is_verdict() => error,
                Err(error) => return Err(error),
            };
            // This also tells an image that is absent, or closed to us, from an unsigned one.
            let platforms = self
                .repository(&reference)
                .manifest(&digest)
                .await?
                .platform_images();
            if platforms.is_empty() || platforms.len() > MAX_PLATFORMS {
                return Err(refusal);
            }
            let each = futures::stream::iter(platforms).map(|it| async move { check(&it).await });
            match each
                .buffered(PLATFORMS_AT_ONCE)
                .try_collect::<Vec<_>>()
                .await
            {
                Ok(_) => Ok(digest),
                Err(error) if !error.is_verdict() => Err(error),
                Err(_) if refusal.kind() != ErrorKind::Unsigned => Err(refusal),
                Err(error) => Err(error.noting(format_args!(
                    "that is one platform of the index {digest}, which is not signed itself"
                ))),
            }
        };
        verify.await.map_err(|error: Error| error.about(&reference))
    }

    /// The image's digest, and its in-toto statements of one type that the config's signers have
    /// signed, the newest first. There is at least one.
    pub async fn attestations(
        &self,
        image: &str,
        predicate_type: &str,
        config: &VerificationConfig,
        place: SignaturePlace<'_>,
    ) -> Result<(String, Vec<Value>)> {
        let reference: Reference = image.parse()?;
        let verify = async {
            let digest = self.digest_of(&reference).await?;
            let claim = Claim::attestation(predicate_type);
            let statements = self
                .statements(&reference, &digest, claim, config, place)
                .await;
            if statements
                .as_ref()
                .is_err_and(|it| it.kind() == ErrorKind::Unattested)
            {
                self.repository(&reference).manifest_digest().await?;
            }
            Ok((digest, statements?))
        };
        verify.await.map_err(|error: Error| error.about(&reference))
    }

    async fn digest_of(&self, reference: &Reference) -> Result<String> {
        match &reference.digest {
            Some(digest) => Ok(digest.clone()),
            None => self.repository(reference).manifest_digest().await,
        }
    }

    async fn statements(
        &self,
        image: &Reference,
        digest: &str,
        claim: Claim<'_>,
        config: &VerificationConfig,
        place: SignaturePlace<'_>,
    ) -> Result<Vec<Value>> {
        let other: Option<Reference> = place.repository.map(str::parse).transpose()?;
        let repository = self.repository(other.as_ref().unwrap_or(image));
        let found = discover::claims(&repository, digest, claim, place.tag_prefix).await;
        super::verify(digest, claim, &found, config, self.trust_root()).await
    }
}
