//! `scan --baseline`: reads and writes the file.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use wasmgate_kubernetes::manifests::files::{self, Found, Problem};
use wasmgate_report::scan::{Baseline, Home, Report};

use super::Scan;

/// `None` if there is none yet.
pub(super) fn read(flags: &Scan) -> Result<Option<Baseline>> {
    let Some(path) = &flags.baseline else {
        return Ok(None);
    };
    match files::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => {
            let bytes = read.with_context(|| format!("cannot read {}", path.display()))?;
            Ok(Some(Baseline::parse(path, &bytes)?))
        }
    }
}

pub(super) fn apply(flags: &Scan, known: Option<Baseline>, report: &mut Report) -> Result<()> {
    let Some(path) = &flags.baseline else {
        return Ok(());
    };
    let folder = Found::named(&report.folder.join(path).with_file_name(".")).real;
    let home = Home {
        folder: &folder,
        exists: &Path::exists,
    };
    let (is_new, mut baseline) = (known.is_none(), known.unwrap_or_default());
    let (shown, is_written) = (path.display(), is_new || flags.update_baseline);
    if is_written && !report.problems.is_empty() {
        let cause = "it was not written, as not everything could be checked";
        report.problems.push(Problem::of_file(path, cause));
    } else if is_written {
        let added = baseline.record(report, home);
        let mut bytes = Vec::new();
        baseline.write(&mut bytes)?;
        wasmgate_registry::write_atomically(path, &bytes)?;
        report.notes.push(format!(
            "today's violations are recorded in {shown}, {added} of them for the first time; commit it, and only new ones will fail"
        ));
    }
    // Or a job that lacks the file would pass whatever it finds, every time.
    if !is_new || flags.update_baseline {
        baseline.apply(report, home);
    }
    Ok(())
}
