//! `builtin://probes`: long-running containers must have health probes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wasmgate_sdk::views::Container;
use wasmgate_sdk::{Error, Image, ImagePattern, Policy, Request, Result, Verdict};

wasmgate_sdk::policy!(Settings);

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    /// The probes that each container must have.
    require: Vec<Probe>,
    /// Also require them of sidecars: init containers whose `restartPolicy` is `Always`.
    sidecars: bool,
    /// Containers whose image matches one of these patterns are left alone.
    ignore_images: Vec<ImagePattern>,
}

#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Probe {
    Liveness,
    Readiness,
    Startup,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            require: vec![Probe::Liveness, Probe::Readiness],
            sidecars: false,
            ignore_images: Vec::new(),
        }
    }
}

impl Policy for Settings {
    fn prepare(&mut self) -> Result<()> {
        if self.require.is_empty() {
            return Err(Error::new("require: name at least one probe"));
        }
        Ok(())
    }

    fn validate(&self, request: &Request<'_>, verdict: &mut Verdict) -> Result<()> {
        request.check_pod(verdict, |pod, verdict| {
            let spec = pod.spec();
            if matches!(spec.restart_policy(), "Never" | "OnFailure") {
                return Ok(());
            }
            let is_sidecar =
                |init: &Container<'_>| self.sidecars && init.restart_policy() == "Always";
            let containers = spec
                .init_containers()
                .filter(is_sidecar)
                .chain(spec.containers());
            for container in containers.filter(|container| !self.ignores(*container)) {
                for key in self.require.iter().map(|probe| probe.key()) {
                    if !container.get(key).is_set() {
                        let reason = ["is required in container '", container.name(), "'"].concat();
                        verdict.deny(container.field(&[key]), reason);
                    }
                }
            }
            Ok(())
        })
    }
}

impl Settings {
    fn ignores(&self, container: Container<'_>) -> bool {
        (self.ignore_images.iter()).any(|pattern| {
            Image::parse(container.image()).is_ok_and(|image| pattern.matches(&image))
        })
    }
}

impl Probe {
    fn key(self) -> &'static str {
        match self {
            Self::Liveness => "livenessProbe",
            Self::Readiness => "readinessProbe",
            Self::Startup => "startupProbe",
        }
    }
}
