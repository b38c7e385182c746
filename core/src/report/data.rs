//! A report with its metrics, rows and totals.

use super::finding::Finding;
use super::work::{Peaks, RowWork};
use crate::quantiles::{Distribution, median};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

/// The name of the metric that is wall-clock time. Traces, latencies and TVM's formats take their times from it.
#[doc(hidden)]
pub const WALL_CLOCK: &str = "duration";
/// The shapes of the row that takes a name's calls past the limit on shapes.
#[doc(hidden)]
pub const OTHER_SHAPES: &str = "(other shapes)";
/// The name of the row that takes the calls past the limit on names.
#[doc(hidden)]
pub const OTHER_ROWS: &str = "(other rows)";
/// What stands between the values of a configuration entry that has several.
#[doc(hidden)]
pub const ALTERNATIVES: &str = " | ";

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What was measured, for each row and in total.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Report {
    /// The executor, the runs and the machine.
    #[serde(default)]
    pub configuration: IndexMap<String, serde_json::Value>,
    /// The columns.
    pub metrics: Vec<Metric>,
    /// One for each name, shapes and device, over all phases, in the order in which they were first seen.
    pub rows: Vec<Row>,
    /// For each metric, whole runs.
    #[serde(default)]
    pub totals: IndexMap<String, Total>,
    /// What became of every run. `None` for a function, for isolated operators and for imported or older reports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs: Option<Runs>,
    /// The same runs, rows and totals, split by model and phase. Empty when `runs` is `None`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub phases: Vec<ModelPhase>,
    /// What the machine that made the report can do, for each number of threads that was in use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peaks: Vec<Peaks>,
    /// As a phase's `cpu_wait`, in a report of a function or of isolated operators.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_wait: Option<f64>,
    /// Why it is slow, from the most time to win to the least. `None` in an imported or older report, for which
    /// the method `findings` computes them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub findings: Option<Vec<Finding>>,
    /// Whether a view has grouped, filtered or corrected the rows. The findings are then those from before.
    #[serde(default, skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub has_changed_rows: bool,
    /// What a reader should know about the figures.
    #[serde(default)]
    pub notes: Vec<String>,
    /// Single calls, in the order in which they ended, when they were kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Call>,
    /// Calls past the limit on those kept. They still count in the rows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropped_calls: u64,
    /// Single runs. They are kept when calls are, up to the same number.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept_runs: Vec<KeptRun>,
}

impl Report {
    /// The metric with this name, in any letter case.
    pub fn metric(&self, name: &str) -> Option<&Metric> {
        self.metrics.iter().find(|metric| metric.name.eq_ignore_ascii_case(name))
    }

    /// Leaves out what only merging needs.
    #[doc(hidden)]
    pub fn drop_distributions(&mut self) {
        let phases = self.phases.iter_mut().map(|phase| (&mut phase.rows, &mut phase.totals));
        for (rows, totals) in phases.chain([(&mut self.rows, &mut self.totals)]) {
            for value in rows.iter_mut().flat_map(|row| row.values.values_mut()) {
                value.distribution = Distribution::default();
            }
            for total in totals.values_mut() {
                (total.distribution, total.unprofiled_distribution) = Default::default();
            }
        }
    }

    /// The first row with this name.
    pub fn row(&self, name: &str) -> Option<&Row> {
        self.rows.iter().find(|row| row.name == name)
    }
}

/// What became of the runs that have ended. Each run is in exactly one of these counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Runs {
    /// Measured, in all passes together. The rows and totals hold these runs and no others.
    pub counted: u64,
    /// Left out as warm-up, or made again because a collector had not yet settled.
    pub warmup: u64,
    /// Not measured: left out by sampling, or made for the unprofiled latency in a loop that opmeter drove.
    pub unsampled: u64,
    /// Ended by an error, or cancelled.
    pub failed: u64,
    /// Made while the profiler was switched off, or while the executor did not call its hook.
    pub unseen: u64,
}

impl std::ops::AddAssign for Runs {
    fn add_assign(&mut self, other: Self) {
        self.counted = self.counted.saturating_add(other.counted);
        self.warmup = self.warmup.saturating_add(other.warmup);
        self.unsampled = self.unsampled.saturating_add(other.unsampled);
        self.failed = self.failed.saturating_add(other.failed);
        self.unseen = self.unseen.saturating_add(other.unseen);
    }
}

