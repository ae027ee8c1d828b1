//! What comes of putting one request to one policy. A webhook's response, a report's result, an
//! exit code and a test's outcome are each a function of it.

use std::sync::Arc;

use wasmgate_kubernetes::matching::{ConditionError, Undecided};

use crate::config::Mode;
use crate::exception::Exception;
use crate::verdict::{Answer, Enforcement, Failure, FailureKind};

/// One policy's decision, before its mode and failure policy are applied.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// The policy does not apply to the request.
    Unmatched,
    /// It admits the request, with a patch if it may mutate.
    Allowed(Answer),
    /// It objects.
    Denied(Denial),
    /// It objects, and is overruled.
    Waived(Answer, Waiver),
    /// It was not evaluated, because of the exception with this name in its own dialect.
    Excepted(String),
    /// It gave no verdict.
    Failed(Failure),
    /// Only a cluster could tell.
    Undecided(Missing),
}

/// A policy's objection, which stands.
#[derive(Clone, Debug, PartialEq)]
pub struct Denial {
    /// What the policy said.
    pub answer: Answer,
    /// Why it may not hold: an exception could not be checked, or in an audit a lookup got no answer.
    pub doubt: Option<String>,
}

/// Why a denial does not count.
#[derive(Clone, Debug, PartialEq)]
pub enum Waiver {
    /// This exception covers it.
    Exception(Arc<Exception>),
    /// The request only lets an object go that the policy denies as it is.
    Finalizers,
}

/// What a decision needs, and does not have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Missing {
    /// One object, by kind and name.
    #[error("it looks up the {0} {1}")]
    Object(String, String),
    /// Every object of this kind.
    #[error("it lists the cluster's {0} objects")]
    List(String),
    /// The rights of the user.
    #[error("it asks what the user may do, which only a cluster can say")]
    Authorization,
    /// What a selector or a match condition needs.
    #[error("{0}")]
    Match(Undecided),
    /// The object at this other version.
    #[error("the API server would first convert the object to {0}")]
    Conversion(String),
    /// The patch of this undecided policy, which might mend the denial that follows.
    #[error("unless {0} changes the object, it is refused: {1}")]
    Mutation(String, String),
    /// What it takes to tell whether this exception applies.
    #[error("exception {0} may cover it: {1}")]
    Exception(String, Box<Missing>),
}

/// What would happen to the request in a cluster, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// It goes through.
    Admitted,
    /// It could go either way.
    Unknown,
    /// It is refused.
    Refused,
}

impl Decision {
    /// The name of the exception that covers it.
    pub fn exception(&self) -> Option<&str> {
        match self {
            Self::Waived(_, Waiver::Exception(exception)) => Some(&exception.name),
            Self::Excepted(name) => Some(name),
            _ => None,
        }
    }

    /// What the policy said, if it objects, whether or not that counts.
    pub fn denial(&self) -> Option<&Answer> {
        match self {
            Self::Denied(Denial { answer, .. }) | Self::Waived(answer, _) => Some(answer),
            _ => None,
        }
    }

    /// What a cluster that enforces the policy in this way would do with the request.
    pub fn effect(&self, enforcement: &Enforcement) -> Effect {
        let mode = self
            .denial()
            .map_or(enforcement.mode, |it| enforcement.mode_for(it));
        let blocks = mode == Mode::Protect;
        match self {
            Self::Failed(failure) if failure.may_pass && blocks => Effect::Unknown,
            Self::Failed(failure) if !enforcement.admits(failure) => Effect::Refused,
            Self::Denied(Denial { doubt: None, .. }) if blocks => Effect::Refused,
            Self::Denied(_) | Self::Undecided(_) if blocks => Effect::Unknown,
            _ => Effect::Admitted,
        }
    }
}

/// The decision on a request that can be neither ruled in nor ruled out.
impl From<Undecided> for Decision {
    fn from(why: Undecided) -> Self {
        match why {
            // It fails in the API server too, which then applies the failure policy.
            Undecided::Condition {
                cause: ConditionError::Failed(_),
                ..
            } => Self::Failed(Failure::new(FailureKind::Guest, why.to_string())),
            _ => Self::Undecided(Missing::Match(why)),
        }
    }
}

impl Missing {
    /// The reason, with how to mend it if objects given by way of `context` would.
    pub fn explain(&self, context: &str) -> String {
        let mut root = self;
        while let Self::Exception(_, cause) = root {
            root = cause;
        }
        let what = match root {
            Self::Object(..) => "it",
            Self::List(_) => "them",
            Self::Match(Undecided::NamespaceLabels(_)) => "the Namespace",
            _ => return self.to_string(),
        };
        format!("{self}; give {what} with {context}")
    }
}
