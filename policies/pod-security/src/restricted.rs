//! What the restricted level adds. Whatever the baseline checks report is not reported again.

use wasmgate_sdk::Json;
use wasmgate_sdk::views::{Container, PodSecurityContext, PodSpec};

use crate::Review;
use crate::baseline::{DEFAULT_CAPABILITIES, check_proc_mount};
use crate::settings::Check;

const ALLOWED_VOLUMES: [&str; 9] = [
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];

pub(crate) fn check_pod(review: &mut Review<'_>, spec: PodSpec<'_>) {
    for volume in spec.volumes() {
        for (kind, source) in volume.sources() {
            if kind != "hostPath" && !ALLOWED_VOLUMES.contains(&kind) {
                let reason = ["must not be used by volume '", volume.name(), "'"].concat();
                review.deny(Check::RestrictedVolumes, source, &reason);
            }
        }
    }
    if !review.in_user_namespace {
        forbid_root(review, *spec.security_context());
    }
}

pub(crate) fn check_container(
    review: &mut Review<'_>,
    container: Container<'_>,
    pod: PodSecurityContext<'_>,
) {
    let context = container.security_context();
    if review.in_user_namespace {
        check_proc_mount(review, Check::ProcMountRestricted, *context);
    } else {
        forbid_root(review, *context);
        if context.run_as_non_root().is_none() && pod.run_as_non_root().is_none() {
            let field = container.field(&["securityContext", "runAsNonRoot"]);
            review.deny(Check::RunAsNonRoot, field, "must be true for the Pod or");
        }
    }
    if !review.linux_controls {
        return;
    }
    if context.allow_privilege_escalation() != Some(false) {
        let field = container.field(&["securityContext", "allowPrivilegeEscalation"]);
        review.deny(Check::AllowPrivilegeEscalation, field, "must be false");
    }
    let capabilities = context.capabilities();
    if !capabilities.dropped().any(|dropped| dropped == "ALL") {
        let field = container.field(&["securityContext", "capabilities", "drop"]);
        review.deny(Check::CapabilitiesRestricted, field, "must include 'ALL'");
    }
    for added in capabilities.get("add").items() {
        let name = added.text();
        if name != "NET_BIND_SERVICE" && DEFAULT_CAPABILITIES.contains(&name) {
            review.deny_value(Check::CapabilitiesRestricted, added, name);
        }
    }
    if !context.seccomp_profile().is_set() && !pod.seccomp_profile().is_set() {
        let field = container.field(&["securityContext", "seccompProfile", "type"]);
        let reason = "must be 'RuntimeDefault' or 'Localhost' for the Pod or";
        review.deny(Check::SeccompRestricted, field, reason);
    }
}

fn forbid_root(review: &mut Review<'_>, context: Json<'_>) {
    let non_root = context.get("runAsNonRoot");
    if non_root.as_bool() == Some(false) {
        review.deny(Check::RunAsNonRoot, non_root, "must not be false");
    }
    let user = context.get("runAsUser");
    if user.as_i64() == Some(0) {
        review.deny(Check::RunAsUser, user, "must not be 0");
    }
}
