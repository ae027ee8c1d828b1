//! The file format of kwctl's recordings: a YAML list whose requests are themselves tagged YAML.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use wasmgate_kubernetes::yaml;
use wasmgate_policy::host::HostError;

use crate::call::DecodedCall;
use crate::oci::Verify;

/// A call, and its reply or the cause of its failure.
pub(super) type Exchange = (DecodedCall, Result<String, HostError>);

/// kwctl's own cache asks this; no policy does.
const INTERNAL_TAG: &str = "HasKubernetesListResourceAllResultChangedSinceInstant";

#[derive(Deserialize)]
struct RecordedExchange {
    request: String,
    response: Response,
}

#[derive(Deserialize)]
#[serde(tag = "type")]
enum Response {
    Success { payload: String },
    Error { message: String },
}

pub(super) fn read(bytes: &[u8]) -> Result<Vec<Exchange>, String> {
    let Some(document) = yaml::single(bytes).map_err(|error| error.to_string())? else {
        return Ok(Vec::new());
    };
    let entries = document.value.as_array();
    let entries = entries.ok_or("expected a list of exchanges")?;
    let exchanges = entries.iter().enumerate().filter_map(|(index, entry)| {
        let located = |cause| format!("line {}: {cause}", document.line_of(&[&index.to_string()]));
        read_exchange(entry).map_err(located).transpose()
    });
    exchanges.collect()
}

fn read_exchange(entry: &Value) -> Result<Option<Exchange>, String> {
    let RecordedExchange { request, response } = typed(entry)?;
    let tagged = request.trim_start().trim_start_matches("---").trim_start();
    let (tag, fields) = (tagged.strip_prefix('!'))
        .and_then(|tagged| tagged.split_once(char::is_whitespace))
        .ok_or("request: expected a tag such as !KubernetesGetResource, then its fields")?;
    if tag == INTERNAL_TAG {
        return Ok(None);
    }
    let fields = yaml::single(fields.as_bytes());
    let fields = fields.map_err(|error| format!("request: {}", error.cause()))?;
    let call = json!({ tag: fields.map(|document| document.value) });
    let call = match tag.starts_with("Sigstore") {
        true => Verify::from_tagged(call).map(|it| DecodedCall::Verify(it.into())),
        false => typed(&call),
    };
    let call = call.map_err(|cause| format!("request: {cause}"))?;
    let answer = match response {
        Response::Success { payload } => Ok(payload),
        Response::Error { message } => Err(failure(&call, message)),
    };
    Ok(Some((call, answer)))
}

/// The format has only text, so a missing object is known by the very words that this call gets.
fn failure(call: &DecodedCall, message: String) -> HostError {
    match call {
        DecodedCall::KubernetesGetResource(get) if message == get.not_found().to_string() => {
            get.not_found()
        }
        _ => HostError::Unavailable(message),
    }
}

fn typed<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| error.to_string())
}

pub(super) fn write(exchanges: &[Exchange]) -> String {
    if exchanges.is_empty() {
        return "[]\n".to_owned();
    }
    let mut text = String::new();
    for (call, answer) in exchanges {
        let (tag, fields) = split(call);
        text += &format!("- type: Exchange\n  request: |\n    !{tag}\n");
        for (key, value) in fields.as_object().into_iter().flatten() {
            text += &format!("    {key}: {}\n", flow(value));
        }
        let (kind, key, value) = match answer {
            Ok(payload) => ("Success", "payload", scalar(payload)),
            Err(error) => ("Error", "message", scalar(&error.to_string())),
        };
        text += &format!("  response:\n    type: {kind}\n    {key}: {value}\n");
    }
    text
}

pub(super) fn describe(call: &DecodedCall) -> String {
    let (tag, fields) = split(call);
    format!("{tag} {fields}")
}

fn split(call: &DecodedCall) -> (String, Value) {
    let tagged = match call {
        DecodedCall::Verify(verify) => Ok(verify.to_tagged()),
        other => serde_json::to_value(other),
    };
    match tagged {
        Ok(Value::Object(tagged)) => tagged.into_iter().next().unwrap_or_default(),
        _ => Default::default(),
    }
}

/// Single quotes where they will do, since they leave JSON readable.
fn scalar(text: &str) -> String {
    match text.contains(needs_escape) {
        true => flow(&text.into()),
        false => format!("'{}'", text.replace('\'', "''")),
    }
}

/// JSON is YAML, but for a few characters that YAML takes for line breaks or forbids.
fn flow(value: &Value) -> String {
    let mut text = String::new();
    for character in value.to_string().chars() {
        match needs_escape(character) {
            true => text += &format!("\\u{:04x}", u32::from(character)),
            false => text.push(character),
        }
    }
    text
}

fn needs_escape(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(5),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_text_survives_a_recording(text in r#"(?s)[ '":#\n\x{85}\x{2028}a-c]{0,9}|.{0,9}|yes"#) {
            let fields = json!({"image": text, "pub_keys": [text], "annotations": {&text: text}});
            let verify = Verify::from_tagged(json!({"SigstorePubKeyVerify": fields})).unwrap().into();
            let exchanges = vec![
                (DecodedCall::DnsLookupHost { host: text.clone() }, Ok(text.clone())),
                (DecodedCall::Verify(verify), Err(HostError::Unavailable(text))),
            ];
            prop_assert_eq!(read(write(&exchanges).as_bytes()), Ok(exchanges));
        }
    }

    #[test]
    fn only_the_exact_words_for_the_very_object_mean_that_it_is_missing() {
        let words = "Cannot find v1/Namespace named 'shop' inside of namespace 'None'";
        for (tag, message, missing) in [
            ("KubernetesGetResource", words.to_owned(), true),
            (
                "KubernetesGetResource",
                words.replace("shop", "mall"),
                false,
            ),
            (
                "KubernetesGetResource",
                format!("a proxy said: {words}"),
                false,
            ),
            (
                "KubernetesGetResource",
                "Cannot find resource v1/Namespace".into(),
                false,
            ),
            ("KubernetesListResourceAll", words.to_owned(), false),
        ] {
            let request = format!("!{tag} {{api_version: v1, kind: Namespace, name: shop}}");
            let entry =
                json!({"request": request, "response": {"type": "Error", "message": message}});
            let error = read_exchange(&entry).unwrap().unwrap().1.unwrap_err();
            assert_eq!(
                matches!(error, HostError::NotFound(_)),
                missing,
                "{message}"
            );
            assert_eq!(error.to_string(), message);
        }
    }

    #[test]
    fn an_error_names_the_line_and_the_field() {
        let text = "- {request: '!OciManifest {image: a}', response: {type: Error, message: m}}\n\
                    - {request: '!OciManifest {picture: a}', response: {type: Error, message: m}}";
        assert_eq!(
            read(text.as_bytes()).unwrap_err(),
            "line 2: request: OciManifest: missing field `image`"
        );
    }
}
