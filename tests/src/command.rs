//! Running a program to its end.

use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::io::AsyncWriteExt;

const LONGEST_RUN: Duration = Duration::from_secs(900);

/// What a finished program left.
#[derive(Debug, Clone)]
pub struct Output {
    pub command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Standard output, or an error that holds everything the program said.
    pub fn ok(self) -> anyhow::Result<String> {
        anyhow::ensure!(
            self.code == Some(0),
            "{} ended with {:?}:\n{}{}",
            self.command,
            self.code,
            self.stdout,
            self.stderr
        );
        Ok(self.stdout)
    }

    /// Standard output of a program that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        match self.ok() {
            Ok(stdout) => stdout,
            Err(error) => panic!("{error}"),
        }
    }

    /// Standard error of a program that must have failed.
    #[track_caller]
    pub fn failure(self) -> String {
        assert_ne!(
            self.code,
            Some(0),
            "{} should have failed:\n{}",
            self.command,
            self.stdout
        );
        self.stderr
    }
}

/// Runs `command` with `input` on its standard input, without blocking the runtime.
pub async fn run(command: Command, input: &str) -> Output {
    let name = format!("{command:?}");
    let mut child = tokio::process::Command::from(command)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
    let mut stdin = child.stdin.take().expect("stdin is piped");
    let feed = async move {
        // A program may end without reading its input.
        let _ = stdin.write_all(input.as_bytes()).await;
    };
    let finish = async { tokio::join!(feed, child.wait_with_output()).1 };
    let output = tokio::time::timeout(LONGEST_RUN, finish)
        .await
        .unwrap_or_else(|_| panic!("{name} did not end within {LONGEST_RUN:?}"))
        .unwrap_or_else(|error| panic!("cannot read from {name}: {error}"));
    Output {
        command: name,
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}
