//! Telling a change from noise. `docs/reports.md` gives the reasoning and the measured rates.

use super::change::Verdict;
use statrs::distribution::{ContinuousCDF, StudentsT};

/// The chance that noise alone flags anything in a whole comparison.
const FALSE_ALARMS: f64 = 0.02;
/// Runs of one process share its memory layout and its neighbours, so more than this many are no more independent.
const INDEPENDENT_RUNS: f64 = 4.0;
/// A row's time must differ from the common drift by this many robust deviations of all rows' changes.
const STANDS_OUT: f64 = 4.0;
/// The same for the total. A busy machine slows some rows more than others, and a change in the code need not.
const TOTAL_STANDS_OUT: f64 = 6.0;

/// One side's value for one run.
#[derive(Clone, Copy)]
pub struct Sample {
    pub mean: f64,
    pub runs: u64,
    pub spread: Option<f64>,
    pub overhead: f64,
}

pub fn percent(old: Sample, new: Sample) -> f64 {
    if old.mean == new.mean { 0.0 } else { 100.0 * (new.mean - old.mean) / old.mean.abs() }
}

fn log_ratio([old, new]: [Option<Sample>; 2]) -> Option<f64> {
    Some((new?.mean / old?.mean).ln()).filter(|ratio| ratio.is_finite())
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    opmeter_core::median(values).unwrap_or(0.0)
}

/// The rules for one metric.
pub struct Judge {
    threshold: f64,
    metrics: f64,
    rows: f64,
    /// For times: how all rows moved together between the two processes, and how far they scatter around that.
    drift: Option<(f64, f64)>,
}

impl Judge {
    pub fn new(rows: &[[Option<Sample>; 2]], is_time: bool, metrics: usize, threshold: f64) -> Self {
        let ratios: Vec<_> = rows.iter().copied().filter_map(log_ratio).collect();
        let centre = median(ratios.iter().copied());
        let scatter = 1.4826 * median(ratios.iter().map(|ratio| (ratio - centre).abs()));
        Self {
            threshold,
            metrics: metrics as f64,
            rows: rows.len() as f64,
            drift: (is_time && ratios.len() >= 8).then_some((centre, scatter)),
        }
    }

    pub fn verdict(&self, sides: [Option<Sample>; 2], is_total: bool) -> Verdict {
        let [Some(old), Some(new)] = sides else { return Verdict::Missing };
        if percent(old, new).abs() <= self.threshold {
            return Verdict::Same;
        }
        let real = if new.mean > old.mean { Verdict::Higher } else { Verdict::Lower };
        if old.runs <= 1 && new.runs <= 1 {
            return real;
        }
        let stands_out = match (self.drift, log_ratio(sides)) {
            (Some((_, scatter)), Some(ratio)) if is_total => ratio.abs() > TOTAL_STANDS_OUT * scatter,
            (Some((centre, scatter)), Some(ratio)) => {
                (ratio - centre) * ratio.signum() > (STANDS_OUT * scatter).max((1.0 + self.threshold / 100.0).ln())
            }
            _ => true,
        };
        let gap = (new.mean - old.mean).abs();
        let tests = self.metrics * if is_total { 2.0 } else { 2.0 * self.rows };
        if stands_out && gap > 3.0 * old.overhead.max(new.overhead) && exceeds_spread(old, new, FALSE_ALARMS / tests) {
            real
        } else {
            Verdict::Noise
        }
    }
}

/// Welch's test. A side with no spread of its own is taken to have the other's.
fn exceeds_spread(old: Sample, new: Sample, chance: f64) -> bool {
    let Some(either) = old.spread.or(new.spread) else { return true };
    let [a, b] =
        [old, new].map(|side| side.spread.unwrap_or(either).powi(2) / (side.runs.max(1) as f64).min(INDEPENDENT_RUNS));
    let most_runs = old.runs.max(new.runs).max(2);
    let [a_freedom, b_freedom] = [old, new].map(|side| (if side.runs > 1 { side.runs } else { most_runs } - 1) as f64);
    let freedom = (a + b).powi(2) / (a * a / a_freedom + b * b / b_freedom);
    let t = (new.mean - old.mean).abs() / (a + b).sqrt();
    if !(t.is_finite() && freedom.is_finite()) {
        return a + b == 0.0;
    }
    StudentsT::new(0.0, 1.0, freedom).is_ok_and(|distribution| 2.0 * distribution.sf(t) < chance)
}
