//! Comparing two models that run in turns in one process, so that whatever slows the machine slows both.
//!
//! A *turn* is a few runs of one model, and gives a report. A *round* is a turn of each model. They take turns at
//! going first, too.
//!
//! Where a model's tensors land in memory can move a row's time by a quarter for as long as it stays loaded, and no
//! number of runs averages that out. So a front end that can load a model does so anew for each turn.

use super::change::{Change, Diff, RowKind, Source, Verdict};
use super::comparable::{metric_pairs, notes_on_view, settings_that_differ};
use super::options::DiffOptions;
use super::pairs::{Identity, Pairs, SHARE_THAT_MATTERS, viewed, whole};
use super::rounds::{RUNS_IN_A_TURN, RoundJudge, fewest_rounds};
use super::typical;
use crate::layers::RollUp;
use crate::view::{GroupBy, View};
use indexmap::{IndexMap, IndexSet};
use opmeter_core::report::{Latency, Metric, Report, Row, WALL_CLOCK};
use opmeter_core::work::is_of_work;
use opmeter_core::{Result, fail, median};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// The chance that any interval misses the truth at one look. It is a fifth of the 5% that is stated, since the
/// answer is looked at several times.
const CHANCE: f64 = 0.01;
/// The answer is looked at when the rounds have grown by this factor.
const BETWEEN_LOOKS: f64 = 1.25;
/// After this many rounds, a regression ends the comparison even if other changes are still open.
const ROUNDS_AFTER_A_REGRESSION: usize = 100;
/// Unless the user sets a number of runs, an answer that is not clear after this time is given up.
const PATIENCE: Duration = Duration::from_secs(30);
/// Every round's values are kept.
const MOST_ROUNDS: usize = 10_000;
pub const MOST_RUNS: u64 = RUNS_IN_A_TURN * MOST_ROUNDS as u64;

/// One way to match the two models' rows.
struct Section {
    kind: RowKind,
    view: View,
    /// Otherwise its changes are only shown.
    can_fail: bool,
    rows: IndexMap<Identity, Series>,
}

/// What the rounds measured of one row, or of the total.
#[derive(Default)]
struct Series {
    /// The row as each side first had it.
    rows: [Option<Row>; 2],
    /// For each metric, the old and the new value of each round that has both.
    values: Vec<Vec<[f64; 2]>>,
}

impl Series {
    fn add(&mut self, metric: usize, values: [Option<f64>; 2]) {
        if self.values.len() <= metric {
            self.values.resize_with(metric + 1, Vec::new);
        }
        if let [Some(old), Some(new)] = values {
            self.values[metric].push([old, new]);
        }
    }
}

/// A comparison that is under way.
pub struct Turns {
    options: DiffOptions,
    most_runs: Option<u64>,
    began: Instant,
    rounds: usize,
    next_look: usize,
    /// As the old and the new model's reports have each.
    metrics: Vec<[Metric; 2]>,
    /// For each metric, all rows together in each round.
    wholes: Vec<Vec<f64>>,
    total: Series,
    mean_total: Series,
    /// The hooks cost two graphs different amounts, and thin out any change, so a total time is taken without them.
    is_total_unprofiled: bool,
    sections: Vec<Section>,
    warnings: IndexSet<String>,
}

impl Turns {
    /// `most_runs` limits the measured runs of each model, in place of the limit on time.
    pub fn new(options: DiffOptions, most_runs: Option<u64>) -> Result<Self> {
        let allowed = RUNS_IN_A_TURN..=MOST_RUNS;
        if let Some(runs) = most_runs.filter(|runs| !allowed.contains(runs)) {
            fail!(Config, "`runs` must be from {} to {} in a comparison, not {runs}", allowed.start(), allowed.end());
        }
        Ok(Self {
            options,
            most_runs,
            began: Instant::now(),
            rounds: 0,
            next_look: 0,
            metrics: Vec::new(),
            wholes: Vec::new(),
            total: Series::default(),
            mean_total: Series::default(),
            is_total_unprofiled: false,
            sections: Vec::new(),
            warnings: IndexSet::new(),
        })
    }

