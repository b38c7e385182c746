//! A report's models and phases: naming them, and taking some of them out.

use crate::combine::{Part, join};
use indexmap::IndexSet;
use opmeter_core::report::{ModelPhase, Report, Runs};
use opmeter_core::{Result, fail, suggestion};
use std::borrow::Cow;

/// The entry of a report's configuration that says that its phases are the settings of a sweep.
pub const SWEEP: &str = "sweep";
pub const NO_MODEL: &str = "(no model)";
pub const NO_PHASE: &str = "(no phase)";

/// `MODEL/PHASE`, or whichever of the two it has.
pub fn label(phase: &ModelPhase) -> String {
    match (phase.model.as_str(), phase.phase.as_str()) {
        ("", "") => NO_PHASE.into(),
        (only, "") | ("", only) => only.into(),
        (model, phase) => format!("{model}/{phase}"),
    }
}

pub fn model_name(phase: &ModelPhase) -> &str {
    if phase.model.is_empty() { NO_MODEL } else { &phase.model }
}

pub fn phase_name(phase: &ModelPhase) -> &str {
    if phase.phase.is_empty() { NO_PHASE } else { &phase.phase }
}

pub fn is_sweep(report: &Report) -> bool {
    report.configuration.contains_key(SWEEP) && report.phases.len() > 1
}

pub fn total_runs<'a>(phases: impl IntoIterator<Item = &'a ModelPhase>) -> Runs {
    let mut runs = Runs::default();
    for phase in phases {
        runs += phase.runs;
    }
    runs
}

/// The tokens of the mean counted run. `None` unless they are known for every phase that has rows.
pub fn tokens_per_run(report: &Report) -> Option<f64> {
    let mut tokens = 0.0;
    for phase in report.phases.iter().filter(|phase| !phase.rows.is_empty()) {
        tokens += phase.tokens? as f64;
    }
    Some(tokens / counted_runs(report) as f64).filter(|tokens| tokens.is_normal())
}

/// The runs that the rows hold, in all passes together.
pub fn counted_runs(report: &Report) -> u64 {
    if let Some(runs) = report.runs {
        return runs.counted;
    }
    // Without that account, a metric that is in every pass knows the number, even when passes got different ones.
    let in_every_pass = |&metric: &usize| report.rows.iter().all(|row| row.values[metric].calls == row.calls);
    let configured = |key: &str| report.configuration.get(key).and_then(serde_json::Value::as_u64).unwrap_or(1);
    match (0..report.metrics.len()).find(in_every_pass) {
        Some(metric) => report.totals[metric].runs,
        None => configured("runs").saturating_mul(configured("passes")),
    }
}

/// A report's phases. One that was not split, such as an imported one, is a single phase with no name.
pub fn phases_or_whole(report: &Report) -> Cow<'_, [ModelPhase]> {
    if report.runs.is_some() || !report.phases.is_empty() {
        return Cow::Borrowed(&report.phases);
    }
    let mut whole = ModelPhase::default();
    whole.model = report.configuration.get("model").map(crate::text::plain).unwrap_or_default();
    whole.runs.counted = counted_runs(report);
    whole.cpu_wait = report.cpu_wait;
    whole.rows = report.rows.clone();
    whole.totals = report.totals.clone();
    Cow::Owned(vec![whole])
}

/// The rows and totals of one phase as a report, for formats that show each phase in the way that they show a whole.
pub fn as_report(report: &Report, phase: &ModelPhase) -> Report {
    let mut own = Report::default();
    own.metrics = report.metrics.clone();
    own.runs = Some(phase.runs);
    own.rows = phase.rows.clone();
    own.totals = phase.totals.clone();
    own
}

/// For each phase, whether it is called `name`. That is tried as a phase, then as a model, then as `MODEL/PHASE`.
fn called(phases: &[ModelPhase], name: &str) -> Result<Vec<bool>> {
    let ways: [fn(&ModelPhase) -> String; 3] =
        [|phase| phase_name(phase).into(), |phase| model_name(phase).into(), label];
    for name_of in ways {
        let is_called: Vec<_> = phases.iter().map(|phase| name_of(phase) == name).collect();
        if is_called.contains(&true) {
            return Ok(is_called);
        }
    }
    let names = phases.iter().flat_map(|phase| [phase.phase.as_str(), phase.model.as_str()]);
    let known: IndexSet<_> = names.filter(|name| !name.is_empty()).collect();
    let listed =
        if known.is_empty() { "none".into() } else { Vec::from_iter(known.iter().copied().take(12)).join(", ") };
    let more = if known.len() > 12 { " and more" } else { "" };
    fail!(Report, "the report has no phase or model `{name}`{} (it has {listed}{more})", suggestion(name, known))
}

/// Leaves only the runs of the phases with this name. Estimates and derived metrics are left to the caller.
pub fn keep_only(report: &mut Report, name: &str) -> Result<()> {
    let is_kept = called(&phases_or_whole(report), name)?;
    if is_kept.contains(&false) {
        report.configuration.insert_sorted("phase".into(), name.into());
    }
    keep_phases(report, &is_kept)
}

/// Leaves only the runs of the phases at some places. Estimates and derived metrics are left to the caller.
pub fn keep_phases(report: &mut Report, is_kept: &[bool]) -> Result<()> {
    if !is_kept.contains(&false) {
        return Ok(());
    }
    let mut new_places = Vec::new();
    for (phase, &is_kept) in std::mem::take(&mut report.phases).into_iter().zip(is_kept) {
        new_places.push(report.phases.len());
        if is_kept {
            report.phases.push(phase);
        }
    }
    let joined = join(&report.phases.iter().map(Part::from).collect::<Vec<_>>(), &report.metrics)?;
    let row_places: Vec<_> = report.rows.iter().map(|row| joined.rows.get_index_of(&row.key())).collect();
    report.calls.retain_mut(|call| {
        let Some(row) = row_places[call.row].filter(|_| is_kept[call.phase]) else { return false };
        (call.row, call.phase) = (row, new_places[call.phase]);
        true
    });
    report.kept_runs.retain(|run| is_kept[run.phase]);
    for run in &mut report.kept_runs {
        run.phase = new_places[run.phase];
    }
    report.rows = joined.rows.into_values().collect();
    report.totals = joined.totals;

    let runs = total_runs(&report.phases);
    let passes = report.configuration.get("passes").and_then(serde_json::Value::as_u64).unwrap_or(1).max(1);
    report.runs = Some(runs);
    report.configuration.insert("runs".into(), runs.counted.div_ceil(passes).into());
    Ok(())
}

/// A metric over all of a phase's runs that were not warm-up. Passes and sampling leave runs unmeasured, and those
/// are taken to be like the others. Where none was measured, or those that were had other numbers of tokens, their
/// unprofiled time stands in.
pub fn weight(phase: &ModelPhase, metric: usize) -> Option<f64> {
    let (_, total) = phase.totals.get_index(metric)?;
    let runs = phase.runs.counted.saturating_add(phase.runs.unsampled).max(1);
    let mean = match total.sum {
        Some(sum) => sum as f64 / total.runs.max(1) as f64,
        None => total.unprofiled?.mean(),
    };
    if let Some(unprofiled) = total.unprofiled.filter(|runs| runs.did_other_work) {
        return Some(mean * phase.runs.counted as f64 + unprofiled.mean() * phase.runs.unsampled as f64);
    }
    Some(mean * runs as f64)
}
