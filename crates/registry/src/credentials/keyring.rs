//! Credentials by the images that they are for, matched as the kubelet matches them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use wasmgate_policy::address::{DOCKER_HUB, Reference};

use super::Credential;

/// The entries of some pull Secrets.
#[derive(Clone, Default)]
pub struct Keyring(Vec<(Pattern, Credential)>);

/// A key such as `*.example.com:5000/team`.
#[derive(Clone, serde::Serialize)]
pub(super) struct Pattern {
    /// Each `*` stays within one part of the name.
    host: String,
    port: String,
    /// The start of a repository, as plain text.
    path: String,
}

/// One entry of `auths`.
#[derive(Deserialize)]
pub(super) struct Auth {
    auth: Option<String>,
    username: Option<String>,
    password: Option<String>,
    identitytoken: Option<String>,
    registrytoken: Option<String>,
}

pub(super) type Auths = BTreeMap<String, Auth>;

impl Keyring {
    /// Takes in a `.dockerconfigjson`. Helpers that it names are never run. The error quotes nothing.
    pub fn add_docker_config(&mut self, json: &[u8]) -> Result<(), String> {
        #[derive(Default, Deserialize)]
        struct Config {
            auths: Option<Auths>,
        }
        self.add(parse::<Config>(json)?.auths.unwrap_or_default())
    }

    /// Takes in the older `.dockercfg`.
    pub fn add_dockercfg(&mut self, json: &[u8]) -> Result<(), String> {
        self.add(parse(json)?)
    }

    /// A faulty entry costs only itself.
    pub(super) fn add(&mut self, auths: Auths) -> Result<(), String> {
        let mut outcome = Ok(());
        for (key, auth) in auths {
            match auth.credential() {
                Ok(found) => self.0.extend(found.map(|it| (Pattern::new(&key), it))),
                Err(cause) => outcome = Err(cause),
            }
        }
        outcome
    }

    /// The entries that are for any of these images.
    #[must_use]
    pub fn narrowed(&self, images: &[Reference]) -> Self {
        let fits = |entry: &&(Pattern, _)| images.iter().any(|image| entry.0.matches(image));
        Self(self.0.iter().filter(fits).cloned().collect())
    }

    /// Whether it has no entry.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn fingerprint(&self, owner: &str) -> String {
        crate::sha256_digest(&serde_json::to_vec(&(owner, &self.0)).unwrap_or_default())
    }

    /// Those with the longest path come first, and a whole host name before a wildcard.
    pub(super) fn lookup(&self, image: &Reference) -> Vec<Credential> {
        let mut fitting = Vec::from_iter(self.0.iter().filter(|it| it.0.matches(image)));
        fitting.sort_by_key(|(key, _)| (Reverse(key.path.len()), key.host.contains('*')));
        fitting.into_iter().map(|it| it.1.clone()).collect()
    }
}

/// The parser's own message may quote a secret.
pub(super) fn parse<T: DeserializeOwned + Default>(json: &[u8]) -> Result<T, String> {
    let text = wasmgate_kubernetes::text::decode(json).map_err(|error| error.to_string())?;
    if text.trim_ascii().is_empty() {
        return Ok(T::default());
    }
    serde_json::from_str(&text).map_err(|cause| {
        format!(
            "malformed at line {}, column {}",
            cause.line(),
            cause.column()
        )
    })
}

impl Pattern {
    pub(super) fn new(key: &str) -> Self {
        let key = key.split_once("://").map_or(key, |(_, rest)| rest);
        let (authority, path) = key.split_once('/').unwrap_or((key, ""));
        // Docker writes the API's version into some keys.
        let path = match path.split_once('/').unwrap_or((path, "")) {
            ("v1" | "v2", rest) => rest,
            _ => path,
        };
        let (host, port) = split_port(authority);
        let host = match host {
            "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB,
            host => host,
        };
        Self {
            host: host.to_ascii_lowercase(),
            port: port.into(),
            path: path.into(),
        }
    }

    pub(super) fn matches(&self, image: &Reference) -> bool {
        let (host, port) = split_port(&image.host);
        let host = host.to_ascii_lowercase();
        let (wanted, found) = (self.host.split('.'), host.split('.'));
        port == self.port
            && image.repository.starts_with(&self.path)
            && wanted.clone().count() == found.clone().count()
            && wanted.zip(found).all(|(wanted, found)| fits(wanted, found))
    }
}

fn split_port(authority: &str) -> (&str, &str) {
    let parts = authority.rsplit_once(':');
    parts
        .filter(|it| !it.1.contains(']'))
        .unwrap_or((authority, ""))
}

