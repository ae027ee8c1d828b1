//! A trust root that one policy brings, in whole or in part, as Kyverno's attestors can.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sigstore_verify::crypto::{KeyAlgorithm, sha256};
use sigstore_verify::types::DerPublicKey;

use super::TrustRoot;
use crate::error::{Error, Result};
use crate::pem;

/// What stands in for parts of the usual trust root. Certificates and keys are in PEM.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OwnTrust {
    /// A whole `trusted_root.json`.
    pub trusted_root: Option<String>,
    /// The certificate authorities.
    pub roots: Option<String>,
    /// The key of the transparency log.
    pub log_key: Option<String>,
    /// The key of the certificate-transparency log.
    pub certificate_log_key: Option<String>,
    /// The chain of a timestamp authority, with its root last.
    pub timestamp_chain: Option<String>,
    /// No log entry is demanded.
    pub ignore_log: bool,
    /// No certificate-transparency timestamp is demanded.
    pub ignore_certificate_log: bool,
}

impl OwnTrust {
    /// Whether the usual root has nothing to add, for keyless signatures or for keys alone.
    pub(super) fn is_whole(&self, is_keyless: bool) -> bool {
        let has_certificates = self.roots.is_some()
            && (self.ignore_certificate_log || self.certificate_log_key.is_some());
        let has_time =
            self.log_key.is_some() || (self.ignore_log && self.timestamp_chain.is_some());
        self.trusted_root.is_some() || (has_time && (has_certificates || !is_keyless))
    }

    pub(super) fn root(&self, usual: Option<&TrustRoot>) -> Result<TrustRoot> {
        let mut sections = match (&self.trusted_root, usual) {
            (Some(json), _) => serde_json::from_str(json)
                .map(Value::Object)
                .map_err(|cause| {
                    Error::invalid(format_args!("the trusted root is malformed: {cause}"))
                })?,
            (None, Some(usual)) => usual.sections.clone(),
            (None, None) => json!({}),
        };
        if let Some(text) = &self.roots {
            let each = pem::certificates(text.as_bytes())?
                .into_iter()
                .map(|der| authority(&[der]));
            sections["certificateAuthorities"] = each.collect();
        }
        if let Some(text) = &self.timestamp_chain {
            sections["timestampAuthorities"] =
                json!([authority(&pem::certificates(text.as_bytes())?)]);
        }
        for (section, key) in [
            ("tlogs", &self.log_key),
            ("ctlogs", &self.certificate_log_key),
        ] {
            if let Some(key) = key {
                sections[section] = json!([log(key)?]);
            }
        }
        let mut root = TrustRoot::from_json(&sections)?;
        let demands_timestamp = self.certificate_log_key.is_some()
            || usual.is_none_or(|it| it.demands_certificate_timestamp);
        root.has_signature_log = !self.ignore_log;
        root.has_certificate_log &= !self.ignore_certificate_log;
        root.demands_certificate_timestamp = demands_timestamp && !self.ignore_certificate_log;
        Ok(root)
    }
}

fn always() -> Value {
    json!({"start": "1970-01-01T00:00:00Z"})
}

fn authority(chain: &[Vec<u8>]) -> Value {
    let certificates = Value::from_iter(
        chain
            .iter()
            .map(|der| json!({"rawBytes": STANDARD.encode(der)})),
    );
    json!({"certChain": {"certificates": certificates}, "validFor": always()})
}

fn log(key: &str) -> Result<Value> {
    let der = pem::blocks(key, "PUBLIC KEY")?.pop().unwrap_or_default();
    let details = match KeyAlgorithm::from_spki(&DerPublicKey::new(der.clone())) {
        Ok(KeyAlgorithm::EcdsaP256) => "PKIX_ECDSA_P256_SHA_256",
        Ok(KeyAlgorithm::EcdsaP384) => "PKIX_ECDSA_P384_SHA_384",
        Ok(KeyAlgorithm::Ed25519) => "PKIX_ED25519",
        Ok(KeyAlgorithm::Rsa) => "PKIX_RSA_PKCS1V15_2048_SHA256",
        _ => {
            return Err(Error::invalid(
                "a log's key must be an ECDSA, Ed25519 or RSA public key in PEM",
            ));
        }
    };
    Ok(json!({
        "hashAlgorithm": "SHA2_256",
        "publicKey": {"rawBytes": STANDARD.encode(&der), "keyDetails": details, "validFor": always()},
        "logId": {"keyId": sha256(&der).to_base64()},
    }))
}
