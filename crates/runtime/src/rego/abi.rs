//! OPA's WebAssembly ABI: the functions that a module imports, and the calls we make into it.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use jiff::Timestamp;
use wasmtime::{
    AsContextMut, Caller, Extern, Func, Linker, Memory, Module, WasmParams, WasmResults,
};

use super::builtins::{self, Args, Builtin, Refusal};
use super::inventory::Change;
use super::value::Value;
use crate::guest::{Fault, Guest, State};

pub(super) const ALLOCATE: &str = "opa_malloc";
pub(super) const PARSE: &str = "opa_json_parse";
pub(super) const GET_HEAP: &str = "opa_heap_ptr_get";
/// It also forgets the holes in the heap, and the compiled patterns.
pub(super) const SET_HEAP: &str = "opa_heap_ptr_set";
const SET_INPUT: &str = "opa_eval_ctx_set_input";
const ADD_PATH: &str = "opa_value_add_path";
const REMOVE_PATH: &str = "opa_value_remove_path";
const MAX_RESULT_BYTES: usize = 32 << 20;
/// A builtin cannot be paused, and some take quadratic time. With more than this, it gets a thread of its own.
const LARGE_OPERANDS: usize = 4 << 10;
/// What an operand's tree can come to, for each byte of its text.
const TREE_PER_BYTE: usize = 24;
/// Reserved in the image, so that an ordinary request does not have to grow the memory.
/// The pool looks at each of these pages after every evaluation.
const ROOM_FOR_A_REQUEST: u32 = 768 << 10;

/// The builtins of one module, by the ids it gave them.
pub(super) type Builtins = Arc<HashMap<u32, (&'static str, Builtin)>>;

/// What the host keeps for one Rego instance.
#[derive(Default)]
pub(crate) struct Scratch {
    builtins: Option<Builtins>,
    now: Option<Timestamp>,
    seed: Option<u64>,
    in_builtin: bool,
    /// A builtin's error leaves its expression undefined, as in OPA itself, and fails nothing.
    pub(super) is_lenient: bool,
}

/// The addresses of an evaluation context, and of its data.
#[derive(Clone, Copy)]
pub(super) struct Context {
    context: u32,
    data: u32,
}

pub(crate) fn link(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    linker.func_wrap(
        "env",
        "opa_abort",
        |mut caller: Caller<'_, State>, at: u32| {
            wasmtime::Result::<()>::Err(Fault::reported(&caller.read(at, 1 << 16)?).into())
        },
    )?;
    linker.func_wrap(
        "env",
        "opa_println",
        |mut caller: Caller<'_, State>, at: u32| {
            let line = caller.read(at, 1 << 16)?;
            wasmtime::Result::Ok(caller.data_mut().log(tracing::Level::INFO, &line)?)
        },
    )?;

    macro_rules! builtin {
        ($name:literal $(, $operand:ident: $type:ty)*) => {
            linker.func_wrap_async("env", $name, |caller, (id, _, $($operand),*): (u32, u32, $($type),*)| {
                Box::new(async move {
                    wasmtime::Result::Ok(call_builtin(caller, id, &[$($operand),*]).await?)
                })
            })?
        };
    }
    builtin!("opa_builtin0");
    builtin!("opa_builtin1", a: u32);
    builtin!("opa_builtin2", a: u32, b: u32);
    builtin!("opa_builtin3", a: u32, b: u32, c: u32);
    builtin!("opa_builtin4", a: u32, b: u32, c: u32, d: u32);
    Ok(())
}

/// Checks that we speak the module's ABI and have every builtin that it may call.
pub(super) async fn inspect(guest: &mut Guest) -> Result<Builtins, Fault> {
    let version = guest
        .instance
        .get_global(&mut guest.store, "opa_wasm_abi_version");
    if let Some(version @ 2..) = version.and_then(|global| global.get(&mut guest.store).i32()) {
        return Err(Fault::Guest(format!(
            "it uses version {version} of OPA's ABI, and only 1 is known"
        )));
    }
    let listed = guest.call("builtins", ()).await?;
    let listed: BTreeMap<String, u32> = serde_json::from_slice(&guest.dump(listed).await?)
        .map_err(|error| Fault::Guest(format!("its list of builtins is not valid: {error}")))?;
    let (mut found, mut missing) = (HashMap::new(), Vec::new());
    for (name, id) in listed {
        match builtins::find(&name) {
            Some(builtin) => drop(found.insert(id, builtin)),
            None => missing.push(name),
        }
    }
    if !missing.is_empty() {
        let cause = format!(
            "it needs builtins that this host lacks: {}",
            missing.join(", ")
        );
        return Err(Fault::reported(cause.as_bytes()));
    }
    Ok(Arc::new(found))
}

