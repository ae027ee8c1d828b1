//! Latency at a quarter of the peak rate, open loop: alone, and beside the server's other work.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::Bench;
use crate::client::{Cost, Target, micros};
use crate::measured::MeasuredServer;
use crate::policies::{self, POD_SECURITY};
use crate::report::{Rounds, figure, quantile, row, table};

const CONNECTIONS: usize = 64;

const SPINNER: &str = r#"(module
  (import "wapc" "__guest_response" (func $respond (param i32 i32)))
  (memory (export "memory") 1) (data (i32.const 0) "\"v1\"{\"valid\":true}")
  (func (export "__guest_call") (param $operation i32) (param i32) (result i32)
    (if (i32.eq (local.get $operation) (i32.const 8)) (then (loop $again (br $again))))
    (if (i32.eq (local.get $operation) (i32.const 16))
      (then (call $respond (i32.const 0) (i32.const 4)))
      (else (call $respond (i32.const 4) (i32.const 14))))
    (i32.const 1)))"#;

pub(crate) async fn run(bench: &Bench) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let module = |name: &str, wasm: Vec<u8>| {
        std::fs::write(folder.path().join(name), wasm)?;
        anyhow::Ok(
            json!({"module": format!("file://{}/{name}", folder.path().display()), "warmStart": false}),
        )
    };
    let mut file = json!({POD_SECURITY: policies::pod_security(), "spin": module("spin", wat::parse_str(SPINNER)?)?});
    let server = MeasuredServer::ours(bench, &file).await?;
    let target = server.validate(bench, POD_SECURITY).await?;
    let rate = Cost::of_each(bench, &[(&server, &target)]).await?[0]
        .rate
        .median()
        / 4.0;
    let client = bench.pki.client().build()?;

    table(
        &format!("{} requests/s, open loop", figure(rate)),
        &[
            "Beside",
            "p50 µs",
            "p99 µs",
            "p99 / p50",
            "p99 µs before it is even sent",
        ],
    );
    measure(bench, "nothing", &target, rate).await?;

    let spin = async {
        loop {
            let request = client.post(format!("https://localhost:{}/validate/spin", server.port));
            let request = request
                .header("content-type", "application/json")
                .body(bench.request.clone());
            let answer: Value = request.send().await?.json().await?;
            ensure!(answer["response"]["status"]["code"] == 500, "{answer}");
        }
    };
    tokio::select! { failed = spin => return failed, done = measure(bench, "a policy spinning to its deadline", &target, rate) => done? }

    file["large"] = module("large", large_module()?)?;
    std::fs::write(server.folder.path().join("policies.yml"), file.to_string())?;
    let is_compiling = async || {
        let status: Value = client
            .get(format!("http://127.0.0.1:{}/status", server.probe_port))
            .send()
            .await?
            .json()
            .await?;
        anyhow::Ok(status["policies"]["large"]["state"] == "loading")
    };
    wasmgate_tests::eventually(
        "the compilation to begin",
        wasmgate_tests::PATIENCE,
        async || {
            ensure!(is_compiling().await?);
            Ok(())
        },
    )
    .await;
    measure(bench, "a module compiling", &target, rate).await?;
    if !is_compiling().await? {
        println!("\nThe module had compiled before that measurement ended.");
    }
    Ok(())
}

async fn measure(bench: &Bench, beside: &str, target: &Target, rate: f64) -> Result<()> {
    let [mut p50, mut p99, mut unsent] = <[Rounds; 3]>::default();
    for _ in 0..bench.rounds {
        let (delays, latencies): (Vec<_>, Vec<_>) = open_loop(target, rate, bench.period)
            .await?
            .into_iter()
            .unzip();
        unsent.0.push(quantile(&delays, 0.99));
        p50.0.push(quantile(&latencies, 0.5));
        p99.0.push(quantile(&latencies, 0.99));
    }
    row(&[&beside, &p50, &p99, &p99.over(&p50), &unsent]);
    Ok(())
}

/// Requests fall due evenly, whatever became of earlier ones, and each is timed from when it fell
/// due: until the client gets to send it, and until its answer.
async fn open_loop(target: &Target, rate: f64, period: Duration) -> Result<Vec<(f64, f64)>> {
    let connections = try_join_all((0..CONNECTIONS).map(|_| target.connect())).await?;
    let (total, began) = ((rate * period.as_secs_f64()) as usize, Instant::now());
    let due = move |nth: usize| began + Duration::from_secs_f64(nth as f64 / rate);
    let (tickets, taken) = (std::sync::Arc::new(Semaphore::new(0)), Cell::new(0));
    // A thread, because tokio's timer is a millisecond coarse.
    let issued = tickets.clone();
    std::thread::spawn(move || {
        for nth in 0..total {
            std::thread::sleep(due(nth).saturating_duration_since(Instant::now()));
            issued.add_permits(1);
        }
        issued.add_permits(CONNECTIONS);
    });
    let each = connections.into_iter().map(async |mut connection| {
        let mut latencies = Vec::new();
        loop {
            tickets.acquire().await?.forget();
            let nth = taken.replace(taken.get() + 1);
            if nth >= total {
                return anyhow::Ok(latencies);
            }
            let delay = micros(due(nth).elapsed());
            connection.call().await?;
            latencies.push((delay, micros(due(nth).elapsed())));
        }
    });
    Ok(try_join_all(each).await?.concat())
}

/// Several seconds of work for the compiler.
fn large_module() -> Result<Vec<u8>> {
    let step = "(loop (br_if 0 (local.tee 0 (i32.mul (i32.load (local.get 0)) (local.get 0)))))"
        .repeat(20);
    let functions = format!("(func (param i32) {step})").repeat(8000);
    Ok(wat::parse_str(format!(
        "(module (memory (export \"memory\") 1) {functions})"
    ))?)
}
