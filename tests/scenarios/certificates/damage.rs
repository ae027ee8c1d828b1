//! Secrets that somebody deleted or spoiled.

use anyhow::ensure;
use serde_json::{Value, json};
use wasmgate_tests::{PATIENCE, Pki, Release, eventually};

use super::installation::{CA, Installation, SERVER, encode};

#[tokio::test]
async fn damaged_secrets_are_repaired_with_an_event_and_no_failed_call() {
    let Some(site) = Installation::start(&[]).await else {
        return;
    };
    let servers = site.servers().await;
    let traffic = site.guard.traffic().await;
    let nameless = Pki::new().leaf(&[]);
    for (secret, prefix) in [(SERVER, "tls"), (CA, "ca")] {
        let (crt, key) = (format!("{prefix}.crt"), format!("{prefix}.key"));
        for data in [
            Value::Null,
            json!({&crt: encode("garbage"), &key: encode("garbage")}),
            json!({&key: null}),
            json!({&crt: encode(&nameless.cert), &key: encode(&nameless.key)}),
        ] {
            let path = format!("secrets/{secret}");
            repaired_after(&site, &[secret], async || match data {
                Value::Null => site.delete(&path).await,
                data => site.patch(&path, json!({"data": data})).await,
            })
            .await;
        }
    }
    let controller = site.release.wait_for_pods(Release::CONTROLLER, 1).await;
    assert_eq!(
        controller[0]["status"]["containerStatuses"][0]["restartCount"],
        0
    );

    wrong_types(&site).await;
    everything_lost_while_the_controller_is_down(&site).await;
    traffic.assert_no_failed_call();
    assert_eq!(site.servers().await, servers);
}

/// A Secret's type cannot be changed, by us or by the controller.
async fn wrong_types(site: &Installation) {
    let ca = site.bundle().await;
    repaired_after(site, &[CA, SERVER], async || {
        site.release.scale_controller(0).await;
        for name in [CA, SERVER] {
            let data = site.secret(name).await.unwrap()["data"].take();
            site.delete(&format!("secrets/{name}")).await;
            site.create(
                "secrets",
                json!({"metadata": {"name": name}, "type": "example.com/other", "data": data}),
            )
            .await;
        }
        site.release.scale_controller(1).await;
    })
    .await;
    for name in [CA, SERVER] {
        assert_eq!(site.secret(name).await.unwrap()["type"], "Opaque");
    }
    assert_eq!(site.bundle().await, ca);
}

/// The servers see the damage, and only the live hooks still know the old CA.
async fn everything_lost_while_the_controller_is_down(site: &Installation) {
    repaired_after(site, &[CA, SERVER], async || {
        site.release.scale_controller(0).await;
        site.delete(&format!("secrets/{CA}")).await;
        let nameless = Pki::new().leaf(&[]);
        let data = json!({"tls.crt": encode(&nameless.cert), "tls.key": encode(&nameless.key)});
        show_to_servers(site, data, "no subject alternative name").await;
        let garbage = encode("garbage");
        let data = json!({"tls.crt": garbage, "tls.key": garbage, "ca.crt": garbage});
        show_to_servers(site, data, "/pki/ca.crt").await;
        site.release.scale_controller(1).await;
    })
    .await;
}

async fn show_to_servers(site: &Installation, data: Value, complaint: &str) {
    site.patch(&format!("secrets/{SERVER}"), json!({"data": data}))
        .await;
    for (pod, _) in site.servers().await {
        eventually("a server to report its files", PATIENCE, async || {
            site.refresh(&pod).await;
            let last_lines = ["logs", &pod, "-n", &site.release.namespace, "--tail=5"];
            let log = site.node.kubectl(&last_lines).await;
            ensure!(log.contains(complaint), "{log}");
            Ok(())
        })
        .await;
    }
}

async fn repaired_after(site: &Installation, secrets: &[&str], damage: impl AsyncFnOnce()) {
    let repairs = async |secret| site.events(secret, "CertificateRepaired").await.len();
    let mut before = Vec::new();
    for secret in secrets {
        before.push(repairs(secret).await);
    }
    damage().await;
    for (secret, before) in secrets.iter().zip(before) {
        eventually(&format!("an Event on {secret}"), PATIENCE, async || {
            ensure!(repairs(secret).await > before);
            Ok(())
        })
        .await;
    }
    site.wait_until_at_rest(None).await;
}
