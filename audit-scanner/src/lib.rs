//! Checks what is already in a cluster and writes reports.

mod cluster;
mod conditions;
mod evaluate;
mod findings;
mod message;
mod object;
mod options;
mod output;
mod page;
mod plan;
mod policies;
mod progress;
mod reports;
mod retry;
mod rights;
mod scan;
mod servers;
mod summary;

pub use conditions::{CelConditions, InvalidCondition};
pub use findings::{Finding, Findings, Gap, Outcome};
pub use message::{Abridged, excepted, policy_message};
pub use options::{Coverage, Extent, Options, ReportApi, ServerOptions, Shard};
pub use output::Audit;
pub use page::html_page;
pub use reports::{EXCEPTION_PROPERTY, report_paths, report_selector};
pub use scan::audit;
