//! Time from exec to readiness, and memory.

use anyhow::Result;
use serde_json::json;

use crate::Bench;
use crate::client::Cost;
use crate::measured::MeasuredServer;
use crate::policies::{self, POD_SECURITY};
use crate::report::{Rounds, row, table};

#[derive(Default)]
struct Figures {
    ready: Rounds,
    optimised: Rounds,
    settled: Rounds,
    peak: Rounds,
}

pub(crate) async fn run(bench: &Bench) -> Result<()> {
    let file = match bench.official.as_slice() {
        [] => json!({POD_SECURITY: policies::pod_security()}),
        official => policies::file_of(official),
    };
    let ids: Vec<_> = file
        .as_object()
        .into_iter()
        .flatten()
        .map(|(id, _)| id.as_str())
        .collect();
    let [mut cold, mut warm, mut theirs] = <[Figures; 3]>::default();
    for _ in 0..bench.rounds {
        let cache = tempfile::tempdir()?;
        for figures in [&mut cold, &mut warm] {
            figures
                .add(
                    bench,
                    MeasuredServer::ours_with(bench, &file, cache.path(), &[]).await?,
                    &ids,
                )
                .await?;
        }
        if let Some(peer) = MeasuredServer::kubewarden(bench, &file).await? {
            theirs.add(bench, peer, &ids).await?;
        }
    }
    table(
        &format!("Start with {} modules", ids.len()),
        &[
            "Server",
            "Ready ms",
            "Times sooner",
            "Optimised ms",
            "Settled MB",
            "Peak MB",
        ],
    );
    for (name, figures) in [
        ("Wasmgate, warm cache", &warm),
        ("Wasmgate, empty cache", &cold),
        ("Kubewarden", &theirs),
    ] {
        if !figures.ready.0.is_empty() {
            row(&[
                &name,
                &figures.ready,
                &theirs.ready.over(&figures.ready),
                &figures.optimised,
                &figures.settled,
                &figures.peak,
            ]);
        }
    }
    Ok(())
}

impl Figures {
    /// Memory is read once every policy has given a verdict and the first has been under load.
    async fn add(&mut self, bench: &Bench, server: MeasuredServer, ids: &[&str]) -> Result<()> {
        for id in ids {
            server.validate(bench, id).await?;
        }
        Cost::default()
            .measure(
                bench.period,
                &server,
                &server.validate(bench, ids[0]).await?,
            )
            .await?;
        tokio::time::sleep(bench.period).await;
        let [settled, peak, _] = server.memory()?;
        self.ready.0.push(server.ready_after.as_secs_f64() * 1000.0);
        self.optimised
            .0
            .push(server.settled_after.as_secs_f64() * 1000.0);
        self.settled.0.push(settled);
        self.peak.0.push(peak);
        Ok(())
    }
}
