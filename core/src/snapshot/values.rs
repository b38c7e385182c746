//! The rows and totals of one set of statistics.

use super::work::{LiveBytes, add_work, work_of};
use crate::plan::{Column, Plan};
use crate::quantiles::Distribution;
use crate::report::{Aggregation, Latency, Metric, Number, Row, Status, Total, Value};
use crate::site::{Shapes, SiteData, SiteId};
use crate::stats::{Cell, DetailSums, RowPlace, Stats, Tally, stddev};
use crate::work::is_stated;
use indexmap::IndexMap;
use opmeter_sdk::host::{ESTIMATED, SIMULATED};
use std::sync::Arc;

pub struct Summary {
    /// In the order in which their sites were interned.
    pub rows: Vec<Row>,
    /// The site of each row.
    pub row_sites: Vec<SiteId>,
    pub totals: IndexMap<String, Total>,
}

impl Summary {
    pub fn of(
        stats: &Stats,
        plan: &Plan,
        metrics: &[Metric],
        sites: &[Arc<SiteData>],
        live: &LiveBytes,
        is_mergeable: bool,
    ) -> Self {
        let distribution = |cell: &Cell| if is_mergeable { cell.distribution() } else { Distribution::default() };
        let mut called: Vec<_> = stats.called_rows().collect();
        called.sort_by_key(|(_, calls)| calls.site);
        let mut rows = Vec::with_capacity(called.len());
        for &(place, calls) in &called {
            let site = &sites[calls.site.0];
            let mut row = blank_row(site, calls.counted, metrics);
            let of_site = site.details.get().map(|details| DetailSums::of_call(Arc::clone(details)));
            if let Some(details) = calls.details.as_ref().or(of_site.as_ref()) {
                (row.outputs, row.weights) = (details.outputs(), details.weights());
                if let Some(range) = details.input_range() {
                    row.shape_range = range.to_string();
                }
                if row.layer.is_empty() {
                    row.layer = details.layer().into();
                }
            }
            if let Some(work) = work_of(calls, site) {
                add_work(&mut row, &work, live.get(&site.id), metrics, stats.counted_runs);
            }
            for column in &plan.columns {
                row.values[column.metric] = value(stats, place, column, &metrics[column.metric]);
                row.values[column.metric].distribution = distribution(stats.cell(place, column.index));
            }
            rows.push(row);
        }

        let mut totals: IndexMap<_, _> = metrics.iter().map(|metric| (metric.name.clone(), Total::missing())).collect();
        for column in &plan.columns {
            totals[column.metric] = total(stats, column, &metrics[column.metric]);
            totals[column.metric].distribution = distribution(stats.cell(RowPlace::RUN, column.index));
        }
        for metric in metrics.iter().filter(|metric| is_stated(metric) && metric.reason.is_none()) {
            totals[&metric.name].runs = stats.counted_runs.max(u64::from(!rows.is_empty()));
        }
        if let Some(clock) = plan.clock {
            totals[clock.metric].unprofiled = unprofiled_latency(stats);
            totals[clock.metric].unprofiled_distribution = distribution(&stats.unprofiled);
        }
        Self { rows, row_sites: called.iter().map(|(_, calls)| calls.site).collect(), totals }
    }
}

fn unprofiled_latency(stats: &Stats) -> Option<Latency> {
    let runs = &stats.unprofiled;
    (runs.counted.calls > 0).then(|| Latency {
        runs: runs.counted.calls,
        sum: runs.counted.sum,
        median: runs.quantile(0.5).map(Number::Int),
        p99: runs.quantile(0.99).map(Number::Int),
        tokens: (stats.unprofiled_tokens > 0).then_some(stats.unprofiled_tokens),
        did_other_work: false,
    })
}

/// A site's row, with every value missing.
pub fn blank_row(site: &SiteData, calls: u64, metrics: &[Metric]) -> Row {
    let range = match &site.shapes {
        Shapes::Overflow(bounds) => bounds.range(),
        Shapes::Tensors { .. } | Shapes::Text(_) => None,
    };
    Row {
        name: site.info.name.clone(),
        op: site.info.op.clone(),
        device: site.info.device.clone(),
        shapes: site.shapes.text().into(),
        shape_range: range.map(|range| range.to_string()).unwrap_or_default(),
        layer: site.info.layer.clone(),
        calls,
        values: metrics.iter().map(|metric| (metric.name.clone(), Value::missing())).collect(),
        ..Row::default()
    }
}

