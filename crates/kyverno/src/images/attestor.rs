//! An attestor as its author writes it, and as the host is asked about it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use wasmgate_cel::admission::{Case, Formula, Policy};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AttestorSpec {
    name: String,
    cosign: Option<Cosign>,
    notary: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Cosign {
    key: Option<Key>,
    keyless: Option<Keyless>,
    certificate: Option<Certificate>,
    source: Option<Source>,
    ctlog: Option<Logs>,
    tuf: Option<Value>,
    trusted_root: Option<Text>,
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Key {
    data: String,
    expression: String,
    kms: String,
    /// Each that fits the key is tried.
    #[serde(rename = "hashAlgorithm")]
    _hash_algorithm: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Keyless {
    identities: Vec<Identity>,
    roots: String,
    additional_extensions: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Identity {
    issuer: String,
    subject: String,
    issuer_reg_exp: String,
    subject_reg_exp: String,
    subject_expression: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Certificate {
    cert: Text,
    cert_chain: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Text {
    value: String,
    expression: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Source {
    repository: String,
    tag_prefix: String,
    /// The dialect says where they belong.
    #[serde(
        rename = "PullSecrets",
        alias = "pullSecrets",
        alias = "signaturePullSecrets"
    )]
    _pull_secrets: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Logs {
    /// No log is contacted, since its proof travels with the signature.
    #[serde(rename = "url")]
    _url: String,
    rekor_pub_key: String,
    ct_log_pub_key: String,
    tsa_cert_chain: String,
    insecure_ignore_tlog: bool,
    #[serde(rename = "insecureIgnoreSCT")]
    insecure_ignore_sct: bool,
}

pub(super) struct Attestor {
    pub(super) name: String,
    /// The fields of a host call that name the signer.
    call: Value,
    /// What expressions fill in, by its JSON pointer in `call`.
    pub(super) computed: Vec<(String, Formula)>,
}

fn given(text: &str) -> Option<&str> {
    Some(text).filter(|it| !it.is_empty())
}

impl Attestor {
    /// The error starts with the field at fault.
    pub(super) fn compile(spec: AttestorSpec, policy: &Policy) -> Result<Self, String> {
        if spec.notary.is_some() {
            return Err(
                "notary: Wasmgate does not verify Notary's signatures, only cosign's".into(),
            );
        }
        let cosign = spec.cosign.ok_or("cosign: is required")?;
        cosign.check().map_err(|error| format!("cosign{error}"))?;
        let (key, keyless) = (
            cosign.key.unwrap_or_default(),
            cosign.keyless.unwrap_or_default(),
        );
        let Certificate { cert, cert_chain } = cosign.certificate.unwrap_or_default();
        let (source, logs) = (
            cosign.source.unwrap_or_default(),
            cosign.ctlog.unwrap_or_default(),
        );
        let root = cosign.trusted_root.unwrap_or_default();
        let identity = |it: &Identity| {
            json!({
                "issuer": it.issuer,
                "issuer_regexp": it.issuer_reg_exp,
                "subject": it.subject,
                "subject_regexp": it.subject_reg_exp,
                "extensions": keyless.additional_extensions,
            })
        };
        let call = json!({
            "type": "SigstoreAttestorVerify",
            "key": given(&key.data),
            "certificate": given(&cert.value),
            "certificate_chain": given(&cert_chain.value),
            "identities": Value::from_iter(keyless.identities.iter().map(identity)),
            "annotations": cosign.annotations,
            "repository": given(&source.repository),
            "tag_prefix": given(&source.tag_prefix),
            "trust": {
                "trusted_root": given(&root.value),
                "roots": given(&keyless.roots),
                "log_key": given(&logs.rekor_pub_key),
                "certificate_log_key": given(&logs.ct_log_pub_key),
                "timestamp_chain": given(&logs.tsa_cert_chain),
                "ignore_log": logs.insecure_ignore_tlog,
                "ignore_certificate_log": logs.insecure_ignore_sct,
            },
        });

        let fixed = [
            ("key.expression", "/key", &key.expression),
            (
                "certificate.cert.expression",
                "/certificate",
                &cert.expression,
            ),
            (
                "certificate.certChain.expression",
                "/certificate_chain",
                &cert_chain.expression,
            ),
            (
                "trustedRoot.expression",
                "/trust/trusted_root",
                &root.expression,
            ),
        ];
        let subjects = keyless.identities.iter().enumerate().map(|(index, it)| {
            (
                format!("keyless.identities[{index}].subjectExpression"),
                format!("/identities/{index}/subject"),
                &it.subject_expression,
            )
        });
        let all = fixed.map(|(field, place, source)| (field.to_owned(), place.to_owned(), source));
        let computed = all
            .into_iter()
            .chain(subjects)
            .filter(|it| !it.2.is_empty())
            .map(|(field, place, source)| {
                let formula = policy.formula(source, "string");
                Ok((
                    place,
                    formula.map_err(|error| format!("cosign.{field}: {error}"))?,
                ))
            });
        Ok(Self {
            name: spec.name,
            call,
            computed: computed.collect::<Result<_, String>>()?,
        })
    }

    /// What `attestors.NAME` stands for. An expression that fails matters only if that is used.
    pub(super) fn value(&self, policy: &Policy, case: Case<'_>) -> Value {
        let mut call = self.call.clone();
        for (place, formula) in &self.computed {
            match (policy.compute(formula, case), call.pointer_mut(place)) {
                (Ok(text @ Value::String(_)), Some(place)) => *place = text,
                (outcome, _) => {
                    let cause = outcome.err().unwrap_or("it is not a string".into());
                    return json!({"name": self.name, "error": cause});
                }
            }
        }
        json!({"name": self.name, "call": call})
    }
}

impl Cosign {
    fn check(&self) -> Result<(), String> {
        fn has_text(value: &Value) -> bool {
            let mut fields = value.as_object().into_iter().flatten();
            value.as_str().is_some_and(|it| !it.is_empty()) || fields.any(|it| has_text(it.1))
        }
        let refuse = |is_wrong, error: &str| {
            if is_wrong {
                Err(error.to_owned())
            } else {
                Ok(())
            }
        };
        let ways = [
            self.key.is_some(),
            self.keyless.is_some(),
            self.certificate.is_some(),
        ];
        refuse(
            ways.iter().filter(|it| **it).count() != 1,
            ": needs exactly one of key, keyless and certificate",
        )?;
        refuse(
            self.tuf.as_ref().is_some_and(has_text),
            ".tuf: Wasmgate follows no TUF mirror; give trustedRoot, or give the server a sigstoreTrustConfig",
        )?;
        if let Some(key) = &self.key {
            refuse(
                !key.kms.is_empty(),
                ".key.kms: Wasmgate does not read keys from a KMS; put the public key in data",
            )?;
            let is_pem = key.data.contains("-----BEGIN PUBLIC KEY-----");
            refuse(
                key.expression.is_empty() && !is_pem,
                ".key.data: must be a public key in PEM",
            )?;
        }
        if let Some(Certificate { cert, .. }) = &self.certificate {
            refuse(
                cert.value.is_empty() && cert.expression.is_empty(),
                ".certificate.cert: is required",
            )?;
        }
        let Some(keyless) = &self.keyless else {
            return Ok(());
        };
        refuse(
            keyless.identities.is_empty(),
            ".keyless.identities: needs at least one item",
        )?;
        for (index, it) in keyless.identities.iter().enumerate() {
            let has = |texts: &[&String]| texts.iter().any(|it| !it.is_empty());
            let is_whole = has(&[&it.issuer, &it.issuer_reg_exp])
                && has(&[&it.subject, &it.subject_reg_exp, &it.subject_expression]);
            refuse(
                !is_whole,
                &format!(
                    ".keyless.identities[{index}]: needs an issuer and a subject, or anybody could sign"
                ),
            )?;
            for (field, pattern) in [
                ("issuerRegExp", &it.issuer_reg_exp),
                ("subjectRegExp", &it.subject_reg_exp),
            ] {
                let is_wrong = regex_syntax::ast::parse::Parser::new()
                    .parse(pattern)
                    .is_err();
                refuse(
                    is_wrong,
                    &format!(".keyless.identities[{index}].{field}: is not a regular expression"),
                )?;
            }
        }
        Ok(())
    }
}
