use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub(crate) enum Command {}

impl Command {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        match self {}
    }
}
