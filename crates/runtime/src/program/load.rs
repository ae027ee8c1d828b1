//! From an entry of the configuration to a policy that can answer.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use tokio_util::task::AbortOnDropHandle;
use wasmgate_gatekeeper::{Constraint, rego};
use wasmgate_kubernetes::text;
use wasmgate_policy::capability::Grants;
use wasmgate_policy::config::{Body, Entry, ModuleSpec};
use wasmgate_policy::expression::Expression;
use wasmgate_policy::host::HostError;
use wasmgate_policy::metadata::{ExecutionMode, Metadata, ProtocolVersion};
use wasmgate_shares::Holder;

use super::baseline::Baseline;
use super::configured::{Abi, Configured};
use super::constraint::LoadedConstraint;
use super::group::LoadedGroup;
use super::schedule::Scheduled;
use super::{Loaded, Program, source};
use crate::guest::{Fault, PolicyContext, Setup};
use crate::module::{self, Compiled, Wasm};
use crate::rego::Rego;
use crate::sandbox::{Held, Key, Sandbox, Shared};
use crate::warm::{Rehearsal, StartingPoint};
use crate::{HostCalls, Options, Services, Thread};

const LONGEST_TURN: Duration = Duration::from_secs(5);
/// What a loaded policy takes beside its module: this much, and so many copies of its settings.
const OVERHEAD: usize = 8 << 10;
const COPIES_OF_SETTINGS: usize = 3;

/// Loads policies. Clones share modules, images and the pool.
#[derive(Clone)]
pub struct Runtime(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub(super) sandbox: Arc<Sandbox>,
    pub(super) modules: Shared<Compiled>,
    pub(super) baseline: Baseline,
    points: Shared<StartingPoint>,
}

