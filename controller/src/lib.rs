//! Reconciles the CA, policy servers and policies.
//!
//! `policies` and `servers` decide, in pure functions. `reconciler` observes through `cluster` and
//! carries their decisions out. `ca` does the same for certificates.

pub mod ca;
mod cleanup;
mod cluster;
mod conditions;
mod election;
mod exceptions;
mod metrics;
mod names;
mod policies;
mod reconciler;
mod rights;
mod servers;
mod settings;
mod subset;
mod web;

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::ca::Certificates;
pub use self::cleanup::clean_up;
use self::cluster::Cluster;
use self::metrics::Metrics;
pub use self::settings::{ServerSettings, Settings, Telemetry};
use self::web::{Port, Web};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{0}")]
    Settings(String),
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        address: SocketAddr,
        cause: std::io::Error,
    },
    #[error("cannot register the metrics: {0}")]
    Metrics(#[from] prometheus::Error),
    #[error("{0}")]
    Cluster(String),
}

impl From<cluster::Error> for Error {
    fn from(error: cluster::Error) -> Self {
        Self::Cluster(error.to_string())
    }
}

/// Runs the controller until `stop`. Nothing that happens in the cluster makes it return.
pub async fn run(
    client: kube::Client,
    settings: Settings,
    registry: prometheus::Registry,
    stop: CancellationToken,
) -> Result<(), Error> {
    settings.certificates.check().map_err(Error::Settings)?;
    let settings = Arc::new(settings);
    let metrics = Arc::new(Metrics::new(&registry)?);
    let (found, lack) = watch::channel(Vec::new());
    let cluster = Cluster::new(client.clone());
    let certificates = Certificates::new(client.clone(), settings.certificates.clone());

    let web = Arc::new(Web {
        cluster: cluster.clone(),
        settings: settings.clone(),
        identity: certificates.identity(),
        lack: lack.clone(),
        registry,
        tls: Default::default(),
    });
    let metrics_port = settings
        .metrics_address
        .map(|address| (Port::Metrics, address));
    let ports = [
        (Port::Probes, settings.probe_address),
        (Port::Webhook, settings.webhook_address),
    ];
    // Tasks of their own, so that a long pass delays no probe and no renewal of the lease.
    let mut tasks = tokio::task::JoinSet::new();
    for (port, address) in ports.into_iter().chain(metrics_port) {
        tasks.spawn(web::listen(web.clone(), port, address).await?);
    }
    let (follower, gauges) = (certificates.clone(), metrics.clone());
    tasks.spawn(async move {
        tokio::join!(
            web.cluster.watch(&web.settings.namespace),
            follower.follow(),
            rights::keep_checking(&web.cluster, &web.settings, &gauges, found)
        );
    });
    let (leading, leads) = watch::channel(false);
    let candidate = settings.clone();
    tasks.spawn(async move { election::campaign(client, &candidate, leading, &stop).await });

    tokio::select! {
        () = lead_when_elected(leads, &cluster, &settings, &certificates, &metrics, &lack) => Ok(()),
        // Only the campaign ends by itself, once it is told to stop.
        Some(ended) = tasks.join_next() => ended.map_err(|panic| Error::Cluster(panic.to_string())),
    }
}

async fn lead_when_elected(
    mut leads: watch::Receiver<bool>,
    cluster: &Cluster,
    settings: &Settings,
    certificates: &Certificates,
    metrics: &Metrics,
    lack: &rights::Lack,
) {
    while leads.wait_for(|leads| *leads).await.is_ok() {
        tracing::info!("leading");
        metrics.lead(true);
        tokio::select! {
            () = certificates.lead() => {}
            () = reconciler::lead(cluster, settings, certificates, metrics, lack) => {}
            _ = leads.wait_for(|leads| !leads) => {}
        }
        metrics.lead(false);
        tracing::info!("no longer leading");
    }
}
