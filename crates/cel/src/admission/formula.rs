//! Further expressions of a dialect's, which see a policy's variables.

use super::{Case, Policy};
use crate::compile::{Program, Scope};
use crate::error::EvalError;
use crate::value::{Document, Value};
use crate::{Environment, Use};

/// An expression that belongs to the [`Policy`] that compiled it.
#[derive(Debug)]
pub struct Formula(Program);

impl Formula {
    /// What it uses that may need a grant.
    pub fn uses(&self) -> &[Use] {
        &self.0.uses
    }
}

impl Policy {
    /// One with no expressions, for formulas alone.
    pub fn empty(environment: Environment) -> Self {
        Self {
            conditions: Vec::new(),
            variables: Vec::new(),
            validations: Vec::new(),
            mutations: Vec::new(),
            annotations: Vec::new(),
            parameters: None,
            ignores_failures: false,
            words_as_api_server: false,
            environment,
        }
    }

    /// `wanted` is the name of its type, such as `bool` or `list`.
    pub fn formula(&self, source: &str, wanted: &str) -> Result<Formula, String> {
        let scope = Scope {
            variables: &self.variables,
            environment: self.environment,
            ..Scope::default()
        };
        let program = Program::compile(source, scope, &[wanted, "dyn"]);
        program.map(Formula).map_err(|error| error.to_string())
    }

    /// The value of one of its formulas, or why there is none.
    pub fn compute(&self, formula: &Formula, case: Case<'_>) -> Result<serde_json::Value, String> {
        let given = case.given.map_or(Value::Null, Document::root);
        let bindings = self.bindings(case.request, case.cluster, given);
        let value = bindings.evaluate(&formula.0.root);
        let json = value.and_then(|value| value.to_json(None, &bindings.context()));
        json.map_err(|fault| EvalError(fault).to_string())
    }
}
