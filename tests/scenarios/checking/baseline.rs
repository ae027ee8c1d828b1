//! `scan --baseline`, and the manual's recipe for CI.

use std::process::Command;

use serde_json::json;
use wasmgate_tests::{Output, binary, repository, require, run};

use super::folder::{WorkFolder, deployment, native, stream};

/// A shell in the folder, as a job has it.
async fn job(folder: &WorkFolder, script: &str, variables: &[(&str, &str)]) -> Output {
    let (mut shell, ours) = (Command::new("bash"), folder.command(""));
    let path = format!(
        "{}:{}",
        binary().parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    shell.args(["-ec", script]).current_dir(folder.path(""));
    shell.envs(
        ours.get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    shell.env("PATH", path).envs(variables.iter().copied());
    run(shell, "").await
}

#[tokio::test]
async fn after_the_manuals_recipe_a_new_violation_alone_fails() {
    let manual = std::fs::read_to_string(repository().join("docs/guides/ci.md")).unwrap();
    let blocks = Vec::from_iter(
        manual
            .split("```sh\n")
            .skip(1)
            .map(|it| it.split("```").next().unwrap()),
    );
    let [record, check] = blocks[..] else {
        panic!("{blocks:?}");
    };
    let folder = WorkFolder::new();
    folder
        .write("deploy/web.yaml", deployment("web", "hostPID: true"))
        .write("deploy/db.yaml", deployment("db", "hostIPC: true"));
    job(&folder, &format!("git init --quiet\n{record}"), &[])
        .await
        .success();
    assert!(
        job(&folder, check, &[])
            .await
            .success()
            .contains("2 denials in the baseline")
    );

    folder.write(
        "deploy/web.yaml",
        deployment("web", "hostPID: true\nhostNetwork: true"),
    );
    let failed = job(&folder, check, &[]).await;
    let findings = Vec::from_iter(
        failed
            .stdout
            .lines()
            .filter(|line| line.contains(" fail [")),
    );
    assert_eq!((failed.code, findings.len()), (Some(1), 1), "{failed:?}");
    assert!(findings[0].contains("deploy/web.yaml:10: ") && findings[0].contains("hostNetwork"));

    let narrower = job(
        &folder,
        "wasmgate scan . --baseline wasmgate-baseline.json -p builtin://services",
        &[],
    )
    .await;
    assert!(
        narrower.stderr.contains("were not applied: recommended-"),
        "{narrower:?}"
    );

    // The Action and the hook, as their runners call them.
    let inputs = [
        ("BASELINE", "../wasmgate-baseline.json"),
        ("PATHS", "web.yaml\n"),
        ("SARIF", "../out.sarif"),
        ("RUNNER_TEMP", ".runner"),
    ];
    let action = repository().join("scripts/action");
    let action = format!(
        "cd deploy; {0} key; {0} install; {0} scan",
        action.display()
    );
    let annotated = job(&folder, &action, &inputs).await;
    assert_eq!(
        (annotated.code, annotated.stdout.matches("::error ").count()),
        (Some(1), 1),
        "{annotated:?}"
    );
    assert!(
        annotated
            .stdout
            .starts_with("::error file=deploy/web.yaml,line=10,")
    );
    let sarif = std::fs::read_to_string(folder.path("out.sarif")).unwrap();
    assert_eq!(
        sarif.matches(r#""uri":"deploy/web.yaml""#).count(),
        1,
        "{sarif}"
    );
    let hooks = std::fs::read(repository().join(".pre-commit-hooks.yaml")).unwrap();
    let hooks = wasmgate_kubernetes::yaml::single(&hooks)
        .unwrap()
        .unwrap()
        .value;
    assert_eq!(
        job(&folder, hooks[0]["entry"].as_str().unwrap(), &[])
            .await
            .code,
        Some(1)
    );
}

#[tokio::test]
async fn a_baseline_follows_a_move_but_not_a_copy_and_loses_nothing_that_was_not_scanned() {
    let folder = WorkFolder::new();
    let code = async |args: &str| {
        folder
            .scan(&format!("{args} --baseline known.json"))
            .await
            .code
    };
    folder
        .write("a/web.yaml", deployment("web", "hostPID: true"))
        .write("b/db.yaml", deployment("db", "hostIPC: true"));
    assert_eq!([code(".").await, code(".").await], [1, 0]);
    assert_eq!([code("a --update-baseline").await, code(".").await], [0, 0]);

    std::fs::copy(folder.path("a/web.yaml"), folder.path("b/web.yaml")).unwrap();
    assert_eq!([code(".").await, code("b").await], [1, 1]);
    std::fs::remove_file(folder.path("a/web.yaml")).unwrap();
    assert_eq!(code(".").await, 0);

    folder
        .write("b/db.yaml", deployment("db", ""))
        .write("broken.yaml", "apiVersion: [");
    assert_eq!(code(". --update-baseline").await, 2);
    let fixed = folder.scan("b --baseline known.json").await;
    assert!(
        fixed
            .notes()
            .contains("1 of the baseline's violations are gone"),
        "{fixed:?}"
    );
    assert_eq!(code("b --update-baseline").await, 0);
    folder.write("b/db.yaml", deployment("db", "hostIPC: true"));
    assert_eq!(code("b").await, 1);

    folder.write("known.json", "{\"version\": 1,\n\"violation\": []}");
    let damaged = folder
        .scan("b --baseline known.json --update-baseline")
        .await;
    assert!(
        damaged
            .errors()
            .contains("known.json:2: violation: unknown field"),
        "{damaged:?}"
    );
}

#[tokio::test]
async fn a_random_name_is_not_new_but_another_environment_is() {
    if !require("helm") {
        return;
    }
    let folder = WorkFolder::new();
    let code = async |args: &str| {
        folder
            .scan(&format!("{args} --baseline known.json"))
            .await
            .code
    };
    let random = deployment("NAME", "hostPID: true").replace(
        "{name: NAME}",
        "\n  name: test-{{ randAlphaNum 8 | lower }}",
    );
    folder
        .write("c/Chart.yaml", "{apiVersion: v2, name: a, version: 1.0.0}")
        .write("c/templates/test.yaml", random)
        .write("c/values-prod.yaml", "a: 1")
        .write("c/values/dev.yaml", "a: 2");
    assert_eq!(code(". c/values-prod.yaml --update-baseline").await, 0);
    assert_eq!(
        [
            code(".").await,
            code("c -f c/values-prod.yaml").await,
            code("c/values/dev.yaml").await
        ],
        [0, 0, 1]
    );
    assert!(
        folder
            .scan(". c/values-prod.yaml")
            .await
            .notes()
            .ends_with("name them: c/values/dev.yaml")
    );

    let recorded = std::fs::read(folder.path("known.json")).unwrap();
    let mut inside = folder.command("scan . --baseline ../known.json --update-baseline");
    inside.current_dir(folder.path("c"));
    run(inside, "").await.success();
    assert_eq!(std::fs::read(folder.path("known.json")).unwrap(), recorded);
}

#[tokio::test]
async fn a_new_violation_is_shown_though_the_message_has_only_the_old_one() {
    let folder = WorkFolder::new();
    let validations = json!([
        {"expression": "object.spec.replicas > 1", "message": "too few"},
        {"expression": "!has(object.spec.template.spec.hostPID)", "message": "on the host"},
    ]);
    let policy = native("p", json!({"validations": validations}), json!({}));
    folder
        .write("p.json", stream(&policy))
        .write("web.yaml", deployment("web", ""));
    let scan = "scan web.yaml -p p.json --no-next-pods --baseline known.json";
    assert_eq!(folder.run(scan).await.code, Some(1));
    folder.write("web.yaml", deployment("web", "hostPID: true"));
    let shown = folder.run(scan).await.stdout;
    assert!(
        shown.contains("on the host") && !shown.contains("too few"),
        "{shown}"
    );
}
