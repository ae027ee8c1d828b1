//! Attestations and Kyverno's ImageValidatingPolicy, as `scan` checks them with the user's own login.

use serde_json::{Value, json};
use wasmgate_tests::with;

use super::home::{FORMATS, Format, UserHome};
use super::sigstore::Sigstore;

const SLSA: &str = "https://slsa.dev/provenance/v1";
const VULN: &str = "https://cosign.sigstore.dev/attestation/vuln/v1";
const ISSUER: &str = "https://id.example.com";
const EMAIL: &str = "release@example.com";

fn provenance(builder: &str) -> Value {
    json!({"buildDefinition": {"buildType": "https://a.test/make", "externalParameters": {}}, "runDetails": {"builder": {"id": builder}}})
}

fn verify_images(entry: Value) -> Value {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]});
    let settings = json!({"signatures": [with(json!({"image": "*"}), entry)]});
    let spec = json!({"module": "builtin://verify-images", "mutating": true, "timeoutEvalSeconds": 25, "timeoutSeconds": 30, "rules": [rule], "settings": settings});
    json!({"apiVersion": "policies.kubewarden.io/v1", "kind": "ClusterAdmissionPolicy", "metadata": {"name": "images"}, "spec": spec})
}

pub(super) fn image_policy(cosign: Value, test: &str) -> Value {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE", "UPDATE"]});
    json!({"apiVersion": "policies.kyverno.io/v1", "kind": "ImageValidatingPolicy", "metadata": {"name": "images"}, "spec": {
        "webhookConfiguration": {"timeoutSeconds": 30},
        "matchConstraints": {"resourceRules": [rule]},
        "attestors": [{"name": "team", "cosign": cosign}],
        "attestations": [{"name": "built", "intoto": {"type": SLSA}}],
        "validations": [{"expression": format!("(images.containers + images.initContainers).all(image, {test})"), "message": "is not ours"}],
    }})
}

pub(super) const IS_SIGNED: &str = "verifyImageSignatures(image, [attestors.team]) > 0";
const IS_BUILT_BY_CI: &str = "verifyAttestationSignatures(image, attestations.built, [attestors.team]) > 0 \
    && extractPayload(image, attestations.built).predicate.runDetails.builder.id == 'ci'";

/// Scans a Pod for each image. `None` expects a pass, and otherwise the denial must say that.
async fn check(home: &UserHome, policy: &Value, flags: &str, cases: &[(String, Option<&str>)]) {
    let pod = |(index, (image, _)): (usize, &(String, _))| {
        let spec = json!({"containers": [{"name": "app", "image": image}]});
        format!(
            "{}\n---\n",
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": format!("pod-{index}")}, "spec": spec})
        )
    };
    home.write(
        "pods.yaml",
        String::from_iter(cases.iter().enumerate().map(pod)),
    );
    home.write("policy.yaml", policy.to_string());
    let output = home
        .wasmgate(&format!("scan pods.yaml -p policy.yaml -o junit {flags}"))
        .await;
    // A registry that does not let us look leaves the verdict open.
    let code = |refusal| if refusal == "not authorised" { 2 } else { 1 };
    let codes = cases.iter().filter_map(|it| it.1.map(code));
    assert_eq!(output.code, Some(codes.min().unwrap_or(0)), "{output:?}");
    for (index, (image, refusal)) in cases.iter().enumerate() {
        let mut results = output.stdout.split("<testcase ").skip(1);
        let result =
            results.find(|it| it.lines().next().unwrap().contains(&format!("pod-{index}")));
        let result = result.unwrap_or_else(|| panic!("{output:?}"));
        let is_refused = result.contains("<failure") || result.contains("<error");
        assert_eq!(is_refused, refusal.is_some(), "{image}: {result}");
        assert!(
            result.contains(refusal.unwrap_or_default()),
            "{image}: {result}"
        );
    }
}

/// Puts the attestations of one digest where those of another belong.
async fn copy_attestations(
    home: &UserHome,
    format: Format,
    repository: &str,
    [from, to]: [&str; 2],
) {
    let suffix = if format == Format::Legacy { ".att" } else { "" };
    let [from, to] = [from, to].map(|digest| format!("{}{suffix}", digest.replace(':', "-")));
    home.tool(&format!("crane tag {repository}:{from} {to}"))
        .await;
}

