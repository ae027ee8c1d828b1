//! What a dialect adds to the language.

use serde_json::Value as Json;

use crate::ClusterReader;
use crate::error::{Evaluated, Fault};
use crate::library::{Context, STEP};
use crate::value::Value;

/// The default is Kubernetes' own.
#[derive(Clone, Copy, Debug, Default)]
pub struct Environment {
    /// Further functions. Where one has the name of another, the types of the arguments decide.
    pub functions: &'static [&'static [Extension]],
    /// The same, for one kind of policy.
    pub more_functions: &'static [Extension],
    /// The name of a value that comes with each request, in place of `params`.
    pub given: Option<&'static str>,
    /// Fields of that value that are names of their own.
    pub given_fields: &'static [&'static str],
    /// Whether a policy is judged as by Kyverno. Its variables keep their values from one mutation to
    /// the next, its messages may have several lines, and there is no `authorizer`.
    pub is_kyverno: bool,
}

/// A function that a dialect adds.
#[derive(Debug)]
pub struct Extension {
    /// Such as `json.marshal`.
    pub name: &'static str,
    /// Separated by spaces: `(string)int` for a function and `string.(int)bool` for a method. A type
    /// with a capital letter is the dialect's own, and any value may stand for it.
    pub signatures: &'static str,
    /// A method's receiver is its first argument.
    pub run: fn(&[Data], &dyn ClusterReader) -> Result<Data, Failure>,
}

/// Asks a [`ClusterReader`] for the nanoseconds since 1970, as eight bytes with the lowest first.
pub const CLOCK_CALL: &str = "wasi/clock";
/// Asks a [`ClusterReader`] for random bytes.
pub const RANDOM_CALL: &str = "wasi/random";

/// `time.now()`, for a dialect that has it.
pub const CLOCK: Extension = Extension {
    name: "time.now",
    signatures: "()timestamp",
    run: |_, host| now(host).map(Data::Timestamp).map_err(Failure::Other),
};

/// In nanoseconds since 1970.
pub fn now(host: &dyn ClusterReader) -> Result<i128, String> {
    let reading = host.call(CLOCK_CALL, &[])?.try_into();
    Ok(u64::from_le_bytes(reading.map_err(|_| "there is no clock")?).into())
}

/// An argument or a result of an [`Extension`].
#[derive(Clone, Debug, PartialEq)]
pub enum Data {
    /// Anything else.
    Json(Json),
    /// Not within a list or a map, where they are in base64.
    Bytes(Vec<u8>),
    /// Since 1970, in nanoseconds.
    Timestamp(i128),
    /// In nanoseconds.
    Duration(i64),
    /// Not within a list or a map, where it is the value or null.
    Optional(Option<Json>),
}

/// Why an [`Extension`] has no result.
#[derive(Debug)]
pub enum Failure {
    /// An argument is of the wrong type.
    NoOverload,
    /// What it looks up is out of reach.
    Lookup(String),
    /// Any other reason.
    Other(String),
}

/// A call of an [`Extension`] or a mention of `namespaceObject`, as it is written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Use {
    /// What is used.
    pub name: &'static str,
    /// Each that is a string literal, or else the name of its type.
    pub arguments: Vec<Result<String, &'static str>>,
}

impl Environment {
    pub(crate) fn named(&self, name: &str) -> impl Iterator<Item = &'static Extension> {
        self.functions
            .iter()
            .copied()
            .flatten()
            .chain(self.more_functions)
            .filter(move |it| it.name == name)
    }
}

impl Extension {
    pub(crate) fn call<'v>(
        &self,
        args: &[Value<'v>],
        context: &Context<'_>,
    ) -> Evaluated<Value<'v>> {
        const NANOS: i128 = 1_000_000_000;
        context.spend(10 * STEP)?;
        let data = args.iter().map(|arg| {
            Ok(match arg {
                Value::Bytes(bytes) => Data::Bytes(bytes.to_vec()),
                Value::Timestamp(seconds, nanos, _) => {
                    Data::Timestamp(i128::from(*seconds) * NANOS + i128::from(*nanos))
                }
                Value::Duration(nanos) => Data::Duration(*nanos),
                Value::Double(number) => Data::Json((*number).into()),
                other => Data::Json(other.to_json(None, context)?),
            })
        });
        let data = data.collect::<Evaluated<Vec<_>>>()?;
        let cluster = context
            .cluster
            .ok_or_else(|| Fault::Lookup("no cluster is available here".into()))?;
        let named = |cause: String| format!("{}: {cause}", self.name);
        match (self.run)(&data, cluster) {
            Ok(Data::Json(json)) => Ok(Value::from_json(json)),
            Ok(Data::Bytes(bytes)) => Ok(Value::Bytes(bytes.into())),
            Ok(Data::Timestamp(nanos)) => Ok(Value::Timestamp(
                nanos.div_euclid(NANOS) as i64,
                nanos.rem_euclid(NANOS) as u32,
                0,
            )),
            Ok(Data::Duration(nanos)) => Ok(Value::Duration(nanos)),
            Ok(Data::Optional(json)) => Ok(Value::optional(json.map(Value::from_json))),
            Err(Failure::NoOverload) => Err(Fault::new(named("no such overload".into()))),
            Err(Failure::Lookup(cause)) => Err(Fault::Lookup(named(cause).into())),
            Err(Failure::Other(cause)) => Err(Fault::new(named(cause))),
        }
    }
}

impl Data {
    /// A string.
    pub fn text(&self) -> Result<&str, Failure> {
        self.json()?.as_str().ok_or(Failure::NoOverload)
    }

    /// Anything that JSON has.
    pub fn json(&self) -> Result<&Json, Failure> {
        match self {
            Self::Json(json) => Ok(json),
            _ => Err(Failure::NoOverload),
        }
    }
}

impl<T: Into<Json>> From<T> for Data {
    fn from(value: T) -> Self {
        Self::Json(value.into())
    }
}