pub(super) async fn set_data(guest: &mut Guest, json: &str) -> Result<Context, Fault> {
    let data = guest.parse(PARSE, &[json]).await?;
    let context = new_context(guest, data).await?;

    // Going back to the mark also forgets the holes in the heap, so a request dirties few pages.
    let mark: u32 = guest.call(GET_HEAP, ()).await?;
    guest.call::<_, u32>(ALLOCATE, ROOM_FOR_A_REQUEST).await?;
    guest.call::<_, ()>(SET_HEAP, mark).await?;
    Ok(context)
}

async fn new_context(guest: &mut Guest, data: u32) -> Result<Context, Fault> {
    let context: u32 = guest.call("opa_eval_ctx_new", ()).await?;
    guest
        .call::<_, ()>("opa_eval_ctx_set_data", (context, data))
        .await?;
    guest
        .call::<_, ()>("opa_eval_ctx_set_entrypoint", (context, 0u32))
        .await?;
    Ok(Context { context, data })
}

/// Another context with the same data, and the value at this address as its input.
pub(super) async fn with_input(
    guest: &mut Guest,
    Context { data, .. }: Context,
    input: u32,
) -> Result<Context, Fault> {
    let other = new_context(guest, data).await?;
    guest
        .call::<_, ()>(SET_INPUT, (other.context, input))
        .await?;
    Ok(other)
}

/// `input` is JSON in pieces.
pub(super) async fn set_input(
    guest: &mut Guest,
    Context { context, .. }: Context,
    input: &[&str],
) -> Result<(), Fault> {
    let input = guest.parse(PARSE, input).await?;
    guest.call(SET_INPUT, (context, input)).await
}

pub(super) fn can_change_data(module: &Module) -> bool {
    [ADD_PATH, REMOVE_PATH]
        .iter()
        .all(|name| module.get_export(name).is_some())
}

pub(super) async fn change_data(
    guest: &mut Guest,
    Context { data, .. }: Context,
    change: &Change,
) -> Result<(), Fault> {
    let path = guest.parse(PARSE, &[&change.path]).await?;
    let Some(json) = &change.object else {
        return succeeded(REMOVE_PATH, guest.call(REMOVE_PATH, (data, path)).await?);
    };
    let object = guest.parse(PARSE, &[json]).await?;
    add_path(guest, (data, path, object)).await
}

/// Takes the addresses of an object, of a path in it, and of the value to put there.
pub(super) async fn add_path(guest: &mut Guest, addresses: (u32, u32, u32)) -> Result<(), Fault> {
    succeeded(ADD_PATH, guest.call(ADD_PATH, addresses).await?)
}

fn succeeded(what: &str, code: u32) -> Result<(), Fault> {
    match code {
        0 => Ok(()),
        _ => Err(Fault::Guest(format!("{what} ended with error {code}"))),
    }
}

/// The result set as JSON. The context must have its input.
pub(super) async fn evaluate(
    guest: &mut Guest,
    builtins: &Builtins,
    Context { context, .. }: Context,
) -> Result<Vec<u8>, Fault> {
    guest.store.data_mut().rego.builtins = Some(builtins.clone());
    succeeded("the evaluation", guest.call("eval", context).await?)?;
    let result = guest.call("opa_eval_ctx_get_result", context).await?;
    guest.dump(result).await
}

