//! The hook that checks our resources. It tells at `kubectl apply` what a status would tell a
//! moment later, and nothing depends on it.

use std::sync::Arc;

use serde_json::{Value, json};
use wasmgate_dialects::declarations;
use wasmgate_dialects::gatekeeper::IGNORE_LABEL;
use wasmgate_dialects::kubewarden::{KubewardenKind, Opening, PolicyServer};
use wasmgate_kubernetes::matching::Matcher;
use wasmgate_kubernetes::object::type_of;
use wasmgate_kubernetes::review::{AdmissionResponse, Status};
use wasmgate_kubernetes::text::shorten;
use wasmgate_policy::config::Body;

use super::builtins;
use crate::Controller;
use crate::cluster::resources::{CONFIG_MAPS, DEPLOYMENTS, EXCEPTIONS, POLICY_SERVERS, SECRETS};
use crate::conditions::Reason;
use crate::exceptions::counted;
use crate::names::{CONTROLLER, meta, text};
use crate::policies::Wanted;
use crate::reconciler::try_hook;
use crate::servers::{Hosts, Workload};

const LONGEST_REFUSAL: usize = 8192;

/// Warnings, or the reason for a refusal.
type Verdict = Result<Vec<String>, String>;

/// The AdmissionReview that admits a request with these warnings, or refuses it with this status.
pub(super) fn response(request: &Value, verdict: Result<Vec<String>, Status>) -> Value {
    let response = AdmissionResponse {
        uid: text(&request["uid"]).to_owned(),
        allowed: verdict.is_ok(),
        status: verdict.clone().err(),
        warnings: verdict.ok(),
        ..AdmissionResponse::default()
    };
    let response = response.deliverable();
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

pub(super) fn refusal(code: u16, reason: &str, message: &str) -> Status {
    Status {
        reason: Some(reason.to_owned()),
        ..Status::new(shorten(message, LONGEST_REFUSAL), Some(code))
    }
}

/// Whether a write changes no more than how hard the policy is enforced.
fn changes_only_enforcement(request: &Value) -> bool {
    let [new, old] = ["object", "oldObject"].map(|which| {
        let fields = request[which]["spec"].as_object().into_iter().flatten();
        fields.filter(|(name, _)| !["mode", "failurePolicy"].contains(&name.as_str()))
    });
    new.eq(old)
}

impl Controller {
    pub(super) async fn review(&self, review: &Value) -> Value {
        let request = &review["request"];
        if let Some(objection) = self.chart_objection(request) {
            return response(request, Err(refusal(403, "Forbidden", &objection)));
        }
        if request["operation"] == "DELETE" {
            let is_namespace = request["kind"]["kind"] == "Namespace";
            let warning = is_namespace.then(|| self.namespace_warning());
            return response(request, Ok(Vec::from_iter(warning)));
        }
        if request["resource"]["resource"] == "namespaces" {
            let cause = format!(
                "only a cluster admin may exempt a namespace with the label {IGNORE_LABEL}"
            );
            return response(request, Err(refusal(403, "Forbidden", &cause)));
        }
        let object = &request["object"];
        let mut verdict = match KubewardenKind::of(object) {
            // Labels and finalizers can always be changed, even on a resource that we would refuse.
            _ if object["spec"] == request["oldObject"]["spec"] => Ok(Vec::new()),
            Some(KubewardenKind::PolicyServer) => self.check_server(object).await,
            _ => self.check_policy(request).await,
        };
        if let Ok(warnings) = &mut verdict {
            warnings.extend(self.missing_rules.borrow().iter().take(3).map(|rule| {
                format!(
                    "this may not take effect, as Wasmgate's controller lacks the RBAC rule {rule}"
                )
            }));
        }
        let invalid = |message: String| refusal(422, "Invalid", &message);
        response(request, verdict.map_err(invalid))
    }

    fn namespace_warning(&self) -> String {
        let namespace = &self.settings.namespace;
        let mut exceptions = self.cluster.cache.list(&EXCEPTIONS);
        exceptions.retain(|exception| meta(exception, "namespace") == namespace);
        let removal = "deleting this namespace removes Wasmgate, and no policy is then enforced";
        match exceptions.len() {
            0 => removal.to_owned(),
            count => format!(
                "{removal}; the policies stay, but lose {}, which `kubectl get pex -n {namespace} -o yaml` saves",
                counted(count)
            ),
        }
    }

    async fn check_policy(&self, request: &Value) -> Verdict {
        let objects = [Arc::new(request["object"].clone())];
        let declared = declarations(self.settings.dialects, &objects).pop();
        let Some((dialect, declaration)) = declared.filter(|it| it.0.stands_alone(&objects[0]))
        else {
            let (api_version, kind) = type_of(&objects[0]);
            let mut dialects = self
                .settings
                .dialects
                .iter()
                .filter(|it| it.reads(api_version, kind));
            return match dialects.find_map(|it| it.check_part(&objects[0])) {
                Some(fault) if fault.is_refused_in_cluster() => Err(fault.to_string()),
                other => Ok(other.iter().map(ToString::to_string).collect()),
            };
        };
        let (cache, server) = (&self.cluster.cache, &declaration.server);
        let opening = match declaration.namespace {
            Some(_) => self.stored_server(server).await.map(|it| it.opening()),
            None => None,
        };
        let is_known = opening.is_some();
        let opening = opening.unwrap_or_else(|| Opening::assumed(server));
        let exempt = self.settings.closed_namespaces();
        let wanted = Wanted::read(dialect, &declaration, &opening, &exempt);
        let mut warnings = wanted.notes;
        if let Some(obstacle) = wanted.obstacle {
            match obstacle.reason {
                // The manifest is sound, and Kubewarden takes it too.
                Reason::NamespaceExempt => {}
                // Its server may come later. And a generation that is in force can always be eased.
                Reason::NotOpenToNamespace if !is_known || changes_only_enforcement(request) => {}
                _ => return Err(obstacle.message),
            }
            warnings.push(obstacle.message);
        }
        if let Some(revision) = wanted.revision {
            let hook = &revision.own_hook();
            let (tried, settings) = tokio::join!(
                try_hook(&self.cluster, &self.settings, hook),
                self.check_settings(request, &revision.entry.body, server)
            );
            if let Ok(Some(refusal)) = tried {
                return Err(refusal);
            }
            warnings.extend(settings?);
            let lost = Matcher::from(hook.clone()).lost_reach().into_iter();
            warnings.extend(lost.map(|what| format!("a namespaced policy does not see {what}")));
        }
        if !is_known && cache.is_ready() && cache.get(&POLICY_SERVERS, "", server).is_none() {
            warnings.push(format!(
                "PolicyServer {server:?} does not exist; the policy is not enforced until it does"
            ));
        }
        Ok(warnings)
    }

    async fn check_settings(&self, request: &Value, body: &Body, server: &str) -> Verdict {
        // Another dialect has compiled the settings that it made.
        if KubewardenKind::of(&request["object"]).is_none() {
            return Ok(Vec::new());
        }
        // If the chart's values are wrong, the policy's status is where anyone would see it.
        if request["options"]["fieldManager"] == CONTROLLER
            && meta(&request["object"], "namespace").is_empty()
        {
            return Ok(Vec::new());
        }
        let mut findings = builtins::check(self.settings.builtins.as_deref(), request, body).await;
        if findings.refusals.is_empty() {
            return Ok(findings.warnings);
        }
        let (refusals, stored) = (
            findings.refusals.join("; "),
            self.stored_server(server).await,
        );
        let workload = stored.as_ref().map(|server| self.workload(server));
        let Some(image) = workload.as_ref().and_then(Workload::other_image) else {
            return Err(refusals);
        };
        findings.warnings.push(format!(
            "{refusals}; but PolicyServer {server} runs {image}, whose built-in policies may differ"
        ));
        Ok(findings.warnings)
    }

    /// Not from the cache, since a server is often written by the same `kubectl apply`.
    async fn stored_server(&self, server: &str) -> Option<PolicyServer> {
        let name = wasmgate_cluster::checked_name(server).ok()?;
        let servers = self.cluster.objects(&POLICY_SERVERS, "");
        let named = servers.fields(&format!("metadata.name={name}"));
        let object = named.list::<Value>().await.ok()?.pop()?;
        PolicyServer::from_value(&object).ok()
    }

    fn workload<'a>(&'a self, server: &'a PolicyServer) -> Workload<'a> {
        Workload {
            server,
            namespace: &self.settings.namespace,
            settings: &self.settings.servers,
            hosts: Hosts::Uncounted,
        }
    }

    async fn check_server(&self, object: &Value) -> Verdict {
        let server = PolicyServer::from_value(object).map_err(|error| error.to_string())?;
        let namespace = &self.settings.namespace;
        let mut deployment = self.workload(&server).deployment();
        // The server has no uid yet, and its Deployment may still be Kubewarden's.
        deployment["metadata"] = json!({"name": "wasmgate-trial", "namespace": namespace});
        if let Ok(Some(cause)) = self.cluster.dry_run(&DEPLOYMENTS, deployment).await {
            return Err(format!(
                "the pods of {} would be refused: {cause}",
                meta(object, "name")
            ));
        }

        // These are only warnings, since a Secret is often applied together with what uses it.
        let spec = &server.spec;
        let mut warnings = Vec::new();
        for (field, resource, name, key) in [
            (
                "imagePullSecret",
                &SECRETS,
                &spec.image_pull_secret,
                ".dockerconfigjson",
            ),
            (
                "verificationConfig",
                &CONFIG_MAPS,
                &spec.verification_config,
                "verification-config",
            ),
            (
                "sigstoreTrustConfig",
                &CONFIG_MAPS,
                &spec.sigstore_trust_config,
                "sigstore-trust-config",
            ),
        ] {
            let Some(name) = name else {
                continue;
            };
            let objects = self.cluster.objects(resource, namespace);
            let stored = objects.get::<Value>(name).await;
            if stored.is_ok_and(|stored| stored.unwrap_or_default()["data"].get(key).is_none()) {
                let kind = &resource.kind;
                warnings.push(format!("spec.{field}: no pod will start until {kind} {namespace}/{name} has the key {key}"));
            }
        }
        for name in &spec.registry_credentials.secrets {
            if let Ok(None) = self
                .cluster
                .objects(&SECRETS, namespace)
                .get::<Value>(name)
                .await
            {
                warnings.push(format!(
                    "spec.registryCredentials.secrets: there is no Secret {namespace}/{name} yet"
                ));
            }
        }
        Ok(warnings)
    }
}
