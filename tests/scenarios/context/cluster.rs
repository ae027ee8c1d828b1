//! Lookups, grants and RBAC on a real API server.

use anyhow::ensure;
use serde_json::{Value, json};
use wasmgate_tests::{ApiServer, PATIENCE, eventually};

use super::caller::{Caller, names};

pub(super) const LIST: &str = "kubernetes/list_resources_all";
pub(super) const GET: &str = "kubernetes/get_resource";
const LIST_IN: &str = "kubernetes/list_resources_by_namespace";

/// Nothing else in a bare cluster reads PodTemplates, so every request for them is ours.
pub(super) async fn create_template(api: &ApiServer, namespace: &str, name: &str, labels: Value) {
    let template = json!({
        "metadata": {"name": name, "labels": labels},
        "template": {"spec": {"containers": [{"name": "main", "image": name}]}},
    });
    let path = format!("/api/v1/namespaces/{namespace}/podtemplates");
    api.send("POST", &path, &template).await.unwrap();
}

pub(super) fn query(kind: &str, mut fields: Value) -> Value {
    (fields["api_version"], fields["kind"]) = ("v1".into(), kind.into());
    fields
}

pub(super) fn grants(kinds: &[&str]) -> Value {
    let kinds: Vec<_> = kinds
        .iter()
        .map(|kind| json!({"apiVersion": "v1", "kind": kind}))
        .collect();
    json!({"hostCapabilities": ["kubernetes/*"], "contextAwareResources": kinds})
}

/// The sum of the API server's `metric` for PodTemplates and this verb.
pub(super) async fn count(api: &ApiServer, metric: &str, verb: &str) -> u64 {
    let metrics = api.kubectl(&["get", "--raw", "/metrics"]).await;
    let wanted = [
        format!("{metric}{{"),
        format!("verb=\"{verb}\""),
        "resource=\"podtemplates\"".into(),
    ];
    let lines = metrics
        .lines()
        .filter(|line| wanted.iter().all(|part| line.contains(part)));
    lines
        .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
        .sum()
}

async fn failure(caller: &Caller, path: &str, payload: Value) -> String {
    caller.call(path, payload).await.unwrap_err().to_string()
}

#[tokio::test]
async fn policies_see_the_cluster_as_far_as_they_are_granted() {
    let Some(api) = ApiServer::start().await else {
        return;
    };
    api.create_namespace("shop").await;
    create_template(&api, "shop", "web", json!({"app": "web", "size": "3"})).await;
    create_template(&api, "shop", "db", json!({"app": "db", "size": "9"})).await;
    create_template(&api, "default", "stray", json!({"app": "web"})).await;
    create_template(&api, "default", "bare", json!({})).await;
    let kinds = grants(&["PodTemplate", "Namespace", "Event", "Unicorn"]);
    let caller = Caller::start(kinds, |server| {
        server.env("KUBECONFIG", api.kubeconfig());
    })
    .await;

    many_queries_share_one_list_and_one_watch(&api, &caller).await;
    selectors_agree_with_the_api_server(&api, &caller).await;
    get_gives_the_whole_object_even_a_brand_new_one(&api, &caller).await;
    changes_reach_the_cache(&api, &caller).await;
    what_no_watch_can_answer_is_asked_directly(&api, &caller).await;
    mistakes_are_errors(&caller).await;
    rbac_is_reported_and_a_role_in_one_namespace_is_enough(&api, &caller).await;
}

