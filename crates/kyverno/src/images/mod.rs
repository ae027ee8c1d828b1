//! What an ImageValidatingPolicy has besides a ValidatingPolicy's expressions.
//!
//! It picks its images (`selection`), pins their digests (`judge`), and has functions that ask the
//! host about each `attestor` (`session`).

mod attestor;
mod judge;
mod selection;
mod session;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};
use wasmgate_cel::admission::{Formula, Policy};
use wasmgate_cel::{Environment, Use};

use self::attestor::{Attestor, AttestorSpec};
pub use self::judge::ImageJudgement;
use self::selection::{ReferenceSpec, Selection};
use self::session::{ATTESTATIONS_CALL, SIGNATURES_CALL};
use crate::library::{self, DIGEST_CALL, Needs};

/// The fields of the spec that are read here.
pub const IMAGE_FIELDS: [&str; 5] = [
    "matchImageReferences",
    "images",
    "attestors",
    "attestations",
    "validationConfigurations",
];

pub(crate) const ENVIRONMENT: Environment = Environment {
    more_functions: session::FUNCTIONS,
    given: None,
    given_fields: &["images", "attestors", "attestations"],
    ..library::ENVIRONMENT
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    match_image_references: Vec<ReferenceSpec>,
    images: Vec<Extractor>,
    attestors: Vec<AttestorSpec>,
    attestations: Vec<Attestation>,
    validation_configurations: Switches,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Extractor {
    name: String,
    expression: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Attestation {
    name: String,
    intoto: Option<InToto>,
    #[serde(rename = "referrer")]
    _referrer: Option<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct InToto {
    #[serde(rename = "type")]
    predicate_type: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Switches {
    mutate_digest: Option<bool>,
    verify_digest: Option<bool>,
    required: Option<bool>,
}

/// Those fields, compiled.
pub struct ImageRules {
    selection: Selection,
    extractors: Vec<(String, Formula)>,
    attestors: Vec<Attestor>,
    /// The predicate type of each.
    attestations: BTreeMap<String, String>,
    /// Whether it adds digests to a Pod's images.
    pub pins: bool,
    /// Whether it refuses an image that has none.
    pub needs_digest: bool,
    is_required: bool,
}

impl ImageRules {
    /// The error starts with the field at fault.
    pub(crate) fn compile(fields: Map<String, Value>, policy: &Policy) -> Result<Self, String> {
        let spec: Spec = serde_path_to_error::deserialize(Value::from(fields))
            .map_err(|error| format!("{}: {}", error.path(), error.inner()))?;
        let switches = spec.validation_configurations;
        let rules = Self {
            selection: Selection::compile(&spec.match_image_references)?,
            extractors: each("images", spec.images, |it| {
                let formula = policy.formula(&it.expression, "list");
                Ok((
                    it.name,
                    formula.map_err(|error| format!("expression: {error}"))?,
                ))
            })?,
            attestors: each("attestors", spec.attestors, |it| {
                Attestor::compile(it, policy)
            })?,
            attestations: each("attestations", spec.attestations, |it| {
                match it.intoto {
                Some(intoto) => Ok((it.name, intoto.predicate_type)),
                None => Err("referrer: only Notary signs a referrer, and Wasmgate shows no unverified one; use intoto".into()),
            }
            })?,
            pins: switches.mutate_digest != Some(false),
            needs_digest: switches.verify_digest != Some(false),
            is_required: switches.required != Some(false),
        };
        if rules.is_required && !policy.uses().any(|it| call_of(it).is_some()) {
            return Err("validationConfigurations.required: only a policy's own verifications count here, and this one makes none".into());
        }
        Ok(rules)
    }

    /// Of these and of their policy together.
    pub(crate) fn needs(&self, policy: &Policy) -> Result<Needs, String> {
        let computed = self.attestors.iter().flat_map(|it| &it.computed);
        let formulas = self.extractors.iter().chain(computed);
        let uses = Vec::from_iter(policy.uses().chain(formulas.flat_map(|it| it.1.uses())));
        let mut needs = Needs::of(uses.iter().copied())?;
        needs.calls.extend(
            uses.into_iter()
                .filter_map(call_of)
                .chain(self.pins.then_some(DIGEST_CALL)),
        );
        Ok(needs)
    }
}

fn call_of(used: &Use) -> Option<&'static str> {
    match used.name {
        "verifyImageSignatures" => Some(SIGNATURES_CALL),
        "verifyAttestationSignatures" => Some(ATTESTATIONS_CALL),
        _ => None,
    }
}

fn each<S, T, C: FromIterator<T>>(
    field: &str,
    items: Vec<S>,
    compile: impl Fn(S) -> Result<T, String>,
) -> Result<C, String> {
    let located =
        |(index, item)| compile(item).map_err(|error| format!("{field}[{index}].{error}"));
    items.into_iter().enumerate().map(located).collect()
}
