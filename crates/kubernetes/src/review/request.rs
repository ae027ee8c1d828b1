//! Reads a request's envelope and keeps its objects as the bytes they came in.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::error::Category;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use wasmgate_cel::Document;

use crate::json::{MAX_DEPTH, too_deep};
use crate::matching::Resource;
use crate::text::{NotText, decode};

/// What a policy is asked about: an admission request, or any JSON for a raw policy.
#[derive(Debug, Clone)]
pub struct Request {
    json: String,
    subject: Option<Range<usize>>,
    old_object: Option<Range<usize>>,
    uid: String,
    envelope: Option<Envelope>,
    /// Found once, however many policies deny the request.
    pub(super) only_removes_finalizers: OnceLock<bool>,
    index: OnceLock<Vec<u8>>,
    memos: [(OnceLock<u64>, Memo); 4],
}

/// What one policy makes of a request for others to use.
pub type Memo = OnceLock<Arc<dyn Any + Send + Sync>>;

/// The parts of an admission request that the host itself reads.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs, reason = "Kubernetes' own fields")]
pub struct Envelope {
    pub operation: String,
    pub kind: GroupVersionKind,
    pub resource: GroupVersionResource,
    /// The kind's name alone.
    pub request_kind: Option<String>,
    pub sub_resource: Option<String>,
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub username: String,
    pub dry_run: bool,
}

/// The type of a request's object.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "Kubernetes' own fields")]
pub struct GroupVersionKind {
    pub group: String,
    pub version: String,
    pub kind: String,
}

/// The resource that a request addresses.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "Kubernetes' own fields")]
pub struct GroupVersionResource {
    pub group: String,
    pub version: String,
    pub resource: String,
}

/// Why a body is no request.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum RequestError {
    /// It is not JSON.
    #[error("not valid JSON: {0}")]
    Syntax(String),
    /// It is nested past [`MAX_DEPTH`].
    #[error("nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    /// A field is missing, or of the wrong type.
    #[error("not a valid request: {0}")]
    Shape(String),
}

impl From<NotText> for RequestError {
    fn from(error: NotText) -> Self {
        Self::Syntax(error.to_string())
    }
}

impl Envelope {
    /// The resource as rules match it.
    pub fn addressed(&self) -> Resource<'_> {
        let resource = Resource {
            group: &self.resource.group,
            version: &self.resource.version,
            plural: &self.resource.resource,
            subresource: self.sub_resource.as_deref().unwrap_or_default(),
            namespaced: self.namespace.as_ref().is_some_and(|name| !name.is_empty()),
        };
        // A request about a Namespace names it as its namespace too.
        Resource {
            namespaced: resource.namespaced && !resource.is_namespace(),
            ..resource
        }
    }
}

impl Request {
    /// Reads `{"request": AdmissionRequest}`, as the API server sends it.
    pub fn from_review(body: &[u8]) -> Result<Self, RequestError> {
        let body = decode(body)?;
        Self::from_fields(parse::<Wrapped<Fields>>(&body)?.request, body.len())
    }

    /// Reads a bare AdmissionRequest.
    pub fn from_admission_request(json: &[u8]) -> Result<Self, RequestError> {
        Self::from_fields(parse(&decode(json)?)?, json.len())
    }

    /// Reads `{"request": anything}`, the body of a call to a raw policy.
    pub fn from_raw_review(body: &[u8]) -> Result<Self, RequestError> {
        let body = decode(body)?;
        Ok(Self::raw(parse::<Wrapped<&RawValue>>(&body)?.request))
    }

    /// Takes any JSON value as a raw policy's request.
    pub fn from_raw(json: &[u8]) -> Result<Self, RequestError> {
        Ok(Self::raw(parse(&decode(json)?)?))
    }

    /// The JSON that guests see as `request`.
    pub fn json(&self) -> &str {
        &self.json
    }

    /// CEL's index of [`json`](Self::json), made once however many policies read it. `None` unless it
    /// is an admission request whose objects are JSON objects.
    pub fn index(&self) -> Option<&[u8]> {
        let mut objects = [self.subject(), self.old_object()].into_iter().flatten();
        let is_usual = self.envelope.is_some() && objects.all(|it| it.starts_with('{'));
        is_usual.then(|| &**self.index.get_or_init(|| Document::new(&self.json).index()))
    }

    /// The memo of the policies that give this key. The first to ask gets none, as it may be the only one.
    pub fn memo(&self, key: u64) -> Option<&Memo> {
        for (owner, memo) in &self.memos {
            match owner.set(key) {
                Ok(()) => break,
                Err(_) if owner.get() == Some(&key) => return Some(memo),
                Err(_) => {}
            }
        }
        None
    }

