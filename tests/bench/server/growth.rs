//! How cost grows with the object and with cores.

use anyhow::Result;
use serde_json::{Value, json};

use crate::Bench;
use crate::client::{Cost, Target};
use crate::measured::MeasuredServer;
use crate::policies::{self, POD_SECURITY};
use crate::report::{figure, row, table};

pub(crate) async fn run(bench: &Bench) -> Result<()> {
    let alone = json!({POD_SECURITY: policies::pod_security()});
    let server = MeasuredServer::ours(bench, &alone).await?;
    table("Object size", &["Request KB", "CPU µs/request", "µs/KB"]);
    for size in [0, 30_000, 300_000, 1_500_000] {
        let body = grown(&bench.request, size)?;
        let kilobytes = body.len() as f64 / 1000.0;
        let target = Target::new(bench, server.port, "/validate/pod-security", body.into()).await?;
        let cpu = Cost::of_each(bench, &[(&server, &target)])
            .await?
            .remove(0)
            .cpu;
        row(&[&figure(kilobytes), &cpu, &figure(cpu.median() / kilobytes)]);
    }

    let mut servers = Vec::new();
    for workers in ["--workers=1", "--workers=2"] {
        let server =
            MeasuredServer::ours_with(bench, &alone, bench.cache.path(), &[workers]).await?;
        let target = server.validate(bench, POD_SECURITY).await?;
        servers.push((server, target));
    }
    let runs = Vec::from_iter(servers.iter().map(|(server, target)| (server, target)));
    table("Workers", &["Workers", "CPU µs/request", "Requests/s"]);
    for (workers, cost) in (1..).zip(Cost::of_each(bench, &runs).await?) {
        row(&[&workers, &cost.cpu, &cost.rate]);
    }
    Ok(())
}

/// The review with environment variables added until it is about `size` bytes long.
fn grown(review: &[u8], size: usize) -> Result<Vec<u8>> {
    let variable = |nth| json!({"name": format!("VARIABLE_{nth:06}"), "value": "x".repeat(60)});
    let count = size.saturating_sub(review.len()) / variable(0).to_string().len();
    let mut review: Value = serde_json::from_slice(review)?;
    review["request"]["object"]["spec"]["containers"][0]["env"] =
        (0..count).map(variable).collect();
    Ok(serde_json::to_vec(&review)?)
}
