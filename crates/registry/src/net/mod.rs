//! HTTP under the rules of the sources file, with bounded waits and bodies.

mod sources;
mod tls;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use reqwest::header::{AUTHORIZATION, LOCATION, RETRY_AFTER};
use reqwest::{Method, NoProxy, Proxy, RequestBuilder, Response, StatusCode};
use tokio::sync::OnceCell;
use tokio::time::timeout;
use wasmgate_kubernetes::text::with_causes;
use wasmgate_policy::address::host_of;

pub(crate) use self::sources::Sources;
use crate::error::{Error, ErrorKind, Result};
use crate::files::{blocking, too_large};
use crate::progress::Download;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest silence before or within an answer.
pub(crate) const SILENCE_TIMEOUT: Duration = Duration::from_secs(20);
pub(crate) const TRANSFER_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// Short, so that a registry that is down is reported within a policy's deadline.
const BACK_OFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_factor(3.0)
    .with_max_times(2);
/// A registry that asks for a longer wait is given up on.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(20);
const MAX_REDIRECTS: usize = 10;
const MAX_ERROR_BYTES: u64 = 16 * 1024;

/// One HTTP client for each host that the sources file mentions, and one for all others.
pub(crate) struct Transport {
    sources: Sources,
    mentioned: HashMap<String, HostRoute>,
    default: HostRoute,
}

#[derive(Default)]
pub(crate) struct HostRoute {
    pub(crate) insecure: bool,
    authorities: Vec<Vec<u8>>,
    /// Built on first use: loading the system's roots would slow every start.
    client: OnceCell<reqwest::Client>,
    answered_in_plain_http: AtomicBool,
}

impl Transport {
    pub(crate) fn new(sources: Sources) -> Self {
        let hosts = sources.insecure.iter().chain(sources.authorities.keys());
        let route = |host: &String| HostRoute {
            insecure: sources.insecure.contains(host),
            authorities: sources.authorities.get(host).cloned().unwrap_or_default(),
            ..HostRoute::default()
        };
        let mentioned = hosts.map(|host| (host.clone(), route(host))).collect();
        Self {
            sources,
            mentioned,
            default: HostRoute::default(),
        }
    }

    pub(crate) fn sources(&self) -> &Sources {
        &self.sources
    }

    pub(crate) fn route(&self, host: &str) -> &HostRoute {
        self.mentioned.get(host).unwrap_or(&self.default)
    }

    /// Follows redirects itself, so that credentials stay with the first origin and each hop obeys
    /// its own entry in the sources file. A host without one is treated as `home` is.
    pub(crate) async fn send(
        &self,
        home: &HostRoute,
        request: RequestBuilder,
        patience: Duration,
    ) -> Result<Response> {
        let mut request = request.build().map_err(failed)?;
        let origin = request.url().origin();
        for _ in 0..=MAX_REDIRECTS {
            let route = self.mentioned.get(&host_of(request.url())).unwrap_or(home);
            let again = request.try_clone();
            let sent = timeout(patience, self.client(route).await?.execute(request)).await;
            let response = sent.map_err(|_| silent(patience))?.map_err(failed)?;
            let location = response
                .headers()
                .get(LOCATION)
                .filter(|_| response.status().is_redirection());
            let target =
                location.and_then(|location| response.url().join(location.to_str().ok()?).ok());
            let (Some(mut next), Some(target)) = (again, target) else {
                return Ok(response);
            };
            if target.origin() != origin {
                // Its body may be a refresh token.
                if next.method() == Method::POST {
                    return Ok(response);
                }
                next.headers_mut().remove(AUTHORIZATION);
            }
            *next.url_mut() = target;
            request = next;
        }
        Err(Error::corrupt(format_args!(
            "more than {MAX_REDIRECTS} redirects"
        )))
    }

    pub(crate) async fn client<'a>(&self, route: &'a HostRoute) -> Result<&'a reqwest::Client> {
        let build = || {
            let (insecure, authorities) = (route.insecure, route.authorities.clone());
            let proxies = self.sources.proxies.clone();
            blocking(move || build_client(insecure, &authorities, &proxies))
        };
        route.client.get_or_try_init(build).await
    }
}

impl HostRoute {
    /// The schemes to try, starting with the one that last worked.
    pub(crate) fn schemes(&self) -> &'static [&'static str] {
        match (
            self.insecure,
            self.answered_in_plain_http.load(Ordering::Relaxed),
        ) {
            (false, _) => &["https"],
            (true, false) => &["https", "http"],
            (true, true) => &["http", "https"],
        }
    }

    pub(crate) fn remember(&self, scheme: &str) {
        self.answered_in_plain_http
            .store(scheme == "http", Ordering::Relaxed);
    }
}

