//! Leader election.

use std::time::Duration;

use kube_lease_manager::LeaseManagerBuilder;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::Settings;
use crate::names::CONTROLLER;

const LEASE_SECONDS: u64 = 10;
/// The lease is renewed when this much of it is left.
const GRACE_SECONDS: u64 = 6;
const RETRY: Duration = Duration::from_secs(2);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

/// Tells `leading` whether we lead, until `stop`. Then it gives the lease up.
pub(crate) async fn campaign(
    client: kube::Client,
    settings: &Settings,
    leading: watch::Sender<bool>,
    stop: &CancellationToken,
) {
    let Some(identity) = &settings.election_identity else {
        leading.send_replace(true);
        return stop.cancelled().await;
    };
    while !stop.is_cancelled() {
        let manager = LeaseManagerBuilder::new(client.clone(), CONTROLLER)
            .with_namespace(&settings.namespace)
            .with_identity(identity)
            .with_duration(LEASE_SECONDS)
            .with_grace(GRACE_SECONDS)
            .build();
        let manager = match stop.run_until_cancelled(manager).await {
            Some(Ok(manager)) => manager,
            Some(Err(error)) => {
                tracing::warn!(%error, "cannot create the lease; trying again");
                stop.run_until_cancelled(tokio::time::sleep(RETRY)).await;
                continue;
            }
            None => return,
        };
        // Starting over after an error also replaces a lease that somebody has deleted.
        loop {
            match stop.run_until_cancelled(manager.changed()).await {
                Some(Ok(leads)) => drop(leading.send_replace(leads)),
                Some(Err(error)) => {
                    tracing::warn!(%error, "cannot keep the lease; trying again");
                    leading.send_replace(false);
                    stop.run_until_cancelled(tokio::time::sleep(RETRY)).await;
                    break;
                }
                None => {
                    leading.send_replace(false);
                    let _ = tokio::time::timeout(RELEASE_TIMEOUT, manager.release()).await;
                    return;
                }
            }
        }
    }
}
