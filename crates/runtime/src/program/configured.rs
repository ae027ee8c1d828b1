//! A module with its settings, called in whichever way its execution mode asks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use wasmgate_kubernetes::review::Request;
use wasmgate_policy::status::{ModuleStatus, Start};
use wasmgate_policy::verdict;
use wasmgate_policy::verdict::{Dropped, Evaluation, Failure, FailureKind, Outcome};
use wasmgate_shares::{Claim, Holder};

use super::LoadError;
use crate::guest::{Fault, Guest, Input, OutsideUse, Setup, Tape};
use crate::module::Image;
use crate::rego::Rego;
use crate::sandbox::lanes::{BULKY, Thread};
use crate::sandbox::{Allowance, Held, Terms};
use crate::warm::StartingPoint;

pub(super) struct Configured {
    pub(super) setup: Setup,
    pub(super) uri: String,
    pub(super) settings: Arc<str>,
    pub(super) timeout: Option<Duration>,
    pub(super) abi: Abi,
    /// For its settings.
    pub(super) _claim: Claim,
}

pub(super) enum Abi {
    /// With no starting point, every call gets a fresh instance.
    Wapc(Option<Held<StartingPoint>>),
    Command,
    Rego(Box<Rego>),
}

/// A function of the guest, by its names under waPC and on a command line.
#[derive(Clone, Copy)]
struct Function(&'static str, &'static str);

impl Configured {
    fn image(&self) -> Option<&Image> {
        match &self.abi {
            Abi::Wapc(Some(point)) => point.current().image.as_ref(),
            _ => None,
        }
    }

    /// For work that is not an evaluation.
    pub(super) fn terms(&self, thread: Thread) -> Terms {
        Terms {
            holder: self.setup.client.loader,
            limit: self.timeout,
            deadline: None,
            thread,
        }
    }

    /// The error is only ever that it ran out of time.
    pub(super) async fn evaluate(
        &self,
        request: &Arc<Request>,
        allowance: &Arc<Allowance>,
    ) -> Result<Evaluation, Fault> {
        if let Abi::Rego(rego) = &self.abi {
            return Ok(Box::pin(rego.evaluate(request, allowance)).await);
        }
        let (reply, observed) = self.validate(&self.setup, request, allowance).await;
        let is_command = matches!(self.abi, Abi::Command);
        let outcome = match reply {
            Ok(reply) => self.read(&reply, request, observed.tape, allowance).await,
            Err(Fault::Timeout) => return Err(Fault::Timeout),
            Err(fault) if is_command => Err(Failure::new(FailureKind::Guest, fault.to_string())),
            Err(fault) => Err(Fault::Guest(format!("Guest call failure: {fault}")).into_failure()),
        };
        Ok(Evaluation {
            outcome,
            outside_data: observed.outside_data,
            lookups: observed.lookups,
        })
    }

    async fn read(
        &self,
        reply: &[u8],
        request: &Request,
        tape: Tape,
        allowance: &Arc<Allowance>,
    ) -> Outcome {
        let size = || verdict::memory_to_interpret(reply, request);
        let room = match reply.len().max(request.json().len()) > BULKY {
            true => Some(Box::pin(self.setup.room_for(size, allowance)).await),
            false => None,
        };
        let _trees = room.transpose().map_err(Fault::into_failure)?;
        let (mut answer, dropped) = verdict::interpret(reply, request).map_err(|error| {
            let lead = match self.abi {
                Abi::Command => "Cannot deserialize policy validation response",
                _ => "invalid response from policy",
            };
            Failure::internal(FailureKind::BadReply, format!("{lead}: {error}"))
        })?;
        if let Some(mut dropped) = dropped.filter(|_| self.setup.client.may_mutate) {
            // The trees are kept while the module runs again, and each probe is one more.
            let room = tape.is_whole().then(|| allowance.charge(size()));
            if room.is_some() && allowance.used() <= self.setup.sandbox.memory_limit {
                Box::pin(self.probe(&mut dropped, request, tape, allowance)).await;
            }
            dropped.settle(&mut answer);
        }
        Ok(answer)
    }

    /// Runs the module on altered objects, for as long as that may take again.
    async fn probe(
        &self,
        dropped: &mut Dropped,
        request: &Request,
        tape: Tape,
        allowance: &Arc<Allowance>,
    ) {
        let setup = self.setup.quiet(Some(Arc::new(tape)));
        self.timeout.inspect(|limit| allowance.renew(*limit));
        while let Some(request) = dropped.probe().and_then(|it| request.with_object(&it)) {
            match self.validate(&setup, &Arc::new(request), allowance).await.0 {
                Err(Fault::Timeout) => return,
                reply => dropped.hear(reply.as_deref().ok()),
            }
        }
    }

    pub(super) fn offer_for_spot_check(&self, request: &Arc<Request>, holder: Holder) {
        if let Abi::Wapc(Some(point)) = &self.abi {
            StartingPoint::offer(point, &self.setup, holder, self.timeout, || {
                self.input(Some(request))
            });
        }
    }

