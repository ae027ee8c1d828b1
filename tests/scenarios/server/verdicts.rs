//! Routes, modes, groups and sets.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use wasmgate_tests::guest::{self, Guest};

use super::support::{ModuleFolder, marked, message, review, serve, serve_with};

fn patch(response: &Value) -> Value {
    serde_json::from_slice(
        &STANDARD
            .decode(response["patch"].as_str().unwrap())
            .unwrap(),
    )
    .unwrap()
}

fn labelling() -> Guest {
    let mut object = review()["request"]["object"].take();
    object["metadata"]["labels"] = json!({"a/b": "c"});
    Guest::replying(&json!({"accepted": true, "mutated_object": object}))
}

#[tokio::test]
async fn modes_decide_what_a_denial_or_a_failure_does() {
    let folder = ModuleFolder::new();
    let (denies, fails) = (
        folder.add(Guest::denying("no")),
        folder.add(Guest::running("unreachable")),
    );
    let cases = [
        (json!({"module": denies}), false, false),
        (
            json!({"module": denies, "failurePolicy": "Ignore"}),
            false,
            false,
        ),
        (
            json!({"module": denies, "policyMode": "monitor"}),
            true,
            false,
        ),
        (json!({"module": denies, "policyMode": "warn"}), true, true),
        (json!({"module": fails}), false, false),
        (
            json!({"module": fails, "failurePolicy": "Ignore"}),
            true,
            true,
        ),
        (
            json!({"module": fails, "policyMode": "monitor"}),
            true,
            false,
        ),
        (json!({"module": fails, "policyMode": "warn"}), true, true),
    ];
    let policies = cases
        .iter()
        .enumerate()
        .map(|(nth, case)| (nth.to_string(), case.0.clone()));
    let server = serve(&Value::Object(policies.collect())).await;
    for (nth, (entry, allowed, warned)) in cases.iter().enumerate() {
        let response = server.validate(&nth.to_string(), &review()).await;
        assert_eq!(
            (response["allowed"] == true, response["warnings"].is_array()),
            (*allowed, *warned),
            "{entry}"
        );
        assert_eq!(response["uid"], review()["request"]["uid"]);
        let audited = server
            .post(&format!("/audit/{nth}"), &review())
            .await
            .unwrap();
        assert_eq!(audited["response"]["allowed"], false, "{entry}");
    }
}

#[tokio::test]
async fn a_mutation_is_a_patch_where_it_is_allowed() {
    let folder = ModuleFolder::new();
    let module = folder.add(labelling());
    let raw = folder.add(Guest::replying(
        &json!({"accepted": true, "mutated_object": {"uid": "7", "n": 2}}),
    ));
    let server = serve(&json!({
        "may": {"module": module, "allowedToMutate": true},
        "may-not": {"module": module},
        "raw": {"module": raw, "allowedToMutate": true},
    }))
    .await;
    let expected = json!([{"op": "add", "path": "/metadata/labels", "value": {"a/b": "c"}}]);
    assert_eq!(patch(&server.validate("may", &review()).await), expected);
    assert!(
        message(&server.validate("may-not", &review()).await)
            .starts_with("Request rejected by policy may-not.")
    );
    let answer = server
        .post(
            "/validate_raw/raw",
            &json!({"request": {"uid": "7", "n": 1}}),
        )
        .await
        .unwrap();
    assert_eq!(
        patch(&answer["response"]),
        json!([{"op": "replace", "path": "/n", "value": 2}])
    );
    assert_eq!(
        (
            answer.as_object().unwrap().len(),
            &answer["response"]["uid"]
        ),
        (1, &json!("7"))
    );
}