#[tokio::test]
async fn only_the_signers_attestation_of_this_digest_counts() {
    let Some((home, registry)) = UserHome::with_private_registry().await else {
        return;
    };
    let repository = format!("{}/app", registry.host());
    let (mut ours, mut kyvernos) = (Vec::new(), Vec::new());
    for format in FORMATS {
        let image = |name: &str| format!("{repository}:{name}-{format:?}");
        let mut digests = Vec::new();
        for name in ["right", "copied", "missing", "false", "stranger"] {
            digests.push(home.push(&image(name)).await);
        }
        home.attest("team", format, SLSA, &provenance("ci"), &image("right"))
            .await;
        copy_attestations(&home, format, &repository, [&digests[0], &digests[1]]).await;
        home.sign("team", format, &image("missing")).await;
        home.attest(
            "team",
            format,
            "https://a.test/other",
            &provenance("ci"),
            &image("missing"),
        )
        .await;
        // The stranger's word must not stand in for the team's.
        home.attest("team", format, SLSA, &provenance("laptop"), &image("false"))
            .await;
        for name in ["false", "stranger"] {
            home.attest("stranger", format, SLSA, &provenance("ci"), &image(name))
                .await;
        }
        for (name, refusal) in [
            ("right", None),
            ("copied", Some("made for another digest")),
            ("missing", Some("no attestation")),
            ("false", Some("condition not met")),
            ("stranger", Some("signed by someone else")),
        ] {
            ours.push((image(name), refusal));
            kyvernos.push((
                image(name),
                refusal.map(|it| if name == "false" { "is not ours" } else { it }),
            ));
        }
    }
    let key = home.text("team.pub");
    let conditions = json!([{"expression": "predicate.runDetails.builder.id == 'ci'"}]);
    let policy = verify_images(
        json!({"pubKeys": [key], "predicateType": "slsaprovenance1", "conditions": conditions}),
    );
    check(&home, &policy, "", &ours).await;
    let attestor = json!({"key": {"data": key}, "ctlog": {"insecureIgnoreTlog": true}});
    check(
        &home,
        &image_policy(attestor, IS_BUILT_BY_CI),
        "",
        &kyvernos,
    )
    .await;

    home.log_in(registry.host(), "wrong");
    check(
        &home,
        &policy,
        "",
        &[(ours[0].0.clone(), Some("not authorised"))],
    )
    .await;
}

#[tokio::test]
async fn a_scan_must_be_recent_and_may_be_kept_in_another_repository() {
    let Some((home, registry)) = UserHome::with_private_registry().await else {
        return;
    };
    let (proofs, mut cases) = (format!("{}/proofs", registry.host()), Vec::new());
    home.write("signature-repository", &proofs);
    for format in FORMATS {
        for (name, ages, refusal) in [
            ("rescanned", &[30, 1][..], None),
            ("stale", &[30], Some("is too old")),
        ] {
            let image = format!("{}/app:{name}-{format:?}", registry.host());
            home.push(&image).await;
            for days in ages {
                let at = (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * days))
                    .to_string();
                home.attest(
                    "team",
                    format,
                    VULN,
                    &json!({"metadata": {"scanFinishedOn": at}}),
                    &image,
                )
                .await;
            }
            home.sign("team", format, &image).await;
            cases.push((image, refusal));
        }
    }
    let recent = json!({"expression": "time.now() - timestamp(predicate.metadata.scanFinishedOn) < duration('168h')", "message": "is too old"});
    let signer = json!({"pubKeys": [home.text("team.pub")], "repository": proofs});
    let scanned = with(
        signer.clone(),
        json!({"predicateType": "vuln", "conditions": [recent]}),
    );
    check(&home, &verify_images(scanned), "", &cases).await;
    cases.iter_mut().for_each(|it| it.1 = None);
    check(&home, &verify_images(signer.clone()), "", &cases).await;
    cases.iter_mut().for_each(|it| it.1 = Some("no signature"));
    check(
        &home,
        &verify_images(with(signer, json!({"repository": null}))),
        "",
        &cases,
    )
    .await;
}

