//! One instance of a module, and the interfaces that it may import.

mod command;
mod fault;
mod host;
mod limits;
mod log;
mod script;
mod state;
mod tape;
mod wapc;
mod wasi;

use std::borrow::Cow;
use std::sync::Arc;

pub(crate) use fault::Fault;
pub(crate) use script::Script;
pub(crate) use state::{Input, OutsideUse, State};
pub(crate) use tape::Tape;
pub(crate) use wasi::real_time;
use wasmgate_policy::capability::Grants;
use wasmgate_shares::Holder;
use wasmtime::{Engine, Extern, Instance, Linker, Memory, ModuleExport, Store, UpdateDeadline};

use crate::HostCalls;
use crate::module::{Compiled, GlobalValue, Image, Import, Registers, Snapshot};
use crate::sandbox::lanes;
use crate::sandbox::{Allowance, Charge, Held, Sandbox, Slice, pages};

/// A module in the service of one policy.
#[derive(Clone)]
pub(crate) struct Setup {
    pub(crate) sandbox: Arc<Sandbox>,
    pub(crate) module: Held<Compiled>,
    pub(crate) client: Arc<PolicyContext>,
}

/// Who the host is answering.
pub(crate) struct PolicyContext {
    pub(crate) policy_id: String,
    pub(crate) grants: Grants,
    pub(crate) may_mutate: bool,
    /// Whose share its loading takes from, and what stays loaded.
    pub(crate) loader: Holder,
    /// `None` in a warm-up, where reaching outside ends the call.
    pub(crate) host: Option<Arc<dyn HostCalls>>,
    /// The call is ours and not a user's, so its log is dropped.
    is_quiet: bool,
    script: Option<Script>,
}

impl PolicyContext {
    pub(crate) fn new(policy_id: &str, grants: Grants, host: Arc<dyn HostCalls>) -> Self {
        Self {
            policy_id: policy_id.to_owned(),
            grants,
            may_mutate: false,
            loader: Holder::default(),
            host: Some(host),
            is_quiet: false,
            script: None,
        }
    }
}

pub(crate) struct Guest {
    pub(crate) store: Store<State>,
    pub(crate) instance: Instance,
    pub(crate) memory: Memory,
    module: Held<Compiled>,
    /// Perhaps because it overflowed its stack.
    pub(crate) has_failed: bool,
    is_in_steady_use: bool,
}

pub(crate) fn linker(engine: &Engine) -> wasmtime::Result<Linker<State>> {
    let mut linker = Linker::new(engine);
    wapc::link(&mut linker)?;
    wasi::link(&mut linker)?;
    command::link(&mut linker)?;
    crate::rego::link(&mut linker)?;
    Ok(linker)
}

impl Setup {
    /// The same module with no log, and with this host.
    pub(crate) fn quiet(&self, host: Option<Arc<dyn HostCalls>>) -> Self {
        self.for_ourselves(host, None)
    }

    /// The same module, cut off from the outside.
    pub(crate) fn rehearsing(&self, script: Option<Script>) -> Self {
        self.for_ourselves(None, script)
    }

    /// Claims memory for trees of JSON. Working out their `size` can take a while too.
    pub(crate) async fn room_for(
        &self,
        size: impl FnOnce() -> usize,
        allowance: &Arc<Allowance>,
    ) -> Result<Charge, Fault> {
        lanes::pause().await;
        let size = size();
        if size > self.sandbox.memory_limit {
            return Err(Fault::out_of_memory(&self.sandbox));
        }
        Ok(allowance.reserve(size).await)
    }

    fn for_ourselves(&self, host: Option<Arc<dyn HostCalls>>, script: Option<Script>) -> Self {
        let client = Arc::new(PolicyContext {
            policy_id: self.client.policy_id.clone(),
            grants: self.client.grants.clone(),
            may_mutate: false,
            loader: self.client.loader,
            host,
            is_quiet: true,
            script,
        });
        Self {
            client,
            ..self.clone()
        }
    }
}

impl Guest {
    /// An instance in the state of `image`, or a new one whose start section has run.
    pub(crate) async fn new(
        setup: &Setup,
        image: Option<&Image>,
        allowance: &Arc<Allowance>,
    ) -> Result<Self, Fault> {
        // Boxed, since every future that this is in would be as large, and each is copied.
        let mut guest = Box::pin(Self::instantiate(setup, image, allowance)).await?;
        match (image, &setup.module.start) {
            (Some(image), _) => guest.set_registers(&image.registers)?,
            (None, Some(start)) => guest.run(start).await?,
            (None, None) => {}
        }
        Ok(guest)
    }

    /// An instance in the state of `snapshot`. It is copied in, so this is not for requests.
    pub(crate) async fn resume(
        setup: &Setup,
        snapshot: &Snapshot,
        allowance: &Arc<Allowance>,
    ) -> Result<Self, Fault> {
        let mut guest = Self::instantiate(setup, None, allowance).await?;
        let missing = snapshot
            .pages()
            .saturating_sub(guest.memory.size(&guest.store));
        guest.memory.grow_async(&mut guest.store, missing).await?;
        lanes::pause().await;
        guest
            .memory
            .data_mut(&mut guest.store)
            .copy_from_slice(&snapshot.memory);
        guest.set_registers(&snapshot.registers)?;
        Ok(guest)
    }

