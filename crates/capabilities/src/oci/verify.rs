//! The calls that verify signatures and attestations.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wasmgate_registry::{
    Client, Error, IdentityPattern, OwnTrust, SignaturePlace, Signer, VerificationConfig,
};

/// Field names are the keys of a recording, so they cannot change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Verify {
    pub(crate) image: String,
    #[serde(flatten)]
    pub(crate) signers: Signers,
    annotations: Option<BTreeMap<String, String>>,
    // The rest are our additions.
    /// Where the signatures are, if not beside the image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) repository: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tag_prefix: Option<String>,
    /// With it, attestations are wanted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) predicate_type: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
pub(crate) enum Signers {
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
    /// Our addition, for Kyverno's attestors. Any one of these will do.
    #[serde(rename = "SigstoreAttestorVerify")]
    Attestor {
        key: Option<String>,
        certificate: Option<String>,
        certificate_chain: Option<String>,
        #[serde(default)]
        identities: Vec<IdentityPattern>,
        #[serde(default)]
        trust: Box<OwnTrust>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    issuer: String,
    subject: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct IdentityPrefix {
    issuer: String,
    url_prefix: String,
}

impl Verify {
    /// Reads `{TYPE: {…}}`, as `oci/v1/verify` and recordings have it.
    pub(crate) fn from_tagged(tagged: Value) -> Result<Self, String> {
        let only = tagged
            .as_object()
            .filter(|it| it.len() == 1)
            .and_then(|it| it.iter().next());
        let (tag, fields) = only.ok_or("expected one type of verification")?;
        let mut fields = fields.as_object().ok_or("expected its fields")?.clone();
        fields.insert("type".into(), tag.as_str().into());
        Self::deserialize(Value::from(fields)).map_err(|error| error.to_string())
    }

    pub(crate) fn to_tagged(&self) -> Value {
        let mut fields = json!(self);
        let tag = fields
            .as_object_mut()
            .and_then(|it| it.remove("type"))
            .unwrap_or_default();
        json!({ tag.as_str().unwrap_or_default(): fields })
    }

    pub(super) async fn answer(&self, client: &Client) -> Result<Value, Error> {
        let (image, config) = (&self.image, self.demands()?);
        let place = SignaturePlace {
            repository: self.repository.as_deref(),
            tag_prefix: self.tag_prefix.as_deref().unwrap_or_default(),
        };
        let Some(predicate_type) = &self.predicate_type else {
            let digest = client.verify(image, &config, place).await?;
            return Ok(json!({"is_trusted": true, "digest": digest}));
        };
        let (digest, statements) = client
            .attestations(image, predicate_type, &config, place)
            .await?;
        let mut reply = json!({ "digest": digest });
        reply["statements"] = statements.into();
        Ok(reply)
    }

    /// Who must have signed.
    pub(super) fn demands(&self) -> Result<VerificationConfig, Error> {
        let signers: Vec<_> = match &self.signers {
            Signers::Keys { pub_keys } => pub_keys.iter().map(|pem| Signer::key(pem)).collect(),
            Signers::Keyless { keyless } => keyless
                .iter()
                .map(|it| Signer::keyless(&it.issuer, &it.subject))
                .collect(),
            Signers::KeylessPrefix { keyless_prefix } => {
                let signer =
                    |it: &IdentityPrefix| Signer::keyless_prefix(&it.issuer, &it.url_prefix);
                keyless_prefix.iter().map(signer).collect()
            }
            Signers::GithubActions { owner, repo } => {
                vec![Signer::github_actions(owner, repo.as_deref())]
            }
            Signers::Certificate {
                certificate,
                certificate_chain,
                require_rekor_bundle,
            } => {
                let chain = certificate_chain.as_deref().unwrap_or_default();
                vec![Signer::certificate(
                    certificate,
                    chain,
                    *require_rekor_bundle,
                )]
            }
            Signers::Attestor {
                key,
                certificate,
                certificate_chain,
                identities,
                trust,
            } => {
                let chain = Vec::from_iter(certificate_chain.clone().map(String::into_bytes));
                let key = key
                    .iter()
                    .map(|pem| Ok(Signer::key(pem)?.logged(!trust.ignore_log)));
                let certified = certificate
                    .iter()
                    .map(|pem| Signer::certificate(pem.as_bytes(), &chain, !trust.ignore_log));
                key.chain(certified)
                    .chain(identities.iter().map(Signer::keyless_pattern))
                    .collect()
            }
        };
        let annotations = self.annotations.clone().unwrap_or_default();
        let signers = signers
            .into_iter()
            .map(|signer| Ok(signer?.with_annotations(annotations.clone())));
        let signers = signers.collect::<Result<_, Error>>()?;
        match &self.signers {
            Signers::Attestor { trust, .. } => {
                VerificationConfig::any_of(signers, OwnTrust::clone(trust))
            }
            _ => VerificationConfig::all_of(signers),
        }
    }
}