/// Where a load gets its modules.
#[derive(Clone, Copy)]
enum Supply<'a> {
    Fetched(&'a Services),
    /// The same, for a user who has said that this module is to be run.
    Named(&'a Services),
    InUse(&'a Services),
}

/// What a module is loaded for.
#[derive(Clone, Copy)]
struct Role {
    /// A cluster policy loads as one that blocks, since its mode can change with no new load.
    holder: Holder,
    may_mutate: bool,
}

/// All that makes a policy of a compiled module.
#[derive(Clone)]
pub(super) struct Recipe {
    pub(super) id: String,
    pub(super) holder: Holder,
    spec: ModuleSpec,
    /// In place of the metadata's.
    mode: Option<ExecutionMode>,
    host: Arc<dyn HostCalls>,
    may_mutate: bool,
    /// Nobody has seen it speak the protocol, or vouched for it.
    is_unproven: bool,
    needs_fresh_seeds: bool,
}

/// Why an entry did not become a program.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}{message}", if *.invalid_settings { "Policy settings are invalid: " } else { "" })]
pub struct LoadError {
    /// The cause, for the policy's author.
    pub message: String,
    /// The guest refused its settings, and `message` is its own.
    pub invalid_settings: bool,
    /// The same entry might load later.
    pub may_pass: bool,
}

impl Runtime {
    /// Sets up wasmtime, its pool of instances and its threads. A process needs only one.
    pub fn new(options: Options) -> Result<Self, LoadError> {
        let sandbox = Sandbox::new(options)
            .map_err(|error| LoadError::lasting(format!("cannot start wasmtime: {error:#}")))?;
        Ok(Self(Arc::new(Inner {
            sandbox,
            modules: Shared::new(),
            baseline: Baseline::new(),
            points: Shared::new(),
        })))
    }

    /// Fetches and compiles the entry's modules, checks their settings and warms them.
    pub async fn load(
        &self,
        id: &str,
        entry: &Entry,
        services: &Services,
    ) -> Result<Program, LoadError> {
        self.load_entry(id, entry, Supply::Fetched(services)).await
    }

    async fn load_entry(
        &self,
        id: &str,
        entry: &Entry,
        supply: Supply<'_>,
    ) -> Result<Program, LoadError> {
        let role = Role {
            // Apart from its evaluations, so that a policy that hangs can be mended.
            holder: Holder::policy(id, entry.namespace.as_deref(), true).sibling(id),
            may_mutate: entry.allowed_to_mutate && matches!(entry.body, Body::Module(_)),
        };
        let group = match &entry.body {
            Body::Module(spec) => {
                return self.module(id, spec, None, supply, role).await;
            }
            Body::Group(group) => group,
        };
        let expression =
            Expression::parse(&group.expression, |name| group.policies.contains_key(name))
                .map_err(|error| {
                    LoadError::lasting(format!("invalid group expression: {error}"))
                })?;
        if group.policies.values().any(|it| it.constraint.is_some()) {
            return Err(LoadError::lasting(
                "a member of a group cannot have a constraint",
            ));
        }
        let members = group.policies.iter().map(|(name, spec)| async move {
            match self
                .member(&format!("{id}/{name}"), spec, None, supply, role)
                .await
            {
                Ok(member) => Ok((name.clone(), member)),
                Err(error) => Err(LoadError {
                    message: format!("member {name}: {}", error.message),
                    ..error
                }),
            }
        });
        let members = futures::future::join_all(members).await;
        Ok(Program(Loaded::Group(Arc::new(LoadedGroup {
            expression,
            members: members.into_iter().collect::<Result<_, _>>()?,
            message: entry.message.clone().unwrap_or_default(),
        }))))
    }

    /// Loads one module, in `mode` if that is given, whatever its metadata says.
    pub async fn load_as(
        &self,
        id: &str,
        spec: &ModuleSpec,
        mode: Option<ExecutionMode>,
        services: &Services,
    ) -> Result<Program, LoadError> {
        let role = Role {
            holder: Holder::default(),
            may_mutate: true,
        };
        self.module(id, spec, mode, Supply::Named(services), role)
            .await
    }

    /// Loads `entry` from the very modules that `previous` runs, whatever has become of their source.
    pub async fn reload(
        &self,
        previous: &Program,
        id: &str,
        entry: &Entry,
        services: &Services,
    ) -> Result<Program, LoadError> {
        let mut entry = entry.clone();
        for ((_, spec), module) in entry.body.modules_mut().into_iter().zip(previous.modules()) {
            spec.module_digest = Some(module.digest);
        }
        self.load_entry(id, &entry, Supply::InUse(services)).await
    }

    /// Checks that `wasm` is a waPC policy that speaks protocol `v1`.
    pub(super) async fn check_protocol(&self, wasm: Bytes) -> Result<(), LoadError> {
        let client = PolicyContext::new("annotate", Grants::default(), Arc::new(NoHost));
        let setup = self.setup(self.compile(wasm, client.loader).await?, client);
        self.configured(setup, &ModuleSpec::default(), Abi::Wapc(None))?
            .check_protocol()
            .await
    }

    /// Runs `work` on threads that give way to admission. `None` if it panicked.
    pub async fn in_background<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        self.0.sandbox.lanes.background.run(work).await
    }

    /// How many threads, besides the caller's, seem to have nothing to do just now.
    pub fn spare_threads(&self) -> usize {
        let sandbox = &self.0.sandbox;
        sandbox
            .options
            .workers
            .saturating_sub(1 + sandbox.ticker.guests())
    }

    /// Starts a part of a request's `work` on one of those. `None` if it panicked.
    pub fn beside<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = Option<T>> + use<T, F> {
        AbortOnDropHandle::new(self.0.sandbox.lanes.slow.spawn(work)).map(Result::ok)
    }

    /// Handles one request on this thread, until that [steps aside](crate::step_aside). `None` if it
    /// panicked after that.
    pub fn serve<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> impl Future<Output = Option<T>> {
        self.0.sandbox.lanes.serve(Box::pin(work))
    }

    async fn module(
        &self,
        id: &str,
        spec: &ModuleSpec,
        mode: Option<ExecutionMode>,
        supply: Supply<'_>,
        role: Role,
    ) -> Result<Program, LoadError> {
        let template = self.member(id, spec, mode, supply, role).await?;
        Ok(Program(match constraint_of(spec)? {
            Some(constraint) => Loaded::Constraint(Arc::new(LoadedConstraint {
                constraint,
                template,
            })),
            None => Loaded::Module(template),
        }))
    }

    async fn member(
        &self,
        id: &str,
        spec: &ModuleSpec,
        mode: Option<ExecutionMode>,
        supply: Supply<'_>,
        Role { holder, may_mutate }: Role,
    ) -> Result<Arc<Scheduled>, LoadError> {
        let pinned = spec.module_digest.as_deref();
        let (Supply::Fetched(services) | Supply::Named(services) | Supply::InUse(services)) =
            supply;
        let mut recipe = Recipe {
            id: id.to_owned(),
            holder,
            spec: spec.clone(),
            mode,
            host: services.host.clone(),
            may_mutate,
            is_unproven: matches!(supply, Supply::Fetched(_)),
            // One that the user names runs once, or to be timed, so no seed repeats where that matters.
            needs_fresh_seeds: may_mutate && !matches!(supply, Supply::Named(_)),
        };
        let wasm = match supply {
            _ if spec.module == rego::MODULE => {
                let source;
                ((source, recipe.spec), recipe.mode) =
                    (source::split(spec)?, Some(ExecutionMode::Gatekeeper));
                let module = self.compile_source(&source, holder).await?;
                return self.configure(module, recipe).await.map(Scheduled::new);
            }
            Supply::Fetched(_) | Supply::Named(_) => {
                let wasm = services.modules.fetch(&spec.module, pinned, holder).await;
                self.identify(wasm.map_err(LoadError::passing)?, pinned, holder)
                    .await?
            }
            Supply::InUse(_) => {
                // In this order, since its baseline code may be making way just now.
                let key = Key::of(&[pinned.unwrap_or_default().as_bytes()]);
                let source = self.0.baseline.source_of(&key);
                if let Some(module) = self.0.modules.get(&key) {
                    return self.configure(module, recipe).await.map(Scheduled::new);
                }
                source.ok_or_else(|| LoadError::lasting("the module is no longer loaded"))?
            }
        };
        if let Some(early) = Box::pin(self.on_baseline(&wasm, &recipe)).await {
            return Ok(early);
        }
        let module = self.optimize(wasm, holder).await?;
        self.configure(module, recipe).await.map(Scheduled::new)
    }

    pub(super) async fn configure(
        &self,
        module: Held<Compiled>,
        recipe: Recipe,
    ) -> Result<Configured, LoadError> {
        let mut client = PolicyContext::new(&recipe.id, recipe.spec.grants(), recipe.host.clone());
        (client.loader, client.may_mutate) = (recipe.holder, recipe.may_mutate);
        let (runtime, setup) = (self.clone(), self.setup(module, client));
        let prepare = async move { runtime.prepare(setup, &recipe).await };
        let configured = self.0.sandbox.lanes.slow.run(prepare).await;
        configured.ok_or_else(|| LoadError::passing("loading was cut short"))?
    }

    async fn compile_source(
        &self,
        source: &rego::Source,
        holder: Holder,
    ) -> Result<Held<Compiled>, LoadError> {
        let sandbox = &self.0.sandbox;
        let make = async {
            let wasm = source::compile(sandbox, source, holder).await?;
            let digest = module::digest(&wasm);
            Compiled::optimized(
                sandbox,
                Wasm {
                    bytes: wasm.into(),
                    digest,
                },
                holder,
            )
            .await
            .map_err(unusable)
        };
        self.0
            .modules
            .get_or_make(&source::key(source, ""), make)
            .await
    }

    pub(super) async fn compile(
        &self,
        wasm: Bytes,
        holder: Holder,
    ) -> Result<Held<Compiled>, LoadError> {
        self.optimize(self.identify(wasm, None, holder).await?, holder)
            .await
    }

    async fn identify(
        &self,
        bytes: Bytes,
        pinned: Option<&str>,
        holder: Holder,
    ) -> Result<Wasm, LoadError> {
        let (_turn, wasm) = (self.0.sandbox.reading.take(holder, 1).await, bytes.clone());
        let digest = tokio::task::spawn_blocking(move || module::digest(&wasm));
        let digest = digest.await.map_err(LoadError::passing)?;
        match pinned.filter(|pinned| *pinned != digest) {
            Some(pinned) => Err(LoadError::passing(format!(
                "the module's digest is {digest}, not {pinned}"
            ))),
            None => Ok(Wasm { bytes, digest }),
        }
    }

    pub(super) async fn optimize(
        &self,
        wasm: Wasm,
        holder: Holder,
    ) -> Result<Held<Compiled>, LoadError> {
        let (key, compile) = (
            wasm.key(),
            Compiled::optimized(&self.0.sandbox, wasm, holder),
        );
        self.0
            .modules
            .get_or_make(&key, compile)
            .await
            .map_err(unusable)
    }

    pub(super) fn setup(&self, module: Held<Compiled>, client: PolicyContext) -> Setup {
        Setup {
            sandbox: self.0.sandbox.clone(),
            module,
            client: Arc::new(client),
        }
    }

    pub(super) fn configured(
        &self,
        setup: Setup,
        spec: &ModuleSpec,
        abi: Abi,
    ) -> Result<Configured, LoadError> {
        let size = OVERHEAD + COPIES_OF_SETTINGS * spec.settings.as_str().len();
        let claim = self.0.sandbox.modules.try_take(setup.client.loader, size);
        let own_timeout = spec
            .timeout_eval_seconds
            .map(|seconds| Duration::from_secs(seconds.into()));
        Ok(Configured {
            _claim: claim.ok_or_else(|| LoadError::passing(Fault::NoRoom("settings")))?,
            setup,
            uri: spec.module.clone(),
            settings: spec.settings.as_str().into(),
            timeout: own_timeout.or(self.0.sandbox.options.timeout),
            abi,
        })
    }

    async fn prepare(&self, setup: Setup, recipe: &Recipe) -> Result<Configured, LoadError> {
        let (spec, metadata) = (&recipe.spec, setup.module.metadata.as_ref());
        let version = metadata.and_then(|metadata| metadata.protocol_version);
        let unproven = recipe.is_unproven && version != Some(ProtocolVersion::V1);
        if let Some(metadata) = metadata {
            metadata.check_compatible().map_err(LoadError::lasting)?;
        }
        let mode = recipe
            .mode
            .map_or_else(|| execution_mode(metadata, setup.module.is_rego), Ok)?;

        let warm = self.0.sandbox.options.warm_start && spec.warm_start != Some(false);
        let abi = if mode == ExecutionMode::Wasi {
            Abi::Command
        } else {
            Abi::Wapc(None)
        };
        let mut configured = self.configured(setup, spec, abi)?;

        if mode == ExecutionMode::Wapc && warm {
            let (point, checked) = self
                .starting_point(&configured, recipe.needs_fresh_seeds, unproven)
                .await?;
            let proven = checked || point.proves_settings();
            configured.abi = Abi::Wapc(Some(point));
            if proven {
                return Ok(configured);
            }
        }
        let setup = &configured.setup;
        let _turn = self.turn_to_start(setup).await;
        if mode.is_rego() {
            let constraint = &constraint_of(spec)?;
            let load = |allowance| async move {
                Box::pin(Rego::load(
                    setup.clone(),
                    mode,
                    (spec, constraint.clone()),
                    warm,
                    &allowance,
                ))
                .await
            };
            let (rego, _) = setup
                .sandbox
                .run(configured.terms(Thread::Slow), load)
                .await;
            let rego = rego.map_err(|fault| {
                LoadError::from_fault("cannot start the Rego module", &fault, false)
            })?;
            configured.abi = Abi::Rego(Box::new(rego));
        }
        check(&configured, unproven && mode == ExecutionMode::Wapc).await?;
        Ok(configured)
    }

    /// A turn lapses, so that guests which never finish cannot keep the others from loading.
    async fn turn_to_start(&self, setup: &Setup) -> AbortOnDropHandle<()> {
        let turn = setup.sandbox.starting.take(setup.client.loader, 1).await;
        AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(LONGEST_TURN).await;
            drop(turn);
        }))
    }

    /// The image for this module and these settings, and whether they were checked on the way.
    async fn starting_point(
        &self,
        configured: &Configured,
        needs_fresh_seeds: bool,
        unproven: bool,
    ) -> Result<(Held<StartingPoint>, bool), LoadError> {
        let Configured {
            setup, settings, ..
        } = configured;
        let (sandbox, holder) = (&setup.sandbox, setup.client.loader);
        // A cluster policy shares none with a tenant's, which may have had no room for its own.
        let terms = [
            needs_fresh_seeds,
            holder.has_reserve(),
            setup.module.is_baseline(),
        ]
        .map(u8::from);
        let digest = setup.module.digest.as_bytes();
        let key = (sandbox.cache).key(&[b"image", digest, settings.as_bytes(), &terms]);
        let mut checked = false;
        let make = async {
            let reading = sandbox.reading.take(holder, 1).await;
            if let Some(point) = StartingPoint::cached(setup, &key).await {
                return Ok(point);
            }
            drop(reading);
            let _turn = self.turn_to_start(setup).await;
            check(configured, unproven).await?;
            checked = true;
            let rehearsal = Rehearsal {
                setup: setup.clone(),
                settings: settings.clone(),
                needs_fresh_seeds,
                key: key.clone(),
            };
            Ok(StartingPoint::make(rehearsal).await)
        };
        let point = self.0.points.get_or_make(&key, make).await?;
        Ok((point, checked))
    }
}

