//! A policy's program: a module with its settings, or a group of them.

mod annotate;
mod baseline;
mod checker;
mod configured;
mod constraint;
mod group;
mod load;
mod schedule;
mod source;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use checker::SettingsChecker;
pub use load::{LoadError, Runtime};
use wasmgate_kubernetes::review::Request;
use wasmgate_policy::status::ModuleStatus;
use wasmgate_policy::verdict::Evaluation;
use wasmgate_shares::Holder;

use crate::Thread;

/// A policy's modules, loaded and ready to run. Cheap to clone, and usable from many tasks at once.
#[derive(Clone)]
pub struct Program(Loaded);

#[derive(Clone)]
enum Loaded {
    Module(Arc<schedule::Scheduled>),
    Group(Arc<group::LoadedGroup>),
    Constraint(Arc<constraint::LoadedConstraint>),
}

/// The terms of one evaluation.
#[derive(Debug, Clone, Copy, Default)]
pub struct Call {
    /// When the caller stops waiting. The policy's own limit holds as well.
    pub deadline: Option<Instant>,
    /// Where it begins.
    pub thread: Thread,
    /// Whose share it takes from.
    pub holder: Holder,
}

impl Program {
    /// Runs on one request. Every failure, a timeout included, is in the outcome.
    pub async fn evaluate(&self, request: &Arc<Request>, call: Call) -> Evaluation {
        match &self.0 {
            Loaded::Module(module) => module.evaluate(request, call).await,
            Loaded::Group(group) => Box::pin(group.evaluate(request, call)).await,
            Loaded::Constraint(it) => Box::pin(it.evaluate(request, call)).await,
        }
    }

    /// Each module's digest, and how warm its instances start.
    pub fn modules(&self) -> Vec<ModuleStatus> {
        match &self.0 {
            Loaded::Module(module) => vec![module.configured().status(None)],
            Loaded::Group(group) => group.modules(),
            Loaded::Constraint(it) => vec![it.template.configured().status(None)],
        }
    }

    /// How long the module's own code takes over one request, where that can be told apart. For `bench`.
    pub async fn time_in_guest(&self, request: &Arc<Request>) -> Option<Duration> {
        match &self.0 {
            Loaded::Module(module) => module.configured().time_in_guest(request).await,
            Loaded::Group(_) | Loaded::Constraint(_) => None,
        }
    }

    /// Runs the settings check again, which `load` has passed once. For `bench`.
    pub async fn check_settings(&self) -> Result<(), LoadError> {
        let modules = match &self.0 {
            Loaded::Module(module) => vec![module],
            Loaded::Group(group) => group.members.values().collect(),
            Loaded::Constraint(it) => vec![&it.template],
        };
        for module in modules {
            module.configured().check_settings().await?;
        }
        Ok(())
    }
}
