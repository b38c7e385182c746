//! Telling a change between two reports from noise, within each process and between the two.

use super::change::{Verdict, percent};
use statrs::distribution::{ContinuousCDF, StudentsT};

/// The chance that noise alone flags anything in a whole comparison.
const FALSE_ALARMS: f64 = 0.02;
/// Runs of one process share its memory layout and its neighbours, so more than this many are no more independent.
const INDEPENDENT_RUNS: f64 = 4.0;
/// A row's time must differ from the common drift by this many robust deviations of all rows' changes.
const STANDS_OUT: f64 = 4.0;
/// The same for the total. A busy machine slows some rows more than others, and a change in the code need not.
const TOTAL_STANDS_OUT: f64 = 6.0;
/// However unevenly the rows moved, a total time that changed by this factor stands out, and a row by its square.
const MOST_DRIFT: f64 = 1.5;
/// Two processes were steady if all but `UNSTEADY_ROWS` of the rows' times moved alike, to within this factor.
const STEADY: f64 = 1.05;
const UNSTEADY_ROWS: f64 = 0.05;
/// Unless they were, a row's time can differ by this factor from the others' for where its tensors lie in memory.
const PLACEMENT: f64 = 1.4;
/// With fewer rows, how they moved says little.
const FEWEST_ROWS: usize = 8;
/// The cost of the hooks differs between processes, so a change must be this many times as large.
const OVERHEADS: f64 = 3.0;
/// The most times that a user is asked to repeat each side.
const MOST_REPEATS: u64 = 1000;

/// One side's value for one run.
#[derive(Clone, Copy)]
pub struct Sample {
    pub value: f64,
    pub runs: u64,
    /// The processes whose reports were merged into this side's.
    pub processes: u64,
    pub spread: Option<f64>,
    pub overhead: f64,
}

fn all_independent(side: Sample) -> Sample {
    Sample { processes: side.runs, ..side }
}

fn log_ratio(old: Sample, new: Sample) -> Option<f64> {
    (old.value > 0.0 && new.value > 0.0).then(|| (new.value / old.value).ln())
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    opmeter_core::median(values).unwrap_or(0.0)
}

/// How all rows' times moved together between the two processes, and how far they scatter around that, in logarithms.
#[derive(Clone, Copy)]
pub struct Drift {
    pub centre: f64,
    scatter: f64,
    is_steady: bool,
}

impl Drift {
    pub fn of(rows: impl Iterator<Item = [Option<Sample>; 2]>) -> Option<Self> {
        const DEVIATIONS_IN_A_MAD: f64 = 1.4826;
        let ratios: Vec<_> = rows.filter_map(|[old, new]| log_ratio(old?, new?)).collect();
        let centre = median(ratios.iter().copied());
        let scatter = DEVIATIONS_IN_A_MAD * median(ratios.iter().map(|ratio| (ratio - centre).abs()));
        let unsteady = ratios.iter().filter(|&ratio| (ratio - centre).abs() > STEADY.ln()).count();
        // One row may be the very one that has changed.
        let is_steady = unsteady as f64 <= (UNSTEADY_ROWS * ratios.len() as f64).max(1.0);
        (ratios.len() >= FEWEST_ROWS).then_some(Self { centre, scatter, is_steady })
    }
}

/// The rules for the total of one metric, or for its rows.
pub struct Judge {
    pub threshold: f64,
    /// How many changes share the chance of a false alarm.
    pub tests: usize,
    pub drift: Option<Drift>,
    /// For rows: the least change that matters. `None` for the total.
    pub least_that_matters: Option<f64>,
}

impl Judge {
    pub fn verdict(&self, old: Sample, new: Sample) -> Verdict {
        let is_small = self.least_that_matters.is_some_and(|least| (new.value - old.value).abs() < least);
        let real = if new.value > old.value { Verdict::Higher } else { Verdict::Lower };
        if percent(old.value, new.value).abs() <= self.threshold {
            Verdict::Same
        } else if old.runs <= 1 && new.runs <= 1 {
            real
        } else if is_small && self.drift.is_some_and(|drift| !drift.is_steady) {
            // The time of a tiny row can treble from one process to the next.
            Verdict::Noise
        } else if self.is_settled(old, new, 1) {
            real
        } else if is_small {
            Verdict::Noise
        } else {
            Verdict::Inconclusive
        }
    }

