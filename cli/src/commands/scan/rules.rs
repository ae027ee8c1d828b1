//! What a scan judges by, whether that comes from files or from the cluster.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use wasmgate_builtins::authoring::{MODULE_FILE, is_outdated};
use wasmgate_dialects::PolicyFiles;
use wasmgate_engine::Chain;
use wasmgate_kubernetes::manifests::Origin;
use wasmgate_kubernetes::manifests::files::Problem;
use wasmgate_kubernetes::matching::{NAMESPACE_NAME_LABEL, Operator, Requirement};
use wasmgate_policy::Policy;
use wasmgate_policy::address::Location;
use wasmgate_policy::exception::Exception;
use wasmgate_policy::verdict::Enforcer;
use wasmgate_report::scan::{Applied, Report};

use crate::commands::builtins;
use crate::offline::{is_recommended, protect};

#[derive(Default)]
pub(super) struct Rules {
    pub(super) policies: Vec<Policy>,
    /// One for each policy, if they are from files.
    pub(super) origins: Vec<Origin>,
    pub(super) exceptions: Vec<Arc<Exception>>,
    /// What else those files have.
    pub(super) files: PolicyFiles,
    pub(super) exempt_namespaces: BTreeSet<String>,
    /// The one that Wasmgate runs in, if that is known.
    pub(super) own_namespace: Option<String>,
}

impl Rules {
    pub(super) fn from_files(mut files: PolicyFiles, report: &mut Report) -> Result<Self> {
        (report.problems).extend(files.problems.drain(..).chain(files.refusals.drain(..)));
        report.notes.append(&mut files.notes);
        let (policies, origins): (Vec<_>, Vec<_>) = files.policies.drain(..).unzip();
        ensure!(
            !policies.is_empty(),
            "-p gives no policy to check with; --recommended adds the recommended ones"
        );
        report.problems.extend(outdated_modules(&policies));
        Ok(Self {
            policies,
            origins,
            exceptions: std::mem::take(&mut files.exceptions),
            files,
            ..Self::default()
        })
    }

    /// Keeps Wasmgate's namespace from the policies that do not ask to see it.
    pub(super) fn spare(&mut self, own_namespace: &str) {
        let is_kept_out = |it: &&mut Policy| {
            it.enforcement.enforcer == Enforcer::Wasmgate && !it.webhook.sees_own_namespace
        };
        for policy in self.policies.iter_mut().filter(is_kept_out) {
            (policy.matching.matcher.namespace_selector.match_expressions).push(Requirement {
                key: NAMESPACE_NAME_LABEL.to_owned(),
                operator: Operator::NotIn,
                values: vec![own_namespace.to_owned()],
            });
        }
        self.own_namespace = Some(own_namespace.to_owned());
    }

    /// Moves the policy that is meant by `NAME`, `NAMESPACE/NAME` or an id to `protect`.
    pub(super) fn protect(&mut self, name: &str) -> Result<()> {
        let ids = wasmgate_dialects::ids_named(name);
        // A report gives the bare name, also of a namespaced policy or of another dialect's.
        let by_id = self.policies.iter().any(|policy| ids.contains(&policy.id));
        let is_meant = |policy: &Policy| match by_id {
            true => ids.contains(&policy.id),
            false => policy.name == name,
        };
        ensure!(
            self.policies.iter().any(is_meant),
            "--protect: there is no policy {name:?}"
        );
        (self.policies.iter_mut().filter(|it| is_meant(it))).for_each(protect);
        Ok(())
    }

    /// Puts the chain's policies on the report's list unless they are there, and gives the index of
    /// each. A policy's bindings share one.
    pub(super) fn list(&self, chain: &Chain, listed: &mut Vec<Applied>) -> Vec<usize> {
        let ids = self.policies.iter().map(|policy| &policy.id);
        let origins = HashMap::<_, _>::from_iter(ids.zip(&self.origins));
        let mut known =
            HashMap::<_, _>::from_iter(listed.iter().map(|it| it.identity.clone()).zip(0..));
        let indices = chain.policies.iter().map(|runnable| {
            let (policy, origin) = (&runnable.policy, origins.get(&runnable.policy.id));
            let kind = policy.sources.last().map_or("", |source| &source.kind);
            let slash = policy
                .namespace()
                .map(|it| format!("{it}/"))
                .unwrap_or_default();
            let identity = format!("{kind} {slash}{}", policy.name);
            *known.entry(identity).or_insert_with_key(|identity| {
                let modules = policy.program.modules();
                let builtin = modules
                    .first()
                    .and_then(|(_, spec)| builtins::description(&spec.module));
                let place = origin.map(|origin| origin.place(&[]));
                listed.push(Applied {
                    name: policy.name.clone(),
                    identity: identity.clone(),
                    description: builtin.filter(|_| modules.len() == 1),
                    place: place.filter(|place| Path::new(&*place.file).is_file()),
                    is_idle: policy.is_idle(),
                    is_recommended: origin.is_some_and(|origin| is_recommended(origin)),
                });
                listed.len() - 1
            })
        });
        indices.collect()
    }
}

/// A problem for each local module whose sources have changed since it was built.
fn outdated_modules(policies: &[Policy]) -> impl Iterator<Item = Problem> {
    let modules = policies.iter().flat_map(|policy| policy.program.modules());
    let files = modules.filter_map(|(_, spec)| match spec.module.parse() {
        Ok(Location::File(path)) if path.ends_with(MODULE_FILE) => Some(path),
        _ => None,
    });
    let outdated = BTreeSet::from_iter(files)
        .into_iter()
        .filter(|it| it.parent().and_then(is_outdated) == Some(true));
    outdated.map(|it| {
        Problem::of_file(
            &it,
            "its sources have changed; run `wasmgate build` in its folder",
        )
    })
}
