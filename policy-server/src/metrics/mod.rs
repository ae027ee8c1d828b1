//! The server's own metrics. Those of a policy live with it, in `policy`, and go when it goes.

mod policy;

use std::sync::Arc;

use prometheus::{
    IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
    core::{Collector, Desc},
    proto::MetricFamily,
};

use crate::live::Live;
pub(crate) use policy::{Observation, PolicyMetrics};

pub(crate) struct Metrics {
    registry: Registry,
    pub(crate) namespace_label: bool,
    pub(crate) shed: IntCounter,
    pub(crate) handshake_failures: IntCounter,
    reload_failures: IntCounterVec,
    reload_ok: IntGaugeVec,
    certificate_expiry: IntGauge,
}

#[derive(Clone, Copy)]
pub(crate) enum Source {
    Policies,
    Tls,
}

impl Metrics {
    pub(crate) fn new(registry: Registry, namespace_label: bool) -> prometheus::Result<Self> {
        let metrics = Self {
            shed: IntCounter::new(
                "wasmgate_requests_shed_total",
                "Requests, evaluations and connections turned away for lack of room.",
            )?,
            handshake_failures: IntCounter::new(
                "wasmgate_tls_handshake_failures_total",
                "TLS handshakes that either side refused.",
            )?,
            reload_failures: IntCounterVec::new(
                Opts::new(
                    "wasmgate_reload_failures_total",
                    "Times that changed files could not be used.",
                ),
                &["source"],
            )?,
            reload_ok: IntGaugeVec::new(
                Opts::new(
                    "wasmgate_reload_ok",
                    "1 if the files as they are now are in use, 0 if the last good ones are.",
                ),
                &["source"],
            )?,
            certificate_expiry: IntGauge::new(
                "wasmgate_certificate_expiry_timestamp_seconds",
                "When the served certificate expires.",
            )?,
            registry,
            namespace_label,
        };
        metrics.registry.register(Box::new(metrics.shed.clone()))?;
        metrics
            .registry
            .register(Box::new(metrics.reload_failures.clone()))?;
        metrics
            .registry
            .register(Box::new(metrics.reload_ok.clone()))?;
        metrics
            .registry
            .register(Box::new(metrics.handshake_failures.clone()))?;
        Ok(metrics)
    }

    pub(crate) fn collect_from(&self, live: Arc<Live>) -> prometheus::Result<()> {
        self.registry.register(Box::new(Policies(live)))
    }

    pub(crate) fn reloaded(&self, source: Source, ok: bool) {
        let source = [match source {
            Source::Policies => "policies",
            Source::Tls => "tls",
        }];
        self.reload_ok.with_label_values(&source).set(ok.into());
        self.reload_failures
            .with_label_values(&source)
            .inc_by((!ok).into());
    }

    pub(crate) fn certificate_served(&self, not_after: i64) {
        // Registered only now, as a zero from a plain HTTP server would read as long expired.
        if self.certificate_expiry.get() == 0 {
            let _ = self
                .registry
                .register(Box::new(self.certificate_expiry.clone()));
        }
        self.certificate_expiry.set(not_after);
    }

    pub(crate) fn text(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

struct Policies(Arc<Live>);

impl Collector for Policies {
    fn desc(&self) -> Vec<&Desc> {
        Vec::new()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let set = self.0.current();
        set.policies
            .values()
            .flat_map(|route| route.metrics.collect(route))
            .collect()
    }
}
