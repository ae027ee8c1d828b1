//! Puts one request to all the members of a set.

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use wasmgate_kubernetes::review::{AdmissionResponse, Request};
use wasmgate_runtime::Thread;

use super::evaluate::{Endpoint, Question};
use super::reply::Refusal;
use crate::App;
use crate::live::Route;

/// How long a set's members may keep a serving thread from other requests.
const LONGEST_STRETCH: Duration = Duration::from_millis(1);
/// Waking a thread for fewer members than this gains nothing.
const SMALLEST_PART: usize = 4;
const MOST_PARTS: usize = 4;

/// Their responses, in order. Threads that are idle take a part of a large set.
pub(super) async fn ask(
    app: &Arc<App>,
    request: &Arc<Request>,
    routes: &[Arc<Route>],
    is_second_look: bool,
    deadline: Option<Instant>,
) -> Result<Vec<AdmissionResponse>, Refusal> {
    let ask_part = |routes: &[Arc<Route>]| {
        let (app, request, routes) = (app.clone(), request.clone(), routes.to_vec());
        async move {
            let question = Question {
                is_second_look,
                ..Question::new(&app, &request, Endpoint::Set, deadline)
            };
            ask_in_turn(question, &routes).await
        }
    };
    let count = (1 + app.runtime.spare_threads()).min(routes.len() / SMALLEST_PART);
    let size = routes.len().div_ceil(count.clamp(1, MOST_PARTS));
    let (own, rest) = routes.split_at(size);
    let others = rest
        .chunks(size.max(1))
        .map(|part| app.runtime.beside(ask_part(part)));
    let others = Vec::from_iter(others);
    let mut responses = ask_part(own).await;
    for part in others {
        responses.extend(part.await.ok_or_else(Refusal::lost)?);
    }
    Ok(responses)
}

/// Quick members finish one after another right here. Slow ones run side by side, and once one has
/// kept this thread, the rest begin on the slow lane.
async fn ask_in_turn(mut question: Question<'_>, routes: &[Arc<Route>]) -> Vec<AdmissionResponse> {
    let (mut responses, mut slow) = (Vec::with_capacity(routes.len()), Vec::new());
    let mut since = Instant::now();
    for route in routes {
        let mut member = Box::pin(question.respond(route.clone()));
        match futures::poll!(&mut member) {
            Poll::Ready(response) => responses.push(response),
            Poll::Pending => {
                slow.push((responses.len(), member));
                responses.push(AdmissionResponse::default());
            }
        }
        if since.elapsed() > LONGEST_STRETCH {
            if !slow.is_empty() {
                question.thread = Thread::Slow;
            }
            tokio::task::yield_now().await;
            since = Instant::now();
        }
    }
    if !slow.is_empty() {
        // A member that has stepped aside must not go on before the request has moved.
        tokio::task::yield_now().await;
        let (places, members): (Vec<_>, Vec<_>) = slow.into_iter().unzip();
        for (place, response) in places
            .into_iter()
            .zip(futures::future::join_all(members).await)
        {
            responses[place] = response;
        }
    }
    responses
}
