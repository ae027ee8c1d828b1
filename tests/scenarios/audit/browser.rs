//! Headless Chromium, driven over a pipe.

use std::path::Path;
use std::process::Stdio;

use anyhow::ensure;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use wasmgate_tests::{PATIENCE, eventually, require};

const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
];

pub(super) struct Browser {
    process: Child,
    commands: ChildStdin,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    last_id: u64,
    _profile: TempDir,
}

impl Browser {
    pub(super) async fn open(page: &Path) -> Option<Self> {
        if !require("chromium") {
            return None;
        }
        let profile = TempDir::new().unwrap();
        let mut process = Command::new("sh")
            // Chromium takes commands on descriptor 3 and answers on 4.
            .args([
                "-c",
                r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#,
                "sh",
            ])
            .args(FLAGS)
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .args(
                rustix::process::geteuid()
                    .is_root()
                    .then_some("--no-sandbox"),
            )
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let (commands, replies) = (
            process.stdin.take()?,
            BufReader::new(process.stdout.take()?),
        );
        let mut browser = Self {
            process,
            commands,
            replies,
            session: None,
            last_id: 0,
            _profile: profile,
        };
        let target = browser
            .call(
                "Target.createTarget",
                json!({"url": format!("file://{}", page.display())}),
            )
            .await;
        let mut attached = browser
            .call(
                "Target.attachToTarget",
                json!({"targetId": target["targetId"], "flatten": true}),
            )
            .await;
        browser.session = Some(attached["sessionId"].take());
        eventually("the page to load", PATIENCE, async || {
            let state = browser
                .evaluate("location.protocol + document.readyState")
                .await;
            ensure!(state == "file:complete", "{state}");
            Ok(())
        })
        .await;
        Some(browser)
    }

    pub(super) async fn evaluate(&mut self, expression: &str) -> Value {
        let parameters = json!({"expression": expression, "returnByValue": true});
        self.call("Runtime.evaluate", parameters).await["result"]["value"].take()
    }

    /// The text of each element that matches and can be seen.
    pub(super) async fn visible(&mut self, selector: &str) -> Vec<String> {
        let texts = format!(
            "[...document.querySelectorAll({selector:?})].filter(e => e.checkVisibility()).map(e => e.textContent)"
        );
        serde_json::from_value(self.evaluate(&texts).await).unwrap()
    }

    pub(super) async fn choose(&mut self, select: &str, option: &str) {
        let chosen = self
            .evaluate(&format!(
                "document.getElementById({select:?}).value = {option:?}"
            ))
            .await;
        assert_eq!(chosen, option);
    }

    /// Chromium ends when the pipe closes, and takes its helper processes with it.
    pub(super) async fn close(mut self) {
        drop(self.commands);
        tokio::time::timeout(PATIENCE, self.process.wait())
            .await
            .unwrap()
            .unwrap();
    }

    async fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.last_id += 1;
        let mut command = json!({"id": self.last_id, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        self.commands
            .write_all(format!("{command}\0").as_bytes())
            .await
            .unwrap();
        loop {
            let mut message = Vec::new();
            tokio::time::timeout(PATIENCE, self.replies.read_until(0, &mut message))
                .await
                .unwrap()
                .unwrap();
            assert_eq!(message.pop(), Some(0), "Chromium ended");
            let mut message: Value = serde_json::from_slice(&message).unwrap();
            if message["id"] == self.last_id {
                return message["result"].take();
            }
        }
    }
}
