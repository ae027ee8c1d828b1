//! Finding the programs that tests run, and saying so when one is missing.

use std::env;
use std::io::Write;
use std::path::{Path, PathBuf};

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("the tests crate is inside the workspace")
}

/// The `wasmgate` under test: `WASMGATE_BIN`, or else the one built beside this program.
pub fn binary() -> PathBuf {
    let path = env::var_os("WASMGATE_BIN").map_or_else(
        || {
            let program = env::current_exe().expect("the running program has a path");
            let folder = program.ancestors().skip(1).find(|f| !f.ends_with("deps"));
            folder.expect("a program is in a folder").join("wasmgate")
        },
        PathBuf::from,
    );
    path.canonicalize().unwrap_or_else(|error| {
        panic!(
            "{}: {error}; run `cargo build -p wasmgate` or set WASMGATE_BIN",
            path.display()
        )
    })
}

/// Whether `tool` is on the `PATH`. If it is not, reports a [`skip`].
#[must_use]
pub fn require(tool: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).any(|folder| folder.join(tool).is_file());
    if !found {
        skip(&format!("{tool} is not installed"));
    }
    found
}

/// Says that the running test is skipped. With `CI=true` the test fails instead.
pub fn skip(reason: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    assert!(
        !env::var("CI").is_ok_and(|value| value == "true"),
        "{test} may not be skipped in CI: {reason}"
    );
    // Not eprintln!, which the test runner hides when a test passes.
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: {reason}");
}

/// Chooses the TLS provider. The fixtures call it; a test that uses rustls without one does too.
pub fn install_crypto() {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}

/// The start of an HTTP client that uses no proxy, trusts nobody and does not wait for ever.
pub fn http_client() -> reqwest::ClientBuilder {
    install_crypto();
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .timeout(crate::PATIENCE)
}
