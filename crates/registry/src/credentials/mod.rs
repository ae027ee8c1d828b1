//! Finds what to show a registry: a Pod's own pull Secrets first, and then whatever this program has.

mod docker;
mod keyring;
mod program;
mod provider;

use std::path::PathBuf;

use wasmgate_policy::address::Reference;

pub use self::keyring::Keyring;
pub use self::provider::CredentialProviders;
use self::provider::Providers;
use crate::error::Result;

/// Each costs a round trip or two.
const MAX_TRIED: usize = 16;

#[derive(Clone, PartialEq, serde::Serialize)]
#[cfg_attr(test, derive(Debug))]
pub(crate) enum Credential {
    Password {
        user: String,
        password: String,
    },
    /// An OAuth refresh token, exchanged at the registry's token service.
    IdentityToken(String),
    /// Sent to the registry as it is.
    RegistryToken(String),
}

/// This program's own sources of credentials.
pub(crate) struct Credentials {
    docker_config_dir: Option<PathBuf>,
    providers: Providers,
}

/// What there is for one repository.
#[derive(Default)]
pub(crate) struct Found {
    /// In the order in which to try them.
    pub(crate) credentials: Vec<Credential>,
    /// Why a source gave nothing. That matters only after a refusal, as public content needs none.
    pub(crate) failures: Vec<String>,
}

impl Credentials {
    pub(crate) fn new(
        docker_config_dir: Option<PathBuf>,
        providers: Option<CredentialProviders>,
    ) -> Result<Self> {
        Ok(Self {
            docker_config_dir,
            providers: providers.map_or_else(|| Ok(Providers::default()), Providers::read)?,
        })
    }

    pub(crate) async fn find(&self, lent: Option<&Keyring>, reference: &Reference) -> Found {
        let mut found = Found::default();
        found.add(Ok(lent.map_or_else(Vec::new, |it| it.lookup(reference))));
        docker::find(self.docker_config_dir.as_deref(), reference, &mut found).await;
        self.providers.find(reference, &mut found).await;
        for cause in &found.failures {
            tracing::warn!(
                host = reference.host,
                cause,
                "cannot get credentials, so going on without"
            );
        }
        found
    }
}

impl Found {
    fn add(&mut self, outcome: std::result::Result<Vec<Credential>, String>) {
        for credential in outcome
            .map_err(|cause| self.failures.push(cause))
            .unwrap_or_default()
        {
            if self.credentials.len() < MAX_TRIED && !self.credentials.contains(&credential) {
                self.credentials.push(credential);
            }
        }
    }
}
