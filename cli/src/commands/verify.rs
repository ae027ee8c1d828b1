//! `verify`: checks signatures in a registry.

use anyhow::{Context, Result};
use wasmgate_registry::Fetcher;

use crate::store::{NetFlags, VerifyFlags, fetcher_options};

#[derive(clap::Args)]
pub(crate) struct Verify {
    /// Registry reference
    uri: String,
    #[command(flatten)]
    net: NetFlags,
    #[command(flatten)]
    verify: VerifyFlags,
}

impl Verify {
    pub(super) async fn run(self) -> Result<()> {
        let options = fetcher_options(&self.net, &self.verify)?;
        let config = options.verification.clone().context(
            "nothing to verify against: give --verification-key, --cert-email, --github-owner or --verification-config-path",
        )?;
        let verified = Fetcher::new(options)?.verify(&self.uri, &config).await;
        let digest =
            verified.with_context(|| format!("Policy {} cannot be validated", self.uri))?;
        crate::output::say!("Policy successfully verified: {digest}");
        Ok(())
    }
}
