//! Compiling and evaluating CEL recurse, so this module needs more stack than the other built-ins.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("TARGET").is_ok_and(|target| target.starts_with("wasm32")) {
        println!("cargo::rustc-link-arg=-zstack-size=524288");
    }
}
