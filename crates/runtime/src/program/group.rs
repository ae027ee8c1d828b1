//! Runs the members of a group that its expression needs.

use std::collections::BTreeMap;
use std::sync::Arc;

use wasmgate_kubernetes::review::{Cause, Details, Request, Status};
use wasmgate_policy::expression::{Expression, Truth};
use wasmgate_policy::status::ModuleStatus;
use wasmgate_policy::verdict::{Answer, Evaluation, Failure, Lookups, Verdict};

use super::Call;
use super::schedule::Scheduled;

pub(super) struct LoadedGroup {
    pub(super) expression: Expression,
    pub(super) members: BTreeMap<String, Arc<Scheduled>>,
    pub(super) message: String,
}

impl LoadedGroup {
    pub(super) async fn evaluate(&self, request: &Arc<Request>, call: Call) -> Evaluation {
        let mut known = BTreeMap::new();
        let (mut causes, mut failed, mut outside_data) = (Vec::new(), None, false);
        let mut lookups = Lookups::Answered;
        let truth = loop {
            let name = match self.expression.evaluate(&known) {
                Ok(truth) => break truth,
                Err(name) => name,
            };
            // The expression was parsed against these members.
            let evaluation = self.members[name].evaluate(request, call).await;
            outside_data |= evaluation.outside_data;
            lookups.add(evaluation.lookups);
            let (truth, message) = match evaluation.outcome {
                Ok(Answer {
                    verdict: Verdict::Allow,
                    ..
                }) => (Truth::True, None),
                Ok(Answer {
                    verdict: Verdict::Mutate(_),
                    ..
                }) => (
                    Truth::False,
                    Some("mutation is not allowed inside of policy group".into()),
                ),
                Ok(denial) => (
                    Truth::False,
                    denial.status.and_then(|status| status.message),
                ),
                Err(failure) => {
                    let message = format!("member {name} of the group failed: {failure}");
                    failed.get_or_insert(Failure::new(failure.kind, message));
                    (Truth::Unknown, Some(failure.message))
                }
            };
            if truth != Truth::True {
                let field = Some(format!("spec.policies.{name}"));
                causes.push(Cause {
                    reason: None,
                    message,
                    field,
                });
            }
            known.insert(name, truth);
        };
        let status = || Status {
            details: Some(Details { causes }),
            ..Status::new(&self.message, None)
        };
        let outcome = match (truth, failed) {
            (Truth::True, _) => Ok(Answer::allow()),
            // The result hangs on a member that gave no answer, so the group has none either.
            (Truth::Unknown, Some(failure)) => Err(Failure {
                refusal: Some(status().into()),
                ..failure
            }),
            _ => Ok(Answer {
                status: Some(status()),
                ..Answer::default()
            }),
        };
        Evaluation {
            outcome,
            outside_data,
            lookups,
        }
    }

    pub(super) fn modules(&self) -> Vec<ModuleStatus> {
        self.members
            .iter()
            .map(|(name, member)| member.configured().status(Some(name)))
            .collect()
    }
}