async fn many_queries_share_one_list_and_one_watch(api: &ApiServer, caller: &Caller) {
    let all = caller
        .call(LIST, query("PodTemplate", json!({})))
        .await
        .unwrap();
    assert_eq!(all["kind"], "PodTemplateList");
    assert_eq!(names(&all), ["bare", "db", "stray", "web"]);
    let item = &all["items"][0];
    assert_eq!(
        (&item["apiVersion"], &item["kind"]),
        (&json!("v1"), &json!("PodTemplate"))
    );
    assert_eq!(item["metadata"]["annotations"], json!({}));
    assert_eq!(item["metadata"]["managedFields"], json!([]));

    for n in 0..20 {
        let selector = json!({"label_selector": format!("app in (db,other{n})")});
        let list = caller
            .call(LIST, query("PodTemplate", selector))
            .await
            .unwrap();
        assert_eq!(names(&list), ["db"]);
    }
    let by_name = query("PodTemplate", json!({"namespace": "shop", "name": "db"}));
    caller.call(GET, by_name).await.unwrap();
    assert_eq!(count(api, "apiserver_request_total", "LIST").await, 1);
    assert_eq!(count(api, "apiserver_request_total", "GET").await, 0);
    eventually("exactly one watch", PATIENCE, async || {
        ensure!(count(api, "apiserver_longrunning_requests", "WATCH").await == 1);
        Ok(())
    })
    .await;
}

async fn selectors_agree_with_the_api_server(api: &ApiServer, caller: &Caller) {
    let labels = [
        "app=web",
        "app!=web",
        "!app",
        "size",
        "size>4",
        "app in (web, db), size<4",
        "app notin (db)",
        "app=",
        "app in ()",
        "in in (in)",
        "app=web,",
        "app in web",
        "!app=web",
        "app=a b",
        "-a",
    ];
    let fields = [
        "metadata.name=web",
        "metadata.name!=web,metadata.namespace==shop",
        "metadata.name",
        "spec.x=1",
    ];
    let labels = labels.map(|text| ("label_selector", "labelSelector", text));
    let fields = fields.map(|text| ("field_selector", "fieldSelector", text));
    for (key, parameter, selector) in labels.into_iter().chain(fields) {
        let url = reqwest::Url::parse_with_params(api.url(), [(parameter, selector)]).unwrap();
        for (call, prefix) in [(LIST, ""), (LIST_IN, "/namespaces/shop")] {
            let path = format!("/api/v1{prefix}/podtemplates?{}", url.query().unwrap());
            let theirs = api.get(&path).await.ok().map(|list| names(&list));
            let payload = query("PodTemplate", json!({"namespace": "shop", key: selector}));
            let ours = caller
                .call(call, payload)
                .await
                .ok()
                .map(|list| names(&list));
            assert_eq!(ours, theirs, "{selector:?} by {call}");
        }
    }
}

async fn get_gives_the_whole_object_even_a_brand_new_one(api: &ApiServer, caller: &Caller) {
    let stored = api
        .get("/api/v1/namespaces/shop/podtemplates/web")
        .await
        .unwrap();
    let mut web = query("PodTemplate", json!({"namespace": "shop", "name": "web"}));
    assert_eq!(caller.call(GET, web.clone()).await.unwrap(), stored);

    (web["disable_cache"], web["field_masks"]) =
        (true.into(), json!(["template.spec.containers.image"]));
    let masked = caller.call(GET, web).await.unwrap();
    assert_eq!(
        masked["template"],
        json!({"spec": {"containers": [{"image": "web"}]}})
    );
    assert_eq!(masked["metadata"], stored["metadata"]);
    assert_eq!(
        count(api, "apiserver_request_total", "GET").await,
        2,
        "ours and the uncached"
    );

    let fresh = query("Namespace", json!({"name": "fresh"}));
    assert!(
        failure(caller, GET, fresh.clone())
            .await
            .ends_with("Cannot find v1/Namespace named 'fresh' inside of namespace 'None'")
    );
    api.create_namespace("fresh").await;
    assert_eq!(
        caller.call(GET, fresh).await.unwrap()["metadata"]["name"],
        "fresh"
    );
}

async fn changes_reach_the_cache(api: &ApiServer, caller: &Caller) {
    let relabel = json!({"metadata": {"labels": {"app": "web"}}});
    let templates = "/api/v1/namespaces/shop/podtemplates";
    api.send("PATCH", &format!("{templates}/db"), &relabel)
        .await
        .unwrap();
    api.send("DELETE", &format!("{templates}/web"), &json!({}))
        .await
        .unwrap();
    eventually("the changes", PATIENCE, async || {
        let list = caller.call(
            LIST,
            query("PodTemplate", json!({"label_selector": "app=web"})),
        );
        let found = names(&list.await?);
        ensure!(found == ["db", "stray"], "{found:?}");
        Ok(())
    })
    .await;
}

