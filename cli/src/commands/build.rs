//! `build`: from a policy in Rust or Rego to an annotated module.

use std::path::PathBuf;

use wasmgate_builtins::authoring;

#[derive(clap::Args)]
pub(crate) struct Build {
    /// The policy's folder, with its metadata.yml, and a Cargo.toml or a policy.rego
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// Where to write the module [default: policy.wasm in the folder]
    #[arg(short, long, value_name = "FILE")]
    output_path: Option<PathBuf>,
}

impl Build {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let module = authoring::build(&self.folder)?;
        let output = self
            .output_path
            .unwrap_or(self.folder.join(authoring::MODULE_FILE));
        // A running server may be watching the file.
        wasmgate_registry::write_atomically(&output, &module)?;
        let size = module.len().div_ceil(1024);
        crate::output::say!("Wrote {} ({size} KiB)", output.display());
        Ok(())
    }
}
