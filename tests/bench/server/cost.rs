//! Server CPU for one policy at a time.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use wasmgate_tests::binary;

use crate::Bench;
use crate::client::Cost;
use crate::measured::MeasuredServer;
use crate::policies::{self, Official, POD_SECURITY};
use crate::report::{Rounds, row, table};

pub(crate) async fn run(bench: &Bench) -> Result<()> {
    let built_in = Official {
        name: POD_SECURITY.into(),
        entry: policies::pod_security(),
        is_mutating: false,
    };
    measure(bench, "Official modules", &bench.official, true).await?;
    measure(bench, "Other modules", &bench.others, true).await?;
    measure(bench, "A built-in policy, which denies", &[built_in], false).await
}

async fn measure(bench: &Bench, title: &str, modules: &[Official], with_peer: bool) -> Result<()> {
    if modules.is_empty() {
        return Ok(());
    }
    let file = policies::file_of(modules);
    let peer = match with_peer {
        true => MeasuredServer::kubewarden(bench, &file).await?,
        false => None,
    };
    let ours = MeasuredServer::ours(bench, &file).await?;
    let columns = [
        "Policy",
        "CPU µs/request",
        "% kernel",
        "In the guest µs",
        "Over the guest",
        "Kubewarden µs",
        "% kernel",
        "Times ours",
    ];
    table(title, &columns);
    let (mut over_guest, mut times) = (Rounds::default(), Rounds::default());
    for Official { name, entry, .. } in modules {
        let mut runs = Vec::new();
        for server in [&ours].into_iter().chain(&peer) {
            runs.push((server, server.validate(bench, name).await?, Cost::default()));
        }
        let answers = runs
            .iter()
            .map(|run| run.1.answer())
            .collect::<Result<Vec<_>>>()?;
        ensure!(
            answers.iter().all(|it| *it == answers[0]),
            "the servers disagree on {name}: {answers:?}"
        );
        let mut guest = Rounds::default();
        for _ in 0..bench.rounds {
            guest.0.push(time_in_guest(bench, entry).await?);
            for (server, target, cost) in &mut runs {
                cost.measure(bench.period, server, target).await?;
            }
        }
        let (own, nobody) = (&runs[0].2, Cost::default());
        let theirs = runs.get(1).map_or(&nobody, |run| &run.2);
        let ratios = [own.cpu.over(&guest), theirs.cpu.over(&own.cpu)];
        row(&[
            name,
            &own.cpu,
            &own.kernel,
            &guest,
            &ratios[0],
            &theirs.cpu,
            &theirs.kernel,
            &ratios[1],
        ]);
        over_guest.0.push(ratios[0].median());
        times.0.extend(peer.as_ref().map(|_| ratios[1].median()));
    }
    if modules.len() > 1 {
        row(&[
            &"The median module",
            &"",
            &"",
            &"",
            &over_guest,
            &"",
            &"",
            &times,
        ]);
    }
    Ok(())
}

/// The floor under any host: microseconds in the module's own code, as `wasmgate bench` has it.
async fn time_in_guest(bench: &Bench, entry: &Value) -> Result<f64> {
    let mut command = Command::new(binary());
    command
        .args([
            "bench",
            "--warm-up-time=0",
            "--measurement-time=0",
            "--num-samples=500",
            "--request-path=-",
        ])
        .arg(format!("--settings-json={}", entry["settings"]))
        .args(entry["module"].as_str())
        .env("XDG_CACHE_HOME", bench.cache.path());
    let output = wasmgate_tests::run(command, str::from_utf8(&bench.request)?)
        .await
        .ok()?;
    let median = output
        .split_once("in the guest: median ")
        .and_then(|(_, rest)| rest.split(',').next());
    let median: jiff::SignedDuration = median.context("the module has no warm image")?.parse()?;
    Ok(median.as_secs_f64() * 1e6)
}
