//! The statistics of one metric on one row.

use super::sketch::Sketch;
use crate::quantiles::Distribution;

/// Sums over some calls of one row, for one metric.
#[derive(Clone, Copy)]
pub struct Tally {
    pub calls: u64,
    pub sum: i64,
    /// The part of `sum` that is in the calls nested in them.
    pub nested: i64,
    pub min: i64,
    pub max: i64,
    /// Calls made directly inside them.
    pub children: u64,
    /// Calls that have no value.
    pub missing: u64,
    /// The sum of the parts of calls for which the counter did not run.
    pub uncovered: f64,
    /// The `ESTIMATED`, `SIMULATED` and `INCOMPLETE` marks of any of them.
    pub marks: u8,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            calls: 0,
            sum: 0,
            nested: 0,
            min: i64::MAX,
            max: i64::MIN,
            children: 0,
            missing: 0,
            uncovered: 0.0,
            marks: 0,
        }
    }
}

impl Tally {
    /// The sum without the nested calls.
    pub fn self_sum(&self) -> i64 {
        self.sum.wrapping_sub(self.nested)
    }

    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.sum = self.sum.wrapping_add(other.sum);
        self.nested = self.nested.wrapping_add(other.nested);
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        self.children += other.children;
        self.missing += other.missing;
        self.uncovered += other.uncovered;
        self.marks |= other.marks;
    }
}

#[derive(Clone, Default)]
pub struct Cell {
    /// The calls of the open run.
    pub staged: Tally,
    /// The values of the counted calls, followed by those of the staged ones.
    sketch: Sketch,
    /// The calls of the runs that counted.
    pub counted: Tally,
    /// The sum over counted runs of the square of the self value; in the cell of the run itself, of the total.
    pub squares: u128,
}

impl Cell {
    /// Stages one call's value.
    pub fn add(&mut self, value: i64) {
        self.staged.add(&Tally { calls: 1, sum: value, min: value, max: value, ..Tally::default() });
        self.sketch.add(value);
    }

    /// Counts one value at once, in a cell that never has staged ones.
    pub fn count(&mut self, value: i64) {
        self.add(value);
        self.counted.add(&std::mem::take(&mut self.staged));
    }

    /// Stages a value that lies inside this run's range, which shows that the row is staged already.
    /// Returns false, changing nothing, when the caller must stage the row and use `add`.
    #[inline(always)]
    pub fn add_usual(&mut self, value: u64) -> bool {
        let staged = &mut self.staged;
        if let Sketch::Buckets(buckets) = &mut self.sketch
            && staged.min <= value as i64
            && value as i64 <= staged.max
            && buckets.add_usual(value)
        {
            staged.calls += 1;
            staged.sum = staged.sum.wrapping_add(value as i64);
            return true;
        }
        false
    }

    /// Stages the calls that are staged in `other`, which has no counted ones.
    pub fn stage_from(&mut self, other: &Self) {
        self.staged.add(&other.staged);
        self.sketch.merge(&other.sketch, other.staged.calls);
    }

    /// Forgets the staged calls.
    pub fn discard(&mut self) {
        let staged = std::mem::take(&mut self.staged);
        match &mut self.sketch {
            _ if staged.calls == 0 => (),
            Sketch::Exact(values) => values.truncate(self.counted.calls as usize),
            _ if self.counted.calls == 0 => self.sketch = Sketch::default(),
            // A single value, such as that of a whole run, is known and can be taken back.
            Sketch::Buckets(buckets) if staged.calls == 1 => buckets.remove(staged.min as u64),
            _ => self.sketch = Sketch::Lost,
        }
    }

    /// Forgets the counted calls.
    pub fn reset(&mut self) {
        match &mut self.sketch {
            _ if self.counted.calls == 0 => (),
            Sketch::Exact(values) => drop(values.drain(..self.counted.calls as usize)),
            _ if self.staged.calls == 0 => self.sketch = Sketch::default(),
            _ => self.sketch = Sketch::Lost,
        }
        self.counted = Tally::default();
        self.squares = 0;
    }

    /// Adds the counted calls of `other` to a cell that has no staged ones.
    pub fn merge(&mut self, other: &Self) {
        self.counted.add(&other.counted);
        self.squares = self.squares.saturating_add(other.squares);
        self.sketch.merge(&other.sketch, other.counted.calls);
    }

    /// That of the counted calls, in a cell that has no staged ones.
    pub fn distribution(&self) -> Distribution {
        let within_range = |(value, count): (i64, u64)| (value.clamp(self.counted.min, self.counted.max), count);
        Distribution(self.sketch.counts().into_iter().map(within_range).collect())
    }

    /// The least value that `part` of the counted calls do not exceed, in a cell that has no staged ones.
    pub fn quantile(&self, part: f64) -> Option<i64> {
        self.sketch.quantile(part).map(|value| value.clamp(self.counted.min, self.counted.max))
    }
}

pub fn square(value: i64) -> u128 {
    u128::from(value.unsigned_abs()).pow(2)
}

/// The sample standard deviation, in integers as far as they go, so that equal runs give exactly zero.
pub fn stddev(runs: u64, sum: i64, squares: u128) -> Option<f64> {
    let spread = squares.checked_mul(runs.into())?.saturating_sub(square(sum));
    (runs > 1).then(|| (spread as f64 / (runs as f64 * (runs - 1) as f64)).sqrt())
}
