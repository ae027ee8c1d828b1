//! From what a guest replied to what the caller is told.
//!
//! A denial is an answer and a failure is the lack of one, so they are different types.

mod dropped;
mod enforcement;
mod reply;
mod wording;

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
pub use dropped::Dropped;
pub use enforcement::{Enforcement, Enforcer, combine};
pub use reply::{interpret, memory_to_interpret};
use wasmgate_kubernetes::review::{AdmissionResponse, Status};
pub use wording::Wording;

use crate::host::{HostError, Missing};
use crate::violation::{Keys, Violation};

/// A policy's answer, or why there is none.
pub type Outcome = Result<Answer, Failure>;

/// One run of a policy's program.
#[derive(Debug, Clone)]
pub struct Evaluation {
    /// What it came to.
    pub outcome: Outcome,
    /// It made a host call or read the clock, so the same request may fare differently later.
    pub outside_data: bool,
    /// How its questions about the cluster fared.
    pub lookups: Lookups,
}

/// The worst that happened to an evaluation's questions about the cluster and its images.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Lookups {
    /// Each got its answer, if only that there is no such object.
    #[default]
    Answered,
    /// A registry did not answer. A denial is then no finding, but an exception still covers it.
    RegistryDown,
    /// One failed, so a denial may be no judgement on the object.
    Failed,
    /// The same, as the cluster did not answer.
    ClusterDown,
    /// One needed something that was not given.
    NotGiven(Missing),
}

impl Lookups {
    /// Takes in how further questions fared. Of two things not given, the first is kept.
    pub fn add(&mut self, other: Self) {
        let rank = |it: &Self| match it {
            Self::Answered => 0,
            Self::RegistryDown => 1,
            Self::Failed => 2,
            Self::ClusterDown => 3,
            Self::NotGiven(_) => 4,
        };
        if rank(&other) > rank(self) {
            *self = other;
        }
    }
}

impl From<&HostError> for Lookups {
    fn from(error: &HostError) -> Self {
        match error {
            HostError::NotFound(_) => Self::Answered,
            HostError::NotGiven(missing) => Self::NotGiven(missing.clone()),
            HostError::Unavailable(_) => Self::ClusterDown,
            _ => Self::Failed,
        }
    }
}

impl From<Outcome> for Evaluation {
    fn from(outcome: Outcome) -> Self {
        Self {
            outcome,
            outside_data: false,
            lookups: Lookups::Answered,
        }
    }
}

/// A policy's own verdict, before its mode is applied.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Answer {
    /// Yes or no.
    pub verdict: Verdict,
    /// With a patch: the JSON of the object that it gives, which is what the next policy of a chain sees.
    pub object: Option<String>,
    /// Why not.
    pub status: Option<Status>,
    /// The same as data, if the policy gives that.
    pub violations: Vec<Violation>,
    /// What the denial is compared by. The engine fills it in for audits, scans and exceptions.
    pub keys: Keys,
    /// For the API server's audit log.
    pub audit_annotations: Option<BTreeMap<String, String>>,
    /// For the user, whatever the verdict.
    pub warnings: Option<Vec<String>>,
    /// What the verdict alone cannot say.
    pub remark: Option<Remark>,
}

/// The `remark` field of a guest's reply, which is ours. Other hosts go by the verdict.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Remark {
    /// With an acceptance: the policy does not apply to the request.
    Unmatched,
    /// With a denial: the fault is in the policy's set-up, and not in the request.
    Misconfigured,
    /// With an acceptance: the policy does not apply, and its dialect gives no result then.
    Inapplicable,
    /// With an acceptance: one of its dialect's own exceptions covers the request, and the audit
    /// annotation `exception` names that.
    Excepted,
    /// With a mutation: the object would pass without it too.
    ValidAsIs,
    /// With a denial: it is a failure, which no failure policy lets through.
    Fatal,
    /// With a denial: it only warns, though others of this policy may block. No guest can say so.
    Warns,
    /// With a denial: it is only recorded, likewise.
    Monitors,
}

/// Whether a policy admits a request.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Verdict {
    /// It does, unchanged.
    Allow,
    /// Allowed once this JSON Patch, never an empty one, is applied.
    Mutate(Vec<u8>),
    /// It does not.
    #[default]
    Deny,
}

