//! From one run of a policy's program to its decision.

use std::sync::Arc;

use serde_json::Value;
use wasmgate_kubernetes::json;
use wasmgate_kubernetes::review::{Request, Status};
use wasmgate_kubernetes::text::shorten;
use wasmgate_policy::config::Mode;
use wasmgate_policy::exception::{DeniedObject, Exceptions, Need, Requester, Search};
use wasmgate_policy::host::HostError;
use wasmgate_policy::verdict::{
    Answer, Enforcement, Enforcer, Evaluation, Failure, FailureKind, Lookups, Outcome, Remark,
    Verdict,
};
use wasmgate_policy::violation::{self, Keys};
use wasmgate_policy::{Decision, Denial, Missing, Waiver};
use wasmgate_runtime::{Call, HostCalls, Program};

use crate::exceptions::Relatives;

/// The denial of a mutating policy that is asked as a validating one, and has a patch.
pub(crate) const UNFINISHED: &str = "the policy would have to change the object, and can no longer do so; a later webhook may have undone its work";

/// Makes decisions. All that it keeps is which workload owns which Pods, for a few seconds.
pub struct Engine {
    relatives: Relatives,
}

/// A policy's program, loaded.
pub trait Evaluate: Sync {
    /// Runs it once.
    fn evaluate(
        &self,
        request: &Arc<Request>,
        call: Call,
    ) -> impl Future<Output = Evaluation> + Send;
}

/// Everything but the request and the program that a decision depends on.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    /// The policy's id.
    pub id: &'a str,
    /// How the policy is enforced.
    pub enforcement: &'a Enforcement,
    /// The exceptions that name it, if there are any.
    pub exceptions: Option<&'a Exceptions>,
    /// Why it is asked.
    pub purpose: Purpose,
    /// The bounds on any further work.
    pub call: Call,
}

/// Why a policy is asked. These are the only ways in which callers differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A user makes this request.
    Admission,
    /// The same, through a validating webhook, which cannot carry a patch.
    Validation,
    /// A test makes it, as a user would.
    Test,
    /// The request only stands for its object, as in an audit or a scan. Nobody makes it.
    Audit,
}

impl Engine {
    /// `host` is where a Pod's owners are looked up.
    pub fn new(host: Arc<dyn HostCalls>) -> Self {
        Self {
            relatives: Relatives::new(host),
        }
    }

    /// The decision that follows from `evaluation`, which is `program`'s run on `request`. The
    /// program may be run again, on the object as it was. Allowing allocates nothing.
    pub async fn decide(
        &self,
        terms: Terms<'_>,
        request: &Request,
        program: &impl Evaluate,
        evaluation: Evaluation,
    ) -> Decision {
        let Evaluation {
            outcome,
            outside_data,
            lookups,
        } = evaluation;
        let enforcer = terms.enforcement.enforcer;
        let mut outcome = terms.read(outcome);
        // A plain refusal is compared with nothing, and digesting its object would be wasted.
        if let Ok(answer) = &mut outcome
            && !answer.allowed()
            && (terms.purpose == Purpose::Audit || terms.exceptions.is_some())
        {
            answer.keys = violation::keys(&answer.violations, request);
        }
        let is_outage = matches!(lookups, Lookups::RegistryDown | Lookups::ClusterDown);
        let mut decision = match (outcome, lookups) {
            // One false match condition settles the matter, whatever another one lacked.
            (Ok(answer), _)
                if matches!(
                    answer.remark,
                    Some(Remark::Unmatched | Remark::Inapplicable)
                ) =>
            {
                Decision::Unmatched
            }
            (Ok(answer), _) if answer.remark == Some(Remark::Excepted) => {
                let name = answer
                    .audit_annotations
                    .unwrap_or_default()
                    .remove("exception");
                Decision::Excepted(shorten(&name.unwrap_or_default(), 320).into_owned())
            }
            (_, Lookups::NotGiven(missing)) => Decision::Undecided(missing),
            (Err(failure), lookups) => Decision::Failed(Failure {
                may_pass: matches!(failure.kind, FailureKind::Timeout | FailureKind::Overloaded)
                    || match enforcer {
                        Enforcer::Wasmgate => outside_data,
                        // Its program reaches nothing outside but the cluster.
                        Enforcer::ApiServer => {
                            matches!(lookups, Lookups::Failed | Lookups::ClusterDown)
                        }
                    },
                ..failure
            }),
            (Ok(answer), _) if answer.allowed() => Decision::Allowed(answer),
            (Ok(answer), Lookups::Answered | Lookups::RegistryDown)
                if enforcer == Enforcer::Wasmgate =>
            {
                Box::pin(self.waive(terms, request, program, answer)).await
            }
            // After a failed lookup, the denial may be no judgement on the object.
            (Ok(answer), _) => Decision::Denied(Denial {
                answer,
                doubt: None,
            }),
        };
        // As a finding it could go into a baseline or an exception, which would then cover a real one.
        // A test would pass for the wrong reason.
        if let Decision::Denied(Denial { answer, doubt }) = &mut decision
            && is_outage
            && enforcer == Enforcer::Wasmgate
            && matches!(terms.purpose, Purpose::Audit | Purpose::Test)
        {
            doubt.get_or_insert_with(|| terms.enforcement.explain(answer.clone()));
        }
        decision
    }

