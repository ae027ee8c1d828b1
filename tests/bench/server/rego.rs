//! The same Rego, compiled for us and served by OPA.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use wasmgate_policy::metadata::Metadata;
use wasmgate_tests::{free_port, require, run as run_program};

use crate::client::{Cost, Target};
use crate::measured::MeasuredServer;
use crate::report::{row, table};
use crate::{Bench, library, policies};

pub(crate) async fn run(bench: &Bench) -> Result<()> {
    if !require("opa") {
        return Ok(());
    }
    table(
        "Beside OPA's server",
        &["Work", "CPU µs/request", "OPA's", "Times ours"],
    );
    one_rule(bench).await?;
    forty_constraints(bench).await
}

async fn one_rule(bench: &Bench) -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("rule.rego"), library::ONE_RULE)?;
    let mut build = Command::new("sh");
    build
        .args([
            "-c",
            "opa build -t wasm -e system/main rule.rego && tar -xzf bundle.tar.gz /policy.wasm",
        ])
        .current_dir(&folder);
    run_program(build, "").await.ok()?;
    let module = folder.path().join("policy.wasm");
    let metadata = Metadata::from_yaml(b"{rules: [], mutating: false, executionMode: opa}")?;
    std::fs::write(&module, metadata.embed(&std::fs::read(&module)?)?)?;
    let file = json!({"rule": {"module": format!("file://{}", module.display())}});
    compare(
        bench,
        "One rule",
        (&file, "/validate/rule"),
        &[library::ONE_RULE.into()],
    )
    .await
}

/// OPA gets them as one query, with nothing to look up or match at run time.
async fn forty_constraints(bench: &Bench) -> Result<()> {
    let constraints = library::forty_constraints()?;
    let ids = Vec::from_iter((0..constraints.len()).map(|nth| format!("constraint-{nth}")));
    let mut file = json!({"all": {"members": ids}});
    let mut main = r#"package system
        main := {"response": {"uid": input.request.uid, "allowed": count(violations) == 0}}
    "#
    .to_owned();
    let mut sources = std::collections::BTreeSet::new();
    for (id, it) in ids.iter().zip(constraints) {
        file[id] = json!({
            "module": "builtin://rego", "settings": {"rego": it.rego, "parameters": it.parameters},
            "constraint": {"name": id, "match": {"kinds": [{"apiGroups": [""], "kinds": ["Pod"]}]}},
        });
        main += &format!(
            "violations contains it if {{ data.template{}.violation[it] with input as {{\"review\": input.request, \"parameters\": {}}} }}\n",
            it.template, it.parameters
        );
        sources.insert(it.rego);
    }
    let sources = Vec::from_iter(sources.into_iter().chain([main]));
    compare(
        bench,
        "Forty constraints",
        (&file, "/validate-set/all"),
        &sources,
    )
    .await
}

/// Both must refuse a privileged Pod, and are measured on one that they admit.
async fn compare(
    bench: &Bench,
    name: &str,
    (file, path): (&Value, &str),
    sources: &[String],
) -> Result<()> {
    let servers = [
        (MeasuredServer::ours(bench, file).await?, path),
        (opa(bench, sources).await?, "/"),
    ];
    let mut targets = Vec::new();
    for privileged in [true, false] {
        targets.clear();
        for (server, path) in &servers {
            let target = Target::new(
                bench,
                server.port,
                path,
                policies::review(bench, privileged)?,
            )
            .await?;
            let answer = target.answer()?;
            ensure!(
                answer["response"]["allowed"] == !privileged,
                "{path} answers {answer}"
            );
            targets.push(target);
        }
    }
    let costs = Cost::of_each(
        bench,
        &Vec::from_iter(servers.iter().map(|it| &it.0).zip(&targets)),
    )
    .await?;
    row(&[
        &name,
        &costs[0].cpu,
        &costs[1].cpu,
        &costs[1].cpu.over(&costs[0].cpu),
    ]);
    Ok(())
}

async fn opa(bench: &Bench, sources: &[String]) -> Result<MeasuredServer> {
    let folder = tempfile::tempdir()?;
    for (nth, source) in sources.iter().enumerate() {
        std::fs::write(folder.path().join(format!("{nth}.rego")), source)?;
    }
    let (port, probe_port) = (free_port(), free_port());
    let mut opa = Command::new("opa");
    opa.args([
        "run",
        "--server",
        "--skip-version-check",
        "--log-level=error",
        "--optimize-store-for-read-speed",
        ".",
    ])
    .args([
        format!("--addr=https://127.0.0.1:{port}"),
        format!("--diagnostic-addr=http://127.0.0.1:{probe_port}"),
    ])
    .arg("--tls-cert-file")
    .arg(&bench.leaf.cert_file)
    .arg("--tls-private-key-file")
    .arg(&bench.leaf.key_file);
    MeasuredServer::start(opa, folder, (port, probe_port), "/health").await
}