/// Why a policy gave no verdict.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// What decisions and metrics go by.
    pub kind: FailureKind,
    /// The cause, for people.
    pub message: String,
    /// What a refusal says in place of the message and code 500. A group has its own form.
    pub refusal: Option<Box<Status>>,
    /// It may be down to this machine's speed or network, and not happen in a cluster.
    pub may_pass: bool,
}

/// The sort of a [`Failure`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum FailureKind {
    /// It ran past its deadline.
    Timeout,
    /// A trap, an error reported by the guest, or a limit other than time.
    Guest,
    /// Its reply could not be used.
    BadReply,
    /// There is nothing to run.
    NotLoaded,
    /// There was no room to run it.
    Overloaded,
    /// The policy lacks something that it was set up to use, such as its parameters.
    Misconfigured,
    /// An error after which its dialect refuses the request, whatever the failure policy.
    Fatal,
}

impl Answer {
    /// An acceptance with nothing to add.
    pub fn allow() -> Self {
        Self {
            verdict: Verdict::Allow,
            ..Self::default()
        }
    }

    /// A denial with this text.
    pub fn deny(message: impl Into<String>) -> Self {
        Self {
            status: Some(Status::new(message, None)),
            ..Self::default()
        }
    }

    /// Whether it admits the request, changed or not.
    pub fn allowed(&self) -> bool {
        self.verdict != Verdict::Deny
    }

    /// Roughly the bytes that a response has to be made from.
    pub fn size(&self) -> usize {
        let patch = match &self.verdict {
            Verdict::Mutate(patch) => patch.len(),
            _ => 0,
        };
        let annotations = self.audit_annotations.iter().flatten();
        let violations = self.violations.iter().flat_map(|it| {
            let parts = [&it.check, &it.subject, &it.field, &it.message, &it.detail];
            parts.into_iter().chain(&it.values)
        });
        let texts = (self.warnings.iter().flatten())
            .chain(annotations.flat_map(|(key, value)| [key, value]))
            .chain(violations);
        let texts: usize = texts.map(|text| size_of::<String>() + text.len()).sum();
        patch
            + self.object.as_ref().map_or(0, String::len)
            + texts
            + self.message().map_or(0, str::len)
    }

    /// The text of its status.
    pub fn message(&self) -> Option<&str> {
        self.status.as_ref()?.message.as_deref()
    }
}

impl Failure {
    /// A failure in exactly these words.
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            refusal: None,
            may_pass: false,
        }
    }

    /// A failure in Kubewarden's wording, which policies' test suites match on.
    pub fn internal(kind: FailureKind, cause: impl std::fmt::Display) -> Self {
        let message = format!("internal server error: {cause}");
        Self::new(kind, wasmgate_kubernetes::text::shorten(&message, 4096))
    }

    /// A timeout in Kubewarden's wording.
    pub fn timeout() -> Self {
        let message = "Policy execution interrupted because it exceeded the allowed execution time";
        Self::new(FailureKind::Timeout, message)
    }
}

impl FailureKind {
    /// The value of a metric's `cause` label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::Guest => "guest",
            Self::BadReply => "bad_reply",
            Self::NotLoaded => "not_loaded",
            Self::Overloaded => "overloaded",
            Self::Misconfigured => "misconfigured",
            Self::Fatal => "fatal",
        }
    }
}

/// The outcome as it is, with no mode, mutation limit or custom message: what `/audit` gives.
pub fn unenforced(uid: &str, outcome: Outcome) -> AdmissionResponse {
    let answer = outcome.unwrap_or_else(|failure| Answer {
        status: Some(match failure.refusal {
            Some(status) => *status,
            None => Status::new(failure.message, Some(500)),
        }),
        ..Answer::default()
    });
    let patch = match &answer.verdict {
        Verdict::Mutate(patch) => Some(STANDARD.encode(patch)),
        _ => None,
    };
    AdmissionResponse {
        uid: uid.to_owned(),
        allowed: answer.allowed(),
        patch_type: patch.is_some().then(|| "JSONPatch".to_owned()),
        patch,
        status: answer.status,
        audit_annotations: answer.audit_annotations,
        warnings: answer.warnings,
    }
}
