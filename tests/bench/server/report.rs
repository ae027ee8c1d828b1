//! Markdown tables of repeated measurements.

/// One figure, measured in each round.
#[derive(Clone, Default)]
pub(crate) struct Rounds(pub(crate) Vec<f64>);

impl Rounds {
    pub(crate) fn median(&self) -> f64 {
        quantile(&self.0, 0.5)
    }

    /// This over `other`, round by round.
    pub(crate) fn over(&self, other: &Self) -> Self {
        self.0
            .iter()
            .zip(&other.0)
            .map(|(ours, theirs)| ours / theirs)
            .collect()
    }
}

impl FromIterator<f64> for Rounds {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

impl std::fmt::Display for Rounds {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.0.is_empty() {
            return Ok(());
        }
        let [least, median, most] = [0.0, 0.5, 1.0].map(|share| figure(quantile(&self.0, share)));
        write!(f, "{median} ({least}–{most})")
    }
}

pub(crate) fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = (sorted.len().saturating_sub(1) as f64 * share).round() as usize;
    sorted.get(rank).copied().unwrap_or(f64::NAN)
}

pub(crate) fn figure(value: f64) -> String {
    let decimals = if value.abs() >= 50.0 {
        0
    } else if value.abs() >= 3.0 {
        1
    } else {
        2
    };
    format!("{value:.decimals$}")
}

pub(crate) fn table(title: &str, columns: &[&str]) {
    println!(
        "\n### {title}\n\n| {} |\n|{}",
        columns.join(" | "),
        " --- |".repeat(columns.len())
    );
}

pub(crate) fn row(cells: &[&dyn std::fmt::Display]) {
    println!(
        "| {} |",
        cells
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(" | ")
    );
}
