//! The functions that verify, and what they have found during one request.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use wasmgate_cel::{ClusterReader, Data, Extension, Failure};
use wasmgate_kubernetes::object::{items, text};

use super::ImageRules;
use crate::library::{ask, function, image_metadata};

pub(super) const SIGNATURES_CALL: &str = "oci/v2/verify";
pub(super) const ATTESTATIONS_CALL: &str = "oci/v1/verify_attestations";
/// These two go no further than the [`Session`].
const COUNT_CALL: &str = "session/count";
const PAYLOAD_CALL: &str = "session/payload";
/// How the host says that signatures were judged. After any other failure, nothing is known.
const VERDICTS: [&str; 4] = [
    "no signature",
    "no attestation",
    "signed by someone else",
    " is not enough: ",
];

pub(super) const FUNCTIONS: &[Extension] = &[
    function("verifyImageSignatures", "(string,dyn)int", |args, host| {
        relay(
            host,
            COUNT_CALL,
            json!({"image": args[0].text()?, "attestors": args[1].json()?}),
        )
    }),
    function(
        "verifyAttestationSignatures",
        "(string,string,dyn)int",
        |args, host| {
            relay(
                host,
                COUNT_CALL,
                json!({"image": args[0].text()?, "attestation": args[1].text()?, "attestors": args[2].json()?}),
            )
        },
    ),
    function("extractPayload", "(string,string)dyn", |args, host| {
        relay(
            host,
            PAYLOAD_CALL,
            json!({"image": args[0].text()?, "attestation": args[1].text()?}),
        )
    }),
    function("getImageData", "(string)dyn", image_metadata),
];

fn relay(host: &dyn ClusterReader, call: &str, question: Value) -> Result<Data, Failure> {
    ask(host, call, &question).map(Data::Json)
}

pub(super) struct Session<'a> {
    pub(super) rules: &'a ImageRules,
    pub(super) host: &'a dyn ClusterReader,
    pub(super) selected: &'a BTreeSet<&'a str>,
    pub(super) findings: RefCell<Findings>,
}

#[derive(Default)]
pub(super) struct Findings {
    pub(super) verified: BTreeSet<String>,
    /// Why attestors did not vouch for each image.
    pub(super) refusals: BTreeMap<String, BTreeSet<String>>,
    /// The newest verified statement, by image and predicate type.
    statements: BTreeMap<(String, String), Value>,
}

impl ClusterReader for Session<'_> {
    fn call(&self, operation: &str, payload: &[u8]) -> Result<Vec<u8>, String> {
        let answer = match operation {
            COUNT_CALL => Self::count,
            PAYLOAD_CALL => Self::payload,
            _ => return self.host.call(operation, payload),
        };
        let question: Value = serde_json::from_slice(payload).map_err(|it| it.to_string())?;
        let predicate_type = question["attestation"].as_str().map(|name| {
            let known = self.rules.attestations.get(name);
            known
                .map(String::as_str)
                .ok_or_else(|| format!("the policy has no attestation named {name}"))
        });
        Ok(answer(self, &question, predicate_type.transpose()?)?
            .to_string()
            .into())
    }
}

impl Session<'_> {
    fn count(&self, question: &Value, predicate_type: Option<&str>) -> Result<Value, String> {
        let (image, mut count) = (text(&question["image"]), 0);
        if !self.selected.contains(image)
            && !self
                .rules
                .selection
                .has(image, self.rules.pins, self.host)?
        {
            return Ok(count.into());
        }
        for attestor in items(&question["attestors"]) {
            let name = text(&attestor["name"]);
            let mut call = attestor["call"].clone();
            if !call.is_object() {
                return Err(format!(
                    "the attestor {name} has no value: {}",
                    text(&attestor["error"])
                ));
            }
            (call["image"], call["predicate_type"]) = (image.into(), predicate_type.into());
            let operation = predicate_type.map_or(SIGNATURES_CALL, |_| ATTESTATIONS_CALL);
            let reply = self.host.call(operation, call.to_string().as_bytes());
            let mut findings = self.findings.borrow_mut();
            match reply.map_err(plain) {
                Ok(reply) => {
                    count += 1;
                    findings.verified.insert(image.into());
                    if let Some(predicate_type) = predicate_type {
                        let reply: Value =
                            serde_json::from_slice(&reply).map_err(|it| it.to_string())?;
                        findings.statements.insert(
                            (image.into(), predicate_type.into()),
                            reply["statements"][0].clone(),
                        );
                    }
                }
                Err(cause)
                    if VERDICTS.iter().any(|it| cause.contains(it)) && !is_outage(&cause) =>
                {
                    findings
                        .refusals
                        .entry(image.into())
                        .or_default()
                        .insert(format!("attestor {name}: {cause}"));
                }
                Err(cause) => return Err(format!("attestor {name}: {cause}")),
            }
        }
        Ok(count.into())
    }

    fn payload(&self, question: &Value, predicate_type: Option<&str>) -> Result<Value, String> {
        let key = (
            text(&question["image"]).into(),
            predicate_type.unwrap_or_default().into(),
        );
        let statement = self.findings.borrow().statements.get(&key).cloned();
        statement.ok_or_else(|| {
            "the attestation must first be verified with verifyAttestationSignatures".into()
        })
    }
}

fn is_outage(cause: &str) -> bool {
    cause.contains("registry unreachable") || cause.contains("not authorised")
}

/// The host's error, without the words that Kubewarden puts before each.
pub(super) fn plain(error: String) -> String {
    error
        .trim_start_matches("Callback evaluation failure: ")
        .into()
}
