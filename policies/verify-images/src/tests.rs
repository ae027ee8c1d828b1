use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wasmgate_sdk::host::sigstore::Signer;
use wasmgate_sdk::testing::{self, FakeHost, Outcome, Review};
use wasmgate_sdk::{Value, json};

use crate::settings::Settings;

const KEY: &str = "-----BEGIN PUBLIC KEY-----\nAAAA\n-----END PUBLIC KEY-----";
const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----";
const DIGEST: &str = "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const SIGNED: &str = "example.com/app:1";

fn registry() -> FakeHost {
    let host = FakeHost::install();
    host.sign(SIGNED, DIGEST, &Signer::keys([KEY]), &[]);
    host
}

fn pod(spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "spec": spec})
}

fn running(image: &str) -> Value {
    pod(json!({"containers": [{"name": "a", "image": image}]}))
}

fn settings(pattern: &str) -> Value {
    json!({"signatures": [{"image": pattern, "pubKeys": [KEY]}]})
}

fn judge(review: Review) -> Outcome {
    review
        .evaluate::<Settings>(settings("example.com/*"))
        .unwrap()
}

#[test]
fn one_verification_pins_every_use_of_an_image_and_others_cause_no_call() {
    let host = registry();
    let using = |image: &str| {
        pod(json!({
            "initContainers": [{"image": image}],
            "containers": [{"image": image}, {"image": "nginx"}],
            "volumes": [{"image": {"reference": image}}],
        }))
    };
    let outcome = judge(testing::create(using(SIGNED)));
    assert_eq!(outcome.object, using(&format!("{SIGNED}@{DIGEST}")));
    assert_eq!(host.calls().len(), 1);
}

#[test]
fn templates_and_pods_with_pinning_off_are_verified_and_left_alone() {
    let host = registry();
    let job =
        json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": running(SIGNED)}});
    let outcome = judge(testing::create(job.clone()));
    assert_eq!((outcome.accepted, outcome.object), (true, job));

    let mut settings = settings("*");
    settings["modifyImagesWithDigest"] = false.into();
    let outcome = testing::create(running(SIGNED))
        .evaluate::<Settings>(settings)
        .unwrap();
    assert_eq!((outcome.accepted, outcome.object), (true, running(SIGNED)));
    assert_eq!(host.calls().len(), 2);
}

#[test]
fn the_denial_carries_the_cause() {
    let host = registry();
    host.sign("example.com/other", DIGEST, &Signer::keys(["another"]), &[]);
    let message = |image| judge(testing::create(running(image))).message;
    assert_eq!(
        message("example.com/bare"),
        "spec.containers[0].image: is not accepted: verification of image example.com/bare failed: no signature: in container a"
    );
    assert!(message("example.com/other").contains("signed by someone else"));
    host.fail("oci/v2/verify", "registry unreachable");
    assert!(message(SIGNED).contains("registry unreachable"));
}

#[test]
fn another_spelling_of_an_image_does_not_escape_its_rule() {
    let _host = registry();
    for (pattern, image) in [
        ("docker.io/library/*", "nginx"),
        ("nginx:*", "index.docker.io/library/nginx"),
        ("example.com/*", "EXAMPLE.com:443/app"),
        ("example.com/app:*", &format!("example.com/app@{DIGEST}")),
        ("example.com*", "EXAMPLE.com/app"),
        ("*app:v1", &format!("example.com/x/app:v1@{DIGEST}")),
        ("*/app*", "example.com/team/app:1"),
        ("example.com/*-prod", "example.com/app:1-prod"),
        ("example.com/*", "example.com./not an image"),
        ("docker.io/acme/*", "registry.hub.docker.com/acme/web:1"),
    ] {
        let outcome = testing::create(running(image)).evaluate::<Settings>(settings(pattern));
        assert!(!outcome.unwrap().accepted, "{pattern} {image}");
    }
}

