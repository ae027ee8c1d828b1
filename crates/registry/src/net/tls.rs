//! Trusts the certificates that Go's clients trust, such as `oras` and `crane`.
//!
//! Beyond what rustls accepts, those take a server's certificate that is itself among the roots, and
//! one that calls itself a CA, as `openssl req -x509` makes it.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use rustls_pki_types::{CertificateDer, ServerName, UnixTime};
use x509_parser::certificate::X509Certificate;
use x509_parser::parse_x509_certificate;

use crate::error::{Error, Result};

#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    roots: Vec<CertificateDer<'static>>,
}

/// Trusts the system's roots and `authorities`, which are in DER.
pub(super) fn config(authorities: &[Vec<u8>]) -> Result<ClientConfig> {
    let failed =
        |cause: &dyn std::fmt::Display| Error::invalid(format_args!("cannot set up TLS: {cause}"));
    let mut roots = rustls_native_certs::load_native_certs().certs;
    // A minimal container image has no system roots, so Mozilla's stand in.
    if roots.is_empty() {
        roots = webpki_root_certs::TLS_SERVER_ROOT_CERTS.to_vec();
    }
    roots.extend(authorities.iter().cloned().map(CertificateDer::from));
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots.iter().cloned());

    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let usual = WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone());
    let usual = usual.build().map_err(|cause| failed(&cause))?;
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|cause| failed(&cause))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { usual, roots }))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

impl Verifier {
    /// Whether a certificate that serves for TLS is a root, or a CA's that a root has issued.
    fn vouches_for(&self, der: &CertificateDer<'_>) -> bool {
        let Ok((_, leaf)) = parse_x509_certificate(der) else {
            return false;
        };
        let serves = |it: &X509Certificate<'_>| {
            let usage = it.extended_key_usage();
            it.validity().is_valid()
                && usage.is_ok_and(|it| it.is_none_or(|it| it.value.any || it.value.server_auth))
        };
        let has_issued = |root: X509Certificate<'_>| {
            root.subject() == leaf.issuer()
                && root.is_ca()
                && serves(&root)
                && matches!(root.name_constraints(), Ok(None))
                && leaf.verify_signature(Some(root.public_key())).is_ok()
        };
        let mut parsed = self
            .roots
            .iter()
            .filter_map(|it| Some(parse_x509_certificate(it).ok()?.1));
        serves(&leaf)
            && (self.roots.iter().any(|it| it[..] == der[..])
                || (leaf.is_ca() && parsed.any(has_issued)))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> std::result::Result<ServerCertVerified, rustls::Error> {
        match self
            .usual
            .verify_server_cert(leaf, intermediates, name, ocsp, now)
        {
            Err(_) if self.vouches_for(leaf) => {
                rustls::client::verify_server_name(&leaf.try_into()?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> std::result::Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> std::result::Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
