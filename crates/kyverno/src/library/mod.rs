//! The functions that Kyverno adds to CEL, and what a policy that calls them must be granted.

mod certificates;
mod encodings;
mod images;
mod math;
mod patterns;
mod resources;
#[cfg(test)]
mod tests;
mod time;

use std::collections::BTreeSet;

use serde_json::Value;
use wasmgate_cel::{ClusterReader, Data, Environment, Extension, Failure, Use};

pub(crate) use self::images::{DIGEST_CALL, metadata as image_metadata};

pub(crate) const ENVIRONMENT: Environment = Environment {
    functions: &[
        certificates::FUNCTIONS,
        encodings::FUNCTIONS,
        images::FUNCTIONS,
        math::FUNCTIONS,
        patterns::FUNCTIONS,
        resources::FUNCTIONS,
        time::FUNCTIONS,
    ],
    more_functions: &[],
    given: Some("exceptions"),
    given_fields: &[],
    is_kyverno: true,
};

type Outcome = Result<Data, Failure>;

/// What a policy asks of the host, going by the calls that are written in it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// The `apiVersion` and the kind, or the resource's name, of what it looks up.
    pub resources: BTreeSet<(String, String)>,
    /// Host capabilities.
    pub calls: BTreeSet<&'static str>,
}

impl Needs {
    pub(crate) fn of<'a>(uses: impl Iterator<Item = &'a Use>) -> Result<Self, String> {
        let mut needs = Self::default();
        for used in uses {
            resources::add_needs(used, &mut needs)?;
            needs.calls.extend(images::CALLS.into_iter().filter(|_| {
                used.name.eq_ignore_ascii_case("image.GetMetadata") || used.name == "getImageData"
            }));
        }
        Ok(needs)
    }
}

pub(crate) const fn function(
    name: &'static str,
    signatures: &'static str,
    run: fn(&[Data], &dyn ClusterReader) -> Outcome,
) -> Extension {
    Extension {
        name,
        signatures,
        run,
    }
}

fn failure(cause: impl ToString) -> Failure {
    Failure::Other(cause.to_string())
}

pub(crate) fn ask(
    host: &dyn ClusterReader,
    operation: &str,
    question: &Value,
) -> Result<Value, Failure> {
    let reply = host
        .call(operation, question.to_string().as_bytes())
        .map_err(Failure::Lookup)?;
    wasmgate_kubernetes::json::parse(&reply).map_err(failure)
}
