//! The verification config.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::OwnTrust;
use super::signer::{Party, Signer};
use crate::error::{Error, Result};
use crate::files;

/// Whose signatures something must carry. It always demands at least one.
#[derive(Debug, Clone)]
pub struct VerificationConfig {
    pub(super) all_of: Vec<Signer>,
    pub(super) any_of: Vec<Signer>,
    pub(super) minimum_matches: usize,
    pub(super) trust: OwnTrust,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct VerificationFile {
    api_version: Option<String>,
    all_of: Option<Vec<SignerEntry>>,
    any_of: Option<AnyOf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct AnyOf {
    minimum_matches: Option<usize>,
    signatures: Vec<SignerEntry>,
}

type Annotations = Option<BTreeMap<String, String>>;

#[derive(Deserialize)]
#[serde(
    tag = "kind",
    rename_all = "camelCase",
    rename_all_fields = "camelCase",
    deny_unknown_fields
)]
enum SignerEntry {
    PubKey {
        key: String,
        owner: Option<String>,
        require_rekor_bundle: Option<bool>,
        annotations: Annotations,
    },
    GenericIssuer {
        issuer: String,
        subject: SubjectPattern,
        annotations: Annotations,
    },
    GithubAction {
        owner: String,
        repo: Option<String>,
        annotations: Annotations,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum SubjectPattern {
    Equal(String),
    UrlPrefix(String),
}

impl VerificationConfig {
    /// Demands a signature from each of these.
    pub fn all_of(signers: Vec<Signer>) -> Result<Self> {
        Self::new(signers, Vec::new(), 0)
    }

    /// Demands a signature from one of these, under a trust root with these changes.
    pub fn any_of(mut signers: Vec<Signer>, trust: OwnTrust) -> Result<Self> {
        let config = match signers.len() {
            0 | 1 => Self::all_of(std::mem::take(&mut signers)),
            _ => Self::new(Vec::new(), signers, 1),
        };
        Ok(Self { trust, ..config? })
    }

    /// Reads a `verification-config.yml`.
    pub fn read(path: &Path) -> Result<Self> {
        Self::from_file(files::read_config(path)?).map_err(|error| error.about(path.display()))
    }

    fn from_file(file: VerificationFile) -> Result<Self> {
        if let Some(version) = file.api_version.filter(|version| version != "v1") {
            return Err(Error::invalid(format_args!(
                "apiVersion: expected v1, found {version:?}"
            )));
        }
        let all_of = signers("allOf", file.all_of.unwrap_or_default())?;
        match file.any_of {
            Some(any) => Self::new(
                all_of,
                signers("anyOf.signatures", any.signatures)?,
                any.minimum_matches.unwrap_or(1),
            ),
            None => Self::all_of(all_of),
        }
    }

    fn new(all_of: Vec<Signer>, any_of: Vec<Signer>, minimum_matches: usize) -> Result<Self> {
        if all_of.is_empty() && minimum_matches == 0 {
            return Err(Error::invalid("at least one signer must be required"));
        }
        if minimum_matches > any_of.len() {
            return Err(Error::invalid(format_args!(
                "anyOf.minimumMatches: {minimum_matches} is more than the {} listed",
                any_of.len()
            )));
        }
        Ok(Self {
            all_of,
            any_of,
            minimum_matches,
            trust: OwnTrust::default(),
        })
    }
}

fn signers(field: &str, entries: Vec<SignerEntry>) -> Result<Vec<Signer>> {
    let located = |(index, entry): (usize, SignerEntry)| {
        entry
            .signer()
            .map_err(|cause| Error::invalid(format_args!("{field}[{index}]: {cause}")))
    };
    entries.into_iter().enumerate().map(located).collect()
}

impl SignerEntry {
    fn signer(self) -> Result<Signer> {
        let (signer, annotations) = match self {
            Self::PubKey {
                key,
                owner,
                require_rekor_bundle,
                annotations,
            } => {
                let mut signer = Signer::key(&key)?;
                if let Party::Key(key) = &mut signer.party {
                    key.label = owner;
                    key.needs_log_entry = require_rekor_bundle.unwrap_or(false);
                }
                (signer, annotations)
            }
            Self::GenericIssuer {
                issuer,
                subject: SubjectPattern::Equal(subject),
                annotations,
            } => (Signer::keyless(&issuer, &subject)?, annotations),
            Self::GenericIssuer {
                issuer,
                subject: SubjectPattern::UrlPrefix(prefix),
                annotations,
            } => (Signer::keyless_prefix(&issuer, &prefix)?, annotations),
            Self::GithubAction {
                owner,
                repo,
                annotations,
            } => (
                Signer::github_actions(&owner, repo.as_deref())?,
                annotations,
            ),
        };
        Ok(signer.with_annotations(annotations.unwrap_or_default()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<VerificationConfig> {
        VerificationConfig::from_file(files::parse_config(text.as_bytes())?)
    }

    #[test]
    fn a_config_that_demands_nothing_is_refused() {
        let optional = "anyOf: {minimumMatches: 0, signatures: [{kind: githubAction, owner: a}]}";
        for text in [
            "",
            "apiVersion: v1",
            "allOf: []",
            "anyOf: {signatures: []}",
            optional,
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn mistakes_name_their_field() {
        for (text, expected) in [
            ("apiVersion: v2", "apiVersion: expected v1"),
            ("allof: []", "unknown field `allof`"),
            (
                "allOf: [{kind: githubAction, owner: a, repository: b}]",
                "allOf[0]: unknown field `repository`",
            ),
            (
                "allOf: [{kind: githubAction, owner: ''}]",
                "allOf[0]: the owner is empty",
            ),
            (
                "anyOf: {signatures: [{kind: pubKey, key: junk}]}",
                "anyOf.signatures[0]: expected one key",
            ),
            (
                "anyOf: {minimumMatches: 2, signatures: [{kind: githubAction, owner: a}]}",
                "anyOf.minimumMatches",
            ),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
