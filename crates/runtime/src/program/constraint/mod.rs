//! Runs a Gatekeeper template for one constraint: on the objects that match, the request's own and
//! those that it expands to.

mod objects;

use std::sync::Arc;

use wasmgate_gatekeeper::{Action, Constraint, Origin};
use wasmgate_kubernetes::review::{Request, Status};
use wasmgate_policy::verdict::{
    Answer, Evaluation, Failure, FailureKind, Lookups, Remark, Wording,
};

use super::Call;
use super::configured::Abi;
use super::schedule::Scheduled;

pub(super) struct LoadedConstraint {
    pub(super) constraint: Arc<Constraint>,
    pub(super) template: Arc<Scheduled>,
}

/// One evaluation, and what it has learnt from outside.
struct Review<'a> {
    of: &'a LoadedConstraint,
    request: &'a Arc<Request>,
    call: Call,
    /// The JSON of the request's Namespace, once that was needed.
    namespace: Option<String>,
    outside_data: bool,
    lookups: Lookups,
}

impl LoadedConstraint {
    pub(super) async fn evaluate(&self, request: &Arc<Request>, call: Call) -> Evaluation {
        let mut review = Review {
            of: self,
            request,
            call,
            namespace: None,
            outside_data: false,
            lookups: Lookups::Answered,
        };
        let outcome = review.answers().await.map(|answers| self.conclude(answers));
        let outcome = outcome.map_err(|failure| match failure.kind {
            // As in Gatekeeper, only an outage lets a request through.
            FailureKind::Guest | FailureKind::BadReply if review.lookups == Lookups::Answered => {
                Failure {
                    kind: FailureKind::Fatal,
                    ..failure
                }
            }
            _ => failure,
        });
        Evaluation {
            outcome,
            outside_data: review.outside_data,
            lookups: review.lookups,
        }
    }

    fn is_rego(&self) -> bool {
        matches!(self.template.configured().abi, Abi::Rego(_))
    }

    /// One answer from the template's on each object. The gravest action among its denials counts.
    fn conclude(&self, answers: Vec<(Option<Action>, Answer)>) -> Answer {
        let denials = || answers.iter().filter(|(_, answer)| !answer.allowed());
        let gravest = denials().map(|(action, _)| *action).max();
        let remark = answers.is_empty().then_some(Remark::Inapplicable);
        let (mut whole, mut lines) = (
            Answer {
                remark,
                ..Answer::allow()
            },
            Vec::new(),
        );
        for (action, answer) in answers {
            let mut messages = Vec::from_iter(
                answer
                    .violations
                    .iter()
                    .map(|it| Wording::line(&self.constraint.name, &it.message)),
            );
            // One false validation gives a violation for each part that offends.
            if !self.is_rego() {
                messages.dedup();
            }
            let mut warnings = answer.warnings.unwrap_or_default();
            if Some(action) == gravest {
                lines.append(&mut messages);
                whole.violations.extend(answer.violations);
            } else if action == Some(Action::Warn) {
                warnings.append(&mut messages);
            }
            if !warnings.is_empty() {
                whole.warnings.get_or_insert_default().extend(warnings);
            }
        }
        let Some(action) = gravest else { return whole };
        Answer {
            verdict: Default::default(),
            status: Some(Status::forbidden(lines.join("\n"))),
            remark: match action {
                Some(Action::Warn) => Some(Remark::Warns),
                Some(Action::Dryrun) => Some(Remark::Monitors),
                Some(Action::Deny) | None => None,
            },
            ..whole
        }
    }
}

impl Review<'_> {
    /// With each, its action if that is not simply the policy's mode.
    async fn answers(&mut self) -> Result<Vec<(Option<Action>, Answer)>, Failure> {
        let (constraint, mut answers) = (&self.of.constraint, Vec::new());
        if let Some(answer) = self.ask(self.request.clone(), Origin::Original).await? {
            answers.push((constraint.action, answer));
        }
        for (request, by) in self.generated().await? {
            if let Some(mut answer) = self.ask(Arc::new(request), Origin::Generated).await? {
                let by = &constraint.expansions[by];
                for violation in &mut answer.violations {
                    violation
                        .message
                        .insert_str(0, &format!("[Implied by {}] ", by.name));
                }
                answers.push((
                    constraint
                        .action
                        .map(|own| by.enforcement_action.unwrap_or(own)),
                    answer,
                ));
            }
        }
        Ok(answers)
    }

    /// `None` if the object does not match.
    async fn ask(
        &mut self,
        mut request: Arc<Request>,
        origin: Origin,
    ) -> Result<Option<Answer>, Failure> {
        if !self.matches(&request, origin).await? {
            return Ok(None);
        }
        if let Some(review) = self.for_template(&request).await? {
            request = Arc::new(review);
        }
        let evaluation = self.of.template.evaluate(&request, self.call).await;
        self.outside_data |= evaluation.outside_data;
        self.lookups.add(evaluation.lookups);
        evaluation
            .outcome
            .map(|answer| Some(answer).filter(|it| it.remark != Some(Remark::Unmatched)))
    }
}
