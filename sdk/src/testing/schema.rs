//! The JSON Schema of a policy's settings. It is made natively, which keeps it out of the module's code.

use std::fs;
use std::path::Path;

use schemars::generate::SchemaSettings;

use crate::{Policy, Value};

/// Panics unless `settings.schema.json` in `folder` describes `P`; with `WASMGATE_UPDATE` set,
/// writes the file instead.
pub fn check_schema_file<P: Policy>(folder: &str) {
    let generator = SchemaSettings::draft2020_12()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator();
    let schema = generator.into_root_schema_for::<P>();
    let path = Path::new(folder).join("settings.schema.json");
    let stored = fs::read(&path).ok();
    let stored = stored.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    if stored.as_ref() == Some(schema.as_value()) {
        return;
    }
    assert!(
        std::env::var_os("WASMGATE_UPDATE").is_some(),
        "{} does not match the settings type: run `wasmgate build` or `WASMGATE_UPDATE=1 cargo test`",
        path.display()
    );
    let text = serde_json::to_string_pretty(&schema).expect("a schema is plain JSON");
    if let Err(error) = fs::write(&path, text + "\n") {
        panic!("cannot write {}: {error}", path.display());
    }
}