fn unusable(error: wasmtime::Error) -> LoadError {
    LoadError::from_fault("cannot use the module", &error.into(), false)
}

fn constraint_of(spec: &ModuleSpec) -> Result<Option<Arc<Constraint>>, LoadError> {
    let read = spec
        .constraint
        .as_ref()
        .map(|it| serde_json::from_str(it.as_str()).map(Arc::new));
    read.transpose()
        .map_err(|error| LoadError::lasting(format!("constraint: {error}")))
}

async fn check(configured: &Configured, protocol_too: bool) -> Result<(), LoadError> {
    if protocol_too {
        configured.check_protocol().await?;
    }
    configured.check_settings().await
}

pub(super) fn execution_mode(
    metadata: Option<&Metadata>,
    is_rego: bool,
) -> Result<ExecutionMode, LoadError> {
    match metadata.map(|metadata| metadata.execution_mode) {
        Some(mode) if mode.is_rego() == is_rego => Ok(mode),
        Some(mode) => Err(LoadError::lasting(format!(
            "the metadata gives the execution mode {}, but the module was {}compiled from Rego",
            mode.as_str(),
            if is_rego { "" } else { "not " },
        ))),
        None if is_rego => Err(LoadError::lasting(
            "a Rego module needs an execution mode: annotate it, or run it with `-e opa` or `-e gatekeeper`",
        )),
        None => Ok(ExecutionMode::Wapc),
    }
}

pub(super) struct NoHost;

impl HostCalls for NoHost {
    fn call<'a>(
        &'a self,
        _: crate::HostCall<'a>,
    ) -> futures::future::BoxFuture<'a, Result<Vec<u8>, HostError>> {
        let cause = "no host capability is available here";
        Box::pin(async { Err(HostError::Unavailable(cause.into())) })
    }
}

impl LoadError {
    pub(super) fn lasting(message: impl ToString) -> Self {
        Self {
            message: text::shorten(&message.to_string(), 4096).into_owned(),
            invalid_settings: false,
            may_pass: false,
        }
    }

    pub(super) fn passing(message: impl ToString) -> Self {
        Self {
            may_pass: true,
            ..Self::lasting(message)
        }
    }

    pub(super) fn settings(message: Option<&str>, outside_data: bool) -> Self {
        Self {
            invalid_settings: true,
            may_pass: outside_data,
            ..Self::lasting(message.unwrap_or("no message"))
        }
    }

    pub(super) fn from_fault(context: &str, fault: &Fault, outside_data: bool) -> Self {
        Self {
            may_pass: outside_data || fault.may_pass(),
            ..Self::lasting(format!("{context}: {fault}"))
        }
    }
}
