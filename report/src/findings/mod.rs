//! Why a model is slow. `docs/explain.md` gives the rules and their thresholds.
//!
//! `figures` takes from a phase what the rules need. `trust` asks whether its times can be believed, `causes` gives
//! each row one cause, `words` makes a finding of the rows that share one, and `show` prints findings.

mod causes;
mod figures;
mod show;
mod trust;
mod words;

pub use show::{render, top};

use crate::phases::{is_sweep, label, phases_or_whole, weight};
use causes::{Cause, cause_of};
use figures::{PhaseFigures, RowFigures};
use indexmap::IndexMap;
use opmeter_core::report::{Finding, FindingKind, Report, WALL_CLOCK};
use opmeter_work::{Measuring, add_roofs};
use std::borrow::Cow;

/// A finding that could win less of its phase than this is not worth a reader's time.
const LEAST_SHARE: f64 = 0.01;

/// With fewer small calls than this in a run, there is little to fuse or batch.
const MANY_CALLS: f64 = 10.0;

/// Adds the peaks, the roofs and the findings to a report that this machine has just made.
pub fn explain(report: &mut Report) {
    add_roofs(report, Measuring::IfUnknown);
    report.findings = Some(compute(report));
}

/// Computes the findings again after phases were removed. A report with no findings keeps none.
pub fn refresh(report: &mut Report) {
    if report.has_changed_rows {
        let labels = Vec::from_iter(report.phases.iter().map(label));
        if let Some(findings) = &mut report.findings {
            findings.retain(|finding| finding.phase.as_ref().is_none_or(|phase| labels.contains(phase)));
        }
    } else if report.findings.is_some() {
        report.findings = Some(compute(report));
    }
}

/// A report's findings: from its rows as they are now, unless a view has regrouped those.
pub fn stored_or_computed(report: &Report) -> Cow<'_, [Finding]> {
    match &report.findings {
        Some(findings) if report.has_changed_rows => Cow::Borrowed(findings),
        _ => Cow::Owned(compute(report)),
    }
}

/// From the most time to win to the least.
pub fn compute(report: &Report) -> Vec<Finding> {
    let Some(clock) = report.metrics.iter().position(|metric| metric.name == WALL_CLOCK) else { return Vec::new() };
    let phases = phases_or_whole(report);
    let whole: f64 = phases.iter().filter_map(|phase| weight(phase, clock)).sum();
    let mut all = Vec::new();
    for phase in phases.iter() {
        let Some(figures) = PhaseFigures::of(report, phase) else { continue };
        // The settings of a sweep are alternatives, and no parts of one program.
        let part = if is_sweep(report) { 1.0 } else { weight(phase, clock).unwrap_or(0.0) / whole };
        for mut finding in of_phase(&figures).into_iter().filter(|finding| finding.share >= LEAST_SHARE) {
            finding.share = (1e4 * finding.share.min(1.0) * part).round() / 1e4;
            finding.phase = (phases.len() > 1).then(|| label(phase));
            all.push(finding);
        }
    }
    all.retain(|finding| finding.share.is_finite());
    all.sort_by(|a, b| b.share.total_cmp(&a.share));
    all
}

fn of_phase(phase: &PhaseFigures<'_>) -> Vec<Finding> {
    if let Some(busy) = trust::busy_machine(phase) {
        return vec![busy];
    }
    let overhead = trust::profiler_overhead(phase);
    let mut by_cause = IndexMap::<Cause, Vec<&RowFigures<'_>>>::new();
    for row in phase.rows.iter().chain(&phase.unattributed) {
        if let Some(cause) = cause_of(row, phase).filter(|cause| overhead.is_none() || !cause.is_verdict_on_kernel()) {
            by_cause.entry(cause).or_default().push(row);
        }
    }
    let is_many = |rows: &[&RowFigures<'_>]| rows.iter().map(|row| row.calls).sum::<f64>() >= MANY_CALLS;
    by_cause.retain(|&cause, rows| cause != Cause::SmallCalls || is_many(rows) || phase.is_function());
    let mut findings = Vec::from_iter(by_cause.iter().map(|(&cause, rows)| words::finding(cause, rows, phase)));
    if let Some(mut overhead) = overhead {
        // In a model that is mostly small calls, those are why the hooks cost so much, and come first.
        let small_calls = findings.iter().find(|it| it.kind == FindingKind::SmallCalls && it.share >= 0.5);
        overhead.share = small_calls.map_or(overhead.share, |small_calls| small_calls.share.min(overhead.share));
        findings.push(overhead);
    }
    findings.extend(trust::slow_calls(phase));
    findings
}
