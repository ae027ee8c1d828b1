//! `builtin://pod-security` against the Kubernetes project's own test Pods.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use wasmgate_tests::{Server, repository, skip};

use super::read_yaml;

const PODS: usize = 418;

#[tokio::test]
async fn every_pod_of_the_corpus_gets_the_right_verdict_alone_and_as_a_template() {
    let corpus = repository().join("../shared/corpus/pod-security");
    if !corpus.is_dir() {
        return skip(&format!("{} is absent", corpus.display()));
    }
    let mut policies = json!({});
    let mut cases = Vec::new();
    for (level, level_folder) in entries(&corpus) {
        for (version, folder) in entries(&level_folder) {
            let id = format!("{level}-{}", version.replace('.', "-"));
            let settings = json!({"level": level, "version": version});
            policies[&id] = json!({"module": "builtin://pod-security", "settings": settings});
            for (verdict, allowed) in [("pass", true), ("fail", false)] {
                let files = entries(&folder.join(verdict)).into_iter();
                cases.extend(files.map(|(_, file)| (id.clone(), file, allowed)));
            }
        }
    }
    assert_eq!(cases.len(), PODS);

    let server = Server::start(&policies.to_string()).await;
    let mut wrong = Vec::new();
    for (id, file, allowed) in cases {
        let pod = read_yaml(&file);
        let deployment = json!({"spec": {"template": pod}});
        for review in [
            review("", "Pod", pod),
            review("apps", "Deployment", deployment),
        ] {
            let response = server.validate(&id, &review).await;
            // A failure also refuses the Pod, and must not pass for a denial.
            if response["allowed"] != allowed || response["status"]["code"] == 500 {
                wrong.push(format!("{}: {response}", file.display()));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn entries(folder: &Path) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries
        .map(|entry| (entry.file_name().into_string().unwrap(), entry.path()))
        .collect()
}

fn review(group: &str, kind: &str, object: Value) -> Value {
    let resource = format!("{}s", kind.to_lowercase());
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "1",
        "operation": "CREATE",
        "userInfo": {},
        "kind": {"group": group, "version": "v1", "kind": kind},
        "resource": {"group": group, "version": "v1", "resource": resource},
        "object": object,
    }})
}
