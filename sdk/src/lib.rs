//! The library that Wasmgate policies are written with.
