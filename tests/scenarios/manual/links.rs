//! Links within the repository.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use wasmgate_tests::{repository, run};

use super::Page;

/// The lines outside code blocks.
fn prose(text: &str) -> impl Iterator<Item = &str> {
    text.split("```").step_by(2).flat_map(str::lines)
}

fn links(text: &str) -> impl Iterator<Item = &str> {
    let targets = prose(text).flat_map(|line| line.split("](").skip(1));
    targets
        .filter_map(|it| it.split(')').next())
        .filter(|it| !it.contains("://"))
}

/// As GitHub makes them of headings.
fn anchors(path: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(path).unwrap();
    let headings = prose(&text).filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let title = heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-");
        title.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    headings.map(anchor).collect()
}

async fn git(arguments: &[&str]) -> String {
    let mut git = Command::new("git");
    git.args(arguments).current_dir(repository());
    run(git, "").await.success()
}

#[tokio::test]
async fn every_link_leads_somewhere_and_every_page_has_one() {
    let files = git(&[
        "ls-files",
        "--cached",
        "--others",
        "--exclude-standard",
        "*.md",
    ])
    .await;
    let (mut broken, mut reached) = (Vec::new(), BTreeSet::<PathBuf>::new());
    for file in files.lines() {
        let (page, own) = (Page::read(file), repository().join(file));
        for link in links(&page.text) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() {
                own.clone()
            } else {
                own.with_file_name(path)
            };
            match target.canonicalize() {
                Ok(it) if anchor.is_empty() || anchors(&it).iter().any(|it| it == anchor) => {
                    reached.extend((!path.is_empty()).then_some(it));
                }
                _ => broken.push(format!("{file}: {link}")),
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
    for file in files.lines().filter(|file| file.starts_with("docs/")) {
        let path = repository().join(file).canonicalize().unwrap();
        assert!(reached.contains(&path), "no page links to {file}");
    }
}

#[tokio::test]
async fn every_page_that_a_message_or_a_comment_names_exists() {
    let pattern = r"docs/[a-z/-]+\.md";
    let named = git(&["grep", "-IhoE", pattern, "--", ":!tests/scenarios/upgrade"]).await;
    for page in named.lines() {
        assert!(repository().join(page).exists(), "there is no {page}");
    }
}
