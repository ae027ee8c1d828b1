//! Makes the pages in `docs/reference/policies` from each policy's metadata and settings schema.

use std::collections::BTreeMap;
use std::{env, fs};

use serde_json::Value;
use wasmgate_tests::repository;

use super::{built_ins, read_yaml};

const NOTICE: &str =
    "<!-- Generated from policies/. `WASMGATE_UPDATE=1 ./dev test` rewrites it. -->\n";

#[test]
fn the_reference_pages_are_current() {
    let mut index = format!(
        "{NOTICE}# Built-in policies\n\nThey are part of the binary: write `module: builtin://NAME`. \
         An unknown setting is an error.\n\n| Name | What it does | Mutates |\n|---|---|---|\n"
    );
    let mut pages = BTreeMap::new();
    for (name, folder) in built_ins() {
        let metadata = read_yaml(&folder.join("metadata.yml"));
        let schema = read_yaml(&folder.join("settings.schema.json"));
        let mutates = if metadata["mutating"] == true {
            "Yes"
        } else {
            "No"
        };
        let description = annotation(&metadata, "description");
        assert!(!description.is_empty(), "{name} has no description");
        index += &format!("| [`{name}`]({name}.md) | {description} | {mutates} |\n");
        pages.insert(format!("{name}.md"), page(&name, &metadata, &schema));
    }
    pages.insert("README.md".into(), index);

    let folder = repository().join("docs/reference/policies");
    if env::var_os("WASMGATE_UPDATE").is_some() {
        fs::create_dir_all(&folder).unwrap();
        for (file, text) in &pages {
            fs::write(folder.join(file), text).unwrap();
        }
    }
    for entry in fs::read_dir(&folder).unwrap().map(Result::unwrap) {
        let file = entry.file_name().into_string().unwrap();
        assert!(
            pages.remove(&file) == fs::read_to_string(entry.path()).ok(),
            "docs/reference/policies/{file} is stale: run the tests with WASMGATE_UPDATE=1"
        );
    }
    assert!(
        pages.is_empty(),
        "docs/reference/policies lacks {:?}",
        pages.keys()
    );
}

fn page(name: &str, metadata: &Value, schema: &Value) -> String {
    let mut page = format!(
        "{NOTICE}# builtin://{name}\n\n{}\n\n{}\n\n## Settings\n\n\
         | Setting | Type | Default | Meaning |\n|---|---|---|---|\n",
        annotation(metadata, "description"),
        annotation(metadata, "usage"),
    );
    settings_rows("", schema, &mut page);

    page += "\n## In a policy resource\n\n```yaml\nspec:\n";
    page += &format!(
        "  module: builtin://{name}\n  mutating: {}\n",
        metadata["mutating"]
    );
    if metadata["backgroundAudit"] == false {
        page += "  backgroundAudit: false\n";
    }
    if let Some(again) = metadata["annotations"]["dev.wasmgate.policy.reinvocation"].as_str() {
        page += &format!("  reinvocationPolicy: {again}\n");
    }
    for (key, fields) in [
        ("contextAwareResources", &["apiVersion", "kind"][..]),
        (
            "rules",
            &["apiGroups", "apiVersions", "resources", "operations"],
        ),
    ] {
        if items(&metadata[key]).next().is_some() {
            page += &format!("  {key}:\n");
        }
        for item in items(&metadata[key]) {
            let lines = fields
                .iter()
                .map(|field| format!("{field}: {}", flow(&item[field])));
            page += &format!("    - {}\n", lines.collect::<Vec<_>>().join("\n      "));
        }
    }
    page + "```\n"
}

fn settings_rows(prefix: &str, schema: &Value, page: &mut String) {
    let properties = schema["properties"].as_object().into_iter().flatten();
    let mut earlier: Vec<(String, &Value)> = Vec::new();
    for (key, setting) in properties.collect::<BTreeMap<_, _>>() {
        let path = format!("{prefix}{key}");
        let default = match &setting["default"] {
            _ if items(&schema["required"]).any(|required| required == key) => "Required".into(),
            Value::Null | Value::Object(_) => String::new(),
            Value::Array(list) if list.is_empty() => String::new(),
            value => format!("`{}`", flow(value)),
        };
        let mut meaning = setting["description"]
            .as_str()
            .unwrap_or_default()
            .replace('\n', " ");
        let fields = &setting["properties"];
        let twin = earlier
            .iter()
            .find(|(_, known)| fields.is_object() && *known == fields);
        if let Some((twin, _)) = twin {
            meaning += &format!(" It has the keys of `{twin}`.");
        }
        let meaning = meaning.replace('|', "\\|");
        *page += &format!(
            "| `{path}` | {} | {default} | {meaning} |\n",
            type_of(setting)
        );
        if twin.is_none() {
            settings_rows(&format!("{path}."), setting, page);
            settings_rows(&format!("{path}[]."), &setting["items"], page);
            earlier.push((path, fields));
        }
    }
}

fn type_of(schema: &Value) -> String {
    let choices = items(&schema["enum"]).filter_map(Value::as_str);
    let choices: Vec<String> = choices.map(|choice| format!("`{choice}`")).collect();
    let first = items(&schema["type"]).next().unwrap_or(&schema["type"]);
    match first.as_str() {
        _ if !choices.is_empty() => choices.join(", "),
        _ if schema["format"] == "quantity" => "quantity".into(),
        Some("array") => format!("list of {}", type_of(&schema["items"])),
        Some("object") => "map".into(),
        Some(plain) => plain.into(),
        None => "any".into(),
    }
}

/// A scalar or a list of scalars, as YAML on one line.
fn flow(value: &Value) -> String {
    match value {
        Value::Array(list) => format!("[{}]", list.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::String(text) if text.starts_with(char::is_alphabetic) => text.clone(),
        other => other.to_string(),
    }
}

fn annotation<'a>(metadata: &'a Value, name: &str) -> &'a str {
    let text = metadata["annotations"][format!("io.kubewarden.policy.{name}")].as_str();
    text.unwrap_or_default().trim()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