#[test]
fn an_update_is_judged_only_on_the_images_it_adds() {
    let host = registry();
    let old = running("example.com/bare");
    assert!(judge(testing::update(old.clone(), old.clone())).accepted);
    assert_eq!(host.calls(), []);

    let debug = |image: &str| {
        let mut new = old.clone();
        new["spec"]["ephemeralContainers"] = json!([{"name": "debug", "image": image}]);
        judge(testing::update(old.clone(), new).subresource("ephemeralcontainers"))
    };
    assert!(!debug("example.com/bare").accepted);
    let spec = &debug(SIGNED).object["spec"];
    assert_eq!(
        spec["ephemeralContainers"][0]["image"],
        format!("{SIGNED}@{DIGEST}")
    );
    assert_eq!(spec["containers"], old["spec"]["containers"]);
}

#[test]
fn every_matching_entry_must_hold_for_the_same_digest() {
    let prefix = json!([{"issuer": "i", "urlPrefix": "https://u"}]);
    for (mut entry, signer) in [
        (
            json!({"keyless": [{"issuer": "i", "subject": "s"}]}),
            Signer::keyless([("i", "s")]),
        ),
        (
            json!({"keylessPrefix": prefix}),
            Signer::keyless_prefix([("i", "https://u")]),
        ),
        (
            json!({"githubActions": {"owner": "o", "repo": "r"}}),
            Signer::github_actions("o", Some("r")),
        ),
        (
            json!({"certificates": [CERTIFICATE], "certificateChain": [CERTIFICATE], "requireRekorBundle": true}),
            Signer::certificate(CERTIFICATE, Some(&[CERTIFICATE.into()]), true),
        ),
    ] {
        entry["image"] = "*".into();
        entry["annotations"] = json!({"env": "prod"});
        let settings = json!({"signatures": [{"image": "*", "pubKeys": [KEY]}, entry]});
        let accepted = |digest, env| {
            let host = registry();
            host.trust_certificate(CERTIFICATE.as_bytes());
            host.sign(SIGNED, digest, &signer, &[("env", env)]);
            let outcome = testing::create(running(SIGNED)).evaluate::<Settings>(settings.clone());
            outcome.unwrap().accepted
        };
        assert!(accepted(DIGEST, "prod"), "{settings}");
        assert!(!accepted(DIGEST, "test"), "{settings}");
        assert!(!accepted("sha256:other", "prod"), "{settings}");
    }
}

#[test]
fn one_attestation_must_meet_all_conditions_and_each_type_has_its_own_key() {
    let conditions = json!([{"expression": "predicate.high == 0", "message": "has findings"}, {"expression": "predicate.fresh"}]);
    let settings = json!({"signatures": [
        {"image": "*", "pubKeys": [KEY], "predicateType": "vuln", "conditions": conditions, "repository": "example.com/proofs"},
        {"image": "*", "pubKeys": [KEY], "predicateType": "spdx"},
    ]});
    let (host, signer) = (registry(), Signer::keys([KEY]));
    let outcome = || {
        testing::create(running(SIGNED))
            .evaluate::<Settings>(settings.clone())
            .unwrap()
    };
    assert_eq!(outcome().keys().len(), 2);
    host.attest(SIGNED, DIGEST, &signer, "spdx", json!({}));
    let scan = |predicate| {
        host.attest(
            SIGNED,
            DIGEST,
            &signer.clone().in_repository("example.com/proofs"),
            "vuln",
            predicate,
        )
    };
    scan(json!({"high": 0}));
    assert!(
        outcome().message.contains("predicate.fresh (no such key"),
        "{}",
        outcome().message
    );
    scan(json!({"high": 1, "fresh": true}));
    assert!(outcome().message.contains("has findings"));
    scan(json!({"high": 0, "fresh": true}));
    assert_eq!(outcome().object, running(&format!("{SIGNED}@{DIGEST}")));
}

#[test]
fn an_old_debug_container_is_left_alone_when_a_new_one_is_put_before_it() {
    let _host = registry();
    let earlier = json!({"name": "earlier", "image": "example.com/bare"});
    let old = pod(json!({"ephemeralContainers": [earlier]}));
    let new = pod(json!({"ephemeralContainers": [{"name": "new", "image": SIGNED}, earlier]}));
    let outcome = judge(testing::update(old, new).subresource("ephemeralcontainers"));
    assert!(outcome.accepted, "{}", outcome.message);
    assert_eq!(outcome.object["spec"]["ephemeralContainers"][1], earlier);
}

