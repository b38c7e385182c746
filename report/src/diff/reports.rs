//! Comparing two reports, which come from separate processes. In each pair here, the old side comes first.

use super::change::{Change, Diff, Source, Verdict};
use super::comparable::{metric_pairs, notes_on_view, settings_that_differ};
use super::noise::{Drift, Judge, Sample};
use super::options::DiffOptions;
use super::pairs::{Pairs, SHARE_THAT_MATTERS, viewed, whole};
use super::{phases, typical};
use crate::phases::counted_runs;
use crate::view::View;
use opmeter_core::Result;
use opmeter_core::report::{Metric, Report, Row, Value, WALL_CLOCK, tokens_differ};

pub fn compare(old: &Report, new: &Report, options: &DiffOptions) -> Result<Diff> {
    options.check()?;
    let mut reports = [old.clone(), new.clone()];
    for report in &mut reports {
        (report.calls, report.kept_runs) = Default::default();
    }
    let reports = viewed(&reports, &options.view.of_same_runs())?;
    let [old, new] = &reports;
    let mix_warning = phases::mix_that_differs(old, new);
    let by_typical_run = Sides::new(&typical::of(&reports), &options.view, mix_warning.is_none())?;
    let by_mean = Sides::new(&reports, &options.view, mix_warning.is_none())?;

    let mut warnings = settings_that_differ(old, new, &[]);
    warnings.extend(notes_on_view(old, new, &options.view));
    warnings.extend(mix_warning);
    warnings.extend(phases::tokens_that_differ(old, new));
    warnings.extend(by_mean.shown.warning());
    let pairs = metric_pairs(old, new, options, &mut warnings)?;
    let mut changes = Vec::new();
    for &metrics in &pairs {
        let rules = Rules { metrics, threshold: options.threshold, metric_count: pairs.len() };
        changes.extend(rules.changes(&by_typical_run, &by_mean));
    }
    Ok(Diff {
        changes,
        warnings,
        metrics: pairs.iter().map(|metrics| metrics[1].clone()).collect(),
        threshold: options.threshold,
        source: Source::Reports { runs: fewest_runs(old, new), unprofiled: unprofiled_runs(old, new) },
    })
}

/// Both reports by one statistic of their runs: the mean, or the typical run.
struct Sides {
    /// These and their `nodes` are never grouped, so that the total's verdict cannot depend on a grouping.
    reports: [Report; 2],
    nodes: Pairs,
    shown: Pairs,
}

impl Sides {
    fn new(reports: &[Report; 2], view: &View, has_same_mix: bool) -> Result<Self> {
        let seen_through = |view: &View| {
            let mut reports = viewed(reports, view)?;
            for report in reports.iter_mut().filter(|report| has_same_mix && report.phases.len() > 1) {
                phases::use_spread_within_phases(report, view);
            }
            Result::Ok(reports)
        };
        let ungrouped = seen_through(&View::new())?;
        let nodes = Pairs::of(ungrouped.clone(), &View::new())?;
        Ok(Self { reports: ungrouped, nodes, shown: Pairs::of(seen_through(view)?, view)? })
    }

    fn total(&self, metrics: [&Metric; 2]) -> [Option<Sample>; 2] {
        [0, 1].map(|side| of_total(&self.reports[side], metrics[side]))
    }

    fn row(&self, rows: &[Option<Row>; 2], metrics: [&Metric; 2]) -> [Option<Sample>; 2] {
        [0, 1].map(|side| {
            of_value(&self.reports[side], rows[side].as_ref()?.values.get(&metrics[side].name)?, metrics[side])
        })
    }
}

/// How one metric is judged.
struct Rules<'a> {
    metrics: [&'a Metric; 2],
    threshold: f64,
    metric_count: usize,
}

