//! `builtin://cel`: rules and mutations written in Kubernetes' CEL.

#[cfg(test)]
mod tests;

use schemars::JsonSchema;
use serde::Deserialize;
use wasmgate_cel::Document;
use wasmgate_cel::admission::{self, Case, Judgement, Outcome, Spec};
use wasmgate_cel_guest::{self as guest, Host, Manner, Subject};
use wasmgate_sdk::{Error, Policy, Request, Result, Verdict};

wasmgate_sdk::policy!(Settings);
guest::takes_index!();

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
struct Settings {
    spec: Spec,
    #[serde(skip)]
    compiled: Option<admission::Policy>,
    #[serde(skip)]
    params: Option<String>,
}

impl Policy for Settings {
    fn prepare(&mut self) -> Result<()> {
        let policy = admission::Policy::compile(&self.spec).map_err(Error::new)?;
        if policy.mutates() {
            Subject::prepare();
        }
        self.compiled = Some(policy);
        self.params = self.spec.params.as_ref().map(ToString::to_string);
        Ok(())
    }

    fn validate(&self, request: &Request<'_>, verdict: &mut Verdict) -> Result<()> {
        let policy = self.compiled.as_ref().expect("the SDK prepares first");
        let document = guest::document(request);
        let params = self.params.as_deref().map(Document::new);
        let case = Case {
            given: params.as_ref(),
            ..Case::new(&document, &Host)
        };
        let Some(own) = policy.mutates().then(|| guest::object(&document)).flatten() else {
            return conclude(policy, policy.judge(case), verdict);
        };
        let (mutated, object) = guest::mutate(policy, case, own, Manner::ApiServer);
        for message in mutated.ignored {
            verdict.warn(format!(
                "a mutation was left out because failurePolicy is Ignore: {message}"
            ));
        }
        match (mutated.outcome, object) {
            (Outcome::Failed(message), _) if mutated.is_fatal => guest::fail(message, verdict),
            (Outcome::Admitted, Some(object)) if policy.judges() => {
                let changed = with_object(request.json().raw(), own, &object);
                let judgement = policy.judge(Case {
                    given: params.as_ref(),
                    ..Case::new(&Document::new(&changed), &Host)
                });
                if judgement.outcome != Outcome::Unmatched {
                    conclude(policy, judgement, verdict)?;
                }
                if !verdict.is_denied() && policy.judge(case).outcome == Outcome::Admitted {
                    verdict.set_remark("valid-as-is");
                }
                verdict.set_object(object);
            }
            (Outcome::Admitted, Some(object)) => verdict.set_object(object),
            (Outcome::Admitted, None) if policy.judges() => {
                conclude(policy, policy.judge(case), verdict)?
            }
            (outcome, _) => conclude(policy, outcome.into(), verdict)?,
        }
        Ok(())
    }
}

fn conclude(policy: &admission::Policy, judgement: Judgement, verdict: &mut Verdict) -> Result<()> {
    for (key, value) in judgement.audit_annotations {
        verdict.audit(key, value);
    }
    match judgement.outcome {
        Outcome::Admitted => {}
        Outcome::Unmatched => verdict.set_remark("unmatched"),
        Outcome::Failed(message) | Outcome::NoParameters(message) if policy.ignores_failures() => {
            verdict.warn(format!(
                "admitted because failurePolicy is Ignore: {message}"
            ));
        }
        Outcome::Failed(message) => return Err(Error::new(message)),
        Outcome::NoParameters(message) => {
            verdict.reject(message);
            verdict.set_code(400);
            verdict.set_remark("misconfigured");
        }
        Outcome::Denied { message, code } => {
            guest::deny(judgement.violations, verdict);
            if policy.words_as_api_server() {
                verdict.set_message(message);
            }
            verdict.set_code(code);
        }
    }
    Ok(())
}

/// The JSON of a request, with another object in the place of its `own`.
fn with_object(whole: &str, own: &str, object: &str) -> String {
    let start = own.as_ptr().addr() - whole.as_ptr().addr();
    [&whole[..start], object, &whole[start + own.len()..]].concat()
}
