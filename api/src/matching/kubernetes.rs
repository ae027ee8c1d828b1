//! Conversions from policies and from Kubernetes' own types.

use k8s_openapi::api::admissionregistration::v1::{MatchCondition, RuleWithOperations};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::{Condition, Matcher, Operator, Owner, Requirement, Rule, Scope, Selector};
use crate::crd::Hook;

impl From<Hook> for Matcher {
    fn from(hook: Hook) -> Self {
        Self {
            owner: hook
                .namespace
                .map_or(Owner::ClusterPolicy, Owner::NamespacedPolicy),
            rules: hook.rules,
            exclude_rules: Vec::new(),
            match_policy: hook.match_policy,
            namespace_selector: hook.namespace_selector,
            object_selector: hook.object_selector,
            conditions: hook.match_conditions,
        }
    }
}

impl From<&RuleWithOperations> for Rule {
    fn from(rule: &RuleWithOperations) -> Self {
        Self {
            api_groups: rule.api_groups.clone().unwrap_or_default(),
            api_versions: rule.api_versions.clone().unwrap_or_default(),
            resources: rule.resources.clone().unwrap_or_default(),
            operations: rule.operations.clone().unwrap_or_default(),
            scope: match rule.scope.as_deref() {
                Some("Cluster") => Scope::Cluster,
                Some("Namespaced") => Scope::Namespaced,
                _ => Scope::All,
            },
            resource_names: Vec::new(),
        }
    }
}

impl From<&LabelSelector> for Selector {
    fn from(selector: &LabelSelector) -> Self {
        let terms = selector.match_expressions.iter().flatten().map(|term| {
            let values = term.values.clone().unwrap_or_default();
            let (operator, values) = match term.operator.as_str() {
                "In" => (Operator::In, values),
                "NotIn" => (Operator::NotIn, values),
                "Exists" => (Operator::Exists, values),
                "DoesNotExist" => (Operator::DoesNotExist, values),
                // The API server refuses such a hook, so the policy sees nothing.
                _ => (Operator::In, Vec::new()),
            };
            Requirement {
                key: term.key.clone(),
                operator,
                values,
            }
        });
        Self {
            match_labels: selector.match_labels.clone().unwrap_or_default(),
            match_expressions: terms.collect(),
        }
    }
}

impl From<&MatchCondition> for Condition {
    fn from(condition: &MatchCondition) -> Self {
        Self {
            name: condition.name.clone(),
            expression: condition.expression.clone(),
        }
    }
}

impl From<Condition> for MatchCondition {
    fn from(Condition { name, expression }: Condition) -> Self {
        Self { name, expression }
    }
}
