//! When each leaf may be replaced, and which replicas have yet to pick theirs up.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::{Leaf, Observed, Replica, Step, renewal_due};
use crate::ca::notice::{Notice, Reason};
use crate::ca::x509::{CLOCK_SKEW, Certificate, Pair, after};
use crate::ca::{CA_SECRET, Options, bundle};

const FIRST_REMINDER: SignedDuration = SignedDuration::from_secs(2);
/// Longer than the kubelet takes to refresh a volume unasked.
const STALLED_AFTER: Duration = Duration::from_secs(180);

/// How far the cluster has come with the current CA.
pub(super) struct Stage {
    /// Every hook carries it.
    pub(super) carried: bool,
    /// Every API server can be assumed to trust it.
    settled: bool,
    /// Every replica serves a leaf of it, and so trusts clients that have one.
    servers_moved: bool,
    pub(super) old_unused: bool,
}

impl Stage {
    pub(super) fn of(
        current: &Certificate,
        observed: &Observed,
        options: &Options,
        now: Timestamp,
    ) -> Self {
        let record = &observed.ca.content;
        let carried = observed.hooks.iter().all(|bundle| bundle.contains(current));
        let waited = record
            .trusted_since
            .is_some_and(|at| after(at, options.settle) <= now);
        let settled = record.roots.len() == 1 || (carried && waited);
        let moved = |leaf: &Leaf| {
            leaf.stored()
                .is_some_and(|stored| stored.is_signed_by(current))
                && leaf
                    .replicas
                    .iter()
                    .all(|replica| replica.has_moved_to(current))
        };
        let mut servers = observed.leaves.iter().filter(|leaf| leaf.is_server());
        let servers_moved = settled && servers.all(moved);
        Self {
            carried,
            settled,
            servers_moved,
            old_unused: servers_moved && observed.leaves.iter().all(moved),
        }
    }

    /// Names what a rotation is waiting for, once that has taken too long.
    pub(super) fn stall(
        &self,
        observed: &Observed,
        current: &Certificate,
        options: &Options,
        now: Timestamp,
    ) -> Option<Step> {
        let record = &observed.ca.content;
        let started = record.trusted_since.unwrap_or_else(|| issued_at(current));
        if record.roots.len() == 1 || now < after(started, options.settle + STALLED_AFTER) {
            return None;
        }
        let message = if self.carried {
            let mut replicas = observed.leaves.iter().flat_map(|leaf| &leaf.replicas);
            let pod = &replicas.find(|replica| !replica.has_moved_to(current))?.pod;
            format!(
                "The old CA stays trusted until the pod {pod} is seen to serve its new certificate"
            )
        } else if record.supplied {
            // The age of an admin's CA says nothing about when the rotation began.
            return None;
        } else {
            "The new CA signs nothing until every webhook has it in its caBundle".to_owned()
        };
        let notice = Notice::new(Reason::RotationStalled, message);
        Some(Step::Warn {
            secret: CA_SECRET.into(),
            notice,
        })
    }
}

pub(super) fn steps(
    leaf: &Leaf,
    signer: Option<&Pair>,
    roots: &[Certificate],
    stage: &Stage,
    options: &Options,
    now: Timestamp,
) -> Result<Vec<Step>, rcgen::Error> {
    let usable = leaf.usable(roots, now);
    let bundle = bundle::pem(roots);
    let reissue = signer.and_then(|signer| {
        let notice = match &usable {
            Ok(pair) => leaf.renewal(&pair.certificate, &signer.certificate, stage, options, now),
            Err(damage) => leaf.repair(damage, roots, stage, now),
        };
        Some((signer, notice?))
    });
    let (pair, notice) = match (reissue, usable) {
        (Some((signer, notice)), _) => (
            signer.issue(&leaf.subject.names, now, options.leaf_lifetime)?,
            Some(notice),
        ),
        (None, Ok(pair)) if leaf.needs_rewrite(&bundle) => {
            (pair.clone(), leaf.rewrite_notice(&pair.certificate))
        }
        (None, Ok(pair)) => {
            let behind = leaf
                .replicas
                .iter()
                .filter(|replica| replica.reminder_due(&pair.certificate, now));
            return Ok(behind.map(nudge).collect());
        }
        (None, Err(_)) => return Ok(Vec::new()),
    };
    let store = Step::StoreLeaf {
        subject: leaf.subject.clone(),
        pair,
        bundle,
        notice,
    };
    Ok([store]
        .into_iter()
        .chain(leaf.replicas.iter().map(nudge))
        .collect())
}

