//! From the values of a comparison's rounds to a change with its verdict.

use super::change::{Change, Verdict, percent};
use super::interval::{Estimate, left_out};
use opmeter_core::report::{Metric, Row};
use statrs::distribution::{Binomial, DiscreteCDF};

/// The measured runs of each pass in a turn. A driven loop makes as many with the hooks off after them.
pub const RUNS_IN_A_TURN: u64 = 3;
/// A turn had a slow run if its mean is this many times further above its median than the other side's.
const SLOW_RUN: f64 = 1.25;
/// With less chance than this that slow runs fell on the new side by accident, the comparison stays open.
const SUSPICIOUS: f64 = 0.05;

/// The rounds that give an interval at all, if that may miss with this chance.
pub fn fewest_rounds(chance: f64) -> usize {
    (2.0 / chance).log2().ceil() as usize
}

/// The rules for the total of one metric, or for its rows.
pub struct RoundJudge<'a> {
    metric: &'a Metric,
    threshold: f64,
    /// That one interval misses the truth.
    chance: f64,
    least_that_matters: f64,
    /// A number of rounds with its `left_out`, which is dear, and the same for nearly every row.
    latest_left_out: Option<(usize, Option<usize>)>,
}

impl<'a> RoundJudge<'a> {
    pub fn new(metric: &'a Metric, threshold: f64, chance: f64, least_that_matters: f64) -> Self {
        Self { metric, threshold, chance, least_that_matters, latest_left_out: None }
    }

    /// Each round has the old and the new value of a typical run.
    pub fn change(&mut self, row: Option<&Row>, rounds: &[[f64; 2]]) -> Change {
        self.latest_left_out.take_if(|(count, _)| *count != rounds.len());
        let (_, left_out) =
            *self.latest_left_out.get_or_insert_with(|| (rounds.len(), left_out(rounds.len(), self.chance)));
        let Some(estimate) = Estimate::of(rounds, left_out) else {
            return Change::new(row, self.metric, [None, None], Verdict::Missing);
        };
        let verdict = estimate.verdict(self.threshold, self.least_that_matters);
        let mut change = Change::new(row, self.metric, [Some(estimate.old), Some(estimate.new)], verdict);
        change.interval = estimate.interval.filter(|bounds| bounds.iter().all(|bound| bound.is_finite()));
        if verdict == Verdict::Inconclusive {
            // An interval needs some rounds to spare before it can leave a disturbed one out.
            let for_an_interval = (2 * fewest_rounds(self.chance)).saturating_sub(rounds.len()) as u64;
            let more_rounds =
                if left_out.is_some() { estimate.more_rounds(self.threshold) } else { Some(for_an_interval) };
            change.more_runs = more_rounds.map(|rounds| rounds * RUNS_IN_A_TURN);
        }
        change
    }

    /// The change of the total's mean, if slow runs keep coming on the new side and move it beyond the threshold.
    /// Medians hide those, and a disturbance would hit either side as often.
    pub fn change_by_slow_runs(&self, typical: &[[f64; 2]], means: &[[f64; 2]]) -> Option<Change> {
        let (mut in_old, mut in_new) = (0, 0);
        for (typical, mean) in typical.iter().zip(means) {
            let [old, new] = [0, 1].map(|side| mean[side] / typical[side]);
            in_old += u64::from(old > SLOW_RUN * new);
            in_new += u64::from(new > SLOW_RUN * old);
        }
        let by_accident = Binomial::new(0.5, in_old + in_new).ok()?.cdf(in_old);
        let [old, new] = [0, 1].map(|side| means.iter().map(|mean| mean[side]).sum::<f64>() / means.len() as f64);
        if by_accident >= SUSPICIOUS || percent(old, new) <= self.threshold {
            return None;
        }
        // It is tried at every look, and on a busy machine often has little to go by, so it gets a small part of the chance.
        let is_settled = by_accident < self.chance / 10.0;
        let verdict = if is_settled { Verdict::Higher } else { Verdict::Inconclusive };
        let mut change = Change::new(None, self.metric, [Some(old), Some(new)], verdict);
        change.more_runs = (!is_settled).then_some(2 * RUNS_IN_A_TURN * means.len() as u64);
        Some(change)
    }
}
