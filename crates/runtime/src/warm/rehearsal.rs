//! Takes a guest through made-up calls, and picks the last state that changes no answer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use wasmgate_kubernetes::review::Request;
use wasmgate_policy::status::Start;

use super::sighting::Sighting;
use super::{StartingPoint, samples};
use crate::guest::{Fault, Guest, Input, Script, Setup, real_time};
use crate::module::{Image, Snapshot};
use crate::sandbox::lanes::Thread;
use crate::sandbox::{Allowance, Key, Terms};

/// Loading waits for the warm-up, so a slow guest goes without one.
const STEP_LIMIT: Duration = Duration::from_secs(2);
const TOTAL_LIMIT: Duration = Duration::from_secs(20);
/// Over two years, in nanoseconds. It changes every byte of a reading.
const LATER: u64 = 0x0101_0101_0101_0101;

/// What an image is made of.
pub(crate) struct Rehearsal {
    pub(crate) setup: Setup,
    pub(crate) settings: Arc<str>,
    /// No random number may be in the image, since it would be the same in every mutation.
    pub(crate) needs_fresh_seeds: bool,
    pub(crate) key: Key,
}

/// One try, within one allowance.
struct Take<'a> {
    rehearsal: &'a Rehearsal,
    allowance: Arc<Allowance>,
}

/// A snapshot at each safe point that was reached, and why the next was not.
#[derive(Default)]
struct Stages {
    reached: Vec<(Start, Snapshot)>,
    reason: Option<String>,
    /// How often the start-up read the real-time clock.
    readings: u64,
}

impl Rehearsal {
    pub(super) async fn run(&self) -> Result<StartingPoint, Fault> {
        let terms = Terms {
            holder: self.setup.client.loader,
            limit: Some(STEP_LIMIT),
            deadline: Some(Instant::now() + TOTAL_LIMIT),
            thread: Thread::Slow,
        };
        let take = |allowance| {
            let rehearsal = self;
            Box::pin(
                Take {
                    rehearsal,
                    allowance,
                }
                .run(),
            )
        };
        self.setup.sandbox.run(terms, take).await.0
    }
}

