//! Runs the scanner, and watches its time and memory.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::{Value, json};
use tempfile::TempDir;
use wasmgate_tests::{ApiServer, Daemon, Pki, Server, binary};

use crate::setup::{SCANNER, text};

/// The names of a Pod and of a policy that refuses it.
pub(crate) type Failures = BTreeSet<(String, String)>;

pub(crate) struct Scanner {
    pub page_size: usize,
    kubeconfig: PathBuf,
    ca_file: PathBuf,
    url: String,
    folder: TempDir,
}

pub(crate) struct Scan {
    pub time: Duration,
    pub summary: Value,
    peak_kilobytes: u64,
}

impl Scanner {
    pub(crate) fn new(
        api: &ApiServer,
        server: &Server,
        pki: &Pki,
        page_size: usize,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            page_size,
            kubeconfig: api.kubeconfig_for(SCANNER),
            ca_file: pki.ca_file(),
            url: server.url(""),
            folder: TempDir::new()?,
        })
    }

    /// Time and memory include writing every result to a file, from which they are checked.
    pub(crate) async fn run(&self, args: &[&str]) -> anyhow::Result<Scan> {
        let mut command = Command::new(binary());
        command
            .args([
                "audit",
                "--policy-server-url",
                &self.url,
                "--page-size",
                &self.page_size.to_string(),
            ])
            .args(args);
        command
            .arg("--extra-ca")
            .arg(&self.ca_file)
            .arg("--json")
            .arg(self.results());
        command
            .env("KUBECONFIG", &self.kubeconfig)
            .env("NO_PROXY", "127.0.0.1");
        let started = Instant::now();
        let mut process = Daemon::start(&mut command);
        let mut peak_kilobytes = 0;
        let status = loop {
            peak_kilobytes = high_water_mark(process.pid()).unwrap_or(peak_kilobytes);
            match process.exited() {
                Some(status) => break status,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        };
        let time = started.elapsed();
        ensure!(status.success(), "the scanner failed:\n{}", process.log());
        #[derive(serde::Deserialize)]
        struct Output {
            summary: Value,
        }
        let Output { summary } = serde_json::from_slice(&std::fs::read(self.results())?)?;
        Ok(Scan {
            time,
            summary,
            peak_kilobytes,
        })
    }

    /// What the last run found.
    pub(crate) fn failures(&self) -> anyhow::Result<Failures> {
        let mut failures = Failures::new();
        for line in BufReader::new(std::fs::File::open(self.results())?).lines() {
            let line = line?;
            if line.contains(r#""result":"fail""#) {
                let result: Value = serde_json::from_str(line.trim_end_matches(','))?;
                failures.insert((
                    text(&result["name"]).to_owned(),
                    text(&result["policy"]).to_owned(),
                ));
            }
        }
        Ok(failures)
    }

    fn results(&self) -> PathBuf {
        self.folder.path().join("audit.json")
    }
}

fn high_water_mark(pid: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status
        .split_once("VmHWM:")?
        .1
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

impl Scan {
    pub(crate) fn expect(
        &self,
        evaluated: usize,
        reused: usize,
        written: usize,
    ) -> anyhow::Result<()> {
        let did =
            json!(["evaluated", "reused", "reportsWritten"].map(|field| &self.summary[field]));
        let wanted = json!([evaluated, reused, written]);
        ensure!(
            did == wanted,
            "evaluated, reused and written are {did}, not {wanted}"
        );
        Ok(())
    }
}

impl Display for Scan {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{:.1} s, {} MB",
            self.time.as_secs_f64(),
            self.peak_kilobytes * 1024 / 1_000_000
        )
    }
}
