//! `wasmgate doctor`: gathers facts about an installation, and judges them.

mod exceptions;
mod facts;
mod plumbing;
mod policies;
mod tenants;
mod upkeep;

use std::process::ExitCode;

use anyhow::Result;
use jiff::SignedDuration;
use serde::Serialize;
use serde_json::json;
use wasmgate_kubernetes::text::one_line;

use self::facts::Facts;
use crate::installation::InstallationFlags;
use crate::output::{Format, print};

#[derive(clap::Args)]
#[command(
    after_help = "It changes nothing. It exits with 0 if all is well, 1 for warnings, 2 for a critical fault, and 3 if it could not tell."
)]
pub(crate) struct Doctor {
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
    /// How long ago the last audit may have started
    #[arg(long, value_name = "TIME", value_parser = crate::values::duration, default_value = "25h")]
    max_audit_age: SignedDuration,
    #[command(flatten)]
    target: InstallationFlags,
}

/// In the order in which they outweigh each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Severity {
    /// Advice or a tenant's affair, which changes neither the status nor the exit code.
    Note,
    Warning,
    Unknown,
    Critical,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Finding {
    severity: Severity,
    check: &'static str,
    problem: String,
    fix: String,
}

impl Severity {
    fn finding(
        self,
        check: &'static str,
        problem: impl Into<String>,
        fix: impl Into<String>,
    ) -> Finding {
        Finding {
            severity: self,
            check,
            problem: problem.into(),
            fix: fix.into(),
        }
    }
}

impl Finding {
    fn unknown(check: &'static str, what: &str, cause: impl std::fmt::Display) -> Self {
        let fix = "See that the cluster can be reached, and that you have the rights listed in docs/reference/doctor.md.";
        Severity::Unknown.finding(check, format!("cannot check {what}: {cause:#}"), fix)
    }
}

impl Doctor {
    pub(super) async fn run(self) -> Result<ExitCode> {
        let gather = async { Facts::gather(&self.target.connect().await?).await };
        let mut findings = match gather.await {
            Ok(facts) => {
                let mut findings = plumbing::judge(&facts);
                findings.extend(policies::judge(&facts));
                findings.extend(exceptions::judge(&facts));
                findings.extend(tenants::judge(&facts));
                findings.extend(upkeep::judge(&facts, self.max_audit_age));
                findings
            }
            Err(error) => vec![Finding::unknown("installation", "the installation", error)],
        };
        findings.sort_by(|one, other| other.severity.cmp(&one.severity).then(one.cmp(other)));
        findings.dedup();
        let worst = findings.first().map(|finding| finding.severity);
        let worst = worst.filter(|worst| *worst > Severity::Note);
        print(&match self.output {
            Format::Text => text(&findings),
            Format::Json => format!(
                "{:#}\n",
                json!({"status": worst.map_or(json!("ok"), |worst| json!(worst)), "findings": findings})
            ),
        })?;
        Ok(ExitCode::from(match worst {
            None | Some(Severity::Note) => 0,
            Some(Severity::Warning) => 1,
            Some(Severity::Critical) => 2,
            Some(Severity::Unknown) => 3,
        }))
    }
}

fn text(findings: &[Finding]) -> String {
    let paragraph = |finding: &Finding| {
        let severity = format!("{:?}", finding.severity).to_uppercase();
        let (problem, fix) = (one_line(&finding.problem), one_line(&finding.fix));
        format!("{severity} {}: {problem}\n  Fix: {fix}\n", finding.check)
    };
    let is_well = findings.iter().all(|it| it.severity == Severity::Note);
    let verdict = is_well.then(|| "OK: no fault found\n".to_owned());
    findings.iter().map(paragraph).chain(verdict).collect()
}
