//! `wasmgate exceptions generate`: from the audit's findings to narrow exceptions.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use wasmgate_audit_scanner::exceptions::{Controller, Terms, generate};
use wasmgate_kubernetes::text::one_line;

use super::audit::namespace_name;
use crate::installation::InstallationFlags;
use crate::output::{print, yaml};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print a PolicyException for each workload and policy that the audit found at odds
    Generate(Generate),
}

#[derive(clap::Args)]
#[command(
    after_help = "It changes nothing in the cluster. It exits with 1 if the exceptions may not cover everything that runs, and prints those that it has."
)]
pub(crate) struct Generate {
    /// Why the exceptions are needed
    #[arg(long, value_parser = crate::values::reason)]
    reason: String,
    /// How long they last, such as 12h or 30d
    #[arg(long = "for", value_name = "TIME", value_parser = crate::values::duration, default_value = "30d")]
    lasting: SignedDuration,
    /// When they end, such as 2030-01-31T00:00:00Z
    #[arg(long, value_name = "TIMESTAMP", conflicts_with = "lasting")]
    expires: Option<Timestamp>,
    /// Only the findings of this policy: NAME, NAMESPACE/NAME or its id; repeatable
    #[arg(long)]
    policy: Vec<String>,
    /// Only the findings in this namespace; repeatable
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace_name)]
    only_namespace: Vec<String>,
    /// The user who makes Pods for an operator's resources, of one kind or of any; repeatable
    #[arg(long, value_name = "[KIND=]USER")]
    controller: Vec<Controller>,
    #[command(flatten)]
    target: InstallationFlags,
}

impl Generate {
    pub(super) async fn run(self) -> Result<ExitCode> {
        let now = Timestamp::from_second(Timestamp::now().as_second())?;
        let expires = self.expires.unwrap_or(now + self.lasting);
        ensure!(expires > now, "--expires is in the past");
        let installation = self.target.connect().await?;
        let terms = Terms {
            namespace: &installation.namespace,
            reason: &self.reason,
            expires,
            policies: &self.policy,
            namespaces: &self.only_namespace,
            controllers: &self.controller,
        };
        let (manifests, remarks) = generate(&installation.client, &terms).await?;
        let documents: Vec<_> = manifests.iter().map(yaml).collect::<Result<_>>()?;
        print(&documents.join("---\n"))?;
        let (notes, warnings) = (remarks.notes(), remarks.warnings());
        for (label, lines) in [("note", &notes), ("warning", &warnings)] {
            for line in lines {
                crate::output::say!("{label}: {}", one_line(line));
            }
        }
        crate::output::say!("Exceptions: {}, until {expires}.", documents.len());
        Ok(ExitCode::from(u8::from(!warnings.is_empty())))
    }
}
