//! `new`: starts a policy.

use std::path::PathBuf;

use wasmgate_builtins::authoring;

#[derive(clap::Args)]
pub(crate) struct New {
    /// The folder to make. Its last part is the policy's name, such as `no-latest-tag`
    #[arg(value_name = "NAME")]
    folder: PathBuf,
    /// What the policy is written in
    #[arg(short, long, value_enum, default_value = "rust")]
    language: Language,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Rust,
    Cel,
    Rego,
}

impl New {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let (language, next) = match self.language {
            Language::Rust => (
                authoring::Language::Rust,
                "`cargo test` and `wasmgate test`",
            ),
            Language::Cel => (authoring::Language::Cel, "`wasmgate test`"),
            Language::Rego => (
                authoring::Language::Rego,
                "`wasmgate test`, which needs `opa`",
            ),
        };
        authoring::create(&self.folder, language)?;
        crate::output::say!("Created {}. In it, run {next}.", self.folder.display());
        Ok(())
    }
}
