//! Statistics that accumulate in place. A run's calls are staged, and count only when it ends well.

use crate::plan::Column;
use crate::report::Call;
use crate::sites::RUN;
use histogram::Histogram;
use opmeter_sdk::host::ESTIMATED;

/// Quantiles are exact up to this many calls, and then within 2%.
const EXACT_CALLS: usize = 128;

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
    /// The self value.
    pub fn own(&self) -> i64 {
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

/// The distribution of a row's calls.
#[derive(Clone)]
pub enum Sketch {
    Exact(Vec<i64>),
    Buckets(Histogram),
    /// Buckets cannot hold a negative value, nor give back the calls of a run that is discarded.
    Lost,
}

impl Default for Sketch {
    fn default() -> Self {
        Self::Exact(Vec::new())
    }
}

impl Sketch {
    fn add(&mut self, value: i64) {
        match self {
            // The buckets span every `u64`, so no value is out of range.
            Self::Buckets(buckets) if value >= 0 => _ = buckets.increment(value as u64),
            Self::Exact(values) if values.len() < EXACT_CALLS => values.push(value),
            Self::Exact(values) => {
                let values = std::mem::take(values);
                *self = Histogram::new(5, 64).map_or(Self::Lost, Self::Buckets);
                values.into_iter().chain([value]).for_each(|value| self.add(value));
            }
            _ => *self = Self::Lost,
        }
    }

    fn merge(&mut self, other: &Self) {
        match (&mut *self, other) {
            (_, Self::Exact(values)) => values.iter().for_each(|&value| self.add(value)),
            (Self::Exact(_), _) => {
                let own = std::mem::replace(self, other.clone());
                self.merge(&own);
            }
            (Self::Buckets(own), Self::Buckets(other)) => {
                *self = own.wrapping_add(other).map_or(Self::Lost, Self::Buckets)
            }
            _ => *self = Self::Lost,
        }
    }

    /// The least value that `part` of the calls do not exceed.
    pub fn quantile(&self, part: f64) -> Option<i64> {
        match self {
            Self::Exact(values) => {
                let mut sorted = values.clone();
                sorted.sort_unstable();
                sorted.get(((part * sorted.len() as f64).ceil() as usize).checked_sub(1)?).copied()
            }
            Self::Buckets(buckets) => {
                buckets.quantile_bucket(part).ok()?.map(|bucket| bucket.start().midpoint(bucket.end()) as i64)
            }
            Self::Lost => None,
        }
    }
}

/// One row's statistics of one metric.
#[derive(Clone, Default)]
pub struct Cell {
    pub staged: Tally,
    pub sketch: Sketch,
    pub tally: Tally,
    /// The sum over runs of the square of the self value; for the run's own cell, of the total.
    pub squares: u128,
    /// Some calls came from outside a run, so the spread between runs is not known.
    pub has_loose_calls: bool,
}

impl Cell {
    pub fn add(&mut self, value: i64) {
        self.staged.add(&Tally { calls: 1, sum: value, min: value, max: value, ..Tally::default() });
        self.sketch.add(value);
    }

    /// The same with less work, or false. A value between the run's least and greatest means that the site is staged already.
    #[inline(always)]
    pub fn add_usual(&mut self, value: u64) -> bool {
        let (Sketch::Buckets(buckets), tally) = (&mut self.sketch, &mut self.staged) else { return false };
        let is_usual = tally.min <= value as i64 && value as i64 <= tally.max && buckets.increment(value).is_ok();
        if is_usual {
            tally.calls += 1;
            tally.sum = tally.sum.wrapping_add(value as i64);
        }
        is_usual
    }
}

/// One thread's statistics, or several threads' merged.
#[derive(Clone, Default)]
pub struct Stats {
    width: usize,
    /// For each site, a cell for each column.
    pub cells: Vec<Cell>,
    /// For each site, its calls that count and its staged calls.
    pub calls: Vec<(u64, u64)>,
    /// For each column, the runs that measured it.
    pub runs: Vec<u64>,
    touched: Vec<usize>,
    /// `Call::row` is a site's id here.
    pub kept: Vec<Call>,
    pub staged_kept: Vec<Call>,
    pub dropped: u64,
    pub staged_dropped: u64,
}

impl Stats {
    pub fn new(columns: usize) -> Self {
        let mut stats = Self { width: columns, runs: vec![0; columns], ..Self::default() };
        stats.grow(RUN + 1);
        stats
    }

    #[cold]
    fn grow(&mut self, sites: usize) {
        self.calls.resize(sites, (0, 0));
        self.cells.resize_with(sites * self.width, Cell::default);
    }

    pub fn row(&self, site: usize) -> &[Cell] {
        &self.cells[site * self.width..][..self.width]
    }

    #[inline(always)]
    pub fn cell(&mut self, site: usize, column: usize) -> &mut Cell {
        &mut self.cells[site * self.width + column]
    }

    /// All cells, and how many each site has.
    pub fn cells_mut(&mut self) -> (&mut [Cell], usize) {
        (&mut self.cells, self.width)
    }

    /// Marks a site as called in this run. The count is right only in a pass with no column.
    #[inline(always)]
    pub fn stage(&mut self, site: usize) {
        if site >= self.calls.len() {
            self.grow(site + 1);
        }
        if self.calls[site].1 == 0 {
            self.touched.push(site);
        }
        self.calls[site].1 += 1;
    }

    /// Makes the staged calls count. `doubt` says which columns are to be marked as estimates.
    pub fn commit(&mut self, columns: &[Column], is_run: bool, doubt: impl Fn(&Column, &Tally) -> bool) {
        for &site in &self.touched {
            let first = columns.first().map(|column| &self.cells[site * self.width + column.index].staged);
            let (calls, staged) = &mut self.calls[site];
            *calls += first.map_or(*staged, |tally| tally.calls + tally.missing);
            *staged = 0;
        }
        for column in columns {
            let at = |site: usize| site * self.width + column.index;
            // A run in which a collector read nothing, as after it was retired, is no run of its metrics.
            let is_measured = self.touched.iter().any(|&site| self.cells[at(site)].staged.calls > 0);
            let marks = if doubt(column, &self.cells[at(RUN)].staged) { ESTIMATED } else { 0 };
            let mut total = 0i64;
            for &site in &self.touched {
                let cell = &mut self.cells[at(site)];
                let staged = std::mem::take(&mut cell.staged);
                if is_measured || !is_run {
                    cell.tally.add(&Tally { marks: staged.marks | marks, ..staged });
                    cell.squares = cell.squares.saturating_add(if site == RUN { 0 } else { square(staged.own()) });
                    cell.has_loose_calls |= !is_run;
                    total = total.wrapping_add(staged.own());
                }
            }
            let run = &mut self.cells[at(RUN)];
            run.squares = run.squares.saturating_add(square(total));
            run.has_loose_calls |= !is_run;
            self.runs[column.index] += u64::from(is_run && is_measured);
        }
        self.touched.clear();
        self.kept.append(&mut self.staged_kept);
        self.dropped += std::mem::take(&mut self.staged_dropped);
    }

    /// Forgets the staged calls, and returns how many had been kept.
    pub fn discard(&mut self) -> usize {
        for site in self.touched.drain(..) {
            self.calls[site].1 = 0;
            for cell in &mut self.cells[site * self.width..][..self.width] {
                match (std::mem::take(&mut cell.staged).calls, &mut cell.sketch) {
                    (0, _) => (),
                    (_, Sketch::Exact(values)) => values.truncate(cell.tally.calls as usize),
                    (_, sketch) if cell.tally.calls == 0 => *sketch = Sketch::default(),
                    (_, sketch) => *sketch = Sketch::Lost,
                }
            }
        }
        self.staged_dropped = 0;
        self.staged_kept.drain(..).len()
    }

    /// Forgets the runs that have ended, and returns how many calls had been kept.
    pub fn reset(&mut self) -> usize {
        self.cells.iter_mut().for_each(|cell| *cell = Cell { staged: cell.staged, ..Cell::default() });
        self.calls.iter_mut().for_each(|calls| calls.0 = 0);
        self.runs.fill(0);
        self.dropped = 0;
        std::mem::take(&mut self.kept).len()
    }

    /// Adds the runs that have ended on another thread.
    pub fn merge(&mut self, other: &Self) {
        if self.calls.len() < other.calls.len() {
            self.grow(other.calls.len());
        }
        for (cell, other) in self.cells.iter_mut().zip(&other.cells) {
            cell.tally.add(&other.tally);
            cell.squares = cell.squares.saturating_add(other.squares);
            cell.has_loose_calls |= other.has_loose_calls;
            cell.sketch.merge(&other.sketch);
        }
        self.calls.iter_mut().zip(&other.calls).for_each(|(own, other)| own.0 += other.0);
        self.runs.iter_mut().zip(&other.runs).for_each(|(own, other)| *own += other);
        self.kept.extend_from_slice(&other.kept);
        self.dropped += other.dropped;
    }
}

fn square(value: i64) -> u128 {
    u128::from(value.unsigned_abs()).pow(2)
}

/// The sample standard deviation, in integers as far as they go, so that equal runs give exactly zero.
pub fn stddev(runs: u64, sum: i64, squares: u128) -> Option<f64> {
    let spread = squares.checked_mul(runs.into())?.saturating_sub(square(sum));
    (runs > 1).then(|| (spread as f64 / (runs as f64 * (runs - 1) as f64)).sqrt())
}
