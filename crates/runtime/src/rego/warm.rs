//! Runs made-up requests before the image is taken, so that it holds the compiled patterns.

use std::sync::Arc;
use std::time::Duration;

use wasmgate_kubernetes::review::Request;

use super::abi::{self, Context};
use super::module::Module;
use crate::guest::Guest;
use crate::module::Snapshot;
use crate::sandbox::Allowance;
use crate::warm::samples;

const PATIENCE: Duration = Duration::from_secs(2);

/// None if a request fails or reads the clock, or the result answers differently from `cold`.
pub(super) async fn warm_up(
    module: &Module,
    cold: &Snapshot,
    context: Context,
    allowance: &Arc<Allowance>,
) -> Option<Snapshot> {
    let setup = module.setup.rehearsing(None);
    allowance.renew(PATIENCE);
    let samples = samples::for_module(setup.module.metadata.as_ref());

    let mut guest = Guest::resume(&setup, cold, allowance).await.ok()?;
    for request in &samples.warming {
        answer(module, &mut guest, context, request).await?;
    }
    let warm = guest.snapshot().await?;
    drop(guest);

    for request in &samples.checking {
        let mut answers = Vec::new();
        for snapshot in [cold, &warm] {
            let mut guest = Guest::resume(&setup, snapshot, allowance).await.ok()?;
            answers.push(answer(module, &mut guest, context, request).await?);
        }
        if answers[0] != answers[1] {
            return None;
        }
    }
    Some(warm)
}

async fn answer(
    module: &Module,
    guest: &mut Guest,
    context: Context,
    request: &Request,
) -> Option<Vec<u8>> {
    let input = module.mode.input(request).ok()?;
    guest.store.data_mut().rego.is_lenient = module.mode.constraint().is_some();
    abi::set_input(guest, context, &input).await.ok()?;
    let results = abi::evaluate(guest, &module.builtins, context).await;
    results
        .ok()
        .filter(|_| !guest.store.data().observed.outside_data)
}
