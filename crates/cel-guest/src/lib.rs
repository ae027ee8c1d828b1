//! Joins CEL policies to the SDK, for the guests that run them.

#![warn(missing_docs)]

mod wasi;

use wasmgate_cel::admission::{Case, Mutated, Policy, Violation};
use wasmgate_cel::{CLOCK_CALL, ClusterReader, Document, RANDOM_CALL};
pub use wasmgate_kubernetes::mutation::{Manner, Subject};
use wasmgate_sdk::{Request, Verdict, host};

/// A denial's message lists the violations that fit in this many bytes, and counts the rest.
const LONGEST_MESSAGE: usize = 4000;

/// Passes lookups on to the host.
pub struct Host;

impl ClusterReader for Host {
    fn call(&self, operation: &str, payload: &[u8]) -> Result<Vec<u8>, String> {
        let (namespace, operation) = operation
            .split_once('/')
            .unwrap_or(("kubernetes", operation));
        host::call(namespace, operation, payload).map_err(|error| error.to_string())
    }
}

/// The same with a clock and random numbers, for which the module imports WASI.
pub struct WasiHost;

impl ClusterReader for WasiHost {
    fn call(&self, operation: &str, payload: &[u8]) -> Result<Vec<u8>, String> {
        match operation {
            CLOCK_CALL => wasi::now().map(|nanoseconds| nanoseconds.to_le_bytes().into()),
            RANDOM_CALL => wasi::random().map(Vec::from),
            _ => return Host.call(operation, payload),
        }
        .ok_or_else(|| format!("the host does not answer {operation}"))
    }
}

/// The request, for expressions to read.
pub fn document<'a>(request: &Request<'a>) -> Document<'a> {
    Document::indexed(request.json().raw(), request.cel_index())
}

/// Has Wasmgate index each request for this module, which it does once for all the policies of a set.
#[macro_export]
macro_rules! takes_index {
    () => {
        #[cfg(target_family = "wasm")]
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        extern "C" fn wasmgate_takes_index_1() {}
    };
}

/// Applies a policy's mutations to the request's [`object`]. With the outcome comes its JSON, if they touched it.
pub fn mutate(
    policy: &Policy,
    case: Case<'_>,
    object: &str,
    manner: Manner,
) -> (Mutated, Option<String>) {
    let kind = ["group", "version", "kind"].map(|field| case.request.text_at(&["kind", field]));
    let kind = kind.each_ref().map(String::as_str);
    let mut subject = Subject::new(object, kind, manner, case.cluster);
    let mutated = policy.mutate(case, &mut subject);
    (mutated, subject.finish())
}

/// The JSON of the request's object, if it has one to mutate.
pub fn object<'a>(request: &Document<'a>) -> Option<&'a str> {
    request
        .field_text("object")
        .filter(|it| it.starts_with('{'))
}

/// Denies the request with all of these.
pub fn deny(violations: Vec<Violation>, verdict: &mut Verdict) {
    if let Some(message) = shortened(&violations) {
        verdict.set_message(message);
    }
    for violation in violations {
        let reported = verdict.general_violation(&violation.check, violation.message);
        reported.subject(violation.subject).detail(violation.detail);
        for value in violation.values {
            reported.value(value);
        }
        if !violation.is_first {
            reported.added();
        }
    }
}

/// Fails the evaluation in a way that no failure policy lets through.
pub fn fail(message: String, verdict: &mut Verdict) {
    verdict.reject(message);
    verdict.set_remark("fatal");
}

/// The message of a denial whose violations do not all fit. The first is always whole.
fn shortened(violations: &[Violation]) -> Option<String> {
    let mut message = String::new();
    for (position, each) in violations.iter().enumerate() {
        let colon = if each.detail.is_empty() { "" } else { ": " };
        let text = [&each.message, colon, &each.detail, "; "].concat();
        if position > 0 && message.len() + text.len() > LONGEST_MESSAGE {
            return Some(format!("{message}and {} more", violations.len() - position));
        }
        message += &text;
    }
    None
}
