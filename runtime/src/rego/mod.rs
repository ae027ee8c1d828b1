//! Modules compiled from Rego.
//!
//! A module keeps `data` as a tree in its own memory. That tree is built once, into an image from
//! which every evaluation starts, and built again only when the inventory changes.

mod abi;
mod builtins;
mod mode;
mod value;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use serde_json::{Map, Value};
use tokio::sync::Mutex;
use wasmgate_api::metadata::ExecutionMode;
use wasmgate_api::review::Request;
use wasmgate_api::status::Start;
use wasmgate_api::verdict::{Failure, FailureKind};

pub(crate) use self::abi::{Scratch, link};
use self::mode::Mode;
use crate::Evaluation;
use crate::guest::{Fault, Guest, Setup};
use crate::module::Image;

/// A large inventory may take longer to load than one request waits, and then serves the next.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(60);

/// The Rego builtins that the host provides.
pub fn builtin_names() -> Vec<&'static str> {
    builtins::names().collect()
}

pub(crate) struct Rego(Arc<Shared>);

struct Shared {
    setup: Setup,
    mode: Mode,
    builtins: abi::Builtins,
    /// Why there is no image, if there is none.
    cold: Option<String>,
    /// None until a policy that has an inventory is first used.
    data: ArcSwapOption<Data>,
    /// When the last successful refresh began. Held during one.
    refreshed: Arc<Mutex<Option<Instant>>>,
}

struct Data {
    inventory_version: Option<u64>,
    form: Form,
}

enum Form {
    Parsed(Image, abi::Context),
    Text(String),
}

impl Rego {
    pub(crate) async fn load(
        setup: Setup,
        mode: ExecutionMode,
        settings: &Map<String, Value>,
        warm: bool,
        deadline: Instant,
    ) -> Result<Self, Fault> {
        let builtins = abi::inspect(&mut Guest::new(&setup, None, deadline).await?).await?;
        let settings = settings.clone();
        let shared = Shared {
            mode: match mode {
                ExecutionMode::Gatekeeper => Mode::Gatekeeper {
                    parameters: Value::Object(settings).to_string(),
                },
                _ => Mode::Opa { settings },
            },
            builtins,
            cold: match warm {
                true => setup.module.globals.as_ref().err().cloned(),
                false => Some("warm start is turned off".to_owned()),
            },
            data: ArcSwapOption::empty(),
            refreshed: Arc::default(),
            setup,
        };
        if !shared.has_inventory() {
            shared
                .set_data(shared.mode.data(None), None, deadline)
                .await?;
        }
        Ok(Self(Arc::new(shared)))
    }

    pub(crate) async fn evaluate(&self, request: &Arc<Request>, deadline: Instant) -> Evaluation {
        let shared = &self.0;
        let mut outside_data = shared.has_inventory();
        let outcome = async {
            let input = shared.mode.input(request);
            let input = input.map_err(|cause| Failure::internal(FailureKind::Guest, cause))?;
            let results = shared.run(&input, deadline, &mut outside_data).await;
            let answer = shared
                .mode
                .interpret(&results.map_err(Fault::into_failure)?);
            answer.map_err(|cause| Failure::internal(FailureKind::BadReply, cause))
        };
        Evaluation {
            outcome: outcome.await,
            outside_data,
        }
    }

    pub(crate) fn start(&self) -> (Start, Option<String>) {
        match &self.0.cold {
            Some(reason) => (Start::Cold, Some(reason.clone())),
            None => (Start::Configured, None),
        }
    }
}

impl Shared {
    fn has_inventory(&self) -> bool {
        !self.setup.client.grants.resources.is_empty()
    }

    async fn run(
        self: &Arc<Self>,
        input: &[&str],
        deadline: Instant,
        outside_data: &mut bool,
    ) -> Result<Vec<u8>, Fault> {
        if self.has_inventory() && !self.is_current() {
            self.catch_up().await?;
        }
        let data = self.data.load_full();
        let data = data.ok_or_else(|| Fault::Guest("the host gave no inventory".to_owned()))?;
        let (mut guest, context) = match &data.form {
            Form::Parsed(image, context) => (
                Guest::new(&self.setup, Some(image), deadline).await?,
                *context,
            ),
            Form::Text(json) => self.parse(json, deadline).await?,
        };
        let results = abi::evaluate(&mut guest, &self.builtins, context, input).await;
        *outside_data |= guest.store.data().observed.outside_data;
        results
    }

    fn inventory_version(&self) -> Option<u64> {
        self.data.load().as_ref()?.inventory_version
    }

    fn is_current(&self) -> bool {
        let client = &self.setup.client;
        let latest = client
            .host
            .as_ref()
            .and_then(|host| host.inventory_version(&client.grants));
        latest.is_some() && latest == self.inventory_version()
    }

    /// Makes `data` at least as new as this call. Requests that wait together share one refresh.
    async fn catch_up(self: &Arc<Self>) -> Result<(), Fault> {
        let arrived = Instant::now();
        let mut refreshed = self.refreshed.clone().lock_owned().await;
        if refreshed.is_some_and(|began| began > arrived) {
            return Ok(());
        }
        let (shared, sandbox) = (self.clone(), self.setup.sandbox.clone());
        let refresh = async move {
            let began = Instant::now();
            let deadline = began + REFRESH_TIMEOUT;
            let refresh = tokio::time::timeout_at(deadline.into(), shared.refresh(deadline));
            refresh.await.map_err(|_| Fault::Timeout)??;
            *refreshed = Some(began);
            Ok(())
        };
        // In a task of its own, which goes on if this request gives up.
        let outcome = tokio::spawn(async move { sandbox.lanes.slow(refresh).await }).await;
        let lost = || Fault::Guest("loading the inventory was interrupted".to_owned());
        outcome.ok().flatten().ok_or_else(lost)?
    }

    async fn refresh(&self, deadline: Instant) -> Result<(), Fault> {
        let failed = |cause: String| Fault::Guest(format!("cannot load the inventory: {cause}"));
        let client = &self.setup.client;
        let Some(host) = &client.host else {
            return Ok(());
        };
        let changed = host.inventory(&client.grants, self.mode.layout(), self.inventory_version());
        let Some(inventory) = changed.await.map_err(failed)? else {
            return Ok(());
        };
        let json = self
            .mode
            .data(Some(&String::from_utf8_lossy(&inventory.json)));
        drop(inventory.json);
        let _slot = self.setup.sandbox.slots.acquire().await;
        let outcome = self.set_data(json, Some(inventory.version), deadline).await;
        outcome.map_err(|fault| failed(fault.to_string()))
    }

    async fn set_data(
        &self,
        json: String,
        inventory_version: Option<u64>,
        deadline: Instant,
    ) -> Result<(), Fault> {
        let mut parsed = None;
        if self.cold.is_none() {
            let (mut guest, context) = self.parse(&json, deadline).await?;
            parsed = guest.snapshot().map(|snapshot| (snapshot, context));
        }
        let form = match parsed {
            Some((snapshot, context)) => {
                drop(json);
                Form::Parsed(Image::build(&self.setup.sandbox, snapshot).await?, context)
            }
            None => Form::Text(json),
        };
        self.data.store(Some(Arc::new(Data {
            inventory_version,
            form,
        })));
        Ok(())
    }

    async fn parse(&self, json: &str, deadline: Instant) -> Result<(Guest, abi::Context), Fault> {
        let mut guest = Guest::new(&self.setup, None, deadline).await?;
        let context = abi::set_data(&mut guest, json).await?;
        Ok((guest, context))
    }
}
