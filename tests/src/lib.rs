//! The cluster harness, scenarios and benchmark.