fn build_client(
    insecure: bool,
    authorities: &[Vec<u8>],
    proxies: &sources::Proxies,
) -> Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("wasmgate/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(TRANSFER_TIMEOUT)
        .redirect(reqwest::redirect::Policy::none())
        .https_only(!insecure)
        .no_proxy();
    let http = (proxies.http_proxy.as_ref()).map(|url| ("http_proxy", Proxy::http(url)));
    let https = (proxies.https_proxy.as_ref()).map(|url| ("https_proxy", Proxy::https(url)));
    for (name, proxy) in http.into_iter().chain(https) {
        // The address may hold a password, so it is not repeated.
        let proxy = proxy.map_err(|_| Error::invalid(format_args!("{name} is not a URL")))?;
        builder = builder
            .proxy(proxy.no_proxy(proxies.no_proxy.as_deref().and_then(NoProxy::from_string)));
    }
    let builder = match insecure {
        true => builder.tls_danger_accept_invalid_certs(true),
        false => builder.tls_backend_preconfigured(tls::config(authorities)?),
    };
    builder
        .build()
        .map_err(|cause| Error::invalid(format_args!("cannot set up TLS: {}", with_causes(&cause))))
}

/// Repeats an attempt, with back-off, while the other side is unreachable.
pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    attempt
        .retry(BACK_OFF)
        .when(|error| error.kind() == ErrorKind::Unreachable)
        .adjust(|error, delay| {
            let asked = error.retry_after().unwrap_or_default();
            delay
                .filter(|_| asked <= MAX_RETRY_AFTER)
                .map(|delay| delay.max(asked))
        })
        .notify(|error, _| tracing::debug!(%error, "trying again"))
        .await
}

/// Turns any status but success into an error that quotes the registry's explanation.
pub(crate) async fn successful(response: Response) -> Result<Response> {
    let status = response.status();
    let kind = match status {
        _ if status.is_success() => return Ok(response),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => ErrorKind::NotAuthorised,
        StatusCode::NOT_FOUND => ErrorKind::NotFound,
        StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => ErrorKind::Unreachable,
        _ if status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED => {
            ErrorKind::Unreachable
        }
        _ => ErrorKind::Invalid,
    };
    let wait = response
        .headers()
        .get(RETRY_AFTER)
        .filter(|_| kind == ErrorKind::Unreachable);
    let wait = wait.and_then(|value| retry_after(value.to_str().ok()?, jiff::Timestamp::now()));
    let body = body(response, MAX_ERROR_BYTES, None)
        .await
        .unwrap_or_default();
    let body: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    let said = body["errors"][0]["message"]
        .as_str()
        .map(|it| format!(" ({it})"));
    let asked = wait.map(|it| format!(", and it asks us to wait {} s", it.as_secs()));
    let detail = format!(
        "HTTP {status}{}{}",
        said.unwrap_or_default(),
        asked.unwrap_or_default()
    );
    Err(Error::new(kind, detail)
        .forbidden(status == StatusCode::FORBIDDEN)
        .retrying_after(wait))
}

/// The header holds seconds or a date.
fn retry_after(value: &str, now: jiff::Timestamp) -> Option<Duration> {
    let until = || {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value);
        date.ok()?.duration_since(now).try_into().ok()
    };
    value
        .trim()
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(until)
}

pub(crate) async fn body(
    mut response: Response,
    limit: u64,
    download: Option<&Download<'_>>,
) -> Result<Bytes> {
    let announced = response.content_length().unwrap_or(0);
    if announced > limit {
        return Err(too_large(limit));
    }
    let mut bytes = Vec::with_capacity(announced as usize);
    loop {
        if let Some(download) = download {
            download.expect(announced.max(bytes.len() as u64)).await;
        }
        let next = timeout(SILENCE_TIMEOUT, response.chunk()).await;
        let Some(chunk) = next.map_err(|_| silent(SILENCE_TIMEOUT))?.map_err(failed)? else {
            return Ok(bytes.into());
        };
        if (bytes.len() + chunk.len()) as u64 > limit {
            return Err(too_large(limit));
        }
        bytes.extend_from_slice(&chunk);
        if let Some(transfer) = download.and_then(|download| download.transfer.as_ref()) {
            transfer.reached(bytes.len() as u64);
        }
    }
}

fn silent(patience: Duration) -> Error {
    Error::new(
        ErrorKind::Unreachable,
        format_args!("no answer for {} s", patience.as_secs()),
    )
}

fn failed(cause: reqwest::Error) -> Error {
    if cause.is_builder() {
        let cause = with_causes(&cause.without_url());
        return Error::invalid(format_args!(
            "{cause} (plain HTTP needs the host in insecure_sources)"
        ));
    }
    // Redirects lead to signed URLs, which are credentials.
    let cause = with_causes(&cause.without_url());
    let hint = if cause.contains("invalid peer certificate") {
        " (name the host's CA in source_authorities)"
    } else if cause.contains("corrupt message") {
        " (plain HTTP needs the host in insecure_sources)"
    } else {
        ""
    };
    Error::new(ErrorKind::Unreachable, format_args!("{cause}{hint}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let seconds = |value| {
            retry_after(value, "2030-01-01T00:00:00Z".parse().unwrap()).map(|it| it.as_secs())
        };
        assert_eq!(seconds("3"), Some(3));
        assert_eq!(seconds("Tue, 01 Jan 2030 00:01:00 GMT"), Some(60));
        assert_eq!(seconds("Mon, 31 Dec 2029 00:00:00 GMT"), None);
        assert_eq!(seconds("-1"), None);
    }
}