/// The runs of one model in one phase.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ModelPhase {
    /// The session, function or module that ran. Empty when the runs named none.
    #[serde(default)]
    pub model: String,
    /// The word for what the program was doing, such as `decode`. Empty when it gave none.
    #[serde(default)]
    pub phase: String,
    /// How many threads the executor could use for one call, where it says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threads: Option<u32>,
    /// Of the time in which its process's threads wanted a CPU since the first run, the share in which they had none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_wait: Option<f64>,
    /// What became of its runs.
    pub runs: Runs,
    /// The tokens that its counted runs were given, together, where the executor says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    /// The calls of its counted runs.
    pub rows: Vec<Row>,
    /// For each metric, its whole runs. The median and p99 of `duration` are its latency.
    #[serde(default)]
    pub totals: IndexMap<String, Total>,
}

impl ModelPhase {
    /// The tokens of its mean counted run.
    #[doc(hidden)]
    pub fn tokens_per_run(&self) -> Option<f64> {
        Some(self.tokens? as f64 / self.runs.counted as f64).filter(|tokens| tokens.is_normal())
    }
}

/// Whether a metric could be counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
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
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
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
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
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
    /// What it counted on that machine, in its collector's words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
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
    /// The nanoseconds that its collector's hooks take for one call, if they are dear, as those in Python are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collector_cost: Option<f64>,
}

impl Metric {
    /// Its scale, or 1.
    pub fn step(&self) -> f64 {
        self.scale.unwrap_or(1.0)
    }

    /// Its column's title in a format whose own columns are `taken`: its name, or `NAME@COLLECTOR` where that clashes.
    #[doc(hidden)]
    pub fn title_beside(&self, taken: &[&str]) -> String {
        if taken.contains(&self.name.as_str()) {
            format!("{}@{}", self.name, self.collector)
        } else {
            self.name.clone()
        }
    }

    /// Whether its rows add up to its total.
    pub fn is_additive(&self) -> bool {
        self.aggregation == Aggregation::Sum
    }
}

/// How far a value can be trusted, from most to least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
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
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(untagged)]
pub enum Number {
    /// An exact count.
    Int(i64),
    /// A share.
    Float(f64),
}

impl Number {
    #[doc(hidden)]
    pub fn whole_if_possible(number: f64) -> Self {
        if number as i64 as f64 == number { Self::Int(number as i64) } else { Self::Float(number) }
    }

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
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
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
    /// Its arguments' types and shapes. A `*` is a size that may differ between its calls.
    #[serde(default)]
    pub shapes: String,
    /// For a row with a `*`, or of `(other shapes)` that differ only in size: bounds that hold all its calls, as
    /// `float32[1, 17..512]`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub shape_range: String,
    /// What its calls produced, where the executor says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outputs: Option<Tensors>,
    /// The model's constants that its calls used, where the executor says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weights: Option<Tensors>,
    /// The work of its mean call, where there is a formula for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[doc(hidden)]
    pub work: Option<RowWork>,
    /// Its path in the model's structure, outermost first, where the executor gives one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layer: Vec<String>,
    /// Calls in all counted runs.
    pub calls: u64,
    /// Text columns of an imported report.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub labels: IndexMap<String, String>,
    /// For each metric, its value.
    pub values: IndexMap<String, Value>,
}

/// Some of the tensors of a row's calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Tensors {
    /// Their types and shapes, with a range for a size that differs between calls. Empty when there are none, when
    /// they are not known, or when the calls differ in more than size.
    #[serde(default)]
    pub shapes: String,
    /// Their size in the mean call, where it is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<Number>,
}

/// What makes two rows the same row.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RowKey {
    name: String,
    op: String,
    device: String,
    shapes: String,
}

impl Row {
    #[doc(hidden)]
    pub fn key(&self) -> RowKey {
        RowKey {
            name: self.name.clone(),
            op: self.op.clone(),
            device: self.device.clone(),
            shapes: self.shapes.clone(),
        }
    }
}

/// One metric on one row. Numbers are in steps of the metric's scale.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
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
    /// Of single calls, in a report that is yet to be merged with those of other processes.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "is_default")]
    #[cfg_attr(feature = "schema", schemars(skip))]
    pub distribution: Distribution,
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

    /// The statistics of these values, each of one call.
    #[doc(hidden)]
    pub fn of_repeats(repeats: Vec<f64>) -> Self {
        let Some(median) = median(repeats.iter().copied()) else { return Self::default() };
        let count = repeats.len() as f64;
        let mean = repeats.iter().sum::<f64>() / count;
        let squares = repeats.iter().map(|value| (value - mean).powi(2)).sum::<f64>();
        Self {
            min: repeats.iter().copied().reduce(f64::min).map(Number::Float),
            max: repeats.iter().copied().reduce(f64::max).map(Number::Float),
            mean: Some(mean),
            median: Some(Number::Float(median)),
            run_stddev: (repeats.len() > 1).then(|| (squares / (count - 1.0)).sqrt()),
            repeats,
            ..Self::default()
        }
    }
}

