//! One of Kyverno's policies as a policy of ours.

use std::cmp::Reverse;

use serde_json::{Map, Value, json};
use wasmgate_kubernetes::kinds::kind_or_plural;
use wasmgate_kubernetes::object::{group_and_version, is_object_name, items, meta, text};
use wasmgate_kyverno::autogen::CONTROLLERS;
use wasmgate_kyverno::{IMAGE_FIELDS, Needs, Rules, Settings};
use wasmgate_policy::capability::{ContextResource, HostCapabilities};
use wasmgate_policy::config::{Body, FailurePolicy, Mode, ModuleSpec};
use wasmgate_policy::verdict::{Enforcement, Wording};
use wasmgate_policy::{AuditSettings, Policy, Reinvocation, Source, WebhookSettings};

use super::kind::Kind;
use super::{exception, matching};
use crate::kubewarden::LONGEST_ID;
use crate::spec::{field, in_expression, only_known, refuse};
use crate::{Declaration, Fault, ProductMode, Reading, Severity};

const VERSIONS: [&str; 3] = ["v1", "v1beta1", "v1alpha1"];
/// Its mutating hooks come where Kyverno's own do, among those of other products.
const FAMILY: &str = "kyverno-wasmgate";
const EXPRESSIONS: [&str; 5] = [
    "matchConditions",
    "variables",
    "auditAnnotations",
    "validations",
    "mutations",
];
const COMMON_FIELDS: &str = "matchConstraints matchConditions variables auditAnnotations failurePolicy webhookConfiguration evaluation autogen";
const NO_LOOKUPS: &str =
    "a namespaced policy may not look objects up, with the resource library or as namespaceObject";

/// `more_controllers` are those that autogen covers besides the usual ones, unless the policy lists its own.
pub(super) fn read(
    declaration: &Declaration,
    mode: ProductMode,
    more_controllers: &[(&'static str, &'static str)],
) -> Reading {
    let mut faults = Vec::new();
    let policy = policy(declaration, mode, more_controllers, &mut faults);
    let policy = policy.map_err(|fault| faults = vec![fault]).ok();
    Reading { policy, faults }
}

fn policy(
    declaration: &Declaration,
    product_mode: ProductMode,
    more_controllers: &[(&'static str, &'static str)],
    faults: &mut Vec<Fault>,
) -> Result<Policy, Fault> {
    let (object, namespace) = (&*declaration.objects[0], declaration.namespace.as_deref());
    let kind = supported_kind(object)?;
    if !is_object_name(meta(object, "name")) || declaration.id.len() > LONGEST_ID {
        let cause = "is required, takes lower-case letters, digits, '-' and '.', and must fit a webhook's name";
        return Err(Fault::new("metadata.name", cause));
    }
    check_fields(object, kind)?;

    let mut matcher = matching::matcher(object, namespace)?;
    let mut controllers = controllers(object, more_controllers, faults)?;
    controllers.retain(|_| matching::can_autogen(&matcher));
    matching::extend(&mut matcher, &controllers);
    let spec: Map<String, Value> = field(object, &[])?;
    let part = |keys: &[&str]| {
        let fields = spec
            .iter()
            .filter(|(key, value)| keys.contains(&key.as_str()) && !value.is_null());
        fields
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    };
    let mut settings = Settings {
        policy: part(&EXPRESSIONS),
        images: kind.verifies_images().then(|| part(&IMAGE_FIELDS)),
        controllers: controllers.iter().map(|it| it.1.to_owned()).collect(),
        exceptions: Vec::new(),
        use_server_side_apply: field(object, &["evaluation", "useServerSideApply"])?,
    };
    let has_patch = |it: &Value| !it["jsonPatch"].is_null();
    let patch = items(&object["spec"]["mutations"])
        .iter()
        .position(has_patch);
    if let Some(index) = patch.filter(|_| !controllers.is_empty()) {
        let cause = "as in Kyverno, autogen applies its paths to Pod controllers as they are; set autogen.podControllers.controllers to []";
        faults.push(
            Fault::new(format!("spec.mutations[{index}].jsonPatch"), cause).with(Severity::Note),
        );
    }
    // A namespaced policy's lookups take one argument less, and so do not compile.
    let looks_up = || {
        ["resource.Get(", "resource.List("]
            .iter()
            .any(|call| object["spec"].to_string().contains(call))
    };
    let rules =
        Rules::compile(&settings).map_err(|error| match namespace.is_some() && looks_up() {
            true => Fault::new("spec", NO_LOOKUPS),
            false => in_expression(&error),
        })?;
    let mut needs = rules.needs().map_err(|cause| Fault::new("spec", cause))?;
    if namespace.is_some() && !needs.resources.is_empty() {
        return Err(Fault::new("spec", NO_LOOKUPS));
    }
    settings.exceptions = exceptions(declaration, &mut needs, faults);
    let pins = rules.form_for("").1.is_some_and(|images| images.pins);
    faults.extend(credential_notes(object));

    let is_enabled = |what| {
        field::<Option<bool>>(object, &["evaluation", what, "enabled"]).map(|it| it != Some(false))
    };
    let is_off = !is_enabled("admission")?;
    let mode = match if kind.mutates() {
        Mode::Protect
    } else {
        mode(object)?
    } {
        _ if is_off || product_mode == ProductMode::Observe => Mode::Monitor,
        mode => mode,
    };
    let failure_policy = field(object, &["failurePolicy"])?;
    if mode == Mode::Protect && failure_policy == FailurePolicy::Fail {
        matcher.conditions =
            matching::for_the_api_server(&settings.policy, !controllers.is_empty());
    }
    matcher.mutating = (kind.mutates() || pins) && mode == Mode::Protect;
    let timeout: Option<u32> = field(object, &["webhookConfiguration", "timeoutSeconds"])?;
    refuse(
        timeout.is_some_and(|it| !(1..=30).contains(&it)),
        "webhookConfiguration.timeoutSeconds",
        "must be from 1 to 30",
    )?;
    let annotation = |name| {
        text(&object["metadata"]["annotations"][format!("policies.kyverno.io/{name}")])
            .trim()
            .to_owned()
    };
    let usual = WebhookSettings::default();
    let timeout_seconds = timeout.unwrap_or(usual.timeout_seconds);
    let module = ModuleSpec {
        // Registries take longer than expressions do.
        timeout_eval_seconds: kind
            .verifies_images()
            .then_some((timeout_seconds - 1).max(1)),
        ..module(&settings, &needs)
    };
    Ok(Policy {
        id: declaration.id.clone(),
        name: meta(object, "name").into(),
        sources: vec![Source::of(object)],
        matching: matcher.into(),
        program: Body::Module(module),
        enforcement: Enforcement {
            mode,
            failure_policy,
            allowed_to_mutate: kind.mutates() || pins,
            wording: Some(Wording::Kyverno(meta(object, "name").into())),
            ..Enforcement::default()
        },
        webhook: WebhookSettings {
            // One that pins has a hook of its own, so that it also sees what an injector adds.
            reinvocation: if pins {
                Reinvocation::IfNeeded
            } else {
                field(object, &["reinvocationPolicy"])?
            },
            judges_final_object: pins,
            timeout_seconds,
            family: (!pins).then(|| namespace.map_or(FAMILY.into(), |it| format!("{FAMILY}.{it}"))),
            is_off,
            ..usual
        },
        audit: AuditSettings {
            skipped: !is_enabled("background")?,
            severity: annotation("severity"),
            category: annotation("category"),
            matcher: None,
        },
    })
}

