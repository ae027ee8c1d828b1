//! Docker's `config.json`, further files like it, and the credential helpers that they name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use tokio::process::Command;
use wasmgate_policy::address::{DOCKER_HUB, Reference};

use super::keyring::{Auths, Keyring, Pattern, parse};
use super::{Credential, Found, program};
use crate::error::ErrorKind;
use crate::files::{self, MAX_CONFIG_BYTES};

/// The name under which `docker login` files Docker Hub's credentials.
const DOCKER_HUB_SERVER: &str = "https://index.docker.io/v1/";
/// Beside `config.json`. A pod has one file in it for each further Secret.
const MORE_FILES: &str = "config.d";

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DockerConfig {
    auths: Option<Auths>,
    cred_helpers: Option<BTreeMap<String, String>>,
    creds_store: Option<String>,
}

/// What all the files say.
#[derive(Default)]
struct Logins {
    keyring: Keyring,
    helpers: Vec<(Pattern, String)>,
    store: Option<String>,
}

pub(super) async fn find(config_dir: Option<&Path>, reference: &Reference, found: &mut Found) {
    let Some(folder) = config_dir.map(Path::to_owned).or_else(default_dir) else {
        return;
    };
    let more = std::fs::read_dir(folder.join(MORE_FILES))
        .into_iter()
        .flatten()
        .flatten();
    let mut paths = Vec::from_iter(more.map(|it| it.path()).filter(|it| it.is_file()));
    paths.sort();
    paths.insert(0, folder.join("config.json"));

    let mut logins = Logins::default();
    for path in paths {
        let read = match files::read(&path, MAX_CONFIG_BYTES) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error.to_string()),
            Ok(json) if path.extension().is_some_and(|it| it == "dockercfg") => {
                logins.keyring.add_dockercfg(&json)
            }
            Ok(json) => logins.add(&json),
        };
        found.failures.extend(
            read.err()
                .map(|cause| format!("{}: {cause}", path.display())),
        );
    }
    let (helper, written) = logins.choose(reference);
    if let Some(name) = helper {
        found.add(ask_helper(name, &reference.host).await.map(Vec::from_iter));
    }
    found.add(Ok(written));
}

fn default_dir() -> Option<PathBuf> {
    let configured = std::env::var_os("DOCKER_CONFIG").filter(|dir| !dir.is_empty());
    configured
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".docker")))
}

impl Logins {
    fn add(&mut self, json: &[u8]) -> Result<(), String> {
        let config: DockerConfig = parse(json)?;
        let helpers = config
            .cred_helpers
            .into_iter()
            .flatten()
            .filter(|it| !it.1.is_empty());
        self.helpers
            .extend(helpers.map(|(key, name)| (Pattern::new(&key), name)));
        self.store = (self.store.take()).or(config.creds_store.filter(|name| !name.is_empty()));
        self.keyring.add(config.auths.unwrap_or_default())
    }

    /// The helper to ask first, if any, and the credentials that are written down.
    fn choose(&self, reference: &Reference) -> (Option<&str>, Vec<Credential>) {
        let written = self.keyring.lookup(reference);
        let helper = self.helpers.iter().find(|it| it.0.matches(reference));
        let store = self.store.as_deref().filter(|_| written.is_empty());
        (helper.map(|it| it.1.as_str()).or(store), written)
    }
}

async fn ask_helper(name: &str, host: &str) -> Result<Option<Credential>, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Answer {
        username: String,
        secret: String,
    }

    let program = format!("docker-credential-{name}");
    let server = if host == DOCKER_HUB {
        DOCKER_HUB_SERVER
    } else {
        host
    };
    let mut command = Command::new(&program);
    command.arg("get");
    let (status, output) = program::run(command, server.as_bytes()).await?;
    if !status.success() {
        let has_none = String::from_utf8_lossy(&output).contains("credentials not found");
        return if has_none {
            Ok(None)
        } else {
            Err(format!("{program} ended with {status}"))
        };
    }
    let answer: Answer = serde_json::from_slice(&output)
        .map_err(|_| format!("{program} gave a malformed answer"))?;
    Ok(match answer.username.as_str() {
        _ if answer.secret.is_empty() => None,
        "<token>" => Some(Credential::IdentityToken(answer.secret)),
        _ => Some(Credential::Password {
            user: answer.username,
            password: answer.secret,
        }),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_host_gets_its_own_credential_in_dockers_order() {
        let config = json!({
            "credHelpers": {"helped.test": "cloud"},
            "credsStore": "desktop",
            "auths": {
                "https://index.docker.io/v1/": {"auth": "aHViOnA6dw"},
                "split.test:5000": {"username": "u", "password": "p", "auth": ""},
                "token.test": {"auth": "YTpi", "identitytoken": "t"},
                "empty.test": {},
            },
        });
        let mut logins = Logins::default();
        logins.add(config.to_string().as_bytes()).unwrap();
        let chosen = |host: &str| logins.choose(&format!("{host}/app").parse().unwrap());
        let password = |user: &str, password: &str| {
            let (user, password) = (user.into(), password.into());
            (None, vec![Credential::Password { user, password }])
        };
        assert_eq!(chosen("helped.test"), (Some("cloud"), vec![]));
        assert_eq!(chosen("docker.io"), password("hub", "p:w"));
        assert_eq!(chosen("split.test:5000"), password("u", "p"));
        assert_eq!(
            chosen("token.test"),
            (None, vec![Credential::IdentityToken("t".into())])
        );
        for host in ["empty.test", "split.test", "split.test:5001"] {
            assert_eq!(chosen(host), (Some("desktop"), vec![]), "{host}");
        }
    }
}
