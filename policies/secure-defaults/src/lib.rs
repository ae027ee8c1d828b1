//! `builtin://secure-defaults`: fills in the security settings that a Pod leaves unset.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wasmgate_sdk::views::{Container, PodSpec};
use wasmgate_sdk::{Policy, Request, Result, Verdict};

wasmgate_sdk::policy!(Settings);

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    /// Set `runAsNonRoot: true`.
    run_as_non_root: bool,
    /// Set `allowPrivilegeEscalation: false`.
    no_privilege_escalation: bool,
    /// Set `capabilities.drop: [ALL]`.
    drop_capabilities: bool,
    /// Set the seccomp profile to `RuntimeDefault`.
    seccomp: bool,
    /// Set `readOnlyRootFilesystem: true`.
    read_only_root_filesystem: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            run_as_non_root: true,
            no_privilege_escalation: true,
            drop_capabilities: true,
            seccomp: true,
            read_only_root_filesystem: false,
        }
    }
}

impl Policy for Settings {
    fn validate(&self, request: &Request<'_>, verdict: &mut Verdict) -> Result<()> {
        if let Some(pod) = request.pod() {
            for container in request.added_containers() {
                self.fill_in(pod.spec(), container, verdict);
            }
        }
        Ok(())
    }
}

impl Settings {
    /// Values go on the container, as the Pod's own cannot change when a debug container joins.
    fn fill_in(&self, spec: PodSpec<'_>, container: Container<'_>, verdict: &mut Verdict) {
        let (pod, own) = (spec.security_context(), container.security_context());
        if own.privileged() == Some(true) {
            return;
        }
        if self.run_as_non_root
            && own.run_as_non_root().or(pod.run_as_non_root()).is_none()
            && own.run_as_user().or(pod.run_as_user()) != Some(0)
        {
            set(verdict, container, &["runAsNonRoot"], true);
        }
        if spec.is_windows() {
            return;
        }
        let is_admin = |capability| matches!(capability, "SYS_ADMIN" | "CAP_SYS_ADMIN");
        if self.no_privilege_escalation
            && own.allow_privilege_escalation().is_none()
            && !own.capabilities().added().any(is_admin)
        {
            set(verdict, container, &["allowPrivilegeEscalation"], false);
        }
        if self.drop_capabilities && own.capabilities().dropped().next().is_none() {
            set(verdict, container, &["capabilities", "drop"], ["ALL"]);
        }
        if self.seccomp && !own.seccomp_profile().is_set() && !pod.seccomp_profile().is_set() {
            set(
                verdict,
                container,
                &["seccompProfile", "type"],
                "RuntimeDefault",
            );
        }
        if self.read_only_root_filesystem && own.read_only_root_filesystem().is_none() {
            set(verdict, container, &["readOnlyRootFilesystem"], true);
        }
    }
}

fn set(verdict: &mut Verdict, container: Container<'_>, keys: &[&str], value: impl Serialize) {
    verdict.set(
        container.field(&[&["securityContext"], keys].concat()),
        value,
    );
}