/// Whether `text` is `pattern` with something in place of each `*`.
fn fits(pattern: &str, text: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, end) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let inner = text.strip_prefix(start).and_then(|it| it.strip_suffix(end));
    let pass = |rest, piece| Some(str::split_once(rest, piece)?.1);
    inner
        .and_then(|inner| middle.split('*').try_fold(inner, pass))
        .is_some()
}

impl Auth {
    fn credential(&self) -> Result<Option<Credential>, String> {
        let given = |field: &Option<String>| field.clone().filter(|text| !text.is_empty());
        if let Some(token) = given(&self.registrytoken) {
            return Ok(Some(Credential::RegistryToken(token)));
        }
        if let Some(token) = given(&self.identitytoken) {
            return Ok(Some(Credential::IdentityToken(token)));
        }
        let Some(auth) = given(&self.auth) else {
            let user = self.username.clone().unwrap_or_default();
            return Ok(
                given(&self.password).map(|password| Credential::Password { user, password })
            );
        };
        let auth: String = auth.split_whitespace().collect();
        let decoded = STANDARD_NO_PAD
            .decode(auth.trim_end_matches('='))
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok());
        let (user, password) = decoded
            .as_deref()
            .and_then(|pair| pair.split_once(':'))
            .ok_or("`auth` is not the base64 of user:password")?;
        Ok(Some(Credential::Password {
            user: user.to_owned(),
            password: password.to_owned(),
        }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};

    use super::*;

    /// The keys, among those given, whose credentials an image gets.
    fn chosen(keys: &[&str], image: &str) -> Vec<String> {
        let entry = |key: &&str| (key.to_string(), json!({"username": key, "password": "p"}));
        let auths = Map::from_iter(keys.iter().map(entry));
        let mut keyring = Keyring::default();
        let config = json!({ "auths": auths }).to_string();
        keyring.add_docker_config(config.as_bytes()).unwrap();
        let user = |credential| match credential {
            Credential::Password { user, .. } => user,
            other => panic!("{other:?}"),
        };
        let found = keyring.lookup(&image.parse().unwrap());
        found.into_iter().map(user).collect()
    }

    #[test]
    fn keys_match_as_in_the_kubelet() {
        for (key, image, matches) in [
            ("a.test", "a.test/team/app", true),
            ("https://a.test/v2/", "a.test/team/app", true),
            ("a.test/v1/team", "a.test/team/app", true),
            ("a.test/team/", "a.test/team/app", true),
            ("a.test/team/", "a.test/team-b/app", false),
            ("https://a.test/other", "a.test/team/app", false),
            ("a.test", "a.test:5000/app", false),
            ("a.test:5000", "a.test/app", false),
            ("a.test", "b.a.test/app", false),
            ("*.test", "a.test/app", true),
            ("*.test", "b.a.test/app", false),
            ("*.dkr.ecr.*.test", "1.dkr.ecr.eu.test/app", true),
            ("eu-*-d*r.test", "eu-west-docker.test/app", true),
            ("a*a.test", "a.test/app", false),
            ("[::1]:5000", "[::1]:5000/app", true),
            ("https://index.docker.io/v1/", "nginx", true),
            ("docker.io/acme", "acme/web", true),
            ("docker.io/acme", "nginx", false),
        ] {
            assert_eq!(
                chosen(&[key], image).len(),
                usize::from(matches),
                "{key} {image}"
            );
        }
    }

    #[test]
    fn the_longest_path_comes_first() {
        let keys = [
            "*.test",
            "a.test",
            "a.test/other",
            "a.test/team",
            "a.test/team/app",
        ];
        assert_eq!(
            chosen(&keys, "a.test/team/app"),
            ["a.test/team/app", "a.test/team", "a.test", "*.test"]
        );
    }

    #[test]
    fn a_fault_is_not_quoted_and_costs_one_entry() {
        let mut keyring = Keyring::default();
        let cause = keyring.add_docker_config(br#"{"auths": {"a.test": "secret"}}"#);
        assert_eq!(cause.unwrap_err(), "malformed at line 1, column 29");
        let cause =
            keyring.add_dockercfg(br#"{"a.test": {"auth": "secret"}, "b.test": {"auth": "YTpi"}}"#);
        assert_eq!(
            cause.unwrap_err(),
            "`auth` is not the base64 of user:password"
        );
        assert_eq!(keyring.lookup(&"b.test/app".parse().unwrap()).len(), 1);
    }
}
