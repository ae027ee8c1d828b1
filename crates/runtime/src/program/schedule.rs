//! Gives each evaluation of a module a thread to begin on.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use wasmgate_kubernetes::review::Request;
use wasmgate_policy::verdict::{Evaluation, Failure, FailureKind};

use super::Call;
use super::configured::Configured;
use crate::sandbox::Terms;
use crate::sandbox::lanes::{self, BULKY, Thread};

/// One policy's calls that may be in progress on the slow lane. The rest are shed at once.
const MAX_ADMITTED: usize = 256;
/// A policy that guards the cluster must queue all that an API server sends at once, which is up to 600.
const MAX_ADMITTED_IN_RESERVE: usize = 1024;
/// It gets one call for each so many bytes of the server's, which is a quarter of the requests that fit.
const MEMORY_PER_CALL: usize = 2 << 20;
/// More than a first time slice can come to.
const LONG: Duration = Duration::from_millis(2);
/// For the slow lane to report in, after the caller's deadline.
const GRACE: Duration = Duration::from_millis(20);
/// How long a call with no deadline waits for optimised code.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub(super) struct Scheduled {
    configured: ArcSwap<Configured>,
    /// While it runs on baseline code, the task that replaces that. It has the channel's sender.
    optimizing: Option<(watch::Receiver<()>, AbortOnDropHandle<()>)>,
    admitted: AtomicUsize,
    /// The last evaluation computed for long, so the next does not begin on a serving thread.
    is_sluggish: AtomicBool,
}

struct Admitted<'a>(&'a AtomicUsize);

impl Drop for Admitted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Scheduled {
    pub(super) fn new(configured: Configured) -> Arc<Self> {
        Arc::new(Self::of(configured))
    }

    /// Runs `baseline` until there is something `optimized` to take its place.
    pub(super) fn until(
        baseline: Configured,
        optimized: impl Future<Output = Option<Configured>> + Send + 'static,
    ) -> Arc<Self> {
        let (handle, ours) = tokio::sync::oneshot::channel::<Weak<Self>>();
        let (unfinished, finished) = watch::channel(());
        let task = tokio::spawn(async move {
            let (optimized, ours) = (optimized.await, ours.await.unwrap_or_default());
            if let Some((optimized, ours)) = optimized.zip(ours.upgrade()) {
                ours.configured.store(Arc::new(optimized));
            }
            drop(unfinished);
        });
        let scheduled = Arc::new(Self {
            optimizing: Some((finished, AbortOnDropHandle::new(task))),
            ..Self::of(baseline)
        });
        let _ = handle.send(Arc::downgrade(&scheduled));
        scheduled
    }

    fn of(configured: Configured) -> Self {
        Self {
            configured: ArcSwap::from_pointee(configured),
            optimizing: None,
            admitted: AtomicUsize::new(0),
            is_sluggish: AtomicBool::new(false),
        }
    }

    pub(super) fn configured(&self) -> Arc<Configured> {
        self.configured.load_full()
    }

    /// Baseline code is slower and needs more stack, so it may fail where optimised code does not.
    /// Such a call waits, as it would have for a policy that is still loading.
    pub(super) async fn evaluate(&self, request: &Arc<Request>, call: Call) -> Evaluation {
        loop {
            let configured = self.configured();
            let evaluation = self.evaluate_on(&configured, request, call).await;
            let is_final = evaluation.outcome.is_ok() || !configured.setup.module.is_baseline();
            if is_final || !Box::pin(self.is_optimized_by(call.deadline)).await {
                return evaluation;
            }
        }
    }

    async fn is_optimized_by(&self, deadline: Option<Instant>) -> bool {
        let deadline = deadline.unwrap_or_else(|| Instant::now() + LONGEST_WAIT);
        if let Some((finished, _)) = &self.optimizing {
            let _ = tokio::time::timeout_at(deadline.into(), finished.clone().changed()).await;
        }
        !self.configured().setup.module.is_baseline()
    }

    async fn evaluate_on(
        &self,
        configured: &Arc<Configured>,
        request: &Arc<Request>,
        call: Call,
    ) -> Evaluation {
        let is_bulky = request.json().len() > BULKY;
        // What cannot be imaged may use instructions that are not rewritten to pause.
        let is_slow =
            is_bulky || self.is_sluggish.load(Relaxed) || configured.setup.module.globals.is_err();
        let terms = Terms {
            holder: call.holder,
            limit: configured.timeout,
            deadline: call.deadline,
            thread: match call.thread {
                Thread::Serving if is_slow => Thread::Slow,
                thread => thread,
            },
        };
        let mut work = Box::pin(run(configured.clone(), request.clone(), terms));
        let (evaluation, busy) = match terms.thread {
            Thread::Own => return work.await.0,
            Thread::Slow => Box::pin(self.on_slow_lane(work, call)).await,
            Thread::Serving => match lanes::poll_slice(work.as_mut()).await {
                (Poll::Ready(done), _) => done,
                (Poll::Pending, is_slice_over) => {
                    self.is_sluggish.fetch_or(is_slice_over, Relaxed);
                    Box::pin(self.on_slow_lane(work, call)).await
                }
            },
        };
        if let Some(is_long) = busy.filter(|_| !is_bulky).map(|busy| busy > LONG)
            && is_long != self.is_sluggish.load(Relaxed)
        {
            self.is_sluggish.store(is_long, Relaxed);
        }
        if evaluation.outcome.is_ok() {
            configured.offer_for_spot_check(request, call.holder);
        }
        evaluation
    }

    async fn on_slow_lane(
        &self,
        work: impl Future<Output = (Evaluation, Option<Duration>)> + Send + 'static,
        call: Call,
    ) -> (Evaluation, Option<Duration>) {
        let configured = self.configured();
        let sandbox = &configured.setup.sandbox;
        let most = match call.holder.has_reserve() {
            true => (sandbox.options.budget.0 / MEMORY_PER_CALL)
                .clamp(MAX_ADMITTED, MAX_ADMITTED_IN_RESERVE),
            false => MAX_ADMITTED,
        };
        let is_crowded = self.admitted.fetch_add(1, Relaxed) >= most;
        let _admitted = Admitted(&self.admitted);
        let failed = |failure| (Err(failure).into(), None);
        if is_crowded {
            let cause = format!("the policy already has {most} calls in progress");
            return failed(Failure::internal(FailureKind::Overloaded, cause));
        }
        let done = sandbox.lanes.slow.run(work);
        let done = match call.deadline {
            Some(deadline) => tokio::time::timeout_at((deadline + GRACE).into(), done).await,
            None => Ok(done.await),
        };
        let lost = || Failure::internal(FailureKind::Guest, "the evaluation was lost");
        match done {
            Ok(done) => done.unwrap_or_else(|| failed(lost())),
            Err(_) => failed(Failure::timeout()),
        }
    }
}

/// The evaluation, and for how long it kept a thread, if it came to an answer or took long anyway.
async fn run(
    configured: Arc<Configured>,
    request: Arc<Request>,
    terms: Terms,
) -> (Evaluation, Option<Duration>) {
    let (configured, request) = (&configured, &request);
    let evaluate = |allowance| async move { configured.evaluate(request, &allowance).await };
    match configured.setup.sandbox.run(terms, evaluate).await {
        (Ok(evaluation), busy) => (evaluation, Some(busy)),
        (Err(fault), busy) => (
            Err(fault.into_failure()).into(),
            (busy > LONG).then_some(busy),
        ),
    }
}
