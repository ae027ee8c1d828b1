//! `builtin://labels-annotations`: required, forbidden and constrained keys in metadata.

use std::collections::BTreeMap;

use regex_lite::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use wasmgate_sdk::views::StringMap;
use wasmgate_sdk::{Error, Glob, Json, Operation, Policy, Request, Result, Verdict};

wasmgate_sdk::policy!(Settings);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    /// The rules for labels.
    labels: Rules,
    /// The rules for annotations.
    annotations: Rules,
    /// Apply the same rules to the pod template of a workload.
    pod_templates: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Rules {
    /// Keys that must be present.
    required: Vec<String>,
    /// Keys that must be absent. `*` stands for any text.
    forbidden: Vec<Glob>,
    /// For each key, a regular expression that its whole value must match if it is present.
    patterns: BTreeMap<String, String>,
    #[serde(skip)]
    compiled: Vec<Regex>,
}

impl Policy for Settings {
    fn prepare(&mut self) -> Result<()> {
        if self.labels.is_empty() && self.annotations.is_empty() {
            return Err(Error::new("nothing is checked: set labels or annotations"));
        }
        self.labels.prepare("labels")?;
        self.annotations.prepare("annotations")
    }

    fn validate(&self, request: &Request<'_>, verdict: &mut Verdict) -> Result<()> {
        // A Scale or an Eviction does not carry the labels of the object that it stands for.
        // A write to the status does, and can change them.
        let object = match request.subresource() {
            "" => request.written_object(),
            "status" => Some(request.object()).filter(|object| object.is_set()),
            _ => None,
        };
        let Some(object) = object else {
            return Ok(());
        };
        let is_update = request.operation() == Operation::Update;
        let old = Some(request.old_object()).filter(|old| is_update && old.is_set());
        self.check(object, old, verdict);
        if self.pod_templates
            && let Some(template) = request.pod().filter(|pod| pod.is_template())
        {
            self.check(*template, request.old_pod().map(|old| *old), verdict);
        }
        Ok(())
    }
}

impl Settings {
    fn check(&self, object: Json<'_>, old: Option<Json<'_>>, verdict: &mut Verdict) {
        self.labels.check("labels", object, old, verdict);
        self.annotations.check("annotations", object, old, verdict);
    }
}

impl Rules {
    fn is_empty(&self) -> bool {
        self.required.is_empty() && self.forbidden.is_empty() && self.patterns.is_empty()
    }

    fn forbids(&self, key: &str) -> bool {
        self.forbidden.iter().any(|pattern| pattern.matches(key))
    }

    fn prepare(&mut self, section: &str) -> Result<()> {
        if let Some(key) = self.required.iter().find(|key| self.forbids(key)) {
            return Err(Error::new(format!(
                "{section}: {key} is both required and forbidden"
            )));
        }
        for (key, pattern) in &self.patterns {
            // Compiled alone first, or `a)|(b` would escape from the anchors.
            let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
            let whole = whole.map_err(|e| Error::new(format!("{section}.patterns.{key}: {e}")))?;
            self.compiled.push(whole);
        }
        Ok(())
    }

    fn check(&self, section: &str, object: Json<'_>, old: Option<Json<'_>>, verdict: &mut Verdict) {
        let entries = StringMap::from(object.at(&["metadata", section]));
        let mut violations: Vec<(&str, Option<&str>, String)> = Vec::new();
        for key in self
            .required
            .iter()
            .filter(|key| entries.value(key).is_none())
        {
            violations.push((key, None, "is required".into()));
        }
        for (key, value) in entries.entries().filter(|(key, _)| self.forbids(key)) {
            violations.push((key, Some(value.text()), "is forbidden".into()));
        }
        for ((key, pattern), regex) in self.patterns.iter().zip(&self.compiled) {
            if let Some(value) = entries.value(key).filter(|value| !regex.is_match(value)) {
                violations.push((key, Some(value), format!("must match {pattern}")));
            }
        }
        if let Some(old) = old.filter(|_| !violations.is_empty()) {
            let mut held = BTreeMap::new();
            held.extend(StringMap::from(old.at(&["metadata", section])).iter());
            violations.retain(|(key, value, _)| held.get(key).copied() != *value);
        }
        for (key, _, reason) in violations {
            verdict.deny(object.field(&["metadata", section, key]), reason);
        }
    }
}