    /// `None` if the module has state that a snapshot would miss.
    pub(crate) async fn snapshot(&mut self) -> Option<Snapshot> {
        let allowance = self.store.data().allowance().clone();
        let charge = allowance.reserve(self.memory.data_size(&self.store)).await;
        let globals = self.module.globals.as_ref().ok()?.iter().map(|export| {
            let global = self.instance.get_module_export(&mut self.store, export)?;
            GlobalValue::of(&global.into_global()?.get(&mut self.store))
        });
        Some(Snapshot {
            registers: Registers {
                globals: globals.collect::<Option<_>>()?,
                readings: None,
            },
            memory: self.memory.data(&self.store).to_vec(),
            maximum_pages: self.memory.ty(&self.store).maximum(),
            charge,
        })
    }

    async fn instantiate(
        setup: &Setup,
        image: Option<&Image>,
        allowance: &Arc<Allowance>,
    ) -> Result<Self, Fault> {
        let module = &setup.module;
        let mut store = Store::new(&module.tier.engine, State::new(setup, allowance));
        store.limiter(|state| &mut state.limits);
        let mut slice = Slice::default();
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(move |store| {
            if store.data().allowance().is_spent() {
                return Err(Fault::Timeout.into());
            }
            Ok(if slice.is_used_up() {
                UpdateDeadline::Yield(1)
            } else {
                UpdateDeadline::Continue(1)
            })
        });

        let mut memory = None;
        let image = image.or(module.initial.as_ref());
        if let Some(image) = image {
            let holder = image.instance.instantiate_async(&mut store).await?;
            memory = holder
                .get_module_export(&mut store, &image.memory)
                .and_then(Extern::into_memory);
            store.data_mut().memory = memory;
        }
        let mut imports = Vec::with_capacity(module.imports.len());
        for Import {
            from,
            name,
            is_memory,
        } in &module.imports
        {
            let found = match is_memory {
                true => memory.map(Extern::from),
                false => module.tier.linker.get(&mut store, from, name).ok(),
            };
            imports.push(found.ok_or_else(|| {
                Fault::Guest(format!(
                    "the module imports {from}::{name}, which the host does not offer"
                ))
            })?);
        }
        let instance = Instance::new_async(&mut store, &module.code, &imports).await?;
        let memory = memory.or_else(|| instance.get_memory(&mut store, "memory"));
        store.data_mut().memory = memory;
        Ok(Self {
            store,
            instance,
            memory: memory.ok_or_else(|| Fault::Guest("the module exports no memory".into()))?,
            module: module.clone(),
            has_failed: false,
            is_in_steady_use: image.is_some_and(|it| it.demand.note(setup.sandbox.ticker.ticks())),
        })
    }

    fn set_registers(&mut self, registers: &Registers) -> wasmtime::Result<()> {
        let mut globals = Cow::from(&registers.globals);
        // As if it had started just now.
        if let Some(readings) = &registers.readings {
            let state = self.store.data_mut();
            state.observed.outside_data = true;
            let now = (state.client.script.as_ref()).map_or_else(real_time, |script| script.time);
            let memory = self.memory.data_mut(&mut self.store);
            readings.move_to(now, memory, globals.to_mut());
        }
        for (export, value) in self.module.globals.iter().flatten().zip(&*globals) {
            let global = self.instance.get_module_export(&mut self.store, export);
            if let Some(Extern::Global(global)) = global {
                global.set(&mut self.store, (*value).into())?;
            }
        }
        Ok(())
    }

    /// Calls a function that takes and gives nothing. Exiting with 0 is the same as returning.
    async fn run(&mut self, export: &ModuleExport) -> Result<(), Fault> {
        let function = self.function(export)?.typed::<(), ()>(&self.store)?;
        match function
            .call_async(&mut self.store, ())
            .await
            .map_err(Fault::from)
        {
            Err(Fault::Exit(0)) => Ok(()),
            result => result,
        }
    }

    fn function(&mut self, export: &ModuleExport) -> Result<wasmtime::Func, Fault> {
        let found = self.instance.get_module_export(&mut self.store, export);
        let not_one = || Fault::Guest("an entry point is not a function".into());
        found.and_then(Extern::into_func).ok_or_else(not_one)
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let ticker = &self.store.data().sandbox().ticker;
        // The pool restores every page that was ever written in a slot, after each instance. So it is
        // made to forget those of our own calls, and now and then those of an unusual request.
        let is_unusual = self.store.data().client.is_quiet || fastrand::u16(..1024) == 0;
        let is_crowded = ticker.is_crowded(self.is_in_steady_use);
        let is_short = ticker.is_memory_short();
        if is_crowded || is_unusual {
            pages::release_memory(self.memory.data_mut(&mut self.store));
        }
        if is_crowded || is_short || self.has_failed {
            pages::release_stack(&mut self.store);
        }
    }
}
