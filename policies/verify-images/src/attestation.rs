//! What an attestation must say.

use schemars::JsonSchema;
use serde::Deserialize;
use wasmgate_cel::admission::{Case, Formula, Policy};
use wasmgate_cel::{CLOCK, Document, Environment};
use wasmgate_cel_guest::WasiHost;
use wasmgate_sdk::{Json, Request, json};

const ENVIRONMENT: Environment = Environment {
    functions: &[],
    more_functions: &[CLOCK],
    given: None,
    given_fields: &["predicate", "statement", "image"],
    is_kyverno: false,
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Condition {
    /// CEL over `predicate`, the whole `statement`, the `image` as it is written, and `time.now()`.
    expression: String,
    /// What a denial says if it is false.
    message: Option<String>,
}

pub(crate) struct Attestation {
    pub(crate) predicate_type: String,
    scope: Policy,
    /// Each with what to say if it is false.
    conditions: Vec<(Formula, String)>,
}

impl Attestation {
    pub(crate) fn new(predicate_type: String, conditions: Vec<Condition>) -> Result<Self, String> {
        let scope = Policy::empty(ENVIRONMENT);
        let compile = |(index, condition): (usize, Condition)| {
            let formula = scope.formula(&condition.expression, "bool");
            let formula =
                formula.map_err(|error| format!("conditions[{index}].expression: {error}"))?;
            Ok((
                formula,
                condition
                    .message
                    .unwrap_or(condition.expression)
                    .trim()
                    .to_owned(),
            ))
        };
        let conditions = conditions
            .into_iter()
            .enumerate()
            .map(compile)
            .collect::<Result<_, String>>()?;
        Ok(Self {
            predicate_type,
            scope,
            conditions,
        })
    }

    /// One statement must meet all the conditions. Otherwise the error is about the first.
    pub(crate) fn check<'a>(
        &self,
        statements: impl Iterator<Item = Json<'a>>,
        image: &str,
        request: &Request<'_>,
    ) -> Result<(), String> {
        let mut first = None;
        for statement in statements {
            match self.shortfall(statement, image, request) {
                Some(shortfall) => first.get_or_insert(shortfall),
                None => return Ok(()),
            };
        }
        Err(first.unwrap_or_else(|| "no attestation".into()))
    }

    fn shortfall(&self, statement: Json<'_>, image: &str, request: &Request<'_>) -> Option<String> {
        let predicate = Some(statement.get("predicate")).filter(|it| it.is_set());
        let given = format!(
            r#"{{"image":{},"predicate":{},"statement":{}}}"#,
            json!(image),
            predicate.map_or("null", Json::raw),
            statement.raw()
        );
        let (given, request) = (Document::new(&given), Document::new(request.json().raw()));
        let case = Case {
            given: Some(&given),
            ..Case::new(&request, &WasiHost)
        };
        self.conditions.iter().find_map(|(formula, message)| {
            let cause = match self.scope.compute(formula, case) {
                Ok(value) if value == true => return None,
                Ok(_) => String::new(),
                Err(error) => format!(" ({error})"),
            };
            Some(format!(
                "condition not met by the attestation {}: {message}{cause}",
                self.predicate_type
            ))
        })
    }
}
