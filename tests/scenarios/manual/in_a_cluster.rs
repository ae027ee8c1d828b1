//! The quick start and the guides that go on from it, followed word for word.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use tempfile::TempDir;
use wasmgate_tests::{Node, binary, repository, run};

use super::{Page, script};

/// In the order that they are followed. The last one uninstalls.
const GUIDES: [&str; 6] = [
    "trouble",
    "roll-out",
    "tenants",
    "verify-images",
    "gitops",
    "install",
];
const FOLLOWED_ELSEWHERE: [&str; 2] = ["ci", "write-a-policy"];

/// Stands for the checkout, so that what the guides write stays out of that.
struct Checkout(TempDir);

impl Checkout {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        for name in ["examples", "charts"] {
            symlink(repository().join(name), folder.path().join(name)).unwrap();
        }
        let dev = folder.path().join("dev");
        fs::write(&dev, "#!/bin/sh\nexec \"$REPOSITORY/dev\" \"$@\"\n").unwrap();
        fs::set_permissions(dev, fs::Permissions::from_mode(0o755)).unwrap();
        Self(folder)
    }

    fn shell(&self, commands: &str) -> Command {
        let (mut shell, folder) = (Command::new("bash"), self.0.path());
        shell
            .args(["-c", commands])
            .current_dir(folder)
            .env("REPOSITORY", repository())
            .env("WASMGATE_BIN", binary())
            .env("WASMGATE_CLUSTER", folder.join("cluster"))
            .env("REGISTRY", "localhost:5000")
            // So that it is our own node, also beside kind.
            .env("DOCKER_HOST", "unix:///dev/null")
            .env("XDG_CACHE_HOME", folder.join("cache"))
            .env("XDG_CONFIG_HOME", folder.join("config"));
        shell
    }

    /// Types `commands` into the shell that `opening` opens.
    async fn follow(&self, page: &Page, opening: &str, commands: String) {
        fs::write(self.0.path().join("commands"), commands).unwrap();
        page.check(run(self.shell(opening), "bash commands </dev/null\n").await);
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        let _ = self.shell("./dev cluster down").status();
    }
}

#[tokio::test]
async fn the_quick_start_and_the_guides_work_as_they_are_written() {
    // The turn of the shared node, since two busy nodes would starve each other.
    let Some(_turn) = Node::acquire().await else {
        return;
    };
    let (checkout, page) = (Checkout::new(), Page::read("docs/quick-start.md"));
    let mut blocks = page.blocks("sh");
    let opening = blocks.next().unwrap();
    checkout.follow(&page, opening, script(blocks)).await;

    let argo_cd = "./dev cluster sh -c 'kubectl create namespace argocd && kubectl -n argocd create configmap argocd-cm'";
    run(checkout.shell(argo_cd), "").await.success();
    for name in GUIDES {
        let guide = Page::read(&format!("docs/guides/{name}.md"));
        checkout
            .follow(&guide, opening, script(guide.blocks("sh")))
            .await;
    }
}

#[test]
fn every_guide_is_followed() {
    for file in repository().join("docs/guides").read_dir().unwrap() {
        let path = file.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        assert!(
            GUIDES.contains(&name) || FOLLOWED_ELSEWHERE.contains(&name),
            "{name}"
        );
    }
}
