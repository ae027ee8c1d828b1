//! Image verification as the chart runs it, on a real node.

use serde_json::{Value, json};
use wasmgate_tests::{Node, require, with};

use super::attestations::{IS_SIGNED, image_policy};
use super::credentials::by_team;
use super::home::{FORMATS, Format, UserHome};

fn policy(name: &str, spec: Value) -> String {
    let mut policy = json!({
        "apiVersion": "policies.kubewarden.io/v1",
        "kind": "ClusterAdmissionPolicy",
        "metadata": {"name": name},
        "spec": spec,
    });
    policy["spec"]["mutating"] = json!(true);
    policy["spec"]["timeoutSeconds"] = json!(30);
    policy["spec"]["timeoutEvalSeconds"] = json!(25);
    policy["spec"]["rules"] = json!([{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}]);
    policy.to_string()
}

fn pod(image: &str, labels: Value) -> Value {
    let metadata = json!({"name": "app", "labels": labels});
    json!({"metadata": metadata, "spec": {"containers": [{"name": "app", "image": image}]}})
}

#[tokio::test]
async fn verify_images_guards_a_namespace_from_the_moment_it_is_labelled() {
    if !require("cosign") {
        return;
    }
    let Some(node) = Node::acquire().await else {
        return;
    };
    let home = UserHome::new();
    home.set_sources(&json!({"insecure_sources": [node.test_registry()]}));
    let here = |name: &str| format!("{}/{name}", node.test_registry());
    let there = |name: &str| format!("{}/{name}", node.pod_registry());
    for format in FORMATS {
        let image = here(&format!("team/app:{format:?}"));
        home.push(&image).await;
        home.sign("team", format, &image).await;
    }
    home.push(&here("team/app:unsigned")).await;

    let release = node.install(&[]).await;
    // Mutating hooks run in the order of their names.
    node.apply(&policy(
        "a-defaults",
        json!({"module": "builtin://secure-defaults"}),
    ))
    .await;
    let verify = json!({
        "module": "builtin://verify-images",
        "namespaceSelector": {"matchLabels": {"signed": "required"}},
        "objectSelector": {"matchExpressions": [{"key": "unsigned", "operator": "NotIn", "values": ["allowed"]}]},
        "settings": {
            "modifyImagesWithDigest": false,
            "signatures": [{"image": there("team/*"), "pubKeys": [home.text("team.pub")]}],
        },
    });
    node.apply(&policy("b-verify", verify)).await;
    release.wait_for_policy("a-defaults").await;
    release.wait_for_policy("b-verify").await;

    let unsigned = pod(&there("team/app:unsigned"), json!({}));
    node.create_namespace("unguarded").await;
    node.admit_pod("unguarded", &unsigned).await.unwrap();
    // Labelled as it is created: the API server itself sees a later label only once its cache does.
    let labels = json!({"signed": "required", "wasmgate.dev/test": "true"});
    let guarded = json!({"metadata": {"name": "guarded", "labels": labels}});
    node.send("POST", "/api/v1/namespaces", &guarded)
        .await
        .unwrap();
    // The controller manager may be quicker, which is as good.
    let account = json!({"metadata": {"name": "default"}});
    node.send(
        "POST",
        "/api/v1/namespaces/guarded/serviceaccounts",
        &account,
    )
    .await
    .ok();

    let refusal = node
        .admit_pod("guarded", &unsigned)
        .await
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("no signature"), "{refusal}");
    for format in FORMATS {
        let image = there(&format!("team/app:{format:?}"));
        let admitted = node
            .admit_pod("guarded", &pod(&image, json!({})))
            .await
            .unwrap();
        assert_eq!(admitted["spec"]["containers"][0]["image"], image);
        assert_eq!(
            admitted["spec"]["containers"][0]["securityContext"]["runAsNonRoot"],
            true
        );
    }
    let opted_out = pod(&there("team/app:unsigned"), json!({"unsigned": "allowed"}));
    node.admit_pod("guarded", &opted_out).await.unwrap();
    node.admit_pod("guarded", &pod(&there("other/app:unsigned"), json!({})))
        .await
        .unwrap();
}

