//! The files of a program's processes as Prometheus counters.
//!
//! Each file holds what one profiler has measured so far, and outlives its process. A counter gets what each file has
//! gained since it was last read, so it never falls.

use crate::folder::{Folder, Part, Version};
use crate::unit::{Labelled, Unit, numbered};
use indexmap::{IndexMap, IndexSet};
use opmeter_core::report::{Metric, ModelPhase, Row};
use opmeter_core::work::FLOOR;
use opmeter_core::{Error, ErrorKind, Result};
use prometheus::{CounterVec, Opts, Registry, TextEncoder};
use std::collections::HashMap;
use std::path::PathBuf;

/// The type of the text that `Counters::scrape` gives.
pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// Past this many series, what a new one would get goes to a series of `OTHER`.
const MOST_SERIES: usize = 10_000;
const OTHER: &str = "(other)";

/// A counter with all of its series.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Family {
    Calls,
    Runs,
    MeasuredRuns,
    /// By the metric's name.
    Metric(String),
}

/// What tells a series from the others of its family.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Series {
    family: Family,
    model: String,
    phase: String,
    /// The operator, what became of the runs, or the metric's name.
    last_label: String,
}

/// What has been taken from one file.
#[derive(Default)]
struct Taken {
    version: Option<Version>,
    /// The greatest sum that it has had for each series, by the place of that.
    sums: HashMap<usize, f64>,
}

/// The counters of one recording.
pub struct Counters {
    folder: Folder,
    registry: Registry,
    families: HashMap<Family, CounterVec>,
    series: IndexSet<Series>,
    files: HashMap<PathBuf, Taken>,
    /// A model keeps the number that it got when it was first seen.
    units_by_name: HashMap<String, IndexSet<Unit>>,
    /// The metrics that have turned out to fall in some calls, and so are no counters.
    falling: IndexSet<String>,
}

fn failure(why: prometheus::Error) -> Error {
    Error::new(ErrorKind::Report, format!("cannot make Prometheus metrics: {why}"))
}

impl Counters {
    /// They start at zero.
    pub fn new(folder: Folder) -> Self {
        Self {
            folder,
            registry: Registry::new(),
            families: HashMap::new(),
            series: IndexSet::new(),
            files: HashMap::new(),
            units_by_name: HashMap::new(),
            falling: IndexSet::new(),
        }
    }

    /// Reads the files that have changed, and gives every counter in Prometheus's text format.
    pub fn scrape(&mut self) -> Result<String> {
        for (path, version) in self.folder.part_versions()? {
            if self.files.get(&path).is_none_or(|taken| taken.version != Some(version))
                // A file that cannot be read is named when the recording ends.
                && let Ok(part) = Folder::read_part(&path)
            {
                let mut taken = self.files.remove(&path).unwrap_or_default();
                taken.version = Some(version);
                let added = self.add(&part, &mut taken);
                self.files.insert(path, taken);
                added?;
            }
        }
        TextEncoder::new().encode_to_string(&self.registry.gather()).map_err(failure)
    }

    /// The metrics that were left out because their sums can fall.
    pub fn falling_metrics(&self) -> impl Iterator<Item = &str> {
        self.falling.iter().map(String::as_str)
    }

    fn add(&mut self, part: &Part, taken: &mut Taken) -> Result<()> {
        let report = &part.report;
        // The floor needs the machine's peaks, which cannot be measured beside the program.
        let adds_up = |metric: &&Metric| metric.is_additive() && metric.reason.is_none() && metric.name != FLOOR;
        let mut metrics = Vec::from_iter(report.metrics.iter().filter(adds_up));
        for metric in &metrics {
            let has_fallen =
                |row: &Row| row.values.get(&metric.name).and_then(|it| it.min).is_some_and(|min| min.to_f64() < 0.0);
            if report.rows.iter().any(has_fallen)
                && self.falling.insert(metric.name.clone())
                && let Some(counter) = self.families.get(&Family::Metric(metric.name.clone()))
            {
                counter.reset();
            }
        }
        metrics.retain(|metric| !self.falling.contains(&metric.name));

        let mut sums = IndexMap::<usize, f64>::new();
        for phase in &report.phases {
            let model = self.name_of(Labelled::of(&phase.model));
            for (family, last_label, amount) in amounts(phase, &metrics) {
                self.declare(&family, &metrics)?;
                let series = Series { family, model: model.clone(), phase: phase.phase.clone(), last_label };
                *sums.entry(self.place_of(series)).or_default() += amount;
            }
        }
        for (place, sum) in sums {
            let Series { family, model, phase, last_label } = &self.series[place];
            let counter =
                self.families[family].get_metric_with_label_values(&[model, phase, last_label]).map_err(failure)?;
            let before = taken.sums.entry(place).or_default();
            counter.inc_by((sum - *before).max(0.0));
            *before = before.max(sum);
        }
        Ok(())
    }

