//! A thousand policies in a small cgroup, beside ten with no limit.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use crate::cgroup::Cgroup;
use crate::client::{Cost, Target};
use crate::measured::MeasuredServer;
use crate::report::{figure, row, table};
use crate::{Bench, policies};

const MANY: usize = 1000;
const MODULES: usize = 20;
const LONGEST_WAIT: Duration = Duration::from_secs(180);
const LIMIT: u64 = 512 << 20;

pub(crate) async fn run(bench: &Bench) -> Result<()> {
    if bench.official.is_empty() {
        return Ok(());
    }
    let few = MeasuredServer::ours(bench, &policies::file_of(&bench.official)).await?;
    let (folder, cgroup) = (tempfile::tempdir()?, Cgroup::new(LIMIT)?);
    let file = many_policies(bench, folder.path())?;
    let crowded = cgroup.serve(bench, &file, folder.path()).await?;

    // A warm-up that found no room in that crush is made again.
    let began = Instant::now();
    while crowded.status().await?.contains(r#""start":"cold""#) && began.elapsed() < LONGEST_WAIT {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let (warm_after, cold) = (
        crowded.settled_after + began.elapsed(),
        crowded.status().await?.matches(r#""start":"cold""#).count(),
    );

    let paths = |ids: Vec<String>| Vec::from_iter(ids.iter().map(|id| format!("/validate/{id}")));
    let numbered = |range: std::ops::Range<usize>| paths(range.map(|it| it.to_string()).collect());
    let named = paths(bench.official.iter().map(|it| it.name.clone()).collect());
    let cases = [
        ("Ten policies, each in turn", &few, named),
        (
            "The last ten of the thousand",
            &crowded,
            numbered(MANY - bench.official.len()..MANY),
        ),
        ("Each of the thousand in turn", &crowded, numbered(0..MANY)),
    ];
    let mut targets = Vec::new();
    for (_, server, paths) in &cases {
        targets.push(Target::in_turn(bench, server.port, paths, bench.request.clone()).await?);
    }
    let runs = Vec::from_iter(cases.iter().map(|case| case.1).zip(&targets));
    let costs = Cost::of_each(bench, &runs).await?;
    table(
        &format!(
            "{MANY} policies over {MODULES} modules, within {} MiB",
            LIMIT >> 20
        ),
        &["Calls", "CPU µs/request", "Over the first"],
    );
    for (case, cost) in cases.iter().zip(&costs) {
        row(&[&case.0, &cost.cpu, &cost.cpu.over(&costs[0].cpu)]);
    }
    println!(
        "\nThey loaded in {} s, and all but {cold} had an image after {} s. Anonymous memory is {} MB, and the cgroup's peak, with the page cache, was {} MB.",
        crowded.settled_after.as_secs(),
        warm_after.as_secs(),
        figure(crowded.memory()?[2]),
        figure(cgroup.peak()? / 1e6),
    );
    Ok(())
}

/// Policies that all have different settings, so that none can share an image. The modules are
/// copies of the official ones that differ in a custom section, and so in their digest.
fn many_policies(bench: &Bench, folder: &std::path::Path) -> Result<Value> {
    let mut entries = Vec::new();
    for (nth, official) in bench.official.iter().cycle().take(MODULES).enumerate() {
        let uri = official.entry["module"].as_str().unwrap_or_default();
        let wasm = std::fs::read(uri.trim_start_matches("file://"))?;
        let path = folder.join(format!("{nth}.wasm"));
        std::fs::write(
            &path,
            wasmgate_policy::metadata::with_custom_section(&wasm, "copy", &[nth as u8])?,
        )?;
        entries.push(json!({"module": format!("file://{}", path.display()), "settings": official.entry["settings"]}));
    }
    let policies = entries
        .into_iter()
        .cycle()
        .take(MANY)
        .enumerate()
        .map(|(nth, mut entry)| {
            entry["settings"]["owner"] = nth.into();
            (nth.to_string(), entry)
        });
    Ok(Value::Object(policies.collect()))
}
