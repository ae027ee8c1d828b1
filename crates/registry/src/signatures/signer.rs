//! Whose signature is wanted.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use regex::{Regex, RegexBuilder};
use rustls_pki_types::{CertificateDer, UnixTime};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sigstore_verify::crypto::{
    CertificateInfo, KeyAlgorithm, WEBPKI_VERIFICATION_ALGS, parse_certificate_info,
};
use sigstore_verify::types::{DerCertificate, DerPublicKey};

use crate::error::{Error, Result};
use crate::pem;

const GITHUB_ISSUER: &str = "https://token.actions.githubusercontent.com";
const GITHUB: &str = "https://github.com/";
const EXTENSIONS: [[&str; 2]; 5] = [
    ["githubWorkflowTrigger", "1.3.6.1.4.1.57264.1.2"],
    ["githubWorkflowSha", "1.3.6.1.4.1.57264.1.3"],
    ["githubWorkflowName", "1.3.6.1.4.1.57264.1.4"],
    ["githubWorkflowRepository", "1.3.6.1.4.1.57264.1.5"],
    ["githubWorkflowRef", "1.3.6.1.4.1.57264.1.6"],
];
const MAX_REGEX_BYTES: usize = 1 << 20;
/// 1.3.6.1.5.5.7.3.3
const CODE_SIGNING: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 3, 3];

/// One party that must have signed, and the annotations that its signature must carry.
#[derive(Debug, Clone)]
pub struct Signer {
    pub(super) party: Party,
    annotations: BTreeMap<String, String>,
}

#[derive(Debug, Clone)]
pub(super) enum Party {
    Key(Key),
    Keyless(Identity),
}

#[derive(Debug, Clone)]
pub(super) struct Key {
    pub(super) der: DerPublicKey,
    pub(super) label: Option<String>,
    pub(super) needs_log_entry: bool,
    /// In Unix seconds, for a key that comes from a certificate.
    pub(super) validity: Option<RangeInclusive<i64>>,
}

#[derive(Debug, Clone)]
pub(super) enum Identity {
    Exact {
        issuer: String,
        subject: String,
    },
    Prefix {
        issuer: String,
        prefix: String,
    },
    GithubActions {
        owner: String,
        repo: Option<String>,
    },
    Pattern {
        issuer: Regex,
        subject: Regex,
        extensions: Vec<(usize, String)>,
    },
}

/// A keyless identity as cosign's flags give one. A regular expression wins over the plain text, and
/// matches anywhere unless it is anchored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs, reason = "the parts named above")]
pub struct IdentityPattern {
    pub issuer: Option<String>,
    pub issuer_regexp: Option<String>,
    pub subject: Option<String>,
    pub subject_regexp: Option<String>,
    /// What the certificate must say of a GitHub run, by the name or the OID of each extension.
    pub extensions: BTreeMap<String, String>,
}

/// What a verified certificate says about its holder.
#[derive(Clone)]
pub(super) struct Claims {
    pub(super) issuer: String,
    pub(super) subject: String,
    /// `owner/name` of the repository whose run asked for the certificate.
    pub(super) repository: Option<String>,
    /// The value of each of `EXTENSIONS`.
    extensions: [Option<String>; 5],
}

impl Signer {
    /// The holder of a public key in PEM form.
    pub fn key(pem: &str) -> Result<Self> {
        let Ok([der]) = <[Vec<u8>; 1]>::try_from(pem::blocks(pem, "PUBLIC KEY")?) else {
            return Err(Error::invalid(
                "expected one key that starts with -----BEGIN PUBLIC KEY-----",
            ));
        };
        let der = DerPublicKey::new(der);
        KeyAlgorithm::from_spki(&der)
            .map_err(|cause| Error::invalid(format_args!("cannot use the public key: {cause}")))?;
        Ok(Self::new(Party::Key(Key {
            der,
            label: None,
            needs_log_entry: false,
            validity: None,
        })))
    }

