use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::{Value, json};
use wasmgate_kubernetes::kinds::ApiResource;
use wasmgate_kubernetes::matching::{Matcher, Rule};
use wasmgate_kubernetes::review::{Draft, Request};
use wasmgate_policy::config::Mode;
use wasmgate_policy::exception::Exception;
use wasmgate_policy::host::HostError;
use wasmgate_policy::verdict::{Answer, Enforcer, Evaluation, Lookups, Remark, Verdict};
use wasmgate_policy::{Decision, Denial, Effect, Missing, Policy, Reinvocation, Waiver};
use wasmgate_runtime::{Call, HostCall, HostCalls};

use super::*;

/// A program that is a function of the request's object.
struct Fake(Box<dyn Fn(&Value) -> Evaluation + Sync>);

impl Evaluate for Fake {
    async fn evaluate(&self, request: &Arc<Request>, _: Call) -> Evaluation {
        self.0(&serde_json::from_str(request.subject().unwrap()).unwrap())
    }
}

/// A cluster that has one answer.
struct Host(Result<Value, HostError>);

impl HostCalls for Host {
    fn call<'a>(&'a self, _: HostCall<'a>) -> BoxFuture<'a, Result<Vec<u8>, HostError>> {
        Box::pin(async { self.0.clone().map(|object| object.to_string().into()) })
    }
}

fn always(answer: Answer, lookups: Lookups) -> Fake {
    Fake(Box::new(move |_| Evaluation {
        lookups: lookups.clone(),
        ..Ok(answer.clone()).into()
    }))
}

fn patch(path: &str, value: Value) -> Answer {
    let patch = json!([{"op": "add", "path": path, "value": value}]);
    Answer {
        verdict: Verdict::Mutate(patch.to_string().into()),
        ..Answer::default()
    }
}

fn policy(id: &str, change: impl FnOnce(&mut Policy)) -> Policy {
    let matcher = Matcher {
        rules: vec![Rule::everything()],
        ..Matcher::default()
    };
    let mut policy = Policy {
        id: id.into(),
        name: id.into(),
        matching: matcher.into(),
        ..Policy::default()
    };
    change(&mut policy);
    policy
}

fn exception(target: Value) -> Arc<Exception> {
    let fields = json!({"name": "e", "policies": ["p"], "reason": "old", "expires": "2999-01-01T00:00:00Z", "objects": [target]});
    Arc::new(serde_json::from_value(fields).unwrap())
}

fn pod(metadata: Value, old: Option<Value>) -> Draft {
    let operation = if old.is_some() { "UPDATE" } else { "CREATE" };
    let objects = [
        json!({"metadata": metadata, "spec": {}}),
        json!(old.map(|old| json!({"metadata": old, "spec": {}}))),
    ];
    Draft::new(
        &pods(),
        operation,
        "shop",
        &json!({"username": "ann"}),
        objects,
    )
}

fn pods() -> ApiResource {
    ApiResource::new("v1", "Pod", "pods", true)
}

fn engine(reply: Result<Value, HostError>) -> Engine {
    Engine::new(Arc::new(Host(reply)))
}

fn chain(policies: Vec<(Policy, Fake)>, exceptions: &[Arc<Exception>]) -> Chain<Fake> {
    let runnable = |(policy, program)| Runnable::new(policy, program, exceptions).unwrap();
    Chain {
        policies: policies.into_iter().map(runnable).collect(),
        engine: engine(Ok(Value::Null)),
        surroundings: Surroundings::default(),
        purpose: Purpose::Audit,
    }
}

fn name(decision: &Decision) -> &'static str {
    match decision {
        Decision::Unmatched => "unmatched",
        Decision::Excepted(_) => "skipped",
        Decision::Allowed(_) => "allowed",
        Decision::Denied(Denial { doubt: None, .. }) => "denied",
        Decision::Denied(_) => "denied in doubt",
        Decision::Waived(_, Waiver::Exception(_)) => "excepted",
        Decision::Waived(_, Waiver::Finalizers) => "finalizers",
        Decision::Failed(_) => "failed",
        Decision::Undecided(_) => "undecided",
    }
}

async fn decide(
    policy: Policy,
    program: Fake,
    exceptions: &[Arc<Exception>],
    request: &Draft,
    purpose: Purpose,
) -> Decision {
    let runnable = Runnable::new(policy, program, exceptions).unwrap();
    runnable
        .decide(
            &engine(Ok(Value::Null)),
            &request.request().unwrap(),
            purpose,
        )
        .await
}

