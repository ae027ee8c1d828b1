//! Where a server's credentials come from, and which certificates a registry may have.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use serde_json::json;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use wasmgate_tests::front::{answer, front, header};

use super::home::{Format, UserHome};
use super::images::{review, serve_with};

/// Before `registry`, each folder such as `red/` is open only to the user `red` with the password `red-secret`.
pub(super) async fn by_team(registry: &str) -> String {
    front(registry, |request| {
        let team = request.uri().path().split('/').nth(2).unwrap_or_default();
        let wanted = format!(
            "Basic {}",
            BASE64_STANDARD.encode(format!("{team}:{team}-secret"))
        );
        answer(401, &[("www-authenticate", "Basic")], "")
            .filter(|_| header(request, "authorization") != wanted)
    })
    .await
}

#[tokio::test]
async fn a_server_tries_each_secret_and_asks_a_provider_once() {
    let Some((home, registry)) = UserHome::with_open_registry().await else {
        return;
    };
    let teams = ["red", "blue", "cloud", "closed"];
    for image in teams.map(|team| format!("{}/{team}/app:v1", registry.host())) {
        home.push(&image).await;
        home.sign("team", Format::Legacy, &image).await;
    }
    let host = by_team(registry.host()).await;
    home.set_sources(&json!({"insecure_sources": [host]}));
    let login = |team: &str| json!({"username": team, "password": format!("{team}-secret")});
    home.write(
        "docker/config.json",
        json!({"auths": {&host: login("red")}}).to_string(),
    );
    home.write(
        "docker/config.d/000.dockercfg",
        json!({&host: login("blue")}).to_string(),
    );
    let response =
        json!({"cacheKeyType": "Registry", "auth": {format!("{host}/cloud"): login("cloud")}});
    home.write(
        "bin/cloud",
        format!("#!/bin/sh\ncat >>\"$ASKED\"\necho '{response}'\n"),
    );
    std::fs::set_permissions(home.path("bin/cloud"), PermissionsExt::from_mode(0o755)).unwrap();
    let provider = json!({
        "name": "cloud", "apiVersion": "credentialprovider.kubelet.k8s.io/v1", "matchImages": [host],
        "defaultCacheDuration": "12h", "env": [{"name": "ASKED", "value": home.path("asked")}],
    });
    home.write(
        "providers.yaml",
        json!({"kind": "CredentialProviderConfig", "providers": [provider]}).to_string(),
    );
    let entry = json!({"image": "*", "pubKeys": [home.text("team.pub")]});
    let server = serve_with(&home, &[entry], |server| {
        server
            .arg("--docker-config-json-path")
            .arg(home.path("docker"));
        server
            .arg("--image-credential-provider-config")
            .arg(home.path("providers.yaml"));
        server
            .arg("--image-credential-provider-bin-dir")
            .arg(home.path("bin"));
    })
    .await;

    for team in teams {
        let response = server
            .validate("0", &review(&format!("{host}/{team}/app:v1")))
            .await;
        assert_eq!(response["allowed"], team != "closed", "{response}");
        assert_eq!(
            response.to_string().contains("not authorised"),
            team == "closed",
            "{response}"
        );
    }
    assert_eq!(
        home.text("asked")
            .matches("CredentialProviderRequest")
            .count(),
        1
    );
    assert!(!server.log().contains("-secret"), "{}", server.log());
}

#[tokio::test]
async fn a_test_that_wants_a_denial_does_not_pass_on_an_outage() {
    let (home, host) = (UserHome::new(), front("", |_| answer(500, &[], "")).await);
    home.set_sources(&json!({"insecure_sources": [host]}));
    let signatures = [json!({"image": "*", "githubActions": {"owner": "acme"}})];
    let policy =
        json!({"module": "builtin://verify-images", "settings": {"signatures": signatures}});
    let pod = &review(&format!("{host}/app:1"))["request"]["object"];
    for (expect, words) in [
        (json!({"allowed": false}), "for want of an answer"),
        (json!({"message": "registry unreachable"}), "1 test passed"),
    ] {
        let tests = [json!({"name": "unsigned", "object": pod, "expect": expect})];
        home.write(
            "suite.yml",
            json!({"policy": policy, "tests": tests}).to_string(),
        );
        let output = home.wasmgate("test suite.yml").await;
        assert!(output.stdout.contains(words), "{output:?}");
    }
}

