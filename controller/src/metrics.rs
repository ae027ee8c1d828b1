//! The controller's Prometheus metrics.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, IntGauge, IntGaugeVec, Opts, Registry};
use serde_json::Value;
use wasmgate_api::crd::{Policy, PolicyStatus};

use crate::ca::Trust;
use crate::names::meta;

pub(crate) struct Metrics {
    leader: IntGauge,
    passes: Histogram,
    certificate_expiry: Family,
    policies: Family,
    ready_policies: Family,
    ready_replicas: Family,
}

/// Gauges whose series come and go with the resources.
struct Family {
    gauges: IntGaugeVec,
    shown: Mutex<BTreeSet<Vec<String>>>,
}

fn registered<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: C,
) -> prometheus::Result<C> {
    registry
        .register(Box::new(collector.clone()))
        .map(|()| collector)
}

impl Family {
    fn new(
        registry: &Registry,
        name: &str,
        help: &str,
        labels: &[&str],
    ) -> prometheus::Result<Self> {
        let gauges = registered(registry, IntGaugeVec::new(Opts::new(name, help), labels)?)?;
        Ok(Self {
            gauges,
            shown: Mutex::default(),
        })
    }

    /// Changes only what differs, so that a scrape never finds the family half empty.
    fn show(&self, series: Vec<(Vec<String>, i64)>) {
        let mut shown = self.shown.lock().unwrap_or_else(PoisonError::into_inner);
        let mut gone = std::mem::take(&mut *shown);
        for (labels, value) in series {
            self.gauges.with_label_values(&labels).set(value);
            gone.remove(&labels);
            shown.insert(labels);
        }
        for labels in gone {
            let _ = self.gauges.remove_label_values(&labels);
        }
    }
}

impl Metrics {
    pub(crate) fn new(registry: &Registry) -> prometheus::Result<Self> {
        let family = |name, help, labels| Family::new(registry, name, help, labels);
        let passes = HistogramOpts::new(
            "wasmgate_controller_reconcile_seconds",
            "The time of one pass over all resources",
        );
        Ok(Self {
            leader: registered(
                registry,
                IntGauge::new(
                    "wasmgate_controller_leader",
                    "1 on the replica that reconciles",
                )?,
            )?,
            passes: registered(registry, Histogram::with_opts(passes)?)?,
            certificate_expiry: family(
                "wasmgate_certificate_expiry_timestamp_seconds",
                "When the CA or one of its leaves expires, whichever is first",
                &[],
            )?,
            policies: family(
                "kubewarden_policy_total",
                "1 for each policy",
                &[
                    "name",
                    "policy_server",
                    "module",
                    "mutating",
                    "namespace",
                    "failure_policy",
                    "policy_status",
                ],
            )?,
            ready_policies: family(
                "wasmgate_policy_ready",
                "1 if the policy's latest generation is enforced, else 0",
                &["name", "policy_server"],
            )?,
            ready_replicas: family(
                "wasmgate_policy_server_ready_replicas",
                "The replicas that take traffic",
                &["policy_server"],
            )?,
        })
    }

    pub(crate) fn lead(&self, leading: bool) {
        self.leader.set(leading.into());
        for family in [
            &self.certificate_expiry,
            &self.policies,
            &self.ready_policies,
            &self.ready_replicas,
        ] {
            family.show(Vec::new());
        }
    }

    pub(crate) fn passed(
        &self,
        took: Duration,
        ready_replicas: &[(String, usize)],
        trust: Option<&Trust>,
    ) {
        self.passes.observe(took.as_secs_f64());
        let counts = ready_replicas.iter().map(|(server, count)| {
            (
                vec![server.clone()],
                i64::try_from(*count).unwrap_or_default(),
            )
        });
        self.ready_replicas.show(counts.collect());
        self.certificate_expiry.show(Vec::from_iter(
            trust.map(|trust| (Vec::new(), trust.expires.as_second())),
        ));
    }

    /// Takes each policy's resource, its status, and whether it is ready.
    pub(crate) fn policies<'a>(
        &self,
        policies: impl Iterator<Item = (&'a Value, &'a PolicyStatus, bool)>,
    ) {
        let series = policies.map(|(object, status, ready)| {
            let spec = &object["spec"];
            let labels = [
                status.id.as_deref().unwrap_or_default(),
                Policy::server_of(object),
                spec["module"].as_str().map_or("", without_secrets),
                if spec["mutating"] == true {
                    "true"
                } else {
                    "false"
                },
                meta(object, "namespace"),
                spec["failurePolicy"].as_str().unwrap_or("Fail"),
                status.policy_status.as_str(),
            ]
            .map(str::to_owned);
            (
                (labels.to_vec(), 1),
                (labels[..2].to_vec(), i64::from(ready)),
            )
        });
        let (all, ready) = series.unzip();
        self.policies.show(all);
        self.ready_policies.show(ready);
    }
}

/// A URL can carry a password before its host or a token in its query.
fn without_secrets(module: &str) -> &str {
    let module = module.split('?').next().unwrap_or_default();
    let authority = module
        .split_once("://")
        .and_then(|(_, rest)| rest.split('/').next());
    match authority.and_then(|authority| authority.rfind('@')) {
        Some(at) => module
            .split_once("://")
            .map_or(module, |(_, rest)| &rest[at + 1..]),
        None => module,
    }
}
