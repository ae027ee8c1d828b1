//! What the `opa` and `gatekeeper` modes give a module, and how they read its result.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Map, Value};
use wasmgate_gatekeeper::{Constraint, fits};
use wasmgate_kubernetes::json;
use wasmgate_kubernetes::review::{Request, Status};
use wasmgate_policy::verdict::{Answer, Verdict};
use wasmgate_policy::violation::Violation;

use super::inventory::{self, Objects};
use crate::InventoryLayout;

pub(super) enum Mode {
    /// The settings are at the top of `data`.
    Opa { settings: Map<String, Value> },
    /// The settings, as JSON, are part of `input`. With a constraint, the module is a template,
    /// and is treated as Gatekeeper itself does.
    Gatekeeper {
        parameters: String,
        constraint: Option<Arc<Constraint>>,
    },
}

impl Mode {
    pub(super) fn layout(&self) -> InventoryLayout {
        match self {
            Self::Opa { .. } => InventoryLayout::Opa,
            Self::Gatekeeper { .. } => InventoryLayout::Gatekeeper,
        }
    }

    pub(super) fn constraint(&self) -> Option<&Constraint> {
        match self {
            Self::Opa { .. } => None,
            Self::Gatekeeper { constraint, .. } => constraint.as_deref(),
        }
    }

    pub(super) fn drop_unsynced(&self, objects: &mut Objects) {
        let Some(globs) = self
            .constraint()
            .map(|it| &it.unsynced)
            .filter(|it| !it.is_empty())
        else {
            return;
        };
        objects.retain(|path, _| match &path[..] {
            [scope, name, ..] if scope == "namespace" => !globs.iter().any(|it| fits(it, name)),
            [_, _, kind, name] if kind == "Namespace" => !globs.iter().any(|it| fits(it, name)),
            _ => true,
        });
    }

    pub(super) fn data(&self, objects: Option<&Objects>) -> String {
        let mut data = match self {
            Self::Opa { settings } => settings.clone(),
            Self::Gatekeeper { .. } => Map::new(),
        };
        let Some(objects) = objects else {
            return Value::Object(data).to_string();
        };
        let key = inventory::root(self.layout());
        data.remove(key);
        let comma = if data.is_empty() { "" } else { "," };
        let mut json = format!("{{\"{key}\":");
        inventory::write(self.layout(), objects, &mut json);
        json + comma + &Value::Object(data).to_string()[1..]
    }

    /// JSON in pieces, which are joined only in the guest's memory.
    pub(super) fn input<'a>(&'a self, request: &'a Request) -> Result<[&'a str; 6], &'static str> {
        match self {
            Self::Opa { .. } => Ok(["{\"request\":", request.json(), "}", "", "", ""]),
            Self::Gatekeeper { .. } if request.envelope().is_none() => {
                Err("Gatekeeper does not support raw validation requests")
            }
            Self::Gatekeeper { parameters, .. } => Ok([
                "{\"parameters\":",
                parameters,
                ",\"review\":",
                self.review_opening(),
                &request.json()[1..],
                "}",
            ]),
        }
    }

    /// What Gatekeeper's `input.review` has before the request's own fields.
    pub(super) fn review_opening(&self) -> &'static str {
        match self.constraint() {
            // Of two equal keys, the later counts.
            Some(_) => r#"{"object":null,"oldObject":null,"options":null,"namespaceObject":null,"#,
            None => "{",
        }
    }

    /// `results` is `[{"result": …}]`, or `[]` when the entry point is undefined.
    pub(super) fn interpret(&self, results: &[u8]) -> Result<Answer, String> {
        let results: Vec<Value> = json::parse(results)
            .map_err(|error| format!("the module's result is not valid: {error}"))?;
        let result = results.first().map(|first| &first["result"]);
        match self {
            Self::Opa { .. } => opa_answer(result),
            Self::Gatekeeper { .. } => gatekeeper_answer(result, self.constraint().is_some())
                .ok_or_else(|| {
                    "cannot interpret Gatekeeper policy result: each violation must be an object, such as {\"msg\": …}"
                        .to_owned()
                }),
        }
    }
}