#[tokio::test]
async fn a_wasi_policy_answers_on_its_standard_streams() {
    let folder = ModuleFolder::new();
    let entry =
        |fd, text, status| json!({"module": folder.file(&guest::command(fd, text, status))});
    let server = serve(&json!({
        "denies": entry(1, r#"{"accepted": false, "message": "no", "code": 403}"#, 0),
        "exits": entry(2, "out of luck\n", 3),
        "babbles": entry(1, "hello", 0),
    }))
    .await;
    assert_eq!(
        server.validate("denies", &review()).await["status"],
        json!({"message": "no", "code": 403})
    );
    assert_eq!(
        server.validate("exits", &review()).await["status"],
        json!({"message": "out of luck", "code": 500})
    );
    assert!(
        message(&server.validate("babbles", &review()).await)
            .contains("Cannot deserialize policy validation response")
    );
}

#[tokio::test]
async fn a_group_runs_only_what_it_needs_and_never_profits_from_a_failure() {
    let folder = ModuleFolder::new();
    let members = json!({
        "yes": folder.entry(Guest::accepting()), "no": folder.entry(Guest::denying("not so")),
        "broken": folder.entry(Guest::running("unreachable")), "mutates": folder.entry(labelling()),
    });
    let group = |expression| json!({"expression": expression, "message": "group says no", "policies": members});
    let mut ignored = group("broken() && yes()");
    ignored["failurePolicy"] = "Ignore".into();
    let mut unloadable = group("yes() || no()");
    unloadable["policies"]["no"]["module"] = "builtin://nonesuch".into();
    let server = serve(&json!({
        "either": group("broken() || yes()"),
        "negated": group("!broken()"),
        "causes": group("mutates() || no() && broken()"),
        "unloadable": unloadable,
        "ignored": ignored,
    }))
    .await;
    assert_eq!(server.validate("either", &review()).await["allowed"], true);
    assert_eq!(
        server.validate("unloadable", &review()).await["status"]["code"],
        500
    );
    let negated = server.validate("negated", &review()).await;
    assert_eq!(
        (&negated["allowed"], message(&negated)),
        (&json!(false), "group says no")
    );
    assert_eq!(
        negated["status"]["details"]["causes"][0]["field"],
        "spec.policies.broken"
    );
    assert_eq!(server.validate("ignored", &review()).await["allowed"], true);
    let cause = |member, message| json!({"reason": null, "message": message, "field": format!("spec.policies.{member}")});
    let causes = [
        cause("mutates", "mutation is not allowed inside of policy group"),
        cause("no", "not so"),
    ];
    let expected = json!({"message": "group says no", "details": {"causes": causes}});
    assert_eq!(
        server.validate("causes", &review()).await["status"],
        expected
    );
}

#[tokio::test]
async fn a_set_names_every_objection_and_keeps_to_the_callers_timeout() {
    let folder = ModuleFolder::new();
    let sleeper = folder.add(Guest::provoked(&guest::sleep(3_600_000)));
    let server = serve(&json!({
        "one": folder.entry(Guest::denying("first")), "two": folder.entry(Guest::denying("second")),
        "fine": folder.entry(Guest::accepting()),
        "slow": {"module": sleeper, "timeoutEvalSeconds": 3600},
        "lenient": {"module": sleeper, "timeoutEvalSeconds": 3600, "failurePolicy": "Ignore"},
        "mutates": {"module": folder.add(labelling()), "allowedToMutate": true},
        "all": {"members": ["slow", "lenient", "one", "fine", "two"]},
        "patching": {"members": ["mutates"]},
        "typo": {"members": ["fine", "fien"]},
    }))
    .await;
    let call = async |path| server.post(path, &marked()).await.unwrap()["response"].take();
    let all = call("/validate-set/all?timeout=3s").await;
    let lines: Vec<_> = message(&all).lines().collect();
    assert!(
        lines[0].starts_with("[slow] Policy execution interrupted"),
        "{all}"
    );
    assert_eq!(lines[1..], ["[one] first", "[two] second"]);
    assert!(all["warnings"][0].as_str().unwrap().contains("lenient"));
    for path in ["/validate-set/patching", "/validate-set/typo"] {
        let response = call(path).await;
        assert!(
            response["allowed"] == false && response["patch"].is_null(),
            "{response}"
        );
    }
}

#[tokio::test]
async fn a_large_set_keeps_its_members_order_when_threads_share_it() {
    let ids = Vec::from_iter((0..18).map(|nth| format!("p{nth}")));
    let mut policies = json!({"all": {"members": ids}});
    for (nth, id) in ids.iter().enumerate() {
        let validation =
            json!({"expression": format!("object.kind != 'Pod' || {nth} % 2 == 0"), "message": id});
        let settings = json!({"validations": [validation], "denialStyle": "ApiServer"});
        policies[id] = json!({"module": "builtin://cel", "settings": settings});
    }
    let server = serve_with(&policies, &["--workers=4"]).await;
    let expected = Vec::from_iter(
        ids.iter()
            .skip(1)
            .step_by(2)
            .map(|id| format!("[{id}] {id}")),
    );
    for _ in 0..20 {
        let answer = server.post("/validate-set/all", &review()).await.unwrap();
        assert_eq!(message(&answer["response"]), expected.join("\n"));
    }
}

#[tokio::test]
async fn the_always_accepted_namespace_is_not_evaluated() {
    let folder = ModuleFolder::new();
    let policies = json!({"p": folder.entry(Guest::denying("no"))});
    let server = serve_with(
        &policies,
        &["--always-accept-admission-reviews-on-namespace", "ours"],
    )
    .await;
    let mut ours = review();
    ours["request"]["namespace"] = "ours".into();
    assert_eq!(server.validate("p", &ours).await["allowed"], true);
    let batch = json!({"items": [{"policies": ["p"], "request": ours["request"]}]});
    assert_eq!(
        server.post("/audit_batch", &batch).await.unwrap()["items"][0][0]["result"],
        "fail"
    );
    assert_eq!(server.validate("p", &review()).await["allowed"], false);
}
