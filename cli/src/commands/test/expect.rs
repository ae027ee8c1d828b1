//! Compares what a policy did with what a test expects.

use anyhow::{Result, bail};
use serde_json::Value;
use wasmgate_kubernetes::review::{AdmissionResponse, Request};
use wasmgate_policy::violation::{self, Keys};
use wasmgate_policy::{Decision, Denial, Policy, verdict};

use super::differences;
use super::format::{Expect, Texts};

pub(super) enum Observed {
    InvalidSettings(String),
    /// The settings were accepted, and the test has no request.
    Loaded,
    /// With a line for each policy that says why.
    Unmatched(String),
    Failure(String),
    Response {
        response: Box<AdmissionResponse>,
        /// After any mutation.
        object: Value,
        /// Of the denials that stand.
        keys: Keys,
        /// Why those may be no judgement on the object, if that goes for them all.
        doubt: Option<String>,
    },
}

impl Observed {
    /// What the API server would make of these decisions. The error says why they test nothing.
    pub(super) fn of(
        decisions: Vec<(&Policy, Decision)>,
        request: &Request,
        object: Value,
    ) -> Result<Self> {
        let (mut responses, mut failure, mut doubts) = (Vec::new(), None, Vec::new());
        let mut keys = Keys::new();
        for (policy, decision) in decisions {
            match decision {
                Decision::Undecided(missing) => bail!(
                    "{} is undecided: {}",
                    policy.name,
                    missing.explain("`context`")
                ),
                Decision::Failed(cause) => failure = failure.or(Some(cause.message)),
                decision => {
                    if let Decision::Denied(Denial { answer, doubt }) = &decision {
                        doubts.push(doubt.clone());
                        // The engine works them out only where it compares them.
                        keys.extend(match answer.keys.is_empty() {
                            true => violation::keys(&answer.violations, request),
                            false => answer.keys.clone(),
                        });
                    }
                    responses.push((
                        policy.id.as_str(),
                        &policy.enforcement,
                        policy.enforcement.respond(&policy.id, "", decision),
                    ));
                }
            }
        }
        if let Some(failure) = failure.filter(|_| doubts.is_empty()) {
            return Ok(Self::Failure(failure));
        }
        if responses.is_empty() {
            return Ok(Self::Unmatched(String::new()));
        }
        let patch = responses
            .iter()
            .find_map(|(.., response)| response.patch.clone());
        let response = Box::new(match <[_; 1]>::try_from(responses) {
            Ok([(.., only)]) => only,
            Err(several) => AdmissionResponse {
                patch,
                ..verdict::combine("", several)
            },
        });
        Ok(Self::Response {
            response,
            object,
            keys,
            doubt: Option::<Vec<_>>::from_iter(doubts).and_then(|mut all| all.pop()),
        })
    }
}

impl Expect {
    /// Every way in which `observed` falls short. `objects` are the expected whole and part, read
    /// from their files.
    pub(super) fn unmet(&self, observed: &Observed, objects: &[Value; 2]) -> Vec<String> {
        let about_response = self.allowed.is_some()
            || self.message.is_some()
            || self.keys.is_some()
            || self.code.is_some()
            || self.warnings.is_some()
            || self.mutated.is_some()
            || self.object.is_some()
            || self.object_contains.is_some();
        match (observed, &self.settings_error, &self.error) {
            (Observed::Unmatched(_), None, None)
                if self.matched == Some(false) && !about_response =>
            {
                Vec::new()
            }
            (Observed::Unmatched(why), ..) => {
                vec![format!(
                    "the policy's rules, selectors or conditions do not match this request{why}"
                )]
            }
            _ if self.matched == Some(false) => vec!["expected no policy to match".into()],
            (Observed::InvalidSettings(text), Some(wanted), None)
            | (Observed::Failure(text), None, Some(wanted))
                if !about_response =>
            {
                lacking("the error", wanted, text)
            }
            (Observed::InvalidSettings(text), ..) => {
                vec![format!("the settings were refused: {text}")]
            }
            (Observed::Failure(text), ..) => vec![format!("the policy failed: {text}")],
            (Observed::Loaded, ..) | (_, Some(_), _) => vec!["the settings were accepted".into()],
            (_, _, Some(_)) => vec!["expected a failure, but the policy gave a verdict".into()],
            (
                Observed::Response {
                    doubt: Some(doubt), ..
                },
                ..,
            ) if self.message.is_none() => {
                vec![format!(
                    "it was denied for want of an answer, which counts only with `message`: {doubt}"
                )]
            }
            (
                Observed::Response {
                    response,
                    object: actual,
                    keys,
                    ..
                },
                ..,
            ) => self.unmet_by(response, keys, actual, objects),
        }
    }

    fn unmet_by(
        &self,
        response: &AdmissionResponse,
        keys: &Keys,
        actual: &Value,
        [whole, part]: &[Value; 2],
    ) -> Vec<String> {
        let message = response.full_message();
        let denial = self.allowed == Some(false)
            || self.message.is_some()
            || self.code.is_some()
            || self.keys.iter().any(|keys| !keys.is_empty());
        let admission = self.allowed == Some(true)
            || self.object.is_some()
            || self.object_contains.is_some()
            || (self.mutated.is_some() && !denial);
        match response.allowed {
            true if denial => {
                return vec!["expected a denial, but the request was admitted".into()];
            }
            false if admission => {
                return vec![format!(
                    "expected it to be admitted, but it was denied: {message}"
                )];
            }
            _ => {}
        }
        let mut unmet = Vec::new();
        if let Some(wanted) = &self.message {
            unmet.extend(lacking("the message", wanted, &message));
        }
        if let Some(wanted) = self.keys.as_ref().filter(|wanted| *wanted != keys) {
            let mut text = String::from("the keys differ (- expected, + actual):");
            text.extend(wanted.difference(keys).map(|key| format!("\n- {key}")));
            text.extend(keys.difference(wanted).map(|key| format!("\n+ {key}")));
            unmet.push(text);
        }
        if let Some(code) = self.code.filter(|code| response.code() != Some(*code)) {
            let actual = response
                .code()
                .map_or("none".into(), |code| code.to_string());
            unmet.push(format!("the code differs:\n- {code}\n+ {actual}"));
        }
        let warnings = response.warnings.clone().unwrap_or_default().join("\n+ ");
        match &self.warnings {
            Some(wanted) if wanted.all().is_empty() && !warnings.is_empty() => {
                unmet.push(format!("expected no warning:\n+ {warnings}"));
            }
            Some(wanted) => unmet.extend(lacking("the warnings", wanted, &warnings)),
            None => {}
        }
        match self.mutated {
            Some(true) if response.patch.is_none() => {
                unmet.push("expected a mutation, but there was none".into())
            }
            Some(false) if response.patch.is_some() => {
                unmet.push("expected no mutation, but there was one".into())
            }
            _ => {}
        }
        let whole = self
            .object
            .as_ref()
            .map(|_| differences::from_whole(whole, actual));
        let part = (self.object_contains.as_ref()).map(|_| differences::from_part(part, actual));
        for lines in whole
            .into_iter()
            .chain(part)
            .filter(|lines| !lines.is_empty())
        {
            unmet.push(format!(
                "the object differs (- expected, + actual):\n{}",
                lines.join("\n")
            ));
        }
        unmet
    }
}

fn lacking(what: &str, wanted: &Texts, actual: &str) -> Vec<String> {
    let missing = wanted.all().iter().filter(|text| !actual.contains(*text));
    missing
        .map(|text| {
            format!("a text is missing from {what} (- expected, + actual):\n- {text}\n+ {actual}")
        })
        .collect()
}
