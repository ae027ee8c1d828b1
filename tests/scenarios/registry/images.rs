//! `builtin://verify-images` on a policy server, which reaches each Sigstore host call.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};
use wasmgate_tests::Server;

use super::home::{FORMATS, Format, UserHome};
use super::sigstore::Sigstore;
use wasmgate_tests::front::front;

const GITHUB: &str = "https://token.actions.githubusercontent.com";
const WORKFLOW: &str = "https://github.com/acme/app/.github/workflows/sign.yml@refs/heads/main";

async fn serve(home: &UserHome, signatures: &[Value], sigstore: &Sigstore) -> Server {
    home.write("root.json", sigstore.trusted_root().to_string());
    serve_with(home, signatures, |server| {
        server
            .arg("--sigstore-trust-config")
            .arg(home.path("root.json"));
    })
    .await
}

/// Serves one policy for each entry of `signatures`, named by its index.
pub(super) async fn serve_with(
    home: &UserHome,
    signatures: &[Value],
    configure: impl FnOnce(&mut std::process::Command),
) -> Server {
    let policy = |(index, entry): (usize, &Value)| {
        let policy = json!({
            "module": "builtin://verify-images",
            "allowedToMutate": true,
            "hostCapabilities": ["oci/v2/verify"],
            "timeoutEvalSeconds": 120,
            "settings": {"signatures": [entry]},
        });
        (index.to_string(), policy)
    };
    let policies: Map<_, _> = signatures.iter().enumerate().map(policy).collect();
    Server::start_with(&json!(policies).to_string(), |server| {
        server
            .arg("--sources-path")
            .arg(home.path(".config/kubewarden/sources.yaml"));
        configure(server);
        server.env("NO_PROXY", "127.0.0.1");
    })
    .await
}

pub(super) fn review(image: &str) -> Value {
    json!({"request": {
        "uid": "1",
        "operation": "CREATE",
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "userInfo": {},
        "object": {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": {"containers": [{"name": "app", "image": image}]}},
    }})
}

#[tokio::test]
async fn every_kind_of_signer_is_checked_in_both_formats() {
    let Some((home, registry)) = UserHome::with_open_registry().await else {
        return;
    };
    let repository = format!("{}/app", registry.host());
    let (sigstore, foreign) = (Sigstore::new(), Sigstore::new());
    let certified = sigstore.certify(GITHUB, WORKFLOW, Some("acme/app"));
    let (certificate, stranger) = (
        certified.certificate.pem(),
        sigstore.certify(GITHUB, WORKFLOW, None).certificate.pem(),
    );
    let mut late = sigstore.certify(GITHUB, WORKFLOW, None);
    late.logged_at += 3600;
    home.make_key("team").await;

    let (ours, theirs) = (sigstore.authority_pem(), foreign.authority_pem());
    let someone_else = Some("signed by someone else");
    let mut cases = [
        (json!({"pubKeys": [home.text("team.pub")]}), None),
        (
            json!({"keyless": [{"issuer": GITHUB, "subject": WORKFLOW}], "annotations": {"env": "prod"}}),
            None,
        ),
        (
            json!({"keyless": [{"issuer": GITHUB, "subject": "a@example.com"}]}),
            someone_else,
        ),
        (
            json!({"keylessPrefix": [{"issuer": GITHUB, "urlPrefix": "https://github.com/acme"}]}),
            None,
        ),
        (
            json!({"githubActions": {"owner": "acme", "repo": "app"}}),
            None,
        ),
        (json!({"githubActions": {"owner": "other"}}), someone_else),
        (
            json!({"certificates": [certificate], "certificateChain": [ours], "requireRekorBundle": true}),
            None,
        ),
        (
            json!({"certificates": [certificate], "certificateChain": [theirs]}),
            Some("not trusted by the given chain"),
        ),
        (json!({"certificates": [stranger]}), someone_else),
        (
            json!({"certificates": [late.certificate.pem()], "requireRekorBundle": true}),
            Some("is not enough"),
        ),
        (json!({"certificates": [late.certificate.pem()]}), None),
    ];
    cases
        .iter_mut()
        .for_each(|(entry, _)| entry["image"] = json!(format!("{repository}*")));
    let server = serve(&home, &cases.clone().map(|(entry, _)| entry), &sigstore).await;

    for format in FORMATS {
        let image = format!("{repository}:{format:?}");
        let digest = home.push(&image).await;
        sigstore
            .sign(&home, &certified, format, &repository, &digest)
            .await;
        // A second legacy signature of ours would replace the first, where cosign adds to it.
        sigstore
            .sign(&home, &late, Format::Bundle, &repository, &digest)
            .await;
        home.sign("team", format, &image).await;
        for (index, (entry, refusal)) in cases.iter().enumerate() {
            let response = server.validate(&index.to_string(), &review(&image)).await;
            assert_eq!(
                response["allowed"],
                refusal.is_none(),
                "{format:?} {entry}: {response}"
            );
            let patch = BASE64_STANDARD
                .decode(response["patch"].as_str().unwrap_or(""))
                .unwrap();
            let said = format!(
                "{}{}",
                response["status"]["message"],
                String::from_utf8_lossy(&patch)
            );
            assert!(
                said.contains(refusal.unwrap_or(&format!("{image}@{digest}"))),
                "{format:?} {entry}: {said}"
            );
        }
    }
}

#[tokio::test]
async fn thirty_pods_cause_one_verification_and_other_images_none() {
    let Some((home, registry)) = UserHome::with_open_registry().await else {
        return;
    };
    let signed = format!("{}/team/app:v1", registry.host());
    home.push(&signed).await;
    home.sign("team", Format::Bundle, &signed).await;
    let (calls, verifications) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let counters = (calls.clone(), verifications.clone());
    let host = front(registry.host(), move |request| {
        counters.0.fetch_add(1, Ordering::SeqCst);
        counters.1.fetch_add(
            request.uri().path().ends_with(".sig").into(),
            Ordering::SeqCst,
        );
        None
    })
    .await;
    home.set_sources(&json!({"insecure_sources": [host]}));
    let entry = json!({"image": format!("{host}/team/*"), "pubKeys": [home.text("team.pub")]});
    let server = serve(&home, &[entry], &Sigstore::new()).await;

    let unmatched = server
        .validate("0", &review(&format!("{host}/other/app:v1")))
        .await;
    assert_eq!(
        (&unmatched["allowed"], calls.load(Ordering::SeqCst)),
        (&json!(true), 0)
    );

    let pod = review(&format!("{host}/team/app:v1"));
    let responses = futures::future::join_all((0..30).map(|_| server.validate("0", &pod))).await;
    assert!(
        responses.iter().all(|response| response["allowed"] == true),
        "{responses:?}"
    );
    assert_eq!(verifications.load(Ordering::SeqCst), 1);
}
