//! The `wasmgate` binary: flags, output and wiring.
//!
//! Each command is in `commands`, under its own name. They share `store` to reach modules, `wiring`
//! and `offline` to run them, and `installation` to reach a running Wasmgate.

mod allocator;
mod commands;
mod files;
mod installation;
mod offline;
mod output;
mod store;
mod values;
mod wiring;

use std::process::ExitCode;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use wasmgate_telemetry::logging;

fn main() -> ExitCode {
    let cli = commands::Cli::from_arguments();
    run(cli).unwrap_or_else(|error| {
        output::say!("Error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(cli: commands::Cli) -> anyhow::Result<ExitCode> {
    // An error here only means that it is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    allow_many_files();
    allocator::keep_returning_memory();
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    if let Some(workers) = cli.workers() {
        builder.worker_threads(workers);
    }
    // An idle thread holds on to its heap.
    builder.thread_keep_alive(std::time::Duration::from_millis(500));
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(async {
        let result = cli.run().await;
        logging::finish().await;
        result
    });
    // A compilation in progress must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// Every connection and every warm image holds a descriptor, and the usual soft limit is 1,024.
fn allow_many_files() {
    let limit = getrlimit(Resource::Nofile);
    let current = limit.maximum.or(Some(1 << 20)).max(limit.current);
    let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
}
