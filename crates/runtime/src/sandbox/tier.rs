//! A compiler's code runs only on the engine that it was made for.

use std::sync::Arc;

use wasmtime::{Engine, Linker};

use crate::guest::{self, State};

/// An engine, and the host's functions for it.
pub(crate) struct Tier {
    pub(crate) engine: Engine,
    pub(crate) linker: Linker<State>,
}

impl Tier {
    pub(super) fn new(engine: Engine) -> wasmtime::Result<Arc<Self>> {
        let linker = guest::linker(&engine)?;
        Ok(Arc::new(Self { engine, linker }))
    }
}
