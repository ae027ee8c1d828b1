//! The waPC protocol, which policies built with an SDK speak.

use tracing::Level;
use wasmtime::{Caller, Linker};

use super::state::view;
use super::{Fault, Guest, Input, State, host};

const MODULE: &str = "wapc";
/// `validate`, with the request's index and the length of that after the payload.
const INDEXED: &str = "validate_indexed";
const START_UP: [&str; 3] = ["_initialize", "_start", "wapc_init"];

#[derive(Default)]
pub(super) struct Exchange {
    operation: &'static str,
    input: Option<Input>,
    /// The payload is followed by the request's index.
    is_indexed: bool,
    response: Option<Vec<u8>>,
    error: Option<Fault>,
    host_response: Vec<u8>,
    host_error: Vec<u8>,
}

impl Exchange {
    /// Whether the guest is answering a call, and so is past its start-up.
    pub(super) fn is_in_call(&self) -> bool {
        self.input.is_some()
    }
}

impl Guest {
    /// Runs whichever start-up functions the module has.
    pub(crate) async fn start_wapc(&mut self) -> Result<(), Fault> {
        for name in START_UP {
            if let Some(export) = self.module.code.get_export_index(name) {
                self.run(&export).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn call_wapc(
        &mut self,
        operation: &'static str,
        input: Input,
    ) -> Result<Vec<u8>, Fault> {
        let missing = || Fault::Guest("the module does not export __guest_call".into());
        let export = self.module.guest_call.ok_or_else(missing)?;
        let function = self
            .function(&export)?
            .typed::<(u32, u32), u32>(&self.store)?;
        let index = self.module.takes_index.then(|| input.index()).flatten();
        let (operation, length) = match index {
            Some(index) => (INDEXED, input.len() + index.len() + size_of::<u32>()),
            None => (operation, input.len()),
        };
        self.store.data_mut().wapc = Exchange {
            operation,
            is_indexed: index.is_some(),
            input: Some(input),
            ..Exchange::default()
        };
        let lengths = (operation.len() as u32, length as u32);
        let succeeded = function.call_async(&mut self.store, lengths).await;
        let Exchange {
            response, error, ..
        } = std::mem::take(&mut self.store.data_mut().wapc);
        match (succeeded.map_err(Fault::from), response, error) {
            (Ok(1..), Some(response), _) => Ok(response),
            (Ok(_) | Err(Fault::Guest(_)), _, Some(error)) | (Err(error), ..) => Err(error),
            (Ok(_), _, None) => Err(Fault::Guest("it gave neither a reply nor an error".into())),
        }
    }
}

pub(super) fn link(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    type Guest<'a> = Caller<'a, State>;
    linker.func_wrap(
        MODULE,
        "__guest_request",
        |mut guest: Guest, name: u32, payload: u32| {
            let (mut memory, state) = view(&mut guest)?;
            if let Some(input) = &state.wapc.input {
                memory.put(name, state.wapc.operation.as_bytes())?;
                memory.put_all(payload, &input.pieces())?;
                if let Some(index) = state.wapc.is_indexed.then(|| input.index()).flatten() {
                    let at = payload.saturating_add(input.len() as u32);
                    memory.put(at, index)?;
                    let length = index.len() as u32;
                    memory.put(at.saturating_add(length), &length.to_le_bytes())?;
                }
            }
            Ok(())
        },
    )?;
    linker.func_wrap(
        MODULE,
        "__guest_response",
        |mut guest: Guest, at: u32, length: u32| {
            let (memory, state) = view(&mut guest)?;
            state.wapc.response = Some(memory.output(at, length)?);
            state
                .limits
                .buffers(length as usize + state.wapc.host_response.len());
            Ok(())
        },
    )?;
    linker.func_wrap(
        MODULE,
        "__guest_error",
        |mut guest: Guest, at: u32, length: u32| {
            let (memory, state) = view(&mut guest)?;
            state.wapc.error = Some(Fault::reported(memory.get(at, length)?));
            Ok(())
        },
    )?;
    linker.func_wrap(
        MODULE,
        "__console_log",
        |mut guest: Guest, at: u32, length: u32| {
            let (memory, state) = view(&mut guest)?;
            Ok(state.log(Level::INFO, memory.get(at, length)?)?)
        },
    )?;
    linker.func_wrap_async(
        MODULE,
        "__host_call",
        |mut guest: Guest, arguments: host::Arguments| {
            Box::new(async move {
                let reply = host::call(&mut guest, arguments).await?;
                let succeeded = reply.is_ok();
                let State {
                    wapc: exchange,
                    limits,
                    ..
                } = guest.data_mut();
                limits.buffers(reply.as_ref().map_or(0, Vec::len));
                (exchange.host_response, exchange.host_error) = match reply {
                    Ok(response) => (response, Vec::new()),
                    Err(error) => (Vec::new(), error.into_bytes()),
                };
                Ok(u32::from(succeeded))
            })
        },
    )?;
    link_slot(linker, "__host_response", |exchange| {
        &exchange.host_response
    })?;
    link_slot(linker, "__host_error", |exchange| &exchange.host_error)
}

fn link_slot(
    linker: &mut Linker<State>,
    name: &str,
    slot: fn(&Exchange) -> &[u8],
) -> wasmtime::Result<()> {
    linker.func_wrap(
        MODULE,
        &format!("{name}_len"),
        move |guest: Caller<'_, State>| slot(&guest.data().wapc).len() as u32,
    )?;
    linker.func_wrap(
        MODULE,
        name,
        move |mut guest: Caller<'_, State>, at: u32| {
            let (mut memory, state) = view(&mut guest)?;
            match slot(&state.wapc) {
                [] => Ok(()),
                bytes => Ok(memory.put(at, bytes)?),
            }
        },
    )?;
    Ok(())
}
