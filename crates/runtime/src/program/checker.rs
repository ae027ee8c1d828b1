//! Asks a module about settings, without loading it as a policy.

use std::sync::Arc;

use bytes::Bytes;
use wasmgate_policy::capability::{Grants, HostCapabilities};
use wasmgate_policy::config::{ModuleSettings, ModuleSpec};
use wasmgate_shares::Holder;

use super::configured::Abi;
use super::load::{LoadError, NoHost, Runtime};
use crate::guest::{PolicyContext, Setup};

/// A compiled waPC module. Each check gets a fresh instance, in which every host call fails.
#[derive(Clone)]
pub struct SettingsChecker {
    runtime: Runtime,
    setup: Setup,
}

impl Runtime {
    /// Compiles `wasm`, which `id` names in the log.
    pub async fn settings_checker(
        &self,
        id: &str,
        wasm: Bytes,
    ) -> Result<SettingsChecker, LoadError> {
        // Only a call that is granted shows that the guest's answer hangs on the host.
        let grants = Grants {
            capabilities: HostCapabilities::all(),
            ..Grants::default()
        };
        let module = self.compile(wasm, Holder::default()).await?;
        Ok(SettingsChecker {
            runtime: self.clone(),
            setup: self.setup(module, PolicyContext::new(id, grants, Arc::new(NoHost))),
        })
    }
}

impl SettingsChecker {
    /// The module's own words if it refuses the settings. An error means that it gave no answer
    /// which would hold with a host, and with other limits.
    pub async fn objection(&self, settings: ModuleSettings) -> Result<Option<String>, LoadError> {
        let spec = ModuleSpec {
            settings,
            ..ModuleSpec::default()
        };
        let configured = (self.runtime).configured(self.setup.clone(), &spec, Abi::Wapc(None))?;
        let asked = async move { configured.settings_refusal().await };
        let answer = self.runtime.in_background(asked).await;
        match answer.ok_or_else(|| LoadError::lasting("the check was cut short"))?? {
            Some(refusal) if refusal.may_pass => Err(refusal),
            refusal => Ok(refusal.map(|refusal| refusal.message)),
        }
    }
}
