//! The calls as a guest makes them, against given objects and recordings.

use serde_json::{Value, json};
use wasmgate_kubernetes::kinds::ApiResource;
use wasmgate_policy::capability::{ContextResource, Grants, HostCapabilities};
use wasmgate_policy::host::{HostError, Missing};
use wasmgate_runtime::{HostCall, HostCalls, InventoryLayout};

use crate::{Capabilities, Given, GivenKind, ObjectSource, Options, Recorder, Replayer};

pub(crate) fn grants(kinds: &[(&str, &str)]) -> Grants {
    let resources = kinds.iter().map(|&(api_version, kind)| ContextResource {
        api_version: api_version.into(),
        kind: kind.into(),
    });
    Grants {
        capabilities: HostCapabilities::all(),
        resources: resources.collect(),
    }
}

fn usual_grants() -> Grants {
    grants(&[
        ("v1", "Pod"),
        ("v1", "Namespace"),
        ("v1", "ConfigMap"),
        ("networking.k8s.io/v1", "Ingress"),
    ])
}

pub(crate) async fn ask(host: &dyn HostCalls, path: &str, payload: Value) -> Result<Value, String> {
    let reply = call(host, path, payload).await;
    reply.map_err(|error| error.to_string())
}

pub(crate) async fn call(
    host: &dyn HostCalls,
    path: &str,
    payload: Value,
) -> Result<Value, HostError> {
    let (namespace, operation) = path.split_once('/').unwrap();
    let call = HostCall {
        holder: Default::default(),
        namespace,
        operation,
        payload: &payload.to_string().into_bytes(),
        grants: &usual_grants(),
        request: None,
        deadline: None,
    };
    Ok(serde_json::from_slice(&host.call(call).await?).unwrap())
}

pub(crate) fn names(list: &Value) -> Vec<&str> {
    let items = list["items"].as_array().unwrap().iter();
    items
        .map(|item| item["metadata"]["name"].as_str().unwrap())
        .collect()
}

/// One of the core kinds, with objects that have this metadata.
pub(crate) fn given(kind: &str, complete: bool, metadata: &[Value]) -> GivenKind {
    let plural = wasmgate_kubernetes::kinds::plural(kind);
    GivenKind {
        resource: ApiResource::new("v1", kind, &plural, kind != "Namespace"),
        objects: (metadata
            .iter()
            .map(|each| json!({"metadata": each}).to_string()))
        .collect(),
        complete,
    }
}

fn offline(kinds: Vec<GivenKind>) -> Capabilities {
    Capabilities::new(Options {
        objects: ObjectSource::Given(Given {
            kinds,
            ..Given::default()
        }),
        ..Options::default()
    })
}

fn cluster() -> Capabilities {
    let pods = [
        json!({"name": "db", "namespace": "shop"}),
        json!({"name": "web", "namespace": "shop", "labels": {"app": "web"}}),
        json!({"name": "stray", "namespace": "default", "labels": {"app": "web"}}),
    ];
    let mut pods = given("Pod", true, &pods);
    let later =
        json!({"metadata": {"name": "db", "namespace": "shop"}, "spec": {"hostNetwork": true}});
    pods.objects.push(later.to_string());
    offline(vec![
        pods,
        given("Namespace", true, &[json!({"name": "shop"})]),
        given(
            "Secret",
            true,
            &[json!({"name": "key", "namespace": "shop"})],
        ),
        given("ConfigMap", true, &[]),
        GivenKind {
            resource: ApiResource::new("networking.k8s.io/v1", "Ingress", "ingresses", true),
            objects: Vec::new(),
            complete: true,
        },
    ])
}

pub(crate) fn in_shop(kind: &str, name: &str) -> Value {
    json!({"api_version": "v1", "kind": kind, "name": name, "namespace": "shop"})
}

fn get(kind: &str, name: &str) -> Value {
    json!({"api_version": "v1", "kind": kind, "name": name})
}

async fn inventory(host: &dyn HostCalls, layout: InventoryLayout) -> Value {
    let inventory = host.inventory(&usual_grants(), layout, None).await;
    let inventory = inventory.unwrap().unwrap();
    let again = host
        .inventory(&usual_grants(), layout, Some(inventory.version))
        .await;
    assert!(again.unwrap().is_none(), "nothing changed");
    let mut tree = json!({});
    for (path, json) in inventory.objects {
        let place = path.iter().fold(&mut tree, |parent, key| &mut parent[key]);
        *place = serde_json::from_str(&json).unwrap();
    }
    tree
}