/// One metric over whole runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Total {
    /// How far it can be trusted.
    #[serde(default)]
    pub status: Status,
    /// For a metric of work: the share of the rows' time for which it is known, when that is under 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coverage: Option<f64>,
    /// The runs in which this metric was measured.
    #[serde(default, skip_serializing_if = "is_default")]
    pub runs: u64,
    /// The rows' self values plus `unattributed`, exactly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sum: Option<i64>,
    /// What was in a run but in no call. It is negative when calls on several threads overlapped by more than that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unattributed: Option<i64>,
    /// How much of `unattributed` the profiler itself is reckoned to have caused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overhead: Option<i64>,
    /// The standard deviation between runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_stddev: Option<f64>,
    /// The median run, for a metric that is read around whole runs, as times and counters are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub median: Option<Number>,
    /// The run that 99% do not exceed, for the same metrics as `median`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p99: Option<Number>,
    /// The value of a metric that is not additive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<f64>,
    /// For `duration`: the runs that were timed with the hooks off. They are in no other field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unprofiled: Option<Latency>,
    /// Of whole runs, in a report that is yet to be merged with those of other processes.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "is_default")]
    #[cfg_attr(feature = "schema", schemars(skip))]
    pub distribution: Distribution,
    /// Of the unprofiled runs, in a report that is yet to be merged with those of other processes.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "is_default")]
    #[cfg_attr(feature = "schema", schemars(skip))]
    pub unprofiled_distribution: Distribution,
}

/// How long some whole runs took, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Latency {
    /// How many there were.
    pub runs: u64,
    /// All together.
    pub sum: i64,
    /// The median run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub median: Option<Number>,
    /// The run that 99% do not exceed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p99: Option<Number>,
    /// The tokens that they were given, together, where the executor says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    /// Whether they had more or fewer tokens than the counted runs, so that the two cannot be compared.
    #[serde(default, skip_serializing_if = "is_default")]
    pub did_other_work: bool,
}

/// Whether runs with these mean numbers of tokens did different work. Where one is not known, they are taken not to.
#[doc(hidden)]
pub fn tokens_differ(one: Option<f64>, other: Option<f64>) -> bool {
    const TOLERANCE: f64 = 0.01;
    one.zip(other).is_some_and(|(one, other)| (other / one - 1.0).abs() > TOLERANCE)
}

impl Latency {
    #[doc(hidden)]
    pub fn tokens_per_run(&self) -> Option<f64> {
        Some(self.tokens? as f64 / self.runs.max(1) as f64)
    }

    #[doc(hidden)]
    pub fn mean(&self) -> f64 {
        self.sum as f64 / self.runs.max(1) as f64
    }
}

impl Total {
    /// The figure that a table shows, in the metric's unit: for an additive metric, the total of one run.
    pub fn figure(&self, metric: &Metric) -> Option<f64> {
        let per_run = self.sum.map(|sum| sum as f64 / self.runs.max(1) as f64);
        per_run.or(self.value).map(|steps| steps * metric.step())
    }

    /// The unprofiled runs, unless they did other work than the counted ones.
    #[doc(hidden)]
    pub fn comparable_unprofiled(&self) -> Option<Latency> {
        self.unprofiled.filter(|runs| !runs.did_other_work)
    }

    /// How many times as long a profiled run took as an unprofiled one: by their medians, or else by their means.
    #[doc(hidden)]
    pub fn slowdown(&self) -> Option<f64> {
        let unprofiled = self.comparable_unprofiled()?;
        let ratio = match (self.median, unprofiled.median) {
            (Some(profiled), Some(unprofiled)) => profiled.to_f64() / unprofiled.to_f64(),
            _ => self.sum? as f64 / self.runs as f64 / unprofiled.mean(),
        };
        Some(ratio).filter(|ratio| ratio.is_finite())
    }

    #[doc(hidden)]
    pub fn missing() -> Self {
        Self { status: Status::Missing, ..Self::default() }
    }
}

/// One call that was kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Call {
    /// Its place in [`Report::rows`].
    pub row: usize,
    /// The run that it was part of.
    pub run: u64,
    /// Its run's place in [`Report::phases`], where the report has phases.
    #[serde(default, skip_serializing_if = "is_default")]
    pub phase: usize,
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

/// One run that was kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct KeptRun {
    /// Its number, which its calls have as [`Call::run`].
    pub run: u64,
    /// Its place in [`Report::phases`].
    pub phase: usize,
    /// The kernel's id of the thread that made it.
    pub thread: u64,
    /// When it began, in nanoseconds of the monotonic clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<i64>,
    /// Its value for each of [`Report::metrics`] that is read around whole runs.
    pub values: Vec<Option<i64>>,
}