#[test]
fn settings_that_could_verify_nothing_are_refused() {
    let _host = registry();
    for (mut entry, cause) in [
        (json!({"pubKeys": [CERTIFICATE]}), "of a PUBLIC KEY"),
        (
            json!({"githubActions": {"owner": "acme/app"}}),
            "is not a name",
        ),
        (
            json!({"keyless": [{"issuer": "i", "subject": "*@example.com"}]}),
            "plain text",
        ),
        (
            json!({"keylessPrefix": [{"issuer": "i", "urlPrefix": "u"}]}),
            "not a URL",
        ),
        (
            json!({"certificates": [CERTIFICATE], "certificateChain": [CERTIFICATE]}),
            "not trusted",
        ),
    ] {
        entry["image"] = "*".into();
        let error =
            testing::check_settings::<Settings>(json!({"signatures": [entry]})).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}

fn deployment(pod: &Value) -> Value {
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"replicas": 1, "template": pod}})
}

#[test]
fn a_rollout_is_judged_on_every_image_and_scaling_on_none() {
    let host = registry();
    let old = deployment(&running("example.com/bare"));
    let after = |change: fn(&mut Value)| {
        let mut new = old.clone();
        change(&mut new["spec"]);
        judge(testing::update(old.clone(), new))
    };
    assert!(after(|spec| spec["replicas"] = 5.into()).accepted);
    assert_eq!(host.calls(), []);
    assert!(after(|spec| spec["paused"] = true.into()).accepted);
    assert!(!after(|spec| spec["template"]["spec"]["hostname"] = "a".into()).accepted);
}

#[test]
fn a_scale_has_no_images() {
    let scale = json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "spec": {"replicas": 2}});
    assert!(judge(testing::update(scale.clone(), scale).subresource("scale")).accepted);
}

const IMAGE: &str = r"(example\.com|other\.test)/(app|db):[12]";

fn running_all(images: &[String]) -> Value {
    let named = images.iter().enumerate();
    let containers = named.map(|(n, image)| json!({"name": format!("c{n}"), "image": image}));
    pod(json!({"containers": Vec::from_iter(containers)}))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_looser_policy_gives_no_new_key(
        images in prop::collection::vec(IMAGE, 1..4),
        entries in prop::collection::vec((r"\*|example\.com/\*|\*/db|\*:2", any::<bool>()), 1..4),
    ) {
        let _host = registry();
        let entries = Vec::from_iter(entries.iter().map(|(image, is_ours)| match is_ours {
            true => json!({"image": image, "pubKeys": [KEY]}),
            false => json!({"image": image, "githubActions": {"owner": "other"}}),
        }));
        let keys = |entries: &[Value]| {
            let review = testing::create(running_all(&images));
            review.evaluate::<Settings>(json!({"signatures": entries})).unwrap().keys()
        };
        prop_assert!(keys(&entries[entries.len() - 1..]).is_subset(&keys(&entries)));
    }

    #[test]
    fn another_unsigned_image_is_news(images in prop::collection::vec(IMAGE, 1..4), other in IMAGE) {
        let _host = registry();
        let is_news = other != images[0] && other != SIGNED && other.starts_with("example.com");
        let (old, new) = (running_all(&images), running_all(&[&[other], &images[1..]].concat()));
        let keys = |pod: &Value| judge(testing::create(pod.clone())).keys();
        prop_assert_eq!(keys(&new).is_subset(&keys(&old)), !is_news);
        prop_assert_eq!(keys(&deployment(&new)), keys(&new));
        prop_assert_eq!(judge(testing::update(old, new)).accepted, !is_news);
    }

    #[test]
    fn pinning_twice_equals_pinning_once(
        images in prop::collection::vec(r"example\.com/app:1|other\.test/app:1", 1..4),
    ) {
        let host = registry();
        host.sign(&format!("{SIGNED}@{DIGEST}"), DIGEST, &Signer::keys([KEY]), &[]);
        let once = judge(testing::create(running_all(&images))).object;
        prop_assert_eq!(once != running_all(&images), images.iter().any(|it| it == SIGNED));
        let twice = judge(testing::create(once.clone()));
        prop_assert_eq!((twice.accepted, twice.object), (true, once));
    }
}
