//! A whole CEL policy, judged and applied as the API server does with its own admission policies.

mod formula;
mod judge;
mod mutate;
mod parameters;
mod spec;
mod violations;

pub use self::formula::Formula;
pub use self::judge::{Case, Judgement, Outcome};
use self::mutate::Mutation;
pub use self::mutate::{Editor, Mutated, Patch, Refusal};
use self::parameters::Parameters;
pub use self::spec::Spec;
use self::spec::{DenialStyle, FailurePolicy, Reason};
pub use self::violations::{Violation, is_bookkeeping};
use crate::compile::{Program, Scope};
use crate::{Environment, Use, is_name};

/// The words that cannot name anything in CEL.
pub const RESERVED_WORDS: &str = "true false null in as break const continue else for function if \
    import let loop package namespace return var void while";
const MAX_VARIABLES: usize = 1000;
const NOT_A_NAME: &str =
    "must be at most 63 letters, digits, '-', '_' or '.', and start and end with a letter or digit";

/// A policy whose expressions are all compiled.
#[derive(Debug)]
pub struct Policy {
    conditions: Vec<Expression>,
    variables: Vec<(String, Program)>,
    validations: Vec<Validation>,
    mutations: Vec<Mutation>,
    annotations: Vec<(String, Expression)>,
    parameters: Option<Parameters>,
    ignores_failures: bool,
    words_as_api_server: bool,
    environment: Environment,
}

#[derive(Debug)]
struct Expression {
    source: String,
    program: Program,
}

#[derive(Debug)]
struct Validation {
    name: Option<String>,
    test: Expression,
    message: String,
    computed_message: Option<Program>,
    code: u16,
    is_kyverno: bool,
}

impl Policy {
    /// The error names the setting at fault, and the position if it is an expression.
    pub fn compile(spec: &Spec) -> Result<Self, String> {
        let policy = Self::compile_in(spec, Environment::default())?;
        policy.has_effect().map(|()| policy)
    }

    /// The same for a dialect, whose policy may have only match conditions.
    pub fn compile_in(spec: &Spec, environment: Environment) -> Result<Self, String> {
        Self::compile_as(spec, false, environment)
    }

    /// The same error if the API server would refuse the expressions, which it does to a few more.
    pub fn check_as_api_server(spec: &Spec) -> Result<(), String> {
        Self::compile_as(spec, true, Environment::default())?.has_effect()
    }

    fn has_effect(&self) -> Result<(), String> {
        match self.validations.is_empty() && self.annotations.is_empty() && !self.mutates() {
            true => Err("validations: needs at least one item, unless there are mutations".into()),
            false => Ok(()),
        }
    }

    fn compile_as(spec: &Spec, strict: bool, environment: Environment) -> Result<Self, String> {
        let bare = Scope {
            params: spec.param_kind.is_some() || spec.params.is_some(),
            strict,
            environment,
            has_structs: spec.mutations.is_some(),
            ..Scope::default()
        };
        let variables = compile_variables(spec, bare)?;
        let scope = Scope {
            variables: &variables,
            ..bare
        };
        let conditions = each("matchConditions", &spec.match_conditions, |condition| {
            let scope = if strict { bare } else { scope };
            Expression::compile("expression", &condition.expression, scope, &["bool"])
        })?;
        let validations = each("validations", &spec.validations, |v| {
            Validation::compile(v, scope)
        })?;
        let annotations = each("auditAnnotations", &spec.audit_annotations, |annotation| {
            if !is_name(&annotation.key) {
                return Err(format!("key: {NOT_A_NAME}"));
            }
            let source = &annotation.value_expression;
            let value = Expression::compile("valueExpression", source, scope, &["string", "null"])?;
            Ok((annotation.key.clone(), value))
        })?;
        let mutations = each("mutations", &spec.mutations, |it| {
            Mutation::compile(it, scope)
        })?;
        let parameters = match (&spec.param_kind, &spec.param_ref) {
            (Some(_), _) if spec.params.is_some() => {
                return Err("params: cannot stand beside paramKind".into());
            }
            (Some(kind), Some(reference)) => Some(Parameters::new(kind, reference)?),
            (None, Some(_)) => return Err("paramRef: has no effect without paramKind".into()),
            (_, None) => None,
        };
        Ok(Self {
            conditions,
            variables,
            validations,
            mutations,
            annotations,
            parameters,
            environment,
            ignores_failures: spec.failure_policy == Some(FailurePolicy::Ignore),
            words_as_api_server: spec.denial_style == Some(DenialStyle::ApiServer),
        })
    }

