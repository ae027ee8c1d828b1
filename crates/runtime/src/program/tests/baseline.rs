//! A policy on baseline code, for as long as the test keeps the optimising compiler's turns.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::BoxFuture;
use wasmgate_kubernetes::review::Request;
use wasmgate_policy::config::{Body, Entry, ModuleSpec};
use wasmgate_policy::verdict::FailureKind;
use wasmgate_shares::{Claim, Holder};

use crate::program::load::NoHost;
use crate::{Call, ModuleSource, Options, Program, Runtime, Services};

/// Requests longer than these make the guest recurse, and spin.
const DEEP: usize = 50_000;
const ENDLESS: usize = 100_000;

/// Baseline code keeps room in each frame for locals that nothing uses.
struct Guest;

impl ModuleSource for Guest {
    fn fetch<'a>(
        &'a self,
        _: &'a str,
        _: Option<&'a str>,
        _: Holder,
    ) -> BoxFuture<'a, Result<Bytes, String>> {
        let unused = "i64 ".repeat(200);
        let wasm = wat::parse_str(format!(
            r#"(module
            (import "wapc" "__guest_response" (func $respond (param i32 i32)))
            (memory (export "memory") 1)
            (data (i32.const 0) "\"v1\"{{\"valid\":true,\"accepted\":true}}")
            (func $recurse (param $depth i32) (local {unused})
              (if (local.get $depth) (then (call $recurse (i32.sub (local.get $depth) (i32.const 1))))))
            (func (export "__guest_call") (param $name i32) (param $payload i32) (result i32)
              (loop $spin (br_if $spin (i32.gt_u (local.get $payload) (i32.const {ENDLESS}))))
              (if (i32.gt_u (local.get $payload) (i32.const {DEEP})) (then (call $recurse (i32.const 5000))))
              (if (i32.eq (local.get $name) (i32.const 16))
                (then (call $respond (i32.const 0) (i32.const 4)))
                (else (call $respond (i32.const 4) (i32.const 30))))
              (i32.const 1)))"#
        ));
        Box::pin(async { Ok(wasm.unwrap().into()) })
    }
}

fn services() -> Services {
    Services {
        modules: Arc::new(Guest),
        host: Arc::new(NoHost),
    }
}

fn entry() -> Entry {
    Entry {
        body: Body::Module(ModuleSpec::default()),
        ..Entry::default()
    }
}

fn request(length: usize) -> Arc<Request> {
    Arc::new(Request::from_raw(format!("\"{}\"", "x".repeat(length)).as_bytes()).unwrap())
}

/// The turns, and a runtime that lacks them.
async fn runtime() -> ([Claim; 2], Runtime) {
    let options = Options {
        baseline_first: true,
        timeout: None,
        ..Options::default()
    };
    let runtime = Runtime::new(options).unwrap();
    let take = |id| {
        runtime
            .0
            .sandbox
            .compiling
            .take(Holder::policy(id, None, true), 1)
    };
    ([take("one").await, take("two").await], runtime)
}

fn is_optimizing(program: &Program) -> bool {
    program.modules()[0].optimizing
}

#[tokio::test]
async fn it_answers_at_once_and_what_it_cannot_answer_waits_for_optimised_code() {
    let (turns, runtime) = runtime().await;
    let program = runtime.load("p", &entry(), &services()).await.unwrap();
    let evaluation = program.evaluate(&request(0), Call::default()).await;
    assert!(evaluation.outcome.unwrap().allowed() && is_optimizing(&program));

    let soon = || Call {
        deadline: Some(Instant::now() + Duration::from_millis(500)),
        ..Call::default()
    };
    let (deep, endless) = (request(DEEP), request(ENDLESS));
    let failure = program.evaluate(&deep, soon()).await.outcome.unwrap_err();
    assert!(failure.message.contains("stack"), "{failure}");
    let failure = program
        .evaluate(&endless, soon())
        .await
        .outcome
        .unwrap_err();
    assert!(
        matches!(failure.kind, FailureKind::Timeout | FailureKind::Overloaded),
        "{failure}"
    );

    let mut waiting = Box::pin(program.evaluate(&deep, Call::default()));
    assert!(futures::poll!(&mut waiting).is_pending());
    drop(turns);
    assert!(waiting.await.outcome.unwrap().allowed() && !is_optimizing(&program));
}

#[tokio::test]
async fn it_can_be_loaded_again_with_no_source_and_is_then_optimised_too() {
    let (turns, runtime) = runtime().await;
    let first = runtime.load("p", &entry(), &services()).await.unwrap();
    let second = runtime
        .reload(&first, "p", &entry(), &services())
        .await
        .unwrap();
    assert!(is_optimizing(&second));
    drop((first, turns));
    let evaluation = second.evaluate(&request(DEEP), Call::default()).await;
    assert!(evaluation.outcome.unwrap().allowed() && !is_optimizing(&second));
}

#[tokio::test]
async fn a_tenants_policy_waits_for_optimised_code() {
    let entry = Entry {
        namespace: Some("shop".into()),
        ..entry()
    };
    let (_, runtime) = runtime().await;
    assert!(!is_optimizing(
        &runtime.load("p", &entry, &services()).await.unwrap()
    ));
}
