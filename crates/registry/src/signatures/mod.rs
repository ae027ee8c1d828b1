//! Deciding whether a digest carries the signatures that a config demands.

mod claim;
mod config;
mod discover;
mod images;
mod own_trust;
mod signature;
mod signer;
mod trust;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

pub(crate) use self::claim::Claim;
pub use self::config::VerificationConfig;
pub(crate) use self::discover::{Signatures, discover, manifests};
pub use self::images::SignaturePlace;
pub use self::own_trust::OwnTrust;
pub(crate) use self::signature::RawSignature;
use self::signature::Signature;
use self::signer::{Claims, Identity, Key, Party};
pub use self::signer::{IdentityPattern, Signer};
pub(crate) use self::trust::{Trust, TrustRoot};
use crate::error::{Error, ErrorKind, Result};
use crate::files::blocking;

/// Gives each statement that has all the signatures that the config demands, which for an image's
/// own is one null. `usual_root` is only awaited when keys alone cannot settle the matter.
pub(crate) async fn verify(
    digest: &str,
    claim: Claim<'_>,
    found: &Signatures,
    config: &VerificationConfig,
    usual_root: impl Future<Output = Result<Arc<TrustRoot>>>,
) -> Result<Vec<Value>> {
    let mut signatures = Vec::new();
    let mut ignored: BTreeSet<String> = found
        .obstacles
        .iter()
        .map(|error| error.detail().to_owned())
        .collect();
    for raw in &found.raw {
        match raw.read(digest, claim) {
            Ok(signature) => signatures.push(signature),
            Err(reason) => drop(ignored.insert(reason)),
        }
    }
    let outcome = if signatures.is_empty() {
        let notes: String = ignored.iter().map(|reason| format!("; {reason}")).collect();
        Err(match claim {
            Claim::Image => Error::new(
                ErrorKind::Unsigned,
                format_args!("nothing signs {digest}{notes}"),
            ),
            Claim::Attestation(kind) => Error::new(
                ErrorKind::Unattested,
                format_args!("nothing of the type {kind} is about {digest}{notes}"),
            ),
        })
    } else {
        let case = Arc::new((signatures, config.clone()));
        let decide = |root: Option<Arc<TrustRoot>>| {
            let case = case.clone();
            blocking(move || vouched_for(&case.0, &case.1, root.as_deref()))
        };
        match decide(None).await {
            Err(error) if error.kind() == ErrorKind::NoTrustRoot => {
                decide(Some(root_for(config, usual_root).await?)).await
            }
            outcome => outcome,
        }
    };
    // The signature that is missing may be the one that could not be fetched.
    let in_the_way = |error: &&Error| {
        matches!(
            error.kind(),
            ErrorKind::Unreachable | ErrorKind::NotAuthorised
        )
    };
    outcome.map_err(|error| {
        found
            .obstacles
            .iter()
            .find(in_the_way)
            .cloned()
            .unwrap_or(error)
    })
}

async fn root_for(
    config: &VerificationConfig,
    usual: impl Future<Output = Result<Arc<TrustRoot>>>,
) -> Result<Arc<TrustRoot>> {
    if config.trust == OwnTrust::default() {
        return usual.await;
    }
    let mut signers = config.all_of.iter().chain(&config.any_of);
    let usual = match config
        .trust
        .is_whole(signers.any(|it| matches!(it.party, Party::Keyless(_))))
    {
        true => None,
        false => Some(usual.await?),
    };
    let own = config.trust.clone();
    blocking(move || own.root(usual.as_deref()).map(Arc::new)).await
}

/// Each statement is judged by its own signatures, so that one signer's word never lends weight to another's.
fn vouched_for(
    signatures: &[Signature],
    config: &VerificationConfig,
    root: Option<&TrustRoot>,
) -> Result<Vec<Value>> {
    let mut groups: Vec<Vec<&Signature>> = Vec::new();
    for signature in signatures {
        match groups
            .iter_mut()
            .find(|it| it[0].statement == signature.statement)
        {
            Some(group) => group.push(signature),
            None => groups.push(vec![signature]),
        }
    }
    let (mut statements, mut refusals) = (Vec::new(), Vec::new());
    for group in &groups {
        match Evidence::new(group, root).satisfies(config) {
            Ok(()) => statements.push(group[0].statement.clone()),
            Err(error) if error.kind() == ErrorKind::NoTrustRoot => return Err(error),
            Err(error) => refusals.push(error),
        }
    }
    match refusals
        .into_iter()
        .min_by_key(|it| it.kind() == ErrorKind::WrongSigner)
    {
        Some(nearest) if statements.is_empty() => Err(nearest),
        _ => Ok(statements),
    }
}

