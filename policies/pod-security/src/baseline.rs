//! The baseline level: known ways out of a container.

use wasmgate_sdk::Json;
use wasmgate_sdk::views::{Container, Pod};

use crate::Review;
use crate::settings::Check;

pub(crate) const DEFAULT_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

/// Each with the minor version from which it is allowed.
const SAFE_SYSCTLS: [(&str, u32); 14] = [
    ("kernel.shm_rmid_forced", 0),
    ("net.ipv4.ip_local_port_range", 0),
    ("net.ipv4.ip_unprivileged_port_start", 0),
    ("net.ipv4.ping_group_range", 0),
    ("net.ipv4.tcp_syncookies", 0),
    ("net.ipv4.ip_local_reserved_ports", 27),
    ("net.ipv4.tcp_fin_timeout", 29),
    ("net.ipv4.tcp_keepalive_intvl", 29),
    ("net.ipv4.tcp_keepalive_probes", 29),
    ("net.ipv4.tcp_keepalive_time", 29),
    ("net.ipv4.tcp_rmem", 32),
    ("net.ipv4.tcp_wmem", 32),
    ("net.ipv4.tcp_notsent_lowat", 37),
    ("net.ipv4.tcp_slow_start_after_idle", 37),
];

const APP_ARMOR_ANNOTATION: &str = "container.apparmor.security.beta.kubernetes.io/";

pub(crate) fn check_pod(review: &mut Review<'_>, pod: Pod<'_>) {
    let spec = pod.spec();
    for key in ["hostNetwork", "hostPID", "hostIPC"] {
        forbid_true(review, Check::HostNamespaces, spec.get(key));
    }
    for volume in spec.volumes() {
        let host_path = volume.get("hostPath");
        if host_path.is_set() {
            let reason = ["must not be used by volume '", volume.name(), "'"].concat();
            review.deny(Check::HostPathVolumes, host_path, &reason);
        }
    }
    for (key, value) in pod.metadata().annotations().entries() {
        if key.starts_with(APP_ARMOR_ANNOTATION) {
            let profile = value.text();
            if !matches!(profile, "" | "runtime/default") && !profile.starts_with("localhost/") {
                review.deny_value(Check::AppArmorProfile, value, profile);
            }
        }
    }
    let context = spec.security_context();
    for sysctl in context.get("sysctls").items() {
        let name = sysctl.get("name").text();
        if !(SAFE_SYSCTLS.iter()).any(|&(safe, minor)| safe == name && review.since(minor)) {
            review.deny_value(Check::Sysctls, sysctl.field(&["name"]), name);
        }
    }
    check_security_context(review, *context);
}

pub(crate) fn check_container(review: &mut Review<'_>, container: Container<'_>) {
    for port in container.ports() {
        if port.host_port().is_some_and(|number| number != 0) {
            let host_port = port.get("hostPort");
            review.deny_value(Check::HostPorts, host_port, host_port.raw());
        }
    }
    if review.since(34) {
        check_handler_hosts(review, container);
    }
    let context = container.security_context();
    if !context.is_set() {
        return;
    }
    forbid_true(review, Check::Privileged, context.get("privileged"));
    for added in context.capabilities().get("add").items() {
        if review.linux_controls && !DEFAULT_CAPABILITIES.contains(&added.text()) {
            review.deny_value(Check::CapabilitiesBaseline, added, added.text());
        }
    }
    if !review.in_user_namespace {
        check_proc_mount(review, Check::ProcMount, *context);
    }
    check_security_context(review, *context);
}

pub(crate) fn check_proc_mount(review: &mut Review<'_>, check: Check, context: Json<'_>) {
    let mount = context.get("procMount");
    if mount.as_str().is_some_and(|mount| mount != "Default") {
        review.deny_value(check, mount, mount.text());
    }
}

/// What a Pod and a container can both set.
fn check_security_context(review: &mut Review<'_>, context: Json<'_>) {
    let host_process = context.at(&["windowsOptions", "hostProcess"]);
    forbid_true(review, Check::WindowsHostProcess, host_process);
    check_profile(
        review,
        Check::AppArmorProfile,
        context.get("appArmorProfile"),
    );
    if review.linux_controls {
        check_profile(
            review,
            Check::SeccompBaseline,
            context.get("seccompProfile"),
        );
    }
    let se_linux = context.get("seLinuxOptions");
    for key in ["type", "user", "role"] {
        let option = se_linux.get(key);
        let allowed = match (key, option.text()) {
            (_, "") | ("type", "container_t" | "container_init_t" | "container_kvm_t") => true,
            ("type", "container_engine_t") => review.since(31),
            _ => false,
        };
        if !allowed {
            review.deny_value(Check::SeLinuxOptions, option, option.text());
        }
    }
}

fn check_profile(review: &mut Review<'_>, check: Check, profile: Json<'_>) {
    let profile_type = profile.get("type").text();
    if profile.is_set() && !matches!(profile_type, "RuntimeDefault" | "Localhost") {
        review.deny_value(check, profile.field(&["type"]), profile_type);
    }
}

fn check_handler_hosts(review: &mut Review<'_>, container: Container<'_>) {
    let lifecycle = container.lifecycle();
    let handlers = [
        container.liveness_probe(),
        container.readiness_probe(),
        container.startup_probe(),
        lifecycle.get("postStart"),
        lifecycle.get("preStop"),
    ];
    for handler in handlers.into_iter().filter(|handler| handler.is_set()) {
        for action in ["httpGet", "tcpSocket"] {
            let host = handler.at(&[action, "host"]);
            if !host.text().is_empty() {
                review.deny_value(Check::HostProbes, host, host.text());
            }
        }
    }
}

fn forbid_true(review: &mut Review<'_>, check: Check, value: Json<'_>) {
    if value.as_bool() == Some(true) {
        review.deny(check, value, "must not be true");
    }
}
