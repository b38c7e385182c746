//! What changed between two reports, and whether it is more than noise.

mod change;
mod noise;
mod phases;
mod show;

pub use change::{Change, Diff, Verdict};

use crate::merge::differing_descriptions;
use crate::text::plain;
use crate::view::{GroupBy, View};
use indexmap::IndexMap;
use noise::Sample;
use opmeter_core::report::{Metric, Report, Row, Total, Value, WALL_CLOCK, tokens_differ};
use opmeter_core::work::is_of_work;
use opmeter_core::{Result, fail, suggestion};

/// What to compare.
#[derive(Clone, Debug)]
#[must_use]
pub struct DiffOptions {
    metrics: Vec<String>,
    view: View,
    threshold: f64,
}

impl Default for DiffOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl DiffOptions {
    /// Every row, and every metric but those of work, with a threshold of 5%.
    pub fn new() -> Self {
        Self { metrics: Vec::new(), view: View::new(), threshold: 5.0 }
    }

    /// Only these metrics.
    pub fn metrics(mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.metrics.extend(names.into_iter().flat_map(|list| opmeter_core::split_metrics(list.as_ref())));
        self
    }

    /// Groups rows first.
    pub fn by(mut self, by: GroupBy) -> Self {
        self.view = self.view.by(by);
        self
    }

    /// Groups rows by layer, as [`View::depth`] does.
    pub fn depth(mut self, depth: usize) -> Self {
        self.view = self.view.depth(depth);
        self
    }

    /// Groups rows by layer, as [`View::fold`] does.
    pub fn fold(mut self, fold: bool) -> Self {
        self.view = self.view.fold(fold);
        self
    }

    /// Compares only the runs of this phase, as [`View::phase`] chooses them.
    pub fn phase(mut self, name: &str) -> Self {
        self.view = self.view.phase(name);
        self
    }

    /// A change of this many percent or less is no change.
    pub fn threshold(mut self, percent: f64) -> Self {
        self.threshold = percent;
        self
    }
}