    /// The holder of a certificate. With an empty `chain` the certificate is taken as trusted.
    pub fn certificate(
        certificate: &[u8],
        chain: &[Vec<u8>],
        require_rekor_bundle: bool,
    ) -> Result<Self> {
        let invalid = |cause: &dyn fmt::Display| {
            Error::invalid(format_args!("cannot use the certificate: {cause}"))
        };
        let mut given = pem::certificates(certificate).map_err(|cause| invalid(&cause))?;
        let leaf = DerCertificate::new(given.remove(0));
        let info = parse_certificate_info(&leaf).map_err(|cause| invalid(&cause))?;
        let validity = info.not_before.as_second()..=info.not_after.as_second();
        if *validity.start() > UnixTime::now().as_secs() as i64 {
            return Err(invalid(&"it is not valid yet"));
        }
        if !chain.is_empty() {
            check_chain(leaf.as_bytes(), &given, chain, &validity)?;
        }
        Ok(Self::new(Party::Key(Key {
            der: info.public_key,
            label: Some("the certificate".into()),
            needs_log_entry: require_rekor_bundle,
            validity: Some(validity),
        })))
    }

    /// The holder of a Fulcio certificate for exactly this subject, from this OIDC issuer.
    pub fn keyless(issuer: &str, subject: &str) -> Result<Self> {
        let identity = Identity::Exact {
            issuer: required("issuer", issuer)?,
            subject: required("subject", subject)?,
        };
        Ok(Self::new(Party::Keyless(identity)))
    }

    /// Any subject under a URL. A `/` is appended, so that `…/team` does not admit `…/team-evil`.
    pub fn keyless_prefix(issuer: &str, url_prefix: &str) -> Result<Self> {
        let url = url::Url::parse(url_prefix).map_err(|cause| {
            Error::invalid(format_args!(
                "the prefix {url_prefix:?} is not a URL: {cause}"
            ))
        })?;
        let prefix = format!("{}/", url.as_str().trim_end_matches('/'));
        Ok(Self::new(Party::Keyless(Identity::Prefix {
            issuer: required("issuer", issuer)?,
            prefix,
        })))
    }

    /// A workflow of this GitHub owner, in any repository unless one is named.
    pub fn github_actions(owner: &str, repo: Option<&str>) -> Result<Self> {
        // The Go SDK sends an empty string for a repository that is not set.
        let repo = repo.filter(|repo| !repo.is_empty()).map(str::to_owned);
        Ok(Self::new(Party::Keyless(Identity::GithubActions {
            owner: required("owner", owner)?,
            repo,
        })))
    }

    /// The holder of a Fulcio certificate that fits.
    pub fn keyless_pattern(pattern: &IdentityPattern) -> Result<Self> {
        let compile = |name, regexp: &Option<String>, text: &Option<String>| {
            let plain = || {
                required(name, text.as_deref().unwrap_or_default())
                    .map(|it| format!("^{}$", regex::escape(&it)))
            };
            let source = regexp
                .clone()
                .filter(|it| !it.is_empty())
                .map_or_else(plain, Ok)?;
            let built = RegexBuilder::new(&source)
                .size_limit(MAX_REGEX_BYTES)
                .build();
            built.map_err(|cause| {
                Error::invalid(format_args!("the {name} is no regular expression: {cause}"))
            })
        };
        let extension = |(name, value): (&String, &String)| {
            let known = EXTENSIONS.iter().position(|it| it.contains(&name.as_str()));
            let unknown = || {
                Error::invalid(format_args!(
                    "{name:?} is not one of the extensions {}",
                    EXTENSIONS.map(|it| it[0]).join(", ")
                ))
            };
            Ok((known.ok_or_else(unknown)?, value.clone()))
        };
        Ok(Self::new(Party::Keyless(Identity::Pattern {
            issuer: compile("issuer", &pattern.issuer_regexp, &pattern.issuer)?,
            subject: compile("subject", &pattern.subject_regexp, &pattern.subject)?,
            extensions: pattern
                .extensions
                .iter()
                .map(extension)
                .collect::<Result<_>>()?,
        })))
    }

    /// Whether a signature by a key must also be in the transparency log.
    #[must_use]
    pub fn logged(mut self, needs_log_entry: bool) -> Self {
        if let Party::Key(key) = &mut self.party {
            key.needs_log_entry = needs_log_entry;
        }
        self
    }

    /// Also demands these annotations in the signed payload.
    #[must_use]
    pub fn with_annotations(self, annotations: BTreeMap<String, String>) -> Self {
        Self {
            annotations,
            ..self
        }
    }

