//! Reads a guest's reply to `validate`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use wasmgate_kubernetes::json::{self, Shape};
use wasmgate_kubernetes::review::{Request, Status};

use super::{Answer, Dropped, Remark, Verdict};

const MUTATION_WITHOUT_OBJECT: &str = "Incoming object is null, which happens only with DELETE operations, but the policy is attempting a mutation. This is not allowed";

#[derive(Deserialize)]
struct Reply<'a> {
    accepted: bool,
    message: Option<String>,
    code: Option<u16>,
    #[serde(borrow)]
    mutated_object: Option<&'a RawValue>,
    audit_annotations: Option<BTreeMap<String, String>>,
    warnings: Option<Vec<String>>,
    remark: Option<&'a RawValue>,
    violations: Option<&'a RawValue>,
}

/// The answer in `reply`, or why there is none. With it come the fields that its patch removes, if
/// the module might not have meant to.
pub fn interpret(reply: &[u8], request: &Request) -> Result<(Answer, Option<Dropped>), String> {
    // serde would also read an array, field by field, and `[true, …]` is no acceptance.
    if reply.trim_ascii_start().starts_with(b"[") {
        return Err("expected an object, found an array".into());
    }
    let reply: Reply = serde_json::from_slice(reply).map_err(|error| error.to_string())?;
    let (mut dropped, mut object) = (None, None);
    let verdict = match (reply.accepted, reply.mutated_object, request.subject()) {
        (false, ..) => Verdict::Deny,
        (true, None, _) => Verdict::Allow,
        (true, Some(_), None) => return Ok((Answer::deny(MUTATION_WITHOUT_OBJECT), None)),
        (true, Some(mutated), Some(original)) => {
            let is_raw = request.envelope().is_none();
            let changed = object_in(mutated.get(), original, is_raw)?;
            let unreadable = |error| format!("cannot read mutated_object: {error}");
            let [was, is] = json::parse_differences([original, &changed]).map_err(unreadable)?;
            let verdict = verdict_between(&was, &is);
            if !is_raw && verdict != Verdict::Allow {
                // Telling why a field has gone takes all of both.
                if Dropped::between(was, is).is_some() {
                    let whole = |text| json::parse(text).map_err(unreadable);
                    dropped = Dropped::between(whole(original)?, whole(&changed)?);
                }
                object = Some(changed);
            }
            verdict
        }
    };
    let has_status = reply.message.is_some() || reply.code.is_some();
    // Somebody else's module may mean another thing by that name. It then gives only a message.
    let violations = reply.violations.filter(|_| !reply.accepted);
    let violations = violations.and_then(|list| serde_json::from_str(list.get()).ok());
    let answer = Answer {
        verdict,
        object,
        violations: violations.unwrap_or_default(),
        keys: Default::default(),
        status: has_status.then(|| Status {
            message: reply.message,
            code: reply.code,
            ..Status::default()
        }),
        audit_annotations: reply.audit_annotations,
        warnings: reply.warnings,
        remark: match (reply.remark.map(RawValue::get), reply.accepted) {
            (Some(r#""unmatched""#), true) => Some(Remark::Unmatched),
            (Some(r#""misconfigured""#), false) => Some(Remark::Misconfigured),
            (Some(r#""inapplicable""#), true) => Some(Remark::Inapplicable),
            (Some(r#""excepted""#), true) => Some(Remark::Excepted),
            (Some(r#""valid-as-is""#), true) => Some(Remark::ValidAsIs),
            (Some(r#""fatal""#), false) => Some(Remark::Fatal),
            _ => None,
        },
    };
    Ok((answer, dropped))
}

/// About how many bytes [`interpret`] takes: the reply's tree, and for a mutation the object's too.
pub fn memory_to_interpret(reply: &[u8], request: &Request) -> usize {
    let size = |text: &str| Shape::of(text.as_bytes()).tree_size;
    let mutation = mutated_object(reply).map_or(0, |changed| {
        let encoded = serde_json::from_str::<String>(changed).unwrap_or_default();
        size(request.subject().unwrap_or_default()) + size(&encoded)
    });
    Shape::of(reply).tree_size + mutation
}

/// The JSON of the object that a reply accepts in place of the request's.
pub(super) fn mutated_object(reply: &[u8]) -> Option<&str> {
    let reply: Reply = serde_json::from_slice(reply).ok()?;
    reply
        .mutated_object
        .filter(|_| reply.accepted)
        .map(RawValue::get)
}

/// An acceptance, with the JSON Patch that turns `original` into `changed` if they differ.
pub(super) fn verdict_between(original: &Value, changed: &Value) -> Verdict {
    match json_patch::diff(original, changed) {
        patch if patch.0.is_empty() => Verdict::Allow,
        patch => Verdict::Mutate(serde_json::to_vec(&patch).expect("a patch is plain JSON")),
    }
}

/// The JSON that `mutated_object` stands for. Some SDKs put an object's into a string.
fn object_in(mutated: &str, original: &str, is_raw: bool) -> Result<String, String> {
    let was_object = original.starts_with('{');
    let encoded =
        (was_object && mutated.starts_with('"')).then(|| serde_json::from_str::<String>(mutated));
    let encoded = encoded
        .transpose()
        .map_err(|error| format!("cannot read mutated_object: {error}"))?;
    let changed = encoded.as_deref().map_or(mutated, str::trim_ascii);
    match was_object && (encoded.is_some() || !is_raw) && !changed.starts_with('{') {
        true => Err("mutated_object is not an object".into()),
        false => Ok(changed.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn request(object: Value) -> Request {
        let request = json!({
            "uid": "1", "operation": "CREATE", "userInfo": {}, "object": object,
            "kind": {"group": "", "version": "v1", "kind": "Pod"},
            "resource": {"group": "", "version": "v1", "resource": "pods"},
        });
        Request::from_admission_request(request.to_string().as_bytes()).unwrap()
    }

    fn verdict(reply: Value, object: Value) -> Result<Verdict, String> {
        interpret(reply.to_string().as_bytes(), &request(object)).map(|(answer, _)| answer.verdict)
    }

    fn objects() -> impl Strategy<Value = Value> {
        let key = || prop::sample::select(vec!["a", "b", "0", "-", "", "x/y", "~1", "é"]);
        let map = move |inner: BoxedStrategy<Value>| {
            prop::collection::btree_map(key(), inner, 0..5).prop_map(|map| json!(map))
        };
        let leaf = prop::sample::select(vec![json!(null), json!(1), json!(0.1), json!("s")]);
        let value = leaf.prop_recursive(4, 40, 5, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
                map(inner)
            ]
        });
        map(value.boxed())
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn applying_our_patch_gives_the_guests_object(before in objects(), after in objects()) {
            let mut patched = before.clone();
            let reply = json!({"accepted": true, "mutated_object": after});
            if let Verdict::Mutate(patch) = verdict(reply, before).unwrap() {
                let patch: json_patch::Patch = serde_json::from_slice(&patch).unwrap();
                json_patch::patch(&mut patched, &patch).unwrap();
            }
            prop_assert_eq!(patched, after);
        }
    }

    #[test]
    fn a_mutation_counts_only_if_accepted_and_different() {
        let reply = |accepted, object| json!({"accepted": accepted, "mutated_object": object});
        assert_eq!(
            verdict(reply(true, json!({"a": 1})), json!({"a": 1})),
            Ok(Verdict::Allow)
        );
        assert_eq!(
            verdict(reply(false, json!({"a": 2})), json!({"a": 1})),
            Ok(Verdict::Deny)
        );
        assert_eq!(
            verdict(reply(true, json!({"a": 2})), Value::Null),
            Ok(Verdict::Deny)
        );
        let encoded = reply(true, json!(r#"{"a": 2}"#)).to_string();
        let (answer, _) = interpret(encoded.as_bytes(), &request(json!({"a": 1}))).unwrap();
        assert!(matches!(answer.verdict, Verdict::Mutate(_)));
        assert_eq!(answer.object.unwrap(), r#"{"a": 2}"#);
    }

    #[test]
    fn garbage_is_never_a_verdict() {
        for reply in [
            json!({}),
            json!({"accepted": "true"}),
            json!([true, null, null, null, null, null]),
            json!({"accepted": true, "mutated_object": "[]"}),
            json!({"accepted": true, "mutated_object": 7}),
        ] {
            assert!(verdict(reply.clone(), json!({})).is_err(), "{reply}");
        }
    }
}
