//! Which CA is current, and what the CA Secret should therefore hold.

use std::time::Duration;

use jiff::Timestamp;

use super::leaves::Stage;
use super::{Observed, Step, renewal_due};
use crate::ca::notice::{Notice, Reason};
use crate::ca::secret::CaRecord;
use crate::ca::x509::{Certificate, Pair, after};
use crate::ca::{Options, bundle};

const EXPIRY_WARNING: Duration = Duration::from_secs(30 * 86_400);

pub(super) struct Choice {
    pub(super) current: Certificate,
    /// `None` while the admin's Secret is unusable but its leaves are still good.
    pub(super) signer: Option<Pair>,
    supplied: bool,
    /// Why the admin's CA cannot sign.
    own_problem: Option<String>,
}

pub(super) fn choose(
    observed: &Observed,
    options: &Options,
    now: Timestamp,
) -> Result<Choice, rcgen::Error> {
    let record = &observed.ca.content;
    // Leaves end with their CA, so it is given up while there is time to rotate away from it.
    let lasts = |ca: &Certificate| ca.is_valid_at(now) && ca.remaining(now) > options.settle * 4;
    let own_problem = match &observed.own_ca {
        Some(Ok(own)) if lasts(&own.certificate) => {
            return Ok(Choice {
                current: own.certificate.clone(),
                signer: Some(own.clone()),
                supplied: true,
                own_problem: None,
            });
        }
        Some(Ok(Pair { certificate, .. })) => Some(format!(
            "has a CA that is only valid from {} to {}",
            certificate.not_before, certificate.not_after
        )),
        Some(Err(problem)) => Some(problem.clone()),
        None => None,
    };

    // A Secret that is being replaced by hand should not cost the admin their CA.
    let all_leaves_last = || {
        observed.leaves.iter().all(|leaf| {
            leaf.usable(&record.roots, now)
                .is_ok_and(|pair| lasts(&pair.certificate))
        })
    };
    if let Some(current) = record.roots.first()
        && own_problem.is_some()
        && record.supplied
        && lasts(current)
        && all_leaves_last()
    {
        return Ok(Choice {
            current: current.clone(),
            signer: None,
            supplied: true,
            own_problem,
        });
    }

    let kept = record.signer.clone().filter(|ours| {
        ours.certificate.is_valid_at(now)
            && !renewal_due(&ours.certificate, options.ca_lifetime, now)
            && !record.rotation_requested
    });
    let signer = kept.map_or_else(|| Pair::new_authority(now, options.ca_lifetime), Ok)?;
    Ok(Choice {
        current: signer.certificate.clone(),
        signer: Some(signer),
        supplied: false,
        own_problem,
    })
}

impl Choice {
    pub(super) fn warning(&self, options: &Options, now: Timestamp) -> Option<Step> {
        let secret = options.own_ca_secret.clone()?;
        let message = match &self.own_problem {
            Some(problem) if self.supplied => format!(
                "The Secret {secret} {problem}. If a certificate is needed before that is fixed, \
                 a generated CA takes over"
            ),
            Some(problem) => format!(
                "The Secret {secret} {problem}. A generated CA is in use until that is fixed"
            ),
            None if self.current.remaining(now) < EXPIRY_WARNING => format!(
                "The CA in the Secret {secret} expires at {}. Replace it, or a generated CA takes over",
                self.current.not_after
            ),
            None => return None,
        };
        let notice = Notice::new(Reason::OwnCaUnusable, message);
        Some(Step::Warn { secret, notice })
    }
}

/// What the CA Secret should hold, and what to say if that is not what it holds.
pub(super) fn record(
    choice: &Choice,
    stage: &Stage,
    observed: &Observed,
    options: &Options,
    now: Timestamp,
) -> (CaRecord, Option<Notice>) {
    let old = &observed.ca.content;
    let replaced = old.roots.first() != Some(&choice.current);
    // A period starts again whenever its condition stops holding.
    let since = |holds: bool, stored: Option<Timestamp>| {
        (holds && !replaced).then(|| stored.filter(|at| *at <= now).unwrap_or(now))
    };
    let unused_since = since(stage.old_unused, old.unused_since);
    let retire = unused_since.is_some_and(|at| after(at, options.settle) <= now);
    let roots = bundle::decide(&choice.current, observed, retire, now);
    let rotating = roots.len() > 1;
    let record = CaRecord {
        roots,
        signer: choice.signer.clone().filter(|_| !choice.supplied),
        supplied: choice.supplied,
        rotation_requested: false,
        trusted_since: since(stage.carried && rotating, old.trusted_since),
        unused_since: unused_since.filter(|_| rotating),
    };
    let notice = explain(&record, replaced, observed, now);
    (record, notice)
}

fn explain(new: &CaRecord, replaced: bool, observed: &Observed, now: Timestamp) -> Option<Notice> {
    let old = &observed.ca.content;
    let first_start = !observed.ca.exists && observed.leaves.iter().all(|leaf| !leaf.found.exists);
    let repaired = |damage: &str| {
        let remedy = if replaced {
            "Replaced the CA"
        } else {
            "Rewrote the Secret, with the same CA"
        };
        Notice::new(
            Reason::CertificateRepaired,
            format!("{remedy}: it {damage}"),
        )
    };
    let started =
        |why: &str| Notice::new(Reason::RotationStarted, format!("Rotating the CA {why}"));
    Some(match &observed.ca.damage {
        Some(_) if first_start => Notice::new(Reason::CertificateIssued, "Set up the CA"),
        Some(damage) => repaired(damage),
        None if replaced && old.roots.first().is_some_and(|ca| !ca.is_valid_at(now)) => {
            repaired("has expired or is not valid yet")
        }
        None if replaced && new.supplied => started("to the one that you supplied"),
        None if replaced && old.supplied => {
            started("from the one that you supplied to a generated one")
        }
        None if replaced && old.rotation_requested => started("as requested"),
        None if replaced => started("because of its remaining lifetime"),
        None if old.rotation_requested => Notice::new(
            Reason::OwnCaUnusable,
            "Nothing was rotated: to rotate a CA that you supplied, put a new one in its Secret",
        ),
        None if new.roots.len() > old.roots.len() => {
            started("to the one that was put in this Secret")
        }
        None if new.roots.len() == 1 && old.roots.len() > 1 => {
            Notice::new(Reason::RotationFinished, "Only the new CA is trusted")
        }
        None => return None,
    })
}
