//! `builtin://inject-env`: workload identity from the annotations of a Pod's ServiceAccount.

mod settings;

use wasmgate_sdk::host::kubernetes::Query;
use wasmgate_sdk::views::{Container, Metadata, Pod, StringMap};
use wasmgate_sdk::{Document, Error, Operation, Policy, Request, Result, Verdict, json};

use crate::settings::{Settings, Token};

wasmgate_sdk::policy!(Settings);

const TOKEN_FILE: &str = "token";

impl Policy for Settings {
    fn prepare(&mut self) -> Result<()> {
        self.check()
    }

    fn validate(&self, request: &Request<'_>, verdict: &mut Verdict) -> Result<()> {
        let Some(pod) = request.pod() else {
            return Ok(());
        };
        let added = request.added_containers();
        let containers: Vec<_> = added.filter(|each| !self.skips(pod, *each)).collect();
        let Some(name) = account_name(pod).filter(|_| !containers.is_empty()) else {
            return Ok(());
        };
        let namespace = request.namespace();
        let account = match read_account(namespace, name) {
            Ok(account) => account,
            // A denial, because a failure could be ignored and the Pod admitted without identity.
            Err(error) => {
                let reason = format!("cannot read ServiceAccount {namespace}/{name}: {error}");
                verdict.deny(pod.spec().field(&["serviceAccountName"]), reason);
                return Ok(());
            }
        };
        let annotations = Metadata::from(account.root().get("metadata")).annotations();
        if lookup(annotations, Some(&self.when_annotation)).is_none() {
            return Ok(());
        }

        let mut token = self.token.as_ref();
        if let Some(wanted) = token
            && !(pod.spec().volumes()).any(|volume| volume.name() == wanted.volume_name)
        {
            match request.operation() {
                Operation::Create => add_volume(wanted, pod, annotations, verdict),
                // A running Pod cannot gain a volume.
                _ => token = None,
            }
        }
        for container in containers {
            for variable in &self.env {
                let annotated = lookup(annotations, variable.from_annotation.as_ref());
                if let Some(value) = annotated.map(literal).or(variable.value.clone()) {
                    add_variable(container, &variable.name, &value, verdict);
                }
            }
            if let Some(token) = token {
                add_mount(token, container, verdict);
            }
        }
        Ok(())
    }
}

impl Settings {
    fn skips(&self, pod: Pod<'_>, container: Container<'_>) -> bool {
        let list = lookup(
            pod.metadata().annotations(),
            self.skip_containers_annotation.as_ref(),
        );
        list.is_some_and(|list| list.split(',').any(|name| name.trim() == container.name()))
    }
}

/// `None` for the mirror of a static Pod, which may not have a ServiceAccount.
fn account_name(pod: Pod<'_>) -> Option<&str> {
    let is_mirror = pod
        .metadata()
        .annotations()
        .value("kubernetes.io/config.mirror")
        .is_some();
    let written = [
        pod.spec().service_account_name(),
        pod.spec().get("serviceAccount").text(),
    ];
    let name = written.into_iter().find(|name| !name.is_empty());
    name.or((!is_mirror).then_some("default"))
}

fn read_account(namespace: &str, name: &str) -> Result<Document> {
    let query = Query::new("v1", "ServiceAccount").namespace(namespace);
    match query.get(name)? {
        Some(account) => Ok(account),
        // It may have been created a moment ago, by the same `kubectl apply`.
        None => (query.uncached().get(name)?).ok_or_else(|| Error::new("it does not exist")),
    }
}

fn lookup<'a>(annotations: StringMap<'a>, key: Option<&String>) -> Option<&'a str> {
    annotations.value(key?).filter(|value| !value.is_empty())
}

/// Escapes what the kubelet would expand in the value of a variable.
fn literal(text: &str) -> String {
    if text.contains("$(") || text.contains("$$") {
        text.replace('$', "$$")
    } else {
        text.to_owned()
    }
}

fn add_volume(token: &Token, pod: Pod<'_>, annotations: StringMap<'_>, verdict: &mut Verdict) {
    let audience = lookup(annotations, token.audience_annotation.as_ref());
    let source = json!({"serviceAccountToken": {
        "audience": audience.unwrap_or(&token.audience),
        "expirationSeconds": token.expiration_seconds,
        "path": TOKEN_FILE,
    }});
    let volume = json!({"name": token.volume_name, "projected": {"sources": [source]}});
    verdict.append(pod.spec().field(&["volumes"]), volume);
}

fn add_mount(token: &Token, container: Container<'_>, verdict: &mut Verdict) {
    let folder = token.mount_path.trim_end_matches('/');
    if !(container.volume_mounts()).any(|mount| mount.mount_path().trim_end_matches('/') == folder)
    {
        let mount =
            json!({"name": token.volume_name, "mountPath": token.mount_path, "readOnly": true});
        verdict.append(container.field(&["volumeMounts"]), mount);
    }
    if let Some(name) = &token.path_env {
        add_variable(container, name, &format!("{folder}/{TOKEN_FILE}"), verdict);
    }
}

fn add_variable(container: Container<'_>, name: &str, value: &str, verdict: &mut Verdict) {
    if !container.env().any(|variable| variable.name() == name) {
        verdict.append(
            container.field(&["env"]),
            json!({"name": name, "value": value}),
        );
    }
}

#[cfg(test)]
mod tests {
    use wasmgate_sdk::testing::{self, FakeHost, Outcome};

    use super::*;

    fn create_pod() -> Outcome {
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "shop"},
            "spec": {"containers": [{"name": "app"}]}});
        let settings = json!({"whenAnnotation": "role", "env": [{"name": "A", "value": "b"}]});
        testing::create(pod).evaluate::<Settings>(settings).unwrap()
    }

    #[test]
    fn a_failed_lookup_denies_the_pod_with_the_reason() {
        let host = FakeHost::install();
        host.fail("kubernetes/get_resource", "the cache is not synced");
        assert_eq!(
            create_pod().message,
            "spec.serviceAccountName: cannot read ServiceAccount shop/default: the cache is not synced"
        );
    }

    #[test]
    fn an_account_that_the_cache_lacks_is_asked_for_directly() {
        let host = FakeHost::install();
        assert!(!create_pod().accepted);
        let uncached = |call: &testing::HostCall| call.payload["disable_cache"] == true;
        assert_eq!(
            host.calls().iter().map(uncached).collect::<Vec<_>>(),
            [false, true]
        );
    }
}
