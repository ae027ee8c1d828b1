//! Runs one test.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use wasmgate_engine::{Chain, Defaults, Engine, Purpose, Setting, patched};
use wasmgate_kubernetes::builtin::TABLE;
use wasmgate_kubernetes::kinds::{ApiResource, Kinds, slip_in_type};
use wasmgate_kubernetes::manifests::{Manifests, Origin};
use wasmgate_kubernetes::object::{namespace_of, type_of};
use wasmgate_kubernetes::review::{Draft, Request};
use wasmgate_kubernetes::text::near_miss;
use wasmgate_kubernetes::{defaults, json};
use wasmgate_policy::Decision;
use wasmgate_policy::capability::ContextResource;
use wasmgate_policy::metadata::PolicyType;

use super::Findings;
use super::expect::Observed;
use super::files::{UnderTest, add_context, only_module, read_object};
use super::format::{Case, Expect, Operation, Suite};
use super::watch::Watch;
use crate::offline::{Loader, unloaded};

/// Of an object that gets `defaults`, so that a test can expect the whole of it.
const CREATION_TIME: &str = "2000-01-01T00:00:00Z";

pub(super) struct Runner<'a> {
    pub(super) loader: &'a Loader,
    pub(super) suite: &'a Suite,
    pub(super) origin: &'a Origin,
    pub(super) under_test: UnderTest,
    pub(super) folder: &'a Path,
    /// Held so that the next test finds the modules compiled.
    pub(super) last_loaded: Option<Chain>,
}