fn supported_kind(object: &Value) -> Result<Kind, Fault> {
    let name = text(&object["kind"]);
    let kind = Kind::named(name).filter(|it| it.is_supported());
    let kind =
        kind.ok_or_else(|| Fault::new("kind", format!("Wasmgate does not run the kind {name}")))?;
    match VERSIONS.contains(&group_and_version(text(&object["apiVersion"])).1) {
        true => Ok(kind),
        false => Err(Fault::new(
            "apiVersion",
            format!("its version must be one of {}", VERSIONS.join(", ")),
        )),
    }
}

/// Refuses what is unknown, and by its name what we do not do.
fn check_fields(object: &Value, kind: Kind) -> Result<(), Fault> {
    let (required, own) = match kind.mutates() {
        true => (
            "mutations",
            "reinvocationPolicy targetMatchConstraints targetMatchConditions",
        ),
        false if kind.verifies_images() => (
            "validations",
            &*format!("validationActions credentials {}", IMAGE_FIELDS.join(" ")),
        ),
        false => ("validations", "validationActions"),
    };
    only_known(object, &[], &format!("{COMMON_FIELDS} {required} {own}"))?;
    for (path, known) in [
        (&["webhookConfiguration"][..], "timeoutSeconds"),
        (
            &["evaluation"],
            "admission background mode mutateExisting useServerSideApply skipBackgroundRequests",
        ),
        (&["evaluation", "admission"], "enabled"),
        (&["evaluation", "background"], "enabled"),
        (&["evaluation", "mutateExisting"], "enabled"),
        (
            &["autogen"],
            "podControllers validatingAdmissionPolicy mutatingAdmissionPolicy",
        ),
        (&["autogen", "podControllers"], "controllers"),
    ] {
        only_known(object, path, known)?;
    }
    let (spec, only_requests) = (
        &object["spec"],
        "Wasmgate changes only the object of a request, and has no mutateExisting",
    );
    let evaluated: String = field(object, &["evaluation", "mode"])?;
    refuse(
        !["", "Kubernetes"].contains(&&*evaluated),
        "evaluation.mode",
        "must be Kubernetes; Wasmgate does not have JSON mode",
    )?;
    refuse(
        field(object, &["evaluation", "mutateExisting", "enabled"])?,
        "evaluation.mutateExisting",
        only_requests,
    )?;
    let targets = &spec["targetMatchConstraints"];
    let has_targets =
        !items(&targets["resourceRules"]).is_empty() || !text(&targets["expression"]).is_empty();
    refuse(has_targets, "targetMatchConstraints", only_requests)?;
    let has_effect = !items(&spec[required]).is_empty()
        || (!kind.mutates() && !items(&spec["auditAnnotations"]).is_empty());
    refuse(!has_effect, required, "needs at least one item")
}