    /// Lets the denial stand, unless the finalizer rule or an exception overrules it.
    async fn waive(
        &self,
        terms: Terms<'_>,
        request: &Request,
        program: &impl Evaluate,
        mut answer: Answer,
    ) -> Decision {
        // If the unchanged object passes, it is the removal itself that the policy objects to.
        if terms.enforcement.mode == Mode::Protect
            && request.only_removes_finalizers()
            && terms.denies_unchanged(request, program).await
        {
            return Decision::Waived(answer, Waiver::Finalizers);
        }
        let requester = match request.envelope() {
            Some(envelope) if terms.purpose != Purpose::Audit => {
                Requester::User(envelope.username.clone())
            }
            _ => Requester::Nobody,
        };
        let denied = |answer, doubt| Decision::Denied(Denial { answer, doubt });
        let object = |exceptions| Some((exceptions, DeniedObject::of(request, requester)?));
        let Some((exceptions, mut object)) = terms.exceptions.and_then(object) else {
            return denied(answer, None);
        };
        let now = jiff::Timestamp::now();
        // Each round answers one more need, and an object has at most four.
        loop {
            let (name, wanted) = match exceptions.search(&object, &answer, now) {
                Search::Nothing => {
                    let is_told = terms.purpose != Purpose::Audit && !request.holds_secret();
                    let shortfall = is_told.then(|| exceptions.shortfall(&object, &answer, now));
                    if let Some(shortfall) = shortfall.flatten() {
                        answer.warnings.get_or_insert_default().push(shortfall);
                    }
                    return denied(answer, None);
                }
                Search::Found(it) => {
                    return Decision::Waived(answer, Waiver::Exception(it.clone()));
                }
                Search::Open(_, Need::OldObject) => {
                    let is_old = terms.had_objections(request, program, &answer.keys).await;
                    object.is_old_offender = Some(is_old);
                    continue;
                }
                Search::Open(exception, Need::Relative(wanted)) => (&exception.name, wanted),
            };
            let found = (self.relatives).find(&wanted, &object.namespace, terms.call);
            match found.await {
                Ok(found) => object.relatives.push((wanted, found)),
                Err(HostError::NotGiven(missing)) => {
                    return Decision::Undecided(Missing::Exception(name.clone(), missing.into()));
                }
                Err(cause) => {
                    let doubt = format!("exception {name} could not be checked: {cause}");
                    return denied(answer, Some(doubt));
                }
            }
        }
    }
}

impl Terms<'_> {
    /// What an outcome means for this policy: a patch that it may not make is a denial.
    fn read(&self, outcome: Outcome) -> Outcome {
        let (mut answer, enforcement) = (outcome?, self.enforcement);
        let patch_is_lost =
            self.purpose == Purpose::Validation && enforcement.mode == Mode::Protect;
        if patch_is_lost
            && enforcement.allowed_to_mutate
            && answer.remark == Some(Remark::ValidAsIs)
        {
            answer.verdict = Verdict::Allow;
        }
        if matches!(answer.verdict, Verdict::Mutate(_))
            && (!enforcement.allowed_to_mutate || patch_is_lost)
        {
            let message = match enforcement.allowed_to_mutate {
                true => UNFINISHED.to_owned(),
                false => format!(
                    "Request rejected by policy {}. The policy attempted to mutate the request, but it is currently configured to not allow mutations.",
                    self.id
                ),
            };
            (answer.verdict, answer.status) = (Verdict::Deny, Some(Status::new(message, None)));
        }
        let is_native = |it: &mut Remark| matches!(it, Remark::Unmatched | Remark::Misconfigured);
        answer
            .remark
            .take_if(|it| is_native(it) && enforcement.enforcer != Enforcer::ApiServer);
        let kind = match answer.remark {
            Some(Remark::Misconfigured) => FailureKind::Misconfigured,
            Some(Remark::Fatal) => FailureKind::Fatal,
            _ => return Ok(answer),
        };
        Err(Failure::new(kind, answer.message().unwrap_or_default()))
    }

    /// Whether the policy denies this update even if it changes nothing.
    async fn denies_unchanged(&self, request: &Request, program: &impl Evaluate) -> bool {
        let unchanged = self.denial_of(request.changing_nothing(), program);
        unchanged.await.is_some()
    }

    /// Whether the object was no better before this update, whose denial has these keys.
    async fn had_objections(
        &self,
        request: &Request,
        program: &impl Evaluate,
        keys: &Keys,
    ) -> bool {
        // As a new object, because a policy may forgive an update what was there before.
        let earlier = self.denial_of(request.creating_old_object(), program).await;
        if earlier.is_some_and(|earlier| !keys.is_empty() && keys.is_subset(&earlier)) {
            return true;
        }
        // A mere message says too little to compare, so only the metadata may change.
        let spec = |object: Option<&str>| {
            let mut object: Value = json::parse(object?).ok()?;
            object.get_mut("spec").map(Value::take)
        };
        spec(request.old_object()).is_some_and(|old| Some(old) == spec(request.subject()))
            && self.denies_unchanged(request, program).await
    }

    /// The keys of the policy's denial of another request, if it denies that.
    async fn denial_of(&self, request: Option<Request>, program: &impl Evaluate) -> Option<Keys> {
        let request = Arc::new(request?);
        let evaluation = program.evaluate(&request, self.call).await;
        let answer = self.read(evaluation.outcome).ok()?;
        (evaluation.lookups == Lookups::Answered && !answer.allowed())
            .then(|| violation::keys(&answer.violations, &request))
    }
}

impl Evaluate for Program {
    fn evaluate(
        &self,
        request: &Arc<Request>,
        call: Call,
    ) -> impl Future<Output = Evaluation> + Send {
        Program::evaluate(self, request, call)
    }
}

/// A program that did not load fails every time.
impl<P: Evaluate> Evaluate for Result<P, Failure> {
    async fn evaluate(&self, request: &Arc<Request>, call: Call) -> Evaluation {
        match self {
            Ok(program) => program.evaluate(request, call).await,
            Err(failure) => Err(failure.clone()).into(),
        }
    }
}
