//! `inspect`: describes a module from its metadata.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use wasmgate_builtins::SETTINGS_SCHEMA_ANNOTATION;
use wasmgate_kubernetes::object::{items, text};
use wasmgate_policy::metadata::{ExecutionMode, Metadata, PolicyType};

use crate::output::{print, printable, table, yaml};
use crate::store::{self, NetFlags, policy};

const POLICY_PREFIX: &str = "io.kubewarden.policy.";
const DETAILS: [&str; 7] = [
    "title",
    "version",
    "description",
    "author",
    "url",
    "source",
    "license",
];

#[derive(clap::Args)]
pub(crate) struct Inspect {
    /// A path, builtin://NAME, or the URI or SHA-256 prefix of a stored policy
    policy: String,
    /// Print the metadata for programs to read
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<InspectFormat>,
    /// Also ask the registry for the policy's signatures, without verifying them
    #[arg(long)]
    show_signatures: bool,
    #[command(flatten)]
    net: NetFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum InspectFormat {
    Yaml,
    Json,
}

#[derive(Serialize)]
struct Description {
    #[serde(flatten)]
    metadata: Metadata,
    /// The first manifest that carries signatures, with the layers of all the others added.
    #[serde(skip_serializing_if = "Option::is_none")]
    signatures: Option<Value>,
}

impl Inspect {
    pub(super) async fn run(self) -> Result<()> {
        let uri = store::resolve(&self.policy)?;
        let module = policy::read_local(&uri)?;
        let metadata = policy::metadata(&uri, &module)?;
        let mut report = Description {
            metadata,
            signatures: None,
        };
        if self.show_signatures {
            match self.signatures(&uri).await {
                Ok(None) => crate::output::say!("No sigstore signatures found"),
                Ok(signatures) => report.signatures = signatures,
                Err(error) => {
                    crate::output::say!("Cannot determine if the policy has been signed: {error:#}")
                }
            }
        }
        print(&match self.output {
            Some(InspectFormat::Yaml) => yaml(&report)?,
            Some(InspectFormat::Json) => format!("{}\n", serde_json::to_string_pretty(&report)?),
            None => printable(&report.for_people()?),
        })
    }

    async fn signatures(&self, uri: &str) -> Result<Option<Value>> {
        if !uri.starts_with("registry://") {
            return Ok(None);
        }
        let manifests = self.net.client()?.signature_manifests(uri).await?;
        let layers: Vec<Value> = manifests.iter().flat_map(layers).cloned().collect();
        Ok(manifests.into_iter().next().map(|mut first| {
            first["layers"] = layers.into();
            first
        }))
    }
}

impl Description {
    fn for_people(&self) -> Result<String> {
        let metadata = &self.metadata;
        let mut sections = vec![section("Details", &table(&details(metadata)))];
        let mut annotations = Vec::new();
        for (name, value) in metadata.annotations.iter().flatten() {
            let short = name.strip_prefix(POLICY_PREFIX).unwrap_or_default();
            if name != SETTINGS_SCHEMA_ANNOTATION && short != "usage" && !DETAILS.contains(&short) {
                annotations.push(field(name, value));
            }
        }
        if !annotations.is_empty() {
            sections.push(section("Annotations", &table(&annotations)));
        }
        sections.push(section("Rules", &yaml(&metadata.rules)?));
        let resources = &metadata.context_aware_resources;
        if !resources.is_empty() {
            sections.push(section("Context Aware", &yaml(resources)?));
        }
        if let Some(names) = &metadata.host_capabilities
            && !names.is_empty()
        {
            sections.push(section("Host Capabilities", &yaml(names)?));
        }
        if let Some(schema) = metadata.annotation(SETTINGS_SCHEMA_ANNOTATION) {
            sections.push(section("Settings schema", &indented(schema)));
        }
        if let Some(usage) = metadata.annotation("io.kubewarden.policy.usage") {
            sections.push(section("Usage", usage));
        }
        if let Some(manifest) = &self.signatures {
            sections.push(section("Sigstore signatures", &yaml(&layers(manifest))?));
        }
        Ok(sections.join("\n"))
    }
}

fn section(title: &str, body: &str) -> String {
    let line = |line| format!("{}\n", format!("  {line}").trim_end());
    format!("{title}\n{}", String::from_iter(body.lines().map(line)))
}

fn details(metadata: &Metadata) -> Vec<[String; 2]> {
    let mut rows = Vec::new();
    for name in DETAILS {
        let value = metadata.annotation(&format!("{POLICY_PREFIX}{name}"));
        rows.extend(value.map(|value| field(name, value)));
    }
    let is_context_aware = !metadata.context_aware_resources.is_empty();
    let is_raw = metadata.policy_type == PolicyType::Raw;
    rows.extend([
        field("mutating", metadata.mutating),
        field("background audit support", metadata.background_audit),
        field("context aware", is_context_aware),
        field("policy type", if is_raw { "raw" } else { "kubernetes" }),
        field("execution mode", metadata.execution_mode.as_str()),
    ]);
    if let (Some(version), ExecutionMode::Wapc) =
        (metadata.protocol_version, metadata.execution_mode)
    {
        rows.push(field("protocol version", text(&json!(version))));
    }
    if let Some(version) = &metadata.minimum_kubewarden_version {
        rows.push(field("minimum kubewarden version", version));
    }
    rows
}

fn field(name: &str, value: impl ToString) -> [String; 2] {
    let one_line = Vec::from_iter(value.to_string().split_whitespace()).join(" ");
    [format!("{name}:"), one_line]
}

fn indented(json: &str) -> String {
    serde_json::from_str::<Value>(json)
        .map_or_else(|_| json.to_owned(), |value| format!("{value:#}"))
}

fn layers(manifest: &Value) -> &[Value] {
    items(&manifest["layers"])
}