#[tokio::test]
async fn a_throttling_or_failing_registry_is_not_asked_for_each_pod() {
    for (status, headers, most) in [(429, &[("retry-after", "3600")][..], 1), (500, &[], 20)] {
        let (home, calls) = (UserHome::new(), Arc::new(AtomicUsize::new(0)));
        let counted = calls.clone();
        let host = front("", move |_| {
            counted.fetch_add(1, SeqCst);
            answer(status, headers, "")
        })
        .await;
        home.set_sources(&json!({"insecure_sources": [host]}));
        let server = serve_with(
            &home,
            &[json!({"image": "*", "githubActions": {"owner": "acme"}})],
            |_| {},
        )
        .await;
        for index in 0..20 {
            // A wait that the registry asks for holds for all its images.
            let tag = if status == 429 { index } else { 0 };
            let response = server
                .validate("0", &review(&format!("{host}/app:{tag}")))
                .await
                .to_string();
            assert!(
                response.contains(&format!("registry unreachable: HTTP {status}")),
                "{response}"
            );
        }
        assert!(calls.load(SeqCst) <= most, "{calls:?} calls after {status}");
    }
}

#[tokio::test]
async fn a_named_certificate_is_trusted_where_crane_trusts_it() {
    let Some((home, registry)) = UserHome::with_open_registry().await else {
        return;
    };
    home.push(&format!("{}/app:v1", registry.host())).await;
    let params = |name: &str, is_ca: bool| {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, name);
        params.is_ca = if is_ca {
            IsCa::Ca(BasicConstraints::Unconstrained)
        } else {
            IsCa::NoCa
        };
        params
    };
    let authority =
        CertifiedIssuer::self_signed(params("ca.test", true), KeyPair::generate().unwrap())
            .unwrap();
    let mut expired = params("127.0.0.1", true);
    expired.not_after = time::OffsetDateTime::UNIX_EPOCH + time::Duration::days(10_000);
    for (about, params, is_issued, names_itself, is_trusted) in [
        (
            "self-signed as a CA",
            params("127.0.0.1", true),
            false,
            true,
            true,
        ),
        (
            "named without its CA",
            params("127.0.0.1", false),
            true,
            true,
            true,
        ),
        (
            "a CA under the named one",
            params("127.0.0.1", true),
            true,
            false,
            true,
        ),
        (
            "self-signed and not named",
            params("127.0.0.1", true),
            false,
            false,
            false,
        ),
        (
            "for another host",
            params("other.test", true),
            false,
            true,
            false,
        ),
        ("expired", expired, false, true, false),
    ] {
        let key = KeyPair::generate().unwrap();
        let leaf = if is_issued {
            params.signed_by(&key, &authority)
        } else {
            params.self_signed(&key)
        }
        .unwrap();
        let config = rustls::ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        );
        let config = config
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth();
        let config = config.with_single_cert(
            vec![leaf.der().clone()],
            PrivateKeyDer::try_from(key.serialize_der()).unwrap(),
        );
        let (acceptor, listener) = (
            tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap())),
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
        );
        let (host, behind) = (listener.local_addr().unwrap(), registry.host().to_owned());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (handshake, mut inside) = (
                    acceptor.accept(stream),
                    TcpStream::connect(&behind).await.unwrap(),
                );
                tokio::spawn(async move {
                    copy_bidirectional(&mut handshake.await?, &mut inside).await
                });
            }
        });
        home.write(
            "ca.crt",
            if names_itself {
                leaf.pem()
            } else {
                authority.pem()
            },
        );
        home.set_sources(&json!({"source_authorities": {host.to_string(): [{"type": "Path", "path": home.path("ca.crt")}]}}));
        let line = format!("digest {host}/app:v1");
        let (ours, cranes) = (
            home.wasmgate(&line).await,
            home.try_tool(&format!("crane {line}")).await,
        );
        assert_eq!(
            [ours.code == Some(0), cranes.code == Some(0)],
            [is_trusted; 2],
            "{about}: {ours:?} {cranes:?}"
        );
    }
}
