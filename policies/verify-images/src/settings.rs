//! The settings of Kubewarden's `verify-image-signatures`, and the rules that they become.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use wasmgate_sdk::host::crypto::{Certificate, Trust, check_certificate};
use wasmgate_sdk::host::sigstore::Signer;
use wasmgate_sdk::{Image, ImagePattern};

use crate::attestation::{Attestation, Condition};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Settings {
    /// Who must have signed which images, or attested something about them.
    #[schemars(with = "Vec<Entry>")]
    pub(crate) signatures: Vec<Rule>,
    /// Add the verified digest to each image of a Pod, so that moving the tag cannot change it.
    #[serde(default = "yes")]
    pub(crate) modify_images_with_digest: bool,
    /// Written by Kubewarden's settings form. It has no effect.
    #[serde(rename = "rule")]
    _form_choice: Option<String>,
}

fn yes() -> bool {
    true
}

#[derive(Deserialize)]
#[serde(try_from = "Entry")]
pub(crate) struct Rule {
    pub(crate) images: ImagePattern,
    /// All of them must have signed.
    pub(crate) signers: Vec<Signer>,
    pub(crate) annotations: BTreeMap<String, String>,
    /// What they must have attested, in place of signing the image.
    pub(crate) attestation: Option<Attestation>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Entry {
    /// The images that this entry applies to, as a pattern such as `ghcr.io/example/*`.
    image: ImagePattern,
    /// PEM public keys, all of which must have signed.
    pub_keys: Option<Vec<String>>,
    /// Identities, all of which must have signed.
    keyless: Option<Vec<Identity>>,
    /// Like `keyless`, for subjects that are URLs below a prefix.
    keyless_prefix: Option<Vec<IdentityPrefix>>,
    /// A GitHub Actions workflow that must have signed.
    github_actions: Option<Workflow>,
    /// PEM certificates, all of whose keys must have signed.
    certificates: Option<Vec<String>>,
    /// The PEM chain that `certificates` must lead to, root last. Without it they are trusted.
    certificate_chain: Option<Vec<String>>,
    /// With `certificates`, the signature must have a transparency-log entry.
    require_rekor_bundle: Option<bool>,
    /// Annotations that the signatures must carry.
    annotations: Option<BTreeMap<String, String>>,
    /// The repository that holds the signatures, if it is not the image's.
    repository: Option<String>,
    /// With it, the entry wants an attestation of this type in place of a signature: a URI, or a name that `cosign attest --type` takes.
    predicate_type: Option<String>,
    /// One attestation must meet all of these.
    conditions: Option<Vec<Condition>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Identity {
    /// The OIDC issuer.
    issuer: String,
    /// The exact email address or URI.
    subject: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct IdentityPrefix {
    /// The OIDC issuer.
    issuer: String,
    /// The URL that the subject must be below.
    #[serde(alias = "url_prefix")]
    url_prefix: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Workflow {
    /// The user or organisation that owns the repository.
    owner: String,
    /// The repository. Any of the owner's if left out.
    repo: Option<String>,
}

impl TryFrom<Entry> for Rule {
    type Error = String;

    fn try_from(entry: Entry) -> Result<Self, String> {
        let mut signers = entry.signers()?;
        if let Some(repository) = &entry.repository {
            let parts = Image::parse(repository).map_err(|error| format!("repository: {error}"))?;
            if parts.tag().or(parts.digest()).is_some() {
                return Err("repository: takes no tag or digest".into());
            }
            signers = signers
                .into_iter()
                .map(|it| it.in_repository(repository))
                .collect();
        }
        let attestation = match (entry.predicate_type, entry.conditions) {
            (None, None) => None,
            (Some(_), _) if entry.annotations.is_some() => {
                return Err("annotations: an attestation has none; use conditions".into());
            }
            (Some(kind), conditions) if !kind.is_empty() => {
                Some(Attestation::new(kind, conditions.unwrap_or_default())?)
            }
            _ => {
                return Err(
                    "predicateType: is needed for an attestation, and for conditions".into(),
                );
            }
        };
        Ok(Self {
            signers,
            attestation,
            images: entry.image,
            annotations: entry.annotations.unwrap_or_default(),
        })
    }
}

impl Entry {
    fn signers(&self) -> Result<Vec<Signer>, String> {
        let chain = self
            .certificate_chain
            .as_deref()
            .filter(|chain| !chain.is_empty());
        let logged = self.require_rekor_bundle == Some(true);
        if self.certificates.is_none() && (chain.is_some() || logged) {
            return Err(
                "certificateChain and requireRekorBundle apply only to certificates".into(),
            );
        }
        let ways = (
            &self.pub_keys,
            &self.keyless,
            &self.keyless_prefix,
            &self.github_actions,
        );
        let signer = match (ways, &self.certificates) {
            ((Some(keys), None, None, None), None) => {
                Signer::keys(pems("pubKeys", "PUBLIC KEY", keys)?)
            }
            ((None, Some(identities), None, None), None) => {
                let pairs = identities
                    .iter()
                    .map(|each| (&*each.issuer, &*each.subject));
                Signer::keyless(filled("keyless", pairs)?)
            }
            ((None, None, Some(prefixes), None), None) => {
                let pairs = prefixes
                    .iter()
                    .map(|each| (&*each.issuer, &*each.url_prefix));
                if let Some(odd) = prefixes
                    .iter()
                    .find(|each| !each.url_prefix.contains("://"))
                {
                    return Err(format!("keylessPrefix: {:?} is not a URL", odd.url_prefix));
                }
                Signer::keyless_prefix(filled("keylessPrefix", pairs)?)
            }
            ((None, None, None, Some(Workflow { owner, repo })), None) => {
                if owner.is_empty() {
                    return Err("githubActions.owner must not be empty".into());
                }
                let mut names = [owner].into_iter().chain(repo);
                if let Some(odd) = names.find(|name| name.contains(['/', '*', '@', ' '])) {
                    return Err(format!(
                        "githubActions: {odd:?} is not a name: write {{owner: example, repo: app}}, \
                         and leave repo out for any repository"
                    ));
                }
                Signer::github_actions(owner, repo.as_deref())
            }
            ((None, None, None, None), Some(certificates)) => {
                let chain = chain
                    .map(|chain| pems("certificateChain", "CERTIFICATE", chain))
                    .transpose()?;
                let certificates = pems("certificates", "CERTIFICATE", certificates)?;
                if let Some(chain) = chain {
                    check_chain(certificates, chain)?;
                }
                return Ok(certificates
                    .iter()
                    .map(|pem| Signer::certificate(pem, chain, logged))
                    .collect());
            }
            _ => {
                let ways = "pubKeys, keyless, keylessPrefix, githubActions and certificates";
                return Err(format!("set exactly one of {ways}"));
            }
        };
        Ok(vec![signer])
    }
}

/// A wrong chain would deny every matching Pod, so it is caught at load if the call is granted.
/// Age is no fault here: a logged signature outlives its certificate.
fn check_chain(certificates: &[String], chain: &[String]) -> Result<(), String> {
    let chain: Vec<_> = chain
        .iter()
        .map(|pem| Certificate::Pem(pem.as_bytes()))
        .collect();
    for pem in certificates {
        match check_certificate(Certificate::Pem(pem.as_bytes()), Some(&chain), None) {
            Ok(Trust::Untrusted(reason)) if !reason.contains(" date") => {
                return Err(format!("Certificate not trusted: {reason}"));
            }
            _ => {}
        }
    }
    Ok(())
}

fn pems<'a>(key: &str, label: &str, texts: &'a [String]) -> Result<&'a [String], String> {
    let is_pem = |text: &String| {
        text.contains("-----BEGIN ") && text.matches(&format!(" {label}-----")).count() >= 2
    };
    if texts.iter().any(|text| text.contains("PRIVATE KEY-----")) {
        return Err(format!("{key} holds a private key; give the public one"));
    }
    match texts.iter().position(|text| !is_pem(text)) {
        Some(index) => Err(format!("{key}[{index}] is not PEM text of a {label}")),
        None if texts.is_empty() => Err(format!("{key} must not be empty")),
        None => Ok(texts),
    }
}

fn filled<'a>(
    key: &str,
    pairs: impl Iterator<Item = (&'a str, &'a str)>,
) -> Result<Vec<(&'a str, &'a str)>, String> {
    let pairs: Vec<_> = pairs.collect();
    if pairs.is_empty() || pairs.iter().any(|(a, b)| a.is_empty() || b.is_empty()) {
        return Err(format!("{key} must not be empty, nor have an empty value"));
    }
    let is_pattern = |text: &&str| text.contains('*') || text.starts_with('^');
    if let Some(odd) = pairs.iter().flat_map(|&(a, b)| [a, b]).find(is_pattern) {
        return Err(format!(
            "{key}: {odd:?} is compared as plain text: write it in full, or give keylessPrefix \
             the start of the URL"
        ));
    }
    Ok(pairs)
}
