//! Our CPU per request over that of an earlier wasmgate, on built-in policies.
//!
//! The machine's speed drifts, and two processes of one program differ a little. So each round has
//! a new pair of servers, which take short turns in the order A B B A.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use wasmgate_tests::binary;

use crate::client::{Cost, Target};
use crate::measured::MeasuredServer;
use crate::report::{Rounds, figure, row, table};
use crate::{Bench, policies};

/// What is measured, its route, and whether the request is allowed there.
const CASES: [(&str, &str, bool); 5] = [
    ("`labels-annotations`, allowed", "/validate/labels", true),
    ("`cel`, allowed", "/validate/cel", true),
    ("`pod-security`, denied", "/validate/restricted", false),
    ("A set of three, allowed", "/validate-set/allowing", true),
    ("A set of three, denied", "/validate-set/denying", false),
];

fn policies() -> Value {
    let labels = |label| json!({"module": "builtin://labels-annotations", "settings": {"labels": {"forbidden": [label]}}});
    let validations = json!([{"expression": "object.spec.containers.all(c, c.image != '')"}]);
    json!({
        "labels": labels("example.com/a"),
        "other-labels": labels("example.com/b"),
        "cel": {"module": "builtin://cel", "settings": {"validations": validations}},
        "restricted": policies::pod_security(),
        "allowing": {"members": ["cel", "labels", "other-labels"]},
        "denying": {"members": ["cel", "labels", "restricted"]},
    })
}

pub(crate) async fn run(bench: &Bench) -> Result<()> {
    let Some(earlier) = &bench.earlier else {
        return Ok(());
    };
    // For each case, the earlier server's microseconds and ours.
    let mut costs = CASES.map(|_| [Rounds::default(), Rounds::default()]);
    for round in 0..usize::from(bench.rounds) {
        let mut servers = Vec::new();
        for program in [earlier, &binary()] {
            let cache = bench.cache.path();
            let program = std::process::Command::new(program);
            servers.push(MeasuredServer::wasmgate(bench, program, &policies(), cache, &[]).await?);
        }
        for ((_, path, allowed), costs) in CASES.iter().zip(&mut costs) {
            let targets = targets(bench, &servers, path, *allowed).await?;
            let mut turns = [Cost::default(), Cost::default()];
            for side in [0, 1, 1, 0].map(|side| (side + round) % 2) {
                turns[side]
                    .measure(bench.period / 2, &servers[side], &targets[side])
                    .await?;
            }
            for (rounds, turns) in costs.iter_mut().zip(turns) {
                rounds.0.push(mean(&turns.cpu.0));
            }
        }
    }

    let columns = [
        "Request",
        "Earlier, CPU µs",
        "Ours, CPU µs",
        "Ours over earlier",
    ];
    table("Beside an earlier wasmgate", &columns);
    let ratios = costs.each_ref().map(|[earlier, ours]| ours.over(earlier));
    for (((name, ..), [earlier, ours]), ratio) in CASES.iter().zip(&costs).zip(&ratios) {
        row(&[name, earlier, ours, ratio]);
    }
    let of_round = |round: usize| mean(&ratios.each_ref().map(|ratio| ratio.0[round].ln())).exp();
    let overall = Rounds::from_iter((0..bench.rounds.into()).map(of_round));
    row(&[&"Geometric mean", &"", &"", &overall]);
    if let Some(error) = standard_error(&overall.0) {
        let (mean, error) = (mean(&overall.0), figure(100.0 * error));
        println!(
            "\nOver all rounds the ratio averages {mean:.3}, with a standard error of {error}%."
        );
    }
    Ok(())
}

/// The route on each server, once both are seen to give the right verdict.
async fn targets(
    bench: &Bench,
    servers: &[MeasuredServer],
    path: &str,
    allowed: bool,
) -> Result<Vec<Target>> {
    let mut targets = Vec::new();
    for server in servers {
        targets.push(Target::new(bench, server.port, path, bench.request.clone()).await?);
    }
    for target in &targets {
        let answer = target.answer()?;
        ensure!(
            answer["response"]["allowed"] == allowed,
            "{path} answers {answer}"
        );
    }
    Ok(targets)
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Of the mean. One value has none.
fn standard_error(values: &[f64]) -> Option<f64> {
    let (middle, count) = (mean(values), values.len() as f64);
    let squares: f64 = values.iter().map(|value| (value - middle).powi(2)).sum();
    (count > 1.0).then(|| (squares / (count - 1.0) / count).sqrt())
}
