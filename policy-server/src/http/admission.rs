//! The routes that give one response for one request.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::Serialize;
use wasmgate_cel::Document;
use wasmgate_kubernetes::review::{AdmissionResponse, Request, RequestError};
use wasmgate_policy::verdict;
use wasmgate_runtime::step_aside;

use super::evaluate::{Endpoint, Question};
use super::members;
use super::reply::{self, Refusal, Reply};
use super::routes::in_background;
use crate::App;
use crate::live::{Members, Route};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Review {
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    api_version: Option<&'static str>,
    response: AdmissionResponse,
}

pub(super) async fn policy(
    app: Arc<App>,
    endpoint: Endpoint,
    route: Result<Arc<Route>, Refusal>,
    body: Bytes,
    deadline: Option<Instant>,
) -> Result<Reply, Refusal> {
    let request = Arc::new(match endpoint {
        Endpoint::Raw => Request::from_raw_review(&body)?,
        _ => Request::from_review(&body)?,
    });
    drop(body);
    let route = route?;
    let response = if endpoint.is_audit() {
        let theirs = app.clone();
        let respond = async move {
            let question = Question::new(&theirs, &request, endpoint, deadline);
            question.respond(route).await
        };
        in_background(&app, Box::pin(respond)).await?
    } else {
        let question = Question::new(&app, &request, endpoint, deadline);
        question.respond(route).await
    };
    Ok(review(response, endpoint))
}

pub(super) async fn set(
    app: Arc<App>,
    members: Result<Arc<Members>, Refusal>,
    body: Bytes,
    deadline: Option<Instant>,
) -> Result<Reply, Refusal> {
    let request = Arc::new(Request::from_review(&body)?);
    drop(body);
    let Members { routes, set, .. } = &*members?;
    let routes = &*reached(routes, &request).await;
    let responses = members::ask(&app, &request, routes, set.mutating, deadline).await?;
    let messages = responses.iter().filter_map(AdmissionResponse::message);
    step_aside(messages.map(str::len).sum()).await;
    let each = routes
        .iter()
        .zip(responses)
        .map(|(route, it)| (&*route.id, &route.enforcement, it));
    Ok(review(verdict::combine(request.uid(), each), Endpoint::Set))
}

/// Each member of a mutating set sees the object as the one before leaves it. A refusal ends it.
pub(super) async fn chain(
    app: Arc<App>,
    members: Result<Arc<Members>, Refusal>,
    body: Bytes,
    deadline: Option<Instant>,
) -> Result<Reply, Refusal> {
    let mut request = Arc::new(Request::from_review(&body)?);
    drop(body);
    let (members, mut responses, mut changed) = (members?, Vec::new(), None::<String>);
    for route in &members.routes {
        if let Some(object) = changed.take() {
            step_aside(request.json().len()).await;
            request = Arc::new(request.with_object(&object).ok_or(RequestError::TooDeep)?);
        }
        if reached(std::slice::from_ref(route), &request)
            .await
            .is_empty()
        {
            continue;
        }
        let question = Question::new(&app, &request, Endpoint::Validate, deadline);
        let (response, object) = question.respond_with_object(route.clone()).await;
        let is_allowed = response.allowed;
        responses.push((&*route.id, &route.enforcement, response));
        changed = object;
        if !is_allowed {
            break;
        }
    }
    let response = match responses.pop() {
        Some((.., only)) if members.routes.len() == 1 => only,
        last => verdict::combine(request.uid(), responses.into_iter().chain(last)),
    };
    Ok(review(response, Endpoint::Validate))
}

/// The members that see the request. Their hook may cover more than each of them does.
async fn reached<'a>(routes: &'a [Arc<Route>], request: &Request) -> Cow<'a, [Arc<Route>]> {
    if routes.iter().all(|route| route.remainder.is_none()) {
        return routes.into();
    }
    if routes
        .iter()
        .flat_map(|route| &route.remainder)
        .any(|it| it.has_conditions())
    {
        step_aside(request.json().len()).await;
    }
    let document = Document::new(request.json());
    let sees_it = |route: &&Arc<Route>| {
        route
            .remainder
            .iter()
            .all(|it| it.covers(request, &document))
    };
    routes.iter().filter(sees_it).cloned().collect()
}

pub(super) fn probe(body: &[u8]) -> Result<Reply, Refusal> {
    let denial = Ok(verdict::Answer::deny(wasmgate_policy::probe::ANSWER));
    let response = verdict::unenforced(Request::from_review(body)?.uid(), denial);
    Ok(review(response, Endpoint::Validate))
}

fn review(response: AdmissionResponse, endpoint: Endpoint) -> Reply {
    let typed = endpoint != Endpoint::Raw;
    reply::json(&Review {
        kind: typed.then_some("AdmissionReview"),
        api_version: typed.then_some("admission.k8s.io/v1"),
        response: match typed {
            true => response.deliverable(),
            false => response,
        },
    })
}

/// Just before the API server stops waiting, going by the `timeout` that it adds to the URL.
pub(super) fn deadline(query: Option<&str>) -> Option<Instant> {
    budget(query?).map(|budget| Instant::now() + budget)
}

fn budget(query: &str) -> Option<Duration> {
    let text = query
        .split('&')
        .find_map(|pair| pair.strip_prefix("timeout="))?;
    let seconds = match text.strip_suffix("ms") {
        Some(milliseconds) => milliseconds.parse::<f64>().ok()? / 1000.0,
        None => text.strip_suffix('s')?.parse().ok()?,
    };
    let timeout = Duration::try_from_secs_f64(seconds)
        .ok()
        .filter(|t| !t.is_zero() && t.as_secs() < 3600)?;
    Some(timeout - (timeout / 8).min(Duration::from_millis(500)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_is_just_under_the_callers_timeout() {
        assert_eq!(budget("timeout=10s"), Some(Duration::from_millis(9500)));
        assert_eq!(
            budget("a=b&timeout=800ms"),
            Some(Duration::from_millis(700))
        );
        for ignored in [
            "",
            "timeout=",
            "timeout=0s",
            "timeout=-1s",
            "timeout=NaNs",
            "timeout=1e99s",
        ] {
            assert_eq!(budget(ignored), None, "{ignored}");
        }
    }
}