    /// Takes the reports of a round, the old model's first. Returns whether another round is needed.
    pub fn add(&mut self, measured: [Report; 2]) -> Result<bool> {
        let reports = typical::of(&measured);
        if self.rounds == 0 {
            self.begin(&reports)?;
        }
        self.add_totals(&reports, &measured);
        self.add_rows(&reports)?;
        self.rounds += 1;
        let most_rounds = self.most_runs.map_or(MOST_ROUNDS, |runs| (runs / RUNS_IN_A_TURN) as usize);
        if self.rounds >= most_rounds {
            return Ok(false);
        }
        if self.rounds < fewest_rounds(self.chance_for_row()) {
            return Ok(true);
        }
        if self.most_runs.is_none() && self.began.elapsed() > PATIENCE {
            return Ok(false);
        }
        if self.rounds < self.next_look {
            return Ok(true);
        }
        self.next_look = (self.rounds as f64 * BETWEEN_LOOKS) as usize;
        let diff = self.diff()?;
        let has_failed = self.rounds >= ROUNDS_AFTER_A_REGRESSION && diff.regressions().next().is_some();
        Ok(!has_failed && diff.worth_more_runs().next().is_some())
    }

    /// Chooses the metrics and the sections from the first round.
    fn begin(&mut self, reports: &[Report; 2]) -> Result<()> {
        let [old, new] = reports;
        for (report, side) in [(old, "old"), (new, "new")] {
            if report.rows.is_empty() {
                fail!(Report, "cannot compare the models: no call of the {side} one was seen");
            }
        }
        let mut warnings = settings_that_differ(old, new, &["model"]);
        warnings.extend(notes_on_view(old, new, &self.options.view));
        let mut pairs = metric_pairs(old, new, &DiffOptions::new(), &mut warnings)?;
        // The options name what was asked of the profiler, where one name may stand for several metrics.
        let named_work =
            Vec::from_iter(self.options.metrics.iter().filter(|name| new.metric(name).is_some_and(is_of_work)));
        if !named_work.is_empty() {
            pairs.extend(metric_pairs(old, new, &DiffOptions::new().metrics(named_work), &mut warnings)?);
        }
        self.metrics = pairs.into_iter().map(|metrics| metrics.map(Metric::clone)).collect();
        self.warnings.extend(warnings);
        self.wholes = vec![Vec::new(); self.metrics.len()];
        self.is_total_unprofiled =
            reports.iter().all(|report| report.totals.get(WALL_CLOCK).is_some_and(|it| it.unprofiled.is_some()));

        let view = &self.options.view;
        let section = |kind, view: View, can_fail| Section { kind, view, can_fail, rows: IndexMap::new() };
        if view.by.is_none() && Pairs::of(viewed(reports, view)?, view)?.graphs_differ() {
            let depth = common_depth(reports);
            self.sections.extend(depth.map(|depth| section(RowKind::Layer, view.clone().depth(depth), true)));
            // Work moves between operator types when they are fused or quantised, but stays in its layer.
            self.sections.push(section(RowKind::Op, view.clone().by(GroupBy::Op), depth.is_none()));
        }
        // A function is its own total.
        if old.configuration.get("executor").is_none_or(|executor| executor != "function") {
            self.sections.push(section(RowKind::Row, view.clone(), true));
        }
        Ok(())
    }

    fn add_totals(&mut self, typical: &[Report; 2], measured: &[Report; 2]) {
        for (place, metrics) in self.metrics.iter().enumerate() {
            let is_unprofiled = metrics[1].name == WALL_CLOCK && self.is_total_unprofiled;
            let total = |reports: &[Report; 2], side: usize, of_unprofiled: fn(Latency) -> Option<f64>| {
                let total = reports[side].totals.get(&metrics[side].name)?;
                if is_unprofiled { of_unprofiled(total.unprofiled?) } else { total.figure(&metrics[side]) }
            };
            self.total.add(place, [0, 1].map(|side| total(typical, side, |runs| Some(runs.median?.to_f64()))));
            self.mean_total.add(place, [0, 1].map(|side| total(measured, side, |runs| Some(runs.mean()))));
            self.wholes[place].push(whole(typical, metrics.each_ref()));
        }
    }

    fn add_rows(&mut self, reports: &[Report; 2]) -> Result<()> {
        for section in &mut self.sections {
            let mut pairs = Pairs::of(viewed(reports, &section.view)?, &section.view)?;
            self.warnings.extend(pairs.warning());
            for (identity, _) in &pairs.rows {
                if !section.rows.contains_key(identity) {
                    // The rounds before this one made no such call.
                    let earlier =
                        |[_, metric]: &[Metric; 2]| vec![[0.0; 2]; if metric.is_additive() { self.rounds } else { 0 }];
                    let values = self.metrics.iter().map(earlier).collect();
                    section.rows.insert(identity.clone(), Series { values, ..Series::default() });
                }
            }
            for (identity, series) in &mut section.rows {
                let rows = pairs.rows.swap_remove(identity).unwrap_or_default();
                for (place, metrics) in self.metrics.iter().enumerate() {
                    series.add(place, [0, 1].map(|side| figure(rows[side].as_ref(), &metrics[side])));
                }
                for (known, row) in series.rows.iter_mut().zip(rows) {
                    *known = known.take().or(row);
                }
            }
        }
        Ok(())
    }