async fn what_no_watch_can_answer_is_asked_directly(api: &ApiServer, caller: &Caller) {
    for (name, source) in [("one", "kubelet"), ("two", "scheduler")] {
        let event = json!({
            "metadata": {"name": name}, "source": {"component": source},
            "involvedObject": {"namespace": "shop"},
        });
        api.send("POST", "/api/v1/namespaces/shop/events", &event)
            .await
            .unwrap();
    }
    // The field is called `source`, and its value is at `source.component`.
    let by_source = query("Event", json!({"field_selector": "source=kubelet"}));
    assert_eq!(names(&caller.call(LIST, by_source).await.unwrap()), ["one"]);
}

async fn mistakes_are_errors(caller: &Caller) {
    let outside = json!({"namespace": "shop", "name": "../secrets/key"});
    for (path, payload, expected) in [
        (
            LIST_IN,
            query("PodTemplate", json!({"namespace": ""})),
            "is not a valid Kubernetes name",
        ),
        (
            LIST,
            query("Secret", json!({})),
            "not been granted access to Kubernetes v1/Secret",
        ),
        (
            "net/v1/dns_lookup_host",
            json!("localhost"),
            "not been granted access to the 'net/",
        ),
        (
            LIST,
            query("Unicorn", json!({})),
            "Cannot find resource v1/Unicorn",
        ),
        (
            LIST_IN,
            query("Namespace", json!({"namespace": "shop"})),
            "is cluster wide",
        ),
        (
            GET,
            query("PodTemplate", json!({"name": "db"})),
            "no namespace was provided",
        ),
        (
            GET,
            query("PodTemplate", outside),
            "is not a valid Kubernetes name",
        ),
    ] {
        let error = failure(caller, path, payload).await;
        assert!(error.contains(expected), "{error}");
    }
}

async fn rbac_is_reported_and_a_role_in_one_namespace_is_enough(api: &ApiServer, admin: &Caller) {
    for command in [
        "create role reader -n shop --verb get,list --resource podtemplates",
        "create rolebinding reader -n shop --role reader --user clerk",
    ] {
        api.kubectl(&command.split(' ').collect::<Vec<_>>()).await;
    }
    let may_list = |namespace: &str| {
        let attributes =
            json!({"verb": "list", "resource": "podtemplates", "namespace": namespace});
        let review = json!({"user": "clerk", "resource_attributes": attributes});
        json!({"subject_access_review": review, "disable_cache": true})
    };
    eventually("the role", PATIENCE, async || {
        ensure!(admin.call("kubernetes/can_i", may_list("shop")).await?["allowed"] == true);
        Ok(())
    })
    .await;
    let elsewhere = admin.call("kubernetes/can_i", may_list("default")).await;
    assert_eq!(elsewhere.unwrap()["allowed"], false);

    let clerk = Caller::start(grants(&["PodTemplate"]), |server| {
        server
            .env("KUBECONFIG", api.kubeconfig_for("clerk"))
            .arg("--narrow-rbac");
    })
    .await;
    let db = query("PodTemplate", json!({"namespace": "shop", "name": "db"}));
    assert_eq!(
        names(&clerk.call(LIST_IN, db.clone()).await.unwrap()),
        ["db"]
    );
    assert_eq!(
        clerk.call(GET, db.clone()).await.unwrap()["metadata"]["name"],
        "db"
    );

    let error = failure(&clerk, LIST, db).await;
    let rule = r#"{apiGroups: [""], resources: ["podtemplates"], verbs: ["get", "list", "watch"]}"#;
    assert!(error.contains(rule) && error.contains("clerk"), "{error}");
    let error = failure(&clerk, "kubernetes/can_i", may_list("shop")).await;
    assert!(
        error.contains(r#"resources: ["subjectaccessreviews"], verbs: ["create"]"#),
        "{error}"
    );
}
