//! Answering a registry's Basic or Bearer challenge.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue, WWW_AUTHENTICATE};
use serde::Deserialize;
use url::Url;
use wasmgate_policy::address::host_of;

use crate::credentials::Credential;
use crate::error::{Error, ErrorKind, Result};
use crate::files::MIB;
use crate::net::{self, HostRoute, SILENCE_TIMEOUT, Transport};

/// The shortest life a token may have, and how long changed credentials can go unnoticed.
const GRANT_LIFETIME: Duration = Duration::from_secs(60);
const MAX_GRANTS: usize = 1024;

#[derive(Debug, PartialEq)]
pub(super) enum Challenge {
    Basic,
    Bearer {
        realm: String,
        service: Option<String>,
        scope: Option<String>,
    },
}

/// Recent `Authorization` values, by whose they are, host, repository and action.
#[derive(Default)]
pub(crate) struct Authorizations(Mutex<HashMap<String, (HeaderValue, Instant)>>);

impl Authorizations {
    pub(super) fn get(&self, key: &str) -> Option<HeaderValue> {
        let grants = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (value, since) = grants.get(key)?;
        (since.elapsed() < GRANT_LIFETIME).then(|| value.clone())
    }

    pub(super) fn set(&self, key: &str, value: Option<HeaderValue>) {
        let mut grants = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if grants.len() >= MAX_GRANTS {
            grants.clear();
        }
        match value {
            Some(value) => grants.insert(key.to_owned(), (value, Instant::now())),
            None => grants.remove(key),
        };
    }
}

impl Challenge {
    pub(super) fn of(headers: &HeaderMap) -> Option<Self> {
        let offered = headers
            .get_all(WWW_AUTHENTICATE)
            .iter()
            .filter_map(|value| Self::parse(value.to_str().ok()?));
        offered.min_by_key(|challenge| *challenge == Self::Basic)
    }

    fn parse(header: &str) -> Option<Self> {
        let (scheme, mut rest) = header.split_once(' ').unwrap_or((header, ""));
        if !scheme.eq_ignore_ascii_case("bearer") {
            return scheme.eq_ignore_ascii_case("basic").then_some(Self::Basic);
        }
        let mut parameters = HashMap::new();
        while let Some((name, tail)) = rest.split_once('=') {
            let (value, tail) = match tail.trim_start().strip_prefix('"') {
                Some(quoted) => quoted.split_once('"')?,
                None => tail.split_once(',').unwrap_or((tail, "")),
            };
            let name = name.trim_matches([',', ' ']).to_ascii_lowercase();
            parameters
                .entry(name)
                .or_insert_with(|| value.trim().to_owned());
            rest = tail;
        }
        Some(Self::Bearer {
            realm: parameters.remove("realm")?,
            service: parameters.remove("service"),
            scope: parameters.remove("scope"),
        })
    }

    /// The `Authorization` value to try, if there is any.
    pub(super) async fn answer(
        &self,
        transport: &Transport,
        route: &HostRoute,
        wanted_scope: &str,
        credential: Option<&Credential>,
    ) -> Result<Option<HeaderValue>> {
        let value = match (self, credential) {
            (_, Some(Credential::RegistryToken(token))) => format!("Bearer {token}"),
            (Self::Basic, Some(Credential::Password { user, password })) => {
                format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))
            }
            (Self::Basic, _) => return Ok(None),
            (
                Self::Bearer {
                    realm,
                    service,
                    scope,
                },
                _,
            ) => {
                let mut parameters = vec![("scope", wanted_scope)];
                parameters.extend(
                    scope
                        .as_deref()
                        .filter(|scope| *scope != wanted_scope)
                        .map(|scope| ("scope", scope)),
                );
                parameters.extend(service.as_deref().map(|service| ("service", service)));
                format!(
                    "Bearer {}",
                    token(transport, route, realm, parameters, credential).await?
                )
            }
        };
        let mut value =
            HeaderValue::try_from(value).map_err(|_| refused("the token is malformed"))?;
        value.set_sensitive(true);
        Ok(Some(value))
    }
}

async fn token(
    transport: &Transport,
    registry: &HostRoute,
    realm: &str,
    parameters: Vec<(&str, &str)>,
    credential: Option<&Credential>,
) -> Result<String> {
    #[derive(Deserialize)]
    struct Answer {
        token: Option<String>,
        access_token: Option<String>,
    }

    let mut url = Url::parse(realm)
        .map_err(|_| Error::corrupt("the token service's address is malformed"))?;
    let host = host_of(&url);
    let client = transport.client(registry).await?;
    let request = if let Some(Credential::IdentityToken(token)) = credential {
        let form = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(parameters)
            .extend_pairs([
                ("grant_type", "refresh_token"),
                ("client_id", "wasmgate"),
                ("refresh_token", token),
            ])
            .finish();
        client
            .post(url)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form)
    } else {
        url.query_pairs_mut().extend_pairs(parameters);
        match credential {
            Some(Credential::Password { user, password }) => {
                client.get(url).basic_auth(user, Some(password))
            }
            _ => client.get(url),
        }
    };
    let response = net::successful(transport.send(registry, request, SILENCE_TIMEOUT).await?)
        .await
        .map_err(|error| {
            let kind = if error.is_transient() {
                error.kind()
            } else {
                ErrorKind::NotAuthorised
            };
            Error::new(
                kind,
                format_args!("the token service at {host} answered {}", error.detail()),
            )
            .retrying_after(error.retry_after())
        })?;
    serde_json::from_slice::<Answer>(&net::body(response, MIB, None).await?)
        .ok()
        .and_then(|answer| {
            answer
                .token
                .filter(|token| !token.is_empty())
                .or(answer.access_token)
        })
        .ok_or_else(|| refused("the token service gave no token"))
}

fn refused(detail: &str) -> Error {
    Error::new(ErrorKind::NotAuthorised, detail)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn challenges_are_read_with_or_without_quotes() {
        let bearer = Challenge::parse(
            r#"bearer realm="https://a.test/t?x=1", service=a.test,scope="repository:b:pull,push""#,
        );
        let expected = Challenge::Bearer {
            realm: "https://a.test/t?x=1".into(),
            service: Some("a.test".into()),
            scope: Some("repository:b:pull,push".into()),
        };
        assert_eq!(bearer, Some(expected));
        assert_eq!(
            Challenge::parse(r#"Basic realm="x""#),
            Some(Challenge::Basic)
        );
        assert_eq!(Challenge::parse(r#"Bearer realm="open"#), None);
        assert_eq!(Challenge::parse("Negotiate"), None);
    }
}
