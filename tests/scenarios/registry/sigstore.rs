//! A Sigstore of the test's own: a certificate authority, a certificate log and a signature log.

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, CustomExtension,
    DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
    PublicKeyData, SanType, SigningKey,
};
use serde_json::{Value, json};
use time::{Duration, OffsetDateTime};

use super::home::{Format, UserHome, sha256};

const BUNDLE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
const SIMPLE_SIGNING: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const ENVELOPE: &str = "application/vnd.dsse.envelope.v1+json";
const STATEMENT: &str = "application/vnd.in-toto+json";

pub(super) struct Sigstore {
    authority: CertifiedIssuer<'static, KeyPair>,
    certificate_log: KeyPair,
    signature_log: KeyPair,
    pub(super) logs_certificates: bool,
}

pub(super) struct CertifiedKey {
    key: KeyPair,
    pub(super) certificate: Certificate,
    /// When the log will say that the signature was made.
    pub(super) logged_at: i64,
}

impl Sigstore {
    pub(super) fn new() -> Self {
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::CommonName, "test Fulcio");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Self {
            authority: CertifiedIssuer::self_signed(params, key()).unwrap(),
            certificate_log: key(),
            signature_log: key(),
            logs_certificates: true,
        }
    }

    pub(super) fn authority_pem(&self) -> String {
        self.authority.pem()
    }

    /// In PEM: that of the signature log, and that of the certificate log.
    pub(super) fn log_keys(&self) -> [String; 2] {
        [&self.signature_log, &self.certificate_log].map(KeyPair::public_key_pem)
    }

    pub(super) fn trusted_root(&self) -> Value {
        let always = json!({"start": "2000-01-01T00:00:00Z"});
        let log = |key: &KeyPair| {
            json!([{
                "baseUrl": "https://log.test",
                "hashAlgorithm": "SHA2_256",
                "publicKey": {"rawBytes": base64(key.subject_public_key_info()), "keyDetails": "PKIX_ECDSA_P256_SHA_256", "validFor": always},
                "logId": {"keyId": base64(id(key))},
            }])
        };
        json!({
            "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
            "certificateAuthorities": [{
                "uri": "https://fulcio.test",
                "certChain": {"certificates": [{"rawBytes": base64(self.authority.der())}]},
                "validFor": always,
            }],
            "tlogs": log(&self.signature_log),
            "ctlogs": log(&self.certificate_log),
        })
    }

    /// A ten-minute certificate from yesterday, as any but the newest keyless signature has.
    pub(super) fn certify(
        &self,
        issuer: &str,
        subject: &str,
        github_repository: Option<&str>,
    ) -> CertifiedKey {
        let issued = OffsetDateTime::now_utc() - Duration::days(1);
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        (params.not_before, params.not_after) = (issued, issued + Duration::minutes(10));
        let name = if subject.contains("://") {
            SanType::URI
        } else {
            SanType::Rfc822Name
        };
        params.subject_alt_names = vec![name(subject.try_into().unwrap())];
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::CodeSigning];
        let claim = |number, text: &str| {
            CustomExtension::from_oid_content(&[1, 3, 6, 1, 4, 1, 57264, 1, number], text.into())
        };
        params.custom_extensions.push(claim(1, issuer));
        params
            .custom_extensions
            .extend(github_repository.map(|name| claim(5, name)));

        let key = key();
        let draft = params.signed_by(&key, &self.authority).unwrap();
        if self.logs_certificates {
            params
                .custom_extensions
                .push(self.certificate_timestamp(&draft, issued.unix_timestamp()));
        }
        let certificate = params.signed_by(&key, &self.authority).unwrap();
        CertifiedKey {
            key,
            certificate,
            logged_at: issued.unix_timestamp() + 60,
        }
    }

    /// The certificate log's promise, as RFC 6962 lays it out.
    fn certificate_timestamp(&self, draft: &Certificate, seconds: i64) -> CustomExtension {
        let sized = |bytes: &[u8], width: usize| {
            [
                &bytes.len().to_be_bytes()[size_of::<usize>() - width..],
                bytes,
            ]
            .concat()
        };
        let (_, parsed) = x509_parser::parse_x509_certificate(draft.der()).unwrap();
        let time = (seconds * 1000).to_be_bytes();
        let entry = [
            &[0, 1][..],
            &id(self.authority.key()),
            &sized(parsed.tbs_certificate.as_ref(), 3),
        ]
        .concat();
        let signature = self
            .certificate_log
            .sign(&[&[0, 0][..], &time, &entry, &[0, 0]].concat())
            .unwrap();
        let promise = [
            &[0][..],
            &id(&self.certificate_log),
            &time,
            &[0, 0, 4, 3],
            &sized(&signature, 2),
        ]
        .concat();
        let octet_string = [&[4][..], &sized(&sized(&sized(&promise, 2), 2), 1)].concat();
        CustomExtension::from_oid_content(&[1, 3, 6, 1, 4, 1, 11129, 2, 4, 2], octet_string)
    }

    /// Signs, logs the signature here, and uploads it to where cosign would.
    pub(super) async fn sign(
        &self,
        home: &UserHome,
        certified: &CertifiedKey,
        format: Format,
        repository: &str,
        digest: &str,
    ) {
        match format {
            Format::Legacy => {
                let layer = self.legacy(certified, repository, digest);
                push_layer(
                    home,
                    &format!("{repository}:{}.sig", digest.replace(':', "-")),
                    SIMPLE_SIGNING,
                    layer,
                )
                .await;
            }
            Format::Bundle => {
                let claim = ("https://sigstore.dev/cosign/sign/v1", json!({}));
                self.attest(home, certified, format, repository, digest, claim)
                    .await;
            }
        }
    }

    /// The same for a predicate, with its type.
    pub(super) async fn attest(
        &self,
        home: &UserHome,
        certified: &CertifiedKey,
        format: Format,
        repository: &str,
        digest: &str,
        claim: (&str, Value),
    ) {
        let (bundle, entry) = self.bundle(certified, digest, claim);
        match format {
            Format::Legacy => {
                let layer = (
                    bundle["dsseEnvelope"].to_string(),
                    self.annotations(certified, "", entry),
                );
                push_layer(
                    home,
                    &format!("{repository}:{}.att", digest.replace(':', "-")),
                    ENVELOPE,
                    layer,
                )
                .await;
            }
            Format::Bundle => {
                home.write("bundle", bundle.to_string());
                home.tool(&format!(
                    "oras attach {repository}@{digest} --artifact-type {BUNDLE} bundle:{BUNDLE}"
                ))
                .await;
            }
        }
    }

    fn legacy(&self, certified: &CertifiedKey, repository: &str, digest: &str) -> (String, Value) {
        let payload = json!({"optional": {"env": "prod"}, "critical": {
            "identity": {"docker-reference": repository},
            "image": {"docker-manifest-digest": digest},
            "type": "cosign container image signature",
        }})
        .to_string();
        let signature = base64(certified.key.sign(payload.as_bytes()).unwrap());
        let body = json!({"apiVersion": "0.0.1", "kind": "hashedrekord", "spec": {
            "data": {"hash": hash(&payload)},
            "signature": {"content": signature, "publicKey": {"content": base64(certified.certificate.pem())}},
        }});
        (
            payload,
            self.annotations(certified, &signature, self.log(certified, &body)),
        )
    }

    fn annotations(
        &self,
        certified: &CertifiedKey,
        signature: &str,
        (entry, promise): (Value, String),
    ) -> Value {
        json!({
            "dev.cosignproject.cosign/signature": signature,
            "dev.sigstore.cosign/certificate": certified.certificate.pem(),
            "dev.sigstore.cosign/chain": self.authority.pem(),
            "dev.sigstore.cosign/bundle": json!({"SignedEntryTimestamp": promise, "Payload": entry}).to_string(),
        })
    }

    /// With it comes its log entry.
    fn bundle(
        &self,
        certified: &CertifiedKey,
        digest: &str,
        (kind, predicate): (&str, Value),
    ) -> (Value, (Value, String)) {
        let statement = json!({
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [{"digest": {"sha256": digest.trim_start_matches("sha256:")}, "annotations": {"env": "prod"}}],
            "predicateType": kind,
            "predicate": predicate,
        })
        .to_string();
        let signed = format!(
            "DSSEv1 {} {STATEMENT} {} {statement}",
            STATEMENT.len(),
            statement.len()
        );
        let signature = base64(certified.key.sign(signed.as_bytes()).unwrap());
        let envelope = json!({"payload": base64(&statement), "payloadType": STATEMENT, "signatures": [{"sig": signature}]});
        let body = json!({"apiVersion": "0.0.1", "kind": "dsse", "spec": {
            "envelopeHash": hash(&envelope.to_string()),
            "payloadHash": hash(&statement),
            "signatures": [{"signature": signature, "verifier": base64(certified.certificate.pem())}],
        }});
        let (entry, promise) = self.log(certified, &body);
        // In a tree of one entry, the root is that entry's hash and the proof is empty.
        let root = base64(sha256(format!("\0{body}").as_bytes()));
        let note = format!("log.test - 1\n1\n{root}\n");
        let note_signature = [
            &id(&self.signature_log)[..4],
            &self.signature_log.sign(note.as_bytes()).unwrap(),
        ]
        .concat();
        let checkpoint = format!("{note}\n\u{2014} log.test {}\n", base64(note_signature));
        let bundle = json!({"mediaType": BUNDLE, "dsseEnvelope": envelope, "verificationMaterial": {
            "certificate": {"rawBytes": base64(certified.certificate.der())},
            "tlogEntries": [{
                "logIndex": "0",
                "logId": {"keyId": base64(id(&self.signature_log))},
                "kindVersion": {"kind": "dsse", "version": "0.0.1"},
                "integratedTime": certified.logged_at.to_string(),
                "inclusionPromise": {"signedEntryTimestamp": promise},
                "inclusionProof": {"logIndex": "0", "rootHash": root, "treeSize": "1", "checkpoint": {"envelope": checkpoint}},
                "canonicalizedBody": entry["body"],
            }],
        }});
        (bundle, (entry, promise))
    }

    /// A log entry and the log's signature over it. The keys are in canonical order.
    fn log(&self, certified: &CertifiedKey, body: &Value) -> (Value, String) {
        let entry = json!({
            "body": base64(body.to_string()),
            "integratedTime": certified.logged_at,
            "logID": hex::encode(id(&self.signature_log)),
            "logIndex": 0,
        });
        let promise = base64(
            self.signature_log
                .sign(entry.to_string().as_bytes())
                .unwrap(),
        );
        (entry, promise)
    }
}

async fn push_layer(
    home: &UserHome,
    image: &str,
    media_type: &str,
    (payload, annotations): (String, Value),
) {
    home.write("payload", payload);
    home.write(
        "annotations.json",
        json!({"payload": annotations}).to_string(),
    );
    home.tool(&format!(
        "oras push {image} --annotation-file annotations.json payload:{media_type}"
    ))
    .await;
}

fn key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

fn id(key: &KeyPair) -> Vec<u8> {
    sha256(&key.subject_public_key_info())
}

fn hash(text: &str) -> Value {
    json!({"algorithm": "sha256", "value": hex::encode(sha256(text.as_bytes()))})
}

fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}
