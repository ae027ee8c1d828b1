//! Modules compiled from Rego.
//!
//! A module keeps `data`, its settings and inventory, as a tree in its own memory. That tree is
//! built once, into an image from which every evaluation starts.

mod abi;
mod builtins;
mod follower;
mod inventory;
mod mode;
mod module;
mod shared_review;
mod value;
mod warm;

use std::sync::Arc;

use wasmgate_gatekeeper::Constraint;
use wasmgate_kubernetes::json::Shape;
use wasmgate_kubernetes::review::Request;
use wasmgate_policy::capability::ContextResource;
use wasmgate_policy::config::ModuleSpec;
use wasmgate_policy::metadata::ExecutionMode;
use wasmgate_policy::status::Start;
use wasmgate_policy::verdict::{Evaluation, Failure, FailureKind, Lookups};

pub(crate) use self::abi::{Scratch, link};
use self::follower::Follower;
use self::mode::Mode;
use self::module::{Data, Module};
use crate::guest::{Fault, Guest, Setup};
use crate::sandbox::Allowance;
use crate::sandbox::lanes::BULKY;

/// The Rego builtins that the host provides.
pub fn builtin_names() -> Vec<&'static str> {
    builtins::names().collect()
}

pub(crate) struct Rego {
    module: Arc<Module>,
    source: Source,
}

enum Source {
    Settings(Data),
    Inventory(Arc<Follower>),
}

impl Rego {
    pub(crate) async fn load(
        setup: Setup,
        mode: ExecutionMode,
        (spec, constraint): (&ModuleSpec, Option<Arc<Constraint>>),
        warm: bool,
        allowance: &Arc<Allowance>,
    ) -> Result<Self, Fault> {
        let builtins = abi::inspect(&mut Guest::new(&setup, None, allowance).await?).await?;
        // A constraint may be granted Namespaces for its matching alone.
        let mut grants = setup.client.grants.clone();
        let is_read = |it: &ContextResource, by: &Constraint| {
            by.inventory
                .contains(&[it.api_version.clone(), it.kind.clone()])
        };
        grants
            .resources
            .retain(|it| constraint.iter().all(|by| is_read(it, by)));
        let module = Arc::new(Module {
            mode: match mode {
                ExecutionMode::Gatekeeper => Mode::Gatekeeper {
                    parameters: spec.settings.as_str().to_owned(),
                    constraint: constraint.clone(),
                },
                _ => Mode::Opa {
                    settings: spec.settings.to_map(),
                },
            },
            builtins,
            is_from_source: spec.module == wasmgate_gatekeeper::rego::MODULE,
            cold: match warm {
                true => setup.module.globals.as_ref().err().cloned(),
                false => Some("warm start is turned off".to_owned()),
            },
            setup,
        });
        let source = match grants.resources.is_empty() {
            true => Source::Settings(module.prepare(None, allowance).await?),
            false => Source::Inventory(Follower::new(module.clone(), grants)),
        };
        Ok(Self { module, source })
    }

    pub(crate) async fn evaluate(
        &self,
        request: &Arc<Request>,
        allowance: &Arc<Allowance>,
    ) -> Evaluation {
        let mode = &self.module.mode;
        let (mut outside_data, mut lookups) = (true, Lookups::Answered);
        let outcome = async {
            let input = mode.input(request);
            let input = input.map_err(|cause| Failure::internal(FailureKind::Guest, cause))?;
            let ran = self.run(request, &input, allowance).await;
            if let Err(Fault::Inventory(error)) = &ran {
                lookups = error.into();
            }
            let results;
            (results, outside_data) = ran.map_err(Fault::into_failure)?;
            let size = || Shape::of(&results).tree_size;
            let room = match results.len() > BULKY {
                true => Some(self.module.setup.room_for(size, allowance).await),
                false => None,
            };
            let _trees = room.transpose().map_err(Fault::into_failure)?;
            let answer = mode.interpret(&results);
            answer.map_err(|cause| Failure::internal(FailureKind::BadReply, cause))
        };
        Evaluation {
            outcome: outcome.await,
            outside_data,
            lookups,
        }
    }

    pub(crate) fn start(&self) -> (Start, Option<String>) {
        let (start, reason) = match (&self.module.cold, &self.source) {
            (Some(reason), _) => (Start::Cold, reason.as_str()),
            (None, Source::Inventory(_)) => (Start::Configured, "its image follows the inventory"),
            (None, Source::Settings(data)) => match data {
                Data::Parsed { warm: true, .. } => return (Start::Warm, None),
                Data::Parsed { .. } => (Start::Configured, "its warm-up failed or read the clock"),
                Data::Text(_) => (Start::Cold, "there was no room for its image"),
            },
        };
        (start, Some(reason.to_owned()))
    }

    /// The result set, and whether outside data went into it.
    async fn run(
        &self,
        request: &Request,
        input: &[&str],
        allowance: &Arc<Allowance>,
    ) -> Result<(Vec<u8>, bool), Fault> {
        match &self.source {
            Source::Settings(data) => self.module.run(data, &[], request, input, allowance).await,
            Source::Inventory(follower) => {
                let view = follower.view().await?;
                view.check_covers(input)?;
                let run = self
                    .module
                    .run(view.data(), &view.changes, request, input, allowance);
                Ok((run.await?.0, true))
            }
        }
    }
}
