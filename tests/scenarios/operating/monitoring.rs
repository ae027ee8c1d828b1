//! The chart's alerts and dashboard, in a real Prometheus.

use std::process::Command;

use anyhow::ensure;
use serde_json::{Value, json};
use tempfile::TempDir;
use wasmgate_tests::{
    Daemon, PATIENCE, eventually, free_port, http_client, repository, require, run,
};

use super::text;

/// A Prometheus that scrapes every second, and has the chart's rules.
pub(super) struct Prometheus {
    _daemon: Daemon,
    _folder: TempDir,
    url: String,
}

impl Prometheus {
    /// Each target is a Service's name and an address. They get the labels of the ServiceMonitor.
    pub(super) async fn start(namespace: &str, targets: &[(&str, &str)]) -> Self {
        let folder = with_rules(namespace).await;
        let targets = targets.iter().map(|(service, address)| json!({"targets": [address], "labels": {"namespace": namespace, "service": service}}));
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.json"],
            "scrape_configs": [{"job_name": "wasmgate", "static_configs": Vec::from_iter(targets)}],
        });
        std::fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
        let address = format!("127.0.0.1:{}", free_port());
        let flags = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address",
            &address,
        ];
        Self {
            _daemon: Daemon::start(Command::new("prometheus").args(flags).current_dir(&folder)),
            _folder: folder,
            url: format!("http://{address}/api/v1/query"),
        }
    }

    pub(super) async fn query(&self, query: &str) -> anyhow::Result<Vec<Value>> {
        let mut url = reqwest::Url::parse(&self.url)?;
        url.query_pairs_mut().append_pair("query", query);
        let mut reply: Value = http_client().build()?.get(url).send().await?.json().await?;
        ensure!(reply["status"] == "success", "{query}: {reply}");
        Ok(serde_json::from_value(reply["data"]["result"].take())?)
    }

    pub(super) async fn until(&self, query: &str) {
        eventually(query, PATIENCE, async || {
            ensure!(!self.query(query).await?.is_empty(), "no series");
            Ok(())
        })
        .await;
    }

    pub(super) async fn runs_every_query_of_the_dashboard(&self) {
        let dashboard: Value =
            serde_json::from_str(&file("charts/wasmgate/dashboard.json")).unwrap();
        let panels = dashboard["panels"].as_array().unwrap().iter();
        let mut with_data = 0;
        for target in panels.flat_map(|panel| panel["targets"].as_array().into_iter().flatten()) {
            let query = text(&target["expr"])
                .replace("$namespace", "wasmgate")
                .replace("$__rate_interval", "1m");
            with_data += self.query(&query).await.unwrap().len().min(1);
        }
        assert!(with_data >= 12, "only {with_data} queries show anything");
    }
}

fn file(path: &str) -> String {
    std::fs::read_to_string(repository().join(path)).unwrap()
}

/// A folder that holds the chart's alerts as `rules.json`.
async fn with_rules(namespace: &str) -> TempDir {
    let mut helm = Command::new("helm");
    helm.args([
        "template",
        "wasmgate",
        "--namespace",
        namespace,
        "--set=prometheusRule.enabled=true",
    ])
    .arg("--show-only=templates/telemetry/prometheus-rule.yaml")
    .arg("--set=prometheusRule.runbookUrl=https://docs.test/runbooks")
    .arg(repository().join("charts/wasmgate"));
    let rendered =
        wasmgate_kubernetes::yaml::documents(run(helm, "").await.success().as_bytes()).unwrap();
    let folder = TempDir::new().unwrap();
    std::fs::write(
        folder.path().join("rules.json"),
        rendered[0].value["spec"].to_string(),
    )
    .unwrap();
    folder
}

#[tokio::test]
async fn each_alert_fires_for_its_fault_alone_and_has_a_runbook() {
    if !["helm", "promtool"].into_iter().all(require) {
        return;
    }
    let (folder, cases) = (
        with_rules("gate").await,
        file("tests/scenarios/operating/monitoring-alerts.yaml"),
    );
    std::fs::write(folder.path().join("cases.yaml"), &cases).unwrap();
    let mut promtool = Command::new("promtool");
    promtool
        .args(["test", "rules", "cases.yaml"])
        .current_dir(&folder);
    run(promtool, "").await.success();

    let (alerts, runbooks) = (
        file("charts/wasmgate/alerts.yaml"),
        file("docs/reference/runbooks.md"),
    );
    let alerts = Vec::from_iter(
        alerts
            .lines()
            .filter_map(|line| line.strip_prefix("- alert: ")),
    );
    assert_eq!(
        Vec::from_iter(runbooks.lines().filter_map(|line| line.strip_prefix("## "))),
        alerts
    );
    for alert in alerts {
        assert!(
            cases.contains(&format!("alertname=\"{alert}\"")),
            "{alert} is not tested"
        );
    }
}
