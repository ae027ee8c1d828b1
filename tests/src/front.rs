//! A web server before a real registry, for what that registry cannot do or never does.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use crate::http_client;

pub type Answer = Option<Response<Full<Bytes>>>;

/// Gives its `host:port`. What `intercept` leaves unanswered goes to `registry`.
pub async fn front(
    registry: &str,
    intercept: impl Fn(&Request<Bytes>) -> Answer + Send + Sync + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let host = listener.local_addr().unwrap().to_string();
    let shared = Arc::new((
        registry.to_owned(),
        intercept,
        http_client().build().unwrap(),
    ));
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        let shared = shared.clone();
        async move {
            let (registry, intercept, client) = &*shared;
            let (head, body) = request.into_parts();
            let request = Request::from_parts(head, body.collect().await.unwrap().to_bytes());
            if let Some(answer) = intercept(&request) {
                return Ok::<_, Infallible>(answer);
            }
            let url = format!(
                "http://{registry}{}",
                request.uri().path_and_query().unwrap()
            );
            let forwarded = client
                .request(request.method().clone(), url)
                .headers(request.headers().clone());
            let response = forwarded.body(request.into_body()).send().await.unwrap();
            let (head, body) = Response::from(response).into_parts();
            Ok(Response::from_parts(
                head,
                Full::new(body.collect().await.unwrap().to_bytes()),
            ))
        }
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(TokioIo::new(stream), service.clone()),
            );
        }
    });
    host
}

pub fn answer(status: u16, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Answer {
    let with_header = |response: http::response::Builder, (name, value): &(&str, &str)| {
        response.header(*name, *value)
    };
    let response = headers
        .iter()
        .fold(Response::builder().status(status), with_header);
    Some(response.body(Full::new(body.into())).unwrap())
}

pub fn header<'a>(request: &'a Request<Bytes>, name: &str) -> &'a str {
    request
        .headers()
        .get(name)
        .map_or("", |value| value.to_str().unwrap())
}
