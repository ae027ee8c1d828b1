//! `builtin://kyverno`: one of Kyverno's policies, with its exceptions.

use schemars::JsonSchema;
use serde::Deserialize;
use wasmgate_cel::Document;
use wasmgate_cel::admission::{Case, Judgement, Outcome};
use wasmgate_cel_guest::{self as guest, Manner, Subject, WasiHost};
use wasmgate_kyverno::{Leave, Rules};
use wasmgate_sdk::{Error, Policy, Request, Result, Verdict};

wasmgate_sdk::policy!(Settings);
guest::takes_index!();

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
struct Settings {
    written: wasmgate_kyverno::Settings,
    #[serde(skip)]
    rules: Option<Rules>,
}

impl Policy for Settings {
    fn prepare(&mut self) -> Result<()> {
        if self
            .rules
            .insert(Rules::compile(&self.written).map_err(Error::new)?)
            .mutates()
        {
            Subject::prepare();
        }
        Ok(())
    }

    fn validate(&self, request: &Request<'_>, verdict: &mut Verdict) -> Result<()> {
        let rules = self.rules.as_ref().expect("the SDK prepares first");
        let document = guest::document(request);
        let mut case = Case::new(&document, &WasiHost);
        let (given, excepted_images) = match rules.leave(case).map_err(Error::new)? {
            Leave::Partial {
                given,
                images,
                failures,
            } => {
                failures.into_iter().for_each(|it| verdict.warn(it));
                (given, images)
            }
            Leave::Whole(exception) => {
                verdict.audit("exception", &exception.name);
                if !exception.reports_pass {
                    verdict.set_remark("excepted");
                }
                return Ok(());
            }
        };
        let given = Document::new(&given);
        case.given = Some(&given);

        let (policy, images) = rules.form_for(&document.text_at(&["resource", "resource"]));
        let judgement = match rules.mutates() {
            false if let Some(images) = images => {
                let judged =
                    images.judge(policy, request.json().raw(), &excepted_images, &WasiHost);
                if let Some(pod) = judged
                    .pinned
                    .filter(|_| judged.judgement.outcome == Outcome::Admitted)
                {
                    verdict.set_object(pod);
                    if !images.needs_digest {
                        verdict.set_remark("valid-as-is");
                    }
                }
                judged.judgement
            }
            false => policy.judge(case),
            true if let Some(own) = guest::object(&document) => {
                let manner = Manner::Kyverno(self.written.use_server_side_apply);
                let (mutated, object) = guest::mutate(policy, case, own, manner);
                object
                    .into_iter()
                    .for_each(|object| verdict.set_object(object));
                match mutated.outcome {
                    Outcome::Admitted if policy.judges() => Judgement {
                        outcome: Outcome::Admitted,
                        ..policy.judge(case)
                    },
                    outcome => outcome.into(),
                }
            }
            true => Outcome::Unmatched.into(),
        };
        for (key, value) in judgement.audit_annotations {
            verdict.audit(key, value);
        }
        match judgement.outcome {
            Outcome::Admitted => {}
            Outcome::Unmatched => verdict.set_remark("inapplicable"),
            Outcome::Denied { message, .. } if images.is_some() => verdict.reject(message),
            Outcome::Denied { .. } => guest::deny(judgement.violations, verdict),
            // Kyverno refuses after an error in a validation, whatever the failure policy.
            Outcome::Failed(message) if !rules.mutates() && policy.is_about(case).is_ok() => {
                guest::fail(message, verdict)
            }
            Outcome::Failed(message) | Outcome::NoParameters(message) => {
                return Err(Error::new(message));
            }
        }
        Ok(())
    }
}
