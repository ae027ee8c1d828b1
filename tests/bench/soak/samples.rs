//! The pods' memory over time, and the certificates that came and went.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use wasmgate_tests::Release;

use crate::{Soak, minutes_and_seconds, processes};

pub(crate) const CA: &str = "wasmgate-ca";
const INTERVAL: Duration = Duration::from_secs(5);
const ROWS: usize = 20;

#[derive(Default)]
pub(crate) struct Samples {
    /// For the servers, oldest first, and for the controller.
    memory: Vec<(Duration, [Vec<Reading>; 2])>,
    authorities: BTreeSet<Vec<u8>>,
    leaves: BTreeSet<Vec<u8>>,
}

struct Reading {
    age: Duration,
    mib: f64,
}

pub(crate) async fn run(soak: &Soak) -> anyhow::Result<Samples> {
    let mut samples = Samples::default();
    while !soak.over.get() {
        // There is nothing to be had while the API server is away.
        let _ = tokio::time::timeout(INTERVAL, samples.take(soak)).await;
        tokio::time::sleep(INTERVAL).await;
    }
    Ok(samples)
}

impl Samples {
    async fn take(&mut self, soak: &Soak) -> anyhow::Result<()> {
        let servers = readings(soak, "kubewarden/policy-server=default").await?;
        let controllers = readings(soak, Release::CONTROLLER).await?;
        self.memory
            .push((soak.began.elapsed(), [servers, controllers]));
        self.authorities
            .extend(certificates(soak, CA, "ca.crt").await?);
        self.leaves
            .extend(certificates(soak, "policy-server-default", "tls.crt").await?);
        Ok(())
    }

    pub(crate) fn has_memory(&self) -> bool {
        let mut rows = self.memory.iter();
        rows.any(|(_, pods)| pods.iter().all(|readings| !readings.is_empty()))
    }

    pub(crate) fn print(&self) {
        println!(
            "It went through {} CAs and {} serving certificates.\n",
            self.authorities.len(),
            self.leaves.len()
        );
        println!("Resident memory in MiB, with the pod's age:\n");
        println!("| Time | The older server | The younger server | The controller |");
        println!("|---|---|---|---|");
        let step = self.memory.len().div_ceil(ROWS).max(1);
        for (time, [servers, controllers]) in self.memory.iter().rev().step_by(step).rev() {
            let cells = [
                servers.first(),
                servers.iter().skip(1).last(),
                controllers.last(),
            ];
            let cells = cells.map(|reading| match reading {
                Some(Reading { age, mib }) => format!("{mib:.1} ({})", minutes_and_seconds(*age)),
                None => String::new(),
            });
            println!("| {} | {} |", minutes_and_seconds(*time), cells.join(" | "));
        }
    }
}

async fn readings(soak: &Soak, selector: &str) -> anyhow::Result<Vec<Reading>> {
    let read = |pod: &serde_json::Value| {
        let born: jiff::Timestamp = pod["metadata"]["creationTimestamp"]
            .as_str()?
            .parse()
            .ok()?;
        Some(Reading {
            age: jiff::Timestamp::now().duration_since(born).unsigned_abs(),
            mib: processes::resident_mib(pod)?,
        })
    };
    let mut pods = soak.release.pods(selector).await?;
    pods.sort_by_key(|pod| pod["metadata"]["creationTimestamp"].to_string());
    Ok(pods.iter().filter_map(read).collect())
}

pub(crate) fn secret_path(soak: &Soak, name: &str) -> String {
    let namespace = &soak.release.namespace;
    format!("/api/v1/namespaces/{namespace}/secrets/{name}")
}

/// The certificates under one key of a Secret, as DER.
pub(crate) async fn certificates(
    soak: &Soak,
    secret: &str,
    key: &str,
) -> anyhow::Result<Vec<Vec<u8>>> {
    let secret = soak.node.get(&secret_path(soak, secret)).await?;
    let pem = BASE64_STANDARD.decode(secret["data"][key].as_str().context("no such key")?)?;
    x509_parser::pem::Pem::iter_from_buffer(&pem)
        .map(|block| Ok(block?.contents))
        .collect()
}
