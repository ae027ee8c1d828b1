//! What `new` and `build` say when they cannot do their job.

use std::fs;
use std::path::Path;

use tempfile::TempDir;
use wasmgate_tests::{Output, run};

async fn wasmgate(folder: &Path, arguments: &[&str]) -> Output {
    let mut command = super::wasmgate(folder);
    command.args(arguments);
    run(command, "").await
}

#[tokio::test]
async fn new_overwrites_nothing_and_refuses_a_name_that_cannot_work() {
    let home = TempDir::new().unwrap();
    wasmgate(home.path(), &["new", "team/my_own"])
        .await
        .success();
    let metadata = super::read_yaml(&home.path().join("team/my_own/metadata.yml"));
    assert_eq!(
        metadata["annotations"]["io.kubewarden.policy.title"],
        "my-own"
    );
    let source = home.path().join("team/my_own/src/lib.rs");
    fs::write(&source, "edited").unwrap();
    let complaint = wasmgate(home.path(), &["new", "team/my_own"])
        .await
        .failure();
    assert!(complaint.contains("already exists"), "{complaint}");
    assert_eq!(fs::read_to_string(source).unwrap(), "edited");

    for name in ["My Policy", "1st", "a\"b"] {
        let complaint = wasmgate(home.path(), &["new", name]).await.failure();
        assert!(complaint.contains("cannot name a policy"), "{complaint}");
        assert!(!home.path().join(name).exists());
    }
}

#[tokio::test]
async fn build_names_the_file_and_field_at_fault_before_it_compiles() {
    let home = TempDir::new().unwrap();
    let complaint = wasmgate(home.path(), &["build"]).await.failure();
    assert!(complaint.contains("has no Cargo.toml"), "{complaint}");

    wasmgate(home.path(), &["new", "mine"]).await.success();
    let metadata = home.path().join("mine/metadata.yml");
    let text = fs::read_to_string(&metadata).unwrap();
    fs::write(&metadata, text.replace("UPDATE", "PATCH")).unwrap();
    let complaint = wasmgate(home.path(), &["build", "mine"]).await.failure();
    assert!(complaint.contains("mine/metadata.yml"), "{complaint}");
    assert!(complaint.contains("rules[0].operations"), "{complaint}");
    assert!(!complaint.contains("Compiling"), "{complaint}");
}
