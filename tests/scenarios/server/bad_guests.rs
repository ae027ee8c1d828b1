//! A guest that misbehaves fails alone.

use futures::future::join_all;
use serde_json::json;
use wasmgate_tests::guest::{self, Guest};

use super::support::{ModuleFolder, logged, marked, message, metric, review, serve, serve_with};

const SPIN: &str = "(loop $again (br $again))";
const TIMED_OUT: &str = "exceeded the allowed execution time";

#[tokio::test]
async fn each_kind_of_misbehaviour_is_a_failure_with_its_cause() {
    let reply = |at: u32, length: u32| {
        format!("(call $respond (i32.const {at}) (i32.const {length})) (return (i32.const 1))")
    };
    let cases = [
        ("spin", SPIN.to_owned(), TIMED_OUT),
        ("sleep", guest::sleep(3_600_000), TIMED_OUT),
        (
            "allocate",
            "(loop $again (drop (memory.grow (i32.const 64))) (br $again))".into(),
            "256 MiB of memory",
        ),
        ("recurse", "(call $recurse)".into(), "call stack exhausted"),
        (
            "trap",
            "unreachable".into(),
            "Guest call failure: wasm trap",
        ),
        (
            "exit",
            "(call $exit (i32.const 0))".into(),
            "exited with status 0",
        ),
        (
            "wild-reply",
            reply(0xFFFF_FFF0, 0xFFFF_FFF0),
            "outside its memory",
        ),
        (
            "wild-request",
            "(call $request (i32.const 0) (i32.const -8))".into(),
            "outside its memory",
        ),
        (
            "wild-write",
            "(drop (call $write (i32.const 1) (i32.const -4) (i32.const -1) (i32.const 0)))".into(),
            "outside its memory",
        ),
        (
            "flood",
            "(loop $again (call $log (i32.const 0x10000) (local.get $length)) (br $again))".into(),
            "flooded the log",
        ),
        ("garbage", reply(0, 8), "invalid response from policy"),
        (
            "silent",
            "(return (i32.const 1))".into(),
            "neither a reply nor an error",
        ),
        (
            "error",
            "(call $error (i32.const 0) (i32.const 8)) (return (i32.const 0))".into(),
            "Guest call failure: validate",
        ),
    ];
    let folder = ModuleFolder::new();
    let mut policies = json!({"sound": folder.entry(Guest::accepting())});
    for (id, code, cause) in &cases {
        policies[*id] = folder.entry(Guest::provoked(code).with("(func $recurse (call $recurse))"));
        if *cause == TIMED_OUT {
            policies[*id]["timeoutEvalSeconds"] = 2.into();
        }
    }
    let server = serve(&policies).await;
    let checks = cases.iter().map(async |(id, _, cause)| {
        let response = server.validate(id, &marked()).await;
        assert_eq!(
            (&response["allowed"], &response["status"]["code"]),
            (&json!(false), &json!(500)),
            "{id}"
        );
        assert!(message(&response).contains(cause), "{id}: {response}");
        assert_eq!(server.validate("sound", &marked()).await["allowed"], true);
    });
    join_all(checks).await;
    assert_eq!(server.validate("trap", &review()).await["allowed"], true);
    assert!(server.log().len() < 1 << 20);
}

#[tokio::test]
async fn others_answer_while_a_policy_spins_and_its_excess_is_shed() {
    let folder = ModuleFolder::new();
    let policies = json!({"spin": folder.entry(Guest::provoked(SPIN)), "sound": folder.entry(Guest::accepting())});
    let server = serve_with(&policies, &["--workers=1", "--memory-limit=536870912"]).await;
    let request = marked();
    let calls = (0..300).map(|_| Box::pin(server.validate("spin", &request)));
    // None can time out for a minute, so the first to answer was shed, and the rest still spin.
    let (shed, _, _spinning) = futures::future::select_all(calls).await;
    assert!(message(&shed).contains("calls in progress"), "{shed}");
    for _ in 0..20 {
        assert_eq!(server.validate("sound", &request).await["allowed"], true);
    }
    assert!(metric(&server, "wasmgate_requests_shed_total", &[]).await >= Some(1.0));
    assert_eq!(
        metric(&server, "wasmgate_policy_failures_total", &["timeout"]).await,
        None
    );
}

