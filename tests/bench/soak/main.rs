//! Two replicas under load on a real node, while pods are killed, the API server restarts, policies
//! change and certificates rotate. It fails on any wrong verdict.

mod disruptions;
mod load;
mod processes;
mod samples;

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::Parser;
use wasmgate_tests::{Guard, Node, Release};

use self::disruptions::Disruption;

const REPLICAS: usize = 2;
const VALUES: [&str; 4] = [
    "policyServer.replicaCount=2",
    // A leaf is renewed with a minute left, which outlasts any one disruption.
    "certificates.leafLifetime=180s",
    "certificates.caLifetime=360s",
    "certificates.settle=5s",
];

#[derive(Parser)]
struct Flags {
    /// How long to go on. A disruption in progress is finished
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..))]
    minutes: u16,
    /// Pod creations a second
    #[arg(long, default_value_t = 40, value_parser = clap::value_parser!(u16).range(1..))]
    rate: u16,
}

/// What the disruptions, the load and the sampling share.
struct Soak {
    node: Node,
    release: Release,
    began: Instant,
    length: Duration,
    disruption: Cell<Option<Disruption>>,
    /// The edit of the changing policy that its status says is enforced, unless one is on its way.
    edit: Cell<Option<u32>>,
    over: Cell<bool>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let flags = Flags::parse();
    let node = Node::acquire()
        .await
        .context("this machine cannot run a node")?;
    let release = node.install(&VALUES).await;
    release.wait_for_server("default", REPLICAS).await;
    Guard::apply(&node).await.wait_until_enforced().await;
    disruptions::apply_changing_policy(&node, &release).await;

    let soak = Soak {
        node,
        release,
        began: Instant::now(),
        length: Duration::from_secs(60) * u32::from(flags.minutes),
        disruption: Cell::new(None),
        edit: Cell::new(Some(0)),
        over: Cell::new(false),
    };
    let (times, tally, samples) = tokio::try_join!(
        disruptions::run(&soak),
        load::run(&soak, flags.rate),
        samples::run(&soak),
    )?;
    tally.print(&times);
    samples.print();
    tally.conclude()?;
    ensure!(samples.has_memory(), "no pod's memory could be read");
    Ok(())
}

impl Soak {
    fn clock(&self) -> String {
        minutes_and_seconds(self.began.elapsed())
    }
}

fn minutes_and_seconds(time: Duration) -> String {
    format!("{}:{:02}", time.as_secs() / 60, time.as_secs() % 60)
}
