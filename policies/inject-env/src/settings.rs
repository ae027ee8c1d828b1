//! What to inject, and the checks that keep it from making Pods invalid.

use schemars::JsonSchema;
use serde::Deserialize;
use wasmgate_sdk::{Error, Result};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Settings {
    /// A Pod is changed only if its ServiceAccount has this annotation, with a value.
    pub(crate) when_annotation: String,
    /// The environment variables to add.
    #[serde(default)]
    pub(crate) env: Vec<Variable>,
    /// The ServiceAccount token to project.
    pub(crate) token: Option<Token>,
    /// An annotation of the Pod that lists, with commas, containers to leave alone.
    pub(crate) skip_containers_annotation: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Variable {
    /// The name of the variable.
    pub(crate) name: String,
    /// The annotation of the ServiceAccount that holds its value.
    pub(crate) from_annotation: Option<String>,
    /// Its value if there is no such annotation. With neither, the variable is left out.
    pub(crate) value: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Token {
    /// Whom the token is for.
    pub(crate) audience: String,
    /// An annotation of the ServiceAccount that overrides `audience`.
    pub(crate) audience_annotation: Option<String>,
    /// The lifetime of each token, at least 600.
    #[serde(default = "one_hour")]
    pub(crate) expiration_seconds: u32,
    /// The folder in which containers find the file `token`.
    pub(crate) mount_path: String,
    /// A variable to set to the path of that file.
    pub(crate) path_env: Option<String>,
    /// The name of the volume. Two policies of this kind need different ones.
    #[serde(default = "default_volume_name")]
    pub(crate) volume_name: String,
}

fn one_hour() -> u32 {
    3600
}

fn default_volume_name() -> String {
    "workload-identity-token".to_owned()
}

impl Settings {
    pub(crate) fn check(&self) -> Result<()> {
        require(
            !self.when_annotation.is_empty(),
            "whenAnnotation: must not be empty",
        )?;
        require(
            !self.env.is_empty() || self.token.is_some(),
            "nothing is injected: set env or token",
        )?;
        for (index, variable) in self.env.iter().enumerate() {
            let has_source = variable.from_annotation.is_some() || variable.value.is_some();
            require(
                has_source,
                &format!("env[{index}]: set fromAnnotation or value"),
            )?;
        }
        let path_env = self
            .token
            .as_ref()
            .and_then(|token| token.path_env.as_ref());
        let names = self
            .env
            .iter()
            .map(|variable| &variable.name)
            .chain(path_env);
        for name in names.clone() {
            let printable = name
                .bytes()
                .all(|byte| byte.is_ascii_graphic() && byte != b'=');
            require(
                printable && !name.is_empty(),
                &format!("`{name}` is not a name for a variable"),
            )?;
            let once = names.clone().filter(|other| *other == name).count() == 1;
            require(once, &format!("the variable {name} is set twice"))?;
        }
        self.token.as_ref().map_or(Ok(()), Token::check)
    }
}

impl Token {
    fn check(&self) -> Result<()> {
        let name = &self.volume_name;
        let is_label = (1..=63).contains(&name.len())
            && name
                .bytes()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
            && name.trim_matches('-') == name;
        require(is_label, "token.volumeName: must be a DNS label")?;
        require(
            !self.audience.is_empty(),
            "token.audience: must not be empty",
        )?;
        require(
            self.expiration_seconds >= 600,
            "token.expirationSeconds: must be at least 600",
        )?;
        require(
            self.mount_path.starts_with('/'),
            "token.mountPath: must start with /",
        )
    }
}

fn require(holds: bool, complaint: &str) -> Result<()> {
    holds.then_some(()).ok_or_else(|| Error::new(complaint))
}