impl Leaf {
    /// The stored pair if clients would accept it, or else what is wrong, worded to follow "it".
    pub(super) fn usable(&self, roots: &[Certificate], now: Timestamp) -> Result<&Pair, String> {
        let damage = || self.found.damage.clone().unwrap_or_default();
        let pair = self.found.content.pair.as_ref().ok_or_else(damage)?;
        bundle::fault(&pair.certificate, &self.subject, roots, now).map_or(Ok(pair), Err)
    }

    pub(super) fn is_behind(&self) -> bool {
        self.in_use().any(|served| Some(served) != self.stored())
    }

    fn is_server(&self) -> bool {
        self.subject.server.is_some()
    }

    fn renewal(
        &self,
        stored: &Certificate,
        ca: &Certificate,
        stage: &Stage,
        options: &Options,
        now: Timestamp,
    ) -> Option<Notice> {
        let why = if stored.is_signed_by(ca) {
            // One that already ends with its CA cannot be made to last longer.
            let until = after(now, options.leaf_lifetime).min(ca.not_after);
            let due = renewal_due(stored, options.leaf_lifetime, now) && until != stored.not_after;
            due.then_some("Renewed the certificate")?
        } else {
            let turn = if self.is_server() {
                stage.settled
            } else {
                stage.servers_moved
            };
            // A call that may fail is better than one that will.
            let last_chance = stage.carried && stored.remaining(now) <= options.settle;
            (turn || last_chance).then_some("Reissued the certificate under the new CA")?
        };
        Some(Notice::new(Reason::CertificateIssued, why))
    }

    fn repair(
        &self,
        damage: &str,
        roots: &[Certificate],
        stage: &Stage,
        now: Timestamp,
    ) -> Option<Notice> {
        // Replicas keep their last good leaf, which beats one that API servers may not trust yet.
        let still_serving = self.replicas.iter().any(|replica| match &replica.serves {
            Some(served) => {
                served.is_valid_at(now) && roots.iter().any(|root| served.is_signed_by(root))
            }
            None => replica.ready,
        });
        if still_serving && !stage.settled {
            return None;
        }
        Some(if self.found.exists || still_serving {
            Notice::new(
                Reason::CertificateRepaired,
                format!("Reissued the certificate: the Secret {damage}"),
            )
        } else {
            Notice::new(Reason::CertificateIssued, "Issued a certificate")
        })
    }

    fn needs_rewrite(&self, bundle: &str) -> bool {
        self.found.damage.is_some() || !self.found.tidy || self.found.content.bundle != bundle
    }

    /// A bundle that is merely out of date, as in every rotation, is no news.
    fn rewrite_notice(&self, stored: &Certificate) -> Option<Notice> {
        let roots = Certificate::all_in(self.found.content.bundle.as_bytes());
        let damage = match &self.found.damage {
            Some(damage) => damage,
            None if roots.iter().any(|root| stored.is_signed_by(root)) => return None,
            None => "lacks its CA in ca.crt",
        };
        let message = format!("Rewrote the Secret, with the same certificate: it {damage}");
        Some(Notice::new(Reason::CertificateRepaired, message))
    }
}

impl Replica {
    /// One that neither answers nor takes traffic reads its Secret when it starts.
    fn has_moved_to(&self, ca: &Certificate) -> bool {
        self.serves
            .as_ref()
            .map_or(!self.ready, |served| served.is_signed_by(ca))
    }

    /// A nudge can reach the kubelet before the Secret does, so it is repeated, ever more rarely.
    fn reminder_due(&self, stored: &Certificate, now: Timestamp) -> bool {
        self.serves.as_ref().is_some_and(|served| served != stored)
            && self.nudged.is_none_or(|last| {
                let waited_before = last.duration_since(issued_at(stored));
                now.duration_since(last).abs() >= waited_before.max(FIRST_REMINDER)
            })
    }
}

fn nudge(replica: &Replica) -> Step {
    Step::Nudge {
        pod: replica.pod.clone(),
    }
}

fn issued_at(certificate: &Certificate) -> Timestamp {
    after(certificate.not_before, CLOCK_SKEW.unsigned_abs())
}
