//! What is closed to a namespaced policy, whoever wrote it and whatever its rules name.

use std::sync::LazyLock;

use wasmgate_cel::Program;

use super::exemptions::{OWN_GROUPS, REPORT_GROUPS, REVIEW_GROUPS};
use super::{Condition, Matcher, Owner, Resource, Rule};

/// Some requests that no namespaced policy sees.
pub(super) struct Closed {
    /// For the policy's author.
    what: &'static str,
    rule: Rule,
    only_if_mutating: bool,
    /// Narrows the rule to the requests for whose objects this CEL expression holds.
    objects: Option<&'static str>,
}

static CLOSED: LazyLock<Vec<Closed>> = LazyLock::new(|| {
    let owned = |words: &[&str]| Vec::from_iter(words.iter().map(|word| (*word).to_owned()));
    let closed = |what, groups: &[&str], resources: &[&str], operations: &[&str]| Closed {
        what,
        rule: Rule {
            api_groups: owned(groups),
            resources: owned(resources),
            operations: owned(operations),
            ..Rule::everything()
        },
        only_if_mutating: false,
        objects: None,
    };
    let (core, rbac, any) = (&[""], &["rbac.authorization.k8s.io"], &["*"]);
    let roles = &["roles", "rolebindings"];
    let own = &[
        "admissionpolicies/*",
        "admissionpolicygroups/*",
        "policyexceptions/*",
    ];
    let kyvernos = &[
        "namespacedvalidatingpolicies/*",
        "namespacedmutatingpolicies/*",
        "namespacedimagevalidatingpolicies/*",
        "policyexceptions/*",
    ];
    let reports = &["reports/*", "policyreports/*"];
    let reviews = &["localsubjectaccessreviews"];
    let limits = &["resourcequotas/*", "limitranges"];
    vec![
        // RBAC checks the mutated object against the requester, who may be an admin.
        Closed {
            only_if_mutating: true,
            ..closed("new Roles and RoleBindings", rbac, roles, &["CREATE"])
        },
        closed(
            "changes to Roles and RoleBindings",
            rbac,
            roles,
            &["UPDATE", "DELETE"],
        ),
        closed(
            "deletions of ServiceAccounts",
            core,
            &["serviceaccounts"],
            &["DELETE"],
        ),
        closed("ResourceQuotas and LimitRanges", core, limits, any),
        closed("token requests", core, &["serviceaccounts/token"], any),
        Closed {
            objects: Some(
                "[object, oldObject].exists(o, o != null && has(o.type) && o.type == 'kubernetes.io/service-account-token')",
            ),
            ..closed(
                "Secrets that hold a service account's token",
                core,
                &["secrets"],
                any,
            )
        },
        // A drain needs all of these, up to the removal of a Job's finalizer.
        closed(
            "evictions and the status of Pods",
            core,
            &["pods/eviction", "pods/status"],
            any,
        ),
        closed("deletions of Pods", core, &["pods"], &["DELETE"]),
        Closed {
            objects: Some("oldObject != null && has(oldObject.metadata.deletionTimestamp)"),
            ..closed("updates of terminating Pods", core, &["pods"], &["UPDATE"])
        },
        closed("policies and exceptions", &OWN_GROUPS, own, any),
        closed(
            "Kyverno's policies and exceptions",
            &["policies.kyverno.io"],
            kyvernos,
            any,
        ),
        closed("audit reports", &REPORT_GROUPS, reports, any),
        closed("access reviews", &REVIEW_GROUPS, reviews, any),
    ]
});

impl Closed {
    /// A CEL expression that is false for these requests.
    pub(super) fn clause(&self) -> String {
        let objects = self.objects.unwrap_or("true");
        format!("!({} && {objects})", self.rule.expression())
    }
}

impl Condition {
    /// Whether it may ask the API server what somebody is allowed to do.
    pub fn may_ask_authorizer(&self) -> bool {
        // Renamed, a field or a string still compiles, and the variable does not.
        let renamed = || self.expression.replace("authorizer", "authorizer_");
        self.expression.contains("authorizer") && Program::condition(&renamed()).is_err()
    }
}

impl Matcher {
    /// What the rules of a namespaced policy cover and it does not see, in words.
    pub fn lost_reach(&self) -> Vec<&'static str> {
        self.closed().map(|closed| closed.what).collect()
    }

    /// Whether this is a namespaced policy that sees no such request, whatever the object.
    pub fn is_closed(&self, resource: Resource<'_>, operation: &str) -> bool {
        (self.may_be_closed())
            .any(|closed| closed.objects.is_none() && closed.rule.covers(resource, operation))
    }

    /// Its own match conditions, and those that close some objects to it.
    pub fn all_conditions(&self) -> impl Iterator<Item = &Condition> {
        static OF_OBJECTS: LazyLock<Condition> = LazyLock::new(|| {
            let narrowed = CLOSED.iter().filter(|closed| closed.objects.is_some());
            Condition {
                name: "wasmgate.dev/closed".to_owned(),
                expression: Vec::from_iter(narrowed.map(Closed::clause)).join(" && "),
            }
        });
        let is_needed = self.closed().any(|closed| closed.objects.is_some());
        (self.conditions.iter()).chain(is_needed.then(|| &*OF_OBJECTS))
    }

    /// What is closed to it, among what its rules cover.
    pub(super) fn closed(&self) -> impl Iterator<Item = &'static Closed> {
        (self.may_be_closed())
            .filter(|closed| self.rules.iter().any(|rule| rule.overlaps(&closed.rule)))
    }

    fn may_be_closed(&self) -> impl Iterator<Item = &'static Closed> {
        let all: &[Closed] = match self.owner {
            Owner::NamespacedPolicy(_) => &CLOSED,
            Owner::ClusterPolicy | Owner::Kubernetes => &[],
        };
        (all.iter()).filter(|closed| self.mutating || !closed.only_if_mutating)
    }
}