    /// What a mutation is compared with: the object, or the whole of a raw request.
    pub fn subject(&self) -> Option<&str> {
        self.subject.clone().map(|range| &self.json[range])
    }

    /// The JSON of the object as it is stored, in an update or a deletion.
    pub fn old_object(&self) -> Option<&str> {
        self.old_object.clone().map(|range| &self.json[range])
    }

    /// The same update, but one that leaves the object as it is.
    pub fn changing_nothing(&self) -> Option<Self> {
        self.with_object(self.old_object()?)
    }

    /// The same admission request about another object, which must be JSON. `None` if it has no
    /// object, or would be too deep.
    pub fn with_object(&self, object: &str) -> Option<Self> {
        let Range { start, end } = self.subject.clone()?;
        let json = [&self.json[..start], object, &self.json[end..]].concat();
        // The old object comes after the new.
        let moved = |at: usize| at - end + start + object.len();
        let request = Self {
            json,
            subject: Some(start..moved(end)),
            old_object: (self.old_object.clone()).map(|old| moved(old.start)..moved(old.end)),
            uid: self.uid.clone(),
            envelope: Some(self.envelope.clone()?),
            only_removes_finalizers: OnceLock::new(),
            index: OnceLock::new(),
            memos: Default::default(),
        };
        (!too_deep(request.json.as_bytes())).then_some(request)
    }

    /// The request that would create the old object of this one.
    pub fn creating_old_object(&self) -> Option<Self> {
        let mut fields: BTreeMap<&str, &RawValue> = serde_json::from_str(&self.json).ok()?;
        let old = fields.remove("oldObject")?;
        fields.retain(|name, _| !["subResource", "requestSubResource", "options"].contains(name));
        fields.insert("object", old);
        fields.insert("operation", serde_json::from_str(r#""CREATE""#).ok()?);
        Self::from_admission_request(&serde_json::to_vec(&fields).ok()?).ok()
    }

    /// The same request with this JSON in some of its fields. Null removes one.
    pub fn with_fields(&self, changes: &[(&str, &str)]) -> Result<Self, RequestError> {
        let mut fields: BTreeMap<&str, &RawValue> = parse(&self.json)?;
        for (name, json) in changes {
            fields.insert(name, parse(json)?);
        }
        Self::from_admission_request(&serde_json::to_vec(&fields).expect("it is JSON"))
    }

    /// Shows guests this JSON under a name that an AdmissionRequest does not have.
    pub fn add_field(&mut self, name: &str, json: &str) {
        (self.index, self.memos) = Default::default();
        self.json
            .insert_str(self.json.len() - 1, &format!(",\"{name}\":{json}"));
    }

    /// What the response must repeat.
    pub fn uid(&self) -> &str {
        &self.uid
    }

    /// `None` for a raw request.
    pub fn envelope(&self) -> Option<&Envelope> {
        self.envelope.as_ref()
    }

    /// Whether it carries a Secret, in which case nothing that a policy says of it is logged.
    pub fn holds_secret(&self) -> bool {
        self.envelope().is_some_and(|envelope| {
            envelope.kind.group.is_empty() && envelope.kind.kind == "Secret"
        })
    }

    /// What may be logged of a policy's words about this request. SDKs quote the whole request when
    /// they cannot decode it, so the text is cut where JSON begins.
    pub fn loggable<'a>(&self, text: &'a str) -> &'a str {
        if self.holds_secret() {
            return "(withheld, as the request holds a Secret)";
        }
        let json = ["{\"", "{\\\""]
            .iter()
            .filter_map(|opening| text.find(opening))
            .min();
        &text[..text.floor_char_boundary(json.unwrap_or(usize::MAX).min(2048))]
    }

    fn raw(value: &RawValue) -> Self {
        #[derive(Deserialize)]
        struct Identified {
            uid: String,
        }
        let json = value.get();
        let uid = Some(json)
            .filter(|json| json.starts_with('{'))
            .and_then(|json| serde_json::from_str::<Identified>(json).ok())
            .map(|identified| identified.uid);
        Self {
            json: json.to_owned(),
            subject: Some(0..json.len()),
            old_object: None,
            uid: uid.unwrap_or_default(),
            envelope: None,
            only_removes_finalizers: OnceLock::new(),
            index: OnceLock::new(),
            memos: Default::default(),
        }
    }

