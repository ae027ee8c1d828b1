//! A cgroup of our own, with a limit on its memory.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use wasmgate_tests::binary;

use crate::Bench;
use crate::measured::MeasuredServer;

pub(crate) struct Cgroup {
    folder: PathBuf,
    peak_file: &'static str,
    limit: u64,
}

impl Cgroup {
    pub(crate) fn new(limit: u64) -> Result<Self> {
        let ours = std::fs::read_to_string("/proc/self/cgroup")?;
        let version_1 = ours.lines().find_map(|line| line.split_once(":memory:"));
        let (parent, limit_file, peak_file) = match version_1 {
            Some((_, path)) => (
                format!("memory{path}"),
                "memory.limit_in_bytes",
                "memory.max_usage_in_bytes",
            ),
            None => (String::new(), "memory.max", "memory.peak"),
        };
        let folder = format!(
            "/sys/fs/cgroup/{parent}/wasmgate-bench-{}",
            std::process::id()
        );
        std::fs::create_dir(&folder).context("cannot make a cgroup, which takes root")?;
        let cgroup = Self {
            folder: folder.into(),
            peak_file,
            limit,
        };
        std::fs::write(cgroup.folder.join(limit_file), limit.to_string())?;
        Ok(cgroup)
    }

    /// Our server inside it, told of the limit as the chart does.
    pub(crate) async fn serve(
        &self,
        bench: &Bench,
        policies: &Value,
        cache: &Path,
    ) -> Result<MeasuredServer> {
        let mut command = Command::new("sh");
        command
            .args(["-c", r#"echo $$ >"$0/cgroup.procs" && exec "$@""#])
            .arg(&self.folder)
            .arg(binary());
        let flag = format!("--memory-limit={}", self.limit);
        MeasuredServer::wasmgate(bench, command, policies, cache, &[&flag]).await
    }

    /// In bytes, with the page cache.
    pub(crate) fn peak(&self) -> Result<f64> {
        Ok(std::fs::read_to_string(self.folder.join(self.peak_file))?
            .trim()
            .parse()?)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir(&self.folder);
    }
}