fn opa_answer(result: Option<&Value>) -> Result<Answer, String> {
    const UNREADABLE: &str = "cannot interpret OPA policy result";

    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Response {
        allowed: bool,
        patch: Option<String>,
        status: Option<Status>,
        audit_annotations: Option<BTreeMap<String, String>>,
        warnings: Option<Vec<String>>,
    }

    let response = result
        .map(|result| &result["response"])
        .filter(|it| it.is_object());
    let response = Response::deserialize(response.ok_or(UNREADABLE)?)
        .map_err(|error| format!("{UNREADABLE}: {error}"))?;
    let verdict = match (response.allowed, response.patch) {
        (false, _) => Verdict::Deny,
        (true, None) => Verdict::Allow,
        (true, Some(patch)) => mutation(&patch)
            .ok_or_else(|| format!("{UNREADABLE}: its patch is not a JSON Patch in base64"))?,
    };
    Ok(Answer {
        verdict,
        status: response.status,
        audit_annotations: response.audit_annotations,
        warnings: response.warnings,
        ..Answer::default()
    })
}

fn mutation(encoded: &str) -> Option<Verdict> {
    let patch = STANDARD.decode(encoded).ok()?;
    let unchanged = patch.is_empty()
        || json::parse::<Vec<Map<String, Value>>>(&patch)
            .ok()?
            .is_empty();
    Some(if unchanged {
        Verdict::Allow
    } else {
        Verdict::Mutate(patch)
    })
}

fn gatekeeper_answer(result: Option<&Value>, is_template: bool) -> Option<Answer> {
    let violations = match result {
        Some(result) => result.as_array()?.as_slice(),
        None => &[],
    };
    let mut messages = Vec::new();
    for violation in violations {
        match violation.as_object()?.get("msg") {
            None | Some(Value::Null) => {
                messages.extend(is_template.then_some("a violation has no msg"))
            }
            Some(message) => messages.push(message.as_str()?),
        }
    }
    Some(match violations {
        [] => Answer::allow(),
        _ if is_template => {
            let each = messages.into_iter().map(|it| Violation {
                message: it.into(),
                ..Violation::default()
            });
            Answer {
                violations: each.collect(),
                ..Answer::default()
            }
        }
        _ => Answer::deny(messages.join(", ")),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn opa(settings: Value) -> Mode {
        let settings = serde_json::from_value(settings).unwrap();
        Mode::Opa { settings }
    }

    fn gatekeeper() -> Mode {
        let parameters = "{}".to_owned();
        Mode::Gatekeeper {
            parameters,
            constraint: None,
        }
    }

    fn read(mode: &Mode, result: Value) -> Result<Answer, String> {
        mode.interpret(json!([{"result": result}]).to_string().as_bytes())
    }

    #[test]
    fn the_inventory_replaces_a_setting_of_its_name() {
        let mode = opa(json!({"kubernetes": 1, "limit": 2}));
        assert_eq!(mode.data(None), r#"{"kubernetes":1,"limit":2}"#);
        assert_eq!(
            mode.data(Some(&Objects::new())),
            r#"{"kubernetes":{},"limit":2}"#
        );
        assert_eq!(
            gatekeeper().data(Some(&Objects::new())),
            r#"{"inventory":{"cluster":{},"namespace":{}}}"#
        );
    }

    #[test]
    fn a_violation_denies_even_without_a_message() {
        assert_eq!(gatekeeper().interpret(b"[]"), Ok(Answer::allow()));
        assert_eq!(read(&gatekeeper(), json!([])), Ok(Answer::allow()));
        assert_eq!(read(&gatekeeper(), json!([{}])), Ok(Answer::deny("")));
        let two = json!([{"msg": "a"}, {}, {"msg": "b"}]);
        assert_eq!(read(&gatekeeper(), two), Ok(Answer::deny("a, b")));
    }

    #[test]
    fn a_result_of_another_shape_never_admits() {
        for result in [
            json!(false),
            json!(null),
            json!({}),
            json!(["no"]),
            json!([{"msg": 1}]),
        ] {
            assert!(read(&gatekeeper(), result).is_err());
        }
        let mode = opa(json!({}));
        assert!(mode.interpret(b"[]").is_err());
        for response in [
            json!([true]),
            json!({"uid": "1"}),
            json!({"allowed": true, "patch": "e30="}),
        ] {
            assert!(read(&mode, json!({"response": response})).is_err());
        }
    }

    #[test]
    fn an_empty_patch_is_no_mutation() {
        let response = json!({"response": {"allowed": true, "patch": STANDARD.encode("[]")}});
        assert_eq!(read(&opa(json!({})), response), Ok(Answer::allow()));
    }
}
