//! The commands that move, describe and store modules, as `kwctl` has them.

mod flags;
mod folders;
mod inspect;
mod local;
pub(crate) mod output;
mod policy;
mod progress;
mod scaffold;
mod transfer;

use std::process::ExitCode;

pub(crate) use self::flags::{NetFlags, VerifyFlags, fetcher};
pub(crate) use self::folders::cache_dir;
pub(crate) use self::policy::resolve;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Download a policy into the local store
    Pull(transfer::Pull),
    /// Upload a policy to an OCI registry
    #[command(override_usage = "wasmgate push [OPTIONS] <POLICY> <URI>")]
    Push(transfer::Push),
    /// Check the signatures of a policy or an image in a registry
    Verify(transfer::Verify),
    /// Print the digest of a manifest in a registry
    Digest(transfer::Digest),
    /// Describe a policy that is on this machine
    Inspect(inspect::Inspect),
    /// List the policies in the local store
    Policies,
    /// Remove a policy from the local store
    Rm(local::Remove),
    /// Write stored policies to a tar.gz archive
    Save(local::Save),
    /// Unpack an archive made by `save` into the local store
    Load(local::Load),
    /// Generate manifests, requests and configuration files
    #[command(subcommand)]
    Scaffold(scaffold::Scaffold),
    /// Print the version, the Rego builtins and the folders in use
    Info,
}

impl Command {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Pull(command) => command.run().await,
            Self::Push(command) => command.run().await,
            Self::Verify(command) => command.run().await,
            Self::Digest(command) => command.run().await,
            Self::Inspect(command) => command.run().await,
            Self::Policies => local::list(),
            Self::Rm(command) => command.run(),
            Self::Save(command) => command.run(),
            Self::Load(command) => command.run(),
            Self::Scaffold(command) => command.run().await,
            Self::Info => local::info(),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}
