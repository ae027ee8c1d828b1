//! The host calls against the fake, with their payloads pinned to the wire format.

use std::collections::BTreeMap;

use super::FakeHost;
use crate::host::crypto::{self, Certificate, Trust};
use crate::host::kubernetes::{Access, Query};
use crate::host::sigstore::{self, Signer};
use crate::host::{log, net, oci};
use crate::{Value, json};

fn last_payload(host: &FakeHost) -> Value {
    host.calls().pop().unwrap().payload
}

fn cluster() -> FakeHost {
    let host = FakeHost::install();
    for (namespace, name, tier) in [
        ("a", "web", "front"),
        ("a", "db", "back"),
        ("b", "web", "x"),
    ] {
        host.add_object(json!({
            "apiVersion": "v1", "kind": "Service",
            "metadata": {"namespace": namespace, "name": name, "labels": {"tier": tier}},
            "spec": {"type": "ClusterIP", "ports": [{"port": 80, "name": "http"}]},
        }));
    }
    host
}

#[test]
fn lists_follow_namespace_selectors_and_masks() {
    let _host = cluster();
    let services = Query::new("v1", "Service");
    let count = |query: Query<'_>| query.list().unwrap().items().count();
    assert_eq!(count(services), 3);
    assert_eq!(count(services.namespace("a")), 2);
    assert_eq!(count(services.labels("tier in (front, x),!old")), 2);
    assert_eq!(
        count(services.labels("tier!=x").fields("metadata.name=web")),
        1
    );
    let masked = services.keep(&["spec.ports.port"]).list().unwrap();
    let spec = masked.items().next().unwrap().get("spec");
    assert_eq!(spec.raw(), r#"{"ports":[{"port":80}]}"#);
}

#[test]
fn a_missing_object_differs_from_a_failed_lookup() {
    let host = cluster();
    let services = Query::new("v1", "Service").namespace("b");
    assert!(services.get("web").unwrap().is_some());
    assert!(services.get("db").unwrap().is_none());
    assert_eq!(
        last_payload(&host),
        json!({"api_version": "v1", "kind": "Service", "name": "db", "namespace": "b", "disable_cache": false})
    );
    host.fail("kubernetes/get_resource", "Cannot find resource v1/Service");
    assert!(services.get("web").is_err());
}

#[test]
fn access_is_checked_for_the_user_and_their_groups() {
    let host = FakeHost::install();
    host.allow("ops", "create", "pods/exec");
    let exec = Access::new("create", "", "pods")
        .subresource("exec")
        .namespace("a");
    assert!(!exec.check("dev", &[]).unwrap().allowed);
    assert!(exec.check("dev", &["ops"]).unwrap().allowed);
    assert_eq!(
        last_payload(&host),
        json!({"disable_cache": false, "subject_access_review": {
            "user": "dev", "groups": ["ops"],
            "resource_attributes": {"verb": "create", "group": "", "resource": "pods", "subresource": "exec", "namespace": "a"},
        }})
    );
}

#[test]
fn every_kind_of_signer_is_sent_in_its_wire_form() {
    let host = FakeHost::install();
    let none = BTreeMap::new();
    for (signer, mut expected) in [
        (
            Signer::keys(["K"]),
            json!({"type": "SigstorePubKeyVerify", "pub_keys": ["K"]}),
        ),
        (
            Signer::keyless([("i", "s")]),
            json!({"type": "SigstoreKeylessVerify", "keyless": [{"issuer": "i", "subject": "s"}]}),
        ),
        (
            Signer::keyless_prefix([("i", "u")]),
            json!({"type": "SigstoreKeylessPrefixVerify", "keyless_prefix": [{"issuer": "i", "url_prefix": "u"}]}),
        ),
        (
            Signer::github_actions("o", None),
            json!({"type": "SigstoreGithubActionsVerify", "owner": "o", "repo": null}),
        ),
        (
            Signer::certificate("A", Some(&["B".into()]), true),
            json!({"type": "SigstoreCertificateVerify", "certificate": [65], "certificate_chain": [[66]], "require_rekor_bundle": true}),
        ),
    ] {
        assert!(sigstore::verify("app", &signer, &none).is_err());
        host.sign("app", "sha256:1", &signer, &[]);
        assert_eq!(sigstore::verify("app", &signer, &none).unwrap(), "sha256:1");
        expected["image"] = "app".into();
        expected["annotations"] = Value::Null;
        assert_eq!(last_payload(&host), expected);
    }
}

#[test]
fn registry_dns_certificate_and_log_calls_are_answered() {
    let host = FakeHost::install();
    host.add_image(
        "app",
        "sha256:1",
        json!({"schemaVersion": 2}),
        json!({"os": "linux"}),
    )
    .add_address("db.test", &["192.0.2.1"])
    .trust_certificate(b"A");
    assert_eq!(oci::digest("app").unwrap(), "sha256:1");
    assert_eq!(
        oci::manifest("app").unwrap().root().raw(),
        r#"{"schemaVersion":2}"#
    );
    let both = oci::manifest_and_config("app").unwrap();
    assert_eq!(both.root().at(&["config", "os"]).text(), "linux");
    assert!(oci::digest("other").is_err());
    assert_eq!(
        net::lookup_host("db.test").unwrap()[0].to_string(),
        "192.0.2.1"
    );

    let check = |bytes| crypto::check_certificate(Certificate::Pem(bytes), None, None).unwrap();
    assert_ne!(check(b"B"), Trust::Trusted);
    assert_eq!(check(b"A"), Trust::Trusted);
    assert_eq!(
        last_payload(&host),
        json!({"cert": {"encoding": "Pem", "data": [65]}, "cert_chain": null, "not_after": null})
    );

    log::write(log::Level::Warning, "hello", &[("pod", "a")]);
    let line = json!({"level": "warning", "message": "hello", "pod": "a"});
    assert_eq!(last_payload(&host), line);
}