async fn call_builtin(
    mut caller: Caller<'_, State>,
    id: u32,
    operands: &[u32],
) -> Result<u32, Fault> {
    let scratch = &mut caller.data_mut().rego;
    // Each level of calling back into the guest would take another stack from the pool.
    let nested = std::mem::replace(&mut scratch.in_builtin, true);
    let known = scratch
        .builtins
        .as_ref()
        .and_then(|builtins| builtins.get(&id));
    let Some(&(name, builtin)) = known.filter(|_| !nested) else {
        return Err(Fault::Guest(format!("it may not call builtin {id} here")));
    };
    let now = *scratch.now.get_or_insert_with(Timestamp::now);
    let (seed, is_lenient) = (
        *scratch
            .seed
            .get_or_insert_with(|| RandomState::new().hash_one(())),
        scratch.is_lenient,
    );
    caller.data_mut().observed.outside_data |= builtins::varies(name);

    // Unlike JSON, this notation keeps sets apart from arrays.
    let mut texts = Vec::new();
    for &operand in operands {
        let text = caller.call("opa_value_dump", operand).await?;
        texts.push(caller.read(text, builtins::MAX_BYTES)?);
    }
    let size: usize = texts.iter().map(Vec::len).sum();
    let apply = move || {
        let values = texts
            .iter()
            .map(|text| Value::parse(&String::from_utf8_lossy(text)));
        let values: Option<Vec<_>> = values.collect();
        let values = &values
            .ok_or_else(|| Refusal::Limit("an operand is malformed or nested too deeply".into()))?;
        builtin(&Args { values, now, seed }).map(|result| result.to_string())
    };
    let result = match size > LARGE_OPERANDS {
        true => {
            let (sandbox, allowance) = (
                caller.data().sandbox().clone(),
                caller.data().allowance().clone(),
            );
            let _trees = allowance.reserve(size * TREE_PER_BYTE).await;
            let result = sandbox.unpausable(allowance.holder, apply).await;
            result.unwrap_or_else(|| Err(Refusal::Limit("it was interrupted".into())))
        }
        false => apply(),
    };
    let result = match result {
        _ if caller.data().allowance().is_spent() => return Err(Fault::Timeout),
        Ok(result) => caller.parse("opa_value_parse", &[&result]).await?,
        Err(Refusal::Operand(_)) if is_lenient => 0,
        Err(cause) => return Err(Fault::reported(format!("{name}: {cause}").as_bytes())),
    };
    caller.data_mut().rego.in_builtin = false;
    Ok(result)
}

/// A module as the host sees it, from outside or from inside one of its imports.
pub(super) trait Exports: Send {
    fn store(&mut self) -> impl AsContextMut<Data = State> + Send;
    fn function(&mut self, name: &str) -> Option<Func>;
    fn memory(&self) -> Option<Memory>;

    fn call<P, R>(
        &mut self,
        name: &str,
        parameters: P,
    ) -> impl Future<Output = Result<R, Fault>> + Send
    where
        P: WasmParams + Sync,
        R: WasmResults + Sync,
    {
        async move {
            let missing = || Fault::Guest(format!("the module does not export {name}"));
            let function = self.function(name).ok_or_else(missing)?;
            let mut store = self.store();
            let function = function.typed::<P, R>(&store)?;
            Ok(function.call_async(&mut store, parameters).await?)
        }
    }

    /// Gives the guest a value, and returns its address there.
    fn parse(
        &mut self,
        parser: &str,
        pieces: &[&str],
    ) -> impl Future<Output = Result<u32, Fault>> + Send {
        async move {
            let length: usize = pieces.iter().map(|piece| piece.len()).sum();
            let length = u32::try_from(length).map_err(|_| outside())?;
            let start: u32 = self.call(ALLOCATE, length).await?;
            let (memory, mut at) = (self.memory().ok_or_else(outside)?, start as usize);
            for piece in pieces {
                memory
                    .write(self.store(), at, piece.as_bytes())
                    .map_err(|_| outside())?;
                at += piece.len();
            }
            match self.call(parser, (start, length)).await? {
                0 => Err(Fault::Guest(
                    "the module could not parse its input".to_owned(),
                )),
                value => Ok(value),
            }
        }
    }

    fn dump(&mut self, value: u32) -> impl Future<Output = Result<Vec<u8>, Fault>> + Send {
        async move {
            let text = self.call("opa_json_dump", value).await?;
            self.read(text, MAX_RESULT_BYTES)
        }
    }

    /// The text up to the next NUL.
    fn read(&mut self, at: u32, limit: usize) -> Result<Vec<u8>, Fault> {
        let memory = self.memory().ok_or_else(outside)?;
        let store = self.store();
        let rest = memory.data(&store).get(at as usize..).ok_or_else(outside)?;
        match memchr::memchr(0, &rest[..rest.len().min(limit)]) {
            Some(length) => Ok(rest[..length].to_vec()),
            None => Err(Fault::Guest(format!(
                "it passed a value of over {} KiB",
                limit >> 10
            ))),
        }
    }
}

impl Exports for Guest {
    fn store(&mut self) -> impl AsContextMut<Data = State> + Send {
        &mut self.store
    }

    fn function(&mut self, name: &str) -> Option<Func> {
        self.instance.get_func(&mut self.store, name)
    }

    fn memory(&self) -> Option<Memory> {
        Some(self.memory)
    }
}

impl Exports for Caller<'_, State> {
    fn store(&mut self) -> impl AsContextMut<Data = State> + Send {
        self
    }

    fn function(&mut self, name: &str) -> Option<Func> {
        self.get_export(name).and_then(Extern::into_func)
    }

    fn memory(&self) -> Option<Memory> {
        self.data().memory
    }
}

fn outside() -> Fault {
    Fault::Guest("it passed an address outside its memory".to_owned())
}
