//! The data of a report. `docs/reports.md` describes each field as it is in JSON.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What was measured, for each row and in total.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The executor, the runs and the machine.
    #[serde(default)]
    pub configuration: IndexMap<String, serde_json::Value>,
    /// The columns.
    pub metrics: Vec<Metric>,
    /// In the order in which they were first seen.
    pub rows: Vec<Row>,
    /// For each metric, whole runs.
    #[serde(default)]
    pub totals: IndexMap<String, Total>,
    /// What a reader should know about the figures.
    #[serde(default)]
    pub notes: Vec<String>,
    /// Single calls, in the order in which they ended, when they were kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Call>,
    /// Calls past the limit on those kept. They still count in the rows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropped_calls: u64,
}

impl Report {
    /// The metric with this name, in any letter case.
    pub fn metric(&self, name: &str) -> Option<&Metric> {
        self.metrics.iter().find(|metric| metric.name.eq_ignore_ascii_case(name))
    }

    /// The first row with this name.
    pub fn row(&self, name: &str) -> Option<&Row> {
        self.rows.iter().find(|row| row.name == name)
    }
}

/// Whether a metric could be counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Availability {
    /// It could.
    #[default]
    Available,
    /// It could not, and [`Metric::reason`] says why.
    Unavailable,
}

/// How a row combines its calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Aggregation {
    /// They add up.
    #[default]
    Sum,
    /// The least.
    Min,
    /// The greatest.
    Max,
    /// The mean.
    Mean,
    /// They do not combine: a derived metric, or a ratio that another tool wrote.
    None,
}

/// One column.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Metric {
    /// The alias that the user chose, in its standard spelling.
    pub name: String,
    /// Such as `ns`, `count` or `bytes`.
    #[serde(default)]
    pub unit: String,
    /// Who counted it.
    #[serde(default)]
    pub collector: String,
    /// Whether it could be counted.
    #[serde(default)]
    pub status: Availability,
    /// Why not, and the remedy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// `thread`, `threads`, `process`, `device` or `system`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// How a row combines its calls.
    #[serde(default, skip_serializing_if = "is_default")]
    pub aggregation: Aggregation,
    /// How many units one step of its values is, when not 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale: Option<f64>,
    /// How it is derived from other metrics.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expression: Option<String>,
    /// What an empty call reads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overhead: Option<f64>,
    /// What the hooks of one call add to its parent's self value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_overhead: Option<f64>,
}

impl Metric {
    /// Its scale, or 1.
    pub fn step(&self) -> f64 {
        self.scale.unwrap_or(1.0)
    }

    /// Whether its rows add up to its total.
    pub fn is_additive(&self) -> bool {
        self.aggregation == Aggregation::Sum
    }
}

/// How far a value can be trusted, from most to least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Status {
    /// Counted in full.
    #[default]
    Exact,
    /// From a model of the machine.
    Simulated,
    /// Scaled, incomplete, or mixed with other work.
    Estimated,
    /// Not counted. It is not zero.
    Missing,
}

/// A statistic of single calls. It is whole unless it is a share of an inner loop.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Number {
    /// An exact count.
    Int(i64),
    /// A share.
    Float(f64),
}

impl Number {
    /// The nearest float.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(number) => number as f64,
            Self::Float(number) => number,
        }
    }
}

/// The calls of one name, shapes and device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Row {
    /// The node's or kernel's name.
    pub name: String,
    /// The operator type.
    #[serde(default)]
    pub op: String,
    /// Such as `cpu0`.
    #[serde(default)]
    pub device: String,
    /// Its arguments' types and shapes.
    #[serde(default)]
    pub shapes: String,
    /// Calls in all measured runs.
    pub calls: u64,
    /// Text columns of an imported report.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub labels: IndexMap<String, String>,
    /// For each metric, its value.
    pub values: IndexMap<String, Value>,
}

/// One metric on one row. Numbers are in steps of the metric's scale.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Value {
    /// How far it can be trusted.
    pub status: Status,
    /// The part that was really counted, when that is under 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coverage: Option<f64>,
    /// The runs in which this metric was measured.
    #[serde(default, skip_serializing_if = "is_default")]
    pub runs: u64,
    /// The calls that it was measured on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub calls: u64,
    /// Over those calls, with the calls nested in them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sum: Option<i64>,
    /// Over those calls, without the calls nested in them.
    #[serde(rename = "self", skip_serializing_if = "Option::is_none")]
    pub self_sum: Option<i64>,
    /// How much of `self_sum` the profiler itself is reckoned to have caused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overhead: Option<i64>,
    /// The standard deviation of the self value between runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_stddev: Option<f64>,
    /// The least call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<Number>,
    /// The greatest call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<Number>,
    /// The mean call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mean: Option<f64>,
    /// The median call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub median: Option<Number>,
    /// The call that 99% do not exceed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p99: Option<Number>,
    /// The value of a metric that does not combine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<f64>,
    /// For a function or an isolated operator: one call's value in each repeat.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repeats: Vec<f64>,
}

impl Value {
    /// The figure that a table shows, in the metric's unit: for an additive metric, the self value in one run.
    pub fn figure(&self, metric: &Metric) -> Option<f64> {
        let steps = match metric.aggregation {
            _ if self.status == Status::Missing => return None,
            Aggregation::Sum => self.self_sum? as f64 / self.runs.max(1) as f64,
            Aggregation::Min => self.min?.to_f64(),
            Aggregation::Max => self.max?.to_f64(),
            Aggregation::Mean => self.mean?,
            Aggregation::None => self.value?,
        };
        Some(steps * metric.step())
    }

    #[doc(hidden)]
    pub fn missing() -> Self {
        Self { status: Status::Missing, ..Self::default() }
    }
}

/// One metric over whole runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Total {
    /// How far it can be trusted.
    #[serde(default)]
    pub status: Status,
    /// The runs in which this metric was measured.
    #[serde(default, skip_serializing_if = "is_default")]
    pub runs: u64,
    /// The rows' self values plus `unattributed`, exactly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sum: Option<i64>,
    /// What was in a run but in no call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unattributed: Option<i64>,
    /// How much of `unattributed` the profiler itself is reckoned to have caused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overhead: Option<i64>,
    /// The standard deviation between runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_stddev: Option<f64>,
    /// The value of a metric that is not additive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<f64>,
}

impl Total {
    /// The figure that a table shows, in the metric's unit: for an additive metric, the total of one run.
    pub fn figure(&self, metric: &Metric) -> Option<f64> {
        let per_run = self.sum.map(|sum| sum as f64 / self.runs.max(1) as f64);
        per_run.or(self.value).map(|steps| steps * metric.step())
    }
}

/// One call that was kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Call {
    /// Its place in [`Report::rows`].
    pub row: usize,
    /// The run that it was part of.
    pub run: u64,
    /// The kernel's id of its thread.
    pub thread: u64,
    /// 1 for a call that is in no other.
    pub depth: u32,
    /// When it began, in nanoseconds of the monotonic clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<i64>,
    /// Its value, with nested calls, for each of [`Report::metrics`].
    pub values: Vec<Option<i64>>,
}
