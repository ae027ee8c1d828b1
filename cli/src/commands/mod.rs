//! The command line.

mod annotate;
mod audit;
mod build;
mod builtins;
mod completions;
mod controller;
mod digest;
mod docs;
mod doctor;
mod exceptions;
mod help;
mod info;
mod inspect;
mod load;
mod new;
mod policies;
mod precompile;
mod pull;
mod push;
mod report;
mod rm;
mod run;
mod save;
pub(crate) mod scaffold;
mod scan;
mod schema;
mod self_sign;
mod serve;
mod suspend;
mod test;
mod verify;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use wasmgate_telemetry::logging::{self, Level};

use crate::offline::blocking;

#[derive(Parser)]
#[command(name = "wasmgate", version, about, propagate_version = true)]
pub(crate) struct Cli {
    /// Log more
    #[arg(short, long)]
    verbose: bool,
    /// Never use colours
    #[arg(long)]
    no_color: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one value in a process")]
enum Command {
    /// Answer admission requests
    Serve(serve::Serve),
    #[command(flatten)]
    Controller(controller::Command),
    /// Check the objects in a cluster against its policies, and store reports
    ///
    /// The exit status is 0 if the scan was complete, whatever it found, and 1 if it was not.
    Audit(audit::Audit),
    /// Show the last audit's findings, from the reports in the cluster
    Report(report::Report),
    /// Check an installation, and say how to fix what is wrong
    Doctor(doctor::Doctor),
    /// Work with policy exceptions
    #[command(subcommand)]
    Exceptions(exceptions::Command),
    /// Stop enforcing a policy, or all of them, for a while
    Suspend(suspend::Suspend),
    /// End a suspension early
    Resume(suspend::Resume),
    /// Evaluate one request against a policy, or against a file of policy resources
    Run(run::Run),
    /// Time a policy on one request
    Bench(run::Bench),
    /// Check manifests, charts and kustomizations, or a live cluster, against policies
    Scan(scan::Scan),
    /// Run suites of policy tests
    Test(test::Test),
    /// List the built-in policies
    Builtins(builtins::Builtins),
    /// Print a JSON Schema, for an editor
    Schema(schema::Schema),
    /// Start a policy in Rust, CEL or Rego, with its tests
    New(new::New),
    /// Compile a policy, and embed its metadata and the schema of its settings
    Build(build::Build),
    /// Embed metadata in a module
    Annotate(annotate::Annotate),
    /// Download a policy into the local store
    Pull(pull::Pull),
    /// Upload a policy to an OCI registry
    #[command(override_usage = "wasmgate push [OPTIONS] <POLICY> <URI>")]
    Push(push::Push),
    /// Check the signatures of a policy or an image in a registry
    Verify(verify::Verify),
    /// Print the digest of a manifest in a registry
    Digest(digest::Digest),
    /// Describe a policy that is on this machine
    Inspect(inspect::Inspect),
    /// List the policies in the local store
    Policies,
    /// Remove a policy from the local store
    Rm(rm::Remove),
    /// Write stored policies to a tar.gz archive
    Save(save::Save),
    /// Unpack an archive made by `save` into the local store
    Load(load::Load),
    /// Generate manifests, requests and configuration files
    #[command(subcommand)]
    Scaffold(scaffold::Scaffold),
    /// Print the version, the Rego builtins and the folders in use
    Info,
    /// Print a shell completion script
    Completions(completions::Completions),
    /// Write the reference of all commands and flags as Markdown
    Docs(docs::Docs),
    /// Compile the built-in policies into a folder, for a container image
    #[command(hide = true)]
    Precompile { dir: PathBuf },
    /// Write tls.crt and tls.key for localhost into a folder, for trying the server out
    #[command(hide = true)]
    SelfSign { dir: PathBuf },
}

impl Cli {
    /// Under the name `policy-server` the binary is `wasmgate serve`. Under `kwctl` nothing changes,
    /// since its commands are ours.
    pub(crate) fn from_arguments() -> Self {
        let mut arguments: Vec<OsString> = std::env::args_os().collect();
        if started_as("policy-server") && arguments.get(1).is_none_or(|first| first != "docs") {
            arguments.insert(1, "serve".into());
        }
        let matches = Self::explained().get_matches_from(arguments);
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }

    fn explained() -> clap::Command {
        help::explained(Self::command())
    }

    pub(crate) fn workers(&self) -> Option<usize> {
        match &self.command {
            Command::Serve(serve) => serve.workers(),
            _ => None,
        }
    }

    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let level = match &self.command {
            Command::Serve(_) | Command::Controller(_) | Command::Audit(_) => None,
            _ if self.verbose => Some(Level::Debug),
            Command::Run(_)
            | Command::Pull(_)
            | Command::Push(_)
            | Command::Verify(_)
            | Command::Digest(_)
            | Command::Inspect(_)
            | Command::Policies
            | Command::Rm(_)
            | Command::Save(_)
            | Command::Load(_)
            | Command::Scaffold(_)
            | Command::Info => Some(Level::Info),
            _ => Some(Level::Warn),
        };
        if let Some(level) = level {
            logging::init_for_command(level, !self.no_color)?;
        }
        let done = |()| ExitCode::SUCCESS;
        match self.command {
            Command::Serve(command) => command.run().await.map(done),
            Command::Controller(command) => command.run().await,
            Command::Audit(command) => command.run().await,
            Command::Report(command) => command.run().await.map(done),
            Command::Doctor(command) => command.run().await,
            Command::Exceptions(exceptions::Command::Generate(command)) => command.run().await,
            Command::Suspend(command) => command.run().await.map(done),
            Command::Resume(command) => command.run().await.map(done),
            Command::Run(command) => command.run().await.map(done),
            Command::Bench(command) => command.run().await.map(done),
            Command::Scan(command) => blocking(|| Ok(command.run())).await,
            Command::Test(command) => blocking(|| command.run()).await,
            Command::Builtins(command) => command.run().map(done),
            Command::Schema(command) => command.run().map(done),
            Command::New(command) => command.run().map(done),
            Command::Build(command) => command.run().map(done),
            Command::Annotate(command) => command.run().await.map(done),
            Command::Pull(command) => command.run().await.map(done),
            Command::Push(command) => command.run().await.map(done),
            Command::Verify(command) => command.run().await.map(done),
            Command::Digest(command) => command.run().await.map(done),
            Command::Inspect(command) => command.run().await.map(done),
            Command::Scaffold(command) => command.run().await.map(done),
            Command::Rm(command) => command.run().map(done),
            Command::Save(command) => command.run().map(done),
            Command::Load(command) => command.run().map(done),
            Command::Policies => policies::run().map(done),
            Command::Info => info::run().map(done),
            Command::Completions(command) => command.run().map(done),
            Command::Docs(command) => command.run().map(done),
            Command::Precompile { dir } => precompile::run(&dir).map(done),
            Command::SelfSign { dir } => self_sign::run(&dir).map(done),
        }
    }
}

fn started_as(name: &str) -> bool {
    PathBuf::from(std::env::args_os().next().unwrap_or_default()).ends_with(name)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_flags_do_not_contradict_each_other() {
        super::Cli::explained().debug_assert();
    }
}
