//! cosign's two formats, read into one.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sigstore_verify::crypto::{KeyAlgorithm, SigningScheme, verify_signature};
use sigstore_verify::types::{
    Artifact, Bundle, DerPublicKey, DsseEnvelope, Sha256Hash, SignatureBytes,
};

use super::Claim;
use crate::oci::manifest::Descriptor;
use crate::pem;

const STATEMENT_TYPE: &str = "application/vnd.in-toto+json";
const LEGACY_PAYLOAD_TYPE: &str = "cosign container image signature";

/// A signature as the registry holds it. Nothing in it is trusted yet.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "format", rename_all = "camelCase")]
pub(crate) enum RawSignature {
    Legacy(Legacy),
    /// An attestation under the `.att` tag. Its payload is a DSSE envelope, signature included.
    Envelope(Legacy),
    Bundle {
        json: String,
    },
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Legacy {
    payload: String,
    signature: String,
    certificates: String,
    log_entry: Option<String>,
}

/// A signature that claims to cover the digest being verified.
pub(super) struct Signature {
    /// The exact bytes that were signed.
    message: Vec<u8>,
    value: SignatureBytes,
    pub(super) annotations: Map<String, Value>,
    /// Null unless it is an attestation.
    pub(super) statement: Value,
    /// The SHA-256 that `bundle` is about.
    artifact: Sha256Hash,
    pub(super) has_certificate: bool,
    /// The certificate and log entries, which a plain key does not need.
    pub(super) bundle: Result<Bundle, String>,
}

impl RawSignature {
    pub(super) fn legacy(layer: &Descriptor, payload: &[u8], claim: Claim<'_>) -> Self {
        let text = |name| layer.annotation(name).cloned().unwrap_or_default();
        let leaf = text("dev.sigstore.cosign/certificate");
        let chain = if leaf.is_empty() {
            String::new()
        } else {
            text("dev.sigstore.cosign/chain")
        };
        let form = if claim == Claim::Image {
            Self::Legacy
        } else {
            Self::Envelope
        };
        form(Legacy {
            payload: String::from_utf8_lossy(payload).into_owned(),
            signature: text("dev.cosignproject.cosign/signature"),
            certificates: leaf + &chain,
            log_entry: layer.annotation("dev.sigstore.cosign/bundle").cloned(),
        })
    }

    pub(super) fn bundle(json: &[u8]) -> Self {
        Self::Bundle {
            json: String::from_utf8_lossy(json).into_owned(),
        }
    }

    /// Fails, with the reason, unless this makes that claim about `digest`.
    pub(super) fn read(&self, digest: &str, claim: Claim<'_>) -> Result<Signature, String> {
        match self {
            Self::Legacy(legacy) if claim == Claim::Image => legacy.read(digest),
            Self::Legacy(_) => Err("one is a signature".into()),
            Self::Envelope(legacy) => {
                let json: Value = serde_json::from_str(&legacy.payload).map_err(malformed)?;
                let envelope = DsseEnvelope::deserialize(&json).map_err(malformed)?;
                let bundle = legacy.to_bundle("dsseEnvelope", json);
                read_envelope(
                    envelope,
                    digest,
                    claim,
                    !legacy.certificates.is_empty(),
                    bundle,
                )
            }
            Self::Bundle { json } => read_bundle(json, digest, claim),
        }
    }
}

impl Legacy {
    fn read(&self, digest: &str) -> Result<Signature, String> {
        let payload: Value = serde_json::from_str(&self.payload).map_err(malformed)?;
        if payload["critical"]["type"] != LEGACY_PAYLOAD_TYPE {
            return Err(malformed("the payload is of another type"));
        }
        if payload["critical"]["image"]["docker-manifest-digest"] != digest {
            return Err(for_another_digest());
        }
        let artifact = sigstore_verify::crypto::sha256(self.payload.as_bytes());
        let content = json!({
            "messageDigest": {"algorithm": "SHA2_256", "digest": artifact.to_base64()},
            "signature": self.signature.trim(),
        });
        Ok(Signature {
            statement: Value::Null,
            message: self.payload.clone().into_bytes(),
            value: SignatureBytes::from_base64(self.signature.trim()).map_err(malformed)?,
            annotations: payload["optional"].as_object().cloned().unwrap_or_default(),
            artifact,
            has_certificate: !self.certificates.is_empty(),
            bundle: self.to_bundle("messageSignature", content),
        })
    }