#[tokio::test]
async fn each_namespace_has_its_own_pull_secrets_and_an_image_policy_sees_the_sidecar() {
    let Some(node) = Node::acquire().await.filter(|_| require("cosign")) else {
        return;
    };
    let Some(private) = node.expose(&by_team(node.test_registry()).await) else {
        return;
    };
    let home = UserHome::new();
    home.set_sources(&json!({"insecure_sources": [node.test_registry()]}));
    for name in [
        "red/app:v1",
        "blue/app:v1",
        "cloud/app:v1",
        "mesh/proxy:v1",
        "mesh/proxy:unsigned",
    ] {
        let image = format!("{}/{name}", node.test_registry());
        home.push(&image).await;
        if name.ends_with("v1") {
            home.sign("team", Format::Bundle, &image).await;
        }
    }
    let add_secret = async |namespace: &str, team: &str| {
        let config =
            json!({"auths": {&private: {"username": team, "password": format!("{team}-secret")}}});
        let secret = json!({"metadata": {"name": "pull"}, "type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": config.to_string()}});
        node.send(
            "POST",
            &format!("/api/v1/namespaces/{namespace}/secrets"),
            &secret,
        )
        .await
        .unwrap();
    };
    for (namespace, team) in [
        ("red", "red"),
        ("blue", "blue"),
        ("ungranted", "red"),
        ("wasmgate", "mesh"),
    ] {
        node.create_namespace(namespace).await;
        add_secret(namespace, team).await;
    }
    node.kubectl(&[
        "label",
        "namespace",
        "red",
        "blue",
        "ungranted",
        "signed=required",
    ])
    .await;
    node.kubectl(&[
        "patch",
        "-n",
        "blue",
        "serviceaccount/default",
        "-p",
        r#"{"imagePullSecrets": [{"name": "pull"}]}"#,
    ])
    .await;
    // Our image has no shell, so the provider is busybox, which acts as the program that it is named after.
    let response = json!({"cacheKeyType": "Global", "auth": {&private: {"username": "cloud", "password": "cloud-secret"}}});
    let provider = json!({
        "name": "echo", "apiVersion": "credentialprovider.kubelet.k8s.io/v1", "defaultCacheDuration": "1h",
        "matchImages": [format!("{private}/cloud")], "args": [response.to_string()],
    });
    let credentials = json!({
        "secrets": ["absent", "pull"],
        "podPullSecretsFrom": ["red", "blue"],
        "providers": [provider],
        "installer": {"image": "localhost:5000/busybox:latest", "command": ["/bin/busybox", "cp", "/bin/busybox", "/credential-programs/echo"]},
    });
    let release = node.release("wasmgate", "wasmgate");
    let values = [
        "kyverno.mode=enforce",
        "kyverno.installCRDs=true",
        &format!("policyServer.insecureSources={{{private}}}"),
    ];
    let credentials = format!("policyServer.registryCredentials={credentials}");
    release
        .try_install(&values, &["--wait", "--set-json", &credentials])
        .await
        .success();

    let attestor =
        json!({"key": {"data": home.text("team.pub")}, "ctlog": {"insecureIgnoreTlog": true}});
    let narrowed = json!({"spec": {
        "matchConstraints": {"namespaceSelector": {"matchLabels": {"signed": "required"}}},
        "matchConditions": [{"name": "not-opted-out", "expression": "object.metadata.?labels.unsigned.orValue('') != 'allowed'"}],
        "matchImageReferences": [{"glob": format!("{private}/*")}],
    }});
    node.apply(&with(image_policy(attestor, IS_SIGNED), narrowed).to_string())
        .await;
    // Its name makes it the last mutating webhook.
    let sidecar = format!(
        "Object{{spec: Object.spec{{containers: [Object.spec.containers{{name: 'proxy', image: '{private}/mesh/proxy:' + object.metadata.labels.mesh}}]}}}}"
    );
    let injector = json!({
        "module": "builtin://cel",
        "objectSelector": {"matchExpressions": [{"key": "mesh", "operator": "Exists"}]},
        "settings": {"mutations": [{"applyConfiguration": {"expression": sidecar}}]},
    });
    node.apply(&policy("z-injector", injector)).await;
    node.kubectl(&[
        "wait",
        "--timeout=180s",
        "--for=jsonpath={.status.conditionStatus.ready}=true",
        "ivpol/images",
    ])
    .await;
    release.wait_for_policy("z-injector").await;

    let admit = async |namespace: &str, image: &str, labels: Value| {
        let secrets = json!({"spec": {"imagePullSecrets": (namespace != "blue").then(|| json!([{"name": "pull"}]))}});
        let pod = with(pod(&format!("{private}/{image}"), labels), secrets);
        node.admit_pod(namespace, &pod)
            .await
            .map_err(|error| error.to_string())
    };
    // Twice, since a verdict that was reached for one namespace must not be remembered for another.
    for _ in 0..2 {
        for (namespace, team) in [
            ("red", "red"),
            ("blue", "red"),
            ("blue", "blue"),
            ("red", "blue"),
            ("ungranted", "red"),
        ] {
            match admit(namespace, &format!("{team}/app:v1"), json!({})).await {
                Ok(pod) => assert!(
                    namespace == team
                        && pod["spec"]["containers"][0]["image"]
                            .to_string()
                            .contains(":v1@sha256:"),
                    "{pod}"
                ),
                Err(refusal) => {
                    assert!(
                        namespace != team && refusal.contains("not authorised"),
                        "{namespace}: {refusal}"
                    );
                    assert_eq!(
                        refusal.contains("podPullSecretsFrom"),
                        namespace == "ungranted",
                        "{refusal}"
                    );
                }
            }
        }
    }
    // A template has only its ServiceAccount's Secrets to go by.
    node.kubectl(&[
        "create",
        "deployment",
        "-n",
        "blue",
        "web",
        "--dry-run=server",
        &format!("--image={private}/blue/app:v1"),
    ])
    .await;

    admit("ungranted", "cloud/app:v1", json!({})).await.unwrap();

    let meshed = admit("red", "red/app:v1", json!({"mesh": "v1"}))
        .await
        .unwrap();
    assert!(
        meshed["spec"]["containers"][1]["image"]
            .to_string()
            .contains("proxy:v1@sha256:"),
        "{meshed}"
    );
    for (image, labels) in [
        ("mesh/proxy:unsigned", json!({})),
        ("red/app:v1", json!({"mesh": "unsigned"})),
    ] {
        let refusal = admit("red", image, labels.clone()).await.unwrap_err();
        assert!(
            refusal.contains("Policy images failed: is not ours")
                && refusal.contains("no signature"),
            "{refusal}"
        );
        admit(
            "red",
            image,
            with(labels.clone(), json!({"unsigned": "allowed"})),
        )
        .await
        .unwrap();
        admit("default", image, labels).await.unwrap();
    }
}
