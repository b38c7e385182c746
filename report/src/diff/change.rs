//! The result of a comparison.

use opmeter_core::report::{Aggregation, Metric, Row};
use serde::{Deserialize, Serialize};

/// What a difference amounts to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Verdict {
    /// It is within the threshold.
    Same,
    /// It may be over the threshold, but it is a row's, and too small a part of the whole to matter.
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
    /// It may be over the threshold, and the runs cannot settle whether it is.
    Inconclusive,
}

/// What a change is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RowKind {
    Total,
    /// A row, or a group that the user asked for.
    Row,
    /// A layer of two graphs that differ.
    Layer,
    /// An operator type of two graphs that differ.
    Op,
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
    pub(super) of: RowKind,
    /// The least and the greatest percentage that the runs allow, where the two sides ran in turns.
    pub(super) interval: Option<[f64; 2]>,
    /// For an inconclusive change: about how many more runs of each side would settle it, if any number would.
    pub(super) more_runs: Option<u64>,
    #[serde(skip)]
    pub(super) is_cost: bool,
}

/// Whether more of it is worse.
pub fn is_cost(metric: &Metric) -> bool {
    metric.aggregation != Aggregation::None
}

pub fn percent(old: f64, new: f64) -> f64 {
    if old == new { 0.0 } else { 100.0 * (new - old) / old.abs() }
}

impl Change {
    /// `row` is `None` for the total.
    pub(super) fn new(row: Option<&Row>, metric: &Metric, [old, new]: [Option<f64>; 2], verdict: Verdict) -> Self {
        Self {
            name: row.map(|row| row.name.clone()),
            device: row.map(|row| row.device.clone()).unwrap_or_default(),
            shapes: row.map(|row| row.shapes.clone()).unwrap_or_default(),
            metric: metric.name.clone(),
            old,
            new,
            percent: old.zip(new).map(|(old, new)| percent(old, new)).filter(|percent| percent.is_finite()),
            verdict,
            is_regression: verdict == Verdict::Higher && is_cost(metric),
            of: if row.is_some() { RowKind::Row } else { RowKind::Total },
            interval: None,
            more_runs: None,
            is_cost: is_cost(metric),
        }
    }

    pub(super) fn is_improvement(&self) -> bool {
        self.is_cost && self.verdict == Verdict::Lower
    }

    /// Its verdict as tables and files give it.
    pub(super) fn word(&self) -> &'static str {
        match self.verdict {
            _ if self.is_regression => Outcome::Regression.word(),
            _ if self.is_improvement() => Outcome::Improvement.word(),
            Verdict::Same => Outcome::Unchanged.word(),
            Verdict::Inconclusive => Outcome::Inconclusive.word(),
            Verdict::Noise => "negligible",
            Verdict::Higher => "higher",
            Verdict::Lower => "lower",
            Verdict::Added => "added",
            Verdict::Removed => "removed",
            Verdict::Missing => "missing",
        }
    }
}

/// The verdict on a whole comparison.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Regression,
    Improvement,
    Unchanged,
    Inconclusive,
}

impl Outcome {
    pub fn word(self) -> &'static str {
        match self {
            Self::Regression => "regression",
            Self::Improvement => "improvement",
            Self::Unchanged => "unchanged",
            Self::Inconclusive => "inconclusive",
        }
    }
}

/// Where the two sides come from.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    Reports {
        /// Those of the side that has fewer.
        runs: u64,
        /// The old and the new run with the hooks off, in nanoseconds, where both reports have that.
        unprofiled: Option<[f64; 2]>,
    },
    Turns {
        /// The measured runs of each side.
        runs: u64,
        /// Whether the total of `duration` is that of runs with the hooks off.
        is_total_unprofiled: bool,
        /// With fewer runs than this, no row has an interval.
        fewest_runs: u64,
    },
}

/// The comparison of two reports or two models. It prints as a table.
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
    #[serde(skip)]
    pub(super) source: Source,
}

impl Diff {
    /// The costs that really grew by more than the threshold.
    pub fn regressions(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|change| change.is_regression)
    }

    /// The costs whose change the runs cannot settle. Left out are the rows of a total that has improved, and a small
    /// change that may be an improvement but is no regression.
    pub fn inconclusive(&self) -> impl Iterator<Item = &Change> {
        let is_harmless = |change: &Change| {
            change.percent >= Some(-self.threshold) && change.interval.is_some_and(|[_, most]| most <= self.threshold)
        };
        self.worth_more_runs().filter(move |change| !is_harmless(change))
    }

    /// Every inconclusive cost, but for the rows of a total that has improved.
    pub(super) fn worth_more_runs(&self) -> impl Iterator<Item = &Change> {
        let improved_totals = self.changes.iter().filter(|it| it.of == RowKind::Total && it.is_improvement());
        let improved = Vec::from_iter(improved_totals.map(|total| &total.metric));
        self.changes
            .iter()
            .filter(move |it| it.is_cost && it.verdict == Verdict::Inconclusive && !improved.contains(&&it.metric))
    }

    pub(super) fn outcome(&self) -> Outcome {
        if self.regressions().next().is_some() {
            Outcome::Regression
        } else if self.inconclusive().next().is_some() {
            Outcome::Inconclusive
        } else if self.changes.iter().any(Change::is_improvement) {
            Outcome::Improvement
        } else {
            Outcome::Unchanged
        }
    }
}
