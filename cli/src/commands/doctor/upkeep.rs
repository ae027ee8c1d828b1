//! Whether the installation can look after itself: rights, the controller and the audit.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use wasmgate_cluster::access::{self, Right, Rights};
use wasmgate_kubernetes::object::{items, meta, text};
use wasmgate_policy::audit::summary_in;
use wasmgate_policy::names::CONTROLLER;

use super::Finding;
use super::Severity::{Critical, Warning};
use super::facts::{Facts, Replica};
use crate::installation::pods::{Sample, server_of};

const KUBEWARDENS_LEASE: &str = "a4ddbf36.kubewarden.io";
/// Far above the time between two renewals, to allow for a clock that is off.
const LEASE_IS_LIVE: SignedDuration = SignedDuration::from_mins(2);

pub(super) fn judge(facts: &Facts, max_audit_age: SignedDuration) -> Vec<Finding> {
    let mut findings = rights(facts);
    findings.extend(controllers(facts));
    findings.extend(match (&facts.audit_job, &facts.audit_summary) {
        (Err(error), _) | (_, Err(error)) => {
            Some(Finding::unknown("audit", "the last audit", error))
        }
        (Ok(None), _) => None,
        (Ok(Some(job)), Ok(summary)) => audit(job, summary.as_ref(), facts.now, max_audit_age),
    });
    findings
}

fn rights(facts: &Facts) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (account, missing) in &facts.missing_rights {
        let what = format!("the rights of {account}");
        match missing {
            Ok(missing) => findings.extend(lacks(account, missing)),
            Err(error) => findings.push(Finding::unknown("rbac", &what, error)),
        }
    }
    // What a server needs depends on its policies, and it checks that itself.
    for Replica { pod, metrics, .. } in &facts.replicas {
        if let Ok(metrics) = metrics
            && !server_of(pod).is_empty()
        {
            let missing = Sample::all(metrics, access::METRIC.0).flat_map(|sample| {
                let [group, resource, verb] = access::METRIC.2.map(|label| sample.label(label));
                Right::each(None, group, resource, verb)
            });
            let account = text(&pod["spec"]["serviceAccountName"]);
            findings.extend(lacks(account, &missing.collect()));
        }
    }
    findings
}

fn lacks(account: &str, missing: &Rights) -> Vec<Finding> {
    let fix = "Grant it. `helm upgrade` restores the chart's roles, and no restart is needed.";
    let finding = |rule| {
        let problem = format!("service account {account} lacks the RBAC rule {rule}");
        Critical.finding("rbac", problem, fix)
    };
    access::rules(missing).into_iter().map(finding).collect()
}

fn controllers(facts: &Facts) -> Vec<Finding> {
    let (deployments, leases) = match (&facts.controllers, &facts.leases) {
        (Ok(deployments), Ok(leases)) => (deployments, leases),
        (Err(error), _) | (_, Err(error)) => {
            return vec![Finding::unknown("controller", "the controllers", error)];
        }
    };
    let namespace = &facts.namespace;
    let place = |object: &Value| format!("{}/{}", meta(object, "namespace"), meta(object, "name"));
    let is_live = |lease: &Value| {
        age(&lease["spec"]["renewTime"], facts.now).is_some_and(|age| age < LEASE_IS_LIVE)
    };
    let fix = "Two controllers undo each other's webhooks. Stop one; docs/moving/kubewarden.md says how to take over from Kubewarden.";
    let mut findings = Vec::new();
    let runs = |deployment: &&Value| deployment["spec"]["replicas"] != 0;
    let running = Vec::from_iter(deployments.iter().filter(runs).map(place));
    if running.len() > 1 {
        let running = running.join(", ");
        let problem = format!("several controllers manage the same resources: {running}");
        findings.push(Critical.finding("rival", problem, fix));
    }
    let mut ours_is_live = false;
    for lease in leases.iter().filter(|lease| is_live(lease)) {
        let (name, place) = (meta(lease, "name"), place(lease));
        let is_held = !text(&lease["spec"]["holderIdentity"]).is_empty();
        if name == CONTROLLER && meta(lease, "namespace") == namespace {
            ours_is_live = true;
        } else if is_held && [CONTROLLER, KUBEWARDENS_LEASE].contains(&name) {
            let problem =
                format!("another controller of the same resources holds the lease {place}");
            findings.push(Critical.finding("rival", problem, fix));
        }
    }

    let may_lead = |replica: &Replica| match &replica.metrics {
        _ if !server_of(&replica.pod).is_empty() => false,
        Ok(metrics) => Sample::all(metrics, "wasmgate_controller_leader").any(|it| it.value > 0.0),
        Err(_) => ours_is_live,
    };
    if !facts.replicas.iter().any(may_lead) {
        findings.push(Critical.finding(
            "controller",
            "no controller is leading, so no change takes effect and no certificate is renewed",
            format!("Look at `kubectl -n {namespace} describe pods -l app.kubernetes.io/component=controller`, and at their logs."),
        ));
    }
    findings
}

fn audit(
    job: &Value,
    map: Option<&Value>,
    now: Timestamp,
    max_age: SignedDuration,
) -> Option<Finding> {
    let container = &job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"][0];
    if items(&container["args"]).contains(&"--disable-store".into()) {
        return None;
    }
    let summary = map.map(summary_in).unwrap_or_default();
    let is_old = |time: &Value| age(time, now).is_none_or(|age| age > max_age);
    let started = text(&summary["startedAt"]);
    let problem = match summary["state"].as_str() {
        None if is_old(&job["metadata"]["creationTimestamp"]) => "no audit has ever run".to_owned(),
        None => return None,
        Some("incomplete") => {
            let mut gaps = items(&summary["notCovered"]).iter();
            let fault = gaps
                .find(|gap| gap["fault"] == true)
                .unwrap_or(&Value::Null);
            let (subject, reason) = (text(&fault["subject"]), text(&fault["reason"]));
            format!("the last audit was incomplete: {subject}: {reason}")
        }
        Some("running") if is_old(&summary["startedAt"]) => {
            format!("the audit that started at {started} never finished")
        }
        Some(_) if is_old(&summary["startedAt"]) => format!("the last audit started at {started}"),
        Some(_) => return None,
    };
    let fix = format!(
        "Read the log of its Job. To run one now: `kubectl -n {} create job --from=cronjob/audit-scanner audit-now`.",
        meta(job, "namespace")
    );
    Some(Warning.finding("audit", problem, fix))
}

fn age(time: &Value, now: Timestamp) -> Option<SignedDuration> {
    Some(now.duration_since(time.as_str()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_audit_must_be_recent_and_whole() {
        let start = "2030-01-01T00:00:00Z";
        let job = json!({"metadata": {"creationTimestamp": start}});
        let is_fault = |state: Option<&str>, hours| {
            let summary = json!({"state": state, "startedAt": start}).to_string();
            let map = state.map(|_| json!({"data": {"summary.json": summary}}));
            let now = start.parse::<Timestamp>().unwrap() + SignedDuration::from_hours(hours);
            audit(&job, map.as_ref(), now, SignedDuration::from_hours(2)).is_some()
        };
        for state in [None, Some("running"), Some("complete")] {
            assert!(!is_fault(state, 1) && is_fault(state, 3), "{state:?}");
        }
        assert!(is_fault(Some("incomplete"), 0));
    }
}
