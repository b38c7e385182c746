//! Deciding which values stand for all of a program's runs, and which are only estimates of that.
//!
//! A metric that was measured in only some runs is exact when those runs did the same mix of work as all runs did.
//! That can be checked for passes, because every pass counts each row's calls. It cannot be checked for sampling.

use crate::note::{LATENCY_TOLERANCE, Note};
use crate::report::{
    ModelPhase, OTHER_ROWS, OTHER_SHAPES, Report, Row, RowKey, Status, Total, WALL_CLOCK, tokens_differ,
};
use crate::work::FLOPS;
use indexmap::IndexMap;
use std::collections::HashSet;

/// Marks as estimates the values that sampling or passes leave in doubt, with a note. Derived metrics are left to `derive`.
pub fn mark_estimates(report: &mut Report) {
    let counted: Vec<_> =
        report.metrics.iter().filter(|metric| metric.expression.is_none()).map(|metric| metric.name.clone()).collect();
    // A driven loop leaves runs out too, but it repeats one input, so those that it counts stand for all.
    let is_sampled =
        report.configuration.contains_key("sample") && report.phases.iter().any(|phase| phase.runs.unsampled > 0);
    let mut uneven = Vec::new();
    for metric in counted {
        if is_sampled {
            mark_sampled(report, &metric);
        }
        if mark_uneven_work(report, &metric) {
            uneven.push(metric);
        }
    }
    if is_sampled {
        Note::Sampled.add_to(report);
    }
    mark_other_work(report);
    note_slowdown(report);
    // The phase that this note was about may have been left out, or merged with one that has runs.
    if report.phases.iter().all(|phase| phase.runs.counted > 0) {
        let text = Note::NoRunCounted.to_string();
        report.notes.retain(|note| *note != text);
    }
    if !uneven.is_empty() {
        Note::PassesSawDifferentWork { metrics: uneven }.add_to(report);
    }
}

fn mark_sampled(report: &mut Report, metric: &str) {
    for phase in report.phases.iter_mut().filter(|phase| phase.runs.unsampled > 0) {
        mark(&mut phase.rows, &mut phase.totals, metric, |_| true);
    }
    mark(&mut report.rows, &mut report.totals, metric, |_| true);
}

/// Sampling may measure a long prompt and leave out a short one, whose times then say nothing of the hooks' cost.
fn mark_other_work(report: &mut Report) {
    let mut in_any_phase = false;
    for phase in &mut report.phases {
        let counted = phase.tokens_per_run();
        if let Some(runs) = phase.totals.get_mut(WALL_CLOCK).and_then(|total| total.unprofiled.as_mut()) {
            runs.did_other_work = tokens_differ(counted, runs.tokens_per_run());
            in_any_phase |= runs.did_other_work;
        }
    }
    if let Some(runs) = report.totals.get_mut(WALL_CLOCK).and_then(|total| total.unprofiled.as_mut()) {
        runs.did_other_work = in_any_phase;
    }
}

/// Gives the report a note if, and only if, the profiled runs of one of its phases are far from the unprofiled ones.
fn note_slowdown(report: &mut Report) {
    let text = Note::ProfiledLatencyDiffers.to_string();
    report.notes.retain(|note| *note != text);
    let mut slowdowns = report.phases.iter().filter_map(|phase| phase.totals.get(WALL_CLOCK)?.slowdown());
    if slowdowns.any(|slowdown| (slowdown - 1.0).abs() > LATENCY_TOLERANCE) {
        report.notes.push(text);
    }
}

/// Returns whether it found a row or a phase that the metric saw more or less often than all runs did.
fn mark_uneven_work(report: &mut Report, metric: &str) -> bool {
    let mut uneven_rows = HashSet::<RowKey>::new();
    for phase in &mut report.phases {
        let runs = measured_runs(phase, metric);
        if runs.measured == 0 || runs.measured >= runs.all {
            continue;
        }
        let is_uneven = |row: &Row| {
            // A row past a limit hides which work its calls did, and so does one with open sizes whose calls differ.
            let is_open = !row.shape_range.is_empty();
            let differs = row.values.get(FLOPS).is_some_and(|flops| flops.min != flops.max);
            let is_mixed = row.shapes == OTHER_SHAPES
                || row.name == OTHER_ROWS
                || is_open && (differs || row.shape_range.contains(".."));
            let calls = Share { measured: row.values.get(metric).map_or(0, |value| value.calls), all: row.calls };
            is_mixed || !calls.equals(runs)
        };
        if phase.rows.iter().any(is_uneven) {
            uneven_rows.extend(phase.rows.iter().filter(|row| is_uneven(row)).map(Row::key));
            mark(&mut phase.rows, &mut phase.totals, metric, is_uneven);
        }
    }

    let mut shares = report.phases.iter().map(|phase| measured_runs(phase, metric)).filter(|runs| runs.all > 0);
    let are_phases_uneven = shares.next().is_some_and(|first| shares.any(|other| !other.equals(first)));
    if !are_phases_uneven && uneven_rows.is_empty() {
        return false;
    }
    mark(&mut report.rows, &mut report.totals, metric, |row| are_phases_uneven || uneven_rows.contains(&row.key()));
    true
}

/// How many of some runs or calls one metric was measured on.
#[derive(Clone, Copy)]
struct Share {
    measured: u64,
    all: u64,
}

impl Share {
    fn equals(self, other: Self) -> bool {
        u128::from(self.measured) * u128::from(other.all) == u128::from(other.measured) * u128::from(self.all)
    }
}

fn measured_runs(phase: &ModelPhase, metric: &str) -> Share {
    Share { measured: phase.totals.get(metric).map_or(0, |total| total.runs), all: phase.runs.counted }
}

/// Marks the total and the chosen rows. A value that is missing stays so.
fn mark(rows: &mut [Row], totals: &mut IndexMap<String, Total>, metric: &str, is_chosen: impl Fn(&Row) -> bool) {
    for row in rows {
        if is_chosen(row)
            && let Some(value) = row.values.get_mut(metric)
        {
            value.status = value.status.max(Status::Estimated);
        }
    }
    if let Some(total) = totals.get_mut(metric) {
        total.status = total.status.max(Status::Estimated);
    }
}
