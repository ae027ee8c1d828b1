//! Ten policies, and Deployments of which every tenth breaks one of them.

use std::path::Path;

use serde_json::{Value, json};

pub(crate) const POLICIES: usize = 10;
const FILES_PER_FOLDER: usize = 100;

pub(crate) fn policies() -> String {
    let cel = |expression: &str| json!({"validations": [{"expression": expression}]});
    let policies: [_; POLICIES] = [
        ("secure-defaults", json!({})),
        ("pod-security", json!({"level": "baseline"})),
        (
            "allowed-images",
            json!({"registries": {"allow": ["*.example.com"]}}),
        ),
        (
            "container-resources",
            json!({"memory": {"maxLimit": "1Gi"}}),
        ),
        (
            "labels-annotations",
            json!({"labels": {"required": ["team"]}}),
        ),
        ("probes", json!({})),
        ("cel", cel("object.spec.replicas <= 5")),
        (
            "cel",
            cel("object.metadata.name.matches('^[a-z]+-[0-9]+$')"),
        ),
        (
            "cel",
            cel("object.spec.template.spec.containers.all(c, !c.image.endsWith(':latest'))"),
        ),
        ("cel", cel("object.spec.strategy.type == 'RollingUpdate'")),
    ];
    let resources = policies.iter().enumerate().map(|(index, (module, settings))| {
        let policy = json!({
            "apiVersion": "policies.kubewarden.io/v1",
            "kind": "ClusterAdmissionPolicy",
            "metadata": {"name": format!("{module}-{index}")},
            "spec": {
                "module": format!("builtin://{module}"),
                "settings": settings,
                "mutating": index == 0,
                "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"], "operations": ["CREATE"]}],
            },
        });
        policy.to_string()
    });
    resources.collect()
}

pub(crate) fn write_manifests(root: &Path, count: usize) -> std::io::Result<()> {
    for number in 0..count {
        let folder = root.join(format!("team-{}", number / FILES_PER_FOLDER));
        std::fs::create_dir_all(&folder)?;
        let manifest = include_str!("deployment.yaml")
            .replace("NUMBER", &number.to_string())
            .replace("REPLICAS", if number % 10 == 0 { "9" } else { "2" });
        std::fs::write(folder.join(format!("web-{number}.yaml")), manifest)?;
    }
    Ok(())
}

pub(crate) fn expected(result: &Value) -> &'static str {
    let too_many_replicas = result["name"]
        .as_str()
        .is_some_and(|name| name.ends_with('0'));
    if too_many_replicas && result["policy"] == "cel-6" {
        "fail"
    } else {
        "pass"
    }
}
