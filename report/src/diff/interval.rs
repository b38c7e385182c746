//! The change between two sides that ran in turns, with its confidence interval.
//!
//! Each round gives one change. The estimate is their median, and the interval is that of the sign test, which lies
//! between two of them. It assumes no distribution, and a disturbed round counts as one round, however long it took.

use super::change::{Verdict, percent};
use opmeter_core::median;
use statrs::distribution::{Binomial, DiscreteCDF};

/// How many of the least and of the greatest changes lie outside an interval that misses the truth with at most this
/// chance. `None` if the rounds are too few for any interval.
pub fn left_out(rounds: usize, chance: f64) -> Option<usize> {
    let signs = Binomial::new(0.5, rounds as u64).ok()?;
    let ranks = Vec::from_iter(0..rounds as u64 / 2);
    ranks.partition_point(|&rank| 2.0 * signs.cdf(rank) <= chance).checked_sub(1)
}

/// What the rounds say of one value.
pub struct Estimate {
    /// The old side's median.
    pub old: f64,
    /// The old side's median, changed by the median change, so that it has none of the machine's drift.
    pub new: f64,
    /// In percent, as are the others. A change from zero is infinite.
    change: f64,
    pub interval: Option<[f64; 2]>,
    /// The most that the two may differ by, in the metric's unit.
    greatest_difference: f64,
    rounds: usize,
}

impl Estimate {
    /// Each round has the old value and the new. `None` if there is no round.
    pub fn of(rounds: &[[f64; 2]], left_out: Option<usize>) -> Option<Self> {
        let middle = |of: fn(&[f64; 2]) -> f64| median(rounds.iter().map(of));
        let bounds = |of: fn(&[f64; 2]) -> f64| {
            let mut sorted = Vec::from_iter(rounds.iter().map(of));
            sorted.sort_by(f64::total_cmp);
            left_out.map(|left_out| [sorted[left_out], sorted[sorted.len() - 1 - left_out]])
        };
        let (old, own_new) = (middle(|round| round[0])?, middle(|round| round[1])?);
        let change = middle(|&[old, new]| percent(old, new))?;
        let paired_new = old + old.abs() * change / 100.0;
        let differences = bounds(|[old, new]| new - old).unwrap_or([old, own_new]);
        Some(Self {
            old,
            new: if old != 0.0 && paired_new.is_finite() { paired_new } else { own_new },
            change,
            interval: bounds(|&[old, new]| percent(old, new)),
            greatest_difference: differences[0].abs().max(differences[1].abs()),
            rounds: rounds.len(),
        })
    }

    /// A change is settled when its whole interval lies on one side of the threshold.
    pub fn verdict(&self, threshold: f64, least_that_matters: f64) -> Verdict {
        match self.interval {
            Some([least, greatest]) if -threshold <= least && greatest <= threshold => Verdict::Same,
            _ if self.greatest_difference < least_that_matters => Verdict::Noise,
            Some([least, _]) if least > threshold => Verdict::Higher,
            Some([_, greatest]) if greatest < -threshold => Verdict::Lower,
            _ => Verdict::Inconclusive,
        }
    }

    /// How many more rounds would narrow the interval to one side of the threshold, if the change stayed as it is.
    pub fn more_rounds(&self, threshold: f64) -> Option<u64> {
        const MOST: f64 = 1e6;
        let mut narrowing = 1.0f64;
        for bound in self.interval? {
            // Only a threshold between the change and a bound is in the way.
            for edge in [-threshold, threshold] {
                if (edge - self.change) * (bound - self.change) >= 0.0 && bound != self.change {
                    narrowing = narrowing.max((bound - self.change) / (edge - self.change)).abs();
                }
            }
        }
        // An interval narrows with the square root of the rounds.
        let more = (narrowing.powi(2) - 1.0) * self.rounds as f64;
        (more < MOST).then(|| (more.ceil() as u64).max(1))
    }
}
