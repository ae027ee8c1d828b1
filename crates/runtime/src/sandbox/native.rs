//! The one place that trusts bytes to be machine code.
#![allow(unsafe_code)]

use std::io::Write;
use std::path::Path;

use wasmtime::{Config, Engine, Module};

/// Code that our own compiler made, just now or in an entry of our cache whose checksum held.
pub(crate) struct Native(Vec<u8>);

impl Native {
    pub(super) const BYTES_PER_WEIGHT: usize = 16;

    pub(crate) fn compile(engine: &Engine, wasm: &[u8]) -> wasmtime::Result<Self> {
        engine.precompile_module(wasm).map(Self)
    }

    pub(super) fn from_checked_cache_entry(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// What it counts as once it is loaded. It is then a mapped file, of which the kernel keeps only
    /// the pages in use when memory is short.
    pub(crate) fn weight(&self) -> usize {
        self.0.len() / Self::BYTES_PER_WEIGHT
    }

    /// Maps a nameless copy in `scratch`, so that only the pages in use take memory.
    pub(crate) fn load(&self, engine: &Engine, scratch: Option<&Path>) -> wasmtime::Result<Module> {
        let mapped = || {
            let mut file = scratch.map_or_else(tempfile::tempfile, tempfile::tempfile_in)?;
            file.write_all(&self.0)?;
            // SAFETY: the bytes are our compiler's, and nobody can change a file with no name.
            unsafe { Module::deserialize_open_file(engine, file) }
        };
        // The folder may be read-only, full or mounted noexec.
        // SAFETY: the bytes are our compiler's.
        mapped().or_else(|_| unsafe { Module::deserialize(engine, &self.0) })
    }
}

pub(super) fn assume_recent_cpu(config: &mut Config) {
    if cfg!(target_arch = "x86_64") {
        // SAFETY: wasmtime refuses to load the code on a CPU that lacks any of these features.
        unsafe { config.cranelift_flag_enable("x86-64-v3") };
    }
}
