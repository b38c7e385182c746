//! Reports made of repeats: of one function, or of each operator alone.

use crate::function::{FunctionOptions, Subject, Values, sample};
use crate::report::{Aggregation, Metric, Number, Report, Status, Total, Value};
use crate::sites::SiteData;
use crate::snapshot::{blank_row, finish, frame, status};
use crate::stats::Tally;
use crate::{Config, Profiler, Result, Site};
use indexmap::IndexMap;
use opmeter_sdk::Tensor;
use opmeter_sdk::host::Reading;
use std::sync::Arc;

/// The windows of one subject.
pub struct Samples {
    /// Calls in each window.
    pub number: u64,
    pub windows: u64,
    /// For each column, the reading of each window in which it was measured.
    pub columns: Vec<Vec<Option<Reading>>>,
}

impl Value {
    /// The statistics of these values, each of one call.
    #[doc(hidden)]
    pub fn of_repeats(repeats: Vec<f64>) -> Self {
        let mut sorted = repeats.clone();
        sorted.sort_by(f64::total_cmp);
        let (Some(&min), Some(&max), count) = (sorted.first(), sorted.last(), sorted.len()) else {
            return Self::default();
        };
        let mean = sorted.iter().sum::<f64>() / count as f64;
        let squares = sorted.iter().map(|value| (value - mean).powi(2)).sum::<f64>();
        Self {
            min: Some(Number::Float(min)),
            max: Some(Number::Float(max)),
            mean: Some(mean),
            median: Some(Number::Float(sorted[(count - 1) / 2].midpoint(sorted[count / 2]))),
            run_stddev: (count > 1).then(|| (squares / (count - 1) as f64).sqrt()),
            repeats,
            ..Self::default()
        }
    }
}

/// One metric over the samples of a row. A window stands for all its calls when `is_whole`, and otherwise for one.
fn value(all: &[&Samples], column: usize, metric: &Metric, is_whole: bool) -> Value {
    let mut tally = Tally::default();
    let (mut repeats, mut sum, mut overhead, mut calls) = (Vec::new(), 0.0, 0.0, 0);
    let mut per_run = Vec::<f64>::new();
    for samples in all {
        let share = if metric.is_additive() { samples.number } else { 1 };
        let weight = if is_whole { share } else { 1 };
        for (at, reading) in samples.columns[column].iter().enumerate() {
            let Some(reading) = reading else {
                tally.missing += 1;
                continue;
            };
            tally.add(&Tally {
                calls: 1,
                sum: reading.value,
                marks: reading.marks,
                uncovered: reading.uncovered.into(),
                ..Tally::default()
            });
            let one = reading.value as f64 / share as f64;
            repeats.push(one);
            per_run.resize(per_run.len().max(at + 1), 0.0);
            per_run[at] += one;
            sum += one;
            overhead += metric.overhead.unwrap_or(0.0) * weight as f64 / share as f64;
            calls += weight;
        }
    }
    let (status, coverage) = status(&tally);
    if status == Status::Missing {
        return Value::missing();
    }
    let sum = if is_whole { tally.sum } else { sum.round() as i64 };
    let value = Value::of_repeats(repeats);
    Value {
        status,
        coverage,
        runs: (calls / all.len() as u64).max(1),
        calls,
        sum: Some(sum),
        self_sum: metric.is_additive().then_some(sum),
        overhead: metric.overhead.map(|_| overhead.round() as i64),
        run_stddev: if is_whole { value.run_stddev } else { Value::of_repeats(per_run).run_stddev },
        ..value
    }
}

/// Whether a repeat lies far from the others, by the modified z-score and by more than a tenth.
fn has_outlier(value: &Value) -> bool {
    let median = |value: &Value| value.median.map_or(0.0, Number::to_f64);
    let distances = Value::of_repeats(value.repeats.iter().map(|repeat| (repeat - median(value)).abs()).collect());
    let limit = (5.2 * median(&distances)).max(0.1 * median(value).abs()).max(1.0);
    value.repeats.len() >= 3 && distances.repeats.iter().any(|&distance| distance > limit)
}

