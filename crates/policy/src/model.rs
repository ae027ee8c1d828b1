//! The one form that every policy language is read into.

use serde_json::Value;
use wasmgate_kubernetes::matching::{Matcher, Matching, Owner};
use wasmgate_kubernetes::object::{items, meta, text};

use crate::capability::{CAN_I, ContextResource, HostCapabilities};
use crate::config::{Body, Entry, ModuleSpec};
use crate::hook::{Hook, Reinvocation, SideEffects};
use crate::verdict::Enforcement;

/// The built-in policies whose refusals a later webhook could otherwise get round.
const MUTATE_AND_REFUSE: [&str; 2] = ["builtin://container-resources", "builtin://verify-images"];

/// A policy of any dialect.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    /// Its name in configuration, URLs, metrics and reports. Mutating policies run in this order,
    /// namespaced ones first.
    pub id: String,
    /// What its author calls it.
    pub name: String,
    /// The objects that it was read from. The first is the one that carries its status.
    pub sources: Vec<Source>,
    /// Which requests it sees.
    pub matching: Matching,
    /// The WebAssembly that gives its verdict.
    pub program: Body,
    /// What becomes of that verdict.
    pub enforcement: Enforcement,
    /// How the API server calls it.
    pub webhook: WebhookSettings,
    /// How the audit treats it.
    pub audit: AuditSettings,
}

/// One version of an object that a policy was read from. What only a cluster sets is empty in a file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "Kubernetes' own fields")]
pub struct Source {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub generation: i64,
    pub resource_version: String,
}

/// The settings of a webhook that are not about matching or failing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WebhookSettings {
    /// What the webhook declares.
    pub side_effects: SideEffects,
    /// Whether a mutating policy runs again after a later one has changed the object.
    pub reinvocation: Reinvocation,
    /// How long the API server waits.
    pub timeout_seconds: u32,
    /// Whether it sees the namespace that Wasmgate runs in.
    pub sees_own_namespace: bool,
    /// Policies of one family share hooks even if their matching differs, and those that mutate
    /// run as a chain. It names the webhook configuration of the chains.
    pub family: Option<String>,
    /// See [`Policy::judges_final_object`], which some built-ins do without this.
    pub judges_final_object: bool,
    /// It is never called, and only audited.
    pub is_off: bool,
    /// While it fails open, it has the same hook in every mode.
    pub mixes_modes: bool,
    /// A namespace that has this label is exempt from it at admission.
    pub exempt_label: Option<&'static str>,
}

/// Whether the audit runs a policy, and how it labels the results.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AuditSettings {
    /// The policy has opted out.
    pub skipped: bool,
    /// Which objects it is about, if not those whose creation its hook sees.
    pub matcher: Option<Matcher>,
    /// As its author wrote it. Empty for none.
    pub severity: String,
    /// As its author wrote it. Empty for none.
    pub category: String,
}

impl Policy {
    /// A bare module, as `run` and `test` take one. It may mutate, and has no rules.
    pub fn of_module(id: &str, module: ModuleSpec) -> Self {
        Self {
            id: id.into(),
            name: id.into(),
            program: Body::Module(module),
            enforcement: Enforcement {
                allowed_to_mutate: true,
                ..Enforcement::default()
            },
            ..Self::default()
        }
    }

    /// The namespace that a namespaced policy is confined to.
    pub fn namespace(&self) -> Option<&str> {
        match &self.matching.matcher.owner {
            Owner::NamespacedPolicy(namespace) => Some(namespace),
            Owner::ClusterPolicy | Owner::Kubernetes => None,
        }
    }

    /// Whether neither admission nor the audit ever runs it, as with a template, which is only loaded.
    pub fn is_idle(&self) -> bool {
        self.webhook.is_off && self.audit.skipped
    }

    /// Whether it runs in the mutating phase.
    pub fn mutates(&self) -> bool {
        self.enforcement.mutates()
    }

    /// Whether it is asked again after every webhook's mutations, as a validating policy. Of those
    /// that do not ask for it, only a cluster's policy has the last word.
    pub fn judges_final_object(&self) -> bool {
        let is_cel_with_both = |spec: &ModuleSpec| {
            let has = |key| {
                spec.settings
                    .to_map()
                    .get(key)
                    .is_some_and(|it| !items(it).is_empty())
            };
            spec.module == "builtin://cel" && has("mutations") && has("validations")
        };
        let is_built_in = || {
            self.mends_what_it_refuses()
                || matches!(&self.program, Body::Module(spec) if is_cel_with_both(spec))
        };
        self.mutates()
            && (self.webhook.judges_final_object || (self.namespace().is_none() && is_built_in()))
    }

    pub(crate) fn mends_what_it_refuses(&self) -> bool {
        matches!(&self.program, Body::Module(spec) if MUTATE_AND_REFUSE.contains(&spec.module.as_str()))
    }

    /// Which requests it is about, in a webhook's terms.
    pub fn matcher(&self) -> Matcher {
        Matcher {
            mutating: self.mutates(),
            ..self.matching.for_webhook()
        }
    }

    /// Which stored objects it is about.
    pub fn audit_matcher(&self) -> Matcher {
        self.audit.matcher.clone().unwrap_or_else(|| self.matcher())
    }

    /// The kinds that it may look up.
    pub fn context(&self) -> impl Iterator<Item = &ContextResource> {
        self.program.context()
    }

    /// Whether its messages could quote a Secret that it has looked up.
    pub fn reads_secrets(&self) -> bool {
        self.context().any(|granted| granted.kind == "Secret")
    }

    /// The settings of the webhook that the policy asks for.
    pub fn hook(&self) -> Hook {
        Hook::of(self)
    }

    /// Takes from a namespaced policy the host calls that its PolicyServer does not open to it,
    /// and the match conditions that would tell it the same.
    pub fn confine(&mut self, opened: &HostCapabilities) {
        if self.namespace().is_none() {
            return;
        }
        for (_, module) in self.program.modules_mut() {
            module.host_capabilities = module.host_capabilities.intersection(opened);
        }
        if !opened.allows(CAN_I) {
            (self.matching.matcher.conditions).retain(|each| !each.may_ask_authorizer());
        }
    }

    /// What a policy server is told to run.
    pub fn entry(&self) -> Entry {
        Entry {
            body: self.program.clone(),
            policy_mode: self.enforcement.mode,
            failure_policy: self.enforcement.failure_policy,
            allowed_to_mutate: self.enforcement.allowed_to_mutate,
            message: self.enforcement.message.clone(),
            wording: self.enforcement.wording.clone(),
            ..Entry::default()
        }
    }
}

impl Source {
    /// The object as it is now.
    pub fn of(object: &Value) -> Self {
        Self {
            kind: text(&object["kind"]).into(),
            namespace: meta(object, "namespace").into(),
            name: meta(object, "name").into(),
            uid: meta(object, "uid").into(),
            generation: object["metadata"]["generation"]
                .as_i64()
                .unwrap_or_default(),
            resource_version: meta(object, "resourceVersion").into(),
        }
    }
}

impl Default for WebhookSettings {
    fn default() -> Self {
        Self {
            side_effects: SideEffects::None,
            reinvocation: Reinvocation::Never,
            timeout_seconds: 10,
            sees_own_namespace: false,
            family: None,
            judges_final_object: false,
            is_off: false,
            mixes_modes: false,
            exempt_label: None,
        }
    }
}