    /// Whether it has mutations.
    pub fn mutates(&self) -> bool {
        !self.mutations.is_empty()
    }

    /// Whether it has validations or audit annotations.
    pub fn judges(&self) -> bool {
        !self.validations.is_empty() || !self.annotations.is_empty()
    }

    /// What its expressions use that may need a grant.
    pub fn uses(&self) -> impl Iterator<Item = &Use> {
        let tests = self
            .validations
            .iter()
            .map(|it| &it.test)
            .chain(&self.conditions);
        let others = (self.annotations.iter().map(|it| &it.1))
            .chain(self.mutations.iter().map(|it| &it.patch));
        let messages = self.validations.iter().flat_map(|it| &it.computed_message);
        let programs = tests.chain(others).map(|it| &it.program).chain(messages);
        programs
            .chain(self.variables.iter().map(|it| &it.1))
            .flat_map(|it| &it.uses)
    }

    /// Whether a request is admitted when the outcome is a failure.
    pub fn ignores_failures(&self) -> bool {
        self.ignores_failures
    }

    /// Whether a denial is to have its outcome's message, in place of those of its violations.
    pub fn words_as_api_server(&self) -> bool {
        self.words_as_api_server
    }
}

impl Expression {
    fn compile(
        field: &str,
        source: &str,
        scope: Scope<'_>,
        wanted: &[&str],
    ) -> Result<Self, String> {
        let program = Program::compile(source, scope, wanted);
        Ok(Self {
            source: source.trim().into(),
            program: program.map_err(|error| format!("{field}: {error}"))?,
        })
    }
}

impl Validation {
    fn compile(spec: &spec::Validation, scope: Scope<'_>) -> Result<Self, String> {
        let name = spec.name.clone().filter(|name| !name.is_empty());
        if name.as_ref().is_some_and(|name| !is_name(name)) {
            return Err(format!("name: {NOT_A_NAME}"));
        }
        let test = Expression::compile("expression", &spec.expression, scope, &["bool"])?;
        let message = match spec.message.as_deref().unwrap_or_default().trim() {
            "" => format!("failed expression: {}", test.source),
            lines if scope.environment.is_kyverno => lines.into(),
            lines if lines.contains('\n') => return Err("message: must be one line".into()),
            line => line.into(),
        };
        let computed = spec
            .message_expression
            .iter()
            .find(|source| !source.is_empty());
        let scope = Scope {
            lacks_authorizer: scope.strict,
            ..scope
        };
        let computed = computed
            .map(|source| Expression::compile("messageExpression", source, scope, &["string"]));
        Ok(Self {
            name,
            test,
            message,
            is_kyverno: scope.environment.is_kyverno,
            computed_message: computed.transpose()?.map(|expression| expression.program),
            code: match spec.reason.unwrap_or(Reason::Invalid) {
                Reason::Invalid => 400,
                Reason::Unauthorized => 401,
                Reason::Forbidden => 403,
                Reason::RequestEntityTooLarge => 413,
            },
        })
    }
}

fn compile_variables(spec: &Spec, bare: Scope<'_>) -> Result<Vec<(String, Program)>, String> {
    let mut variables: Vec<(String, Program)> = Vec::new();
    each("variables", &spec.variables, |variable| {
        let name = &variable.name;
        if !name.starts_with(|c: char| !c.is_ascii_digit())
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            || (bare.strict && RESERVED_WORDS.split(' ').any(|word| word == name))
        {
            return Err(format!("name: '{name}' is not a CEL identifier"));
        }
        if variables.iter().any(|earlier| earlier.0 == *name) {
            return Err(format!("name: '{name}' is defined twice"));
        }
        if variables.len() == MAX_VARIABLES {
            return Err(format!(
                "name: a policy takes at most {MAX_VARIABLES} variables"
            ));
        }
        let scope = Scope {
            variables: &variables,
            ..bare
        };
        let compiled = Expression::compile("expression", &variable.expression, scope, &[])?;
        variables.push((name.clone(), compiled.program));
        Ok(())
    })?;
    Ok(variables)
}

fn each<S, T>(
    field: &str,
    items: &Option<Vec<S>>,
    mut compile: impl FnMut(&S) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    let items = items.iter().flatten().enumerate();
    items
        .map(|(index, item)| compile(item).map_err(|error| format!("{field}[{index}].{error}")))
        .collect()
}