fn build(profiler: &Profiler, options: &Values, rows: &[(&SiteData, Vec<&Samples>)], is_whole: bool) -> Report {
    let plan = &profiler.session.plan;
    let mut report = frame(&profiler.session);
    for (site, all) in rows {
        let calls = all.iter().map(|samples| samples.windows * if is_whole { samples.number } else { 1 }).sum();
        let mut row = blank_row(site, calls, &report.metrics);
        for column in &plan.columns {
            row.values[column.metric] = value(all, column.index, &report.metrics[column.metric], is_whole);
        }
        report.rows.push(row);
    }
    for column in &plan.columns {
        let metric = &report.metrics[column.metric];
        let values =
            || report.rows.iter().map(|row| &row.values[column.metric]).filter(|value| value.status != Status::Missing);
        let Some(status) = values().map(|value| value.status).max() else { continue };
        let figures = values().filter_map(|value| value.figure(metric)).map(|figure| figure / metric.step());
        let mut total = Total { status, runs: values().map(|value| value.runs).max().unwrap_or(0), ..Total::default() };
        match metric.aggregation {
            Aggregation::Sum => {
                total.sum = Some(values().filter_map(|value| value.self_sum).fold(0, i64::wrapping_add));
                total.unattributed = Some(0);
            }
            Aggregation::Min => total.value = figures.reduce(f64::min),
            Aggregation::Max => total.value = figures.reduce(f64::max),
            _ => total.value = Value::of_repeats(figures.collect()).mean,
        }
        report.totals[column.metric] = total;
        let count = values().filter(|value| has_outlier(value)).count();
        if count > 0 {
            let place = if is_whole { String::new() } else { format!(" in {count} of {} rows", report.rows.len()) };
            let remedy = "other work on the machine or a cold cache may have caused them; trust the median, or raise `number` or `warmup`";
            report.notes.push(format!("`{}` has outliers among its repeats{place}: {remedy}", metric.name));
        }
    }
    let passes = plan.passes.len() as u64;
    let counts = [("warmup", options.warmup), ("repeat", options.repeat)]
        .into_iter()
        .chain((passes > 1).then_some(("passes", passes)));
    report.configuration.extend(counts.map(|(key, count)| (key.into(), count.into())));
    if options.flush_cache {
        report.configuration.insert("flush_cache".into(), true.into());
    }
    finish(report)
}

pub fn function_report(profiler: &Profiler, site: &SiteData, options: &Values, samples: &Samples) -> Report {
    profiler.describe("number", samples.number);
    build(profiler, options, &[(site, vec![samples])], true)
}

/// Measures each operator of one run by itself. An executor calls [`Isolation::measure`] where it would start a call.
pub struct Isolation {
    profiler: Profiler,
    options: Values,
    rows: IndexMap<usize, (Arc<SiteData>, Vec<Samples>)>,
}

impl Isolation {
    /// Checks the options, and loads the collectors.
    pub fn new(mut config: Config, options: &FunctionOptions) -> Result<Self> {
        config.0.no_tensors =
            Some("operators that are measured alone show no tensors; take it in a run without isolation");
        Ok(Self { options: options.checked()?.clone(), profiler: Profiler::new(config)?, rows: IndexMap::new() })
    }

    /// For sites, notes and the configuration.
    pub fn profiler(&self) -> &Profiler {
        &self.profiler
    }

    /// Measures one call of the run.
    pub fn measure(&mut self, site: &Site, arguments: &[Tensor<'_>], subject: &mut dyn Subject) {
        let [name, op, device, _] = site.0.key();
        let row = self.profiler.site_with_shapes(name, op, device, &crate::sites::shapes_text(arguments)).0;
        let samples = sample(&self.profiler, &row, &self.options, subject);
        self.rows.entry(row.id).or_insert((row, Vec::new())).1.push(samples);
    }

    /// The operators measured so far. A repeat counts as one run of the model.
    pub fn report(&self) -> Report {
        self.profiler.describe("isolated", true);
        self.profiler.note(
            "each operator was measured in isolation, on the inputs that it had in one run; the total is their sum",
        );
        let rows: Vec<_> = self.rows.values().map(|(site, all)| (&**site, all.iter().collect())).collect();
        self.profiler.describe("runs", self.options.repeat);
        build(&self.profiler, &self.options, &rows, false)
    }
}
