//! The level, the version and the names of the checks.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Settings {
    /// The level of the standard to enforce.
    #[serde(default)]
    #[schemars(extend("default" = "baseline"))]
    pub(crate) level: Level,
    /// `latest`, or the Kubernetes release whose standard applies, from `v1.23` on. The newest
    /// one known is `v1.37`, and later ones mean the same as `latest`.
    #[serde(default)]
    #[schemars(with = "String", pattern(r"^(latest|v1\.[0-9]+)$"), extend("default" = "latest"))]
    pub(crate) version: Version,
    /// Checks to leave out.
    #[serde(default)]
    pub(crate) exempt_checks: Vec<Check>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Level {
    #[default]
    Baseline,
    Restricted,
}

/// The minor number of a Kubernetes release; `None` is the latest.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Version(Option<u32>);

impl Version {
    pub(crate) fn since(self, minor: u32) -> bool {
        self.0.is_none_or(|ours| ours >= minor)
    }
}

impl TryFrom<String> for Version {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.strip_prefix("v1.").map(str::parse) {
            None if text == "latest" => Ok(Self(None)),
            Some(Ok(minor @ 23..)) => Ok(Self(Some(minor))),
            _ => Err(format!(
                "expected `latest` or a version from `v1.23` on, not `{text}`"
            )),
        }
    }
}

macro_rules! checks {
    ($($variant:ident = $name:literal,)*) => {
        // Named as in Kubernetes' own admission plugin.
        #[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
        pub(crate) enum Check {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Check {
            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

checks! {
    AppArmorProfile = "appArmorProfile",
    CapabilitiesBaseline = "capabilities_baseline",
    HostNamespaces = "hostNamespaces",
    HostPathVolumes = "hostPathVolumes",
    HostPorts = "hostPorts",
    HostProbes = "hostProbesAndHostLifecycle",
    Privileged = "privileged",
    ProcMount = "procMount",
    SeLinuxOptions = "seLinuxOptions",
    SeccompBaseline = "seccompProfile_baseline",
    Sysctls = "sysctls",
    WindowsHostProcess = "windowsHostProcess",
    AllowPrivilegeEscalation = "allowPrivilegeEscalation",
    CapabilitiesRestricted = "capabilities_restricted",
    ProcMountRestricted = "procMount_restricted",
    RestrictedVolumes = "restrictedVolumes",
    RunAsNonRoot = "runAsNonRoot",
    RunAsUser = "runAsUser",
    SeccompRestricted = "seccompProfile_restricted",
}
