//! A small working host for unit tests.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::selector;
use crate::host::sigstore::Signer;
use crate::{Error, Result, Value, json};

thread_local! {
    static INSTALLED: RefCell<Option<Rc<RefCell<World>>>> = const { RefCell::new(None) };
}

/// Answers the host calls made on this thread, from when it is made until it is dropped.
///
/// ```
/// use wasmgate_sdk::{host::kubernetes::Query, json, testing::FakeHost};
///
/// let host = FakeHost::install();
/// host.add_object(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}));
/// assert!(Query::new("v1", "Namespace").get("shop")?.is_some());
/// assert_eq!(host.calls()[0].capability, "kubernetes/get_resource");
/// # Ok::<(), wasmgate_sdk::Error>(())
/// ```
#[must_use = "host calls are answered only while this value lives"]
pub struct FakeHost(Rc<RefCell<World>>);

/// One call that the policy made.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct HostCall {
    /// Such as `oci/v2/verify`. Log lines are calls to `tracing/log`.
    pub capability: String,
    /// What was sent.
    pub payload: Value,
}

#[derive(Default)]
struct World {
    objects: Vec<Value>,
    grants: Vec<[String; 3]>,
    images: BTreeMap<String, Value>,
    signatures: Vec<Value>,
    addresses: BTreeMap<String, Value>,
    certificates: Vec<Value>,
    failures: BTreeMap<String, String>,
    calls: Vec<HostCall>,
}

impl FakeHost {
    /// A host with an empty cluster and an empty registry.
    pub fn install() -> Self {
        let world = Rc::<RefCell<World>>::default();
        INSTALLED.set(Some(Rc::clone(&world)));
        Self(world)
    }

    /// Puts an object in the cluster.
    pub fn add_object(&self, object: Value) -> &Self {
        self.0.borrow_mut().objects.push(object);
        self
    }

    /// Lets a user or group do `verb` to `resource`, such as `pods` or `pods/exec`, everywhere.
    pub fn allow(&self, subject: &str, verb: &str, resource: &str) -> &Self {
        let grant = [subject, verb, resource].map(str::to_owned);
        self.0.borrow_mut().grants.push(grant);
        self
    }

    /// Puts an image in the registry, under exactly this reference.
    pub fn add_image(&self, image: &str, digest: &str, manifest: Value, config: Value) -> &Self {
        let entry = json!({"digest": digest, "manifest": manifest, "config": config});
        self.0.borrow_mut().images.insert(image.to_owned(), entry);
        self
    }

    /// Makes `image`, which has this digest, verify for `signer` and these annotations.
    pub fn sign(
        &self,
        image: &str,
        digest: &str,
        signer: &Signer,
        annotations: &[(&str, &str)],
    ) -> &Self {
        let annotations: BTreeMap<_, _> = annotations.iter().copied().collect();
        let signature =
            json!({"image": image, "digest": digest, "signer": signer, "annotations": annotations});
        self.0.borrow_mut().signatures.push(signature);
        self
    }

    /// Gives `image`, which has this digest, an attestation by `signer`. The latest comes first.
    pub fn attest(
        &self,
        image: &str,
        digest: &str,
        signer: &Signer,
        predicate_type: &str,
        predicate: Value,
    ) -> &Self {
        let (algorithm, digits) = digest.split_once(':').unwrap_or_default();
        let statement = json!({
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [{"name": image, "digest": {algorithm: digits}}],
            "predicateType": predicate_type,
            "predicate": predicate,
        });
        let attestation =
            json!({"image": image, "digest": digest, "signer": signer, "statement": statement});
        self.0.borrow_mut().signatures.insert(0, attestation);
        self
    }

    /// Makes a host name resolve.
    pub fn add_address(&self, host: &str, addresses: &[&str]) -> &Self {
        let reply = json!({"ips": addresses});
        self.0.borrow_mut().addresses.insert(host.to_owned(), reply);
        self
    }

    /// Makes the certificate with these bytes trusted. All others are not.
    pub fn trust_certificate(&self, certificate: &[u8]) -> &Self {
        self.0.borrow_mut().certificates.push(certificate.into());
        self
    }

    /// Makes every call to a capability, such as `kubernetes/get_resource`, fail with this text.
    pub fn fail(&self, capability: &str, error: &str) -> &Self {
        let (capability, error) = (capability.to_owned(), error.to_owned());
        self.0.borrow_mut().failures.insert(capability, error);
        self
    }

    /// The calls so far, in order.
    pub fn calls(&self) -> Vec<HostCall> {
        self.0.borrow().calls.clone()
    }
}

impl Drop for FakeHost {
    fn drop(&mut self) {
        INSTALLED.with_borrow_mut(|slot| slot.take_if(|world| Rc::ptr_eq(world, &self.0)));
    }
}

pub(crate) fn host_call(namespace: &str, operation: &str, payload: &[u8]) -> Result<Vec<u8>> {
    let capability = format!("{namespace}/{operation}");
    let Some(world) = INSTALLED.with_borrow(Clone::clone) else {
        return Err(Error::new(format!(
            "{capability} was called in a test that has no FakeHost"
        )));
    };
    let mut world = world.borrow_mut();
    let payload = serde_json::from_slice(payload)?;
    let reply = world.answer(&capability, &payload);
    world.calls.push(HostCall {
        capability,
        payload,
    });
    Ok(reply?.to_string().into_bytes())
}

