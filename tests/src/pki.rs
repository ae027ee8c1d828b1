//! A certificate authority for tests.

use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use tempfile::TempDir;

/// A new CA. Its files, and those of its leaves, last as long as it does.
pub struct Pki {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

/// A certificate for both server and client authentication, as PEM text and as files.
#[derive(Clone)]
pub struct Leaf {
    pub cert: String,
    pub key: String,
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

impl Pki {
    pub fn new() -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let mut params = CertificateParams::default();
        let unique = folder.path().file_name().unwrap_or_default().display();
        let name = &mut params.distinguished_name;
        name.push(DnType::CommonName, format!("test CA {unique}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate().expect("a key");
        let issuer = CertifiedIssuer::self_signed(params, key).expect("valid parameters");
        write(&folder.path().join("ca.crt"), &issuer.pem());
        Self { issuer, folder }
    }

    pub fn ca_pem(&self) -> String {
        self.issuer.pem()
    }

    pub fn ca_file(&self) -> PathBuf {
        self.folder.path().join("ca.crt")
    }

    /// A leaf for `localhost` and `127.0.0.1`.
    pub fn localhost(&self) -> Leaf {
        self.leaf(&["localhost", "127.0.0.1"])
    }

    /// A leaf for these DNS names and IP addresses.
    pub fn leaf(&self, names: &[&str]) -> Leaf {
        self.leaf_with(names, |_| {})
    }

    /// A leaf whose parameters `adjust` may change first, to make it expired for instance.
    pub fn leaf_with(&self, names: &[&str], adjust: impl FnOnce(&mut CertificateParams)) -> Leaf {
        let owned: Vec<String> = names.iter().map(ToString::to_string).collect();
        let mut params = CertificateParams::new(owned).expect("valid names");
        let subject = names.first().copied().unwrap_or("nameless");
        params.distinguished_name.push(DnType::CommonName, subject);
        params.extended_key_usages = vec![
            ExtendedKeyUsagePurpose::ServerAuth,
            ExtendedKeyUsagePurpose::ClientAuth,
        ];
        adjust(&mut params);
        let key = KeyPair::generate().expect("a key");
        let cert = params.signed_by(&key, &self.issuer);
        let folder = TempDir::new_in(&self.folder).expect("a folder").keep();
        let leaf = Leaf {
            cert: cert.expect("valid parameters").pem(),
            key: key.serialize_pem(),
            cert_file: folder.join("tls.crt"),
            key_file: folder.join("tls.key"),
        };
        write(&leaf.cert_file, &leaf.cert);
        write(&leaf.key_file, &leaf.key);
        leaf
    }

    /// The start of an HTTP client that trusts this CA alone.
    pub fn client(&self) -> reqwest::ClientBuilder {
        let root = reqwest::Certificate::from_der(self.issuer.der()).expect("our own CA");
        crate::http_client().tls_certs_only([root])
    }
}

impl Default for Pki {
    fn default() -> Self {
        Self::new()
    }
}

impl Leaf {
    /// This leaf as a client certificate.
    pub fn identity(&self) -> reqwest::Identity {
        let pem = format!("{}{}", self.cert, self.key);
        reqwest::Identity::from_pem(pem.as_bytes()).expect("our own leaf")
    }
}

pub(crate) fn write(path: &Path, content: &str) {
    std::fs::write(path, content).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
}