    fn from_fields(fields: Fields<'_>, size: usize) -> Result<Self, RequestError> {
        let kind: GroupVersionKind = field("kind", fields.kind)?;
        // Unless the request was converted, two fields repeat others and need no second reading.
        let repeats = |one: Option<&RawValue>, other: &RawValue| {
            one.is_some_and(|one| one.get() == other.get())
        };
        let envelope = Envelope {
            operation: field("operation", fields.operation)?,
            resource: field("resource", fields.resource)?,
            request_kind: match repeats(fields.request_kind, fields.kind) {
                true => Some(kind.kind.clone()),
                false => optional("requestKind", fields.request_kind)?
                    .map(|it: GroupVersionKind| it.kind),
            },
            kind,
            sub_resource: optional("subResource", fields.sub_resource)?,
            name: optional("name", fields.name)?,
            namespace: optional("namespace", fields.namespace)?,
            username: (field::<UserInfo>("userInfo", fields.user_info)?.username)
                .unwrap_or_default(),
            dry_run: optional("dryRun", fields.dry_run)?.unwrap_or_default(),
        };
        if !repeats(fields.request_resource, fields.resource) {
            optional::<GroupVersionResource>("requestResource", fields.request_resource)?;
        }
        optional::<String>("requestSubResource", fields.request_sub_resource)?;
        let user_info = without_nulls("userInfo", fields.user_info)?;

        // Null fields are left out: SDKs cannot decode some of them, and Rego finds null truthy.
        let mut json = String::with_capacity(size);
        json.push_str("{\"uid\":");
        json.push_str(fields.uid.get());
        let mut append = |key: &str, value: Option<&RawValue>| {
            let value = value?.get();
            json.extend([",\"", key, "\":", value]);
            Some(json.len() - value.len()..json.len())
        };
        append("kind", Some(fields.kind));
        append("resource", Some(fields.resource));
        append("subResource", fields.sub_resource);
        append("requestKind", fields.request_kind);
        append("requestResource", fields.request_resource);
        append("requestSubResource", fields.request_sub_resource);
        append("name", fields.name);
        append("namespace", fields.namespace);
        append("operation", Some(fields.operation));
        append("userInfo", user_info.as_deref().or(Some(fields.user_info)));
        let subject = append("object", fields.object);
        let old_object = append("oldObject", fields.old_object);
        append("dryRun", fields.dry_run);
        append("options", fields.options);
        json.push('}');

        Ok(Self {
            json,
            subject,
            old_object,
            uid: field("uid", fields.uid)?,
            envelope: Some(envelope),
            only_removes_finalizers: OnceLock::new(),
            index: OnceLock::new(),
            memos: Default::default(),
        })
    }
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a `request`")]
struct Wrapped<T> {
    request: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an AdmissionRequest")]
struct Fields<'a> {
    #[serde(borrow)]
    uid: &'a RawValue,
    kind: &'a RawValue,
    resource: &'a RawValue,
    operation: &'a RawValue,
    user_info: &'a RawValue,
    sub_resource: Option<&'a RawValue>,
    request_kind: Option<&'a RawValue>,
    request_resource: Option<&'a RawValue>,
    request_sub_resource: Option<&'a RawValue>,
    name: Option<&'a RawValue>,
    namespace: Option<&'a RawValue>,
    object: Option<&'a RawValue>,
    old_object: Option<&'a RawValue>,
    dry_run: Option<&'a RawValue>,
    options: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "of most fields, only the shape is checked")]
struct UserInfo {
    username: Option<String>,
    uid: Option<AnyText>,
    groups: Option<Vec<AnyText>>,
    extra: Option<BTreeMap<AnyText, Option<Vec<AnyText>>>>,
}

