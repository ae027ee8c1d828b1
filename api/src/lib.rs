//! Wasmgate's types and pure rules. Nothing here does I/O or knows of wasmtime.

#[cfg(feature = "crd")]
pub mod crd;
pub mod matching;
pub mod yaml;
