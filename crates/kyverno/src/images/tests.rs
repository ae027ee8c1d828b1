//! The registry scenarios have real signatures. Here a repository called `signed` stands for them.

use serde_json::{Value, json};
use wasmgate_cel::ClusterReader;
use wasmgate_cel::admission::Outcome;
use wasmgate_kubernetes::object::text;

use crate::{Rules, Settings};

const KEY: &str = "-----BEGIN PUBLIC KEY-----";
const SIGNED: &str = "images.containers.all(it, verifyImageSignatures(it, [attestors.team]) > 0)";

struct Registry;

impl ClusterReader for Registry {
    fn call(&self, operation: &str, payload: &[u8]) -> Result<Vec<u8>, String> {
        let call: Value = serde_json::from_slice(payload).unwrap();
        let image = text(&call["image"]);
        match operation {
            "oci/v1/manifest_digest" => {}
            _ if image.contains("down") => return Err("registry unreachable".into()),
            _ if !image.contains("signed") || call["key"] != KEY => {
                return Err("no signature".into());
            }
            _ => {}
        }
        let statements = json!([{"predicate": {"age": 1}}, {"predicate": {"age": 2}}]);
        Ok(json!({"digest": "sha256:1", "statements": statements})
            .to_string()
            .into())
    }
}

fn rules(expression: &str, fields: Value) -> Result<Rules, String> {
    let mut images = json!({
        "attestors": [{"name": "team", "cosign": {"key": {"expression": "variables.key"}}}],
        "attestations": [{"name": "scan", "intoto": {"type": "vuln"}}],
    });
    images
        .as_object_mut()
        .unwrap()
        .extend(fields.as_object().cloned().unwrap());
    let policy = json!({
        "variables": [{"name": "key", "expression": format!("'{KEY}'")}],
        "validations": [{"expression": expression, "message": "refused"}],
    });
    let settings = json!({"policy": policy, "images": images, "controllers": ["cronjobs"]});
    Rules::compile(&serde_json::from_value::<Settings>(settings).unwrap())
}

fn pod(image: &str) -> Value {
    json!({"spec": {"containers": [{"name": "app", "image": image}]}})
}

/// The message, or else the Pod's image if it was pinned.
fn ask(rules: &Rules, request: Value) -> Result<Option<String>, String> {
    let (policy, images) = rules.form_for(text(&request["resource"]["resource"]));
    let judged = images
        .unwrap()
        .judge(policy, &request.to_string(), &[], &Registry);
    match judged.judgement.outcome {
        Outcome::Denied { message, .. } | Outcome::Failed(message) => Err(message),
        _ => Ok(judged.pinned.map(|it| {
            text(&serde_json::from_str::<Value>(&it).unwrap()["spec"]["containers"][0]["image"])
                .into()
        })),
    }
}

fn create(rules: &Rules, image: &str) -> Result<Option<String>, String> {
    ask(
        rules,
        json!({"resource": {"resource": "pods"}, "object": pod(image)}),
    )
}

#[test]
fn only_a_pods_new_image_is_pinned_and_every_one_is_verified() {
    let rules = rules(SIGNED, json!({})).unwrap();
    assert_eq!(
        create(&rules, "signed:1"),
        Ok(Some("signed:1@sha256:1".into()))
    );
    assert_eq!(
        create(&rules, "bare:1"),
        Err("refused (attestor team: no signature)".into())
    );
    for image in ["signed:1", "bare:1"] {
        let update = json!({"resource": {"resource": "pods"}, "object": pod(image), "oldObject": pod(image)});
        let job = json!({"spec": {"jobTemplate": {"spec": {"template": pod(image)}}}});
        for request in [
            update,
            json!({"resource": {"group": "batch", "resource": "cronjobs"}, "object": job}),
        ] {
            assert_eq!(
                ask(&rules, request).ok(),
                (image == "signed:1").then_some(None)
            );
        }
    }
}

#[test]
fn no_spelling_escapes_a_glob() {
    for (glob, image, is_selected) in [
        ("docker.io/*", "nginx", true),
        ("docker.io/nginx:*", "index.docker.io/library/nginx:1", true),
        ("a.test/app:v1", "A.test:443/app:v1@sha256:2", true),
        ("a.test/{app,db}:[0-9]", "a.test/db:1", true),
        ("a.test/app:[!0-9]", "a.test/app:1", false),
        ("a.test/*", "abtest.io/app", false),
    ] {
        let rules = rules(SIGNED, json!({"matchImageReferences": [{"glob": glob}]})).unwrap();
        assert_eq!(
            create(&rules, image).is_err(),
            is_selected,
            "{glob} {image}"
        );
    }
}

#[test]
fn an_outage_is_no_count_and_an_unverified_image_or_payload_never_passes() {
    let payload = "extractPayload(it, attestations.scan).predicate.age == 1";
    let attested = format!(
        "verifyAttestationSignatures(it, attestations.scan, [attestors.team]) > 0 && {payload}"
    );
    let (lax, unpinned) = (json!({"required": false}), json!({"mutateDigest": false}));
    for (test, switches, image, refusal) in [
        (&*attested, json!({}), "signed", None),
        (
            payload,
            lax.clone(),
            "signed",
            Some("must first be verified"),
        ),
        (
            "verifyImageSignatures(it, [attestors.team]) == 0",
            lax,
            "down",
            Some("registry unreachable"),
        ),
        (
            "verifyImageSignatures(it, [attestors.team]) >= 0",
            json!({}),
            "bare",
            Some("failed signature or attestation"),
        ),
        (
            "true || verifyImageSignatures(it, []) > 0",
            json!({}),
            "signed",
            Some("is not verified"),
        ),
        (
            &*attested,
            unpinned,
            "signed",
            Some("does not have a digest"),
        ),
    ] {
        let rules = rules(
            &format!("images.containers.all(it, {test})"),
            json!({"validationConfigurations": switches}),
        );
        match (create(&rules.unwrap(), image), refusal) {
            (Err(message), Some(refusal)) => {
                assert!(message.contains(refusal), "{test}: {message}")
            }
            (outcome, _) => assert_eq!(outcome.is_ok(), refusal.is_none(), "{test}: {outcome:?}"),
        }
    }
}

#[test]
fn what_cannot_be_verified_is_refused_by_name() {
    let cosign = |cosign| json!({"attestors": [{"name": "a", "cosign": cosign}]});
    for (fields, named) in [
        (
            json!({"attestors": [{"name": "a", "notary": {}}]}),
            "attestors[0].notary: ",
        ),
        (
            cosign(json!({"key": {"kms": "awskms://a"}})),
            "attestors[0].cosign.key.kms: ",
        ),
        (
            cosign(json!({"key": {"data": KEY}, "tuf": {"mirror": "https://a.test"}})),
            "attestors[0].cosign.tuf: ",
        ),
        (
            cosign(json!({"keyless": {"identities": [{"issuer": "a"}]}})),
            "attestors[0].cosign.keyless.identities[0]: ",
        ),
        (
            json!({"attestations": [{"name": "a", "referrer": {"type": "b"}}]}),
            "attestations[0].referrer: ",
        ),
    ] {
        let error = rules(SIGNED, fields).err().unwrap();
        assert!(error.starts_with(named), "{error}");
    }
    assert!(
        rules("true", json!({}))
            .err()
            .unwrap()
            .starts_with("validationConfigurations.required: ")
    );
}
