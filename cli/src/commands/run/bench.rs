//! `bench`: times the settings check and the evaluation, each as the server does it.

use std::io::Write;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use wasmgate_kubernetes::review::Request;
use wasmgate_runtime::{Call, Thread};

use super::Run;
use super::session::Session;

static CALL: LazyLock<Call> = LazyLock::new(|| Call {
    thread: Thread::Own,
    ..Call::default()
});
const RESULTS: &str = "target/simple-bench";

#[derive(clap::Args)]
pub(crate) struct Bench {
    /// How long to measure each function
    #[arg(long, default_value_t = 5, value_name = "SECONDS")]
    measurement_time: u32,
    /// How long to run it beforehand
    #[arg(long, default_value_t = 3, value_name = "SECONDS")]
    warm_up_time: u32,
    /// How many parts to divide the measurement into
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1_000_000), value_name = "COUNT")]
    num_samples: u32,
    /// Changes nothing: the figures are the samples' own
    #[arg(long, hide = true)]
    num_resamples: Option<u64>,
    /// Also write the samples, in nanoseconds, under target/simple-bench
    #[arg(long, num_args = 0..=1, value_name = "IGNORED")]
    dump_results_to_disk: Option<Option<String>>,
    #[command(flatten)]
    run: Run,
}

struct Plan {
    warm_up: Duration,
    each_sample: Duration,
    samples: u32,
    dump: bool,
}

impl Bench {
    pub(crate) async fn run(mut self) -> Result<()> {
        let plan = Plan {
            warm_up: Duration::from_secs(self.warm_up_time.into()),
            each_sample: Duration::from_secs(self.measurement_time.into()) / self.num_samples,
            samples: self.num_samples,
            dump: self.dump_results_to_disk.is_some(),
        };
        // The switch tolerates a value, so it may have taken the policy for one.
        self.run.policy = self.run.policy.or(self.dump_results_to_disk.flatten());
        let session = Session::open(self.run, true).await?;
        for policy in &session.policies {
            let program = session.load(policy).await?;
            plan.time("validate_settings", async || {
                Ok(program.check_settings().await?)
            })
            .await?;
            // A request remembers what policies have made of it, so each run gets a new one.
            let unread = Request::clone(&session.request);
            let validate = async || {
                Ok(program
                    .evaluate(&Arc::new(unread.clone()), *CALL)
                    .await
                    .outcome
                    .map(drop)?)
            };
            plan.time("validate", validate).await?;
            let mut times = Vec::new();
            for _ in 0..plan.samples {
                times.extend(program.time_in_guest(&session.request).await);
            }
            if !times.is_empty() {
                report("of that, in the guest", times)?;
            }
        }
        session.close()
    }
}

impl Plan {
    async fn time(&self, label: &str, work: impl AsyncFn() -> Result<()>) -> Result<()> {
        mean_over(self.warm_up, &work).await?;
        let mut samples = Vec::new();
        for _ in 0..self.samples {
            samples.push(mean_over(self.each_sample, &work).await?);
        }
        if self.dump {
            let nanoseconds: Vec<_> = samples.iter().map(Duration::as_nanos).collect();
            let (path, json) = (
                Path::new(RESULTS).join(format!("{label}.json")),
                serde_json::to_vec(&nanoseconds)?,
            );
            let written =
                std::fs::create_dir_all(RESULTS).and_then(|()| std::fs::write(&path, json));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        report(label, samples)
    }
}

fn report(label: &str, mut samples: Vec<Duration>) -> Result<()> {
    samples.sort();
    let [least, median, most] = [0, samples.len() / 2, samples.len() - 1].map(|rank| samples[rank]);
    Ok(writeln!(
        std::io::stdout(),
        "{label}: median {median:.1?}, min {least:.1?}, max {most:.1?}"
    )?)
}

/// Runs `work` at least once.
async fn mean_over(period: Duration, work: &impl AsyncFn() -> Result<()>) -> Result<Duration> {
    let (began, mut runs) = (Instant::now(), 0);
    while runs == 0 || began.elapsed() < period {
        work().await?;
        runs += 1;
    }
    Ok(began.elapsed() / runs)
}
