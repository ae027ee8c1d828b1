//! What the host keeps for one instance, and checked access to the guest's memory.

use std::collections::VecDeque;
use std::sync::Arc;

use wasmgate_kubernetes::review::Request;
use wasmgate_policy::verdict::Lookups;
use wasmtime::{Caller, Extern, Memory};

use super::limits::Limits;
use super::log::Logged;
use super::{Fault, PolicyContext, Setup, Tape};
use crate::sandbox::lanes::BULKY;
use crate::sandbox::{Allowance, Sandbox};

/// The largest reply, or payload of a host call: several times the largest object.
pub(super) const MAX_OUTPUT: usize = 32 << 20;

pub(crate) struct State {
    pub(crate) client: Arc<PolicyContext>,
    pub(crate) memory: Option<Memory>,
    pub(crate) request: Option<Arc<Request>>,
    pub(crate) observed: OutsideUse,
    pub(crate) rego: crate::rego::Scratch,
    pub(super) limits: Limits,
    pub(super) logged: Logged,
    pub(super) wapc: super::wapc::Exchange,
    /// A WASI command's standard streams. A waPC guest has no input, and its output is logged.
    pub(super) command: Option<Streams>,
}

/// What a guest has drawn on, besides its input.
#[derive(Debug, Clone, Default)]
pub(crate) struct OutsideUse {
    /// A host call other than logging, or the wall clock.
    pub(crate) outside_data: bool,
    pub(crate) lookups: Lookups,
    pub(crate) randomness: bool,
    /// How often it read the clock of a warm-up.
    pub(crate) start_up_readings: u64,
    /// Empty unless the policy may mutate.
    pub(crate) tape: Tape,
}

#[derive(Default)]
pub(super) struct Streams {
    pub(super) argument: &'static str,
    pub(super) stdin: VecDeque<u8>,
    pub(super) stdout: Vec<u8>,
    pub(super) stderr: Vec<u8>,
}

/// A call's payload, in pieces, so that it is put together only in the guest's memory.
#[derive(Clone, Default)]
pub(crate) struct Input {
    pub(crate) settings: Arc<str>,
    pub(crate) request: Option<Arc<Request>>,
}

impl Input {
    pub(crate) fn len(&self) -> usize {
        self.pieces().iter().map(|piece| piece.len()).sum()
    }

    /// A bulky request has none, as its index would count against nobody's share.
    pub(super) fn index(&self) -> Option<&[u8]> {
        self.request
            .as_ref()
            .filter(|it| it.json().len() <= BULKY)?
            .index()
    }

    pub(super) fn pieces(&self) -> [&str; 5] {
        match &self.request {
            // Settings come first, so that the SDK can tell at a glance that it has them already.
            Some(request) => [
                "{\"settings\":",
                &self.settings,
                ",\"request\":",
                request.json(),
                "}",
            ],
            None => [&self.settings, "", "", "", ""],
        }
    }
}

impl State {
    pub(super) fn new(setup: &Setup, allowance: &Arc<Allowance>) -> Self {
        Self {
            client: setup.client.clone(),
            memory: None,
            request: None,
            observed: OutsideUse::default(),
            rego: Default::default(),
            limits: Limits::new(&setup.sandbox, allowance),
            logged: Logged::default(),
            wapc: Default::default(),
            command: None,
        }
    }

    pub(crate) fn allowance(&self) -> &Arc<Allowance> {
        self.limits.allowance()
    }

    pub(crate) fn sandbox(&self) -> &Arc<Sandbox> {
        &self.limits.sandbox
    }

    /// Ends a warm-up, and does nothing otherwise.
    pub(crate) fn not_in_a_warm_up(&self, what: &'static str, request: &[u8]) -> Result<(), Fault> {
        if self.client.host.is_some() {
            return Ok(());
        }
        let request = request.to_vec();
        Err(Fault::ReachedOutside { what, request })
    }
}

/// The guest's memory. Pointers and lengths are the guest's word, so each one is checked.
pub(super) struct View<'a>(&'a mut [u8]);

pub(super) fn view<'a>(
    caller: &'a mut Caller<'_, State>,
) -> Result<(View<'a>, &'a mut State), Fault> {
    // The memory of a module that was not split is unknown while its start section runs.
    let memory = caller
        .data()
        .memory
        .or_else(|| caller.get_export("memory").and_then(Extern::into_memory));
    let memory = memory.ok_or_else(|| Fault::Guest("the module exports no memory".into()))?;
    let (bytes, state) = memory.data_and_store_mut(caller);
    Ok((View(bytes), state))
}

impl View<'_> {
    pub(super) fn get(&self, at: u32, length: u32) -> Result<&[u8], Fault> {
        let (at, length) = (at as usize, length as usize);
        self.0.get(at..at + length).ok_or_else(|| wild(at, length))
    }

    pub(super) fn get_mut(&mut self, at: u32, length: usize) -> Result<&mut [u8], Fault> {
        let at = at as usize;
        self.0
            .get_mut(at..at + length)
            .ok_or_else(|| wild(at, length))
    }

    /// A copy of something that the guest hands over.
    pub(super) fn output(&self, at: u32, length: u32) -> Result<Vec<u8>, Fault> {
        let bytes = self.get(at, length)?;
        check_output(bytes.len())?;
        Ok(bytes.to_vec())
    }

    pub(super) fn put(&mut self, at: u32, bytes: &[u8]) -> Result<(), Fault> {
        self.get_mut(at, bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }

    pub(super) fn put_all(&mut self, at: u32, pieces: &[&str]) -> Result<(), Fault> {
        let mut rest = self.get_mut(at, pieces.iter().map(|piece| piece.len()).sum())?;
        for piece in pieces {
            let (place, after) = rest.split_at_mut(piece.len());
            place.copy_from_slice(piece.as_bytes());
            rest = after;
        }
        Ok(())
    }
}

pub(super) fn check_output(length: usize) -> Result<(), Fault> {
    if length > MAX_OUTPUT {
        return Err(Fault::Guest(format!(
            "its output is over {} MiB",
            MAX_OUTPUT >> 20
        )));
    }
    Ok(())
}

fn wild(at: usize, length: usize) -> Fault {
    Fault::Guest(format!(
        "it passed {length} bytes at {at:#x}, which is outside its memory"
    ))
}
