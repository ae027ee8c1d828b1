//! The OCI distribution protocol.
//!
//! Spoken directly because image names come from whoever can create a Pod: every body, wait and
//! cache here has a bound, and credentials can change while we run.

mod auth;
mod index;
pub(crate) mod manifest;
mod push;
mod throttle;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderValue, LINK};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use url::Url;
use wasmgate_policy::address::Reference;

pub(crate) use self::auth::Authorizations;
use self::auth::Challenge;
use self::manifest::{ACCEPTED, Descriptor, Manifest};
pub(crate) use self::throttle::Throttles;
use crate::credentials::{Credential, Credentials, Found, Keyring};
use crate::digest;
use crate::error::{Error, ErrorKind, Result};
use crate::files::MIB;
use crate::net::{self, HostRoute, SILENCE_TIMEOUT, Transport, retry};
use crate::progress::Download;

const MAX_MANIFEST_BYTES: u64 = 4 * MIB;
const MAX_REFERRER_PAGES: usize = 10;

/// One repository of one registry.
pub(crate) struct Repository<'a> {
    pub(crate) reference: &'a Reference,
    pub(crate) transport: Arc<Transport>,
    pub(crate) grants: &'a Authorizations,
    pub(crate) throttles: &'a Throttles,
    pub(crate) credentials: &'a Credentials,
    /// A Pod's own credentials, and the name that keeps what they obtain apart from others'.
    pub(crate) lent: Option<&'a (Keyring, String)>,
    /// `pull` or `pull,push`.
    pub(crate) actions: &'static str,
}

/// A request, kept as data so that it can be sent again after a challenge.
struct ApiCall<'a> {
    method: Method,
    /// Relative to `/v2/<repository>/`, or absolute where the registry gave the address.
    target: &'a str,
    patience: Duration,
    /// Artifactory answers 403 for what is not there, so that says nothing about the credentials.
    may_be_absent: bool,
    finish: &'a (dyn Fn(RequestBuilder) -> RequestBuilder + Sync),
}

impl<'a> ApiCall<'a> {
    fn new(method: Method, target: &'a str) -> Self {
        Self {
            method,
            target,
            patience: SILENCE_TIMEOUT,
            may_be_absent: false,
            finish: &|request| request,
        }
    }

    fn for_manifest(method: Method, target: &'a str) -> Self {
        Self {
            finish: &|request| request.header(ACCEPT, ACCEPTED),
            ..Self::new(method, target)
        }
    }
}

