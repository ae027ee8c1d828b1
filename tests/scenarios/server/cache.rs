//! Compiled code and images are reused, and never trusted blindly.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::json;
use wasmgate_tests::guest::Guest;

use super::support::{ModuleFolder, logged, message, review, serve_with};

/// Each entry's inode, which changes when it is written.
fn entries(cache: &Path) -> BTreeMap<PathBuf, u64> {
    let files = cache.read_dir().unwrap().flatten();
    files
        .map(|file| (file.path(), file.metadata().unwrap().ino()))
        .collect()
}

#[tokio::test]
async fn the_cache_is_shared_by_digest_reused_and_mended() {
    let (folder, cache) = (ModuleFolder::new(), tempfile::tempdir().unwrap());
    let policies =
        json!({"a": folder.entry(Guest::denying("no")), "b": folder.entry(Guest::denying("no"))});
    let start = async || {
        let server = serve_with(&policies, &["--cache-dir", cache.path().to_str().unwrap()]).await;
        assert_eq!(message(&server.validate("b", &review()).await), "no");
        server.wait_until_optimized().await;
        server
    };
    start().await;
    let first = entries(cache.path());
    assert_eq!(first.len(), 2, "one for the code and one for the image");
    fs::write(cache.path().join(".tmpAbCdEf"), "left by a killed server").unwrap();
    start().await;
    assert_eq!(entries(cache.path()), first);

    let paths: Vec<_> = first.keys().collect();
    let damages: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes[2000] ^= 1,
        |bytes| bytes.truncate(100),
        Vec::clear,
    ];
    for damage in damages {
        for path in &paths {
            let mut bytes = fs::read(path).unwrap();
            damage(&mut bytes);
            fs::write(path, bytes).unwrap();
        }
        logged(&start().await, "it is damaged").await;
    }
    assert!(!start().await.log().contains("it is damaged"));
}

#[tokio::test]
async fn a_cache_that_cannot_be_written_only_draws_a_warning() {
    let folder = ModuleFolder::new();
    let server = serve_with(
        &json!({"p": folder.entry(Guest::accepting())}),
        &["--cache-dir", "/dev/null/cache"],
    )
    .await;
    assert_eq!(server.validate("p", &review()).await["allowed"], true);
    logged(&server, "cannot write the compile cache").await;
}
