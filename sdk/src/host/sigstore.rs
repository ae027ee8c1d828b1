//! Verification of Sigstore signatures and attestations on images.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{ask, required_text};
use crate::{Document, Error, Json, Result};

/// Who must have signed an image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Signer {
    #[serde(flatten)]
    variant: Variant,
    #[serde(skip_serializing_if = "Option::is_none")]
    repository: Option<String>,
}

/// In-toto statements on one image, all of them verified.
#[derive(Debug)]
pub struct Attestations(Document);

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type")]
enum Variant {
    #[serde(rename = "SigstorePubKeyVerify")]
    Keys { pub_keys: Vec<String> },
    #[serde(rename = "SigstoreKeylessVerify")]
    Keyless { keyless: Vec<Identity> },
    #[serde(rename = "SigstoreKeylessPrefixVerify")]
    KeylessPrefix { keyless_prefix: Vec<IdentityPrefix> },
    #[serde(rename = "SigstoreGithubActionsVerify")]
    GithubActions { owner: String, repo: Option<String> },
    #[serde(rename = "SigstoreCertificateVerify")]
    Certificate {
        certificate: Vec<u8>,
        certificate_chain: Option<Vec<Vec<u8>>>,
        require_rekor_bundle: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
struct Identity {
    issuer: String,
    subject: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
struct IdentityPrefix {
    issuer: String,
    url_prefix: String,
}

impl Signer {
    fn new(variant: Variant) -> Self {
        Self {
            variant,
            repository: None,
        }
    }

    /// The same signer, who keeps signatures in another repository than the image's.
    #[must_use]
    pub fn in_repository(self, repository: &str) -> Self {
        Self {
            repository: Some(repository.to_owned()),
            ..self
        }
    }

    /// Every one of these PEM public keys.
    pub fn keys(keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let pub_keys = keys.into_iter().map(Into::into).collect();
        Self::new(Variant::Keys { pub_keys })
    }

    /// Every one of these pairs of OIDC issuer and subject.
    pub fn keyless<'a>(identities: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let keyless = identities.into_iter().map(|(issuer, subject)| Identity {
            issuer: issuer.to_owned(),
            subject: subject.to_owned(),
        });
        let keyless = keyless.collect();
        Self::new(Variant::Keyless { keyless })
    }

    /// For every pair of OIDC issuer and URL, a subject below that URL.
    pub fn keyless_prefix<'a>(prefixes: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let keyless_prefix = prefixes.into_iter().map(|(issuer, url)| IdentityPrefix {
            issuer: issuer.to_owned(),
            url_prefix: url.to_owned(),
        });
        let keyless_prefix = keyless_prefix.collect();
        Self::new(Variant::KeylessPrefix { keyless_prefix })
    }

    /// A GitHub Actions workflow of this owner and, if given, this repository.
    pub fn github_actions(owner: &str, repo: Option<&str>) -> Self {
        Self::new(Variant::GithubActions {
            owner: owner.to_owned(),
            repo: repo.map(str::to_owned),
        })
    }

    /// The key of this PEM certificate. Without a chain the certificate is taken as trusted.
    pub fn certificate(pem: &str, chain: Option<&[String]>, require_rekor_bundle: bool) -> Self {
        let bytes = |pem: &String| pem.as_bytes().to_vec();
        Self::new(Variant::Certificate {
            certificate: pem.as_bytes().to_vec(),
            certificate_chain: chain.map(|chain| chain.iter().map(bytes).collect()),
            require_rekor_bundle,
        })
    }
}

/// Verifies that `signer` signed `image` with all of `annotations`, and gives the digest that was
/// verified. A missing or wrong signature is an error. Needs `oci/v2/verify`.
pub fn verify(
    image: &str,
    signer: &Signer,
    annotations: &BTreeMap<String, String>,
) -> Result<String> {
    #[derive(Serialize)]
    struct Call<'a> {
        #[serde(flatten)]
        signer: &'a Signer,
        image: &'a str,
        annotations: Option<&'a BTreeMap<String, String>>,
    }
    let call = Call {
        signer,
        image,
        annotations: Some(annotations).filter(|annotations| !annotations.is_empty()),
    };
    let reply = ask("oci", "v2/verify", &call)?;
    if reply.root().get("is_trusted").as_bool() != Some(true) {
        return Err(Error::new("the signature is not trusted"));
    }
    required_text(reply.root(), "digest")
}

/// The statements of one predicate type that `signer` has attested about `image`. It is an error
/// if there is none. Needs `oci/v1/verify_attestations`, which only Wasmgate has.
pub fn attestations(image: &str, predicate_type: &str, signer: &Signer) -> Result<Attestations> {
    #[derive(Serialize)]
    struct Call<'a> {
        #[serde(flatten)]
        signer: &'a Signer,
        image: &'a str,
        predicate_type: &'a str,
    }
    let call = Call {
        signer,
        image,
        predicate_type,
    };
    ask("oci", "v1/verify_attestations", &call).map(Attestations)
}

impl Attestations {
    /// The digest that they are about.
    pub fn digest(&self) -> &str {
        self.0.root().get("digest").text()
    }

    /// Each has a `predicate`. The registry's newest comes first, but that order is not signed.
    pub fn statements(&self) -> impl Iterator<Item = Json<'_>> {
        self.0.root().get("statements").items()
    }
}