    /// How many more runs of each side would settle a change of this size, if made in new processes.
    pub fn more_runs(&self, old: Sample, new: Sample) -> Option<u64> {
        let repeats = (2..=MOST_REPEATS).find(|&repeats| self.is_settled(old, new, repeats))?;
        Some((repeats - 1).saturating_mul(old.runs.min(new.runs).max(1)))
    }

    /// Whether the means differ by more than a few disturbed runs can explain.
    pub fn means_differ(&self, old: Sample, new: Sample) -> bool {
        percent(old.value, new.value).abs() > self.threshold
            && exceeds_spread(all_independent(old), all_independent(new), self.chance())
    }

    fn chance(&self) -> f64 {
        FALSE_ALARMS / self.tests as f64
    }

    /// Whether the change is real, had each side been made `repeats` times with the same result.
    fn is_settled(&self, old: Sample, new: Sample, repeats: u64) -> bool {
        let repeated = |side: Sample| Sample {
            runs: side.runs.saturating_mul(repeats),
            processes: side.processes.saturating_mul(repeats),
            ..side
        };
        let (old, new) = (repeated(old), repeated(new));
        // What differs between processes averages out over several. The drift was measured on the first repeat.
        let of_processes = (old.processes.min(new.processes).max(1) as f64).sqrt().recip();
        let of_repeats = (repeats as f64).sqrt().recip();
        let most_drift = MOST_DRIFT.ln() * if self.least_that_matters.is_none() { 1.0 } else { 2.0 };
        let stands_out = match (self.drift, log_ratio(old, new)) {
            (Some(drift), Some(ratio)) if self.least_that_matters.is_none() => {
                ratio.abs() > (TOTAL_STANDS_OUT * drift.scatter * of_repeats).min(most_drift * of_processes)
            }
            (Some(drift), Some(ratio)) => {
                let of_scatter = (STANDS_OUT * drift.scatter * of_repeats).min(most_drift * of_processes);
                let of_placement = if drift.is_steady { 0.0 } else { PLACEMENT.ln() * of_processes };
                let margin = of_scatter.max(of_placement).max((1.0 + self.threshold / 100.0).ln());
                (ratio - drift.centre * of_repeats) * ratio.signum() > margin
            }
            _ => true,
        };
        let exceeds_hooks = (new.value - old.value).abs() > OVERHEADS * old.overhead.max(new.overhead) * of_processes;
        // Runs of many sizes have a wide spread, but no drift between processes explains a change as large as this.
        let is_beyond_drift = log_ratio(old, new).is_some_and(|ratio| ratio.abs() > most_drift);
        let (old, new) = if is_beyond_drift { (all_independent(old), all_independent(new)) } else { (old, new) };
        stands_out && exceeds_hooks && exceeds_spread(old, new, self.chance())
    }
}

/// Welch's test. Noise grows with a value, so it is made on logarithms, unless a spread is greater than its value. A
/// side with no spread of its own is taken to have the other's.
fn exceeds_spread(old: Sample, new: Sample, chance: f64) -> bool {
    let ratio = log_ratio(old, new).filter(|_| [old, new].iter().all(|side| side.spread <= Some(side.value)));
    let spread_of = |side: Sample| Some(side.spread? / if ratio.is_some() { side.value } else { 1.0 });
    let Some(either) = spread_of(old).or(spread_of(new)) else { return true };
    let independent = |side: Sample| (side.runs as f64).min(INDEPENDENT_RUNS * side.processes as f64).max(1.0);
    let [a, b] = [old, new].map(|side| spread_of(side).unwrap_or(either).powi(2) / independent(side));
    let most_runs = old.runs.max(new.runs).max(2);
    let [a_freedom, b_freedom] = [old, new].map(|side| (if side.runs > 1 { side.runs } else { most_runs } - 1) as f64);
    let freedom = (a + b).powi(2) / (a * a / a_freedom + b * b / b_freedom);
    let t = ratio.unwrap_or(new.value - old.value).abs() / (a + b).sqrt();
    if !(t.is_finite() && freedom.is_finite()) {
        return a + b == 0.0;
    }
    // A cheap answer for most of the repeats that `more_runs` tries: under two deviations, no chance is small enough.
    t > 2.0 && StudentsT::new(0.0, 1.0, freedom).is_ok_and(|distribution| 2.0 * distribution.sf(t) < chance)
}
