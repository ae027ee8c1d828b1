//! A suite as it is written. `docs/reference/testing.md` describes each key.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use wasmgate_policy::violation::Keys;

/// Tests of some policies.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a suite, with `policy` and `tests`")]
pub(crate) struct Suite {
    /// Shown in reports. Default: the file's path.
    pub(super) name: Option<String>,
    /// What is tested: a module with its settings, or whatever `scan -p` takes, or a list of that.
    #[schemars(with = "PolicyShape")]
    pub(super) policy: Value,
    /// What policies can look up: objects, lists, and paths of files.
    #[serde(default)]
    #[schemars(with = "Vec<ObjectShape>")]
    pub(super) context: Vec<Value>,
    /// Whether objects get the API server's defaults, as in a scan.
    #[serde(default)]
    pub(super) defaults: bool,
    #[schemars(length(min = 1))]
    pub(super) tests: Vec<Case>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "a path, a list of paths, or `module` and `settings`"
)]
pub(super) struct Inline {
    /// A path, builtin://NAME or another URI.
    pub(super) module: String,
    pub(super) settings: Option<Map<String, Value>>,
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[allow(dead_code, reason = "it is read by hand, for a better error")]
enum PolicyShape {
    One(String),
    Many(Vec<String>),
    Inline(Inline),
}

/// An object, or the path of a file that holds it.
#[derive(JsonSchema)]
#[serde(untagged)]
#[allow(dead_code, reason = "it is read by hand, for a better error")]
enum ObjectShape {
    Path(String),
    Inline(Map<String, Value>),
}

/// One request, and what must come of it.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Case {
    pub(super) name: String,
    #[schemars(with = "Option<ObjectShape>")]
    pub(super) object: Option<Value>,
    #[schemars(with = "Option<ObjectShape>")]
    pub(super) old_object: Option<Value>,
    /// Default: CREATE with object, DELETE with oldObject, UPDATE with both.
    pub(super) operation: Option<Operation>,
    /// Such as ephemeralcontainers.
    pub(super) sub_resource: Option<String>,
    /// What has that subresource, if the object is of another kind. Default for a Scale: a Deployment.
    pub(super) parent: Option<Parent>,
    /// Default: the object's own, or `default`.
    pub(super) namespace: Option<String>,
    /// The caller.
    pub(super) user: Option<User>,
    /// A whole AdmissionReview or AdmissionRequest, in place of the keys above.
    #[schemars(with = "Option<ObjectShape>")]
    pub(super) request: Option<Value>,
    /// Replaces the settings of the suite's one policy.
    pub(super) settings: Option<Map<String, Value>>,
    /// Added to the suite's.
    #[serde(default)]
    #[schemars(with = "Vec<ObjectShape>")]
    pub(super) context: Vec<Value>,
    /// Replaces the suite's.
    pub(super) defaults: Option<bool>,
    #[schemars(required)]
    pub(super) expect: Option<Expect>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Parent {
    pub(super) api_version: String,
    pub(super) kind: String,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

#[derive(Clone, Default, Deserialize, serde::Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct User {
    username: String,
    uid: String,
    groups: Vec<String>,
    extra: std::collections::BTreeMap<String, Vec<String>>,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Expect {
    /// Whether some policy sees the request.
    pub(super) matched: Option<bool>,
    /// Whether it is admitted.
    pub(super) allowed: Option<bool>,
    /// Parts of the denial's message.
    pub(super) message: Option<Texts>,
    /// All the keys of the denial.
    pub(super) keys: Option<Keys>,
    /// The status code of the denial.
    pub(super) code: Option<u16>,
    /// Parts of the warnings. An empty list means that there is none.
    pub(super) warnings: Option<Texts>,
    /// Whether the object is changed.
    pub(super) mutated: Option<bool>,
    /// The whole object, after any mutation.
    #[schemars(with = "Option<ObjectShape>")]
    pub(super) object: Option<Value>,
    /// A part of it. A null says that a field is unset.
    #[schemars(with = "Option<ObjectShape>")]
    pub(super) object_contains: Option<Value>,
    /// Parts of the reason for which the settings are refused.
    pub(super) settings_error: Option<Texts>,
    /// Parts of the reason for which there is no verdict.
    pub(super) error: Option<Texts>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a text or a list of texts")]
pub(super) enum Texts {
    One(String),
    Many(Vec<String>),
}

impl Texts {
    pub(super) fn all(&self) -> &[String] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::Many(texts) => texts,
        }
    }
}

impl Operation {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Connect => "CONNECT",
        }
    }
}