    /// The total gets half of the chance, so that its verdict does not depend on how many rows there are.
    fn chance_for_total(&self) -> f64 {
        CHANCE / (2 * self.metrics.len()) as f64
    }

    fn chance_for_row(&self) -> f64 {
        let rows = self.sections.iter().flat_map(|section| section.rows.values());
        self.chance_for_total() / rows.filter(|series| series.rows.iter().all(Option::is_some)).count().max(1) as f64
    }

    /// Adds a warning of the front end's.
    pub fn warn(&mut self, text: String) {
        self.warnings.insert(text);
    }

    /// What the rounds so far show.
    pub fn diff(&self) -> Result<Diff> {
        if self.rounds == 0 {
            fail!(Report, "the comparison ended before both models had run");
        }
        let has_same_graph = self.sections.len() <= 1;
        let (mut changes, mut warnings) = (Vec::new(), Vec::from_iter(self.warnings.iter().cloned()));
        for (place, [_, metric]) in self.metrics.iter().enumerate() {
            let (threshold, of_total) = (self.options.threshold, &self.total.values[place]);
            let mut judge = RoundJudge::new(metric, threshold, self.chance_for_total(), 0.0);
            let total = judge.change(None, of_total);
            let by_means =
                judge.change_by_slow_runs(of_total, &self.mean_total.values[place]).filter(|_| !total.is_regression);
            if by_means.is_some() {
                warnings.push(format!(
                    "the total of `{}` is that of the mean run, since the new model has more runs that are far slower than its median one",
                    metric.name
                ));
            }
            changes.push(by_means.unwrap_or(total));

            let least_that_matters = SHARE_THAT_MATTERS * median(self.wholes[place].iter().copied()).unwrap_or(0.0);
            let mut judge = RoundJudge::new(metric, threshold, self.chance_for_row(), least_that_matters);
            for section in &self.sections {
                for series in section.rows.values() {
                    let values = &series.values[place];
                    let mut change = match &series.rows {
                        [Some(_), Some(row)] => judge.change(Some(row), values),
                        // The layers and operator types hold the rows that only one graph has.
                        _ if section.kind == RowKind::Row && !has_same_graph => continue,
                        [old, new] => of_one_side([old.as_ref(), new.as_ref()], metric, values),
                    };
                    change.of = section.kind;
                    change.is_cost &= section.can_fail;
                    change.is_regression &= section.can_fail;
                    changes.push(change);
                }
            }
        }
        Ok(Diff {
            changes,
            warnings,
            metrics: self.metrics.iter().map(|[_, metric]| metric.clone()).collect(),
            threshold: self.options.threshold,
            source: Source::Turns {
                runs: self.rounds as u64 * RUNS_IN_A_TURN,
                is_total_unprofiled: self.is_total_unprofiled,
                fewest_runs: fewest_rounds(self.chance_for_row()) as u64 * RUNS_IN_A_TURN,
            },
        })
    }
}

/// A row that a turn did not call has cost nothing in it.
fn figure(row: Option<&Row>, metric: &Metric) -> Option<f64> {
    match row {
        Some(row) => row.values.get(&metric.name)?.figure(metric),
        None => metric.is_additive().then_some(0.0),
    }
}

/// The greatest depth at which both graphs have the same layers, or else 1. `None` unless both have layers.
fn common_depth(reports: &[Report; 2]) -> Option<usize> {
    let deepest = reports.each_ref().map(|report| report.rows.iter().map(|row| row.layer.len()).max().unwrap_or(0));
    let has_same_layers = |&depth: &usize| {
        let roll_up = RollUp { depth: Some(depth), folds_repeats: false };
        let [old, new] =
            reports.each_ref().map(|report| BTreeSet::from_iter(report.rows.iter().map(|row| roll_up.name_of(row))));
        old == new
    };
    let deepest = deepest[0].min(deepest[1]);
    (deepest > 0).then(|| (1..=deepest).rev().find(has_same_layers).unwrap_or(1))
}

fn of_one_side(rows: [Option<&Row>; 2], metric: &Metric, rounds: &[[f64; 2]]) -> Change {
    let values = [0, 1].map(|side| median(rounds.iter().map(|round| round[side])).or(figure(rows[side], metric)));
    let verdict = if rows[0].is_some() { Verdict::Removed } else { Verdict::Added };
    Change::new(rows[1].or(rows[0]), metric, [0, 1].map(|side| rows[side].and(values[side])), verdict)
}
