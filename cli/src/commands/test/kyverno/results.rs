//! Compares what the policies do with one of a test's `results`.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use wasmgate_dialects::{PolicyFiles, kyverno};
use wasmgate_engine::{Admission, Chain, Defaults};
use wasmgate_kubernetes::manifests::{Manifest, Manifests, Origin};
use wasmgate_kubernetes::matching::Miss;
use wasmgate_kubernetes::object::{meta, namespace_of};
use wasmgate_kubernetes::review::Draft;
use wasmgate_policy::{Decision, Policy};
use wasmgate_report::junit::Case;

use super::format::{Expected, Outcome, Values};
use crate::commands::test::format::Operation;
use crate::commands::test::{Findings, differences};

pub(super) struct Runner<'a> {
    pub(super) chain: Chain,
    pub(super) files: PolicyFiles,
    pub(super) resources: Vec<Manifest>,
    pub(super) values: Values,
    pub(super) user: Value,
    pub(super) folder: &'a Path,
}

impl Runner<'_> {
    /// A case for each resource that is named.
    pub(super) async fn check(
        &self,
        expected: &Expected,
        origin: &Origin,
        filter: &str,
    ) -> Vec<Case> {
        let patched = Manifests::read(&Vec::from_iter(
            expected
                .patched_resources
                .iter()
                .map(|it| self.folder.join(it)),
        ));
        let mut cases = Vec::new();
        for (resource, named) in self.named(expected) {
            let rule = expected.rule.iter().map(|it| format!("/{it}"));
            let name = format!(
                "{}{}: {resource}: {}",
                expected.policy,
                String::from_iter(rule),
                expected.result
            );
            if name.contains(filter) {
                cases.push(Findings::case(
                    name,
                    self.check_each(expected, &named, &patched).await,
                    origin,
                ));
            }
        }
        cases
    }

    /// Each resource as it is named, with the objects that have that name.
    fn named(&self, expected: &Expected) -> Vec<(String, Vec<&Manifest>)> {
        let short = expected
            .resources
            .iter()
            .map(|it| (&*expected.kind, it.split_once('/').unwrap_or(("", it))));
        let long = expected
            .resource_specs
            .iter()
            .map(|it| (&*it.kind, (&*it.namespace, &*it.name)));
        let mut named = Vec::from_iter(short.chain(long));
        if named.is_empty() {
            let all = self.resources.iter().map(Manifest::identity);
            named.extend(all.map(|[_, kind, namespace, name]| (kind, (namespace, name))));
        }
        let find = |(kind, (namespace, name)): (&str, (&str, &str))| {
            let is_named = |it: &&Manifest| match it.identity() {
                [.., "", own] => own == name && ["", "default"].contains(&namespace),
                [.., within, own] => own == name && ["", within].contains(&namespace),
            };
            let mut found = Vec::from_iter(self.resources.iter().filter(is_named));
            // Kyverno does not look at the kind, so published tests often have a wrong one.
            if found.iter().any(|it| it.type_of().1 == kind) {
                found.retain(|it| it.type_of().1 == kind);
            }
            let kind = found.first().map_or(kind, |it| it.type_of().1);
            (
                format!(
                    "{kind} {}",
                    format!("{namespace}/{name}").trim_start_matches('/')
                ),
                found,
            )
        };
        named.into_iter().map(find).collect()
    }

    async fn check_each(
        &self,
        expected: &Expected,
        named: &[&Manifest],
        patched: &Manifests,
    ) -> Result<Findings> {
        expected.slip().map_or(Ok(()), |slip| bail!(slip))?;
        let own = self.policies(expected)?;
        ensure!(!named.is_empty(), "no such object is among the resources");
        patched.problems.first().cloned().map_or(Ok(()), Err)?;
        let mut findings = Findings::default();
        for manifest in named {
            let (named, kind) = (&expected.kind, manifest.type_of().1);
            if !named.is_empty() && named != kind && !expected.resources.is_empty() {
                findings
                    .warnings
                    .push(format!("it is a {kind}, and no {named}"));
            }
            let admission = self.admit(expected, self.placed(manifest)).await?;
            findings
                .warnings
                .extend(self.chain.hazards(&admission, Defaults::AsWritten).await);
            self.compare_outcome(expected.result, &own, &admission, &mut findings)?;
            if expected.patched_resources.is_some() {
                self.compare_object(&admission.request.0["object"], patched, &mut findings);
            }
        }
        Ok(findings)
    }

    /// The indices of those that the result is about.
    fn policies(&self, Expected { policy, rule, .. }: &Expected) -> Result<Vec<usize>> {
        let name = policy.rsplit('/').next().unwrap_or_default();
        let rules = self
            .files
            .sources()
            .filter(|it| meta(it, "name") == name)
            .flat_map(kyverno::rules_by_id);
        let rules = Vec::from_iter(rules);
        let is_the_rule = |own: &str, rule: &str| {
            ["", "autogen-", "autogen-cronjob-"]
                .iter()
                .any(|it| rule.strip_prefix(it) == Some(own))
        };
        let is_meant = |it: &Policy| {
            let is_other_rule = |rule| {
                rules
                    .iter()
                    .any(|(id, own)| *id == it.id && !is_the_rule(own, rule))
            };
            let names = |source: &wasmgate_policy::Source| {
                source.name == *policy || format!("{}/{}", source.namespace, source.name) == *policy
            };
            it.sources.iter().any(names) && !rule.as_deref().is_some_and(is_other_rule)
        };
        let own = Vec::from_iter(
            (0..self.chain.policies.len()).filter(|it| is_meant(&self.chain.policies[*it].policy)),
        );
        ensure!(
            !own.is_empty(),
            "no such policy or rule is among the policies"
        );
        Ok(own)
    }

    /// The object, with a namespace if its kind has one.
    fn placed(&self, manifest: &Manifest) -> Value {
        let mut object = manifest.object();
        if self.chain.surroundings.kinds.of(&object).namespaced {
            object["metadata"]["namespace"] = namespace_of(&object, "default").into();
        }
        object
    }

    async fn admit(&self, expected: &Expected, object: Value) -> Result<Admission> {
        let operation = expected.operation.or(self
            .values
            .operation(&expected.policy, meta(&object, "name")));
        let (operation, resource) = (
            operation.unwrap_or(Operation::Create),
            self.chain.surroundings.kinds.of(&object),
        );
        let namespace = meta(&object, "namespace").to_owned();
        let objects = match operation {
            Operation::Update => [object.clone(), object],
            Operation::Delete => [Value::Null, object],
            Operation::Create | Operation::Connect => [object, Value::Null],
        };
        let draft = Draft::new(
            &resource,
            operation.as_str(),
            &namespace,
            &self.user,
            objects,
        );
        let all = Vec::from_iter(0..self.chain.policies.len());
        Ok(self.chain.admit(draft, Defaults::AsWritten, &all).await?)
    }

    fn compare_outcome(
        &self,
        expected: Outcome,
        own: &[usize],
        admission: &Admission,
        findings: &mut Findings,
    ) -> Result<()> {
        let mut outcomes = Vec::new();
        for index in own {
            outcomes.push(match admission.decisions.get(index) {
                Some(Decision::Undecided(missing)) => {
                    bail!("it is undecided: {}", missing.explain("`context`"))
                }
                Some(Decision::Failed(failure)) => (Outcome::Error, failure.message.clone()),
                Some(Decision::Denied(denial)) => (
                    match denial.doubt {
                        Some(_) => Outcome::Error,
                        None => Outcome::Fail,
                    },
                    self.chain.policies[*index]
                        .policy
                        .enforcement
                        .explain(denial.answer.clone()),
                ),
                Some(Decision::Allowed(_)) => (Outcome::Pass, "the policy admits it".into()),
                Some(excepted) => (
                    Outcome::Skip,
                    format!(
                        "exception {} covers it",
                        excepted.exception().unwrap_or_default()
                    ),
                ),
                None => (
                    Outcome::Skip,
                    admission
                        .misses
                        .get(index)
                        .map(Miss::to_string)
                        .unwrap_or_default(),
                ),
            });
        }
        let (actual, why) = outcomes.into_iter().max().expect("it names a policy");
        let is_unseen = own.iter().all(|index| {
            admission
                .misses
                .get(index)
                .is_some_and(|it| !matches!(it, Miss::Conditions | Miss::Condition(_)))
        });
        // For the older kinds, Kyverno counts an error as a failure.
        let is_legacy = self.chain.policies[own[0]]
            .policy
            .sources
            .iter()
            .any(|it| kyverno::is_legacy("kyverno.io/v1", &it.kind));
        match expected {
            _ if expected == actual => {}
            // Kyverno accepts any result for such an object. An expected failure would then test nothing.
            Outcome::Pass if is_unseen => findings
                .warnings
                .push(format!("the policy does not see it: {why}")),
            Outcome::Fail if actual == Outcome::Error && is_legacy => findings
                .warnings
                .push(format!("it fails by an error: {why}")),
            _ => findings
                .unmet
                .push(format!("expected {expected}, but it is {actual}: {why}")),
        }
        Ok(())
    }

    fn compare_object(&self, actual: &Value, patched: &Manifests, findings: &mut Findings) {
        let identity = |it: &Value| {
            json!([
                it["kind"],
                it["metadata"]["name"],
                it["metadata"]["namespace"]
            ])
        };
        let Some(wanted) = patched
            .objects
            .iter()
            .map(|it| self.placed(it))
            .find(|it| identity(it) == identity(actual))
        else {
            return findings
                .warnings
                .push("patchedResources does not have it, so the object is not compared".into());
        };
        let lines =
            differences::from_whole(&kyverno::pruned(wanted), &kyverno::pruned(actual.clone()));
        if !lines.is_empty() {
            findings.unmet.push(format!(
                "the object differs (- expected, + actual):\n{}",
                lines.join("\n")
            ));
        }
    }
}