    /// A legacy signature has the same parts as a version 0.1 bundle, so one verifier checks both.
    fn to_bundle(&self, field: &str, content: Value) -> Result<Bundle, String> {
        let entry = self
            .log_entry
            .as_deref()
            .ok_or("it has no transparency-log entry")?;
        let entry: Value = serde_json::from_str(entry).map_err(malformed)?;
        let logged = &entry["Payload"];
        let log_id =
            hex::decode(logged["logID"].as_str().unwrap_or_default()).map_err(malformed)?;
        let certificates: Vec<Value> = pem::blocks(&self.certificates, "CERTIFICATE")
            .map_err(malformed)?
            .iter()
            .map(|der| json!({"rawBytes": STANDARD.encode(der)}))
            .collect();
        let mut material = if certificates.is_empty() {
            json!({"publicKey": {}})
        } else {
            json!({"x509CertificateChain": {"certificates": certificates}})
        };
        let body = STANDARD
            .decode(logged["body"].as_str().unwrap_or_default())
            .map_err(malformed)?;
        let body: Value = serde_json::from_slice(&body).map_err(malformed)?;
        if body["kind"] == "intoto" && body["apiVersion"] == "0.0.1" {
            return Err(
                "its log entry is of the old kind intoto 0.0.1; attest again with a newer cosign"
                    .into(),
            );
        }
        material["tlogEntries"] = json!([{
            "logIndex": logged["logIndex"].to_string(),
            "logId": {"keyId": STANDARD.encode(log_id)},
            "kindVersion": {"kind": body["kind"], "version": body["apiVersion"]},
            "integratedTime": logged["integratedTime"].to_string(),
            "inclusionPromise": {"signedEntryTimestamp": entry["SignedEntryTimestamp"]},
            "canonicalizedBody": logged["body"],
        }]);
        let bundle = json!({
            "mediaType": "application/vnd.dev.sigstore.bundle+json;version=0.1",
            "verificationMaterial": material,
            field: content,
        });
        Bundle::from_json(&bundle.to_string()).map_err(malformed)
    }
}

fn read_bundle(json: &str, digest: &str, claim: Claim<'_>) -> Result<Signature, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Outline {
        dsse_envelope: DsseEnvelope,
        verification_material: Map<String, Value>,
    }

    let outline: Outline = serde_json::from_str(json).map_err(malformed)?;
    let has_certificate = !outline.verification_material.contains_key("publicKey");
    let bundle = Bundle::from_json(json).map_err(malformed);
    read_envelope(
        outline.dsse_envelope,
        digest,
        claim,
        has_certificate,
        bundle,
    )
}

fn read_envelope(
    envelope: DsseEnvelope,
    digest: &str,
    claim: Claim<'_>,
    has_certificate: bool,
    bundle: Result<Bundle, String>,
) -> Result<Signature, String> {
    let statement: Value =
        serde_json::from_slice(envelope.payload.as_bytes()).map_err(malformed)?;
    // A scan report signed with the same key says nothing about approval.
    if envelope.payload_type != STATEMENT_TYPE
        || statement["predicateType"] != claim.predicate_type()
    {
        return Err(match claim {
            Claim::Image => "one is an attestation".into(),
            Claim::Attestation(_) => format!("one is of the type {}", statement["predicateType"]),
        });
    }
    let digits = digest
        .strip_prefix("sha256:")
        .ok_or_else(for_another_digest)?;
    let subject = statement["subject"]
        .as_array()
        .and_then(|subjects| {
            subjects
                .iter()
                .find(|subject| subject["digest"]["sha256"] == digits)
        })
        .ok_or_else(for_another_digest)?;
    Ok(Signature {
        message: envelope.pae(),
        value: envelope.signature.sig,
        annotations: subject["annotations"]
            .as_object()
            .cloned()
            .unwrap_or_default(),
        artifact: Sha256Hash::from_hex(digits).map_err(malformed)?,
        has_certificate,
        bundle,
        statement: if claim == Claim::Image {
            Value::Null
        } else {
            statement
        },
    })
}

impl Signature {
    pub(super) fn is_by(&self, key: &DerPublicKey) -> bool {
        use SigningScheme as S;
        // A key does not say which hash its owner uses, and cosign's choice has changed over time.
        let schemes = match KeyAlgorithm::from_spki(key) {
            Ok(KeyAlgorithm::EcdsaP384) => vec![S::EcdsaP384Sha384, S::EcdsaP384Sha256],
            Ok(KeyAlgorithm::Ed25519) => vec![S::Ed25519, S::Ed25519Ph],
            Ok(KeyAlgorithm::Rsa) => vec![
                S::RsaPkcs1Sha256,
                S::RsaPkcs1Sha384,
                S::RsaPkcs1Sha512,
                S::RsaPssSha256,
                S::RsaPssSha384,
                S::RsaPssSha512,
            ],
            Ok(other) => vec![other.default_signing_scheme()],
            Err(_) => return false,
        };
        schemes
            .into_iter()
            .any(|scheme| verify_signature(key, &self.message, &self.value, scheme).is_ok())
    }

    pub(super) fn artifact(&self) -> Artifact<'static> {
        Artifact::from(&self.artifact)
    }
}

fn malformed(cause: impl std::fmt::Display) -> String {
    format!("one is malformed ({cause})")
}

fn for_another_digest() -> String {
    "one was made for another digest".into()
}