    fn new(party: Party) -> Self {
        Self {
            party,
            annotations: BTreeMap::new(),
        }
    }

    pub(super) fn check_annotations(
        &self,
        signed: &Map<String, Value>,
    ) -> std::result::Result<(), String> {
        let is_signed = |name: &str, wanted: &str| match signed.get(name) {
            Some(Value::String(text)) => text == wanted,
            Some(Value::Bool(flag)) => wanted.parse() == Ok(*flag),
            Some(Value::Number(number)) => number.to_string() == wanted,
            _ => false,
        };
        match self
            .annotations
            .iter()
            .find(|(name, wanted)| !is_signed(name, wanted))
        {
            Some((name, wanted)) => Err(format!("it lacks the annotation {name}={wanted}")),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.party {
            Party::Key(Key {
                label: Some(label), ..
            }) => write!(f, "the key of {label}"),
            Party::Key(key) => write!(
                f,
                "the key {:.19}",
                crate::sha256_digest(key.der.as_bytes())
            ),
            Party::Keyless(Identity::Exact { issuer, subject }) => {
                // The test suite of Kubewarden's signature policy looks for this wording.
                write!(f, "issuer: {issuer}, subject: !equal {subject}")
            }
            Party::Keyless(Identity::Prefix { issuer, prefix }) => {
                write!(f, "{prefix}* from {issuer}")
            }
            Party::Keyless(Identity::Pattern {
                issuer,
                subject,
                extensions,
            }) => {
                write!(f, "{subject} from {issuer}")?;
                (extensions.iter())
                    .try_for_each(|(at, value)| write!(f, " with {}={value}", EXTENSIONS[*at][0]))
            }
            Party::Keyless(Identity::GithubActions { owner, repo }) => {
                write!(
                    f,
                    "GitHub Actions of {owner}/{}",
                    repo.as_deref().unwrap_or("*")
                )
            }
        }
    }
}

impl Identity {
    pub(super) fn matches(&self, claims: &Claims) -> bool {
        match self {
            Self::Exact { issuer, subject } => {
                claims.issuer == *issuer && claims.subject == *subject
            }
            Self::Prefix { issuer, prefix } => {
                claims.issuer == *issuer && claims.subject.starts_with(prefix)
            }
            Self::Pattern {
                issuer,
                subject,
                extensions,
            } => {
                issuer.is_match(&claims.issuer)
                    && subject.is_match(&claims.subject)
                    && (extensions.iter())
                        .all(|(at, value)| claims.extensions[*at].as_ref() == Some(value))
            }
            // The subject names the workflow, which anybody can call if it is reusable.
            Self::GithubActions { owner, repo } => {
                let repository = claims
                    .repository
                    .as_deref()
                    .and_then(|name| name.split_once('/'));
                claims.issuer == GITHUB_ISSUER
                    && claims.subject.starts_with(GITHUB)
                    && repository.is_some_and(|(o, r)| {
                        o == owner && repo.as_ref().is_none_or(|repo| r == repo)
                    })
            }
        }
    }
}

impl From<CertificateInfo> for Claims {
    fn from(info: CertificateInfo) -> Self {
        let source = info
            .ci_claims
            .source_repository_uri
            .as_deref()
            .and_then(|uri| uri.strip_prefix(GITHUB));
        let run = &info.ci_claims.deprecated_github;
        let extensions = [
            &run.workflow_trigger,
            &run.workflow_sha,
            &run.workflow_name,
            &run.workflow_repository,
            &run.workflow_ref,
        ];
        Self {
            extensions: extensions.map(Clone::clone),
            repository: info
                .ci_claims
                .deprecated_github
                .workflow_repository
                .as_deref()
                .or(source)
                .map(str::to_owned),
            issuer: info.issuer.unwrap_or_default(),
            subject: info
                .identity
                .map(|name| name.as_str().to_owned())
                .unwrap_or_default(),
        }
    }
}

fn required(name: &str, value: &str) -> Result<String> {
    if value.is_empty() {
        return Err(Error::invalid(format_args!("the {name} is empty")));
    }
    Ok(value.to_owned())
}

/// Signatures outlive their certificate, so the chain only has to hold at some point of its life.
fn check_chain(
    leaf: &[u8],
    intermediates: &[Vec<u8>],
    chain: &[Vec<u8>],
    validity: &RangeInclusive<i64>,
) -> Result<()> {
    let untrusted = |cause: webpki::Error| {
        Error::invalid(format_args!(
            "the certificate is not trusted by the given chain: {cause}"
        ))
    };
    let mut authorities = Vec::new();
    for entry in chain {
        authorities.extend(
            pem::certificates(entry)?
                .into_iter()
                .map(CertificateDer::from),
        );
    }
    let anchors: Vec<_> = authorities
        .iter()
        .filter_map(|der| webpki::anchor_from_trusted_cert(der).ok())
        .collect();
    let intermediates: Vec<_> = intermediates
        .iter()
        .map(|der| CertificateDer::from(der.as_slice()))
        .collect();
    let leaf = CertificateDer::from(leaf);
    let leaf = webpki::EndEntityCert::try_from(&leaf).map_err(untrusted)?;
    let time = UnixTime::now().as_secs().min(validity.end().unsigned_abs());
    let time = UnixTime::since_unix_epoch(Duration::from_secs(time));
    let usage = webpki::KeyUsage::required_if_present(CODE_SIGNING);
    let path = leaf.verify_for_usage(
        WEBPKI_VERIFICATION_ALGS,
        &anchors,
        &intermediates,
        time,
        usage,
        None,
        None,
    );
    path.map(drop).map_err(untrusted)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(
        signer: Result<Signer>,
        issuer: &str,
        subject: &str,
        repository: Option<&str>,
    ) -> bool {
        let claims = Claims {
            issuer: issuer.into(),
            subject: subject.into(),
            repository: repository.map(Into::into),
            extensions: [None, None, None, repository.map(Into::into), None],
        };
        matches!(signer.unwrap().party, Party::Keyless(identity) if identity.matches(&claims))
    }

    #[test]
    fn a_pattern_needs_all_its_parts() {
        let pattern = |json| Signer::keyless_pattern(&serde_json::from_value(json).unwrap());
        let ours = || {
            pattern(
                serde_json::json!({"issuer": "a.test", "subject_regexp": "@acme$", "extensions": {"githubWorkflowRepository": "acme/app"}}),
            )
        };
        assert!(admits(ours(), "a.test", "ci@acme", Some("acme/app")));
        assert!(!admits(ours(), "abtest", "ci@acme", Some("acme/app")));
        assert!(!admits(ours(), "a.test", "ci@acme.evil", Some("acme/app")));
        assert!(!admits(ours(), "a.test", "ci@acme", Some("evil/app")));
        assert!(pattern(serde_json::json!({"issuer": "a.test", "subject_regexp": ""})).is_err());
    }

    #[test]
    fn a_prefix_ends_at_a_path_boundary() {
        let team = || Signer::keyless_prefix("i", "https://a.test/team");
        assert!(admits(team(), "i", "https://a.test/team/app", None));
        assert!(!admits(team(), "i", "https://a.test/team-evil/app", None));
        assert!(!admits(team(), "other", "https://a.test/team/app", None));
    }

    #[test]
    fn calling_an_owners_reusable_workflow_does_not_make_you_that_owner() {
        let workflow = "https://github.com/acme/shared/.github/workflows/sign.yml@refs/heads/main";
        let acme = |repo| Signer::github_actions("acme", repo);
        assert!(admits(
            acme(None),
            GITHUB_ISSUER,
            workflow,
            Some("acme/app")
        ));
        assert!(admits(
            acme(Some("app")),
            GITHUB_ISSUER,
            workflow,
            Some("acme/app")
        ));
        assert!(!admits(
            acme(Some("shared")),
            GITHUB_ISSUER,
            workflow,
            Some("acme/app")
        ));
        assert!(!admits(
            acme(None),
            GITHUB_ISSUER,
            workflow,
            Some("evil/app")
        ));
        assert!(!admits(acme(None), GITHUB_ISSUER, workflow, None));
        assert!(!admits(
            acme(None),
            "https://a.test",
            workflow,
            Some("acme/app")
        ));
    }
}