#[tokio::test]
async fn keyless_attestations_verify_under_the_users_trust_root_or_the_policys() {
    let Some((home, registry)) = UserHome::with_open_registry().await else {
        return;
    };
    let (repository, sigstore) = (format!("{}/app", registry.host()), Sigstore::new());
    let root = sigstore.trusted_root().to_string();
    home.write("root.json", &root);
    let mut cases = Vec::new();
    for format in FORMATS {
        for (email, refusal) in [
            (EMAIL, None),
            ("other@example.com", Some("signed by someone else")),
        ] {
            let image = format!("{repository}:{}-{format:?}", refusal.is_none());
            let (digest, certified) = (
                home.push(&image).await,
                sigstore.certify(ISSUER, email, None),
            );
            sigstore
                .attest(
                    &home,
                    &certified,
                    format,
                    &repository,
                    &digest,
                    (SLSA, provenance("ci")),
                )
                .await;
            // cosign's agreement shows that what the test made is a real keyless attestation.
            let identity =
                format!("--certificate-identity {email} --certificate-oidc-issuer {ISSUER}");
            let bundle = format == Format::Bundle;
            home.tool(&format!("cosign verify-attestation --type {SLSA} --new-bundle-format={bundle} --trusted-root root.json {identity} {image}")).await;
            cases.push((image, refusal));
        }
    }
    let policy = verify_images(
        json!({"keyless": [{"issuer": ISSUER, "subject": EMAIL}], "predicateType": SLSA}),
    );
    check(&home, &policy, "--sigstore-trust-config root.json", &cases).await;

    let identities = json!([{"issuer": ISSUER, "subject": "nobody"}, {"issuer": ISSUER, "subjectRegExp": "^release@"}]);
    let [log, certificate_log] = sigstore.log_keys();
    for (trust, flags) in [
        (json!({}), "--sigstore-trust-config root.json"),
        (json!({"trustedRoot": {"value": root}}), ""),
        (
            json!({"keyless": {"roots": sigstore.authority_pem()}, "ctlog": {"rekorPubKey": log, "ctLogPubKey": certificate_log}}),
            "",
        ),
    ] {
        let attestor = with(json!({"keyless": {"identities": identities}}), trust);
        check(
            &home,
            &image_policy(attestor, IS_BUILT_BY_CI),
            flags,
            &cases,
        )
        .await;
    }
    let foreign =
        json!({"keyless": {"identities": identities, "roots": Sigstore::new().authority_pem()}});
    cases.iter_mut().for_each(|it| it.1 = Some("not trusted"));
    check(
        &home,
        &image_policy(foreign, IS_BUILT_BY_CI),
        "--sigstore-trust-config root.json",
        &cases,
    )
    .await;
}

#[tokio::test]
async fn an_index_is_signed_if_all_its_images_are_and_kyverno_wants_a_key_logged() {
    let Some((home, registry)) = UserHome::with_open_registry().await else {
        return;
    };
    let repository = format!("{}/app", registry.host());
    for architecture in ["amd64", "arm64"] {
        home.push(&format!("{repository}:{architecture}")).await;
    }
    home.push_index(&repository, &["amd64", "arm64"]).await;
    for (architecture, refusal) in [
        ("amd64", Some("one platform of the index")),
        ("arm64", None),
    ] {
        home.sign(
            "team",
            Format::Bundle,
            &format!("{repository}:{architecture}"),
        )
        .await;
        let policy = verify_images(json!({"pubKeys": [home.text("team.pub")]}));
        check(
            &home,
            &policy,
            "",
            &[(format!("{repository}:index"), refusal)],
        )
        .await;
    }
    let policy = image_policy(json!({"key": {"data": home.text("team.pub")}}), IS_SIGNED);
    check(
        &home,
        &policy,
        "",
        &[(
            format!("{repository}:amd64"),
            Some("no transparency-log entry"),
        )],
    )
    .await;
}
