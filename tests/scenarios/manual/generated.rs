//! Makes the reference of commands, values and fields from the product, and holds that of metrics to it.

use std::process::Command;
use std::{env, fs};

use serde_json::Value;
use wasmgate_kubernetes::yaml;
use wasmgate_tests::{binary, repository, run};

use super::Page;

const CHART: &str = "charts/wasmgate";

#[track_caller]
fn is_current(name: &str, source: &str, content: &str) {
    let path = repository().join("docs/reference").join(name);
    let page = format!(
        "<!-- Generated from {source}. `WASMGATE_UPDATE=1 ./dev test` rewrites it. -->\n{}\n",
        content.trim_end()
    );
    if env::var_os("WASMGATE_UPDATE").is_some() {
        fs::write(&path, &page).unwrap();
    }
    let is_same = fs::read_to_string(path).is_ok_and(|stored| stored == page);
    assert!(
        is_same,
        "{name} is stale: run the tests with WASMGATE_UPDATE=1"
    );
}

fn cell(text: &str) -> String {
    text.replace('\n', " ")
        .replace('|', "\\|")
        .replace('*', "\\*")
        .replace('<', "&lt;")
}

#[tokio::test]
async fn the_commands_are_current() {
    let (mut docs, file) = (
        Command::new(binary()),
        tempfile::NamedTempFile::new().unwrap(),
    );
    docs.args(["docs", "-o"]).arg(file.path());
    run(docs, "").await.success();
    let help = fs::read_to_string(file).unwrap();
    let lines = Vec::from_iter(help.lines().map(str::trim_end));
    is_current(
        "commands.md",
        "the binary's help",
        &format!("# Commands\n\n{}", lines.join("\n")),
    );
}

#[test]
fn the_values_are_current() {
    let text = Page::read(&format!("{CHART}/values.yaml")).text;
    let defaults = yaml::single(text.as_bytes()).unwrap().unwrap().value;
    let mut page = "# Values\n\n[The chart](chart.md) explains how they work together. A remark may go on to the rows below it.\n\n\
        | Value | Default | Remark |\n|---|---|---|\n".to_owned();
    let (mut path, mut remark) = (Vec::<(usize, &str)>::new(), Vec::new());
    for line in text.lines() {
        let (content, depth) = (line.trim_start(), line.len() - line.trim_start().len());
        if let Some(comment) = content.strip_prefix("# ") {
            remark.push(comment);
        } else if let Some((key, _)) = content.split_once(':') {
            path.retain(|(outer, _)| *outer < depth);
            path.push((depth, key));
            // What lies inside a list is shown with that list.
            let Some(value) = path.iter().try_fold(&defaults, |at, (_, key)| at.get(key)) else {
                continue;
            };
            let name = Vec::from_iter(path.iter().map(|it| it.1)).join(".");
            let default = match content.ends_with(':') && value.is_object() {
                true => String::new(),
                false => format!("`{}`", value.to_string().replace(',', ", ")),
            };
            if !default.is_empty() || !remark.is_empty() {
                page += &format!("| `{name}` | {default} | {} |\n", cell(&remark.join(" ")));
            }
            remark.clear();
        }
    }
    is_current("values.md", "the chart's values.yaml", &page);
}

#[test]
fn the_fields_are_current() {
    let mut page = "# Fields\n\nEvery field of each kind's `spec`. [Resources](resources.md) and [Exceptions](exceptions.md) explain them.\n".to_owned();
    let folder = repository().join(CHART).join("templates/crds");
    let mut files = Vec::from_iter(folder.read_dir().unwrap().map(|it| it.unwrap().path()));
    files.sort();
    for file in files {
        let definition = yaml::single(&fs::read(file).unwrap())
            .unwrap()
            .unwrap()
            .value;
        let (spec, versions) = (
            &definition["spec"],
            definition["spec"]["versions"].as_array().unwrap(),
        );
        let stored = versions.iter().find(|it| it["storage"] == true).unwrap();
        let [kind, group, version] = [&spec["names"]["kind"], &spec["group"], &stored["name"]]
            .map(|it| it.as_str().unwrap());
        page += &format!(
            "\n## {kind}\n\n`{group}/{version}`\n\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n"
        );
        field_rows(
            "",
            &stored["schema"]["openAPIV3Schema"]["properties"]["spec"],
            &mut page,
        );
    }
    is_current("fields.md", "the chart's CRDs", &page);
}

/// The fields within Kubernetes' own types have no description, and are left out.
fn field_rows(prefix: &str, schema: &Value, page: &mut String) {
    for (key, field) in schema["properties"].as_object().into_iter().flatten() {
        let Some(meaning) = field["description"]
            .as_str()
            .or(prefix.is_empty().then_some(""))
        else {
            continue;
        };
        let is_required = schema["required"]
            .as_array()
            .is_some_and(|all| all.contains(&key.as_str().into()));
        let default = match field.get("default") {
            Some(value) => format!("`{value}`"),
            None if is_required => "Required".into(),
            None => String::new(),
        };
        let kind = field["type"].as_str().unwrap_or("any");
        *page += &format!(
            "| `{prefix}{key}` | {kind} | {default} | {} |\n",
            cell(meaning)
        );
        field_rows(&format!("{prefix}{key}."), field, page);
        field_rows(&format!("{prefix}{key}[]."), &field["items"], page);
        field_rows(
            &format!("{prefix}{key}.NAME."),
            &field["additionalProperties"],
            page,
        );
    }
}

#[tokio::test]
async fn the_page_of_metrics_has_just_those_in_the_source() {
    let mut grep = Command::new("git");
    grep.args([
        "grep",
        "-hoE",
        r#""(wasmgate|kubewarden)_[a-z]+_[a-z_]+""#,
        "--",
    ])
    .args([
        "policy-server/src",
        "controller/src",
        "crates/telemetry/src",
        "crates/cluster/src",
    ])
    .current_dir(repository());
    let found = run(grep, "").await.success();
    let in_source =
        std::collections::BTreeSet::from_iter(found.lines().map(|it| it.trim_matches('"')));
    let page = Page::read("docs/reference/metrics.md").text;
    let listed = page
        .split('`')
        .filter(|it| it.starts_with("wasmgate_") || it.starts_with("kubewarden_"));
    assert_eq!(in_source, listed.collect());
}
