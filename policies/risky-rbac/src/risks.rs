//! Which permissions and subjects are dangerous.

use schemars::JsonSchema;
use serde::Deserialize;
use wasmgate_sdk::Json;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Check {
    Wildcards,
    Escalation,
    Secrets,
    PodAccess,
    NodeProxy,
    Credentials,
    Admission,
    ClusterAdmin,
    Everyone,
}

impl Check {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Wildcards => "wildcards",
            Self::Escalation => "escalation",
            Self::Secrets => "secrets",
            Self::PodAccess => "podAccess",
            Self::NodeProxy => "nodeProxy",
            Self::Credentials => "credentials",
            Self::Admission => "admission",
            Self::ClusterAdmin => "clusterAdmin",
            Self::Everyone => "everyone",
        }
    }
}

struct Risk {
    check: Check,
    groups: &'static [&'static str],
    resources: &'static [&'static str],
    verbs: &'static [&'static str],
    /// Limiting the rule to named objects makes it acceptable.
    safe_by_name: bool,
    reason: &'static str,
}

const WRITE: &[&str] = &["create", "update", "patch", "delete", "deletecollection"];

const RISKS: [Risk; 9] = [
    Risk {
        check: Check::Escalation,
        groups: &["rbac.authorization.k8s.io"],
        resources: &["roles", "clusterroles"],
        verbs: &["escalate", "bind"],
        safe_by_name: false,
        reason: "lets its holder grant permissions that they lack",
    },
    Risk {
        check: Check::Escalation,
        groups: &["", "authentication.k8s.io"],
        resources: &["users", "groups", "serviceaccounts", "uids"],
        verbs: &["impersonate"],
        safe_by_name: false,
        reason: "lets its holder act as someone else",
    },
    Risk {
        check: Check::Secrets,
        groups: &[""],
        resources: &["secrets"],
        verbs: &["get", "list", "watch"],
        safe_by_name: true,
        reason: "reads every Secret",
    },
    Risk {
        check: Check::PodAccess,
        groups: &[""],
        resources: &["pods/exec", "pods/attach", "pods/portforward"],
        // A WebSocket is opened with `get`.
        verbs: &["create", "get"],
        safe_by_name: false,
        reason: "reaches inside running Pods",
    },
    Risk {
        check: Check::PodAccess,
        groups: &[""],
        resources: &["pods/ephemeralcontainers"],
        verbs: &["update", "patch"],
        safe_by_name: false,
        reason: "adds containers to running Pods",
    },
    Risk {
        check: Check::NodeProxy,
        groups: &[""],
        resources: &["nodes/proxy"],
        verbs: &["get", "create", "update", "patch", "delete"],
        safe_by_name: false,
        reason: "reaches the kubelet's API",
    },
    Risk {
        check: Check::Credentials,
        groups: &[""],
        resources: &["serviceaccounts/token"],
        verbs: &["create"],
        safe_by_name: true,
        reason: "issues tokens for every ServiceAccount",
    },
    Risk {
        check: Check::Credentials,
        groups: &["certificates.k8s.io"],
        resources: &["certificatesigningrequests/approval"],
        verbs: &["update", "patch"],
        safe_by_name: false,
        reason: "approves certificate requests",
    },
    Risk {
        check: Check::Admission,
        groups: &["admissionregistration.k8s.io"],
        resources: &[
            "mutatingwebhookconfigurations",
            "validatingwebhookconfigurations",
            "mutatingadmissionpolicies",
            "mutatingadmissionpolicybindings",
            "validatingadmissionpolicies",
            "validatingadmissionpolicybindings",
        ],
        verbs: WRITE,
        safe_by_name: false,
        reason: "changes admission control",
    },
];

pub(crate) fn of_rule(rule: Json<'_>) -> impl Iterator<Item = (Check, &'static str)> {
    let is_wildcard = |entry: &str| entry == "*" || entry.starts_with("*/");
    let has_wildcard = (["apiGroups", "resources", "verbs"].iter())
        .any(|key| rule.get(key).strings().any(is_wildcard));
    let is_named = rule.get("resourceNames").items().next().is_some();
    let risks = RISKS.iter().filter(move |risk| {
        grants(rule.get("apiGroups"), risk.groups)
            && grants(rule.get("resources"), risk.resources)
            && grants(rule.get("verbs"), risk.verbs)
            && !(risk.safe_by_name && is_named)
    });
    let wildcard = has_wildcard.then_some((Check::Wildcards, "uses a wildcard"));
    wildcard
        .into_iter()
        .chain(risks.map(|risk| (risk.check, risk.reason)))
}

/// Whether a list in a rule covers any of `names`, as the authorizer reads `*` and `*/exec`.
fn grants(list: Json<'_>, names: &[&str]) -> bool {
    list.strings().any(|entry| {
        let suffix = entry
            .strip_prefix('*')
            .filter(|rest| rest.is_empty() || rest.starts_with('/'));
        (names.iter()).any(|name| *name == entry || suffix.is_some_and(|end| name.ends_with(end)))
    })
}

pub(crate) fn is_cluster_admin(role: Json<'_>) -> bool {
    (role.get("kind").text(), role.get("name").text()) == ("ClusterRole", "cluster-admin")
}

pub(crate) fn is_everyone(subject: Json<'_>) -> bool {
    matches!(
        (subject.get("kind").text(), subject.get("name").text()),
        ("User", "system:anonymous")
            | (
                "Group",
                "system:unauthenticated" | "system:authenticated" | "system:serviceaccounts"
            )
    )
}