/// How far the sums of some calls can be trusted, going by their own readings.
pub struct Confidence {
    pub status: Status,
    /// The part that was really counted, when that is under 1.
    pub coverage: Option<f64>,
}

pub fn confidence(tally: &Tally) -> Confidence {
    let status = if tally.calls == 0 {
        Status::Missing
    } else if tally.marks & ESTIMATED != 0 || tally.missing > 0 {
        Status::Estimated
    } else if tally.marks & SIMULATED != 0 {
        Status::Simulated
    } else {
        Status::Exact
    };
    let coverage = (tally.calls as f64 - tally.uncovered) / (tally.calls + tally.missing) as f64;
    Confidence { status, coverage: (status == Status::Estimated && coverage < 1.0).then_some(coverage) }
}

/// How much of the self value the hooks caused: each call's own, and those of the calls directly inside it.
fn overhead(tally: &Tally, metric: &Metric) -> Option<i64> {
    Some((tally.calls as f64 * metric.overhead? + tally.children as f64 * metric.parent_overhead?).round() as i64)
}

/// The spread between runs of a sum whose squares are in `cell`. It is not known once calls outside runs are in the sum.
fn spread(stats: &Stats, column: &Column, sum: i64, cell: &Cell) -> Option<f64> {
    stddev(stats.measured_runs[column.index], sum, cell.squares).filter(|_| !stats.has_calls_outside_runs)
}

fn value(stats: &Stats, row: RowPlace, column: &Column, metric: &Metric) -> Value {
    let cell = stats.cell(row, column.index);
    let tally = &cell.counted;
    let Confidence { status, coverage } = confidence(tally);
    if status == Status::Missing {
        return Value::missing();
    }
    Value {
        status,
        coverage,
        runs: stats.measured_runs[column.index].max(1),
        calls: tally.calls,
        sum: Some(tally.sum),
        self_sum: metric.is_additive().then_some(tally.self_sum()),
        overhead: overhead(tally, metric),
        run_stddev: spread(stats, column, tally.self_sum(), cell).filter(|_| metric.is_additive()),
        min: Some(Number::Int(tally.min)),
        max: Some(Number::Int(tally.max)),
        mean: Some(tally.sum as f64 / tally.calls as f64),
        median: cell.quantile(0.5).map(Number::Int),
        p99: cell.quantile(0.99).map(Number::Int),
        ..Value::default()
    }
}

fn total(stats: &Stats, column: &Column, metric: &Metric) -> Total {
    let mut all = Tally::default();
    for (row, _) in stats.rows() {
        all.add(&stats.cell(row, column.index).counted);
    }
    let runs = stats.cell(RowPlace::RUN, column.index);
    // Where the runs' own windows hold all the work, a gap in one call's value takes nothing from the total.
    let has_all_in_windows =
        column.is_nested && runs.counted.calls > 0 && !stats.has_worker_calls && !stats.has_calls_outside_runs;
    let status = confidence(if has_all_in_windows { &runs.counted } else { &all }).status;
    if status == Status::Missing {
        return Total::missing();
    }
    let total = Total { status, runs: stats.measured_runs[column.index].max(1), ..Total::default() };
    match metric.aggregation {
        Aggregation::Sum => Total {
            sum: Some(all.self_sum()),
            unattributed: Some(runs.counted.self_sum()),
            overhead: overhead(&runs.counted, metric),
            run_stddev: spread(stats, column, all.self_sum(), runs),
            median: runs.quantile(0.5).map(Number::Int),
            p99: runs.quantile(0.99).map(Number::Int),
            ..total
        },
        Aggregation::Min => Total { value: Some(all.min as f64), ..total },
        Aggregation::Max => Total { value: Some(all.max as f64), ..total },
        Aggregation::Mean | Aggregation::None => Total { value: Some(all.sum as f64 / all.calls as f64), ..total },
    }
}
