//! Wasmgate's types and pure rules. Nothing here does I/O or knows of wasmtime.

pub mod access;
pub mod audit;
pub mod capability;
pub mod config;
#[cfg(feature = "crd")]
pub mod crd;
pub mod exception;
pub mod expression;
pub mod matching;
pub mod metadata;
pub mod object;
pub mod probe;
pub mod review;
pub mod status;
pub mod suspension;
pub mod text;
pub mod verdict;
pub mod yaml;

/// Property tests try the same cases on every run.
#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
