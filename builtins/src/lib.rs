//! The built-in policies, compiled to WebAssembly and embedded.
