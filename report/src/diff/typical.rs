//! A report as it would be with no disturbed runs.
//!
//! A disturbance only adds to a run. So a typical run is the median one, and the spread of undisturbed runs shows
//! in how far the least lies below that.

use indexmap::IndexMap;
use opmeter_core::derive;
use opmeter_core::report::{Metric, Report, Row, RowKey, Total, Value};
use statrs::distribution::{ContinuousCDF, Normal};
use std::collections::HashMap;

/// With fewer runs, a median says no more than a mean.
const FEWEST_RUNS: u64 = 3;
/// How exact a report's medians are. The mean of runs that differ by less than this is the better figure.
const RESOLUTION: f64 = 0.02;

/// Both reports, with the sums and spreads of typical runs. A median is never set against a mean, so where one report
/// lacks medians, as a merged one does, the other keeps its means too.
pub fn of(reports: &[Report; 2]) -> [Report; 2] {
    let mut typical = reports.clone();
    for report in &mut typical {
        for metric in report.metrics.clone().iter().filter(|metric| metric.is_additive()) {
            let name = &metric.name;
            let in_rows = |report: &Report| report.rows.iter().any(|row| row.values.get(name).is_some_and(has_median));
            let in_total = |report: &Report| report.totals.get(name).is_some_and(|total| total.median.is_some());
            if reports.iter().all(|report| in_rows(report) && !report.configuration.contains_key("merged")) {
                make_typical(report, metric, reports.iter().all(in_total));
            }
        }
        derive(report);
    }
    typical
}

fn has_median(value: &Value) -> bool {
    value.median.is_some()
}

/// Each phase is taken by itself, since the median of a report is that of its most frequent phase.
fn make_typical(report: &mut Report, metric: &Metric, with_total: bool) {
    let name = &metric.name;
    let (mut taken_from_rows, mut taken_from_total) = (HashMap::<RowKey, i64>::new(), 0i64);
    for phase in &mut report.phases {
        let taken = make_runs_typical(&mut phase.rows, &mut phase.totals, name, with_total);
        for (row, from_row) in phase.rows.iter().zip(taken.from_rows) {
            let sum = taken_from_rows.entry(row.key()).or_default();
            *sum = sum.saturating_add(from_row);
        }
        taken_from_total = taken_from_total.saturating_add(taken.from_total);
    }
    if report.phases.len() <= 1 {
        make_runs_typical(&mut report.rows, &mut report.totals, name, with_total);
        return;
    }
    for row in &mut report.rows {
        let taken = taken_from_rows.get(&row.key()).copied().unwrap_or(0);
        if let Some(value) = row.values.get_mut(name) {
            take(&mut value.self_sum, taken);
            take(&mut value.sum, taken);
        }
    }
    if let Some(total) = report.totals.get_mut(name) {
        take(&mut total.sum, taken_from_total);
    }
}

fn take(sum: &mut Option<i64>, part: i64) {
    *sum = sum.map(|sum| sum.saturating_sub(part));
}

/// What leaving out the disturbances took off some sums.
struct Taken {
    from_rows: Vec<i64>,
    from_total: i64,
}

fn make_runs_typical(rows: &mut [Row], totals: &mut IndexMap<String, Total>, metric: &str, with_total: bool) -> Taken {
    let mut taken = Taken { from_rows: Vec::new(), from_total: 0 };
    for row in rows.iter_mut() {
        taken.from_rows.push(row.values.get_mut(metric).and_then(make_value_typical).unwrap_or(0));
    }
    if let Some(total) = totals.get_mut(metric).filter(|_| with_total) {
        taken.from_total = make_total_typical(total, rows.iter().filter_map(|row| row.values.get(metric))).unwrap_or(0);
    }
    taken
}

/// Some runs, by their sum and the standard deviation between them.
struct Runs {
    count: u64,
    sum: i64,
    stddev: f64,
}

impl Runs {
    /// The same runs if all were like a typical one, with the spread of undisturbed ones. `None` where the mean is better.
    fn like_typical(&self, typical: f64, spread: f64) -> Option<Self> {
        let mean = self.sum as f64 / self.count as f64;
        // The median of runs is never further from their mean than this. That of a row's calls is, if they are unlike.
        let stands_for_runs = (mean - typical).abs() <= self.stddev;
        (self.count >= FEWEST_RUNS && self.stddev > RESOLUTION * mean.abs() && stands_for_runs).then(|| Self {
            count: self.count,
            sum: (typical * self.count as f64).round() as i64,
            stddev: spread.max(RESOLUTION * typical.abs()).min(self.stddev),
        })
    }
}

/// Returns what it took off the sum. A row with calls inside its own has no median of its self value, and stays.
fn make_value_typical(value: &mut Value) -> Option<i64> {
    let sum = value.self_sum.filter(|_| value.self_sum == value.sum)?;
    let (median, least) = (value.median?.to_f64(), value.min?.to_f64());
    // A function's runs are its calls, but only its repeats were measured apart.
    let samples = if value.repeats.is_empty() { value.calls } else { value.repeats.len() as u64 };
    // Where runs differ in their number of calls, that is a part of their spread which the calls do not show.
    if samples < FEWEST_RUNS || !value.calls.is_multiple_of(value.runs) {
        return None;
    }
    let deviations_to_least = -Normal::standard().inverse_cdf(1.0 / (samples as f64 + 1.0));
    let calls_in_a_run = value.calls as f64 / value.runs.max(1) as f64;
    let runs = Runs { count: value.runs, sum, stddev: value.run_stddev? };
    let adjusted =
        runs.like_typical(median * calls_in_a_run, (median - least) / deviations_to_least * calls_in_a_run)?;
    (value.sum, value.self_sum, value.run_stddev) = (Some(adjusted.sum), Some(adjusted.sum), Some(adjusted.stddev));
    Some(sum.saturating_sub(adjusted.sum))
}

/// A report does not have its least run, so the total is taken to vary as much as its typical rows can together.
fn make_total_typical<'a>(total: &mut Total, rows: impl Iterator<Item = &'a Value>) -> Option<i64> {
    let runs = Runs { count: total.runs, sum: total.sum?, stddev: total.run_stddev? };
    let adjusted = runs.like_typical(total.median?.to_f64(), rows.filter_map(|value| value.run_stddev).sum())?;
    (total.sum, total.run_stddev) = (Some(adjusted.sum), Some(adjusted.stddev));
    Some(runs.sum.saturating_sub(adjusted.sum))
}