struct Evidence<'a> {
    signatures: &'a [&'a Signature],
    root: Option<&'a TrustRoot>,
    /// Each keyless signature with its holder, or the reason why it is not trusted.
    certified: Vec<(&'a Signature, std::result::Result<Claims, String>)>,
}

impl<'a> Evidence<'a> {
    fn new(signatures: &'a [&'a Signature], root: Option<&'a TrustRoot>) -> Self {
        let keyless = signatures
            .iter()
            .copied()
            .filter(|signature| signature.has_certificate);
        let certify = |signature| Some((signature, root?.certified(signature).map(Claims::from)));
        Self {
            signatures,
            root,
            certified: keyless.filter_map(certify).collect(),
        }
    }

    fn satisfies(&self, config: &VerificationConfig) -> Result<()> {
        config
            .all_of
            .iter()
            .try_for_each(|signer| self.signed_by(signer))?;
        let failures: Vec<Error> = config
            .any_of
            .iter()
            .filter_map(|signer| self.signed_by(signer).err())
            .collect();
        let matches = config.any_of.len() - failures.len();
        if matches >= config.minimum_matches {
            return Ok(());
        }
        let kinds = [ErrorKind::NoTrustRoot, ErrorKind::IncompleteSignature];
        let kind = kinds
            .into_iter()
            .find(|kind| failures.iter().any(|failure| failure.kind() == *kind));
        let reasons: Vec<&str> = failures.iter().map(Error::detail).collect();
        Err(Error::new(
            kind.unwrap_or(ErrorKind::WrongSigner),
            format_args!(
                "{matches} of anyOf signed, and {} must: {}",
                config.minimum_matches,
                reasons.join("; ")
            ),
        ))
    }

    fn signed_by(&self, signer: &Signer) -> Result<()> {
        let theirs = match &signer.party {
            Party::Key(key) => self.by_key(key)?,
            Party::Keyless(identity) => self.by_identity(identity)?,
        };
        let mut shortfall = None;
        for signature in theirs {
            match signature.and_then(|signature| signer.check_annotations(&signature.annotations)) {
                Ok(()) => return Ok(()),
                Err(reason) => shortfall = Some(reason),
            }
        }
        Err(match shortfall {
            Some(reason) => Error::new(
                ErrorKind::IncompleteSignature,
                format_args!("the signature by {signer} is not enough: {reason}"),
            ),
            None => Error::new(
                ErrorKind::WrongSigner,
                format_args!("expected {signer}{}", self.others(signer)),
            ),
        })
    }

    fn by_key(&self, key: &Key) -> Result<Vec<std::result::Result<&'a Signature, String>>> {
        let check = |signature: &'a Signature| {
            if !key.needs_log_entry {
                return Ok(Ok(signature));
            }
            if !signature
                .bundle
                .as_ref()
                .is_ok_and(|bundle| !bundle.verification_material.tlog_entries.is_empty())
            {
                return Ok(Err("it has no transparency-log entry".to_owned()));
            }
            Ok(self
                .root()?
                .logged_at(signature, &key.der)
                .and_then(|time| match &key.validity {
                    Some(validity) if !time.is_some_and(|time| validity.contains(&time)) => {
                        Err("it was not logged while the certificate was valid".to_owned())
                    }
                    _ => Ok(signature),
                }))
        };
        self.signatures
            .iter()
            .copied()
            .filter(|signature| signature.is_by(&key.der))
            .map(check)
            .collect()
    }

    fn by_identity(
        &self,
        identity: &Identity,
    ) -> Result<Vec<std::result::Result<&'a Signature, String>>> {
        if self
            .signatures
            .iter()
            .any(|signature| signature.has_certificate)
        {
            self.root()?;
        }
        let theirs = self
            .certified
            .iter()
            .filter(|(_, claims)| claims.as_ref().is_ok_and(|claims| identity.matches(claims)));
        Ok(theirs.map(|(signature, _)| Ok(*signature)).collect())
    }

    fn root(&self) -> Result<&'a TrustRoot> {
        self.root
            .ok_or_else(|| Error::new(ErrorKind::NoTrustRoot, "the Sigstore trust root is needed"))
    }

    /// Who did sign, as far as that helps to put a keyless setting right.
    fn others(&self, signer: &Signer) -> String {
        let keyless = matches!(signer.party, Party::Keyless(_));
        let describe = |(_, claims): &(_, std::result::Result<Claims, String>)| match claims {
            Ok(claims) => format!(", found {} from {}", claims.subject, claims.issuer),
            Err(reason) => format!(", found a certificate that is not trusted ({reason})"),
        };
        let distinct: BTreeSet<String> = self
            .certified
            .iter()
            .filter(|_| keyless)
            .map(describe)
            .collect();
        distinct.into_iter().take(3).collect()
    }
}