#[tokio::test]
async fn given_objects_are_listed_by_namespace_label_and_field() {
    let host = cluster();
    for (key, value, expected) in [
        ("namespace", "shop", &["db", "web"][..]),
        ("namespace", "default", &["stray"]),
        ("label_selector", "app=web", &["stray", "web"]),
        ("field_selector", "spec.hostNetwork=true", &["db"]),
    ] {
        let query = json!({"api_version": "v1", "kind": "Pod", key: value});
        let path = match key {
            "namespace" => "kubernetes/list_resources_by_namespace",
            _ => "kubernetes/list_resources_all",
        };
        let list = ask(&host, path, query).await;
        let list = list.unwrap();
        assert_eq!(list["kind"], "PodList");
        assert_eq!(names(&list), expected);
    }
}

#[tokio::test]
async fn failures_use_the_words_that_policies_match_on() {
    let host = cluster();
    let error = async |payload| {
        ask(&host, "kubernetes/get_resource", payload)
            .await
            .unwrap_err()
    };
    assert_eq!(
        error(in_shop("Pod", "mall")).await,
        "Callback evaluation failure: Cannot find v1/Pod named 'mall' inside of namespace 'Some(\"shop\")'"
    );
    assert_eq!(
        error(get("Secret", "key")).await,
        "Policy has not been granted access to Kubernetes v1/Secret resources. The violation has been reported."
    );
    assert!(
        error(get("Pod", "web"))
            .await
            .contains("no namespace was provided")
    );
}

#[tokio::test]
async fn given_objects_settle_only_what_they_can() {
    let host = offline(vec![
        given("Pod", false, &[json!({"name": "web", "namespace": "shop"})]),
        given("Namespace", true, &[]),
        given("ConfigMap", true, &[]),
    ]);
    let get = async |kind, name| call(&host, "kubernetes/get_resource", in_shop(kind, name)).await;
    assert_eq!(get("Pod", "web").await.unwrap()["kind"], "Pod");
    assert!(matches!(
        get("ConfigMap", "a").await,
        Err(HostError::NotFound(_))
    ));
    assert!(matches!(
        get("Secret", "a").await,
        Err(HostError::NotGranted(_))
    ));
    for (kind, name) in [
        ("Pod", "db"),
        ("Namespace", "a"),
        ("ConfigMap", "kube-root-ca.crt"),
    ] {
        let missing = Missing::Object(kind.into(), name.into());
        assert_eq!(get(kind, name).await, Err(HostError::NotGiven(missing)));
    }

    let list = async |kind| call(&host, "kubernetes/list_resources_all", in_shop(kind, "")).await;
    assert_eq!(list("ConfigMap").await.unwrap()["items"], json!([]));
    assert_eq!(
        list("Pod").await,
        Err(HostError::NotGiven(Missing::List("Pod".into())))
    );

    let review = json!({"subject_access_review": {"user": "u"}});
    let can_i = call(&host, "kubernetes/can_i", review).await;
    assert_eq!(can_i, Err(HostError::NotGiven(Missing::Authorization)));
}

#[tokio::test]
async fn a_rego_inventory_is_not_given_unless_its_kinds_are_complete() {
    let host = offline(vec![given("Service", true, &[]), given("Pod", false, &[])]);
    for (kind, complete) in [("Service", true), ("Pod", false), ("Secret", false)] {
        let grants = grants(&[("v1", "Service"), ("v1", kind)]);
        assert_eq!(host.inventory_version(&grants).is_some(), complete);
        let inventory = host.inventory(&grants, InventoryLayout::Opa, None).await;
        let expected = HostError::NotGiven(Missing::List(kind.into()));
        assert_eq!(inventory.err(), (!complete).then_some(expected));
    }
}

#[tokio::test]
async fn without_a_cluster_a_list_fails_and_is_not_empty() {
    let host = Capabilities::new(Options::default());
    let list = ask(&host, "kubernetes/list_resources_all", get("Pod", "")).await;
    assert!(
        list.unwrap_err()
            .contains("no connection to a Kubernetes cluster")
    );
    assert!(
        host.inventory(&usual_grants(), InventoryLayout::Opa, None)
            .await
            .is_err()
    );
}

