//! `scan` and `test`: verdicts before anything reaches a cluster.

mod engine;
mod files;
mod junit;
mod kinds;
mod lookups;
pub(crate) mod manifests;
mod request;
mod scan;
mod suite;

use std::io::{BufWriter, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Check manifests, or a live cluster, against policies
    Scan(scan::Scan),
    /// Run suites of policy tests
    Test(suite::Test),
}

impl Command {
    pub(crate) async fn run(self) -> Result<ExitCode> {
        // These threads wait for modules to compile, which wasmtime may do on rayon's global pool.
        let threads = rayon::ThreadPoolBuilder::new().build()?;
        let tokio = tokio::runtime::Handle::current();
        let work = move || {
            let _inside = tokio.enter();
            match self {
                Self::Scan(scan) => Ok(scan.run()),
                Self::Test(test) => test.run(),
            }
        };
        tokio::task::spawn_blocking(move || threads.install(work)).await?
    }
}

/// Writes to standard output. A reader that has seen enough, such as `head`, is no error.
fn print(write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the output"),
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
