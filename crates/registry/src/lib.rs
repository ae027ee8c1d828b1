//! Pulls, pushes, stores and verifies modules.
//!
//! A module's URI comes in and verified bytes go out: start at [`Fetcher`]. Under it, [`Client`]
//! speaks to registries (`oci`, over `net`, with `credentials`) and checks Sigstore `signatures`;
//! policies reach it too, through host calls. [`Store`] is the folder of modules that `kwctl` shares.

#![warn(missing_docs)]

mod client;
mod credentials;
mod digest;
mod error;
mod fetcher;
mod files;
mod net;
mod oci;
mod pem;
mod progress;
mod signatures;
mod store;

pub use client::{Client, ClientOptions};
pub use credentials::{CredentialProviders, Keyring};
pub use digest::sha256_digest;
pub use error::{Error, ErrorKind};
pub use fetcher::{Fetched, Fetcher, FetcherOptions};
pub use files::{read_module, write_atomically};
pub use progress::{Progress, Transfer};
pub use signatures::{IdentityPattern, OwnTrust, SignaturePlace, Signer, VerificationConfig};
pub use store::{Store, StoredModule};
pub use wasmgate_policy::address::{Location, Reference};

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_file_is_used_in_place_and_held_to_its_pin() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, b"\0asm").unwrap();
        let uri = format!("file://{}", file.path().display());
        let fetcher = Fetcher::new(FetcherOptions::default()).unwrap();
        let fetch = |content: &[u8]| {
            let (fetcher, uri, pin) = (fetcher.clone(), uri.clone(), sha256_digest(content));
            tokio::spawn(async move { fetcher.fetch(&uri, Some(&pin)).await })
        };
        assert_eq!(
            fetch(b"\0asm").await.unwrap().unwrap().path.as_deref(),
            Some(file.path())
        );
        assert_eq!(
            fetch(b"other").await.unwrap().unwrap_err().kind(),
            ErrorKind::Corrupt
        );
    }
}