#[tokio::test]
async fn a_patch_needs_permission_and_a_hook_that_can_carry_it() {
    for (allowed_to_mutate, mode, purpose, expected) in [
        (true, Mode::Protect, Purpose::Admission, "allowed"),
        (true, Mode::Protect, Purpose::Audit, "allowed"),
        (true, Mode::Protect, Purpose::Validation, "denied"),
        (true, Mode::Monitor, Purpose::Validation, "allowed"),
        (false, Mode::Protect, Purpose::Admission, "denied"),
        (false, Mode::Monitor, Purpose::Audit, "denied"),
    ] {
        let policy = policy("p", |policy| {
            (
                policy.enforcement.allowed_to_mutate,
                policy.enforcement.mode,
            ) = (allowed_to_mutate, mode);
        });
        let program = always(patch("/a", json!(1)), Lookups::Answered);
        let decision = decide(policy, program, &[], &pod(json!({}), None), purpose).await;
        assert_eq!(
            name(&decision),
            expected,
            "{allowed_to_mutate} {mode:?} {purpose:?}"
        );
    }
}

#[tokio::test]
async fn a_denial_in_an_outage_refuses_a_request_and_is_no_finding() {
    for (lookups, purpose, is_doubted) in [
        (Lookups::RegistryDown, Purpose::Audit, true),
        (Lookups::ClusterDown, Purpose::Audit, true),
        (Lookups::RegistryDown, Purpose::Test, true),
        (Lookups::RegistryDown, Purpose::Admission, false),
        (Lookups::Answered, Purpose::Audit, false),
    ] {
        let program = always(Answer::deny("unreachable"), lookups);
        let decision = decide(
            policy("p", |_| ()),
            program,
            &[],
            &pod(json!({}), None),
            purpose,
        )
        .await;
        let Decision::Denied(Denial { doubt, .. }) = decision else {
            panic!("{decision:?}");
        };
        assert_eq!(doubt.as_deref(), is_doubted.then_some("unreachable"));
    }
}

#[tokio::test]
async fn an_exception_covers_only_a_judgement_on_the_object() {
    let not_given = Lookups::NotGiven(Missing::Authorization);
    for (answer, lookups, enforcer, expected) in [
        (
            Answer::deny("no"),
            Lookups::Answered,
            Enforcer::Wasmgate,
            "excepted",
        ),
        (
            patch("/a", json!(1)),
            Lookups::Answered,
            Enforcer::Wasmgate,
            "excepted",
        ),
        (
            Answer::deny("Cannot find a named b"),
            Lookups::Failed,
            Enforcer::Wasmgate,
            "denied",
        ),
        (
            Answer::deny("no"),
            Lookups::Answered,
            Enforcer::ApiServer,
            "denied",
        ),
        (
            Answer::deny("no"),
            Lookups::RegistryDown,
            Enforcer::Wasmgate,
            "excepted",
        ),
        (Answer::allow(), not_given, Enforcer::Wasmgate, "undecided"),
    ] {
        let policy = policy("p", |policy| policy.enforcement.enforcer = enforcer);
        let (exceptions, request) = (
            [exception(json!({"namespace": "shop"}))],
            pod(json!({}), None),
        );
        let decision = decide(
            policy,
            always(answer, lookups),
            &exceptions,
            &request,
            Purpose::Admission,
        )
        .await;
        assert_eq!(name(&decision), expected, "{decision:?}");
    }
}

#[tokio::test]
async fn a_pod_is_followed_to_its_workload_or_the_doubt_is_told() {
    let owner = |kind, uid| json!([{"apiVersion": "apps/v1", "kind": kind, "name": "o", "uid": uid, "controller": true}]);
    let replica_set = |workload| json!({"metadata": {"uid": "set", "ownerReferences": owner("Deployment", workload)}});
    let exceptions = [exception(json!({"uid": "web", "controllers": ["ann"]}))];
    let request = pod(json!({"ownerReferences": owner("ReplicaSet", "set")}), None)
        .request()
        .unwrap();
    for (reply, expected) in [
        (Ok(replica_set("web")), "excepted"),
        (Ok(replica_set("other")), "denied"),
        (Err(HostError::NotFound(String::new())), "denied"),
        (
            Err(HostError::Unavailable("Cannot find a named b".into())),
            "denied in doubt",
        ),
        (
            Err(HostError::NotGiven(Missing::List("ReplicaSet".into()))),
            "undecided",
        ),
    ] {
        let program = always(Answer::deny("no"), Lookups::Answered);
        let runnable = Runnable::new(policy("p", |_| ()), program, &exceptions).unwrap();
        let decision = runnable
            .decide(&engine(reply), &request, Purpose::Admission)
            .await;
        assert_eq!(name(&decision), expected);
    }
}

