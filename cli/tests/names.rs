//! The binary under its other names. Having a test here also makes `cargo test` build the binary,
//! which the scenarios run.

use std::process::Command;

fn help_as(name: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join(name);
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_wasmgate"), &link).unwrap();
    let output = Command::new(link).arg("--help").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn it_acts_as_the_program_that_it_is_named_after() {
    assert!(help_as("policy-server").contains("--readiness-probe-port"));
    let kwctl = help_as("kwctl");
    assert!(kwctl.contains("Usage: kwctl") && kwctl.contains("annotate"));
}