/// A string that is checked and not kept, so that a list of them allocates nothing.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(field_identifier, expecting = "a string")]
enum AnyText {
    #[serde(other)]
    Any,
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, RequestError> {
    if too_deep(text.as_bytes()) {
        return Err(RequestError::TooDeep);
    }
    serde_json::from_str(text).map_err(|error| {
        // A wrong shape can be met before the broken syntax that follows it.
        let syntax = match error.classify() {
            Category::Data => serde_json::from_str::<&RawValue>(text).err(),
            _ => return RequestError::Syntax(error.to_string()),
        };
        match syntax {
            Some(syntax) => RequestError::Syntax(syntax.to_string()),
            None => RequestError::Shape(brief(&error)),
        }
    })
}

/// serde quotes the value it did not expect, and that can be megabytes long.
fn brief(error: &serde_json::Error) -> String {
    crate::text::shorten(&error.to_string(), 300).into_owned()
}

fn field<T: DeserializeOwned>(name: &str, value: &RawValue) -> Result<T, RequestError> {
    serde_json::from_str(value.get())
        .map_err(|error| RequestError::Shape(format!("field `{name}`: {}", brief(&error))))
}

fn optional<T: DeserializeOwned>(
    name: &str,
    value: Option<&RawValue>,
) -> Result<Option<T>, RequestError> {
    value.map(|value| field(name, value)).transpose()
}

/// Checks that `value` is an object, and gives a copy without null members if it may have any.
fn without_nulls(name: &str, value: &RawValue) -> Result<Option<Box<RawValue>>, RequestError> {
    if value.get().starts_with('{') && !value.get().contains("null") {
        return Ok(None);
    }
    let mut members: Map<String, Value> = field(name, value)?;
    members.retain(|_, member| !member.is_null());
    Ok(serde_json::value::to_raw_value(&members).ok())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn review(extra: Value) -> Vec<u8> {
        let mut request = json!({
            "uid": "1", "operation": "CREATE", "userInfo": {},
            "kind": {"group": "", "version": "v1", "kind": "Pod"},
            "resource": {"group": "", "version": "v1", "resource": "pods"},
        });
        for (key, value) in extra.as_object().unwrap() {
            request[key] = value.clone();
        }
        json!({"request": request}).to_string().into_bytes()
    }

    #[test]
    fn null_and_unknown_fields_are_dropped_but_nulls_in_objects_stay() {
        let request = Request::from_review(&review(json!({
            "object": {"a": null}, "oldObject": null, "options": null, "novel": 1,
            "userInfo": {"username": "u", "groups": null},
        })))
        .unwrap();
        let seen: Value = serde_json::from_str(request.json()).unwrap();
        let keys: Vec<_> = seen.as_object().unwrap().keys().collect();
        assert_eq!(keys.len(), 6, "{keys:?}");
        assert_eq!(seen["userInfo"], json!({"username": "u"}));
        assert_eq!(request.subject(), Some(r#"{"a":null}"#));
    }

    #[test]
    fn with_another_object_it_is_as_if_sent_so() {
        let update = |object: Value| {
            let objects = json!({"object": object, "oldObject": {"old": 1}, "dryRun": true});
            Request::from_review(&review(objects)).unwrap()
        };
        let request = update(json!({"a": "middling"}));
        for object in [json!({}), json!({"a": "é much longer one"})] {
            let changed = request.with_object(&object.to_string()).unwrap();
            assert_eq!(format!("{changed:?}"), format!("{:?}", update(object)));
        }
        let deep = "[".repeat(MAX_DEPTH) + &"]".repeat(MAX_DEPTH);
        assert!(request.with_object(&deep).is_none());
    }

    #[test]
    fn errors_tell_syntax_from_shape() {
        for body in [&b"{"[..], b"", b"\xff", br#"{"request": 1, oops"#] {
            let error = Request::from_review(body).unwrap_err();
            assert!(matches!(error, RequestError::Syntax(_)), "{error}");
        }
        for (field, value) in [
            ("uid", json!(1)),
            ("kind", json!({})),
            ("userInfo", json!(3)),
            ("userInfo", json!({"groups": [1]})),
            ("requestKind", json!({})),
            ("requestResource", json!({})),
        ] {
            let error = Request::from_review(&review(json!({field: value}))).unwrap_err();
            assert!(matches!(&error, RequestError::Shape(text) if text.contains(field)));
        }
    }

    #[test]
    fn depth_counts_brackets_outside_strings_only() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        assert!(Request::from_raw(nested(MAX_DEPTH).as_bytes()).is_ok());
        let error = Request::from_raw(nested(MAX_DEPTH + 1).as_bytes()).unwrap_err();
        assert_eq!(error, RequestError::TooDeep);
        let quoted = json!([format!("\\\"{}", "[".repeat(9999))]).to_string();
        assert!(Request::from_raw(quoted.as_bytes()).is_ok());
    }

    #[test]
    fn a_raw_request_has_a_uid_only_if_it_is_a_string() {
        let uid = |json: &str| Request::from_raw(json.as_bytes()).unwrap().uid;
        assert_eq!(uid(r#"{"uid": "x"}"#), "x");
        assert_eq!(uid(r#"{"uid": 1}"#), "");
        assert_eq!(uid(r#"["x"]"#), "");
    }
}
