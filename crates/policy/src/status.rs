//! What a policy server says of itself at `/status`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::config::Mode;

/// The whole reply.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ServerStatus {
    /// Whether it takes traffic.
    pub ready: bool,
    /// Why the policies file as a whole is unusable. The last good one is still served.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_error: Option<String>,
    /// Slips in the policies file that spoil no entry.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// By id.
    pub policies: BTreeMap<String, PolicyStatus>,
    /// The members of each set that is served.
    pub sets: BTreeMap<String, Vec<String>>,
    /// Those of the sets that `/mutate` serves.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub mutating_sets: BTreeSet<String>,
    /// The revision of each exception, by the id of its entry.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub exceptions: BTreeMap<String, String>,
    /// When each running suspension ends, by policy id, or `*` for all.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub suspensions: BTreeMap<String, jiff::Timestamp>,
    /// The RBAC rules that the server needs and lacks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing_rights: Vec<String>,
    /// Absent when the server speaks plain HTTP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<TlsStatus>,
}

/// What a server says of one policy.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PolicyStatus {
    /// The revision that the configuration asks for, which `state` and `error` are about.
    pub wanted_revision: String,
    /// How far it has come.
    pub state: LoadState,
    /// Why it did not load.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What answers now: the wanted revision, the last good one, or nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serving: Option<Serving>,
    /// The RBAC rules that the server lacks for what this policy may read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing_rights: Vec<String>,
}

/// How far a revision has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LoadState {
    /// It is being fetched, compiled or checked.
    #[default]
    Loading,
    /// It answers.
    Loaded,
    /// It is tried again, with back-off, if the cause may pass.
    Failed,
}

/// The revision of a policy that answers.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Serving {
    /// The entry's `revision`, or a hash of the entry if it has none.
    pub revision: String,
    /// That of the policy's resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<i64>,
    /// The mode in which it is enforced now.
    pub mode: Mode,
    /// One for a policy; one per member, by name, for a group.
    pub modules: Vec<ModuleStatus>,
    /// Some exception names the policy.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub exceptions: bool,
    /// The audit routes fail a mutation that the policy may not make. Older servers passed it.
    pub mutation_checked: bool,
    /// Denials have keys, and exceptions may name them. Older servers drop such an exception.
    pub keys: bool,
}

/// One module of a policy.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ModuleStatus {
    /// Its name in a group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    /// Its address.
    pub module: String,
    /// `sha256:HEX` of the module's bytes.
    pub digest: String,
    /// The state that its evaluations begin in.
    pub start: Start,
    /// Why evaluations do not start from a fully warm image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_reason: Option<String>,
    /// It runs on slower code for now.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub optimizing: bool,
}

/// The state that each evaluation of a module begins in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    /// A fresh instance, while an image is being made.
    #[default]
    Warming,
    /// A fresh instance.
    Cold,
    /// An image taken after start-up.
    Started,
    /// An image taken after the settings check.
    Configured,
    /// An image taken after some made-up requests as well.
    Warm,
}

/// The certificates that a server uses.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TlsStatus {
    /// Lower-case hex SHA-256 of the served leaf certificate's DER.
    pub fingerprint: String,
    /// When it expires, in seconds since 1970.
    pub not_after: i64,
    /// Fingerprints of the CAs whose clients are accepted.
    pub client_cas: Vec<String>,
    /// Why newer files were not taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}
