//! The commands that start a policy and turn it into a module.

mod build;
mod new;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Start a policy: a Rust crate with its tests and its metadata
    New(new::New),
    /// Compile a policy, and embed its metadata and the schema of its settings
    Build(build::Build),
}

impl Command {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let work = move || match self {
            Self::New(new) => new.run(),
            Self::Build(build) => build.run(),
        };
        tokio::task::spawn_blocking(work).await??;
        Ok(ExitCode::SUCCESS)
    }
}
