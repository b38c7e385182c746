//! From the windows of repeats to a report.

use super::options::Repeats;
use super::windows::Windows;
use crate::note::Note;
use crate::plan::Column;
use crate::quantiles::median;
use crate::report::{Aggregation, Metric, Report, Row, Status, Total, Value, WALL_CLOCK};
use crate::session::Session;
use crate::site::SiteData;
use crate::snapshot::{add_work, blank_row, confidence, empty_report, explained, finish};
use crate::stats::Tally;
use crate::work::{Work, WorkSums, is_stated};
use std::sync::Arc;

/// One row of the report.
pub struct MeasuredSite {
    pub site: Arc<SiteData>,
    /// That of one call.
    pub work: Option<Work>,
    /// The windows of each time that the model called it. A function has one such use.
    pub uses: Vec<Windows>,
}

/// What the report calls one run.
#[derive(Clone, Copy, PartialEq)]
pub enum RunUnit {
    /// One call of a function. A window then stands for all its calls.
    Call,
    /// One repeat of every operator, as if the model had run once. A window then stands for one call.
    Repeat,
}

pub fn report(session: &Session, options: &Repeats, rows: &[&MeasuredSite], unit: RunUnit) -> Report {
    let plan = &session.plan;
    let mut report = empty_report(session);
    let mut runs = 0;
    for measured in rows {
        let calls_of = |windows: &Windows| match unit {
            RunUnit::Call => windows.count * windows.calls_in_each,
            RunUnit::Repeat => windows.count,
        };
        let mut row = blank_row(&measured.site, measured.uses.iter().map(calls_of).sum(), &report.metrics);
        for column in &plan.columns {
            row.values[column.metric] = value(&measured.uses, column, &report.metrics[column.metric], unit);
        }
        if let Some(work) = &measured.work {
            let sums = WorkSums::of(work, row.calls);
            runs = row.calls / measured.uses.len() as u64;
            add_work(&mut row, &sums, None, &report.metrics, runs);
            repeat_work(&mut row, &report.metrics);
        }
        report.rows.push(row);
    }
    for metric in report.metrics.iter().filter(|metric| is_stated(metric)) {
        report.totals[&metric.name].runs = runs;
    }
    for column in &plan.columns {
        let all_values = report.rows.iter().map(|row| &row.values[column.metric]);
        let values: Vec<_> = all_values.filter(|value| value.status != Status::Missing).collect();
        let with_outliers = values.iter().filter(|value| has_outlier(&value.repeats)).count();
        report.totals[column.metric] = total(&values, &report.metrics[column.metric]);
        if with_outliers > 0 {
            Note::Outliers { metric: plan.name_of(column), rows: with_outliers, all_rows: rows.len() }
                .add_to(&mut report);
        }
    }

    report.configuration.insert("warmup".into(), options.warmup.into());
    report.configuration.insert("repeat".into(), options.repeat.into());
    if plan.passes.len() > 1 {
        report.configuration.insert("passes".into(), plan.passes.len().into());
    }
    if options.flush_cache {
        report.configuration.insert("flush_cache".into(), true.into());
    }
    if plan.counts_work {
        report.cpu_wait = session.waiting.share(rows.len() as u64);
    }
    explained(finish(report))
}

/// Gives each metric of work its one value for every repeat of the clock, so that each repeat gets its rates.
fn repeat_work(row: &mut Row, metrics: &[Metric]) {
    let repeats = row.values.get(WALL_CLOCK).map_or(0, |time| time.repeats.len());
    for (metric, value) in metrics.iter().zip(row.values.values_mut()) {
        if let Some(amount) = value.mean.filter(|_| is_stated(metric)) {
            value.repeats = vec![amount; repeats];
        }
    }
}

/// One metric over all the windows of a row.
fn value(uses: &[Windows], column: &Column, metric: &Metric, unit: RunUnit) -> Value {
    let mut tally = Tally::default();
    // One call's value in each window; and for each repeat, the sum of that over the row's uses.
    let (mut repeats, mut per_repeat) = (Vec::new(), Vec::<f64>::new());
    let (mut calls, mut overhead) = (0, 0.0);
    for windows in uses {
        let calls_in_reading = if metric.is_additive() { windows.calls_in_each } else { 1 };
        let calls_it_stands_for = if unit == RunUnit::Call { calls_in_reading } else { 1 };
        for (repeat, reading) in windows.readings[column.index].iter().enumerate() {
            let Some(reading) = reading else {
                tally.missing += 1;
                continue;
            };
            let (marks, uncovered) = (reading.marks, reading.uncovered.into());
            tally.add(&Tally { calls: 1, sum: reading.value, marks, uncovered, ..Tally::default() });
            let of_one_call = reading.value as f64 / calls_in_reading as f64;
            repeats.push(of_one_call);
            per_repeat.resize(per_repeat.len().max(repeat + 1), 0.0);
            per_repeat[repeat] += of_one_call;
            overhead += metric.overhead.unwrap_or(0.0) * calls_it_stands_for as f64 / calls_in_reading as f64;
            calls += calls_it_stands_for;
        }
    }
    let confidence = confidence(&tally);
    if confidence.status == Status::Missing {
        return Value::missing();
    }
    let value = Value::of_repeats(repeats);
    let (sum, run_stddev) = match unit {
        RunUnit::Call => (tally.sum, value.run_stddev),
        RunUnit::Repeat => (value.repeats.iter().sum::<f64>().round() as i64, Value::of_repeats(per_repeat).run_stddev),
    };
    Value {
        status: confidence.status,
        coverage: confidence.coverage,
        runs: (calls / uses.len() as u64).max(1),
        calls,
        sum: Some(sum),
        self_sum: metric.is_additive().then_some(sum),
        overhead: metric.overhead.map(|_| overhead.round() as i64),
        run_stddev,
        ..value
    }
}

/// The total of the rows' values that are not missing.
fn total(values: &[&Value], metric: &Metric) -> Total {
    let Some(status) = values.iter().map(|value| value.status).max() else { return Total::missing() };
    let total = Total { status, runs: values.iter().map(|value| value.runs).max().unwrap_or(0), ..Total::default() };
    let figures = values.iter().filter_map(|value| value.figure(metric)).map(|figure| figure / metric.step());
    match metric.aggregation {
        Aggregation::Sum => {
            let sum = values.iter().filter_map(|value| value.self_sum).fold(0, i64::wrapping_add);
            Total { sum: Some(sum), unattributed: Some(0), ..total }
        }
        Aggregation::Min => Total { value: figures.reduce(f64::min), ..total },
        Aggregation::Max => Total { value: figures.reduce(f64::max), ..total },
        Aggregation::Mean | Aggregation::None => Total { value: Value::of_repeats(figures.collect()).mean, ..total },
    }
}

/// Whether a repeat lies far from the others: by a modified z-score of 3.5, which is 5.2 median distances, and
/// by more than a tenth.
fn has_outlier(repeats: &[f64]) -> bool {
    let centre = median(repeats.iter().copied()).unwrap_or(0.0);
    let distances = || repeats.iter().map(|repeat| (repeat - centre).abs());
    let limit = (5.2 * median(distances()).unwrap_or(0.0)).max(0.1 * centre.abs()).max(1.0);
    repeats.len() >= 3 && distances().any(|distance| distance > limit)
}