#[tokio::test]
async fn finalizers_may_go_unless_their_removal_is_what_is_denied() {
    let terminating =
        |finalizers| json!({"deletionTimestamp": "2030-01-01T00:00:00Z", "finalizers": finalizers});
    let request = pod(terminating(json!([])), Some(terminating(json!(["a"]))));
    let guards_finalizer = Fake(Box::new(|object| {
        Ok(if object["metadata"]["finalizers"][0] == "a" {
            Answer::allow()
        } else {
            Answer::deny("keep it")
        })
        .into()
    }));
    for (program, expected) in [
        (always(Answer::deny("no"), Lookups::Answered), "finalizers"),
        (guards_finalizer, "denied"),
    ] {
        let decision = decide(
            policy("p", |_| ()),
            program,
            &[],
            &request,
            Purpose::Admission,
        )
        .await;
        assert_eq!(name(&decision), expected);
    }
}

#[tokio::test]
async fn remarks_count_only_for_the_api_servers_policies_and_warn_does_not_soften_one() {
    let unmatched = Answer {
        remark: Some(Remark::Unmatched),
        ..Answer::allow()
    };
    let misconfigured = Answer {
        remark: Some(Remark::Misconfigured),
        ..Answer::deny("no params")
    };
    for (answer, enforcer, expected) in [
        (
            &unmatched,
            Enforcer::ApiServer,
            ("unmatched", Effect::Admitted),
        ),
        (
            &unmatched,
            Enforcer::Wasmgate,
            ("allowed", Effect::Admitted),
        ),
        (
            &misconfigured,
            Enforcer::ApiServer,
            ("failed", Effect::Refused),
        ),
        (
            &misconfigured,
            Enforcer::Wasmgate,
            ("denied", Effect::Admitted),
        ),
    ] {
        let policy = policy("p", |policy| {
            (policy.enforcement.enforcer, policy.enforcement.mode) = (enforcer, Mode::Warn)
        });
        let enforcement = policy.enforcement.clone();
        let program = always(answer.clone(), Lookups::Answered);
        let decision = decide(policy, program, &[], &pod(json!({}), None), Purpose::Audit).await;
        assert_eq!((name(&decision), decision.effect(&enforcement)), expected);
        assert_eq!(
            enforcement.respond("p", "1", decision).allowed,
            expected.1 == Effect::Admitted
        );
    }
}

#[tokio::test]
async fn a_false_match_condition_outweighs_one_that_cannot_be_told() {
    let unmatched = Answer {
        remark: Some(Remark::Unmatched),
        ..Answer::allow()
    };
    let program = always(unmatched, Lookups::NotGiven(Missing::Authorization));
    let policy = policy("p", |it| it.enforcement.enforcer = Enforcer::ApiServer);
    let decision = decide(policy, program, &[], &pod(json!({}), None), Purpose::Audit).await;
    assert_eq!(name(&decision), "unmatched");
}

#[tokio::test]
async fn a_mutator_runs_again_only_if_it_asks_and_validators_see_the_end() {
    for (reinvocation, expected) in [(Reinvocation::Never, "ab"), (Reinvocation::IfNeeded, "aba")] {
        let appends = |letter: &'static str| {
            let policy = policy(letter, |policy| {
                policy.enforcement.allowed_to_mutate = true;
                policy.webhook.reinvocation = if letter == "a" {
                    reinvocation
                } else {
                    Reinvocation::Never
                };
            });
            let trail = move |object: &Value| {
                format!("{}{letter}", object["trail"].as_str().unwrap_or_default())
            };
            (
                policy,
                Fake(Box::new(move |object| {
                    Ok(patch("/trail", trail(object).into())).into()
                })),
            )
        };
        let tells = Fake(Box::new(|object| {
            Ok(Answer::deny(object["trail"].as_str().unwrap())).into()
        }));
        let chain = chain(
            vec![(policy("0", |_| ()), tells), appends("a"), appends("b")],
            &[],
        );
        let admission = chain
            .admit(pod(json!({}), None), Defaults::AsWritten, &[0, 1, 2])
            .await
            .unwrap();
        let Decision::Denied(denial) = &admission.decisions[&0] else {
            panic!("the validator always denies");
        };
        assert_eq!(denial.answer.status, Answer::deny(expected).status);
    }
}

#[tokio::test]
async fn a_manifest_stands_for_the_object_of_its_name_unless_it_has_another_uid() {
    let exceptions = [exception(json!({"name": "web", "uid": "web-uid"}))];
    let chain = chain(
        vec![(
            policy("p", |_| ()),
            always(Answer::deny("no"), Lookups::Answered),
        )],
        &exceptions,
    );
    for (uid, expected) in [
        (None, "excepted"),
        (Some("web-uid"), "excepted"),
        (Some("other"), "denied"),
    ] {
        let mut metadata = json!({"name": "web"});
        uid.into_iter().for_each(|uid| metadata["uid"] = uid.into());
        let admission = chain
            .admit(pod(metadata, None), Defaults::Filled(&pods()), &[0])
            .await
            .unwrap();
        assert_eq!(name(&admission.decisions[&0]), expected);
    }
}
