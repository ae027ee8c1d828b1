//! Runs a program that gives credentials.

use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::files::MIB;

const TIMEOUT: Duration = Duration::from_secs(20);

/// How it ended, and what it printed. Its error output is dropped, since that may hold a secret.
pub(super) async fn run(
    mut command: Command,
    input: &[u8],
) -> Result<(ExitStatus, Vec<u8>), String> {
    let name = command.as_std().get_program().display().to_string();
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let run = async {
        let mut child = command.stderr(Stdio::null()).kill_on_drop(true).spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // One that needs no input may have exited already; its answer still counts.
            stdin.write_all(input).await.ok();
        }
        let mut output = Vec::new();
        if let Some(stdout) = child.stdout.take() {
            stdout.take(MIB).read_to_end(&mut output).await?;
        }
        std::io::Result::Ok((child.wait().await?, output))
    };
    tokio::time::timeout(TIMEOUT, run)
        .await
        .map_err(|_| format!("{name} did not answer in {} s", TIMEOUT.as_secs()))?
        .map_err(|cause| format!("cannot run {name}: {cause}"))
}
