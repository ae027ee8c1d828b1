//! A quick policy's latency beside neighbours that misbehave, in a cgroup with the chart's memory limit.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::json;
use wasmgate_tests::{Neighbours, repository, with};

use crate::Bench;
use crate::cgroup::Cgroup;
use crate::client::{Target, micros};
use crate::policies::{self, POD_SECURITY};
use crate::report::{Rounds, quantile, row, table};

/// The default of a webhook's `timeoutSeconds`. A mix is measured for longer, to see its calls end.
const TIMEOUT: u32 = 10;
const BETWEEN_CALLS: Duration = Duration::from_millis(5);

pub(crate) async fn run(bench: &Bench) -> Result<()> {
    let limit = default_limit()?;
    let [mut alone, mut beside, mut tail, mut peak, mut after] = <[Rounds; 5]>::default();
    for seed in 0..bench.rounds {
        let folder = tempfile::tempdir()?;
        let neighbours = Neighbours::new(seed.into(), folder.path());
        let file = with(
            neighbours.policies.clone(),
            json!({POD_SECURITY: policies::pod_security()}),
        );
        let cgroup = Cgroup::new(limit)?;
        let server = cgroup.serve(bench, &file, folder.path()).await?;
        let target = server.validate(bench, POD_SECURITY).await?;
        alone
            .0
            .push(quantile(&latencies(&target, 2 * bench.period).await?, 0.5));

        let (client, review) = (
            bench.pki.client().build()?,
            serde_json::from_slice(&bench.request)?,
        );
        let origin = format!("https://localhost:{}", server.port);
        // A task of its own would need a thread of its own, and so the server's second core.
        let latencies = tokio::select! {
            error = neighbours.provoke(&client, &origin, &review, TIMEOUT) => bail!("seed {seed}: {error:?}"),
            done = latencies(&target, Duration::from_secs(u64::from(TIMEOUT) + 5)) => done?,
        };
        beside.0.push(quantile(&latencies, 0.5));
        tail.0.push(quantile(&latencies, 0.99));
        peak.0.push(cgroup.peak()? / 1e6);
        drop(client);
        tokio::time::sleep(Duration::from_secs(3)).await;
        after.0.push(server.memory()?[2]);
    }
    table(
        &format!("Beside misbehaving neighbours, within {} MiB", limit >> 20),
        &[
            "p50 µs alone",
            "p50 µs beside them",
            "Ratio",
            "p99 µs beside them",
            "The cgroup's peak, MB",
            "Anonymous MB 3 s later",
        ],
    );
    row(&[&alone, &beside, &beside.over(&alone), &tail, &peak, &after]);
    Ok(())
}

/// One call at a time, each of which must get the right answer.
async fn latencies(target: &Target, period: Duration) -> Result<Vec<f64>> {
    let (mut connection, end) = (target.connect().await?, Instant::now() + period);
    let mut latencies = Vec::new();
    while Instant::now() < end {
        tokio::time::sleep(BETWEEN_CALLS).await;
        let began = Instant::now();
        connection.call().await?;
        latencies.push(micros(began.elapsed()));
    }
    Ok(latencies)
}

/// In bytes.
fn default_limit() -> Result<u64> {
    let values = std::fs::read(repository().join("charts/wasmgate/values.yaml"))?;
    let values = wasmgate_kubernetes::yaml::single(&values)?
        .context("no values")?
        .value;
    let limit = values["policyServer"]["limits"]["memory"].as_str();
    let gibibytes = limit.and_then(|limit| limit.strip_suffix("Gi")?.parse::<u64>().ok());
    Ok(gibibytes.context("the chart's limit is not in whole Gi")? << 30)
}
