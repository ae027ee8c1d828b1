//! TLS for the controller's webhook, following its certificate and the client CA as they change.

use std::sync::{Arc, Mutex, PoisonError};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use super::Web;
use crate::ca::Identity;
use crate::cluster::Resource;

/// The latest acceptor, which is `None` if its makings are unusable.
#[derive(Default)]
pub(crate) struct Cached(Mutex<Option<(Makings, Option<TlsAcceptor>)>>);

/// Our identity and, with mTLS, the PEM of the clients' CA.
type Makings = (Arc<Identity>, Option<String>);

impl Web {
    pub(super) fn acceptor(&self) -> Option<TlsAcceptor> {
        let client_ca = self
            .settings
            .servers
            .client_ca_config_map
            .as_ref()
            .map(|name| {
                let stored = self
                    .cluster
                    .cache
                    .get(Resource::ConfigMap, &self.settings.namespace, name)
                    .unwrap_or_default();
                stored["data"]["client-ca.crt"]
                    .as_str()
                    .unwrap_or_default()
                    .to_owned()
            });
        let makings = (self.identity.borrow().clone()?, client_ca);
        let mut cached = self.tls.0.lock().unwrap_or_else(PoisonError::into_inner);
        let current = cached.take().filter(|(earlier, _)| *earlier == makings);
        let (_, acceptor) = cached.insert(current.unwrap_or_else(|| {
            let acceptor = acceptor(&makings).inspect_err(|error| {
                tracing::warn!(%error, "the controller's webhook cannot serve; check the key client-ca.crt of the client CA's ConfigMap");
            });
            (makings, acceptor.ok())
        }));
        acceptor.clone()
    }
}

fn acceptor((identity, client_ca): &Makings) -> Result<TlsAcceptor, Box<dyn std::error::Error>> {
    let certificates =
        |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = match client_ca {
        Some(pem) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(pem)?);
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?;
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(certificates(&identity.certificate)?, key)?;
    Ok(Arc::new(config).into())
}
