//! The policies that are measured, and their settings.

use std::path::Path;

use anyhow::{Context, Result};
use bytes::Bytes;
use serde_json::{Value, json};
use wasmgate_policy::metadata::Metadata;

use crate::Bench;

pub(crate) const POD_SECURITY: &str = "pod-security";

/// Somebody else's module, as an entry of `policies.yml`.
pub(crate) struct Official {
    pub(crate) name: String,
    pub(crate) entry: Value,
    pub(crate) is_mutating: bool,
}

/// Ten official policies by their title, with settings that admit an ordinary Pod after looking
/// at all of it.
fn ten() -> [(&'static str, Value); 10] {
    let rule = |rule| json!({"rule": rule});
    let user = json!({"run_as_user": rule("RunAsAny"), "run_as_group": rule("RunAsAny"), "supplemental_groups": rule("RunAsAny")});
    [
        ("user-group-psp", user),
        (
            "trusted-repos",
            json!({"registries": {"reject": ["registry.invalid"]}}),
        ),
        ("pod-privileged", json!({})),
        (
            "host-namespaces-psp",
            json!({"allow_host_ipc": false, "allow_host_network": false, "allow_host_pid": false, "allow_host_ports": []}),
        ),
        (
            "capabilities-psp",
            json!({"allowed_capabilities": ["CHOWN"]}),
        ),
        (
            "allow-privilege-escalation-psp",
            json!({"default_allow_privilege_escalation": true}),
        ),
        (
            "psp-apparmor",
            json!({"allowed_profiles": ["runtime/default"]}),
        ),
        ("selinux-psp", rule("RunAsAny")),
        (
            "allowed-proc-mount-types-psp",
            json!({"allow_unmasked_proc_mount_type": false}),
        ),
        ("share-pid-namespace", json!({})),
    ]
}

/// Those of the ten that are in `folder`, whatever their files are called, and its other modules.
/// The settings of one of those are in a `.json` file of the same name.
pub(crate) fn find(folder: &Path) -> Result<(Vec<Official>, Vec<Official>)> {
    let (mut official, mut others) = (Vec::new(), Vec::new());
    for file in folder
        .read_dir()
        .with_context(|| folder.display().to_string())?
    {
        let path = file?.path().canonicalize()?;
        if path.extension().is_none_or(|ending| ending != "wasm") {
            continue;
        }
        let metadata = Metadata::from_module(&std::fs::read(&path)?)?;
        let metadata = metadata.with_context(|| format!("{} is not annotated", path.display()))?;
        let title = metadata.annotation("io.kubewarden.policy.title");
        let name = title.unwrap_or("untitled").trim_end_matches("-policy");
        let (list, settings) = match ten().into_iter().find(|it| it.0 == name) {
            Some((_, settings)) => (&mut official, settings),
            None => {
                let text = std::fs::read(path.with_extension("json")).unwrap_or("{}".into());
                (&mut others, serde_json::from_slice(&text)?)
            }
        };
        list.push(Official {
            name: name.to_owned(),
            entry: json!({"module": format!("file://{}", path.display()), "settings": settings}),
            is_mutating: metadata.mutating,
        });
    }
    for list in [&mut official, &mut others] {
        list.sort_by(|a, b| a.name.cmp(&b.name));
    }
    Ok((official, others))
}

pub(crate) fn file_of(official: &[Official]) -> Value {
    Value::Object(
        official
            .iter()
            .map(|policy| (policy.name.clone(), policy.entry.clone()))
            .collect(),
    )
}

pub(crate) fn pod_security() -> Value {
    json!({"module": "builtin://pod-security", "settings": {"level": "restricted"}})
}

/// The benchmark's review, with its first container privileged or not.
pub(crate) fn review(bench: &Bench, privileged: bool) -> Result<Bytes> {
    let mut review: Value = serde_json::from_slice(&bench.request)?;
    review["request"]["object"]["spec"]["containers"][0]["securityContext"]["privileged"] =
        privileged.into();
    Ok(serde_json::to_vec(&review)?.into())
}