impl Take<'_> {
    async fn run(self) -> Result<StartingPoint, Fault> {
        let Rehearsal { setup, key, .. } = self.rehearsal;
        let samples = samples::for_module(setup.module.metadata.as_ref());
        let script = Script::at(real_time());
        let (then, later) = (script.time, script.again_at(script.time + LATER));
        let mut stages = self.stages(script, &samples.warming).await?;
        // Go's `time` package reads the clock once as it starts, only to measure intervals from.
        if stages.readings > u64::from(setup.module.is_tinygo) {
            let twin = self.stages(later, &samples.warming).await?;
            stages.follow_the_clock(twin, then);
        }

        // These run at a later time than the image was made at, as real requests will.
        let (time, mut expected) = (then + LATER / 2, Vec::new());
        for request in &samples.checking {
            let first = self.observe(None, request, time).await?;
            if !first.agrees_with(&self.observe(None, request, time).await?) {
                let reason = "its answer to one request differs from run to run";
                return Ok(StartingPoint::cold(key, reason));
            }
            expected.push((request, first));
        }

        'stages: for (start, snapshot) in stages.reached.into_iter().rev() {
            self.allowance.renew(TOTAL_LIMIT);
            let (image, native) = Image::build(setup, snapshot).await?;
            for (request, fresh) in &expected {
                if !fresh.agrees_with(&self.observe(Some(&image), request, time).await?) {
                    let reason = "it remembers earlier calls, and would answer differently";
                    stages.reason = Some(reason.into());
                    continue 'stages;
                }
            }
            let image = image.claimed(setup)?;
            let point = StartingPoint::new(key, Some(image), start, stages.reason);
            self.allowance.renew(TOTAL_LIMIT);
            point.store(setup, Some(native)).await;
            return Ok(point);
        }
        Ok(StartingPoint::cold(key, stages.reason.unwrap_or_default()))
    }

    async fn stages(&self, script: Script, requests: &[Arc<Request>]) -> Result<Stages, Fault> {
        let setup = &self.rehearsal.setup.rehearsing(Some(script));
        self.allowance.renew(STEP_LIMIT);
        let mut guest = Guest::new(setup, None, &self.allowance).await?;
        guest.start_wapc().await?;
        let mut stages = Stages {
            readings: guest.store.data().observed.start_up_readings,
            ..Stages::default()
        };
        let started = match self.snapshot(guest).await? {
            Ok(started) => started,
            Err(fault) => return Ok(stages.ending(format!("in its start-up, {fault}"))),
        };
        let configured = self.advance(setup, &started, None).await?;
        stages.reached.push((Start::Started, started));
        let configured = match configured {
            Ok(configured) => configured,
            Err(fault) => return Ok(stages.ending(format!("in its settings check, {fault}"))),
        };

        let (mut warm, mut last_fault) = (None, None);
        for request in requests {
            let from = warm.as_ref().unwrap_or(&configured);
            match self.advance(setup, from, Some(request)).await? {
                Ok(further) => warm = Some(further),
                Err(fault) => last_fault = Some(format!("given a made-up request, {fault}")),
            }
        }
        stages.reason = last_fault.filter(|_| warm.is_none());
        stages.reached.push((Start::Configured, configured));
        stages.reached.extend(warm.map(|warm| (Start::Warm, warm)));
        Ok(stages)
    }

    /// The state after one more call. The inner error spoils this step, the outer the warm-up.
    async fn advance(
        &self,
        setup: &Setup,
        from: &Snapshot,
        request: Option<&Arc<Request>>,
    ) -> Result<Result<Snapshot, Fault>, Fault> {
        self.allowance.renew(STEP_LIMIT);
        let mut guest = Guest::resume(setup, from, &self.allowance).await?;
        let operation = request.map_or("validate_settings", |_| "validate");
        match guest.call_wapc(operation, self.input(request)).await {
            Ok(_) => self.snapshot(guest).await,
            Err(Fault::Timeout) => Err(Fault::Timeout),
            Err(fault) => Ok(Err(fault)),
        }
    }

    async fn snapshot(&self, mut guest: Guest) -> Result<Result<Snapshot, Fault>, Fault> {
        if self.rehearsal.needs_fresh_seeds && guest.store.data().observed.randomness {
            let why = "it drew random numbers, which would repeat in every mutation";
            return Ok(Err(Fault::Guest(why.into())));
        }
        // A claim is cut down to the whole stock, so this is where too much is refused.
        let size = guest.memory.data_size(&guest.store);
        if self.allowance.used() + size > self.rehearsal.setup.sandbox.instances.size() {
            return Err(Fault::Guest("its memory is too large to copy".into()));
        }
        let snapshot = guest.snapshot().await;
        let snapshot = snapshot.ok_or_else(|| Fault::Guest("its state cannot be copied".into()));
        snapshot.map(Ok)
    }

    async fn observe(
        &self,
        image: Option<&Image>,
        request: &Arc<Request>,
        time: u64,
    ) -> Result<Sighting, Fault> {
        self.allowance.renew(STEP_LIMIT);
        let setup = self.rehearsal.setup.rehearsing(Some(Script::at(time)));
        Sighting::of(&setup, image, self.input(Some(request)), &self.allowance).await
    }

    fn input(&self, request: Option<&Arc<Request>>) -> Input {
        Input {
            settings: self.rehearsal.settings.clone(),
            request: request.cloned(),
        }
    }
}

impl Stages {
    fn ending(self, reason: String) -> Self {
        Self {
            reason: Some(reason),
            ..self
        }
    }

    /// Keeps the stages that hold the start-up's time only as plain readings, which each instance
    /// can bring up to date. `twin` went the same way, but [`LATER`].
    fn follow_the_clock(&mut self, twin: Self, then: u64) {
        let pairs = self.reached.iter_mut().zip(&twin.reached);
        let followed = pairs.map(|((_, ours), (_, later))| ours.find_readings(later, then, LATER));
        let count = followed.take_while(|is_followed| *is_followed).count();
        if count < self.reached.len() {
            self.reached.truncate(count);
            self.reason = Some("it works out something from the time of its start-up".into());
        }
    }
}
