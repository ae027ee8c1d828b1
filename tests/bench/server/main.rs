//! Drives our server, and others beside it, over TLS on loopback. Every answer is checked.

mod admission;
mod cgroup;
mod client;
mod cost;
mod crowd;
mod earlier;
mod growth;
mod library;
mod measured;
mod neighbours;
mod policies;
mod rego;
mod report;
mod start;
mod tail;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use clap::{Parser, ValueEnum};
use wasmgate_tests::{Leaf, Pki, install_crypto, repository};

#[derive(Parser)]
struct Flags {
    /// Kubewarden's policy-server
    #[arg(long, value_name = "PATH")]
    peer: Option<PathBuf>,
    /// An earlier wasmgate, whose CPU per request is set beside ours
    #[arg(long, value_name = "PATH")]
    earlier: Option<PathBuf>,
    /// A folder of annotated modules: the ten official ones, and any others to measure
    #[arg(long, value_name = "DIR")]
    modules: Option<PathBuf>,
    /// The AdmissionReview of a Pod [default: the corpus's if it is beside the checkout, else our example]
    #[arg(long, value_name = "FILE")]
    request: Option<PathBuf>,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// The length of one measurement
    #[arg(long, default_value_t = 1.0)]
    seconds: f64,
    /// The parts to run [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Cost,
    /// Needs --earlier
    Earlier,
    Start,
    Tail,
    /// Needs root
    Neighbours,
    Growth,
    /// Needs root
    Crowd,
    Rego,
    Admission,
    Library,
    Mutations,
}

/// What every part of a run shares.
struct Bench {
    peer: Option<PathBuf>,
    earlier: Option<PathBuf>,
    official: Vec<policies::Official>,
    others: Vec<policies::Official>,
    request: Bytes,
    rounds: u8,
    period: Duration,
    pki: Pki,
    leaf: Leaf,
    /// Our compile cache, kept between servers except where a cold start is measured.
    cache: tempfile::TempDir,
}

// One thread, so that the load takes at most one core from the server.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let flags = Flags::parse();
    install_crypto();
    let defaults = [
        "../shared/corpus/admission/pod-create.json",
        "examples/privileged-pod.json",
    ];
    let request = flags.request.or_else(|| {
        defaults
            .iter()
            .map(|path| repository().join(path))
            .find(|path| path.exists())
    });
    let request = request.context("give --request")?;
    let modules = flags.modules.as_deref().map(policies::find).transpose()?;
    let ((official, others), pki) = (modules.unwrap_or_default(), Pki::new());
    let bench = Bench {
        peer: flags
            .peer
            .map(std::fs::canonicalize)
            .transpose()
            .context("--peer")?,
        earlier: flags
            .earlier
            .map(std::fs::canonicalize)
            .transpose()
            .context("--earlier")?,
        official,
        others,
        request: std::fs::read(&request)
            .with_context(|| request.display().to_string())?
            .into(),
        rounds: flags.rounds,
        period: Duration::try_from_secs_f64(flags.seconds)?,
        leaf: pki.localhost(),
        pki,
        cache: tempfile::tempdir()?,
    };
    anyhow::ensure!(
        bench.peer.is_none() || !bench.official.is_empty(),
        "--peer needs --modules with official policies to run"
    );
    anyhow::ensure!(
        bench.earlier.is_some() || !flags.only.contains(&Part::Earlier),
        "--only earlier needs --earlier"
    );
    println!(
        "{} ({} bytes); {} CPUs; medians of {} rounds, with their range.",
        request.file_name().unwrap_or_default().display(),
        bench.request.len(),
        std::thread::available_parallelism()?,
        bench.rounds,
    );
    for part in Part::value_variants()
        .iter()
        .filter(|part| flags.only.is_empty() || flags.only.contains(part))
    {
        match part {
            Part::Cost => cost::run(&bench).await?,
            Part::Earlier => earlier::run(&bench).await?,
            Part::Start => start::run(&bench).await?,
            Part::Tail => tail::run(&bench).await?,
            Part::Neighbours => neighbours::run(&bench).await?,
            Part::Growth => growth::run(&bench).await?,
            Part::Rego => rego::run(&bench).await?,
            Part::Crowd => crowd::run(&bench).await?,
            Part::Admission => admission::official(&bench).await?,
            Part::Library => admission::library(&bench).await?,
            Part::Mutations => admission::mutations(&bench).await?,
        }
    }
    Ok(())
}
