//! `completions`: a script for a shell.

#[derive(clap::Args)]
pub(crate) struct Completions {
    #[arg(short, long)]
    shell: clap_complete::Shell,
}

impl Completions {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let name = match super::started_as("kwctl") {
            true => "kwctl",
            false => "wasmgate",
        };
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut super::Cli::explained(), name, &mut script);
        crate::output::print(&String::from_utf8(script)?)
    }
}
