//! The process in one of our pods, as the machine that runs the node sees it.

use std::fs::read_to_string;

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub(crate) fn kill(pod: &Value) -> anyhow::Result<()> {
    let pid = find(pod).and_then(Pid::from_raw);
    let pid = pid.context("the pod's process is not on this machine")?;
    Ok(kill_process(pid, Signal::KILL)?)
}

pub(crate) fn resident_mib(pod: &Value) -> Option<f64> {
    let status = read_to_string(format!("/proc/{}/status", find(pod)?)).ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
}

/// A container's cgroup is named after its random id, so nothing but that container can match.
fn find(pod: &Value) -> Option<i32> {
    let container = pod["status"]["containerStatuses"][0]["containerID"].as_str()?;
    let (_, id) = container
        .split_once("://")
        .filter(|(_, id)| id.len() == 64)?;
    let entries = std::fs::read_dir("/proc").ok()?.flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .find(|pid| read_to_string(format!("/proc/{pid}/cgroup")).is_ok_and(|at| at.contains(id)))
}
