//! A server under measurement, and what the kernel knows of it.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;
use wasmgate_tests::{Daemon, binary, free_port, http_client};

use crate::Bench;
use crate::client::Target;

pub(crate) struct MeasuredServer {
    pub(crate) port: u16,
    pub(crate) probe_port: u16,
    pub(crate) ready_after: Duration,
    /// Until every policy runs as it will from then on.
    pub(crate) settled_after: Duration,
    pub(crate) folder: TempDir,
    daemon: Daemon,
}

impl MeasuredServer {
    pub(crate) async fn ours(bench: &Bench, policies: &Value) -> Result<Self> {
        Self::ours_with(bench, policies, bench.cache.path(), &[]).await
    }

    pub(crate) async fn ours_with(
        bench: &Bench,
        policies: &Value,
        cache: &Path,
        flags: &[&str],
    ) -> Result<Self> {
        Self::wasmgate(bench, Command::new(binary()), policies, cache, flags).await
    }

    /// `command` is a wasmgate, without its arguments.
    pub(crate) async fn wasmgate(
        bench: &Bench,
        mut command: Command,
        policies: &Value,
        cache: &Path,
        flags: &[&str],
    ) -> Result<Self> {
        command
            .arg("serve")
            .arg("--cache-dir")
            .arg(cache)
            .args(flags);
        let mut server = Self::policy_server(bench, command, policies).await?;
        server.finish_loading().await?;
        Ok(server)
    }

    pub(crate) async fn kubewarden(bench: &Bench, policies: &Value) -> Result<Option<Self>> {
        let Some(peer) = &bench.peer else {
            return Ok(None);
        };
        Self::policy_server(bench, Command::new(peer), policies)
            .await
            .map(Some)
    }

    /// Both take the same flags.
    async fn policy_server(bench: &Bench, mut command: Command, policies: &Value) -> Result<Self> {
        let folder = TempDir::new()?;
        std::fs::write(folder.path().join("policies.yml"), policies.to_string())?;
        let (port, probe_port) = (free_port(), free_port());
        command
            .args([
                "--addr=127.0.0.1",
                "--log-level=warn",
                "--ignore-kubernetes-connection-failure",
            ])
            .args([
                format!("--port={port}"),
                format!("--readiness-probe-port={probe_port}"),
            ])
            .arg("--cert-file")
            .arg(&bench.leaf.cert_file)
            .arg("--key-file")
            .arg(&bench.leaf.key_file)
            .env("KUBECONFIG", folder.path().join("none"))
            .env_remove("KUBERNETES_SERVICE_HOST");
        Self::start(command, folder, (port, probe_port), "/readiness").await
    }

    pub(crate) async fn start(
        mut command: Command,
        folder: TempDir,
        (port, probe_port): (u16, u16),
        probe: &str,
    ) -> Result<Self> {
        let (client, url) = (
            http_client().build()?,
            format!("http://127.0.0.1:{probe_port}{probe}"),
        );
        let began = Instant::now();
        let mut daemon = Daemon::start(command.current_dir(&folder));
        while !client
            .get(&url)
            .send()
            .await
            .is_ok_and(|reply| reply.status().is_success())
        {
            ensure!(
                daemon.exited().is_none() && began.elapsed().as_secs() < 600,
                "{command:?} did not start:\n{}",
                daemon.log()
            );
            tokio::time::sleep(Duration::from_millis(2).max(began.elapsed() / 100)).await;
        }
        Ok(Self {
            port,
            probe_port,
            ready_after: began.elapsed(),
            settled_after: began.elapsed(),
            folder,
            daemon,
        })
    }

    /// Our server turns ready before its code is optimised, and after 30 s whatever is still loading.
    async fn finish_loading(&mut self) -> Result<()> {
        let began = Instant::now();
        loop {
            let status = self.status().await?;
            if !status.contains(r#""loading""#) && !status.contains(r#""optimizing":true"#) {
                self.settled_after = self.ready_after + began.elapsed();
                return Ok(());
            }
            ensure!(began.elapsed().as_secs() < 900, "the policies do not load");
            tokio::time::sleep(Duration::from_millis(100).max(began.elapsed() / 20)).await;
        }
    }

    pub(crate) async fn status(&self) -> Result<String> {
        let url = format!("http://127.0.0.1:{}/status", self.probe_port);
        Ok(http_client().build()?.get(url).send().await?.text().await?)
    }

    /// A policy's route, held to the answer that it gives now.
    pub(crate) async fn validate(&self, bench: &Bench, id: &str) -> Result<Target> {
        Target::new(
            bench,
            self.port,
            &format!("/validate/{id}"),
            bench.request.clone(),
        )
        .await
    }

    /// The user and the system time of all its threads.
    pub(crate) fn cpu(&self) -> Result<[Duration; 2]> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.daemon.pid()))?;
        let after_name = stat.rsplit(") ").next().unwrap_or_default();
        let time = |nth| {
            let ticks: f64 = after_name.split(' ').nth(nth).context("no time")?.parse()?;
            anyhow::Ok(Duration::from_secs_f64(
                ticks / rustix::param::clock_ticks_per_second() as f64,
            ))
        };
        Ok([time(11)?, time(12)?])
    }

    /// Resident megabytes: now, at most, and now without the mapped files that the kernel can drop.
    pub(crate) fn memory(&self) -> Result<[f64; 3]> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.daemon.pid()))?;
        let megabytes = |name| {
            let value = status
                .lines()
                .find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
            anyhow::Ok(value.context("no memory figure")?.parse::<f64>()? * 1024.0 / 1e6)
        };
        Ok([
            megabytes("VmRSS:")?,
            megabytes("VmHWM:")?,
            megabytes("RssAnon:")?,
        ])
    }
}
