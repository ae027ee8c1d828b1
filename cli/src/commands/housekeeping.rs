//! Small commands about the program itself.

use std::{
    fs,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use clap::CommandFactory;

use super::Cli;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print a shell completion script
    Completions {
        #[arg(short, long)]
        shell: clap_complete::Shell,
    },
    /// Write the reference of all commands and flags as Markdown
    Docs {
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
    /// Compile the built-in policies into a folder, for a container image
    #[command(hide = true)]
    Precompile { dir: PathBuf },
    /// Write tls.crt and tls.key for localhost into a folder, for trying the server out
    #[command(hide = true)]
    SelfSign { dir: PathBuf },
}

impl Command {
    pub(crate) fn run(self) -> Result<()> {
        match self {
            Self::Completions { shell } => {
                let program = std::env::args().next().unwrap_or_default();
                let name = if Path::new(&program).ends_with("kwctl") {
                    "kwctl"
                } else {
                    "wasmgate"
                };
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), name, &mut script);
                Ok(std::io::stdout().write_all(&script)?)
            }
            Self::Docs { output } => {
                let mut command = Cli::command();
                command.build();
                let text = reference(&mut command);
                fs::write(&output, text)
                    .with_context(|| format!("cannot write {}", output.display()))
            }
            Self::Precompile { dir } => wasmgate_builtins::names().try_for_each(|name| {
                wasmgate_runtime::precompile(wasmgate_builtins::module(name)?, &dir)
                    .map_err(|error| anyhow!("cannot precompile builtin://{name}: {error}"))
            }),
            Self::SelfSign { dir } => {
                self_sign(&dir).with_context(|| format!("cannot write to {}", dir.display()))
            }
        }
    }
}

fn reference(command: &mut clap::Command) -> String {
    let name = command
        .get_bin_name()
        .unwrap_or(command.get_name())
        .to_owned();
    // The values of variables are the reader's, not part of the reference.
    let help = command
        .clone()
        .mut_args(|arg| arg.hide_env_values(true))
        .render_long_help();
    let children = command
        .get_subcommands_mut()
        .filter(|child| !child.is_hide_set() && child.get_name() != "help");
    format!(
        "## {name}\n\n```text\n{help}```\n\n{}",
        children.map(reference).collect::<String>()
    )
}

fn self_sign(dir: &Path) -> Result<()> {
    let made =
        rcgen::generate_simple_self_signed(["localhost", "127.0.0.1", "::1"].map(String::from))?;
    fs::create_dir_all(dir)?;
    fs::write(dir.join("tls.crt"), made.cert.pem())?;
    let mut key = fs::File::options()
        .create(true)
        .write(true)
        .truncate(true)
        .mode(0o600)
        .open(dir.join("tls.key"))?;
    Ok(key.write_all(made.signing_key.serialize_pem().as_bytes())?)
}