    fn name_of(&mut self, model: Labelled<'_>) -> String {
        let units = self.units_by_name.entry(model.name.into()).or_default();
        numbered(model.name, units.insert_full(model.unit).0)
    }

    fn place_of(&mut self, mut series: Series) -> usize {
        if self.series.len() >= MOST_SERIES && !self.series.contains(&series) {
            (series.model, series.phase) = (OTHER.into(), OTHER.into());
            if !matches!(series.family, Family::Runs | Family::MeasuredRuns) {
                series.last_label = OTHER.into();
            }
        }
        self.series.insert_full(series).0
    }

    /// Registers a family at its first use.
    fn declare(&mut self, family: &Family, metrics: &[&Metric]) -> Result<()> {
        if self.families.contains_key(family) {
            return Ok(());
        }
        let (stem, help, last_label) = match family {
            Family::Calls => (CALLS.into(), "Calls of operators, in the runs that were measured".into(), "op"),
            Family::Runs => (RUNS.into(), "Every run of a model, by what became of it".into(), "state"),
            Family::MeasuredRuns => (MEASURED_RUNS.into(), "The runs in which a metric was measured".into(), "metric"),
            Family::Metric(name) => {
                let unit = metrics.iter().find(|metric| metric.name == *name).map_or("", |metric| base_unit(metric).0);
                let unit = if matches!(unit, "" | "count") { String::new() } else { format!(", in {unit}") };
                (stem_of(name), format!("The {name} of operators{unit}, in the runs that measured it"), "op")
            }
        };
        // Two metrics may differ only in what a name here cannot hold, or have the name of one of ours.
        let is_reserved = matches!(family, Family::Metric(_)) && [CALLS, RUNS, MEASURED_RUNS].contains(&stem.as_str());
        let is_taken = |name: &String| {
            self.families.values().flat_map(prometheus::core::Collector::desc).any(|known| known.fq_name == *name)
        };
        let mut number = 1 + usize::from(is_reserved);
        let name = loop {
            let name =
                if number == 1 { format!("opmeter_{stem}_total") } else { format!("opmeter_{stem}_{number}_total") };
            if !is_taken(&name) {
                break name;
            }
            number += 1;
        };
        let counter = CounterVec::new(Opts::new(name, help), &["model", "phase", last_label]).map_err(failure)?;
        self.registry.register(Box::new(counter.clone())).map_err(failure)?;
        self.families.insert(family.clone(), counter);
        Ok(())
    }
}

const CALLS: &str = "calls";
const RUNS: &str = "runs";
const MEASURED_RUNS: &str = "measured_runs";

/// `page-faults` becomes `page_faults`.
fn stem_of(metric: &str) -> String {
    metric.to_ascii_lowercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
}

/// The unit that Prometheus expects, and how many of the metric's own make one.
fn base_unit(metric: &Metric) -> (&str, f64) {
    match metric.unit.as_str() {
        "ns" => ("seconds", 1e9),
        "us" => ("seconds", 1e6),
        "ms" => ("seconds", 1e3),
        unit => (unit, 1.0),
    }
}

/// What one model and phase adds to each family, with the last label of the series.
fn amounts(phase: &ModelPhase, metrics: &[&Metric]) -> Vec<(Family, String, f64)> {
    let runs = phase.runs;
    let states = [
        ("counted", runs.counted),
        ("warmup", runs.warmup),
        ("unsampled", runs.unsampled),
        ("failed", runs.failed),
        ("unseen", runs.unseen),
    ];
    let mut amounts = Vec::from_iter(states.map(|(state, count)| (Family::Runs, state.into(), count as f64)));
    for metric in metrics {
        let measured = phase.totals.get(&metric.name).map_or(0, |total| total.runs.min(runs.counted));
        amounts.push((Family::MeasuredRuns, metric.name.clone(), measured as f64));
    }
    for row in &phase.rows {
        let op = if row.op.is_empty() { &row.name } else { &row.op };
        amounts.push((Family::Calls, op.clone(), row.calls as f64));
        for metric in metrics {
            // A value that is missing adds to no series, since it is not zero.
            if let Some(steps) = row.values.get(&metric.name).and_then(|value| value.self_sum) {
                let amount = steps as f64 * metric.step() / base_unit(metric).1;
                amounts.push((Family::Metric(metric.name.clone()), op.clone(), amount));
            }
        }
    }
    amounts
}