#[tokio::test]
async fn a_name_resolves_through_the_system() {
    let host = Capabilities::new(Options::default());
    let reply = ask(&host, "net/v1/dns_lookup_host", json!("localhost"))
        .await
        .unwrap();
    assert!(
        reply["ips"]
            .as_array()
            .unwrap()
            .contains(&json!("127.0.0.1"))
    );
}

#[tokio::test]
async fn each_rego_mode_has_its_layout() {
    let opa = inventory(&cluster(), InventoryLayout::Opa).await;
    assert_eq!(opa["pods"]["shop"]["db"]["spec"]["hostNetwork"], true);
    assert_eq!(opa["namespaces"]["shop"]["kind"], "Namespace");
    assert_eq!(
        opa.as_object().unwrap().len(),
        2,
        "no Ingress and no Secret"
    );

    let gatekeeper = inventory(&cluster(), InventoryLayout::Gatekeeper).await;
    assert_eq!(
        gatekeeper["namespace"]["shop"]["v1"]["Pod"],
        opa["pods"]["shop"]
    );
    assert_eq!(gatekeeper["cluster"]["v1"]["Namespace"], opa["namespaces"]);
}

#[tokio::test]
async fn a_hint_narrows_a_list_only_where_the_index_can_tell() {
    let ingress = |name: &str, hosts: &[&str]| {
        let rules = Vec::from_iter(hosts.iter().map(|host| json!({"host": host})));
        json!({"metadata": {"name": name, "namespace": "shop"}, "spec": {"rules": rules}})
            .to_string()
    };
    let cluster = || {
        offline(vec![GivenKind {
            resource: ApiResource::new("networking.k8s.io/v1", "Ingress", "ingresses", true),
            objects: vec![
                ingress("both", &["a.test", "B.test"]),
                ingress("none", &[]),
                ingress("one", &["a.test"]),
            ],
            complete: true,
        }])
    };
    let listed = async |host: &dyn HostCalls, path: &str, values: Value| {
        let having = json!({"path": path, "values": values});
        let query =
            json!({"api_version": "networking.k8s.io/v1", "kind": "Ingress", "having": having});
        let list = ask(host, "kubernetes/list_resources_all", query).await;
        names(&list.unwrap()).join(" ")
    };
    for (path, values, expected) in [
        ("spec.rules.host", json!(["b.test"]), "both"),
        ("spec.rules.host", json!(["A.test", "b.test"]), "both one"),
        ("spec.rules.host", json!(["c.test"]), ""),
        ("spec.tls.hosts", json!(["c.test"]), "both none one"),
    ] {
        assert_eq!(listed(&cluster(), path, values).await, expected);
    }
    let recorder = Recorder::new(cluster());
    let recorded = listed(&recorder, "spec.rules.host", json!(["c.test"])).await;
    assert_eq!(recorded, "both none one");
}

#[tokio::test]
async fn a_replay_gives_what_was_recorded() {
    let session = async |host: &dyn HostCalls| {
        (
            ask(host, "kubernetes/get_resource", get("Namespace", "shop"))
                .await
                .unwrap(),
            call(host, "kubernetes/get_resource", in_shop("Pod", "mall"))
                .await
                .unwrap_err(),
            inventory(host, InventoryLayout::Opa).await,
        )
    };
    let recorder = Recorder::new(cluster());
    let live = session(&recorder).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    recorder.save(file.path()).unwrap();
    assert_eq!(session(&Replayer::open(file.path()).unwrap()).await, live);
}

#[tokio::test]
async fn a_replay_checks_grants_first_and_then_keeps_its_order() {
    let exchange = "\
- type: Exchange
  request: |
    !KubernetesGetResource
    api_version: v1
    kind: Namespace
    name: shop
    namespace: null
    disable_cache: false
  response:
    type: Success
    payload: '7'
";
    let saved_on_windows = format!("\u{feff}{}", exchange.repeat(2).replace('\n', "\r\n"));
    let host = Replayer::parse(saved_on_windows.as_bytes()).unwrap();
    let ask = async |kind, name| ask(&host, "kubernetes/get_resource", get(kind, name)).await;
    assert!(
        ask("Secret", "key")
            .await
            .unwrap_err()
            .contains("not been granted")
    );
    assert_eq!(ask("Namespace", "shop").await, Ok(json!(7)));
    let mismatch = ask("Namespace", "mall").await.unwrap_err();
    assert!(mismatch.contains("Replay error: unexpected request."));
    let exhausted = ask("Namespace", "shop").await.unwrap_err();
    assert!(exhausted.contains("the list of recorded responses is empty"));
}
