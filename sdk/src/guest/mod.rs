//! The three operations of a policy module, and the prepared policy that they share.

mod settings;
#[cfg(test)]
mod tests;
#[cfg(target_family = "wasm")]
pub(crate) mod wapc;

use std::cell::RefCell;

use crate::error::catch_faults;
use crate::json::write_string;
use crate::{Document, Error, Json, Kind, Policy, Request, Result, Verdict};

/// A policy module's state: the policy as last prepared, and the settings text it came from.
pub struct Guest<P> {
    prepared: RefCell<Option<(String, P)>>,
}

impl<P: Policy> Guest<P> {
    #[allow(clippy::new_without_default, reason = "only made in a constant")]
    pub const fn new() -> Self {
        Self {
            prepared: RefCell::new(None),
        }
    }

    pub(crate) fn handle(&self, operation: &[u8], mut payload: Vec<u8>) -> Result<Vec<u8>> {
        let index = match operation {
            b"validate_indexed" => {
                split_index(&mut payload).ok_or(Error::new("the index is cut short"))?
            }
            _ => Vec::new(),
        };
        let payload = String::from_utf8(payload)?;
        match operation {
            b"validate" | b"validate_indexed" => catch_faults(|| self.validate(payload, &index)),
            b"validate_settings" => Ok(self.validate_settings(&payload)),
            b"protocol_version" => Ok(br#""v1""#.to_vec()),
            _ => Err(Error::new(format!(
                "unknown operation {}",
                String::from_utf8_lossy(operation)
            ))),
        }
    }

    fn validate_settings(&self, settings: &str) -> Vec<u8> {
        let Err(error) = self.prepare(settings) else {
            return br#"{"valid":true}"#.to_vec();
        };
        let mut reply = br#"{"valid":false,"message":"#.to_vec();
        write_string(&mut reply, error.message());
        reply.push(b'}');
        reply
    }

    fn prepare(&self, settings: &str) -> Result<()> {
        let mut prepared = self.prepared.borrow_mut();
        if prepared.as_ref().is_none_or(|(text, _)| text != settings) {
            let mut policy: P = settings::read(settings)?;
            catch_faults(|| policy.prepare())?;
            *prepared = Some((settings.to_owned(), policy));
        }
        Ok(())
    }

    fn validate(&self, payload: String, index: &[u8]) -> Result<Vec<u8>> {
        let alone = self.request_alone(payload, !index.is_empty());
        let (mut document, find): (_, fn(Json<'_>) -> Json<'_>) = match alone {
            Ok(request) => (request, |root| root),
            Err(payload) => {
                let whole = Document::parse(payload)?;
                self.prepare(whole.root().get("settings").raw())
                    .map_err(|error| Error::new(format!("invalid settings: {error}")))?;
                (whole, |root| root.get("request"))
            }
        };
        document.mark_base(find);
        if !P::RAW {
            if find(document.root()).kind() != Kind::Object {
                return Err(Error::new("cannot read the request: expected an object"));
            }
            for name in ["object", "oldObject"] {
                let kind = find(document.root()).get(name).kind();
                if !matches!(kind, Kind::Object | Kind::Null) {
                    return Err(Error::new(format!(
                        "cannot read {name}: expected an object"
                    )));
                }
                document.mark_base(|root| find(root).get(name));
            }
        }
        let mut request = Request::new(find(document.root()));
        request.index = index;
        let target = if P::RAW {
            request.json()
        } else {
            request.object()
        };
        let prepared = self.prepared.borrow();
        let (_, policy) = prepared.as_ref().expect("both branches above prepare");
        let mut verdict = Verdict::new(target);
        policy.validate(&request, &mut verdict)?;
        verdict.encode(target)
    }

    /// Indexes only the request, if the payload opens with the very settings that are prepared.
    /// That is how Wasmgate sends it; any other payload is handed back.
    /// With an index of its own, the host vouches for the request's shape.
    fn request_alone(&self, payload: String, has_index: bool) -> Result<Document, String> {
        let request_len = self.prepared.borrow().as_ref().and_then(|(settings, _)| {
            let rest = payload.strip_prefix(r#"{"settings":"#)?;
            let rest = rest.strip_prefix(settings.as_str())?;
            Some(
                rest.strip_prefix(r#","request":"#)?
                    .strip_suffix('}')?
                    .len(),
            )
        });
        let Some(request_len) = request_len else {
            return Err(payload);
        };
        let end = payload.len() - 1;
        // Only the built-in policies that run CEL ask for an index, and they need no other view.
        if has_index {
            return Ok(Document::opaque(payload, end - request_len, end));
        }
        Document::parse_range(payload, end - request_len, end).map_err(|(payload, _)| payload)
    }
}

/// Takes the index, and its length, off the end of a payload.
fn split_index(payload: &mut Vec<u8>) -> Option<Vec<u8>> {
    let (rest, length) = payload.split_last_chunk()?;
    let start = rest
        .len()
        .checked_sub(u32::from_le_bytes(*length) as usize)?;
    let index = rest[start..].to_vec();
    payload.truncate(start);
    Some(index)
}