impl Runner<'_> {
    /// An error means that the test could not be run.
    pub(super) fn run(&mut self, case: &Case, origin: &Origin) -> Result<Findings> {
        let expect = case
            .expect
            .as_ref()
            .filter(|expect| **expect != Expect::default());
        let expect = expect.context("the test asserts nothing; give it an `expect`")?;
        let mut context = Manifests::default();
        add_context(&mut context, &self.suite.context, self.origin, self.folder)?;
        add_context(&mut context, &case.context, origin, self.folder)?;

        let UnderTest {
            policies,
            origins,
            beside,
            bare,
            metadata,
            ..
        } = &self.under_test;
        let mut policies = policies.clone();
        if let Some(settings) = &case.settings {
            only_module(&mut policies, "`settings`")?.settings = settings.clone().into();
        }
        if bare.is_some() {
            let kinds = context
                .types()
                .into_iter()
                .map(|(api_version, kind)| ContextResource::new(api_version, kind));
            only_module(&mut policies, "`module`")?
                .context_aware_resources
                .extend(kinds);
        }
        let setting = Setting {
            policies: &policies,
            exceptions: &beside.exceptions,
            beside: &beside.others,
            context: &context,
            namespace: "default",
        };
        let (mut surroundings, given) = setting.among(&[]);
        surroundings.now = CREATION_TIME.into();
        beside
            .slips(&surroundings.kinds)
            .into_iter()
            .next()
            .map_or(Ok(()), Err)?;
        let host = self.loader.host(given);
        let watch = Watch::around(host.clone());
        let (mut chain, mut failures) = (self.loader).chain(
            &policies,
            &beside.exceptions,
            (surroundings, watch.clone()),
            Purpose::Test,
        );
        // What exceptions look up is not the policy's doing.
        chain.engine = Engine::new(host);
        let mut warnings = Vec::new();
        let observed = match failures.pop() {
            Some((_, error))
                if error.invalid_settings
                    && (origins.is_empty()
                        || case.settings.is_some()
                        || expect.settings_error.is_some()) =>
            {
                Observed::InvalidSettings(error.message)
            }
            Some((index, error)) if !origins.is_empty() => {
                bail!(unloaded(&policies[index], origins.get(index), &error))
            }
            Some((_, error)) => bail!("the policy did not load: {error}"),
            None => {
                let observed = match expect.settings_error {
                    Some(_) => Ok(Observed::Loaded),
                    None => self
                        .loader
                        .tokio
                        .block_on(self.observe(&chain, case, &mut warnings)),
                };
                self.last_loaded = Some(chain);
                observed?
            }
        };
        let read = |given| read_object(given, self.folder);
        let mut unmet = expect.unmet(
            &observed,
            &[read(&expect.object)?, read(&expect.object_contains)?],
        );
        let has_mutated =
            matches!(&observed, Observed::Response { response, .. } if response.patch.is_some());
        unmet.extend(
            metadata
                .iter()
                .flat_map(|it| watch.undeclared(it, has_mutated)),
        );
        if !unmet.is_empty() {
            unmet.extend(watch.log_lines().iter().map(|line| format!("log: {line}")));
        }
        Ok(Findings { unmet, warnings })
    }

    async fn observe(
        &self,
        chain: &Chain,
        case: &Case,
        warnings: &mut Vec<String>,
    ) -> Result<Observed> {
        let (mut draft, resource) = self.request(case, &chain.surroundings.kinds)?;
        let Some(policy_type) = self.under_test.bare else {
            let wanted = Vec::from_iter(0..chain.policies.len());
            let defaults = resource
                .as_ref()
                .map_or(Defaults::AsWritten, Defaults::Filled);
            let mut admission = chain.admit(draft, defaults, &wanted).await?;
            *warnings = chain.hazards(&admission, defaults).await;
            let policy = |index: usize| &chain.policies[index].policy;
            if admission.decisions.is_empty() {
                let why = admission
                    .misses
                    .iter()
                    .map(|(at, why)| format!("\n{}: {why}", policy(*at).name));
                return Ok(Observed::Unmatched(why.collect()));
            }
            let decisions = admission
                .decisions
                .into_iter()
                .map(|(index, it)| (policy(index), it));
            let request = admission.request.request()?;
            let object = admission.request.0["object"].take();
            return Observed::of(decisions.collect(), &request, object);
        };
        if let Some(resource) = resource.filter(|_| !self.under_test.mutates) {
            chain
                .surroundings
                .prepare_for_validation(&mut draft, &resource);
        }
        let request = match policy_type {
            PolicyType::Raw if case.request.is_some() => {
                Arc::new(Request::from_raw(draft.0.to_string().as_bytes())?)
            }
            _ => draft.request()?,
        };
        let module = &chain.policies[0];
        let decision = module.decide(&chain.engine, &request, chain.purpose).await;
        let mut object = json::parse(request.subject().unwrap_or("null"))?;
        if let Decision::Allowed(answer) = &decision {
            object = patched(object, answer)?;
        }
        Observed::of(vec![(&module.policy, decision)], &request, object)
    }

    /// Also gives the resource, if the objects have got its defaults.
    fn request(&self, case: &Case, kinds: &Kinds) -> Result<(Draft, Option<ApiResource>)> {
        let read = |given| read_object(given, self.folder);
        let mut objects = [read(&case.object)?, read(&case.old_object)?];
        let given = objects.each_ref().map(|object| !object.is_null());
        if case.request.is_some() {
            ensure!(
                given == [false; 2],
                "give either `request` or objects, not both"
            );
            let whole = read(&case.request)?;
            return Ok((Draft(whole.get("request").unwrap_or(&whole).clone()), None));
        }
        let operation = case.operation.unwrap_or(match given {
            [true, true] => Operation::Update,
            [false, true] => Operation::Delete,
            [_, false] => Operation::Create,
        });
        if let (Operation::Delete, [_, false]) = (operation, given) {
            objects.swap(0, 1);
        }
        let main = objects.iter().find(|object| !object.is_null());
        let main: &Value =
            main.context("the test needs an `object`, an `oldObject` or a `request`")?;
        let (api_version, kind) = type_of(main);
        ensure!(
            !api_version.is_empty() && !kind.is_empty(),
            "the object needs an apiVersion and a kind"
        );
        if let Some((_, cause)) = slip_in_type(api_version, kind) {
            bail!(cause);
        }
        let subresource = case.sub_resource.as_deref().unwrap_or_default();
        let parent = case
            .parent
            .as_ref()
            .map(|it| json!({"apiVersion": it.api_version, "kind": it.kind}));
        let parent = parent.or_else(|| usual_parent(kind).filter(|_| !subresource.is_empty()));
        let addressed = kinds.of(parent.as_ref().unwrap_or(main));
        let known = TABLE
            .served(&addressed)
            .into_iter()
            .flat_map(|it| &it.subresources);
        if let Some(meant) =
            near_miss(subresource, known.map(String::as_str)).filter(|it| *it != subresource)
        {
            bail!("subResource: there is no {subresource:?}; did you mean {meant}?");
        }
        let namespace = case
            .namespace
            .as_deref()
            .unwrap_or(namespace_of(main, "default"))
            .to_owned();
        let (resource, user) = (kinds.of(main), json!(case.user.clone().unwrap_or_default()));
        let wants_defaults = case.defaults.unwrap_or(self.suite.defaults);
        for object in objects
            .iter_mut()
            .filter(|it| wants_defaults && !it.is_null())
        {
            ensure!(
                object["metadata"].is_object(),
                "for `defaults`, the object needs metadata"
            );
            if let Some(misfit) = defaults::receive(object, &resource, kinds, &namespace).first() {
                bail!("the API server would not take the object: {misfit}");
            }
        }
        let mut draft = Draft::new(&addressed, operation.as_str(), &namespace, &user, objects);
        if !subresource.is_empty() {
            draft.set_subresource(subresource);
            let kind = json!({"group": resource.group, "version": resource.version, "kind": resource.kind});
            (draft.0["kind"], draft.0["requestKind"]) = (kind.clone(), kind);
        }
        Ok((draft, wants_defaults.then_some(resource)))
    }
}

/// Whose subresource takes an object of this kind.
fn usual_parent(kind: &str) -> Option<Value> {
    let (api_version, kind) = match kind {
        "Scale" => ("apps/v1", "Deployment"),
        "Eviction" | "Binding" => ("v1", "Pod"),
        "TokenRequest" => ("v1", "ServiceAccount"),
        _ => return None,
    };
    Some(json!({"apiVersion": api_version, "kind": kind}))
}