/// A server has one set of credentials for all its policies. If they do not do, a denial says so.
fn credential_notes(object: &Value) -> Vec<Fault> {
    let (credentials, attestors) = (
        &object["spec"]["credentials"],
        items(&object["spec"]["attestors"]),
    );
    let mut sources = attestors
        .iter()
        .filter_map(|it| it["cosign"]["source"].as_object())
        .flatten();
    let has_more =
        sources.any(|(key, value)| key.ends_with("ullSecrets") && !items(value).is_empty());
    let has = |key| !items(&credentials[key]).is_empty();
    let notes = [
        (
            has("secrets"),
            "credentials.secrets",
            "registryCredentials.secrets",
        ),
        (has_more, "attestors", "registryCredentials.secrets"),
        (
            has("providers"),
            "credentials.providers",
            "registryCredentials.providers",
        ),
        (
            credentials["allowInsecureRegistry"] == true,
            "credentials.allowInsecureRegistry",
            "insecureSources",
        ),
    ];
    let note = |(_, field, value)| {
        let cause = format!(
            "registries are reached as the server is set up, so put this in policyServer.{value}"
        );
        Fault::new(format!("spec.{field}"), cause).with(Severity::Note)
    };
    notes.into_iter().filter(|it| it.0).map(note).collect()
}

fn controllers(
    object: &Value,
    more: &[(&'static str, &'static str)],
    faults: &mut Vec<Fault>,
) -> Result<Vec<(&'static str, &'static str)>, Fault> {
    let known = [&CONTROLLERS[..], more].concat();
    let Some(listed): Option<Vec<String>> =
        field(object, &["autogen", "podControllers", "controllers"])?
    else {
        return Ok(known);
    };
    for word in listed
        .iter()
        .filter(|word| known.iter().all(|it| it.1 != *word))
    {
        let cause = format!(
            "{word:?} is left out, as in Kyverno, which knows only {}",
            CONTROLLERS.map(|it| it.1).join(", ")
        );
        faults.push(
            Fault::new("spec.autogen.podControllers.controllers", cause).with(Severity::Note),
        );
    }
    Ok(known
        .into_iter()
        .filter(|it| listed.iter().any(|word| word == it.1))
        .collect())
}

/// One that is faulty is left out, so that it cannot keep the policy from being enforced.
fn exceptions(
    declaration: &Declaration,
    needs: &mut Needs,
    faults: &mut Vec<Fault>,
) -> Vec<wasmgate_kyverno::Exception> {
    let mut all = Vec::new();
    for (object, written) in declaration.objects.iter().enumerate().skip(1) {
        let read = exception::read(written).and_then(|mut it| {
            // Whoever writes an exception must not widen what its policy may read.
            let namespaces = ("v1".to_owned(), "Namespace".to_owned());
            let may_read = |kind| {
                needs.resources.contains(kind)
                    || (*kind == namespaces && declaration.namespace.is_none())
            };
            refuse(
                !it.needs.resources.iter().all(may_read),
                "matchConditions",
                "it looks up a kind that its policy does not",
            )?;
            needs.resources.append(&mut it.needs.resources);
            needs.calls.append(&mut it.needs.calls);
            Ok(it)
        });
        all.extend(read.map_err(|fault| {
            faults.push(Fault {
                object,
                ..fault.with(Severity::NoEffect)
            })
        }));
    }
    all.sort_by_cached_key(|it| (Reverse(it.priority), it.settings.name.clone()));
    all.into_iter().map(|it| it.settings).collect()
}

fn mode(object: &Value) -> Result<Mode, Fault> {
    let actions: Vec<String> = field(object, &["validationActions"])?;
    match actions.is_empty() {
        true => Ok(Mode::Protect),
        false => crate::kubernetes::mode(&actions),
    }
}

fn module(settings: &Settings, needs: &Needs) -> ModuleSpec {
    let granted = |(api_version, what): &(String, String)| {
        ContextResource::new(api_version, kind_or_plural(api_version, what))
    };
    ModuleSpec {
        module: "builtin://kyverno".into(),
        settings: json!(settings)
            .as_object_mut()
            .map(std::mem::take)
            .unwrap_or_default()
            .into(),
        context_aware_resources: needs.resources.iter().map(granted).collect(),
        host_capabilities: HostCapabilities::parse(&needs.calls).unwrap_or_default(),
        ..ModuleSpec::default()
    }
}
