//! `builtin://risky-rbac`: roles and bindings that lead to control of the cluster.

mod risks;

use schemars::JsonSchema;
use serde::Deserialize;
use wasmgate_sdk::{Glob, Json, Policy, Request, Result, Verdict};

use crate::risks::Check;

wasmgate_sdk::policy!(Settings);

/// They maintain Kubernetes' own roles, and an API server that is refused this does not start.
const CONTROL_PLANE: [&str; 3] = [
    "system:apiserver",
    "system:kube-controller-manager",
    "system:serviceaccount:kube-system:clusterrole-aggregation-controller",
];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    /// Checks to leave out.
    exempt_checks: Vec<Check>,
    /// Requests from these users are admitted. `*` stands for any text.
    exempt_users: Vec<Glob>,
    /// Requests from members of these groups are admitted.
    exempt_groups: Vec<Glob>,
    /// Roles and bindings with these names are admitted, such as `system:*`.
    exempt_names: Vec<Glob>,
}

impl Policy for Settings {
    fn validate(&self, request: &Request<'_>, verdict: &mut Verdict) -> Result<()> {
        if request.kind().group() != "rbac.authorization.k8s.io" || self.exempts(request) {
            return Ok(());
        }
        let Some(object) = request.written_object() else {
            return Ok(());
        };
        let old = request.old_object();
        let mut deny = |field: Json<'_>, check: Check, reason: &str| {
            if !self.exempt_checks.contains(&check) {
                verdict.deny(field, [reason, " (", check.name(), ")"].concat());
            }
        };
        for rule in added(object, old, "rules", |rule| {
            risks::of_rule(rule).next().is_some()
        }) {
            for (check, reason) in risks::of_rule(rule) {
                deny(rule, check, reason);
            }
        }
        // Kubernetes fills such a role with whatever the selected roles hold, now or later.
        let (aggregation, held) = (object.get("aggregationRule"), old.get("aggregationRule"));
        for selector in added(aggregation, held, "clusterRoleSelectors", |_| true) {
            deny(
                selector,
                Check::Escalation,
                "takes over the rules of other roles",
            );
        }
        let role = object.get("roleRef");
        if risks::is_cluster_admin(role)
            && added(object, old, "subjects", |_| true).next().is_some()
        {
            deny(role, Check::ClusterAdmin, "grants cluster-admin");
        }
        for subject in added(object, old, "subjects", risks::is_everyone) {
            let reason = ["grants a role to ", subject.get("name").text()].concat();
            deny(subject, Check::Everyone, &reason);
        }
        Ok(())
    }
}

impl Settings {
    fn exempts(&self, request: &Request<'_>) -> bool {
        let any = |patterns: &[Glob], text| patterns.iter().any(|pattern| pattern.matches(text));
        let user = request.user();
        CONTROL_PLANE.contains(&user.username())
            || any(&self.exempt_users, user.username())
            || user.groups().any(|group| any(&self.exempt_groups, group))
            || any(&self.exempt_names, request.name())
    }
}

/// The items of the list `key` that are `of_note` and that the old object does not have.
fn added<'a>(
    new: Json<'a>,
    old: Json<'a>,
    key: &str,
    of_note: fn(Json<'_>) -> bool,
) -> impl Iterator<Item = Json<'a>> {
    let held = old.get(key).items();
    // Equal text is the usual case, and far cheaper to find than an equal value.
    let is_held = move |item: Json<'a>| {
        held.clone().any(|held| held.raw() == item.raw()) || held.clone().any(|held| held == item)
    };
    (new.get(key).items()).filter(move |item| of_note(*item) && !is_held(*item))
}
