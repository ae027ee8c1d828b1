//! The latency of admission calls, with or without a scan behind them.

use std::fmt::{self, Display, Formatter};
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde_json::Value;
use wasmgate_tests::{Pki, Server};

/// Calls start on this beat even while earlier ones wait, so a stall counts in full.
const BEAT: Duration = Duration::from_millis(5);

pub(crate) struct Probe {
    client: reqwest::Client,
    url: String,
    body: bytes::Bytes,
}

/// Displays as the cells of a table.
pub(crate) struct Latencies {
    sorted: Vec<Duration>,
    no_verdict: usize,
}

impl Probe {
    pub(crate) fn new(
        server: &Server,
        pki: &Pki,
        policy: &str,
        review: &Value,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            client: pki.client().build()?,
            url: server.url(&format!("/validate/{policy}")),
            body: review.to_string().into(),
        })
    }

    pub(crate) async fn during<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> anyhow::Result<(Latencies, T)> {
        let (_, verdict) = self.call().await?;
        let (stop, mut stopped) = tokio::sync::oneshot::channel();
        let probe = Self {
            client: self.client.clone(),
            url: self.url.clone(),
            body: self.body.clone(),
        };
        // A task of its own, so that whatever `work` does between its awaits delays no call.
        let calls = tokio::spawn(async move {
            let (mut beat, mut pending, mut answers) = (
                tokio::time::interval(BEAT),
                FuturesUnordered::new(),
                Vec::new(),
            );
            loop {
                tokio::select! {
                    _ = &mut stopped => break,
                    _ = beat.tick() => pending.push(probe.call()),
                    Some(answer) = pending.next() => answers.push(answer),
                }
            }
            answers.extend(pending.collect::<Vec<_>>().await);
            answers
        });
        let outcome = work.await;
        stop.send(()).ok();
        let (mut sorted, mut no_verdict) = (Vec::new(), 0);
        for answer in calls.await? {
            let (latency, allowed) = answer?;
            no_verdict += usize::from(allowed.is_none());
            ensure!(
                allowed.is_none() || allowed == verdict,
                "the verdict on one Pod changed"
            );
            sorted.push(latency);
        }
        sorted.sort();
        Ok((Latencies { sorted, no_verdict }, outcome))
    }

    async fn call(&self) -> anyhow::Result<(Duration, Option<bool>)> {
        let started = Instant::now();
        let request = self
            .client
            .post(&self.url)
            .header("content-type", "application/json")
            .body(self.body.clone());
        let answer: Value = request.send().await?.error_for_status()?.json().await?;
        let failed = answer["response"]["status"]["code"] == 500;
        Ok((
            started.elapsed(),
            answer["response"]["allowed"].as_bool().filter(|_| !failed),
        ))
    }
}

impl Display for Latencies {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let at = |percent: usize| {
            self.sorted
                .get(self.sorted.len() * percent / 100)
                .map_or(f64::NAN, |time| time.as_secs_f64() * 1e3)
        };
        write!(
            out,
            "{} | {} | {:.2} ms | {:.2} ms",
            self.sorted.len(),
            self.no_verdict,
            at(50),
            at(99)
        )
    }
}