pub fn compare(old: &Report, new: &Report, options: &DiffOptions) -> Result<Diff> {
    if !(options.threshold >= 0.0 && options.threshold.is_finite()) {
        fail!(Config, "the threshold must be a percentage from 0 up, not {}", options.threshold);
    }
    let (mut old, mut new) = (options.view.apply(old)?, options.view.apply(new)?);
    let mix_warning = phases::mix_that_differs(&old, &new);
    if mix_warning.is_none() && new.phases.len() > 1 {
        phases::use_spread_within_phases(old.to_mut(), &options.view);
        phases::use_spread_within_phases(new.to_mut(), &options.view);
    }
    let (old, new) = (&*old, &*new);
    let mut diff = Diff {
        changes: Vec::new(),
        warnings: settings_that_differ(old, new),
        metrics: Vec::new(),
        threshold: options.threshold,
        unprofiled: unprofiled_runs(old, new),
    };
    diff.warnings.extend(mix_warning);
    diff.warnings.extend(phases::tokens_that_differ(old, new));
    let pairs = metric_pairs(old, new, options, &mut diff.warnings)?;

    let mut rows = IndexMap::<_, [Option<&Row>; 2]>::new();
    for (side, report) in [old, new].into_iter().enumerate() {
        for row in &report.rows {
            let details = options.view.by.is_none().then_some((&row.op, &row.device, &row.shapes));
            rows.entry((&row.name, details)).or_default()[side] = Some(row);
        }
    }
    for metrics in &pairs {
        let metric = metrics[1];
        let of_rows = |sides: &[Option<&Row>; 2]| {
            [0, 1].map(|side| of_value(sides[side]?.values.get(&metrics[side].name)?, metrics[side]))
        };
        let samples: Vec<_> = rows.values().map(of_rows).collect();
        let totals = [(old, metrics[0]), (new, metric)]
            .map(|(report, metric)| of_total(report, report.totals.get(&metric.name)?, metric));
        let judge = noise::Judge::new(&samples, metric.unit == "ns", pairs.len(), options.threshold);
        let change = |row: Option<&Row>, [old, new]: [Option<Sample>; 2], verdict| Change {
            name: row.map(|row| row.name.clone()),
            device: row.map(|row| row.device.clone()).unwrap_or_default(),
            shapes: row.map(|row| row.shapes.clone()).unwrap_or_default(),
            metric: metric.name.clone(),
            old: old.map(|side| side.mean),
            new: new.map(|side| side.mean),
            percent: old.zip(new).map(|(old, new)| noise::percent(old, new)).filter(|percent| percent.is_finite()),
            verdict,
            is_regression: verdict == Verdict::Higher && metric.is_additive(),
        };
        diff.changes.push(change(None, totals, judge.verdict(totals, true)));
        for (sides, &samples) in rows.values().zip(&samples) {
            let verdict = match sides {
                [None, _] => Verdict::Added,
                [_, None] => Verdict::Removed,
                _ => judge.verdict(samples, false),
            };
            diff.changes.push(change(sides[1].or(sides[0]), samples, verdict));
        }
        diff.metrics.push(metric.clone());
    }
    Ok(diff)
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

fn of_value(value: &Value, metric: &Metric) -> Option<Sample> {
    // A function's runs are its calls, but only its repeats were measured apart.
    let runs = if value.repeats.is_empty() { value.runs } else { value.runs.min(value.repeats.len() as u64) };
    let overhead = value.overhead.unwrap_or(0) as f64 / value.runs.max(1) as f64;
    let spread = value.run_stddev.map(|spread| spread * metric.step());
    Some(Sample { mean: value.figure(metric)?, runs, spread, overhead: overhead * metric.step() })
}

fn of_total(report: &Report, total: &Total, metric: &Metric) -> Option<Sample> {
    let mean = total.figure(metric)?;
    if let ([only], None | Some(0)) = (&report.rows[..], total.unattributed) {
        return of_value(only.values.get(&metric.name)?, metric);
    }
    let runs =
        total.runs.max(report.rows.first().and_then(|row| row.values.get(&metric.name)).map_or(0, |value| value.runs));
    let of_rows = || report.rows.iter().map(|row| row.values.get(&metric.name)?.run_stddev).sum();
    Some(Sample {
        mean,
        runs,
        spread: total.run_stddev.or_else(of_rows).map(|spread| spread * metric.step()),
        overhead: 0.0,
    })
}

/// The metrics that both reports counted. One that was asked for and is not among them is an error, or a gate could not fail.
fn metric_pairs<'a>(
    old: &'a Report,
    new: &'a Report,
    options: &DiffOptions,
    warnings: &mut Vec<String>,
) -> Result<Vec<[&'a Metric; 2]>> {
    let counted = |report: &'a Report, name: &str| {
        report.metric(name).filter(|it| report.totals.get(&it.name).is_some_and(|total| total.figure(it).is_some()))
    };
    let all: indexmap::IndexSet<_> = new.metrics.iter().chain(&old.metrics).map(|metric| metric.name.clone()).collect();
    let is_asked = !options.metrics.is_empty();
    let mut pairs = Vec::new();
    // Work is no cost in itself, and its floor moves with the machine's peaks, so a gate has it only on request.
    let is_cost = |name: &&String| !new.metric(name).or(old.metric(name)).is_some_and(is_of_work);
    for name in if is_asked { options.metrics.clone() } else { all.iter().filter(is_cost).cloned().collect() } {
        let problem = match (counted(old, &name), counted(new, &name)) {
            (Some(a), Some(b)) if a.unit == b.unit => {
                warnings.extend((a.scope != b.scope).then(|| format!("`{name}` was counted with different scopes")));
                warnings.extend((a.expression != b.expression).then(|| format!("`{name}` has different formulas")));
                if let Some([old, new]) = differing_descriptions(a, b) {
                    warnings.push(format!("`{name}` was \"{old}\" before, and is \"{new}\" now"));
                }
                pairs.push([a, b]);
                continue;
            }
            (Some(_), Some(_)) => "its units differ".into(),
            (None, None) if !is_asked => continue,
            (None, None) => format!(
                "neither report counted it{}",
                suggestion(&name, all.iter().map(String::as_str).filter(|it| *it != name))
            ),
            (None, _) => "the old report did not count it".into(),
            (_, None) => "the new report did not count it".into(),
        };
        if is_asked {
            fail!(Report, "cannot compare `{name}`: {problem}");
        }
        warnings.push(format!("`{name}` is left out: {problem}"));
    }
    if pairs.is_empty() {
        fail!(Report, "cannot compare the reports: there is no metric that both counted");
    }
    Ok(pairs)
}

fn settings_that_differ(old: &Report, new: &Report) -> Vec<String> {
    let keys: indexmap::IndexSet<_> = old.configuration.keys().chain(new.configuration.keys()).collect();
    let differs = |key: &String| {
        let [a, b] = [old, new].map(|report| report.configuration.get(key).map_or("not set".into(), plain));
        (a != b).then(|| format!("`{key}` differs: {a} before, {b} now"))
    };
    // Reports of earlier releases often name no model, which does not make theirs another.
    let both_name_a_model = old.configuration.contains_key("model") && new.configuration.contains_key("model");
    keys.into_iter()
        .filter(|key| *key != "model" || both_name_a_model)
        .filter(|key| !matches!(key.as_str(), "runs" | "repeat" | "number" | "merged"))
        .filter_map(differs)
        .collect()
}
