//! What several models and phases mean for a comparison.

use crate::phases::{label, phase_name, tokens_per_run};
use crate::text::count;
use crate::view::View;
use opmeter_core::report::{ModelPhase, Report, Row, tokens_differ};
use std::collections::HashMap;

/// The average run is not comparable when the reports' runs are spread differently over their models and phases.
pub fn mix_that_differs(old: &Report, new: &Report) -> Option<String> {
    if old.phases.len() <= 1 && new.phases.len() <= 1 {
        return None;
    }
    // Each report's one model is the other's counterpart, whatever their files are called.
    let has_one_model = |report: &Report| report.phases.iter().all(|phase| phase.model == report.phases[0].model);
    let is_by_phase = has_one_model(old) && has_one_model(new);
    let name_of = |phase: &ModelPhase| if is_by_phase { phase_name(phase).into() } else { label(phase) };
    let share_of = |report: &Report, name: &str| {
        let own = report.phases.iter().find(|phase| name_of(phase) == name).map_or(0, |phase| phase.runs.counted);
        own as f64 / report.runs.map_or(1, |runs| runs.counted.max(1)) as f64
    };
    let name =
        old.phases.iter().chain(&new.phases).map(name_of).find(|name| share_of(old, name) != share_of(new, name))?;
    let [before, now] = [old, new].map(|report| 100.0 * share_of(report, &name));
    Some(format!(
        "`{name}` has {before:.1}% of the runs before and {now:.1}% now, which changes every average; compare one phase at a time with `--phase`"
    ))
}

/// The variance between the runs of each phase, gathered over phases.
#[derive(Default)]
struct WithinPhases {
    squares: f64,
    /// A phase's first run only fixes its mean.
    degrees_of_freedom: u64,
}

impl WithinPhases {
    fn add(&mut self, runs: u64, stddev: Option<f64>) {
        if let Some(stddev) = stddev {
            self.squares += stddev.powi(2) * runs.saturating_sub(1) as f64;
            self.degrees_of_freedom = self.degrees_of_freedom.saturating_add(runs.saturating_sub(1));
        }
    }

    fn stddev(&self) -> Option<f64> {
        (self.degrees_of_freedom > 0).then(|| (self.squares / self.degrees_of_freedom as f64).sqrt())
    }
}

/// Replaces each spread between runs by the spread within phases. That prefill takes longer than decode is no noise,
/// and would hide any change between two reports with the same mix of the two.
pub fn use_spread_within_phases(report: &mut Report, view: &View) {
    // The rows of a group are matched by name alone, since what else they agree on may differ between phases.
    let identity = |row: &Row| (row.name.clone(), view.by.is_none().then(|| row.key()));
    for metric in &report.metrics {
        let mut of_total = WithinPhases::default();
        let mut of_rows = HashMap::<_, WithinPhases>::new();
        for phase in &report.phases {
            if let Some(total) = phase.totals.get(&metric.name) {
                of_total.add(total.runs, total.run_stddev);
            }
            for row in &phase.rows {
                if let Some(value) = row.values.get(&metric.name) {
                    of_rows.entry(identity(row)).or_default().add(value.runs, value.run_stddev);
                }
            }
        }
        if let Some(total) = report.totals.get_mut(&metric.name) {
            total.run_stddev = of_total.stddev();
        }
        for row in &mut report.rows {
            let squares = of_rows.get(&identity(row)).map_or(0.0, |within| within.squares);
            if let Some(value) = row.values.get_mut(&metric.name).filter(|value| value.run_stddev.is_some()) {
                // In a phase that lacks the row, every run has the value zero, and so no spread.
                value.run_stddev = WithinPhases { squares, ..of_total }.stddev();
            }
        }
    }
}

/// A row of llama.cpp takes any number of tokens, so it matches one that did more or less work.
pub fn tokens_that_differ(old: &Report, new: &Report) -> Option<String> {
    let (before, now) = (tokens_per_run(old)?, tokens_per_run(new)?);
    tokens_differ(Some(before), Some(now)).then(|| {
        format!("a run had {} tokens before, and has {} now, so the two did different work", count(before), count(now))
    })
}