    /// `None` unless it is a waPC guest with an image, since any other does its start-up in there too.
    pub(super) async fn time_in_guest(&self, request: &Arc<Request>) -> Option<Duration> {
        let image = self.image()?;
        let time = |allowance| async move {
            let mut guest = Guest::new(&self.setup, Some(image), &allowance).await?;
            guest.store.data_mut().be_discreet_about(request);
            let began = Instant::now();
            guest
                .call_wapc("validate", self.input(Some(request)))
                .await?;
            Ok(began.elapsed())
        };
        (self
            .setup
            .sandbox
            .run(self.terms(Thread::Own), time)
            .await
            .0)
            .ok()
    }

    pub(super) async fn check_settings(&self) -> Result<(), LoadError> {
        self.settings_refusal().await?.map_or(Ok(()), Err)
    }

    /// The guest's refusal of its settings, if that is its reply. An error means that it gave none.
    pub(super) async fn settings_refusal(&self) -> Result<Option<LoadError>, LoadError> {
        #[derive(Deserialize)]
        struct Reply {
            valid: bool,
            message: Option<String>,
        }
        if matches!(self.abi, Abi::Rego(_)) {
            return Ok(None);
        }
        let function = Function("validate_settings", "validate-settings");
        let (reply, outside_data) = self.ask(function, self.input(None)).await;
        // SDKs report settings that they cannot decode as an error of the call.
        let reply = reply.map_err(|fault| LoadError {
            invalid_settings: !fault.may_pass(),
            ..LoadError::from_fault("the settings check failed", &fault, outside_data)
        })?;
        match serde_json::from_slice(&reply) {
            Ok(Reply { valid: true, .. }) => Ok(None),
            Ok(Reply { message, .. }) => {
                Ok(Some(LoadError::settings(message.as_deref(), outside_data)))
            }
            Err(error) => Err(LoadError::lasting(format!(
                "invalid reply to the settings check: {error}"
            ))),
        }
    }

    /// Checks that a waPC guest speaks the one protocol version there is.
    pub(super) async fn check_protocol(&self) -> Result<(), LoadError> {
        let (reply, _) = self
            .ask(Function("protocol_version", ""), Input::default())
            .await;
        let context = "it does not answer as a waPC policy; a WASI policy needs its execution mode in its metadata";
        let reply = reply.map_err(|fault| LoadError::from_fault(context, &fault, false))?;
        match reply.trim_ascii() {
            b"\"v1\"" => Ok(()),
            other => Err(LoadError::lasting(format!(
                "its protocol version is {}, not \"v1\"",
                Fault::reported(other)
            ))),
        }
    }

    pub(super) fn status(&self, member: Option<&str>) -> ModuleStatus {
        let (start, start_reason) = match &self.abi {
            Abi::Wapc(Some(point)) => (point.current().start, point.current().reason.clone()),
            Abi::Wapc(None) => (Start::Cold, Some("warm start is turned off".into())),
            Abi::Command => (
                Start::Cold,
                Some("a WASI command does everything in one run".into()),
            ),
            Abi::Rego(rego) => rego.start(),
        };
        ModuleStatus {
            member: member.map(str::to_owned),
            module: self.uri.clone(),
            digest: self.setup.module.digest.clone(),
            start,
            start_reason,
            optimizing: self.setup.module.is_baseline(),
        }
    }

    fn input(&self, request: Option<&Arc<Request>>) -> Input {
        Input {
            settings: self.settings.clone(),
            request: request.cloned(),
        }
    }

    /// Calls a fresh instance, outside any evaluation, and says whether it read outside data.
    async fn ask(&self, function: Function, input: Input) -> (Result<Vec<u8>, Fault>, bool) {
        let input = &input;
        let call = |allowance| async move {
            Ok(self
                .call(&self.setup, function, input.clone(), None, &allowance)
                .await)
        };
        match self
            .setup
            .sandbox
            .run(self.terms(Thread::Slow), call)
            .await
            .0
        {
            Ok((reply, observed)) => (reply, observed.outside_data),
            Err(fault) => (Err(fault), true),
        }
    }

    fn validate(
        &self,
        setup: &Setup,
        request: &Arc<Request>,
        allowance: &Arc<Allowance>,
    ) -> impl Future<Output = (Result<Vec<u8>, Fault>, OutsideUse)> {
        let (function, input) = (Function("validate", "validate"), self.input(Some(request)));
        self.call(setup, function, input, self.image(), allowance)
    }

    async fn call(
        &self,
        setup: &Setup,
        Function(operation, argument): Function,
        input: Input,
        image: Option<&Image>,
        allowance: &Arc<Allowance>,
    ) -> (Result<Vec<u8>, Fault>, OutsideUse) {
        let mut guest = match Guest::new(setup, image, allowance).await {
            Ok(guest) => guest,
            Err(fault) => return (Err(fault), OutsideUse::default()),
        };
        if let Some(request) = &input.request {
            guest.store.data_mut().be_discreet_about(request);
            guest.store.data_mut().request = Some(request.clone());
        }
        let reply = async {
            if matches!(self.abi, Abi::Command) {
                return guest.run_command(argument, &input).await;
            }
            if image.is_none() {
                guest.start_wapc().await?;
            }
            guest.call_wapc(operation, input).await
        };
        let reply = reply.await;
        guest.has_failed = reply.is_err();
        (reply, std::mem::take(&mut guest.store.data_mut().observed))
    }
}
