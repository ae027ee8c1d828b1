//! Certificates, of the server and of its clients.

use std::fs;

use serde_json::json;
use wasmgate_tests::{Leaf, Pki, Server};

use super::support::{logged, mentions, metric, review, serve_with, status_until};

async fn serve_tls(leaf: &Leaf, flags: &[&str]) -> Server {
    let files = [
        "--cert-file",
        leaf.cert_file.to_str().unwrap(),
        "--key-file",
        leaf.key_file.to_str().unwrap(),
    ];
    serve_with(&json!({}), &[&files[..], flags].concat()).await
}

/// The status that `path` gives a client with this certificate, or `None` if TLS refuses it.
async fn status_for(
    server: &Server,
    pki: &Pki,
    identity: Option<&Leaf>,
    path: &str,
) -> Option<u16> {
    let client = identity.into_iter().fold(pki.client(), |client, leaf| {
        client.identity(leaf.identity())
    });
    let response = client
        .build()
        .unwrap()
        .post(server.url(path))
        .json(&review())
        .send()
        .await;
    Some(response.ok()?.status().as_u16())
}

#[tokio::test]
async fn bad_certificate_files_leave_the_last_good_pair_serving() {
    let pki = Pki::new();
    let (leaf, other) = (pki.localhost(), pki.localhost());
    let server = serve_tls(&leaf, &[]).await;
    let before = server.status().await.unwrap()["tls"].take();
    let expiry = metric(
        &server,
        "wasmgate_certificate_expiry_timestamp_seconds",
        &[],
    )
    .await;
    assert_eq!(expiry, before["notAfter"].as_f64());

    for (text, cause) in [
        (other.cert.as_str(), "does not match"),
        ("", "holds no PEM certificate"),
    ] {
        fs::write(&leaf.cert_file, text).unwrap();
        let status = status_until(&server, "/tls/error", mentions(cause)).await;
        assert_eq!(status["tls"]["fingerprint"], before["fingerprint"]);
        assert_eq!(
            status_for(&server, &pki, None, "/validate/p").await,
            Some(404)
        );
        assert_eq!(
            metric(&server, "wasmgate_reload_ok", &["tls"]).await,
            Some(0.0)
        );
        logged(&server, cause).await;
    }
    let nameless = pki.leaf(&[]);
    fs::write(&leaf.key_file, &nameless.key).unwrap();
    fs::write(&leaf.cert_file, &nameless.cert).unwrap();
    status_until(
        &server,
        "/tls/error",
        mentions("no subject alternative name"),
    )
    .await;
    assert_eq!(
        status_for(&server, &pki, None, "/validate/p").await,
        Some(404)
    );

    fs::write(
        &leaf.cert_file,
        format!("\u{feff}{}", other.cert.replace('\n', "\r\n")),
    )
    .unwrap();
    fs::write(&leaf.key_file, &other.key).unwrap();
    status_until(&server, "/tls", |tls| {
        tls["error"].is_null() && tls["fingerprint"] != before["fingerprint"]
    })
    .await;
}

#[tokio::test]
async fn a_client_ca_makes_certificates_mandatory_and_reloads() {
    let (pki, clients, strangers) = (Pki::new(), Pki::new(), Pki::new());
    let server = serve_tls(
        &pki.localhost(),
        &["--client-ca-file", clients.ca_file().to_str().unwrap()],
    )
    .await;
    let (client, stranger) = (clients.leaf(&["client"]), strangers.leaf(&["stranger"]));
    assert_eq!(
        status_for(&server, &pki, Some(&client), "/validate/p").await,
        Some(404)
    );
    assert_eq!(
        status_for(&server, &pki, Some(&stranger), "/validate/p").await,
        None
    );
    assert_eq!(status_for(&server, &pki, None, "/validate/p").await, None);

    fs::write(clients.ca_file(), clients.ca_pem() + &strangers.ca_pem()).unwrap();
    status_until(&server, "/tls/clientCas/1", |second| second.is_string()).await;
    assert_eq!(
        status_for(&server, &pki, Some(&stranger), "/validate/p").await,
        Some(404)
    );
}

#[tokio::test]
async fn an_internal_ca_guards_only_the_internal_routes() {
    let (pki, strangers) = (Pki::new(), Pki::new());
    let server = serve_tls(
        &pki.localhost(),
        &["--internal-ca-file", pki.ca_file().to_str().unwrap()],
    )
    .await;
    let (ours, stranger) = (pki.leaf(&["scanner"]), strangers.leaf(&["stranger"]));
    for (identity, audit) in [(Some(&ours), 404), (Some(&stranger), 403), (None, 403)] {
        assert_eq!(
            status_for(&server, &pki, identity, "/validate/p").await,
            Some(404)
        );
        assert_eq!(
            status_for(&server, &pki, identity, "/audit/p").await,
            Some(audit)
        );
    }
    assert!(
        server
            .status()
            .await
            .unwrap_err()
            .to_string()
            .contains("403")
    );
}
