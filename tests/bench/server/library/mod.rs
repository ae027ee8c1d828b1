//! The policies of our own writing that are measured, from the files beside this one.

use anyhow::{Context, Result};
use serde_json::{Value, json};

/// One Rego rule, for OPA's own API.
pub(crate) const ONE_RULE: &str = include_str!("privileged.rego");

/// Ten short CEL rules. The first refuses a privileged Pod.
const SHORT_RULES: [&str; 10] = [
    "object.spec.containers.all(c, !has(c.securityContext) || !has(c.securityContext.privileged) || !c.securityContext.privileged)",
    "!has(object.spec.hostNetwork) || !object.spec.hostNetwork",
    "!has(object.spec.hostPID) || !object.spec.hostPID",
    "!has(object.spec.hostIPC) || !object.spec.hostIPC",
    "!has(object.spec.volumes) || object.spec.volumes.all(v, !has(v.hostPath))",
    "object.spec.containers.all(c, !c.image.startsWith('registry.invalid/'))",
    "object.spec.containers.all(c, !has(c.ports) || c.ports.all(p, !has(p.hostPort)))",
    "object.metadata.name.size() <= 63",
    "size(object.spec.containers) <= 10",
    "!has(object.spec.shareProcessNamespace) || !object.spec.shareProcessNamespace",
];

/// A constraint's parameters, and the Rego of its template.
pub(crate) struct Constraint {
    pub(crate) template: usize,
    pub(crate) rego: String,
    pub(crate) parameters: Value,
}

/// The `spec`s of ten policies with a short rule each.
pub(crate) fn ten_rules() -> Vec<Value> {
    (SHORT_RULES.iter())
        .map(|rule| json!({"validations": [{"expression": rule}]}))
        .collect()
}

/// The `spec`s of a hundred policies.
pub(crate) fn hundred_rules() -> Result<Vec<Value>> {
    let mut specs = Vec::new();
    for nth in 0..5 {
        let file = read(include_str!("validations.yml"), nth)?;
        specs.extend(items(&file["rules"]).map(|rule| {
            let validations = items(rule)
                .map(|it| json!({"expression": it, "message": "The Pod breaks a rule."}));
            json!({"variables": file["variables"], "validations": Vec::from_iter(validations)})
        }));
    }
    Ok(specs)
}

/// The `spec`s of ten mutating policies, each with the JSON Pointer of something that it adds.
pub(crate) fn ten_mutations() -> Result<Vec<(Value, String)>> {
    let file = read(include_str!("mutations.yml"), 0)?;
    let mutations = items(&file).map(|it| {
        let (patch_type, field) = match it.get("jsonPatch") {
            Some(_) => ("JSONPatch", "jsonPatch"),
            None => ("ApplyConfiguration", "applyConfiguration"),
        };
        let mutation = json!({"patchType": patch_type, field: {"expression": it[field]}});
        (
            json!({"mutations": [mutation]}),
            text(&it["adds"]).to_owned(),
        )
    });
    Ok(mutations.collect())
}

pub(crate) fn forty_constraints() -> Result<Vec<Constraint>> {
    let mut constraints = Vec::new();
    for nth in 0..4 {
        let file = read(include_str!("templates.yml"), nth)?;
        let each = items(&file["templates"]).enumerate();
        constraints.extend(each.map(|(template, it)| Constraint {
            template,
            rego: format!(
                "package template{template}\n{}{}",
                text(&file["common"]),
                text(&it["rego"])
            ),
            parameters: it["parameters"].clone(),
        }));
    }
    Ok(constraints)
}

fn read(file: &str, nth: usize) -> Result<Value> {
    let file = file.replace("NTH", &nth.to_string());
    let document = wasmgate_kubernetes::yaml::single(file.as_bytes())?;
    Ok(document.context("the file is empty")?.value)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
