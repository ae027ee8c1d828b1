//! Kubernetes' dialect of CEL, for guests and the host alike.
//!
//! An expression passes through `syntax` (text to tree), `compile` (names, types and macros) and
//! `eval`, which calls the functions in `library`. Objects stay JSON text, which `value` reads in
//! place. [`admission`] judges by a whole policy, and has `eval::trace` find what offends in a
//! request that it denies. A dialect adds functions through an [`Environment`]. Nothing here reads a clock or draws a random number, and the cluster is
//! reached only through [`ClusterReader`].
//!
//! ```
//! use wasmgate_cel::{Bindings, Document, Program};
//!
//! let program = Program::condition("object.spec.replicas <= 5")?;
//! let request = Document::new(r#"{"object": {"spec": {"replicas": 3}}}"#);
//! assert!(program.test(&Bindings::new(&request))?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

pub mod admission;
mod cluster;
mod compile;
mod environment;
mod error;
mod eval;
mod library;
mod syntax;
#[cfg(test)]
mod tests;
mod value;

pub use cluster::ClusterReader;
pub use compile::Program;
pub use environment::{
    CLOCK, CLOCK_CALL, Data, Environment, Extension, Failure, RANDOM_CALL, Use, now,
};
pub use error::{CompileError, EvalError};
pub use eval::Bindings;
pub use library::{
    add_quantities, canonical_quantity, compare_quantities, every_match, is_name, is_qualified_name,
};
pub use value::Document;
