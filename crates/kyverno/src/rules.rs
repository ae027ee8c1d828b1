//! One policy of Kyverno's with its exceptions: as settings, and compiled.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use wasmgate_cel::Environment;
use wasmgate_cel::admission::{Case, Outcome, Policy};

use crate::autogen::Template;
use crate::images::{self, ImageRules};
use crate::library::{ENVIRONMENT, Needs};

/// One of Kyverno's policies, as Wasmgate passes it to this module.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    /// The `matchConditions`, `variables`, `auditAnnotations`, and `validations` or `mutations` of its `spec`.
    pub policy: Map<String, Value>,
    /// What an ImageValidatingPolicy's `spec` says of images, attestors and attestations.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub images: Option<Map<String, Value>>,
    /// The resources, such as `deployments`, that it judges by their Pod template.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub controllers: Vec<String>,
    /// Its PolicyExceptions, by falling priority.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exceptions: Vec<Exception>,
    /// Whether an apply configuration may replace what is atomic.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub use_server_side_apply: bool,
}

/// One of Kyverno's PolicyExceptions.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Exception {
    /// As `NAMESPACE/NAME`.
    pub name: String,
    /// It covers the requests for which all of these are true.
    pub match_conditions: Vec<Value>,
    /// For `exceptions.allowedImages`.
    pub images: Vec<String>,
    /// For `exceptions.allowedValues`.
    pub allowed_values: Vec<String>,
    /// When it stops counting, in seconds since 1970.
    pub expires_at: Option<i64>,
    /// Whether what it covers is reported as `pass`.
    pub reports_pass: bool,
}

/// [`Settings`], compiled.
pub struct Rules {
    own: Form,
    copies: Vec<(Template, Form)>,
    controllers: Vec<String>,
    exceptions: Vec<(Exception, Policy)>,
}

/// The policy as it is for some resources.
type Form = (Policy, Option<ImageRules>);

/// What a policy's exceptions make of a request.
pub enum Leave<'a> {
    /// The policy is not evaluated, because of this one.
    Whole(&'a Exception),
    /// It is evaluated.
    Partial {
        /// The JSON of `exceptions`.
        given: String,
        /// The images among that.
        images: Vec<&'a String>,
        /// A warning of each exception that has no value.
        failures: Vec<String>,
    },
}

/// Turns a part of the policy as it was written into the form for one kind of object.
type Rewrite<'a> = dyn Fn(&Map<String, Value>) -> Map<String, Value> + 'a;

impl Rules {
    /// The error starts with the field of the policy's `spec` that is at fault.
    pub fn compile(settings: &Settings) -> Result<Self, String> {
        let form = |rewrite: &Rewrite| {
            let environment = settings
                .images
                .as_ref()
                .map_or(ENVIRONMENT, |_| images::ENVIRONMENT);
            let policy = compile(rewrite(&settings.policy), environment)?;
            let images = settings
                .images
                .as_ref()
                .map(|it| ImageRules::compile(rewrite(it), &policy));
            Ok::<Form, String>((policy, images.transpose()?))
        };
        let own = form(&Clone::clone)?;
        let is_used = |it: &Template| {
            settings
                .controllers
                .iter()
                .any(|name| Template::of(name) == *it)
        };
        let copies = [Template::Usual, Template::OfCronJob]
            .into_iter()
            .filter(is_used);
        let copies = copies.map(|it| Ok((it, form(&|fields| it.rewrite(fields))?)));
        let exceptions = settings
            .exceptions
            .iter()
            .map(|it| Ok((it.clone(), it.compile()?)));
        Ok(Self {
            own,
            copies: copies.collect::<Result<_, String>>()?,
            controllers: settings.controllers.clone(),
            exceptions: exceptions.collect::<Result<_, String>>()?,
        })
    }

    /// What the policy must be granted. The error names a call that cannot be.
    pub fn needs(&self) -> Result<Needs, String> {
        match &self.own {
            (policy, Some(images)) => images.needs(policy),
            (policy, None) => Needs::of(policy.uses()),
        }
    }

    /// Whether it is a MutatingPolicy.
    pub fn mutates(&self) -> bool {
        self.own.0.mutates()
    }

    /// The form of the policy that is for requests to this resource.
    pub fn form_for(&self, resource: &str) -> (&Policy, Option<&ImageRules>) {
        let is_controller = self.controllers.iter().any(|it| it == resource);
        let copy = self
            .copies
            .iter()
            .find(|it| is_controller && it.0 == Template::of(resource));
        let (policy, images) = copy.map_or(&self.own, |it| &it.1);
        (policy, images.as_ref())
    }

    /// An exception that fails covers nothing.
    pub fn leave(&self, case: Case<'_>) -> Result<Leave<'_>, String> {
        let (mut images, mut values, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        for (exception, conditions) in &self.exceptions {
            let covers = conditions.is_about(case);
            if covers == Ok(false) {
                continue;
            }
            if let Some(expiry) = exception.expires_at
                && wasmgate_cel::now(case.cluster)? / 1_000_000_000 >= expiry.into()
            {
                continue;
            }
            match covers {
                Err(Outcome::Failed(cause)) => failures.push(format!(
                    "exception {} does not count: {cause}",
                    exception.name
                )),
                _ if exception.images.is_empty() && exception.allowed_values.is_empty() => {
                    return Ok(Leave::Whole(exception));
                }
                _ => {
                    images.extend(&exception.images);
                    values.extend(&exception.allowed_values);
                }
            }
        }
        let given = json!({"allowedImages": images, "allowedValues": values});
        Ok(Leave::Partial {
            given: given.to_string(),
            images,
            failures,
        })
    }
}

impl Exception {
    /// What its conditions must be granted. The error starts with the field at fault.
    pub fn needs(&self) -> Result<Needs, String> {
        Needs::of(self.compile()?.uses()).map_err(|cause| format!("matchConditions: {cause}"))
    }

    fn compile(&self) -> Result<Policy, String> {
        compile(
            Map::from_iter([(
                "matchConditions".to_owned(),
                self.match_conditions.clone().into(),
            )]),
            ENVIRONMENT,
        )
    }
}

fn compile(mut policy: Map<String, Value>, environment: Environment) -> Result<Policy, String> {
    let validations = policy
        .get_mut("validations")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten();
    for (index, validation) in validations.filter_map(Value::as_object_mut).enumerate() {
        // Kyverno takes any reason, and uses none.
        validation.remove("reason");
        if validation
            .get("message")
            .is_none_or(|it| it.is_null() || it == "")
        {
            validation.insert(
                "message".into(),
                format!("CEL expression validation failed at index {index}").into(),
            );
        }
    }
    let spec = serde_path_to_error::deserialize(Value::from(policy));
    let spec = spec.map_err(|error| format!("{}: {}", error.path(), error.inner()))?;
    Policy::compile_in(&spec, environment)
}
