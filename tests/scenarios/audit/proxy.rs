//! Stands between the scanner and the test's API server, to count calls and to refuse some.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;

/// Given `METHOD URI`, the `Status` to answer with in place of the API server.
type Rule = Box<dyn FnMut(&str) -> Option<Value> + Send>;

#[derive(Default)]
struct State {
    calls: Vec<String>,
    rule: Option<Rule>,
}

pub(super) struct Proxy {
    pub kubeconfig: PathBuf,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    /// It runs until the test's runtime ends.
    pub(super) async fn start(upstream: kube::Client, folder: &Path) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = json!({
            "current-context": "proxy",
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        });
        let proxy = Self {
            kubeconfig: folder.join("proxy.kubeconfig"),
            state: Arc::default(),
        };
        std::fs::write(&proxy.kubeconfig, config.to_string()).unwrap();
        let state = proxy.state.clone();
        tokio::spawn(async move {
            while let Ok((connection, _)) = listener.accept().await {
                let (upstream, state) = (upstream.clone(), state.clone());
                let service = hyper::service::service_fn(move |request| {
                    answer(upstream.clone(), state.clone(), request)
                });
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(connection), service),
                );
            }
        });
        proxy
    }

    /// Replaces the rule, and forgets the calls so far.
    pub(super) fn refuse(&self, rule: impl FnMut(&str) -> Option<Value> + Send + 'static) {
        *self.state.lock().unwrap() = State {
            calls: Vec::new(),
            rule: Some(Box::new(rule)),
        };
    }

    pub(super) fn calls_with(&self, part: &str) -> usize {
        self.state
            .lock()
            .unwrap()
            .calls
            .iter()
            .filter(|call| call.contains(part))
            .count()
    }
}

async fn answer(
    upstream: kube::Client,
    state: Arc<Mutex<State>>,
    request: Request<Incoming>,
) -> anyhow::Result<Response<Full<Bytes>>> {
    let call = format!("{} {}", request.method(), request.uri());
    let refusal = {
        let mut state = state.lock().unwrap();
        state.calls.push(call.clone());
        state.rule.as_mut().and_then(|rule| rule(&call))
    };
    if let Some(status) = refusal {
        let code: u16 = serde_json::from_value(status["code"].clone())?;
        return Ok(Response::builder()
            .status(code)
            .body(status.to_string().into())?);
    }
    let (mut head, body) = request.into_parts();
    head.headers.remove("host");
    let request = Request::from_parts(head, body.collect().await?.to_bytes().into());
    let (head, body) = upstream.send(request).await?.into_parts();
    Ok(Response::builder()
        .status(head.status)
        .body(body.collect().await?.to_bytes().into())?)
}
