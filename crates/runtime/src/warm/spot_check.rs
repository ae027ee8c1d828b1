//! Now and then, puts a real request to an image and to a fresh instance, in the background.
//!
//! A guest can remember a made-up request in a way that only some real one shows. Its image is then
//! dropped, in the cache too.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use wasmgate_shares::{Budget, Holder, Stock};

use super::StartingPoint;
use super::sighting::Sighting;
use crate::guest::{Fault, Input, Setup};
use crate::sandbox::lanes::Thread;
use crate::sandbox::{Held, Terms};

/// Between two checks of one image: at least this, and so many times what the last one cost.
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_FOR_IMAGE: u32 = 1000;
/// The same between any two, so that a thousand images cost no more than 2% of a core.
const PAUSE_FOR_ALL: u32 = 50;
const LONGEST_PAUSE_FOR_ALL: Duration = Duration::from_secs(5);
/// A difference must show this often, so that chance or a change in the cluster is not taken for one.
const ROUNDS: usize = 8;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// What the checks of all images share.
pub(crate) struct SpotChecks {
    /// The bytes of the requests that wait for the turn.
    requests: Stock,
    turn: Stock,
}

/// When one image is next checked.
#[derive(Default)]
pub(super) struct Schedule {
    /// In milliseconds from [`EPOCH`].
    due: AtomicU64,
    is_under_way: AtomicBool,
}

impl SpotChecks {
    pub(crate) fn new(budget: Budget) -> Self {
        Self {
            requests: Stock::kept(budget.rest() / 8),
            turn: Stock::revocable(1),
        }
    }
}

impl StartingPoint {
    /// Starts a check with this input, if one is due. `limit` is the policy's time limit.
    pub(crate) fn offer(
        point: &Held<Self>,
        setup: &Setup,
        holder: Holder,
        limit: Option<Duration>,
        input: impl FnOnce() -> Input,
    ) {
        let (current, sandbox) = (point.current(), &setup.sandbox);
        let schedule = &current.spot_check;
        let is_due = current.image.is_some() && milliseconds() >= schedule.due.load(Relaxed);
        if !is_due || schedule.is_under_way.swap(true, Relaxed) {
            return;
        }
        let (input, holder) = (input(), holder.in_audit());
        let Some(kept) = (sandbox.spot_checks.requests).try_take(holder, input.len()) else {
            return schedule.is_under_way.store(false, Relaxed);
        };
        let terms = Terms {
            holder,
            limit,
            deadline: None,
            thread: Thread::Own,
        };
        let (point, setup) = (point.clone(), setup.quiet(setup.client.host.clone()));
        sandbox.lanes.background.spawn(async move {
            let _turn = setup.sandbox.spot_checks.turn.take(holder, 1).await;
            let (current, mut cost) = (point.current(), Duration::ZERO);
            if let Ok(true) = current.differs(&setup, terms, &input, &mut cost).await {
                current.drop_image(&setup).await;
            }
            drop((kept, input));
            let pause = LEAST_PAUSE.max(cost * PAUSE_FOR_IMAGE).as_millis() as u64;
            current
                .spot_check
                .due
                .store(milliseconds() + pause, Relaxed);
            current.spot_check.is_under_way.store(false, Relaxed);
            drop(point);
            tokio::time::sleep(LONGEST_PAUSE_FOR_ALL.min(cost * PAUSE_FOR_ALL)).await;
        });
    }

    async fn differs(
        &self,
        setup: &Setup,
        terms: Terms,
        input: &Input,
        cost: &mut Duration,
    ) -> Result<bool, Fault> {
        let mut observe = async |is_warm: bool| {
            let image = self.image.as_ref().filter(|_| is_warm);
            let sight = |allowance| async move {
                Box::pin(Sighting::of(setup, image, input.clone(), &allowance)).await
            };
            let (sighting, busy) = setup.sandbox.run(terms, sight).await;
            *cost += busy;
            sighting
        };
        // Only what all the fresh instances agree on is compared: the whole, or else the verdict.
        let (mut first, mut wholes_differ, mut verdicts_differ) = (None, true, [true; 3]);
        for _ in 0..ROUNDS {
            let (warm, fresh) = (observe(true).await?, observe(false).await?);
            if fresh.agrees_with(&warm) {
                return Ok(false);
            }
            let usual = first.as_ref().unwrap_or(&fresh);
            wholes_differ &= fresh.agrees_with(usual);
            let [usual, warm, seen] = [usual, &warm, &fresh].map(Sighting::verdict);
            for (part, differs) in verdicts_differ.iter_mut().enumerate() {
                *differs &= seen[part] == usual[part] && seen[part] != warm[part];
            }
            first.get_or_insert(fresh);
        }
        Ok(wholes_differ || verdicts_differ.contains(&true))
    }

    async fn drop_image(&self, setup: &Setup) {
        let reason = "its image answered a real request otherwise than a fresh instance";
        let cold = Self::cold(&self.key, reason);
        cold.store(setup, None).await;
        drop(self.successor.set(cold));
        let policy_id = &setup.client.policy_id;
        tracing::warn!(policy_id, "the policy now starts cold: {reason}");
    }
}

fn milliseconds() -> u64 {
    EPOCH.elapsed().as_millis() as u64
}
