//! Tokens, redirects, the referrers API, proxies and servers that misbehave.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::home::{Format, PASSWORD, USER, UserHome, assert_fails, module};
use wasmgate_tests::front::{answer, front, header};

#[tokio::test]
async fn credentials_buy_a_token_and_stay_away_from_blob_storage() {
    let Some((home, registry)) = UserHome::with_open_registry().await else {
        return;
    };
    let storage = front(registry.host(), |request| {
        match header(request, "authorization") {
            // A second hop, on the same host, must not bring the credentials back.
            "" if request.uri().query().is_none() => answer(302, &[("location", "?again")], ""),
            "" => None,
            _ => answer(400, &[], ""),
        }
    })
    .await;
    let basic = format!(
        "Basic {}",
        BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}"))
    );
    let host = front(registry.host(), move |request| {
        let (path, authorization) = (request.uri().path(), header(request, "authorization"));
        let form = format!(
            "{}{}",
            request.uri().query().unwrap_or(""),
            String::from_utf8_lossy(request.body())
        );
        let known = authorization == basic || form.contains("refresh_token=refresh-me");
        let challenge = format!(
            r#"Bearer realm="http://{}/token",service="front""#,
            header(request, "host")
        );
        match (path, request.method().as_str()) {
            ("/token", _) if !known || !form.contains("service=front") => answer(401, &[], ""),
            ("/token", _) if form.contains("push") => answer(200, &[], r#"{"token": "write"}"#),
            ("/token", _) => answer(200, &[], r#"{"access_token": "read"}"#),
            (_, "GET") if authorization == "Bearer read" && path.contains("/blobs/") => {
                answer(307, &[("location", &format!("http://{storage}{path}"))], "")
            }
            (_, "GET" | "HEAD") if authorization == "Bearer read" => None,
            _ if authorization == "Bearer write" => None,
            _ => answer(401, &[("www-authenticate", &challenge)], ""),
        }
    })
    .await;
    home.set_sources(&json!({"insecure_sources": [host]}));
    let image = format!("{host}/demo:v1");
    let pull = async || home.wasmgate(&format!("pull {image} -o out.wasm")).await;
    assert_fails(pull().await, "not authorised");

    home.log_in(&host, PASSWORD);
    home.push(&image).await;
    pull().await.success();
    assert_eq!(home.read("out.wasm"), module(&image));
    home.write(
        ".docker/config.json",
        json!({"auths": {&host: {"identitytoken": "refresh-me"}}}).to_string(),
    );
    pull().await.success();
}

#[tokio::test]
async fn bundles_are_found_through_a_paged_referrers_api() {
    let Some((home, registry)) = UserHome::with_open_registry().await else {
        return;
    };
    let repository = format!("{}/demo", registry.host());
    let tag = home
        .push(&format!("{repository}:v1"))
        .await
        .replace(':', "-");
    home.sign("team", Format::Bundle, &format!("{repository}:v1"))
        .await;
    let index = home
        .tool(&format!("crane manifest {repository}:{tag}"))
        .await;
    let index = index.replace(
        "application/vnd.oci.empty.v1+json",
        "application/vnd.dev.sigstore.bundle.v0.3+json",
    );
    let host = front(registry.host(), move |request| {
        match (request.uri().path(), request.uri().query()) {
            (path, _) if path.ends_with(&tag) => answer(404, &[], ""),
            (path, None) if path.contains("/referrers/") => answer(
                200,
                &[("link", &format!("<{path}?page=2>; rel=\"next\""))],
                r#"{"manifests": []}"#,
            ),
            (path, _) if path.contains("/referrers/") => answer(200, &[], index.clone()),
            _ => None,
        }
    })
    .await;
    home.set_sources(&json!({"insecure_sources": [host]}));
    home.wasmgate(&format!("verify {host}/demo:v1 -k team.pub"))
        .await
        .success();

    let host = front(registry.host(), |request| match request.uri().path() {
        path if path.contains("/referrers/") => answer(200, &[], r#"{"manifests": [1]}"#),
        path if path.contains("/manifests/sha256-") => answer(404, &[], ""),
        _ => None,
    })
    .await;
    home.set_sources(&json!({"insecure_sources": [host]}));
    let refused = home
        .wasmgate(&format!("verify {host}/demo:v1 -k team.pub"))
        .await;
    assert!(refused.failure().contains("cannot list the referrers"));
}

#[tokio::test]
async fn signatures_that_cannot_be_fetched_are_not_reported_as_missing() {
    let Some((home, registry)) = UserHome::with_open_registry().await else {
        return;
    };
    let image = format!("{}/demo:v1", registry.host());
    home.push(&image).await;
    home.sign("team", Format::Legacy, &image).await;
    for (broken, status, expected) in [
        (".sig", 503, Some("registry unreachable")),
        (".sig", 401, Some("not authorised")),
        (".sig", 403, Some("no signature")),
        ("/referrers/", 503, None),
    ] {
        let host = front(registry.host(), move |request| {
            answer(status, &[], "").filter(|_| request.uri().path().contains(broken))
        })
        .await;
        home.set_sources(&json!({"insecure_sources": [host]}));
        let output = home
            .wasmgate(&format!("verify {host}/demo:v1 -k team.pub"))
            .await;
        match expected {
            Some(cause) => assert_fails(output, cause),
            None => drop(output.success()),
        }
    }
}

#[tokio::test]
async fn a_busy_registry_is_tried_again_and_a_lying_one_is_refused() {
    let Some((home, registry)) = UserHome::with_open_registry().await else {
        return;
    };
    let digest = home.push(&format!("{}/demo:v1", registry.host())).await;
    let calls = AtomicUsize::new(0);
    let host = front(registry.host(), move |request| match request.uri().path() {
        path if path.ends_with("/huge") => answer(200, &[], vec![b' '; 5 << 20]),
        path if path.contains("/manifests/sha256:") => answer(200, &[], "{}"),
        _ => [answer(503, &[], ""), answer(429, &[], ""), None]
            [calls.fetch_add(1, Ordering::SeqCst) % 3]
            .take(),
    })
    .await;
    home.set_sources(&json!({"insecure_sources": [host]}));
    home.wasmgate(&format!("pull {host}/demo:v1"))
        .await
        .success();
    assert_fails(
        home.wasmgate(&format!("pull {host}/demo:huge")).await,
        "larger than the limit of 4 MiB",
    );
    assert_fails(
        home.wasmgate(&format!("pull {host}/demo@{digest}")).await,
        "does not match its digest",
    );
}

#[tokio::test]
async fn a_web_module_is_downloaded_once_and_through_the_proxy() {
    let home = UserHome::new();
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let proxy = front("", move |request| {
        counter.fetch_add(1, Ordering::SeqCst);
        match request.uri().to_string().as_str() {
            "http://modules.test/demo.wasm" => answer(200, &[], module("web")),
            _ => answer(200, &[], "<html>Please sign in</html>"),
        }
    })
    .await;
    let proxies = json!({"http_proxy": format!("http://{proxy}")});
    home.set_sources(&json!({"proxies": proxies}));
    assert_fails(
        home.wasmgate("pull http://modules.test/demo.wasm").await,
        "insecure_sources",
    );

    home.set_sources(&json!({"proxies": proxies, "insecure_sources": ["modules.test"]}));
    for _ in 0..2 {
        home.wasmgate("pull http://modules.test/demo.wasm")
            .await
            .success();
    }
    assert_eq!(calls.load(Ordering::SeqCst), 1);
    assert_eq!(
        home.read(".cache/kubewarden/store/http/modules.test/demo.wasm"),
        module("web")
    );
    assert_fails(
        home.wasmgate("pull http://modules.test/login").await,
        "not a WebAssembly module",
    );
}

#[tokio::test]
async fn https_is_verified_for_web_modules_too() {
    let Some((home, registry)) = UserHome::with_private_registry().await else {
        return;
    };
    let image = format!("{}/demo", registry.host());
    home.push(&image).await;
    let digest = hex::encode(super::home::sha256(&module(&image)));
    let password = PASSWORD.replace(' ', "%20");
    let pull = format!(
        "pull -o out.wasm https://{USER}:{password}@{}/v2/demo/blobs/sha256:{digest}",
        registry.host()
    );
    home.wasmgate(&pull).await.success();
    assert_eq!(home.read("out.wasm"), module(&image));

    home.set_sources(&json!({}));
    let refused = home.wasmgate(&pull).await;
    assert!(
        refused.stderr.contains("source_authorities") && !refused.stderr.contains("s3cret"),
        "{refused:?}"
    );
}