impl Repository<'_> {
    /// `version` is a tag, or a digest that the answer is checked against.
    pub(crate) async fn manifest(&self, version: &str) -> Result<Manifest> {
        self.manifest_within(version, MAX_MANIFEST_BYTES, false)
            .await
    }

    /// The manifest under a tag that most images do not have.
    pub(crate) async fn optional_manifest(&self, tag: &str) -> Result<Manifest> {
        self.manifest_within(tag, MAX_MANIFEST_BYTES, true).await
    }

    async fn manifest_within(
        &self,
        version: &str,
        limit: u64,
        may_be_absent: bool,
    ) -> Result<Manifest> {
        let by_digest = version.contains(':');
        if by_digest {
            digest::validate(version)?;
        }
        let target = format!("manifests/{version}");
        let call = ApiCall {
            may_be_absent,
            ..ApiCall::for_manifest(Method::GET, &target)
        };
        let bytes = self.download(&call, limit, None).await?;
        let mut manifest = Manifest::parse(bytes)?;
        if by_digest {
            digest::check(version, &manifest.bytes)?;
            version.clone_into(&mut manifest.digest);
        }
        Ok(manifest)
    }

    /// The manifest that a descriptor points to.
    pub(crate) async fn child(&self, entry: &Descriptor) -> Result<Manifest> {
        digest::validate(&entry.digest)?;
        let limit = entry.size.unwrap_or(u64::MAX).min(MAX_MANIFEST_BYTES);
        self.manifest_within(&entry.digest, limit, false).await
    }

    /// Asks with HEAD, which does not count against Docker Hub's pull limit.
    pub(crate) async fn manifest_digest(&self) -> Result<String> {
        let version = self.reference.version();
        let target = format!("manifests/{version}");
        let call = ApiCall::for_manifest(Method::HEAD, &target);
        let announced = match retry(|| self.call(&call)).await {
            Ok(response) => self.reference.digest.clone().or_else(|| {
                let header = response
                    .headers()
                    .get("docker-content-digest")?
                    .to_str()
                    .ok()?;
                digest::validate(header).is_ok().then(|| header.to_owned())
            }),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::Unreachable | ErrorKind::NotAuthorised
                ) =>
            {
                return Err(error);
            }
            Err(_) => None,
        };
        match announced {
            Some(digest) => Ok(digest),
            None => Ok(self.manifest(version).await?.digest),
        }
    }

    pub(crate) async fn blob(
        &self,
        digest: &str,
        limit: u64,
        download: Option<&Download<'_>>,
    ) -> Result<Bytes> {
        digest::validate(digest)?;
        let target = format!("blobs/{digest}");
        let bytes = self
            .download(&ApiCall::new(Method::GET, &target), limit, download)
            .await?;
        digest::check(digest, &bytes)?;
        Ok(bytes)
    }

    /// What the referrers API lists for a digest, and why the list is incomplete if it is.
    pub(crate) async fn referrers(&self, digest: &str) -> (Vec<Descriptor>, Option<Error>) {
        let mut entries = Vec::new();
        let mut target = format!("referrers/{digest}");
        for number in 0..MAX_REFERRER_PAGES {
            let page = retry(|| async {
                let call = ApiCall {
                    may_be_absent: true,
                    ..ApiCall::new(Method::GET, &target)
                };
                let response = match self.call(&call).await {
                    // Registries without the API refuse it in many ways, 401 and 403 among them.
                    Err(error) if number == 0 && !error.is_transient() => {
                        return Ok((Vec::new(), None));
                    }
                    outcome => outcome?,
                };
                let next = next_page(&response);
                let index = Manifest::parse(net::body(response, MAX_MANIFEST_BYTES, None).await?)?;
                Ok((index.entries, next))
            });
            let (listed, next) = match page.await {
                Ok(page) => page,
                Err(error) => {
                    let detail = format_args!("cannot list the referrers: {}", error.detail());
                    return (entries, Some(Error::new(error.kind(), detail)));
                }
            };
            entries.extend(listed);
            let Some(next) = next else {
                return (entries, None);
            };
            target = next.into();
        }
        (
            entries,
            Some(Error::invalid(format_args!(
                "only {MAX_REFERRER_PAGES} pages of referrers are read"
            ))),
        )
    }

    async fn download(
        &self,
        call: &ApiCall<'_>,
        limit: u64,
        download: Option<&Download<'_>>,
    ) -> Result<Bytes> {
        retry(|| async { net::body(self.call(call).await?, limit, download).await }).await
    }

    /// What the registry said, while the wait that it asked for lasts.
    pub(crate) fn throttle(&self) -> Option<Error> {
        self.throttles.get(&self.account())
    }

    /// Whose credentials, and which host.
    fn account(&self) -> String {
        format!(
            "{} {}",
            self.lent.map_or("", |it| &it.1),
            self.reference.host
        )
    }

    /// Sends a request, unless the registry has asked us to wait. Anything but success is an error.
    async fn call(&self, call: &ApiCall<'_>) -> Result<Response> {
        if let Some(error) = self.throttle() {
            return Err(error);
        }
        let outcome = self.call_with_credentials(call).await;
        outcome.inspect_err(|error| self.throttles.note(self.account(), error))
    }

    async fn call_with_credentials(&self, call: &ApiCall<'_>) -> Result<Response> {
        let scope = format!("repository:{}:{}", self.reference.repository, self.actions);
        let key = format!("{} {scope}", self.account());
        let grant = self.grants.get(&key);
        let mut response = self.send(call, grant.as_ref()).await?;
        if response.status() == StatusCode::FORBIDDEN && grant.is_some() && !call.may_be_absent {
            // The credentials may have been replaced, and only an anonymous call draws a challenge.
            self.grants.set(&key, None);
            response = self.send(call, None).await?;
        }
        // A challenge from where we were redirected to must not obtain this host's credentials.
        let challenged =
            response.status() == StatusCode::UNAUTHORIZED && self.is_own(response.url());
        let Some(challenge) = Challenge::of(response.headers()).filter(|_| challenged) else {
            return net::successful(response).await;
        };
        let found = (self.credentials)
            .find(self.lent.map(|it| &it.0), self.reference)
            .await;
        let candidates = match found.credentials.is_empty() {
            true => vec![None],
            false => found
                .credentials
                .iter()
                .map(Some)
                .collect::<Vec<Option<&Credential>>>(),
        };
        let mut refusals = Vec::new();
        for credential in &candidates {
            let answered = async {
                let grant = challenge
                    .answer(&self.transport, self.route(), &scope, *credential)
                    .await?;
                let Some(grant) = grant else {
                    return Err(Error::new(
                        ErrorKind::NotAuthorised,
                        "HTTP 401 Unauthorized",
                    ));
                };
                let response = self.send(call, Some(&grant)).await?;
                // Some registries answer 404 to credentials that are another team's.
                let status = response.status();
                if status.is_success() || (status == StatusCode::NOT_FOUND && candidates.len() == 1)
                {
                    self.grants.set(&key, Some(grant));
                }
                net::successful(response).await
            };
            match answered.await {
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotAuthorised | ErrorKind::NotFound) =>
                {
                    refusals.push(error)
                }
                outcome => return outcome,
            }
        }
        // Credentials that got as far as "not there" say more than those that were refused.
        refusals.sort_by_key(|it| (it.kind() != ErrorKind::NotFound, !it.is_forbidden()));
        Err(self.explained(refusals.swap_remove(0), &found))
    }

    fn explained(&self, refusal: Error, found: &Found) -> Error {
        if refusal.kind() != ErrorKind::NotAuthorised {
            return refusal;
        }
        let Reference {
            host, repository, ..
        } = self.reference;
        let lack = (found.credentials.is_empty())
            .then(|| format!("there are no credentials for {host}/{repository}"));
        lack.iter()
            .chain(&found.failures)
            .fold(refusal, Error::noting)
    }

    async fn send(&self, call: &ApiCall<'_>, grant: Option<&HeaderValue>) -> Result<Response> {
        let route = self.route();
        let client = self.transport.client(route).await?;
        let mut outcome = Err(Error::invalid("no scheme to try"));
        for scheme in route.schemes() {
            let url = self
                .base(scheme)?
                .join(call.target)
                .map_err(Error::corrupt)?;
            let grant = grant.filter(|_| self.is_own(&url));
            let mut request = (call.finish)(client.request(call.method.clone(), url));
            if let Some(grant) = grant {
                request = request.header(AUTHORIZATION, grant);
            }
            outcome = self.transport.send(route, request, call.patience).await;
            if let Ok(response) = &outcome {
                // A port that has since moved to TLS answers plain HTTP with 400.
                route.remember(if response.status() == StatusCode::BAD_REQUEST {
                    "https"
                } else {
                    scheme
                });
                break;
            }
        }
        outcome
    }

    fn route(&self) -> &HostRoute {
        self.transport.route(&self.reference.host)
    }

    fn base(&self, scheme: &str) -> Result<Url> {
        let (host, repository) = (self.reference.api_host(), &self.reference.repository);
        Url::parse(&format!("{scheme}://{host}/v2/{repository}/")).map_err(Error::invalid)
    }

    fn is_own(&self, url: &Url) -> bool {
        self.base(url.scheme())
            .is_ok_and(|base| base.origin() == url.origin())
    }
}

fn next_page(response: &Response) -> Option<Url> {
    let links = response.headers().get(LINK)?.to_str().ok()?;
    let (target, _) = links
        .split('<')
        .filter_map(|link| link.split_once('>'))
        .find(|(_, about)| about.contains("next"))?;
    response
        .url()
        .join(target)
        .ok()
        .filter(|next| next.origin() == response.url().origin())
}
