//! `wasmgate scan` with ten policies, on one file and on two sizes of repository.

mod workload;

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use serde_json::Value;
use tempfile::TempDir;
use wasmgate_tests::binary;

#[derive(Parser)]
struct Flags {
    /// Manifests in the large repository; the small one has a tenth as many
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(10..))]
    manifests: u32,
    /// Runs of each size, of which the median is shown
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
}

struct Timing {
    wall: Duration,
    cpu: Duration,
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    let home = TempDir::new()?;
    let home = home.path();
    std::fs::write(home.join("policies.json"), workload::policies())?;
    let large = flags.manifests as usize;
    let sizes = [1, large / 10, large];
    for size in sizes {
        workload::write_manifests(&home.join(size.to_string()), size)?;
    }
    println!("| Manifests | Cache | Time | Per manifest | Cores busy |\n|---|---|---|---|---|");
    print_row(1, "cold", &scan(home, 1)?);
    let mut medians = Vec::new();
    for size in sizes {
        let mut timings = (0..flags.runs)
            .map(|_| scan(home, size))
            .collect::<Result<Vec<_>>>()?;
        timings.sort_by_key(|timing| timing.wall);
        let median = &timings[timings.len() / 2];
        print_row(size, "warm", median);
        medians.push(median.wall);
    }
    let growth = medians[2].div_duration_f64(medians[1]);
    println!("\nTen times as many manifests take {growth:.1} times as long.");
    Ok(())
}

fn print_row(size: usize, cache: &str, Timing { wall, cpu }: &Timing) {
    let (each, cores) = (*wall / size as u32, cpu.div_duration_f64(*wall));
    println!("| {size} | {cache} | {wall:.2?} | {each:.2?} | {cores:.1} |");
}

fn scan(home: &Path, size: usize) -> Result<Timing> {
    let mut command = Command::new(binary());
    command
        .args([
            "scan",
            &size.to_string(),
            "-p",
            "policies.json",
            "-o",
            "json",
        ])
        .current_dir(home)
        .env("XDG_CACHE_HOME", home.join("cache"))
        .env("XDG_CONFIG_HOME", home.join("config"));
    let (cpu, start) = (children_cpu()?, Instant::now());
    let output = command.output()?;
    let timing = Timing {
        wall: start.elapsed(),
        cpu: children_cpu()? - cpu,
    };

    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.code() == Some(1),
        "scan ended with {}: {stderr}",
        output.status
    );
    let report: Value = serde_json::from_slice(&output.stdout)?;
    let results = report["results"].as_array().map_or(&[][..], Vec::as_slice);
    ensure!(
        results.len() == size * workload::POLICIES,
        "{} results: {stderr}",
        results.len()
    );
    for result in results {
        ensure!(
            result["result"] == workload::expected(result),
            "a wrong verdict: {result}"
        );
    }
    Ok(timing)
}

/// The processor time of the child processes that have ended.
fn children_cpu() -> Result<Duration> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    let mut ticks = 0;
    for field in after_name.split_whitespace().skip(13).take(2) {
        ticks += field.parse::<u64>()?;
    }
    Ok(Duration::from_millis(
        ticks * 1000 / rustix::param::clock_ticks_per_second(),
    ))
}
