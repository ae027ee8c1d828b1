//! Lets a policy answer before its module has been optimised.
//!
//! The baseline compiler is over ten times as quick as the optimising one, and a call on its
//! code costs about five times as much. Only its answers count: a load or an evaluation that fails on it is done
//! again on optimised code.

use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use tokio::sync::{Semaphore, watch};

use super::load::{Recipe, Runtime};
use super::schedule::Scheduled;
use crate::module::{Compiled, Wasm};
use crate::sandbox::{Held, Key, Shared};

/// Policies that run on baseline code at one time. Each is loaded twice, and counts against no stock.
const MOST_POLICIES: usize = 32;
/// How long optimising waits for other policies to get as far.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub(super) struct Baseline {
    modules: Shared<Compiled>,
    places: Arc<Semaphore>,
    /// Has a receiver for each load that is under way.
    loading: watch::Sender<()>,
}

impl Baseline {
    pub(super) fn new() -> Self {
        Self {
            modules: Shared::new(),
            places: Arc::new(Semaphore::new(MOST_POLICIES)),
            loading: watch::Sender::new(()),
        }
    }

    /// The module with this digest, if some policy still runs its baseline code.
    pub(super) fn source_of(&self, key: &Key) -> Option<Wasm> {
        self.modules.get(key)?.baseline_of.clone()
    }
}

impl Runtime {
    /// `None` if the policy is to wait for optimised code.
    pub(super) async fn on_baseline(&self, wasm: &Wasm, recipe: &Recipe) -> Option<Arc<Scheduled>> {
        let (sandbox, baseline) = (&self.0.sandbox, &self.0.baseline);
        // A tenant's module is left to the compiler that has had the most scrutiny.
        let tier = sandbox
            .baseline
            .as_ref()
            .filter(|_| recipe.holder.has_reserve())?;
        if self.0.modules.get(&wasm.key()).is_some() || wasm.is_cached(sandbox) {
            return None;
        }
        let place = baseline.places.clone().try_acquire_owned().ok()?;
        let _loading = baseline.loading.subscribe();
        let compile = Compiled::baseline(sandbox, tier, wasm, recipe.holder);
        let module: Held<Compiled> = baseline
            .modules
            .get_or_make(&wasm.key(), compile)
            .await
            .ok()?;
        let wasm = module.baseline_of.clone()?;
        let configured = self.configure(module, recipe.clone()).await.ok()?;

        let (runtime, recipe) = (self.clone(), recipe.clone());
        Some(Scheduled::until(configured, async move {
            let _place = place;
            let _ = tokio::time::timeout(LONGEST_WAIT, runtime.0.baseline.loading.closed()).await;
            let load = || async {
                let module = runtime.optimize(wasm.clone(), recipe.holder).await?;
                runtime.configure(module, recipe.clone()).await
            };
            let tries = load.retry(ExponentialBuilder::new().without_max_times());
            let tries = tries.notify(|error, _| {
                let (policy_id, error) = (&recipe.id, error.to_string());
                tracing::warn!(
                    policy_id,
                    error,
                    "the policy stays on its slower code for now"
                );
            });
            tries.await.ok()
        }))
    }
}
