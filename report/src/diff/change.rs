//! The result of a comparison.

use opmeter_core::report::Metric;
use serde::Serialize;

/// What a difference amounts to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Verdict {
    /// It is within the threshold.
    Same,
    /// It is over the threshold, but within the noise.
    Noise,
    /// It really grew.
    Higher,
    /// It really shrank.
    Lower,
    /// Only the new report has the row.
    Added,
    /// Only the old report has the row.
    Removed,
    /// One side has no value.
    Missing,
}

/// One metric of one row, or of the total, for one run.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// The row's name; `None` for the total.
    pub name: Option<String>,
    /// The row's device.
    pub device: String,
    /// The row's shapes.
    pub shapes: String,
    /// The metric's name.
    pub metric: String,
    /// In the metric's unit.
    pub old: Option<f64>,
    /// In the metric's unit.
    pub new: Option<f64>,
    /// `None` unless both sides have a value, and the old one is not zero.
    pub percent: Option<f64>,
    /// What it amounts to.
    pub verdict: Verdict,
    /// Whether a cost really grew. A derived metric is no cost: a higher `ipc` is good.
    pub is_regression: bool,
}

/// The comparison of two reports. It prints as a table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// For each metric: the total, then each row.
    pub changes: Vec<Change>,
    /// Why the reports may not be comparable.
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub(super) metrics: Vec<Metric>,
    #[serde(skip)]
    pub(super) threshold: f64,
    /// The old and the new run with the hooks off, in nanoseconds, where both reports have that.
    #[serde(skip)]
    pub(super) unprofiled: Option<[f64; 2]>,
}

impl Diff {
    /// The costs that really grew by more than the threshold.
    pub fn regressions(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|change| change.is_regression)
    }
}
