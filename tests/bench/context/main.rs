//! What a policy's lookup costs as the cluster grows, and what distinct queries cost in memory.

#[path = "../../scenarios/context/caller.rs"]
mod caller;

use std::time::Instant;

use anyhow::{Context, ensure};
use clap::Parser;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use wasmgate_tests::{ApiServer, PATIENCE, eventually};

use self::caller::{Caller, names};

const API_VERSION: &str = "bench.wasmgate.dev/v1";
const NAMESPACES: usize = 10;
/// Calls in one request, so that HTTP does not hide their cost.
const BATCH: usize = 1000;

#[derive(Parser)]
struct Flags {
    /// Objects of the small kind
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    small: u32,
    /// Objects of the large kind
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    large: u32,
    /// Distinct queries for the memory table
    #[arg(long, default_value_t = 100_000)]
    queries: usize,
    /// Timed batches for each figure, of which the median is shown
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

/// A way to find object number `n`: its title, host call and fields.
type Lookup = (&'static str, &'static str, fn(usize) -> Value);

const LOOKUPS: [Lookup; 3] = [
    (
        "By name",
        "kubernetes/get_resource",
        |n| json!({"namespace": namespace(n), "name": name(n)}),
    ),
    (
        "By label",
        "kubernetes/list_resources_all",
        |n| json!({"label_selector": format!("tier=web,id={n}")}),
    ),
    (
        "By label in a namespace",
        "kubernetes/list_resources_by_namespace",
        |n| json!({"namespace": namespace(n), "label_selector": format!("id={n}")}),
    ),
];

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let flags = Flags::parse();
    let kinds = [
        ("Small", flags.small as usize),
        ("Large", flags.large as usize),
    ];
    let api = ApiServer::start().await.context("no API server")?;
    for n in 0..NAMESPACES {
        api.create_namespace(&namespace(n)).await;
    }
    for (kind, count) in kinds {
        populate(&api, kind, count).await?;
    }
    let granted = kinds.map(|(kind, _)| json!({"apiVersion": API_VERSION, "kind": kind}));
    let entry = json!({"hostCapabilities": ["kubernetes/*"], "contextAwareResources": granted});
    let caller = Caller::start(entry, |server| {
        server.env("KUBECONFIG", api.kubeconfig());
    })
    .await;
    for (kind, _) in kinds {
        // Only a list of everything waits for the cache. The second call keeps the reply small.
        let queries = [
            query(kind, json!({})),
            query(kind, json!({"label_selector": "id=0"})),
        ];
        caller
            .send(&Caller::request("kubernetes/list_resources_all", &queries))
            .await?;
    }
    caller
        .call(LOOKUPS[0].1, query("Large", LOOKUPS[0].2(0)))
        .await?;

    println!(
        "| Lookup | µs among {} | µs among {} | Ratio |",
        flags.small, flags.large
    );
    println!("|---|--:|--:|--:|");
    for lookup in LOOKUPS {
        let mut samples = [Vec::new(), Vec::new()];
        for round in 0..flags.rounds as usize {
            for ((kind, count), samples) in kinds.iter().zip(&mut samples) {
                samples.push(time(&caller, lookup, kind, *count, round).await?);
            }
        }
        let [small, large] = samples.map(median);
        println!(
            "| {} | {small:.1} | {large:.1} | {:.2} |",
            lookup.0,
            large / small
        );
    }
    memory(&caller, kinds[1].1, flags.queries).await
}

/// Microseconds a call, for a batch that is spread over all the objects.
async fn time(
    caller: &Caller,
    lookup: Lookup,
    kind: &str,
    count: usize,
    round: usize,
) -> anyhow::Result<f64> {
    let wanted = |index: usize| (round * BATCH + index) * 7919 % count;
    let queries: Vec<_> = (0..BATCH)
        .map(|index| query(kind, lookup.2(wanted(index))))
        .collect();
    let request = Caller::request(lookup.1, &queries);
    let start = Instant::now();
    let reply = caller.send(&request).await?;
    let elapsed = start.elapsed();
    check(reply, wanted(BATCH - 1))?;
    Ok(elapsed.as_secs_f64() * 1e6 / BATCH as f64)
}

async fn memory(caller: &Caller, count: usize, queries: usize) -> anyhow::Result<()> {
    let batches = queries.div_ceil(BATCH);
    println!("\n| Distinct queries | Server's resident memory, MiB |\n|--:|--:|");
    println!("| 0 | {:.1} |", resident_mib(caller)?);
    for batch in 1..=batches {
        let numbers = (batch - 1) * BATCH..batch * BATCH;
        let distinct = numbers.map(|n| {
            let selector = format!("id={},tier!=other{n}", n % count);
            query(
                "Large",
                json!({"label_selector": selector, "field_masks": [format!("spec.f{n}")]}),
            )
        });
        let request = Caller::request(
            "kubernetes/list_resources_all",
            &distinct.collect::<Vec<_>>(),
        );
        check(caller.send(&request).await?, (batch * BATCH - 1) % count)?;
        if batch % batches.div_ceil(5) == 0 || batch == batches {
            println!("| {} | {:.1} |", batch * BATCH, resident_mib(caller)?);
        }
    }
    Ok(())
}

async fn populate(api: &ApiServer, kind: &str, count: usize) -> anyhow::Result<()> {
    let (group, version) = API_VERSION.split_once('/').context("a group")?;
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    });
    api.apply(&definition.to_string()).await;
    let everywhere = format!("/apis/{API_VERSION}/{plural}");
    eventually("the new kind", PATIENCE, async || {
        api.get(&everywhere).await
    })
    .await;

    let plural = &plural;
    let creations = stream::iter(0..count).map(|n| async move {
        let object = json!({
            "apiVersion": API_VERSION, "kind": kind,
            "metadata": {"name": name(n), "labels": {"tier": "web", "id": n.to_string()}},
            "spec": {"host": format!("app-{n}.example.com"), "notes": "text ".repeat(100)},
        });
        let path = format!("/apis/{API_VERSION}/namespaces/{}/{plural}", namespace(n));
        api.send("POST", &path, &object).await.map(drop)
    });
    creations.buffer_unordered(16).try_collect().await
}

fn query(kind: &str, mut fields: Value) -> Value {
    (fields["api_version"], fields["kind"]) = (API_VERSION.into(), kind.into());
    fields
}

fn check(reply: Value, wanted: usize) -> anyhow::Result<()> {
    let found = match reply.get("items") {
        Some(_) => names(&reply),
        None => names(&json!({"items": [reply]})),
    };
    ensure!(
        found == [name(wanted)],
        "asked for {}, got {found:?}",
        name(wanted)
    );
    Ok(())
}

fn namespace(n: usize) -> String {
    format!("team-{}", n % NAMESPACES)
}

fn name(n: usize) -> String {
    format!("object-{n}")
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn resident_mib(caller: &Caller) -> anyhow::Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", caller.server.daemon.pid()))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let kib: f64 = line
        .context("no VmRSS")?
        .trim_end_matches("kB")
        .trim()
        .parse()?;
    Ok(kib / 1024.0)
}
