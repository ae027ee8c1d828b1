//! The load: kept-alive HTTP/1.1 over TLS, as an API server calls a Service.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::future::try_join_all;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use tokio_rustls::TlsConnector;

use crate::Bench;
use crate::measured::MeasuredServer;
use crate::report::{Rounds, quantile};

pub(crate) const CONNECTIONS: usize = 8;

/// One request, the paths that it goes to in turn, and the answer that it must get at each.
pub(crate) struct Target {
    connector: TlsConnector,
    port: u16,
    body: Bytes,
    paths: Vec<(http::Uri, Bytes)>,
    sent: AtomicUsize,
}

pub(crate) struct Connection<'a>(SendRequest<Full<Bytes>>, &'a Target);

/// Several rounds of one closed-loop measurement. Times are in microseconds.
#[derive(Default)]
pub(crate) struct Cost {
    pub(crate) cpu: Rounds,
    /// The percentage of that which is spent in the kernel.
    pub(crate) kernel: Rounds,
    pub(crate) rate: Rounds,
    pub(crate) p50: Rounds,
    pub(crate) p99: Rounds,
}

impl Target {
    pub(crate) async fn new(bench: &Bench, port: u16, path: &str, body: Bytes) -> Result<Self> {
        Self::in_turn(bench, port, &[path.to_owned()], body).await
    }

    pub(crate) async fn in_turn(
        bench: &Bench,
        port: u16,
        paths: &[String],
        body: Bytes,
    ) -> Result<Self> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(
            bench.pki.ca_pem().as_bytes(),
        )?)?;
        let builder = rustls::ClientConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        );
        let config = builder
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let mut target = Self {
            connector: Arc::new(config).into(),
            port,
            body,
            paths: Vec::new(),
            sent: AtomicUsize::new(0),
        };
        let (mut connection, mut answered) = (target.connect().await?, Vec::new());
        for path in paths {
            let path = path.parse()?;
            let expected = connection.send(&path).await?;
            let answer: Value = serde_json::from_slice(&expected)?;
            ensure!(
                answer["response"]["status"]["code"] != 500,
                "{path} gives no verdict: {answer}"
            );
            answered.push((path, expected));
        }
        target.paths = answered;
        Ok(target)
    }

    pub(crate) fn answer(&self) -> Result<Value> {
        Ok(serde_json::from_slice(&self.paths[0].1)?)
    }

    pub(crate) async fn connect(&self) -> Result<Connection<'_>> {
        let stream = tokio::net::TcpStream::connect(("127.0.0.1", self.port)).await?;
        stream.set_nodelay(true)?;
        let stream = self
            .connector
            .connect("localhost".try_into()?, stream)
            .await?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Connection(sender, self))
    }
}

impl Connection<'_> {
    pub(crate) async fn call(&mut self) -> Result<()> {
        let Target { paths, sent, .. } = self.1;
        let (path, expected) = &paths[sent.fetch_add(1, Ordering::Relaxed) % paths.len()];
        let answer = self.send(path).await?;
        ensure!(
            answer == expected,
            "{path} changed its answer to {answer:?}"
        );
        Ok(())
    }

    async fn send(&mut self, path: &http::Uri) -> Result<Bytes> {
        let request = http::Request::post(path)
            .header("host", "localhost")
            .header("content-type", "application/json");
        self.0.ready().await?;
        let (head, body) = self
            .0
            .send_request(request.body(Full::new(self.1.body.clone()))?)
            .await?
            .into_parts();
        let body = body.collect().await?.to_bytes();
        ensure!(
            head.status.is_success(),
            "{path} answered {}: {body:?}",
            head.status
        );
        Ok(body)
    }
}

impl Cost {
    /// Adds a round in which each connection sends its next request as soon as it has an answer.
    pub(crate) async fn measure(
        &mut self,
        period: Duration,
        server: &MeasuredServer,
        target: &Target,
    ) -> Result<()> {
        let mut connections = try_join_all((0..CONNECTIONS).map(|_| target.connect())).await?;
        closed_loop(&mut connections, period / 5).await?;
        let (cpu_before, began) = (server.cpu()?, Instant::now());
        let latencies = closed_loop(&mut connections, period).await?;
        let calls = latencies.len() as f64;
        self.rate.0.push(calls / began.elapsed().as_secs_f64());
        let cpu_after = server.cpu()?;
        let [user, kernel] = [0, 1].map(|part| micros(cpu_after[part] - cpu_before[part]));
        self.cpu.0.push((user + kernel) / calls);
        self.kernel.0.push(100.0 * kernel / (user + kernel));
        self.p50.0.push(quantile(&latencies, 0.5));
        self.p99.0.push(quantile(&latencies, 0.99));
        Ok(())
    }

    /// All rounds for several servers, which take turns so that a noisy moment hits them alike.
    pub(crate) async fn of_each(
        bench: &Bench,
        runs: &[(&MeasuredServer, &Target)],
    ) -> Result<Vec<Self>> {
        let mut costs: Vec<Self> = runs.iter().map(|_| Self::default()).collect();
        for _ in 0..bench.rounds {
            for (cost, (server, target)) in costs.iter_mut().zip(runs) {
                cost.measure(bench.period, server, target).await?;
            }
        }
        Ok(costs)
    }
}

async fn closed_loop(connections: &mut [Connection<'_>], period: Duration) -> Result<Vec<f64>> {
    let end = Instant::now() + period;
    let each = connections.iter_mut().map(async |connection| {
        let mut latencies = Vec::new();
        while latencies.is_empty() || Instant::now() < end {
            let began = Instant::now();
            connection.call().await?;
            latencies.push(micros(began.elapsed()));
        }
        anyhow::Ok(latencies)
    });
    Ok(try_join_all(each).await?.concat())
}

pub(crate) fn micros(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}
