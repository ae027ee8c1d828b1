//! `docs`: the help of every command, as Markdown.

use anyhow::{Context, Result};

#[derive(clap::Args)]
pub(crate) struct Docs {
    #[arg(short, long, value_name = "FILE")]
    output: std::path::PathBuf,
}

impl Docs {
    pub(super) fn run(self) -> Result<()> {
        let mut command = super::Cli::explained();
        command.build();
        std::fs::write(&self.output, reference(&command))
            .with_context(|| format!("cannot write {}", self.output.display()))
    }
}

fn reference(command: &clap::Command) -> String {
    let name = command.get_bin_name().unwrap_or(command.get_name());
    // The values of variables are the reader's, not part of the reference.
    let mut shown = command.clone().mut_args(|arg| arg.hide_env_values(true));
    let own = format!("## {name}\n\n```text\n{}```\n\n", shown.render_long_help());
    let children = command
        .get_subcommands()
        .filter(|child| !child.is_hide_set() && child.get_name() != "help");
    own + &children.map(reference).collect::<String>()
}