impl World {
    fn answer(&self, capability: &str, call: &Value) -> Result<Value> {
        if let Some(error) = self.failures.get(capability) {
            return Err(Error::new(error));
        }
        let named = |entries: &BTreeMap<String, Value>| {
            let entry = entries.get(text(call)).cloned();
            entry.ok_or_else(|| Error::new(format!("{call} was not found")))
        };
        match capability {
            "tracing/log" => Ok(Value::Null),
            "kubernetes/get_resource" => self.get(call),
            "kubernetes/list_resources_all" | "kubernetes/list_resources_by_namespace" => {
                let kind = format!("{}List", text(&call["kind"]));
                let items = self.select(call)?;
                Ok(json!({"apiVersion": call["api_version"], "kind": kind, "items": items}))
            }
            "kubernetes/can_i" => Ok(self.can_i(&call["subject_access_review"])),
            "oci/v1/manifest_digest" => Ok(json!({"digest": named(&self.images)?["digest"]})),
            "oci/v1/oci_manifest" => Ok(named(&self.images)?["manifest"].take()),
            "oci/v1/oci_manifest_config" => named(&self.images),
            "oci/v2/verify" | "oci/v1/verify_attestations" => self.verify(call),
            "net/v1/dns_lookup_host" => named(&self.addresses),
            "crypto/v1/is_certificate_trusted" => {
                let trusted = self.certificates.contains(&call["cert"]["data"]);
                let distrust = "Certificate is not trusted by the provided cert chain";
                Ok(json!({"trusted": trusted, "reason": if trusted { "" } else { distrust }}))
            }
            _ => Err(Error::new(format!("unknown operation: {capability}"))),
        }
    }

    fn get(&self, call: &Value) -> Result<Value> {
        let mut objects = self.select(call)?.into_iter();
        let found = objects.find(|object| {
            let metadata = &object["metadata"];
            metadata["name"] == call["name"]
                && (metadata["namespace"].is_null() || !call["namespace"].is_null())
        });
        found.ok_or_else(|| {
            Error::new(format!(
                "Cannot find {}/{} named '{}' inside of namespace '{:?}'",
                text(&call["api_version"]),
                text(&call["kind"]),
                text(&call["name"]),
                call["namespace"].as_str()
            ))
        })
    }

    fn select(&self, call: &Value) -> Result<Vec<Value>> {
        let mut masks: Vec<&str> = items(&call["field_masks"]).map(text).collect();
        if !masks.is_empty() {
            masks.extend(["apiVersion", "kind", "metadata"]);
        }
        let mut selected = Vec::new();
        for object in &self.objects {
            let namespace = &object["metadata"]["namespace"];
            let label = |key: &str| Some(object["metadata"]["labels"][key].as_str()?.to_owned());
            let field = |path: &str| match path.split('.').fold(object, |value, key| &value[key]) {
                value @ (Value::Null | Value::String(_)) => Some(text(value).to_owned()),
                value => Some(value.to_string()),
            };
            if object["apiVersion"] == call["api_version"]
                && object["kind"] == call["kind"]
                && (call["namespace"].is_null()
                    || namespace.is_null()
                    || *namespace == call["namespace"])
                && selector::matches(text(&call["label_selector"]), label)?
                && selector::matches(text(&call["field_selector"]), field)?
            {
                selected.push(match masks.is_empty() {
                    true => object.clone(),
                    false => selector::masked(object, &masks),
                });
            }
        }
        Ok(selected)
    }

    fn can_i(&self, review: &Value) -> Value {
        let wanted = &review["resource_attributes"];
        let resource = match text(&wanted["subresource"]) {
            "" => text(&wanted["resource"]).to_owned(),
            subresource => format!("{}/{subresource}", text(&wanted["resource"])),
        };
        let allowed = self.grants.iter().any(|[subject, verb, granted]| {
            (review["user"] == *subject || items(&review["groups"]).any(|group| group == subject))
                && wanted["verb"] == *verb
                && resource == *granted
        });
        json!({"allowed": allowed})
    }

    fn verify(&self, call: &Value) -> Result<Value> {
        let is_within = |part: &Value, whole: &Value| {
            (part.as_object().into_iter().flatten()).all(|(key, value)| whole[key] == *value)
        };
        let found = Vec::from_iter(self.signatures.iter().filter(|each| {
            each["image"] == call["image"]
                && each["signer"]["repository"] == call["repository"]
                && each["statement"]["predicateType"] == call["predicate_type"]
        }));
        let is_theirs = |each: &&&Value| {
            is_within(&each["signer"], call)
                && is_within(&call["annotations"], &each["annotations"])
        };
        let theirs = Vec::from_iter(found.iter().filter(is_theirs));
        let cause = match (theirs.first(), call["predicate_type"].is_null()) {
            (Some(first), true) => {
                return Ok(json!({"is_trusted": true, "digest": first["digest"]}));
            }
            (Some(first), false) => {
                let statements = Vec::from_iter(theirs.iter().map(|each| &each["statement"]));
                return Ok(json!({"digest": first["digest"], "statements": statements}));
            }
            (None, _) if !found.is_empty() => "signed by someone else",
            (None, true) => "no signature",
            (None, false) => "no attestation",
        };
        Err(Error::new(format!("Callback evaluation failure: {cause}")))
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