#[tokio::test]
async fn a_burst_for_a_slow_policy_of_the_cluster_waits_its_turn() {
    let count = "(loop $again (global.set $steps (i32.add (global.get $steps) (i32.const 1)))
        (br_if $again (i32.lt_u (global.get $steps) (i32.const 10000000))))";
    let folder = ModuleFolder::new();
    let slow = Guest::provoked(count).with("(global $steps (mut i32) (i32.const 0))");
    let flags = ["--workers=1", "--memory-limit=2147483648"];
    let server = serve_with(&json!({"slow": folder.entry(slow)}), &flags).await;
    let request = marked();
    for response in join_all((0..400).map(|_| server.validate("slow", &request))).await {
        assert_eq!(response["allowed"], true, "{response}");
    }
}

#[tokio::test]
async fn a_policy_that_cannot_load_stops_nothing_else() {
    let folder = ModuleFolder::new();
    let needy =
        wat::parse_str(r#"(module (import "env" "open" (func)) (memory (export "memory") 1))"#)
            .unwrap();
    let spins_at_start = Guest::accepting().with(&format!("(func $spin {SPIN}) (start $spin)"));
    let server = serve(&json!({
        "sound": folder.entry(Guest::accepting()),
        "missing": {"module": "file:///no/such/module.wasm"},
        "text": {"module": folder.file(b"hello")},
        "needy": {"module": folder.file(&needy)},
        "builtin": {"module": "builtin://nonesuch"},
        "settings": folder.entry(Guest::accepting().refusing_settings()),
        "spins": {"module": folder.add(spins_at_start), "timeoutEvalSeconds": 1},
        "malformed": {"module": 7},
        "monitored": {"module": "builtin://nonesuch", "policyMode": "monitor"},
    }))
    .await;
    for (id, cause) in [
        ("missing", "bootstrap failure: missing: "),
        ("text", "bootstrap failure: text: "),
        ("needy", "imports env::open"),
        ("builtin", "pod-security"),
        ("settings", "Policy settings are invalid: not these"),
        ("spins", "deadline"),
        ("malformed", "line 1: entry \"malformed\": module: "),
    ] {
        let response = server.validate(id, &review()).await;
        assert!(
            response["status"]["code"] == 500 && message(&response).contains(cause),
            "{id}: {response}"
        );
        assert_eq!(
            server.status().await.unwrap()["policies"][id]["state"],
            "failed"
        );
        assert!(
            metric(
                &server,
                "wasmgate_policy_load_failures_total",
                &[&format!("\"{id}\"")]
            )
            .await
                >= Some(1.0)
        );
        logged(
            &server,
            &format!("cannot load the policy policy_id=\"{id}\""),
        )
        .await;
    }
    for id in ["sound", "monitored"] {
        assert_eq!(server.validate(id, &review()).await["allowed"], true);
    }
}

#[tokio::test]
async fn a_guest_has_no_environment_no_files_and_no_call_it_was_not_granted() {
    let looks_around = "(drop (call $environment (i32.const 64) (i32.const 68)))
        (if (i32.or (i32.load (i32.const 64)) (i32.ne (call $preopened (i32.const 3) (i32.const 64)) (i32.const 8)))
          (then (return (call $deny))))";
    let mut caller = Guest::default();
    let call = ["kubewarden", "kubernetes", "can_i", "{}"]
        .map(|text| caller.text(text))
        .join(" ");
    let code = format!(
        "(drop (call $host {call})) (call $host_error (i32.const 64)) (call $error (i32.const 64) (call $host_error_length)) (i32.const 0)"
    );
    let folder = ModuleFolder::new();
    let server = serve(&json!({"looks": folder.entry(Guest::running(looks_around)), "calls": folder.entry(caller.validating(&code))})).await;
    assert_eq!(server.validate("looks", &review()).await["allowed"], true);
    let refused = server.validate("calls", &review()).await;
    assert!(
        message(&refused)
            .contains("not been granted access to the 'kubernetes/can_i' host capability"),
        "{refused}"
    );
}