impl Rules<'_> {
    /// That of the total, and then that of each row.
    fn changes(&self, typical: &Sides, mean: &Sides) -> Vec<Change> {
        let Self { metrics, threshold, metric_count } = *self;
        let of_nodes = typical.nodes.rows.values().map(|rows| typical.row(rows, metrics));
        let mut drift = Drift::of(of_nodes).filter(|_| metrics[1].unit == "ns");
        // Half the chance of a false alarm goes to the total, and half to all rows.
        let judge = Judge { threshold, tests: 2 * metric_count, drift, least_that_matters: None };
        let total = self.judged(&judge, None, typical.total(metrics), mean.total(metrics));
        if let (Some(drift), Verdict::Higher | Verdict::Lower) = (&mut drift, total.verdict) {
            // The rows have then moved together for a real cause.
            drift.centre = 0.0;
        }

        let least_that_matters = Some(SHARE_THAT_MATTERS * whole(&typical.reports, metrics));
        let judge = Judge { tests: judge.tests * typical.shown.rows.len(), drift, least_that_matters, ..judge };
        let mut changes = vec![total];
        for (rows, mean_rows) in typical.shown.rows.values().zip(mean.shown.rows.values()) {
            let row = rows[1].as_ref().or(rows[0].as_ref());
            let mut change = self.judged(&judge, row, typical.row(rows, metrics), mean.row(mean_rows, metrics));
            match rows {
                [None, _] => change.verdict = Verdict::Added,
                [_, None] => change.verdict = Verdict::Removed,
                _ => (),
            }
            changes.push(change);
        }
        changes
    }

    /// By the typical run, unless so many other runs have changed that the mean tells of a change which it hides.
    fn judged(
        &self,
        judge: &Judge,
        row: Option<&Row>,
        typical: [Option<Sample>; 2],
        mean: [Option<Sample>; 2],
    ) -> Change {
        let [Some(mut old), Some(mut new)] = typical else {
            return Change::new(row, self.metrics[1], typical.map(|side| Some(side?.value)), Verdict::Missing);
        };
        let by_typical_run = judge.verdict(old, new);
        let hides = |old_mean: Sample, new_mean: Sample| {
            by_typical_run == Verdict::Same || by_typical_run != Verdict::Higher && new_mean.value > old_mean.value
        };
        if let [Some(old_mean), Some(new_mean)] = mean
            && hides(old_mean, new_mean)
            && judge.means_differ(old_mean, new_mean)
        {
            (old, new) = (old_mean, new_mean);
        }
        let mut change = Change::new(row, self.metrics[1], [Some(old.value), Some(new.value)], judge.verdict(old, new));
        if change.verdict == Verdict::Inconclusive {
            change.more_runs = judge.more_runs(old, new);
        }
        change
    }
}

fn fewest_runs(old: &Report, new: &Report) -> u64 {
    let of = |report: &Report| report.configuration.get("repeat").and_then(serde_json::Value::as_u64);
    of(old).unwrap_or(counted_runs(old)).min(of(new).unwrap_or(counted_runs(new)))
}

/// Medians for reports of one phase that both have one. Over several phases, only means can be compared.
fn unprofiled_runs(old: &Report, new: &Report) -> Option<[f64; 2]> {
    let has_one_phase = old.phases.len() == 1 && new.phases.len() == 1;
    let (old, new) = (old.totals.get(WALL_CLOCK)?.unprofiled?, new.totals.get(WALL_CLOCK)?.unprofiled?);
    if tokens_differ(old.tokens_per_run(), new.tokens_per_run()) {
        return None;
    }
    match old.median.zip(new.median) {
        Some((old, new)) if has_one_phase => Some([old.to_f64(), new.to_f64()]),
        _ => Some([old.mean(), new.mean()]),
    }
}

fn processes(report: &Report) -> u64 {
    report.configuration.get("merged").and_then(serde_json::Value::as_u64).unwrap_or(1).max(1)
}

fn of_value(report: &Report, value: &Value, metric: &Metric) -> Option<Sample> {
    // A function's runs are its calls, but only its repeats were measured apart.
    let runs = if value.repeats.is_empty() { value.runs } else { value.runs.min(value.repeats.len() as u64) };
    let overhead = value.overhead.filter(|_| metric.is_additive()).unwrap_or(0) as f64 / value.runs.max(1) as f64;
    Some(Sample {
        value: value.figure(metric)?,
        runs,
        processes: processes(report),
        spread: value.run_stddev.map(|spread| spread * metric.step()),
        overhead: overhead * metric.step(),
    })
}

fn of_total(report: &Report, metric: &Metric) -> Option<Sample> {
    let total = report.totals.get(&metric.name)?;
    let value = total.figure(metric)?;
    if let ([only], None | Some(0)) = (&report.rows[..], total.unattributed) {
        return of_value(report, only.values.get(&metric.name)?, metric);
    }
    let runs =
        total.runs.max(report.rows.first().and_then(|row| row.values.get(&metric.name)).map_or(0, |value| value.runs));
    let of_rows = || report.rows.iter().map(|row| row.values.get(&metric.name)?.run_stddev).sum();
    let spread = total.run_stddev.or_else(of_rows).map(|spread| spread * metric.step());
    Some(Sample { value, runs, processes: processes(report), spread, overhead: 0.0 })
}
