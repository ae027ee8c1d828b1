//! The command line.

mod annotate;
mod audit;
mod author;
mod check;
mod controller;
mod housekeeping;
mod operate;
mod run;
mod serve;
pub(crate) mod store;

use std::{ffi::OsString, path::Path, process::ExitCode};

use clap::{Parser, Subcommand};

use crate::logging::{self, Level};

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
    #[command(flatten)]
    Audit(audit::Command),
    #[command(flatten)]
    Operate(operate::Command),
    /// Evaluate one request against a policy, or against a file of policy resources
    Run(run::Run),
    /// Time a policy on one request
    Bench(run::Bench),
    #[command(flatten)]
    Check(check::Command),
    #[command(flatten)]
    Author(author::Command),
    /// Embed metadata in a module
    Annotate(annotate::Annotate),
    #[command(flatten)]
    Store(store::Command),
    #[command(flatten)]
    Housekeeping(housekeeping::Command),
}

impl Cli {
    /// Under the name `policy-server` the binary is `wasmgate serve`. Under `kwctl` nothing changes,
    /// since its commands are ours.
    pub(crate) fn from_arguments() -> Self {
        let mut arguments: Vec<OsString> = std::env::args_os().collect();
        if started_as_policy_server() && arguments.get(1).is_none_or(|first| first != "docs") {
            arguments.insert(1, "serve".into());
        }
        Self::parse_from(arguments)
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
            Command::Run(_) | Command::Store(_) => Some(Level::Info),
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
            Command::Operate(command) => command.run().await,
            Command::Run(command) => command.run().await.map(done),
            Command::Bench(command) => command.run().await.map(done),
            Command::Check(command) => command.run().await,
            Command::Author(command) => command.run().await,
            Command::Annotate(command) => command.run().await.map(done),
            Command::Store(command) => command.run().await,
            Command::Housekeeping(command) => command.run().map(done),
        }
    }
}

fn started_as_policy_server() -> bool {
    let program = std::env::args_os().next().unwrap_or_default();
    Path::new(&program)
        .file_name()
        .is_some_and(|name| name == "policy-server")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_flags_do_not_contradict_each_other() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
